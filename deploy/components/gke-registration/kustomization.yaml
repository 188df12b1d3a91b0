# Runs reactors/registration on the node's network, where the metadata server gives the VM's own identity.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - namespace.yaml
  - network.yaml
patches:
  - path: deployment.yaml
  - target:
      kind: ClusterRoleBinding|RoleBinding
      labelSelector: app.kubernetes.io/name=kubereactor-registration,app.kubernetes.io/component=reactor
    patch: |
      - {op: replace, path: /subjects/0/namespace, value: kubereactor-gke}
  - target:
      kind: Deployment|ServiceAccount|PodDisruptionBudget
      name: kubereactor-registration
    patch: |
      - {op: replace, path: /metadata/namespace, value: kubereactor-gke}

# Watches and roles in chosen namespaces only. For each, copy the folder team-a and name it in both places below.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - team-a
patches:
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component in (bridge, reactor)
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: each}
      spec:
        template:
          spec:
            containers:
              - name: kubereactor
                env:
                  - {name: KUBEREACTOR_NAMESPACES, value: "team-a"}
  - target:
      kind: ClusterRoleBinding
      labelSelector: kubereactor/scope=namespaces
    patch: |
      $patch: delete
      apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: each}

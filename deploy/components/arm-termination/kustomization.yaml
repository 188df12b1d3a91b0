# Lets termination write and delete. First read what it would do: kubereactor status --plan
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: kubereactor-termination, namespace: kubereactor}
      spec:
        template:
          spec:
            containers:
              - name: kubereactor
                args: [run, termination]

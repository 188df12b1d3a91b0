# Lets termination write, but each destructive write waits for a person: kubereactor plan, then approve or deny.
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
                args: [run, termination, --require-approval]

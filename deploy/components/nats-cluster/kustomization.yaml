# Three NATS nodes, each with a copy of every stream. Choose it at install: one node's streams do not carry over.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
configMapGenerator:
  - name: nats
    namespace: kubereactor
    behavior: merge
    files: [cluster.conf]
patches:
  - path: server.yaml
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
                  - {name: KUBEREACTOR_STREAM_REPLICAS, value: "3"}

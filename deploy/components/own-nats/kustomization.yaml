# No bundled NATS. You make the Secrets nats-bridge, nats-reactor and, for a gateway, nats-gateway.
# Their keys become variables, and files in /etc/nats.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      labelSelector: app.kubernetes.io/component=nats
    patch: |
      $patch: delete
      apiVersion: v1
      kind: Each
      metadata: {name: each}
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=bridge
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: each}
      spec:
        template:
          spec:
            containers:
              - name: kubereactor
                volumeMounts: [{name: nats, mountPath: /etc/nats, readOnly: true}]
            volumes: [{name: nats, secret: {secretName: nats-bridge}}]
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=reactor
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: each}
      spec:
        template:
          spec:
            containers:
              - name: kubereactor
                volumeMounts: [{name: nats, mountPath: /etc/nats, readOnly: true}]
            volumes: [{name: nats, secret: {secretName: nats-reactor}}]
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component=gateway
    patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: each}
      spec:
        template:
          spec:
            containers:
              - name: kubereactor
                volumeMounts: [{name: nats, mountPath: /etc/nats, readOnly: true}]
            volumes: [{name: nats, secret: {secretName: nats-gateway}}]

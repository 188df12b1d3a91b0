# Takes webhooks at kubereactor-gateway:8080. Each key <reactor>.<hook> of the Secret kubereactor-hooks opens one hook.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - gateway.yaml
patches:
  - target: {kind: StatefulSet, name: nats}
    patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: nats}
      spec:
        template:
          spec:
            containers:
              - name: nats
                env:
                  - name: GATEWAY
                    valueFrom: {secretKeyRef: {name: nats-gateway, key: NATS_PASSWORD}}
                  - {name: GATEWAY_PASSWORD, value: "'$(GATEWAY)'"}

# Scales each reactor on its due work, down to zero. KEDA's JetStream scaler would count sleeping timers too.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - reactors.yaml
patches:
  - target: {kind: ScaledObject, namespace: kubereactor}
    patch: |
      - {op: add, path: /spec/minReplicaCount, value: 0}
      - {op: add, path: /spec/maxReplicaCount, value: 4}
      - {op: add, path: /spec/pollingInterval, value: 5}
      - {op: add, path: /spec/triggers/0/metadata/valueLocation, value: due}
      - {op: add, path: /spec/triggers/0/metadata/targetValue, value: "500"}
      # New watches, a new version and arming take effect only once the reactor runs, so it runs every hour.
      - op: add
        path: /spec/triggers/-
        value:
          type: cron
          metadata: {timezone: Etc/UTC, start: "0 * * * *", end: "1 * * * *", desiredReplicas: "1"}

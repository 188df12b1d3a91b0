# docs/reference/helm.md explains these. A key that the chart does not know is refused.

# Required: where you pushed the image, such as example/kubereactor:0.1.0.
image: ""
# Empty leaves it to Kubernetes.
imagePullPolicy: ""
# Such as [{name: my-registry}].
imagePullSecrets: []

# Required: `all`, or the only namespaces to have watches and roles in, which must exist. Instead of this, each
# enabled reactor may have its own. Like whatever else limits a reactor, it has no default. An upgrade without it
# keeps what runs.
# namespaces: [team-a, team-b]

# Variables of the bridge, the gateway and every reactor, such as {KUBEREACTOR_LOG_LEVEL: debug}. Each of those
# also has `settings` of its own, and reads secret ones from a Secret named like its Deployment.
settings: {}

# For every pod. bridge, gateway, nats and each reactor take these six keys too: there, labels and annotations
# are added to these, and the others replace these.
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}

# Required for each: `enabled`, and if that is true `mode`, which is dry-run (only records), approval (each destructive
# write waits for a person) or armed. To be armed, one that can destroy things also needs its limits in its `settings`.
# A reactor also takes replicas, resources, settings, env, volumes, volumeMounts, extraRules, extraClusterRules,
# serviceAccountAnnotations, and an image and namespaces of its own.
# To add yours, pass the output of `kubereactor manifests FILE.py --helm-values` with -f.
reactors:
  validation: {autoscale: true}
  reporting: {autoscale: true}
  # These two delete things. First read what they would do: kubereactor status --plan
  recycling: {mode: dry-run, autoscale: true}
  termination: {mode: dry-run, autoscale: true}
  # Its role lies in the namespace `kubeflow`, which must exist.
  registration: {enabled: false, autoscale: false}

# Under each reactor's own `resources`. Nothing has a CPU limit, since a throttled process can lose its leases.
reactorResources:
  requests: {cpu: 50m, memory: 96Mi}
  limits: {memory: 384Mi}

bridge:
  replicas: 2
  settings: {}
  serviceAccountAnnotations: {}
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}

# Takes webhooks. Each key <reactor>.<hook> of your Secret kubereactor-hooks opens one hook.
gateway:
  enabled: false
  replicas: 2
  settings: {}
  resources:
    requests: {cpu: 50m, memory: 96Mi}
    limits: {memory: 512Mi}

nats:
  # For your own NATS, set false and make the Secrets nats-bridge, nats-reactor and, for a gateway, nats-gateway.
  bundled: true
  # 1 or 3. Choose this and the storage at install: the chart refuses to change them under a store.
  replicas: 1
  storage:
    # Whole Gi, at least 2. NATS uses up to 80% of it.
    size: 10Gi
    # Empty is the cluster's default class.
    className: ""
  # `always` syncs each write to disk before it is acknowledged. A time such as 2m is faster, but a power cut can then
  # lose that much of accepted webhooks, state, pauses and answers.
  syncInterval: always
  image: nats:2.15.1-alpine
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

secrets:
  # Makes a password for each user of the bundled NATS, and keeps it by reading it back from the cluster.
  # Argo CD and `helm template` cannot read the cluster, so they need false, and Secrets that you made.
  create: true

# Scales the reactors that have `autoscale: true` on their due work. KEDA must be installed.
keda:
  enabled: false
  minReplicas: 0
  maxReplicas: 4

tracing:
  # Your own OTLP receiver, such as http://collector.tracing.svc:4318/v1/traces.
  endpoint: ""
  # Or an OpenTelemetry Collector and a Jaeger that keeps traces in memory.
  bundled: false
  collector:
    image: otel/opentelemetry-collector:0.139.0
    resources:
      requests: {cpu: 20m, memory: 64Mi}
      limits: {memory: 256Mi}
  jaeger:
    image: jaegertracing/jaeger:2.11.0
    resources:
      requests: {cpu: 20m, memory: 128Mi}
      limits: {memory: 1Gi}

# They limit what reaches kubereactor's pods, and leave other pods of the namespace alone.
networkPolicies:
  enabled: true

# A PodMonitor, and the alert rules as a PrometheusRule. The Prometheus Operator must be installed.
prometheus:
  enabled: false
  # Those that your Prometheus selects by, such as {release: kube-prometheus-stack}.
  labels: {}

# The dashboard, in a ConfigMap for Grafana's sidecar.
grafana:
  enabled: false
  # Where the sidecar looks. Empty is the release's namespace.
  namespace: ""
  labels: {grafana_dashboard: "1"}
  annotations: {}

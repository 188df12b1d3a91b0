# Sends traces through an OpenTelemetry Collector to a Jaeger that keeps them in memory.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - collector.yaml
  - jaeger.yaml
configMapGenerator:
  - name: otel-collector
    namespace: kubereactor
    files: [collector.conf.yaml]
patches:
  - target:
      kind: Deployment
      labelSelector: app.kubernetes.io/component in (bridge, reactor, gateway)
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
                  - {name: OTEL_EXPORTER_OTLP_TRACES_ENDPOINT, value: "http://otel-collector.kubereactor.svc:4318/v1/traces"}

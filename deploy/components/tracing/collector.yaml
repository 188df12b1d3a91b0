apiVersion: apps/v1
kind: Deployment
metadata: {name: otel-collector, namespace: kubereactor}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: otel-collector}
  template:
    metadata:
      labels: {app.kubernetes.io/name: otel-collector}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: otel-collector
          image: otel/opentelemetry-collector:0.139.0
          ports: [{name: otlp, containerPort: 4318}]
          readinessProbe:
            tcpSocket: {port: otlp}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          args: [--config, /etc/collector/collector.conf.yaml]
          volumeMounts: [{name: config, mountPath: /etc/collector, readOnly: true}]
      volumes: [{name: config, configMap: {name: otel-collector}}]
---
apiVersion: v1
kind: Service
metadata: {name: otel-collector, namespace: kubereactor}
spec:
  selector: {app.kubernetes.io/name: otel-collector}
  ports: [{name: otlp, port: 4318}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: otel-collector, namespace: kubereactor}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: otel-collector}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [bridge, reactor, gateway]}
      ports: [{port: otlp}]

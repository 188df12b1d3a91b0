# Its pages ask for no password, so only a port-forward reaches them.
apiVersion: apps/v1
kind: Deployment
metadata: {name: jaeger, namespace: kubereactor}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: jaeger}
  template:
    metadata:
      labels: {app.kubernetes.io/name: jaeger}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: jaeger
          image: jaegertracing/jaeger:2.11.0
          ports: [{name: otlp, containerPort: 4317}]
          readinessProbe:
            tcpSocket: {port: otlp}
          resources:
            requests: {cpu: 20m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          env: [{name: JAEGER_LISTEN_HOST, value: 0.0.0.0}]
---
apiVersion: v1
kind: Service
metadata: {name: jaeger, namespace: kubereactor}
spec:
  selector: {app.kubernetes.io/name: jaeger}
  ports: [{name: otlp, port: 4317}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: jaeger, namespace: kubereactor}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: jaeger}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: otel-collector}
      ports: [{port: otlp}]

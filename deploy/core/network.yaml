# Egress stays open: the API server's address differs by cluster, and reactors call pods and outside services.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-ingress, namespace: kubereactor}
spec:
  podSelector: {}
  policyTypes: [Ingress]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: metrics, namespace: kubereactor}
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [bridge, reactor, gateway]}
  policyTypes: [Ingress]
  ingress:
    # Prometheus and KEDA may be in any namespace. The port serves nothing but probes and counts.
    - from: [{namespaceSelector: {}}]
      ports: [{port: http}]

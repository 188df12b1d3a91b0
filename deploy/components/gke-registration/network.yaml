# A pod on the host's network arrives from its node's address, which no pod selector matches. NATS still asks for a password.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: nats-from-nodes, namespace: kubereactor}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: nats}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 4222}]

# After one failed read the agent registers by itself. Without `patch` it cannot overwrite the hostname.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proxy-agent-runner
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [inverse-proxy-config]
    verbs: [get]

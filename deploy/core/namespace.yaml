apiVersion: v1
kind: Namespace
metadata:
  name: kubereactor
  labels:
    pod-security.kubernetes.io/enforce: restricted
    # Enforcement sees only pods; this also warns whoever applies a Deployment.
    pod-security.kubernetes.io/warn: restricted

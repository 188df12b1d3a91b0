# Only the privileged level of Pod Security allows hostNetwork, so nothing else lives here.
apiVersion: v1
kind: Namespace
metadata:
  name: kubereactor-gke
  labels:
    pod-security.kubernetes.io/enforce: privileged

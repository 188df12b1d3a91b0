# The proxy's ConfigMap as a failed agent left it, on a cluster in São Paulo.
# With no settings, the registration reactor would say on it which ones are missing.
# With these it would register through us-east1, by the replies below:
#   KUBEREACTOR_REGISTRATION_CONFIG=http://127.0.0.1:8099/proxy-agent-config.json
#   KUBEREACTOR_REGISTRATION_METADATA_URL=http://127.0.0.1:8099
#   KUBEREACTOR_REGISTRATION_FALLBACK=anywhere
apiVersion: v1
kind: ConfigMap
metadata:
  name: inverse-proxy-config
  namespace: kubeflow
data:
  Hostname: "null"
  BackendId: "null"
---
apiVersion: v1
kind: Node
metadata:
  name: node-a
  labels:
    topology.kubernetes.io/zone: southamerica-east1-c
spec:
  providerID: gce://project/southamerica-east1-c/node-a
---
apiVersion: kubereactor/v1
kind: HttpReply
method: GET
url: http://127.0.0.1:8099/proxy-agent-config.json
json:
  agent-docker-containers:
    latest:
      proxy-urls:
        europe-west1: [https://europe-west1.example.test/tun]
        us-east1: [https://us-east1.example.test/tun]
---
apiVersion: kubereactor/v1
kind: HttpReply
method: HEAD
url: https://us-east1.example.test/tun
status: 307
---
apiVersion: kubereactor/v1
kind: HttpReply
method: GET
url: http://127.0.0.1:8099/computeMetadata/v1/instance/service-accounts/default/identity
# An unsigned JWT that names an account and the VM node-a.
body: eyJhbGciOiJub25lIn0.eyJlbWFpbCI6Im5vZGVzQGV4YW1wbGUudGVzdCIsImdvb2dsZSI6eyJjb21wdXRlX2VuZ2luZSI6eyJpbnN0YW5jZV9uYW1lIjoibm9kZS1hIn19fQ.unsigned
---
apiVersion: kubereactor/v1
kind: HttpReply
method: GET
url: http://127.0.0.1:8099/computeMetadata/v1/instance/service-accounts/default/token
json: {access_token: not-a-real-one}
---
apiVersion: kubereactor/v1
kind: HttpReply
method: POST
url: https://us-east1.example.test/tun/request-service-account-endpoint
json: {hostname: 0a1b-dot-us-east1.example.test, backendID: 0a1b2c3d}

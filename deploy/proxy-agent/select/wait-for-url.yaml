# The kubelet holds the container until the key exists. Given PROXY_URL, the agent skips its own choice.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proxy-agent
spec:
  template:
    spec:
      containers:
        - name: proxy-agent
          env:
            - name: PROXY_URL
              valueFrom:
                configMapKeyRef: {name: inverse-proxy-config, key: ProxyUrl}

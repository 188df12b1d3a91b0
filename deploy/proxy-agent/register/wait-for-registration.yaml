# The kubelet holds the container until both keys exist. The agent then finds the record and reuses it.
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
            - name: BACKEND_ID
              valueFrom:
                configMapKeyRef: {name: inverse-proxy-config, key: BackendId}

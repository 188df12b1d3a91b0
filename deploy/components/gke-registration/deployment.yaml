apiVersion: apps/v1
kind: Deployment
metadata: {name: kubereactor-registration, namespace: kubereactor}
spec:
  # The old pod holds the node's port.
  strategy: {type: Recreate}
  template:
    metadata:
      annotations: {prometheus.io/port: "19464"}
    spec:
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: kubereactor
          env:
            # Not the usual port, which a node's own agents may hold.
            - {name: KUBEREACTOR_LISTEN, value: ":19464"}
            - name: KUBEREACTOR_REGISTRATION_CONFIG
              value: https://storage.googleapis.com/ml-pipeline/proxy-agent-config.json
            - name: KUBEREACTOR_REGISTRATION_METADATA_URL
              value: http://metadata.google.internal
          ports:
            - $patch: replace
            - {name: http, containerPort: 19464}

apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats}
spec:
  serviceName: nats-peers
  replicas: 1
  # The nodes of a cluster become ready only together, and this field cannot be changed later.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          image: nats:2.15.1-alpine
          command: [nats-server]
          args: [--config, /etc/nats/nats.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - {name: GOMEMLIMIT, value: 800MiB}
            - name: BRIDGE
              valueFrom: {secretKeyRef: {name: nats-bridge, key: NATS_PASSWORD}}
            - name: REACTOR
              valueFrom: {secretKeyRef: {name: nats-reactor, key: NATS_PASSWORD}}
            - name: TESTER
              valueFrom: {secretKeyRef: {name: nats-tester, key: NATS_PASSWORD}}
            - name: OPERATOR
              valueFrom: {secretKeyRef: {name: nats-operator, key: NATS_PASSWORD}}
            # NATS parses a variable as configuration, so without quotes 12k4 would be a broken number.
            - {name: BRIDGE_PASSWORD, value: "'$(BRIDGE)'"}
            - {name: REACTOR_PASSWORD, value: "'$(REACTOR)'"}
            - {name: TESTER_PASSWORD, value: "'$(TESTER)'"}
            - {name: OPERATOR_PASSWORD, value: "'$(OPERATOR)'"}
            # Older installs have no Secret nats-gateway, so only components/gateway reads it. Until then, the
            # user's password is known only to someone who can already do everything.
            - {name: GATEWAY_PASSWORD, value: "'$(BRIDGE)$(OPERATOR)'"}
          ports:
            - {name: client, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          # Not the streams' health: a restart does not bring back a lost majority.
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: nats}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata: {name: nats}
spec:
  selector: {app.kubernetes.io/name: nats}
  ports: [{name: client, port: 4222, targetPort: client}]
---
apiVersion: v1
kind: Service
metadata: {name: nats-peers}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: nats}
  ports: [{name: routes, port: 6222}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nats}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: nats}

apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubereactor-gateway
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-gateway
    app.kubernetes.io/component: gateway
    app.kubernetes.io/part-of: kubereactor
spec:
  # Not every sender tries again, so one replica stays up while the other moves.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: kubereactor-gateway}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubereactor-gateway
        app.kubernetes.io/component: gateway
        app.kubernetes.io/part-of: kubereactor
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: kubereactor-gateway}
      containers:
        - name: kubereactor
          image: kubereactor
          args: [gateway, --listen, ":8080"]
          env:
            - {name: KUBEREACTOR_LISTEN, value: ":9464"}
            - {name: KUBEREACTOR_GATEWAY_SECRETS, value: /etc/hooks}
          envFrom:
            - secretRef: {name: nats-gateway}
            - secretRef: {name: kubereactor-gateway, optional: true}
          ports:
            - {name: hooks, containerPort: 8080}
            - {name: http, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          # Requests keep arriving until every node has taken the pod out of the Service.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 50m, memory: 96Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: hooks, mountPath: /etc/hooks, readOnly: true}
      volumes:
        - name: hooks
          secret: {secretName: kubereactor-hooks, optional: true}
---
apiVersion: v1
kind: Service
metadata:
  name: kubereactor-gateway
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-gateway
    app.kubernetes.io/component: gateway
    app.kubernetes.io/part-of: kubereactor
spec:
  selector: {app.kubernetes.io/name: kubereactor-gateway}
  ports: [{name: hooks, port: 8080, targetPort: hooks}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubereactor-gateway
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-gateway
    app.kubernetes.io/component: gateway
    app.kubernetes.io/part-of: kubereactor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: kubereactor-gateway}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kubereactor-gateway
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-gateway
    app.kubernetes.io/component: gateway
    app.kubernetes.io/part-of: kubereactor
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: kubereactor-gateway}
  policyTypes: [Ingress]
  ingress:
    # Alertmanager and an ingress controller may be in any namespace. Each request needs its hook's secret.
    - from: [{namespaceSelector: {}}]
      ports: [{port: hooks}]

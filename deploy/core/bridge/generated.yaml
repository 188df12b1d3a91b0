# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubereactor-bridge
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-bridge
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubereactor-bridge
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-bridge
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-bridge
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubereactor-bridge
        app.kubernetes.io/component: bridge
        app.kubernetes.io/part-of: kubereactor
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9464'
    spec:
      serviceAccountName: kubereactor-bridge
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - topologyKey: kubernetes.io/hostname
        maxSkew: 1
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: kubereactor-bridge
      containers:
      - name: kubereactor
        image: kubereactor
        args: [bridge]
        env:
        - name: KUBEREACTOR_LISTEN
          value: :9464
        envFrom:
        - secretRef:
            name: nats-bridge
        - secretRef:
            name: kubereactor-bridge
            optional: true
        ports:
        - name: http
          containerPort: 9464
        startupProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          failureThreshold: 6
        readinessProbe:
          httpGet:
            path: /readyz
            port: http
          timeoutSeconds: 5
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
          limits:
            memory: 512Mi
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop: [ALL]
        terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kubereactor-bridge
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-bridge
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-bridge

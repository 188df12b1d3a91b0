# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubereactor:reporting
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: ['']
  resources: [events]
  verbs: [create, get]
- apiGroups: ['']
  resources: [pods]
  verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubereactor:reporting
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:reporting
subjects:
- kind: ServiceAccount
  name: kubereactor-reporting
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubereactor:reporting:bridge
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: ['']
  resources: [pods]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubereactor:reporting:bridge
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:reporting:bridge
subjects:
- kind: ServiceAccount
  name: kubereactor-bridge
  namespace: kubereactor
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubereactor-reporting
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubereactor-reporting
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-reporting
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubereactor-reporting
        app.kubernetes.io/component: reactor
        app.kubernetes.io/part-of: kubereactor
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9464'
    spec:
      serviceAccountName: kubereactor-reporting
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
            app.kubernetes.io/name: kubereactor-reporting
      containers:
      - name: kubereactor
        image: kubereactor
        args: [run, reporting]
        env:
        - name: KUBEREACTOR_LISTEN
          value: :9464
        envFrom:
        - secretRef:
            name: nats-reactor
        - secretRef:
            name: kubereactor-reporting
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
            memory: 96Mi
          limits:
            memory: 384Mi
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
  name: kubereactor-reporting
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-reporting
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-reporting

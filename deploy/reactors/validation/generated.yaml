# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubereactor:validation
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: ['']
  resources: [events]
  verbs: [create, get]
- apiGroups: [kubeflow.org]
  resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
  verbs: [get, patch]
- apiGroups: [kubeflow.org]
  resources: [jaxjobs/status, mpijobs/status, paddlejobs/status, pytorchjobs/status, tfjobs/status, xgboostjobs/status]
  verbs: [patch]
- apiGroups: [openanalytics.eu]
  resources: [shinyproxies]
  verbs: [get]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [get]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs/status]
  verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubereactor:validation
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:validation
subjects:
- kind: ServiceAccount
  name: kubereactor-validation
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubereactor:validation:bridge
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: [kubeflow.org]
  resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
  verbs: [list, watch]
- apiGroups: [openanalytics.eu]
  resources: [shinyproxies]
  verbs: [list, watch]
- apiGroups: [trainer.kubeflow.org]
  resources: [trainjobs]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubereactor:validation:bridge
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:validation:bridge
subjects:
- kind: ServiceAccount
  name: kubereactor-bridge
  namespace: kubereactor
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubereactor-validation
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubereactor-validation
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-validation
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubereactor-validation
        app.kubernetes.io/component: reactor
        app.kubernetes.io/part-of: kubereactor
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9464'
    spec:
      serviceAccountName: kubereactor-validation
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
            app.kubernetes.io/name: kubereactor-validation
      containers:
      - name: kubereactor
        image: kubereactor
        args: [run, validation]
        env:
        - name: KUBEREACTOR_LISTEN
          value: :9464
        envFrom:
        - secretRef:
            name: nats-reactor
        - secretRef:
            name: kubereactor-validation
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
  name: kubereactor-validation
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-validation
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-validation

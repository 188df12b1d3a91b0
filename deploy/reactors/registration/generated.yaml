# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubereactor:registration:cluster
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: ['']
  resources: [nodes]
  verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kubereactor:registration:cluster
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:registration:cluster
subjects:
- kind: ServiceAccount
  name: kubereactor-registration
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubereactor:registration:local
  namespace: kubeflow
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: ['']
  resources: [configmaps]
  resourceNames: [inverse-proxy-config]
  verbs: [get, patch]
- apiGroups: ['']
  resources: [events]
  verbs: [create, get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubereactor:registration:local
  namespace: kubeflow
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubereactor:registration:local
subjects:
- kind: ServiceAccount
  name: kubereactor-registration
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kubereactor:registration:bridge:local
  namespace: kubeflow
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
rules:
- apiGroups: ['']
  resources: [configmaps]
  resourceNames: [inverse-proxy-config]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubereactor:registration:bridge:local
  namespace: kubeflow
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kubereactor:registration:bridge:local
subjects:
- kind: ServiceAccount
  name: kubereactor-bridge
  namespace: kubereactor
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kubereactor-registration
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kubereactor-registration
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-registration
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kubereactor-registration
        app.kubernetes.io/component: reactor
        app.kubernetes.io/part-of: kubereactor
      annotations:
        prometheus.io/scrape: 'true'
        prometheus.io/port: '9464'
    spec:
      serviceAccountName: kubereactor-registration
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
            app.kubernetes.io/name: kubereactor-registration
      containers:
      - name: kubereactor
        image: kubereactor
        args: [run, registration]
        env:
        - name: KUBEREACTOR_LISTEN
          value: :9464
        envFrom:
        - secretRef:
            name: nats-reactor
        - secretRef:
            name: kubereactor-registration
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
  name: kubereactor-registration
  namespace: kubereactor
  labels:
    app.kubernetes.io/name: kubereactor-registration
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kubereactor-registration

# Written by `./dev manifests` from the reactors' declarations. Change it with a patch, not here.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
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
kind: RoleBinding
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
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubereactor:recycling
  labels:
    app.kubernetes.io/name: kubereactor-recycling
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:recycling
subjects:
- kind: ServiceAccount
  name: kubereactor-recycling
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubereactor:recycling:bridge
  labels:
    app.kubernetes.io/name: kubereactor-recycling
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:recycling:bridge
subjects:
- kind: ServiceAccount
  name: kubereactor-bridge
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubereactor:termination
  labels:
    app.kubernetes.io/name: kubereactor-termination
    app.kubernetes.io/component: reactor
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:termination
subjects:
- kind: ServiceAccount
  name: kubereactor-termination
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kubereactor:termination:bridge
  labels:
    app.kubernetes.io/name: kubereactor-termination
    app.kubernetes.io/component: bridge
    app.kubernetes.io/part-of: kubereactor
    kubereactor/scope: namespaces
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: kubereactor:termination:bridge
subjects:
- kind: ServiceAccount
  name: kubereactor-bridge
  namespace: kubereactor
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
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
kind: RoleBinding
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

{{/* A reactor's roles and the bridge's for it. Takes what kubereactor.process does. */}}
{{- define "kubereactor.roles" -}}
{{- $name := print "kubereactor-" .name }}
{{- $roles := .own.generated.roles }}
{{- if .namespaces }}{{ $roles = .own.generated.rolesWithNamespaces | default $roles }}{{ end }}
{{- $isBoundInNamespaces := not (empty .namespaces) }}
{{- range $roles }}{{ if .namespace }}{{ $isBoundInNamespaces = true }}{{ end }}{{ end }}
{{- if $isBoundInNamespaces }}
{{- range .own.generated.policy }}
---
{{ toPrettyJson . }}
{{- end }}
{{- end }}
{{- with .own.extraRules }}
{{- $roles = append $roles (dict "name" (printf "kubereactor:%s:extra" $.name) "holder" "reactor" "scope" "namespaces" "namespace" "" "rules" .) }}
{{- end }}
{{- with .own.extraClusterRules }}
{{- $roles = append $roles (dict "name" (printf "kubereactor:%s:extra-cluster" $.name) "holder" "reactor" "scope" "cluster" "namespace" "" "rules" .) }}
{{- end }}
{{- range $role := $roles }}
{{- $labels := include "kubereactor.labels" (list $name .holder) }}
{{- $kind := ternary "Role" "ClusterRole" (eq .scope "local") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ quote .name }}
  {{- with .namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- $labels | nindent 4 }}
rules: {{- toYaml .rules | nindent 2 }}
{{- $places := list .namespace }}
{{- if and (eq .scope "namespaces") $.namespaces }}{{ $places = $.namespaces }}{{ end }}
{{- range $places }}
{{- if and . $.seesCluster (ne . $.root.Release.Namespace) (not (lookup "v1" "Namespace" "" .)) }}
{{- fail (printf "The reactor %s needs a role in the namespace %s, which does not exist. Create it first." $.name .) }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if not . }}Cluster{{ end }}RoleBinding
metadata:
  name: {{ quote $role.name }}
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- $labels | nindent 4 }}
    {{- if and (not .) (eq $role.scope "namespaces") }}
    kubereactor/scope: namespaces
    {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $role.name }}}
subjects:
  - kind: ServiceAccount
    name: {{ ternary "kubereactor-bridge" $name (eq $role.holder "bridge") }}
    namespace: {{ quote $.root.Release.Namespace }}
{{- end }}
{{- end }}
{{- end }}

{{/*
A file reactor's code. It is a hook, since Helm does not delete those: the replicas of the last revision need theirs
until the new ones are ready. Helm 3 cannot roll back to an object that a keep policy left behind.
*/}}
{{- define "kubereactor.source" -}}
{{- $name := print "kubereactor-" .name }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-{{ .source }}
  namespace: {{ quote .root.Release.Namespace }}
  labels:
    {{- include "kubereactor.labels" (list $name "reactor") | nindent 4 }}
    kubereactor/source: {{ quote .source }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-delete-policy: before-hook-creation
immutable: true
{{- with .own.generated.source }}
data:
  reactor.py: {{ include "kubereactor.text" . }}
{{- else }}
binaryData:
  reactor.py: {{ quote .own.generated.sourceBase64 }}
{{- end }}
{{- end }}

{{/* deploy/components/keda gives the reasons for these numbers. */}}
{{- define "kubereactor.scaler" -}}
{{- $keda := .root.Values.keda }}
{{- if not (kindIs "invalid" .own.replicas) }}
{{- fail (printf "KEDA chooses the replicas of %s. Leave out reactors.%s.replicas, or set its autoscale to false." .name .name) }}
{{- end }}
{{- if gt (int $keda.minReplicas) (int $keda.maxReplicas) }}
{{- fail "keda.minReplicas is above keda.maxReplicas." }}
{{- end }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {name: kubereactor-{{ .name }}, namespace: {{ quote .root.Release.Namespace }}}
spec:
  scaleTargetRef: {name: kubereactor-{{ .name }}}
  {{- /* Nothing would start a replica for an admission request. */}}
  minReplicaCount: {{ max (int $keda.minReplicas) (ternary 0 1 (empty .own.generated.webhooks)) }}
  maxReplicaCount: {{ int $keda.maxReplicas }}
  pollingInterval: 5
  advanced: {restoreToOriginalReplicaCount: true}
  fallback: {failureThreshold: 12, replicas: {{ max 1 $keda.minReplicas }}}
  triggers:
    - type: metrics-api
      metricType: AverageValue
      metadata:
        url: http://kubereactor-bridge.{{ .root.Release.Namespace }}.svc:9464/due/{{ .name }}
        valueLocation: due
        targetValue: "500"
    - type: cron
      metricType: AverageValue
      metadata: {timezone: Etc/UTC, start: "0 * * * *", end: "1 * * * *", desiredReplicas: "1"}
{{- end }}

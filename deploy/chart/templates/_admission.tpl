{{/*
What has the API server ask a reactor's replicas. Takes what kubereactor.process does. The replicas fill in the Secret
and the caBundle, so every render is the same and no upgrade takes them away.
*/}}
{{- define "kubereactor.admission" -}}
{{- $account := print "kubereactor-" .name }}
{{- $name := print $account "-admission" }}
{{- $here := .root.Release.Namespace }}
{{- $labels := include "kubereactor.labels" (list $account "reactor") | fromYaml }}
{{- $wide := dict "name" $name "labels" $labels | toJson }}
{{- $local := dict "name" $name "namespace" $here "labels" $labels | toJson }}
{{- if .own.generated.webhooks }}
---
apiVersion: v1
kind: Secret
metadata: {{ $local }}
{{- range .own.generated.webhookPolicy }}
---
{{ toPrettyJson . }}
{{- end }}
{{- range list (list "Role" $local "" "secrets") (list "ClusterRole" $wide "admissionregistration.k8s.io" "validatingwebhookconfigurations") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}
metadata: {{ index . 1 }}
rules:
  - {apiGroups: [{{ index . 2 | quote }}], resources: [{{ last . }}], resourceNames: [{{ $name }}], verbs: [get, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ first . }}Binding
metadata: {{ index . 1 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ first . }}, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $account }}, namespace: {{ quote $here }}}]
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{ $local }}
spec:
  selector: {app.kubernetes.io/name: {{ $account }}}
  ports: [{name: https, port: 443, targetPort: admission}]
{{- if .root.Values.networkPolicies.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ $local }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ $account }}}
  policyTypes: [Ingress]
  {{- /* No selector can name the API server. */}}
  ingress: [{ports: [{port: admission}]}]
{{- end }}
{{- end }}
{{- /* Without webhooks it replaces that of an earlier version, for tools that delete nothing. */}}
{{- if or .own.generated.webhooks .own.generated.crds }}
{{- $key := "kubernetes.io/metadata.name" }}
{{- $terms := list (dict "key" $key "operator" "NotIn" "values" (list "kube-system" $here | uniq | sortAlpha)) }}
{{- with .namespaces }}{{ $terms = append $terms (dict "key" $key "operator" "In" "values" .) }}{{ end }}
{{- $service := dict "name" $name "namespace" $here "path" "/validate" "port" 443 }}
{{- $placed := dict "clientConfig" (dict "service" $service) "namespaceSelector" (dict "matchExpressions" $terms) }}
{{- if eq .own.mode "dry-run" }}{{ $_ := set $placed "failurePolicy" "Ignore" }}{{ end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {{ $wide }}
{{- with .own.generated.webhooks }}
webhooks:
  {{- range . }}
  - {{ mergeOverwrite (deepCopy .) $placed | toJson }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

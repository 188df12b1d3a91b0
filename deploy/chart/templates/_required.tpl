{{/*
Helm drops each value that an upgrade does not repeat, and a render need not see the cluster. So a value that limits a
reactor has no default that allows more: unless _running.tpl could keep it, the render fails and names all that is
missing. Takes $.
*/}}
{{- define "kubereactor.checkRequired" -}}
{{- $shared := include "kubereactor.asText" .Values.settings | fromJson }}
{{- $missing := list }}
{{- $withOwn := list }}
{{- $withoutOwn := list }}
{{- range $name, $own := .Values.reactors }}
  {{- if not (kindIs "bool" $own.enabled) }}
  {{- $missing = append $missing (printf "reactors.%s.enabled: true or false" $name) }}
  {{- end }}
  {{- if ne (toString $own.enabled) "false" }}
    {{- if not $own.mode }}
    {{- $missing = append $missing (printf "reactors.%s.mode: dry-run, approval or armed" $name) }}
    {{- end }}
    {{- if $own.namespaces }}{{ $withOwn = append $withOwn $name }}{{ else }}{{ $withoutOwn = append $withoutOwn $name }}{{ end }}
    {{- if eq (toString $own.replicas) "0" }}
    {{- fail (printf "reactors.%s.replicas is 0, and forgetting that would start it. Set its enabled to false instead." $name) }}
    {{- end }}
  {{- end }}
  {{- if and $own.enabled (eq (toString $own.mode) "armed") }}
    {{- $given := include "kubereactor.asText" $own.settings | fromJson }}
    {{- /* A printed values file has its settings in one piece with its code. */}}
    {{- range ($own.generated | default dict).settings }}{{ $_ := set $given .name "" }}{{ end }}
    {{- range (include "kubereactor.limitsOf" $name | fromJson).names }}
    {{- if and (get $shared .) (not (get $given .)) }}
    {{- $missing = append $missing (printf "reactors.%s.settings.%s: its value, which is %s in the top-level settings" $name . (get $shared .)) }}
    {{- else if not (hasKey $given .) }}
    {{- $missing = append $missing (printf "reactors.%s.settings.%s: its value, or \"\" for the usual one" $name .) }}
    {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $hasShared := not (kindIs "invalid" .Values.namespaces) }}
{{- if and $withOwn $hasShared }}
  {{- fail (printf "reactors.%s.namespaces cannot go with the top-level `namespaces`, which it would fall back to if it were forgotten. Remove the top-level one, and give each enabled reactor its own: a list, or all." (first $withOwn)) }}
{{- else if $withOwn }}
  {{- range $withoutOwn }}{{ $missing = append $missing (printf "reactors.%s.namespaces: a list, or all" .) }}{{ end }}
{{- else if and $withoutOwn (not $hasShared) }}
  {{- $missing = append $missing "namespaces: a list, or all" }}
{{- end }}

{{- with $missing }}
{{- fail (printf "These values have no default, since a forgotten one could let a reactor do more. Set them, or pass --reset-then-reuse-values if an earlier release had them:\n  %s" (join "\n  " .)) }}
{{- end }}
{{- end }}

{{/* A value of `namespaces` as the JSON of {"list": [...]}, where the list is empty for all. */}}
{{- define "kubereactor.namespaces" -}}
{{ dict "list" (ternary . list (kindIs "slice" .)) | toJson }}
{{- end }}

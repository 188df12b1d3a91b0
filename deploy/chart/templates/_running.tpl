{{/* What the Deployment of one process runs with, as JSON. It is empty if there is none. Takes (list $ NAME). */}}
{{- define "kubereactor.running" -}}
{{- $found := dict }}
{{- with lookup "apps/v1" "Deployment" (first .).Release.Namespace (print "kubereactor-" (last .)) }}
{{- $env := dict }}
{{- $found = dict "mode" "armed" "env" $env "replicas" .spec.replicas }}
{{- range .spec.template.spec.containers }}
  {{- if has "--require-approval" (.args | default list) }}{{ $_ := set $found "mode" "approval" }}{{ end }}
  {{- if has "--dry-run" (.args | default list) }}{{ $_ := set $found "mode" "dry-run" }}{{ end }}
  {{- range .env }}{{ $_ := set $env .name (.value | default "") }}{{ end }}
{{- end }}
{{- $_ := set $found "namespaces" "all" }}
{{- with get $env "KUBEREACTOR_NAMESPACES" }}{{ $_ := set $found "namespaces" (splitList "," . | sortAlpha) }}{{ end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{/* The settings that decide how much a reactor destroys, as the JSON of {"names": [...]}. Takes its name. */}}
{{- define "kubereactor.limitsOf" -}}
{{- $brakes := list "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE" "KUBEREACTOR_DESTRUCTIVE_PER_HOUR" }}
{{- $builtIn := dict
  "validation" list
  "reporting" list
  "recycling" (append $brakes "KUBEREACTOR_RECYCLING_WAIT")
  "termination" (concat $brakes (list "KUBEREACTOR_TERMINATION_GRACE" "KUBEREACTOR_TERMINATION_DELETE_PODS" "KUBEREACTOR_TERMINATION_STOP_PODS")) }}
{{- dict "names" (ternary (get $builtIn .) $brakes (hasKey $builtIn .)) | toJson }}
{{- end }}

{{/*
In an upgrade that sees the cluster, a limit that was not given stays as it runs. This writes those into .Values, so each
template that reads `reactors` or `namespaces` includes it first. Takes $.
*/}}
{{- define "kubereactor.keepRunningLimits" -}}
{{- $bridge := include "kubereactor.running" (list . "bridge") | fromJson }}
{{- if and .Release.IsUpgrade $bridge }}
{{- $sharedSettings := include "kubereactor.asText" .Values.settings | fromJson }}
{{- $running := dict }}
{{- $areApart := false }}
{{- range $name, $own := .Values.reactors }}
  {{- $live := include "kubereactor.running" (list $ $name) | fromJson }}
  {{- /* A new reactor of the user's has nothing to keep, and one with no replicas may have been stopped on purpose. */}}
  {{- $isClear := ternary (or $.Values.keda.enabled (gt (int $live.replicas) 0)) (not $own.generated) (not (empty $live)) }}
  {{- if and $isClear (not (kindIs "bool" $own.enabled)) }}{{ $_ := set $own "enabled" (not (empty $live)) }}{{ end }}
  {{- if and $own.enabled $own.namespaces }}{{ $areApart = true }}{{ end }}
  {{- if and $own.enabled $live }}
    {{- $_ := set $running $name $live }}
    {{- if not $own.mode }}{{ $_ := set $own "mode" $live.mode }}{{ end }}
    {{- if not (deepEqual $live.namespaces $bridge.namespaces) }}{{ $areApart = true }}{{ end }}
    {{- if eq $live.mode "armed" }}
      {{- $settings := $own.settings | default dict }}
      {{- $printed := dict }}
      {{- range ($own.generated | default dict).settings }}{{ $_ := set $printed .name "" }}{{ end }}
      {{- range (include "kubereactor.limitsOf" $name | fromJson).names }}
      {{- /* If the top-level settings have another value, only the user knows which is meant. */}}
      {{- $isDisputed := and (get $sharedSettings .) (ne (get $sharedSettings .) (get $live.env .)) }}
      {{- if not (or (hasKey $settings .) (hasKey $printed .) $isDisputed) }}{{ $_ := set $settings . (get $live.env .) }}{{ end }}
      {{- end }}
      {{- $_ := set $own "settings" $settings }}
    {{- end }}
  {{- end }}
{{- end }}

{{- $shared := .Values.namespaces }}
{{- if and (kindIs "invalid" $shared) (not $areApart) }}
  {{- $_ := set .Values "namespaces" $bridge.namespaces }}
{{- else }}
  {{- range $name, $live := $running }}
  {{- $own := get $.Values.reactors $name }}
  {{- if and (not $own.namespaces) (kindIs "invalid" $shared) }}
    {{- $_ := set $own "namespaces" $live.namespaces }}
  {{- else if and (not $own.namespaces) (kindIs "slice" $live.namespaces) (not (deepEqual $live.namespaces $bridge.namespaces)) }}
    {{- $wanted := (include "kubereactor.namespaces" $shared | fromJson).list }}
    {{- if or (not $wanted) (gt (concat $live.namespaces $wanted | uniq | len) (len $live.namespaces)) }}
    {{- fail (printf "The reactor %s is limited to the namespaces %s, and the top-level `namespaces` would widen it. Remove that, and give each enabled reactor its own: a list, or all." $name (join "," $live.namespaces)) }}
    {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Helm never reuses the values of a failed upgrade, though it may have applied them. So after one, this fails if a reactor
would lose a limit that it has in the cluster. Takes what kubereactor.process does.
*/}}
{{- define "kubereactor.checkLimits" -}}
{{- $release := .root.Release }}
{{- $last := lookup "v1" "Secret" $release.Namespace (printf "sh.helm.release.v1.%s.v%d" $release.Name (sub $release.Revision 1)) }}
{{- /* The values of a failed install are reused. */}}
{{- if and (gt $release.Revision 2) (eq (dig "metadata" "labels" "status" "" $last) "failed") }}
{{- $live := include "kubereactor.running" (list .root .name) | fromJson }}
{{- $mode := $live.mode | default "armed" }}
{{- $env := $live.env | default dict }}

{{- $limit := "" }}
{{- if eq .own.mode "armed" }}
  {{- $wanted := include "kubereactor.settings" . | fromJson }}
  {{- $cap := get $env "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE" | default "20" | atoi }}
  {{- if gt (get $wanted "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE" | default "20" | atoi) $cap }}
  {{- $limit = printf "makes up to %d destructive writes a minute" $cap }}
  {{- end }}
  {{- with get $env "KUBEREACTOR_DESTRUCTIVE_PER_HOUR" }}
  {{- $newCeiling := get $wanted "KUBEREACTOR_DESTRUCTIVE_PER_HOUR" }}
  {{- if or (not $newCeiling) (gt (atoi $newCeiling) (atoi .)) }}{{ $limit = print "has a ceiling of " . }}{{ end }}
  {{- end }}
{{- end }}
{{- with get $env "KUBEREACTOR_NAMESPACES" }}
  {{- $now := splitList "," . }}
  {{- if or (not $.namespaces) (gt (concat $now $.namespaces | uniq | len) (len $now)) }}
  {{- $limit = print "is limited to the namespaces " . }}
  {{- end }}
{{- end }}
{{- $ranks := dict "dry-run" 0 "approval" 1 "armed" 2 }}
{{- if gt (get $ranks .own.mode) (get $ranks $mode) }}{{ $limit = print "runs in the mode " $mode }}{{ end }}
{{- if not $live }}{{ $limit = "does not run" }}{{ end }}

{{- with $limit }}
{{- fail (printf "The reactor %s %s. The last upgrade failed, and Helm does not reuse its values. Give them again, and lift this limit only after an upgrade has succeeded." $.name .) }}
{{- end }}
{{- end }}
{{- end }}

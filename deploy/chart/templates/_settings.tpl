{{/* A map of settings as JSON, with each value as text. Takes the map. */}}
{{- define "kubereactor.asText" -}}
{{- $texts := dict }}
{{- range $name, $value := . }}
{{- if not (kindIs "invalid" $value) }}
{{- /* toString would make 1.073741824e+09 of a large number. */}}
{{- $_ := set $texts $name (ternary $value (toJson $value) (kindIs "string" $value)) }}
{{- end }}
{{- end }}
{{- toJson $texts }}
{{- end }}

{{/* The variables of one process, as JSON. Takes what kubereactor.process does. */}}
{{- define "kubereactor.settings" -}}
{{- $all := .root.Values }}
{{- $shared := include "kubereactor.asText" $all.settings | fromJson }}
{{- $own := include "kubereactor.asText" .own.settings | fromJson }}
{{- $path := printf "%s.settings" (ternary (print "reactors." .name) .name (eq .component "reactor")) }}
{{- $known := (.root.Files.Get "files/built-in.yaml" | fromYaml).settings }}
{{- include "kubereactor.checkNames" (list "settings" $shared $known) }}

{{- $env := dict "KUBEREACTOR_LISTEN" ":9464" }}
{{- if (.own.generated | default dict).webhooks }}{{ $_ := set $env "KUBEREACTOR_ADMISSION_LISTEN" ":9443" }}{{ end }}
{{- range (.own.generated | default dict).settings }}
{{- $known = append $known .name }}
{{- if and .fixed (hasKey $own .name) (ne (get $own .name) .value) }}
{{- fail (printf "%s.%s can change the reactor's roles. Set it in your shell instead, and pass the output of `kubereactor manifests %s --helm-values` with -f. A secret one goes in the Secret kubereactor-%s." $path .name (ternary "FILE.py" $.own.generated.run (hasPrefix "/" $.own.generated.run)) $.name) }}
{{- end }}
{{- if .value }}{{ $_ := set $env .name .value }}{{ end }}
{{- end }}
{{- include "kubereactor.checkNames" (list $path $own $known) }}

{{- range $name := list "KUBEREACTOR_PREFIX" "KUBEREACTOR_LEASE" }}
{{- if and (hasKey $own $name) (ne (get $own $name) (get $shared $name)) }}
{{- fail (printf "%s.%s must be the same for every process: put it in the top-level settings." $path $name) }}
{{- end }}
{{- end }}
{{- $given := mergeOverwrite $shared $own }}
{{- /* A process takes an empty setting as not set. */}}
{{- range $name, $value := $own }}
{{- if and (hasPrefix "KUBEREACTOR_" $name) (not $value) }}
{{- $_ := unset $given $name }}
{{- end }}
{{- end }}

{{- if eq .component "gateway" }}
{{- $_ := set $env "KUBEREACTOR_GATEWAY_SECRETS" "/etc/hooks" }}
{{- else if .namespaces }}
{{- $_ := set $env "KUBEREACTOR_NAMESPACES" (join "," .namespaces) }}
{{- end }}
{{- if $all.nats.bundled }}
{{- if ne (get $given "KUBEREACTOR_PREFIX" | default "kubereactor") "kubereactor" }}
{{- fail "KUBEREACTOR_PREFIX needs your own NATS: the users of the bundled one may use only the default prefix." }}
{{- end }}
{{- $nodes := toString $all.nats.replicas }}
{{- if ne (get $given "KUBEREACTOR_STREAM_REPLICAS" | default $nodes) $nodes }}
{{- fail "KUBEREACTOR_STREAM_REPLICAS follows from nats.replicas with the bundled NATS: leave it out." }}
{{- end }}
{{- if and (ne $nodes "1") (ne .component "gateway") }}
{{- $_ := set $env "KUBEREACTOR_STREAM_REPLICAS" $nodes }}
{{- end }}
{{- /* The defaults of these two suit a store of 8 GiB, and would not protect a smaller one. */}}
{{- $store := include "kubereactor.storeMebibytes" .root | int64 }}
{{- if and (lt $store 8192) (eq .component "bridge") }}
{{- $_ := set $env "KUBEREACTOR_EVENTS_MAX_BYTES" (div (mul $store 1048576) 8 | toString) }}
{{- else if and (lt $store 8192) (eq .component "gateway") }}
{{- $_ := set $env "KUBEREACTOR_GATEWAY_MAX_BYTES" (div (mul $store 1048576) 2 | toString) }}
{{- end }}
{{- end }}
{{- $collector := printf "http://otel-collector.%s.svc:4318/v1/traces" .root.Release.Namespace }}
{{- with ternary $collector $all.tracing.endpoint $all.tracing.bundled }}
{{- $_ := set $env "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT" . }}
{{- end }}
{{- mergeOverwrite $env $given | toJson }}
{{- end }}

{{/* Takes (list PATH SETTINGS KNOWN-NAMES). A process would ignore a misspelt variable. */}}
{{- define "kubereactor.checkNames" -}}
{{- $instead := dict
  "KUBEREACTOR_NAMESPACES" "use the value `namespaces`, which the roles follow too"
  "KUBEREACTOR_LISTEN" "the probes need the chart's port"
  "KUBEREACTOR_CONTEXT" "a pod uses its service account"
  "KUBEREACTOR_GATEWAY_SECRETS" "the chart mounts the Secret kubereactor-hooks" }}
{{- range $name, $_ := index . 1 }}
{{- if hasKey $instead $name }}
{{- fail (printf "%s.%s cannot be set: %s." (first $) $name (get $instead $name)) }}
{{- else if and (hasPrefix "KUBEREACTOR_" $name) (not (has $name (last $))) }}
{{- fail (printf "%s.%s is no setting there. Check its spelling. A reactor's own settings go under reactors.NAME.settings." (first $) $name) }}
{{- end }}
{{- end }}
{{- end }}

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
{{- $extra := dict }}
{{- range .own.env }}
{{- if hasKey $extra .name }}{{ fail (printf "reactors.%s.env has %s twice." $.name .name) }}{{ end }}
{{- $_ := set $extra .name . }}
{{- end }}
{{- $limits := (include "kubereactor.limitsOf" .name | fromJson).names }}
{{- $allowedInEnv := list }}
{{- range (.own.generated | default dict).settings }}
{{- $known = append $known .name }}
{{- $isChanged := and (hasKey $own .name) (ne (get $own .name) .value) }}
{{- $instead := printf "Set it in your shell instead, and pass the output of `kubereactor manifests %s --helm-values` with -f." (ternary "FILE.py" $.own.generated.run (hasPrefix "/" $.own.generated.run)) }}
{{- if and .secret (or $isChanged (dig .name "value" "" $extra)) }}
{{- fail (printf "%s is secret, and would be plain to see in the Deployment. Put it in the Secret kubereactor-%s, or give reactors.%s.env a valueFrom." .name $.name $.name) }}
{{- else if and .fixed $isChanged }}
{{- fail (printf "%s.%s can change the reactor's roles. %s" $path .name $instead) }}
{{- else if and .fixed (not .secret) (hasKey $extra .name) }}
{{- fail (printf "reactors.%s.env: %s can change the reactor's roles. %s" $.name .name $instead) }}
{{- else if and $isChanged (has .name $limits) (get $all.reactors $.name).generated }}
{{- fail (printf "%s.%s limits the reactor, and would fall back to the printed value if it were forgotten. %s" $path .name $instead) }}
{{- end }}
{{- if not (has .name $limits) }}{{ $allowedInEnv = append $allowedInEnv .name }}{{ end }}
{{- if and .value (not (hasKey $own .name)) (not (hasKey $extra .name)) }}{{ $_ := set $env .name .value }}{{ end }}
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
{{- $env = mergeOverwrite $env $given }}
{{- range $name, $_ := $extra }}
{{- if and (hasPrefix "KUBEREACTOR_" $name) (not (has $name $allowedInEnv)) }}
{{- fail (printf "reactors.%s.env: %s is no setting that it takes. Check its spelling. Shared settings and limits go under `settings`, where the chart checks them." $.name $name) }}
{{- else if hasKey $env $name }}
{{- fail (printf "reactors.%s.env: %s is also set by `settings` or `tracing`. Keep one of them." $.name $name) }}
{{- end }}
{{- end }}
{{- toJson $env }}
{{- end }}

{{/* Takes $. */}}
{{- define "kubereactor.prefix" -}}
{{ (.Values.settings | default dict).KUBEREACTOR_PREFIX | default "kubereactor" }}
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

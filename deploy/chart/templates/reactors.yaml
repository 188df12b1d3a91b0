{{- include "kubereactor.keepRunningLimits" . }}
{{- $builtIn := (.Files.Get "files/built-in.yaml" | fromYaml).reactors }}
{{- $flags := dict "dry-run" (list "--dry-run") "approval" (list "--require-approval") "armed" list }}
{{- $seesCluster := include "kubereactor.seesCluster" . }}
{{- $crds := dict }}
{{- range $name, $values := .Values.reactors }}
{{- $generated := $values.generated | default (get $builtIn $name) }}
{{- if not $generated }}
{{- fail (printf "reactors.%s is none of %s. For your own, also pass the output of `kubereactor manifests FILE.py --helm-values` with -f." $name (keys $builtIn | sortAlpha | join ", ")) }}
{{- end }}
{{- if has $name (list "bridge" "gateway" "hooks") }}
{{- fail (printf "The name kubereactor-%s is taken: rename the reactor %s." $name $name) }}
{{- end }}
{{- if and $values.enabled (hasKey $builtIn $name) (ne $generated.run $name) }}
{{- fail (printf "Your reactor would take the place and the mode of the built-in %s. Rename it, or print the built-in one by its name." $name) }}
{{- end }}
{{- end }}
{{- include "kubereactor.checkRequired" . }}

{{- range $name, $values := .Values.reactors }}
{{- if and $values.enabled $values.mode }}
{{- $generated := $values.generated | default (get $builtIn $name) }}
{{- $own := deepCopy $values }}
{{- $_ := set $own "generated" $generated }}
{{- $_ := set $own "resources" (mergeOverwrite (deepCopy ($.Values.reactorResources | default dict)) ($own.resources | default dict)) }}
{{- $reactor := dict "root" $ "name" $name "component" "reactor" "own" $own "seesCluster" $seesCluster }}
{{- $_ := set $reactor "args" (concat (list "run" $generated.run) (get $flags $own.mode)) }}
{{- $_ := set $reactor "namespaces" (include "kubereactor.namespaces" ($own.namespaces | default $.Values.namespaces) | fromJson).list }}
{{- include "kubereactor.checkLimits" $reactor }}
{{- with $generated.source | default (b64dec $generated.sourceBase64) }}
{{- $_ := set $reactor "source" (sha256sum . | trunc 12) }}
{{- include "kubereactor.source" $reactor }}
{{- end }}
{{- include "kubereactor.roles" $reactor }}
{{- include "kubereactor.process" $reactor }}
{{- include "kubereactor.admission" $reactor }}
{{- if and $.Values.keda.enabled $own.autoscale }}
{{- include "kubereactor.scaler" $reactor }}
{{- end }}
{{- range $generated.crds }}
{{- if and (hasKey $crds .metadata.name) (not (deepEqual . (get $crds .metadata.name))) }}
{{- fail (printf "The reactor %s and another define %s differently." $name .metadata.name) }}
{{- end }}
{{- $_ := set $crds .metadata.name . }}
{{- end }}
{{- end }}
{{- end }}

{{- /* Deleting a CRD deletes every object of its kind, and their children. */}}
{{- $keep := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false" }}
{{- range $crds }}
---
{{ mergeOverwrite (deepCopy .) (dict "metadata" (dict "annotations" $keep)) | toPrettyJson }}
{{- end }}

{{/* Below the size of the volume, so that NATS refuses writes before the disk does. */}}
{{- define "kubereactor.storeMebibytes" -}}
{{ div (mul (include "kubereactor.mebibytes" .Values.nats.storage.size) 4) 5 }}
{{- end }}

{{/* Fails before anything is applied if the values do not fit the store that the cluster has. */}}
{{- define "kubereactor.checkStore" -}}
{{- $nats := .Values.nats }}
{{- $here := .Release.Namespace }}
{{- $size := include "kubereactor.mebibytes" $nats.storage.size | int64 }}
{{- $afresh := printf "To give up the store and start empty: kubectl -n %s delete statefulset,pvc -l app.kubernetes.io/name=nats,app.kubernetes.io/part-of=kubereactor" $here }}
{{- $live := lookup "apps/v1" "StatefulSet" $here "nats" }}
{{- if eq (dig "metadata" "labels" "app.kubernetes.io/part-of" "" $live) "kubereactor" }}
  {{- $claim := (first $live.spec.volumeClaimTemplates).spec }}
  {{- /* Not its replicas, which someone may have scaled down for a while. */}}
  {{- $nodes := ternary 3 1 (contains "/etc/nats/cluster.conf" (toJson $live.spec.template.spec.containers)) }}
  {{- $bridge := include "kubereactor.running" (list . "bridge") | fromJson }}
  {{- $prefix := dig "env" "KUBEREACTOR_PREFIX" "" $bridge | default "kubereactor" }}
  {{- if not $nats.bundled }}
  {{- fail (printf "nats.bundled=false would leave the bundled NATS's store behind. %s" $afresh) }}
  {{- else if and $bridge (ne $prefix (include "kubereactor.prefix" .)) }}
  {{- fail (printf "settings.KUBEREACTOR_PREFIX is %s in the cluster, and its streams do not carry over to %s. %s" $prefix (include "kubereactor.prefix" .) $afresh) }}
  {{- else if ne $nodes (int $nats.replicas) }}
  {{- fail (printf "nats.replicas is %d in the cluster, and its streams do not carry over to %d. %s" $nodes (int $nats.replicas) $afresh) }}
  {{- else if ne ($claim.storageClassName | default "") $nats.storage.className }}
  {{- fail (printf "nats.storage.className is %q in the cluster, and a volume cannot change its class. %s" ($claim.storageClassName | default "") $afresh) }}
  {{- else if ne (include "kubereactor.mebibytes" $claim.resources.requests.storage | int64) $size }}
  {{- fail (printf "nats.storage.size is %s in the cluster, and a StatefulSet cannot change it. To grow the store, expand each claim data-nats-N, run `kubectl -n %s delete statefulset nats --cascade=orphan`, and upgrade again." $claim.resources.requests.storage $here) }}
  {{- end }}
{{- else if $nats.bundled }}
  {{- /* Claims outlive an uninstall, and a new StatefulSet takes them as they are. */}}
  {{- $found := 0 }}
  {{- range until 3 }}
  {{- with lookup "v1" "PersistentVolumeClaim" $here (print "data-nats-" .) }}
  {{- $found = add1 $found }}
  {{- if lt (include "kubereactor.mebibytes" .spec.resources.requests.storage | int64) $size }}
  {{- fail (printf "The claim %s has %s, less than nats.storage.size. Expand it, or set that size. %s" .metadata.name .spec.resources.requests.storage $afresh) }}
  {{- else if and $nats.storage.className (ne (.spec.storageClassName | default "") $nats.storage.className) }}
  {{- fail (printf "The claim %s is not of nats.storage.className, and a volume cannot change its class. %s" .metadata.name $afresh) }}
  {{- end }}
  {{- end }}
  {{- end }}
  {{- if and $found (ne (gt $found 1) (gt (int $nats.replicas) 1)) }}
  {{- fail (printf "The claims data-nats-N hold the store of %s, which does not carry over to nats.replicas=%d. %s" (ternary "three nodes" "one node" (gt $found 1)) (int $nats.replicas) $afresh) }}
  {{- end }}
{{- end }}
{{- end }}

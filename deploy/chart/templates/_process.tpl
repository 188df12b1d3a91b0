{{/*
The bridge, the gateway or one reactor. Takes root, name, component, own (its values), args and namespaces,
and for a file reactor source, the digest of its file.
*/}}
{{- define "kubereactor.process" -}}
{{- $all := .root.Values }}
{{- $name := print "kubereactor-" .name }}
{{- $metadata := include "kubereactor.metadata" (list .root $name .component) }}
{{- $isGateway := eq .component "gateway" }}
{{- $validates := (.own.generated | default dict).webhooks }}
{{- $secret := print "nats-" .component }}
{{- $annotations := dict "prometheus.io/scrape" "true" "prometheus.io/port" "9464" }}
{{- with include "kubereactor.passwordDigest" (list .root .component) }}
{{- $_ := set $annotations "kubereactor/passwords" . }}
{{- end }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- if not $all.nats.bundled }}
{{- $volumes = append $volumes (dict "name" "nats" "secret" (dict "secretName" $secret)) }}
{{- $mounts = append $mounts (dict "name" "nats" "mountPath" "/etc/nats" "readOnly" true) }}
{{- end }}
{{- if $isGateway }}
{{- $volumes = append $volumes (dict "name" "hooks" "secret" (dict "secretName" "kubereactor-hooks" "optional" true)) }}
{{- $mounts = append $mounts (dict "name" "hooks" "mountPath" "/etc/hooks" "readOnly" true) }}
{{- end }}
{{- with .source }}
{{- $_ := set $annotations "kubereactor/source" . }}
{{- $volumes = append $volumes (dict "name" "source" "configMap" (dict "name" (print $name "-" .))) }}
{{- $mounts = append $mounts (dict "name" "source" "mountPath" "/reactor" "readOnly" true) }}
{{- end }}
{{- range .own.volumes }}
{{- if has .name (list "source" "nats") }}
{{- fail (printf "reactors.%s.volumes: the chart uses the name %s itself. Choose another." $.name .name) }}
{{- end }}
{{- $volumes = append $volumes . }}
{{- end }}
{{- range $mount := .own.volumeMounts }}
{{- $names := list }}
{{- range $.own.volumes }}{{ $names = append $names .name }}{{ end }}
{{- if not (has .name $names) }}
{{- fail (printf "reactors.%s.volumeMounts names %s, which is none of its volumes." $.name .name) }}
{{- end }}
{{- range $mounts }}
{{- if eq (clean .mountPath) (clean $mount.mountPath) }}
{{- fail (printf "reactors.%s.volumeMounts: the volume %s is mounted at %s already." $.name .name .mountPath) }}
{{- end }}
{{- end }}
{{- $mounts = append $mounts . }}
{{- end }}
{{- if not $isGateway }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- $metadata | nindent 2 }}
  {{- with .own.serviceAccountAnnotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- $metadata | nindent 2 }}
spec:
  {{- if not (kindIs "invalid" .own.replicas) }}
  replicas: {{ int .own.replicas }}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
  template:
    metadata:
      {{- $labels := include "kubereactor.labels" (list $name .component) }}
      {{- include "kubereactor.podMetadata" (dict "root" .root "own" .own "labels" $labels "annotations" $annotations) | nindent 6 }}
    spec:
      {{- if $isGateway }}
      automountServiceAccountToken: false
      {{- else }}
      serviceAccountName: {{ $name }}
      {{- end }}
      {{- include "kubereactor.podSpec" . | nindent 6 }}
      {{- include "kubereactor.spread" $name | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        {{- if .own.volumes }}
        {{- /* Without it, a new claim belongs to root. */}}
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: kubereactor
          {{- include "kubereactor.container" (list .root (.own.image | default $all.image) .own.resources) | nindent 10 }}
          args: {{ toJson .args }}
          env:
            {{- range $variable, $value := include "kubereactor.settings" . | fromJson }}
            - name: {{ quote $variable }}
              {{- /* Kubernetes expands $(NAME) in a value, and reads $$ as one dollar sign. */}}
              value: {{ include "kubereactor.text" (replace "$" "$$" $value) }}
            {{- end }}
            {{- range .own.env }}
            - {{ toJson . }}
            {{- end }}
          envFrom:
            - secretRef: {name: {{ $secret }}}
            - secretRef: {name: {{ $name }}, optional: true}
          ports:
            {{- if $isGateway }}
            - {name: hooks, containerPort: 8080}
            {{- end }}
            - {name: http, containerPort: 9464}
            {{- if $validates }}
            - {name: admission, containerPort: 9443}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            {{- if $validates }}
            {{- /* The usual probe fails while NATS is away, which would take every replica out of the Service. */}}
            httpGet: {path: /readyz, port: admission, scheme: HTTPS}
            periodSeconds: 2
            {{- else }}
            httpGet: {path: /readyz, port: http}
            {{- end }}
            timeoutSeconds: 5
          {{- if $isGateway }}
          {{- /* Requests keep arriving until every node has taken the pod out of the Service. */}}
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if $volumes }}
          volumeMounts: {{ toJson $mounts }}
      volumes: {{ toJson $volumes }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: {{ $name }}}
{{- end }}

{{- /* deploy/core/nats and deploy/components/nats-cluster give the reasons for these fields. */}}
{{- include "kubereactor.checkStore" . }}
{{- if .Values.nats.bundled }}
{{- $nats := .Values.nats }}
{{- $metadata := include "kubereactor.metadata" (list . "nats" "nats") }}
{{- $labels := include "kubereactor.labels" (list "nats" "nats") }}
{{- $isCluster := gt (int $nats.replicas) 1 }}

{{- $store := include "kubereactor.storeMebibytes" . | int64 }}
{{- $limit := ternary (print (div $store 1024) "GB") (print $store "MB") (eq (mod $store 1024) 0) }}
{{- $prefix := include "kubereactor.prefix" . }}
{{- /* The prefix starts each subject, and each stream's name. */}}
{{- $files := dict "users.conf" (.Files.Get "files/users.conf" | replace "\"kubereactor." (print "\"" $prefix ".") | replace ".kubereactor_" (print "." $prefix "_")) }}
{{- $_ := set $files "nats.conf" (regexReplaceAll "max_file_store: .*" (.Files.Get "files/nats.conf") (print "max_file_store: " $limit)) }}
{{- if ne $nats.syncInterval "always" }}
{{- $_ := set $files "nats.conf" (replace "sync_interval: always" (print "sync_interval: " (quote $nats.syncInterval)) (get $files "nats.conf")) }}
{{- end }}
{{- $users := list "bridge" "reactor" "tester" "operator" }}
{{- if .Values.gateway.enabled }}{{ $users = append $users "gateway" }}{{ end }}
{{- if $isCluster }}
{{- $users = append $users "route" }}
{{- $_ := set $files "cluster.conf" (.Files.Get "files/cluster.conf") }}
{{- end }}
{{- $annotations := dict "kubereactor/config" (toJson $files | sha256sum | trunc 12) }}
{{- with include "kubereactor.passwordDigest" (prepend $users .) }}
{{- $_ := set $annotations "kubereactor/passwords" . }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- $metadata | nindent 2 }}
data: {{ toJson $files }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- $metadata | nindent 2 }}
spec:
  serviceName: nats-peers
  replicas: {{ int $nats.replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: nats}
  template:
    metadata:
      {{- include "kubereactor.podMetadata" (dict "root" . "own" $nats "labels" $labels "annotations" $annotations) | nindent 6 }}
    spec:
      automountServiceAccountToken: false
      {{- include "kubereactor.podSpec" (dict "root" . "own" $nats) | nindent 6 }}
      {{- if $isCluster }}
      {{- include "kubereactor.spread" "nats" | nindent 6 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: nats
          {{- include "kubereactor.container" (list . $nats.image $nats.resources) | nindent 10 }}
          command: [nats-server]
          args: [--config, /etc/nats/{{ ternary "cluster" "nats" $isCluster }}.conf]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- with dig "resources" "limits" "memory" "" $nats }}
            - {name: GOMEMLIMIT, value: {{ div (mul (include "kubereactor.mebibytes" .) 800) 1024 }}MiB}
            {{- end }}
            {{- range $users }}
            - name: {{ upper . }}
              valueFrom: {secretKeyRef: {name: nats-{{ . }}, key: NATS_PASSWORD}}
            - {name: {{ upper . }}_PASSWORD, value: "'$({{ upper . }})'"}
            {{- end }}
            {{- if not .Values.gateway.enabled }}
            - {name: GATEWAY_PASSWORD, value: "'$(BRIDGE)$(OPERATOR)'"}
            {{- end }}
            {{- if $isCluster }}
            {{- $routes := list }}
            {{- range until 3 }}
            {{- $routes = append $routes (printf "'nats://route:$(ROUTE)@nats-%d.nats-peers.%s.svc:6222'" . $.Release.Namespace) }}
            {{- end }}
            - {name: ROUTES, value: "[{{ join ", " $routes }}]"}
            {{- end }}
          ports:
            - {name: client, containerPort: 4222}
            - {name: monitor, containerPort: 8222}
          startupProbe:
            httpGet: {path: /healthz, port: monitor}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: "/healthz?js-server-only=true", port: monitor}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: "/healthz?js-enabled-only=true", port: monitor}
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: nats}
  volumeClaimTemplates:
    - metadata:
        name: data
        labels: {{- $labels | nindent 10 }}
        {{- /*
        A claim's template cannot change, so with this the API server itself refuses another number of nodes, even
        where the chart cannot check. A StatefulSet from kustomize has to stay without it.
        */}}
        {{- $live := lookup "apps/v1" "StatefulSet" .Release.Namespace "nats" }}
        {{- if and $isCluster (or (not $live) (contains "kubereactor/nats-nodes" (toJson $live.spec))) }}
        annotations: {kubereactor/nats-nodes: "3"}
        {{- end }}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $nats.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $nats.storage.size }}}
---
apiVersion: v1
kind: Service
metadata: {{- $metadata | nindent 2 }}
spec:
  selector: {{ include "kubereactor.selector" "nats" }}
  ports: [{name: client, port: 4222, targetPort: client}]
---
apiVersion: v1
kind: Service
metadata:
  name: nats-peers
  namespace: {{ quote .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{ include "kubereactor.selector" "nats" }}
  ports: [{name: routes, port: 6222}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- $metadata | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "kubereactor.selector" "nats" }}
{{- end }}

{{- include "kubereactor.keepRunningLimits" . }}
{{- $_ := required "Set `image` to where you pushed it, such as --set image=example/kubereactor:0.1.0" .Values.image }}
{{- include "kubereactor.process" (dict "root" . "name" "bridge" "component" "bridge" "own" .Values.bridge "args" (list "bridge") "namespaces" (include "kubereactor.namespaces" .Values.namespaces | fromJson).list) }}
---
apiVersion: v1
kind: Service
metadata: {name: kubereactor-bridge, namespace: {{ quote .Release.Namespace }}}
spec:
  selector: {app.kubernetes.io/name: kubereactor-bridge}
  ports: [{name: http, port: 9464, targetPort: http}]

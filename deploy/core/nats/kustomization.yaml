apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubereactor
labels:
  - pairs: {app.kubernetes.io/name: nats, app.kubernetes.io/component: nats, app.kubernetes.io/part-of: kubereactor}
    includeTemplates: true
resources:
  - server.yaml
  - network.yaml
configMapGenerator:
  - name: nats
    files: [nats.conf, users.conf]

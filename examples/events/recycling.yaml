# A ShinyProxy whose old instance hides /actuator/recyclable and answers 404, while a user's app still runs.
# The recycling reactor would keep that instance and say why, and delete a ConfigMap that the operator leaked.
apiVersion: openanalytics.eu/v1
kind: ShinyProxy
metadata: {name: apps, namespace: default, uid: uid-of-apps}
spec:
  fqdn: apps.example
  proxy: {store-mode: Redis, stop-proxies-on-shutdown: false}
status:
  instances:
    - {hashOfSpec: old, isLatestInstance: false}
    - {hashOfSpec: new, isLatestInstance: true}
---
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: sp-apps-cm-new
      labels: &new {app: shinyproxy, openanalytics.eu/sp-realm-id: apps-default, openanalytics.eu/sp-instance: new}
      ownerReferences: &owner [{apiVersion: openanalytics.eu/v1, kind: ShinyProxy, name: apps, uid: uid-of-apps}]
    data:
      application.yml: |
        fqdn: apps.example
        proxy: {store-mode: Redis, stop-proxies-on-shutdown: false}
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {name: sp-apps-rs-new, labels: *new, ownerReferences: *owner}
    spec: {template: {metadata: {labels: *new}}}
    status: {readyReplicas: 1}
  - apiVersion: v1
    kind: Service
    metadata: {name: sp-apps-svc, ownerReferences: *owner}
    spec: {selector: *new}

  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: sp-apps-cm-old
      labels: &old {app: shinyproxy, openanalytics.eu/sp-realm-id: apps-default, openanalytics.eu/sp-instance: old}
      ownerReferences: *owner
    data:
      application.yml: |
        fqdn: apps.example
        proxy: {store-mode: Redis, stop-proxies-on-shutdown: false}
        management.endpoints.web.exposure.include: info,health,beans,prometheus,metrics
  - apiVersion: apps/v1
    kind: ReplicaSet
    metadata: {name: sp-apps-rs-old, uid: uid-of-old, labels: *old, ownerReferences: *owner}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sp-apps-rs-old-x7k2p
      labels: *old
      ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: sp-apps-rs-old, uid: uid-of-old}]
    status: {phase: Running, podIP: 127.0.0.2}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: sp-pod-of-a-user
      labels: {openanalytics.eu/sp-proxied-app: "true", openanalytics.eu/sp-instance: old}
      annotations: {openanalytics.eu/sp-realm-id: apps-default}
    status: {phase: Running}

  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: sp-apps-cm-leaked
      labels: {openanalytics.eu/sp-instance: leaked}
      ownerReferences: *owner
---
apiVersion: kubereactor/v1
kind: HttpReply
method: GET
url: http://127.0.0.2:9090/actuator/recyclable
status: 404
json: {timestamp: 1700000000, status: 404, error: Not Found, path: /actuator/recyclable}

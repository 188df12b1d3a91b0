"""Valid pod templates that between them use nearly every field, for the differential test to mutate."""

import yaml

_SELECTOR = "{matchLabels: {app: a}, matchExpressions: [{key: tier, operator: In, values: [a]}]}"
_TERM = f"""{{topologyKey: zone, labelSelector: {_SELECTOR}, namespaces: [a], matchLabelKeys: [team],
    mismatchLabelKeys: [other], namespaceSelector: {{matchExpressions: [{{key: a, operator: Exists}}]}}}}"""
_NODE_TERM = """{matchExpressions: [{key: a, operator: In, values: [a]},
    {key: b, operator: Gt, values: ['1']}],
    matchFields: [{key: metadata.name, operator: In, values: [a]}]}"""
_ITEMS = """[{path: a, fieldRef: {fieldPath: metadata.labels}, mode: 256},
    {path: b, resourceFieldRef: {containerName: a, resource: limits.memory, divisor: 1Mi}}]"""

# Each has the pod's `metadata` and fields, and under `main` those of its first container.
_PARTS = f"""
- main: {{}}
- metadata:
    labels: {{team: a}}
    finalizers: [example.com/a]
    annotations:
      example.com/note: a
      controller.kubernetes.io/pod-deletion-cost: '1'
      container.apparmor.security.beta.kubernetes.io/tensorflow: runtime/default
      seccomp.security.alpha.kubernetes.io/pod: runtime/default
  nodeSelector: {{a: b}}
  serviceAccountName: a
  hostname: a
  subdomain: a
- main:
    env:
    - {{name: A, value: a}}
    - {{name: B, valueFrom: {{fieldRef: {{fieldPath: "metadata.labels['a']"}}}}}}
    - {{name: C, valueFrom: {{resourceFieldRef: {{resource: limits.cpu, divisor: 1m}}}}}}
    - {{name: D, valueFrom: {{secretKeyRef: {{name: a, key: a}}}}}}
    - {{name: E, valueFrom: {{configMapKeyRef: {{name: a, key: a}}}}}}
    - {{name: F, valueFrom: {{fileKeyRef: {{volumeName: a, path: a, key: a}}}}}}
    envFrom: [{{prefix: A, configMapRef: {{name: a}}}}, {{secretRef: {{name: a}}}}]
  volumes: [{{name: a, emptyDir: {{}}}}]
- main:
    ports: [{{name: a, containerPort: 80, hostPort: 80}}, {{containerPort: 1, protocol: UDP}}]
    livenessProbe: {{httpGet: {{port: a, httpHeaders: [{{name: A, value: a}}]}}}}
    readinessProbe: {{tcpSocket: {{port: 80}}, successThreshold: 2}}
    startupProbe: {{grpc: {{port: 80}}, terminationGracePeriodSeconds: 1}}
    lifecycle: {{postStart: {{exec: {{command: [a]}}}}, preStop: {{sleep: {{seconds: 10}}}}}}
  terminationGracePeriodSeconds: 20
- main: {{ports: [{{containerPort: 80}}, {{containerPort: 1, hostPort: 1}}]}}
  initContainers: [{{name: a, image: a, ports: [{{containerPort: 80}}]}}]
  hostNetwork: true
  hostIPC: true
  hostPID: true
  securityContext: {{sysctls: [{{name: vm.a, value: '1'}}]}}
- main:
    resources:
      limits: {{cpu: 1, memory: 1Gi, nvidia.com/gpu: 1, hugepages-2Mi: 4Mi}}
      requests: {{cpu: 500m, nvidia.com/gpu: 1}}
      claims: [{{name: a, request: a}}, {{name: b}}]
    resizePolicy: [{{resourceName: cpu, restartPolicy: NotRequired}}]
  resourceClaims: [{{name: a, resourceClaimName: a}}, {{name: b, resourceClaimTemplateName: a}}]
  overhead: {{cpu: 1}}
- main: {{resources: {{limits: {{cpu: 1}}, requests: {{memory: 1Mi}}}}}}
  initContainers:
  - {{name: a, image: a, restartPolicy: Always, resources: {{requests: {{cpu: 500m}}}}}}
  - {{name: b, image: a, resources: {{requests: {{cpu: 1}}}}}}
  resources: {{limits: {{cpu: 2, memory: 1Gi}}, requests: {{memory: 1Mi}}}}
- main: {{resources: {{limits: {{memory: 1Gi, hugepages-2Mi: 4Mi}}, requests: {{memory: 1Mi}}}}}}
  resources: {{limits: {{memory: 1Gi, hugepages-2Mi: 4Mi}}}}
- metadata:
    annotations:
      container.apparmor.security.beta.kubernetes.io/tensorflow: localhost/a
      container.seccomp.security.alpha.kubernetes.io/tensorflow: unconfined
      seccomp.security.alpha.kubernetes.io/pod: docker/default
      scheduler.alpha.kubernetes.io/tolerations: '[{{"key": "a"}}]'
  main:
    securityContext:
      appArmorProfile: {{type: Localhost, localhostProfile: a}}
      seccompProfile: {{type: Unconfined}}
  securityContext: {{seccompProfile: {{type: RuntimeDefault}}}}
- metadata: {{annotations: {{container.apparmor.security.beta.kubernetes.io/tensorflow: unconfined}}}}
  securityContext: {{appArmorProfile: {{type: Unconfined}}}}
- main:
    restartPolicy: Never
    restartPolicyRules: [{{action: Restart, exitCodes: {{operator: In, values: [1]}}}}]
  initContainers:
  - {{name: a, image: a}}
  - name: b
    image: a
    restartPolicy: Always
    startupProbe: {{exec: {{command: [a]}}}}
    lifecycle: {{preStop: {{httpGet: {{port: 80}}}}}}
    resizePolicy: [{{resourceName: memory, restartPolicy: NotRequired}}]
- main:
    securityContext:
      allowPrivilegeEscalation: false
      capabilities: {{add: [NET_ADMIN]}}
      procMount: Unmasked
      runAsUser: 1
      seccompProfile: {{type: Localhost, localhostProfile: a}}
      appArmorProfile: {{type: RuntimeDefault}}
    lifecycle: {{stopSignal: SIGINT}}
  os: {{name: linux}}
  hostUsers: false
  shareProcessNamespace: true
  securityContext:
    supplementalGroups: [1]
    seccompProfile: {{type: RuntimeDefault}}
    appArmorProfile: {{type: Localhost, localhostProfile: a}}
    sysctls: [{{name: net.core.somaxconn, value: '1'}}, {{name: kernel.shmmax, value: '1'}}]
- main: {{securityContext: {{windowsOptions: {{hostProcess: true, runAsUserName: 'a\\b'}}}}}}
  initContainers: [{{name: a, image: a}}]
  os: {{name: windows}}
  hostNetwork: true
  securityContext: {{windowsOptions: {{hostProcess: true, gmsaCredentialSpecName: a}}}}
- dnsPolicy: None
  dnsConfig: {{nameservers: [192.0.2.1, '::1'], searches: [a.test], options: [{{name: ndots, value: '1'}}]}}
  hostAliases: [{{ip: 192.0.2.1, hostnames: [a]}}]
  hostnameOverride: a
  readinessGates: [{{conditionType: a}}]
  schedulingGates: [{{name: a}}]
  imagePullSecrets: [{{name: a}}]
- tolerations:
  - {{key: a, value: b, effect: NoExecute, tolerationSeconds: 1}}
  - {{operator: Exists}}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: {{nodeSelectorTerms: [{_NODE_TERM}]}}
      preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 1, preference: {_NODE_TERM}}}]
- metadata: {{labels: {{team: a, tier: a, app: a}}}}
  affinity:
    podAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{_TERM}]}}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 1, podAffinityTerm: {_TERM}}}]
- metadata: {{labels: {{team: a, app: a}}}}
  topologySpreadConstraints:
  - {{maxSkew: 1, topologyKey: a, whenUnsatisfiable: DoNotSchedule, minDomains: 1}}
  - {{maxSkew: 1, topologyKey: a, whenUnsatisfiable: ScheduleAnyway, labelSelector: {_SELECTOR},
    matchLabelKeys: [team]}}
- main:
    securityContext: {{privileged: true}}
    volumeMounts:
    - {{name: a, mountPath: /a, subPath: a, mountPropagation: Bidirectional}}
    - {{name: b, mountPath: /b, readOnly: true, recursiveReadOnly: Enabled}}
    - {{name: d, mountPath: /d}}
    volumeDevices: [{{name: c, devicePath: /c}}]
  volumes:
  - {{name: a, hostPath: {{path: /a, type: Directory}}}}
  - {{name: b, emptyDir: {{sizeLimit: 1Gi}}}}
  - {{name: c, persistentVolumeClaim: {{claimName: a}}}}
  - {{name: d, image: {{reference: a}}}}
- volumes:
  - {{name: a, secret: {{secretName: a, items: [{{key: a, path: a}}]}}}}
  - {{name: b, configMap: {{name: a, defaultMode: 256}}}}
  - {{name: c, downwardAPI: {{items: {_ITEMS}}}}}
  - {{name: d, nfs: {{server: a, path: /a}}}}
  - {{name: e, csi: {{driver: a.example, nodePublishSecretRef: {{name: a}}}}}}
- volumes:
  - name: a
    projected:
      sources:
      - secret: {{name: a, items: [{{key: a, path: c}}]}}
      - configMap: {{name: a, items: [{{key: a, path: d}}]}}
      - downwardAPI: {{items: {_ITEMS}}}
      - serviceAccountToken: {{path: e, expirationSeconds: 600}}
      - clusterTrustBundle: {{name: a, path: f}}
      - clusterTrustBundle: {{signerName: example.com/a, labelSelector: {{}}, path: g}}
      - podCertificate: {{signerName: example.com/a, keyType: ED25519, keyPath: h, certificateChainPath: i}}
- volumes:
  - name: a
    ephemeral:
      volumeClaimTemplate:
        metadata: {{labels: {{a: b}}}}
        spec:
          accessModes: [ReadWriteOnce, ReadOnlyMany]
          resources: {{requests: {{storage: 1Gi}}}}
          selector: {{matchLabels: {{a: b}}}}
          dataSource: {{kind: PersistentVolumeClaim, name: a}}
          dataSourceRef: {{kind: PersistentVolumeClaim, name: a}}
- volumes:
  - {{name: a, iscsi: {{targetPortal: a, iqn: 'iqn.2001-04.com.example:a', lun: 1, chapAuthSession: true,
      secretRef: {{name: a}}, initiatorName: eui.0123456789abcdef}}}}
  - {{name: b, fc: {{targetWWNs: [a], lun: 1}}}}
  - {{name: c, azureDisk: {{diskName: a, diskURI: 'https://disks.example/a'}}}}
  - {{name: d, flexVolume: {{driver: a, options: {{a: b}}}}}}
  - {{name: e, flocker: {{datasetName: a}}}}
  - {{name: f, quobyte: {{registry: 'a:1', volume: a}}}}
  - {{name: g, storageos: {{volumeName: a, secretRef: {{name: a}}}}}}
  - {{name: h, gitRepo: {{repository: a}}}}
- volumes:
  - {{name: a, awsElasticBlockStore: {{volumeID: a}}}}
  - {{name: b, gcePersistentDisk: {{pdName: a}}}}
  - {{name: c, azureFile: {{secretName: a, shareName: a}}}}
  - {{name: d, cephfs: {{monitors: [a]}}}}
  - {{name: e, cinder: {{volumeID: a, secretRef: {{name: a}}}}}}
  - {{name: f, glusterfs: {{endpoints: a, path: a}}}}
  - {{name: g, photonPersistentDisk: {{pdID: a}}}}
  - {{name: h, portworxVolume: {{volumeID: a}}}}
  - {{name: i, rbd: {{monitors: [a], image: a}}}}
  - {{name: j, scaleIO: {{gateway: a, system: a, volumeName: a, secretRef: {{name: a}}}}}}
  - {{name: k, vsphereVolume: {{volumePath: a}}}}
"""


def _template(part):
    container = {"name": "tensorflow", "image": "example/train:1", **part.pop("main", {})}
    return {"metadata": part.pop("metadata", {}), "spec": {"containers": [container], **part}}


TEMPLATES = [_template(part) for part in yaml.safe_load(_PARTS)]

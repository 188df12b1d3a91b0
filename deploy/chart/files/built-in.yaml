# Written by `./dev manifests`, as are the copies of deploy/'s files beside it.
settings: [KUBEREACTOR_PREFIX, KUBEREACTOR_CONTEXT, KUBEREACTOR_NAMESPACES, KUBEREACTOR_LISTEN, KUBEREACTOR_LOG_LEVEL,
  KUBEREACTOR_STREAM_REPLICAS, KUBEREACTOR_LEASE, KUBEREACTOR_API_QPS, KUBEREACTOR_API_TIMEOUT, KUBEREACTOR_CONCURRENCY,
  KUBEREACTOR_DEADLINE, KUBEREACTOR_RETRY, KUBEREACTOR_PARKED_RETRY, KUBEREACTOR_DRAIN, KUBEREACTOR_DESTRUCTIVE_PER_MINUTE,
  KUBEREACTOR_DESTRUCTIVE_PER_HOUR, KUBEREACTOR_WATCH_TIMEOUT, KUBEREACTOR_RESYNC, KUBEREACTOR_EVENTS_MAX_BYTES,
  KUBEREACTOR_SWEEP, KUBEREACTOR_TOMBSTONE_TTL, KUBEREACTOR_ABANDONED_AFTER, KUBEREACTOR_TRACE_URL, KUBEREACTOR_GATEWAY_SECRETS,
  KUBEREACTOR_GATEWAY_RATE, KUBEREACTOR_GATEWAY_TIMEOUT, KUBEREACTOR_GATEWAY_CONNECTIONS, KUBEREACTOR_GATEWAY_MAX_BYTES]
reactors:
  validation:
    run: validation
    settings:
    - name: KUBEREACTOR_VALIDATION_REFUSE
      value: ''
      fixed: true
    roles:
    - name: kubereactor:validation
      holder: reactor
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [events]
        verbs: [create, get]
      - apiGroups: [kubeflow.org]
        resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
        verbs: [get, patch]
      - apiGroups: [kubeflow.org]
        resources: [jaxjobs/status, mpijobs/status, paddlejobs/status, pytorchjobs/status, tfjobs/status, xgboostjobs/status]
        verbs: [patch]
      - apiGroups: [openanalytics.eu]
        resources: [shinyproxies]
        verbs: [get]
      - apiGroups: [trainer.kubeflow.org]
        resources: [trainjobs]
        verbs: [get]
      - apiGroups: [trainer.kubeflow.org]
        resources: [trainjobs/status]
        verbs: [patch]
    - name: kubereactor:validation:bridge
      holder: bridge
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: [kubeflow.org]
        resources: [jaxjobs, mpijobs, paddlejobs, pytorchjobs, tfjobs, xgboostjobs]
        verbs: [list, watch]
      - apiGroups: [openanalytics.eu]
        resources: [shinyproxies]
        verbs: [list, watch]
      - apiGroups: [trainer.kubeflow.org]
        resources: [trainjobs]
        verbs: [list, watch]
    rolesWithNamespaces: []
    policy: []
    crds: []
    webhooks: []
    webhookPolicy: []
    sourceBase64: ''
    source: ''
  recycling:
    run: recycling
    settings:
    - name: KUBEREACTOR_RECYCLING_WAIT
      value: ''
      fixed: false
    - name: KUBEREACTOR_RECYCLING_RECHECK
      value: ''
      fixed: false
    - name: KUBEREACTOR_RECYCLING_TIMEOUT
      value: ''
      fixed: false
    roles:
    - name: kubereactor:recycling
      holder: reactor
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [configmaps]
        verbs: [delete, get, list]
      - apiGroups: ['']
        resources: [events]
        verbs: [create, get]
      - apiGroups: ['']
        resources: [pods, services]
        verbs: [list]
      - apiGroups: [apps]
        resources: [replicasets]
        verbs: [delete, get, list]
      - apiGroups: [openanalytics.eu]
        resources: [shinyproxies]
        verbs: [get]
      - apiGroups: [openanalytics.eu]
        resources: [shinyproxies/status]
        verbs: [patch]
    - name: kubereactor:recycling:bridge
      holder: bridge
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: [openanalytics.eu]
        resources: [shinyproxies]
        verbs: [list, watch]
    rolesWithNamespaces: []
    policy: []
    crds: []
    webhooks: []
    webhookPolicy: []
    sourceBase64: ''
    source: ''
  termination:
    run: termination
    settings:
    - name: KUBEREACTOR_TERMINATION_GRACE
      value: ''
      fixed: false
    - name: KUBEREACTOR_TERMINATION_DELETE_PODS
      value: ''
      fixed: false
    - name: KUBEREACTOR_TERMINATION_STOP_PODS
      value: ''
      fixed: false
    - name: KUBEREACTOR_TERMINATION_RECHECK
      value: ''
      fixed: false
    roles:
    - name: kubereactor:termination
      holder: reactor
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [events]
        verbs: [create, get]
      - apiGroups: ['']
        resources: [pods]
        verbs: [delete, get, patch]
      - apiGroups: [tekton.dev]
        resources: [taskruns]
        verbs: [get]
      - apiGroups: [tekton.dev]
        resources: [taskruns/status]
        verbs: [patch]
    - name: kubereactor:termination:bridge
      holder: bridge
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [pods]
        verbs: [list, watch]
      - apiGroups: [tekton.dev]
        resources: [taskruns]
        verbs: [list, watch]
    rolesWithNamespaces: []
    policy: []
    crds: []
    webhooks: []
    webhookPolicy: []
    sourceBase64: ''
    source: ''
  reporting:
    run: reporting
    settings:
    - name: KUBEREACTOR_REPORTING_KEEP
      value: ''
      fixed: false
    roles:
    - name: kubereactor:reporting
      holder: reactor
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [events]
        verbs: [create, get]
      - apiGroups: ['']
        resources: [pods]
        verbs: [get]
    - name: kubereactor:reporting:bridge
      holder: bridge
      scope: namespaces
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [pods]
        verbs: [list, watch]
    rolesWithNamespaces: []
    policy: []
    crds: []
    webhooks: []
    webhookPolicy: []
    sourceBase64: ''
    source: ''
  registration:
    run: registration
    settings:
    - name: KUBEREACTOR_REGISTRATION_TARGET
      value: ''
      fixed: true
    - name: KUBEREACTOR_REGISTRATION_MODE
      value: ''
      fixed: false
    - name: KUBEREACTOR_REGISTRATION_ZONE
      value: ''
      fixed: true
    - name: KUBEREACTOR_REGISTRATION_FALLBACK
      value: ''
      fixed: false
    - name: KUBEREACTOR_REGISTRATION_CONFIG
      value: ''
      fixed: false
    - name: KUBEREACTOR_REGISTRATION_METADATA_URL
      value: ''
      fixed: false
    - name: KUBEREACTOR_REGISTRATION_TIMEOUT
      value: ''
      fixed: false
    - name: KUBEREACTOR_REGISTRATION_RECHECK
      value: ''
      fixed: false
    roles:
    - name: kubereactor:registration:cluster
      holder: reactor
      scope: cluster
      namespace: ''
      rules:
      - apiGroups: ['']
        resources: [nodes]
        verbs: [list]
    - name: kubereactor:registration:local
      holder: reactor
      scope: local
      namespace: kubeflow
      rules:
      - apiGroups: ['']
        resources: [configmaps]
        resourceNames: [inverse-proxy-config]
        verbs: [get, patch]
      - apiGroups: ['']
        resources: [events]
        verbs: [create, get]
    - name: kubereactor:registration:bridge:local
      holder: bridge
      scope: local
      namespace: kubeflow
      rules:
      - apiGroups: ['']
        resources: [configmaps]
        resourceNames: [inverse-proxy-config]
        verbs: [list, watch]
    rolesWithNamespaces: []
    policy: []
    crds: []
    webhooks: []
    webhookPolicy: []
    sourceBase64: ''
    source: ''

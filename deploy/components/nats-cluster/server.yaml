apiVersion: apps/v1
kind: StatefulSet
metadata: {name: nats, namespace: kubereactor}
spec:
  replicas: 3
  template:
    spec:
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: nats}
      containers:
        - name: nats
          args: [--config, /etc/nats/cluster.conf]
          env:
            - name: ROUTE
              valueFrom: {secretKeyRef: {name: nats-route, key: NATS_PASSWORD}}
            - {name: ROUTE_PASSWORD, value: "'$(ROUTE)'"}
            # NATS expands no variable inside a string, so the list is put together here.
            - name: ROUTES
              value: >-
                ['nats://route:$(ROUTE)@nats-0.nats-peers.kubereactor.svc:6222',
                'nats://route:$(ROUTE)@nats-1.nats-peers.kubereactor.svc:6222',
                'nats://route:$(ROUTE)@nats-2.nats-peers.kubereactor.svc:6222']

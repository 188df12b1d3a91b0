# Prometheus rules. docs/runbook.md says what to do about each.
# With several installs in one Prometheus, add your cluster's label to each `by`.
groups:
  - name: kubereactor
    rules:
      - alert: KubereactorNoBridge
        expr: absent(kubereactor_bridge_leading == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No bridge is active, so no change in the cluster reaches a reactor.
      - alert: KubereactorWatchDown
        expr: min by (watch) (kubereactor_watch_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The watch {{ $labels.watch }} is refused, unreachable or short of room."
      - alert: KubereactorWatchSilent
        expr: min by (watch) (kubereactor_watch_age_seconds) > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The watch {{ $labels.watch }} hears nothing from the API server."
      - alert: KubereactorRelisting
        expr: sum by (watch) (increase(kubereactor_relists_total[30m])) > 10
        labels: {severity: warning}
        annotations:
          summary: "The watch {{ $labels.watch }} keeps listing everything again."
      - alert: KubereactorFallingBehind
        expr: max by (reactor) (kubereactor_oldest_waiting_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Work for {{ $labels.reactor }} has been due for more than 5 minutes."
      - alert: KubereactorBlocked
        expr: max by (reactor) (kubereactor_blocked) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of {{ $labels.reactor }} wait for RBAC, a brake, an outage or an upgrade."
      - alert: KubereactorDeadLetters
        expr: max by (reactor) (kubereactor_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.reactor }} has given up on some events."

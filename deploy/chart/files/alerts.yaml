# Prometheus rules. docs/runbook.md says what to do about each alert.
# To make runbook_url a whole link, set the external label kubereactor_docs to the URL of your copy of this
# repository, with a slash at the end.
# With several installs in one Prometheus, add your cluster's label to each `by` and `on`.
groups:
  - name: kubereactor
    rules:
      # The leader's gauges without the labels of its pod. While no leader has measured, each keeps its last
      # value, so that a failover neither resolves an alert nor starts its `for` again.
      - record: kubereactor:api_up
        expr: >-
          min(kubereactor_api_up)
          or (kubereactor:api_up unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:nats_full
        expr: >-
          max(kubereactor_nats_full)
          or (kubereactor:nats_full unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:watch_up
        expr: >-
          min by (watch, title) (kubereactor_watch_up)
          or (kubereactor:watch_up unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:watch_age_seconds
        expr: >-
          min by (watch, title) (kubereactor_watch_age_seconds)
          or (kubereactor:watch_age_seconds unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:backlog
        expr: >-
          max by (reactor, title) (kubereactor_backlog)
          or (kubereactor:backlog unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:oldest_waiting_seconds
        expr: >-
          max by (reactor, title) (kubereactor_oldest_waiting_seconds)
          or (kubereactor:oldest_waiting_seconds unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:late_timers
        expr: >-
          max by (reactor, title) (kubereactor_late_timers)
          or (kubereactor:late_timers unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:dead_letters
        expr: >-
          max by (reactor, title) (kubereactor_dead_letters)
          or (kubereactor:dead_letters unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:fights
        expr: >-
          max by (reactor, title) (kubereactor_fights)
          or (kubereactor:fights unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:oldest_finalizing_seconds
        expr: >-
          max by (reactor, title) (kubereactor_oldest_finalizing_seconds)
          or (kubereactor:oldest_finalizing_seconds unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:replicas
        expr: >-
          max by (reactor, title) (kubereactor_replicas)
          or (kubereactor:replicas unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:paused
        expr: >-
          max by (reactor, title) (kubereactor_paused)
          or (kubereactor:paused unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:replaced
        expr: >-
          max by (reactor, title) (kubereactor_replaced)
          or (kubereactor:replaced unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:ceiling_reached
        expr: >-
          max by (reactor, title) (kubereactor_ceiling_reached)
          or (kubereactor:ceiling_reached unless on () kubereactor_bridge_measured == 1)
      - record: kubereactor:blocked
        expr: >-
          max by (reactor, title, outcome) (kubereactor_blocked)
          or (kubereactor:blocked unless on () kubereactor_bridge_measured == 1)

      # An outage that would set off an alert for each watch and reactor has one of its own. Those others do not
      # begin meanwhile, but any that was firing before goes on.
      - record: kubereactor:outage
        expr: count(kubereactor:api_up == 0 or kubereactor:nats_full == 1)

      - alert: KubereactorNoBridge
        expr: absent(kubereactor_bridge_leading == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No bridge is leading, so no change in the cluster reaches a reactor."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactornobridge"

      - alert: KubereactorApiServerDown
        expr: kubereactor:api_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The API server does not answer the bridge, so every watch and reactor waits."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorapiserverdown"

      - alert: KubereactorNatsFull
        expr: kubereactor:nats_full == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "NATS is full, so new objects or all changes wait."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactornatsfull"

      - alert: KubereactorWatchDown
        expr: |-
          kubereactor:watch_up == 0
          and on (watch) (
            kubereactor:watch_up unless on () kubereactor:outage
            or ALERTS{alertname="KubereactorWatchDown", alertstate="firing"}
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The watch of {{ $labels.title }} is refused, unreachable or short of room."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorwatchdown"

      - alert: KubereactorWatchSilent
        expr: kubereactor:watch_age_seconds > 300 and on (watch) kubereactor:watch_up == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The watch of {{ $labels.title }} hears nothing from the API server."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorwatchsilent"

      - alert: KubereactorRelisting
        expr: |-
          sum by (watch) (increase(kubereactor_relists_total[30m]))
            * on (watch) group_left (title) topk by (watch) (1, kubereactor:watch_up * 0 + 1)
          > 10
        labels: {severity: warning}
        annotations:
          summary: "The watch of {{ $labels.title }} keeps listing everything again."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorrelisting"

      # A reactor that keeps crashing counts as running here, since it is never stopped for long.
      - alert: KubereactorFallingBehind
        expr: |-
          (kubereactor:oldest_waiting_seconds > 300 or kubereactor:late_timers > 0)
          and max_over_time(kubereactor:replicas[10m]) > 0
          and kubereactor:paused == 0 and kubereactor:replaced == 0
          and on (reactor) (
            kubereactor:replicas unless on () kubereactor:outage
            or ALERTS{alertname="KubereactorFallingBehind", alertstate="firing"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} is behind, or runs its timers late."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorfallingbehind"

      - alert: KubereactorStopped
        expr: |-
          kubereactor:backlog > 0
          and kubereactor:replicas == 0 and kubereactor:paused == 0 and kubereactor:replaced == 0
          and on (reactor) (
            kubereactor:replicas unless on () kubereactor:outage
            or ALERTS{alertname="KubereactorStopped", alertstate="firing"}
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} is stopped, and has work that is due."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorstopped"

      - alert: KubereactorPaused
        expr: kubereactor:oldest_waiting_seconds > 600 and kubereactor:paused == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} is paused, and its work has waited for more than 10 minutes."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorpaused"

      - alert: KubereactorBlocked
        expr: |-
          sum without (outcome) (kubereactor:blocked) > kubereactor:fights
          and kubereactor:replaced == 0
          and on (reactor) (
            kubereactor:replicas unless on () kubereactor:outage
            or ALERTS{alertname="KubereactorBlocked", alertstate="firing"}
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Objects of {{ $labels.title }} wait for RBAC, a brake, an outage or an upgrade."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorblocked"

      # Between two pauses of a fight, one write goes through and nothing is blocked.
      - alert: KubereactorFight
        expr: max_over_time(kubereactor:fights[2m]) > 0 and kubereactor:replaced == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} keeps writing a field back against someone else, and is slowed down."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorfight"

      - alert: KubereactorCeilingReached
        expr: kubereactor:ceiling_reached == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} reached its ceiling of destructive writes, so they wait for approval."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorceilingreached"

      - alert: KubereactorDeadLetters
        expr: kubereactor:dead_letters > 0 and kubereactor:replaced == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} has dead letters: it gave up on an event, or missed a tick."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactordeadletters"

      - alert: KubereactorDeletionHangs
        expr: |-
          kubereactor:oldest_finalizing_seconds > 600
          and on (reactor) (
            kubereactor:replicas unless on () kubereactor:outage
            or ALERTS{alertname="KubereactorDeletionHangs", alertstate="firing"}
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.title }} has kept deleted objects for more than 10 minutes."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactordeletionhangs"

      # A series begins with its first refusal, which `increase` does not see.
      - alert: KubereactorWebhooksRefused
        expr: |-
          sum by (hook) (
            increase(kubereactor_webhook_requests_total{status=~"5.."}[5m]) > 0
            or (
              kubereactor_webhook_requests_total{status=~"5.."}
              unless last_over_time(kubereactor_webhook_requests_total{status=~"5.."}[1h] offset 5m)
            )
            or increase(kubereactor_webhooks_refused_total[5m]) > 0
            or (
              kubereactor_webhooks_refused_total
              unless last_over_time(kubereactor_webhooks_refused_total[1h] offset 5m)
            )
          ) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The gateway cannot store webhooks{{ with $labels.hook }} for /hooks/{{ . }}{{ end }}."
          runbook_url: "{{ $externalLabels.kubereactor_docs }}docs/runbook.md#kubereactorwebhooksrefused"

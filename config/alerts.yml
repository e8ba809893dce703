# Prometheus alerting rules for payonce. Route them by `owner`; docs/runbook.md has a section for each.
# Every replica reports the same gauges for the whole installation, so the rules take their maximum.
groups:
  - name: payonce-operations
    rules:
      - alert: PayonceDown
        expr: up{job="payonce"} == 0 or absent(up{job="payonce"})
        for: 2m
        labels: {owner: operations, severity: page}
        annotations:
          summary: A replica is not answering.
          runbook: docs/runbook.md#payoncedown

      - alert: PayonceDatabaseUnavailable
        expr: payonce_database_up == 0
        for: 2m
        labels: {owner: operations, severity: page}
        annotations:
          summary: A replica cannot reach its database, or the database accepts no writes.
          runbook: docs/runbook.md#payoncedatabaseunavailable

      - alert: PayonceRequestsFailing
        expr: |
          sum(rate(payonce_http_request_duration_seconds_count{status=~"5.."}[5m]))
            / sum(rate(payonce_http_request_duration_seconds_count[5m])) > 0.05
        for: 5m
        labels: {owner: operations, severity: page}
        annotations:
          summary: More than 5% of requests get a 5xx.
          runbook: docs/runbook.md#payoncerequestsfailing

      - alert: PayonceVendorDown
        expr: max(payonce_open_alerts{kind="vendor_down"}) > 0
        for: 2m
        labels: {owner: operations, severity: page}
        annotations:
          summary: A vendor is down, and its operations are waiting.
          runbook: docs/runbook.md#payoncevendordown

      - alert: PayonceVendorDegraded
        expr: max(payonce_open_alerts{kind="vendor_degraded"}) > 0
        for: 2m
        labels: {owner: operations, severity: page}
        annotations:
          summary: At least a fifth of the calls to a vendor fail.
          runbook: docs/runbook.md#payoncevendordegraded

      - alert: PayonceVendorSetup
        expr: max(payonce_open_alerts{kind="vendor_setup"}) > 0
        labels: {owner: operations, severity: page}
        annotations:
          summary: A vendor refuses our credentials, account or URL.
          runbook: docs/runbook.md#payoncevendorsetup

      - alert: PayonceVendorWebhooksRejected
        expr: sum by (vendor) (increase(payonce_vendor_webhooks_rejected_total[1h])) >= 3
        for: 5m
        labels: {owner: operations, severity: ticket}
        annotations:
          summary: Webhooks from {{ $labels.vendor }} are being rejected.
          runbook: docs/runbook.md#payoncevendorwebhooksrejected

      - alert: PayonceDatabaseRestored
        expr: max(payonce_open_alerts{kind="database_restored"}) > 0
        labels: {owner: operations, severity: page}
        annotations:
          summary: The database was restored or failed over, and may have lost commits.
          runbook: docs/runbook.md#payoncedatabaserestored

      - alert: PayonceVendorSlow
        expr: |
          sum by (vendor) (rate(payonce_vendor_call_duration_seconds_bucket{le="2.5"}[10m]))
            / sum by (vendor) (rate(payonce_vendor_call_duration_seconds_count[10m])) < 0.5
          unless on (vendor) payonce_circuit_open == 1
        for: 15m
        labels: {owner: operations, severity: ticket}
        annotations:
          summary: Most calls to {{ $labels.vendor }} take over 2.5 seconds.
          runbook: docs/runbook.md#payoncevendorslow

      - alert: PayonceVendorPaused
        expr: max by (vendor) (payonce_vendor_paused) == 1
        for: 1h
        labels: {owner: operations, severity: ticket}
        annotations:
          summary: The vendor {{ $labels.vendor }} has been paused for an hour.
          runbook: docs/runbook.md#payoncevendorpaused

      - alert: PayonceBacklogOld
        expr: max(payonce_open_alerts{kind="backlog_old"}) > 0
        labels: {owner: operations, severity: page}
        annotations:
          summary: Operations have waited too long for a call.
          runbook: docs/runbook.md#payoncebacklogold

      - alert: PayonceOperationQuarantined
        expr: max(payonce_open_alerts{kind="operation_quarantined"}) > 0
        labels: {owner: operations, severity: ticket}
        annotations:
          summary: An internal error prevents an operation from being processed.
          runbook: docs/runbook.md#payonceoperationquarantined

      - alert: PayonceWebhooksLate
        expr: max by (endpoint) (payonce_webhook_lag_seconds) > 600
        for: 5m
        labels: {owner: operations, severity: ticket}
        annotations:
          summary: The webhook endpoint {{ $labels.endpoint }} is over ten minutes behind.
          runbook: docs/runbook.md#payoncewebhookslate

      - alert: PayonceEndpointFailing
        expr: max(payonce_open_alerts{kind="endpoint_failing"}) > 0
        labels: {owner: operations, severity: ticket}
        annotations:
          summary: An event was given up on after every try to deliver it.
          runbook: docs/runbook.md#payonceendpointfailing

  - name: payonce-business
    rules:
      - alert: PayonceBooksDisagree
        expr: max by (reason) (payonce_open_exceptions{reason=~"mismatch|contradiction"}) > 0
        labels: {owner: business, severity: page}
        annotations:
          summary: A vendor's word differs from our books ({{ $labels.reason }}).
          runbook: docs/runbook.md#payoncebooksdisagree

      - alert: PayonceExceptionsWaiting
        expr: sum(max by (reason) (payonce_open_exceptions{reason!~"mismatch|contradiction"})) > 0
        for: 1h
        labels: {owner: business, severity: ticket}
        annotations:
          summary: The exception queue has not been empty for an hour.
          runbook: docs/runbook.md#payonceexceptionswaiting

      - alert: PayoncePaymentsFailing
        expr: |
          sum by (vendor) (increase(payonce_operations_total{kind="payment", status="failed"}[30m]))
            / (sum by (vendor) (increase(payonce_operations_total{kind="payment", status=~"failed|succeeded"}[30m])) >= 50)
            > 0.3
        for: 15m
        labels: {owner: business, severity: ticket}
        annotations:
          summary: More than 30% of the payments at {{ $labels.vendor }} fail.
          runbook: docs/runbook.md#payoncepaymentsfailing

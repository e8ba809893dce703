# Unit tests of config/alerts.yml: `promtool test rules tests/alerts.yml`.
# Each compares all firing alerts, so a rule that fires for the wrong owner or twice fails them too.
rule_files: [../config/alerts.yml]

tests:
  - name: a healthy installation and a short outage fire no alert
    interval: 1m
    input_series:
      - {series: 'up{job="payonce"}', values: 1x120}
      - {series: 'payonce_open_alerts{kind="vendor_down"}', values: 0x57 1 1 0x60}
      - {series: 'payonce_open_exceptions{reason="rejected"}', values: 0x30 1x40 0x50}
      - {series: 'payonce_webhook_lag_seconds{endpoint="we_1"}', values: 30x120}
      - {series: 'payonce_vendor_webhooks_rejected_total{vendor="acme", reason="bad_signature"}', values: 0x60 1x60}
      - {series: 'payonce_http_request_duration_seconds_count{status="201"}', values: 0+100x120}
      - {series: 'payonce_http_request_duration_seconds_count{status="503"}', values: 0+1x120}
      - {series: 'payonce_operations_total{vendor="rare", kind="payment", status="failed"}', values: 0+1x120}
      - {series: 'payonce_operations_total{vendor="acme", kind="payment", status="failed"}', values: 0+10x120}
      - {series: 'payonce_operations_total{vendor="acme", kind="payment", status="succeeded"}', values: 0+90x120}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[2h])', eval_time: 2h, exp_samples: []}

  - name: an outage seen by two replicas is one alert for operations
    interval: 1m
    input_series:
      - {series: 'up{job="payonce"}', values: 1x60}
      - {series: 'payonce_open_alerts{kind="vendor_down", instance="a"}', values: 1x60}
      - {series: 'payonce_open_alerts{kind="vendor_down", instance="b"}', values: 1x60}
      - {series: 'payonce_circuit_open{vendor="acme"}', values: 1x60}
      - {series: 'payonce_vendor_call_duration_seconds_bucket{vendor="acme", le="2.5"}', values: 0x60}
      - {series: 'payonce_vendor_call_duration_seconds_count{vendor="acme"}', values: 0+3x60}
    promql_expr_test:
      - expr: &firing count by (alertname, owner) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="PayonceVendorDown", owner="operations"}', value: 1}

  - name: a degraded vendor, a quarantine and an unwritable database each fire one alert for operations
    interval: 1m
    input_series:
      - {series: 'up{job="payonce"}', values: 1x10}
      - {series: 'payonce_database_up', values: 0x10}
      - {series: 'payonce_open_alerts{kind="vendor_degraded"}', values: 1x10}
      - {series: 'payonce_open_alerts{kind="operation_quarantined"}', values: 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PayonceDatabaseUnavailable", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceVendorDegraded", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceOperationQuarantined", owner="operations"}', value: 1}

  - name: a missing scrape job is an outage
    interval: 1m
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PayonceDown", owner="operations"}', value: 1}

  - name: a failure of the service, a vendor or a receiver is routed to operations
    interval: 1m
    input_series:
      - {series: 'up{job="payonce"}', values: 0x70}
      - {series: 'payonce_http_request_duration_seconds_count{status="201"}', values: 0+90x70}
      - {series: 'payonce_http_request_duration_seconds_count{status="503"}', values: 0+10x70}
      - {series: 'payonce_open_alerts{kind="vendor_setup"}', values: 1x70}
      - {series: 'payonce_open_alerts{kind="database_restored"}', values: 1x70}
      - {series: 'payonce_vendor_webhooks_rejected_total{vendor="acme", reason="bad_signature"}', values: 0+1x70}
      - {series: 'payonce_open_alerts{kind="backlog_old"}', values: 1x70}
      - {series: 'payonce_open_alerts{kind="endpoint_failing"}', values: 1x70}
      - {series: 'payonce_vendor_paused{vendor="acme"}', values: 1x70}
      - {series: 'payonce_vendor_call_duration_seconds_bucket{vendor="acme", le="2.5"}', values: 0+4x70}
      - {series: 'payonce_vendor_call_duration_seconds_count{vendor="acme"}', values: 0+10x70}
      - {series: 'payonce_webhook_lag_seconds{endpoint="we_1"}', values: 0+60x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="PayonceDown", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceRequestsFailing", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceVendorSetup", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceVendorWebhooksRejected", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceDatabaseRestored", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceVendorSlow", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceVendorPaused", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceBacklogOld", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceWebhooksLate", owner="operations"}', value: 1}
          - {labels: '{alertname="PayonceEndpointFailing", owner="operations"}', value: 1}

  - name: bad payments go to the business
    interval: 1m
    input_series:
      - {series: 'up{job="payonce"}', values: 1x70}
      - {series: 'payonce_open_exceptions{reason="contradiction"}', values: 1x70}
      - {series: 'payonce_open_exceptions{reason="rejected"}', values: 3x70}
      - {series: 'payonce_operations_total{vendor="acme", kind="payment", status="failed"}', values: 0+40x70}
      - {series: 'payonce_operations_total{vendor="acme", kind="payment", status="succeeded"}', values: 0+60x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="PayonceBooksDisagree", owner="business"}', value: 1}
          - {labels: '{alertname="PayonceExceptionsWaiting", owner="business"}', value: 1}
          - {labels: '{alertname="PayoncePaymentsFailing", owner="business"}', value: 1}

# Run with `promtool test rules alerts_test.yml`. In each case, "bad" must raise the alert and "ok",
# which comes close, must not. Each check lists everything that fires.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: one daemon goes down, and then the other
    interval: 1m
    input_series:
      - {series: 'up{job="gpuferry", instance="bad"}', values: 1 0x20}
      - {series: 'up{job="gpuferry", instance="ok"}', values: 1 0 0 1x10 0x10}
    promql_expr_test:
      - expr: &firing count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="GpuferryDown", instance="bad"}', value: 1}
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="GpuferryDown", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryAllDown"}', value: 1}

  - name: discovery finds no daemon
    interval: 1m
    input_series:
      - {series: 'up{job="another"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="GpuferryAllDown"}', value: 1}

  - name: restarts, and a drain that never ends
    interval: 1m
    input_series:
      - &up {series: 'up{job="gpuferry"}', values: 1x180}
      - {series: 'gpuferry_start_time_seconds{instance="bad"}', values: 0 60 120 180x10}
      - {series: 'gpuferry_start_time_seconds{instance="ok"}', values: 0 60 120x10}
      - {series: 'gpuferry_serving{instance="bad"}', values: 1 0x10}
      - {series: 'gpuferry_serving{instance="ok"}', values: 1x8 0 0}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="GpuferryRestarting", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryNotServing", instance="bad"}', value: 1}

  - name: the codes of calls
    interval: 1m
    input_series:
      - *up
      - {series: 'gpuferry_calls_total{instance="bad", method="Copy", code="OK"}', values: 0+780x30}
      - {series: 'gpuferry_calls_total{instance="bad", method="Copy", code="INTERNAL"}', values: 0+20x30}
      - {series: 'gpuferry_calls_total{instance="bad", method="Upload", code="RESOURCE_EXHAUSTED"}', values: 0+100x30}
      - {series: 'gpuferry_calls_total{instance="bad", method="Copy", code="UNAUTHENTICATED"}', values: 0+100x30}
      - {series: 'gpuferry_calls_total{instance="ok", method="Copy", code="INVALID_ARGUMENT"}', values: 0+950x30}
      - {series: 'gpuferry_calls_total{instance="ok", method="Copy", code="INTERNAL"}', values: 0+5x30}
      - {series: 'gpuferry_calls_total{instance="ok", method="Upload", code="RESOURCE_EXHAUSTED"}', values: 0+40x30}
      - {series: 'gpuferry_calls_total{instance="ok", method="Copy", code="UNAUTHENTICATED"}', values: 0+5x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="GpuferryCallsFailing", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryCallsRefused", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryAuthenticationFailing", instance="bad"}', value: 1}
    alert_rule_test:
      - alertname: GpuferryCallsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations:
              summary: bad fails 2% of its calls.
              action: Read its log, and run gpuferry check.

  - name: capacity
    interval: 1m
    input_series:
      - *up
      - {series: 'gpuferry_memory_bytes{instance="bad", kind="host"}', values: 95x30}
      - {series: 'gpuferry_memory_limit_bytes{instance="bad", kind="host"}', values: 100x30}
      - {series: 'gpuferry_memory_bytes{instance="ok", kind="device"}', values: 85x30}
      - {series: 'gpuferry_memory_limit_bytes{instance="ok", kind="device"}', values: 100x30}
      - {series: 'gpuferry_memory_bytes{instance="ok", kind="host"}', values: 0x30}
      - {series: 'gpuferry_memory_limit_bytes{instance="ok", kind="host"}', values: 0x30}
      - {series: 'gpuferry_open_streams{instance="bad"}', values: 500x30}
      - {series: 'gpuferry_stream_limit{instance="bad"}', values: 512x30}
      - {series: 'gpuferry_open_streams{instance="ok"}', values: 450x30}
      - {series: 'gpuferry_stream_limit{instance="ok"}', values: 512x30}
      - {series: 'gpuferry_pool_wait_seconds_total{instance="bad"}', values: 0+90x30}
      - {series: 'gpuferry_pool_wait_seconds_total{instance="ok"}', values: 0+50x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="GpuferryMemoryNearlyFull", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryStreamsNearlyFull", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryPoolStarved", instance="bad"}', value: 1}

  - name: hardware, where a slow measurement counts for an hour
    interval: 1m
    input_series:
      - *up
      - {series: 'gpuferry_info{instance="bad", backend="cpu"}', values: 1x40}
      - {series: 'gpuferry_info{instance="ok", backend="cuda"}', values: 1x40}
      - {series: 'gpuferry_link_width{instance="bad"}', values: 8x40}
      - {series: 'gpuferry_link_max_width{instance="bad"}', values: 16x40}
      - {series: 'gpuferry_link_width{instance="ok"}', values: 16x40}
      - {series: 'gpuferry_link_max_width{instance="ok"}', values: 16x40}
      - {series: 'gpuferry_link_bytes_per_second{instance="bad", direction="to_device"}', values: 50x9 25x80}
      - {series: 'gpuferry_link_measured_timestamp_seconds{instance="bad", direction="to_device"}', values: 0x9 600x80}
      - {series: 'gpuferry_link_bytes_per_second{instance="ok", direction="to_device"}', values: 50x9 35x80}
      - {series: 'gpuferry_link_measured_timestamp_seconds{instance="ok", direction="to_device"}', values: 0x9 600x80}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="GpuferryOnCpu", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryLinkNarrow", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryLinkSlow", instance="bad"}', value: 1}
      - expr: *firing
        eval_time: 75m
        exp_samples: []

  - name: a sick GPU, and a greedy identity
    interval: 1m
    input_series:
      - *up
      - {series: 'gpuferry_gpu_throttled{instance="bad", reason="thermal"}', values: 1x40}
      - {series: 'gpuferry_gpu_throttled{instance="ok", reason="thermal"}', values: 0x30 1 1 0x10}
      - {series: 'gpuferry_gpu_throttled{instance="ok", reason="power_cap"}', values: 1x40}
      - {series: 'gpuferry_gpu_ecc_errors_total{instance="bad", kind="uncorrected"}', values: 0x20 1x20}
      - {series: 'gpuferry_gpu_ecc_errors_total{instance="ok", kind="uncorrected"}', values: 0x40}
      - {series: 'gpuferry_gpu_ecc_errors_total{instance="ok", kind="corrected"}', values: 5x40}
      - {series: 'gpuferry_gpu_remap_failed{instance="bad"}', values: 1x40}
      - {series: 'gpuferry_gpu_remap_failed{instance="ok"}', values: 0x40}
      - {series: 'gpuferry_link_replays_total{instance="bad"}', values: 0+600x40}
      - {series: 'gpuferry_link_replays_total{instance="ok"}', values: 0+6x40}
      - {series: 'gpuferry_pool_numa_node{instance="bad"}', values: 0x40}
      - {series: 'gpuferry_pool_numa_node{instance="ok"}', values: 1x40}
      - {series: 'gpuferry_gpu_numa_node{instance="bad"}', values: 1x40}
      - {series: 'gpuferry_gpu_numa_node{instance="ok"}', values: 1x40}
      - {series: 'gpuferry_gpu_other_processes{instance="bad"}', values: 1x40}
      - {series: 'gpuferry_gpu_other_processes{instance="ok"}', values: 0x20 1x20}
      - {series: 'gpuferry_nvml_up{instance="bad"}', values: 0x40}
      - {series: 'gpuferry_nvml_up{instance="ok"}', values: 1x30 0x10}
      - {series: 'gpuferry_identity_memory_bytes{instance="bad", identity="a", kind="device"}', values: 85x40}
      - {series: 'gpuferry_identity_memory_bytes{instance="ok", identity="a", kind="device"}', values: 75x40}
      - {series: 'gpuferry_memory_limit_bytes{instance="bad", kind="device"}', values: 100x40}
      - {series: 'gpuferry_memory_limit_bytes{instance="ok", kind="device"}', values: 100x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 38m
        exp_samples:
          - {labels: '{alertname="GpuferryGpuThrottled", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryGpuMemoryErrors", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryGpuRemapFailed", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryLinkReplays", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryPoolOnWrongNode", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryGpuShared", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryNvmlDown", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryIdentityHoldsMost", instance="bad"}', value: 1}

  - name: credentials, where a certificate ends after 26 hours
    interval: 1m
    input_series:
      - *up
      - {series: 'gpuferry_certificate_expiry_timestamp_seconds{instance="bad"}', values: 93600x180}
      - {series: 'gpuferry_certificate_expiry_timestamp_seconds{instance="ok"}', values: 1296000x180}
      - {series: 'gpuferry_credentials_stale{instance="bad"}', values: 1x90 0x90}
      - {series: 'gpuferry_credentials_stale{instance="ok"}', values: 0x68 1 1 0x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="GpuferryCertificateExpiring", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryCredentialsStale", instance="bad"}', value: 1}
      - expr: *firing
        eval_time: 130m
        exp_samples:
          - {labels: '{alertname="GpuferryCertificateExpiring", instance="bad"}', value: 1}
          - {labels: '{alertname="GpuferryCertificateExpiringToday", instance="bad"}', value: 1}

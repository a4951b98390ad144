# The first two rules expect the scrape job to be named gpuferry.
groups:
  - name: gpuferry-availability
    rules:
      - alert: GpuferryAllDown
        expr: absent(up{job="gpuferry"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gpuferry daemon answers.
          action: Read a daemon's last log line, and check Prometheus's targets.

      - alert: GpuferryDown
        expr: up{job="gpuferry"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Its last log line says why it stopped or cannot start.

      - alert: GpuferryNotServing
        expr: gpuferry_serving == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses calls but has not exited."
          action: Check --drain-timeout, and restart it.

      - alert: GpuferryRestarting
        expr: changes(gpuferry_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting, and loses its buffers each time."
          action: Look in the kernel's log for Xid errors and out-of-memory kills.

      # Only the daemon's own failures. Bad requests and cancellations are the client's.
      - alert: GpuferryCallsFailing
        expr: |
          sum without (method, code) (rate(gpuferry_calls_total{code=~"INTERNAL|UNKNOWN|DATA_LOSS"}[5m]))
            / sum without (method, code) (rate(gpuferry_calls_total[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of its calls."
          action: Read its log, and run gpuferry check.

  - name: gpuferry-capacity
    rules:
      - alert: GpuferryCallsRefused
        expr: |
          sum without (method, code) (rate(gpuferry_calls_total{code="RESOURCE_EXHAUSTED"}[5m]))
            / sum without (method, code) (rate(gpuferry_calls_total[5m])) > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for {{ $value | humanizePercentage }} of its calls."
          action: The clients' errors name the limit. Raise it, or add a daemon.

      - alert: GpuferryMemoryNearlyFull
        expr: gpuferry_memory_bytes / gpuferry_memory_limit_bytes > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used {{ $value | humanizePercentage }} of its {{ $labels.kind }} memory."
          action: See who holds it with gpuferry usage. Set --identity-memory-limit and --identity-host-memory-limit.

      # Only with --metrics-identities.
      - alert: GpuferryIdentityHoldsMost
        expr: gpuferry_identity_memory_bytes / ignoring (identity) group_left gpuferry_memory_limit_bytes > 0.8
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "One identity holds {{ $value | humanizePercentage }} of the {{ $labels.kind }} memory of {{ $labels.instance }}."
          action: gpuferry usage shows who. Give it a line in --limits-file, or evict it.

      - alert: GpuferryStreamsNearlyFull
        expr: avg_over_time(gpuferry_open_streams[5m]) / gpuferry_stream_limit > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on streams."
          action: Add a daemon, or raise --max-streams and its memory.

      # Seconds of waiting for each second: the mean number of calls that wait.
      - alert: GpuferryPoolStarved
        expr: rate(gpuferry_pool_wait_seconds_total[5m]) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls on {{ $labels.instance }} queue for pinned memory."
          action: Raise --pinned-pool, or add a daemon.

  - name: gpuferry-hardware
    rules:
      - alert: GpuferryOnCpu
        expr: gpuferry_info{backend="cpu"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} computes on the CPU."
          action: gpuferry info says why. With --backend cuda it fails instead.

      # An idle GPU lowers its link's generation, so only the width is compared.
      - alert: GpuferryLinkNarrow
        expr: gpuferry_link_width < gpuferry_link_max_width
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The GPU of {{ $labels.instance }} has only {{ $value }} of its PCIe lanes."
          action: If gpuferry check agrees under load, reseat the card.

      # The speed changes only when someone runs a benchmark, so an old figure does not count.
      - alert: GpuferryLinkSlow
        expr: |
          gpuferry_link_bytes_per_second / max_over_time(gpuferry_link_bytes_per_second[7d]) < 0.6
            and time() - gpuferry_link_measured_timestamp_seconds < 3600
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} measured {{ $value | humanizePercentage }} of the week's best speed."
          action: Run gpuferry check while the GPU is idle.

      # A GPU under full load normally reaches its power limit.
      - alert: GpuferryGpuThrottled
        expr: avg_over_time(gpuferry_gpu_throttled{reason!="power_cap"}[10m]) > 0.3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The GPU of {{ $labels.instance }} is slowed down: {{ $labels.reason }}."
          action: Check the fans, the airflow and the power supply.

      - alert: GpuferryGpuMemoryErrors
        expr: gpuferry_gpu_ecc_errors_total{kind="uncorrected"} > 0 or gpuferry_gpu_remap_pending == 1
        labels: {severity: critical}
        annotations:
          summary: "The GPU of {{ $labels.instance }} has had a memory error that it could not correct."
          action: Stop its work and reset the GPU. Replace it if this returns.

      - alert: GpuferryGpuRemapFailed
        expr: gpuferry_gpu_remap_failed == 1
        labels: {severity: critical}
        annotations:
          summary: "The GPU of {{ $labels.instance }} has a bad row of memory that it cannot replace."
          action: Replace the GPU.

      - alert: GpuferryLinkReplays
        expr: rate(gpuferry_link_replays_total[10m]) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The link of {{ $labels.instance }} keeps resending packets."
          action: Reseat the card, and check its riser or cable.

      - alert: GpuferryPoolOnWrongNode
        expr: gpuferry_pool_numa_node != gpuferry_gpu_numa_node
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "The pinned pool of {{ $labels.instance }} is not on its GPU's NUMA node."
          action: Let the daemon use that node's cores and memory, and restart it.

      - alert: GpuferryGpuShared
        expr: gpuferry_gpu_other_processes > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Other processes compute on the GPU of {{ $labels.instance }}."
          action: nvidia-smi on that host names them. They take time and memory that the daemon counts on.

      - alert: GpuferryNvmlDown
        expr: gpuferry_nvml_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot read its GPU's state."
          action: gpuferry info says why.

  - name: gpuferry-credentials
    rules:
      - alert: GpuferryCertificateExpiring
        expr: gpuferry_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under 14 days left."
          action: Replace the certificate and key files. No restart is needed.

      - alert: GpuferryCertificateExpiringToday
        expr: gpuferry_certificate_expiry_timestamp_seconds - time() < 86400
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} has under a day left."
          action: Replace the certificate and key files. No restart is needed.

      - alert: GpuferryCredentialsStale
        expr: gpuferry_credentials_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses a changed credential file, so revoked tokens may still work."
          action: Mend the file that its log names.

      - alert: GpuferryAuthenticationFailing
        expr: sum without (method, code) (rate(gpuferry_calls_total{code="UNAUTHENTICATED"}[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps getting calls without valid credentials."
          action: Look for a client that missed a rotation, and check who can reach the port.

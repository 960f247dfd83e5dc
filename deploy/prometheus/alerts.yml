# These rules expect a scrape job named embag; see docs/how-to/monitor.md. Each expression ends with
# its threshold, which you should tune. alerts_test.yml tests values on both sides of each threshold.
groups:
  - name: embag
    rules:
      - alert: EmbagAbsent
        expr: (count(up{job="embag"}) or vector(0)) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus has no targets in the job embag

      # A Pending pod has no server yet, so it is not down. The chart's ServiceMonitor skips such pods.
      # With any other scrape setup, this relies on kube-state-metrics to leave them out.
      - alert: EmbagDown
        expr: >-
          (up{job="embag"} unless on (namespace, pod) kube_pod_status_phase{phase="Pending"} > 0) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: EmbagRestarting
        expr: resets(process_cpu_seconds_total{job="embag"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} restarted {{ $value }} times in 30 minutes"

      - alert: EmbagStillLoading
        expr: embag_models_loaded == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has been loading its models for 30 minutes"

      # The first ratio is per version, so that a busy version cannot hide a failing canary. Shed and
      # malformed calls belong to no version, so the second ratio covers the whole server.
      - alert: EmbagFailingCalls
        expr: >-
          sum by (instance, model, version) (rate(embag_version_requests_total{code=~"UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|UNKNOWN|DATA_LOSS"}[5m]))
          / sum by (instance, model, version) (rate(embag_version_requests_total[5m])) > 0.01
          or on (instance)
          sum by (instance) (rate(embag_requests_total{code=~"UNAVAILABLE|DEADLINE_EXCEEDED|INTERNAL|UNKNOWN|DATA_LOSS"}[5m]))
          / sum by (instance) (rate(embag_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails {{ $value | humanizePercentage }} of calls{{ if $labels.model }} for version {{ $labels.version }} of {{ $labels.model }}{{ end }}"

      - alert: EmbagBadCalls
        expr: >-
          sum by (instance, model, version) (rate(embag_version_requests_total{code=~"INVALID_ARGUMENT|OUT_OF_RANGE|NOT_FOUND|FAILED_PRECONDITION|RESOURCE_EXHAUSTED|UNIMPLEMENTED"}[5m]))
          / sum by (instance, model, version) (rate(embag_version_requests_total[5m])) > 0.05
          or on (instance)
          sum by (instance) (rate(embag_requests_total{code=~"INVALID_ARGUMENT|OUT_OF_RANGE|NOT_FOUND|FAILED_PRECONDITION|RESOURCE_EXHAUSTED|UNIMPLEMENTED"}[5m]))
          / sum by (instance) (rate(embag_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.instance }}{{ if $labels.model }} for version {{ $labels.version }} of {{ $labels.model }}{{ end }} are rejected as invalid or too large"

      - alert: EmbagUnloadedVersionCalled
        expr: rate(embag_unloaded_version_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers ask {{ $labels.instance }} for a version of {{ $labels.model }} that is not loaded; see the server's log for the callers' addresses"

      - alert: EmbagUnknownModelCalled
        expr: rate(embag_unknown_model_requests_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Callers ask {{ $labels.instance }} for a model that it does not have; see the server's log for the callers' addresses"

      - alert: EmbagDeniedCalls
        expr: >-
          sum by (instance) (rate(embag_requests_total{code=~"UNAUTHENTICATED|PERMISSION_DENIED"}[5m]))
          / sum by (instance) (rate(embag_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to {{ $labels.instance }} are rejected for a missing or wrong token"

      - alert: EmbagSlowLookups
        expr: >-
          histogram_quantile(0.99, sum by (instance, model, version, le)
          (rate(embag_version_request_duration_seconds_bucket{kind="lookup"}[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of lookups on {{ $labels.instance }} for version {{ $labels.version }} of {{ $labels.model }} take over {{ $value | humanizeDuration }}"

      - alert: EmbagMissingIds
        expr: >-
          sum by (model, table) (rate(embag_table_missing_ids_total[5m]))
          / sum by (model, table) (rate(embag_table_ids_total[5m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Table {{ $labels.table }} of {{ $labels.model }} lacks {{ $value | humanizePercentage }} of the ids asked for"

      - alert: EmbagGpuQueueing
        expr: >-
          histogram_quantile(0.99, sum by (instance, le)
          (rate(embag_gpu_queue_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of calls to {{ $labels.instance }} wait over {{ $value | humanizeDuration }} for the GPU"

      - alert: EmbagDiskSlow
        expr: >-
          histogram_quantile(0.99, sum by (instance, le)
          (rate(embag_disk_read_duration_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "1% of disk reads on {{ $labels.instance }} take over {{ $value | humanizeDuration }}"

      - alert: EmbagDiskFailing
        expr: increase(embag_disk_read_failures_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read rows from disk; run `embag models` for the cause"

      - alert: EmbagShedding
        expr: sum by (instance, reason) (rate(embag_shed_total[1m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is overloaded ({{ $labels.reason }}), and has been refusing calls for 10 minutes"

      - alert: EmbagShardDown
        expr: embag_shard_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The router {{ $labels.instance }} reaches no replica of shard {{ $labels.shard }}"

      - alert: EmbagCertificateExpiring
        expr: embag_tls_certificate_expiry_timestamp_seconds - time() < 604800
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The TLS certificate of {{ $labels.instance }} expires in {{ $value | humanizeDuration }}"

  - name: embag-models
    rules:
      - alert: EmbagVersionFailing
        expr: embag_model_failed_versions > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load a version of {{ $labels.model }}; run `embag models` for the cause"

      - alert: EmbagDeltaStuck
        expr: embag_model_stuck_deltas > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot apply a delta file of {{ $labels.model }}; run `embag models` for the cause"

      - alert: EmbagVersionsDiffer
        expr: >-
          max by (namespace, model) (embag_model_version)
          - min by (namespace, model) (embag_model_version) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Servers have disagreed on the current version of {{ $labels.model }} for 30 minutes"

      # Under steady updates, some server is always slightly behind. So this compares the slowest
      # server's revision now with the fastest server's revision 10 minutes ago.
      - alert: EmbagRevisionLagging
        expr: >-
          max by (namespace, model) (min_over_time(embag_model_revision[10m]))
          - min by (namespace, model) (embag_model_revision) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A server lacks {{ $value }} updates of {{ $labels.model }} that another has had for 10 minutes"

      - alert: EmbagModelStale
        expr: max by (namespace, model) (embag_model_revision_age_seconds) > 604800
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has had no new version or update for {{ $value | humanizeDuration }}"

      # EmbagModelStale stays quiet as long as updates arrive, even if retraining has stopped.
      - alert: EmbagVersionOld
        expr: max by (namespace, model) (embag_model_age_seconds) > 1209600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has had no new version for {{ $value | humanizeDuration }}"

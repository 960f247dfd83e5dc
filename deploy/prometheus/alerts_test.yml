# promtool test rules alerts_test.yml
# In each test, the series named "bad" is past the threshold, and the series named "good" is not.
rule_files: [alerts.yml]

tests:
  - name: another job's targets do not stand in for embag's
    interval: 1m
    input_series:
      - {series: 'up{job="embag", instance="a"}', values: 1x10 stale}
      - {series: 'up{job="other", instance="b"}', values: 1x30}
    alert_rule_test:
      - {alertname: EmbagAbsent, eval_time: 10m}
      - alertname: EmbagAbsent
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: Prometheus has no targets in the job embag}

  - name: one failed scrape is not an outage
    interval: 1m
    input_series:
      - {series: 'up{job="embag", instance="bad"}', values: 1 0 0}
      - {series: 'up{job="embag", instance="good"}', values: 1 1 0}
      - {series: 'up{job="other", instance="good"}', values: 0 0 0}
    alert_rule_test:
      - alertname: EmbagDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: embag, instance: bad}
            exp_annotations: {summary: bad does not answer scrapes}

  - name: a pod that is still copying its models is not down
    interval: 1m
    input_series:
      - {series: 'up{job="embag", instance="bad", namespace="ml", pod="shop-0"}', values: 0x5}
      - {series: 'up{job="embag", instance="good", namespace="ml", pod="shop-1"}', values: 0x5}
      - {series: 'kube_pod_status_phase{namespace="ml", pod="shop-0", phase="Pending"}', values: 0x5}
      - {series: 'kube_pod_status_phase{namespace="ml", pod="shop-1", phase="Pending"}', values: 1x5}
    alert_rule_test:
      - alertname: EmbagDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: embag, instance: bad, namespace: ml, pod: shop-0}
            exp_annotations: {summary: bad does not answer scrapes}

  - name: a rollout and its rollback are not a crash loop
    interval: 1m
    input_series:
      - {series: 'process_cpu_seconds_total{job="embag", instance="bad"}', values: 9 1 9 1 9 1}
      - {series: 'process_cpu_seconds_total{job="embag", instance="good"}', values: 9 1 9 1 2 3}
    alert_rule_test:
      - alertname: EmbagRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: embag, instance: bad}
            exp_annotations: {summary: bad restarted 3 times in 30 minutes}

  - name: a large model may load for half an hour
    interval: 1m
    input_series:
      - {series: 'embag_models_loaded{instance="bad"}', values: 0x30}
      - {series: 'embag_models_loaded{instance="good"}', values: 1 0x29}
    alert_rule_test:
      - alertname: EmbagStillLoading
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad has been loading its models for 30 minutes}

  - name: the server's failures and the callers' mistakes alert apart, and no traffic is no alert
    interval: 1m
    input_series:
      - {series: 'embag_requests_total{instance="bad", code="OK"}', values: 0+880x20}
      - {series: 'embag_requests_total{instance="bad", code="UNAVAILABLE"}', values: 0+20x20}
      - {series: 'embag_requests_total{instance="bad", code="OUT_OF_RANGE"}', values: 0+100x20}
      - {series: 'embag_requests_total{instance="good", code="OK"}', values: 0+951x20}
      - {series: 'embag_requests_total{instance="good", code="UNAVAILABLE"}', values: 0+9x20}
      - {series: 'embag_requests_total{instance="good", code="OUT_OF_RANGE"}', values: 0+40x20}
      - {series: 'embag_requests_total{instance="idle", code="UNAVAILABLE"}', values: 7x20}
    alert_rule_test:
      - alertname: EmbagFailingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad fails 2% of calls}
      - alertname: EmbagBadCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: 10% of calls to bad are rejected as invalid or too large}

  - name: a small arm that fails is not hidden by a large one, and a server alerts only once
    interval: 1m
    input_series:
      - {series: 'embag_requests_total{instance="a", code="OK"}', values: 0+940x20}
      - {series: 'embag_requests_total{instance="a", code="OUT_OF_RANGE"}', values: 0+40x20}
      - {series: 'embag_requests_total{instance="a", code="UNAVAILABLE"}', values: 0+20x20}
      - {series: 'embag_version_requests_total{instance="a", model="good", version="1", code="OK"}', values: 0+940x20}
      - {series: 'embag_version_requests_total{instance="a", model="bad", version="1", code="OUT_OF_RANGE"}', values: 0+40x20}
      - {series: 'embag_version_requests_total{instance="a", model="bad", version="2", code="UNAVAILABLE"}', values: 0+20x20}
    alert_rule_test:
      - alertname: EmbagBadCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: bad, version: "1"}
            exp_annotations: {summary: 100% of calls to a for version 1 of bad are rejected as invalid or too large}
      - alertname: EmbagFailingCalls
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, model: bad, version: "2"}
            exp_annotations: {summary: a fails 100% of calls for version 2 of bad}

  - name: callers that keep asking for what is not loaded alert, but not a burst during a rollout
    interval: 1m
    input_series:
      - {series: 'embag_unloaded_version_requests_total{instance="a", model="bad"}', values: 0+1x20}
      - {series: 'embag_unloaded_version_requests_total{instance="a", model="good"}', values: 0x16 900x4}
      - {series: 'embag_unknown_model_requests_total{instance="bad"}', values: 0+1x20}
      - {series: 'embag_unknown_model_requests_total{instance="good"}', values: 0x16 900x4}
    alert_rule_test:
      - alertname: EmbagUnloadedVersionCalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: bad}
            exp_annotations: {summary: Callers ask a for a version of bad that is not loaded; see the server's log for the callers' addresses}
      - alertname: EmbagUnknownModelCalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: Callers ask bad for a model that it does not have; see the server's log for the callers' addresses}

  - name: a stray call without a token is no outage
    interval: 1m
    input_series:
      - {series: 'embag_requests_total{instance="bad", code="UNAUTHENTICATED"}', values: 0+1000x10}
      - {series: 'embag_requests_total{instance="good", code="OK"}', values: 0+991x10}
      - {series: 'embag_requests_total{instance="good", code="UNAUTHENTICATED"}', values: 0+9x10}
    alert_rule_test:
      - alertname: EmbagDeniedCalls
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: 100% of calls to bad are rejected for a missing or wrong token}

  - name: only lookups are held to the latency bound
    interval: 1m
    input_series:
      - {series: 'embag_version_request_duration_seconds_bucket{instance="bad", model="shop", version="7", kind="lookup", le="0.05"}', values: 0+98x20}
      - {series: 'embag_version_request_duration_seconds_bucket{instance="bad", model="shop", version="7", kind="lookup", le="0.1"}', values: 0+100x20}
      - {series: 'embag_version_request_duration_seconds_bucket{instance="bad", model="shop", version="7", kind="lookup", le="+Inf"}', values: 0+100x20}
      - {series: 'embag_version_request_duration_seconds_bucket{instance="good", model="shop", version="7", kind="lookup", le="0.05"}', values: 0+100x20}
      - {series: 'embag_version_request_duration_seconds_bucket{instance="good", model="shop", version="7", kind="lookup", le="+Inf"}', values: 0+100x20}
      - {series: 'embag_version_request_duration_seconds_bucket{instance="good", model="shop", version="7", kind="other", le="5"}', values: 0+100x20}
      - {series: 'embag_version_request_duration_seconds_bucket{instance="good", model="shop", version="7", kind="other", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: EmbagSlowLookups
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: shop, version: "7"}
            exp_annotations: {summary: 1% of lookups on bad for version 7 of shop take over 75ms}

  - name: missing ids are judged by table, over all replicas
    interval: 1m
    input_series:
      - {series: 'embag_table_ids_total{instance="a", model="shop", table="bad"}', values: 0+100x20}
      - {series: 'embag_table_ids_total{instance="b", model="shop", table="bad"}', values: 0+100x20}
      - {series: 'embag_table_ids_total{instance="a", model="shop", table="good"}', values: 0+100x20}
      - {series: 'embag_table_missing_ids_total{instance="a", model="shop", table="bad"}', values: 0+40x20}
      - {series: 'embag_table_missing_ids_total{instance="a", model="shop", table="good"}', values: 0+9x20}
    alert_rule_test:
      - alertname: EmbagMissingIds
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: shop, table: bad}
            exp_annotations: {summary: Table bad of shop lacks 20% of the ids asked for}

  - name: a lasting queue for the GPU alerts
    interval: 1m
    input_series:
      - {series: 'embag_gpu_queue_seconds_bucket{instance="bad", le="0.01"}', values: 0+98x20}
      - {series: 'embag_gpu_queue_seconds_bucket{instance="bad", le="0.05"}', values: 0+100x20}
      - {series: 'embag_gpu_queue_seconds_bucket{instance="bad", le="+Inf"}', values: 0+100x20}
      - {series: 'embag_gpu_queue_seconds_bucket{instance="good", le="0.01"}', values: 0+100x20}
      - {series: 'embag_gpu_queue_seconds_bucket{instance="good", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: EmbagGpuQueueing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: 1% of calls to bad wait over 30ms for the GPU}

  - name: a burst of shedding is not an overload
    interval: 15s
    input_series:
      - {series: 'embag_shed_total{instance="bad", reason="queue"}', values: 0+1x60}
      - {series: 'embag_shed_total{instance="good", reason="queue"}', values: 0x40 900x20}
    alert_rule_test:
      - alertname: EmbagShedding
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reason: queue}
            exp_annotations: {summary: "bad is overloaded (queue), and has been refusing calls for 10 minutes"}

  - name: a shard may be out of reach for a moment
    interval: 1m
    input_series:
      - {series: 'embag_shard_up{instance="bad", shard="2"}', values: 1 0 0}
      - {series: 'embag_shard_up{instance="good", shard="2"}', values: 1 1 0}
    alert_rule_test:
      - alertname: EmbagShardDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, shard: "2"}
            exp_annotations: {summary: The router bad reaches no replica of shard 2}

  - name: a certificate alerts in its last week
    interval: 1m
    input_series:
      - {series: 'embag_tls_certificate_expiry_timestamp_seconds{instance="bad"}', values: 522000x60}
      - {series: 'embag_tls_certificate_expiry_timestamp_seconds{instance="good"}', values: 691200x60}
    alert_rule_test:
      - alertname: EmbagCertificateExpiring
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: The TLS certificate of bad expires in 6d 0h 0m 0s}

  - name: files that are still being copied may fail for a while
    interval: 1m
    input_series:
      - {series: 'embag_model_failed_versions{instance="bad", model="shop"}', values: 1x15}
      - {series: 'embag_model_failed_versions{instance="good", model="shop"}', values: 0 1x14}
      - {series: 'embag_model_stuck_deltas{instance="bad", model="shop"}', values: 0 3x5}
      - {series: 'embag_model_stuck_deltas{instance="good", model="shop"}', values: 0 0 3x4}
    alert_rule_test:
      - alertname: EmbagVersionFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: shop}
            exp_annotations: {summary: bad cannot load a version of shop; run `embag models` for the cause}
      - alertname: EmbagDeltaStuck
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, model: shop}
            exp_annotations: {summary: bad cannot apply a delta file of shop; run `embag models` for the cause}

  - name: versions may differ during a swap, and between namespaces
    interval: 1m
    input_series:
      - {series: 'embag_model_version{instance="a", model="bad"}', values: 1x40}
      - {series: 'embag_model_version{instance="b", model="bad"}', values: 2x40}
      - {series: 'embag_model_version{instance="a", model="good"}', values: 1x40}
      - {series: 'embag_model_version{instance="b", model="good"}', values: 1x20 2x20}
      - {series: 'embag_model_version{instance="c", model="good", namespace="staging"}', values: 9x40}
    alert_rule_test:
      - alertname: EmbagVersionsDiffer
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: Servers have disagreed on the current version of bad for 30 minutes}

  - name: a server that takes no updates lags, but not one that trails or meets a new version first
    interval: 1m
    input_series:
      - {series: 'embag_model_revision{instance="a", model="bad"}', values: 7x40}
      - {series: 'embag_model_revision{instance="b", model="bad"}', values: 7x10 9x30}
      - {series: 'embag_model_revision{instance="a", model="good"}', values: 0+1x27 0+1x12}
      - {series: 'embag_model_revision{instance="b", model="good"}', values: 3+1x35 8+1x4}
    alert_rule_test:
      - alertname: EmbagRevisionLagging
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: A server lacks 2 updates of bad that another has had for 10 minutes}

  - name: a model is stale after a week without a change
    interval: 1m
    input_series:
      - {series: 'embag_model_revision_age_seconds{instance="a", model="bad"}', values: 691200x15}
      - {series: 'embag_model_revision_age_seconds{instance="a", model="good"}', values: 518400x15}
    alert_rule_test:
      - alertname: EmbagModelStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: bad has had no new version or update for 8d 0h 0m 0s}

  - name: updates do not hide that retraining has stopped
    interval: 1m
    input_series:
      - {series: 'embag_model_age_seconds{instance="a", model="bad"}', values: 2592000x15}
      - {series: 'embag_model_revision_age_seconds{instance="a", model="bad"}', values: 60x15}
      - {series: 'embag_model_age_seconds{instance="a", model="good"}', values: 1123200x15}
    alert_rule_test:
      - {alertname: EmbagModelStale, eval_time: 15m}
      - alertname: EmbagVersionOld
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: bad has had no new version for 30d 0h 0m 0s}

  - name: a disk is slow, or fails
    interval: 1m
    input_series:
      - {series: 'embag_disk_read_duration_seconds_bucket{instance="bad", le="0.01"}', values: 0x20}
      - {series: 'embag_disk_read_duration_seconds_bucket{instance="bad", le="0.11"}', values: 0+60x20}
      - {series: 'embag_disk_read_duration_seconds_bucket{instance="bad", le="+Inf"}', values: 0+60x20}
      - {series: 'embag_disk_read_duration_seconds_bucket{instance="good", le="0.01"}', values: 0+60x20}
      - {series: 'embag_disk_read_duration_seconds_bucket{instance="good", le="+Inf"}', values: 0+60x20}
      - {series: 'embag_disk_read_failures_total{instance="bad"}', values: 0x17 1x3}
      - {series: 'embag_disk_read_failures_total{instance="good"}', values: 0x5 1x15}
    alert_rule_test:
      - alertname: EmbagDiskSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: 1% of disk reads on bad take over 109ms}
      - alertname: EmbagDiskFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad cannot read rows from disk; run `embag models` for the cause"}

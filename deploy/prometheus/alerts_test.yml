# promtool test rules alerts_test.yml
# Each case is healthy for 20 minutes, and then is not.
rule_files: [alerts.yml]

tests:
  - name: UpwellServingDown
    interval: 1m
    input_series:
      - series: up{job="upwell", instance="a"}
        values: 0x60
      - series: up{job="upwell", instance="b"}
        values: 1x19 0x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellServingDown}
      - eval_time: 60m
        alertname: UpwellServingDown
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: No serving process answers Prometheus.}

  - name: UpwellRedisDown
    interval: 1m
    input_series:
      - series: upwell_redis_up{job="upwell", instance="a"}
        values: 1x19 0x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellRedisDown}
      - eval_time: 60m
        alertname: UpwellRedisDown
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: Serving cannot reach Redis.}

  - name: UpwellBusDown
    interval: 1m
    input_series:
      - series: upwell_bus_up{job="upwell", instance="a"}
        values: 1x19 0x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellBusDown}
      - eval_time: 60m
        alertname: UpwellBusDown
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: The bus does not answer.}

  - name: UpwellNoConsumer
    interval: 1m
    input_series:
      - series: upwell_processes{job="upwell", instance="a", service="consumer"}
        values: 1x19 0x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellNoConsumer}
      - eval_time: 60m
        alertname: UpwellNoConsumer
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: No consumer is running.}

  - name: UpwellConsumerStuck
    interval: 1m
    input_series:
      - series: upwell_processes{job="upwell", instance="a", service="consumer"}
        values: 1x60
      - series: upwell_lag{job="upwell", instance="a", kind="events"}
        values: 50x60
      - series: upwell_events_total{job="upwell", instance="a", type="view"}
        values: 0+60x19 1200x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellConsumerStuck}
      - eval_time: 60m
        alertname: UpwellConsumerStuck
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: A consumer is alive but applies no events.}

  - name: UpwellRedisNearlyFull
    interval: 1m
    input_series:
      - series: upwell_memory_bytes{job="upwell", instance="a", service="redis"}
        values: 90x60
      - series: upwell_redis_max_bytes{job="upwell", instance="a"}
        values: 0x19 100x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellRedisNearlyFull}
      - eval_time: 60m
        alertname: UpwellRedisNearlyFull
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: Redis uses over 85% of its maxmemory.}

  - name: UpwellErrors
    interval: 1m
    input_series:
      - series: upwell_requests_total{job="upwell", instance="a", route="trending", status="200"}
        values: 0+1000x60
      - series: upwell_requests_total{job="upwell", instance="a", route="trending", status="503"}
        values: 0+1x19 20+100x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellErrors}
      - eval_time: 60m
        alertname: UpwellErrors
        exp_alerts:
          - exp_labels: {job: upwell, severity: critical}
            exp_annotations: {summary: Over 1% of requests fail.}

  - name: UpwellNoWorker
    interval: 1m
    input_series:
      - series: upwell_processes{job="upwell", instance="a", service="worker"}
        values: 1x19 0x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellNoWorker}
      - eval_time: 60m
        alertname: UpwellNoWorker
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: No worker is running.}

  - name: UpwellLagHigh
    interval: 1m
    input_series:
      - series: upwell_lag{job="upwell", instance="a", kind="events"}
        values: 6000x19 20000x40
      - series: upwell_lag{job="upwell", instance="b", kind="events"}
        values: 6000x19 20000x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellLagHigh}
      - eval_time: 60m
        alertname: UpwellLagHigh
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: Over ten thousand messages wait on the bus.}

  - name: UpwellSlowLists
    interval: 1m
    input_series:
      - series: upwell_latency_seconds_bucket{job="upwell", instance="a", le="0.1"}
        values: 0+100x19 2000+50x40
      - series: upwell_latency_seconds_bucket{job="upwell", instance="a", le="0.25"}
        values: 0+100x60
      - series: upwell_latency_seconds_bucket{job="upwell", instance="a", le="+Inf"}
        values: 0+100x60
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellSlowLists}
      - eval_time: 60m
        alertname: UpwellSlowLists
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: One list in a hundred takes over 100 ms.}

  - name: UpwellRejects
    interval: 1m
    input_series:
      - series: upwell_events_total{job="upwell", instance="a", type="view"}
        values: 0+100x60
      - series: upwell_rejects_total{job="upwell", instance="a", reason="type"}
        values: 0+1x19 20+50x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellRejects}
      - eval_time: 60m
        alertname: UpwellRejects
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: About one message in twenty or more is refused.}

  - name: UpwellSameList
    interval: 1m
    input_series:
      - series: upwell_lists_total{job="upwell", instance="a", strategy="trending"}
        values: 0+1000x60
      - series: upwell_requests_total{job="upwell", instance="a", route="trending", status="200"}
        values: 0+500x60
      - series: upwell_fallbacks_total{job="upwell", instance="a"}
        values: 0+100x19 2000+490x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellSameList}
      - eval_time: 60m
        alertname: UpwellSameList
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: Nearly every personal list holds only what is popular.}

  - name: UpwellRefreshFailing
    interval: 1m
    input_series:
      - series: upwell_refresh_failures{job="upwell", instance="a"}
        values: 0x19 1x9 0x2 1x27
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellRefreshFailing}
      - eval_time: 60m
        alertname: UpwellRefreshFailing
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: A model keeps failing to refresh.}

  - name: UpwellModelsStale
    interval: 1m
    input_series:
      - series: upwell_model_age_seconds{job="upwell", instance="a", model="als"}
        values: 7200+60x60
      - series: upwell_events_total{job="upwell", instance="a", type="view"}
        values: 0x19 0+60x40
    alert_rule_test:
      - {eval_time: 19m, alertname: UpwellModelsStale}
      - eval_time: 60m
        alertname: UpwellModelsStale
        exp_alerts:
          - exp_labels: {job: upwell, severity: warning}
            exp_annotations: {summary: Events arrive but no model has been published for an hour.}

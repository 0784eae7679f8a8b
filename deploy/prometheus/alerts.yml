# Every serving process reports the whole namespace's totals, so instances are joined with max,
# never summed. One job is one namespace. docs/runbook.md answers each alert.
groups:
  - name: upwell
    rules:
      - record: job:upwell_events:rate5m
        expr: sum by (job) (max by (job, type) (rate(upwell_events_total[5m])))
      - record: job:upwell_rejects:rate5m
        expr: sum by (job) (max by (job, reason) (rate(upwell_rejects_total[5m])))
      - record: job:upwell_lists:rate5m
        expr: sum by (job) (max by (job, strategy) (rate(upwell_lists_total[5m])))
      - record: job_route_status:upwell_requests:rate5m
        expr: max by (job, route, status) (rate(upwell_requests_total[5m]))

      - alert: UpwellServingDown
        expr: max by (job) (up{job=~"upwell.*"}) == 0 or absent(up{job=~"upwell.*"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No serving process answers Prometheus.}

      - alert: UpwellRedisDown
        expr: min by (job) (upwell_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: Serving cannot reach Redis.}

      - alert: UpwellBusDown
        expr: max by (job) (upwell_bus_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: The bus does not answer.}

      - alert: UpwellNoConsumer
        expr: max by (job) (upwell_processes{service="consumer"}) == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No consumer is running.}

      - alert: UpwellConsumerStuck
        expr: |
          max by (job) (upwell_lag{kind="events"}) > 0
          and max by (job) (upwell_processes{service="consumer"}) > 0
          unless job:upwell_events:rate5m > 0
          unless job:upwell_rejects:rate5m > 0
          unless max by (job) (rate(upwell_duplicates_total[5m])) > 0
          unless max by (job) (rate(upwell_too_old_total[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: A consumer is alive but applies no events.}

      - alert: UpwellRedisNearlyFull
        expr: |
          max by (job) (upwell_memory_bytes{service="redis"})
          / (max by (job) (upwell_redis_max_bytes) > 0) > 0.85
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Redis uses over 85% of its maxmemory.}

      - alert: UpwellErrors
        expr: |
          sum by (job) (job_route_status:upwell_requests:rate5m{status=~"5.."})
          / sum by (job) (job_route_status:upwell_requests:rate5m) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations: {summary: Over 1% of requests fail.}

      - alert: UpwellNoWorker
        expr: max by (job) (upwell_processes{service="worker"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: No worker is running.}

      - alert: UpwellLagHigh
        expr: sum by (job) (max by (job, kind) (upwell_lag)) > 10000
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over ten thousand messages wait on the bus.}

      - alert: UpwellSlowLists
        expr: |
          histogram_quantile(0.99, max by (job, le) (rate(upwell_latency_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: One list in a hundred takes over 100 ms.}

      - alert: UpwellRejects
        expr: |
          job:upwell_rejects:rate5m > 0
          unless job:upwell_events:rate5m > 20 * job:upwell_rejects:rate5m
        for: 10m
        labels: {severity: warning}
        annotations: {summary: About one message in twenty or more is refused.}

      - alert: UpwellSameList
        expr: |
          max by (job) (rate(upwell_fallbacks_total[5m])) / (
            job:upwell_lists:rate5m - (
              sum by (job) (job_route_status:upwell_requests:rate5m{route="trending", status="200"})
              or 0 * job:upwell_lists:rate5m
            ) > 0.1
          ) > 0.9
        for: 30m
        labels: {severity: warning}
        annotations: {summary: Nearly every personal list holds only what is popular.}

      - alert: UpwellRefreshFailing
        # The gauge reads 0 while the next attempt runs.
        expr: max by (job) (max_over_time(upwell_refresh_failures[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations: {summary: A model keeps failing to refresh.}

      - alert: UpwellModelsStale
        expr: min by (job) (upwell_model_age_seconds) > 3600 and job:upwell_events:rate5m > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: Events arrive but no model has been published for an hour.}

# Coordinators that share a Redis report the same values, so the rules take the maximum over them and not the sum.
groups:
  - name: shardfeed
    rules:
      - alert: ShardfeedServerDown
        expr: up{job=~"shardfeed-(coordinator|worker)"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."

      - alert: ShardfeedRedisAway
        expr: max(shardfeed_redis_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator reaches Redis. Running jobs go on, but new ones cannot start.

      - alert: ShardfeedShardsUnreadable
        expr: max by (dataset) (shardfeed_unreadable_shards) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No live worker can read {{ $value }} shards of {{ $labels.dataset }}. Its jobs wait, and then fail."

      - alert: ShardfeedTrainerWaits
        expr: max by (name) (avg_over_time(shardfeed_job_wait_ratio[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A rank of {{ $labels.name }} waits for data {{ $value | humanizePercentage }} of the time. `shardfeed status` says why."

      # A read fails after five minutes by default, which is before the alert above would fire.
      - alert: ShardfeedTrainerBlocked
        expr: max by (name) (shardfeed_job_wait_ratio) > 0.9
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            A rank of {{ $labels.name }} is blocked on data. The limit is:
            {{ range printf "max by (cause) (shardfeed_job_bottleneck{name=%q}) == 1" $labels.name | query }}{{ .Labels.cause }}{{ end }}.

      - alert: ShardfeedFailovers
        expr: max by (name) (increase(shardfeed_job_failovers_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The ranks of {{ $labels.name }} keep having to ask other workers."

      - alert: ShardfeedBadSamples
        expr: sum(increase(shardfeed_worker_bad_samples_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Workers met samples that they could not read. The report of the job's epoch lists them.

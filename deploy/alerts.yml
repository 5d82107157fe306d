# Prometheus alert rules for Offtake.
groups:
  - name: offtake
    rules:
      - alert: OfftakeFailed
        expr: offtake_task_state{state="failed"} == 1 or offtake_connector_failed == 1
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.connector }} has failed; `offtake status` says why"
      - alert: OfftakeStalled
        expr: offtake_task_state{state="retrying"} == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.connector }} task {{ $labels.task }} has been retrying for five minutes"
      # Kinesis keeps records for 24 hours unless the stream says otherwise.
      - alert: OfftakeNearRetention
        expr: max by (connector) (offtake_partition_lag_seconds) > 12 * 3600
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.connector }} is over twelve hours behind"
      - alert: OfftakeSkipping
        expr: increase(offtake_records_skipped_total[10m]) > 0 or increase(offtake_gaps_total[10m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.connector }} has skipped records"

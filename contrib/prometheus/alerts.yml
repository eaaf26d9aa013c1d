# Alerts for a sweepd that is scraped as job "sweepd". alerts_test.yml tests them.
groups:
  - name: sweepd
    rules:
      - alert: SweepdDown
        expr: up{job="sweepd"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "sweepd on {{ $labels.instance }} does not answer"

      - alert: SweepdDispatchPaused
        expr: sweepd_dispatch_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No job starts on {{ $labels.instance }}: its disk is nearly full"

      - alert: SweepdBackendDown
        expr: sweepd_backend_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Calls to executor {{ $labels.executor }} are failing"

      - alert: SweepdConfigBroken
        expr: sweepd_config_broken == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The config was refused, and the next restart will fail; run sweepd check"

      - alert: SweepdSweepFileBroken
        expr: sweepd_sweep_file_broken == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.file }} was refused; run sweepd check"

      - alert: SweepdTriggerFailing
        expr: sweepd_trigger_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.type }} trigger of {{ $labels.sweep }} is failing"

      - alert: SweepdSweepFailed
        expr: sweepd_sweep_last_run_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The last run of {{ $labels.sweep }} failed"

      # For schedules that come due at least daily. Leave others out with sweep!~"...".
      - alert: SweepdNightMissed
        expr: >
          time() - sweepd_sweep_last_success_timestamp_seconds > 26 * 3600
          and on (instance, sweep) sweepd_trigger_failing{type="cron"}
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sweep }} has not succeeded for over a day"

      - alert: SweepdRegression
        expr: sweepd_unaccepted_changes{verdict="worse"} > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sweep }} got worse; run sweepd changes {{ $labels.sweep }}"

      - alert: SweepdReportsStuck
        expr: sweepd_reports_pending > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Reporter {{ $labels.reporter }} is not delivering"

      - alert: SweepdUploadsStuck
        expr: sweepd_uploads_pending > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Logs and outputs are waiting for storage"

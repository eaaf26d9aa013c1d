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

      - alert: SweepdHostDown
        expr: sweepd_host_up == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Host {{ $labels.host }} of executor {{ $labels.executor }} is down"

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
          summary: "{{ $labels.sweep }} failed, and no later run has made up for it"

      # A run may take three times its sweep's usual time, and at least an hour. It may take a day
      # if no such time is known, as for a new sweep, a comparison or a bisection.
      - alert: SweepdRunStalled
        expr: >
          sweepd_run_age_seconds > (
            0 * sweepd_run_age_seconds{kind=~"grid|race|tune"}
              + ignoring (kind) group_left clamp_min(3 * sweepd_sweep_usual_seconds, 3600)
            or 0 * sweepd_run_age_seconds + 24 * 3600
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A run of {{ $labels.sweep }} is taking far too long; run sweepd status"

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

# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 5m
tests:
  - name: a healthy daemon raises nothing
    interval: 5m
    input_series:
      - {series: 'up{job="sweepd"}', values: 1x30}
      - {series: sweepd_dispatch_paused, values: 0x30}
      - {series: 'sweepd_backend_up{executor="farm"}', values: 1 0 1x28}
      - {series: 'sweepd_host_up{executor="lab",host="one"}', values: 1 0 1x28}
      - {series: sweepd_config_broken, values: 0x30}
      - {series: 'sweepd_sweep_file_broken{file="a.toml"}', values: 0x30}
      - {series: 'sweepd_trigger_failing{sweep="a",type="cron"}', values: 0x30}
      - {series: 'sweepd_sweep_last_run_failed{sweep="a"}', values: 0x30}
      - {series: 'sweepd_sweep_last_success_timestamp_seconds{sweep="a"}', values: 0x30}
      - {series: 'sweepd_sweep_last_success_timestamp_seconds{sweep="unscheduled"}', values: -999999x30}
      - {series: 'sweepd_unaccepted_changes{sweep="a",verdict="better"}', values: 1x30}
      - {series: 'sweepd_reports_pending{reporter="chat"}', values: 0x30}
      - {series: sweepd_uploads_pending, values: 0x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[2h])
        eval_time: 2h
        exp_samples: []

  - name: a sick daemon raises everything
    interval: 5m
    input_series:
      - {series: 'up{job="sweepd"}', values: 0x30}
      - {series: sweepd_dispatch_paused, values: 1x30}
      - {series: 'sweepd_backend_up{executor="farm"}', values: 0x30}
      - {series: 'sweepd_host_up{executor="lab",host="one"}', values: 0x30}
      - {series: 'sweepd_run_age_seconds{sweep="a",kind="grid"}', values: 90000+300x30}
      - {series: sweepd_config_broken, values: 1x30}
      - {series: 'sweepd_sweep_file_broken{file="a.toml"}', values: 1x30}
      - {series: 'sweepd_trigger_failing{sweep="a",type="cron"}', values: 1x30}
      - {series: 'sweepd_sweep_last_run_failed{sweep="a"}', values: 1x30}
      - {series: 'sweepd_sweep_last_success_timestamp_seconds{sweep="a"}', values: -999999x30}
      - {series: 'sweepd_unaccepted_changes{sweep="a",verdict="worse"}', values: 1x30}
      - {series: 'sweepd_reports_pending{reporter="chat"}', values: 4x30}
      - {series: sweepd_uploads_pending, values: 9x30}
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 2h
        exp_samples: [{labels: "{}", value: 13}]

  - name: the host that is down is named
    interval: 5m
    input_series:
      - {series: 'sweepd_host_up{executor="lab",host="one"}', values: 0x30}
      - {series: 'sweepd_host_up{executor="lab",host="two"}', values: 1x30}
    alert_rule_test:
      - alertname: SweepdHostDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, executor: lab, host: one}
            exp_annotations: {summary: Host one of executor lab is down}

  - name: a run is judged by its own sweep's usual time
    interval: 5m
    input_series:
      - {series: 'sweepd_sweep_usual_seconds{sweep="hung"}', values: 1800x30}
      - {series: 'sweepd_run_age_seconds{sweep="hung",kind="grid"}', values: 0+300x30}
      - {series: 'sweepd_run_age_seconds{sweep="hung",kind="bisect"}', values: 0+300x30}
      - {series: 'sweepd_sweep_usual_seconds{sweep="long"}', values: 80000x30}
      - {series: 'sweepd_run_age_seconds{sweep="long",kind="grid"}', values: 90000+300x30}
      - {series: 'sweepd_sweep_usual_seconds{sweep="quick"}', values: 1x30}
      - {series: 'sweepd_run_age_seconds{sweep="quick",kind="grid"}', values: 0+100x30}
      - {series: 'sweepd_run_age_seconds{sweep="new",kind="grid"}', values: 0+300x30}
    alert_rule_test:
      - {alertname: SweepdRunStalled, eval_time: 90m, exp_alerts: []}
      - alertname: SweepdRunStalled
        eval_time: 2h
        exp_alerts:
          - exp_labels: {severity: warning, sweep: hung, kind: grid}
            exp_annotations: {summary: A run of hung is taking far too long; run sweepd status}

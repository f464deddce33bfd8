# Run by `promtool test rules`. The pod `b` stands by.
rule_files: [../config/monitoring/alerts.yaml, ../config/monitoring/amd-alerts.yaml]
tests:
  - name: only a missing operator is absent
    interval: 1m
    input_series:
      - {series: 'gpu_operator_reconciliation_status{pod="a"}', values: 1x30 stale}
    alert_rule_test:
      - {eval_time: 30m, alertname: GPUOperatorAbsent, exp_alerts: []}
      - eval_time: 45m
        alertname: GPUOperatorAbsent
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The operator is down or is not scraped. Operands keep running.
              runbook_url: docs/runbook.md#gpuoperatorabsent

  - name: a stall must last
    interval: 1m
    input_series:
      - {series: 'gpu_operator_cause{component="driver",reason="MissingSecret"}', values: 1x30}
      - {series: 'gpu_operator_cause{component="gfd",reason="InvalidSetting"}', values: 1x5 stale}
      - {series: 'gpu_operator_cause{node="a",component="driver",reason="UpgradeFailed"}', values: 1x30}
    alert_rule_test:
      - {eval_time: 5m, alertname: GPUOperatorStalled, exp_alerts: []}
      - eval_time: 15m
        alertname: GPUOperatorStalled
        exp_alerts:
          - exp_labels: {severity: warning, component: driver, reason: MissingSecret}
            exp_annotations:
              summary: The operator waits for someone to fix MissingSecret. Run `kubectl gpu status`.
              runbook_url: docs/runbook.md#gpuoperatorstalled

  - name: each node has one alert, also while its reason changes
    interval: 1m
    input_series:
      - {series: 'gpu_operator_cause{node="down",reason="PodNotReady"}', values: 1x10 stale}
      - {series: 'gpu_operator_cause{node="down",reason="NodeNotReady"}', values: _x11 1x200}
      - {series: 'gpu_operator_cause{node="failed",reason="UpgradeFailed"}', values: 1x200}
      - {series: 'gpu_operator_cause{node="parked",reason="NodeParked"}', values: 1x200}
      - {series: 'gpu_operator_node_unhealthy{node="parked",state="Parked"}', values: 1x200}
      - {series: 'gpu_operator_node_in_progress{node="stuck"}', values: 1x200}
      - {series: 'gpu_operator_node_in_progress{node="moving"}', values: 1x20 stale}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing", alertname!="GPUOperatorAbsent"})
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="GPUNodeNotWorking", node="down"}', value: 1}
          - {labels: '{alertname="GPUDriverUpgradeFailed", node="failed"}', value: 1}
          - {labels: '{alertname="GPUNodeParked", node="parked"}', value: 1}
          - {labels: '{alertname="GPUDriverUpgradeStuck", node="stuck"}', value: 1}
    alert_rule_test:
      - {eval_time: 100m, alertname: GPUDriverUpgradeStuck, exp_alerts: []}
      - eval_time: 31m
        alertname: GPUNodeNotWorking
        exp_alerts:
          - exp_labels: {severity: warning, node: down}
            exp_annotations:
              summary: Something is wrong with down. Run `kubectl gpu status down`.
              runbook_url: docs/runbook.md#gpunodenotworking

  - name: a watch must keep failing
    interval: 1m
    input_series:
      - {series: 'gpu_operator_watches_failing{pod="a"}', values: 1x5 0x5 2x20}
    alert_rule_test:
      - {eval_time: 15m, alertname: GPUOperatorWatchFailing, exp_alerts: []}
      - eval_time: 25m
        alertname: GPUOperatorWatchFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The operator cannot watch a kind, so whatever depends on it stands still. Run `kubectl gpu status`.
              runbook_url: docs/runbook.md#gpuoperatorwatchfailing

  - name: a sick node is named through its states, and a parked one at once
    interval: 1m
    input_series:
      - {series: 'gpu_operator_node_unhealthy{node="a",state="Quarantined"}', values: 1x3 stale}
      - {series: 'gpu_operator_node_unhealthy{node="a",state="Repairing"}', values: _x4 1x3 stale}
      - {series: 'gpu_operator_node_unhealthy{node="a",state="Parked"}', values: _x8 1x10}
    alert_rule_test:
      - {eval_time: 3m, alertname: GPUNodeParked, exp_alerts: []}
      - eval_time: 6m
        alertname: GPUNodeUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, node: a}
            exp_annotations:
              summary: The GPUs of a are sick. Run `kubectl gpu health`.
              runbook_url: docs/runbook.md#gpunodeunhealthy
      - eval_time: 9m
        alertname: GPUNodeParked
        exp_alerts:
          - exp_labels: {severity: critical, node: a}
            exp_annotations:
              summary: "a could not be repaired, and waits for a person. Run `kubectl gpu health`."
              runbook_url: docs/runbook.md#gpunodeparked

  - name: an AMD node gets one alert for its sick GPUs, and old errors get none
    interval: 1m
    input_series:
      - {series: 'gpu_health{hostname="a",gpu_id="0"}', values: 0x30}
      - {series: 'gpu_health{hostname="a",gpu_id="1"}', values: 0x30}
      - {series: 'amd_gpu_health{hostname="b",gpu_id="0"}', values: 1x30}
      - {series: 'gpu_ecc_uncorrect_total{hostname="a",gpu_id="0"}', values: 3x30}
      - {series: 'amd_gpu_ecc_uncorrect_total{hostname="b",gpu_id="0"}', values: 0x10 1x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: AMDGPUUnhealthy
        exp_alerts:
          - exp_labels: {severity: warning, hostname: a}
            exp_annotations:
              summary: The exporter finds 2 of the GPUs of a unhealthy. Run `kubectl gpu health`.
              runbook_url: docs/runbook.md#amdgpuunhealthy
      - eval_time: 20m
        alertname: AMDGPUUncorrectableErrors
        exp_alerts:
          - exp_labels: {severity: critical, hostname: b}
            exp_annotations:
              summary: A GPU of b has had an uncorrectable error within the hour.
              runbook_url: docs/runbook.md#amdgpuuncorrectableerrors

  - name: a detector must stay silent
    interval: 1m
    input_series:
      - {series: 'gpu_operator_nodes_unchecked{pod="a"}', values: 2x90}
    alert_rule_test:
      - {eval_time: 50m, alertname: GPUHealthUnchecked, exp_alerts: []}
      - eval_time: 70m
        alertname: GPUHealthUnchecked
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A detector of faults is silent on some nodes. Run `kubectl gpu health`.
              runbook_url: docs/runbook.md#gpuhealthunchecked

# A rule file for Prometheus. A replica that stands by reports zeros, so each rule takes the maximum.
# One cause gives one alert: the operator exports only the first thing that is wrong with a node.
groups:
  - name: gpu-operator
    rules:
      - alert: GPUOperatorAbsent
        expr: absent(gpu_operator_reconciliation_status)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator is down or is not scraped. Operands keep running.
          runbook_url: docs/runbook.md#gpuoperatorabsent
      - alert: GPUOperatorStalled
        expr: max by (reason, component) (gpu_operator_cause{node="", reason!="Forbidden"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The operator waits for someone to fix {{ $labels.reason }}. Run `kubectl gpu status`."
          runbook_url: docs/runbook.md#gpuoperatorstalled
      - alert: GPUOperatorWatchFailing
        expr: max(gpu_operator_watches_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator cannot watch a kind, so whatever depends on it stands still. Run `kubectl gpu status`.
          runbook_url: docs/runbook.md#gpuoperatorwatchfailing
      - alert: GPUNodeNotWorking
        # Building a driver takes up to 20 minutes. The reason is left out, since a pod that fails keeps changing it.
        expr: |
          max by (node) (gpu_operator_cause{node!="", reason!="UpgradeFailed"})
            unless on (node) gpu_operator_node_unhealthy
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Something is wrong with {{ $labels.node }}. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpunodenotworking
      - alert: GPUNodeUnhealthy
        expr: max by (node) (gpu_operator_node_unhealthy{state!="Parked"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The GPUs of {{ $labels.node }} are sick. Run `kubectl gpu health`."
          runbook_url: docs/runbook.md#gpunodeunhealthy
      - alert: GPUNodeParked
        expr: max by (node) (gpu_operator_node_unhealthy{state="Parked"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} could not be repaired, and waits for a person. Run `kubectl gpu health`."
          runbook_url: docs/runbook.md#gpunodeparked
      - alert: GPUHealthUnchecked
        expr: max(gpu_operator_nodes_unchecked) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: A detector of faults is silent on some nodes. Run `kubectl gpu health`.
          runbook_url: docs/runbook.md#gpuhealthunchecked
      - alert: GPUDriverUpgradeFailed
        expr: max by (node) (gpu_operator_cause{reason="UpgradeFailed"}) unless on (node) gpu_operator_node_unhealthy
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The upgrade of {{ $labels.node }} has failed. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpudriverupgradefailed
      - alert: GPUDriverUpgradeStuck
        expr: max by (node) (gpu_operator_node_in_progress) unless on (node) gpu_operator_cause
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} has been out of service for two hours. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpudriverupgradestuck
      - alert: GPUDriverToolkitMissing
        expr: |
          min(gpu_operator_openshift_driver_toolkit_enabled) < 0
            or max(gpu_operator_openshift_driver_toolkit_rhcos_tags_missing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: OpenShift's Driver Toolkit cannot build the driver for some nodes. Run `kubectl gpu status`.
          runbook_url: docs/runbook.md#gpudrivertoolkitmissing

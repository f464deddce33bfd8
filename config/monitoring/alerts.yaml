# A rule file for Prometheus. A replica that stands by reports zeros, so each rule takes the maximum.
groups:
  - name: gpu-operator
    rules:
      - alert: GPUOperatorAbsent
        expr: absent(gpu_operator_reconciliation_status)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator is down or is not scraped. Operands keep running.
      - alert: GPUOperatorStalled
        expr: max by (kind, name) (gpu_operator_resource_stalled) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} waits for someone to act. Run `kubectl gpu status`."
      - alert: GPUOperatorWatchFailing
        expr: max(gpu_operator_watches_failing) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The operator cannot watch a kind, so whatever depends on it stands still. Run `kubectl gpu status`.
      - alert: GPUComponentDegraded
        # Building a driver takes up to 20 minutes, and a rollout always has some node without its pods.
        expr: |
          max by (component, daemonset) (gpu_operator_component_pods_desired - gpu_operator_component_pods_ready)
            > scalar(sum(max by (pool) (gpu_operator_pool_nodes{state="in_progress"})) or vector(0))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.component }} is not ready on {{ $value }} of its nodes. Run `kubectl gpu status`."
      - alert: GPUNodeUnhealthy
        expr: max by (node) (gpu_operator_node_unhealthy)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The GPUs of {{ $labels.node }} are sick. Run `kubectl gpu health`."
      - alert: GPUNodeParked
        expr: max by (node) (gpu_operator_node_unhealthy{state="Parked"})
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.node }} could not be repaired, and waits for a person. Run `kubectl gpu health`."
      - alert: GPUDriverUpgradeFailed
        expr: max by (pool) (gpu_operator_pool_nodes{state="failed"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "In the pool {{ $labels.pool }}, the upgrade has left {{ $value }} of the nodes cordoned."
      - alert: GPUDriverUpgradeStuck
        expr: |
          max by (pool) (min_over_time(gpu_operator_pool_nodes{state="in_progress"}[2h])) > 0
            and max by (pool) (changes(gpu_operator_pool_nodes{state="done"}[2h])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No node of the pool {{ $labels.pool }} has finished its upgrade for two hours."
      - alert: GPUDriverToolkitMissing
        expr: |
          min(gpu_operator_openshift_driver_toolkit_enabled) < 0
            or max(gpu_operator_openshift_driver_toolkit_rhcos_tags_missing) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: OpenShift's Driver Toolkit cannot build the driver for some nodes. Run `kubectl gpu status`.

# A rule file for Prometheus, on the metrics of AMD's exporter. Its configuration may put the prefix amd_ before them.
groups:
  - name: amd-gpus
    rules:
      - alert: AMDGPUUnhealthy
        expr: count by (hostname) (min by (hostname, gpu_id) (gpu_health or amd_gpu_health) == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The exporter finds {{ $value }} of the GPUs of {{ $labels.hostname }} unhealthy. Run `kubectl gpu health`."
          runbook_url: docs/runbook.md#amdgpuunhealthy
      - alert: AMDGPUUncorrectableErrors
        expr: |
          sum by (hostname) (
            delta(gpu_ecc_uncorrect_total[1h]) > 0 or delta(amd_gpu_ecc_uncorrect_total[1h]) > 0
          )
        labels: {severity: critical}
        annotations:
          summary: "A GPU of {{ $labels.hostname }} has had an uncorrectable error within the hour."
          runbook_url: docs/runbook.md#amdgpuuncorrectableerrors

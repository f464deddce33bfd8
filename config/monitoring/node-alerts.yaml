# A rule file for Prometheus, on the node status exporter's metrics.
groups:
  - name: gpu-nodes
    rules:
      - alert: GPUOperatorNodeDeploymentFailed
        expr: gpu_operator_node_device_plugin_devices_total == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "No GPU is offered on {{ $labels.node }}. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpuoperatornodedeploymentfailed
      - alert: GPUOperatorNodeDeploymentDriverFailed
        expr: gpu_operator_node_driver_validation == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The driver does not work on {{ $labels.node }}. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpuoperatornodedeploymentdriverfailed
      - alert: GPUOperatorNodeDeploymentToolkitFailed
        expr: gpu_operator_node_toolkit_ready < gpu_operator_node_driver_validation
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Containers do not get their GPUs on {{ $labels.node }}. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpuoperatornodedeploymenttoolkitfailed
      - alert: GPUOperatorNodeDeploymentCudaFailed
        expr: gpu_operator_node_cuda_ready < gpu_operator_node_driver_validation
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "CUDA does not run on {{ $labels.node }}. Run `kubectl gpu status {{ $labels.node }}`."
          runbook_url: docs/runbook.md#gpuoperatornodedeploymentcudafailed

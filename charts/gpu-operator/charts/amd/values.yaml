# Makes the DeviceConfig `default`, with the spec below; see `kubectl explain deviceconfig.spec`.
deployDefaultCR: true
deviceConfig:
  # Without one, it selects on feature.node.kubernetes.io/amd-gpu=true.
  selector: {}
  driver:
    enable: false
  devicePlugin:
    enableDevicePlugin: true
    enableNodeLabeller: true
  metricsExporter:
    enable: true

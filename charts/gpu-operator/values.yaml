# Most blocks go into the ClusterPolicy under the same name, and take every field that it has there:
# `kubectl explain clusterpolicy.spec.<block>` describes them. The comments here cover what is the chart's own.

# The operator's own pod. Of this block, only runtimeClass, metrics and use_ocp_driver_toolkit reach the policy.
operator:
  # No image is published: build the Dockerfile, push it, and name the registry here.
  repository: localhost
  image: gpu-operator
  # A tag or a sha256: digest. Empty means the chart's appVersion.
  version: ""
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  # One replica acts, and the others stand by.
  replicas: 1
  env: []
  labels: {}
  annotations: {}
  priorityClassName: system-node-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - {key: node-role.kubernetes.io/control-plane, operator: Equal, value: "", effect: NoSchedule}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 1
          preference:
            matchExpressions:
              - {key: node-role.kubernetes.io/control-plane, operator: In, values: [""]}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 350Mi}
  logging:
    # debug, info, warn or error.
    level: info
    # epoch, millis, nano, iso8601, rfc3339 or rfc3339nano.
    timeEncoding: epoch
    # Text at the debug level, in place of the two settings above.
    develMode: false
  runtimeClass: nvidia
  # The operator brings the chart's CRDs up to date when it starts.
  upgradeCRD: true
  # `helm uninstall` deletes the chart's CRDs, and so all resources of their kinds. This needs Helm's hooks.
  cleanupCRD: false
  # Has no effect: on OpenShift the Driver Toolkit is used either way.
  use_ocp_driver_toolkit: false

clusterPolicy:
  # Turn this off to apply a ClusterPolicy of your own.
  deployCR: true

# For every image, the operator's and NFD's too.
registry:
  # Takes the place of each image's registry: with mirror.example/gpu, the driver is mirror.example/gpu/nvidia/driver.
  mirror: ""
  imagePullSecrets: []

# Limits on taking GPUs out of service, over all pools and causes and for both vendors.
disruption:
  # Starts no node, and uncordons those whose work has not begun.
  paused: null
  # How many GPU nodes may be cordoned or not ready at once, such as 3 or "10%". Unset, each pool has only its own budget.
  maxUnavailable: null
  # Unless this is false, deleting a resource, its drivers or their namespace waits for the jobs or is refused while they
  # run, and so is `helm uninstall`.
  deletionWaitsForJobs: null
  # Planned work starts only inside one, such as {schedule: "0 22 * * 1-5", duration: 6h, timeZone: Europe/Berlin}.
  windows: []
  # A node label, such as nvidia.com/gpu.clique. The nodes with one value are finished before those with another start.
  groupBy: null
  # For nodes with a pod that is annotated gpu-operator/do-not-disrupt or karpenter.sh/do-not-disrupt.
  protectedJobs:
    # Cordons such a node within the budget, so that its jobs end by themselves. Unset, it is passed over.
    fence: null
    # How long it waits before those pods are evicted like any other, such as 72h. Unset, it has no limit.
    timeout: null
  # Has a node pull its new driver's images while its jobs still run. On unless false.
  pullFirst: null
  # Planned work takes only idle nodes for this long, such as 72h, and evicts jobs from then on. Unset, it evicts at once.
  evictAfter: null
  # A job's pods get the time of their eviction as an annotation this long beforehand, such as 15m.
  notice: null
  # Has new pods prefer the nodes that are done to those that wait for planned work. On unless false.
  steer: null
  # A pod label. The pods of one namespace that have the same value of it are one job.
  jobLabel: null

# What counts as a sick GPU, and what is done about one, for both vendors.
health:
  # Report only names a sick node, Quarantine also taints it, and Repair also drains and reboots it. Unset, it is Report.
  action: null
  # Any detector's node conditions, such as {type: SiteGpuFault, status: "True", for: 1m, repair: Reboot}.
  conditions: []
  # A pod on each node that watches its ports and links. On NVIDIA's it also reads the kernel's log and asks nvidia-smi.
  agent:
    enabled: null
    resources: {}
  # What the agent does about a code, such as {"63": Reboot}: Ignore, Report, Reset, Reboot or Person.
  xids: {}
  # Has a fault of NVIDIA's that asks for a reset of its GPU get one, before the node is rebooted.
  allowReset: null
  # The level of `dcgmi diag`, from 1 to 4, that a repaired node of NVIDIA's must pass.
  diagnosticLevel: null
  # What nodes have to pass, and when, such as {name: burn, when: [Join, Upgrade], every: 168h, diagnosticLevel: 2}.
  tests: []
  # What each node has at least, such as {gpus: 8, ports: 8}.
  expect: {}
  # A condition that has a parked node replaced, such as AcceleratedHardwareReady.
  replacementCondition: null
  # While more nodes than this are sick, no further one is tainted or drained. Unset, it is 20%.
  maxUnhealthy: null
  # How long a repair waits for protected pods, such as 2h. Unset, it has no limit.
  protectedJobGrace: null
  # How long a node may take to reboot. Unset, it is 45m.
  rebootTimeout: null

# Settings for some of the nodes, such as {name: inference, nodeSelector: {pool: inference}, migProfile: all-1g.10gb}.
nodePools: []

monitoring:
  prometheusRule:
    # Installs the alert rules for the Prometheus Operator, whose CRDs must exist.
    enabled: false
    # The labels by which your Prometheus selects its rules.
    labels: {}
    # Where your copy of docs/runbook.md is served. Each alert's runbook_url points into it.
    runbookUrl: ""
  dashboard:
    # Installs the dashboard as a ConfigMap for Grafana's sidecar.
    enabled: false
    # The labels by which the sidecar finds the dashboard. Empty means grafana_dashboard=1.
    labels: {}

readinessGate:
  # A taint that new GPU nodes start with. Operands and NFD tolerate it, and it is lifted once the node's GPUs work.
  taintKey: ""

maintenance:
  # Serves the NodeMaintenance of Mellanox's maintenance operator, so that other operators get GPU nodes within our budget.
  serveNodeMaintenance: false
  # How long before a cloud's maintenance of its host a node is drained. 0s ignores the clouds' notices.
  cloudNoticeLead: 1h

# More settings are in charts/amd/values.yaml.
amd:
  # Serves DeviceConfigs. Leave it off where AMD's own operator runs.
  enabled: false

# More settings are in charts/kmm/values.yaml.
kmm:
  # Installs Kernel Module Management, which builds and loads AMD's drivers. It needs cert-manager.
  enabled: false

rbac:
  # Whether the operator gets the rights that DRA needs. Unset, it does unless the chart makes a ClusterPolicy with no pool under DRA.
  dra: null
  # Whether the operator may patch pods, which disruption.notice needs. Unset, it may where these values set a notice.
  notices: null
  # Who may run the commands that only read, such as {kind: Group, name: on-call}.
  readers: []

# Keeps Helm, Flux and Argo CD from deleting the chart's ClusterPolicy, GPUCluster, NVIDIADriver and DeviceConfig.
pruneProtection: false

# The paths of the values that an upgrade may set back to their defaults while jobs run, such as [nodePools]. This chart's
# version in place of the list accepts all of them, and also moves a running driver, GDS or GDRCopy to its default version.
acceptDefaults: ""

# The paths of keys that the chart is to ignore, though they look like misspelt ones, such as driver.enable.
ignoredValues: []

# Further objects to install: each a mapping or a string, and rendered as a template.
extraObjects: []

nfd:
  # Installs Node Feature Discovery. Turn it off if the cluster has one that labels PCI devices by vendor.
  enabled: true
  # Labels the nodes on which the GDRCopy, GDS and peermem modules are loaded.
  nodefeaturerules: false

# More settings are in charts/node-feature-discovery/values.yaml.
node-feature-discovery:
  priorityClassName: system-node-critical
  master:
    serviceAccount: {name: node-feature-discovery, create: true}
    config:
      extraLabelNs: [nvidia.com]
  worker:
    serviceAccount: {name: node-feature-discovery, create: false}
    tolerations:
      - {key: node-role.kubernetes.io/control-plane, operator: Equal, value: "", effect: NoSchedule}
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    config:
      sources:
        pci:
          # Network adapters and GPUs.
          deviceClassWhitelist: ["02", "0200", "0207", "0300", "0302"]
          deviceLabelFields: [vendor]
  gc:
    enable: true
    replicaCount: 1
    serviceAccount: {name: node-feature-discovery, create: false}

psa:
  enabled: false

cdi:
  enabled: true
  nriPluginEnabled: false

hostPaths:
  rootFS: /
  driverInstallDir: /run/nvidia/driver

daemonsets:
  labels: {}
  annotations: {}
  priorityClassName: system-node-critical
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  updateStrategy: RollingUpdate
  rollingUpdate:
    maxUnavailable: "1"

driver:
  enabled: true
  nvidiaDriverCRD:
    # Takes drivers from NVIDIADriver resources.
    enabled: false
    # Makes one of them, `default`, from this block.
    deployDefaultCR: true
    driverType: gpu
    # Has no effect: the default takes the nodes that no other NVIDIADriver selects.
    nodeSelector: {}
  repository: nvcr.io/nvidia
  image: driver
  version: "595.91.07"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false
  kernelModuleType: auto
  usePrecompiled: false
  startupProbe:
    initialDelaySeconds: 60
    periodSeconds: 10
    timeoutSeconds: 60
    failureThreshold: 120
  rdma:
    enabled: false
    useHostMofed: false
  # How running drivers are replaced. It also takes `paused`, `maxFailures`, `canary` and `autoRollback`.
  upgradePolicy:
    autoUpgrade: true
    maxParallelUpgrades: 1
    maxUnavailable: 25%
    waitForCompletion:
      timeoutSeconds: 0
      podSelector: ""
    # The resources call this block podDeletion.
    gpuPodDeletion:
      force: false
      timeoutSeconds: 300
      deleteEmptyDir: false
      podSelector: ""
    drain:
      enable: false
      force: false
      podSelector: ""
      timeoutSeconds: 300
      deleteEmptyDir: false
  manager:
    repository: nvcr.io/nvidia/cloud-native
    image: k8s-driver-manager
    version: "v0.12.0"
    imagePullPolicy: IfNotPresent
    imagePullSecrets: []
    env: []
  repoConfig:
    configMapName: ""
  certConfig:
    name: ""
  kernelModuleConfig:
    name: ""
  licensingConfig:
    secretName: ""
    nlsEnabled: true
  virtualTopology:
    config: ""
  secretEnv: ""

gds:
  enabled: false
  repository: nvcr.io/nvidia/cloud-native
  image: nvidia-fs
  version: "2.29.4"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []

gdrcopy:
  enabled: false
  repository: nvcr.io/nvidia/cloud-native
  image: gdrdrv
  version: "v2.6"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []

toolkit:
  enabled: true
  repository: nvcr.io/nvidia/k8s
  image: container-toolkit
  version: "v1.20.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  resources: {}
  hostNetwork: false
  installDir: /usr/local/nvidia

devicePlugin:
  enabled: true
  repository: nvcr.io/nvidia
  image: k8s-device-plugin
  version: "v0.20.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false
  config:
    # Makes the ConfigMap `name` from `data`, which has a configuration file in each key.
    create: false
    name: ""
    default: ""
    data: {}
  mps:
    root: /run/nvidia/mps

gfd:
  enabled: true
  repository: nvcr.io/nvidia
  image: k8s-device-plugin
  version: "v0.20.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false

dcgm:
  enabled: false
  repository: nvcr.io/nvidia/cloud-native
  image: dcgm
  version: "4.6.0-1-ubuntu24.04"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false

dcgmExporter:
  enabled: true
  repository: nvcr.io/nvidia/k8s
  image: dcgm-exporter
  version: "4.6.0-4.8.3-distroless"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false
  annotations: {}
  hostPID: false
  enablePodLabels: false
  enablePodUID: false
  config:
    # Makes the ConfigMap `name` from `data`, which is the text of a metrics file.
    create: false
    name: ""
    data: ""
  service:
    internalTrafficPolicy: Cluster
  serviceMonitor:
    enabled: true
    interval: 15s
    scrapeTimeout: 10s
    honorLabels: false
    additionalLabels: {}
    relabelings: []

mig:
  strategy: single

migManager:
  enabled: true
  repository: nvcr.io/nvidia/cloud-native
  image: k8s-mig-manager
  version: "v0.15.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false
  # The MIG profiles that nodes can ask for. It also takes `mergeWithGenerated` and `pools`.
  config:
    default: all-disabled
    # Makes the ConfigMap `name` from `data`, which needs the key config.yaml.
    create: false
    name: ""
    data: {}
  gpuClientsConfig:
    name: ""

# The validator and the node status exporter run NVIDIA's operator image, whose version is not this chart's.
validator:
  repository: nvcr.io/nvidia
  image: gpu-operator
  version: "v26.7.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false
  plugin:
    env: []

nodeStatusExporter:
  enabled: false
  repository: nvcr.io/nvidia
  image: gpu-operator
  version: "v26.7.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false

platform:
  # Adds the SecurityContextConstraints restricted-readonly. The operator detects OpenShift by itself.
  openshift: false

sandboxWorkloads:
  enabled: false
  defaultWorkload: container
  mode: kubevirt

vgpuManager:
  enabled: false
  repository: ""
  image: vgpu-manager
  version: ""
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  resources: {}
  hostNetwork: false
  driverManager:
    repository: nvcr.io/nvidia/cloud-native
    image: k8s-driver-manager
    version: "v0.12.0"
    imagePullPolicy: IfNotPresent
    imagePullSecrets: []
    env: []
  kernelModuleConfig:
    name: ""

vgpuDeviceManager:
  enabled: true
  repository: nvcr.io/nvidia/cloud-native
  image: vgpu-device-manager
  version: "v0.5.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  hostNetwork: false
  config:
    name: ""
    default: default

vfioManager:
  enabled: true
  repository: nvcr.io/nvidia/cloud-native
  image: k8s-driver-manager
  version: "v0.12.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  resources: {}
  hostNetwork: false
  driverManager:
    repository: nvcr.io/nvidia/cloud-native
    image: k8s-driver-manager
    version: "v0.12.0"
    imagePullPolicy: IfNotPresent
    imagePullSecrets: []
    env: []

# Has no effect: NVIDIA has retired it.
kataManager:
  enabled: false
  config: {}
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  resources: {}
  hostNetwork: false

sandboxDevicePlugin:
  enabled: true
  repository: nvcr.io/nvidia
  image: kubevirt-gpu-device-plugin
  version: "v1.6.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false

kataSandboxDevicePlugin:
  enabled: true
  repository: nvcr.io/nvidia/cloud-native
  image: nvidia-sandbox-device-plugin
  version: "v0.0.5"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  env: []
  args: []
  resources: {}
  hostNetwork: false

ccManager:
  enabled: true
  defaultMode: "on"
  repository: nvcr.io/nvidia/cloud-native
  image: k8s-cc-manager
  version: "v0.4.3"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  resources: {}
  hostNetwork: false

gpuCluster:
  # Offers GPUs through Dynamic Resource Allocation, in place of the ClusterPolicy. `helm uninstall` then needs its hooks.
  deployCR: false

# For the pools under DRA. It also goes into the GPUCluster, with dcgm, dcgmExporter, hostPaths, daemonsets, registry,
# readinessGate, disruption, health and nodePools.
draDriver:
  repository: nvcr.io/nvidia
  image: dra-driver-nvidia-gpu
  version: "v0.5.0"
  imagePullPolicy: IfNotPresent
  imagePullSecrets: []
  featureGates: {}
  gpus:
    kubeletPlugin: {}
  computeDomains:
    enabled: true
    controller: {}
    kubeletPlugin: {}

# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: deviceconfigs.amd.com
spec:
  group: amd.com
  names:
    kind: DeviceConfig
    plural: deviceconfigs
    shortNames:
    - gpue
    singular: deviceconfig
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.driver.version
      name: Driver
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Sets up AMD GPU nodes. It must be in the operator's namespace.
        properties:
          spec:
            description: The software that the selected nodes should run.
            properties:
              commonConfig:
                description: Settings that the components share.
                properties:
                  imageRegistrySecrets:
                    description: Secrets that every pod pulls with.
                    items:
                      properties:
                        name:
                          default: ""
                          description: The name of an object in the same namespace.
                          type: string
                      type: object
                    type: array
                  initContainerImage:
                    description: The image of the init containers, which needs a shell.
                    type: string
                  tolerations:
                    description: Taints that every component tolerates.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  utilsContainer:
                    description: The image of the pods that reboot a node or bind its GPUs to `vfio-pci`.
                    properties:
                      image:
                        description: A whole image reference, in place of AMD's.
                        type: string
                      imagePullPolicy:
                        description: When the image is pulled.
                        enum:
                        - Always
                        - IfNotPresent
                        - Never
                        type: string
                      imageRegistrySecret:
                        description: A Secret with credentials for its registry.
                        properties:
                          name:
                            default: ""
                            description: The name of an object in the same namespace.
                            type: string
                        type: object
                    type: object
                type: object
              configManager:
                description: The config manager, which partitions GPUs as a node's `dcm.amd.com/gpu-config-profile` label asks.
                properties:
                  config:
                    description: A ConfigMap whose key `config.json` holds the profiles. Without one, `default-dcm-config` is made and used.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  configManagerTolerations:
                    description: Taints that it tolerates besides `amd-dcm`.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  enable:
                    description: Whether it runs.
                    type: boolean
                  image:
                    description: A whole image reference, in place of AMD's.
                    type: string
                  imagePullPolicy:
                    description: When the image is pulled.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imageRegistrySecret:
                    description: A Secret with credentials for its registry.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  selector:
                    additionalProperties:
                      type: string
                    description: The labels of the component's nodes, in place of `spec.selector`.
                    type: object
                  upgradePolicy:
                    description: How a change reaches the pods.
                    properties:
                      maxUnavailable:
                        default: 1
                        description: How many pods may be down at once.
                        format: int32
                        type: integer
                      upgradeStrategy:
                        description: Whether a change replaces pods by itself, or only when they are deleted.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    type: object
                type: object
              devicePlugin:
                description: The device plugin, which offers GPUs to the scheduler, and the node labeller. Without this block neither runs.
                properties:
                  devicePluginArguments:
                    additionalProperties:
                      type: string
                    description: "`resource_naming_strategy` (`single` or `mixed`) and `driver_type`."
                    type: object
                  devicePluginImage:
                    description: A whole image reference, in place of AMD's.
                    type: string
                  devicePluginImagePullPolicy:
                    description: When the plugin's image is pulled.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  devicePluginTolerations:
                    description: Taints that the plugin tolerates.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  enableDevicePlugin:
                    default: true
                    description: Whether the plugin runs.
                    type: boolean
                  enableNodeLabeller:
                    default: true
                    description: Whether the labeller runs. It also writes the blacklist.
                    type: boolean
                  hostNetwork:
                    description: Runs the plugin in its node's network namespace.
                    type: boolean
                  imageRegistrySecret:
                    description: A Secret with credentials for both images.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  kubeletSocketPath:
                    default: /var/lib/kubelet/device-plugins
                    description: The kubelet's directory for device plugins.
                    type: string
                  nodeLabellerArguments:
                    description: Further labels to write, such as `compute-memory-partition`.
                    items:
                      type: string
                    type: array
                  nodeLabellerImage:
                    description: A whole image reference. Without one it follows the plugin's tag.
                    type: string
                  nodeLabellerImagePullPolicy:
                    description: When the labeller's image is pulled.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  nodeLabellerTolerations:
                    description: Taints that the labeller tolerates.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  upgradePolicy:
                    description: How a change reaches the pods of both.
                    properties:
                      maxUnavailable:
                        default: 1
                        description: How many pods may be down at once.
                        format: int32
                        type: integer
                      upgradeStrategy:
                        description: Whether a change replaces pods by itself, or only when they are deleted.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    type: object
                type: object
              disruption:
                description: Limits on taking GPUs out of service, over all pools and both vendors.
                properties:
                  deletionWaitsForJobs:
                    description: Unless this is false, deleting the resource, its drivers or their namespace waits for the jobs on its GPUs, or is refused while they run.
                    type: boolean
                  evictAfter:
                    description: Planned work takes only idle nodes for this long, such as `72h`, and evicts jobs from then on.
                    type: string
                  groupBy:
                    description: A node label. The nodes with one value of it are finished before those with another start.
                    type: string
                  jobLabel:
                    description: A pod label. The pods of one namespace that have the same value of it are one job.
                    type: string
                  maxUnavailable:
                    description: "How many GPU nodes may be cordoned or not ready over all pools and causes: a number, or a share that is rounded up."
                    x-kubernetes-int-or-string: true
                  notice:
                    description: A job's pods get the annotation `gpu-operator/eviction-time` this long before planned work evicts them, such as `15m`.
                    type: string
                  paused:
                    description: Starts no node in any pool, for any cause, and uncordons those whose work has not begun.
                    type: boolean
                  protectedJobs:
                    description: What becomes of a node with a pod that is annotated `gpu-operator/do-not-disrupt` or `karpenter.sh/do-not-disrupt`.
                    properties:
                      fence:
                        description: Cordons such a node within the budget, so that its jobs end by themselves. Otherwise it is passed over.
                        type: boolean
                      timeout:
                        description: How long a node waits for them before they are evicted like any other, such as `72h`. Unset, it has no limit.
                        type: string
                    type: object
                  pullFirst:
                    description: Has a node pull its new driver's images while its jobs still run. On unless disabled.
                    type: boolean
                  steer:
                    description: Has new pods prefer the nodes that are done to those that wait for planned work. On unless disabled.
                    type: boolean
                  windows:
                    description: Planned work starts only inside one of these, and what has started finishes. Without any, it starts at any time.
                    items:
                      properties:
                        duration:
                          description: How long it stays open, such as `6h`.
                          type: string
                        schedule:
                          description: When it opens, in cron's five fields, such as `0 22 * * 1-5`.
                          type: string
                        timeZone:
                          description: The schedule's time zone, such as `Europe/Berlin`; UTC when unset.
                          type: string
                      type: object
                    type: array
                type: object
              draDriver:
                description: The driver for Dynamic Resource Allocation, in place of the device plugin.
                properties:
                  cmdLineArguments:
                    additionalProperties:
                      type: string
                    description: Its flags, without their dash.
                    type: object
                  enable:
                    default: false
                    description: Whether it runs.
                    type: boolean
                  image:
                    description: A whole image reference, in place of AMD's.
                    type: string
                  imagePullPolicy:
                    description: When the image is pulled.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imageRegistrySecret:
                    description: A Secret with credentials for its registry.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  selector:
                    additionalProperties:
                      type: string
                    description: The labels of the component's nodes, in place of `spec.selector`.
                    type: object
                  tolerations:
                    description: Taints that it tolerates.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  upgradePolicy:
                    description: How a change reaches the pods.
                    properties:
                      maxUnavailable:
                        default: 1
                        description: How many pods may be down at once.
                        format: int32
                        type: integer
                      upgradeStrategy:
                        description: Whether a change replaces pods by itself, or only when they are deleted.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    type: object
                type: object
              driver:
                description: The kernel driver. Without this block the nodes' own is used.
                properties:
                  amdgpuInstallerRepoURL:
                    description: A mirror of `https://repo.radeon.com`.
                    type: string
                  blacklist:
                    description: Keeps the nodes from loading their own `amdgpu` at boot.
                    type: boolean
                  driverType:
                    default: container
                    description: Whether GPUs go to containers, or as virtual or physical functions to virtual machines.
                    enum:
                    - container
                    - vf-passthrough
                    - pf-passthrough
                    type: string
                  enable:
                    default: true
                    description: Has the driver built and loaded by Kernel Module Management (KMM), which must be installed.
                    type: boolean
                  image:
                    description: The repository, without a tag, that built drivers are kept in.
                    type: string
                  imageBuild:
                    description: What a build starts from.
                    properties:
                      baseImageRegistry:
                        default: docker.io
                        description: The registry of the base images. On SLES the default stands for `registry.suse.com`.
                        type: string
                      baseImageRegistryTLS:
                        description: How `baseImageRegistry` is reached.
                        properties:
                          insecure:
                            description: Uses plain HTTP.
                            type: boolean
                          insecureSkipTLSVerify:
                            description: Takes any certificate.
                            type: boolean
                        type: object
                      gpgKeyURL:
                        description: The key that its packages are signed with.
                        type: string
                      packageRepoURL:
                        description: "The package source in full: on Ubuntu its URL, suite and component, and on CoreOS its URL."
                        type: string
                      sourceImageRepo:
                        description: The repository of the images for `useSourceImage`.
                        type: string
                    type: object
                  imageRegistrySecret:
                    description: A Secret with credentials for the registry of `image`.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  imageRegistryTLS:
                    description: How the registry of `image` is reached.
                    properties:
                      insecure:
                        description: Uses plain HTTP.
                        type: boolean
                      insecureSkipTLSVerify:
                        description: Takes any certificate.
                        type: boolean
                    type: object
                  imageSign:
                    description: Signs the modules, for secure boot.
                    properties:
                      certSecret:
                        description: A Secret whose key `cert` holds the certificate.
                        properties:
                          name:
                            default: ""
                            description: The name of an object in the same namespace.
                            type: string
                        type: object
                      keySecret:
                        description: A Secret whose key `key` holds the private key.
                        properties:
                          name:
                            default: ""
                            description: The name of an object in the same namespace.
                            type: string
                        type: object
                    type: object
                  kernelModuleConfig:
                    description: How the module is loaded.
                    properties:
                      loadArgs:
                        description: The arguments of `modprobe` for loading.
                        items:
                          type: string
                        type: array
                      parameters:
                        description: The module's parameters, each as `name=value`.
                        items:
                          type: string
                        type: array
                      unloadArgs:
                        description: The arguments of `modprobe` for unloading.
                        items:
                          type: string
                        type: array
                    type: object
                  tolerations:
                    description: Taints that KMM's pods tolerate.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  upgradePolicy:
                    description: How running drivers are replaced. Without this block, you move each node's version label yourself.
                    properties:
                      autoRollback:
                        description: Takes the nodes that have a failed driver back to the last proven one. The spec stays as it is.
                        type: boolean
                      canary:
                        description: The nodes on which a new driver must prove itself before any other gets it.
                        properties:
                          approval:
                            description: With `Manual`, the others also wait for `kubectl gpu rollout approve`.
                            enum:
                            - Automatic
                            - Manual
                            type: string
                          nodeSelector:
                            additionalProperties:
                              type: string
                            description: The labels of the nodes that go first.
                            type: object
                          nodes:
                            description: How many nodes go first. Unset, all that `nodeSelector` matches do, or one if there is no selector.
                            format: int64
                            minimum: 1
                            type: integer
                          soak:
                            description: How long they must all work before any other starts, such as `30m`.
                            type: string
                        type: object
                      enable:
                        description: Replaces outdated drivers, node by node. On unless disabled.
                        type: boolean
                      maxFailures:
                        description: How many nodes may have failed while further nodes are still started; 0 when unset.
                        format: int64
                        minimum: 0
                        type: integer
                      maxParallelUpgrades:
                        default: 1
                        description: How many nodes may be upgraded at once; 0 sets no limit.
                        format: int64
                        minimum: 0
                        type: integer
                      maxUnavailableNodes:
                        default: 25%
                        description: "How many nodes may be out of service, for any reason: a number, or a share that is rounded up."
                        x-kubernetes-int-or-string: true
                      nodeDrainPolicy:
                        description: The eviction of pods that use GPUs.
                        properties:
                          force:
                            default: false
                            description: Also evicts pods that no controller would create again.
                            type: boolean
                          gracePeriodSeconds:
                            default: -1
                            description: Seconds that a pod gets to stop; its own setting when negative.
                            format: int64
                            type: integer
                          ignoreDaemonSets:
                            default: true
                            description: "Has no effect: every pod that uses a GPU must go."
                            type: boolean
                          ignoreNamespaces:
                            description: "Has no effect: every pod that uses a GPU must go."
                            items:
                              type: string
                            type: array
                          timeoutSeconds:
                            default: 300
                            description: Seconds that the pods may take to go; 0 sets no limit.
                            format: int64
                            minimum: 0
                            type: integer
                        type: object
                      paused:
                        description: Starts no further node, and uncordons those whose work has not begun.
                        type: boolean
                      podDeletionPolicy:
                        description: The eviction of pods that use GPUs, where there is no `nodeDrainPolicy`.
                        properties:
                          force:
                            default: false
                            description: Also evicts pods that no controller would create again.
                            type: boolean
                          gracePeriodSeconds:
                            default: -1
                            description: Seconds that a pod gets to stop; its own setting when negative.
                            format: int64
                            type: integer
                          timeoutSeconds:
                            default: 300
                            description: Seconds that the pods may take to go; 0 sets no limit.
                            format: int64
                            minimum: 0
                            type: integer
                        type: object
                      rebootRequired:
                        default: true
                        description: Reboots a node once it has its new driver.
                        type: boolean
                    type: object
                  useSourceImage:
                    description: On CoreOS, builds from an image of the sources instead of from packages.
                    type: boolean
                  version:
                    description: The driver's version. Without one, the nodes' operating system decides at the first installation.
                    type: string
                  vfioConfig:
                    description: The devices to pass through.
                    properties:
                      deviceIDs:
                        description: PCI device IDs such as `74b5`, in place of those of all known models.
                        items:
                          type: string
                        type: array
                    type: object
                type: object
              health:
                description: What counts as a sick GPU, and what is done about one.
                properties:
                  action:
                    description: "`Report` only names a sick node, `Quarantine` also taints it, and `Repair` also drains and reboots it."
                    enum:
                    - Report
                    - Quarantine
                    - Repair
                    type: string
                  agent:
                    description: A pod on each node that watches its ports and links. On NVIDIA's it also reads the kernel's log and asks `nvidia-smi`.
                    properties:
                      enabled:
                        description: Whether it runs. The chart's value of this name also grants it its rights.
                        type: boolean
                      resources:
                        description: CPU and memory for it and for `nvidia-smi`.
                        properties:
                          limits:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: The most that a container may use, by resource name.
                            type: object
                          requests:
                            additionalProperties:
                              x-kubernetes-int-or-string: true
                            description: What the scheduler reserves for a container, by resource name.
                            type: object
                        type: object
                    type: object
                  allowReset:
                    description: Has a fault of NVIDIA's that asks for a `Reset` get one, before the node is rebooted.
                    type: boolean
                  conditions:
                    description: Node conditions of any detector that mean a sick GPU; at most 100.
                    items:
                      properties:
                        exceptReasons:
                          description: The reasons with which it means that the detector cannot tell, such as `DCGMError`.
                          items:
                            type: string
                          type: array
                        for:
                          description: How long it must hold to be believed, and be gone to have cleared, such as `1m`.
                          type: string
                        maxSilence:
                          description: How old its heartbeat may be before the detector counts as silent; `24h` when unset. Give `0s` for a detector that writes only changes.
                          type: string
                        reasons:
                          description: The reasons with which it means a fault. Unset, any does.
                          items:
                            type: string
                          type: array
                        repair:
                          description: "`Reboot`; `Reset`, which is a reboot without `allowReset`; `ResetWhenIdle`, which lets the jobs end first; or `Person` to have the node drained and left."
                          enum:
                          - ResetWhenIdle
                          - Reset
                          - Reboot
                          - Person
                          type: string
                        status:
                          description: "The status that means a fault: `True` or `False`. `True` when unset."
                          type: string
                        type:
                          description: The condition's type.
                          type: string
                      type: object
                    type: array
                  diagnosticLevel:
                    description: The level of `dcgmi diag`, from 1 to 4, that a repaired node of NVIDIA's must pass. With 0 there is no such test.
                    format: int32
                    maximum: 4
                    minimum: 0
                    type: integer
                  expect:
                    description: What each node has at least, unless its pool says otherwise.
                    properties:
                      gpus:
                        description: How many physical GPUs each node has at least.
                        format: uint32
                        maximum: 1000
                        minimum: 1
                        type: integer
                      ports:
                        description: How many InfiniBand or RoCE ports each node has active at least. It needs `health.agent`.
                        format: uint32
                        maximum: 1000
                        minimum: 1
                        type: integer
                    type: object
                  maxUnhealthy:
                    description: "While more nodes than this are sick or suspected, no further one is tainted or drained: a number, or a share that is rounded up; 20% when unset."
                    x-kubernetes-int-or-string: true
                  protectedJobGrace:
                    description: How long a repair waits for protected pods before it evicts them, such as `2h`. Unset, it has no limit.
                    type: string
                  rebootTimeout:
                    description: How long a node may take to reboot; `45m` when unset.
                    type: string
                  replacementCondition:
                    description: A condition to set to `False` on a node that is parked and drained, so that Karpenter or Cluster API replaces it, such as `AcceleratedHardwareReady`.
                    type: string
                  tests:
                    description: What nodes have to pass, and when; at most 16.
                    items:
                      properties:
                        container:
                          description: It runs privileged, with all of the node's GPUs. Exit code 0 passes.
                          properties:
                            args:
                              description: Further arguments, in place of the image's.
                              items:
                                type: string
                              type: array
                            command:
                              description: The program and its arguments, in place of the image's entry point.
                              items:
                                type: string
                              type: array
                            env:
                              description: Its environment, besides `NODE_NAME`.
                              items:
                                properties:
                                  name:
                                    description: The variable's name.
                                    type: string
                                  value:
                                    description: The variable's value.
                                    type: string
                                  valueFrom:
                                    description: Its source instead, as in a pod.
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                            image:
                              description: The image's whole reference.
                              type: string
                            imagePullSecrets:
                              description: The Secrets in the operator's namespace that the pull needs.
                              items:
                                type: string
                              type: array
                          required:
                          - image
                          type: object
                        diagnosticLevel:
                          description: "For NVIDIA's nodes: a level of `dcgmi diag`, from 1 to 4."
                          format: int32
                          maximum: 4
                          minimum: 0
                          type: integer
                        every:
                          description: It also runs this often, such as `168h`, on nodes that are idle. Any job takes its place.
                          type: string
                        name:
                          description: Up to 40 lower-case letters, digits and hyphens.
                          type: string
                        recipe:
                          description: "For AMD's nodes: a recipe of the ROCm Validation Suite, such as `gst_single`."
                          type: string
                        timeout:
                          description: How long it may run. Unset, that is an hour, or what the level of `dcgmi diag` needs.
                          type: string
                        tolerance:
                          description: How far each figure in its termination message may lie below the median of like nodes; `10%` when unset.
                          type: string
                        when:
                          description: It runs before a node's startup taint is lifted, and after a driver's upgrade, a repair or a maintenance.
                          items:
                            enum:
                            - Join
                            - Upgrade
                            - Repair
                            - Maintenance
                            type: string
                          type: array
                      required:
                      - name
                      type: object
                    type: array
                  xids:
                    additionalProperties:
                      enum:
                      - Ignore
                      - Report
                      - ResetWhenIdle
                      - Reset
                      - Reboot
                      - Person
                      type: string
                    description: What the agent does about an XID or an SXID, by its number, in place of what its table says; at most 1,000.
                    type: object
                type: object
              metricsExporter:
                description: The exporter of GPU metrics and health.
                properties:
                  config:
                    description: A ConfigMap whose key `config.json` chooses the metrics.
                    properties:
                      name:
                        description: Name of a ConfigMap in the operator's namespace.
                        type: string
                    type: object
                  enable:
                    description: Whether it runs.
                    type: boolean
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: A whole image reference, in place of AMD's.
                    type: string
                  imagePullPolicy:
                    description: When the image is pulled.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imageRegistrySecret:
                    description: A Secret with credentials for its registry.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  nodePort:
                    description: The port on each node, for the type `NodePort`.
                    format: int32
                    maximum: 32767
                    minimum: 30000
                    type: integer
                  podAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for its pods.
                    type: object
                  podResourceAPISocketPath:
                    default: /var/lib/kubelet/pod-resources
                    description: The kubelet's directory from which the exporter learns which pod has which GPU.
                    type: string
                  port:
                    default: 5000
                    description: The port of the pods and the Service.
                    format: int32
                    type: integer
                  prometheus:
                    description: Settings for the Prometheus Operator.
                    properties:
                      serviceMonitor:
                        description: How Prometheus scrapes the exporter.
                        properties:
                          attachMetadata:
                            description: What Prometheus adds to each target.
                            properties:
                              node:
                                description: Its node's labels.
                                type: boolean
                            type: object
                          authorization:
                            description: "With the proxy: the Authorization header."
                            properties:
                              credentials:
                                description: The Secret that holds the token.
                                properties:
                                  key:
                                    description: The key in it.
                                    type: string
                                  name:
                                    default: ""
                                    description: The name of an object in the same namespace.
                                    type: string
                                  optional:
                                    description: Whether it may be missing.
                                    type: boolean
                                required:
                                - key
                                type: object
                              type:
                                description: The scheme; `Bearer` when unset.
                                type: string
                            type: object
                          bearerTokenFile:
                            description: "With the proxy: a file in Prometheus's pod that holds a token."
                            type: string
                          enable:
                            description: Whether the ServiceMonitor is created. It appears once the Prometheus Operator's CRD does.
                            type: boolean
                          honorLabels:
                            default: true
                            description: Keeps a metric's own label where it collides with one of the target's.
                            type: boolean
                          honorTimestamps:
                            description: Keeps a metric's own time.
                            type: boolean
                          interval:
                            description: Time between scrapes, such as `30s`.
                            type: string
                          labels:
                            additionalProperties:
                              type: string
                            description: Labels for it, by which a Prometheus selects it.
                            type: object
                          metricRelabelings:
                            description: Rules that rewrite the samples' labels after it.
                            items:
                              properties:
                                action:
                                  default: replace
                                  description: What the rule does with a match.
                                  enum:
                                  - replace
                                  - Replace
                                  - keep
                                  - Keep
                                  - drop
                                  - Drop
                                  - hashmod
                                  - HashMod
                                  - labelmap
                                  - LabelMap
                                  - labeldrop
                                  - LabelDrop
                                  - labelkeep
                                  - LabelKeep
                                  - lowercase
                                  - Lowercase
                                  - uppercase
                                  - Uppercase
                                  - keepequal
                                  - KeepEqual
                                  - dropequal
                                  - DropEqual
                                  type: string
                                modulus:
                                  description: The divisor for `hashmod`.
                                  format: int64
                                  minimum: 0
                                  type: integer
                                regex:
                                  description: The pattern that the joined source values must match.
                                  type: string
                                replacement:
                                  description: The new value, which may refer to the pattern's groups.
                                  type: string
                                separator:
                                  description: The text put between the source values.
                                  type: string
                                sourceLabels:
                                  description: The labels whose values the rule reads.
                                  items:
                                    type: string
                                  type: array
                                targetLabel:
                                  description: The label that receives the result.
                                  type: string
                              type: object
                            type: array
                          relabelings:
                            description: Rules that rewrite the target's labels before a scrape.
                            items:
                              properties:
                                action:
                                  default: replace
                                  description: What the rule does with a match.
                                  enum:
                                  - replace
                                  - Replace
                                  - keep
                                  - Keep
                                  - drop
                                  - Drop
                                  - hashmod
                                  - HashMod
                                  - labelmap
                                  - LabelMap
                                  - labeldrop
                                  - LabelDrop
                                  - labelkeep
                                  - LabelKeep
                                  - lowercase
                                  - Lowercase
                                  - uppercase
                                  - Uppercase
                                  - keepequal
                                  - KeepEqual
                                  - dropequal
                                  - DropEqual
                                  type: string
                                modulus:
                                  description: The divisor for `hashmod`.
                                  format: int64
                                  minimum: 0
                                  type: integer
                                regex:
                                  description: The pattern that the joined source values must match.
                                  type: string
                                replacement:
                                  description: The new value, which may refer to the pattern's groups.
                                  type: string
                                separator:
                                  description: The text put between the source values.
                                  type: string
                                sourceLabels:
                                  description: The labels whose values the rule reads.
                                  items:
                                    type: string
                                  type: array
                                targetLabel:
                                  description: The label that receives the result.
                                  type: string
                              type: object
                            type: array
                          tlsConfig:
                            description: "With the proxy: certificates."
                            properties:
                              ca:
                                description: The authority that vouches for the proxy.
                                properties:
                                  configMap:
                                    description: The ConfigMap that holds it.
                                    properties:
                                      key:
                                        description: The key in it.
                                        type: string
                                      name:
                                        default: ""
                                        description: The name of an object in the same namespace.
                                        type: string
                                      optional:
                                        description: Whether it may be missing.
                                        type: boolean
                                    required:
                                    - key
                                    type: object
                                  secret:
                                    description: The Secret that holds it.
                                    properties:
                                      key:
                                        description: The key in it.
                                        type: string
                                      name:
                                        default: ""
                                        description: The name of an object in the same namespace.
                                        type: string
                                      optional:
                                        description: Whether it may be missing.
                                        type: boolean
                                    required:
                                    - key
                                    type: object
                                type: object
                              caFile:
                                description: The path of the authority's certificate in Prometheus's pod.
                                type: string
                              cert:
                                description: Prometheus's own certificate.
                                properties:
                                  configMap:
                                    description: The ConfigMap that holds it.
                                    properties:
                                      key:
                                        description: The key in it.
                                        type: string
                                      name:
                                        default: ""
                                        description: The name of an object in the same namespace.
                                        type: string
                                      optional:
                                        description: Whether it may be missing.
                                        type: boolean
                                    required:
                                    - key
                                    type: object
                                  secret:
                                    description: The Secret that holds it.
                                    properties:
                                      key:
                                        description: The key in it.
                                        type: string
                                      name:
                                        default: ""
                                        description: The name of an object in the same namespace.
                                        type: string
                                      optional:
                                        description: Whether it may be missing.
                                        type: boolean
                                    required:
                                    - key
                                    type: object
                                type: object
                              certFile:
                                description: The path of Prometheus's own certificate in its pod.
                                type: string
                              insecureSkipVerify:
                                description: Takes any certificate.
                                type: boolean
                              keyFile:
                                description: The path of Prometheus's own key in its pod.
                                type: string
                              keySecret:
                                description: The Secret that holds Prometheus's own key.
                                properties:
                                  key:
                                    description: The key in it.
                                    type: string
                                  name:
                                    default: ""
                                    description: The name of an object in the same namespace.
                                    type: string
                                  optional:
                                    description: Whether it may be missing.
                                    type: boolean
                                required:
                                - key
                                type: object
                              maxVersion:
                                description: The newest version of TLS to accept.
                                enum:
                                - TLS10
                                - TLS11
                                - TLS12
                                - TLS13
                                type: string
                              minVersion:
                                description: The oldest version of TLS to use.
                                enum:
                                - TLS10
                                - TLS11
                                - TLS12
                                - TLS13
                                type: string
                              serverName:
                                description: The name that the proxy's certificate must have.
                                type: string
                            type: object
                        type: object
                    type: object
                  rbacConfig:
                    description: A proxy that lets only authorised clients read the metrics.
                    properties:
                      clientCAConfigMap:
                        description: A ConfigMap whose key `ca.crt` vouches for clients' certificates.
                        properties:
                          name:
                            default: ""
                            description: The name of an object in the same namespace.
                            type: string
                        type: object
                      disableHttps:
                        description: Serves plain HTTP.
                        type: boolean
                      enable:
                        description: Whether it runs.
                        type: boolean
                      image:
                        description: A whole image reference of kube-rbac-proxy.
                        type: string
                      secret:
                        description: A TLS Secret to serve with, in place of a self-signed certificate.
                        properties:
                          name:
                            default: ""
                            description: The name of an object in the same namespace.
                            type: string
                        type: object
                      staticAuthorization:
                        description: Lets one client in without asking the API server.
                        properties:
                          clientName:
                            description: The common name in the client's certificate.
                            type: string
                          enable:
                            description: Turns it on.
                            type: boolean
                        type: object
                    type: object
                  resource:
                    default:
                      limits:
                        cpu: "2"
                        memory: 4G
                      requests:
                        cpu: 500m
                        memory: 512M
                    description: CPU and memory for its container.
                    properties:
                      claims:
                        description: Has no effect.
                        items:
                          properties:
                            name:
                              description: Has no effect.
                              type: string
                            request:
                              description: Has no effect.
                              type: string
                          required:
                          - name
                          type: object
                        type: array
                      limits:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: The most that a container may use, by resource name.
                        type: object
                      requests:
                        additionalProperties:
                          x-kubernetes-int-or-string: true
                        description: What the scheduler reserves for a container, by resource name.
                        type: object
                    type: object
                  selector:
                    additionalProperties:
                      type: string
                    description: The labels of the component's nodes, in place of `spec.selector`.
                    type: object
                  serviceAnnotations:
                    additionalProperties:
                      type: string
                    description: Annotations for its Service.
                    type: object
                  serviceType:
                    default: ClusterIP
                    description: The Service's type.
                    enum:
                    - ClusterIP
                    - NodePort
                    type: string
                  tolerations:
                    description: Taints that it tolerates, besides those of a sick node.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  upgradePolicy:
                    description: How a change reaches the pods.
                    properties:
                      maxUnavailable:
                        default: 1
                        description: How many pods may be down at once.
                        format: int32
                        type: integer
                      upgradeStrategy:
                        description: Whether a change replaces pods by itself, or only when they are deleted.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    type: object
                type: object
              readinessGate:
                description: Keeps jobs off a new node until its GPUs work.
                properties:
                  taintKey:
                    description: A taint that nodes start with. Operands tolerate it, and it is lifted once the node is validated and partitioned, and offers GPUs.
                    type: string
                type: object
              registry:
                description: Where every image is pulled from, but those of a driver's build.
                properties:
                  imagePullSecrets:
                    description: Names of Secrets that every pod pulls with, besides its own.
                    items:
                      type: string
                    type: array
                  mirror:
                    description: A host, with or without a path, that takes the place of each image's registry.
                    type: string
                type: object
              remediationWorkflow:
                description: Repairs the nodes that have one of the workflow's conditions. The driver and the exporter tolerate its taints.
                properties:
                  autoStartWorkflow:
                    default: true
                    description: When off, a sick node is tainted, and its repair waits for the label `operator.amd.com/gpu-force-resume-workflow`.
                    type: boolean
                  config:
                    description: The ConfigMap whose key `workflow` lists those conditions.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  configMapImage:
                    description: Has no effect.
                    type: string
                  enable:
                    description: Repairs the nodes on which one of the conditions in `config` is true.
                    type: boolean
                  maxParallelWorkflows:
                    default: 0
                    description: "Has no effect: repairs share the budget of upgrades."
                    format: int64
                    minimum: 0
                    type: integer
                  nodeDrainPolicy:
                    description: Has no effect.
                    properties:
                      force:
                        default: false
                        description: Also evicts pods that no controller would create again.
                        type: boolean
                      gracePeriodSeconds:
                        default: -1
                        description: Seconds that a pod gets to stop; its own setting when negative.
                        format: int64
                        type: integer
                      ignoreDaemonSets:
                        default: true
                        description: "Has no effect: every pod that uses a GPU must go."
                        type: boolean
                      ignoreNamespaces:
                        description: "Has no effect: every pod that uses a GPU must go."
                        items:
                          type: string
                        type: array
                      timeoutSeconds:
                        default: 300
                        description: Seconds that the pods may take to go; 0 sets no limit.
                        format: int64
                        minimum: 0
                        type: integer
                    type: object
                  nodeRemediationLabels:
                    additionalProperties:
                      type: string
                    description: The labels of a sick node.
                    type: object
                  nodeRemediationTaints:
                    description: The taints of a sick node, which the operands tolerate; `amd-gpu-unhealthy` when empty.
                    items:
                      properties:
                        effect:
                          description: That part of the taint.
                          type: string
                        key:
                          description: That part of the taint.
                          type: string
                        timeAdded:
                          description: That part of the taint.
                          format: date-time
                          type: string
                        value:
                          description: That part of the taint.
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    type: array
                  rebootTimeout:
                    default: 15m
                    description: How long a node may take to reboot.
                    type: string
                  testerImage:
                    description: The image that tests a repaired node; AMD's test runner when unset.
                    type: string
                  ttlForFailedWorkflows:
                    default: 24h
                    description: Has no effect.
                    type: string
                type: object
              selector:
                additionalProperties:
                  nullable: true
                  type: string
                description: The labels that a node must have. Empty selects every node.
                nullable: true
                type: object
              testRunner:
                description: The test runner, which tests GPUs that the exporter finds unhealthy.
                properties:
                  config:
                    description: A ConfigMap that chooses the tests.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  enable:
                    description: Whether it runs. It needs the exporter.
                    type: boolean
                  image:
                    description: A whole image reference, in place of AMD's.
                    type: string
                  imagePullPolicy:
                    description: When the image is pulled.
                    enum:
                    - Always
                    - IfNotPresent
                    - Never
                    type: string
                  imageRegistrySecret:
                    description: A Secret with credentials for its registry.
                    properties:
                      name:
                        default: ""
                        description: The name of an object in the same namespace.
                        type: string
                    type: object
                  logsLocation:
                    description: Where the tests' logs go.
                    properties:
                      hostPath:
                        default: /var/log/amd-test-runner
                        description: The directory on the node.
                        type: string
                      logsExportSecrets:
                        description: Secrets for the storage that logs are sent to.
                        items:
                          properties:
                            name:
                              default: ""
                              description: The name of an object in the same namespace.
                              type: string
                          type: object
                        type: array
                      mountPath:
                        default: /var/log/amd-test-runner
                        description: The directory in the container.
                        type: string
                    type: object
                  selector:
                    additionalProperties:
                      type: string
                    description: The labels of the component's nodes, in place of `spec.selector`.
                    type: object
                  tolerations:
                    description: Taints that it tolerates.
                    items:
                      properties:
                        effect:
                          description: The taint's effect; any when empty.
                          type: string
                        key:
                          description: The taint's key; any when empty.
                          type: string
                        operator:
                          description: "`Equal` compares the value, and `Exists` takes any."
                          type: string
                        tolerationSeconds:
                          description: How long a pod stays after a `NoExecute` taint appears.
                          format: int64
                          type: integer
                        value:
                          description: The taint's value.
                          type: string
                      type: object
                    type: array
                  upgradePolicy:
                    description: How a change reaches the pods.
                    properties:
                      maxUnavailable:
                        default: 1
                        description: How many pods may be down at once.
                        format: int32
                        type: integer
                      upgradeStrategy:
                        description: Whether a change replaces pods by itself, or only when they are deleted.
                        enum:
                        - RollingUpdate
                        - OnDelete
                        type: string
                    type: object
                type: object
            type: object
            x-kubernetes-validations:
            - message: spec.selector would be empty, and so select every node; check its spelling, or if that is meant, select on feature.node.kubernetes.io/amd-gpu
              rule: (has(self.selector) && size(self.selector) > 0) || !(has(oldSelf.selector) && size(oldSelf.selector) > 0)
          status:
            description: What the operator last saw.
            properties:
              blockerCount:
                description: How many blockers there are, listed or not.
                format: int32
                type: integer
              blockers:
                description: What keeps the resource from being ready, most urgent first; at most 20.
                items:
                  properties:
                    component:
                      description: The component that is held up.
                      type: string
                    message:
                      description: The cause in full.
                      type: string
                    node:
                      description: The node, where the cause is on one.
                      type: string
                    pod:
                      description: The pod, where the cause is in one.
                      type: string
                    reason:
                      description: The cause in one word, such as `CrashLoopBackOff`.
                      type: string
                  type: object
                type: array
              components:
                description: Each DaemonSet's pods.
                items:
                  properties:
                    daemonSet:
                      description: The DaemonSet that runs it.
                      type: string
                    desired:
                      description: Nodes that should have one.
                      format: int32
                      type: integer
                    name:
                      description: The component.
                      type: string
                    ready:
                      description: Nodes with a ready pod.
                      format: int32
                      type: integer
                    runtime:
                      description: "For the toolkit: the container runtime, or the distribution, that it is set up for."
                      type: string
                  type: object
                type: array
              conditions:
                description: "`Ready`, `Error`, `Reconciling` (work is under way) and `Stalled` (someone must act)."
                items:
                  properties:
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause in full.
                      type: string
                    observedGeneration:
                      description: The `metadata.generation` that the condition describes.
                      format: int64
                      type: integer
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: "`True` or `False`."
                      type: string
                    type:
                      description: The condition's name.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              configManager:
                description: The config manager's pods.
                properties:
                  availableNumber:
                    description: Nodes on which it is ready.
                    format: int32
                    type: integer
                  desiredNumber:
                    description: Nodes that should have it.
                    format: int32
                    type: integer
                  nodesMatchingSelectorNumber:
                    description: Nodes that are selected.
                    format: int32
                    type: integer
                type: object
              degradedNodes:
                description: The nodes that work, but are slower or have less than they should; at most 20.
                items:
                  properties:
                    evidence:
                      description: What was seen.
                      type: string
                    name:
                      description: The node.
                      type: string
                  type: object
                type: array
              devicePlugin:
                description: The device plugin's pods.
                properties:
                  availableNumber:
                    description: Nodes on which it is ready.
                    format: int32
                    type: integer
                  desiredNumber:
                    description: Nodes that should have it.
                    format: int32
                    type: integer
                  nodesMatchingSelectorNumber:
                    description: Nodes that are selected.
                    format: int32
                    type: integer
                type: object
              driver:
                description: The nodes whose driver KMM loads.
                properties:
                  availableNumber:
                    description: Nodes on which it is ready.
                    format: int32
                    type: integer
                  desiredNumber:
                    description: Nodes that should have it.
                    format: int32
                    type: integer
                  nodesMatchingSelectorNumber:
                    description: Nodes that are selected.
                    format: int32
                    type: integer
                type: object
              metricsExporter:
                description: The exporter's pods.
                properties:
                  availableNumber:
                    description: Nodes on which it is ready.
                    format: int32
                    type: integer
                  desiredNumber:
                    description: Nodes that should have it.
                    format: int32
                    type: integer
                  nodesMatchingSelectorNumber:
                    description: Nodes that are selected.
                    format: int32
                    type: integer
                type: object
              namespace:
                description: The namespace that the components run in.
                type: string
              nodeModuleStatus:
                additionalProperties:
                  properties:
                    bootId:
                      description: The boot that the upgrade is to end.
                      type: string
                    containerImage:
                      description: The image that the driver was loaded from.
                      type: string
                    kernelVersion:
                      description: The kernel that it was loaded into.
                      type: string
                    lastTransitionTime:
                      description: When, if KMM says.
                      type: string
                    status:
                      description: The state of its installation or upgrade, such as `Upgrade-Complete`.
                      type: string
                    upgradeStartTime:
                      description: When the upgrade that is under way began.
                      type: string
                  type: object
                description: Each node's driver; at most 1,000, those that are not done first.
                type: object
              notices:
                description: Settings that have no effect, and other things that do not block; at most 20.
                items:
                  type: string
                type: array
              observedGeneration:
                description: The `metadata.generation` that this status describes.
                format: int64
                type: integer
              pending:
                description: Work that waits because it was asked to, which leaves the resource ready; at most 20.
                items:
                  properties:
                    component:
                      description: The component that is to change.
                      type: string
                    message:
                      description: What they wait for.
                      type: string
                    node:
                      description: The first node that waits for this.
                      type: string
                    nodes:
                      description: How many do.
                      format: int32
                      type: integer
                    reason:
                      description: "`Paused`, `Window`, `Soak`, `Approval`, `Skipped`, `ProtectedJob`, `UnevictablePod`, `RunningJob`, `Canary`, `Group` or `Maintenance`."
                      type: string
                    until:
                      description: When the wait ends, if that is known, in RFC 3339.
                      type: string
                  type: object
                type: array
              remediationWorkflow:
                description: Never set.
                properties:
                  availableNumber:
                    description: Nodes on which it is ready.
                    format: int32
                    type: integer
                  desiredNumber:
                    description: Nodes that should have it.
                    format: int32
                    type: integer
                  nodesMatchingSelectorNumber:
                    description: Nodes that are selected.
                    format: int32
                    type: integer
                type: object
              rollouts:
                description: Each pool's new driver that has not reached all its nodes yet.
                items:
                  properties:
                    candidate:
                      description: The version that the spec asks for.
                      type: string
                    component:
                      description: The pool's component.
                      type: string
                    proven:
                      description: The last version that is known to work.
                      type: string
                    stage:
                      description: "`Canary`, `Soak`, `Approval`, `Rolling`, `Paused`, `Halted` or `RolledBack`."
                      type: string
                  type: object
                type: array
              sickNodes:
                description: The nodes whose GPUs are sick; at most 20.
                items:
                  properties:
                    evidence:
                      description: What was seen.
                      type: string
                    name:
                      description: The node.
                      type: string
                    next:
                      description: What happens next, or has to.
                      type: string
                    reboots:
                      description: How often it has been rebooted for a fault in the last 30 days.
                      format: int32
                      type: integer
                    resets:
                      description: How often its GPUs have been reset for a fault in the last 30 days.
                      format: int32
                      type: integer
                    state:
                      description: "`Reported`, `Quarantined`, `Repairing`, `Verifying` or `Parked`."
                      type: string
                  type: object
                type: array
              state:
                description: "`ready` when all that was asked for runs; `ignored` for a second ClusterPolicy; `disabled` for an NVIDIADriver that the policy does not use."
                enum:
                - ignored
                - ready
                - notReady
                - disabled
                type: string
              uncheckedNodes:
                description: The nodes whose health is not known, because a detector has fallen silent; at most 20.
                items:
                  properties:
                    name:
                      description: The node.
                      type: string
                    why:
                      description: Why its health is not known.
                      type: string
                  type: object
                type: array
              upgrade:
                description: The progress of driver upgrades.
                properties:
                  done:
                    description: Nodes that run the driver asked for.
                    format: int32
                    type: integer
                  failed:
                    description: Nodes whose upgrade has failed.
                    format: int32
                    type: integer
                  inProgress:
                    description: Nodes that are being upgraded.
                    format: int32
                    type: integer
                  nodes:
                    description: Failed nodes, then those in progress, then those that wait; at most 20.
                    items:
                      properties:
                        name:
                          description: The node.
                          type: string
                        state:
                          description: Its `nvidia.com/gpu-driver-upgrade-state` label.
                          type: string
                        waitingFor:
                          description: What has to happen before it can go on.
                          type: string
                      type: object
                    type: array
                  waiting:
                    description: Nodes that wait for their turn.
                    format: int32
                    type: integer
                type: object
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}

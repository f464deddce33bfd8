# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterpolicies.nvidia.com
spec:
  group: nvidia.com
  names:
    kind: ClusterPolicy
    plural: clusterpolicies
    singular: clusterpolicy
  scope: Cluster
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
    name: v1
    schema:
      openAPIV3Schema:
        description: Sets up a cluster's NVIDIA GPU nodes. The oldest policy counts, and any other is ignored.
        properties:
          spec:
            description: The software that the GPU nodes should run.
            properties:
              ccManager:
                description: The component that sets GPUs' confidential computing mode. Off unless enabled, in the sandbox mode `kata`.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  defaultMode:
                    description: The mode for nodes that have no `nvidia.com/cc.mode` label.
                    enum:
                    - "on"
                    - "off"
                    - devtools
                    type: string
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              cdi:
                description: The Container Device Interface, by which the runtime finds GPUs.
                properties:
                  default:
                    default: false
                    description: "Has no effect: `enabled` decides."
                    type: boolean
                  enabled:
                    default: true
                    description: Hands GPUs to containers through CDI.
                    type: boolean
                  nriPluginEnabled:
                    default: false
                    description: Serves the operands' GPUs from an NRI plugin, which leaves the runtime's configuration alone. Needs CDI and the toolkit.
                    type: boolean
                type: object
              daemonsets:
                description: Settings for every DaemonSet that the policy creates.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the DaemonSets and their pods.
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: Labels for the DaemonSets and their pods. They cannot replace the labels that pods are selected by.
                    type: object
                  podSecurityContext:
                    description: The pods' security context.
                    properties:
                      appArmorProfile:
                        description: The containers' AppArmor profile.
                        properties:
                          localhostProfile:
                            description: The profile on the node, for the type `Localhost`.
                            type: string
                          type:
                            description: "`RuntimeDefault`, `Localhost` or `Unconfined`."
                            type: string
                        required:
                        - type
                        type: object
                      fsGroup:
                        description: The group that owns the pod's volumes.
                        format: int64
                        type: integer
                      fsGroupChangePolicy:
                        description: "When volumes are given to that group: `Always` or `OnRootMismatch`."
                        type: string
                      runAsGroup:
                        description: The processes' group ID.
                        format: int64
                        type: integer
                      runAsNonRoot:
                        description: Refuses to start a container as root.
                        type: boolean
                      runAsUser:
                        description: The processes' user ID.
                        format: int64
                        type: integer
                      seLinuxChangePolicy:
                        description: "How volumes get their SELinux label: `MountOption` or `Recursive`."
                        type: string
                      seLinuxOptions:
                        description: The containers' SELinux label.
                        properties:
                          level:
                            description: That part of the SELinux label.
                            type: string
                          role:
                            description: That part of the SELinux label.
                            type: string
                          type:
                            description: That part of the SELinux label.
                            type: string
                          user:
                            description: That part of the SELinux label.
                            type: string
                        type: object
                      seccompProfile:
                        description: The containers' seccomp profile.
                        properties:
                          localhostProfile:
                            description: The profile on the node, for the type `Localhost`.
                            type: string
                          type:
                            description: "`RuntimeDefault`, `Localhost` or `Unconfined`."
                            type: string
                        required:
                        - type
                        type: object
                      supplementalGroups:
                        description: Further group IDs for the processes.
                        items:
                          format: int64
                          type: integer
                        type: array
                      supplementalGroupsPolicy:
                        description: "`Merge` adds the image's groups to those, and `Strict` does not."
                        type: string
                      sysctls:
                        description: Kernel parameters for the pod's namespaces.
                        items:
                          properties:
                            name:
                              description: The kernel parameter.
                              type: string
                            value:
                              description: Its value.
                              type: string
                          required:
                          - name
                          - value
                          type: object
                        type: array
                      windowsOptions:
                        description: Settings for Windows nodes.
                        properties:
                          gmsaCredentialSpec:
                            description: Applies to Windows nodes only.
                            type: string
                          gmsaCredentialSpecName:
                            description: Applies to Windows nodes only.
                            type: string
                          hostProcess:
                            description: Applies to Windows nodes only.
                            type: boolean
                          runAsUserName:
                            description: Applies to Windows nodes only.
                            type: string
                        type: object
                    type: object
                  priorityClassName:
                    description: The pods' PriorityClass; `system-node-critical` when unset.
                    type: string
                  rollingUpdate:
                    description: The pace of the `RollingUpdate` strategy.
                    properties:
                      maxUnavailable:
                        description: "How many of a DaemonSet's pods may be down at once: a number such as `\"1\"`, or a share such as `\"10%\"`."
                        type: string
                    type: object
                  tolerations:
                    description: The taints that the pods tolerate, in place of `nvidia.com/gpu:NoSchedule`.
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
                  updateStrategy:
                    default: RollingUpdate
                    description: Whether a change replaces pods by itself, or only when they are deleted. The driver follows its upgrade policy instead.
                    enum:
                    - RollingUpdate
                    - OnDelete
                    type: string
                type: object
              dcgm:
                description: A DCGM host engine of its own, in place of the one inside the exporter. On unless disabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  hostPort:
                    description: "Has no effect: the engine is reached through its Service."
                    format: int32
                    type: integer
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              dcgmExporter:
                description: The exporter of GPU metrics. On unless disabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  annotations:
                    additionalProperties:
                      type: string
                    description: Annotations for the exporter's pods.
                    type: object
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  config:
                    description: A ConfigMap whose key `dcgm-metrics.csv` lists the metrics to export.
                    properties:
                      name:
                        description: Name of a ConfigMap in the operator's namespace.
                        type: string
                    type: object
                  enablePodLabels:
                    description: Adds the labels of the pod that uses a GPU to its metrics. The exporter may then read all pods.
                    type: boolean
                  enablePodUID:
                    description: Adds the UID of the pod that uses a GPU to its metrics. The exporter may then read all pods.
                    type: boolean
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  hostPID:
                    description: Runs the pods in their node's process namespace.
                    type: boolean
                  hpcJobMapping:
                    description: Adds the HPC job that uses a GPU to its metrics.
                    properties:
                      directory:
                        description: The directory on each node where the job scheduler lists each GPU's jobs; `/var/lib/dcgm-exporter/job-mapping` when unset.
                        type: string
                      enabled:
                        description: Turns the mapping on.
                        type: boolean
                    type: object
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  podLabelAllowlistRegex:
                    description: Patterns for the pod labels to add; all of them when empty.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  service:
                    description: The Service in front of the exporter.
                    properties:
                      internalTrafficPolicy:
                        description: "`Local` keeps a request on the node that it came from; `Cluster` when unset."
                        type: string
                      type:
                        description: The Service's type; `ClusterIP` when unset.
                        type: string
                    type: object
                  serviceMonitor:
                    description: How Prometheus scrapes the exporter. Off unless enabled.
                    properties:
                      additionalLabels:
                        additionalProperties:
                          type: string
                        description: Labels for the ServiceMonitor, by which a Prometheus selects it.
                        type: object
                      enabled:
                        description: Whether the ServiceMonitor is created. It appears once the Prometheus Operator's CRD does.
                        type: boolean
                      honorLabels:
                        description: Keeps a metric's own label where it collides with one of the target's.
                        type: boolean
                      interval:
                        description: Time between scrapes, such as `15s`.
                        type: string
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
                      scrapeTimeout:
                        description: How long one scrape may take, such as `10s`.
                        type: string
                    type: object
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              devicePlugin:
                description: The device plugin, which offers GPUs to the scheduler, and its MPS daemon. On unless disabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  config:
                    description: Configuration files for the plugin, such as those that share a GPU between pods.
                    properties:
                      default:
                        description: The key for nodes that do not have that label.
                        type: string
                      name:
                        description: A ConfigMap with one configuration in each key. A node picks one with the label `nvidia.com/device-plugin.config`.
                        type: string
                    type: object
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  mps:
                    description: Sharing through CUDA's Multi-Process Service.
                    properties:
                      root:
                        default: /run/nvidia/mps
                        description: The directory on each node for the MPS daemon's pipes and shared memory.
                        type: string
                    type: object
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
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
                description: The DRA driver of the pools whose `allocation` is `DRA`.
                properties:
                  computeDomains:
                    description: The allocation of memory that GPUs share over NVLink between nodes.
                    properties:
                      controller:
                        description: The controller of compute domains.
                        properties:
                          env:
                            description: Environment variables for the container. They win over the operator's own.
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
                          resources:
                            description: CPU and memory for the container.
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
                      enabled:
                        default: true
                        description: Whether ComputeDomain resources are served.
                        type: boolean
                      kubeletPlugin:
                        description: The container that serves compute domains on each node.
                        properties:
                          env:
                            description: Environment variables for the container. They win over the operator's own.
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
                          healthcheck:
                            description: The gRPC service that the container's probes ask.
                            properties:
                              enabled:
                                default: true
                                description: Whether the service runs and is probed.
                                type: boolean
                              port:
                                description: Its port; 51516 for GPUs and 51515 for compute domains when unset.
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                            type: object
                          resources:
                            description: CPU and memory for the container.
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
                    type: object
                  featureGates:
                    additionalProperties:
                      type: boolean
                    description: The driver's feature gates, such as `MPSSupport`.
                    type: object
                  gpus:
                    description: The allocation of GPUs and MIG partitions.
                    properties:
                      kubeletPlugin:
                        description: The container that offers the GPUs on each node.
                        properties:
                          env:
                            description: Environment variables for the container. They win over the operator's own.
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
                          healthcheck:
                            description: The gRPC service that the container's probes ask.
                            properties:
                              enabled:
                                default: true
                                description: Whether the service runs and is probed.
                                type: boolean
                              port:
                                description: Its port; 51516 for GPUs and 51515 for compute domains when unset.
                                format: int32
                                maximum: 65535
                                minimum: 1
                                type: integer
                            type: object
                          resources:
                            description: CPU and memory for the container.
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
                    type: object
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              driver:
                description: The kernel driver, installed by a container. On unless disabled.
                properties:
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  certConfig:
                    description: A ConfigMap of certificates to trust while packages are fetched.
                    properties:
                      name:
                        description: Name of a ConfigMap in the operator's namespace.
                        type: string
                    type: object
                  enabled:
                    description: Whether the operator installs a driver. Turn it off where the node image has one.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  kernelModuleConfig:
                    description: A ConfigMap of kernel module parameters, with keys such as `nvidia.conf`.
                    properties:
                      name:
                        description: Name of a ConfigMap in the operator's namespace.
                        type: string
                    type: object
                  kernelModuleType:
                    default: auto
                    description: Which kernel modules to load. `auto` lets the installer choose for the GPU and the driver branch.
                    enum:
                    - auto
                    - open
                    - proprietary
                    type: string
                  licensingConfig:
                    description: The licence of a vGPU guest driver.
                    properties:
                      configMapName:
                        description: A ConfigMap to use in place of the Secret.
                        type: string
                      nlsEnabled:
                        description: Also mounts the key `client_configuration_token.tok`, for the NVIDIA License System. When unset it is on in an NVIDIADriver, and off in a ClusterPolicy.
                        type: boolean
                      secretName:
                        description: A Secret with the key `gridd.conf`. It wins over a ConfigMap.
                        type: string
                    type: object
                  livenessProbe:
                    description: Repeats that check while the driver runs, and restarts its container on failure, without evicting anything.
                    properties:
                      failureThreshold:
                        description: How many checks in a row may fail.
                        format: int32
                        minimum: 1
                        type: integer
                      initialDelaySeconds:
                        description: Seconds from the container's start to the first check.
                        format: int32
                        type: integer
                      periodSeconds:
                        description: Seconds between checks.
                        format: int32
                        minimum: 1
                        type: integer
                      successThreshold:
                        description: How many checks in a row must pass.
                        format: int32
                        minimum: 1
                        type: integer
                      timeoutSeconds:
                        description: Seconds that one check may take.
                        format: int32
                        minimum: 1
                        type: integer
                    type: object
                  manager:
                    description: The init container that unloads the driver that was there before.
                    properties:
                      env:
                        description: Environment variables for the init container.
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
                        description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                        type: string
                      imagePullPolicy:
                        description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                        type: string
                      imagePullSecrets:
                        description: Names of Secrets in the operator's namespace with credentials for the registry.
                        items:
                          type: string
                        type: array
                      repository:
                        description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                        type: string
                      version:
                        description: The image's tag, or a digest that starts with `sha256:`.
                        type: string
                    type: object
                  rdma:
                    description: GPUDirect RDMA through the `nvidia_peermem` module.
                    properties:
                      enabled:
                        description: Loads the module.
                        type: boolean
                      useHostMofed:
                        description: Builds against the MOFED installed on the node, instead of waiting for the Network Operator's.
                        type: boolean
                    type: object
                  readinessProbe:
                    description: Repeats that check while the driver runs, and marks its pod unready on failure.
                    properties:
                      failureThreshold:
                        description: How many checks in a row may fail.
                        format: int32
                        minimum: 1
                        type: integer
                      initialDelaySeconds:
                        description: Seconds from the container's start to the first check.
                        format: int32
                        type: integer
                      periodSeconds:
                        description: Seconds between checks.
                        format: int32
                        minimum: 1
                        type: integer
                      successThreshold:
                        description: How many checks in a row must pass.
                        format: int32
                        minimum: 1
                        type: integer
                      timeoutSeconds:
                        description: Seconds that one check may take.
                        format: int32
                        minimum: 1
                        type: integer
                    type: object
                  repoConfig:
                    description: Package repositories to use instead of the public ones.
                    properties:
                      configMapName:
                        description: A ConfigMap with a repository file in each key.
                        type: string
                    type: object
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  secretEnv:
                    description: A Secret whose keys become environment variables of the containers that build modules.
                    type: string
                  startupProbe:
                    description: Timing of the check that the driver has loaded. Unless it differs from the chart's defaults, the check passes as soon as the driver has finished, with no initial delay.
                    properties:
                      failureThreshold:
                        description: How many checks in a row may fail.
                        format: int32
                        minimum: 1
                        type: integer
                      initialDelaySeconds:
                        description: Seconds from the container's start to the first check.
                        format: int32
                        type: integer
                      periodSeconds:
                        description: Seconds between checks.
                        format: int32
                        minimum: 1
                        type: integer
                      successThreshold:
                        description: How many checks in a row must pass.
                        format: int32
                        minimum: 1
                        type: integer
                      timeoutSeconds:
                        description: Seconds that one check may take.
                        format: int32
                        minimum: 1
                        type: integer
                    type: object
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                    description: How running drivers are replaced.
                    properties:
                      autoRollback:
                        description: Takes the nodes that have a failed driver back to the last proven one. The spec stays as it is.
                        type: boolean
                      autoUpgrade:
                        default: false
                        description: Replaces outdated drivers, node by node. When off, a driver is replaced only when you delete its pod.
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
                      drain:
                        description: The eviction of all pods, tried when that of the GPU pods fails.
                        properties:
                          deleteEmptyDir:
                            default: false
                            description: Also evicts pods with an emptyDir volume, whose data is lost.
                            type: boolean
                          enable:
                            default: false
                            description: Drains the node instead of failing its upgrade.
                            type: boolean
                          force:
                            default: false
                            description: Also evicts pods that no controller would create again.
                            type: boolean
                          podSelector:
                            description: A label selector for the pods to evict. Empty selects all.
                            type: string
                          timeoutSeconds:
                            default: 300
                            description: Seconds that the pods may take to go; 0 waits for as long as it takes.
                            format: int64
                            minimum: 0
                            type: integer
                        type: object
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
                      maxUnavailable:
                        default: 25%
                        description: "How many nodes may be cordoned or not ready, for any reason: a number, or a share that is rounded up."
                        x-kubernetes-int-or-string: true
                      paused:
                        description: Starts no further node, and uncordons those whose work has not begun.
                        type: boolean
                      podDeletion:
                        description: The eviction of pods that use GPUs.
                        properties:
                          deleteEmptyDir:
                            default: false
                            description: Also evicts pods with an emptyDir volume, whose data is lost.
                            type: boolean
                          force:
                            default: false
                            description: Also evicts pods that no controller would create again.
                            type: boolean
                          podSelector:
                            description: A label selector for pods that use a GPU without requesting one. They are evicted like those that do.
                            type: string
                          timeoutSeconds:
                            default: 300
                            description: Seconds that the pods may take to go; 0 waits for as long as it takes.
                            format: int64
                            minimum: 0
                            type: integer
                        type: object
                      waitForCompletion:
                        description: Jobs that may finish before anything is evicted.
                        properties:
                          podSelector:
                            description: A label selector for the pods to wait for, such as `app=train`. Empty waits for none.
                            type: string
                          timeoutSeconds:
                            default: 0
                            description: Seconds to wait before going on; 0 waits for as long as it takes.
                            format: int64
                            minimum: 0
                            type: integer
                        type: object
                    type: object
                  useNvidiaDriverCRD:
                    description: Takes the drivers from NVIDIADriver resources instead of this block.
                    type: boolean
                  useOpenKernelModules:
                    description: "Has no effect: `kernelModuleType` decides."
                    type: boolean
                  usePrecompiled:
                    description: Uses images built for each kernel instead of compiling on the node. `version` is then a branch, such as `580`.
                    type: boolean
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                  virtualTopology:
                    description: The virtual topology of a vGPU guest.
                    properties:
                      config:
                        description: A ConfigMap with the key `nvidia-topologyd.conf`.
                        type: string
                    type: object
                type: object
              gdrcopy:
                description: "GDRCopy: the `gdrdrv` module, loaded beside the driver."
                properties:
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Loads the module. It cannot be combined with precompiled drivers.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              gds:
                description: "GPUDirect Storage: the `nvidia_fs` module, loaded beside the driver."
                properties:
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Loads the module. It cannot be combined with precompiled drivers.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              gfd:
                description: GPU feature discovery, which labels nodes with their GPUs' properties. On unless disabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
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
              hostPaths:
                description: Where things are on the nodes.
                properties:
                  driverInstallDir:
                    description: The directory in which the driver's files are found; `/run/nvidia/driver` when unset.
                    type: string
                  kubeletRootDir:
                    default: /var/lib/kubelet
                    description: The kubelet's `--root-dir`, where the exporter learns which pod has which GPU.
                    type: string
                  rootFS:
                    description: The directory that holds the node's root file system; `/` when unset.
                    type: string
                type: object
              kataManager:
                description: "Has no effect: NVIDIA has retired the Kata manager."
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  config:
                    description: The Kata runtimes to install.
                    properties:
                      artifactsDir:
                        default: /opt/nvidia-gpu-operator/artifacts/runtimeclasses
                        description: The directory on each node for the runtimes' files.
                        type: string
                      runtimeClasses:
                        description: One entry for each runtime.
                        items:
                          properties:
                            artifacts:
                              description: Where the guest kernel and image come from.
                              properties:
                                pullSecret:
                                  description: A Secret with credentials for its registry.
                                  type: string
                                url:
                                  description: The OCI artifact's reference.
                                  type: string
                              required:
                              - url
                              type: object
                            name:
                              description: The RuntimeClass's name.
                              type: string
                            nodeSelector:
                              additionalProperties:
                                type: string
                              description: Labels of the nodes that have the runtime.
                              type: object
                          required:
                          - name
                          - artifacts
                          type: object
                        type: array
                    type: object
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              kataSandboxDevicePlugin:
                description: The device plugin for Kata Containers. Off unless enabled, in the sandbox mode `kata`.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              mig:
                description: How MIG partitions are offered to pods.
                properties:
                  strategy:
                    description: "`single` offers partitions as `nvidia.com/gpu`, `mixed` as `nvidia.com/mig-<profile>`, and `none` ignores them."
                    enum:
                    - none
                    - single
                    - mixed
                    type: string
                type: object
              migManager:
                description: The MIG manager, which partitions GPUs as a node's `nvidia.com/mig.config` label asks. On unless disabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  config:
                    description: The MIG layouts that nodes can ask for. Without a ConfigMap each node generates them from its hardware.
                    properties:
                      default:
                        default: all-disabled
                        description: The layout for MIG-capable nodes that have no `nvidia.com/mig.config` label. Empty leaves them as they are.
                        enum:
                        - all-disabled
                        - ""
                        type: string
                      mergeWithGenerated:
                        description: Offers the profiles that each node generates from its hardware too. One in the ConfigMap wins over its namesake.
                        type: boolean
                      name:
                        description: A ConfigMap whose key `config.yaml` holds the layouts.
                        type: string
                      pools:
                        description: Profiles for MIG-capable nodes that have no `nvidia.com/mig.config` label. The first match counts, then `default`.
                        items:
                          properties:
                            nodeSelector:
                              additionalProperties:
                                type: string
                              description: The labels that a node must have. Empty selects every MIG-capable node.
                              type: object
                            profile:
                              description: The value that its `nvidia.com/mig.config` label gets.
                              type: string
                          required:
                          - profile
                          type: object
                        type: array
                    type: object
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  gpuClientsConfig:
                    description: A ConfigMap whose key `clients.yaml` lists the host's services to stop while GPUs are partitioned.
                    properties:
                      name:
                        description: Name of a ConfigMap in the operator's namespace.
                        type: string
                    type: object
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              nodePools:
                description: Settings for some of the nodes. The first pool that selects a node is merged over this policy for it.
                items:
                  properties:
                    allocation:
                      description: What hands its GPUs to pods. A node changes over once it is empty, and keeps its driver.
                      enum:
                      - DevicePlugin
                      - DRA
                      type: string
                    dcgm:
                      description: Merged over `spec.dcgm`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        args:
                          items:
                            type: string
                          type: array
                        enabled:
                          type: boolean
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        hostNetwork:
                          type: boolean
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        version:
                          type: string
                      type: object
                    dcgmExporter:
                      description: Merged over `spec.dcgmExporter`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        annotations:
                          additionalProperties:
                            type: string
                          type: object
                        args:
                          items:
                            type: string
                          type: array
                        config:
                          properties:
                            name:
                              type: string
                          type: object
                        enablePodLabels:
                          type: boolean
                        enablePodUID:
                          type: boolean
                        enabled:
                          type: boolean
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        hostNetwork:
                          type: boolean
                        hostPID:
                          type: boolean
                        hpcJobMapping:
                          properties:
                            directory:
                              type: string
                            enabled:
                              type: boolean
                          type: object
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        podLabelAllowlistRegex:
                          items:
                            type: string
                          type: array
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        version:
                          type: string
                      type: object
                    devicePlugin:
                      description: Merged over `spec.devicePlugin`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        args:
                          items:
                            type: string
                          type: array
                        config:
                          properties:
                            default:
                              type: string
                            name:
                              type: string
                          type: object
                        enabled:
                          type: boolean
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        hostNetwork:
                          type: boolean
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        mps:
                          properties:
                            root:
                              type: string
                          type: object
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        version:
                          type: string
                      type: object
                    driver:
                      description: Whether the operator installs a driver. The driver's other settings are the policy's, or an NVIDIADriver's.
                      properties:
                        enabled:
                          description: False for nodes that bring their own driver. Unset, the policy decides.
                          type: boolean
                      type: object
                    expect:
                      description: What each of its nodes has at least.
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
                    gfd:
                      description: Merged over `spec.gfd`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        args:
                          items:
                            type: string
                          type: array
                        enabled:
                          type: boolean
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        hostNetwork:
                          type: boolean
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        version:
                          type: string
                      type: object
                    mig:
                      description: Merged over `spec.mig`, whose fields it has. A list replaces the policy's.
                      properties:
                        strategy:
                          enum:
                          - none
                          - single
                          - mixed
                          type: string
                      type: object
                    migManager:
                      description: Merged over `spec.migManager`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        args:
                          items:
                            type: string
                          type: array
                        config:
                          properties:
                            default:
                              enum:
                              - all-disabled
                              - ""
                              type: string
                            mergeWithGenerated:
                              type: boolean
                            name:
                              type: string
                            pools:
                              items:
                                properties:
                                  nodeSelector:
                                    additionalProperties:
                                      type: string
                                    type: object
                                  profile:
                                    type: string
                                required:
                                - profile
                                type: object
                              type: array
                          type: object
                        enabled:
                          type: boolean
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        gpuClientsConfig:
                          properties:
                            name:
                              type: string
                          type: object
                        hostNetwork:
                          type: boolean
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        version:
                          type: string
                      type: object
                    migProfile:
                      description: The MIG profile of its MIG-capable nodes. Each takes a change once its GPUs are free.
                      type: string
                    name:
                      description: "Its nodes get it as their label `gpu-operator/pool`: up to 40 lower-case letters, digits and hyphens."
                      maxLength: 253
                      type: string
                    nodeSelector:
                      additionalProperties:
                        nullable: true
                        type: string
                      description: The labels that a node must have. Empty selects every GPU node that no earlier pool does.
                      nullable: true
                      type: object
                    powerLimitWatts:
                      description: The most power that each of its GPUs may draw.
                      format: uint32
                      maximum: 10000
                      minimum: 1
                      type: integer
                    toolkit:
                      description: Merged over `spec.toolkit`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        args:
                          items:
                            type: string
                          type: array
                        distribution:
                          enum:
                          - k3s
                          - rke2
                          - k0s
                          - microk8s
                          type: string
                        enabled:
                          type: boolean
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        hostNetwork:
                          type: boolean
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        installDir:
                          type: string
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        version:
                          type: string
                      type: object
                    validator:
                      description: Merged over `spec.validator`, whose fields it has. A list replaces the policy's.
                      properties:
                        affinity:
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                        args:
                          items:
                            type: string
                          type: array
                        cuda:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                        driver:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                        env:
                          items:
                            properties:
                              name:
                                type: string
                              value:
                                type: string
                              valueFrom:
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            required:
                            - name
                            type: object
                          type: array
                        extraVolumeMounts:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        extraVolumes:
                          items:
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          type: array
                        hostNetwork:
                          type: boolean
                        image:
                          type: string
                        imagePullPolicy:
                          type: string
                        imagePullSecrets:
                          items:
                            type: string
                          type: array
                        plugin:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                        repository:
                          type: string
                        resources:
                          properties:
                            limits:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                            requests:
                              additionalProperties:
                                x-kubernetes-int-or-string: true
                              type: object
                          type: object
                        tolerations:
                          items:
                            properties:
                              effect:
                                type: string
                              key:
                                type: string
                              operator:
                                type: string
                              tolerationSeconds:
                                format: int64
                                type: integer
                              value:
                                type: string
                            type: object
                          type: array
                        toolkit:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                        version:
                          type: string
                        vfioPCI:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                        vgpuDevices:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                        vgpuManager:
                          properties:
                            env:
                              items:
                                properties:
                                  name:
                                    type: string
                                  value:
                                    type: string
                                  valueFrom:
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                required:
                                - name
                                type: object
                              type: array
                          type: object
                      type: object
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
                x-kubernetes-validations:
                - message: "a pool's nodeSelector would be empty, and so select every node; check its spelling, or if that is meant, select on kubernetes.io/os: linux"
                  rule: self.all(pool, (has(pool.nodeSelector) && size(pool.nodeSelector) > 0) || !oldSelf.exists(old, old.name == pool.name && (has(old.nodeSelector) && size(old.nodeSelector) > 0)))
              nodeStatusExporter:
                description: The exporter of each node's validation results. Off unless enabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              operator:
                description: Settings of the operator itself.
                properties:
                  annotations:
                    additionalProperties:
                      type: string
                    description: "Has no effect: the chart's `operator.annotations` annotates the operator's pod."
                    type: object
                  defaultRuntime:
                    description: "Has no effect: the runtime is read from the nodes."
                    type: string
                  initContainer:
                    description: "Has no effect: init containers run the validator's image."
                    properties:
                      image:
                        description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                        type: string
                      imagePullPolicy:
                        description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                        type: string
                      imagePullSecrets:
                        description: Names of Secrets in the operator's namespace with credentials for the registry.
                        items:
                          type: string
                        type: array
                      repository:
                        description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                        type: string
                      version:
                        description: The image's tag, or a digest that starts with `sha256:`.
                        type: string
                    type: object
                  labels:
                    additionalProperties:
                      type: string
                    description: "Has no effect: the chart's `operator.labels` labels the operator's pod."
                    type: object
                  metrics:
                    description: The operator's own metrics.
                    properties:
                      serviceMonitor:
                        description: How Prometheus scrapes the operator. On unless disabled.
                        properties:
                          additionalLabels:
                            additionalProperties:
                              type: string
                            description: Labels for the ServiceMonitor, by which a Prometheus selects it.
                            type: object
                          enabled:
                            description: Whether the ServiceMonitor is created. It appears once the Prometheus Operator's CRD does.
                            type: boolean
                          honorLabels:
                            description: Keeps a metric's own label where it collides with one of the target's.
                            type: boolean
                          interval:
                            description: Time between scrapes, such as `15s`.
                            type: string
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
                          scrapeTimeout:
                            description: How long one scrape may take, such as `10s`.
                            type: string
                        type: object
                    type: object
                  runtimeClass:
                    default: nvidia
                    description: Name and handler of the RuntimeClass that gives containers their GPUs.
                    type: string
                  use_ocp_driver_toolkit:
                    description: On OpenShift, builds the policy's drivers with the Driver Toolkit. On unless disabled.
                    type: boolean
                type: object
              psa:
                description: Labels the operator's namespace so that Pod Security Admission allows privileged pods.
                properties:
                  enabled:
                    description: Turns the feature on.
                    type: boolean
                type: object
              psp:
                description: "Has no effect: Kubernetes has removed PodSecurityPolicy."
                properties:
                  enabled:
                    description: Turns the feature on.
                    type: boolean
                type: object
              readinessGate:
                description: Keeps workloads off a new node until its GPUs work.
                properties:
                  taintKey:
                    description: A taint that nodes start with. Operands tolerate it, and it is lifted once the node is validated and partitioned, and offers GPUs.
                    type: string
                type: object
              registry:
                description: Where every image is pulled from.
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
              sandboxDevicePlugin:
                description: The device plugin for KubeVirt. Off unless enabled, in the sandbox mode `kubevirt`.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              sandboxWorkloads:
                description: Lets nodes give their GPUs to virtual machines.
                properties:
                  defaultWorkload:
                    default: container
                    description: The kind of workload on nodes without that label.
                    enum:
                    - container
                    - vm-passthrough
                    - vm-vgpu
                    type: string
                  enabled:
                    description: Lets each node choose its kind of workload with the label `nvidia.com/gpu.workload.config`.
                    type: boolean
                  mode:
                    default: kubevirt
                    description: What runs the virtual machines.
                    enum:
                    - kubevirt
                    - kata
                    type: string
                type: object
              toolkit:
                description: The container toolkit, which lets the container runtime hand GPUs to containers. On unless disabled.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  distribution:
                    description: Whose containerd paths to use on nodes that do not show their distribution. Paths in `env` win.
                    enum:
                    - k3s
                    - rke2
                    - k0s
                    - microk8s
                    type: string
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  installDir:
                    default: /usr/local/nvidia
                    description: The directory on each node that the toolkit is installed in.
                    type: string
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              validator:
                description: The validator, which proves each node's stack. Its image also holds the other components' start-up gates.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  cuda:
                    description: The check that a CUDA program runs.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                  driver:
                    description: The check that the driver works.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  plugin:
                    description: The check that the node offers GPUs.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  toolkit:
                    description: The check that containers get their GPUs.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                  vfioPCI:
                    description: The check that GPUs are bound to `vfio-pci`.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                  vgpuDevices:
                    description: The check that vGPU devices exist.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                  vgpuManager:
                    description: The check that the vGPU manager works.
                    properties:
                      env:
                        description: Environment variables for the check's container.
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
                    type: object
                type: object
              vfioManager:
                description: The component that binds GPUs to `vfio-pci`. Off unless enabled, with `sandboxWorkloads`.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  driverManager:
                    description: The init container that clears the way for the component.
                    properties:
                      env:
                        description: Environment variables for the init container.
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
                        description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                        type: string
                      imagePullPolicy:
                        description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                        type: string
                      imagePullSecrets:
                        description: Names of Secrets in the operator's namespace with credentials for the registry.
                        items:
                          type: string
                        type: array
                      repository:
                        description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                        type: string
                      version:
                        description: The image's tag, or a digest that starts with `sha256:`.
                        type: string
                    type: object
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              vgpuDeviceManager:
                description: The component that creates vGPU devices. Off unless enabled, with `sandboxWorkloads`.
                properties:
                  affinity:
                    description: The pods' affinity, as in a pod.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  config:
                    description: The vGPU layouts that nodes can ask for.
                    properties:
                      default:
                        default: default
                        description: The layout for nodes that have no `nvidia.com/vgpu.config` label.
                        type: string
                      name:
                        description: A ConfigMap whose key `config.yaml` holds the layouts, in place of the built-in ones.
                        type: string
                    type: object
                  enabled:
                    description: Whether the component runs. Turning it off removes its objects.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
              vgpuManager:
                description: The host driver for vGPU. Off unless enabled, with `sandboxWorkloads`.
                properties:
                  args:
                    description: Arguments that replace those of the main container.
                    items:
                      type: string
                    type: array
                  driverManager:
                    description: The init container that unloads the driver that was there before.
                    properties:
                      env:
                        description: Environment variables for the init container.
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
                        description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                        type: string
                      imagePullPolicy:
                        description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                        type: string
                      imagePullSecrets:
                        description: Names of Secrets in the operator's namespace with credentials for the registry.
                        items:
                          type: string
                        type: array
                      repository:
                        description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                        type: string
                      version:
                        description: The image's tag, or a digest that starts with `sha256:`.
                        type: string
                    type: object
                  enabled:
                    description: Whether the driver is installed. It is replaced and removed as `driver.upgradePolicy` says.
                    type: boolean
                  env:
                    description: Environment variables for the main container. They win over the operator's own.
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
                  extraVolumeMounts:
                    description: Where the main container mounts them.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  extraVolumes:
                    description: Further volumes, as in a pod.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                  hostNetwork:
                    description: Runs the pods in their node's network namespace.
                    type: boolean
                  image:
                    description: The image's name in the repository. With no repository and no version it may be a whole image reference.
                    type: string
                  imagePullPolicy:
                    description: "`IfNotPresent` (used when unset), `Always` or `Never`."
                    type: string
                  imagePullSecrets:
                    description: Names of Secrets in the operator's namespace with credentials for the registry.
                    items:
                      type: string
                    type: array
                  kernelModuleConfig:
                    description: A ConfigMap of kernel module parameters, a key for each module.
                    properties:
                      name:
                        description: Name of a ConfigMap in the operator's namespace.
                        type: string
                    type: object
                  repository:
                    description: Registry and path that hold the image, such as `nvcr.io/nvidia`.
                    type: string
                  resources:
                    description: CPU and memory for each of the component's containers.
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
                  tolerations:
                    description: Taints that the pods tolerate besides those in `daemonsets`.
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
                  version:
                    description: The image's tag, or a digest that starts with `sha256:`.
                    type: string
                type: object
            required:
            - daemonsets
            - dcgm
            - dcgmExporter
            - devicePlugin
            - driver
            - gfd
            - nodeStatusExporter
            - operator
            - toolkit
            type: object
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
              namespace:
                description: The namespace that the components run in.
                type: string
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
            required:
            - state
            type: object
        required:
        - spec
        type: object
    served: true
    storage: true
    subresources:
      status: {}

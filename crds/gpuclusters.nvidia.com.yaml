# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: gpuclusters.nvidia.com
spec:
  group: nvidia.com
  names:
    kind: GPUCluster
    plural: gpuclusters
    shortNames:
    - gc
    singular: gpucluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.draDriver.version
      name: Driver
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Offers a cluster's NVIDIA GPUs through Dynamic Resource Allocation, in place of a ClusterPolicy.
        properties:
          spec:
            description: The software that the GPU nodes should run.
            properties:
              daemonsets:
                description: Settings for the components' pods.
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
                description: A DCGM host engine of its own, in place of the one inside the exporter. Off unless enabled.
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
                description: The exporter of GPU metrics. With this block it is on unless disabled.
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
                description: The DRA driver, which offers GPUs to the scheduler and prepares them for containers.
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
                    description: The kubelet's `--root-dir`, where plugins register.
                    type: string
                type: object
              nodePools:
                description: Groups of nodes with settings of their own. A node is in the first that selects it.
                items:
                  properties:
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
                  required:
                  - name
                  type: object
                maxItems: 100
                type: array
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
            required:
            - draDriver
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
        x-kubernetes-validations:
        - message: "a cluster has one GPUCluster: set metadata.name to gpu-cluster"
          rule: self.metadata.name == 'gpu-cluster'
    served: true
    storage: true
    subresources:
      status: {}

# Generated from src/api by `UPDATE_CRDS=1 cargo test --lib schema`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nvidiadrivers.nvidia.com
spec:
  group: nvidia.com
  names:
    kind: NVIDIADriver
    plural: nvidiadrivers
    shortNames:
    - nvd
    - nvdriver
    - nvdrivers
    singular: nvidiadriver
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.state
      name: Status
      type: string
    - jsonPath: .spec.default
      name: Default
      type: boolean
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .spec.version
      name: Driver
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A driver for some of the GPU nodes. It counts when the ClusterPolicy sets `driver.useNvidiaDriverCRD`.
        properties:
          spec:
            description: One driver for a set of nodes.
            properties:
              annotations:
                additionalProperties:
                  type: string
                description: Annotations for the DaemonSets and their pods.
                type: object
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
              default:
                default: false
                description: Takes every GPU node that no other NVIDIADriver selects. Only one may be the default.
                type: boolean
              driverType:
                default: gpu
                description: The data-centre driver, the vGPU guest driver, or the vGPU host driver.
                enum:
                - gpu
                - vgpu
                - vgpu-host-manager
                type: string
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
              hostNetwork:
                description: Runs the pods in their node's network namespace.
                type: boolean
              image:
                default: nvcr.io/nvidia/driver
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
              labels:
                additionalProperties:
                  type: string
                description: Labels for the DaemonSets and their pods. `app` and `app.kubernetes.io/*` are left out.
                type: object
              licensingConfig:
                description: The licence of a vGPU guest driver.
                properties:
                  name:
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
              nodeAffinity:
                description: "Has no effect: `nodeSelector` chooses the nodes."
                properties:
                  preferredDuringSchedulingIgnoredDuringExecution:
                    description: Nodes to favour.
                    items:
                      properties:
                        preference:
                          description: What a favoured node meets.
                          properties:
                            matchExpressions:
                              description: Tests of a node's labels.
                              items:
                                properties:
                                  key:
                                    description: The label or field to test.
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`."
                                    type: string
                                  values:
                                    description: What it is compared with.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchFields:
                              description: Tests of a node's fields.
                              items:
                                properties:
                                  key:
                                    description: The label or field to test.
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`."
                                    type: string
                                  values:
                                    description: What it is compared with.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        weight:
                          description: How much the preference counts, from 1 to 100.
                          format: int32
                          type: integer
                      required:
                      - preference
                      - weight
                      type: object
                    type: array
                  requiredDuringSchedulingIgnoredDuringExecution:
                    description: Nodes to keep to.
                    properties:
                      nodeSelectorTerms:
                        description: Alternatives, of which a node must meet one.
                        items:
                          properties:
                            matchExpressions:
                              description: Tests of a node's labels.
                              items:
                                properties:
                                  key:
                                    description: The label or field to test.
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`."
                                    type: string
                                  values:
                                    description: What it is compared with.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchFields:
                              description: Tests of a node's fields.
                              items:
                                properties:
                                  key:
                                    description: The label or field to test.
                                    type: string
                                  operator:
                                    description: "`In`, `NotIn`, `Exists`, `DoesNotExist`, `Gt` or `Lt`."
                                    type: string
                                  values:
                                    description: What it is compared with.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                          type: object
                        type: array
                    required:
                    - nodeSelectorTerms
                    type: object
                type: object
              nodeSelector:
                additionalProperties:
                  nullable: true
                  type: string
                description: Labels that a GPU node must have to get this driver. Empty selects all GPU nodes.
                nullable: true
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
                description: A ConfigMap of package repository files to use instead of the public ones.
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
                description: The taints that the pods tolerate, besides `nvidia.com/gpu:NoSchedule`.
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
                    default: true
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
              useOpenKernelModules:
                description: "Has no effect: `kernelModuleType` decides."
                type: boolean
              usePrecompiled:
                description: Uses images built for each kernel instead of compiling on the node. `version` is then a branch, such as `580`.
                type: boolean
              version:
                description: The image's tag, or a digest that starts with `sha256:`.
                type: string
              virtualTopologyConfig:
                description: A ConfigMap whose key `nvidia-topologyd.conf` holds a vGPU guest's topology.
                properties:
                  name:
                    description: Name of a ConfigMap in the operator's namespace.
                    type: string
                type: object
            type: object
            x-kubernetes-validations:
            - message: spec.nodeSelector would be empty, and so select every node; check its spelling, or if that is meant, set spec.default
              rule: (has(self.nodeSelector) && size(self.nodeSelector) > 0) || !(has(oldSelf.nodeSelector) && size(oldSelf.nodeSelector) > 0) || (has(self.default) && self.default)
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

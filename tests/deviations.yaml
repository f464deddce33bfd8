# Where what we deploy differs on purpose from what NVIDIA's GPU Operator v26.7.0 and AMD's v1.5.1 deploy.

- fact: DaemonSet/nvidia-*driver-* nodeSelector[gpu-operator/driver-variant]
  why: >-
    A driver pod selects its node by a label that the operator moves only inside an upgrade. Each operating system and
    kernel gets its own image, and no relabelling takes a driver from under a job.
- fact: DaemonSet/nvidia-driver-daemonset-* nodeSelector[feature.node.kubernetes.io/kernel-version.full]
  why: The variant label stands for it. Selecting on it would delete the driver whenever NFD's labels blink.
- fact: DaemonSet/nvidia-*-driver-*@*@* exists
  why: &kernel >-
    The check names a precompiled pool's DaemonSet after NFD's kernel label in its node selector, where we have the
    variant label, so it sees one missing and one extra. The real names are equal.
- fact: DaemonSet/nvidia-gpu-driver-*@default exists
  cases: [pools/precompiled]
  why: *kernel
- fact: DaemonSet/nvidia-*-driver-*@* container[nvidia-driver-ctr].livenessProbe*
  why: &probes An NVIDIADriver's liveness and readiness probes take effect. NVIDIA's operator accepts them and drops them.
- fact: DaemonSet/nvidia-*-driver-*@* container[nvidia-driver-ctr].readinessProbe*
  why: *probes
- fact: ConfigMap/default-mig-parted-config key[config.yaml].mig-configs[all-balanced]
  why: The A30's device filter is a list of one, like every other, instead of a string. The MIG manager takes both.
- fact: DaemonSet/nvidia-device-plugin-* *.mount[/mps]
  why: &mps The value devicePlugin.mps.root takes effect. NVIDIA's chart accepts it and drops it.
- fact: DaemonSet/nvidia-device-plugin-* *.mount[/dev/shm]
  why: *mps
- fact: DaemonSet/nvidia-device-plugin-daemonset *.env[MPS_ROOT]
  why: *mps
- fact: DaemonSet/nvidia-* securityContext
  why: &context The value daemonsets.podSecurityContext takes effect. NVIDIA's chart accepts it and drops it.
- fact: DaemonSet/gpu-feature-discovery securityContext
  why: *context
- fact: DaemonSet/nvidia-*-driver-sl*@* container[nvidia-driver-ctr].mount[/run/host/lib/modules]
  why: A precompiled SUSE driver gets the node's modules under an NVIDIADriver too, as it does under a ClusterPolicy.
- fact: Module/* selector
  why: >-
    The Module selects on a label that the operator takes off a node only after its GPU pods have gone. With the
    resource's own selector, KMM would unload the driver of a node that is relabelled or loses NFD's labels.
- fact: Module/* tolerations
  why: It tolerates every taint. Upstream KMM unloads the driver from a node with any other, such as a cordon's.
- fact: Node/* annotation[nvidia.com/gpu-driver-upgrade-enabled]
  cases: [sandbox/vgpu-host-pool, sandbox/kubevirt]
  why: The node's pool is upgraded automatically. Without it the driver manager lifts every cordon, an admin's too.
- fact: DaemonSet/*-dra-driver nodeSelector[feature.node.kubernetes.io/*]
  why: >-
    With a driver from KMM, the DRA driver selects on KMM's label alone. With the resource's selector it would leave a
    relabelled node before the pods with claims, which then could not end.
- fact: DaemonSet/* init[driver-init].env[SIM_ENABLE]
  why: Only AMD's own wait script reads it, in order to skip the wait in AMD's tests. It is empty in every installation.
- fact: DaemonSet/nvidia-vgpu-manager-daemonset* updateStrategy
  why: &vgpu >-
    The vGPU manager is a driver: an upgrade replaces it, after its virtual machines have left the node, and no other
    driver starts beside it.
- fact: DaemonSet/nvidia-vgpu-manager-daemonset* nodeSelector[gpu-operator/driver-variant]
  why: *vgpu
- fact: DaemonSet/nvidia-vgpu-manager-daemonset* affinity
  why: *vgpu
- fact: DaemonSet/nvidia-*-daemonset-* nodeSelector[feature.node.kubernetes.io/system-os_release.OSTREE_VERSION]
  why: The variant label stands for it, as for the kernel's.
- fact: SecurityContextConstraints/* annotation[kubernetes.io/description]
  why: It is text for people, in our own words.
- fact: ServiceAccount/nvidia-node-status-exporter may[namespace:security.openshift.io/*]
  why: It may use the constraints `privileged`, like every other operand, instead of any.
- fact: DaemonSet/nvidia-vgpu-host-manager-driver-* affinity
  why: It keeps apart from another pool's host driver too, so that a node which changes pools never has two.
- fact: SecurityContextConstraints/nvidia-vfio-manager exists
  why: NVIDIA's operator deletes it by accident whenever the CC manager, whose constraints have the same name, is off.
- fact: SecurityContextConstraints/nvidia-*sandbox-device-plugin allowed*
  why: They are those of every other operand. A privileged container has them anyway.
- fact: DaemonSet/nvidia-vfio-manager container[nvidia-vfio-manager].env[HOST_ROOT]
  why: It stays the path in the container when hostPaths.rootFS is set. NVIDIA's operator gives it the path on the node.
- fact: ServiceAccount/nvidia-gpu-feature-discovery may[namespace:nfd.k8s-sigs.io/nodefeatures*
  why: >-
    It may also delete NodeFeatures. Without that, the admission plugin OwnerReferencesPermissionEnforcement refuses the
    update with which a new pod takes over its node's NodeFeature, and the pod crashes for good.
- fact: DaemonSet/nvidia-vfio-manager updateStrategy
  why: &clients Its clients would notice a restart, so the operator deletes each pod itself, once the node's GPUs are free.
- fact: DaemonSet/nvidia-device-plugin-mps-control-daemon updateStrategy
  why: *clients
- fact: DaemonSet/*-dra-driver* updateStrategy
  why: *clients
- fact: DaemonSet/* nodeSelector[gpu-operator/device-config]
  why: &owner AMD's operands select on the operator's label in place of NFD's, which go missing whenever NFD restarts.
- fact: DaemonSet/* nodeSelector[feature.node.kubernetes.io/amd-*]
  why: *owner
- fact: DaemonSet/*-device-plugin container[device-plugin].image*
  why: &pinned The default image has a version in place of `latest`, and so is pulled only once. All nodes then run the same one.
- fact: DaemonSet/*-node-labeller container[node-labeller-container].image*
  why: *pinned
- fact: DaemonSet/nvidia-operator-validator-pool-without.plugin exists
  why: &unplugged >-
    A node that has opted out of the device plugin gets a validator without the check for it. NVIDIA's waits there for ever.
- fact: Node/*plugin* label[nvidia.com/gpu.deploy.operator-validator]
  why: *unplugged
- fact: DaemonSet/nvidia-*-driver-*@* nodeSelector[*]
  except:
    - "* nodeSelector[nvidia.com/gpu.present]"
    - "* nodeSelector[nvidia.com/gpu.deploy.*]"
    - "* nodeSelector[nvidia.com/gpu-operator.driver.owner]"
  why: >-
    The variant and owner labels stand for NFD's labels and for the NVIDIADriver's own selector, whose keys can be
    anything. Selecting on those would delete the driver of a node that is relabelled.
- fact: DaemonSet/nvidia-mig-manager init[install-mig-agent].*
  why: &agent Our agent runs beside the MIG manager, and holds a change of the layout back while the node has jobs.
- {fact: DaemonSet/nvidia-mig-manager initContainers, why: *agent}
- {fact: "DaemonSet/nvidia-mig-manager container[nvidia-mig-manager].env[POD_UID]", why: *agent}
- {fact: "DaemonSet/nvidia-mig-manager container[nvidia-mig-manager].mount[/mig-agent]", why: *agent}
- fact: DaemonSet/nvidia-device-plugin-daemonset affinity
  why: &pools >-
    The MIG manager sets the operand's deploy label to true on every node that it has changed. The affinity keeps the
    main DaemonSet off a node that has a pool's own.
- fact: DaemonSet/nvidia-device-plugin-mps-control-daemon affinity
  why: *pools
- fact: DaemonSet/gpu-feature-discovery affinity
  why: *pools
- fact: DaemonSet/nvidia-dcgm* affinity
  why: *pools
- fact: ConfigMap/gpu-rollouts-* exists
  why: It is a copy of a resource's record of rollouts, so that replacing the resource forgets no rollback.
- fact: DaemonSet/nvidia-*driver-* container[nvidia-driver-ctr].startupProbe*
  why: >-
    Unless a user has timed it, the probe has no initial delay. It waits for the driver's last step instead, and passes then.
- fact: DaemonSet/* init[driver-validation].env[SLEEP_INTERVAL_SECONDS]
  why: The check looks for the driver every second, instead of every five.
- fact: DaemonSet/nvidia-operator-validator* init[driver-validation].*
  except: ["*.env*", "*.mount*", "*.image*", "*.securityContext", "*.resources"]
  why: >-
    It runs the same check from a script, which then waits for the toolkit. After a reboot the next container would
    otherwise fail, and wait out the kubelet's back-off.

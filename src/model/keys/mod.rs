//! Label and annotation keys. Those under `nvidia.com/` are a contract with NVIDIA's images; those under
//! `gpu-operator/` are ours, and stored in users' clusters.

pub mod amd;
pub mod earlier;
pub mod jobs;

use crate::api::{BLANK_SELECTOR, BLANK_SELECTOR_PROBLEM, StringMap};

pub const NFD_PREFIX: &str = "feature.node.kubernetes.io/";
/// NFD's label for an NVIDIA GPU, as the chart configures it. `is_nfd_gpu` knows the other spellings.
pub const NFD_GPU: &str = "feature.node.kubernetes.io/pci-10de.present";
pub const NFD_OS: &str = "feature.node.kubernetes.io/system-os_release.ID";
pub const NFD_OS_VERSION: &str = "feature.node.kubernetes.io/system-os_release.VERSION_ID";
pub const NFD_RHCOS: &str = "feature.node.kubernetes.io/system-os_release.OSTREE_VERSION";
pub const NFD_OPENSHIFT: &str = "feature.node.kubernetes.io/system-os_release.OPENSHIFT_VERSION";
pub const NFD_KERNEL: &str = "feature.node.kubernetes.io/kernel-version.full";

pub const GPU_PRESENT: &str = "nvidia.com/gpu.present";
pub const GPU_PRODUCT: &str = "nvidia.com/gpu.product";
pub const GPU_COUNT: &str = "nvidia.com/gpu.count";
pub const GPU_REPLICAS: &str = "nvidia.com/gpu.replicas";
pub const GPU_SHARING: &str = "nvidia.com/gpu.sharing-strategy";
/// The version that is loaded, according to GPU feature discovery.
pub const DRIVER_VERSION: &str = "nvidia.com/cuda.driver-version.full";
/// The entry of the device plugin's ConfigMap that a node has chosen.
pub const PLUGIN_CONFIG: &str = "nvidia.com/device-plugin.config";
pub const WORKLOAD: &str = "nvidia.com/gpu.workload.config";
pub const MIG_CAPABLE: &str = "nvidia.com/mig.capable";
pub const MIG_CONFIG: &str = "nvidia.com/mig.config";
pub const MIG_STATE: &str = "nvidia.com/mig.config.state";
/// A value of `MIG_STATE`.
pub const MIG_FAILED: &str = "failed";
pub const MPS_CAPABLE: &str = "nvidia.com/mps.capable";
pub const VGPU_HOST_DRIVER: &str = "nvidia.com/vgpu.host-driver-version";
pub const DRIVER_OWNER: &str = "nvidia.com/gpu-operator.driver.owner";
/// On a node: which of the driver DaemonSets runs there.
pub const DRIVER_VARIANT: &str = "gpu-operator/driver-variant";
/// On a node: since when NFD has reported no GPU, in Unix seconds.
pub const GPU_MISSING_SINCE: &str = "gpu-operator/gpu-missing-since";
/// On a node: it has lost the labels of one kind of workload, and gets those of the next once the old pods have gone.
pub const CHANGING_ROLE: &str = "gpu-operator/shedding";
/// On a node: since when operands have been paused by a manager that is no longer at work, in Unix seconds.
pub const PAUSED_SINCE: &str = "gpu-operator/paused-since";
/// On a node: since when a MIG change has been under way, in Unix seconds.
pub const MIG_CHANGING_SINCE: &str = "gpu-operator/mig-changing-since";
/// On a node: the merged profile that its label named when that was set, as JSON with `name` and `entries`.
pub const MIG_APPLIED: &str = "gpu-operator/mig-applied";
/// On a node: a fingerprint of the last profile that the MIG agent has let the manager apply.
pub const MIG_PASSED: &str = "gpu-operator/mig-passed";
/// On a node: what the MIG agent waits for before it lets the manager apply the label.
pub const MIG_HELD: &str = "gpu-operator/mig-held";
/// On a node: the MIG profile that the operator has given it, as JSON. With no name in it, the node came with its own.
pub const MIG_GIVEN: &str = "gpu-operator/mig-given";
/// On a node: the name of its node pool. On a pod: the variant of its operand.
pub const POOL: &str = "gpu-operator/pool";
/// An annotation with the labels that GPU feature discovery gave a node before that moved to DRA, as JSON.
pub const FORMER_LABELS: &str = "gpu-operator/former-labels";
/// GPU feature discovery's label for the NVLink domain.
pub const CLIQUE: &str = "nvidia.com/gpu.clique";
/// In place of a variant on a node: its deploy label is `false` because its pool turns the operand off.
pub const TURNED_OFF: &str = "turned.off";
/// In place of a variant on a node: its old pod is stopping, and no DaemonSet selects it.
pub const MOVING: &str = "moving.on";
/// On a node, and on the pod that applies it: its GPUs' power limit in watts, or `default` until that is restored.
pub const POWER_LIMIT: &str = "gpu-operator/power-limit";

/// On a pool's DaemonSet: a fingerprint of its settings.
pub const POOL_TEMPLATE: &str = "gpu-operator/pool-template";
/// On a DaemonSet: the ConfigMap entries that its nodes read, as JSON, each with a fingerprint and when it was edited.
pub const ENTRIES: &str = "gpu-operator/entries";
/// On the operator's Deployment, from the chart: the repositories that its mirrored ones are copies of, as JSON.
pub const IMAGE_SOURCES: &str = "gpu-operator/image-sources";
/// On a resource, from the chart: the values that reach nothing, as JSON by path, each with the names that would.
pub const IGNORED_VALUES: &str = "gpu-operator/ignored-values";
/// On a resource, from the chart: the driver's versions that are the chart's defaults, and the chart's version, as JSON.
pub const DEFAULT_VERSIONS: &str = "gpu-operator/default-versions";
/// On an object that we applied: the component that it belongs to.
pub const COMPONENT: &str = "gpu-operator/component";
/// On an object that we applied: a fingerprint of what we sent.
pub const APPLIED: &str = "gpu-operator/applied";
/// On a driver DaemonSet: the operating system and kernel that it serves.
pub const PLATFORM: &str = "gpu-operator/platform";
/// On a driver DaemonSet: the version of OpenShift that went into its digest.
pub const OPENSHIFT_VERSION: &str = "gpu-operator/openshift-version";
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// On a DaemonSet whose pod template NVIDIA's operator wrote. That operator leaves it alone while the hash fits.
pub const NVIDIA_HASH: &str = "nvidia.com/last-applied-hash";
/// On a DaemonSet that keeps the pod template of NVIDIA's operator: a fingerprint of the template that we would write,
/// the value of `NVIDIA_HASH`, and our template's `CONFIG`, with slashes between them.
pub const ADOPTED: &str = "gpu-operator/adopted";
/// On a driver DaemonSet of NVIDIA's operator, or on an object of AMD's: since when all its nodes have had our label,
/// in Unix seconds.
pub const LABELLED_AT: &str = "gpu-operator/nodes-labelled-at";
/// On a toolkit DaemonSet: the runtime or the distribution that it is for. It is also a label on the pods of every
/// toolkit DaemonSet but the main one.
pub const SETUP: &str = "gpu-operator/runtime";
/// On a pod: a fingerprint of the ConfigMap that it reads. On a driver DaemonSet: fingerprints of its ConfigMaps' names
/// and of their content, and when that last changed, with slashes between them.
pub const CONFIG: &str = "gpu-operator/config";
/// On a driver DaemonSet: the digest that it would have if its ConfigMaps had no keys.
pub const DIGEST_WITHOUT_FILES: &str = "gpu-operator/digest-without-files";
/// On a driver DaemonSet from another release of NVIDIA's operator: `OURS=THEIRS`, two digests of one driver.
pub const DIGEST_ALIAS: &str = "gpu-operator/digest-alias";
/// On a vGPU manager's pod, whose image takes no `DRIVER_CONFIG_DIGEST`: a fingerprint of what it installs.
pub const DIGEST: &str = "gpu-operator/digest";
/// On a DaemonSet whose pods have clients: a fingerprint of the template whose pods have no `TEMPLATE`.
pub const FIRST_TEMPLATE: &str = "gpu-operator/first-template";
/// On a DaemonSet: the version and the image of the operator that wrote it last.
pub const RELEASE: &str = "gpu-operator/release";
/// On a DaemonSet that keeps another release's pod template: the fingerprints of the one that this release would
/// build, and of the one that it keeps.
pub const KEPT_TEMPLATE: &str = "gpu-operator/kept-template";
/// On a DaemonSet that is `OnDelete` only until a node has worked with its new template: since when, in Unix seconds.
pub const ON_TRIAL: &str = "gpu-operator/on-trial";
/// On such a DaemonSet: `GENERATION/UID/NAME` of the template and the node that has fallen sick with it.
pub const FAILED_TRIAL: &str = "gpu-operator/failed-trial";
/// On a DaemonSet whose containers have been changed: the Unix time when every node had the new pod, or `STILL_ROLLING`.
pub const ROLLED: &str = "gpu-operator/rolled";
pub const STILL_ROLLING: &str = "not yet";
/// Kubernetes counts a DaemonSet's templates in this annotation, and gives each pod the count in `POD_GENERATION`.
pub const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";
pub const POD_GENERATION: &str = "pod-template-generation";
/// On a driver DaemonSet: the earlier digests that pods still have, as JSON, each with what it was computed from.
pub const FORMER_DIGESTS: &str = "gpu-operator/former-digests";
/// On a resource, from the chart: a merge patch with the settings that the cluster's CRD could not store yet.
pub const DEFERRED_SPEC: &str = "gpu-operator/deferred-spec";
/// On a resource, from the chart: the values that NVIDIA's chart ignored and ours keeps off, as JSON by path.
pub const DORMANT_VALUES: &str = "gpu-operator/dormant-values";
/// On a resource: the fields of its spec that NVIDIA's operator ignored and we keep off, as JSON by path. The operator
/// records them at a takeover, for what the chart could not see.
pub const DORMANT_FIELDS: &str = "gpu-operator/dormant-fields";
/// On a driver DaemonSet: the labels and annotations that have left its template and that pods still have, with commas
/// between their keys.
pub const DROPPED_KEYS: &str = "gpu-operator/dropped-keys";
/// On a node, with the value `true`: its label `upgrade::SKIP` is from `hand-back prepare`.
pub const HANDING_BACK: &str = "gpu-operator/handing-back";
/// On a resource: the nodes on which its pools' newest drivers have failed, as JSON lists by component.
pub const FAILURES: &str = "gpu-operator/failed-nodes";
/// On a resource: each of its pools' proven driver and candidate, as JSON by component.
pub const ROLLOUTS: &str = "gpu-operator/rollouts";
/// On a resource, with the value `true`: `PAUSED` acts as its pools' `upgradePolicy.paused`, and `FLEET_PAUSED` as
/// `disruption.paused`.
pub const PAUSED: &str = "gpu-operator/paused";
pub const FLEET_PAUSED: &str = "gpu-operator/fleet-paused";
/// On a resource: the IDs of the candidates that may go on from their canaries, with commas between them.
pub const APPROVED: &str = "gpu-operator/approved";
/// On a resource: any text. Changing it retries a driver that was rolled back.
pub const RETRIED: &str = "gpu-operator/retried";
/// On a resource: how often `ROLLOUTS` and `FAILURES` have been written, by which an older state is known.
pub const ROLLOUTS_SERIAL: &str = "gpu-operator/rollouts-serial";
pub const ROLLOUT_ANNOTATIONS: [&str; 7] =
    [ROLLOUTS, ROLLOUTS_SERIAL, FAILURES, PAUSED, FLEET_PAUSED, APPROVED, RETRIED];
/// On a pod, with the value `true` or a duration: it is not to be evicted, or not for that long from its start.
pub const DO_NOT_DISRUPT: [&str; 2] = ["gpu-operator/do-not-disrupt", "karpenter.sh/do-not-disrupt"];
/// On a node, with the value `true`: Karpenter and Cluster Autoscaler are to leave it.
pub const AUTOSCALER_MARKS: [&str; 2] = [DO_NOT_DISRUPT[1], "cluster-autoscaler.kubernetes.io/scale-down-disabled"];
/// On a node: which of the `AUTOSCALER_MARKS` we have set, with commas between them.
pub const OWN_MARKS: &str = "gpu-operator/autoscaler-marks";
/// On a node: the queue's record of it, as JSON.
pub const DISRUPTION: &str = "gpu-operator/disruption";
/// On a node: the count of its NVIDIA GPUs, as JSON.
pub const GPUS: &str = "gpu-operator/gpus";
/// On a node: a fingerprint of the machine whose GPUs were counted.
pub const MACHINE: &str = "gpu-operator/machine-id";
/// Our name in `managedFields`.
pub const FIELD_MANAGER: &str = "gpu-operator";
/// The annotations that hold the count of a machine's GPUs.
pub const COUNT: [&str; 3] = [GPUS, amd::GPUS, MACHINE];
/// On a node that kured is draining and rebooting, if kured runs with `--annotate-nodes`.
pub const KURED_REBOOTING: &str = "weave.works/kured-reboot-in-progress";
/// The prefix of a node label that ends in a component's name. The value is the UID of a DaemonSet that is being
/// removed, and has left the node.
pub const WITHOUT: &str = "gpu-operator/without.";
/// On a pod that does a task on a node: the task's name.
pub const TASK: &str = "gpu-operator/task";
/// On a resource, for as long as a job uses one of its GPUs.
pub const JOBS_FINALIZER: &str = "gpu-operator/jobs";
/// The prefix of an annotation of the operator's namespace that ends in the UID of an object which jobs need. The value
/// names one of them, as `NAMESPACE/POD on NODE`.
pub const IN_USE: &str = "in-use.gpu-operator/";
/// On the namespace, a resource, a DaemonSet, a Module or a node, with the value `true`: its jobs are not waited for.
pub const IGNORE_JOBS: &str = "gpu-operator/ignore-jobs";
/// On the pod of a compute domain's daemon, from NVIDIA's DRA driver.
pub const COMPUTE_DOMAIN: &str = "resource.nvidia.com/computeDomain";
/// On the pod of a driver, or of an operand with clients: a fingerprint of the template that it was made from.
pub const TEMPLATE: &str = "gpu-operator/template";

pub const DRA_FINALIZER: &str = "gpucluster.nvidia.com/dra-resourceclaim";

/// Whether NFD sets this label for an NVIDIA GPU. A site chooses which of the class, the vendor, the device and the
/// subsystem's IDs go into it. NVIDIA's ID in a later place is a subsystem's, as on the console's chip in a DGX.
pub fn is_nfd_gpu(key: &str) -> bool {
    let fields = key.strip_prefix("feature.node.kubernetes.io/pci-").and_then(|rest| rest.strip_suffix(".present"));
    fields.is_some_and(|fields| ["10de", "0300_10de", "0302_10de"].iter().any(|start| fields.starts_with(start)))
}

/// A value of `GPU_PRODUCT` without what GPU feature discovery adds for MIG and for sharing.
pub fn model_of(product: &str) -> &str {
    let whole = product.split("-MIG-").next().unwrap_or(product);
    whole.strip_suffix("-SHARED").unwrap_or(whole)
}

pub const LABEL_VALUE_RULE: &str = "1 to 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end";

pub fn is_label_value(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(is_end)
        && text.ends_with(is_end)
        && text.chars().all(|c| is_end(c) || "-_.".contains(c))
}

pub fn is_label_key(text: &str) -> bool {
    text.split_once('/').map_or(is_label_value(text), |(prefix, name)| is_object_name(prefix) && is_label_value(name))
}

/// Why no node could ever match a selector, if none could.
pub fn selector_fault(selector: &StringMap) -> Option<String> {
    if selector.contains_key(BLANK_SELECTOR) {
        return Some(format!("{BLANK_SELECTOR_PROBLEM}; give it a label with a value, or `{{}}` for every node"));
    }
    selector.iter().find_map(|(key, value)| {
        if !is_label_key(key) {
            return Some(format!("{key:?} is no label's key; write a name, or a domain, a slash and a name"));
        }
        (!value.is_empty() && !is_label_value(value))
            .then(|| format!("no label can have the value {value:?}; it must be {LABEL_VALUE_RULE}"))
    })
}

pub fn is_object_name(text: &str) -> bool {
    let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part =
        |part: &str| part.starts_with(is_end) && part.ends_with(is_end) && part.chars().all(|c| is_end(c) || c == '-');
    text.len() <= 253 && text.split('.').all(is_part)
}

/// Maintenance and history.
pub mod upkeep {
    /// On a node: how far each maintenance has come there, as JSON by its UID.
    pub const PROGRESS: &str = "gpu-operator/maintenance";
    /// Kubernetes' conditions of a node under maintenance, and the reason with which we set them.
    pub const CONDITIONS: [&str; 4] = ["MaintenancePlanned", "DrainInProgress", "Drained", "MaintenanceInProgress"];
    pub const REASON: &str = "GPUOperator";
    /// On a NodeMaintenance, until its node is back in service.
    pub const FINALIZER: &str = "maintenance.nvidia.com/finalizer";
    /// medik8s gives a node this taint for as long as it holds it.
    pub const MEDIK8S_TAINT: &str = "medik8s.io/drain";
    /// A label of the ConfigMaps that hold the history, with the value `journal` or `ARCHIVE`.
    pub const HISTORY: &str = "gpu-operator/history";
    pub const ARCHIVE: &str = "archive";
    /// The key under which such a ConfigMap has its entries, one JSON object on each line.
    pub const ENTRIES: &str = "history.jsonl";
}

/// What a sick node carries.
pub mod health {
    /// An annotation: the node's health record, as JSON.
    pub const RECORD: &str = "gpu-operator/health";
    /// A copy of what nothing else could tell if that record were lost: that the node is parked, and a user's own taints
    /// and labels that we have set.
    pub const MARKS: &str = "gpu-operator/health-marks";
    /// An annotation, which is removed once it has been obeyed: `repair`, `release`, `test`, or `QUARANTINE` and a reason.
    pub const WORD: &str = "gpu-operator/health-word";
    pub const QUARANTINE: &str = "quarantine:";
    /// The reason of each condition that the operator sets to `False`.
    pub const REASON: &str = "Fault";
    pub const TAINT: &str = "gpu-operator/unhealthy";
    pub const CONDITION: &str = "GPUHealthy";
    /// The agent's condition.
    pub const FAULT: &str = "GPUFault";
    /// The agent's condition for ports and links. Its reason is `PORTS` and the number of active ports.
    pub const WEAR: &str = "GPUDegraded";
    pub const PORTS: &str = "ActivePorts";
    /// A `PreferNoSchedule` taint.
    pub const DEGRADED: &str = "gpu-operator/degraded";
    /// An annotation: the node's tests and their results, as JSON.
    pub const TESTS: &str = "gpu-operator/tests";
}

/// The node labels that say which operands run there.
pub mod deploy {
    pub const PREFIX: &str = "nvidia.com/gpu.deploy.";
    pub const OPERANDS: &str = "nvidia.com/gpu.deploy.operands";
    pub const CLIENT: &str = "nvidia.com/gpu.deploy.client";
    pub const DRIVER: &str = "nvidia.com/gpu.deploy.driver";
    pub const TOOLKIT: &str = "nvidia.com/gpu.deploy.container-toolkit";
    pub const DEVICE_PLUGIN: &str = "nvidia.com/gpu.deploy.device-plugin";
    pub const GFD: &str = "nvidia.com/gpu.deploy.gpu-feature-discovery";
    pub const DCGM: &str = "nvidia.com/gpu.deploy.dcgm";
    pub const DCGM_EXPORTER: &str = "nvidia.com/gpu.deploy.dcgm-exporter";
    pub const MIG_MANAGER: &str = "nvidia.com/gpu.deploy.mig-manager";
    pub const NODE_STATUS_EXPORTER: &str = "nvidia.com/gpu.deploy.node-status-exporter";
    pub const VALIDATOR: &str = "nvidia.com/gpu.deploy.operator-validator";
    pub const SANDBOX_VALIDATOR: &str = "nvidia.com/gpu.deploy.sandbox-validator";
    pub const SANDBOX_DEVICE_PLUGIN: &str = "nvidia.com/gpu.deploy.sandbox-device-plugin";
    pub const KATA_DEVICE_PLUGIN: &str = "nvidia.com/gpu.deploy.kata-sandbox-device-plugin";
    pub const KATA_MANAGER: &str = "nvidia.com/gpu.deploy.kata-manager";
    pub const VFIO_MANAGER: &str = "nvidia.com/gpu.deploy.vfio-manager";
    pub const CC_MANAGER: &str = "nvidia.com/gpu.deploy.cc-manager";
    pub const VGPU_MANAGER: &str = "nvidia.com/gpu.deploy.vgpu-manager";
    pub const VGPU_DEVICE_MANAGER: &str = "nvidia.com/gpu.deploy.vgpu-device-manager";
    pub const DRA_DRIVER: &str = "nvidia.com/gpu.deploy.dra-driver";
    pub const DRA_VALIDATOR: &str = "nvidia.com/gpu.deploy.dra-validator";
    pub const DCGM_DRA: &str = "nvidia.com/gpu.deploy.dcgm-dra";
    pub const DCGM_EXPORTER_DRA: &str = "nvidia.com/gpu.deploy.dcgm-exporter-dra";
    /// The value on a node that gets the operand from a pool's DaemonSet.
    pub const IN_POOL: &str = "pool";
    /// The value that the driver manager gives `DRIVER` on a node that came with a driver.
    pub const PRE_INSTALLED: &str = "pre-installed";

    /// Whether the driver manager takes the pods that select on this label off a node before it unloads the driver.
    pub fn is_paused_for_upgrades(key: &str) -> bool {
        let containers = [VALIDATOR, TOOLKIT, DEVICE_PLUGIN, GFD, DCGM, DCGM_EXPORTER, MIG_MANAGER, CLIENT];
        let others = [SANDBOX_VALIDATOR, SANDBOX_DEVICE_PLUGIN, VGPU_DEVICE_MANAGER, "nvidia.com/gpu.deploy.nvsm"];
        let dra = [DRA_DRIVER, DRA_VALIDATOR, DCGM_DRA, DCGM_EXPORTER_DRA];
        containers.contains(&key) || others.contains(&key) || dra.contains(&key)
    }
}

/// What a node carries through a driver upgrade. `STATE`, `SKIP` and `SKIP_DRAIN` are labels, the rest annotations.
pub mod upgrade {
    pub const STATE: &str = "nvidia.com/gpu-driver-upgrade-state";
    pub const SKIP: &str = "nvidia.com/gpu-driver-upgrade.skip";
    /// On a pod: a drain leaves it alone.
    pub const SKIP_DRAIN: &str = "nvidia.com/gpu-driver-upgrade-drain.skip";
    /// Tells the driver manager to leave cordons and evictions to us. Otherwise it lifts any cordon that it finds.
    pub const ENABLED: &str = "nvidia.com/gpu-driver-upgrade-enabled";
    pub const REQUESTED: &str = "nvidia.com/gpu-driver-upgrade-requested";
    pub const SAFE_LOAD: &str = "nvidia.com/gpu-driver-upgrade.driver-wait-for-safe-load";
    /// The node's cordon is someone else's.
    pub const FOREIGN_CORDON: &str = "nvidia.com/gpu-driver-upgrade.node-initial-state.unschedulable";
    /// Why the upgrade failed.
    pub const FAILURE: &str = "gpu-operator/upgrade-failure";
}

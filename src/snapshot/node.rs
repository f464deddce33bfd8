//! A node, without its heartbeats and images.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Row, Vendor, View};
use crate::api::{Distribution, StringMap};
use crate::faults::Finding;
use crate::hash::fingerprint;
use crate::model::Taint;
use crate::model::{Labels, keys};
use crate::operands::nvidia::Runtime;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub uid: String,
    /// In Unix seconds.
    pub created: i64,
    pub labels: Labels,
    /// Only the annotations that are ours, about driver upgrades, from kured, or for autoscalers or Slinky.
    pub annotations: Labels,
    /// Whether NFD's labels show an NVIDIA GPU.
    pub has_nvidia_gpu: bool,
    pub unschedulable: bool,
    /// Whether `managedFields` says that someone else has set its cordon.
    pub is_cordoned_by_others: bool,
    pub ready: bool,
    pub taints: Vec<Taint>,
    pub kernel: String,
    pub os_image: String,
    pub boot_id: String,
    /// A fingerprint of the hardware's identity and its instance type. It is empty if the kubelet reports no identity.
    pub machine: CompactString,
    pub runtime: Option<Runtime>,
    pub distribution: Option<Distribution>,
    /// The GPU resources that pods can be given, each with its count.
    pub gpus: Vec<(String, String)>,
    /// The GPU resources whose capacity exceeds what is allocatable, each with its capacity.
    pub withheld: Vec<(String, u32)>,
    /// Whether it lists `nvidia.com/gpu` under Kubernetes 1.34. That release serves no resource through DRA which a
    /// device plugin has left in a node's status, even with a count of 0.
    pub is_bound_to_the_plugin: bool,
    /// The status of each condition that is not the kubelet's own.
    pub conditions: Labels,
    /// The message of each entry in `conditions` whose status suggests a fault.
    pub complaints: Labels,
    /// The reason of each entry in `conditions`.
    pub reasons: Labels,
    heartbeats: Labels,
    /// When each entry in `complaints` got its status.
    beginnings: Labels,
    /// When the node last became ready or ceased to be, in Unix seconds.
    pub ready_since: i64,
    /// What our health agent reports in its condition.
    pub finding: Option<Box<Finding>>,
    /// In a shortened plan, the names of all the nodes that it counts for, with its own.
    pub stands_for: Option<Arc<BTreeSet<String>>>,
}

/// The devices that a node has under one name.
#[derive(Clone, Copy)]
pub struct Offer<'n> {
    pub resource: &'n str,
    /// How many of them pods can be given.
    pub usable: u32,
    pub known: u32,
}

impl Node {
    /// How many nodes it counts for.
    pub fn weight(&self) -> usize {
        self.stands_for.as_ref().map_or(1, |names| names.len())
    }

    /// The names of the nodes that it counts for, in order.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        let own = self.stands_for.is_none().then_some(&self.name);
        self.stands_for.iter().flat_map(|names| names.iter()).chain(own)
    }

    /// What nodes of one kind and in one state have in common, apart from labels. Every field is named, so that none
    /// can be forgotten.
    pub fn without_identity(&self) -> impl Hash {
        let Self {
            name: _,
            uid: _,
            created: _,
            boot_id: _,
            machine: _,
            stands_for: _,
            ready_since: _,
            reasons,
            heartbeats,
            beginnings,
            labels: _,
            annotations,
            conditions,
            complaints,
            has_nvidia_gpu,
            unschedulable,
            is_cordoned_by_others,
            ready,
            taints,
            kernel,
            os_image,
            runtime,
            distribution,
            gpus,
            withheld,
            is_bound_to_the_plugin,
            finding,
        } = self;
        (
            [annotations, conditions, complaints, reasons, heartbeats, beginnings].map(Labels::shared_address),
            (has_nvidia_gpu, unschedulable, is_cordoned_by_others, ready, taints),
            (kernel, os_image, runtime, distribution),
            (gpus, withheld, is_bound_to_the_plugin, finding),
        )
    }

    /// When a condition's detector last reported, in Unix seconds. Unless the status suggests a fault, the time is
    /// rounded up by some hours, so that a heartbeat is seldom a change.
    pub fn heartbeat(&self, condition: &str) -> Option<i64> {
        self.heartbeats.get(condition)?.parse().ok()
    }

    /// When a condition got a status that suggests a fault, in Unix seconds by its detector's clock.
    pub fn fault_began(&self, condition: &str) -> Option<i64> {
        self.beginnings.get(condition)?.parse().ok()
    }

    /// Whether its GPUs are divided by MIG, according to the kubelet or to GPU feature discovery.
    pub fn has_mig_devices(&self) -> bool {
        self.gpus.iter().any(|(resource, _)| resource.contains("/mig-"))
            || self.labels.get(keys::GPU_PRODUCT).is_some_and(|product| product.contains("-MIG-"))
    }

    /// What the kubelet has from a vendor's device plugin. The resources of which nothing is usable come last.
    pub fn offers_of(&self, vendor: Vendor) -> Vec<Offer<'_>> {
        let capacity = |name: &str| self.withheld.iter().find(|(resource, _)| resource == name).map(|(_, all)| *all);
        let offered = self.gpus.iter().map(|(resource, count)| {
            let usable = count.parse().unwrap_or_default();
            Offer { resource, usable, known: capacity(resource).unwrap_or_default().max(usable) }
        });
        let empty = self.withheld.iter().filter(|(name, _)| self.gpus.iter().all(|(offered, _)| offered != name));
        let all = offered.chain(empty.map(|(resource, known)| Offer { resource, usable: 0, known: *known }));
        all.filter(|offer| Vendor::of_resource(offer.resource) == Some(vendor)).collect()
    }

    pub fn offers(&self, vendor: Vendor) -> bool {
        self.gpus.iter().any(|(resource, _)| Vendor::of_resource(resource) == Some(vendor))
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wire {
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<CompactString>,
    labels: Labels,
    annotations: StringMap,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager {
    manager: CompactString,
    fields_v1: Fields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    #[serde(rename = "f:spec")]
    spec: SpecFields,
}

#[derive(Default, Deserialize)]
struct SpecFields {
    #[serde(rename = "f:unschedulable")]
    unschedulable: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    allocatable: Labels,
    capacity: Labels,
    conditions: Vec<Condition>,
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    /// The API server writes a time that is not set as null.
    last_heartbeat_time: Option<CompactString>,
    last_transition_time: Option<CompactString>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    container_runtime_version: String,
    kubelet_version: String,
    kernel_version: String,
    os_image: String,
    #[serde(rename = "bootID")]
    boot_id: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
    #[serde(rename = "machineID")]
    machine_id: String,
}

const KUBELETS_CONDITIONS: [&str; 5] = ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"];
const LONGEST_COMPLAINT: usize = 200;
const HEARTBEAT_STEP: u64 = 6 * 3600;

fn unix_time(text: &Option<CompactString>) -> Option<i64> {
    text.as_ref()?.parse().ok().map(Timestamp::as_second)
}

fn clipped(text: &str) -> String {
    text.chars().take(LONGEST_COMPLAINT).collect()
}

impl Condition {
    /// By convention `True` is the fault, unless the name says that all is well.
    fn is_well(&self) -> bool {
        self.status == if ["Ready", "Healthy"].iter().any(|end| self.r#type.ends_with(end)) { "True" } else { "False" }
    }

    fn beginning(&self) -> Option<String> {
        (!self.is_well()).then(|| unix_time(&self.last_transition_time)).flatten().map(|time| time.to_string())
    }

    fn heartbeat(&self) -> Option<String> {
        let time = u64::try_from(unix_time(&self.last_heartbeat_time)?).ok()?;
        Some(if self.is_well() { time.next_multiple_of(HEARTBEAT_STEP) } else { time }.to_string())
    }
}

/// k3s and RKE2 can run another containerd than their own, so it is the runtime's version that tells.
fn distribution(info: &NodeInfo, labels: &Labels) -> Option<Distribution> {
    if info.container_runtime_version.contains("-k3s") {
        Some(Distribution::K3s)
    } else if info.kubelet_version.contains("+k0s") {
        Some(Distribution::K0s)
    } else {
        labels.is_true("microk8s.io/cluster").then_some(Distribution::Microk8s)
    }
}

/// A new image gives a machine another machine ID, and leaves its system UUID.
fn machine(info: &NodeInfo, labels: &Labels) -> CompactString {
    let id = [&info.system_uuid, &info.machine_id].into_iter().find(|id| !id.is_empty());
    let instance_type = labels.get("node.kubernetes.io/instance-type").unwrap_or_default();
    id.map(|id| fingerprint(&format!("{id}/{instance_type}")).into()).unwrap_or_default()
}

impl View for Node {
    type Wire = Wire;

    fn row(Wire { mut metadata, spec, status }: Wire) -> Row<Self> {
        metadata.annotations.retain(|key, _| {
            key.starts_with("gpu-operator/")
                || key.starts_with("nvidia.com/gpu-driver-upgrade")
                || [keys::KURED_REBOOTING, keys::jobs::slinky::CORDON_REASON].contains(&key.as_str())
                || keys::AUTOSCALER_MARKS.contains(&key.as_str())
        });
        let has_nvidia_gpu = metadata.labels.iter().any(|(key, value)| keys::is_nfd_gpu(key) && value == "true");
        let is_agents = |found: &&Condition| found.r#type == keys::health::FAULT;
        let ready = status.conditions.iter().find(|found| found.r#type == "Ready");
        let reported = |value: &dyn Fn(&Condition) -> Option<String>| -> Labels {
            let all = status.conditions.iter().filter(|found| !KUBELETS_CONDITIONS.contains(&&*found.r#type));
            // The agent's healthy condition is the same on all nodes only without its boot and its time.
            let all = all.filter(|found| !(is_agents(found) && found.is_well()));
            all.filter_map(|found| Some((found.r#type.clone(), value(found)?))).collect::<StringMap>().into()
        };
        let finding = status.conditions.iter().find(is_agents).map(|found| {
            Box::new(Finding::read(&found.status, &found.reason, &found.message, &status.node_info.boot_id))
        });
        let known = status.capacity.iter().filter(|(name, count)| {
            Vendor::of_resource(name).is_some() && *count != status.allocatable.get(name).unwrap_or("0")
        });
        let has_cordoned =
            |found: &Manager| found.fields_v1.spec.unschedulable.is_some() && found.manager != keys::FIELD_MANAGER;
        let node = Self {
            withheld: known.filter_map(|(name, count)| Some((name.into(), count.parse().ok()?))).collect(),
            is_bound_to_the_plugin: status.node_info.kubelet_version.starts_with("v1.34.")
                && status.allocatable.get("nvidia.com/gpu").is_some(),
            conditions: reported(&|found| Some(found.status.clone())),
            complaints: reported(&|found| (!found.is_well()).then(|| clipped(&found.message))),
            reasons: reported(&|found| Some(clipped(&found.reason))),
            heartbeats: reported(&|found| (found.r#type != keys::health::WEAR).then(|| found.heartbeat())?),
            beginnings: reported(&Condition::beginning),
            ready_since: ready.and_then(|ready| unix_time(&ready.last_transition_time)).unwrap_or_default(),
            finding,
            stands_for: None,
            name: metadata.name.clone(),
            uid: metadata.uid,
            created: unix_time(&metadata.creation_timestamp).unwrap_or_default(),
            distribution: distribution(&status.node_info, &metadata.labels),
            machine: machine(&status.node_info, &metadata.labels),
            has_nvidia_gpu,
            labels: metadata.labels,
            annotations: metadata.annotations.into(),
            unschedulable: spec.unschedulable,
            is_cordoned_by_others: spec.unschedulable && metadata.managed_fields.iter().any(has_cordoned),
            ready: ready.is_some_and(|ready| ready.status == "True"),
            taints: spec.taints,
            runtime: Runtime::parse(&status.node_info.container_runtime_version),
            kernel: status.node_info.kernel_version,
            os_image: status.node_info.os_image,
            boot_id: status.node_info.boot_id,
            gpus: status
                .allocatable
                .iter()
                .filter(|(name, count)| Vendor::of_resource(name).is_some() && *count != "0")
                .map(|(name, count)| (name.into(), count.into()))
                .collect(),
        };
        Row::new(metadata.name, &metadata.resource_version, node)
    }

    /// An installation stores each node's first count, which the plan that wrote it has acted on already.
    fn is_minor_change(&self, before: Option<&Self>) -> bool {
        let has_count = |node: &Self| keys::COUNT.iter().any(|key| node.annotations.get(key).is_some());
        before.filter(|before| !has_count(before) && has_count(self)).is_some_and(|before| {
            let annotations = self.annotations.edited(&keys::COUNT.map(|key| (key.into(), None)).into_iter().collect());
            *before == Self { annotations, ..self.clone() }
        })
    }
}

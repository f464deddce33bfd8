//! What GPUs a node has, for the metrics and for the command line.

use std::collections::{BTreeMap, BTreeSet};

pub use super::node::count::gpus as physical;
use super::node::health::health_of;
use super::node::{Draft, MAINTENANCE, Phase, count, mirror};
use crate::api::MIG_DISABLED;
use crate::model::keys::{self, amd, upgrade};
use crate::snapshot::{Node, Vendor};

/// A field that is not known is empty.
#[derive(Clone, Copy)]
pub struct Equipment<'a> {
    pub vendor: Vendor,
    pub model: &'a str,
    pub node_pool: &'a str,
    /// The node's NVIDIADriver or DeviceConfig.
    pub driver_pool: &'a str,
    pub driver: &'a str,
}

impl<'a> Equipment<'a> {
    /// The name by which the metrics and `--pool` know the node's pool: that of its node pool, or else of its driver pool.
    pub fn pool(&self) -> &'a str {
        if self.node_pool.is_empty() { self.driver_pool } else { self.node_pool }
    }

    /// `driver_tag` is the image tag of the node's driver pod.
    pub fn of(node: &'a Node, driver_tag: Option<&'a str>) -> Option<Self> {
        let first = |keys: &[&str]| keys.iter().find_map(|key| node.labels.get(key));
        if node.has_nvidia_gpu || node.labels.is_true(keys::GPU_PRESENT) {
            // The label outlasts an upgrade until GPU feature discovery has run again.
            let installed = driver_tag.and_then(|tag| tag.split('-').next()).filter(|version| version.contains('.'));
            return Some(Self {
                vendor: Vendor::Nvidia,
                model: first(&[keys::GPU_PRODUCT]).map_or("", keys::model_of),
                node_pool: first(&[keys::POOL]).unwrap_or_default(),
                driver_pool: first(&[keys::DRIVER_OWNER]).unwrap_or_default(),
                driver: installed.or_else(|| first(&[keys::DRIVER_VERSION])).unwrap_or_default(),
            });
        }
        first(&[amd::GPU, amd::GUEST_GPU, amd::OWNER])?;
        let from_kmm =
            || node.labels.iter().find_map(|(key, version)| key.starts_with(amd::MODULE_VERSION).then_some(version));
        Some(Self {
            vendor: Vendor::Amd,
            model: first(&["amd.com/gpu.product-name", "amd.com/gpu.device-id"]).unwrap_or_default(),
            node_pool: "",
            driver_pool: first(&[amd::OWNER]).unwrap_or_default(),
            driver: from_kmm().or_else(|| first(&["amd.com/gpu.driver-version"])).unwrap_or_default(),
        })
    }
}

fn number(text: Option<&str>) -> Option<u32> {
    text?.parse().ok()
}

/// How many devices pods can be given on the node, by resource.
fn offers(node: &Node) -> impl Iterator<Item = (&str, u32)> {
    node.gpus.iter().map(|(resource, count)| (resource.as_str(), number(Some(count)).unwrap_or_default()))
}

pub fn offered(node: &Node) -> u32 {
    offers(node).fold(0, |sum, (_, count)| sum.saturating_add(count))
}

/// How many devices the node offers, with the replicas of a shared GPU counted once.
fn unshared(node: &Node) -> u32 {
    let replicas = |resource: &str| match resource.trim_end_matches(".shared") {
        "nvidia.com/gpu" => number(node.labels.get(keys::GPU_REPLICAS)),
        resource => number(node.labels.get(&format!("{resource}.replicas"))),
    };
    offers(node).fold(0, |sum, (resource, count)| sum.saturating_add(count / replicas(resource).unwrap_or(1).max(1)))
}

/// How many devices the node would offer if all were well, according to the kubelet, the lasting count and GPU feature
/// discovery.
pub fn expected(node: &Node) -> u32 {
    let mut counts: BTreeMap<_, _> = offers(node).map(|(resource, count)| (resource.to_owned(), count)).collect();
    // A resource of which nothing is offered, beside others, is left over from an earlier layout.
    let withheld = node.withheld.iter().filter(|(resource, _)| counts.is_empty() || counts.contains_key(resource));
    for (resource, count) in withheld.cloned().collect::<Vec<_>>() {
        counts.entry(resource).and_modify(|known| *known = count.max(*known)).or_insert(count);
    }
    let [count, replicas] = [keys::GPU_COUNT, keys::GPU_REPLICAS].map(|key| number(node.labels.get(key)));
    let discovered = count.unwrap_or_default().saturating_mul(replicas.unwrap_or(1));
    let counted = [Vendor::Nvidia, Vendor::Amd].into_iter().filter_map(|vendor| count::remembered(node, vendor));
    let (counted, of_kubelet) = (counted.reduce(u32::saturating_add), counts.into_values().reduce(u32::saturating_add));
    counted.max(of_kubelet).unwrap_or(discovered)
}

/// How the node's GPUs are divided.
pub fn sharing(node: &Node) -> Vec<String> {
    let label = |key| node.labels.get(key);
    let mig = label(keys::MIG_CONFIG)
        .filter(|profile| !["", MIG_DISABLED].contains(profile))
        .map(|profile| format!("MIG {profile}"));
    let strategy = label(keys::GPU_SHARING).filter(|strategy| *strategy != "none");
    let shared = strategy.map(|strategy| format!("{strategy} x{}", label(keys::GPU_REPLICAS).unwrap_or("?")));
    [mig, shared, label("amd.com/compute-memory-partition").map(String::from)].into_iter().flatten().collect()
}

/// AMD's name for the state of a node that waits for its turn.
pub fn amd_waiting() -> &'static str {
    mirror::name(Vendor::Amd, Phase::Pending)
}

/// What is being done to the node, or waits to be. `waiting` has nodes that are known to wait.
pub fn work(node: &Node, waiting: &BTreeSet<String>) -> Vec<String> {
    let states = [node.labels.get(upgrade::STATE), node.annotations.get(amd::STATE)].into_iter().flatten();
    let is_over = |state: &str| ["", "upgrade-done", "Upgrade-Complete"].contains(&state);
    let mut work: Vec<_> = states.filter(|state| !is_over(state)).map(String::from).collect();
    // A repair shows in the vendor's state as an upgrade does.
    if health_of(node) == Some("Repairing") {
        work = vec!["repair".into()];
    }
    let record = Draft::new(node, 0, Vec::new(), 0).record;
    match record.disruption.filter(|state| state.admitted.contains_key(MAINTENANCE)) {
        Some(state) if !state.phase.has_failed() => work = vec![MAINTENANCE.into()],
        Some(state) if state.admitted.len() == 1 => work = vec!["failed maintenance".into()],
        _ => {}
    }
    // AMD's state does not say that a node waits.
    let is_steered = node.taints.iter().any(|taint| taint.key == keys::jobs::STEERING_TAINT);
    if work.is_empty() && (is_steered || !record.backlog.is_empty() || waiting.contains(&node.name)) {
        work.push(amd_waiting().into());
    }
    work.extend(
        node.labels.get(keys::MIG_STATE).filter(|state| *state != "success").map(|state| format!("MIG {state}")),
    );
    work.extend(node.annotations.is_true(keys::CHANGING_ROLE).then(|| "workload change".into()));
    work.extend((node.unschedulable && work.is_empty()).then(|| "cordoned".into()));
    work
}

/// The labels of a group of nodes in the metrics, with how many nodes and GPUs it has.
pub type Group = ([String; 4], u32, u32);

pub(super) fn count(drafts: &[Draft]) -> Vec<Group> {
    let mut groups = BTreeMap::<_, (u32, u32)>::new();
    for draft in drafts {
        let tag =
            draft.pods.iter().find_map(|pod| pod.driver.as_ref().filter(|_| pod.ready)).map(|driver| &*driver.tag);
        if let Some(found) = Equipment::of(draft.node, tag) {
            let (nodes, gpus) =
                groups.entry([found.vendor.name(), found.model, found.pool(), found.driver]).or_default();
            let weight = u32::try_from(draft.node.weight()).unwrap_or(u32::MAX);
            (*nodes, *gpus) = (*nodes + weight, gpus.saturating_add(unshared(draft.node).saturating_mul(weight)));
        }
    }
    groups.into_iter().map(|(labels, (nodes, gpus))| (labels.map(String::from), nodes, gpus)).collect()
}

/// Whether someone has chosen that the node gets no device plugin of ours.
pub fn is_left_out(node: &Node) -> bool {
    let is_off = |key| node.labels.get(key) == Some("false");
    match node.has_nvidia_gpu || node.labels.is_true(keys::GPU_PRESENT) {
        true => is_off(keys::deploy::OPERANDS) || is_off(keys::deploy::DEVICE_PLUGIN),
        false => node.labels.get(amd::OWNER).is_none(),
    }
}

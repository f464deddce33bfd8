//! The lasting count of a machine's GPUs, and how what it offers compares with that.
//!
//! A kubelet forgets a lost GPU when the plugin restarts, and the labels of feature discovery go with its pod. So the
//! count is an annotation, which only ever rises while the machine stays the same. Nodes of one kind have the same
//! text there, so that a shortened plan can still group them.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::health::{Fault, Health, MISSING_GPUS, Standing};
use super::{ALLOCATION, DRIVER, Draft, WORKLOAD, clock};
use crate::api::Allocation;
use crate::model::Kind;
use crate::model::keys::{self, amd};
use crate::operands::nvidia::dra::kubelet_plugin;
use crate::plan::Pass;
use crate::snapshot::{Node, Offer, OperandPod, Vendor};

/// How long a kubelet may go on reporting the devices of an earlier layout or machine. It keeps them for five minutes.
const SETTLING_SECONDS: i64 = 600;
/// How long a node may offer no GPU at all. A kubelet offers nothing between a plugin's start and its first answer.
pub const RESTART_SECONDS: i64 = 60;
/// The most GPUs that an ordinary machine has.
const USUAL_MOST_GPUS: u32 = 8;

/// How a node's GPUs become the devices that it offers.
#[derive(Default)]
pub struct Layout {
    /// The settings that divide the GPUs in a way that only the plugin knows, such as a MIG profile. It is empty if each
    /// GPU is offered whole.
    pub partition: String,
    /// Whether the partition is known only from labels that may come after the devices.
    pub is_discovered: bool,
    /// How often the plugin is told to offer each device.
    pub replicas: u32,
    /// How many GPUs feature discovery has found, and how often it says that each is offered.
    pub discovered_gpus: Option<u32>,
    pub discovered_replicas: Option<u32>,
    /// Whether the GPUs are being divided anew.
    pub is_changing: bool,
}

#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Count {
    /// The physical GPUs, or 0 if the node has not been seen with them whole.
    gpus: u32,
    /// How often each GPU was last seen to be offered. It differs from the setting until the plugin has taken that.
    replicas: u32,
    #[serde(skip_serializing_if = "String::is_empty")]
    partition: String,
    /// The devices of that partition.
    #[serde(skip_serializing_if = "Option::is_none")]
    devices: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    settling_since: Option<i64>,
    /// Whether the GPUs were partitioned, or got a plugin that does not know of the fault, while one was missing, and the
    /// node has not been repaired since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    hides_a_loss: bool,
    /// Whether the GPUs were last counted in ResourceSlices.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_published: bool,
    /// Whether one of them had a taint there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_tainted: bool,
    /// Whether a person has said that the machine is right to have fewer GPUs than others of its kind.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_accepted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shortage {
    pub resource: String,
    pub usable: u32,
    pub expected: u32,
    /// How long it may last on a node that lacks nothing.
    pub grace_seconds: i64,
}

impl Shortage {
    pub fn missing(&self) -> u32 {
        self.expected.saturating_sub(self.usable)
    }

    pub fn evidence(&self) -> String {
        format!("it offers {} of {} {}", self.usable, self.expected, self.resource)
    }

    /// Tells one shortage from another by its share, which stays the same however often each GPU is offered.
    pub fn kind(&self) -> String {
        format!("{:.4}", f64::from(self.usable) / f64::from(self.expected))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Supply {
    /// No plugin or DRA driver of ours is to run on the node, or none has ever offered anything.
    #[default]
    Uncounted,
    /// The plugin is not ready, or the layout is changing.
    Unknown,
    /// The layout or the machine is new, so only the kubelet's own count has been checked.
    Settling,
    /// The node lacked a GPU before it got its partition or its plugin, whose count cannot show whether it still does.
    Hidden,
    Complete,
    /// A resource has no usable device while others have. It may be what an earlier layout has left.
    Leftover(Box<Shortage>),
    Short(Box<Shortage>),
}

impl Supply {
    /// How many devices are missing, if any are. `u32::MAX` stands for a number that is not known.
    pub fn missing(&self) -> Option<u32> {
        match self {
            Self::Short(short) => Some(short.missing()),
            Self::Unknown => Some(u32::MAX),
            _ => None,
        }
    }
}

fn key(vendor: Vendor) -> &'static str {
    if vendor == Vendor::Amd { amd::GPUS } else { keys::GPUS }
}

/// How a DaemonSet's pods hand out the vendor's GPUs, if they do.
pub fn allocation_by(daemon_set: &str, vendor: Vendor) -> Option<Allocation> {
    match vendor {
        Vendor::Nvidia if daemon_set.contains("device-plugin-daemonset") => Some(Allocation::DevicePlugin),
        Vendor::Nvidia if daemon_set == kubelet_plugin::NAME => Some(Allocation::Dra),
        Vendor::Amd if daemon_set.ends_with("-device-plugin") => Some(Allocation::DevicePlugin),
        Vendor::Amd if daemon_set.ends_with("-dra-driver") => Some(Allocation::Dra),
        _ => None,
    }
}

/// Whether a DaemonSet's pods divide GPUs.
fn is_manager(daemon_set: &str) -> bool {
    ["-mig-manager", "-vgpu-device-manager", "-device-config-manager"].iter().any(|name| daemon_set.contains(name))
}

/// The node's pods of a device plugin or a DRA driver.
pub fn plugins<'a>(draft: &Draft<'a>, vendor: Vendor) -> impl Iterator<Item = &'a OperandPod> {
    draft.pods.iter().copied().filter(move |pod| allocation_by(&pod.daemon_set, vendor).is_some())
}

pub fn has_plugin(draft: &Draft, vendor: Vendor) -> bool {
    plugins(draft, vendor).next().is_some()
}

pub fn has_pod_for(draft: &Draft, vendor: Vendor, allocation: Allocation) -> bool {
    draft.pods.iter().any(|pod| allocation_by(&pod.daemon_set, vendor) == Some(allocation))
}

/// The partition under which the node's devices were last counted.
pub fn partition(node: &Node, vendor: Vendor) -> Option<String> {
    Count::of(node, vendor).map(|count| count.partition)
}

fn lacks_one(fault: &Fault) -> bool {
    fault.detector == MISSING_GPUS && fault.standing == Standing::Believed
}

impl Count {
    fn of(node: &Node, vendor: Vendor) -> Option<Self> {
        serde_json::from_str(node.annotations.get(key(vendor))?).ok()
    }

    /// Takes in that the kubelet knows `seen` devices, the first of them under the name `resource`.
    fn learn(&mut self, layout: &Layout, resource: &str, seen: u32) {
        let labelled = layout.discovered_replicas.unwrap_or(1);
        let replicas = layout.replicas.max(labelled);
        if !layout.partition.is_empty() {
            // A plugin takes a change to its sharing at no set time, so shared parts are not counted.
            self.devices = (replicas == 1).then(|| seen.max(self.devices.unwrap_or_default()));
            // These devices were taken for GPUs before feature discovery said that they are parts.
            self.gpus = if layout.is_discovered && self.gpus == seen { 0 } else { self.gpus };
            return;
        }
        let is_plain = seen.is_multiple_of(replicas) && (replicas > 1 || !resource.ends_with(".shared"));
        let (gpus, discovered) = (seen / replicas, layout.discovered_gpus);
        // A multiple of the count may mean sharing, unless feature discovery says otherwise or one chassis could hold it.
        let is_no_sharing =
            !seen.is_multiple_of(self.gpus) || (discovered.is_none() && self.gpus > 1 && gpus <= USUAL_MOST_GPUS);
        if is_plain && (self.gpus == 0 || discovered == Some(gpus) || (self.replicas == replicas && is_no_sharing)) {
            self.gpus = self.gpus.max(gpus);
        }
        if self.gpus > 0 {
            self.replicas = self.replicas_in(layout, seen);
        }
    }

    /// How often each GPU is offered, given that the kubelet knows `seen` devices. Fewer GPUs can give a multiple of the
    /// count too, so an explanation by a setting goes before one by arithmetic.
    fn replicas_in(&self, layout: &Layout, seen: u32) -> u32 {
        let of_all = |replicas| self.gpus.saturating_mul(replicas);
        match (layout.discovered_gpus, layout.discovered_replicas) {
            (Some(gpus), Some(replicas)) if replicas > 1 && gpus.saturating_mul(replicas) == seen => replicas,
            _ if seen == of_all(self.replicas) => self.replicas,
            _ if self.replicas == layout.replicas && seen < of_all(self.replicas) => self.replicas,
            (_, Some(replicas)) if seen == of_all(replicas) => replicas,
            _ if seen.is_multiple_of(layout.replicas) && seen <= of_all(layout.replicas) => layout.replicas,
            _ if seen.is_multiple_of(self.gpus) => seen / self.gpus,
            _ => self.replicas,
        }
    }

    /// Whether the node's plugin has not seen the error for which an earlier one withdrew a GPU. A device plugin's mere
    /// restart does not count, since it withdraws GPUs for harmless XIDs too, and does not say for which.
    fn is_loss_forgotten(&self, draft: &Draft, health: &Health, (vendor, allocation): (Vendor, Allocation)) -> bool {
        let has_moved = self.is_published != (allocation == Allocation::Dra)
            || [WORKLOAD, ALLOCATION].iter().any(|cause| draft.has_applied(vendor, cause));
        let is_repaired = health.recovery.as_ref().is_some_and(|recovery| recovery.done.is_some());
        let mut uncured = health.faults.iter().filter(|fault| lacks_one(fault) && health.rebooted < Some(fault.since));
        uncured.any(|fault| {
            has_moved || (self.is_tainted && !is_repaired && plugins(draft, vendor).any(|pod| pod.since > fault.since))
        })
    }

    /// How many devices the node should offer, given that it offers `usable`.
    fn expected(&self, layout: &Layout, usable: u32) -> u32 {
        if !layout.partition.is_empty() {
            return self.devices.unwrap_or_default();
        }
        let is_known = self.replicas == layout.replicas || Some(self.replicas) == layout.discovered_replicas;
        let as_set = if is_known { self.gpus.saturating_mul(self.replicas) } else { self.gpus };
        as_set.max(usable.checked_next_multiple_of(self.gpus).unwrap_or_default())
    }
}

/// How many devices the node had when it last offered them all.
pub fn remembered(node: &Node, vendor: Vendor) -> Option<u32> {
    let count = Count::of(node, vendor)
        .filter(|count| count.settling_since.is_none() || (count.partition.is_empty() && count.gpus > 0))?;
    if count.partition.is_empty() { Some(count.gpus.saturating_mul(count.replicas.max(1))) } else { count.devices }
}

/// How many GPUs the machine has been seen with, or 0.
pub fn gpus(node: &Node, vendor: Vendor) -> u32 {
    Count::of(node, vendor).map_or(0, |count| count.gpus)
}

/// How often each GPU was last seen to be offered, or 0.
pub fn replicas(node: &Node, vendor: Vendor) -> u32 {
    Count::of(node, vendor).map_or(0, |count| count.replicas)
}

/// Whether another machine has taken the node's name since its GPUs were counted.
pub fn is_other_machine(node: &Node) -> bool {
    [keys::GPUS, amd::GPUS].iter().any(|key| node.annotations.get(key).is_some())
        && node.annotations.get(keys::MACHINE).unwrap_or_default() != node.machine
}

/// The count as this plan leaves it, in the form that `physical` reads.
pub fn text<'d>(draft: &'d Draft, vendor: Vendor) -> Option<&'d str> {
    draft.annotation(key(vendor))
}

/// A machine's physical GPUs, unless they are unknown or a person has accepted their number.
pub fn physical(text: &str) -> Option<u32> {
    serde_json::from_str(text).ok().filter(|count: &Count| count.gpus > 0 && !count.is_accepted).map(|count| count.gpus)
}

/// A machine's physical GPUs, unless they are unknown.
pub fn whole(text: &str) -> Option<u32> {
    serde_json::from_str(text).ok().map(|count: Count| count.gpus).filter(|gpus| *gpus > 0)
}

pub fn accept(draft: &mut Draft, vendor: Vendor) {
    if let Some(count) = text(draft, vendor).and_then(|text| serde_json::from_str(text).ok()) {
        draft.set_annotation(key(vendor), Some(&json!(Count { is_accepted: true, ..count }).to_string()));
    }
}

pub fn forget(draft: &mut Draft, vendor: Vendor) {
    draft.set_annotation(key(vendor), None);
    if [keys::GPUS, amd::GPUS].iter().all(|key| draft.annotation(key).is_none()) {
        draft.set_annotation(keys::MACHINE, None);
    }
}

/// Brings the count of a node that is to run a device plugin up to date, and gives the draft its supply.
pub fn plan(pass: &mut Pass, draft: &mut Draft, vendor: Vendor, layout: &Layout) {
    let offers = draft.node.offers_of(vendor);
    update(pass, draft, (vendor, Allocation::DevicePlugin), layout, Some(offers));
}

/// The same for a DRA driver, which says which GPU each device belongs to, so that no partition hides one. `harmless`
/// are the XIDs that it is told to skip, which a pod that has yet to be restarted does not.
pub fn plan_for_dra(pass: &mut Pass, draft: &mut Draft, vendor: Vendor, harmless: impl FnOnce() -> Vec<u32>) {
    if !pass.can_see(&[Kind::ResourceSlice]) {
        return;
    }
    let published = pass.snapshot.slices.published(&draft.node.name, vendor);
    let offer = Some(published.gpus(&[])).filter(|offer| offer.usable == offer.known);
    let offer = offer.unwrap_or_else(|| published.gpus(&harmless()));
    // Until a node that has come from a device plugin publishes anything, NVIDIA's validator speaks of its GPUs with its claim.
    if offer.known == 0
        && vendor == Vendor::Nvidia
        && Count::of(draft.node, vendor).is_some_and(|count| !count.is_published)
    {
        return;
    }
    let layout = Layout { replicas: 1, ..Layout::default() };
    update(pass, draft, (vendor, Allocation::Dra), &layout, (!published.is_partial).then(|| vec![offer]));
}

fn update(
    pass: &mut Pass,
    draft: &mut Draft,
    (vendor, allocation): (Vendor, Allocation),
    layout: &Layout,
    offers: Option<Vec<Offer>>,
) {
    let node = draft.node;
    let is_its = |pod: &&&OperandPod| allocation_by(&pod.daemon_set, vendor) == Some(allocation);
    let plugins: Vec<_> = draft.pods.iter().filter(is_its).collect();
    let (has_plugin, is_running) = (!plugins.is_empty(), plugins.iter().any(|pod| pod.ready && !pod.terminating));
    let is_served = node.ready && !layout.is_changing && is_running && offers.is_some();
    let offers = offers.unwrap_or_default();
    let offered = || offers.iter().filter(|offer| offer.usable > 0);
    let usable = offered().map(|offer| offer.usable).fold(0, u32::saturating_add);
    let seen = offered().map(|offer| offer.known).fold(0, u32::saturating_add);
    let resource = offers.first().map_or("GPUs", |offer| offer.resource);
    let reduced = offered().find(|offer| offer.usable < offer.known).map_or(resource, |offer| offer.resource);
    let empty = offers.iter().find(|offer| offer.usable == 0 && offer.known > 0);

    let (stored, health) = (Count::of(node, vendor), Health::of(node));
    let mut count = stored.clone().unwrap_or_else(|| Count { partition: layout.partition.clone(), ..Count::default() });
    let is_other_machine = node.annotations.get(keys::MACHINE).unwrap_or_default() != node.machine;
    // Part of what names a partition goes while the node's operands restart.
    let is_other_partition = (layout.is_changing || (is_served && usable > 0)) && count.partition != layout.partition;
    if stored.is_some() && (is_other_machine || is_other_partition) {
        let gpus = if is_other_machine { 0 } else { count.gpus };
        let was_short = count.hides_a_loss || (count.partition.is_empty() && health.faults.iter().any(lacks_one));
        let hides_a_loss = was_short && gpus > 0 && !layout.partition.is_empty() && !layout.is_discovered;
        let (partition, settling_since) = (layout.partition.clone(), Some(pass.now));
        let is_accepted = count.is_accepted && !is_other_machine;
        count = Count { gpus, partition, settling_since, hides_a_loss, is_accepted, ..Count::default() };
    }
    count.hides_a_loss &=
        health.recovery.as_ref().is_some_and(|recovery| recovery.done.is_none() || !draft.is_being_repaired());
    if count.settling_since.is_some() && pass.has_come(clock(&mut count.settling_since, pass.now) + SETTLING_SECONDS) {
        count.settling_since.take_if(|_| !layout.is_changing);
    }
    // A new driver is judged by the count, which therefore cannot wait.
    let awaits_driver = draft.disruption(vendor).is_some_and(|state| state.admitted.contains_key(DRIVER));
    if awaits_driver && draft.is_untouched() && is_served && usable > 0 && !is_other_machine && !is_other_partition {
        count.settling_since = None;
    }
    // Format 2 kept a count only in the record of a sick node.
    if let Some((resource, known)) = health.expected.as_ref().filter(|_| stored.is_none()) {
        count.learn(layout, resource, *known);
    }
    if is_served && usable > 0 && count.settling_since.is_none() {
        let seen = if health.accepts_missing_gpus() { usable } else { seen };
        match allocation {
            Allocation::DevicePlugin => count.learn(layout, resource, seen),
            Allocation::Dra => (count.gpus, count.replicas) = (count.gpus.max(seen), 1),
        }
        count.hides_a_loss |= usable >= count.expected(layout, usable)
            && stored.as_ref().is_some_and(|stored| stored.is_loss_forgotten(draft, &health, (vendor, allocation)));
        count.is_tainted = allocation == Allocation::Dra && offered().any(|offer| offer.usable < offer.known);
        count.is_published = allocation == Allocation::Dra;
    }
    let is_known = stored.is_some() || count.gpus > 0 || count.devices.is_some();
    if is_known && stored.as_ref() != Some(&count) {
        draft.set_annotation(key(vendor), Some(&json!(count).to_string()));
    }
    if is_known && is_other_machine {
        draft.set_annotation(keys::MACHINE, Some(&node.machine));
    }

    let is_settling = count.settling_since.is_some();
    // A reboot undoes a partition, and the plugin may offer the whole GPUs before a manager has divided them again.
    let may_be_undone = !layout.partition.is_empty() && usable == seen;
    let awaits_manager = may_be_undone && draft.pods.iter().any(|pod| !pod.ready && is_manager(&pod.daemon_set));
    let is_confirmed = layout.discovered_gpus.is_some_and(|gpus| gpus < count.gpus);
    let short = |resource: &str, usable, expected: u32| {
        let grace_seconds = match usable {
            0 => RESTART_SECONDS,
            _ if may_be_undone && (usable == count.gpus || usable <= expected / 2) => SETTLING_SECONDS,
            _ if is_settling && usable == seen => RESTART_SECONDS,
            // The plugin may be between two settings for sharing.
            _ if usable == seen
                && usable.is_multiple_of(count.gpus)
                && layout.partition.is_empty()
                && !is_confirmed =>
            {
                RESTART_SECONDS
            }
            _ => 0,
        };
        Box::new(Shortage { resource: resource.into(), usable, expected, grace_seconds })
    };
    // No earlier layout has fewer devices than the machine has GPUs, so their count holds as soon as they are whole.
    let at_least = if layout.partition.is_empty() { count.gpus } else { 0 };
    let expected = seen.max(if is_settling { at_least } else { count.expected(layout, usable) });
    let supply = match empty {
        _ if !is_known && ((usable == 0 && empty.is_none()) || !has_plugin) => Supply::Uncounted,
        _ if !is_served || (awaits_manager && usable < expected) => Supply::Unknown,
        first if usable == 0 => Supply::Short(short(resource, 0, first.map_or(expected.max(1), |offer| offer.known))),
        _ if usable < seen => Supply::Short(short(reduced, usable, expected)),
        // The plugin registers the resources of a partition one after another.
        Some(offer) if usable >= expected || !layout.partition.is_empty() => {
            Supply::Leftover(short(offer.resource, 0, offer.known))
        }
        _ if usable < expected => Supply::Short(short(resource, usable, expected)),
        _ if count.hides_a_loss => Supply::Hidden,
        _ if is_settling => Supply::Settling,
        _ => Supply::Complete,
    };
    draft.set_supply(vendor, supply);
}

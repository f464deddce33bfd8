//! A node together with the changes planned for it so far, so that each rule sees the earlier ones' results and the
//! node is written once.

use serde_json::{Value, json};

use super::count::Supply;
use super::health::Health;
use super::{Disruption, Phase, Record, clock, import, mirror};
use crate::api::StringMap;
use crate::model::history::{Happening, Hit};
use crate::model::{Action, Change, Edit, Event, Key, Kind, Subject, Taint, affinity, keys};
use crate::operands::DaemonSet;
use crate::operands::nvidia::pooled;
use crate::snapshot::{Node, OperandPod, Vendor};

/// The taints with which Karpenter and Cluster Autoscaler take a node that they are about to delete.
const DRAINING_TAINTS: [&str; 3] =
    ["karpenter.sh/disrupted", "karpenter.sh/disruption", "ToBeDeletedByClusterAutoscaler"];

#[derive(Clone)]
pub struct Draft<'a> {
    pub node: &'a Node,
    /// The operand pods that are on the node, or meant for it.
    pub pods: Vec<&'a OperandPod>,
    pub record: Record,
    pub stored: Stored,
    /// The DaemonSet of a pod that the node is to leave for its pool's, or that is on trial for the pool.
    pub moving_operand: Option<&'a str>,
    /// NVIDIA's and AMD's.
    supplies: [Supply; 2],
    version: u64,
    edit: Edit,
    events: Vec<Event>,
    condition: Option<Value>,
}

/// What the record said when the plan began.
#[derive(Clone, Default)]
pub struct Stored {
    pub disruption: Option<Box<Disruption>>,
    pub group: Option<String>,
    /// The pods in `Record::evicting`.
    pub evicting: Vec<Hit>,
    /// How many of the first entries in `Record::unfiled` the cluster has.
    pub unfiled: usize,
}

impl Stored {
    pub fn of(record: &Record) -> Self {
        let evicting = record.evicting.as_ref().map(|entry| entry.jobs.clone()).unwrap_or_default();
        Self {
            disruption: record.disruption.clone(),
            group: record.group.clone(),
            evicting,
            unfiled: record.unfiled.len(),
        }
    }
}

/// The drafts that a DaemonSet's selector and affinity admit, whatever their taints.
pub fn selected_by<'d, 'a>(
    daemon_set: &DaemonSet,
    drafts: &'d [Draft<'a>],
) -> impl Iterator<Item = &'d Draft<'a>> + use<'d, 'a> {
    let (selector, affinity) = (daemon_set.node_selector.clone(), daemon_set.affinity());
    drafts.iter().filter(move |draft| draft.matches(&selector) && draft.has_affinity(&affinity))
}

impl<'a> Draft<'a> {
    pub fn new(node: &'a Node, version: u64, pods: Vec<&'a OperandPod>, now: i64) -> Self {
        let record = node.annotations.get(keys::DISRUPTION).map(Record::parse).unwrap_or_default();
        let (stored, supplies, edit, events) = Default::default();
        let mut draft =
            Self { node, pods, record, stored, supplies, version, edit, events, condition: None, moving_operand: None };
        let mut ended = None;
        if !draft.record.is_unreadable {
            import::import(&mut draft, now);
            ended = mirror::obey(&mut draft);
        }
        draft.stored = Stored::of(&draft.record);
        ended.into_iter().for_each(|state| draft.log_end(now, &state, Happening::Opened));
        draft
    }

    /// The node's disruption, if it is for this vendor's GPUs.
    pub fn disruption(&self, vendor: Vendor) -> Option<&Disruption> {
        self.record.disruption.as_deref().filter(|state| state.vendor == vendor)
    }

    pub fn phase(&self, vendor: Vendor) -> Phase {
        let is_pending = || {
            vendor == Vendor::Nvidia && self.label(keys::upgrade::STATE) == Some(mirror::name(vendor, Phase::Pending))
        };
        self.disruption(vendor)
            .map_or_else(|| if is_pending() { Phase::Pending } else { Phase::Idle }, |state| state.phase)
    }

    /// The phase as if no repair were under way.
    pub fn planned_phase(&self, vendor: Vendor) -> Phase {
        match self.disruption(vendor) {
            Some(state) => state.planned().map_or(Phase::Idle, |planned| planned.phase),
            None => self.phase(vendor),
        }
    }

    /// Whether the queue has taken the node in, for either vendor.
    pub fn is_being_disrupted(&self) -> bool {
        self.record.disruption.is_some() || self.record.is_unreadable
    }

    /// Whether the node is being emptied, and its GPUs are still as they were.
    pub fn is_untouched(&self) -> bool {
        self.record.disruption.as_ref().is_some_and(|state| state.phase.precedes_work() && state.can_withdraw())
    }

    /// Whether a vendor's program has been asked for a change and has yet to make it. It would make it under a job.
    pub fn has_armed_change(&self) -> bool {
        matches!(self.label(keys::MIG_STATE), Some("pending" | "rebooting"))
    }

    pub fn is_being_repaired(&self) -> bool {
        self.record.disruption.as_ref().is_some_and(|state| state.timing.is_repair())
    }

    /// Whether the node is being disrupted, and this cause has begun its change.
    pub fn has_applied(&self, vendor: Vendor, cause: &str) -> bool {
        self.disruption(vendor).is_some_and(|state| state.applied.contains_key(cause))
    }

    /// Whether the node has a cordon or the taint of AMD's upgrades, from anyone.
    pub fn is_fenced(&self) -> bool {
        self.is_cordoned() || self.taints().iter().any(|taint| taint.key == keys::amd::UPGRADE_TAINT)
    }

    /// The tool that has the node for work of its own.
    pub fn other_holder(&self) -> Option<&'static str> {
        if self.node.annotations.get(keys::KURED_REBOOTING).is_some() {
            return Some("kured");
        }
        self.node.taints.iter().any(|taint| taint.key == keys::upkeep::MEDIK8S_TAINT).then_some("medik8s")
    }

    /// Whether an autoscaler or another tool is taking the node.
    pub fn is_being_drained(&self) -> bool {
        self.node.taints.iter().any(|taint| DRAINING_TAINTS.contains(&taint.key.as_str()))
            || self.other_holder().is_some()
    }

    /// Whether the node is in someone else's hands, so that nothing is expected of it.
    pub fn is_held(&self) -> bool {
        self.record.disruption.as_ref().is_some_and(|state| state.phase == Phase::Held)
    }

    /// Whether the node takes no jobs, for whatever reason.
    pub fn is_unavailable(&self) -> bool {
        let node = self.node;
        !node.ready
            || self.is_fenced()
            || self.record.is_unreadable
            || self.is_being_drained()
            || (!node.taints.is_empty() && Health::of(node).is_quarantined())
    }

    pub fn supply(&self, vendor: Vendor) -> &Supply {
        &self.supplies[vendor as usize]
    }

    /// Whether a pod could be given any of the vendor's GPUs, by a device plugin or a DRA driver.
    pub fn offers(&self, vendor: Vendor) -> bool {
        match self.supply(vendor) {
            Supply::Uncounted | Supply::Unknown => self.node.offers(vendor),
            Supply::Short(short) => short.usable > 0,
            Supply::Settling | Supply::Hidden | Supply::Complete | Supply::Leftover(_) => true,
        }
    }

    pub(super) fn set_supply(&mut self, vendor: Vendor, supply: Supply) {
        self.supplies[vendor as usize] = supply;
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.edit.labels.get(key).map_or_else(|| self.node.labels.get(key), Option::as_deref)
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.label(key) == Some("true")
    }

    pub fn matches(&self, selector: &StringMap) -> bool {
        selector.iter().all(|(key, value)| self.label(key) == Some(value))
    }

    pub fn has_affinity(&self, affinity: &Value) -> bool {
        affinity::admits(affinity, &self.node.name, |key| self.label(key))
    }

    pub fn set_label(&mut self, key: &str, value: Option<&str>) {
        if self.node.labels.get(key) == value {
            self.edit.labels.remove(key);
        } else {
            self.edit.labels.insert(key.into(), value.map(String::from));
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.edit.annotations.get(key).map_or_else(|| self.node.annotations.get(key), Option::as_deref)
    }

    pub fn set_annotation(&mut self, key: &str, value: Option<&str>) {
        if self.node.annotations.get(key) == value {
            self.edit.annotations.remove(key);
        } else {
            self.edit.annotations.insert(key.into(), value.map(String::from));
        }
    }

    /// Whether an annotation says `true`.
    pub fn flag(&self, key: &str) -> bool {
        self.annotation(key) == Some("true")
    }

    pub fn set_flag(&mut self, key: &str, set: bool) {
        self.set_annotation(key, set.then_some("true"));
    }

    /// The Unix time in an annotation, which is set to `now` if it holds none, or one from a clock that was ahead.
    pub fn since(&mut self, key: &str, now: i64) -> i64 {
        let since = clock(&mut self.annotation(key).and_then(|text| text.parse().ok()), now);
        self.set_annotation(key, Some(&since.to_string()));
        since
    }

    pub fn is_cordoned(&self) -> bool {
        self.edit.unschedulable.unwrap_or(self.node.unschedulable)
    }

    /// Whether someone else has set the cordon. They may have lifted ours and set theirs between two plans.
    pub fn has_foreign_cordon(&self) -> bool {
        self.node.is_cordoned_by_others && !self.record.inherits_cordon
    }

    pub fn set_cordon(&mut self, cordoned: bool) {
        self.edit.unschedulable = (cordoned != self.node.unschedulable).then_some(cordoned);
    }

    pub fn remove_labels(&mut self, unwanted: impl Fn(&str) -> bool) {
        self.node.labels.iter().filter(|(key, _)| unwanted(key)).for_each(|(key, _)| self.set_label(key, None));
    }

    pub fn taints(&self) -> &[Taint] {
        self.edit.taints.as_ref().unwrap_or(&self.node.taints)
    }

    /// Sets an edit's labels and annotations.
    pub fn apply(&mut self, edit: &Edit) {
        edit.labels.iter().for_each(|(key, value)| self.set_label(key, value.as_deref()));
        edit.annotations.iter().for_each(|(key, value)| self.set_annotation(key, value.as_deref()));
    }

    fn replace_taint(&mut self, key: &str, with: Option<Taint>) {
        let others = self.taints().iter().filter(|taint| taint.key != key).cloned();
        self.edit.taints = Some(others.chain(with).collect()).filter(|taints| *taints != self.node.taints);
    }

    pub fn add_taint(&mut self, taint: Taint) {
        self.replace_taint(&taint.key.clone(), Some(taint));
    }

    pub fn remove_taint(&mut self, key: &str) {
        self.replace_taint(key, None);
    }

    pub fn pod_of(&self, daemon_set: &str) -> Option<&'a OperandPod> {
        self.pods.iter().filter(|pod| pod.daemon_set == daemon_set).min_by_key(|pod| pod.terminating).copied()
    }

    /// The node's pod from an operand's main DaemonSet or from any pool's. Of several, a running and ready one wins.
    pub fn operand_pod(&self, main: &str) -> Option<&'a OperandPod> {
        let pods = self.pods.iter().copied().filter(|pod| pooled::is_of(&pod.daemon_set, main));
        pods.min_by_key(|pod| (pod.terminating, !pod.ready))
    }

    pub fn announce(&mut self, warning: bool, reason: &str, note: String) {
        self.announce_as(None, warning, reason, note);
    }

    /// See `Event::name`.
    pub fn announce_as(&mut self, name: Option<&'static str>, warning: bool, reason: &str, note: String) {
        let about = Subject::new(&Key::new(Kind::Node, &self.node.name), &self.node.uid);
        let event = Event { name, ..Event::new(about, warning, reason, note) };
        if !self.events.contains(&event) {
            self.events.push(event);
        }
    }

    /// Has Events about other objects published once the node's write has been made.
    pub fn accompany(&mut self, events: Vec<Event>) {
        // The start of a rollout has some for every node, and a vector would grow to hold four.
        self.events.reserve_exact(events.len());
        self.events.splice(..0, events);
    }

    /// Turns the record into the annotation and its mirrors.
    pub fn store_record(&mut self) {
        if self.record.is_unreadable {
            return;
        }
        let text = (self.record != Record::default()).then(|| json!(self.record).to_string());
        self.set_annotation(keys::DISRUPTION, text.as_deref());
        if let Some(state) = self.record.disruption.clone() {
            mirror::show(self, &state);
        }
    }

    pub fn is_changed(&self) -> bool {
        self.edit != Edit::default()
    }

    /// Only the first condition set in a plan is written. The next plan asks for the others again.
    pub fn set_condition(&mut self, condition: Value) {
        self.condition.get_or_insert(condition);
    }

    pub fn into_action(self) -> Option<Action> {
        // A condition takes a write of its own, to the status. That would outdate the version in the node's patch, so
        // the patch goes first.
        if let Some(condition) = self.condition.clone().filter(|_| !self.is_changed()) {
            return Some(Action::new(
                Key::new(Kind::Node, &self.node.name),
                Change::Condition(condition),
                "its health has changed",
            ));
        }
        self.is_changed().then(|| Action {
            key: Key::new(Kind::Node, &self.node.name),
            change: Change::Patch { version: self.version, edit: self.edit },
            reason: self.events.last().map_or_else(|| "its labels are out of date".into(), |event| event.note.clone()),
            events: self.events,
        })
    }
}

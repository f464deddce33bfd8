//! The planner: from a snapshot and the time to actions and statuses. It uses no client, clock or environment.

mod amd;
mod causes;
mod disruption;
pub mod guards;
mod health;
pub mod history;
pub mod inventory;
mod jobs;
mod node;
mod nvidia;
pub mod objects;
mod orders;
mod pass;
mod queue;
mod rollout;
mod shortcut;
mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashSet};

use self::node::{DRIVER, Draft, Phase, mirror};
use self::orders::Orders;
use self::pass::Pass;
use self::queue::Queue;
use crate::api::{State, Status, UpgradeStatus};
use crate::model::history::Entry;
use crate::model::{Action, Edit, Key, Kind, keys};
use crate::operands::{Need, Settings};
use crate::snapshot::{Node, Snapshot, Vendor};
pub use jobs::gangs::Gangs;
pub use jobs::seconds;
pub use node::MAINTENANCE;
pub use node::health::{Health, Recovery, health_of};
pub use nvidia::nodes::leftovers::leftovers;
pub use nvidia::nodes::mig::has_gate as has_mig_gate;
pub use nvidia::takeover::hand_back;
pub use objects::adoption::SETTLE_SECONDS;
pub use orders::check as check_maintenance;
pub use queue::Replacement;
pub use shortcut::Shortcut;
pub use status::{Reason, StatusUpdate, rfc3339, shorten};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    Act,
    /// Plans as `Act` does, with no limit on the lists in a status.
    Explain,
    /// Plans as `Explain` does, but tells each node's whole upgrade in place of its next step.
    Preview,
}

#[derive(Debug, Default)]
pub struct Plan {
    pub actions: Vec<Action>,
    pub statuses: Vec<StatusUpdate>,
    /// The nodes whose pods the next plan needs to see.
    pub watch_workloads: BTreeSet<String>,
    /// The namespaces whose pods the next plan needs to see.
    pub watch_namespaces: BTreeSet<String>,
    /// Whether a node's turn depends on the jobs of all nodes.
    pub watch_jobs: bool,
    pub witnesses: guards::marks::Witnesses,
    /// The nodes on which a change is held back by jobs, each with that change.
    pub awaiting_jobs: BTreeMap<String, String>,
    /// When a time-out falls due, in Unix seconds.
    pub wake_at: Option<i64>,
    /// The nodes that the plan changes, watches, waits for or reports on. No other node can stand for one of these.
    pub singled_out: HashSet<String>,
    /// How many nodes were drafted, which in a shortened plan is fewer than there are.
    pub drafted: usize,
    pub figures: Figures,
    /// Each resource's status, whether or not that needs a write.
    pub verdicts: Vec<(Key, Status)>,
    /// What the write to `history::journal` adds.
    pub filed: Vec<Entry>,
    pub missing: Vec<Need>,
    /// The faults in the device plugin's configurations that `validate` takes for errors, though they are only notices
    /// here.
    pub mistakes: Vec<String>,
    /// Only in a preview.
    pub replacements: Vec<Replacement>,
    /// The objects whose dry run is still of interest.
    pub rehearsals: BTreeSet<Key>,
    /// The `namespace/name` of the pods whose eviction has yet to reach the history.
    pub evictions: BTreeSet<String>,
    /// The resources whose nodes' health has not been looked at.
    pub unchecked: Vec<Key>,
    /// Only in a preview: when the earliest window that a replacement waits for opens, in RFC 3339.
    pub first_window: Option<String>,
    /// Only in a preview: whether `disruption.evictAfter` puts off any of the evictions in `replacements`.
    pub awaits_idle_nodes: bool,
    /// Only in a preview: images that are needed, but are in no pod template.
    pub further_images: BTreeSet<String>,
}

impl Plan {
    /// How many changes to operands' pods can wait for the next refresh of the statuses: one fewer than a resource lacks
    /// ready pods. None waits where a plan is cheap, or while a node is emptied or upgraded and so is out of service.
    pub fn pod_changes_that_can_wait(&self) -> usize {
        let statuses = || self.verdicts.iter().map(|(_, status)| status);
        let is_working = !self.watch_workloads.is_empty()
            || !self.figures.sick_nodes.is_empty()
            || statuses().flat_map(|status| &status.upgrade).any(|nodes| nodes.in_progress > 0);
        let missing = statuses().map(|status| status.components.iter().map(|pods| pods.desired - pods.ready).sum());
        let fewest =
            missing.filter(|count: &i32| *count > 0).min().filter(|_| !is_working && self.drafted > shortcut::FEW);
        fewest.and_then(|count| usize::try_from(count - 1).ok()).unwrap_or_default()
    }

    /// Forgets the failures of the writes that are no longer asked for.
    pub fn forget_rejections(&self, snapshot: &mut Snapshot) {
        snapshot.rehearsed.retain(|key| self.rehearsals.contains(key));
        snapshot.evicted.retain(|path| self.evictions.contains(path));
        if snapshot.rejections.is_empty() {
            return;
        }
        let planned: BTreeSet<_> = self.actions.iter().map(|action| &action.key).collect();
        // A node whose write was refused goes to the back of the queue. If that were forgotten, it would take the next
        // turn from the others again.
        let nodes_take_turns =
            self.verdicts.iter().flat_map(|(_, status)| &status.upgrade).any(|nodes| nodes.waiting > 0);
        snapshot.rejections.retain(|key, _| planned.contains(key) || (key.kind == Kind::Node && nodes_take_turns));
    }
}

/// What the metrics show.
#[derive(Debug, Default)]
pub struct Figures {
    /// The state of the policy, if there is one that can be read.
    pub state: Option<State>,
    pub gpu_nodes: usize,
    /// How many kinds' watches are refused or overdue.
    pub failing_watches: usize,
    pub has_nfd_labels: bool,
    pub auto_upgrade: bool,
    pub upgrades: UpgradeStatus,
    /// How many more nodes could start an upgrade now.
    pub upgrade_slots: usize,
    pub toolkit: ToolkitFigures,
    /// Each sick node with its state.
    pub sick_nodes: Vec<(String, String)>,
    /// How many nodes have a detector that has fallen silent.
    pub unchecked_nodes: usize,
    pub degraded_nodes: usize,
    /// How many blockers each resource has, by reason.
    pub blockers: Vec<(Key, Reason, i32)>,
    pub fleet: Vec<inventory::Group>,
    /// The nodes that are being emptied or changed, each with its pool's component. Nodes in a wait that was asked for
    /// are left out.
    pub nodes_in_progress: Vec<(String, String)>,
}

/// What the metrics say of the toolkit.
#[derive(Debug, Default)]
pub struct ToolkitFigures {
    pub is_wanted: bool,
    pub lacks_nfd_label: bool,
    pub lacks_stream: bool,
    pub lacks_tag: bool,
    pub is_stream_broken: bool,
}

/// The edit that has a node tried again, if it has failed or its new driver keeps crashing.
pub fn retry_of(snapshot: &Snapshot, node: &Node) -> Option<Edit> {
    let draft = Draft::new(node, 0, Vec::new(), 0);
    if let Some(state) = draft.record.disruption.as_ref().filter(|state| state.phase.has_failed()) {
        let (key, value) = mirror::retry_label(state.vendor);
        return Some(Edit::default().label(key, Some(value)));
    }
    let mut records = snapshot.resources().filter_map(|(key, ..)| snapshot.rollouts(&key));
    let has_crashed = !draft.is_being_disrupted() && records.any(|record| record.failures.contains(&node.uid));
    (has_crashed && nvidia::is_of_interest(node))
        .then(|| Edit::default().annotation(keys::upgrade::REQUESTED, Some("true")))
}

/// Whether the queue is emptying the node for a new driver of NVIDIA's, or is replacing that.
pub fn is_emptied_for_its_driver(node: &Node) -> bool {
    Draft::new(node, 0, Vec::new(), 0).disruption(Vendor::Nvidia).is_some_and(|state| {
        let is_replaced = state.phase == Phase::Work && !state.applied.keys().any(|cause| cause != DRIVER);
        state.admitted.contains_key(DRIVER) && (state.phase.precedes_work() || is_replaced)
    })
}

/// Whether the queue is changing the node, and has not given up.
pub fn is_being_changed(node: &Node) -> bool {
    let record = Draft::new(node, 0, Vec::new(), 0).record;
    record.disruption.is_some_and(|state| state.phase.is_in_progress() && !state.applied.is_empty())
}

/// Whether the queue has admitted the node, and has not released it.
pub fn is_in_queue(node: &Node) -> bool {
    Draft::new(node, 0, Vec::new(), 0).is_being_disrupted()
}

/// Whether a maintenance holds the node.
pub fn is_held(node: &Node) -> bool {
    Draft::new(node, 0, Vec::new(), 0).is_held()
}

/// Whether the node's cordon is the queue's.
pub fn has_own_cordon(node: &Node) -> bool {
    Draft::new(node, 0, Vec::new(), 0).record.disruption.is_some_and(|state| state.owns_cordon)
}

/// The plan for all nodes, which `Shortcut` must equal.
#[cfg(test)]
pub fn plan(snapshot: &Snapshot, settings: &Settings, now: i64) -> Plan {
    with_guards(plan_for(Purpose::Act, snapshot, settings, now), snapshot, settings, now)
}

/// The guards come last and apart, since they need every node even where the rest of a plan is shortened.
fn with_guards(plan: Plan, snapshot: &Snapshot, settings: &Settings, now: i64) -> Plan {
    let mut pass = Pass::new(Purpose::Act, snapshot, settings, now).resuming(plan);
    guards::absent::spare_their_objects(&mut pass);
    guards::marks::plan(&mut pass);
    pass.finish()
}

/// Plans all but the guards.
pub fn plan_for(purpose: Purpose, snapshot: &Snapshot, settings: &Settings, now: i64) -> Plan {
    let mut pass = Pass::new(purpose, snapshot, settings, now);
    let mut drafts = pass.drafts(|node| match nvidia::is_of_interest(node) {
        true => !settings.only_amd || amd::has_gpu(node),
        false => settings.serves_amd && amd::is_of_interest(snapshot, node),
    });
    let mut queue = Queue::new(&pass);
    let orders = Orders::of(&mut pass, &drafts);
    amd::count_beside_nvidias(&mut pass, &mut drafts);
    let nvidia = nvidia::request(&mut pass, &mut queue, &orders, &mut drafts);
    let amd = settings.serves_amd.then(|| amd::request(&mut pass, &mut queue, &orders, &mut drafts));
    causes::retirement::forget(&pass, &mut drafts);
    queue.advance(&mut pass, &mut drafts);
    orders::conclude(&mut pass, &queue, &orders, &mut drafts);
    history::file(&mut pass, &mut drafts);
    drafts.iter_mut().for_each(Draft::store_record);
    nvidia.conclude(&mut pass, &queue, &drafts);
    amd.into_iter().for_each(|amd| amd.conclude(&mut pass, &queue, &drafts));
    pass.plan.figures.fleet = inventory::count(&drafts);
    pass.plan.drafted = drafts.len();
    pass.plan.actions.extend(drafts.into_iter().filter_map(Draft::into_action));
    pass.plan.figures.failing_watches = snapshot.unseen.len();
    pass.finish()
}

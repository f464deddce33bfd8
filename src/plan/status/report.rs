//! Collects what a resource's status will say, within bounds.

use std::collections::{BTreeMap, BTreeSet, HashSet};

pub use super::reason::Reason;
use super::wait::{Asked, Wait, rfc3339};
use crate::api::amd::AmdStatus;
use crate::api::{
    Blocker, ComponentStatus, DegradedNode, Pending, RolloutStatus, SickNode, UncheckedNode, UpgradeStatus,
};
use crate::operands::Need;
use crate::plan::Purpose;

/// The most entries in any list of a stored status.
pub const LIMIT: usize = 20;
const MESSAGE_LIMIT: usize = 800;

/// Where a blocker is; any part may be empty.
#[derive(Clone, Copy, Default)]
pub struct Place<'a> {
    pub component: &'a str,
    pub node: &'a str,
    pub pod: &'a str,
}

impl<'a> Place<'a> {
    pub fn component(component: &'a str) -> Self {
        Self { component, ..Self::default() }
    }

    pub fn node(component: &'a str, node: &'a str) -> Self {
        Self { component, node, pod: "" }
    }
}

#[derive(Clone, Debug)]
pub struct Report {
    /// The most entries in a list.
    pub limit: usize,
    /// The ConfigMaps and Secrets, or entries of them, that were missed.
    pub missing: Vec<Need>,
    pub components: Vec<ComponentStatus>,
    pub notices: Vec<String>,
    pub upgrade: Option<UpgradeStatus>,
    pub rollouts: Vec<RolloutStatus>,
    pub sick_nodes: Vec<SickNode>,
    pub degraded_nodes: Vec<DegradedNode>,
    pub has_checked_health: bool,
    /// The first `limit` nodes whose health is not known, and how many there are.
    pub unchecked_nodes: Vec<UncheckedNode>,
    pub unchecked_count: usize,
    pub amd: AmdStatus,
    /// See `Figures::nodes_in_progress`.
    pub in_progress: Vec<(String, String)>,
    /// The nodes that the report names, or would name if its lists had no limit.
    pub singled_out: HashSet<String>,
    pending: BTreeMap<Asked, Vec<Pending>>,
    /// For each rank, how many blockers there are, and the first `limit` of them.
    blockers: BTreeMap<Rank, (i32, Vec<Blocker>)>,
}

/// The order of blockers. Among failing pods, the component that the others depend on comes first, however it fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    group: Reason,
    layer: u8,
    reason: Reason,
}

impl Rank {
    fn of(reason: Reason, component: &str) -> Self {
        if ![Reason::ImagePullBackOff, Reason::ContainerCannotStart, Reason::CrashLoopBackOff].contains(&reason) {
            return Self { group: reason, layer: 0, reason };
        }
        let layer = match component.split('/').next().unwrap_or_default() {
            "driver" | "vgpu-manager" | "vfio-manager" => 0,
            "toolkit" => 1,
            "dcgm" | "dcgm-exporter" | "metrics-exporter" | "node-status-exporter" | "health-agent" => 3,
            _ => 2,
        };
        Self { group: Reason::ImagePullBackOff, layer, reason }
    }
}

pub fn shorten(mut message: String) -> String {
    if message.len() > MESSAGE_LIMIT {
        message.truncate(message.floor_char_boundary(MESSAGE_LIMIT));
        message.push_str("...");
    }
    message
}

impl Report {
    pub fn new(purpose: Purpose) -> Self {
        let limit = if purpose == Purpose::Act { LIMIT } else { usize::MAX };
        Self {
            limit,
            missing: Vec::new(),
            components: Vec::new(),
            notices: Vec::new(),
            upgrade: None,
            rollouts: Vec::new(),
            sick_nodes: Vec::new(),
            degraded_nodes: Vec::new(),
            has_checked_health: false,
            unchecked_nodes: Vec::new(),
            unchecked_count: 0,
            amd: AmdStatus::default(),
            in_progress: Vec::new(),
            singled_out: HashSet::new(),
            pending: BTreeMap::new(),
            blockers: BTreeMap::new(),
        }
    }

    pub fn counts(&self) -> impl Iterator<Item = (Reason, i32)> {
        let mut counts = BTreeMap::new();
        self.blockers.iter().for_each(|(rank, (count, _))| *counts.entry(rank.reason).or_default() += count);
        counts.into_iter()
    }

    pub fn blockers_of(&mut self, reason: Reason) -> impl Iterator<Item = &mut Blocker> {
        self.blockers.iter_mut().filter(move |(rank, _)| rank.reason == reason).flat_map(|(_, (_, listed))| listed)
    }

    pub fn single_out(&mut self, node: &str) {
        if !node.is_empty() && !self.singled_out.contains(node) {
            self.singled_out.insert(node.into());
        }
    }

    pub fn leave_unchecked(&mut self, node: &str, why: &str) {
        self.single_out(node);
        self.unchecked_count += 1;
        if self.unchecked_nodes.len() < self.limit {
            self.unchecked_nodes.push(UncheckedNode { name: node.into(), why: shorten(why.into()) });
        }
    }

    /// `message` is made only if the blocker will be listed.
    pub fn block(&mut self, reason: Reason, place: Place, message: impl FnOnce() -> String) {
        self.single_out(place.node);
        let (count, listed) = self.blockers.entry(Rank::of(reason, place.component)).or_default();
        if listed.len() < self.limit {
            let Place { component, node, pod } = place;
            let blocker = Blocker {
                reason: reason.name().into(),
                component: component.into(),
                node: node.into(),
                pod: pod.into(),
                message: shorten(message()),
            };
            // A bad shared setting fails every component in the same way.
            if node.is_empty() && listed.iter().any(|other| other.message == blocker.message) {
                return;
            }
            listed.push(blocker);
        }
        *count += 1;
    }

    /// Reports a wait: as pending work if it was asked for, and otherwise as a blocker. `message` is given what is
    /// awaited.
    pub fn wait(&mut self, reason: Reason, place: Place, wait: &Wait, message: impl FnOnce(&str) -> String) {
        match wait.asked {
            Some(_) => self.pend(place, wait),
            None => self.block(reason, place, || message(&wait.what)),
        }
    }

    /// Lists a wait if it was asked for. Nodes that wait for the same thing share an entry.
    pub fn pend(&mut self, place: Place, wait: &Wait) {
        let Some(asked) = wait.asked else { return };
        self.single_out(place.node);
        let (limit, listed) = (self.limit, self.pending.entry(asked).or_default());
        let is_same = |other: &&mut Pending| other.component == place.component && other.message == wait.what;
        if let Some(same) = listed.iter_mut().rev().take(LIMIT).find(is_same) {
            same.nodes += 1;
        } else if listed.len() < limit {
            listed.push(Pending {
                reason: format!("{asked:?}"),
                component: place.component.into(),
                node: place.node.into(),
                nodes: 1,
                message: wait.what.clone(),
                until: wait.until.map(rfc3339).unwrap_or_default(),
            });
        }
    }

    pub fn pending(&self) -> Vec<Pending> {
        // Nodes that wait for several changes are listed once.
        let mut seen = BTreeSet::new();
        let all = self
            .pending
            .values()
            .flatten()
            .filter(|pending| seen.insert((&pending.node, pending.nodes, &pending.message)));
        all.take(self.limit).cloned().collect()
    }

    pub fn has(&self, reason: Reason) -> bool {
        self.blockers.keys().any(|rank| rank.reason == reason)
    }

    pub fn worst(&self) -> Option<Reason> {
        self.blockers.keys().next().map(|rank| rank.reason)
    }

    pub fn blocker_count(&self) -> i32 {
        self.blockers.values().map(|(count, _)| count).sum()
    }

    /// The most urgent blockers, with room left for one of each reason.
    pub fn blockers(&self) -> Vec<Blocker> {
        let mut spare = self.limit.saturating_sub(self.blockers.len());
        let shares = self.blockers.values().flat_map(|(_, listed)| {
            let more = spare.min(listed.len().saturating_sub(1));
            spare -= more;
            listed.iter().take(1 + more)
        });
        shares.take(self.limit).cloned().collect()
    }

    /// Adds a driver pool's report to the policy's, except for its components. An NVIDIADriver keeps its own failures
    /// and notices to itself.
    pub fn absorb(&mut self, pool: &Self, is_resource: bool) {
        self.missing.extend(pool.missing.iter().cloned());
        self.singled_out.extend(pool.singled_out.iter().cloned());
        if !is_resource {
            self.notices.extend(pool.notices.iter().cloned());
        }
        for (rank, (count, listed)) in
            pool.blockers.iter().filter(|(rank, _)| !(is_resource && rank.reason.fails_the_resource()))
        {
            let ours = self.blockers.entry(*rank).or_default();
            ours.0 += count;
            ours.1.extend(listed.iter().cloned());
        }
        self.in_progress.extend(pool.in_progress.iter().cloned());
        self.rollouts.extend(pool.rollouts.iter().cloned());
        for (asked, listed) in &pool.pending {
            self.pending.entry(*asked).or_default().extend(listed.iter().cloned());
        }
        if let Some(theirs) = &pool.upgrade {
            let ours = self.upgrade.get_or_insert_default();
            ours.done += theirs.done;
            ours.in_progress += theirs.in_progress;
            ours.waiting += theirs.waiting;
            ours.failed += theirs.failed;
            ours.nodes.extend(theirs.nodes.iter().cloned());
            // Only NVIDIA's pools are summed.
            ours.nodes.sort_by_key(|node| (node.state != "upgrade-failed", node.state == "upgrade-required"));
            ours.nodes.truncate(self.limit);
        }
    }
}

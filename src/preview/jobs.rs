//! The jobs that a change concerns by another way than an eviction.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Forecast, Restart, offers};
use crate::model::{Kind, keys};
use crate::operands::nvidia::{mig_manager, pooled};
use crate::plan::{guards, has_mig_gate};
use crate::snapshot::{Controller, GpuUsers, Holder, Node, Snapshot};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Fate {
    /// The change is held back until the jobs have ended.
    Awaited,
    /// The change is made under the jobs.
    Harmed,
    /// The jobs run on, but would not fit the node if they were started again.
    Unfitting,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Concern {
    pub node: String,
    pub change: String,
    pub fate: Fate,
    pub jobs: Vec<String>,
}

impl Forecast {
    /// `live` is the cluster as it is, and `pods` are all that have not finished.
    pub fn concerns(&self, live: &Snapshot, restarts: &[Restart], pods: &[Holder]) -> Vec<Concern> {
        let (users, mut by_node) = (GpuUsers::of(&self.after), BTreeMap::<_, Vec<_>>::new());
        let is_job = |holder: &&Holder| {
            let usage = &holder.pod.usage;
            !matches!(usage.controller, Controller::Operand | Controller::ComputeDomain | Controller::Test)
                && users.includes_for_any_vendor(usage)
        };
        pods.iter().filter(is_job).for_each(|holder| by_node.entry(&*holder.pod.node).or_default().push(holder));

        let mut concerns = Vec::new();
        for (name, holders) in by_node {
            let Some(node) = self.after.nodes.get(name) else { continue };
            // A node that is emptied has its jobs named there.
            if self.replacements.get(name).is_some_and(|planned| planned.obstacle.is_none()) {
                continue;
            }
            let mut note = |(change, fate), jobs: &[&Holder]| {
                let jobs = jobs.iter().map(|holder| holder.pod.path()).collect();
                concerns.push(Concern { node: name.into(), change, fate, jobs });
            };
            let stopped = restarts.iter().filter(|restart| restart.node == name);
            let mut changes: Vec<_> = stopped.filter_map(|restart| unguarded_stop(live, node, restart)).collect();
            if changes.is_empty() {
                changes.extend(self.last.awaiting_jobs.get(name).map(|change| (change.clone(), Fate::Awaited)));
            }
            changes.extend(self.new_layout(live, node));
            changes.into_iter().for_each(|change| note(change, &holders));

            let mut held = BTreeMap::<_, (u32, Vec<_>)>::new();
            for holder in holders {
                for (resource, count) in &holder.requests {
                    let (total, holders) = held.entry(resource).or_default();
                    *total = total.saturating_add(*count);
                    holders.push(holder);
                }
            }
            for (resource, (total, holders)) in held {
                if let Some(offered) = offers::after(live, &self.after, name, resource).filter(|count| *count < total) {
                    let change = format!("it would offer {offered} of {resource}, and its pods hold {total}");
                    note((change, Fate::Unfitting), &holders);
                }
            }
        }
        concerns
    }

    /// A label that the user sets is the MIG manager's business, and no plan of the operator's shows it.
    fn new_layout(&self, live: &Snapshot, node: &Node) -> Option<(String, Fate)> {
        let profile = node.labels.get(keys::MIG_CONFIG)?;
        let is_the_operators = self.labels.get(&node.name).is_some_and(|set| set.contains_key(keys::MIG_CONFIG));
        if is_the_operators || live.nodes.get(&node.name)?.labels.get(keys::MIG_CONFIG) == Some(profile) {
            return None;
        }
        let mut pods = live.pods.values();
        let manager = pods.find(|pod| pod.node == node.name && pooled::is_of(&pod.daemon_set, mig_manager::NAME))?;
        let waits = has_mig_gate(live, manager) && !node.annotations.is_true(keys::IGNORE_JOBS);
        Some((format!("the MIG profile {profile}"), if waits { Fate::Awaited } else { Fate::Harmed }))
    }
}

/// The end of a pod that jobs need, unless the admission policy would put it off.
fn unguarded_stop(live: &Snapshot, node: &Node, restart: &Restart) -> Option<(String, Fate)> {
    let daemon_set = live.object(Kind::DaemonSet, &restart.daemon_set)?;
    let is_guarded = guards::mark_of(live, &daemon_set.uid).is_some() && !node.annotations.is_true(keys::IGNORE_JOBS);
    (guards::is_needed_by_jobs(Kind::DaemonSet, daemon_set) && !is_guarded && !restart.comes_back)
        .then(|| (format!("the removal of the pod {}", restart.pod), Fate::Harmed))
}

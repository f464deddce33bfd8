//! Runs the planner on a copy of the cluster until it has nothing more to do.

pub mod fields;
pub mod jobs;
mod offers;
pub mod price;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::Value;

use crate::model::keys;
use crate::model::{Action, Change, Edit, Key, Kind, affinity, taints};
use crate::operands::Settings;
use crate::plan::SETTLE_SECONDS;
use crate::plan::{Plan, Purpose, Replacement, plan_for};
use crate::snapshot::{Object, Snapshot};

/// The limit on rounds is far above the longest chain of changes that wait for one another.
const ROUNDS: usize = 30;

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Applied(Value),
    /// Only its metadata changes.
    Amended,
    Deleted,
}

#[derive(Debug)]
pub struct Forecast {
    pub objects: BTreeMap<Key, Effect>,
    /// The labels that change, by node.
    pub labels: BTreeMap<String, BTreeMap<String, Option<String>>>,
    pub replacements: BTreeMap<String, Replacement>,
    /// When the first window opens, if the replacements wait for one.
    pub first_window: Option<String>,
    pub awaits_idle_nodes: bool,
    /// The last plan, which says what is still wrong at the end.
    pub last: Plan,
    after: Snapshot,
    /// The UIDs of the operands that the operator would delete itself.
    deleted_pods: BTreeSet<String>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Restart {
    pub daemon_set: String,
    pub node: String,
    pub pod: String,
    /// False if the pod goes for good.
    pub comes_back: bool,
}

/// The nodes in `last.watch_workloads` whose pods the snapshot lacks have no replacement yet.
pub fn forecast(snapshot: &Snapshot, settings: &Settings, mut now: i64) -> Forecast {
    let mut forecast = Forecast {
        objects: BTreeMap::new(),
        labels: BTreeMap::new(),
        replacements: BTreeMap::new(),
        first_window: None,
        awaits_idle_nodes: false,
        last: Plan::default(),
        after: snapshot.clone(),
        deleted_pods: BTreeSet::new(),
    };
    for _ in 0..ROUNDS {
        let mut plan = plan_for(Purpose::Preview, &forecast.after, settings, now);
        // No pod goes in the copy, so its deletion is asked for again and again.
        plan.actions.retain(|action| match &action.change {
            Change::Delete { uid } if action.key.kind == Kind::Pod => {
                forecast.deleted_pods.insert(uid.clone());
                false
            }
            _ => true,
        });
        plan.actions.iter().for_each(|action| forecast.carry_out(action));
        let mut is_settled = plan.actions.is_empty() && plan.wake_at.is_none_or(|due| due > now + SETTLE_SECONDS);
        for replacement in &plan.replacements {
            // A later round counts its batches without the nodes that are done.
            let earlier = forecast.replacements.get(&replacement.node).map(|earlier| earlier.batch);
            let batch = earlier.flatten().or(replacement.batch);
            forecast.replacements.insert(replacement.node.clone(), Replacement { batch, ..replacement.clone() });
            is_settled &= earlier.is_some();
        }
        forecast.awaits_idle_nodes |= plan.awaits_idle_nodes;
        forecast.first_window = forecast.first_window.or(plan.first_window.clone());
        let is_replaced = |node: &str| {
            forecast.replacements.get(node).is_some_and(|planned| planned.obstacle.is_none() && planned.cause.is_none())
        };
        forecast.after.pods.retain(|pod| pod.driver.is_none() || !is_replaced(&pod.node));
        now += if plan.actions.is_empty() { SETTLE_SECONDS } else { 0 };
        forecast.last = plan;
        if is_settled {
            break;
        }
    }
    forecast
}

impl Forecast {
    fn carry_out(&mut self, Action { key, change, .. }: &Action) {
        let patch = match change {
            Change::Apply(body) | Change::TakeOver(body) => {
                self.after.put(key.kind, body.clone());
                return drop(self.objects.insert(key.clone(), Effect::Applied(body.clone())));
            }
            Change::Delete { .. } => {
                self.after.remove(key);
                return drop(self.objects.insert(key.clone(), Effect::Deleted));
            }
            Change::Patch { edit, .. } if key.kind == Kind::Node => return self.edit_node(&key.name, edit),
            Change::Patch { edit, .. } => edit.merge_patch(),
            Change::Amend { patch, .. } if patch["metadata"]["annotations"][keys::DORMANT_FIELDS].is_string() => {
                return self.after.set_dormant_aside(key);
            }
            Change::Amend { patch, .. } => patch.clone(),
            Change::Rehearse(_)
            | Change::Evict { .. }
            | Change::Annotate { .. }
            | Change::RehearseEviction { .. }
            | Change::Condition(_)
            | Change::Status { .. } => return,
        };
        let mut body = self.after.object(key.kind, &key.name).map(|live| live.body.clone()).unwrap_or_default();
        crate::json::merge(&mut body, &patch);
        self.after.put(key.kind, body);
        self.objects.entry(key.clone()).or_insert(Effect::Amended);
    }

    fn edit_node(&mut self, name: &str, edit: &Edit) {
        self.after.nodes.edit(name, |node| {
            (node.labels, node.annotations) =
                (node.labels.edited(&edit.labels), node.annotations.edited(&edit.annotations));
            node.unschedulable = edit.unschedulable.unwrap_or(node.unschedulable);
            edit.taints.iter().for_each(|taints| node.taints.clone_from(taints));
        });
        if !edit.labels.is_empty() {
            self.labels.entry(name.into()).or_default().extend(edit.labels.clone());
        }
    }

    /// The pods that Kubernetes would delete. `retemplated` are the DaemonSets whose pod template changes.
    pub fn restarts(&self, before: &Snapshot, retemplated: &BTreeSet<&str>) -> Vec<Restart> {
        let pods = self.after.pods.values().filter(|pod| !pod.terminating);
        let restarts = pods.filter(|pod| before.object(Kind::DaemonSet, &pod.daemon_set).is_some()).filter_map(|pod| {
            let node = self.after.nodes.get(&pod.node)?;
            let selects = |daemon_set: &&Object| {
                let live = daemon_set.daemon_set();
                let mut untolerated = taints::untolerated(&node.taints, &live.tolerations, live.host_network);
                live.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
                    && affinity::admits(&live.affinity, &node.name, |key| node.labels.get(key))
                    && untolerated.all(|taint| taint.effect != "NoExecute")
            };
            let daemon_set = self.after.object(Kind::DaemonSet, &pod.daemon_set).filter(selects);
            // A pool's DaemonSet has the label `app` of the one whose place it takes.
            let app = before.object(Kind::DaemonSet, &pod.daemon_set)?.daemon_set().pod_labels.get("app");
            let mut successors = self
                .after
                .all(Kind::DaemonSet)
                .filter(|other| app.is_some() && other.daemon_set().pod_labels.get("app") == app);
            let stays = daemon_set.is_some_and(|daemon_set| {
                !retemplated.contains(&*daemon_set.name)
                    || (daemon_set.daemon_set().is_on_delete && daemon_set.annotation(keys::FIRST_TEMPLATE).is_none())
            });
            (!stays || self.deleted_pods.contains(&pod.uid)).then(|| Restart {
                daemon_set: pod.daemon_set.to_string(),
                node: pod.node.to_string(),
                pod: pod.name.to_string(),
                comes_back: daemon_set.is_some() || successors.any(|other| selects(&other)),
            })
        });
        restarts.collect()
    }
}

//! `gpu-operator health`, `repair`, `quarantine`, `test` and `release`: list the sick nodes, or say what is to become of one.

use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::live::{Live, find_node, now};
use super::output::{Output, plain, table};
use super::verdicts::examine;
use super::{Exit, Failure, Target};
use crate::api::{SickNode, State, Status};
use crate::model::{Change, Edit, Key, Kind, keys};
use crate::operands::reboot;
use crate::plan::{Plan, Purpose, health_of, is_held, plan_for};
use crate::snapshot::Snapshot;

/// How long the operator gets to read an earlier request.
const ANSWER: Duration = Duration::from_secs(15);
const LONGEST_REASON: usize = 200;

#[derive(Debug, Args)]
pub struct Health {
    #[command(flatten)]
    output: Output,
}

/// What the operator would write to a node now.
fn pending_edit<'p>(plan: &'p Plan, node: &str) -> Option<&'p Edit> {
    plan.actions.iter().find_map(|action| match &action.change {
        Change::Patch { edit, .. } if action.key == Key::new(Kind::Node, node) => Some(edit),
        _ => None,
    })
}

/// A plan's entry has the state that its own writes lead to, which the node lacks while the operator is down.
fn as_it_stands(snapshot: &Snapshot, plan: &Plan, entry: SickNode) -> SickNode {
    let stored =
        snapshot.nodes.get(&entry.name).and_then(health_of).filter(|state| *state != "Sick").unwrap_or("Reported");
    if stored == entry.state || pending_edit(plan, &entry.name).is_none_or(|edit| edit.taints.is_none()) {
        return entry;
    }
    SickNode {
        state: stored.into(),
        next: "the operator has yet to act on it; if this lasts, see that it runs".into(),
        ..entry
    }
}

impl Health {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut live = Live::connect(target).await?;
        let (snapshot, verdicts) = examine(&mut live).await?;
        let plan = plan_for(Purpose::Explain, &snapshot, &live.settings, now());
        let sick = verdicts.iter().flat_map(|(_, status)| &status.sick_nodes);
        let sick: Vec<_> = sick.map(|node| as_it_stands(&snapshot, &plan, node.clone())).collect();
        let rows = sick.iter().map(|node| {
            vec![
                node.name.clone(),
                node.state.clone(),
                node.resets.to_string(),
                node.reboots.to_string(),
                plain(&node.evidence),
                plain(&node.next),
            ]
        });
        let unchecked: Vec<_> = verdicts.iter().flat_map(|(_, status)| &status.unchecked_nodes).collect();
        let is_idle = |(key, status): &&(Key, Status)| plan.unchecked.contains(key) && status.state != State::Ignored;
        let why = |(key, status): &(Key, Status)| {
            let of_health =
                status.blockers.iter().find(|blocker| blocker.component == "health" && blocker.node.is_empty());
            let why = of_health.or(status.blockers.first()).map_or("it is not carried out", |blocker| &blocker.message);
            format!("the nodes of {key}: {why}")
        };
        let mut resources: Vec<_> = verdicts.iter().filter(is_idle).map(why).collect();
        if snapshot.drivers.len() > 0 && snapshot.policies.len() + snapshot.gpu_clusters.len() == 0 {
            resources.push("NVIDIA's nodes: the cluster has neither a ClusterPolicy nor a GPUCluster".into());
        }
        let nodes = unchecked.iter().map(|node| format!("{}: {}", node.name, node.why));
        let gaps: Vec<_> =
            resources.iter().cloned().chain(nodes).map(|gap| format!("Not checked: {}", plain(&gap))).collect();
        let degraded: Vec<_> = verdicts.iter().flat_map(|(_, status)| &status.degraded_nodes).collect();
        let held: Vec<_> = snapshot.nodes.values().filter(|node| is_held(node)).map(|node| &node.name).collect();
        let text = || {
            let in_other_hands = held.iter().map(|node| format!("Held, and not looked at until that ends: {node}"));
            let worn = degraded.iter().map(|node| format!("Degraded: {}: {}", node.name, plain(&node.evidence)));
            let found = match (&sick[..], &gaps[..]) {
                ([], []) if held.is_empty() => "No node is sick.".into(),
                ([], _) => "No fault is known, but not every node is checked.".into(),
                _ => table(&["NODE", "STATE", "RESETS", "REBOOTS", "EVIDENCE", "NEXT"], rows),
            };
            [vec![found], worn.collect(), gaps.clone(), in_other_hands.collect()].concat().join("\n")
        };
        self.output
            .print(&json!({"sickNodes": sick, "degradedNodes": degraded, "heldNodes": held, "uncheckedNodes": unchecked, "uncheckedResources": resources}), text)?;
        Ok(if sick.is_empty() && degraded.is_empty() && gaps.is_empty() { Exit::Success } else { Exit::Pending })
    }
}

#[derive(Debug, Args)]
pub struct Quarantine {
    #[command(flatten)]
    word: Word,
    /// Why, for whoever finds the node later
    #[arg(long, value_parser = reason)]
    reason: String,
}

fn reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("say why the node is to take no jobs".into()),
        text if text.chars().count() > LONGEST_REASON => {
            Err(format!("it may have at most {LONGEST_REASON} characters"))
        }
        text => Ok(text.into()),
    }
}

impl Quarantine {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        self.word.say(target, &format!("{} {}", keys::health::QUARANTINE, self.reason)).await
    }
}

#[derive(Debug, Args)]
pub struct Word {
    /// The node
    node: String,
}

impl Word {
    pub async fn say(&self, target: &Target, word: &str) -> Result<Exit, Failure> {
        let (mut live, name) = (Live::connect(target).await?, &self.node);
        let (mut snapshot, deadline) = (live.snapshot().await?, Instant::now() + ANSWER);
        // A node holds one request at a time.
        while let Some(earlier) =
            find_node(&snapshot, name)?.annotations.get(keys::health::WORD).filter(|earlier| *earlier != word)
        {
            if timeout_at(deadline, live.cache.changed()).await.is_err() {
                let (earlier, key) = (plain(earlier), keys::health::WORD);
                return Err(Failure::Refused(format!(
                    "the operator has yet to read the earlier request `{earlier}` for the node {name}; see that it runs, or remove the node's annotation {key}"
                )));
            }
            snapshot = live.snapshot().await?;
        }
        let node = find_node(&snapshot, name)?;
        if !node.labels.is_true(keys::GPU_PRESENT) && node.labels.get(keys::amd::OWNER).is_none() {
            return Err(Failure::Refused(format!("the operator looks after no GPU on the node {name}")));
        }
        if let Some(why) = reboot::obstacle(&node.os_image, &node.boot_id).filter(|_| word == "repair") {
            return Err(Failure::Refused(format!(
                "the node {name} cannot be rebooted, since {why}; reboot it by other means"
            )));
        }
        let verb = word.split(':').next().unwrap_or(word);
        let edit = Edit::default().annotation(keys::health::WORD, Some(word));
        snapshot.nodes.edit(name, |node| node.annotations = node.annotations.edited(&edit.annotations));
        let plan = plan_for(Purpose::Explain, &snapshot, &live.settings, now());
        if !pending_edit(&plan, name).is_some_and(|edit| edit.annotations.contains_key(keys::health::WORD)) {
            let why = if is_held(find_node(&snapshot, name)?) {
                "a maintenance holds it; end that first"
            } else if verb == "release"
                && plan.unchecked.is_empty()
                && health_of(find_node(&snapshot, name)?) == Some("Repairing")
            {
                "its reboot has just begun; try again in 2 minutes"
            } else {
                "it is not checking its health; `kubectl gpu health` says why"
            };
            return Err(Failure::Refused(format!("the operator would not {verb} the node {name}, since {why}")));
        }
        let owes_a_test = || {
            let edited =
                pending_edit(&plan, name).and_then(|edit| edit.annotations.get(keys::health::TESTS)?.as_deref());
            edited.or_else(|| snapshot.nodes.get(name)?.annotations.get(keys::health::TESTS)).is_some()
        };
        if word == "test" && !owes_a_test() {
            return Err(Failure::Refused("there is no test; add one to health.tests".into()));
        }
        live.edit(&Key::new(Kind::Node, name), &edit, |_| true).await?;
        writeln!(
            io::stdout(),
            "Asked the operator to {verb} the node {name}. `kubectl gpu health` shows what follows."
        )?;
        Ok(Exit::Success)
    }
}

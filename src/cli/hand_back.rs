//! `gpu-operator hand-back`: the way back to NVIDIA's operator.
//!
//! That operator gives each driver DaemonSet its own template, and then restarts every pod of an older revision without
//! evicting its jobs. So the nodes are held by its skip label until their pods are marked as of the new revision.

use std::collections::BTreeMap;
use std::io::{self, Write};

use clap::Subcommand;
use serde_json::{Value, json};

use super::live::Live;
use super::verdicts::examine;
use super::{Exit, Failure, Target};
use crate::json::{items, text};
use crate::model::keys::{self, upgrade};
use crate::model::{Change, Edit, Key, Kind};
use crate::plan::guards::marks;
use crate::plan::hand_back::{is_unchanged, obstacles};
use crate::snapshot::{Node, Snapshot};

const REVISION: &str = "controller-revision-hash";
/// How many obstacles are named.
const SHOWN: usize = 20;

#[derive(Debug, Subcommand)]
pub enum HandBack {
    /// Before the rollback: check that it is safe, and keep either operator from replacing a driver
    Prepare,
    /// Once NVIDIA's operator runs: have it take the drivers as they are. Exits with 3 while any node is still held
    Finish,
    /// Undo `prepare`, and stay with this operator
    Cancel,
}

fn hold(value: Option<&str>) -> Edit {
    Edit::default().label(upgrade::SKIP, value).annotation(keys::HANDING_BACK, value)
}

fn held(snapshot: &Snapshot) -> impl Iterator<Item = &Node> {
    snapshot.nodes.values().filter(|node| node.annotations.is_true(keys::HANDING_BACK))
}

async fn edit_node(live: &Live, node: &str, edit: &Edit) -> Result<(), Failure> {
    live.edit(&Key::new(Kind::Node, node), edit, |_| true).await
}

impl HandBack {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut live = Live::connect(target).await?;
        match self {
            Self::Prepare => prepare(&mut live).await.map(|()| Exit::Success),
            Self::Finish => finish(&mut live).await,
            Self::Cancel => {
                let snapshot = live.snapshot().await?;
                for node in held(&snapshot) {
                    edit_node(&live, &node.name, &hold(None)).await?;
                }
                writeln!(io::stdout(), "Nodes let go: {}", held(&snapshot).count())?;
                Ok(Exit::Success)
            }
        }
    }
}

async fn prepare(live: &mut Live) -> Result<(), Failure> {
    let (_, verdicts) = examine(live).await?;
    let snapshot = live.snapshot_with_jobs().await?;
    let found = obstacles(&snapshot, &verdicts);
    if !found.is_empty() {
        let more = found.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more", more + 1));
        let lines: Vec<_> = found.into_iter().take(SHOWN).chain(more).collect();
        return Err(Failure::Refused(format!("going back now would disturb jobs:\n  {}", lines.join("\n  "))));
    }
    let drivers = snapshot.pods.values().filter(|pod| pod.driver.is_some());
    let nodes: Vec<_> = drivers.filter_map(|pod| snapshot.nodes.get(&pod.node)).collect();
    // A node that already has the skip label is not marked, so that `finish` and `cancel` leave a user's label alone.
    for node in nodes.iter().filter(|node| !node.labels.is_true(upgrade::SKIP)) {
        edit_node(live, &node.name, &hold(Some("true"))).await?;
    }
    Ok(writeln!(
        io::stdout(),
        "Nodes held: {}\nNow upgrade the release to NVIDIA's chart with the values that it has, and then run \
         `kubectl gpu hand-back finish`.",
        nodes.len()
    )?)
}

/// The hash of each DaemonSet's newest revision, by its UID.
async fn revisions(live: &Live) -> Result<BTreeMap<String, (i64, String)>, Failure> {
    let mut newest = BTreeMap::<_, (i64, String)>::new();
    let note = |revision: &Value| {
        let metadata = &revision["metadata"];
        let found = (revision["revision"].as_i64().unwrap_or_default(), text(&metadata["labels"][REVISION]).to_owned());
        for owner in items(&metadata["ownerReferences"]) {
            let known = newest.entry(text(&owner["uid"]).to_owned()).or_default();
            *known = found.clone().max(known.clone());
        }
    };
    live.client.list_here(Kind::ControllerRevision, note).await?;
    Ok(newest)
}

/// NVIDIA's operator would leave our finalizer and our marks for ever.
async fn lift_guards(live: &Live, snapshot: &Snapshot) -> Result<(), Failure> {
    let namespace = Key::new(Kind::Namespace, live.client.namespace());
    live.edit(&namespace, &marks::removal(snapshot, &BTreeMap::new()), |_| true).await?;
    for (key, ..) in snapshot.resources().filter(|(key, ..)| !key.kind.is_only_for_amd()) {
        let without_finalizer = |found: &Value, version| {
            let all = &found["metadata"]["finalizers"];
            let others: Value = items(all).filter(|name| *name != keys::JOBS_FINALIZER).cloned().collect();
            let patch = json!({"metadata": {"finalizers": others}});
            items(all).any(|name| name == keys::JOBS_FINALIZER).then_some(Change::Amend { version, patch })
        };
        live.change(&key, without_finalizer).await?;
    }
    for Key { kind, name } in marks::policy_keys(&live.settings) {
        live.client.delete(kind, &name).await?;
    }
    Ok(())
}

async fn finish(live: &mut Live) -> Result<Exit, Failure> {
    // The revisions are read last, so that they are no older than the templates.
    let snapshot = live.snapshot().await?;
    let revisions = revisions(live).await?;
    let mut staying = BTreeMap::new();
    for pod in snapshot.pods.values().filter(|pod| pod.driver.is_some() && !pod.terminating) {
        let Some(daemon_set) = snapshot.object(Kind::DaemonSet, &pod.daemon_set) else { continue };
        match is_unchanged(daemon_set, pod) {
            Err(why) => drop(staying.insert(pod.node.as_str(), why)),
            Ok(()) => {
                let newest = revisions.get(&daemon_set.uid).map(|(_, hash)| hash.as_str());
                let is_due = |found: &Value| {
                    found["metadata"]["uid"] == pod.uid
                        && newest.is_some_and(|hash| found["metadata"]["labels"][REVISION] != hash)
                };
                live.edit(&Key::new(Kind::Pod, &*pod.name), &Edit::default().label(REVISION, newest), is_due).await?;
            }
        }
    }
    let (mut released, mut exit) = (0, Exit::Success);
    for node in held(&snapshot) {
        if let Some(why) = staying.get(node.name.as_str()) {
            exit = Exit::Pending;
            writeln!(io::stdout(), "{} is still held: {why}", node.name)?;
            continue;
        }
        // NVIDIA's operator queued the node while its pod had the old revision, and would cordon it.
        let is_queued = node.labels.get(upgrade::STATE) == Some("upgrade-required");
        let edit = if is_queued { hold(None).label(upgrade::STATE, Some("upgrade-done")) } else { hold(None) };
        edit_node(live, &node.name, &edit).await?;
        released += 1;
    }
    if live.has_nvidias_operator() {
        lift_guards(live, &snapshot).await?;
    }
    writeln!(io::stdout(), "Nodes handed back: {released}")?;
    Ok(exit)
}

//! `gpu-operator cleanup`: takes the operator's labels, annotations, taints and conditions off the nodes.

use std::collections::BTreeSet;
use std::io::Write;

use clap::Args;
use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Failure;
use super::output::plain;
use crate::cluster::{self, Client};
use crate::json::{items, text};
use crate::model::keys::amd::UPGRADE_TAINT;
use crate::model::keys::health::{CONDITION, DEGRADED, FAULT, REASON, RECORD, TAINT, WEAR};
use crate::model::keys::jobs::{STEERING_TAINT, slinky};
use crate::model::keys::upkeep;
use crate::model::{Action, Change, Key, Kind, Taint};
use crate::operands::nvidia::driver;
use crate::plan::{Health, Recovery, has_own_cordon, leftovers};
use crate::snapshot::Outcome;
use crate::snapshot::{Node, Row};

const PARALLEL_WRITES: usize = 16;
/// A node that changes between the list and the write is left to the next round.
const ROUNDS: usize = 5;

#[derive(Debug, Args)]
pub struct Cleanup {
    /// Print what would be removed, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Cleanup {
    pub async fn run(&self, client: &Client, out: &mut impl Write) -> Result<(), Failure> {
        if let Some(obstacle) = obstacle(client).await? {
            if !self.dry_run {
                return Err(Failure::Refused(obstacle));
            }
            eprintln!("Without --dry-run this would be refused: {obstacle}");
        }
        let (mut cleaned, mut failures) = (BTreeSet::new(), Vec::new());
        for _ in 0..ROUNDS {
            let mut actions = Vec::new();
            client.list(Kind::Node, "", |node| actions.extend(patch(node).into_iter().chain(conditions(node)))).await?;
            let outcome = async |action| match self.dry_run {
                true => (action, Outcome::Done(String::new())),
                false => (action, cluster::perform(client, action).await),
            };
            let mut outcomes = stream::iter(&actions).map(outcome).buffered(PARALLEL_WRITES);
            failures.clear();
            while let Some((Action { key, reason, .. }, outcome)) = outcomes.next().await {
                if let Outcome::Done(_) = outcome {
                    cleaned.insert(key.name.clone());
                    writeln!(out, "{}: {reason}", key.name)?;
                } else {
                    let why = outcome.failure().unwrap_or("it keeps changing");
                    failures.push(format!("{key}: {why}"));
                }
            }
            if failures.is_empty() {
                break;
            }
        }
        writeln!(out, "Nodes {}: {}", if self.dry_run { "that would be cleaned" } else { "cleaned" }, cleaned.len())?;
        match &failures[..] {
            [] => Ok(()),
            [first, ..] => Err(Failure::Refused(format!("{} nodes were not cleaned; {first}", failures.len()))),
        }
    }
}

/// Kubernetes deletes a DaemonSet's pod when its node loses a label, so nothing may still select on ours.
async fn obstacle(client: &Client) -> Result<Option<String>, Failure> {
    let mut found = None;
    for kind in Kind::OURS.into_iter().filter(|kind| *kind != Kind::NvidiaDriver) {
        // A DeviceConfig without `status.state` belongs to AMD's operator, which uses none of our labels.
        let note = |resource: &Value| {
            if kind != Kind::DeviceConfig || resource["status"]["state"].is_string() {
                found = Some(resource["metadata"]["name"].to_string());
            }
        };
        match client.list(kind, "", note).await {
            Err(error) if error.code() == Some(404) => {}
            listed => listed?,
        }
        if let Some(name) = found.take() {
            return Ok(Some(format!("the {kind} {name} exists, and its operands need the labels; delete it first")));
        }
    }
    for component in driver::COMPONENTS {
        let selector = format!("{}={component}", driver::COMPONENT_LABEL);
        client.list(Kind::Pod, &selector, |pod| found = Some(pod["metadata"]["name"].to_string())).await?;
    }
    Ok(found.map(|pod| format!("the driver pod {pod} exists; wait for it to go, or delete its DaemonSet")))
}

fn health(node: &Value) -> Health {
    Health::parse(text(&node["metadata"]["annotations"][RECORD]))
}

/// The removal of each condition that we or our agent have set. One of them may ask for the node to be destroyed.
fn conditions(node: &Value) -> Vec<Action> {
    let replacement = health(node).replacement_request.map(|(name, _)| name);
    let is_ours = |condition: &&Value| {
        let name = text(&condition["type"]);
        [CONDITION, FAULT, WEAR].contains(&name)
            || (upkeep::CONDITIONS.contains(&name) && condition["reason"] == upkeep::REASON)
            || (replacement.as_deref() == Some(name) && condition["reason"] == REASON)
    };
    let removal = |condition: &Value| {
        let (key, name) = (Key::new(Kind::Node, text(&node["metadata"]["name"])), text(&condition["type"]));
        Action::new(key, Change::Condition(json!({"type": name, "$patch": "delete"})), format!("the condition {name}"))
    };
    items(&node["status"]["conditions"]).filter(is_ours).map(removal).collect()
}

fn patch(node: &Value) -> Option<Action> {
    let (mut edit, metadata, health) = (leftovers(node), &node["metadata"], health(node));
    let Recovery { taints: own, labels, .. } = health.recovery.clone().unwrap_or_default();
    let taints = Vec::<Taint>::deserialize(&node["spec"]["taints"]).unwrap_or_default();
    let (ours, others): (Vec<_>, Vec<_>) = taints
        .into_iter()
        .partition(|taint| [TAINT, DEGRADED, STEERING_TAINT].contains(&&*taint.key) || own.contains(&taint.key));
    edit.taints = (!ours.is_empty()).then_some(others);
    edit.labels.extend(labels.into_iter().map(|key| (key, None)));
    if metadata["annotations"][slinky::OWN_CORDON] == "true" {
        edit = edit.annotation(slinky::OWN_CORDON, None).annotation(slinky::CORDON_REASON, None);
    }
    let keys = edit.labels.keys().chain(edit.annotations.keys()).chain(ours.iter().map(|taint| &taint.key));
    let mut reason = keys.map(String::as_str).collect::<Vec<_>>().join(" ");
    if reason.is_empty() {
        return None;
    }
    if <Row<Node> as Deserialize>::deserialize(node).is_ok_and(|row| has_own_cordon(&row.view)) {
        reason.push_str(" (unfinished work cordoned the node; uncordon it when it is fit for work)");
    }
    if edit.annotations.contains_key(slinky::OWN_CORDON) {
        reason.push_str(" (the node was cordoned so that Slurm drains it; uncordon it when it is fit for work)");
    }
    if items(&node["spec"]["taints"]).any(|taint| taint["key"] == UPGRADE_TAINT) {
        reason +=
            &format!(" (unfinished work left the taint {UPGRADE_TAINT}; remove it when the node is fit for work)");
    }
    if let Some(evidence) = health.evidence() {
        reason += &format!(
            " (it takes jobs again, though it was sick: {}; cordon it unless it is fit for work)",
            plain(&evidence)
        );
    }
    let version = metadata["resourceVersion"].as_str()?.parse().ok()?;
    Some(Action::new(Key::new(Kind::Node, metadata["name"].as_str()?), Change::Patch { version, edit }, reason))
}

//! `gpu-operator cleanup`: takes the operator's labels and annotations off the nodes.

use std::io::Write;

use clap::Args;
use futures::{StreamExt, stream};
use serde_json::Value;

use super::Failure;
use crate::cluster::{self, Client};
use crate::json::items;
use crate::model::keys::amd::UPGRADE_TAINT;
use crate::model::keys::health::RECORD;
use crate::model::{Action, Change, Key, Kind};
use crate::operands::nvidia::driver;
use crate::plan::{has_own_cordon, leftovers, own_marks};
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
        let (mut cleaned, mut failures) = (0, Vec::new());
        for _ in 0..ROUNDS {
            let mut actions = Vec::new();
            client.list(Kind::Node, "", |node| actions.extend(action(node))).await?;
            let outcome = async |action| match self.dry_run {
                true => (action, Outcome::Done(String::new())),
                false => (action, cluster::perform(client, action).await),
            };
            let mut outcomes = stream::iter(&actions).map(outcome).buffered(PARALLEL_WRITES);
            failures.clear();
            while let Some((Action { key, reason, .. }, outcome)) = outcomes.next().await {
                if let Outcome::Done(_) = outcome {
                    cleaned += 1;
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
        writeln!(out, "Nodes {}: {cleaned}", if self.dry_run { "that would be cleaned" } else { "cleaned" })?;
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

fn action(node: &Value) -> Option<Action> {
    let (edit, metadata) = (leftovers(node), &node["metadata"]);
    let keys: Vec<_> = edit.labels.keys().chain(edit.annotations.keys()).map(String::as_str).collect();
    if keys.is_empty() {
        return None;
    }
    let mut reason = keys.join(" ");
    if <Row<Node> as serde::Deserialize>::deserialize(node).is_ok_and(|row| has_own_cordon(&row.view)) {
        reason.push_str(" (an unfinished driver upgrade cordoned the node; uncordon it when it is fit for work)");
    }
    if items(&node["spec"]["taints"]).any(|taint| taint["key"] == UPGRADE_TAINT) {
        reason += &format!(
            " (an unfinished driver upgrade left the taint {UPGRADE_TAINT}; remove it when the node is fit for work)"
        );
    }
    let (taints, labels) = own_marks(metadata["annotations"][RECORD].as_str());
    if !taints.is_empty() {
        reason += &format!(
            " (its GPUs are sick; remove {} when the node is fit for work)",
            [taints, labels].concat().join(" and ")
        );
    }
    let version = metadata["resourceVersion"].as_str()?.parse().ok()?;
    Some(Action::new(Key::new(Kind::Node, metadata["name"].as_str()?), Change::Patch { version, edit }, reason))
}

//! `gpu-operator status`: the resources' state, worked out afresh, so that it is there while the operator is down too.

use std::time::Duration;

use clap::Args;
use serde_json::{Value, json};

use super::live::Live;
use super::node_status::Chain;
use super::output::{Colour, Output, bar, paint, plain, table};
use super::verdicts::examine;
use super::{Exit, Failure, Target};
use crate::api::{self, Blocker, State};
use crate::model::{Key, Kind};
use crate::plan::Reason;

const FRAME: Duration = Duration::from_millis(500);
/// The most entries of each list under `--watch`, so that a frame fits a screen.
const LINES_WATCHED: usize = 8;

#[derive(Debug, Args)]
pub struct Status {
    /// Show this node's chain, from discovery to allocatable GPUs
    node: Option<String>,
    /// Follow until all is ready
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    output: Output,
}

impl Status {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut live = Live::connect(target).await?;
        if live.deployment.as_ref().is_none_or(|found| found["status"]["availableReplicas"].as_i64() < Some(1)) {
            eprintln!("warning: no operator is available in the namespace {}", live.settings.namespace);
        }
        let mut shown = String::new();
        loop {
            let (snapshot, verdicts) = examine(&mut live).await?;
            let (is_ready, json, text) = match &self.node {
                Some(node) => {
                    let chain = Chain::of(node, &snapshot, &verdicts)?;
                    (chain.ready, json!(chain), chain.to_string())
                }
                None => {
                    let is_ready = verdicts.iter().all(|(_, status)| status.state != State::NotReady);
                    let text =
                        verdicts.iter().map(|(key, status)| self.describe(key, status)).collect::<Vec<_>>().join("\n");
                    (
                        is_ready,
                        json!({"ready": is_ready, "resources": verdicts.iter().map(as_json).collect::<Vec<_>>()}),
                        text,
                    )
                }
            };
            if !self.watch {
                self.output.print(&json, || text)?;
                return Ok(if is_ready { Exit::Success } else { Exit::Pending });
            }
            if text != shown {
                self.output.print_frame(&json, &text)?;
                shown = text;
            }
            if is_ready {
                return Ok(Exit::Success);
            }
            tokio::time::sleep(FRAME).await;
            _ = tokio::time::timeout(FRAME * 20, live.cache.changed()).await;
        }
    }

    fn describe(&self, key: &Key, status: &api::Status) -> String {
        let most = if self.watch { LINES_WATCHED } else { usize::MAX };
        let colour = if status.state == State::NotReady { Colour::Red } else { Colour::Green };
        let mut text = format!("{key}: {}", paint(colour, json!(status.state).as_str().unwrap_or_default()));
        if status.blockers.is_empty() {
            text.extend(status.conditions.first().map(|ready| format!(" ({})", ready.message)));
        }
        text.push('\n');

        let rows = status.components.iter().filter(|counts| counts.desired > 0).map(|counts| {
            let name = if counts.runtime.is_empty() {
                counts.name.clone()
            } else {
                format!("{} ({})", counts.name, counts.runtime)
            };
            vec![
                name,
                counts.daemon_set.clone(),
                format!("{}/{}", counts.ready, counts.desired),
                bar(counts.ready, counts.desired),
            ]
        });
        let rows: Vec<_> = rows.collect();
        // The policy lists its pools' DaemonSets too.
        if key.kind != Kind::NvidiaDriver && !rows.is_empty() {
            text += &format!("\n{}", table(&["COMPONENT", "DAEMONSET", "READY", ""], rows));
        }
        text += &describe_rollouts(status, most);
        // A node's other blockers follow from its most urgent one, and the rollout is shown above.
        let mut nodes = std::collections::BTreeSet::new();
        let causes = status.blockers.iter().filter(|blocker| {
            blocker.reason != Reason::Upgrading.name() && (blocker.node.is_empty() || nodes.insert(&blocker.node))
        });
        text.extend(causes.take(most).map(|blocker| format!("\n{}", explain(blocker))));
        text.extend(
            status.notices.iter().map(|notice| format!("\n{}: {}\n", paint(Colour::Yellow, "Notice"), plain(notice))),
        );
        text
    }
}

/// `most` limits each list.
pub fn describe_rollouts(status: &api::Status, most: usize) -> String {
    let mut text = String::new();
    if let Some(api::UpgradeStatus { done, in_progress, waiting, failed, nodes }) = &status.upgrade {
        let progress = bar(*done, done + in_progress + waiting + failed);
        text +=
            &format!("\nNodes {progress} {done} done, {in_progress} in progress, {waiting} waiting, {failed} failed\n");
        let waits = nodes
            .iter()
            .filter(|node| {
                !node.waiting_for.is_empty() && status.pending.iter().all(|pending| pending.message != node.waiting_for)
            })
            .take(most);
        text.extend(
            waits.map(|node| format!("  {} ({}) waits for {}\n", node.name, node.state, plain(&node.waiting_for))),
        );
    }
    for api::Pending { reason, node, nodes, message, until, .. } in status.pending.iter().take(most) {
        let who = if *nodes == 1 { format!("{node} waits") } else { format!("{node} and {} more wait", nodes - 1) };
        let until = if message.contains(until) { String::new() } else { format!(", until {until}") };
        text += &format!("  {}: {who} for {}{until}\n", paint(Colour::Yellow, reason), plain(message));
    }
    for api::RolloutStatus { component, stage, candidate, proven } in &status.rollouts {
        let change = match proven.as_str() {
            "" => format!("to {candidate}"),
            _ if proven == candidate => format!("with other settings than those of the proven {proven}"),
            _ => format!("from {proven} to {candidate}"),
        };
        text += &plain(&format!("Rollout of {component} {change}: {stage}"));
        text.push('\n');
    }
    text
}

pub fn next_step(blocker: &Blocker) -> &'static str {
    Reason::parse(&blocker.reason).map_or("", Reason::next_step)
}

fn explain(blocker: &Blocker) -> String {
    let place = [&blocker.node, &blocker.component, &blocker.pod].map(String::as_str);
    let place = place.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
    let heading = format!("{} {place}", paint(Colour::Red, &blocker.reason));
    format!("{}\n  Cause: {}\n  Next:  {}\n", heading.trim_end(), plain(&blocker.message), next_step(blocker))
}

fn as_json((key, status): &(Key, api::Status)) -> Value {
    let mut shown = json!(status);
    for (index, blocker) in status.blockers.iter().enumerate() {
        shown["blockers"][index]["nextStep"] = json!(next_step(blocker));
    }
    json!({"kind": key.kind.name(), "name": key.name, "status": shown})
}

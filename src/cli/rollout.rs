//! `gpu-operator rollout`: shows and steers rollouts. It writes annotations, which no chart or repository holds, so
//! that neither Helm nor a GitOps tool sets them back.

use std::io::{self, Write};

use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::live::{Live, now};
use super::output::{Output, plain};
use super::status::describe_rollouts;
use super::verdicts::examine;
use super::{Exit, Failure, Target};
use crate::model::{Edit, Key, Kind, keys};
use crate::plan::{MAINTENANCE, Reason, retry_of};
use crate::snapshot::{Node, Rollouts, Snapshot, View};

#[derive(Debug, Args)]
pub struct Pool {
    /// An NVIDIADriver, a DeviceConfig or the ClusterPolicy, as NAME or KIND/NAME [default: the whole fleet]
    pool: Option<String>,
}

#[derive(Debug, Subcommand)]
pub enum Rollout {
    /// Show each rollout's stage, and what its nodes wait for. Exits with 3 while any is unfinished
    Status {
        #[command(flatten)]
        pool: Pool,
        #[command(flatten)]
        output: Output,
    },
    /// Start no further node, and uncordon those whose work has not begun
    Pause(Pool),
    /// Undo `pause`. Without a name, it resumes every driver pool too
    Resume(Pool),
    /// Let a new driver go on from its canary
    Approve(Pool),
    /// Try the failed nodes again, or a driver that was rolled back
    Retry(Pool),
}

impl Pool {
    fn resources(&self, snapshot: &Snapshot) -> Result<Vec<Key>, Failure> {
        let path = |key: &Key| format!("{}/{}", key.kind, key.name.rsplit('/').next().unwrap_or_default());
        let all: Vec<_> = snapshot.resources().map(|(key, ..)| key).collect();
        let is_named = |key: &&Key| {
            let path = path(key);
            self.pool.as_ref().is_none_or(|name| path.eq_ignore_ascii_case(name) || path.ends_with(&format!("/{name}")))
        };
        let found: Vec<_> = all.iter().filter(is_named).cloned().collect();
        let listed = |keys: &[Key]| keys.iter().map(path).collect::<Vec<_>>().join(", ");
        match (&self.pool, &found[..]) {
            _ if all.is_empty() => {
                Err("the cluster has no ClusterPolicy, nor any other resource of the operator".into())
            }
            (Some(name), []) => Err(format!("no pool is called {name:?}; name one of {}", listed(&all))),
            (Some(name), [_, _, ..]) => {
                Err(format!("several pools are called {name:?}; name one of {}", listed(&found)))
            }
            _ => Ok(found),
        }
        .map_err(Failure::Refused)
    }

    /// Whether one of `resources` manages the node's driver. Every node counts if no pool was named.
    fn has(&self, resources: &[Key], node: &Node) -> bool {
        let is_its_own = |key: &Key| match key.kind {
            Kind::DeviceConfig => node.labels.get(keys::amd::OWNER) == key.name.rsplit('/').next(),
            Kind::NvidiaDriver => node.labels.get(keys::DRIVER_OWNER) == Some(&key.name),
            _ => node.labels.get(keys::DRIVER_OWNER).is_none() && node.labels.is_true(keys::GPU_PRESENT),
        };
        self.pool.is_none() || resources.iter().any(is_its_own)
    }
}

fn annotation(key: &str, value: Option<&str>) -> Edit {
    Edit::default().annotation(key, value)
}

impl Rollout {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut live = Live::connect(target).await?;
        let pool = match self {
            Self::Status { pool, output } => return status(&mut live, pool, *output).await,
            Self::Pause(pool) | Self::Resume(pool) | Self::Approve(pool) | Self::Retry(pool) => pool,
        };
        let snapshot = live.snapshot().await?;
        let resources = pool.resources(&snapshot)?;
        let has_own_driver = |key: &Key| {
            let policy = snapshot.policies.get(&key.name).and_then(|policy| policy.spec.as_ref().ok());
            key.kind != Kind::GpuCluster
                && (key.kind != Kind::ClusterPolicy || policy.is_none_or(|spec| !spec.driver.use_nvidia_driver_crd))
        };
        if let (Self::Pause(Pool { pool: Some(_) }), Some(key)) =
            (self, resources.iter().find(|key| !has_own_driver(key)))
        {
            return Err(Failure::Refused(format!(
                "the {key} leaves its drivers to NVIDIADrivers; name one, or none for the fleet"
            )));
        }
        let records = resources.iter().filter_map(|key| Some((key, snapshot.rollouts(key)?)));
        let mut writes = Vec::new();
        for (key, rollouts) in records {
            writes.extend(
                self.of_resource(key, rollouts, pool.pool.is_none())
                    .map(|(edit, done)| (key.clone(), edit, format!("{key}: {done}"))),
            );
        }
        if let Self::Retry(_) = self {
            let nodes = snapshot.nodes.values().filter(|node| pool.has(&resources, node));
            let failed = nodes.filter_map(|node| Some((Key::new(Kind::Node, &node.name), retry_of(&snapshot, node)?)));
            // The nodes come first, or one that is still failed would have the driver rolled back again at once.
            writes.splice(..0, failed.map(|(key, edit)| (key.clone(), edit, format!("{key}: tried again"))));
        }
        for (key, edit, done) in &writes {
            // A node that has recovered meanwhile is not tried again.
            let is_due = |found: &Value| {
                let node = || Node::row(serde::Deserialize::deserialize(found).unwrap_or_default()).view;
                key.kind != Kind::Node || retry_of(&snapshot, &node()).is_some()
            };
            live.edit(key, edit, is_due).await?;
            writeln!(io::stdout(), "{}", plain(done))?;
        }
        match self {
            Self::Resume(_) => {
                still_paused(&snapshot, pool, &resources).iter().for_each(|why| eprintln!("warning: {why}"))
            }
            Self::Approve(_) if writes.is_empty() => {
                return Err(Failure::Refused("no new driver waits to be approved".into()));
            }
            _ => {}
        }
        if writes.is_empty() {
            writeln!(io::stdout(), "Nothing had to change.")?;
        }
        Ok(Exit::Success)
    }

    fn of_resource(&self, key: &Key, rollouts: &Rollouts, is_fleet: bool) -> Option<(Edit, String)> {
        let candidates = || rollouts.recorded.keys().filter_map(|pool| rollouts.candidate(pool));
        match self {
            Self::Status { .. } => None,
            Self::Pause(_) if is_fleet => (key.kind != Kind::NvidiaDriver)
                .then(|| (annotation(keys::FLEET_PAUSED, Some("true")), "the fleet is paused".into())),
            Self::Pause(_) => Some((annotation(keys::PAUSED, Some("true")), "paused".into())),
            Self::Resume(_) if is_fleet => (rollouts.is_paused || rollouts.pauses_fleet)
                .then(|| (annotation(keys::PAUSED, None).annotation(keys::FLEET_PAUSED, None), "resumed".into())),
            Self::Resume(_) => rollouts.is_paused.then(|| (annotation(keys::PAUSED, None), "resumed".into())),
            Self::Approve(_) => {
                let waiting = candidates().filter(|candidate| !candidate.has_passed && candidate.rollback.is_none());
                let (ids, versions): (Vec<_>, Vec<_>) =
                    waiting.map(|candidate| (candidate.id(), candidate.driver.version.as_str())).unzip();
                (!ids.is_empty()).then(|| {
                    (annotation(keys::APPROVED, Some(&ids.join(","))), format!("approved {}", versions.join(" and ")))
                })
            }
            Self::Retry(_) => (candidates().any(|candidate| candidate.rollback.is_some())
                || !rollouts.failures.is_empty())
            .then(|| {
                let edit = annotation(keys::RETRIED, Some(&now().to_string())).annotation(keys::FAILURES, None);
                (edit, "its driver is tried again".into())
            }),
        }
    }
}

/// A warning for each pause that this `resume` does not lift: the fleet's, or one that a spec sets.
fn still_paused(snapshot: &Snapshot, pool: &Pool, resources: &[Key]) -> Vec<String> {
    let all = snapshot.resources().map(|(key, ..)| key);
    let of_fleet =
        all.filter(|key| pool.pool.is_some() && snapshot.rollouts(key).is_some_and(|found| found.pauses_fleet));
    let statuses = snapshot.resources().filter(|(key, ..)| resources.contains(key)).filter_map(|(.., status)| status);
    let in_specs = statuses.flat_map(|status| &status.pending).filter(|pending| pending.message.contains(".paused "));
    (of_fleet.take(1).map(|_| "the whole fleet is still paused; resume it without naming a pool".into()))
        .chain(in_specs.take(1).map(|pending| format!("nodes still wait for {}", plain(&pending.message))))
        .collect()
}

async fn status(live: &mut Live, pool: &Pool, output: Output) -> Result<Exit, Failure> {
    let (snapshot, mut verdicts) = examine(live).await?;
    let resources = pool.resources(&snapshot)?;
    verdicts.retain(|(key, _)| resources.contains(key));
    let (mut shown, mut text, mut is_finished) = (Vec::new(), String::new(), true);
    for (key, status) in &verdicts {
        let nodes = status.upgrade.clone().unwrap_or_default();
        let is_busy = !status.rollouts.is_empty()
            || status.pending.iter().any(|pending| pending.component != MAINTENANCE)
            || nodes.in_progress + nodes.waiting + nodes.failed > 0;
        let is_paused = snapshot.rollouts(key).is_some_and(|found| found.is_paused || found.pauses_fleet);
        // A status says nothing of a rollout whose settings cannot be read.
        let invalid = status.blockers.iter().find(|blocker| blocker.reason == Reason::InvalidSetting.name());
        let invalid = invalid.filter(|_| status.upgrade.is_none());
        is_finished &= !is_busy && invalid.is_none();
        let summary = match invalid {
            Some(blocker) => format!("any rollout waits for a setting to be corrected: {}", plain(&blocker.message)),
            None if is_busy => "a rollout is unfinished".into(),
            None => "no rollout is under way".into(),
        };
        text += &format!(
            "{key}: {summary}{}\n{}\n",
            if is_paused { ", and it is paused" } else { "" },
            describe_rollouts(status, usize::MAX)
        );
        shown.push(json!({
            "kind": key.kind.name(), "name": key.name, "paused": is_paused,
            "rollouts": status.rollouts, "pending": status.pending, "upgrade": nodes,
        }));
    }
    output.print(&json!({"finished": is_finished, "resources": shown}), || text)?;
    Ok(if is_finished { Exit::Success } else { Exit::Pending })
}

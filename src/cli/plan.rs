//! `gpu-operator plan`: what a change would do to the live cluster. It only reads.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use serde::Serialize;
use serde_json::{Value, json};

use super::live::{Live, now};
use super::output::{Colour, Output, paint, plain};
use super::resources::Resources;
use super::{Exit, Failure, Target};
use crate::api::Blocker;
use crate::cluster::owned_fields;
use crate::json::Shallow;
use crate::model::{Key, Kind};
use crate::plan::{Reason, Replacement};
use crate::preview::fields::{self, FieldChange};
use crate::preview::{Effect, Forecast, Restart, forecast};
use crate::snapshot::{Claim, Job, Snapshot, View, WorkloadPod};

const VALUE_WIDTH: usize = 100;
const NODES_SHOWN: usize = 5;

#[derive(Debug, Args)]
pub struct Plan {
    /// Resources, or the output of `helm template`; - for standard input. Without any, the cluster's own are planned
    #[arg(short, long = "filename", value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct ObjectChange {
    kind: &'static str,
    name: String,
    /// `create`, `update`, `delete`, or `annotate` where only the operator's own marks change.
    action: &'static str,
    fields: Vec<FieldChange>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Preview {
    objects: Vec<ObjectChange>,
    node_labels: BTreeMap<String, BTreeMap<String, Option<String>>>,
    restarts: Vec<Restart>,
    /// In the order in which the nodes would start.
    driver_replacements: Vec<Replacement>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_window: Option<String>,
    /// What would stall a resource, or leave a driver outdated.
    blockers: Vec<Blocker>,
    notices: Vec<String>,
}

impl Plan {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let resources = Resources::read(&self.files)?;
        let mut live = Live::connect(target, &resources).await?;
        let mut snapshot = live.snapshot().await?;
        let mut objects = resource_changes(&live, &resources, &mut snapshot).await?;
        let is_owner = |key: &Key| key.kind != Kind::NvidiaDriver;
        if let Some(gone) =
            objects.iter().find(|object| object.action == "delete" && object.kind == Kind::ClusterPolicy.name())
        {
            let why = format!(
                "Helm would delete the ClusterPolicy {}, and every driver with it, without an eviction",
                gone.name
            );
            return Err(Failure::Refused(why));
        }
        if !snapshot.resources().any(|(key, ..)| is_owner(&key)) {
            let why =
                "there would be no ClusterPolicy or GPUCluster, and so no operand and no driver; name one with -f";
            return Err(Failure::Refused(why.into()));
        }
        let forecast = foresee(&live, &mut snapshot).await?;
        for (key, effect) in &forecast.objects {
            objects.push(match effect {
                Effect::Applied(body) => match live.client.get(key.kind, &key.name).await? {
                    Some(old) => update(key, fields::changes(&old, &fields::extract(&old, &owned_fields(&old)), body)),
                    None => change(key, "create"),
                },
                Effect::Amended => change(key, "annotate"),
                Effect::Deleted => change(key, "delete"),
            });
        }

        let has_new_template =
            |object: &&ObjectChange| object.fields.iter().any(|field| field.path.starts_with("spec.template"));
        let retemplated: BTreeSet<_> =
            objects.iter().filter(has_new_template).map(|object| object.name.as_str()).collect();
        let restarts = forecast.restarts(&snapshot, &retemplated);
        let statuses = || forecast.last.verdicts.iter().map(|(_, status)| status);
        let lasts = |blocker: &&Blocker| {
            Reason::parse(&blocker.reason).is_some_and(|reason| reason.stalls() || reason == Reason::DriverOutdated)
        };
        let mut blockers: Vec<_> = statuses().flat_map(|status| &status.blockers).filter(lasts).cloned().collect();
        blockers.dedup();
        let notices = statuses().flat_map(|status| status.notices.clone()).collect();
        let mut driver_replacements: Vec<_> = forecast.replacements.into_values().collect();
        driver_replacements.sort_by_key(|planned| (planned.batch.is_none(), planned.batch, planned.obstacle.is_some()));
        let (node_labels, first_window) = (forecast.labels, forecast.first_window);
        let preview = Preview { objects, node_labels, restarts, driver_replacements, first_window, blockers, notices };
        self.output.print(&preview, || preview.to_string())?;
        Ok(if preview.is_empty() { Exit::Success } else { Exit::Pending })
    }
}

fn change(key: &Key, action: &'static str) -> ObjectChange {
    ObjectChange { kind: key.kind.name(), name: key.name.clone(), action, fields: Vec::new() }
}

fn update(key: &Key, fields: Vec<FieldChange>) -> ObjectChange {
    let action = if fields.is_empty() { "annotate" } else { "update" };
    ObjectChange { fields, ..change(key, action) }
}

/// Puts the files' resources into the snapshot, and says how they differ from the cluster's.
async fn resource_changes(
    live: &Live,
    resources: &Resources,
    snapshot: &mut Snapshot,
) -> Result<Vec<ObjectChange>, Failure> {
    let mut changes = Vec::new();
    let existing: Vec<_> = snapshot.resources().map(|(key, ..)| key).collect();
    // Helm deletes what its chart no longer renders.
    for key in existing.iter().filter(|key| resources.deployment().is_some() && resources.find(key).is_none()) {
        let found = live.client.get(key.kind, &key.name).await?.unwrap_or_default();
        let annotations = &found["metadata"]["annotations"];
        if annotations["meta.helm.sh/release-namespace"] == live.settings.namespace
            && annotations["helm.sh/resource-policy"] != "keep"
        {
            snapshot.remove(key);
            changes.push(change(key, "delete"));
        }
    }
    for (kind, part) in Kind::OURS.map(|kind| (kind, "spec")).into_iter().chain([(Kind::ConfigMap, "data")]) {
        for item in resources.of_kind(kind, &live.settings.namespace) {
            let key = Key::new(kind, item.name());
            match live.client.get(kind, item.name()).await?.map(|old| json!({part: old[part]})) {
                None => changes.push(change(&key, "create")),
                Some(old) => {
                    let fields = fields::changes(&old, &old, &json!({part: item.body[part]}));
                    changes.extend((!fields.is_empty()).then(|| update(&key, fields)));
                }
            }
        }
    }
    resources.lay_over(snapshot, &live.settings.namespace);
    Ok(changes)
}

/// Users' pods are listed only if a driver would be replaced.
async fn foresee(live: &Live, snapshot: &mut Snapshot) -> Result<Forecast, Failure> {
    let first = forecast(snapshot, &live.settings, now());
    if first.last.watch_workloads.is_empty() {
        return Ok(first);
    }
    snapshot.workloads = snapshot.nodes.values().map(|node| (node.name.clone(), Default::default())).collect();
    let jobs = snapshot.jobs.insert(Default::default());
    let add = |pod: &Value| {
        let job = serde::Deserialize::deserialize(pod).ok().map(Job::row);
        job.into_iter().filter(|row| row.view.is_kept()).for_each(|row| jobs.put(row));
        let on_node = snapshot.workloads.get_mut(pod["spec"]["nodeName"].as_str().unwrap_or_default());
        if let Some((pods, wire)) = on_node.zip(serde::Deserialize::deserialize(pod).ok()) {
            pods.observe(WorkloadPod::row(wire));
        }
    };
    live.client.list(Kind::Pod, "", add).await?;
    match live
        .client
        .list(Kind::ResourceClaim, "", |claim| snapshot.claims.put(Claim::row(Shallow(claim.clone()))))
        .await
    {
        Err(error) if error.code() == Some(404) => {}
        listed => listed?,
    }
    Ok(forecast(snapshot, &live.settings, now()))
}

fn brief(value: &Value) -> String {
    let text = if value.is_null() { "(none)".into() } else { value.to_string() };
    if text.len() > VALUE_WIDTH { format!("{}...", &text[..text.floor_char_boundary(VALUE_WIDTH)]) } else { text }
}

fn some_of(nodes: &[&str]) -> String {
    let more =
        if nodes.len() > NODES_SHOWN { format!(" and {} more", nodes.len() - NODES_SHOWN) } else { String::new() };
    nodes[..nodes.len().min(NODES_SHOWN)].join(", ") + &more
}

fn grouped<'a>(pairs: impl Iterator<Item = (String, &'a str)>) -> String {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    pairs.for_each(|(what, node)| groups.entry(what).or_default().push(node));
    groups.iter().map(|(what, nodes)| format!("  {what} on {}\n", some_of(nodes))).collect()
}

impl Preview {
    fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.node_labels.is_empty() && self.driver_replacements.is_empty()
    }

    fn objects(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        for ObjectChange { kind, name, action, fields } in &self.objects {
            let colour = match *action {
                "create" => Colour::Green,
                "delete" => Colour::Red,
                _ => Colour::Yellow,
            };
            writeln!(text, "  {} {kind} {name}", paint(colour, action))?;
            for FieldChange { path, old, new } in fields {
                writeln!(text, "    {}: {} -> {}", plain(path), brief(old), brief(new))?;
            }
        }
        Ok(text)
    }

    fn rollout(&self) -> String {
        let window =
            self.first_window.iter().map(|time| format!("  Nothing starts before the window opens at {time}.\n"));
        let batches = self.driver_replacements.chunk_by(|a, b| a.batch == b.batch).map(|nodes| {
            let heading = match (nodes[0].batch, nodes.iter().any(|planned| planned.is_canary)) {
                (Some(batch), true) => format!(" Batch {batch}, the canary:\n"),
                (Some(batch), false) => format!(" Batch {batch}:\n"),
                (None, _) => " Later, or not as things are:\n".into(),
            };
            heading + &nodes.iter().map(describe).collect::<String>()
        });
        window.chain(batches).collect()
    }
}

fn describe(Replacement { node, image, waits_for, evicts, obstacle, cause, .. }: &Replacement) -> String {
    let listed = |verb: &str, pods: &[String]| {
        if pods.is_empty() { String::new() } else { format!(", {verb} {}", pods.join(" ")) }
    };
    let end = image.as_ref().map_or("remove the driver".into(), |image| format!("install {image}"));
    let end = cause.map_or(end, |cause| format!("for {cause}"));
    match obstacle {
        Some(why) => format!("  {node}: {}, because {why}\n", paint(Colour::Red, "not replaced")),
        None => format!("  {node}: cordon{}{}, {end}\n", listed("wait for", waits_for), listed("evict", evicts)),
    }
}

impl std::fmt::Display for Preview {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let label = |key, value: &Option<String>| {
            value.as_ref().map_or_else(|| format!("{key} goes"), |value| format!("{key}={value}"))
        };
        let labels = (self.node_labels.iter())
            .flat_map(|(node, labels)| labels.iter().map(move |(key, value)| (label(key, value), node.as_str())));
        let restarts = self.restarts.iter().map(|Restart { daemon_set, node, comes_back, .. }| {
            (format!("{daemon_set} {}", if *comes_back { "restarts" } else { "stops" }), node.as_str())
        });
        let blocker = |Blocker { reason, node, message, .. }: &Blocker| {
            format!(
                "  {}{}: {}\n",
                paint(Colour::Red, reason),
                if node.is_empty() { String::new() } else { format!(" on {node}") },
                plain(message)
            )
        };
        for (heading, body) in [
            ("Objects", self.objects()?),
            ("Node labels", grouped(labels)),
            ("Pods", grouped(restarts)),
            ("Drivers, node by node; each node's operands restart with it", self.rollout()),
            ("Blocked", self.blockers.iter().map(blocker).collect()),
            ("Notices", self.notices.iter().map(|notice| format!("  {}\n", plain(notice))).collect()),
        ] {
            if !body.is_empty() {
                writeln!(f, "{heading}:\n{body}")?;
            }
        }
        if self.is_empty() {
            return writeln!(f, "Nothing would change.");
        }
        let replaced = self.driver_replacements.iter().filter(|planned| planned.obstacle.is_none());
        let (nodes, evicted) = replaced.fold((0, 0), |(nodes, pods), planned| (nodes + 1, pods + planned.evicts.len()));
        writeln!(
            f,
            "Pods restarted or stopped: {}. Nodes drained: {nodes}. Workloads evicted: {evicted}.",
            self.restarts.len()
        )
    }
}

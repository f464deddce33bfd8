//! `gpu-operator plan`: what a change would do to the live cluster. It only reads.

mod files;
mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use clap::Args;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::live::{Live, now};
use super::output::Output;
use super::{Exit, Failure, Target};
use crate::api::Blocker;
use crate::cluster::owned_fields;
use crate::json::Shallow;
use crate::model::{Key, Kind};
use crate::plan::{Reason, Replacement, guards};
use crate::preview::fields::{self, FieldChange};
use crate::preview::jobs::Concern;
use crate::preview::price::Interruption;
use crate::preview::{Effect, Restart, forecast};
use crate::snapshot::Maintenance;
use crate::snapshot::{Claim, Holder, Job, Row, Snapshot, View};

#[derive(Debug, Args)]
pub struct Plan {
    /// Resources, Nodes, Helm values, or the output of `helm template`; - for standard input. Without any, the cluster's own are planned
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
    /// The replacements are in the order in which their nodes would start.
    driver_replacements: Vec<Replacement>,
    interruptions: Vec<Interruption>,
    /// The jobs that a change concerns on the nodes that are not emptied.
    jobs: Vec<Concern>,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_window: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    awaits_idle_nodes: bool,
    /// What would stall a resource, or leave a driver outdated.
    blockers: Vec<Blocker>,
    notices: Vec<String>,
    /// What the files hold that has no part in the preview.
    ignored: Vec<String>,
}

impl Plan {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let (mut live, mut resources) = Live::connect_with(target, &self.files).await?;
        let before = live.snapshot().await?;
        let mut snapshot = before.clone();
        let files::Applied { mut objects, restarts: of_chart, mut notices, ignored } =
            files::apply(&live, &mut resources, &mut snapshot).await?;
        let is_owner = |key: &Key| key.kind != Kind::NvidiaDriver;
        if let Some(gone) =
            objects.iter().find(|object| object.action == "delete" && object.kind == Kind::ClusterPolicy.name())
        {
            return Err(Failure::Refused(deletion_of(&before, &gone.name)));
        }
        if !snapshot.resources().any(|(key, ..)| is_owner(&key)) {
            let why =
                "there would be no ClusterPolicy or GPUCluster, and so no operand and no driver; name one with -f";
            return Err(Failure::Refused(why.into()));
        }
        let mut forecast = forecast(&snapshot, &live.settings, now());
        let mut pods = Vec::new();
        // The list of all pods is long, and tells nothing where all stays as it is.
        let is_at_rest = objects.is_empty() && forecast.objects.is_empty() && forecast.labels.is_empty();
        if !is_at_rest || !forecast.last.watch_workloads.is_empty() {
            pods = list_workloads(&live, &mut snapshot).await?;
            forecast = self::forecast(&snapshot, &live.settings, now());
        }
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
        let mut restarts = forecast.restarts(&snapshot, &retemplated);
        let jobs = forecast.concerns(&before, &restarts, &pods);
        let interruptions = forecast.interruptions(&snapshot);
        restarts.extend(of_chart);
        let statuses = || forecast.last.verdicts.iter().map(|(_, status)| status);
        let lasts = |blocker: &&Blocker| {
            Reason::parse(&blocker.reason).is_some_and(|reason| reason.stalls() || reason == Reason::DriverOutdated)
        };
        let mut blockers: Vec<_> = statuses().flat_map(|status| &status.blockers).filter(lasts).cloned().collect();
        blockers.dedup();
        notices.extend(statuses().flat_map(|status| status.notices.clone()));
        for Maintenance { name, spec, .. } in
            snapshot.maintenances.values().filter(|found| found.status.state != "Complete")
        {
            let Ok(spec) = spec else { continue };
            let unknown = spec.nodes.iter().filter(|node| snapshot.nodes.get(node).is_none());
            notices.extend(
                unknown.map(|node| format!("the Maintenance {name} names the node {node}, which does not exist")),
            );
            let later = spec.not_before.parse::<Timestamp>().ok().filter(|time| time.as_second() > now());
            notices.extend(later.map(|time| format!("the Maintenance {name} takes no node before {time}")));
        }
        let mut driver_replacements: Vec<_> = forecast.replacements.into_values().collect();
        driver_replacements.sort_by_key(|planned| (planned.batch.is_none(), planned.batch, planned.obstacle.is_some()));
        let (node_labels, first_window) = (forecast.labels, forecast.first_window);
        let preview = Preview {
            objects,
            node_labels,
            restarts,
            driver_replacements,
            interruptions,
            jobs,
            first_window,
            awaits_idle_nodes: forecast.awaits_idle_nodes,
            blockers,
            notices,
            ignored,
        };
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

fn deletion_of(snapshot: &Snapshot, policy: &str) -> String {
    let job = snapshot.policies.get(policy).and_then(|policy| guards::mark_of(snapshot, &policy.uid));
    let when = job.map_or("at once".into(), |job| format!("once its jobs have ended, such as the pod {job}"));
    format!("Helm would delete the ClusterPolicy {policy}, and every driver with it, {when}")
}

/// Puts every node's pods into the snapshot, and returns those that may use a GPU.
async fn list_workloads(live: &Live, snapshot: &mut Snapshot) -> Result<Vec<Holder>, Failure> {
    snapshot.workloads = snapshot.nodes.values().map(|node| (node.name.clone(), Default::default())).collect();
    let (jobs, mut holders) = (snapshot.jobs.insert(Default::default()), Vec::new());
    let add = |pod: &Value| {
        let (Ok(job), Ok(holder)) = (Row::<Job>::deserialize(pod), Row::<Holder>::deserialize(pod)) else { return };
        let Row { key, version, view: holder } = holder;
        if let Some(pods) = snapshot.workloads.get_mut(&*holder.pod.node) {
            pods.observe(Row { key, version, view: holder.pod.clone() });
        }
        if job.view.is_kept() {
            jobs.put(job);
            holders.push(holder);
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
    Ok(holders)
}

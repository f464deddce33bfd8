//! `gpu-operator why`: what has happened to a job and what is planned for it. It reads one namespace's pods and Events.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::live::now;
use super::output::{Output, plain, table};
use super::{Exit, Failure, Target};
use crate::json::text;
use crate::model::Kind;
use crate::model::keys::jobs::{JOB, NODE, reason};
use crate::snapshot::{Holder, Row, WorkloadPod};
use crate::suggest::did_you_mean;

#[derive(Debug, Args)]
pub struct Why {
    /// The name of a job, of one of its pods or of their owner
    job: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Happening {
    time: String,
    reason: String,
    message: String,
    #[serde(skip)]
    node: String,
    /// The job's name, and those of the object that the Event is about.
    #[serde(skip)]
    names: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    nodes: BTreeSet<String>,
    events: Vec<Happening>,
    planned: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    eviction_time: Option<String>,
    /// The name of a pod that protects the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    protected_by: Option<String>,
}

/// An object's name, and for a ReplicaSet that of its Deployment too.
fn names_of(kind: &str, name: &str) -> impl Iterator<Item = String> {
    let deployment = name.rsplit_once('-').filter(|_| kind == "ReplicaSet").map(|(deployment, _)| deployment);
    [name].into_iter().chain(deployment).map(String::from)
}

fn names(pod: &WorkloadPod) -> Vec<String> {
    let owner = pod.owner.iter().flat_map(|owner| names_of(&owner.kind, &owner.name));
    owner.chain(pod.gang.as_ref().map(|gang| gang.name.to_string())).chain([pod.name.clone()]).collect()
}

fn happening(event: &Value) -> Option<Happening> {
    let (annotations, about) = (&event["metadata"]["annotations"], &event["involvedObject"]);
    let is_eviction = event["reason"] == reason::EVICTION;
    let job = annotations[JOB].as_str().or(is_eviction.then(|| text(&about["name"])))?;
    let [time, reason, message] = ["eventTime", "reason", "message"].map(|field| text(&event[field]).to_owned());
    let names = [job.into()].into_iter().chain(names_of(text(&about["kind"]), text(&about["name"]))).collect();
    Some(Happening { time, reason, message, node: text(&annotations[NODE]).into(), names })
}

impl Answer {
    fn new(name: &String, pods: &[Holder], mut events: Vec<Happening>) -> Self {
        // A pod's name stands for its whole job.
        let gang_of = |holder: &Holder| holder.pod.gang.as_ref().map(|gang| gang.name.to_string());
        let of_events = events.iter().filter(|event| event.names.contains(name)).map(|event| event.names[0].clone());
        let named = pods.iter().filter(|holder| names(&holder.pod).contains(name));
        let jobs: BTreeSet<_> =
            named.map(|holder| gang_of(holder).unwrap_or(holder.pod.name.clone())).chain(of_events).collect();
        let is_its = |holder: &&Holder| {
            let by_label = || holder.pod.labels.iter().any(|(_, value)| value == name) && jobs.contains(name);
            jobs.contains(&gang_of(holder).unwrap_or(holder.pod.name.clone())) || by_label()
        };
        let pods: Vec<_> = pods.iter().filter(is_its).filter(|holder| !holder.pod.finished).collect();
        events.retain(|event| jobs.contains(&event.names[0]));
        events.sort_by(|a, b| a.time.cmp(&b.time));

        let nodes: BTreeSet<_> =
            pods.iter().map(|holder| holder.pod.node.to_string()).filter(|node| !node.is_empty()).collect();
        let of_work = [reason::PLANNED, reason::CANCELLED, reason::DONE, reason::EVICTION];
        let latest: BTreeMap<_, _> = (events.iter().filter(|event| of_work.contains(&&*event.reason)))
            .map(|event| (event.node.as_str(), (event.reason == reason::PLANNED).then_some(event)))
            .collect();
        let told = |holder: &&Holder| holder.pod.told.as_deref().cloned().unwrap_or_default();
        // Nobody takes the annotations off a pod that is ending.
        let running = || pods.iter().filter(|holder| !holder.pod.usage.terminating);
        // Work that was taken back while the job had no pod on the node has left no Event.
        let announced = |holder: &&Holder| {
            let event = (*latest.get(&*holder.pod.node)?)?;
            let time: jiff::Timestamp = event.time.parse().ok()?;
            (time.as_second() >= holder.pod.created).then(|| event.message.clone())
        };
        let planned = running().filter_map(|holder| told(holder).planned.or_else(|| announced(holder)));
        let (planned, eviction_time) =
            (planned.collect(), running().filter_map(|holder| told(holder).eviction_time).min());
        let protector = pods.iter().find(|holder| holder.pod.usage.protection.holds_at(now()));
        Self { nodes, events, planned, eviction_time, protected_by: protector.map(|holder| holder.pod.name.clone()) }
    }

    fn text(&self) -> String {
        let mut text = match Vec::from_iter(self.nodes.iter().map(String::as_str)).join(", ") {
            nodes if nodes.is_empty() => "It runs on no node.\n\n".into(),
            nodes => format!("It runs on {nodes}.\n\n"),
        };
        let row = |Happening { time, reason, message, .. }: &Happening| {
            vec![
                time.split_once('.').map_or(plain(time), |(second, _)| plain(second) + "Z"),
                plain(reason),
                plain(message),
            ]
        };
        if !self.events.is_empty() {
            text += &(table(&["TIME", "REASON", "MESSAGE"], self.events.iter().map(row)) + "\n\n");
        }
        self.planned.iter().for_each(|work| _ = writeln!(text, "{}.", plain(work)));
        self.protected_by.iter().for_each(|pod| {
            _ = writeln!(
                text,
                "The pod {pod} is protected, so work on its nodes waits for as long as the admins allow."
            )
        });
        match &self.eviction_time {
            Some(time) if time.parse().is_ok_and(|time: jiff::Timestamp| time.as_second() <= now()) => {
                _ = writeln!(text, "The job's notice ran out at {}.", plain(time))
            }
            Some(time) => _ = writeln!(text, "The job will be evicted at {}.", plain(time)),
            None if self.planned.is_empty() && !self.nodes.is_empty() => {
                text += "No work is announced for its nodes.\n"
            }
            None => {}
        }
        text + "The cluster keeps Events only for a time, by default an hour, so older ones are not shown."
    }
}

impl Why {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let (client, mut pods, mut events) = (target.connect().await?, Vec::new(), Vec::new());
        client.list_here(Kind::Pod, |pod| pods.extend(Row::<Holder>::deserialize(pod).map(|row| row.view))).await?;
        client.list_here(Kind::Event, |event| events.extend(happening(event))).await?;
        // kubectl's `jobset/pretrain` and the `namespace/name` of other commands both end in the name.
        let name = self.job.rsplit('/').next().unwrap_or_default().to_owned();
        let known: BTreeSet<_> = pods
            .iter()
            .flat_map(|holder| names(&holder.pod))
            .chain(events.iter().flat_map(|event| event.names.clone()))
            .collect();
        if !known.contains(&name) {
            let (namespace, hint) = (client.namespace(), did_you_mean(&name, known.iter().map(String::as_str)));
            return Err(Failure::Refused(format!(
                "the namespace {namespace} has no pod and no recent Event of a job {name}{hint}"
            )));
        }
        let answer = Answer::new(&name, &pods, events);
        self.output.print(&answer, || answer.text())?;
        Ok(Exit::Success)
    }
}

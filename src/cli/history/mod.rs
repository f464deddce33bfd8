//! `gpu-operator history`: what has happened to the nodes, and whom it has cost.

mod timeline;

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, ValueEnum};
use serde::Serialize;
use serde_json::json;

use self::timeline::Timeline;
use super::live::{locate, note_other_namespace, now};
use super::output::{Output, plain, table};
use super::{Exit, Failure, Target};
use crate::cluster::Client;
use crate::json::text;
use crate::model::Kind;
use crate::model::history::{Entry, Happening, Hit, KEPT_SECONDS};
use crate::model::keys::upkeep::{ENTRIES, HISTORY};
use crate::plan::{rfc3339, seconds};
use crate::suggest::did_you_mean;

/// The most entries that are printed as text.
const MOST_ROWS: usize = 200;

#[derive(Debug, Args)]
pub struct History {
    /// Only this node, which need not exist any more
    node: Option<String>,
    /// How far to look back, such as 12h or 30d
    #[arg(long, default_value = "24h", value_name = "DURATION", value_parser = period)]
    since: i64,
    /// Sum the entries up
    #[arg(long)]
    by: Option<Key>,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Key {
    Node,
    Namespace,
    Cause,
}

fn period(text: &str) -> Result<i64, String> {
    let days = text.strip_suffix('d').and_then(|days| days.parse::<u16>().ok()).map(|days| i64::from(days) * 86_400);
    days.or(seconds(text, "").ok())
        .filter(|seconds| *seconds > 0)
        .ok_or_else(|| "write a duration such as 12h or 30d".into())
}

/// The entries of the last `seconds`, oldest first. One that was filed just as the journal became an archive is there twice.
pub async fn read(client: &Client, seconds: i64) -> Result<Vec<Entry>, Failure> {
    let (mut entries, first) = (Vec::new(), now() - seconds.min(KEPT_SECONDS));
    client
        .select_here(Kind::ConfigMap, HISTORY, |found| {
            let all = text(&found["data"][ENTRIES]).lines().filter_map(|line| serde_json::from_str(line).ok());
            entries.extend(all.filter(|entry: &Entry| entry.time >= first));
        })
        .await?;
    entries.sort();
    entries.dedup();
    Ok(entries)
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Sum<'e> {
    name: &'e str,
    faults: usize,
    #[serde(skip)]
    hit: BTreeSet<(&'e str, &'e str)>,
    jobs: usize,
    evicted_gpus: u64,
    gpu_hours_out: f64,
}

impl<'e> Sum<'e> {
    fn add_hit(&mut self, hit: &'e Hit) {
        self.hit.insert((&hit.namespace, &hit.job));
        (self.jobs, self.evicted_gpus) = (self.hit.len(), self.evicted_gpus + u64::from(hit.gpus));
    }
}

/// A namespace is given the time for which the GPUs that it was evicted from stayed out of service.
fn sums(entries: &[Entry], key: Key) -> Vec<Sum<'_>> {
    let (mut sums, mut evicted) = (BTreeMap::<&str, Sum>::new(), BTreeMap::<&str, Vec<(i64, &Hit)>>::new());
    for entry in entries {
        let name = match key {
            Key::Node => &entry.node,
            Key::Cause => &entry.cause,
            Key::Namespace => {
                entry.jobs.iter().for_each(|hit| sums.entry(&hit.namespace).or_default().add_hit(hit));
                let hits = evicted.entry(&entry.node).or_default();
                hits.extend(entry.jobs.iter().map(|hit| (entry.time, hit)));
                for (time, hit) in hits.extract_if(.., |_| entry.seconds > 0) {
                    let seconds = (entry.time - time).min(entry.seconds);
                    sums.entry(&hit.namespace).or_default().gpu_hours_out +=
                        seconds as f64 * f64::from(hit.gpus) / 3600.0;
                }
                continue;
            }
        };
        let sum = sums.entry(name).or_default();
        entry.jobs.iter().for_each(|hit| sum.add_hit(hit));
        sum.faults += usize::from(entry.what == Happening::Sick);
        sum.gpu_hours_out += entry.gpu_seconds() as f64 / 3600.0;
    }
    let mut sums: Vec<_> = sums.into_iter().map(|(name, sum)| Sum { name, ..sum }).collect();
    sums.sort_by(|a, b| b.faults.cmp(&a.faults).then(b.gpu_hours_out.total_cmp(&a.gpu_hours_out)));
    sums
}

fn length(seconds: i64) -> String {
    match seconds {
        ..=0 => String::new(),
        1..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        _ => format!("{}h", seconds / 3600),
    }
}

pub fn entries_as_table(entries: &[Entry]) -> String {
    let row = |Entry { time, node, what, cause, detail, jobs, seconds, .. }: &Entry| {
        let jobs = jobs.iter().map(|hit| format!("{}/{} (GPUs: {})", hit.namespace, hit.pod, hit.gpus));
        let detail = match jobs.collect::<Vec<_>>().join(", ") {
            jobs if jobs.is_empty() => detail.clone(),
            jobs => format!("{jobs}, for {detail}"),
        };
        vec![rfc3339(*time), plain(node), format!("{what:?}"), plain(cause), length(*seconds), plain(&detail)]
    };
    table(&["TIME", "NODE", "WHAT", "CAUSE", "OUT", "DETAIL"], entries.iter().map(row))
}

impl History {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let (client, _) = locate(target).await?;
        note_other_namespace(target, client.namespace());
        let mut entries = read(&client, self.since).await?;
        if let Some(node) = &self.node {
            if entries.iter().all(|entry| entry.node != *node) && client.get(Kind::Node, node).await?.is_none() {
                let hint = did_you_mean(node, entries.iter().map(|entry| entry.node.as_str()));
                return Err(Failure::Refused(format!(
                    "there is no node {node}, and no entry of one in that time{hint}"
                )));
            }
            entries.retain(|entry| entry.node == *node);
        }
        let first = now() - self.since.min(KEPT_SECONDS);
        let mut timeline = Timeline::of(&entries, first, now());
        for node in timeline.still_out().into_iter().filter(|_| self.by.is_none()) {
            let Some(live) = client.get(Kind::Node, node).await? else { continue };
            let created = text(&live["metadata"]["creationTimestamp"]).parse().map_or(0, jiff::Timestamp::as_second);
            timeline.extend_to_now(node, created);
        }
        let nothing = || format!("Nothing has happened since {}.", rfc3339(first));
        match self.by.map(|key| (key, sums(&entries, key))) {
            Some((key, sums)) => self.output.print(&json!({"sums": sums}), || {
                let row = |sum: &Sum| {
                    let counts = [sum.faults, sum.jobs].map(|count| count.to_string());
                    let costs = [sum.evicted_gpus.to_string(), format!("{:.1}", sum.gpu_hours_out)];
                    [plain(sum.name)].into_iter().chain(counts).chain(costs).collect()
                };
                let name = format!("{key:?}").to_uppercase();
                let header = [&name, "FAULTS", "JOBS HIT", "GPUS EVICTED", "GPU-HOURS OUT"];
                if entries.is_empty() { nothing() } else { table(&header, sums.iter().map(row)) }
            }),
            None => self.output.print(&BTreeMap::from([("entries", &entries)]), || {
                let (earlier, shown) = entries.split_at(entries.len().saturating_sub(MOST_ROWS));
                let more = match earlier.len() {
                    0 => String::new(),
                    count => format!("\n{count} earlier entries are left out; name a node, or use --by or -o json."),
                };
                if entries.is_empty() {
                    nothing()
                } else {
                    format!("{}\n{}{more}", timeline.draw(), entries_as_table(shown))
                }
            }),
        }?;
        Ok(Exit::Success)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn entries() -> Vec<Entry> {
        let job = json!([{"namespace": "vision", "job": "pretrain", "pod": "pretrain-0", "gpus": 4}]);
        serde_json::from_value(json!([
            {"time": 0, "node": "a", "what": "Sick", "cause": "fault", "gpus": 8},
            {"time": 1800, "node": "a", "what": "Evicted", "cause": "repair", "jobs": job, "gpus": 8},
            {"time": 3600, "node": "a", "what": "Well", "cause": "fault", "seconds": 3600, "gpus": 8},
            {"time": 7200, "node": "b", "what": "Done", "cause": "driver", "seconds": 900, "gpus": 8},
        ]))
        .unwrap()
    }

    #[test]
    fn the_sums_give_each_hour_to_one_node_and_one_cause_and_to_the_namespace_that_lost_it() {
        let entries = entries();
        let by = |key| {
            let row = |sum: Sum| {
                format!("{} {} {} {} {}", sum.name, sum.faults, sum.jobs, sum.evicted_gpus, sum.gpu_hours_out)
            };
            sums(&entries, key).into_iter().map(row).collect::<Vec<_>>()
        };
        assert_eq!(by(Key::Node), ["a 1 1 4 8", "b 0 0 0 2"]);
        assert_eq!(by(Key::Cause), ["fault 1 0 0 8", "driver 0 0 0 2", "repair 0 1 4 0"]);
        assert_eq!(by(Key::Namespace), ["vision 0 1 4 2"]);
    }
}

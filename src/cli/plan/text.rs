//! A preview as people read it.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde_json::Value;

use super::{ObjectChange, Preview};
use crate::api::Blocker;
use crate::cli::output::{Colour, paint, plain};
use crate::plan::Replacement;
use crate::preview::Restart;
use crate::preview::fields::FieldChange;
use crate::preview::jobs::{Concern, Fate};
use crate::preview::price::Interruption;

const VALUE_WIDTH: usize = 100;
/// How many bytes of two long values are shown before their first difference.
const LEAD: usize = 40;
const NODES_SHOWN: usize = 5;

/// Both values, each cut to the part around their first difference.
fn brief(old: &Value, new: &Value) -> [String; 2] {
    let both = [old, new].map(|value| if value.is_null() { "(none)".into() } else { value.to_string() });
    let common = both[0].bytes().zip(both[1].bytes()).take_while(|(old, new)| old == new).count();
    let is_long = both.iter().any(|text| text.len() > VALUE_WIDTH);
    both.map(|text| {
        let start = if is_long { text.floor_char_boundary(common.saturating_sub(LEAD)) } else { 0 };
        let end = text.floor_char_boundary(start + VALUE_WIDTH);
        let dots = |is_cut| if is_cut { "..." } else { "" };
        format!("{}{}{}", dots(start > 0), &text[start..end], dots(end < text.len()))
    })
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
    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
            && self.node_labels.is_empty()
            && self.driver_replacements.is_empty()
            && self.jobs.is_empty()
    }

    fn objects(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        let (marked, changed): (Vec<_>, Vec<_>) = self.objects.iter().partition(|object| object.action == "annotate");
        for ObjectChange { kind, name, action, fields } in changed {
            let colour = match *action {
                "create" => Colour::Green,
                "delete" => Colour::Red,
                _ => Colour::Yellow,
            };
            writeln!(text, "  {} {kind} {name}", paint(colour, action))?;
            for FieldChange { path, old, new } in fields {
                let [old, new] = brief(old, new);
                writeln!(text, "    {}: {old} -> {new}", plain(path))?;
            }
        }
        if !marked.is_empty() {
            writeln!(text, "  Objects on which only the operator's own marks change: {}", marked.len())?;
        }
        Ok(text)
    }

    fn price(&self) -> String {
        let line = |Interruption { job, gpus, restarts }: &Interruption| {
            let often = if *restarts == 1 { "once".into() } else { format!("up to {restarts} times") };
            format!("  {}, GPUs: {gpus}, restarts {often}\n", plain(job))
        };
        let sum = |of: fn(&Interruption) -> u64| self.interruptions.iter().map(of).sum::<u64>();
        let (jobs, gpus, restarts) = (self.interruptions.len(), sum(|one| one.gpus), sum(|one| one.restarts as u64));
        let total = (jobs > 0).then(|| format!("  In all, jobs: {jobs}, GPUs: {gpus}, restarts: {restarts}\n"));
        self.interruptions.iter().map(line).chain(total).collect()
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
        let patience =
            "  Idle nodes go first. A job is evicted only if it still runs when disruption.evictAfter is over.\n";
        window.chain(self.awaits_idle_nodes.then(|| patience.into())).chain(batches).collect()
    }
}

fn describe(Replacement { node, image, waits_for, evicts, obstacle, cause, also_for, .. }: &Replacement) -> String {
    let listed = |verb: &str, pods: &[String]| {
        if pods.is_empty() { String::new() } else { format!(", {verb} {}", pods.join(" ")) }
    };
    let end = image.as_ref().map_or("remove the driver".into(), |image| format!("install {image}"));
    let mut end = cause.as_ref().map_or(end, |cause| format!("for {}", plain(cause)));
    end.extend(also_for.iter().map(|cause| format!(", and for {}", plain(cause))));
    match obstacle {
        Some(why) => format!(
            "  {node}: {}{}, because {why}\n",
            paint(
                Colour::Red,
                cause.as_ref().map_or("not replaced".into(), |cause| format!("not drained for {cause}"))
            ),
            listed("though it loses", evicts)
        ),
        None => format!("  {node}: cordon{}{}, {end}\n", listed("wait for", waits_for), listed("evict", evicts)),
    }
}

fn concern(Concern { node, change, fate, jobs }: &Concern) -> String {
    let (change, jobs) = (plain(change), jobs.join(" "));
    match fate {
        Fate::Awaited => format!("  {node}: {change} waits for {jobs} to end\n"),
        Fate::Harmed => format!("  {node}: {change} {} {jobs}\n", paint(Colour::Red, "would harm")),
        Fate::Unfitting => format!("  {node}: {change}: {jobs}\n"),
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
            ("Nodes that would be drained; a new driver restarts its node's operands", self.rollout()),
            ("Jobs that would be interrupted", self.price()),
            ("Jobs on nodes that are not drained", self.jobs.iter().map(concern).collect()),
            ("Blocked", self.blockers.iter().map(blocker).collect()),
            ("Notices", self.notices.iter().map(|notice| format!("  {}\n", plain(notice))).collect()),
            ("Not looked at", self.ignored.iter().map(|what| format!("  {}\n", plain(what))).collect()),
        ] {
            if !body.is_empty() {
                writeln!(f, "{heading}:\n{body}")?;
            }
        }
        if self.is_empty() {
            return writeln!(f, "Nothing would change.");
        }
        let nodes = self.driver_replacements.iter().filter(|planned| planned.obstacle.is_none()).count();
        let evicted: usize = self.driver_replacements.iter().map(|planned| planned.evicts.len()).sum();
        writeln!(
            f,
            "Pods restarted or stopped: {}. Nodes drained: {nodes}. Workloads evicted: {evicted}.",
            self.restarts.len()
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_difference_far_into_a_long_value_is_shown() {
        let text = |replicas| json!(format!("{}replicas: {replicas}{}", "# é\n".repeat(200), "\n".repeat(200)));
        let [old, new] = super::brief(&text(2), &text(4));
        assert!(
            old.starts_with("...") && old.contains("replicas: 2") && new.contains("replicas: 4") && new.len() < 110
        );
        assert_eq!(super::brief(&json!(null), &json!("a")), ["(none)", "\"a\""]);
    }
}

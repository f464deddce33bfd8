//! Names the nodes that work, but have less or are slower than they should. None of this costs a job.

use std::collections::{BTreeMap, BTreeSet};

use super::{Hooks, peers};
use crate::api::{DegradedNode, Expectation, HealthAction};
use crate::model::Taint;
use crate::model::keys::health::{DEGRADED, PORTS, TESTS, WEAR, WORD};
use crate::plan::node::exam::Exam;
use crate::plan::node::{Draft, count};
use crate::plan::status::{Report, shorten};
use crate::snapshot::{Node, Vendor};

/// With fewer results than this, one slow node moves the median too far.
const FEWEST_PEERS: usize = 5;

/// What tells a finding from others, and the words for it.
type Finding = (String, String);

fn active_ports(node: &Node) -> Option<u32> {
    node.reasons.get(WEAR)?.strip_prefix(PORTS)?.parse().ok()
}

/// What the node is known to lack, in words.
fn shortfalls(expected: Expectation, draft: &Draft, vendor: Vendor) -> impl Iterator<Item = String> {
    // The kubelet can offer GPUs before the plugin's pod is seen to be ready, which the count waits for.
    let offered = || {
        Some(draft.node.offers_of(vendor).iter().map(|offer| offer.known).fold(0, u32::saturating_add))
            .filter(|sum| *sum > 0)
    };
    let gpus = count::text(draft, vendor).map_or_else(offered, count::whole);
    [(gpus, expected.gpus, "GPUs"), (active_ports(draft.node), expected.ports, "active ports")].into_iter().filter_map(
        |(found, expected, what)| {
            let (found, expected) = (found?, expected?);
            (found < expected).then(|| format!("it has {found} of {expected} {what} that are expected"))
        },
    )
}

/// The words that follow "until", if a new node has not been seen with what is expected of it.
pub fn unmet(expected: Expectation, draft: &Draft, vendor: Vendor) -> Option<String> {
    let accepted = Exam::of(draft).accepted;
    let lack = shortfalls(expected, draft, vendor).find(|words| !accepted.contains(words));
    let is_uncounted = expected.ports.is_some() && active_ports(draft.node).is_none();
    lack.map(|words| format!("the node is whole: {words}; if that is right, run `kubectl gpu release`"))
        .or_else(|| is_uncounted.then(|| "the health agent has counted its ports".into()))
}

/// For each node with a figure that lies below the median of like nodes: the index of its draft, and the finding.
fn laggards(hooks: &Hooks, drafts: &[Draft]) -> Vec<(usize, Finding)> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    let is_tested = |(_, draft): &(usize, &Draft)| draft.annotation(TESTS).is_some() && (hooks.has_node)(draft);
    for (index, draft) in drafts.iter().enumerate().filter(is_tested) {
        // A figure for the whole node depends on how its GPUs are divided.
        let kind =
            (peers::kind_of(draft), count::gpus(draft.node, hooks.vendor), count::partition(draft.node, hooks.vendor));
        for (test, grade) in Exam::of(draft).grades {
            for (figure, value) in grade.figures {
                all.entry((test.clone(), figure, grade.program.clone(), kind.clone()))
                    .or_default()
                    .push((value, index));
            }
        }
    }
    let mut found = Vec::new();
    for ((test, figure, ..), mut values) in all.into_iter().filter(|(_, values)| values.len() >= FEWEST_PEERS) {
        values.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (median, settings) = (values[values.len() / 2].0, hooks.policy.test(&test));
        for (value, index) in
            values.into_iter().take_while(|(value, _)| settings.is_some_and(|test| test.falls_short(*value, median)))
        {
            let words = format!("its test {test} gave {figure} {value}, and the median of like nodes is {median}");
            found.push((index, (format!("{test}/{figure}/{value}"), words)));
        }
    }
    found
}

pub fn plan(hooks: &Hooks, drafts: &mut [Draft], report: &mut Report) {
    let mut laggards = laggards(hooks, drafts);
    for (index, draft) in drafts.iter_mut().enumerate().filter(|(_, draft)| (hooks.has_node)(draft) && !draft.is_held())
    {
        let is_worn = hooks.watches_links && draft.node.conditions.get(WEAR) == Some("True");
        let of_agent =
            draft.node.complaints.get(WEAR).filter(|_| is_worn).into_iter().flat_map(|text| text.split("; "));
        let plain = shortfalls((hooks.expect)(draft), draft, hooks.vendor).chain(of_agent.map(String::from));
        let of_tests = laggards.extract_if(.., |(node, _)| *node == index).map(|(_, finding)| finding);
        let mut found: Vec<Finding> = plain.map(|words| (words.clone(), words)).chain(of_tests).collect();
        let (mut exam, kinds) = (Exam::of(draft), BTreeSet::from_iter(found.iter().map(|(kind, _)| kind.clone())));
        exam.accepted = if draft.annotation(WORD) == Some("release") { kinds } else { &exam.accepted & &kinds };
        exam.store(draft);
        found.retain(|(kind, _)| !exam.accepted.contains(kind));
        let is_avoided = !found.is_empty() && hooks.policy.treatment.action != HealthAction::Report;
        match (is_avoided, draft.taints().iter().any(|taint| taint.key == DEGRADED)) {
            (true, false) => {
                draft.add_taint(Taint { key: DEGRADED.into(), effect: "PreferNoSchedule".into(), ..Taint::default() })
            }
            (false, true) => draft.remove_taint(DEGRADED),
            _ => {}
        }
        if !found.is_empty() {
            let evidence = shorten(found.into_iter().map(|(_, words)| words).collect::<Vec<_>>().join("; "));
            report.single_out(&draft.node.name);
            report.degraded_nodes.push(DegradedNode { name: draft.node.name.clone(), evidence });
        }
    }
}

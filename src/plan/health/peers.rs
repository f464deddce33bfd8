//! Names a machine that has never shown as many GPUs as the others of its kind. Its own count cannot tell of a GPU that
//! was missing from the start.

use std::collections::BTreeMap;

use super::Hooks;
use crate::model::keys::{self, health::WORD};
use crate::plan::node::health::Health;
use crate::plan::node::{Draft, count};
use crate::plan::status::Report;

/// The labels that say what kind of machine a node is.
const KIND: [&str; 4] =
    ["node.kubernetes.io/instance-type", "nvidia.com/gpu.machine", keys::GPU_PRODUCT, "amd.com/gpu.product-name"];

pub fn kind_of<'a>(draft: &Draft<'a>) -> [Option<&'a str>; 4] {
    KIND.map(|key| draft.node.labels.get(key))
}

/// For each node that has too few GPUs: the index of its draft, and the words that say so.
fn outliers(hooks: &Hooks, drafts: &[Draft]) -> Vec<(usize, String)> {
    let mut kinds = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for (index, draft) in drafts.iter().enumerate().filter(|(_, draft)| (hooks.has_node)(draft)) {
        let kind = kind_of(draft);
        if let Some(count) = count::text(draft, hooks.vendor).filter(|_| kind.iter().any(Option::is_some)) {
            kinds.entry(kind).or_default().entry(count).or_default().push(index);
        }
    }
    let mut found = Vec::new();
    for counts in kinds.into_values() {
        let mut by_gpus = BTreeMap::<_, Vec<_>>::new();
        for (gpus, nodes) in counts.into_iter().filter_map(|(count, nodes)| Some((count::physical(count)?, nodes))) {
            by_gpus.entry(gpus).or_default().extend(nodes);
        }
        let size = |nodes: &[usize]| nodes.iter().map(|node| drafts[*node].node.weight()).sum::<usize>();
        let Some((peers, usual)) = by_gpus.iter().map(|(gpus, nodes)| (size(nodes), *gpus)).max() else { continue };
        // One chassis is often sold with a half or a quarter of its GPUs.
        for (gpus, nodes) in by_gpus.range(..usual).filter(|(gpus, _)| peers > 1 && !usual.is_multiple_of(**gpus)) {
            let words = format!("it has never shown more than {gpus} GPUs, and most nodes of its kind have {usual}");
            found.extend(nodes.iter().map(|node| (*node, words.clone())));
        }
    }
    found.sort();
    found
}

/// This is no proof of a fault, so nothing is done to the node.
pub fn compare(hooks: &Hooks, drafts: &mut [Draft], report: &mut Report) {
    for (index, words) in outliers(hooks, drafts) {
        let draft = &mut drafts[index];
        if draft.annotation(WORD) == Some("release") || Health::of(draft.node).accepts_missing_gpus() {
            count::accept(draft, hooks.vendor);
        } else if (hooks.expect)(draft).gpus.is_none() {
            report.leave_unchecked(&draft.node.name, &format!("{words}; if that is right, run `kubectl gpu release`"));
        }
    }
}

//! What a hold keeps of its nodes in its status. A technician's work often ends with a Node that registers again, and
//! without its count of GPUs that could not be verified.

use std::collections::BTreeMap;

use super::{Order, Source};
use crate::api::HeldNode;
use crate::model::keys::{GPUS, MACHINE, amd};
use crate::plan::node::{Baseline, Draft};

const KEYS: [&str; 3] = [GPUS, amd::GPUS, MACHINE];

/// Gives nothing while the node is yet to be written, since that write may be the one which reminds it.
pub fn of(draft: &Draft) -> Option<HeldNode> {
    let (node, state) = (draft.node, draft.stored.disruption.as_ref().filter(|_| !draft.is_changed())?);
    let annotations = KEYS.into_iter().filter_map(|key| Some((key.into(), node.annotations.get(key)?.into())));
    let (name, uid) = (node.name.clone(), node.uid.to_string());
    Some(HeldNode { name, uid, since: state.started, annotations: annotations.collect() })
}

pub fn merge(earlier: &[HeldNode], seen: Vec<HeldNode>) -> Vec<HeldNode> {
    let by_name: BTreeMap<_, _> = earlier.iter().cloned().chain(seen).map(|node| (node.name.clone(), node)).collect();
    by_name.into_values().collect()
}

impl Order<'_> {
    /// Gives a held node back what an earlier Node of its name had. The count then tells whether it is another machine.
    pub fn remind(&self, draft: &mut Draft) {
        let Source::Maintenance(resource) = self.source else { return };
        let all = &resource.status.held_nodes;
        let place = all.binary_search_by_key(&&draft.node.name, |node| &node.name).ok();
        let Some(earlier) = place.map(|place| &all[place]).filter(|earlier| earlier.uid != *draft.node.uid) else {
            return;
        };
        let Some(state) = &mut draft.record.disruption else { return };
        state.started = state.started.min(earlier.since);
        if !earlier.annotations.is_empty() {
            // It has worked before, though it was still joining when the hold found it.
            state.before = Baseline::Working;
            KEYS.iter().for_each(|key| draft.set_annotation(key, earlier.annotations.get(*key).map(String::as_str)));
        }
    }
}

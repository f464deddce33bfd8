//! What a Maintenance keeps in its status of the nodes that it has begun on. Work on a machine often ends with a Node that
//! registers again, and without its count of GPUs that could not be verified.

use std::collections::BTreeMap;

use super::{Marks, Order, Progress, Source, Work};
use crate::api::RememberedNode;
use crate::model::keys::COUNT;
use crate::plan::node::{Baseline, Draft};

/// For each node whose entry is to change: the new one, or none.
pub type Updates = BTreeMap<String, Option<RememberedNode>>;

pub fn merge(earlier: &[RememberedNode], updates: Updates) -> Vec<RememberedNode> {
    let mut all: Updates = earlier.iter().map(|node| (node.name.clone(), Some(node.clone()))).collect();
    all.extend(updates);
    all.into_values().flatten().collect()
}

impl Order<'_> {
    fn remembered(&self, node: &String) -> Option<&RememberedNode> {
        let Source::Maintenance(resource) = self.source else { return None };
        let all = &resource.status.remembered_nodes;
        all.get(all.binary_search_by_key(&node, |node| &node.name).ok()?)
    }

    /// A hold reminds a node only once it has taken it again.
    fn may_remind(&self, marks: &Marks) -> bool {
        self.work != Some(Work::Hold) || marks.0.get(&self.id) == Some(&Progress::Held)
    }

    /// Nothing changes while the node is yet to be written, since that write may be the one which reminds it.
    pub(super) fn remember(&self, draft: &Draft, marks: &Marks, updates: &mut Updates) {
        let (node, has_begun) = (draft.node, marks.0.get(&self.id).is_some_and(|mark| *mark != Progress::Done));
        match (draft.stored.disruption.as_ref().filter(|_| has_begun), self.remembered(&node.name)) {
            _ if draft.is_changed() => {}
            (Some(state), _) => {
                let counts = COUNT.into_iter().filter_map(|key| Some((key.into(), node.annotations.get(key)?.into())));
                let (name, uid) = (node.name.clone(), node.uid.clone());
                let entry = RememberedNode { name, uid, since: state.started, annotations: counts.collect() };
                updates.insert(node.name.clone(), Some(entry));
            }
            (None, Some(earlier)) if earlier.uid == node.uid || self.may_remind(marks) => {
                updates.insert(node.name.clone(), None);
            }
            (None, _) => {}
        }
    }

    /// Gives a node back what an earlier Node of its name had. The count then tells whether it is another machine.
    pub(super) fn remind(&self, draft: &mut Draft, marks: &Marks) {
        let earlier = self.remembered(&draft.node.name).filter(|earlier| earlier.uid != draft.node.uid);
        let Some(RememberedNode { since, annotations, .. }) = earlier.filter(|_| self.may_remind(marks)) else {
            return;
        };
        if !annotations.is_empty() {
            COUNT.iter().for_each(|key| draft.set_annotation(key, annotations.get(*key).map(String::as_str)));
        }
        // The history tells one disruption from the next by its start, so both copies get the earlier one.
        let states = [&mut draft.record.disruption, &mut draft.stored.disruption].into_iter().flatten();
        for state in states.filter(|_| self.work == Some(Work::Hold)) {
            state.started = state.started.min(*since);
            if !annotations.is_empty() {
                // It has worked before, though it was still joining when the hold found it.
                state.before = Baseline::Working;
            }
        }
    }
}

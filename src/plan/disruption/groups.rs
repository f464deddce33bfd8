//! Which rack, or other group of nodes, has its turn.

use std::collections::{BTreeMap, BTreeSet};

use super::jobs::Load;
use crate::model::keys::GROUP;
use crate::plan::draft::Draft;
use crate::plan::status::{Asked, Wait};

pub struct Groups<'l> {
    /// Node labels. Without any, every node has its turn.
    keys: &'l [String],
    open: BTreeSet<String>,
    /// Of the groups with a node that could start: whether it has been begun, and what it would cost.
    waiting: BTreeMap<String, (bool, u64)>,
    with_protected_pods: BTreeSet<String>,
}

impl<'l> Groups<'l> {
    pub fn new(keys: &'l [String]) -> Self {
        Self { keys, open: BTreeSet::new(), waiting: BTreeMap::new(), with_protected_pods: BTreeSet::new() }
    }

    /// Nodes without the label are a group too.
    fn of<'d>(&self, draft: &'d Draft) -> Option<&'d str> {
        let labelled = self.keys.iter().find_map(|key| draft.label(key));
        (!self.keys.is_empty()).then(|| labelled.or(draft.annotation(GROUP)).unwrap_or_default())
    }

    pub fn note_in_progress(&mut self, draft: &Draft) {
        self.open.extend(draft.annotation(GROUP).filter(|_| !self.keys.is_empty()).map(String::from));
    }

    /// A write without an answer may have started the node, with a mark that cannot be seen yet.
    pub fn note_in_doubt(&mut self, draft: &Draft) {
        self.open.extend(self.of(draft).filter(|_| self.open.is_empty()).map(String::from));
    }

    /// Such a node does not hold the other groups up.
    pub fn note_protected(&mut self, draft: &mut Draft) {
        draft.set_annotation(GROUP, None);
        self.with_protected_pods.extend(self.of(draft).map(String::from));
    }

    pub fn note_waiting(&mut self, draft: &Draft, load: Load) {
        let Some(group) = self.of(draft) else { return };
        let (is_begun, gpus) = self.waiting.entry(group.into()).or_default();
        *is_begun |= draft.annotation(GROUP) == Some(group);
        *gpus += u64::from(load.gpus);
    }

    /// Unless a group is under way, opens the one that was begun, or else the cheapest that can be finished.
    pub fn choose(&mut self) {
        let cost = |(group, (is_begun, gpus)): &(&String, &(bool, u64))| {
            (!is_begun, self.with_protected_pods.contains(*group), *gpus)
        };
        let next = self.waiting.iter().min_by_key(cost).filter(|_| self.open.is_empty());
        self.open.extend(next.map(|(group, _)| group.clone()));
    }

    pub fn has_turn(&self, draft: &Draft) -> bool {
        self.of(draft).is_none_or(|group| self.open.contains(group))
    }

    /// Marks a node of the open group, so that the next plan goes on with that. Any other has to wait.
    pub fn wait(&self, draft: &mut Draft) -> Option<Wait> {
        let group = self.of(draft);
        let own = group.and_then(|group| self.open.get(group));
        let other = self.open.first().filter(|_| group.is_some() && own.is_none());
        draft.set_annotation(GROUP, own.map(String::as_str));
        Some(Wait::asked(Asked::Group, format!("the nodes with {}={} to be finished", self.keys.first()?, other?)))
    }
}

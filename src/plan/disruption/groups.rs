//! Which rack, or other group of nodes, has its turn.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::jobs::Load;
use crate::plan::node::Draft;
use crate::plan::status::{Asked, Wait};
use crate::plan::{Pass, Purpose};

pub struct Groups<'l> {
    /// The keys of the node labels that name a group. Without any, every node has its turn.
    keys: &'l [String],
    open: BTreeSet<String>,
    has_doubts: bool,
    /// For each group with a node that could start: whether the group has been begun, and how many GPUs its jobs use.
    waiting: BTreeMap<String, (bool, u64)>,
    with_protected_pods: BTreeSet<String>,
}

impl<'l> Groups<'l> {
    pub fn new(keys: &'l [String]) -> Self {
        Self {
            keys,
            open: BTreeSet::new(),
            has_doubts: false,
            waiting: BTreeMap::new(),
            with_protected_pods: BTreeSet::new(),
        }
    }

    /// Nodes without the label are a group too.
    fn of<'d>(&self, draft: &'d Draft) -> Option<&'d str> {
        let labelled = self.keys.iter().find_map(|key| draft.label(key));
        (!self.keys.is_empty()).then(|| labelled.or(draft.record.group.as_deref()).unwrap_or_default())
    }

    /// A node is started only once its mark is stored, so the mark shows even where the start `is_in_doubt`.
    pub fn note_in_progress(&mut self, draft: &Draft, is_in_doubt: bool) {
        if !self.keys.is_empty() {
            self.open.extend(draft.stored.group.clone());
        }
        self.has_doubts |= is_in_doubt;
    }

    /// A node that waits for a pod which may not be evicted does not hold the other groups up.
    pub fn note_passed_over(&mut self, draft: &mut Draft) {
        draft.record.group = None;
        self.with_protected_pods.extend(self.of(draft).map(String::from));
    }

    pub fn note_waiting(&mut self, draft: &Draft, load: Load) {
        let Some(group) = self.of(draft) else { return };
        let (is_begun, gpus) = self.waiting.entry(group.into()).or_default();
        *is_begun |= draft.record.group.as_deref() == Some(group);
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

    /// Marks a node of the open group, so that the next plan goes on with that group. A node of another group waits.
    pub fn wait(&self, pass: &Pass, draft: &mut Draft) -> Option<Wait> {
        if self.has_doubts && self.open.len() > 1 {
            // Another write to the node tells whether the last one has started it.
            draft.record.group =
                if pass.snapshot.is_in_doubt(&draft.node.name) { None } else { draft.stored.group.clone() };
            return Some("the group whose turn it is to be known".into());
        }
        let group = self.of(draft);
        let own = group.and_then(|group| self.open.get(group));
        let other = self.open.first().filter(|_| group.is_some() && own.is_none());
        draft.record.group = own.cloned();
        if own.is_some_and(|own| draft.stored.group.as_ref() != Some(own)) && pass.purpose != Purpose::Preview {
            return Some("its group's turn".into());
        }
        Some(Wait::asked(Asked::Group, format!("the nodes with {}={} to be finished", self.keys.first()?, other?)))
    }
}

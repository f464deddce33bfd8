//! What must hold whenever a node is started.

use std::collections::BTreeSet;

use super::{Hold, Simulation, Vendor};
use crate::model::{Action, Kind, keys};
use crate::plan::disruption::Phase;
use crate::plan::tests::world::MISSING;
use crate::snapshot::Outcome;

impl<V: Vendor> Simulation<V> {
    /// Makes a write, and checks the rules if it starts a node.
    pub(super) fn write(&mut self, action: &Action) -> Outcome {
        let node = &action.key.name;
        let (before, was_open) = (self.state(node), self.is_open(node));
        let has_job = !self.world.get(Kind::Pod, &format!("default/train-{node}")).is_null();
        let was_serving =
            was_open && has_job && (self.world.has_ready_driver(node) || self.world.module(node).is_object());
        let outcome = self.world.write(action);
        if self.state(node) == Phase::Idle {
            self.started.remove(node);
        }
        if !before.is_in_progress() && self.state(node) == Phase::Fence && self.membership_is_seen {
            self.check_budget(node, was_open);
            if action.reason.contains("repair") {
                assert!(self.accused.contains(node), "{node} is emptied though it was never sick");
                assert!(self.hold != Hold::Pause || !self.specs_are_seen, "{node} is repaired in a pause");
            } else if was_serving && self.specs_are_seen {
                self.check_planned_work(node, &action.reason);
            }
        }
        outcome
    }

    fn check_budget(&mut self, node: &str, was_open: bool) {
        let pool = V::pool_of(&self.world, node);
        self.started.insert(node.into(), pool);
        let peers = || self.started.iter().filter(|(_, other)| **other == pool).map(|(node, _)| self.state(node));
        let in_progress = peers().filter(|state| state.is_in_progress() && *state != Phase::Release).count();
        assert!(
            self.fleet.parallel == 0 || in_progress <= self.fleet.parallel,
            "{in_progress} nodes at once in {pool}"
        );
        let in_budget = self.started.iter().filter(|(_, other)| **other == pool || V::shares_one_budget());
        let unavailable = in_budget.filter(|(node, _)| self.state(node).has_started()).count();
        assert!(!was_open || unavailable <= self.fleet.unavailable, "{unavailable} nodes unavailable in {pool}");
    }

    fn check_planned_work(&self, node: &str, why: &str) {
        assert_eq!(self.hold, Hold::None, "{node} was started");
        let new_version = why.rsplit(" to ").next().unwrap_or_default();
        assert!(
            !(why.contains("upgrade from") && new_version.contains(MISSING)),
            "{node} was started without its image"
        );
        let in_progress = self.started.keys().filter(|node| self.state(node).is_in_progress());
        let group = |node: &String| self.world.get(Kind::Node, node)["metadata"]["annotations"][keys::GROUP].as_str();
        let racks: BTreeSet<_> = in_progress.filter_map(group).collect();
        assert_eq!(racks.len(), usize::from(self.fleet.has_racks), "{racks:?} are in progress");
    }
}

//! Gives each node the toolkit for its container runtime.
//!
//! The main DaemonSet selects the nodes whose deploy label is `true`, and each other one those where it names its
//! setup. So a new kind of node changes no existing pod template, and the driver manager pauses them all alike.

use std::collections::BTreeSet;

use crate::api::ClusterPolicySpec;
use crate::model::Kind;
use crate::model::keys::{self, deploy};
use crate::operands::nvidia::{Runtime, Setup, toolkit};
use crate::plan::node::Draft;
use crate::plan::nvidia::node_pools::policy_of;
use crate::snapshot::Snapshot;

pub fn setup_of(policy: &ClusterPolicySpec, draft: &Draft) -> Option<Setup> {
    Some(Setup::new(policy_of(policy, draft), draft.node.runtime?, draft.node.distribution))
}

/// The deploy label of a node that has no toolkit from a pool.
pub fn label_of(policy: &ClusterPolicySpec, main: Setup, draft: &Draft) -> &'static str {
    let other = setup_of(policy, draft).filter(|setup| *setup != main && policy.toolkit.component.on_unless_disabled());
    other.map_or("true", Setup::name)
}

/// Labels the nodes, and returns the main setup and the others.
pub fn plan(snapshot: &Snapshot, policy: &ClusterPolicySpec, drafts: &mut [Draft]) -> (Setup, BTreeSet<Setup>) {
    let mut setups = drafts.iter().filter_map(|draft| setup_of(policy, draft)).collect();
    let main = main_setup(snapshot, &setups);
    setups.remove(&main);

    for draft in drafts.iter_mut().filter(|draft| draft.node.runtime.is_some()) {
        // Any other value is an opt-out, a pause or a pool's.
        if draft.label(deploy::TOOLKIT).is_some_and(|value| value == "true" || Setup::parse(value).is_some()) {
            draft.set_label(deploy::TOOLKIT, Some(label_of(policy, main, draft)));
        }
    }
    (main, setups)
}

/// The main DaemonSet's setup. It stays while any node has it, or no node would gain by a change, because a change
/// restarts operands.
fn main_setup(snapshot: &Snapshot, found: &BTreeSet<Setup>) -> Setup {
    let live = snapshot.object(Kind::DaemonSet, toolkit::DAEMON_SET);
    let recorded = live.and_then(|live| Setup::parse(live.annotation(keys::SETUP)?));
    // NVIDIA's operator records only the runtime.
    let runtime = live.and_then(|live| Runtime::parse(live.daemon_set().env("RUNTIME")?));
    let lacks_its_own = |setup: &Setup| snapshot.object(Kind::DaemonSet, &toolkit::name_for(*setup)).is_none();
    let is_current = |setup: &Setup| recorded.map_or(Some(setup.runtime) == runtime, |recorded| recorded == *setup);
    let best = found.iter().copied().filter(lacks_its_own).min_by_key(|setup| !is_current(setup));
    best.or(recorded).or(runtime.map(Setup::plain)).unwrap_or_default()
}

//! Gives each node the toolkit for its container runtime.
//!
//! The main DaemonSet selects the nodes whose deploy label is `true`, and each other one those where it names its setup.
//! So a new kind of node changes no existing pod template, and the driver manager pauses them all alike.

use std::collections::BTreeSet;

use crate::api::ClusterPolicySpec;
use crate::model::Kind;
use crate::model::keys::{self, deploy};
use crate::operands::nvidia::{Runtime, Setup, toolkit};
use crate::plan::draft::Draft;
use crate::snapshot::Snapshot;

/// Labels the nodes, and returns the main setup and the others.
pub fn plan(snapshot: &Snapshot, policy: &ClusterPolicySpec, drafts: &mut [Draft]) -> (Setup, BTreeSet<Setup>) {
    let setup_of = |draft: &Draft| Some(Setup::new(policy, draft.node.runtime?, draft.node.distribution));
    let mut setups = drafts.iter().filter_map(setup_of).collect();
    let main = main_setup(snapshot, &setups);
    setups.remove(&main);

    for draft in drafts {
        // Any other value is an opt-out or a pause.
        if draft.label(deploy::TOOLKIT).is_some_and(|value| value == "true" || Setup::parse(value).is_some())
            && let Some(setup) = setup_of(draft)
        {
            let is_main = setup == main || !policy.toolkit.component.on_unless_disabled();
            draft.set_label(deploy::TOOLKIT, Some(if is_main { "true" } else { setup.name() }));
        }
    }
    (main, setups)
}

/// It stays as it is while any node has it, or no node would gain by a change: a change restarts operands.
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

//! How far a pool's newest driver is to blame for a node that does not work.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Driver, Standing, Subject};
use crate::plan::disruption::{Member, Next, Pool, Transition};
use crate::plan::node::count::{self, Supply};
use crate::plan::node::health::Health;
use crate::plan::node::{Baseline, DRIVER, Disruption, Draft, Failure, Phase, Verdict};
use crate::snapshot::{OperandPod, Snapshot, TroubleKind};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
pub enum Blame {
    /// The node halts the pool, and is evidence for a rollback.
    #[default]
    Clear,
    /// Something else may be the cause, so the node only halts the pool.
    Unclear,
    /// The node passed, and fell sick later. It halts the pool only once it is lost, and so cannot get well.
    Relapse,
}

impl Blame {
    /// The driver is suspected on a node that worked before, on which it has started, and that does not work now.
    /// `crashes` is the blame for a driver that crashes after it has passed.
    pub fn of(planned: Option<&Disruption>, driver: &Driver, crashes: Self) -> Option<Self> {
        let failed = planned.filter(|state| {
            matches!(state.phase, Phase::Failed(Failure::Change | Failure::Reboot))
                && state.before == Baseline::Working
                && state.applied.contains_key(DRIVER)
                && driver.standing == Standing::Current
        });
        match failed {
            Some(state) if state.has_other_suspect => Some(Self::Unclear),
            Some(_) => Some(Self::Clear),
            None => driver.has_crashed.then_some(crashes),
        }
    }

    /// Among many nodes that work, one that crashes later more likely has a bad GPU.
    pub fn for_crashes(subject: &Subject) -> Self {
        let count = |test: fn(&Driver) -> bool| subject.drivers.iter().filter(|driver| test(driver)).count();
        let are_many = count(|driver| driver.has_crashed) * 10 >= count(|driver| driver.standing == Standing::Current);
        if are_many { Self::Clear } else { Self::Unclear }
    }
}

/// Whether a node may have failed for its power, for another change or tool, or for an operand that is on trial, or
/// cannot get its image or its place.
fn has_other_suspect(snapshot: &Snapshot, member: &Member, state: &Disruption, draft: &Draft) -> bool {
    let mut requests = member.served(state).into_iter();
    let cannot_start = |pod: &&OperandPod| {
        let kind = pod.trouble.as_ref().map(|trouble| trouble.kind);
        matches!(kind, Some(TroubleKind::ImagePull | TroubleKind::Unschedulable))
    };
    let is_kept_off = *draft.supply(state.vendor) == Supply::Unknown && !count::has_plugin(draft, state.vendor);
    !draft.node.ready
        || draft.is_being_drained()
        || draft.supply(state.vendor.other()).missing() > state.others_missing
        || match requests.find(|request| matches!(request.next, Next::Await(_) | Next::Failed(_))) {
            Some(unfinished) => unfinished.cause.name != DRIVER,
            None => {
                state.applied.len() > 1
                    || is_kept_off
                    || draft.pods.iter().any(|pod| cannot_start(pod) || snapshot.is_on_trial(pod))
            }
        }
}

/// Whether all the detectors that accuse a node also accuse one that is in service. They may be wrong, or the fault may
/// be older than the driver.
fn shares_its_faults(pool: &Pool, drafts: &[Draft], draft: &Draft) -> bool {
    let in_service = pool
        .members
        .iter()
        .map(|member| &drafts[member.node])
        .filter(|other| !other.has_applied(pool.rules.vendor, DRIVER));
    let accusers: BTreeSet<_> =
        in_service.flat_map(|other| Health::of(other.node).faults).map(|fault| fault.detector).collect();
    matches!(Verdict::of(draft, pool.rules.vendor), Verdict::Sick { missing: 0, .. })
        && Health::of(draft.node).believed().all(|fault| accusers.contains(&fault.detector))
}

/// Notes on the nodes that the machine has just moved what would clear their driver of blame.
pub fn note_alibis(snapshot: &Snapshot, pool: &Pool, subject: &Subject, drafts: &mut [Draft]) {
    for (member, driver) in pool.members.iter().zip(&subject.drivers) {
        let draft = &drafts[member.node];
        let Some(state) = draft.disruption(pool.rules.vendor) else { continue };
        let was_sick =
            state.can_withdraw() && matches!(state.before, Baseline::Sick(_)) && state.admitted.contains_key(DRIVER);
        let has_other_suspect = match member.transition.as_deref() {
            Some((Transition::Failed(_), _)) => {
                // A driver that starts only later is not to blame for this failure then.
                driver.standing != Standing::Current
                    || has_other_suspect(snapshot, member, state, draft)
                    || shares_its_faults(pool, drafts, draft)
            }
            _ => state.has_other_suspect,
        };
        let record = &mut drafts[member.node].record;
        record.was_unwell |= was_sick;
        record.disruption.iter_mut().for_each(|state| state.has_other_suspect = has_other_suspect);
    }
}

/// The places of the members that have passed with the pool's newest driver and fallen sick since. It gives none if
/// they are few among many that work, since a bad GPU is then more likely.
pub fn relapses(pool: &Pool, subject: &Subject, drafts: &[Draft]) -> Vec<usize> {
    let with_it = || (0..pool.members.len()).filter(|place| subject.drivers[*place].standing == Standing::Current);
    let has_fault = |place: &usize| {
        let draft = &drafts[pool.members[*place].node];
        !draft.record.was_unwell && Health::of(draft.node).believed().next().is_some()
    };
    let sick: Vec<_> = with_it().filter(has_fault).collect();
    if sick.len() * 10 >= with_it().count() { sick } else { Vec::new() }
}

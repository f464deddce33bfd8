//! Tells the history what the queue has done to a node in this plan.

use crate::model::history::{Entry, Happening, Hit};
use crate::model::keys::health::RECORD;
use crate::plan::Pass;
use crate::plan::disruption::{Member, Transition};
use crate::plan::node::health::Health;
use crate::plan::node::{Draft, Phase};
use crate::snapshot::Vendor;

/// Logs the jobs that were evicted, once no more are. A disruption budget may have kept some.
fn note_evictions(pass: &mut Pass, draft: &mut Draft) {
    let path = |hit: &Hit| format!("{}/{}", hit.namespace, hit.pod);
    // A budget that allows nothing still lets a pod go that is not ready.
    for hit in draft.record.evicting.iter_mut().flat_map(|entry| &mut entry.jobs) {
        hit.is_held_back &= !pass.snapshot.evicted.contains(&path(hit));
        pass.plan.evictions.insert(path(hit));
    }
    let is_evicting = draft
        .record
        .disruption
        .as_ref()
        .is_some_and(|state| matches!(state.phase, Phase::Evict | Phase::Drain | Phase::Reboot));
    let is_emptied =
        draft.record.disruption.as_ref().is_some_and(|state| state.phase == Phase::Work && !state.applied.is_empty());
    let Some(mut entry) = draft.record.evicting.take_if(|_| !is_evicting) else { return };
    let has_stayed = |hit: &Hit| {
        let job = pass.snapshot.jobs.as_ref().and_then(|jobs| jobs.get(&path(hit)));
        job.is_some_and(|job| *job.pod.node == entry.node && !job.pod.usage.terminating)
    };
    entry.jobs =
        entry.jobs.iter().filter(|hit| !hit.is_held_back && (is_emptied || !has_stayed(hit))).cloned().collect();
    if !entry.jobs.is_empty() {
        draft.log(*entry);
    }
}

fn is_still_sick(draft: &Draft) -> bool {
    Health::parse(draft.annotation(RECORD).unwrap_or_default()).believed().next().is_some()
}

pub fn note(pass: &mut Pass, vendor: Vendor, member: &Member, draft: &mut Draft) {
    note_evictions(pass, draft);
    let before = draft.stored.disruption.clone().filter(|state| state.vendor == vendor);
    let after = draft.disruption(vendor).cloned();
    let transition = member.transition.as_deref().map(|(transition, _)| transition);
    if let Some(before) = &before {
        // A repair puts a failed change aside, which goes on afterwards.
        let goes_on = after.as_ref().is_some_and(|after| {
            let is_same = after.timing == before.timing && after.started == before.started;
            is_same || (after.interrupted.is_some() && !before.timing.is_repair())
        });
        let what = match &after {
            Some(after) if before.failure.is_some() && !before.timing.is_repair() => {
                let is_repeated = before.admitted.keys().any(|cause| after.admitted.contains_key(cause));
                if is_repeated { Happening::Retried } else { Happening::Withdrawn }
            }
            _ if before.applied.is_empty() || (before.timing.is_repair() && is_still_sick(draft)) => {
                Happening::Withdrawn
            }
            _ if before.failure.is_some() => Happening::Returned,
            _ => Happening::Done,
        };
        if !goes_on {
            draft.log_end(pass.now, before, what);
        }
    }
    if let (Some((_, state)), Some(Transition::Failed(why) | Transition::NoBetter(why))) =
        (member.transition.as_deref(), transition)
    {
        let entry = draft.entry_of(pass.now, state, Happening::Failed);
        draft.log(Entry { detail: format!("{}: {why}", entry.detail), ..entry });
    }
    if let Some(after) =
        after.filter(|after| after.phase == Phase::Held && before.is_none_or(|state| state.phase != Phase::Held))
    {
        draft.log(draft.entry_of(pass.now, &after, Happening::Held));
    }
}

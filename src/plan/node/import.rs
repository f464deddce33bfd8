//! Makes a record for a node whose disruption was begun without one: by NVIDIA's operator, or in formats 1 and 2, which
//! spread it over many annotations. A record that has been lost is made anew in the same way.

use serde_json::Map;

use super::health::Health;
use super::{DRIVER, Disruption, Draft, Failure, MAINTENANCE, Phase, REPAIR, Timing, mirror};
use crate::model::keys::earlier::{self, Keys};
use crate::model::keys::{amd, upgrade, upkeep};
use crate::snapshot::Vendor;

fn take(draft: &mut Draft, key: &str) -> Option<String> {
    let value = draft.node.annotations.get(key)?;
    draft.set_annotation(key, None);
    Some(value.into())
}

fn take_time(draft: &mut Draft, key: &str) -> Option<i64> {
    take(draft, key)?.parse().ok()
}

pub(super) fn import(draft: &mut Draft, now: i64) {
    let (protected, blocked) = (take_time(draft, earlier::PROTECTED_SINCE), take_time(draft, earlier::BLOCKED_SINCE));
    let group = take(draft, earlier::GROUP);
    let record = &mut draft.record;
    record.protected_since = protected.or(record.protected_since);
    record.blocked_since = blocked.or(record.blocked_since);
    record.group = group.or(record.group.take());
    if take(draft, earlier::REPLACES).is_some_and(|uid| draft.pods.iter().any(|pod| pod.uid == uid && !pod.terminating))
    {
        draft.set_flag(upgrade::REQUESTED, true);
    }
    // If both vendors' states are under way, the second is imported once the first has ended.
    for (vendor, keys) in [(Vendor::Nvidia, &earlier::NVIDIA), (Vendor::Amd, &earlier::AMD)] {
        if draft.record.disruption.is_none() {
            draft.record.disruption = disruption(draft, vendor, keys, now).map(Box::new);
        }
    }
}

fn has_unfinished_maintenance(draft: &Draft) -> bool {
    let marks = draft.node.annotations.get(upkeep::PROGRESS).and_then(|text| serde_json::from_str(text).ok());
    marks.is_some_and(|marks: Map<_, _>| marks.values().any(|progress| progress != "Done"))
}

fn disruption(draft: &mut Draft, vendor: Vendor, keys: &Keys, now: i64) -> Option<Disruption> {
    let (node, phase) = (draft.node, mirror::shown(draft, vendor));
    let failure = node.annotations.get(if vendor == Vendor::Amd { amd::FAILURE } else { upgrade::FAILURE });
    let has_own_fence = node.annotations.get(keys.own_fence).is_some();
    if !(phase.has_started() || has_own_fence || failure.is_some()) {
        return None;
    }
    let mut state = Disruption::new(vendor, phase, now);
    state.failure = failure.or(phase.has_failed().then_some("the upgrade has failed")).map(String::from);
    // NVIDIA's operator records only foreign cordons, so an unmarked one on a node that it has taken is its own.
    let is_past_the_cordon = phase.has_started() && phase != Phase::Fence;
    state.owns_cordon = match vendor {
        Vendor::Nvidia => has_own_fence || (is_past_the_cordon && !node.annotations.is_true(upgrade::FOREIGN_CORDON)),
        Vendor::Amd => node.annotations.is_true(amd::OWN_CORDON),
    };
    draft.record.inherits_cordon = state.owns_cordon && node.is_cordoned_by_others;

    let cause = match take(draft, earlier::ADMITTED_FOR) {
        Some(mark) if mark == REPAIR => {
            (state.timing, draft.record.grace_since) = (Timing::Urgent, draft.record.protected_since.take());
            state.admitted.insert(REPAIR.into(), String::new());
            REPAIR
        }
        None if Health::of(node).recovery.is_some_and(|recovery| recovery.has_the_node()) => {
            state.timing = Timing::Urgent;
            state.admitted.insert(REPAIR.into(), String::new());
            REPAIR
        }
        None if has_unfinished_maintenance(draft) => {
            state.admitted.insert(MAINTENANCE.into(), String::new());
            state.was_held = phase == Phase::Held;
            MAINTENANCE
        }
        mark => {
            state.admitted.insert(DRIVER.into(), mark.unwrap_or_default());
            DRIVER
        }
    };
    let boot = (vendor == Vendor::Amd).then(|| take(draft, earlier::AMD_BOOT)).flatten();
    // Only the earlier formats say whether a node that is being emptied has been changed before.
    let is_untouched = phase.precedes_work() && !has_own_fence && failure.is_none();
    if take(draft, keys.untouched).is_none() && !is_untouched {
        state.applied.insert(cause.into(), boot.unwrap_or_default());
    }

    state.deadline_from = take_time(draft, keys.since);
    state.started = state.deadline_from.unwrap_or(now);
    let [awaiting, evicting, verifying] = keys.clocks.map(|key| take_time(draft, key));
    take(draft, keys.own_fence);
    match phase {
        Phase::AwaitJobs => state.waiting_since = awaiting,
        Phase::Fence | Phase::Evict | Phase::Drain => state.waiting_since = evicting,
        Phase::Verify => state.waiting_since = verifying,
        // A failed node kept this clock only if its eviction had run out of time.
        Phase::Failed(Failure::Unevictable | Failure::Change) if evicting.is_some() => {
            let has_general_name = (vendor, phase) == (Vendor::Amd, Phase::Failed(Failure::Change));
            state.phase =
                Phase::Failed(if has_general_name { Failure::NeverEmptied } else { Failure::EvictionTimedOut });
        }
        _ => {}
    }
    // AMD's one name for the phases before the work stood for the eviction.
    if (vendor, phase) == (Vendor::Amd, Phase::Fence) {
        state.phase = Phase::Evict;
    }
    Some(state)
}

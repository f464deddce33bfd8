//! The DaemonSets that give new nodes the proven driver while another is being rolled out.
//!
//! The pool's own DaemonSets have the newest template from the start, so that no pod has to change its DaemonSet at the
//! end. These stand beside them for as long as they have a node.

use std::collections::BTreeMap;

use super::member::Member;
use super::platforms::{Existing, Split};
use super::pools::Pool;
use super::variants::{self, Variant};
use crate::model::keys;
use crate::operands::nvidia::Stack;
use crate::operands::nvidia::driver::{DriverConfig, PROVEN, Platform};
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::rollout::{Course, History, Standing};
use crate::snapshot::{Context, OperandPod, Table, TroubleKind, Vendor};

/// For how long after its creation a driver pod that has not started yet may be swapped for a proven one.
const YOUTH_SECONDS: i64 = 120;

fn is_beside(draft: &Draft) -> bool {
    draft.label(keys::DRIVER_VARIANT).is_some_and(|variant| variant.ends_with(PROVEN))
}

fn config<'p, 'a>(pool: &'p Pool<'a>) -> (&'p DriverConfig<'a>, Option<&'a Context>) {
    match &pool.proven {
        Some((config, context)) if pool.course != Course::Steady => (config, *context),
        _ => (&pool.config, pool.context),
    }
}

fn is_starting(pod: &OperandPod) -> bool {
    let trouble = pod.trouble.as_ref().map(|trouble| trouble.kind);
    !pod.ready && trouble.is_none_or(|kind| matches!(kind, TroubleKind::Initialising { .. }))
}

/// Whether a driver pod was made during the rollout, and its node has no job.
fn is_new_and_unused(pass: &PolicyPass, pool: &Pool, pod: &OperandPod) -> bool {
    let since = pool.history.as_ref().and_then(History::candidate).map_or(pass.now, |found| found.since);
    pod.created.as_second() >= since
        && !pass.snapshot.jobs.iter().flat_map(Table::values).any(|job| *job.pod.node == pod.node)
}

/// The digest of a driver that has started outside the queue on an idle node that waits for the canary, as it can while
/// the operator is down. If it is the newest, the node goes back to the proven one through the queue.
fn stray<'a>(pass: &PolicyPass, pool: &Pool, draft: &Draft<'a>) -> Option<&'a str> {
    if pool.course != Course::Trial || !draft.record.awaits_canary || is_beside(draft) {
        return None;
    }
    let pod = draft.pods.iter().find(|pod| pod.driver.is_some() && pod.ready && !pod.terminating)?;
    is_new_and_unused(pass, pool, pod).then_some(&pod.driver.as_ref()?.digest)
}

/// Keeps `Record::awaits_canary` from the start of the wait until the node is admitted for the newest driver, or has
/// been released with the proven one.
pub fn note_wait(pool: &Pool, member: &mut Member) {
    let has_passed = pool.history.as_ref().and_then(History::candidate).is_some_and(|found| found.has_passed);
    let is_tried = pool.course == Course::Trial && pool.rules.staging.canary.is_some() && !has_passed;
    let was_waiting = member.draft.record.awaits_canary;
    member.draft.record.awaits_canary = is_tried
        && match member.observed.has_started() {
            true => was_waiting && member.is_to_have_the_proven(),
            false => (was_waiting || member.standing == Standing::Behind) && !is_beside(member.draft),
        };
}

/// Whether the node is to get the proven driver, or is about to have it. That holds for a node that joins, and for one
/// whose pod was deleted outside the queue. A node on which the proven driver fails waits for the newest.
fn is_new(pass: &PolicyPass, pool: &Pool, existing: &Existing, draft: &Draft, platform: &Platform) -> bool {
    if pool.course != Course::Trial || draft.planned_phase(Vendor::Nvidia).has_started() {
        return false;
    }
    let mut drivers = draft.pods.iter().filter(|pod| pod.driver.is_some()).peekable();
    let is_untried = |pod: &OperandPod| {
        let created = pod.created.as_second();
        // A missed heartbeat makes a running pod unready too, but none that was made since has started.
        let is_young = if draft.node.ready {
            pass.now < created + YOUTH_SECONDS
        } else {
            (1..=created).contains(&draft.node.ready_since)
        };
        is_starting(pod) && is_young && is_new_and_unused(pass, pool, pod)
    };
    match existing.platform_served(draft) {
        Some(served) if served.differs_by_reboot(platform) => true,
        _ if is_beside(draft) => drivers.all(|pod| pod.terminating || is_starting(pod)),
        _ if drivers.peek().is_none() => draft.label(keys::DRIVER_VARIANT).is_none(),
        _ => draft.label(keys::DRIVER_OWNER) == pool.name && drivers.all(|pod| pod.terminating || is_untried(pod)),
    }
}

/// The platform for which a node of the pool needs a DaemonSet with the proven driver, if it does.
pub fn platform(pass: &PolicyPass, pool: &Pool, existing: &Existing, draft: &Draft) -> Option<Platform> {
    if pool.course == Course::Steady && !is_beside(draft) {
        return None;
    }
    let platform = existing.platform(draft, Split::of(pass, config(pool).0)).ok()?;
    let is_needed =
        is_beside(draft) || is_new(pass, pool, existing, draft, &platform) || stray(pass, pool, draft).is_some();
    is_needed.then_some(platform)
}

pub fn plan<'a>(
    pass: &mut PolicyPass,
    stack: &Stack,
    pool: &mut Pool<'a>,
    platforms: BTreeMap<Platform, usize>,
    existing: &Existing,
    drafts: &[Draft],
) -> Vec<Variant<'a>> {
    if platforms.is_empty() {
        return Vec::new();
    }
    let mut beside = pool.clone();
    (beside.config, beside.context) = (config(pool).0.clone(), config(pool).1);
    let variants = variants::plan(pass, stack, &mut beside, (platforms, true), existing, drafts);
    pool.report = beside.report;
    variants
}

/// Whether the node is to be on `beside` and not on `newest`. It does not move while that would change no driver.
pub fn is_wanted(
    pass: &PolicyPass,
    pool: &Pool,
    existing: &Existing,
    draft: &Draft,
    beside: &Variant,
    newest: &Variant,
) -> bool {
    let Some(digest) = beside.digest() else { return false };
    let is_same = newest.digest() == Some(digest) || !matches!(pool.course, Course::Trial | Course::Trusted);
    let mut installed = draft.pods.iter().filter_map(|pod| pod.driver.as_ref());
    // A pod that starts from an earlier DaemonSet has no driver on trial.
    let has_earlier = !is_beside(draft)
        && draft.pods.iter().any(|pod| pod.driver.is_some() && !pod.terminating && pod.daemon_set != newest.name)
        && existing.platform_served(draft).is_none_or(|served| !served.differs_by_reboot(&beside.platform));
    let is_going_back = pool.course == Course::Trial && draft.record.awaits_canary && is_beside(draft);
    (is_new(pass, pool, existing, draft, &beside.platform) && !has_earlier)
        || stray(pass, pool, draft).is_some_and(|found| found != digest && Some(found) == newest.digest())
        || is_going_back
        || (is_same
            && draft.label(keys::DRIVER_VARIANT) == Some(&beside.id)
            && installed.all(|found| found.digest == digest))
}

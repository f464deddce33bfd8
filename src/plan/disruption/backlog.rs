//! A node that is in service and waits for planned work: its jobs are told and given time, and new ones go elsewhere.

use super::{Gate, Heads, Limits, Mandate, Member, MemberId, Pool, join, screening};
use crate::model::keys::IGNORE_JOBS;
use crate::model::keys::jobs::{STEERING_TAINT, reason};
use crate::model::{Kind, Taint};
use crate::plan::Pass;
use crate::plan::jobs::events::News;
use crate::plan::jobs::{self, Rules};
use crate::plan::node::{Backlog, Clearance, Draft, Phase, clock};
use crate::plan::status::rfc3339;

/// When `evictAfter` counts from. It is time in which the node could have been taken idle, so a canary's is left out.
fn patience_since(now: i64, is_suspended: bool, member: &Member, mut stored: Option<i64>) -> Option<i64> {
    let closed = member.planned_changes().find_map(|change| match &change.gate {
        Gate::Closed(wait) => Some(wait),
        Gate::Open | Gate::Canary => None,
    });
    match closed {
        Some(wait) if wait.asked.is_some() => None,
        None if !is_suspended => Some(clock(&mut stored, now)),
        _ => stored,
    }
}

/// Brings a node's backlog up to date, and sets `Member::evicts_from`.
pub fn note<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    rules: &Rules,
    heads: &Heads<'a>,
    id: MemberId,
    member: &mut Member,
    draft: &mut Draft,
) {
    let (node, vendor) = (draft.node.name.as_str(), rules.vendor);
    if rules.invalid.is_some() || draft.record.is_unreadable {
        return;
    }
    if !member.threatens_jobs() || member.is_skipped {
        if let Some(Backlog { purpose, .. }) = draft.record.backlog.remove(&vendor).map(|backlog| *backlog) {
            let (reason, note) = match draft.disruption(vendor).is_some_and(|state| !state.applied.is_empty()) {
                true => (reason::DONE, &format!("The node {node} has been taken for {purpose}")),
                false => (reason::CANCELLED, &format!("The node {node} is no longer to be drained for {purpose}")),
            };
            let pods = [&jobs::at_stake(pass, node, vendor), heads.on(node)].concat();
            draft.accompany(News { reason, is_warning: false, node, note }.for_jobs(pass, &pods));
        }
        return;
    }
    let terms = limits.planned_terms(vendor, draft);
    let pods = [&jobs::at_stake(pass, node, vendor), heads.lost_by(id)].concat();
    pass.notices.is_incomplete |= terms.notice > 0 && !heads.are_known_on(id);
    let stored = draft.record.backlog.get(&vendor).map(|backlog| Backlog::clone(backlog));
    if stored.is_none() && pods.is_empty() && terms.evict_after == 0 {
        return;
    }
    let has_started = member.observed.has_started();
    let purpose = match &stored {
        // A change that has been made asks for nothing more, but is still what the node was emptied for.
        Some(stored) if has_started && !draft.is_untouched() => stored.purpose.clone(),
        _ => join(&Vec::from_iter(member.planned_changes().map(|change| change.purpose.clone()))),
    };
    // No change inherits the time of an earlier one, unless the evictions for that have begun.
    let has_begun = draft
        .disruption(vendor)
        .is_some_and(|state| !state.can_withdraw() || state.clearance.is_some_and(Clearance::is_final));
    let is_known = |stored: &&Backlog| {
        member
            .planned_changes()
            .all(|change| change.mandate == Mandate::Deadline || stored.purpose.contains(&change.purpose))
    };
    let mut since = stored.as_ref().filter(|stored| has_begun || is_known(stored)).and_then(|stored| stored.since);
    let is_suspended =
        screening::suspension(limits, rules, member, None).is_some() || limits.window(pass, vendor, draft).is_some();
    let (mut outlook, mut promise) = (format!("The node {node} is to be drained for {purpose}"), None);
    if terms.evict_after > 0 && !draft.flag(IGNORE_JOBS) && !member.has_deadline() {
        since = patience_since(pass.now, is_suspended, member, since);
        let until = since.unwrap_or(pass.now).saturating_add(terms.evict_after);
        member.evicts_from = (since.is_none() || !pass.has_come(until)).then_some(until);
        promise = since.map(|_| until);
        outlook.extend(promise.map(|until| format!(", and evicts no job for that before {}", rfc3339(until))));
    }
    if terms.notice > 0 {
        pods.iter().for_each(|pod| pass.notices.of_planned_work(pod, &outlook));
    }
    let backlog = Backlog { purpose, since, until: promise };
    // The jobs hear of a backlog only as it is stored.
    if stored.as_ref() != Some(&backlog) && heads.are_known_on(id) {
        let news = News { reason: reason::PLANNED, is_warning: false, node, note: &outlook };
        draft.accompany(news.for_jobs(pass, &pods));
        draft.record.backlog.insert(vendor, Box::new(backlog));
    }
}

/// Whether new pods should prefer other nodes. None is steered to a canary, or to the nodes of a rollout that stands still.
pub fn needs_steering(limits: &Limits, pool: &Pool, member: &Member, draft: &Draft) -> bool {
    let Pool { rules, halt, .. } = pool;
    member.phase == Phase::Pending
        && !draft.is_being_disrupted()
        && halt.is_none()
        && rules.invalid.is_none()
        && member.planned_changes().any(|change| change.gate == Gate::Open)
        && screening::suspension(limits, rules, member, None).is_none()
        && limits.planned_terms(rules.vendor, draft).steers
}

/// Whether any node may have the taint, once that is known. A cluster without jobs or guards can be uninstalled from, and no
/// operator would then take the taints off.
pub fn may_steer(pass: &mut Pass) -> Option<bool> {
    pass.plan.watch_jobs = true;
    let snapshot = pass.snapshot;
    let is_unguarded = snapshot.all(Kind::Namespace).any(|namespace| namespace.annotation(IGNORE_JOBS) == Some("true"));
    let is_leaving = is_unguarded
        || snapshot.policies.values().any(|policy| policy.terminating)
        || snapshot.gpu_clusters.values().any(|cluster| cluster.terminating)
        || snapshot.device_configs.values().any(|config| config.terminating);
    let mut jobs = snapshot.jobs.as_ref()?.values();
    Some(!is_leaving && jobs.any(|job| pass.gpu_users.includes_for_any_vendor(&job.pod.usage)))
}

/// The scheduler weighs such a taint above a node's images and above packing, and still uses the node if no other fits.
pub fn steer(draft: &mut Draft, is_wanted: bool) {
    match (is_wanted, draft.taints().iter().any(|taint| taint.key == STEERING_TAINT)) {
        (true, false) => {
            draft.add_taint(Taint { key: STEERING_TAINT.into(), effect: "PreferNoSchedule".into(), ..Taint::default() })
        }
        (false, true) => draft.remove_taint(STEERING_TAINT),
        _ => {}
    }
}

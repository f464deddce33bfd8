//! Passes over the nodes that could not start even if they were the only ones.

use super::admission::{Admission, Refusal};
use super::units::Candidate;
use super::{Change, Fitness, Gate, Limits, Member, MemberId, Pool};
use crate::model::{Key, Kind, keys};
use crate::plan::Pass;
use crate::plan::jobs::eviction::{LISTING, Workloads};
use crate::plan::jobs::{self, Load, Rules, unevictable};
use crate::plan::node::{Disruption, Draft, Timing};
use crate::plan::status::{Asked, Wait};

/// The node's disruption, if that has failed and the node asks for another try.
fn failed<'d>(rules: &Rules, draft: &'d Draft) -> Option<&'d Disruption> {
    draft.disruption(rules.vendor).filter(|state| state.failure.is_some())
}

/// The skip label or the pause that holds a node.
pub(super) fn suspension(limits: &Limits, rules: &Rules, member: &Member, failed: Option<&Disruption>) -> Option<Wait> {
    let is_planned = member.repair().is_none();
    if member.is_skipped && is_planned {
        return Some(Wait::asked(Asked::Skipped, format!("the label {} to be removed", keys::upgrade::SKIP)));
    }
    // While a failed node's driver works it may have jobs, which a pause protects.
    if is_planned && failed.is_some() && member.fitness == Fitness::Failing {
        return None;
    }
    // The setting that cannot be read may be the one that spares the jobs of this node, which has no fault.
    if let Some(invalid) = &rules.invalid
        && member.repair().is_some_and(|repair| repair.timing == Timing::Requested)
    {
        return Some(format!("{} to be corrected", invalid.field).into());
    }
    let of_pool = if is_planned { rules.pause.as_ref() } else { None };
    limits.pause.as_ref().or(of_pool).map(|what| Wait::asked(Asked::Paused, what))
}

pub(super) fn other_holder(draft: &Draft) -> Option<Wait> {
    draft.other_holder().map(|tool| format!("{tool} to let the node go").into())
}

/// What keeps a node from starting this change, whatever the budget.
pub(super) fn refusal_of(change: &Change, canaries_left: usize) -> Option<Wait> {
    change.hindrance().map(Wait::from).or_else(|| match &change.gate {
        Gate::Closed(wait) => Some(wait.clone()),
        Gate::Canary if canaries_left == 0 => Some(Wait::asked(Asked::Canary, "the canary to pass")),
        Gate::Canary | Gate::Open => None,
    })
}

/// The changes that a node would be started for. Only an idle node starts for some of them and not all, since jobs
/// would be evicted twice.
pub(super) fn open_changes<'m, 'a>(
    pool: &'m Pool<'a>,
    member: &'m Member<'a>,
    is_idle: bool,
) -> Result<Vec<&'m Change<'a>>, Wait> {
    let all = || member.changes().map(|(_, change)| change);
    let open: Vec<_> = all().filter(|change| refusal_of(change, pool.canaries_left).is_none()).collect();
    match all().find_map(|change| refusal_of(change, pool.canaries_left)) {
        Some(wait) if !is_idle || open.is_empty() => Err(wait),
        _ => Ok(open),
    }
}

impl<'a> Admission<'_, 'a> {
    pub(super) fn screen(&mut self, id: MemberId, pool: &Pool, draft: &mut Draft) -> Result<Candidate<'a>, Refusal> {
        let (member, rules, node) = (&pool.members[id.1], &pool.rules, draft.node);
        let (failed, is_repair) = (failed(rules, draft), member.repair().is_some());
        let not_ready = || (!node.ready).then(|| "the node to be ready".into());
        let by_another = || other_holder(draft);
        if let Some(wait) = suspension(self.limits, rules, member, failed).or_else(not_ready).or_else(by_another) {
            return Err(Refusal::Blocked(wait));
        }
        // Healing a failed node is what ends a halt.
        if let Some(halt) = &pool.halt
            && failed.is_none()
            && !is_repair
            && !member.has_only_appointment()
        {
            return Err(Refusal::Plain(halt.into()));
        }
        let changes = open_changes(pool, member, true).map_err(Refusal::Blocked)?;
        // A change that may go ahead because the node is new takes no other along.
        let timings = changes.iter().map(|change| change.timing);
        let asked = timings.filter(|timing| *timing != Timing::Joining || changes.len() == 1).max().unwrap_or_default();
        let mut candidate = Candidate {
            id,
            node: member.node,
            load: Load::default(),
            timing: asked.max(Timing::Down),
            later: None,
            is_appointed: member.has_only_appointment(),
        };
        let is_emptied = failed.is_some_and(|state| !state.applied.is_empty()) && draft.is_fenced();
        if asked == Timing::Down || (is_emptied && !is_repair) {
            return Ok(candidate);
        }
        // A sidecar can crash beside a driver that works.
        let may_be_down = member.fitness == Fitness::Failing && !changes.iter().all(|change| change.is_ordered_drain());
        let is_joining = asked == Timing::Joining || self.pass.snapshot.is_joining(node);
        let mut is_idle = || Load::on(self.pass, &node.name).is_some_and(Load::is_idle);
        candidate.timing = match asked {
            _ if is_repair => asked,
            _ if is_joining && is_idle() => Timing::Joining,
            _ if may_be_down && is_idle() => Timing::Down,
            _ => Timing::Planned,
        };
        if let Err(wait) = open_changes(pool, member, false)
            && !is_idle()
        {
            return Err(Refusal::Blocked(wait));
        }
        if candidate.timing == Timing::Planned && !member.has_deadline() {
            candidate.later = self.limits.window(self.pass, rules.vendor, draft);
        }
        if candidate.later.is_some() {
            return Ok(candidate);
        }
        candidate.load = Load::on(self.pass, &node.name).ok_or(Refusal::Blocked(jobs::LISTING.into()))?;
        let terms = self.limits.terms(rules.vendor, member, draft);
        match candidate.load.protected.map(|pod| terms.protection(self.pass, draft, pod)) {
            None => (draft.record.protected_since, draft.record.grace_since) = (None, None),
            Some(Some(_)) if terms.fences => return Ok(candidate),
            Some(Some(wait)) => {
                self.groups.note_passed_over(draft);
                return Err(Refusal::Plain(wait));
            }
            Some(None) => {}
        }
        if candidate.timing != Timing::Urgent
            && (candidate.load.gpus > 0 || self.pass.snapshot.workloads.contains_key(&node.name))
        {
            let rules = member.rules_for(self.pass, rules, draft, candidate.timing, &changes);
            self.check_pods(&rules, draft)?;
        }
        Ok(candidate)
    }

    /// Passes over a node that could not be emptied. It holds up neither its group nor any other node.
    fn check_pods(&mut self, rules: &Rules, draft: &mut Draft) -> Result<(), Refusal> {
        let node = &draft.node.name;
        let by_its_own_pods = |pass: &mut Pass<'a>| {
            let workloads = Workloads::if_watched(pass, node)?;
            let wait = unevictable::wait(pass, rules, &workloads)?;
            // Only this watch shows the pod, so it must stay open for as long as the node waits.
            pass.plan.watch_workloads.insert(node.clone());
            Some(wait)
        };
        let wait = unevictable::wait_by_jobs(self.pass, rules, node).or_else(|| by_its_own_pods(self.pass));
        wait.map_or(Ok(()), |wait| {
            self.groups.note_passed_over(draft);
            Err(Refusal::Blocked(wait))
        })
    }

    /// Has a node's pods listed before it is cordoned, so that `check_pods` sees them all. A start that has failed is
    /// not looked at again, or each try would cost a list.
    pub(super) fn await_pods(&mut self, node: &str) -> Option<Refusal> {
        let snapshot = self.pass.snapshot;
        let was_tried = snapshot.is_in_doubt(node) || snapshot.rejections.contains_key(&Key::new(Kind::Node, node));
        // The watch stays open once it has its list, since the lists of a unit's nodes come one by one.
        (!was_tried && Workloads::of(self.pass, node).is_none()).then(|| Refusal::Plain(LISTING.into()))
    }
}

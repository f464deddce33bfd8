//! What a rollout would do, told in one go. The admission and the machine run on copies of the nodes, in a world where
//! every window opens, every pod that is waited for goes, every new driver passes, and a disruption budget that allows
//! an eviction now allows them all.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Queue;
use crate::model::Change;
use crate::model::keys::IGNORE_JOBS;
use crate::plan::Pass;
use crate::plan::disruption::admission;
use crate::plan::disruption::{Gate, Heads, Limits, Member, MemberId, Next, Pool, Step, join, machine, slinky};
use crate::plan::jobs::eviction::{Workloads, exhausted_budget, leaves_by_itself};
use crate::plan::node::{Clearance, DRIVER, Draft, Phase, Stored, Timing, mirror};
use crate::plan::rollout::{self, Stage};
use crate::plan::status::{Asked, rfc3339};

/// Bounds a forecast's cost, since each batch looks at every node that is left.
const MOST_BATCHES: usize = 200;
/// Far more steps than a node takes from its start to its work.
const MOST_STEPS: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Replacement {
    pub node: String,
    /// The node's batch, from 1 up. The nodes of a batch start together. Nodes beyond `MOST_BATCHES`, and nodes that do
    /// not start, have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<usize>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_canary: bool,
    /// The new driver's image, or nothing if the node is to have no driver.
    pub image: Option<String>,
    /// What the node is emptied for, if not for its driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// What else is done to a node that is emptied for its driver.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub also_for: Vec<String>,
    /// The jobs that may finish first.
    pub waits_for: Vec<String>,
    pub evicts: Vec<String>,
    /// Why the driver would not be replaced as things are.
    pub obstacle: Option<String>,
}

/// Takes a node that has started up to its work, and then releases it.
fn empty<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    pool: &mut Pool<'a>,
    place: usize,
    draft: &mut Draft<'a>,
) -> Replacement {
    let (member, rules, node) = (&mut pool.members[place], &pool.rules, draft.node);
    let (mut replacement, mut refusal) = (Replacement::default(), String::new());
    let run_out_of_time =
        |draft: &mut Draft| draft.record.disruption.iter_mut().for_each(|state| state.waiting_since = Some(0));
    // Neither a notice nor Slurm's drain is waited for.
    if let Some(state) = &mut draft.record.disruption {
        (state.clearance, state.started) = (Some(Clearance::Now), state.started.min(pass.now - slinky::DRAIN_SECONDS));
    }
    for _ in 0..MOST_STEPS {
        let (Some(workloads), Some(state)) = (Workloads::of(pass, &node.name), draft.disruption(rules.vendor)) else {
            replacement.obstacle = Some(format!("it waits for {}", member.waiting_for.what));
            break;
        };
        let before = state.phase;
        (member.observed, member.phase) = (before, before);
        if let (true, Some(why)) = (before.has_failed(), &state.failure) {
            // The node stays failed, and so counts against the nodes behind it.
            return Replacement {
                obstacle: Some(format!("it is cordoned and then fails: {why}{refusal}")),
                ..replacement
            };
        }
        if !before.precedes_work() {
            break;
        }
        draft.stored.evicting = Stored::of(&draft.record).evicting;
        machine::advance(pass, limits, rules, member, draft);
        let mut leaving = workloads.select(leaves_by_itself);
        if member.waiting_for.asked == Some(Asked::ProtectedJob) && member.phase.is_in_progress() {
            let protected = workloads.protected(pass);
            replacement.waits_for.extend(protected.iter().map(|(pod, _)| pod.path()));
            leaving.extend(protected.into_iter().map(|(pod, _)| pod));
        } else if (before, member.phase) == (Phase::AwaitJobs, Phase::AwaitJobs) {
            let jobs = workloads.jobs(&member.rules_for(pass, rules, draft, Timing::Planned, &[]));
            replacement.waits_for.extend(jobs.iter().map(|pod| pod.path()));
            match rules.settings.wait_for_completion.timeout_seconds {
                0 => leaving.extend(jobs),
                _ => run_out_of_time(draft),
            }
        }
        pass.departed.extend(leaving.into_iter().map(|pod| pod.uid.clone()));
        for action in std::mem::take(&mut pass.plan.actions) {
            let Change::Evict { uid, .. } = action.change else { continue };
            let pod = workloads.select(|pod| pod.uid == uid).pop();
            match pod.and_then(|pod| exhausted_budget(pass, pod)) {
                Some(budget) => {
                    refusal =
                        format!("; the disruption budget {}/{} allows no eviction", budget.namespace, budget.name);
                    run_out_of_time(draft);
                }
                None => {
                    pass.departed.insert(uid);
                    replacement.evicts.push(action.key.name);
                }
            }
        }
    }
    if matches!(member.phase, Phase::Evict | Phase::Drain) && !refusal.is_empty() {
        (member.observed, draft.stored) = (member.phase, Stored::of(&draft.record));
        return Replacement {
            obstacle: Some(format!("it is cordoned and then waits with no limit{refusal}")),
            ..replacement
        };
    }
    mirror::abandon(draft, rules.vendor);
    // A node that is handed over keeps its place in the budget.
    if member.has_only_appointment() {
        draft.set_cordon(true);
    }
    (member.observed, member.phase, draft.stored) = (Phase::Idle, Phase::Idle, Default::default());
    replacement
}

/// Whether the node has a change that nothing but time keeps from being made. One that is held may be ready in the
/// forecast's next round.
fn is_due(member: &Member) -> bool {
    member.has_change()
        && member.observed != Phase::Held
        && member.changes().all(|(_, change)| !matches!(change.step, Step::Hold(_)))
}

/// Gives a node's draft the result of its changes.
fn carry_out(pass: &mut Pass, member: &Member, draft: &mut Draft) {
    for (_, change) in member.changes() {
        match (&change.result, &change.step) {
            (Some(result), _) => draft.apply(result),
            (None, Step::Write { edit, delete, .. }) => {
                draft.apply(edit);
                delete.iter().for_each(|pod| _ = pass.delete_pod(pod, &change.purpose));
            }
            (None, Step::Reboot(_) | Step::Hold(_)) => {}
        }
    }
}

/// Tells what would happen to each node. Where the work would go through, the node's draft gets its result.
pub fn foresee<'a>(pass: &mut Pass<'a>, queue: &mut Queue<'a>, drafts: &mut [Draft<'a>]) {
    let (Queue { limits, pools, subjects, .. }, mut copies) = (queue, drafts.to_vec());
    let (mut under_way, mut asking, mut progress): (Vec<MemberId>, Vec<MemberId>, Vec<_>) = Default::default();
    for (index, (pool, (subject, _))) in pools.iter_mut().zip(subjects.iter_mut()).enumerate() {
        progress.push(rollout::judge(pass, limits, pool, subject, &mut copies));
        for (place, member) in pool.members.iter().enumerate().filter(|(_, member)| is_due(member)) {
            let draft = &drafts[member.node];
            let window = limits.window(pass, pool.rules.vendor, draft).and_then(|wait| wait.until);
            pass.plan.first_window = pass.plan.first_window.take().into_iter().chain(window.map(rfc3339)).min();
            if pool.rules.invalid.is_none() && Workloads::of(pass, &draft.node.name).is_some() {
                (if member.observed.is_in_progress() { &mut under_way } else { &mut asking }).push((index, place));
            }
        }
    }
    limits.windows.clear();
    // Work that is due later shares no batch with earlier work, and is not in its way.
    let mut later = BTreeMap::<_, Vec<_>>::new();
    asking.retain(|(index, place)| {
        let member = &mut pools[*index].members[*place];
        let due = member.changes().map(|(_, change)| change.not_before).min().filter(|due| *due > pass.now);
        due.map(|due| later.entry(due).or_default().push(((*index, *place), std::mem::take(&mut member.requests))))
            .is_none()
    });
    let mut next_due = |pools: &mut [Pool<'a>]| {
        let restore = |((index, place), requests): (MemberId, _)| {
            pools[index].members[place].requests = requests;
            (index, place)
        };
        Some(Vec::from_iter(later.pop_first()?.1.into_iter().map(restore)))
    };
    let scratch = &mut Pass::new(pass.purpose, pass.snapshot, pass.settings, pass.now);
    let (mut outcomes, mut batch) = (Vec::new(), 1);
    while batch <= MOST_BATCHES {
        if asking.is_empty() && under_way.is_empty() {
            let Some(next) = next_due(pools) else { break };
            asking = next;
        }
        for ((pool, (subject, _)), progress) in pools.iter_mut().zip(&*subjects).zip(&progress) {
            pool.halt = progress.halt(pool, subject, &copies);
        }
        let mut started = std::mem::take(&mut under_way);
        let heads = Heads::find(scratch, pools, &copies);
        started.extend(admission::admit(scratch, limits, pools, &asking, &heads, &mut copies));
        asking.retain(|(index, place)| !pools[*index].members[*place].phase.is_in_progress());
        for (index, place) in started.iter().copied() {
            let (pool, is_canary) = (&mut pools[index], matches!(progress[index].stage, Stage::Canary(_)));
            let draft = &mut copies[pool.members[place].node];
            let outcome = empty(scratch, limits, pool, place, draft);
            outcomes.push(((index, place), Replacement { batch: Some(batch), is_canary, ..outcome }));
        }
        batch += usize::from(!started.is_empty());
        let mut has_moved = !started.is_empty();
        for (pool, progress) in pools.iter_mut().zip(&mut progress) {
            if progress.stage.is_before_approval() && progress.stage != Stage::NoCanary && pool.canaries_left == 0 {
                (progress.stage, has_moved) = (Stage::Rolling, true);
                for request in pool.members.iter_mut().flat_map(|member| &mut member.requests) {
                    if let Next::Change(change) = &mut request.next {
                        change.gate = Gate::Open;
                    }
                }
            }
        }
        if !has_moved {
            for (index, place) in asking.drain(..) {
                let obstacle = Some(format!("it waits for {}", pools[index].members[place].waiting_for.what));
                outcomes.push(((index, place), Replacement { obstacle, ..Replacement::default() }));
            }
        }
    }
    asking.extend(std::iter::from_fn(|| next_due(pools)).flatten());
    for (index, place) in asking {
        let pool = &mut pools[index];
        let draft = &mut copies[pool.members[place].node];
        admission::start(scratch, pool, place, Timing::Planned, false, draft);
        outcomes.push(((index, place), empty(scratch, limits, pool, place, draft)));
    }
    for ((index, place), outcome) in outcomes {
        let (member, driver) = (&pools[index].members[place], &subjects[index].0.drivers[place]);
        let draft = &mut drafts[member.node];
        let is_for_driver = member.changes().any(|(cause, _)| cause.name == DRIVER);
        let purposes: Vec<_> = member.changes().map(|(_, change)| change.purpose.clone()).collect();
        let cause = (!is_for_driver).then(|| join(&purposes));
        let awaits_jobs =
            matches!(member.waiting_for.asked, Some(Asked::RunningJob | Asked::ProtectedJob | Asked::UnevictablePod));
        match (&outcome.obstacle, &cause) {
            (None, _) => carry_out(pass, member, draft),
            (Some(_), Some(change)) if awaits_jobs => {
                pass.plan.awaiting_jobs.insert(draft.node.name.clone(), change.clone());
            }
            (Some(_), _) => {}
        }
        let is_patient =
            limits.planned_terms(pools[index].rules.vendor, draft).evict_after > 0 && !draft.flag(IGNORE_JOBS);
        pass.plan.awaits_idle_nodes |= is_patient && member.threatens_jobs() && !outcome.evicts.is_empty();
        let image = if is_for_driver { driver.wanted.clone() } else { None };
        let others = member.changes().filter(|(cause, _)| is_for_driver && cause.name != DRIVER);
        let also_for = others.map(|(_, change)| change.purpose.clone()).collect();
        pass.plan.replacements.push(Replacement { node: draft.node.name.clone(), image, cause, also_for, ..outcome });
    }
}

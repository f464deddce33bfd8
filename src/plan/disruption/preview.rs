//! What a rollout would do, told in one go. The admission and the machine run on copies of the nodes, in a world where
//! every window opens, every pod that is waited for goes, every new driver passes, and a disruption budget that allows
//! an eviction now allows them all.

use serde::Serialize;

use super::Phase;
use super::admission::{self, Ticket};
use super::eviction::{Workloads, leaves_by_itself};
use super::failures::Record;
use super::limits::Limits;
use super::machine::{self, Machine};
use super::queue::Line;
use super::rollout::{self, Stage};
use crate::model::{Change, keys};
use crate::plan::Pass;
use crate::plan::draft::Draft;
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
    pub cause: Option<&'static str>,
    /// The jobs that may finish first.
    pub waits_for: Vec<String>,
    pub evicts: Vec<String>,
    /// Why the driver would not be replaced as things are.
    pub obstacle: Option<String>,
}

/// Takes a node that has started up to its work, and then opens it.
fn empty<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    line: &mut Line<'a>,
    place: usize,
    draft: &mut Draft<'a>,
) -> Replacement {
    let (Line { pool, entries, .. }, node) = (line, draft.node);
    let (entry, spelling, mut replacement) = (&mut entries[place], pool.spelling, Replacement::default());
    let (Ok(rules), record) = (&pool.rules, &mut Record::default()) else { return replacement };
    let mut refusal = String::new();
    for _ in 0..MOST_STEPS {
        let Some(workloads) = Workloads::of(pass, &node.name) else { break };
        let before = spelling.read(draft);
        (entry.observed, entry.phase) = (before, before);
        match before {
            Phase::Fence | Phase::AwaitJobs | Phase::Evict | Phase::Drain => {}
            Phase::Failed(_) => {
                // The node stays failed, and so counts against the nodes behind it.
                let why = draft.annotation(spelling.keys().failure).unwrap_or_default();
                return Replacement {
                    obstacle: Some(format!("it is cordoned and then fails: {why}{refusal}")),
                    ..replacement
                };
            }
            Phase::Idle | Phase::Pending => {
                replacement.obstacle = Some(format!("it waits for {}", entry.waiting_for.what));
                break;
            }
            Phase::Work | Phase::Reboot | Phase::Verify | Phase::Release => break,
        }
        Machine { pass, spelling, limits, rules, is_rollback: false, is_halted: false, entry, draft, record }.advance();
        let mut leaving = workloads.select(leaves_by_itself);
        if entry.waiting_for.asked == Some(Asked::ProtectedJob) && entry.phase.is_in_progress() {
            let protected = workloads.protected(pass);
            replacement.waits_for.extend(protected.iter().map(|pod| pod.path()));
            leaving.extend(protected);
        } else if (before, entry.phase) == (Phase::AwaitJobs, Phase::AwaitJobs) {
            let jobs = workloads.jobs(&rules.for_node(&entry.request));
            replacement.waits_for.extend(jobs.iter().map(|pod| pod.path()));
            match rules.settings.wait_for_completion.timeout_seconds {
                0 => leaving.extend(jobs),
                _ => draft.set_annotation(keys::upgrade::WAITING_SINCE, Some("0")),
            }
        }
        pass.departed.extend(leaving.into_iter().map(|pod| pod.uid.clone()));
        for action in std::mem::take(&mut pass.plan.actions) {
            let Change::Evict { uid, .. } = action.change else { continue };
            let pod = workloads.select(|pod| pod.uid == uid).pop();
            match pass
                .snapshot
                .budgets
                .values()
                .find(|budget| budget.allowed == 0 && pod.is_some_and(|pod| budget.covers(pod)))
            {
                Some(budget) => {
                    refusal =
                        format!("; the disruption budget {}/{} allows no eviction", budget.namespace, budget.name);
                    draft.set_annotation(spelling.keys().evicting_since, Some("0"));
                }
                None => {
                    pass.departed.insert(uid);
                    replacement.evicts.push(action.key.name);
                }
            }
        }
        entry.waiting_for = Default::default();
    }
    if matches!(entry.phase, Phase::Evict | Phase::Drain) && !refusal.is_empty() {
        entry.observed = entry.phase;
        return Replacement {
            obstacle: Some(format!("it is cordoned and then waits with no limit{refusal}")),
            ..replacement
        };
    }
    spelling.release(draft, false);
    draft.set_annotation(keys::GROUP, None);
    (entry.observed, entry.phase) = (Phase::Idle, Phase::Idle);
    replacement
}

/// Tells what would happen to each node. Where the work would go through, the node's draft gets its result.
pub fn foresee<'a>(pass: &mut Pass<'a>, limits: &mut Limits, lines: &mut [Line<'a>], drafts: &mut [Draft<'a>]) {
    let (mut under_way, mut asking): (Vec<Ticket>, Vec<Ticket>) = Default::default();
    for (index, line) in lines.iter_mut().enumerate().filter(|(_, line)| line.pool.rules.is_ok()) {
        rollout::advance(pass, limits, line, drafts, &Record::default());
        for (place, entry) in
            line.entries.iter().enumerate().filter(|(_, entry)| entry.has_cause() && entry.request.hold.is_none())
        {
            let draft = &drafts[entry.request.node];
            let window = limits.window(pass, line.pool.spelling.vendor(), draft).and_then(|wait| wait.until);
            pass.plan.first_window = pass.plan.first_window.take().into_iter().chain(window.map(rfc3339)).min();
            if Workloads::of(pass, &draft.node.name).is_some() {
                (if entry.observed.is_in_progress() { &mut under_way } else { &mut asking }).push((index, place));
            }
        }
    }
    if asking.is_empty() && under_way.is_empty() {
        return;
    }
    limits.windows.clear();
    let (mut copies, scratch) = (drafts.to_vec(), &mut Pass::new(pass.purpose, pass.snapshot, pass.settings, pass.now));
    let mut outcomes = Vec::new();
    let mut batch = 1;
    while batch <= MOST_BATCHES {
        let mut started = std::mem::take(&mut under_way);
        started.extend(admission::admit(scratch, limits, lines, &asking, &mut copies));
        asking.retain(|(index, place)| !lines[*index].entries[*place].phase.is_in_progress());
        for (index, place) in started.iter().copied() {
            let line = &mut lines[index];
            let (is_canary, node) = (matches!(line.stage, Stage::Canary { .. }), line.entries[place].request.node);
            let outcome = empty(scratch, limits, line, place, &mut copies[node]);
            outcomes.push(((index, place), Replacement { batch: Some(batch), is_canary, ..outcome }));
        }
        batch += usize::from(!started.is_empty());
        let has_passed = |line: &&mut Line| {
            matches!(line.stage, Stage::Canary { size: 1.., left: 0 } | Stage::Soak(_) | Stage::Approval)
        };
        let passed = lines.iter_mut().filter(has_passed).map(|line| line.stage = Stage::Rolling).count();
        if started.is_empty() && passed == 0 {
            let wait =
                |(index, place): Ticket| format!("it waits for {}", lines[index].entries[place].waiting_for.what);
            outcomes.extend(
                asking
                    .drain(..)
                    .map(|ticket| (ticket, Replacement { obstacle: Some(wait(ticket)), ..Replacement::default() })),
            );
            break;
        }
    }
    for (index, place) in asking {
        let line = &mut lines[index];
        let draft = &mut copies[line.entries[place].request.node];
        machine::start(line.pool.spelling, &mut line.entries[place], draft, false, pass.now);
        outcomes.push(((index, place), empty(scratch, limits, line, place, draft)));
    }
    for ((index, place), outcome) in outcomes {
        let entry = &lines[index].entries[place];
        let (work, draft) = (entry.request.work.as_ref(), &mut drafts[entry.request.node]);
        work.filter(|_| outcome.obstacle.is_none()).iter().for_each(|work| draft.apply(&work.result));
        pass.plan.replacements.push(Replacement {
            node: draft.node.name.clone(),
            image: work.and_then(|work| work.image.clone()),
            cause: entry.cause.filter(|_| work.is_none()).map(|cause| cause.describe()),
            ..outcome
        });
    }
}

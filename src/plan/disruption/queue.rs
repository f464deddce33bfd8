//! Collects the requests of all pools and causes, and takes them through one plan.

use std::collections::BTreeMap;

use super::eviction::LISTING;
use super::failures::{Record, Records, Revision};
use super::jobs::{self, Occupancy};
use super::limits::Limits;
use super::machine::Machine;
use super::request::Entry;
use super::rollout::{self, Stage};
use super::{Cause, Course, Phase, Repair, Request, Rules, Spelling, admission, autoscalers, preview, summary};
use crate::api::{RolloutStatus, UpgradeRules};
use crate::model::Key;
use crate::operands::Invalid;
use crate::plan::draft::Draft;
use crate::plan::status::{Asked, Report, Wait};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Rollouts, Vendor};

/// Nodes that share an upgrade policy and a budget.
pub struct Pool {
    pub component: String,
    pub spelling: &'static dyn Spelling,
    pub rules: Result<Rules, Invalid>,
    /// Whether jobs may be evicted for a `Cause`. If not, the change waits for them to end.
    pub may_evict: bool,
    /// The resource that holds the pool's record.
    pub resource: Option<Key>,
    pub version: String,
    pub revisions: Vec<Revision>,
    /// The marks by which `Course::Rollback` knows the nodes that have the driver which the pool installs.
    pub marks: Vec<String>,
    /// Whether the proven driver could be built in place of the newest.
    pub can_go_back: bool,
    /// Whether `rollout pause` has named the pool.
    pub is_paused: bool,
}

#[derive(Clone, Copy)]
pub struct PoolId(usize);

pub(super) struct Line<'a> {
    pub pool: Pool,
    pub entries: Vec<Entry<'a>>,
    /// The failed nodes that have been deleted since.
    pub lost: Vec<String>,
    /// A node that has waited too long to be admitted, and for what.
    pub blocked: Option<(usize, String)>,
    pub stage: Stage,
    /// Whether the driver that the pool's nodes are to get has worked on one of them.
    pub has_passed: bool,
    pub status: Option<RolloutStatus>,
    /// Whether the driver's settings are more than a record can hold.
    pub is_too_large: bool,
}

impl Line<'_> {
    /// How many of the pool's nodes have failed and not passed since.
    pub fn failed(&self, drafts: &[Draft]) -> usize {
        let has_failed = |entry: &&Entry| {
            let annotations = &drafts[entry.request.node].node.annotations;
            let is_retried =
                entry.observed != Phase::Idle && annotations.get(self.pool.spelling.keys().failure).is_some();
            entry.observed.has_failed() || entry.phase.has_failed() || is_retried || entry.request.has_crashed
        };
        self.lost.len() + self.entries.iter().filter(has_failed).count()
    }
}

/// What a cause other than the driver has said of a node.
#[derive(Default)]
struct Need {
    cause: Option<Cause>,
    /// Whether jobs were seen. Otherwise the node's pods are not known yet.
    is_busy: bool,
    unverified: Option<String>,
    repair: Option<Repair>,
    is_parked: bool,
}

pub struct Queue<'a> {
    limits: Limits,
    lines: Vec<Line<'a>>,
    needs: BTreeMap<(&'a str, Vendor), Need>,
}

impl<'a> Queue<'a> {
    pub fn new(pass: &Pass) -> Self {
        Self { limits: Limits::of(pass.snapshot, pass.now), lines: Vec::new(), needs: BTreeMap::new() }
    }

    /// See `Course::of`.
    pub fn course(
        &self,
        rollouts: &'a Rollouts,
        component: &str,
        rules: &UpgradeRules,
        has_drivers: impl FnOnce() -> bool,
    ) -> Course<'a> {
        Course::of(&self.limits, rollouts, component, rules, has_drivers)
    }

    /// Takes a request for each of a pool's nodes, whether or not anything is to be done there.
    pub fn add(&mut self, mut pool: Pool, requests: Vec<Request<'a>>) -> PoolId {
        for rules in pool.rules.iter_mut().filter(|_| pool.is_paused) {
            rules.pause.get_or_insert("the paused pool to be resumed with `kubectl gpu rollout resume`".into());
        }
        let entry = |request| Entry {
            request,
            cause: None,
            repair: None,
            is_parked: false,
            observed: Phase::Idle,
            phase: Phase::Idle,
            waiting_for: Wait::default(),
            refused: None,
            pull_fault: None,
        };
        let entries = requests.into_iter().map(entry).collect();
        self.lines.push(Line {
            pool,
            entries,
            lost: Vec::new(),
            blocked: None,
            stage: Stage::Steady,
            has_passed: false,
            status: None,
            is_too_large: false,
        });
        PoolId(self.lines.len() - 1)
    }

    /// Succeeds if the node's GPUs are free, so that the change can be made now. Otherwise it asks for the node to be
    /// emptied, and says what the change waits for.
    pub fn free(&mut self, pass: &mut Pass<'a>, draft: &Draft<'a>, vendor: Vendor, cause: Cause) -> Result<(), Wait> {
        let (node, is_fenced) = (draft.node.name.as_str(), draft.is_being_disrupted());
        if !is_fenced && pass.purpose != Purpose::Preview {
            let pause = self.limits.pause.as_ref().map(|what| Wait::asked(Asked::Paused, what));
            pause.or_else(|| self.limits.window(pass, vendor, draft)).map_or(Ok(()), Err)?;
        }
        let (is_busy, awaited) = match Occupancy::of(pass, draft, vendor) {
            Occupancy::Idle => return Ok(()),
            Occupancy::Unknown => (false, LISTING.into()),
            Occupancy::Busy { protected: Some(pod), .. } => (true, jobs::protected(&pod)),
            Occupancy::Busy { jobs, .. } => (true, format!("{jobs} to end").into()),
        };
        if is_busy {
            pass.plan.awaiting_jobs.entry(node.into()).or_insert_with(|| cause.describe().into());
        }
        let need = self.needs.entry((node, vendor)).or_default();
        (need.cause, need.is_busy) = (Some(cause), is_busy);
        Err(awaited)
    }

    pub fn repair(&mut self, draft: &Draft<'a>, vendor: Vendor, repair: Repair, is_parked: bool) {
        let need = self.needs.entry((&draft.node.name, vendor)).or_default();
        (need.repair, need.is_parked) = (Some(repair), is_parked);
    }

    /// Keeps a node that was emptied from being released before `what` has happened.
    pub fn expect(&mut self, draft: &Draft<'a>, vendor: Vendor, what: impl FnOnce() -> String) {
        if draft.is_being_disrupted() {
            self.needs.entry((&draft.node.name, vendor)).or_default().unverified = Some(what());
        }
    }

    /// Moves each node one step, and starts as many as the budgets allow.
    pub fn advance(&mut self, pass: &mut Pass<'a>, drafts: &mut [Draft<'a>]) {
        for Line { pool, entries, .. } in &mut self.lines {
            for entry in entries {
                let draft = &drafts[entry.request.node];
                entry.observed = pool.spelling.read(draft);
                entry.phase = entry.observed;
                if let Some(need) = self.needs.remove(&(draft.node.name.as_str(), pool.spelling.vendor())) {
                    entry.cause =
                        need.cause.filter(|_| pool.may_evict && (need.is_busy || entry.observed != Phase::Idle));
                    entry.request.unverified = need.unverified.or(entry.request.unverified.take());
                    entry.is_parked = need.is_parked;
                    need.repair.into_iter().for_each(|repair| entry.take_repair(repair, draft, pool.spelling.keys()));
                }
            }
        }
        if pass.purpose == Purpose::Preview {
            return preview::foresee(pass, &mut self.limits, &mut self.lines, drafts);
        }

        let (mut records, mut asking) = (Records::default(), Vec::new());
        for (index, line) in self.lines.iter_mut().enumerate() {
            let mut record = Record::of(pass, &line.pool);
            asking.extend(step(pass, &self.limits, line, drafts, &mut record).into_iter().map(|place| (index, place)));
            if let Some((resource, pool, rollout)) = rollout::advance(pass, &self.limits, line, drafts, &record) {
                records.keep_rollout(resource, pool, rollout);
            }
            records.keep_failures(&line.pool, record);
        }
        records.write(pass);
        admission::admit(pass, &self.limits, &mut self.lines, &asking, drafts);
        self.tell_autoscalers(drafts);
    }

    fn tell_autoscalers(&self, drafts: &mut [Draft]) {
        // A node whose pool cannot be planned stays as it is.
        let mut marked: Vec<_> = drafts.iter().map(|_| None).collect();
        for Line { pool, entries, stage, .. } in &self.lines {
            for entry in entries {
                let node = entry.request.node;
                let soaks = pool.rules.as_ref().is_ok_and(|rules| stage.soaks(rules, entry, &drafts[node]));
                *marked[node].get_or_insert(false) |= entry.phase.is_in_progress() || soaks;
            }
        }
        for (draft, is_wanted) in drafts.iter_mut().zip(marked) {
            if let Some(is_wanted) = is_wanted.or_else(|| (!draft.is_being_disrupted()).then_some(false)) {
                autoscalers::mark(draft, is_wanted);
            }
        }
    }

    /// Says in a report where a pool's nodes stand.
    pub fn summarise(&self, pass: &Pass, PoolId(pool): PoolId, drafts: &[Draft], report: &mut Report) {
        summary::summarise(pass, &self.lines[pool], drafts, report);
    }

    /// The phase in which this plan leaves each of a pool's nodes, with the index of its draft.
    pub fn phases(&self, PoolId(pool): PoolId) -> impl Iterator<Item = (usize, Phase)> {
        self.lines[pool].entries.iter().map(|entry| (entry.request.node, entry.phase))
    }
}

/// Moves each of a pool's nodes one step, and returns the places of those that ask to be admitted.
fn step<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    line: &mut Line<'a>,
    drafts: &mut [Draft<'a>],
    record: &mut Record,
) -> Vec<usize> {
    let (Line { pool, entries, lost, .. }, mut asking) = (line, Vec::new());
    let Ok(rules) = &pool.rules else { return asking };
    let candidate = rollout::candidate(pass, pool);
    let is_rollback = candidate.is_some_and(|candidate| candidate.rollback.is_some());
    let is_halted = !is_rollback && !record.is_empty() && candidate.is_some_and(|candidate| candidate.is_halted);
    let is_rolling_out =
        (candidate.is_some() && !is_rollback) || entries.iter().any(|entry| entry.request.work.is_some());
    for (place, entry) in entries.iter_mut().enumerate() {
        let draft = &mut drafts[entry.request.node];
        entry.request.has_crashed &= is_rolling_out;
        if (Machine { pass, spelling: pool.spelling, limits, rules, is_rollback, is_halted, entry, draft, record })
            .advance()
        {
            asking.push(place);
        }
    }
    *lost = record.lost(pass.snapshot);
    asking
}

//! Collects the requests of all pools and causes, and takes them through one plan.

use std::collections::BTreeMap;

use super::eviction::{self, LISTING, Workloads};
use super::failures::{Failures, Record, Revision};
use super::limits::Limits;
use super::machine::Machine;
use super::request::Entry;
use super::{Cause, Phase, Request, Rules, Spelling, admission, preview, summary};
use crate::model::Key;
use crate::operands::Invalid;
use crate::plan::draft::Draft;
use crate::plan::status::Report;
use crate::plan::{Pass, Purpose};
use crate::snapshot::Vendor;

/// How many nodes' pods are watched at a time just to learn whether the nodes are idle.
const MOST_WATCHES: usize = 200;

/// Nodes that share an upgrade policy and a budget.
pub struct Pool {
    pub component: String,
    pub spelling: &'static dyn Spelling,
    pub rules: Result<Rules, Invalid>,
    /// Whether jobs may be evicted for a `Cause`. If not, the change waits for them to end.
    pub may_evict: bool,
    /// The resource that holds the record of its failures, and what it installs now.
    pub resource: Option<Key>,
    pub version: String,
    pub revisions: Vec<Revision>,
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
}

/// What a cause other than the driver has said of a node.
#[derive(Default)]
struct Need {
    cause: Option<Cause>,
    /// Whether jobs were seen. Otherwise the node's pods are not known yet.
    is_busy: bool,
    unverified: Option<String>,
}

pub struct Queue<'a> {
    limits: Limits,
    lines: Vec<Line<'a>>,
    needs: BTreeMap<(&'a str, Vendor), Need>,
}

impl<'a> Queue<'a> {
    pub fn new(pass: &Pass) -> Self {
        Self { limits: Limits::of(pass.snapshot), lines: Vec::new(), needs: BTreeMap::new() }
    }

    /// Takes a request for each of a pool's nodes, whether or not anything is to be done there.
    pub fn add(&mut self, pool: Pool, requests: Vec<Request<'a>>) -> PoolId {
        let entry = |request| Entry {
            request,
            cause: None,
            observed: Phase::Idle,
            phase: Phase::Idle,
            waiting_for: String::new(),
            refused: None,
        };
        let entries = requests.into_iter().map(entry).collect();
        self.lines.push(Line { pool, entries, lost: Vec::new(), blocked: None });
        PoolId(self.lines.len() - 1)
    }

    /// Succeeds if the node's GPUs are free, so that the change can be made now. Otherwise it asks for the node to be
    /// emptied, and says what the change waits for.
    pub fn free(&mut self, pass: &mut Pass<'a>, draft: &Draft<'a>, vendor: Vendor, cause: Cause) -> Result<(), String> {
        let (node, is_fenced) = (draft.node.name.as_str(), draft.is_being_disrupted());
        let watched = &pass.plan.watch_workloads;
        let has_turn =
            is_fenced || watched.len() < MOST_WATCHES || watched.contains(node) || pass.purpose != Purpose::Act;
        let users = has_turn.then(|| Workloads::of(pass, node)).flatten().map(|pods| pods.using(vendor));
        let is_busy = users.as_ref().is_some_and(|users| !users.is_empty());
        let awaited = match (&self.limits.pause, users) {
            (_, Some(users)) if is_busy => format!("{} to end", eviction::describe(pass, &users)),
            (Some(pause), _) if !is_fenced => pause.clone(),
            (_, None) => LISTING.into(),
            (_, Some(_)) => return Ok(()),
        };
        let need = self.needs.entry((node, vendor)).or_default();
        (need.cause, need.is_busy) = (Some(cause), is_busy);
        Err(awaited)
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
                }
            }
        }
        if pass.purpose == Purpose::Preview {
            return self.lines.iter().for_each(|line| preview::foresee(pass, &self.limits, line, drafts));
        }

        let (mut failures, mut candidates) = (Failures::default(), Vec::new());
        for (index, Line { pool, entries, lost, .. }) in self.lines.iter_mut().enumerate() {
            let mut record = Record::of(pass, pool);
            let Ok(rules) = &pool.rules else {
                failures.keep(pool, record);
                continue;
            };
            let is_rolling_out = entries.iter().any(|entry| entry.request.work.is_some());
            for (place, entry) in entries.iter_mut().enumerate() {
                let draft = &mut drafts[entry.request.node];
                entry.request.has_crashed &= is_rolling_out;
                let mut machine = Machine { pass, spelling: pool.spelling, rules, entry, draft, record: &mut record };
                if machine.advance() {
                    candidates.push((index, place));
                }
            }
            *lost = record.lost(pass.snapshot);
            failures.keep(pool, record);
        }
        failures.write(pass);
        admission::admit(pass, &self.limits, &mut self.lines, candidates, drafts);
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

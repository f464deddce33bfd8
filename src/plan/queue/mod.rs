//! Collects the requests of all pools and causes, and takes them through one plan.

mod events;
mod forecast;
mod log;
mod summary;

use std::collections::{BTreeMap, BTreeSet};

pub use self::forecast::Replacement;
use super::disruption::budget::AtWork;
use super::disruption::{
    Cause, Heads, Limits, Mandate, Member, MemberId, Next, Pool, Request, admission, autoscalers, backlog, clearance,
    machine, slinky,
};
use super::jobs::{OnJobs, Rules, notices};
use super::node::health::{Health, Measure};
use super::node::{DRIVER, Draft, MAINTENANCE, Phase, Timing};
use super::rollout::{self, History, Progress, Records, Standing, Subject};
use super::status::Report;
use super::{Pass, Purpose};
use crate::model::keys::{GPU_PRESENT, IGNORE_JOBS, amd};
use crate::operands::or;
use crate::snapshot::Vendor;

#[derive(Clone, Copy)]
pub struct PoolId(usize);

pub struct Queue<'a> {
    pub limits: Limits,
    pools: Vec<Pool<'a>>,
    /// For each pool: its driver, and what becomes of its jobs when another planned change needs a node.
    subjects: Vec<(Subject<'a>, OnJobs)>,
    progress: Vec<Progress>,
    /// The requests that have yet to be handed to their pools.
    requests: BTreeMap<(&'a str, Vendor), Vec<Request<'a>>>,
    /// What planned work on a node waits for.
    holds: BTreeMap<(&'a str, Vendor), String>,
}

impl<'a> Queue<'a> {
    pub fn new(pass: &Pass) -> Self {
        let (pools, subjects, progress, requests, holds) = Default::default();
        Self { limits: Limits::of(pass.snapshot, pass.now), pools, subjects, progress, requests, holds }
    }

    /// Takes all of a pool's nodes, whether or not anything is to be done there. `on_jobs` holds for the planned changes
    /// that are filed with `request`.
    pub fn add(&mut self, mut rules: Rules, members: Vec<Member<'a>>, subject: Subject<'a>, on_jobs: OnJobs) -> PoolId {
        if subject.history.as_ref().is_some_and(|history| history.rollouts.is_paused) {
            rules.pause.get_or_insert("the paused pool to be resumed with `kubectl gpu rollout resume`".into());
        }
        self.pools.push(Pool::new(rules, members));
        self.subjects.push((subject, on_jobs));
        PoolId(self.pools.len() - 1)
    }

    pub fn request(&mut self, draft: &Draft<'a>, vendor: Vendor, cause: Cause, next: impl Into<Next<'a>>) {
        self.requests.entry((&draft.node.name, vendor)).or_default().push(Request { cause, next: next.into() });
    }

    /// Keeps a node from being admitted for planned work before `what` has happened. It may still be handed over.
    pub fn hold(&mut self, draft: &Draft<'a>, vendor: Vendor, what: impl FnOnce() -> String) {
        self.holds.entry((&draft.node.name, vendor)).or_insert_with(what);
    }

    /// Keeps a node that has been admitted from being released before `what` has happened.
    pub fn expect(&mut self, draft: &Draft<'a>, vendor: Vendor, cause: Cause, what: impl FnOnce() -> String) {
        if draft.disruption(vendor).is_some() {
            self.request(draft, vendor, cause, Next::verify(what()));
        }
    }

    /// The names of the nodes that someone has asked to be handed over.
    pub fn appointments(&self) -> BTreeSet<&'a str> {
        let is_one =
            |request: &Request| matches!(&request.next, Next::Change(change) if change.mandate >= Mandate::Appointment);
        self.requests.iter().filter(|(_, requests)| requests.iter().any(is_one)).map(|((node, _), _)| *node).collect()
    }

    /// Whether the node's pool has another driver for it that may cure it. That is any driver if its own has failed, and
    /// the proven one if a reboot has not helped. `node` is the index of `draft`. A pause of the fleet is not asked, since it
    /// holds the repair too.
    pub fn may_cure_with_driver(&self, node: usize, draft: &Draft, vendor: Vendor) -> bool {
        let state = draft.disruption(vendor).and_then(|state| state.planned());
        let has_failed = state.is_some_and(|state| state.failure.is_some() && state.applied.contains_key(DRIVER));
        let was_rebooted = Health::of(draft.node).recovery.is_some_and(|found| found.done == Some(Measure::Reboot));
        let is_free = |rules: &Rules| rules.vendor == vendor && rules.invalid.is_none() && rules.pause.is_none();
        let mut pools = self.pools.iter().zip(&self.subjects).filter(|(pool, _)| is_free(&pool.rules));
        (has_failed || was_rebooted)
            && pools.any(|(pool, (subject, _))| {
                let Some(place) = pool.members.iter().position(|member| member.node == node) else { return false };
                let goes_back = subject.drivers[place].standing == Standing::Behind
                    && subject.history.as_ref().is_some_and(History::leads_to_the_proven);
                let mut changes = pool.members[place].all_changes();
                (has_failed || goes_back)
                    && changes.any(|(cause, change)| cause.name == DRIVER && change.hindrance().is_none())
            })
    }

    /// The indices of the drafts that are in none of the vendor's pools, though something is asked of them or under way.
    pub fn unpooled(&self, vendor: Vendor, drafts: &[Draft]) -> Vec<usize> {
        let is_concerned = |draft: &Draft| {
            draft.disruption(vendor).is_some() || self.requests.contains_key(&(draft.node.name.as_str(), vendor))
        };
        let mut unpooled: BTreeSet<_> = (0..drafts.len()).filter(|index| is_concerned(&drafts[*index])).collect();
        let members = self.pools.iter().filter(|pool| pool.rules.vendor == vendor).flat_map(|pool| &pool.members);
        members.for_each(|member| _ = unpooled.remove(&member.node));
        unpooled.into_iter().collect()
    }

    fn hand_out_requests(&mut self, drafts: &[Draft<'a>]) {
        for (Pool { rules, members, .. }, (_, on_jobs)) in self.pools.iter_mut().zip(&self.subjects) {
            for member in members {
                let draft = &drafts[member.node];
                (member.observed, member.phase) = (draft.phase(rules.vendor), draft.phase(rules.vendor));
                let key = (draft.node.name.as_str(), rules.vendor);
                let mut requests = self.requests.remove(&key).unwrap_or_default();
                for request in &mut requests {
                    match &mut request.next {
                        Next::Change(change) if change.timing.is_repair() => {}
                        Next::Change(change) if draft.flag(IGNORE_JOBS) => change.on_jobs = OnJobs::Evict,
                        Next::Change(change) if *on_jobs == OnJobs::Await && change.mandate == Mandate::Spec => {
                            change.on_jobs = OnJobs::Await
                        }
                        _ => {}
                    }
                }
                member.requests.extend(requests);
                for request in &mut member.requests {
                    if let (Next::Change(change), Some(what)) = (&mut request.next, self.holds.get(&key))
                        && change.timing == Timing::Planned
                        && change.mandate < Mandate::Appointment
                    {
                        change.obstacle.get_or_insert_with(|| what.clone());
                    }
                }
                // The other changes follow once the node has been handed back, while it is still empty.
                let mut applied = draft.record.disruption.iter().flat_map(|state| state.applied.keys());
                if member.mandate() >= Mandate::Appointment && applied.all(|cause| cause == MAINTENANCE) {
                    member.requests.retain(|request| match &request.next {
                        Next::Change(change) => change.mandate >= Mandate::Appointment || change.timing.is_repair(),
                        _ => true,
                    });
                }
                member.requests.sort_by_key(|request| (request.cause, !matches!(request.next, Next::Change(_))));
            }
        }
    }

    /// Moves each node one step, and starts as many as the budgets allow.
    pub fn advance(&mut self, pass: &mut Pass<'a>, drafts: &mut [Draft<'a>]) {
        self.hand_out_requests(drafts);
        if pass.purpose == Purpose::Preview {
            return forecast::foresee(pass, self, drafts);
        }
        let heads = Heads::find(pass, &self.pools, drafts);
        let (mut records, mut asking) = (Records::default(), Vec::<MemberId>::new());
        for (index, (pool, (subject, _))) in self.pools.iter_mut().zip(&mut self.subjects).enumerate() {
            let mut progress = rollout::judge(pass, &self.limits, pool, subject, drafts);
            let mut at_work = AtWork::count(pass, pool, drafts, progress.halt(pool, subject, drafts));
            for (place, member) in pool.members.iter_mut().enumerate() {
                let draft = &mut drafts[member.node];
                backlog::note(pass, &self.limits, &pool.rules, &heads, (index, place), member, draft);
                member.delay = at_work.delay(member);
                asking
                    .extend(machine::advance(pass, &self.limits, &pool.rules, member, draft).then_some((index, place)));
                at_work.note(member);
            }
            rollout::note_alibis(pass.snapshot, pool, subject, drafts);
            progress.failures.update(pool, subject, drafts);
            progress.failures.put_off_the_unrecorded(pool, drafts);
            pool.halt = progress.halt(pool, subject, drafts);
            records.keep(subject, &progress);
            self.progress.push(progress);
        }
        records.write(pass);
        clearance::keep_notices(pass, drafts);
        admission::admit(pass, &self.limits, &mut self.pools, &asking, &heads, drafts);
        notices::write(pass);
        for (pool, (subject, _)) in self.pools.iter().zip(&self.subjects) {
            for (member, driver) in pool.members.iter().zip(&subject.drivers) {
                events::announce(member, driver, &mut drafts[member.node]);
                log::note(pass, pool.rules.vendor, member, &mut drafts[member.node]);
            }
        }
        self.tidy_up(pass, drafts);
    }

    /// Settles what a node has once, though it may be in a pool of each vendor.
    fn tidy_up(&self, pass: &mut Pass, drafts: &mut [Draft]) {
        #[derive(Clone, Copy, Default)]
        struct Needs {
            autoscaler_marks: bool,
            place_in_queue: bool,
            notes_of_rollout: bool,
            steering: bool,
        }
        let mut needs: Vec<Option<Needs>> = vec![None; drafts.len()];
        for (pool, progress) in self.pools.iter().zip(&self.progress) {
            for member in &pool.members {
                let needs = needs[member.node].get_or_insert_default();
                // The pool must have a node's failure on record before the node may be deleted.
                needs.autoscaler_marks |= member.phase.is_in_progress()
                    || member.phase == Phase::Held
                    || progress.canaries.contains(&member.node)
                    || progress.failures.is_unrecorded(drafts[member.node].node);
                needs.place_in_queue |= member.phase != Phase::Idle;
                needs.notes_of_rollout |= progress.is_rolling_out;
                needs.steering |= backlog::needs_steering(&self.limits, pool, member, &drafts[member.node]);
            }
        }
        let may_steer =
            if needs.iter().flatten().any(|needs| needs.steering) { backlog::may_steer(pass) } else { None };
        for (draft, needs) in drafts.iter_mut().zip(needs) {
            // A node whose resource could not be planned this time stays as it is.
            let is_served = || {
                let has_gpus = draft.is_true(GPU_PRESENT) || draft.label(amd::OWNER).is_some();
                draft.is_being_disrupted() || (has_gpus && pass.snapshot.resources().next().is_some())
            };
            let Some(needs) = needs.or_else(|| (!is_served()).then(Needs::default)) else { continue };
            autoscalers::mark(draft, needs.autoscaler_marks);
            slinky::mirror(pass, draft);
            if let Some(is_wanted) = if needs.steering { may_steer } else { Some(false) } {
                backlog::steer(draft, is_wanted);
            }
            draft.record.was_unwell &= needs.notes_of_rollout;
            draft.record.awaits_canary &= needs.notes_of_rollout;
            if !needs.place_in_queue {
                (draft.record.group, draft.record.protected_since, draft.record.grace_since) = (None, None, None);
                draft.record.backlog.clear();
            }
        }
    }

    /// Says in a report where a pool's nodes stand.
    pub fn summarise(&self, pass: &Pass, PoolId(index): PoolId, drafts: &[Draft], report: &mut Report) {
        summary::summarise(pass, &self.pools[index], &self.subjects[index].0, self.progress.get(index), drafts, report);
    }

    /// The phase in which this plan leaves each of a pool's nodes, with the index of its draft.
    pub fn phases(&self, PoolId(index): PoolId) -> impl Iterator<Item = (usize, Phase)> {
        self.pools[index].members.iter().map(|member| (member.node, member.phase))
    }

    /// Each node's side in the pool of the vendor that `is_its` accepts for it, by the index of its draft.
    pub fn members(&self, is_its: impl Fn(usize, Vendor) -> bool) -> BTreeMap<usize, &Member<'a>> {
        let all = self.pools.iter().flat_map(|pool| pool.members.iter().map(|member| (pool.rules.vendor, member)));
        all.filter(|(vendor, member)| is_its(member.node, *vendor)).map(|(_, member)| (member.node, member)).collect()
    }

    /// What each node waits for whose repair the queue has been asked to make, by its name.
    pub fn repairs<'d>(&self, drafts: &'d [Draft]) -> BTreeMap<&'d str, String> {
        let members = self.pools.iter().flat_map(|pool| &pool.members).filter(|member| member.repair().is_some());
        let awaited = |member: &Member| match &drafts[member.node].record.disruption {
            Some(state) if !state.timing.is_repair() && state.phase.is_in_progress() && !state.can_withdraw() => {
                match state.is_handed_back() && Health::of(drafts[member.node].node).is_quarantined() {
                    true => "a moment, in case another hold follows the one that has ended".into(),
                    false => format!("{} to pass or fail", or(&state.purpose, "its present change")),
                }
            }
            _ => member.waiting_for.what.clone(),
        };
        members.map(|member| (drafts[member.node].node.name.as_str(), awaited(member))).collect()
    }
}

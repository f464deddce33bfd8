//! The one loop: plan when something has changed or fallen due, write, and plan again.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::http::Served;
use super::retries::Retries;
use crate::cluster::{self, Cache, Client, Events, Scope};
use crate::model::{Action, Change, Key};
use crate::operands::Settings;
use crate::plan::{Plan, Shortcut, StatusUpdate, guards, history};
use crate::snapshot::Outcome;

const PARALLEL_WRITES: usize = 16;
/// After this many writes the plan is made anew, from what has been seen meanwhile.
const WRITES_PER_PLAN: usize = 500;
/// Planning may take one part in this many of the time. It is a ceiling for a large fleet's rollout, whose events would
/// otherwise keep a whole core busy with full plans.
const PLANNING_SHARE: u32 = 10;
/// A plan that is older than this sends nothing that could disturb a job.
const FRESH: Duration = Duration::from_secs(5);
/// How long other writes may put a status off, since they would make it out of date. Without any it is written at once.
const STATUS_PATIENCE: Duration = Duration::from_secs(1);
/// How long statuses wait for the list of all jobs. Without it, waiting for a protected job would read as progress.
const JOBS_PATIENCE: Duration = Duration::from_secs(30);
/// The least time between two statuses that differ only in counts and lists. A minor change waits as long for its plan.
const DETAIL_INTERVAL: Duration = Duration::from_secs(2);
/// While a large fleet lacks pods, the plans for minor changes take one part in this many of the time, but come at least
/// every `LONGEST_MINOR_WAIT`.
const MINOR_PLANNING_SHARE: u32 = 500;
const LONGEST_MINOR_WAIT: Duration = Duration::from_secs(10);

pub struct Reconciler<'a> {
    client: Client,
    settings: Settings,
    cache: Cache,
    shortcut: Shortcut,
    events: Events,
    served: &'a Served,
    is_leader: &'a dyn Fn() -> bool,
    retries: Retries,
    published: BTreeMap<Key, Published>,
    /// Since when writes have put the statuses off.
    busy_since: Option<Instant>,
    listing_jobs_since: Option<Instant>,
    /// The start of the wait for a watch that `seconds_out_of_sync` has not counted yet.
    out_of_sync_since: Option<Instant>,
    wake_at: Option<Instant>,
    /// When the last plan was made, and from which specs.
    basis: (Instant, Vec<(String, i64)>),
}

struct Published {
    change: Change,
    /// The resource's version after the write.
    version: Option<u64>,
    at: Instant,
}

impl<'a> Reconciler<'a> {
    pub fn new(
        client: Client,
        settings: Settings,
        identity: String,
        served: &'a Served,
        is_leader: &'a dyn Fn() -> bool,
    ) -> Self {
        let (mut cache, events) = (Cache::start(client.clone(), &settings), Events::start(client.clone(), identity));
        cache.include(&guards::marks::POLICY_KINDS);
        cache.follow_jobs();
        Self {
            client,
            settings,
            cache,
            shortcut: Shortcut::default(),
            events,
            served,
            is_leader,
            retries: Retries::default(),
            published: BTreeMap::new(),
            busy_since: None,
            listing_jobs_since: None,
            out_of_sync_since: None,
            wake_at: None,
            basis: (Instant::now(), Vec::new()),
        }
    }

    pub async fn run(mut self) {
        loop {
            let (started, mut minor_wait) = (Instant::now(), DETAIL_INTERVAL);
            if let Some(plan) = self.plan() {
                let (took, is_installing) =
                    (started.elapsed(), plan.pod_changes_that_can_wait() > 0 && !plan.watch_jobs);
                if is_installing {
                    minor_wait = (took * MINOR_PLANNING_SHARE).clamp(DETAIL_INTERVAL, LONGEST_MINOR_WAIT);
                }
                self.carry_out(plan, is_installing.then_some(minor_wait)).await;
                sleep_until(started + took * PLANNING_SHARE).await;
            }
            let due = async |at| match at {
                Some(at) => sleep_until(at).await,
                None => std::future::pending().await,
            };
            let minor_change = async {
                sleep(minor_wait).await;
                self.cache.changed().await;
            };
            tokio::select! {
                () = self.cache.changed_much() => {}
                () = minor_change => {}
                () = due(self.wake_at.take()) => {}
            }
            // Lets the watches deliver what has already arrived.
            tokio::task::yield_now().await;
            self.cache.forget_changes();
        }
    }

    fn wake_by(&mut self, at: Instant) {
        self.wake_at = Some(self.wake_at.map_or(at, |earlier| earlier.min(at)));
    }

    /// Gives nothing while any view may be out of date.
    fn plan(&mut self) -> Option<Plan> {
        let overdue_at = self.cache.lock().give_up_on_the_overdue(Instant::now());
        self.cache.follow_optional_kinds();
        let mut store = self.cache.lock();
        let waited = std::mem::replace(&mut self.out_of_sync_since, (!store.is_synced()).then(Instant::now));
        self.served.metrics.seconds_out_of_sync.inc_by(waited.map_or(0.0, |since| since.elapsed().as_secs_f64()));
        if !store.is_synced() {
            drop(store);
            // A watch that has just been started is not in `overdue_at` yet.
            self.wake_by(overdue_at.unwrap_or(Instant::now() + FRESH));
            return None;
        }
        self.basis = (Instant::now(), store.snapshot.generations());
        let now = Timestamp::now();
        let mut plan = self.shortcut.plan(&mut store.snapshot, &self.settings, now.as_second());
        plan.forget_rejections(&mut store.snapshot);
        store.pod_changes_that_can_wait = plan.pod_changes_that_can_wait();
        (store.witnesses, store.jobs_matter) = (plan.witnesses.clone(), plan.watch_jobs);
        let lacks_jobs = plan.watch_jobs && store.snapshot.jobs.is_none();
        drop(store);
        self.served.metrics.plan_seconds.observe(self.basis.0.elapsed().as_secs_f64());
        self.listing_jobs_since = lacks_jobs.then(|| self.listing_jobs_since.unwrap_or_else(Instant::now));
        if let Some(until) =
            self.listing_jobs_since.map(|since| since + JOBS_PATIENCE).filter(|until| *until > Instant::now())
        {
            plan.statuses.clear();
            self.wake_by(until);
        }
        let statuses = plan.statuses.iter().map(|update| &update.action);
        let planned: BTreeSet<_> = plan.actions.iter().chain(statuses).map(|action| &action.key).collect();
        self.retries.forget_unless_planned(&planned, Instant::now());
        self.cache.follow_workloads(Scope::Node, &plan.watch_workloads);
        self.cache.follow_workloads(Scope::Namespace, &plan.watch_namespaces);
        self.served.metrics.observe(&plan, now.as_second());
        if let Some(due) = plan.wake_at {
            // A deadline comes from an annotation, which anyone can set to any number.
            let seconds = due.saturating_sub(now.as_second()).clamp(0, 86_400).unsigned_abs();
            self.wake_by(Instant::now() + Duration::from_secs(seconds));
        }
        Some(plan)
    }

    /// `after_counts` puts the next plan off if this one only stores nodes' counts. In a large installation each plan
    /// finds further nodes to count, so planning at once would never pause.
    async fn carry_out(&mut self, plan: Plan, after_counts: Option<Duration>) {
        let mut due = self.due(plan.actions);
        due.truncate(WRITES_PER_PLAN);
        let now = Instant::now();
        if due.is_empty() || now >= *self.busy_since.get_or_insert(now) + STATUS_PATIENCE {
            self.busy_since = None;
            self.publish(plan.statuses).await;
            self.served.mark_ready();
        }
        for stage in due.chunk_by(|a, b| a.stage() == b.stage()) {
            if self.write(stage).await.iter().any(|action| action.key == history::journal()) {
                plan.filed.iter().for_each(|entry| self.served.metrics.count_entry(entry));
            }
        }
        if !due.is_empty() {
            let wait = if due.iter().all(Action::only_counts) { after_counts } else { None };
            self.wake_by(now + wait.unwrap_or_default());
        }
    }

    /// The actions that need not wait.
    fn due(&mut self, mut actions: Vec<Action>) -> Vec<Action> {
        let now = Instant::now();
        actions.retain(|action| self.retries.held_until(action, now).inspect(|until| self.wake_by(*until)).is_none());
        actions
    }

    async fn publish(&mut self, updates: Vec<StatusUpdate>) {
        let mut actions = Vec::new();
        for StatusUpdate { action, only_details } in updates {
            let current = self.cache.lock().snapshot.resource_version(&action.key);
            match self.published.get(&action.key) {
                // This status is already written, but the cluster's CRD is an older one that drops some of our fields.
                Some(last) if last.change == action.change && last.version == current => {}
                Some(last) if only_details && last.at.elapsed() < DETAIL_INTERVAL => {
                    self.wake_by(last.at + DETAIL_INTERVAL)
                }
                _ => actions.push(action),
            }
        }
        let actions = self.due(actions);
        for action in self.write(&actions).await {
            let store = self.cache.lock();
            self.published.retain(|key, _| store.snapshot.resource_version(key).is_some());
            let published = Published {
                change: action.change.clone(),
                version: store.snapshot.resource_version(&action.key),
                at: Instant::now(),
            };
            self.published.insert(action.key.clone(), published);
        }
    }

    /// Returns the actions that succeeded.
    async fn write<'w>(&mut self, actions: &'w [Action]) -> Vec<&'w Action> {
        let (client, is_leader) = (self.client.clone(), self.is_leader);
        let client = &client;
        let (cache, (planned_at, specs)) = (&self.cache, &self.basis);
        let is_fresh = || {
            let store = cache.lock();
            planned_at.elapsed() < FRESH && store.is_synced() && store.snapshot.generations() == *specs
        };
        // What is left out is planned again at once, if it is still wanted.
        let sent = stream::iter(actions)
            .take_while(|_| std::future::ready(is_leader()))
            .filter(|action| std::future::ready(!action.can_disturb() || is_fresh()));
        let mut results = sent
            .map(|action| async move { (action, cluster::perform(client, action).await) })
            .buffer_unordered(PARALLEL_WRITES);
        let (mut succeeded, mut pauses) = (Vec::new(), Vec::new());
        while let Some((action, outcome)) = results.next().await {
            self.cache.lock().snapshot.record(action, &outcome);
            let pause = self.retries.record(action, &outcome, Instant::now());
            log(action, &outcome, pause);
            self.served.metrics.count_write(&outcome);
            if let Outcome::Done(_) = outcome {
                action.events.iter().for_each(|event| self.events.publish(event));
                succeeded.push(action);
            } else {
                pauses.push(pause);
            }
        }
        drop(results);
        pauses.into_iter().for_each(|pause| self.wake_by(Instant::now() + pause));
        succeeded
    }
}

fn log(action: &Action, outcome: &Outcome, pause: Duration) {
    let (object, why) = (&action.key, &action.reason);
    let (verb, is_routine) = match action.change {
        Change::Apply(_) | Change::TakeOver(_) => ("apply", *object == history::journal()),
        Change::Rehearse(_) | Change::RehearseEviction { .. } => ("dry-run", true),
        Change::Amend { .. } | Change::Condition(_) => ("patch", false),
        Change::Delete { .. } => ("delete", false),
        Change::Evict { .. } => ("evict", false),
        Change::Patch { .. } | Change::Annotate { .. } => ("patch", action.events.is_empty()),
        Change::Status { .. } => ("report", action.events.is_empty()),
    };
    match outcome.failure() {
        Some(cause) => warn!(verb, %object, cause, retry_in = ?pause, "a write failed"),
        None if *outcome == Outcome::Stale => debug!(verb, %object, "a write was overtaken"),
        None if is_routine => debug!(verb, %object, why, "wrote"),
        None => info!(verb, %object, why, "wrote"),
    }
}

//! Works out how far a rollout has come, and opens or closes each node's gate accordingly.

use super::blame::{Blame, relapses};
use super::{Check, Driver, Failures, History, Standing, Subject};
use crate::api::{Approval, Canary, RolloutStatus};
use crate::operands::or;
use crate::plan::Pass;
use crate::plan::disruption::{Fitness, Gate, Limits, Member, Next, Pool};
use crate::plan::jobs::strays;
use crate::plan::node::count::Supply;
use crate::plan::node::health::Health;
use crate::plan::node::{DRIVER, Disruption, Draft, Phase, Timing, Verdict, clock};
use crate::plan::status::{Asked, Wait, rfc3339, shorten};
use crate::snapshot::{Candidate, Described, Rollback, Rollout};

/// All of a resource's annotations may take 256 KiB, and a record holds two drivers' settings.
const LARGEST_SETTINGS: usize = 32 * 1024;

#[derive(Clone, Default, PartialEq)]
pub enum Stage {
    #[default]
    Steady,
    /// The canary's selector matches no node.
    NoCanary,
    /// This many canaries have yet to start.
    Canary(usize),
    /// The canaries soak until this time, in Unix seconds.
    Soak(i64),
    Approval,
    Rolling,
    RolledBack(String),
}

impl Stage {
    pub fn is_before_approval(&self) -> bool {
        matches!(self, Self::NoCanary | Self::Canary(_) | Self::Soak(_) | Self::Approval)
    }

    /// How many nodes may fail without halting the pool.
    fn tolerated_failures(&self, pool: &Pool) -> usize {
        if self.is_before_approval() { 0 } else { pool.rules.settings.max_failures.try_into().unwrap_or_default() }
    }
}

/// How a pool's rollout stands in this plan.
#[derive(Default)]
pub struct Progress {
    pub stage: Stage,
    pub status: Option<RolloutStatus>,
    /// What the pool's record is to hold.
    pub record: Option<Rollout>,
    pub failures: Failures,
    /// Whether any node has yet to get a new driver, or to pass with it.
    pub is_rolling_out: bool,
    /// The indices of the drafts of the canaries that have the new driver, while other nodes wait for them.
    pub canaries: Vec<usize>,
    /// Whether the driver's settings are more than a record can hold.
    pub is_too_large: bool,
}

impl Progress {
    /// What planned work waits for, if more nodes have failed than the pool tolerates.
    pub fn halt(&self, pool: &Pool, subject: &Subject, drafts: &[Draft]) -> Option<String> {
        let (failed, most) = (self.failures.count(pool, subject, drafts), self.stage.tolerated_failures(pool));
        (failed > most).then(|| format!("failed nodes to recover: {failed} failed, and maxFailures is {most}"))
    }
}

#[derive(Clone, Copy)]
struct Node<'t, 'a> {
    member: &'t Member<'a>,
    driver: &'t Driver<'a>,
    draft: &'t Draft<'a>,
}

impl Node<'_, '_> {
    /// Whether the node has been admitted for a new driver, and not released yet.
    fn is_upgrading(&self) -> bool {
        let state = self.draft.record.disruption.as_ref().and_then(|state| state.planned());
        self.member.observed != Phase::Idle && state.is_some_and(|state| state.admitted.contains_key(DRIVER))
    }
}

/// One pool's rollout in one plan.
struct Trial<'t, 'a> {
    pass: &'t mut Pass<'a>,
    pool: &'t Pool<'a>,
    subject: &'t Subject<'a>,
    history: &'t History<'a>,
    drafts: &'t [Draft<'a>],
    failures: &'t Failures,
    /// The places of the members that are or may become canaries.
    canaries: Vec<usize>,
}

fn works(pool: &Pool, member: &Member, draft: &Draft) -> bool {
    member.fitness == Fitness::Fit && Verdict::of(draft, pool.rules.vendor) == Verdict::Working
}

impl<'t, 'a> Trial<'t, 'a> {
    fn nodes(&self) -> impl Iterator<Item = Node<'t, 'a>> + use<'t, 'a> {
        let (drafts, members) = (self.drafts, self.pool.members.iter().zip(&self.subject.drivers));
        members.map(move |(member, driver)| Node { member, driver, draft: &drafts[member.node] })
    }

    /// Whether the node is in service with the pool's newest driver, and works.
    fn has_passed(&self, Node { member, driver, draft }: Node) -> bool {
        driver.standing == Standing::Current && !member.observed.has_started() && works(self.pool, member, draft)
    }

    /// The record as it is to be, and the stage that it puts the pool in.
    fn advance(&mut self, driver: Described) -> (Rollout, Stage) {
        let stored = self.history.rollouts.recorded.get(self.history.name).cloned().unwrap_or_default();
        if let (Some(proven), None) = (&stored.proven, self.history.earlier()) {
            let proven = Some(Described { context: driver.context, ..proven.clone() });
            return (Rollout { proven, candidate: None }, Stage::Steady);
        }
        let current = self.history.candidate().cloned();
        // A candidate that has passed and is then replaced may run on nearly every node, so it is the one to fall back
        // to.
        let overtaken = stored.candidate.filter(|old| current.is_none() && old.has_passed && !old.is_halted);
        let proven = overtaken.map(|old| old.driver).or(stored.proven);
        if let (Some(Candidate { rollback: Some(rollback), .. }), Some(_)) = (&current, &proven) {
            let stage = Stage::RolledBack(rollback.evidence.clone());
            return (Rollout { proven, candidate: current }, stage);
        }

        let is_behind = self.nodes().any(|node| node.driver.standing == Standing::Behind && !node.member.is_skipped);
        let is_unfinished = self.nodes().any(|node| node.is_upgrading());
        let is_under_way = is_behind || (is_unfinished && proven.is_some());
        let mut candidate = current.or_else(|| {
            is_under_way.then(|| Candidate { driver: driver.clone(), since: self.pass.now, ..Candidate::default() })
        });
        let stage = candidate.as_mut().map_or(Stage::Steady, |candidate| self.judge(candidate));
        let is_halted = candidate.as_ref().is_some_and(|candidate| candidate.is_halted);
        // A node that is missing may come back with its job and the earlier driver.
        let is_recorded = self.history.candidate().is_some();
        let is_over = !(is_behind || is_unfinished || is_halted || (is_recorded && strays::has_any(self.pass)));
        // A node that was sick before cannot work afterwards, but it shows that the driver starts.
        let runs_it = |node: Node| node.driver.standing == Standing::Current && node.member.fitness == Fitness::Fit;
        if is_over && !stage.is_before_approval() && self.nodes().any(runs_it) {
            return (Rollout { proven: Some(driver), candidate: None }, Stage::Steady);
        }
        if is_over && self.nodes().all(|node| node.driver.installed.is_none()) {
            return (Rollout::default(), Stage::Steady);
        }
        (Rollout { proven, candidate }, stage)
    }

    fn judge(&mut self, candidate: &mut Candidate) -> Stage {
        let staging = &self.pool.rules.settings.staging;
        let stage = match &staging.canary {
            Some(canary) if !candidate.has_passed => self.try_out(canary, candidate),
            _ => Stage::Rolling,
        };
        let has_worked = candidate.has_soaked || self.nodes().any(|node| self.has_passed(node));
        candidate.has_passed |= stage == Stage::Rolling && has_worked;
        let tolerated = stage.tolerated_failures(self.pool);
        candidate.is_halted = self.failures.count(self.pool, self.subject, self.drafts) > tolerated;
        let evidence = self.evidence();
        if staging.auto_rollback && self.subject.can_go_back && evidence.len() > tolerated {
            let (evidence, retried) = (shorten(evidence.join("; ")), self.history.rollouts.retried.clone());
            candidate.rollback = Some(Rollback { evidence, marks: self.subject.marks.clone(), retried });
        }
        stage
    }

    /// Any fault on a canary starts the soak again. Once that is over, a fault only holds the others while it lasts.
    fn try_out(&mut self, canary: &Canary, candidate: &mut Candidate) -> Stage {
        let is_selected = |Node { member, driver, draft }: &Node| {
            (driver.installed.is_some() || member.observed.has_started())
                && (!member.is_skipped || driver.standing == Standing::Current)
                && !(draft.is_being_drained() && driver.standing == Standing::Behind && !member.observed.has_started())
                && !draft.is_held()
                && draft.matches(&canary.node_selector)
        };
        let selected: Vec<_> = self.nodes().enumerate().filter(|(_, node)| is_selected(node)).collect();
        // A node that does not work proves nothing. If none works, the new driver may be what they all need.
        let any_works = selected.iter().any(|(_, node)| !node.draft.record.was_unwell);
        // Nor does a node without a device plugin show how many GPUs the driver finds.
        let is_counted = |draft: &Draft| *draft.supply(self.pool.rules.vendor) != Supply::Uncounted;
        let any_is_counted = selected.iter().any(|(_, node)| !node.draft.record.was_unwell && is_counted(node.draft));
        let is_fit = |Node { member, draft, .. }: &Node| match any_works {
            true => !draft.record.was_unwell && (is_counted(draft) || !any_is_counted),
            false => member.fitness != Fitness::Fit && draft.node.ready,
        };
        let (places, nodes): (Vec<_>, Vec<Node>) = selected.iter().copied().filter(|(_, node)| is_fit(node)).unzip();
        self.canaries = places;
        let has_started = |node: &&Node| {
            let may_have = node.member.observed != Phase::Idle && self.pass.snapshot.is_in_doubt(&node.draft.node.name);
            node.driver.standing == Standing::Current || node.is_upgrading() || may_have
        };
        let started = nodes.iter().filter(has_started).count();
        let passed = nodes.iter().filter(|node| self.has_passed(**node)).count();
        let wanted = canary.nodes.and_then(|count| usize::try_from(count.max(1)).ok());
        let size = nodes.len().min(wanted.unwrap_or(if canary.node_selector.is_empty() { 1 } else { nodes.len() }));
        if started > size {
            // The canary was asked for after these nodes had started. Those that still can go back, but for its own number.
            let can_go_back = |node: &Node| {
                node.driver.standing == Standing::Behind
                    && node.draft.disruption(self.pool.rules.vendor).is_none_or(Disruption::can_withdraw)
            };
            let mut begun: Vec<_> = self.canaries.iter().zip(&nodes).filter(|(_, node)| has_started(node)).collect();
            begun.sort_by_key(|(_, node)| can_go_back(node));
            let kept = begun.iter().filter(|(_, node)| !can_go_back(node)).count().max(size);
            let spared: Vec<_> = begun.iter().skip(kept).map(|(place, _)| **place).collect();
            self.canaries.retain(|place| !spared.contains(place));
        }
        let has_failure = self.failures.count(self.pool, self.subject, self.drafts) > 0;
        if candidate.has_soaked {
            if passed < started.min(size) || has_failure {
                return Stage::Canary(0);
            }
        } else if size == 0 || passed < size || has_failure {
            candidate.soaking_since = None;
            let is_unmatched = selected.is_empty() && self.held_canary().is_none();
            return if is_unmatched { Stage::NoCanary } else { Stage::Canary(size.saturating_sub(started)) };
        } else {
            let until = clock(&mut candidate.soaking_since, self.pass.now).saturating_add(self.pool.rules.soak);
            if !self.pass.has_come(until) {
                return Stage::Soak(until);
            }
        }
        candidate.has_soaked = true;
        let is_approved =
            canary.approval != Approval::Manual || self.history.rollouts.approved.contains(&candidate.id());
        if is_approved { Stage::Rolling } else { Stage::Approval }
    }

    /// A node that could be the canary if a maintenance did not hold it.
    fn held_canary(&self) -> Option<&'a str> {
        let canary = self.pool.rules.settings.staging.canary.as_ref()?;
        let held = self.nodes().find(|node| node.draft.is_held() && node.draft.matches(&canary.node_selector))?;
        Some(&held.draft.node.name)
    }

    /// The failures that are the driver's fault beyond doubt. A few restarts halt a rollout, but do not turn it round.
    fn evidence(&self) -> Vec<String> {
        let crashes_count = Blame::for_crashes(self.subject) == Blame::Clear;
        let of_nodes = self.nodes().filter(|node| self.failures.has(node.draft.node)).filter_map(
            |Node { driver, draft, .. }| {
                let state = draft.disruption(self.pool.rules.vendor).and_then(|state| state.planned());
                let failure = state.filter(|state| !state.has_other_suspect).and_then(|state| state.failure.as_ref());
                let crash = match &driver.check {
                    Check::Failed(why) if driver.has_crashed && crashes_count => Some(why),
                    _ => None,
                };
                Some(format!("on {}, {}", draft.node.name, failure.or(crash)?))
            },
        );
        let lost = self
            .failures
            .lost_to_the_driver()
            .map(|node| format!("it failed on {node}, which has been deleted or has left the pool"));
        of_nodes.chain(lost).collect()
    }

    /// What the other nodes wait for while nodes that passed with the new driver have fallen sick.
    fn relapse(&self) -> Option<Wait> {
        let place = *relapses(self.pool, self.subject, self.drafts).first()?;
        let first = &self.drafts[self.pool.members[place].node].node.name;
        Some(format!("the node {first}, which has fallen sick with the new driver, to work").into())
    }

    /// The gate of each member that is behind.
    fn gates(&self, stage: &Stage, is_condemned: bool) -> Vec<Gate> {
        let is_moving = self.nodes().any(|node| node.member.observed.is_in_progress() && node.is_upgrading());
        let relapse = if let Stage::Canary(1..) | Stage::Rolling = stage { self.relapse() } else { None };
        let closed = match stage {
            _ if is_condemned => Some("failed nodes to recover".into()),
            _ if relapse.is_some() => relapse.clone(),
            Stage::Steady | Stage::RolledBack(_) | Stage::Rolling => None,
            Stage::NoCanary => Some("a canary to be chosen".into()),
            Stage::Canary(_) if self.canaries.is_empty() => Some(match self.held_canary() {
                Some(node) => Wait::asked(Asked::Canary, format!("the hold on its canary {node} to end")),
                None => "a node that may be the canary to work".into(),
            }),
            Stage::Canary(0) if !is_moving => Some("the canary, which has the new driver, to work".into()),
            Stage::Canary(_) => Some(Wait::asked(Asked::Canary, "the canary to pass")),
            Stage::Soak(until) => Some(
                Wait::asked(Asked::Soak, format!("the canary's soak to end at {}", rfc3339(*until)))
                    .until(Some(*until)),
            ),
            Stage::Approval => Some(Wait::asked(Asked::Approval, "approval with `kubectl gpu rollout approve`")),
        };
        let gate = |(place, node): (usize, Node)| {
            let has_failed = node.draft.disruption(self.pool.rules.vendor).is_some_and(|state| state.failure.is_some());
            let is_canary = !is_condemned && self.canaries.binary_search(&place).is_ok();
            match (&closed, stage) {
                (None, _) => Gate::Open,
                // Healing a failed node is what ends a halt.
                _ if node.driver.standing != Standing::Behind || has_failed => Gate::Open,
                (_, Stage::Canary(_)) if is_canary && node.is_upgrading() => Gate::Open,
                (_, Stage::Canary(1..)) if is_canary && relapse.is_none() => Gate::Canary,
                (Some(wait), _) => Gate::Closed(wait.clone()),
            }
        };
        self.nodes().enumerate().map(gate).collect()
    }
}

/// Notes which nodes do not work before they get the new driver, which is then not to blame for them.
fn note_unwell(pool: &Pool, subject: &mut Subject, drafts: &mut [Draft], is_rolling_out: bool) {
    for (member, driver) in pool.members.iter().zip(&mut subject.drivers) {
        let draft = &mut drafts[member.node];
        let is_concerned = is_rolling_out && member.is_managed;
        if is_concerned && !member.observed.has_started() {
            let may_be_unwell = driver.standing != Standing::Current || draft.record.was_unwell;
            draft.record.was_unwell =
                may_be_unwell && (!works(pool, member, draft) || Health::of(draft.node).has_suspect());
        }
        driver.has_crashed &= is_rolling_out && !draft.record.was_unwell;
    }
}

pub fn judge<'a>(
    pass: &mut Pass<'a>,
    limits: &Limits,
    pool: &mut Pool<'a>,
    subject: &mut Subject<'a>,
    drafts: &mut [Draft<'a>],
) -> Progress {
    let candidate = subject.history.as_ref().and_then(History::candidate);
    let is_rolling_out = candidate.is_some_and(|candidate| candidate.rollback.is_none())
        || pool.members.iter().flat_map(Member::all_changes).any(|(cause, _)| cause.name == DRIVER);
    note_unwell(pool, subject, drafts, is_rolling_out);
    let mut progress =
        Progress { failures: Failures::of(pass, pool, subject, drafts), is_rolling_out, ..Progress::default() };
    let Some(history) = &subject.history else { return progress };
    let stored = history.rollouts.recorded.get(history.name);
    let (None, Some(settings)) = (&pool.rules.invalid, history.rollouts.settings.get(history.name)) else {
        return Progress { record: stored.cloned(), ..progress };
    };
    progress.failures.update(pool, subject, drafts);

    let mut trial = Trial { pass, pool, subject, history, drafts, failures: &progress.failures, canaries: Vec::new() };
    let context = Some(history.context.clone());
    let (record, stage) =
        trial.advance(Described { version: subject.version.clone(), settings: settings.clone(), context });
    let is_halted =
        record.candidate.as_ref().is_some_and(|candidate| candidate.is_halted && candidate.rollback.is_none());
    let gates = (record.candidate.is_some()).then(|| trial.gates(&stage, is_halted && progress.failures.condemns()));
    let with_it = trial.canaries.iter().filter(|place| subject.drivers[**place].standing == Standing::Current);
    progress.canaries = with_it.filter(|_| stage.is_before_approval()).map(|place| pool.members[*place].node).collect();
    for (member, gate) in pool.members.iter_mut().zip(gates.unwrap_or_default()) {
        for request in member.requests.iter_mut().filter(|request| request.cause.name == DRIVER) {
            match &mut request.next {
                // A driver that waits to be loaded is on the node already.
                Next::Change(change) if change.timing != Timing::Down => change.gate = gate.clone(),
                _ => {}
            }
        }
    }
    pool.canaries_left = if let Stage::Canary(left) = stage { left } else { 0 };
    pool.has_proven_images =
        record.candidate.as_ref().map_or(record.proven.is_some(), |candidate| candidate.has_passed);

    let version = |driver: &Described| or(&driver.version, "the default").to_owned();
    progress.status = record.candidate.as_ref().map(|candidate| RolloutStatus {
        component: subject.component.clone(),
        stage: match &stage {
            Stage::RolledBack(_) => "RolledBack",
            _ if candidate.is_halted => "Halted",
            _ if limits.pause.is_some() || pool.rules.pause.is_some() => "Paused",
            Stage::NoCanary | Stage::Canary(_) => "Canary",
            Stage::Soak(_) => "Soak",
            Stage::Approval => "Approval",
            Stage::Steady | Stage::Rolling => "Rolling",
        }
        .into(),
        candidate: version(&candidate.driver),
        proven: record.proven.as_ref().map(version).unwrap_or_default(),
    });
    progress.is_too_large = stored != Some(&record) && settings.to_string().len() > LARGEST_SETTINGS;
    progress.record = (!progress.is_too_large && record != Rollout::default()).then_some(record);
    Progress { stage, ..progress }
}

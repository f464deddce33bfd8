//! Decides which tests each node owes, and when it may take them.

use super::suite::Test;
use super::{COMPONENT, Hooks, runner};
use crate::api::Occasion;
use crate::model::history::Happening;
use crate::model::keys::CHANGING_ROLE;
use crate::model::keys::health::{TESTS, WORD};
use crate::operands::node_test::Seat;
use crate::plan::disruption::{Cause, Next};
use crate::plan::jobs::Load;
use crate::plan::node::count::{self, Supply};
use crate::plan::node::exam::{Exam, FAILED_TEST, Failure, Grade, Sitting};
use crate::plan::node::health::{Health, Standing};
use crate::plan::node::{Baseline, DRIVER, Disruption, Draft, MAINTENANCE, Phase};
use crate::plan::queue::Queue;
use crate::plan::status::{Place, Reason, Report, shorten};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Ending, Job};

/// It comes after every other check of a change.
pub(super) const CAUSE: Cause = Cause { rank: 10, name: "test" };
/// How long an open node is left alone once its test could not run.
const PAUSE_SECONDS: i64 = 3600;
/// How long a job may be without a node before a test is taken to be in its way.
const SCHEDULING_SECONDS: i64 = 10;
/// One node in this many takes a periodic test at a time, and no more than `MOST_AT_ONCE`.
const NODES_PER_SEAT: usize = 20;
const MOST_AT_ONCE: usize = 10;

struct Candidate<'c, 'a> {
    hooks: &'c Hooks<'c>,
    draft: &'c mut Draft<'a>,
    health: Health,
    exam: Exam,
}

/// Puts a failure back that only the node's faults still have, and has every test taken again. A lost result is no pass.
fn restore_failure(exam: &mut Exam, health: &Health, tests: &[Test]) {
    let faults =
        health.faults.iter().filter(|fault| fault.detector == FAILED_TEST && fault.standing == Standing::Believed);
    for (name, time) in faults.filter_map(|fault| fault.kind.rsplit_once('/')) {
        if !exam.grades.contains_key(name) && tests.iter().any(|test| test.name == name) {
            let failure = Failure { why: "its result has been lost".into(), pod: String::new(), boot: String::new() };
            let grade = Grade { time: time.parse().unwrap_or_default(), failure: Some(failure), ..Grade::default() };
            exam.grades.insert(name.into(), grade);
            exam.owed.extend(tests.iter().map(|test| test.name.clone()));
        }
    }
}

impl<'c, 'a> Candidate<'c, 'a> {
    /// Whether the node has a fence of ours, so that no job waits for its test.
    fn is_closed(&self) -> bool {
        let is_gated = self.draft.taints().iter().any(|taint| taint.key == self.hooks.gate);
        is_gated || self.draft.is_being_disrupted() || self.health.is_quarantined()
    }

    fn note_debts(&mut self, now: i64) {
        let (policy, exam, node) = (&self.hooks.policy, &mut self.exam, self.draft.node);
        if count::is_other_machine(node) {
            *exam = Exam::default();
        } else {
            restore_failure(exam, &self.health, &policy.tests);
        }
        // The test of a treatment lasts only as long as its repair.
        let is_kept = |name: &String| match self.health.recovery {
            Some(_) => policy.test(name).is_some(),
            None => policy.tests.iter().any(|test| test.name == *name),
        };
        exam.owed.retain(is_kept);
        exam.grades.retain(|name, _| is_kept(name));
        let state = self.draft.disruption(self.hooks.vendor).filter(|state| !state.timing.is_repair());
        let at_work =
            state.filter(|state| matches!(state.phase, Phase::Work | Phase::Reboot | Phase::Run | Phase::Held));
        let word = self.draft.annotation(WORD);
        for test in &policy.tests {
            let grade = exam.grades.get(&test.name);
            // A test that was owed has a result by then, unless the record was lost or the settings could not be read.
            let is_untested = |state: &&Disruption| grade.is_none_or(|grade| grade.time < state.started);
            let changing = at_work.or(state.filter(|state| state.phase == Phase::Verify).filter(is_untested));
            let follows = |(occasion, cause): (Occasion, &str)| {
                test.when.contains(&occasion) && changing.is_some_and(|state| state.applied.contains_key(cause))
            };
            // A reboot, another change or an edit of the test may be the cure.
            let may_pass_now =
                grade.and_then(|grade| Some((grade, grade.failure.as_ref()?))).is_some_and(|(grade, failure)| {
                    failure.boot != node.boot_id || at_work.is_some() || grade.program != test.identity()
                });
            let is_called_for =
                [(Occasion::Upgrade, DRIVER), (Occasion::Maintenance, MAINTENANCE)].into_iter().any(follows);
            exam.owed.extend((is_called_for || may_pass_now || word == Some("test")).then(|| test.name.clone()));
        }
        // No test can pass on a node whose driver is being removed.
        if self.draft.has_applied(self.hooks.vendor, DRIVER) && self.draft.label(self.hooks.driver_label).is_none() {
            exam.owed.clear();
        }
        if matches!(word, Some("test" | "release")) {
            exam.put_off = None;
        }
        // A pod that could not start is made anew.
        exam.sitting.take_if(|sitting| word == Some("test") && sitting.obstacle.is_some());
        if word == Some("release") {
            let failed: Vec<_> = exam.failures().map(|(name, ..)| name.to_owned()).collect();
            let waived = std::mem::take(&mut exam.owed).into_iter().chain(failed);
            exam.grades.extend(waived.map(|name| (name, Grade { time: now, ..Grade::default() })));
        }
    }

    /// Whether a test may begin, or go on. Its load may silence a detector or a plugin, which does not end it.
    fn is_fit(&self, pass: &mut Pass<'a>) -> bool {
        let (draft, vendor) = (&*self.draft, self.hooks.vendor);
        let has_its_turn = draft.record.disruption.as_ref().is_none_or(|state| match state.phase {
            // A repair is verified while its cause still has the node.
            _ if state.timing.is_repair() => {
                self.health.recovery.as_ref().is_some_and(|found| found.is_being_verified())
            }
            phase => phase == Phase::Verify || phase.has_failed(),
        });
        let mut faults = self.health.faults.iter();
        let has_other_fault = faults.any(|fault| fault.standing == Standing::Believed && fault.detector != FAILED_TEST);
        let is_validated = || {
            (self.hooks.validator)(draft)
                .is_none_or(|name| draft.operand_pod(name).is_some_and(|pod| pod.ready && !pod.terminating))
        };
        let is_served = || match draft.supply(vendor) {
            Supply::Unknown => false,
            Supply::Short(short) => short.usable > 0 && self.health.accepts_missing_gpus(),
            _ => true,
        };
        let is_running = self.exam.sitting.as_ref().is_some_and(|sitting| sitting.running_since.is_some());
        has_its_turn
            && draft.node.ready
            && !draft.is_being_drained()
            && !(self.hooks.is_changing)(draft)
            && !draft.flag(CHANGING_ROLE)
            && (is_running || (!has_other_fault && is_validated() && is_served()))
            && Load::on(pass, &draft.node.name).is_some_and(|load| load.gpus == 0)
    }

    /// The periodic test that has been due for longest, and since when.
    fn due(&self, pass: &mut Pass) -> Option<(i64, &'c Test)> {
        let is_in_service = !self.is_closed() && !self.draft.is_unavailable() && self.draft.record.backlog.is_empty();
        let pause = self.exam.put_off.as_ref().map_or(i64::MIN, |(time, _)| time.saturating_add(PAUSE_SECONDS));
        let time_of = |test: &'c Test| {
            let (every, grade) = (test.every?, self.exam.grades.get(&test.name));
            Some((grade.map_or(0, |grade| grade.time.saturating_add(every)).max(pause), test))
        };
        let first = self.hooks.policy.tests.iter().filter_map(time_of).min_by_key(|(time, _)| *time)?;
        (is_in_service && self.health.faults.is_empty() && pass.has_come(first.0)).then_some(first)
    }

    fn seat(&self) -> Seat {
        if self.is_closed() { Seat::Reserved } else { Seat::Borrowed }
    }

    /// The scheduler can make a test give way only if that has requested the GPUs.
    fn may_begin(&self, pass: &mut Pass<'a>) -> bool {
        let can_give_way =
            self.draft.offers(self.hooks.vendor) && runner::can_request_gpus(self.hooks.vendor, self.draft);
        (self.is_closed() || can_give_way) && self.is_fit(pass)
    }

    fn begin(&mut self, test: &str, now: i64) {
        self.exam.serial = self.exam.serial.wrapping_add(1);
        self.exam.sitting = Some(Sitting { test: test.into(), since: now, running_since: None, obstacle: None });
    }

    /// Whether a test's pod has come to its end by itself. Its result holds, whatever has happened to the node since.
    fn has_ended(&self, pass: &Pass) -> bool {
        let is_new = |name: &str| self.exam.failures().all(|(.., failure)| failure.pod != name);
        let pods = pass.snapshot.pods.values().filter(|pod| pod.task.is_some() && pod.node == self.draft.node.name);
        pods.filter(|pod| !pod.terminating && is_new(&pod.name))
            .filter_map(|pod| pod.task.as_ref())
            .any(|task| task.is_test && matches!(task.ending, Some(Ending::Succeeded | Ending::Failed)))
    }

    /// Fails a grade whose figures a new driver has made worse. It keeps the earlier ones, which the next driver must reach.
    fn compare_with_earlier(&self, test: &Test, grade: Grade) -> Grade {
        let state = self.draft.disruption(self.hooks.vendor);
        let is_upgrade = state.is_some_and(|state| state.applied.keys().eq([DRIVER]));
        let earlier = self.exam.grades.get(&test.name).filter(|earlier| is_upgrade && earlier.program == grade.program);
        let Some(Grade { figures: earlier, .. }) = earlier else { return grade };
        let decline = grade.figures.iter().find_map(|(name, value)| {
            let before = earlier.get(name).filter(|before| test.falls_short(*value, **before))?;
            Some(format!("it gave {name} {value}, and {before} before the upgrade"))
        });
        let boot = self.draft.node.boot_id.clone();
        match (decline, grade.failure.is_some()) {
            (Some(why), _) => {
                Grade { figures: earlier.clone(), failure: Some(Failure { why, pod: String::new(), boot }), ..grade }
            }
            (None, true) => Grade { figures: earlier.clone(), ..grade },
            (None, false) => grade,
        }
    }

    /// A job that has come during a test on the open node, has found no node, and cannot take the test's place by itself.
    fn job_in_line(&self, pass: &mut Pass<'a>, sitting: &Sitting) -> Option<&'a str> {
        let unplaced = if self.is_closed() || self.has_ended(pass) { None } else { pass.jobs_on("") };
        let mut jobs = unplaced?.into_iter().filter(|(_, job)| job.in_line_for == Some(self.hooks.vendor));
        let has_waited = |(_, job): &(&str, &Job)| {
            let due = job.pod.created.saturating_add(SCHEDULING_SECONDS);
            due >= sitting.since && pass.has_come(due)
        };
        jobs.find(has_waited).map(|(path, _)| path)
    }

    /// Sees to the test that has its turn, and then gives the next one that is owed its turn.
    fn sit(&mut self, pass: &mut Pass<'a>) {
        let (hooks, now) = (self.hooks, pass.now);
        if let Some(sitting) = &self.exam.sitting {
            let is_periodic = |test: &&Test| test.every.is_some() && self.seat() == Seat::Borrowed;
            let test = hooks
                .policy
                .test(&sitting.test)
                .filter(|test| self.exam.owed.contains(&test.name) || is_periodic(test));
            // Each start of the operator waits for the list of jobs, which must end no test.
            let load = Load::on(pass, &self.draft.node.name);
            if let Some(job) = self.job_in_line(pass, sitting) {
                let words = format!("its test {} has given way to pod {job}, which cannot preempt it", sitting.test);
                self.draft.announce(false, "GPUTestPreempted", format!("The node is free again, since {words}"));
                (self.exam.sitting, self.exam.put_off) = (None, Some((now, words)));
                return;
            }
            match test.filter(|_| load.is_none() || self.has_ended(pass) || self.is_fit(pass)) {
                Some(test) => self.follow(pass, test),
                None if load.is_some_and(|load| load.gpus > 0) => {
                    let note =
                        format!("The test {} has given way to a job, and runs once the node is idle", sitting.test);
                    self.draft.announce(false, "GPUTestPreempted", note);
                    self.exam.sitting = None;
                }
                None => self.exam.sitting = None,
            }
        }
        let pause = self.exam.put_off.as_ref().filter(|_| !self.is_closed());
        if let (None, Some(next)) = (&self.exam.sitting, self.exam.owed.first().cloned())
            && pause.is_none_or(|(time, _)| pass.has_come(time.saturating_add(PAUSE_SECONDS)))
            && self.may_begin(pass)
        {
            self.begin(&next, now);
        }
    }

    fn follow(&mut self, pass: &mut Pass<'a>, test: &Test) {
        let (seat, now) = (self.seat(), pass.now);
        let Some(grade) = runner::sit(pass, self.hooks, self.draft, test, seat, &mut self.exam) else {
            // The pod would hold GPUs of an open node, and a place that other nodes wait for.
            if let Some(Sitting { since, obstacle: Some(what), .. }) = &self.exam.sitting
                && seat == Seat::Borrowed
                && pass.has_come(since.saturating_add(runner::START_SECONDS))
            {
                self.exam.put_off = Some((now, format!("its test {} could not run, and waited for {what}", test.name)));
                self.exam.sitting = None;
            }
            return;
        };
        let grade = self.compare_with_earlier(test, grade);
        if grade.failure.is_none() && !grade.program.is_empty() {
            let figures: String = grade.figures.iter().map(|(name, value)| format!(", {name} {value}")).collect();
            let detail = format!("the test {} has passed{figures}", test.name);
            self.draft.log(self.draft.entry(now, self.hooks.vendor, Happening::Tested, CAUSE.name, &detail));
        }
        self.exam.owed.remove(&test.name);
        self.exam.grades.insert(test.name.clone(), grade);
        (self.exam.sitting, self.exam.put_off) = (None, None);
    }

    /// Keeps a node in the queue until it has passed. A node that was sick before its change need not pass.
    fn request(&self, queue: &mut Queue<'a>) {
        let state = self.draft.disruption(self.hooks.vendor);
        let Some(state) = state.filter(|state| !state.timing.is_repair() && !state.applied.is_empty()) else { return };
        let mut failures =
            self.exam.failures().filter(|(name, time, _)| *time >= state.started && !self.exam.owed.contains(*name));
        let is_on_its_way = self.exam.sitting.is_some() || !matches!(state.before, Baseline::Sick(_) | Baseline::Down);
        let next = match (failures.next(), self.exam.awaited()) {
            (Some((name, _, failure)), _) if state.before == Baseline::Working => {
                Next::Refuted(format!("its test {name} has not passed: {}", failure.why))
            }
            // A node that cannot even begin its test has the usual time. The test then has its own.
            (_, Some(what)) if self.exam.sitting.is_none() && is_on_its_way => Next::verify(what),
            (_, Some(what)) if is_on_its_way => Next::Verify { what, seconds: 0, restart: Vec::new() },
            _ => return,
        };
        queue.request(self.draft, self.hooks.vendor, CAUSE, next);
    }

    fn report(&self, pass: &mut Pass, report: &mut Report) {
        let node = &self.draft.node.name;
        pass.tasks.extend(self.exam.failures().map(|(.., failure)| failure.pod.clone()));
        match (&self.exam.sitting, &self.exam.put_off) {
            (Some(Sitting { test, obstacle: Some(what), .. }), _) => {
                let words = shorten(format!("its test {test} cannot run, and waits for {what}"));
                if self.is_closed() {
                    report.block(Reason::TestCannotRun, Place::node(COMPONENT, node), || words.clone());
                }
                report.leave_unchecked(node, &words);
            }
            (_, Some((_, words))) => report.leave_unchecked(node, words),
            (None, None) if !self.is_closed() && !self.exam.owed.is_empty() => {
                let what = match runner::can_request_gpus(self.hooks.vendor, self.draft) {
                    false => {
                        "no job could take a test's place there, so it is tested only by `kubectl gpu maintain test`"
                    }
                    true => "it is tested once it is idle",
                };
                report.leave_unchecked(node, what);
            }
            _ => {}
        }
    }
}

pub fn plan<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    hooks: &Hooks,
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) {
    if pass.purpose == Purpose::Preview {
        return;
    }
    let tests = &hooks.policy.tests;
    let is_concerned =
        |draft: &&mut Draft| (!tests.is_empty() || draft.annotation(TESTS).is_some()) && (hooks.has_node)(draft);
    let mut all = Vec::new();
    for draft in drafts.iter_mut().filter(is_concerned) {
        // Each node has its own results and its own turn.
        pass.plan.singled_out.insert(draft.node.name.clone());
        let mut candidate = Candidate { hooks, health: Health::of(draft.node), exam: Exam::of(draft), draft };
        candidate.note_debts(pass.now);
        candidate
            .exam
            .put_off
            .take_if(|_| tests.iter().all(|test| test.every.is_none()) && candidate.exam.owed.is_empty());
        candidate.sit(pass);
        all.push(candidate);
    }
    let count = |test: fn(&Candidate) -> bool| all.iter().filter(|candidate| test(candidate)).count();
    let (sitting, failing) =
        (count(|it| it.exam.sitting.is_some() && !it.is_closed()), count(|it| it.exam.failures().count() > 0));
    // A test that fails everywhere is tried on no more nodes than may be sick.
    let allowed = hooks.policy.max_unhealthy.of(all.len()).saturating_add(1).saturating_sub(failing);
    let seats = (all.len() / NODES_PER_SEAT).clamp(1, MOST_AT_ONCE).min(allowed).saturating_sub(sitting);
    if seats > 0 {
        let waiting =
            all.iter_mut().filter(|candidate| candidate.exam.sitting.is_none() && candidate.exam.owed.is_empty());
        let mut due: Vec<_> = waiting.filter_map(|candidate| Some((candidate.due(pass)?, candidate))).collect();
        due.sort_by_key(|((time, _), _)| *time);
        let now = pass.now;
        for ((_, test), candidate) in due.into_iter().filter(|(_, candidate)| candidate.may_begin(pass)).take(seats) {
            candidate.begin(&test.name, now);
        }
    }
    for candidate in all {
        candidate.request(queue);
        candidate.report(pass, report);
        candidate.exam.store(candidate.draft);
    }
}

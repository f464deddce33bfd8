//! One node's faults, from their first sign to the node's return.

use super::policy::Treatment;
use super::proof::Shortfall;
use super::report::{Outcome, Turn};
use super::signals::{self, EMPTY_RESOURCE, Reading, Signal};
use super::waves::{self, Census};
use super::{Hooks, MONTH_SECONDS, faults, lost_record, marks};
use crate::api::{HealthAction, Remedy};
use crate::model::history::Happening;
use crate::model::keys::health::{CONDITION, MARKS, RECORD, WORD};
use crate::model::keys::jobs::reason;
use crate::model::keys::{MACHINE, amd};
use crate::plan::Pass;
use crate::plan::causes::{repair, trial};
use crate::plan::jobs::at_stake;
use crate::plan::jobs::events::News;
use crate::plan::node::health::{
    Attempt, Fault, Health, MISSING_GPUS, Measure, Motive, Parking, Progress, Recovery, Stage, Standing,
};
use crate::plan::node::{Draft, Phase, clock, count};
use crate::plan::queue::Queue;
use crate::plan::status::{Report, shorten};
use crate::snapshot::Vendor;

pub struct Case<'c, 'a> {
    pub(super) hooks: &'c Hooks<'c>,
    pub(super) draft: &'c mut Draft<'a>,
    pub(super) health: Health,
    pub(super) readings: Vec<Reading<'c>>,
    pub(super) now: i64,
    /// Whether more nodes look sick than `maxUnhealthy` allows.
    pub(super) is_tripped: bool,
    pub(super) suspect_operand: Option<trial::Suspect<'a>>,
    /// Whether the node is about to get a driver that may cure it.
    pub(super) awaits_driver: bool,
}

impl<'c, 'a> Case<'c, 'a> {
    /// Takes in what the node shows and what a person has said. Gives nothing for a node with no history and no sign.
    pub fn open(pass: &mut Pass, hooks: &'c Hooks, draft: &'c mut Draft<'a>) -> Option<Self> {
        let (node, readings) = (draft.node, signals::read(pass, hooks, draft));
        let is_ours = |key: &String| marks::is_ours(key) && hooks.policy.uses_taint(key);
        let taints: Vec<_> = node.taints.iter().map(|taint| taint.key.clone()).filter(is_ours).collect();
        let mut conditions = hooks.policy.replacement.as_deref().into_iter().chain([CONDITION]);
        let begun = lost_record::unrecorded_repair(draft, hooks.vendor);
        let has_history = [RECORD, MARKS, WORD].iter().any(|key| draft.annotation(key).is_some())
            || [amd::RESUME_REPAIR, amd::ABORT_REPAIR].iter().any(|key| draft.is_true(key))
            || begun.is_some()
            || conditions.any(|name| marks::is_raised(node, name));
        if !has_history && taints.is_empty() && !readings.iter().any(Reading::is_remarkable) {
            return None;
        }
        let mut health = Health::of(node);
        if count::is_other_machine(node) {
            marks::lift(draft, &mut health.recovery.take().unwrap_or_default());
            // The count takes the new machine in only where a plugin is to run.
            if draft.annotation(MACHINE) == node.annotations.get(MACHINE) {
                [Vendor::Nvidia, Vendor::Amd].into_iter().for_each(|vendor| count::forget(draft, vendor));
            }
            health = Health { replacement_request: health.replacement_request, ..Health::default() };
        } else if health.recovery.is_none()
            && (!taints.is_empty() || draft.annotation(MARKS).is_some() || begun.is_some())
        {
            health.recovery = Some(lost_record::restore(draft, taints, begun, pass.now));
        }
        let mut case = Self {
            hooks,
            draft,
            health,
            readings,
            now: pass.now,
            is_tripped: false,
            suspect_operand: None,
            awaits_driver: false,
        };
        case.note_boot(pass.now);
        case.discount_the_outdated();
        case.obey(pass);
        case.dismiss_the_withdrawn();
        let was_sick = case.health.believed().next().is_some();
        let new = faults::update(pass, &mut case.health, &case.readings);
        case.recount();
        new.iter()
            .for_each(|fault| case.log(Happening::Sick, &format!("{}: {}", fault.detector, fault.evidence), None));
        if new.iter().any(|fault| fault.remedy == Remedy::Person) && case.action() == HealthAction::Repair {
            case.health.recovery.iter_mut().for_each(|recovery| recovery.awaits_person |= recovery.is_rebooted());
        }
        if let Some(fault) = new.iter().max_by_key(|fault| faults::gravity(fault)) {
            case.health.recovery.get_or_insert_with(|| Recovery::new(fault.since)).is_restored = false;
            if !was_sick || !faults::is_symptom(fault) {
                case.announce(Turn::Sick, format!("The node's GPUs are sick: {}", fault.evidence));
                case.tell_jobs(pass, &format!("The GPUs of the job's node {} are sick: {}", node.name, fault.evidence));
            }
        }
        let first = case.health.believed().map(|fault| fault.since).min();
        let of_symptoms = first.filter(|_| case.health.believed().all(faults::is_symptom));
        case.suspect_operand = of_symptoms.and_then(|since| trial::suspect(pass, case.draft, since));
        Some(case)
    }

    /// No fault begins or ends while the queue judges a node, but its change may have cost it further GPUs.
    fn recount(&mut self) {
        if let count::Supply::Short(short) = self.draft.supply(self.hooks.vendor)
            && let phase = self.draft.phase(self.hooks.vendor)
            && (phase.has_failed() || (phase == Phase::Verify && short.usable > 0))
        {
            let faults = self.health.faults.iter_mut().filter(|fault| fault.detector == MISSING_GPUS);
            faults.for_each(|fault| fault.evidence = short.evidence());
        }
    }

    pub(super) fn tell_jobs(&mut self, pass: &mut Pass, note: &str) {
        let node = &self.draft.node.name;
        let pods = at_stake(pass, node, self.hooks.vendor);
        let news = News { reason: reason::SICK, is_warning: true, node, note };
        self.draft.accompany(news.for_jobs(pass, &pods));
    }

    /// Whether the node counts against `maxUnhealthy`. A suspect does, so that a detector that accuses every node is
    /// stopped before its first eviction. An empty resource does not, since each change of layout leaves one for a while.
    pub fn looks_sick(&self) -> bool {
        self.health.faults.iter().any(|fault| fault.is_believed() || fault.detector != EMPTY_RESOURCE)
    }

    /// Whether the node looks sick, and no repair has taken a job from it.
    pub fn is_waiting(&self) -> bool {
        let has_begun = |recovery: &Recovery| recovery.done.is_some() || recovery.stage.is_under_way();
        self.looks_sick() && !self.health.recovery.as_ref().is_some_and(has_begun)
    }

    /// Whether anything would be done about the node if `maxUnhealthy` allowed it.
    pub fn calls_for_action(&self) -> bool {
        self.health.believed().next().is_some() && self.action() != HealthAction::Report
    }

    pub(super) fn treatment_of(&self, fault: &Fault) -> &'c Treatment {
        let rules = || self.hooks.rules_on(self.draft).filter(|rule| rule.condition == fault.detector);
        // Several rules can name one condition, each with other reasons.
        let rule = rules().find(|rule| rule.treatment.remedy == fault.remedy).or(rules().next());
        let guest = self.hooks.guests.on(self.draft).filter(|_| !signals::OF_EVERY_NODE.contains(&&*fault.detector));
        rule.map_or(guest.map_or(&self.hooks.policy.treatment, |guest| &guest.treatment), |rule| &rule.treatment)
    }

    /// A fault that is only to be reported decides nothing beside one that is to be repaired.
    pub(super) fn gravest(&self, counts: impl Fn(Standing) -> bool) -> Option<&Fault> {
        let faults = self.health.believed().filter(|fault| counts(fault.standing));
        faults.max_by_key(|fault| (self.treatment_of(fault).action, faults::gravity(fault)))
    }

    /// The treatment of the gravest fault. One that has cleared still decides how a node returns that was emptied for it.
    pub(super) fn treatment(&self) -> &'c Treatment {
        let is_untouched = self.health.recovery.as_ref().is_none_or(|recovery| recovery.done.is_none());
        let uncleared = self.gravest(|standing| is_untouched && !matches!(standing, Standing::Cleared(_)));
        let gravest = uncleared.or_else(|| self.gravest(|_| true));
        gravest.map_or(&self.hooks.policy.treatment, |fault| self.treatment_of(fault))
    }

    pub(super) fn action(&self) -> HealthAction {
        if signals::has_other_repairer(self.draft.node, self.now) {
            HealthAction::Report
        } else {
            self.treatment().action
        }
    }

    /// Whether a detector still shows one of the believed faults.
    pub(super) fn has_sign(&self) -> bool {
        let is_shown = |fault: &Fault| {
            let mut readings = self.readings.iter().filter(|reading| reading.detector == fault.detector);
            readings.any(|reading| matches!(&reading.signal, Signal::Known(signs) if !signs.is_empty()))
        };
        self.health.faults.iter().any(|fault| fault.standing == Standing::Believed && is_shown(fault))
    }

    /// What has to happen before the node is known to be well, apart from its faults' clearing.
    pub(super) fn doubt(&self) -> Option<String> {
        let faults = &self.health.faults;
        let open = faults.iter().filter(|fault| fault.standing == Standing::Believed);
        let mut doubts = open.filter_map(|fault| faults::doubt(&self.readings, &fault.detector));
        let is_counted = *self.draft.supply(self.hooks.vendor) != count::Supply::Settling;
        let of_count = || faults::doubt(&self.readings, MISSING_GPUS).filter(|_| is_counted);
        let is_restored = self.health.recovery.as_ref().is_some_and(|recovery| recovery.is_restored);
        // Without its record, any detector may be the one that had accused the node.
        let of_silence = || {
            let mut silent = self.readings.iter().filter(|reading| is_restored && reading.is_remarkable());
            silent.find_map(Reading::doubt)
        };
        // A detector that has gone from one fault to another has not found the node well.
        let is_telling = |suspect: &&Fault| {
            let has_accused = || self.health.believed().any(|fault| fault.detector == suspect.detector);
            !suspect.is_believed() && (is_restored || suspect.detector == MISSING_GPUS || has_accused())
        };
        let of_suspect =
            || faults.iter().find(is_telling).map(|suspect| format!("this to clear: {}", suspect.evidence));
        doubts.next().or_else(of_count).or_else(of_suspect).or_else(of_silence)
    }

    /// Whether only a person returns a node that was parked like this. AMD's workflow waits for its condition instead.
    pub(super) fn needs_release(&self, parking: Parking) -> bool {
        match parking {
            Parking::Obstacle | Parking::Aborted => false,
            Parking::Person => self.treatment().notifications.is_none(),
            Parking::Repeating | Parking::FailedTest => true,
        }
    }

    /// Gives the next stage and what the node waits for there, or nothing if the node is well.
    fn step(&mut self, pass: &mut Pass, recovery: &mut Recovery) -> Option<(Stage, String)> {
        let mut stage = recovery.stage.clone();
        if let Stage::Attempt(attempt) = stage {
            stage = self.follow(pass, recovery, attempt);
        }
        if !matches!(stage, Stage::Attempt(_)) && std::mem::take(&mut recovery.awaits_person) {
            stage = self.park_for_a_person(Motive::Fault);
        }
        let what = match &stage {
            Stage::Attempt(_) => return Some((stage, String::new())),
            Stage::Parked(parking, _) if self.needs_release(*parking) || stage != recovery.stage => {
                return Some((stage, String::new()));
            }
            _ => match self.shortfall(pass, recovery)? {
                Shortfall::HeldUp(what) if matches!(stage, Stage::Verifying(_)) => {
                    return Some((Stage::Verifying(None), what));
                }
                Shortfall::Awaits(what) | Shortfall::HeldUp(what) => what,
                Shortfall::FailedTest(why) if recovery.done == Some(Measure::Reset) => {
                    recovery.proof = Default::default();
                    return Some((self.retry(recovery, Motive::Retry, why), String::new()));
                }
                Shortfall::FailedTest(why) => return Some((Stage::Parked(Parking::FailedTest, why), String::new())),
            },
        };
        let needs_a_person =
            |fault: &Fault| fault.remedy == Remedy::Person && !matches!(fault.standing, Standing::Cleared(_));
        let next = match stage {
            // The time to recover begins anew once the image is there.
            Stage::Verifying(_) if let Some(pull) = self.failing_pull().filter(|_| !self.has_sign()) => {
                return Some((Stage::Verifying(None), pull));
            }
            Stage::Verifying(mut since) => self.await_recovery(pass, recovery, clock(&mut since, self.now), &what),
            Stage::Parked(Parking::Person, _) if self.has_sign() && !self.health.faults.iter().any(needs_a_person) => {
                Stage::Waiting
            }
            Stage::Waiting if self.has_sign() && self.restraint(recovery, false).is_none() => {
                self.choose(recovery, Motive::Fault, Progress::Asked)
            }
            stage => stage,
        };
        Some((next, what))
    }

    fn mark(&mut self, pass: &mut Pass, recovery: &mut Recovery, report: &mut Report) {
        let isolated = std::mem::take(&mut recovery.devices);
        let is_sick = self.health.believed().next().is_some();
        let is_held = recovery.quarantine.is_some() || matches!(recovery.stage, Stage::Parked(..));
        let is_at_work = matches!(recovery.stage, Stage::Attempt(_) | Stage::Verifying(_));
        let is_fenced = self.draft.record.disruption.as_ref().is_some_and(|state| {
            !state.applied.is_empty() && state.phase != Phase::Release && (is_at_work || !state.timing.is_repair())
        });
        let is_asked = matches!(recovery.stage, Stage::Attempt(Attempt { motive: Motive::Request, .. }));
        let is_marked = match self.action() {
            // The operands do not tolerate the taint then, so it must go while they come back from a change.
            HealthAction::Report if is_fenced => false,
            HealthAction::Report => is_held || (is_asked && !recovery.taints.is_empty()),
            _ if is_held || !recovery.taints.is_empty() || !isolated.is_empty() => true,
            // A node that may be well takes jobs until its turn, and the queue fences it then.
            _ => is_sick && (!self.is_tripped || is_asked),
        };
        if is_marked {
            recovery.devices = self.isolate(pass, recovery, report);
            self.keep_rules(pass, &isolated);
        }
        if !is_marked || !recovery.devices.is_empty() {
            return marks::lift(self.draft, recovery);
        }
        // The operands tolerate only the taints that the settings name.
        for key in recovery.taints.extract_if(.., |key| !self.hooks.policy.uses_taint(key)) {
            self.draft.remove_taint(&key);
        }
        marks::set(self.draft, recovery, self.treatment());
    }

    /// Moves a recovery one step on, and gives nothing once the node has returned.
    fn tend(&mut self, pass: &mut Pass, mut recovery: Recovery, report: &mut Report) -> Option<Outcome> {
        let (stage, what) = match self.step(pass, &mut recovery) {
            Some(found) => found,
            None => {
                if self.health.believed().next().is_some() || recovery.done.is_some() {
                    self.announce(Turn::Well, "The node's GPUs are well".into());
                    self.log(Happening::Well, "", recovery.quarantine.is_none().then_some(&recovery));
                }
                self.health.faults.retain(|fault| !fault.is_believed());
                if recovery.quarantine.is_none() {
                    marks::lift(self.draft, &mut recovery);
                    self.health.recovery = None;
                    return None;
                }
                recovery.done = None;
                (Stage::Waiting, String::new())
            }
        };
        if let Stage::Parked(parking, why) = &stage
            && stage != recovery.stage
        {
            self.announce(Turn::Parked(*parking), format!("The node is parked: {why}"));
            self.log(Happening::Parked, why, None);
        }
        recovery.stage = stage;
        self.mark(pass, &mut recovery, report);
        let awaited = self.rehearse(pass, &mut recovery);
        let what = if let Stage::Attempt(_) = recovery.stage { awaited.unwrap_or_default() } else { what };
        let outcome = self.outcome(&recovery, what);
        self.health.recovery = Some(recovery);
        Some(outcome)
    }

    pub fn advance(mut self, pass: &mut Pass<'a>, queue: &mut Queue<'a>, census: Census, report: &mut Report) {
        self.is_tripped = census.is_too_many();
        // Whoever is on call may turn repairs off and on again during an alarm, so it is followed under any action.
        self.health.wave = if self.is_waiting() { waves::follow(pass, self.health.wave, census) } else { None };
        let outcome = self.health.recovery.clone().and_then(|recovery| self.tend(pass, recovery, report));
        let stage = self.health.recovery.as_ref().map(|recovery| &recovery.stage);
        let is_resetting = matches!(
            stage,
            Some(Stage::Attempt(Attempt { remedy: Remedy::Reset, progress: Progress::Working(_), .. }))
        );
        if let Some(reset) = self.hooks.reset.as_ref().filter(|_| !is_resetting) {
            (reset.resume)(self.draft);
        }
        let (evidence, replacement) = (self.health.evidence().map(shorten), self.hand_over(pass));
        marks::set_condition(self.draft, CONDITION, [self.now; 2], evidence.as_ref());
        self.store();
        // A suspect counts against `maxUnhealthy` by itself, so no other node may stand for it.
        pass.plan.singled_out.extend((!self.health.faults.is_empty()).then(|| self.draft.node.name.clone()));
        self.report_doubts(pass, report);
        let Some(mut outcome) = outcome else { return };
        if let Some(request) = outcome.request.take() {
            queue.request(self.draft, self.hooks.vendor, repair::CAUSE, request);
        }
        outcome.next.extend(replacement.map(|condition| format!("; {condition}=False asks for its replacement")));
        self.report(pass, outcome, evidence, report);
    }

    fn store(&mut self) {
        let remembered =
            self.hooks.policy.treatments().map(|found| found.most_attempts.1).fold(MONTH_SECONDS, i64::max);
        let health = &mut self.health;
        health.attempts.retain(|(time, _)| time.saturating_add(remembered) > self.now);
        if health.faults.is_empty() && health.recovery.is_none() && health.dismissals.is_empty() {
            (health.boot, health.rebooted) = Default::default();
        } else if !self.draft.node.boot_id.is_empty() {
            health.boot.clone_from(&self.draft.node.boot_id);
        }
        health.store(self.draft);
    }
}

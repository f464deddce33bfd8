//! What is done next about a node's faults: a reset, then reboots, and then nothing. The queue does the rest.

use super::case::Case;
use super::signals::Signal;
use super::{MONTH_SECONDS, faults, signals, waves};
use crate::api::{HealthAction, Remedy};
use crate::faults::outlasts_a_reboot;
use crate::model::keys::amd;
use crate::model::keys::health::FAULT;
use crate::model::keys::upgrade::SKIP;
use crate::operands::reboot;
use crate::plan::causes::repair;
use crate::plan::causes::shutdown::{SHUTDOWN_SECONDS, has_started};
use crate::plan::causes::trial::Suspect;
use crate::plan::disruption::{Change, Next, Step, tasks};
use crate::plan::jobs::eviction::{self, Workloads};
use crate::plan::jobs::{Clear, OnJobs};
use crate::plan::node::health::{
    Attempt, Fault, Health, Measure, Motive, Parking, Progress, Proof, Recovery, Stage, Standing,
};
use crate::plan::node::{Disruption, Phase, Timing};
use crate::plan::status::{rfc3339, shorten};
use crate::plan::{Pass, Purpose};
use crate::snapshot::OperandPod;

/// How long a node may take after a reboot to load its driver, and its detectors to see that.
const RECOVERY_SECONDS: i64 = 1200;
/// How long a reset may take, and the node after it.
const RESET_SECONDS: i64 = 600;

fn has_run_out(pass: &mut Pass, since: i64, seconds: i64) -> bool {
    pass.has_come(since.min(pass.now).saturating_add(seconds))
}

impl Case<'_, '_> {
    /// Takes in a reboot, whoever has caused it.
    pub(super) fn note_boot(&mut self, now: i64) {
        let (conditions, node) =
            (Vec::from_iter(self.hooks.rules_on(self.draft).map(|rule| &rule.condition)), self.draft.node);
        let (health, boot) = (&mut self.health, &node.boot_id);
        if health.boot.is_empty() || boot.is_empty() || health.boot == *boot {
            return;
        }
        health.rebooted = Some(now);
        for suspect in health.faults.extract_if(.., |fault| !fault.is_believed()) {
            let is_rule = conditions.contains(&&suspect.detector);
            let heartbeat = node.heartbeat(&suspect.detector);
            let is_from_this_boot =
                node.ready && node.ready_since > suspect.since && heartbeat >= Some(node.ready_since);
            health.outdated.extend((is_rule && !is_from_this_boot).then_some((suspect.detector, heartbeat)));
        }
        health
            .dismissals
            .retain(|found| found.detector != FAULT || found.kind.as_deref().is_some_and(outlasts_a_reboot));
        let needs_a_person = health.believed().any(|fault| fault.remedy == Remedy::Person);
        let Some(recovery) = &mut health.recovery else { return };
        recovery.proof = Proof::default();
        match recovery.stage {
            Stage::Parked(parking, _) if parking != Parking::Obstacle => return,
            Stage::Attempt(Attempt { motive: Motive::Repeating, .. }) => return,
            Stage::Attempt(Attempt { remedy: Remedy::Person, progress: Progress::Evicting, .. }) if needs_a_person => {
                return;
            }
            Stage::Attempt(Attempt { progress: Progress::Evicting | Progress::Working(_), .. }) => {
                health.attempts.last_mut().into_iter().for_each(|(_, measure)| *measure = Measure::Reboot);
            }
            _ => {}
        }
        (recovery.stage, recovery.done) = (Stage::Verifying(Some(now)), recovery.done.and(Some(Measure::Reboot)));
    }

    /// Takes the signs that an earlier boot has left out of the readings.
    pub(super) fn discount_the_outdated(&mut self) {
        let (node, readings) = (self.draft.node, &mut self.readings);
        self.health.outdated.retain(|(name, heartbeat)| {
            let mut is_left = false;
            for reading in
                readings.iter_mut().filter(|reading| reading.detector == name && node.heartbeat(name) == *heartbeat)
            {
                match &reading.signal {
                    Signal::Known(signs) if signs.is_empty() => continue,
                    Signal::Known(_) => reading.signal = signals::from_earlier_boot(name),
                    _ => {}
                }
                is_left = true;
            }
            is_left
        });
    }

    /// Whether the detector of each believed fault has said that it cannot tell, or has fallen silent.
    fn are_detectors_silent(&self) -> bool {
        let is_silent = |fault: &Fault| {
            let mut readings = self.readings.iter().filter(|reading| reading.detector == fault.detector);
            readings.any(|reading| matches!(reading.signal, Signal::Silent(_)))
        };
        !self.has_sign()
            && self.health.faults.iter().filter(|fault| fault.standing == Standing::Believed).all(is_silent)
    }

    /// The remedy for the gravest fault that has not begun to clear.
    pub(super) fn remedy_asked_for(&self) -> Option<Remedy> {
        self.gravest(|standing| standing == Standing::Believed).map(|fault| fault.remedy)
    }

    /// Whether all that still shows is faults which are not to be repaired.
    fn has_only_lesser_faults(&self) -> bool {
        let open = self.gravest(|standing| standing == Standing::Believed);
        open.is_some_and(|fault| self.treatment_of(fault).action != HealthAction::Repair)
    }

    /// Why the node is not repaired unless a person asks for it, if it is not. `has_begun` says that it has lost jobs.
    pub(super) fn restraint(&self, recovery: &Recovery, has_begun: bool) -> Option<String> {
        Some(match self.action() {
            _ if signals::has_other_repairer(self.draft.node, self.now) => "NVSentinel looks after it".into(),
            _ if let Some(Suspect::Changed(name)) = self.suspect_operand.filter(|_| !has_begun) => {
                format!(
                    "a change to DaemonSet {name} may be the cause or the cure; finish it or take it back, or run `kubectl gpu repair`"
                )
            }
            HealthAction::Report | HealthAction::Quarantine => "fix it, or run `kubectl gpu repair`".into(),
            HealthAction::Repair if recovery.done.is_none() && self.has_only_lesser_faults() => {
                "fix it, or run `kubectl gpu repair`".into()
            }
            HealthAction::Repair
                if let Some(Suspect::Restarted(name)) = self.suspect_operand.filter(|_| !has_begun) =>
            {
                format!("it waits a minute for the new pod of DaemonSet {name}, which may be the cure")
            }
            HealthAction::Repair if self.draft.is_true(SKIP) => format!("it waits for the label {SKIP} to be removed"),
            HealthAction::Repair if self.awaits_driver && !recovery.stage.is_under_way() => {
                "it waits for its next driver, which may be the cure".into()
            }
            HealthAction::Repair if has_begun => return None,
            HealthAction::Repair if self.is_tripped => "it waits until fewer nodes look sick".into(),
            HealthAction::Repair if let Some(wave) = self.health.wave => format!(
                "it looked sick together with {} nodes, which may have been a false alarm, so it waits until {}; or run `kubectl gpu repair`",
                wave.peak.saturating_sub(1),
                rfc3339(waves::end_of(wave))
            ),
            HealthAction::Repair if self.treatment().needs_approval && !recovery.is_approved => {
                format!("it waits for the label {}=true", amd::RESUME_REPAIR)
            }
            HealthAction::Repair => return None,
        })
    }

    /// Why no further attempt is made, if none is. `spared` of the attempts on record are left out.
    fn exhaustion(&self, spared: usize) -> Option<String> {
        let (most, seconds) = self.treatment().most_attempts;
        let limits = [
            (most, seconds, format!("{} hours", seconds / 3600)),
            (most.saturating_mul(2), MONTH_SECONDS, "30 days".into()),
        ];
        limits.into_iter().find_map(|(most, seconds, period)| {
            let recent = self.health.attempts.iter().filter(|(time, _)| time.saturating_add(seconds) > self.now);
            let count = recent.count().saturating_sub(spared);
            (count >= most).then(|| format!("it was drained, reset or rebooted {count} times in {period}"))
        })
    }

    /// Why the node cannot be rebooted, if it cannot.
    fn reboot_obstacle(&self) -> Option<String> {
        let node = self.draft.node;
        let invalid = || (self.hooks.reboot)(node).err().map(|invalid| invalid.to_string());
        reboot::obstacle(&node.os_image, &node.boot_id).map(String::from).or_else(invalid)
    }

    /// The stage of a node that is to have an attempt, or is having one that has not emptied it yet.
    pub(super) fn choose(&self, recovery: &Recovery, motive: Motive, progress: Progress) -> Stage {
        let is_exhausted = motive != Motive::Request && progress == Progress::Asked && self.exhaustion(0).is_some();
        let may_reset = recovery.done.is_none_or(|done| done == Measure::Eviction)
            && self.hooks.reset.as_ref().is_some_and(|reset| reset.is_allowed);
        // A node that is parked is emptied first, or its jobs would stay on a GPU that fails.
        let (motive, remedy) = match (motive, self.remedy_asked_for()) {
            _ if is_exhausted || motive == Motive::Repeating => (Motive::Repeating, Remedy::Person),
            (Motive::Fault | Motive::Retry, Some(Remedy::Person)) => (motive, Remedy::Person),
            (Motive::Fault, Some(Remedy::Reset | Remedy::ResetWhenIdle)) if may_reset => (motive, Remedy::Reset),
            _ => (motive, Remedy::Reboot),
        };
        match (remedy == Remedy::Reboot).then(|| self.reboot_obstacle()).flatten() {
            // A node is replaced only once it has been drained.
            Some(_) if self.hooks.policy.replacement.is_some() && motive != Motive::Request => {
                Stage::Attempt(Attempt { motive, remedy: Remedy::Person, progress })
            }
            Some(why) => Stage::Parked(
                Parking::Obstacle,
                format!("it cannot be rebooted, since {why}; reboot it by other means"),
            ),
            None => Stage::Attempt(Attempt { motive, remedy, progress }),
        }
    }

    /// The stage after an attempt that has not made the node well.
    pub(super) fn retry(&self, recovery: &Recovery, motive: Motive, why: String) -> Stage {
        match self.restraint(recovery, recovery.done.is_some()) {
            None => self.choose(recovery, motive, Progress::Asked),
            Some(_) if motive == Motive::Fault => Stage::Waiting,
            Some(_) => Stage::Parked(Parking::Obstacle, why),
        }
    }

    pub(super) fn park_for_a_person(&self, motive: Motive) -> Stage {
        match (motive, self.remedy_asked_for(), self.reboot_obstacle()) {
            (Motive::Repeating, ..) => {
                let why = self.exhaustion(1).unwrap_or_else(|| "it keeps falling sick".into());
                Stage::Parked(Parking::Repeating, why)
            }
            (_, remedy, Some(why)) if remedy != Some(Remedy::Person) => {
                Stage::Parked(Parking::Obstacle, format!("it is drained, and cannot be rebooted, since {why}"))
            }
            _ => Stage::Parked(Parking::Person, "it is drained, and its fault needs a technician".into()),
        }
    }

    /// Follows an attempt through the queue, and gives the stage that it has led to.
    pub(super) fn follow(&mut self, pass: &mut Pass, recovery: &mut Recovery, mut attempt: Attempt) -> Stage {
        let (node, vendor, motive) = (self.draft.node, self.hooks.vendor, attempt.motive);
        let state = self.draft.disruption(vendor).filter(|state| state.timing.is_repair());
        let phase = state.map_or(Phase::Idle, |state| state.phase);
        let pod = if attempt.remedy == Remedy::Reboot { self.reboot_pod(pass) } else { None };
        // The queue takes the pod back if another comes that may not be evicted.
        let is_reboot_held_up =
            pod.map_or(state.is_some_and(Disruption::is_held_up), |pod| pod.failing_pull().is_some());
        if phase.has_failed() {
            let why = state.and_then(|state| state.failure.as_deref()).unwrap_or("its repair has failed");
            return Stage::Parked(Parking::Obstacle, why.into());
        }
        let workloads = phase.is_in_progress().then(|| Workloads::of(pass, &node.name)).flatten();
        let jobs = workloads.map(|workloads| workloads.without_overdue(pass).using(vendor));
        let is_empty = matches!(phase, Phase::Work | Phase::Reboot) && jobs.as_ref().is_some_and(Vec::is_empty);
        let is_evicting = matches!(phase, Phase::Evict | Phase::Drain)
            && jobs.is_some_and(|jobs| jobs.iter().any(|job| job.usage.terminating));
        if attempt.progress == Progress::Asked && (is_empty || is_evicting) {
            attempt.progress = Progress::Evicting;
            if self.health.believed().next().is_some() {
                self.health.attempts.push((pass.now, Measure::Eviction));
            }
        }
        if is_empty {
            recovery.done.get_or_insert(Measure::Eviction);
        }
        let has_begun = attempt.progress != Progress::Asked || (recovery.done.is_some() && phase != Phase::Idle);
        let has_no_cause = matches!(motive, Motive::Fault | Motive::Repeating) && self.remedy_asked_for().is_none();
        let has_no_witness = motive != Motive::Request && !has_begun && self.are_detectors_silent();
        let is_unwanted = ((has_no_cause || has_no_witness) && recovery.done.is_none())
            || (motive != Motive::Request && self.restraint(recovery, has_begun).is_some());
        let is_called_off = is_unwanted && !self.is_shutting_down(pass);
        match (attempt.progress, attempt.remedy) {
            (Progress::Working(since), Remedy::Reset) => self.reset(pass, recovery, attempt, since),
            (Progress::Working(_), Remedy::Reboot) if is_called_off && self.draft.is_true(SKIP) => Stage::Waiting,
            (Progress::Working(_), Remedy::Reboot) if is_reboot_held_up => {
                Stage::Attempt(Attempt { progress: Progress::Evicting, ..attempt })
            }
            (Progress::Working(since), Remedy::Reboot) => {
                let seconds = self.treatment().reboot_seconds;
                if has_run_out(pass, since, seconds) {
                    let trouble =
                        pod.and_then(|pod| Some(format!("; pod {}: {}", pod.name, pod.trouble.as_ref()?.message)));
                    let why = format!("it has not rebooted in {} minutes{}", seconds / 60, trouble.unwrap_or_default());
                    return Stage::Parked(Parking::Obstacle, shorten(why));
                }
                Stage::Attempt(attempt)
            }
            (_, Remedy::Person) if is_empty => self.park_for_a_person(motive),
            (Progress::Evicting, _) if is_called_off && motive == Motive::Repeating => self.park_for_a_person(motive),
            // A fault that only a load brings out ends with the job, and would cost the next one too.
            (Progress::Evicting, Remedy::Person) if is_called_off && has_no_cause => {
                Stage::Parked(Parking::Person, "a job was evicted for a fault that needs a technician".into())
            }
            _ if is_called_off => Stage::Waiting,
            (_, Remedy::Reset) if is_empty => {
                Stage::Attempt(Attempt { progress: Progress::Working(pass.now), ..attempt })
            }
            // Other pods than jobs may hold a reboot up, so its time counts from its own pod.
            (_, Remedy::Reboot) if is_empty && pod.is_some() && !is_reboot_held_up => {
                Stage::Attempt(Attempt { progress: Progress::Working(pass.now), ..attempt })
            }
            (_, Remedy::Reboot) if is_empty => Stage::Attempt(attempt),
            _ => self.choose(recovery, motive, attempt.progress),
        }
    }

    /// Whether the node may be going down, so that a job which landed on it now would be lost.
    pub(super) fn is_shutting_down(&self, pass: &mut Pass) -> bool {
        let since = match self.health.recovery.as_ref().map(|recovery| &recovery.stage) {
            Some(Stage::Attempt(Attempt { remedy: Remedy::Reboot, progress, .. })) => match progress {
                Progress::Working(since) => *since,
                Progress::Asked | Progress::Evicting => pass.now,
            },
            _ => return false,
        };
        self.reboot_pod(pass).is_some_and(has_started) && !has_run_out(pass, since, SHUTDOWN_SECONDS)
    }

    fn reboot_pod<'p>(&self, pass: &Pass<'p>) -> Option<&'p OperandPod> {
        let pod = (self.hooks.reboot)(self.draft.node).ok()?;
        pass.snapshot.pods.get(&pod.key.name).filter(|live| !live.terminating)
    }

    fn reset(&mut self, pass: &mut Pass, recovery: &mut Recovery, attempt: Attempt, since: i64) -> Stage {
        let node = self.draft.node;
        let has_reset =
            self.hooks.reset.as_ref().ok_or_else(|| "its GPUs cannot be reset".to_owned()).and_then(|reset| {
                let is_free = self.draft.phase(self.hooks.vendor) == Phase::Work
                    && eviction::gpu_users(pass, &node.name, self.hooks.vendor).is_none()
                    && (reset.pause)(pass, self.draft);
                Ok(is_free && tasks::run_once(pass, (reset.pod)(&node.name, &recovery.run(&node.boot_id)))?)
            });
        let failure = match has_reset {
            Ok(true) => None,
            Ok(false) if !has_run_out(pass, since, RESET_SECONDS) => return Stage::Attempt(attempt),
            Ok(false) => Some(format!("the reset has not ended in {} minutes", RESET_SECONDS / 60)),
            Err(why) => Some(why),
        };
        (recovery.done, recovery.proof) = (Some(Measure::Reset), Proof::default());
        self.health.attempts.last_mut().into_iter().for_each(|(_, measure)| *measure = Measure::Reset);
        let Some(why) = failure else { return Stage::Verifying(Some(pass.now)) };
        self.draft.announce(true, "GPUResetFailed", shorten(format!("The node needs a reboot: {why}")));
        self.retry(recovery, Motive::Retry, why)
    }

    /// Names an operand on the node that cannot get its image. No repair cures that, and none can be judged meanwhile.
    pub(super) fn failing_pull(&self) -> Option<String> {
        self.draft.pods.iter().find_map(|pod| tasks::awaited_image(pod))
    }

    /// The stage of a node that was reset or rebooted at `since`, and still waits for `what`.
    pub(super) fn await_recovery(&self, pass: &mut Pass, recovery: &Recovery, since: i64, what: &str) -> Stage {
        let was_reset = recovery.done == Some(Measure::Reset);
        let is_beyond_reset =
            |fault: &Fault| fault.standing == Standing::Believed && faults::gravity(fault).0 > Remedy::Reset;
        if was_reset && self.health.faults.iter().any(is_beyond_reset) && self.has_sign() {
            return self.retry(recovery, Motive::Fault, String::new());
        }
        let cleared = self.health.faults.iter().filter_map(|fault| match fault.standing {
            Standing::Cleared(time) => Some(time),
            _ => None,
        });
        let is_open = self.remedy_asked_for().is_some();
        let start = if is_open { since } else { cleared.fold(since, i64::max) };
        // A fault that is clearing and a test have their own clocks.
        let is_clearing = self.health.faults.iter().any(|fault| matches!(fault.standing, Standing::Clearing(_)));
        if (!is_open && (is_clearing || recovery.proof.tested_since.is_some()))
            || !has_run_out(pass, start, if was_reset { RESET_SECONDS } else { RECOVERY_SECONDS })
        {
            return Stage::Verifying(Some(since));
        }
        let why = format!("after its repair it has waited too long for {what}");
        match recovery.done {
            _ if self.has_sign() => self.retry(recovery, Motive::Fault, why),
            None => Stage::Waiting,
            Some(_) if self.doubt().is_some() && !was_reset => Stage::Parked(Parking::Obstacle, why),
            Some(_) => self.retry(recovery, Motive::Retry, why),
        }
    }

    /// Tries the pod of a reset or a reboot out before a job is evicted for it, and gives what the node waits for meanwhile.
    pub(super) fn rehearse(&self, pass: &mut Pass, recovery: &mut Recovery) -> Option<String> {
        let node = self.draft.node;
        let pod = match (&recovery.stage, &self.hooks.reset) {
            (Stage::Attempt(Attempt { remedy: Remedy::Reboot, .. }), _) => Some((self.hooks.reboot)(node)),
            (Stage::Attempt(Attempt { remedy: Remedy::Reset, .. }), Some(reset)) => {
                Some((reset.pod)(&node.name, &recovery.run(&node.boot_id)))
            }
            _ => None,
        };
        let answer = match pod {
            // The result is kept, since the node may go back to waiting.
            Some(Ok(pod)) if self.draft.is_being_repaired() => {
                pass.plan.rehearsals.insert(pod.key);
                Ok(true)
            }
            Some(Ok(pod)) if pass.purpose == Purpose::Act => tasks::rehearse(pass, pod),
            // A command goes by what the operator has found.
            Some(Ok(_)) => recovery.refusal.clone().map_or(Ok(true), Err),
            Some(Err(_)) | None => Ok(true),
        };
        match answer {
            Ok(true) => {
                recovery.refusal = None;
                return None;
            }
            Ok(false) => {}
            Err(why) => recovery.refusal = Some(shorten(why)),
        }
        let why = recovery.refusal.as_ref().map(|why| format!(": {why}")).unwrap_or_default();
        Some(format!("the API server to admit the pod that repairs it{why}"))
    }

    /// What an attempt asks of the queue, and the words for that. `awaited` has to happen before the node is emptied.
    pub(super) fn request(&self, attempt: Attempt, awaited: Option<String>) -> (Next<'static>, String) {
        let (node, policy) = (self.draft.node, &self.hooks.policy);
        // The pod comes only once the record names the boot, or the reboot could go unnoticed.
        let stored = Health::of(node);
        let is_stored = stored.boot == node.boot_id
            && stored
                .recovery
                .is_some_and(|found| matches!(found.stage, Stage::Attempt(it) if it.remedy == attempt.remedy));
        let (step, clear, next) = match attempt.remedy {
            _ if self.draft.is_being_repaired() && !is_stored => {
                (Step::Hold("its next attempt".into()), Clear::Jobs, "tried again")
            }
            Remedy::Reset | Remedy::ResetWhenIdle => {
                (Step::await_only("the reset"), Clear::Jobs, "drained for a reset of its GPUs")
            }
            Remedy::Reboot => (Step::Reboot((self.hooks.reboot)(node)), Clear::AllPods, "drained and rebooted"),
            Remedy::Person => {
                let clear = if policy.replacement.is_some() { Clear::AllPods } else { Clear::Jobs };
                (Step::await_only("a technician"), clear, "drained for a technician")
            }
        };
        let lets_jobs_end = attempt.motive != Motive::Request && self.remedy_asked_for() == Some(Remedy::ResetWhenIdle);
        let obstacle = match () {
            () if self.draft.is_being_repaired() => None,
            () if self.draft.is_true(SKIP) => Some(format!("the label {SKIP} to be removed")),
            () if (self.hooks.is_changing)(self.draft) => Some("its MIG change to end".into()),
            () => awaited,
        };
        let change = Change {
            step,
            clear,
            timing: if self.health.believed().next().is_some() { Timing::Urgent } else { Timing::Requested },
            on_jobs: if lets_jobs_end { OnJobs::Await } else { OnJobs::Evict },
            grace: policy.grace,
            may_hang_jobs: self.remedy_asked_for().is_some_and(|remedy| remedy != Remedy::ResetWhenIdle)
                && (attempt.motive != Motive::Request || self.has_sign()),
            obstacle,
            ..repair::change()
        };
        let has_begun = self.draft.is_being_repaired() && !(lets_jobs_end && attempt.progress == Progress::Asked);
        (change.into(), format!("it is {} {next}", if has_begun { "being" } else { "to be" }))
    }
}

//! One node's way from its first sign of a fault to its return.

use serde_json::json;

use super::policy::Treatment;
use super::record::{Attempt, Illness, Record};
use super::signals::{self, Signal};
use super::{COMPONENT, Ward};
use crate::api::{HealthAction, Remedy, SickNode};
use crate::model::keys::health::{CONDITION, WORD};
use crate::model::keys::{self, amd};
use crate::plan::Pass;
use crate::plan::disruption::{FOR_REPAIR, Queue, Repair};
use crate::plan::draft::Draft;
use crate::plan::status::{Place, Reason, Report, rfc3339, shorten};

/// How long a node may take after its reboot to load its driver, and its detector to see that.
const RECOVERY_SECONDS: i64 = 1200;
const REQUESTED: &str = "Requested";

#[derive(Clone, Debug)]
enum State {
    Reported,
    Quarantined,
    Repairing,
    Verifying,
    Parked,
}

pub struct Case<'c, 'a> {
    ward: &'c Ward<'c>,
    draft: &'c mut Draft<'a>,
    record: Record,
    signal: Signal<'c>,
}

fn lift_marks(draft: &mut Draft, illness: &mut Illness) {
    illness.taints.drain(..).for_each(|key| draft.remove_taint(&key));
    illness.labels.drain(..).for_each(|key| draft.set_label(&key, None));
}

/// A taint or a label that is there already is someone else's, and stays theirs.
fn set_marks(draft: &mut Draft, illness: &mut Illness, treatment: &Treatment) {
    for taint in &treatment.taints {
        if draft.taints().iter().all(|other| other.key != taint.key) {
            draft.add_taint(taint.clone());
            illness.taints.extend((!illness.taints.contains(&taint.key)).then(|| taint.key.clone()));
        }
    }
    for (key, value) in &treatment.labels {
        if draft.label(key).is_none() {
            draft.set_label(key, Some(value));
            illness.labels.extend((!illness.labels.contains(key)).then(|| key.clone()));
        }
    }
}

impl<'c, 'a> Case<'c, 'a> {
    /// Takes in what the node shows and what a person has said. Gives nothing for a node with no history and no sign.
    pub fn open(
        pass: &mut Pass,
        ward: &'c Ward,
        draft: &'c mut Draft<'a>,
        record: Record,
        signal: Signal<'c>,
    ) -> Option<Self> {
        let has_word = draft.annotation(WORD).is_some()
            || [amd::RESUME_REPAIR, amd::ABORT_REPAIR].iter().any(|key| draft.is_true(key));
        let is_marked = draft.node.conditions.get(CONDITION) == Some("False");
        if record == Record::default() && !matches!(signal, Signal::Fault(_)) && !has_word && !is_marked {
            return None;
        }
        let mut case = Self { ward, draft, record, signal };
        case.obey(pass.now);
        case.diagnose(pass);
        Some(case)
    }

    pub fn is_sick(&self) -> bool {
        self.record.illness.as_ref().is_some_and(|illness| illness.is_confirmed)
    }

    fn treatment(&self) -> &'c Treatment {
        let (policy, name) = (&self.ward.policy, self.record.illness.as_ref().map(|illness| &illness.fault));
        match &self.signal {
            Signal::Fault(fault) => fault.treatment,
            _ => policy
                .rules
                .iter()
                .find(|rule| Some(&rule.condition) == name)
                .map_or(&policy.treatment, |rule| &rule.treatment),
        }
    }

    pub fn action(&self) -> HealthAction {
        if signals::has_other_repairer(self.draft.node) { HealthAction::Report } else { self.treatment().action }
    }

    fn obey(&mut self, now: i64) {
        let (word, draft) = (self.draft.annotation(WORD).map(String::from), &mut *self.draft);
        let [resumes, aborts] =
            [amd::RESUME_REPAIR, amd::ABORT_REPAIR].map(|key| draft.is_true(key) && self.record.illness.is_some());
        if word.as_deref() == Some("release") {
            self.record.illness.iter_mut().for_each(|illness| lift_marks(draft, illness));
            let dismissed = if let Signal::Fault(fault) = &self.signal { Some(fault.name.into()) } else { None };
            self.record = Record { dismissed, ..Record::default() };
            draft.announce(false, "GPUReleased", "A person has returned the node to service".into());
        } else if word.as_deref() == Some("repair") || resumes {
            let requested = || Illness {
                fault: REQUESTED.into(),
                evidence: "a person has asked for a repair".into(),
                since: now,
                ..Illness::default()
            };
            let illness = self.record.illness.get_or_insert_with(requested);
            (illness.is_confirmed, illness.is_requested, illness.parked) = (true, true, None);
            (self.record.reboots, self.record.dismissed) = (Vec::new(), None);
        } else if let Some(illness) = self.record.illness.as_mut().filter(|_| aborts) {
            illness.parked = Some("a person has aborted its repair".into());
        }
        draft.set_annotation(WORD, None);
        [amd::RESUME_REPAIR, amd::ABORT_REPAIR].into_iter().for_each(|key| draft.set_label(key, None));
    }

    fn diagnose(&mut self, pass: &mut Pass) {
        let fault = match &self.signal {
            Signal::Fault(fault) if self.record.dismissed.as_deref() == Some(fault.name) => {
                return self.signal = Signal::Clear;
            }
            Signal::Fault(fault) => fault,
            signal => {
                self.record.dismissed.take_if(|_| matches!(signal, Signal::Clear));
                return drop(self.record.illness.take_if(|illness| !illness.is_confirmed));
            }
        };
        self.record.illness.take_if(|illness| !illness.is_confirmed && illness.fault != fault.name);
        let illness = self.record.illness.get_or_insert_with(|| Illness { since: pass.now, ..Illness::default() });
        (illness.fault, illness.evidence, illness.since) =
            (fault.name.into(), shorten(fault.evidence.clone()), illness.since.min(pass.now));
        illness.expected = fault.expected.clone().or(illness.expected.take());
        illness.old_validator = None;
        if !illness.is_confirmed && pass.has_come(illness.since.saturating_add(fault.seconds)) {
            illness.is_confirmed = true;
            self.draft.announce(true, "GPUUnhealthy", format!("The node's GPUs are sick: {}", illness.evidence));
        }
    }

    /// What the node has still to show. Its validator is restarted once the fault has cleared.
    fn unproven(&mut self, pass: &mut Pass, illness: &mut Illness) -> Option<String> {
        match &self.signal {
            Signal::Fault(_) => return Some("the fault to clear".into()),
            Signal::Unknown(what) => return Some(what.clone()),
            Signal::Clear => {}
        }
        let was_treated = !illness.taints.is_empty() || illness.attempt.is_some();
        let validator = (self.ward.validator)(self.draft).filter(|_| was_treated)?;
        let Some(pod) = self.draft.pod_of(validator) else {
            illness.old_validator.get_or_insert_default();
            return Some("a validator pod to be created".into());
        };
        // The record comes first, or a crash in between would restart the next pod too.
        match &illness.old_validator {
            None => illness.old_validator = Some(pod.uid.clone()),
            Some(old) if *old == pod.uid && !pod.terminating => {
                _ = pass.delete_pod(pod, "it is older than its node's repair")
            }
            Some(old) if *old != pod.uid && pod.ready && !pod.terminating => return None,
            Some(_) => {}
        }
        Some("a new validator pod to pass".into())
    }

    /// Follows an attempt until the node has rebooted, and ends one that has failed.
    fn follow(&mut self, pass: &mut Pass, illness: &mut Illness) {
        let (treatment, spelling, now) = (self.treatment(), self.ward.spelling, pass.now);
        let Some(attempt) = &mut illness.attempt else { return };
        let phase =
            Some(spelling.read(self.draft)).filter(|_| self.draft.annotation(keys::ADMITTED_FOR) == Some(FOR_REPAIR));
        if attempt.rebooted_at.is_none() && self.draft.node.boot_id != attempt.boot {
            (attempt.rebooted_at, illness.is_requested, illness.old_validator) = (Some(now), false, None);
            self.record.reboots.push(now);
        }
        if phase.is_some_and(|phase| phase.is_in_progress() && !phase.precedes_work()) {
            attempt.emptied_at.get_or_insert(now);
        }
        let mut has_run_out = |since: Option<i64>, seconds: i64| {
            since.is_some_and(|since| pass.has_come(since.min(now).saturating_add(seconds)))
        };
        if phase.is_some_and(|phase| phase.has_failed()) {
            illness.parked =
                Some(self.draft.annotation(spelling.keys().failure).unwrap_or("its repair has failed").into());
        } else if attempt.rebooted_at.is_some() {
            match &self.signal {
                _ if !has_run_out(attempt.rebooted_at, RECOVERY_SECONDS) => {}
                Signal::Unknown(what) => {
                    illness.parked = Some(format!("after its reboot it has waited too long for {what}"))
                }
                _ => illness.attempt = None,
            }
        } else if attempt.emptied_at.is_some() && treatment.remedy == Remedy::Person && !illness.is_requested {
            illness.parked = Some("it is empty, and its fault needs a person".into());
        } else if has_run_out(attempt.emptied_at, treatment.reboot_seconds) {
            illness.parked = Some(format!("it has not rebooted in {} minutes", treatment.reboot_seconds / 60));
        }
    }

    /// Says what the queue is to do with the node, what state that leaves it in, and what comes next.
    fn treat(
        &mut self,
        pass: &mut Pass,
        illness: &mut Illness,
        unproven: String,
        is_tripped: bool,
    ) -> (Repair, State, String) {
        let (treatment, action, node) = (self.treatment(), self.action(), self.draft.node);
        let is_started = self.draft.annotation(keys::ADMITTED_FOR) == Some(FOR_REPAIR);
        let has_fault = matches!(self.signal, Signal::Fault(_));
        match action {
            HealthAction::Report => lift_marks(self.draft, illness),
            _ if is_tripped && illness.taints.is_empty() && !illness.is_requested => {}
            _ => set_marks(self.draft, illness, treatment),
        }
        let resting = if illness.taints.is_empty() { State::Reported } else { State::Quarantined };
        if let Some(Attempt { rebooted_at: Some(_), .. }) =
            illness.attempt.as_ref().filter(|_| illness.parked.is_none() && !illness.is_requested)
        {
            return (Repair::Verify(unproven.clone()), State::Verifying, format!("it waits for {unproven}"));
        }
        // A node in the queue is followed through a reboot, in which nothing is known of it.
        let is_due = has_fault || (is_started && (illness.attempt.is_none() || !matches!(self.signal, Signal::Clear)));
        let idle = match action {
            _ if illness.is_requested => None,
            _ if !is_due => Some(format!("it waits for {unproven}")),
            _ if signals::has_other_repairer(node) => Some("NVSentinel looks after it".into()),
            HealthAction::Report | HealthAction::Quarantine => Some("mend it, or say `kubectl gpu repair`".into()),
            _ if is_tripped && !is_started => Some("it waits until fewer nodes look sick".into()),
            _ if treatment.needs_approval && !is_started => {
                Some(format!("it waits for the label {}=true", amd::RESUME_REPAIR))
            }
            HealthAction::Repair => None,
        };
        let idle = idle.or_else(|| {
            (!is_started && (self.ward.is_changing)(self.draft)).then(|| "it waits for its MIG change to end".into())
        });
        let (most, seconds) = treatment.most_reboots;
        let recent = self.record.reboots.iter().filter(|time| time.saturating_add(seconds) > pass.now).count();
        if idle.is_none() && illness.parked.is_none() {
            let has_no_id =
                node.boot_id.is_empty().then(|| "it reports no boot ID, so a reboot could not be seen".into());
            illness.parked = has_no_id.or_else(|| {
                (recent >= most).then(|| format!("it was rebooted {recent} times in {} hours", seconds / 3600))
            });
        }
        if let Some(why) = illness.parked.clone() {
            (illness.attempt, illness.is_requested) = (None, false);
            return (Repair::Release, State::Parked, why);
        }
        if let Some(next) = idle {
            illness.attempt = None;
            return (Repair::Release, if has_fault { resting } else { State::Verifying }, next);
        }
        illness.attempt.take_if(|attempt| attempt.rebooted_at.is_some());
        let attempt =
            illness.attempt.get_or_insert_with(|| Attempt { boot: node.boot_id.clone(), ..Attempt::default() });
        // The pod comes only once the record names the boot, or the reboot could go unnoticed.
        let is_stored = Record::of(self.draft)
            .illness
            .and_then(|stored| stored.attempt)
            .is_some_and(|stored| stored.boot == attempt.boot);
        if is_started && !is_stored {
            return (Repair::Verify("its next reboot".into()), State::Repairing, "it is rebooted again".into());
        }
        let reboots = treatment.remedy != Remedy::Person || illness.is_requested;
        let reboot = reboots.then(|| Box::new((self.ward.reboot)(node)));
        let next = if reboots {
            "it is emptied and rebooted, within the budget"
        } else {
            "it is emptied for a person, within the budget"
        };
        (Repair::Empty { reboot, grace: self.ward.policy.grace }, State::Repairing, next.into())
    }

    pub fn advance(mut self, pass: &mut Pass<'a>, queue: &mut Queue<'a>, is_tripped: bool, report: &mut Report) {
        let (mut repair, mut sick) = (Repair::Release, None);
        if let Some(mut illness) = self.record.illness.clone().filter(|illness| illness.is_confirmed) {
            let was_parked = illness.parked.is_some();
            self.follow(pass, &mut illness);
            let is_awaited = illness.is_requested
                || illness
                    .attempt
                    .as_ref()
                    .is_some_and(|attempt| attempt.emptied_at.is_some() && attempt.rebooted_at.is_none());
            let unproven = if is_awaited { Some("its reboot".into()) } else { self.unproven(pass, &mut illness) };
            if let Some(unproven) = unproven {
                let (state, next);
                (repair, state, next) = self.treat(pass, &mut illness, unproven, is_tripped);
                if illness.parked.is_some() && !was_parked {
                    self.draft.announce(true, "GPUParked", shorten(format!("The node is given up: {next}")));
                }
                let reboots = self.record.reboots.len().try_into().unwrap_or(i32::MAX);
                sick = Some(SickNode {
                    name: self.draft.node.name.clone(),
                    state: format!("{state:?}"),
                    evidence: illness.evidence.clone(),
                    reboots,
                    next,
                });
                self.record.illness = Some(illness);
            } else {
                lift_marks(self.draft, &mut illness);
                self.record.illness = None;
                self.draft.announce(false, "GPUHealthy", "The node's GPUs are well again".into());
            }
        }
        let (now, longest) = (pass.now, self.ward.policy.rules.iter().map(|rule| rule.treatment.most_reboots.1).max());
        let remembered = longest.unwrap_or_default().max(self.ward.policy.treatment.most_reboots.1);
        self.record.reboots.retain(|time| time.saturating_add(remembered) > now);
        self.record.store(self.draft);
        let is_parked = self.record.illness.as_ref().is_some_and(|illness| illness.parked.is_some());
        queue.repair(self.draft, self.ward.spelling.vendor(), repair, is_parked);
        self.set_condition(now, sick.as_ref());
        if let Some(node) = sick {
            let reason = if is_parked { Reason::NodeParked } else { Reason::GPUUnhealthy };
            report.block(reason, Place::node(COMPONENT, &node.name), || format!("{}; {}", node.evidence, node.next));
            report.sick_nodes.push(node);
        }
    }

    /// A node that has never been sick has no condition.
    fn set_condition(&mut self, now: i64, sick: Option<&SickNode>) {
        if (self.draft.node.conditions.get(CONDITION) == Some("False")) != sick.is_some() {
            let (status, reason) = if sick.is_some() { ("False", "Fault") } else { ("True", "Recovered") };
            self.draft.set_condition(json!({
                "type": CONDITION, "status": status, "reason": reason, "message": sick.map_or("", |node| &node.evidence),
                "lastTransitionTime": rfc3339(now), "lastHeartbeatTime": rfc3339(now),
            }));
        }
    }
}

//! One node's illness: how it begins and ends, what a person says of it, and how it is shown.

use serde_json::json;

use super::policy::Treatment;
use super::repair::{State, lift_marks};
use super::signals::{self, Signal};
use super::{COMPONENT, Hooks};
use crate::api::{HealthAction, Remedy, SickNode};
use crate::model::keys::amd;
use crate::model::keys::health::{CONDITION, RECORD, WORD};
use crate::plan::Pass;
use crate::plan::causes::repair;
use crate::plan::disruption::Next;
use crate::plan::jobs::eviction::Workloads;
use crate::plan::node::illness::{Health, Illness, MISSING_GPUS, REQUESTED};
use crate::plan::node::{Draft, count};
use crate::plan::queue::Queue;
use crate::plan::status::{Place, Reason, Report, rfc3339, shorten};

const ABORTED: &str = "a person has aborted its repair";

pub struct Case<'c, 'a> {
    pub(super) hooks: &'c Hooks<'c>,
    pub(super) draft: &'c mut Draft<'a>,
    pub(super) record: Health,
    pub(super) signal: Signal<'c>,
}

/// The turns of an illness that get an Event.
#[derive(Clone, Copy)]
enum Turn {
    Sick,
    Parked,
    Well,
}

impl<'c, 'a> Case<'c, 'a> {
    /// Takes in what the node shows and what a person has said. Gives nothing for a node with no history and no sign.
    pub fn open(
        pass: &mut Pass,
        hooks: &'c Hooks,
        draft: &'c mut Draft<'a>,
        record: Health,
        signal: Signal<'c>,
    ) -> Option<Self> {
        let has_history = [RECORD, WORD].iter().any(|key| draft.annotation(key).is_some())
            || [amd::RESUME_REPAIR, amd::ABORT_REPAIR].iter().any(|key| draft.is_true(key))
            || draft.node.conditions.get(CONDITION) == Some("False");
        if !has_history && !matches!(signal, Signal::Fault(_)) {
            return None;
        }
        let mut case = Self { hooks, draft, record, signal };
        case.obey(pass.now);
        case.diagnose(pass);
        Some(case)
    }

    pub fn is_sick(&self) -> bool {
        self.record.fault().is_some()
    }

    pub(super) fn treatment(&self) -> &'c Treatment {
        let (policy, name) = (&self.hooks.policy, self.record.illness.as_ref().map(|illness| &illness.fault));
        let rule = policy.rules.iter().find(|rule| Some(&rule.condition) == name);
        rule.map_or(&policy.treatment, |rule| &rule.treatment)
    }

    pub fn action(&self) -> HealthAction {
        if signals::has_other_repairer(self.draft.node) { HealthAction::Report } else { self.treatment().action }
    }

    fn obey(&mut self, now: i64) {
        let (treatment, word) = (self.treatment(), self.draft.annotation(WORD).map(String::from));
        let draft = &mut *self.draft;
        let [resumes, aborts] =
            [amd::RESUME_REPAIR, amd::ABORT_REPAIR].map(|key| draft.is_true(key) && self.record.illness.is_some());
        if word.as_deref() == Some("release") {
            self.record.illness.iter_mut().for_each(|illness| lift_marks(draft, illness));
            (self.record.illness, self.record.reboots, self.record.resets) = Default::default();
            count::forget(draft, self.hooks.vendor);
            draft.announce(false, "GPUReleased", "A person has returned the node to service".into());
        } else if let Some(illness) =
            self.record.illness.as_mut().filter(|illness| {
                resumes && treatment.needs_approval && !illness.is_approved && illness.parked.is_none()
            })
        {
            illness.is_approved = true;
        } else if let Some(illness) = self.record.illness.as_mut().filter(|_| resumes && treatment.skips_reboot) {
            (illness.parked, illness.has_failed_test, illness.since) = (None, false, now);
            illness.forget_proofs();
        } else if word.as_deref() == Some("repair") || resumes {
            let requested = || Illness {
                fault: REQUESTED.into(),
                evidence: "a person has asked for a repair".into(),
                since: now,
                ..Illness::default()
            };
            let illness = self.record.illness.get_or_insert_with(requested);
            (illness.is_confirmed, illness.is_requested, illness.parked) = (true, true, None);
            (self.record.reboots, self.record.resets, self.record.dismissed) = Default::default();
        } else if let Some(illness) = self.record.illness.as_mut().filter(|_| aborts) {
            illness.parked = Some(ABORTED.into());
        }
        draft.set_annotation(WORD, None);
        [amd::RESUME_REPAIR, amd::ABORT_REPAIR].into_iter().for_each(|key| draft.set_label(key, None));
    }

    fn diagnose(&mut self, pass: &mut Pass) {
        let Signal::Fault(fault) = &self.signal else {
            return drop(self.record.illness.take_if(|illness| !illness.is_confirmed));
        };
        // Each kind of shortage has its own time to last.
        let is_other = |illness: &Illness| {
            illness.fault != fault.name || (fault.name == MISSING_GPUS && illness.evidence != fault.evidence)
        };
        self.record.illness.take_if(|illness| !illness.is_confirmed && is_other(illness));
        let illness = self.record.illness.get_or_insert_with(|| Illness { since: pass.now, ..Illness::default() });
        // The detector that has named the illness decides its treatment, and has to clear it.
        if !(illness.is_confirmed && fault.is_symptom()) {
            (illness.fault, illness.remedy) = (fault.name.into(), fault.remedy);
        }
        illness.evidence = shorten(fault.evidence.clone());
        illness.since = illness.since.min(pass.now);
        illness.forget_proofs();
        if !illness.is_confirmed && pass.has_come(illness.since.saturating_add(fault.seconds)) {
            illness.is_confirmed = true;
            let illness = illness.clone();
            self.announce(Turn::Sick, &illness, format!("The node's GPUs are sick: {}", illness.evidence));
        }
    }

    fn announce(&mut self, turn: Turn, illness: &Illness, note: String) {
        let warning = !matches!(turn, Turn::Well);
        let Some([required, test_failed]) = &self.treatment().notifications else {
            let reason = match turn {
                Turn::Sick => "GPUUnhealthy",
                Turn::Parked => "GPUParked",
                Turn::Well => "GPUHealthy",
            };
            return self.draft.announce(warning, reason, shorten(note));
        };
        let (name, own_text) = match turn {
            Turn::Parked if illness.has_failed_test => ("amd-gpu-remediation-failed", test_failed.as_str()),
            Turn::Parked if illness.remedy != Remedy::Person => ("amd-gpu-remediation-failed", ""),
            Turn::Sick | Turn::Parked => ("amd-gpu-remediation-required", required.as_str()),
            Turn::Well => ("amd-gpu-remediation-succeeded", ""),
        };
        let note = if own_text.is_empty() { note } else { format!("{own_text} {note}") };
        self.draft.announce_as(Some(name), warning, "AMDGPUUnhealthy", shorten(note));
    }

    /// Moves an illness one step on, and returns nothing once it is over.
    fn tend(
        &mut self,
        pass: &mut Pass,
        illness: &mut Illness,
        is_tripped: bool,
    ) -> Option<(Option<Next<'static>>, State, String)> {
        let former = illness.parked.clone();
        self.follow(pass, illness);
        let Some(unproven) = self.unproven(pass, illness) else {
            lift_marks(self.draft, illness);
            self.announce(Turn::Well, illness, "The node's GPUs are well again".into());
            return None;
        };
        let (repair, state, next) = self.treat(pass, illness, unproven, is_tripped);
        if illness.parked.is_some() && illness.parked != former {
            self.announce(Turn::Parked, illness, format!("The node is given up: {next}"));
        }
        Some((repair, state, next))
    }

    pub fn advance(mut self, pass: &mut Pass<'a>, queue: &mut Queue<'a>, is_tripped: bool, report: &mut Report) {
        let mut tended = None;
        if let Some(mut illness) = self.record.illness.clone().filter(|illness| illness.is_confirmed) {
            tended = self.tend(pass, &mut illness, is_tripped);
            self.record.illness = tended.is_some().then_some(illness);
        }
        let (now, policy) = (pass.now, &self.hooks.policy);
        let treatments = policy.rules.iter().map(|rule| &rule.treatment).chain([&policy.treatment]);
        let remembered = treatments.map(|treatment| treatment.most_attempts.1).max().unwrap_or_default();
        for times in [&mut self.record.reboots, &mut self.record.resets] {
            times.retain(|time| time.saturating_add(remembered) > now);
        }
        let illness = self.record.illness.as_ref();
        let attempt = illness.and_then(|illness| illness.attempt.as_ref());
        let is_resetting = attempt.is_some_and(|attempt| attempt.is_reset && attempt.is_under_way());
        self.hooks.reset.iter().filter(|_| !is_resetting).for_each(|reset| (reset.resume)(self.draft));

        let is_parked = illness.is_some_and(|illness| illness.parked.is_some());
        let count = |times: &[i64]| times.len().try_into().unwrap_or(i32::MAX);
        let mut sick = tended.as_ref().zip(illness).map(|((_, state, next), illness)| SickNode {
            name: self.draft.node.name.clone(),
            state: format!("{state:?}"),
            evidence: illness.evidence.clone(),
            resets: count(&self.record.resets),
            reboots: count(&self.record.reboots),
            next: next.clone(),
        });
        set_condition(self.draft, CONDITION, now, sick.as_ref().map(|node| &node.evidence));
        if let Some((condition, node)) = self.hand_over(pass).zip(sick.as_mut()) {
            node.next += &format!("; {condition}=False asks for its replacement");
        }
        self.record.store(self.draft);
        if let Some((Some(next), ..)) = tended {
            queue.request(self.draft, self.hooks.vendor, repair::CAUSE, next);
        }
        if let Some(node) = sick {
            let reason = if is_parked { Reason::NodeParked } else { Reason::GPUUnhealthy };
            report.block(reason, Place::node(COMPONENT, &node.name), || format!("{}; {}", node.evidence, node.next));
            report.sick_nodes.push(node);
        }
    }

    /// Gives the condition with which the node asks to be replaced, if it does. Karpenter ends such a node by force, so
    /// it must have been drained, and be tainted still.
    fn hand_over(&mut self, pass: &mut Pass) -> Option<String> {
        let (node, illness) = (self.draft.node, self.record.illness.as_ref());
        let given_up = illness
            .filter(|illness| illness.parked.as_ref().is_some_and(|why| why != ABORTED) && !illness.taints.is_empty());
        let (evidence, wanted) =
            given_up.map(|illness| illness.evidence.clone()).zip(self.hooks.policy.replacement.as_ref()).unzip();
        if self.record.replacement.is_none() {
            let is_drained = |pods: Workloads| pods.is_drained(self.hooks.vendor);
            self.record.replacement =
                wanted.filter(|_| Workloads::of(pass, &node.name).is_some_and(is_drained)).cloned();
        }
        let condition = self.record.replacement.clone()?;
        let evidence = evidence.filter(|_| wanted == Some(&condition));
        set_condition(self.draft, &condition, pass.now, evidence.as_ref());
        self.record.replacement.take_if(|_| evidence.is_none() && node.conditions.get(&condition) != Some("False"));
        evidence.map(|_| condition)
    }
}

/// Sets a condition that is `False` while there is evidence. A node that has never had any has no such condition.
fn set_condition(draft: &mut Draft, name: &str, now: i64, evidence: Option<&String>) {
    if (draft.node.conditions.get(name) == Some("False")) != evidence.is_some() {
        let (status, reason) = if evidence.is_some() { ("False", "Fault") } else { ("True", "Recovered") };
        draft.set_condition(json!({
            "type": name, "status": status, "reason": reason, "message": evidence.map_or("", String::as_str),
            "lastTransitionTime": rfc3339(now), "lastHeartbeatTime": rfc3339(now),
        }));
    }
}

/// Leaves nothing of an illness on a node that is no longer looked after.
pub fn discharge(draft: &mut Draft, now: i64) {
    Health::of(draft.node).illness.iter_mut().for_each(|illness| lift_marks(draft, illness));
    Health::default().store(draft);
    set_condition(draft, CONDITION, now, None);
}

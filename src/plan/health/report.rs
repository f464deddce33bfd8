//! What users are told of a case: its Events, and its entries in the status.

use super::COMPONENT;
use super::case::Case;
use super::signals::{Reading, Signal};
use crate::api::{HealthAction, Remedy, SickNode};
use crate::model::history::{Entry, Happening};
use crate::model::keys::amd::RESUME_REPAIR;
use crate::plan::causes::repair;
use crate::plan::disruption::Next;
use crate::plan::node::health::{Parking, Recovery, Stage};
use crate::plan::status::{Place, Reason, Report, shorten};
use crate::plan::{Pass, Purpose};

/// The turns of a case that get an Event.
#[derive(Clone, Copy)]
pub enum Turn {
    Sick,
    Parked(Parking),
    Well,
}

/// The values of `SickNode::state`.
#[derive(Clone, Copy, Debug)]
enum State {
    Reported,
    Quarantined,
    Repairing,
    Verifying,
    Parked,
}

/// Where a plan leaves a node that has not returned.
pub struct Outcome {
    pub request: Option<Next<'static>>,
    state: State,
    pub next: String,
}

impl Case<'_, '_> {
    /// Tells the history. A node that returns has been out for as long as `recovery` had a taint on it.
    pub(super) fn log(&mut self, what: Happening, detail: &str, recovery: Option<&Recovery>) {
        let since = recovery.filter(|recovery| !recovery.taints.is_empty()).map_or(self.now, |recovery| recovery.since);
        let entry = self.draft.entry(self.now, self.hooks.vendor, what, "fault", detail);
        self.draft.log(Entry { seconds: self.now.saturating_sub(since).max(0), ..entry });
    }

    pub(super) fn announce(&mut self, turn: Turn, note: String) {
        let (warning, treatment) = (!matches!(turn, Turn::Well), self.treatment());
        let Some([required, test_failed]) = &treatment.notifications else {
            let reason = match turn {
                Turn::Sick => "GPUUnhealthy",
                Turn::Parked(_) => "GPUParked",
                Turn::Well => "GPUHealthy",
            };
            return self.draft.announce(warning, reason, shorten(note));
        };
        let (name, own_text) = match turn {
            Turn::Parked(Parking::FailedTest) => ("amd-gpu-remediation-failed", test_failed.as_str()),
            Turn::Parked(_) if treatment.remedy != Remedy::Person => ("amd-gpu-remediation-failed", ""),
            Turn::Sick | Turn::Parked(_) => ("amd-gpu-remediation-required", required.as_str()),
            Turn::Well => ("amd-gpu-remediation-succeeded", ""),
        };
        let note = if own_text.is_empty() { note } else { format!("{own_text} {note}") };
        self.draft.announce_as(Some(name), warning, "AMDGPUUnhealthy", shorten(note));
    }

    pub(super) fn outcome(&self, recovery: &Recovery, what: String) -> Outcome {
        let waits = format!("it waits for {what}");
        let at_rest = if recovery.taints.is_empty() { State::Reported } else { State::Quarantined };
        let (request, state, next) = match &recovery.stage {
            Stage::Attempt(attempt) => {
                let (request, next) = self.request(*attempt, (!what.is_empty()).then_some(what));
                (Some(request), State::Repairing, next)
            }
            Stage::Parked(parking, why) if self.needs_release(*parking) => {
                let is_evidence = self.health.believed().any(|fault| fault.evidence.contains(why));
                let why = if is_evidence { "its repair has not helped" } else { why };
                (None, State::Parked, format!("{why}; run `kubectl gpu release` once it is fit for work"))
            }
            Stage::Parked(Parking::Person | Parking::Aborted, why) => {
                let next = format!(
                    "it returns once its fault has cleared, and the label {RESUME_REPAIR}=true resumes its repair"
                );
                (None, State::Parked, format!("{why}; {next}"))
            }
            Stage::Parked(_, why) => (None, State::Parked, why.clone()),
            Stage::Verifying(_) if recovery.done.is_some() => (Some(repair::verify(what)), State::Verifying, waits),
            _ if let [device, ..] = &recovery.devices[..] => {
                let next =
                    format!("only the GPU of its device {device} takes no jobs; fix it, or run `kubectl gpu repair`");
                (None, State::Quarantined, next)
            }
            _ if self.has_sign() => (None, at_rest, self.restraint(recovery, false).unwrap_or(waits)),
            // With `Report` a new pod of an operand does not tolerate the taint, so waiting for one would be in vain.
            _ if what.is_empty() || (recovery.quarantine.is_some() && self.action() == HealthAction::Report) => {
                (None, at_rest, "it waits for `kubectl gpu release`".into())
            }
            _ if recovery.quarantine.is_some() => (None, at_rest, format!("{waits}, and for `kubectl gpu release`")),
            // The detector cannot tell, so nothing speaks for the node's return.
            _ if recovery.done.is_none() && self.remedy_asked_for().is_some() => (None, at_rest, waits),
            _ => (None, State::Verifying, waits),
        };
        Outcome { request, state, next }
    }

    pub(super) fn report(&self, pass: &mut Pass, outcome: Outcome, evidence: Option<String>, report: &mut Report) {
        let (node, Outcome { state, next, .. }) = (self.draft.node, outcome);
        let reason = match state {
            State::Parked => Reason::NodeParked,
            _ if evidence.is_some() => Reason::GPUUnhealthy,
            _ => Reason::RepairRequested,
        };
        // A person's request is no fault, and raises no alert.
        pass.plan.figures.sick_nodes.extend(evidence.is_some().then(|| (node.name.clone(), format!("{state:?}"))));
        let evidence = evidence.unwrap_or_else(|| "no fault is known".into());
        report.block(reason, Place::node(COMPONENT, &node.name), || format!("{evidence}; {next}"));
        let [resets, reboots] = self.health.resets_and_reboots();
        let (name, state) = (node.name.clone(), format!("{state:?}"));
        report.sick_nodes.push(SickNode { name, state, evidence, resets, reboots, next });
    }

    /// Says what is not known of the node, so that nobody takes it for well.
    pub(super) fn report_doubts(&self, pass: &Pass, report: &mut Report) {
        let silent = self.readings.iter().filter(|found| matches!(found.signal, Signal::Silent(_)));
        let silences = silent.filter_map(Reading::doubt).map(|what| format!("it waits for {what}"));
        // A suspect would cost a status write for each restart of a plugin, so only a command lists it.
        let suspects = self.health.faults.iter().filter(|fault| !fault.is_believed() && pass.purpose != Purpose::Act);
        let doubts: Vec<_> =
            silences.chain(suspects.map(|fault| format!("{}, which has yet to last", fault.evidence))).collect();
        if !doubts.is_empty() {
            report.leave_unchecked(&self.draft.node.name, &doubts.join("; "));
        }
    }
}

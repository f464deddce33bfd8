//! Whether a node's GPUs work. The canary, the blame, the startup taint and the release all ask this.

use super::count::{self, RESTART_SECONDS, Shortage, Supply};
use super::health::{Fault, Health, MISSING_GPUS};
use super::{Baseline, Disruption, Draft};
use crate::snapshot::{OperandPod, Vendor};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Working,
    /// `missing` counts the devices that the node should offer and does not.
    Sick {
        missing: u32,
        evidence: String,
    },
    /// No fault is known, but a person keeps jobs off the node, so it proves nothing and is no change's doing.
    Quarantined,
    /// What has to happen before anything is known.
    Unknown(&'static str),
}

impl Verdict {
    pub fn of(draft: &Draft, vendor: Vendor) -> Self {
        let health = Health::of(draft.node);
        let is_dismissed = |short: &Shortage| health.dismissals.iter().any(|found| found.kind == Some(short.kind()));
        match (draft.supply(vendor), health.evidence()) {
            _ if !draft.node.ready => Self::Unknown("the node to be ready"),
            (Supply::Short(short), _) if !is_dismissed(short) || short.usable == 0 => {
                Self::Sick { missing: short.missing(), evidence: short.evidence() }
            }
            (Supply::Unknown, _) => Self::Unknown("its plugin or DRA driver to offer the GPUs"),
            _ if health.is_only_quarantined() => Self::Quarantined,
            (_, Some(evidence)) => Self::Sick { missing: 0, evidence },
            (_, None) => Self::Working,
        }
    }

    /// Whether the node has worked until a moment ago, and only waits for operands that are starting again.
    pub fn is_restarting(draft: &Draft, vendor: Vendor, now: i64) -> bool {
        let is_recent = |pod: &OperandPod| now.saturating_sub(pod.since.max(pod.created.as_second())) < RESTART_SECONDS;
        let pods = || draft.pods.iter().copied().filter(|pod| pod.task.is_none());
        let is_starting = |pod: &OperandPod| is_recent(pod) && pod.trouble.is_none() && pod.driver.is_none();
        draft.node.ready
            && count::remembered(draft.node, vendor).is_some()
            && !matches!(draft.supply(vendor), Supply::Short(short) if short.usable > 0)
            && Health::of(draft.node).evidence().is_none()
            && pods().any(is_recent)
            && pods().all(|pod| pod.ready || is_starting(pod))
    }

    /// What a node waits for, if it is worse now than before its disruption.
    pub fn shortfall(draft: &Draft, state: &Disruption, now: i64) -> Option<String> {
        let vendor = state.vendor;
        // The count and the faults show what a node has lost even if its operands did not work before.
        let has_lost_more = || {
            let health = Health::of(draft.node);
            let is_older = |fault: &Fault| fault.detector == MISSING_GPUS && fault.since < state.started;
            let is_short = matches!(draft.supply(vendor), Supply::Short(_));
            let has_new_fault = health.believed().any(|fault| fault.since > state.started);
            has_new_fault
                || ((is_short || Self::is_restarting(draft, vendor, now)) && !health.faults.iter().any(is_older))
        };
        match (Self::of(draft, vendor), state.before) {
            (Self::Working | Self::Quarantined, _) | (_, Baseline::Down) => None,
            (_, Baseline::Sick(u32::MAX)) if !has_lost_more() => None,
            (Self::Sick { missing, .. }, Baseline::Sick(earlier)) if missing <= earlier && earlier != u32::MAX => None,
            (Self::Sick { evidence, .. }, _) => Some(format!("its GPUs to work: {evidence}")),
            (Self::Unknown(what), _) => Some(what.into()),
        }
    }
}

impl Baseline {
    /// How a node stands that works. A fault that is suspected already is not the doing of its change, if it lasts.
    pub fn of_working(draft: &Draft) -> Self {
        if Health::of(draft.node).has_suspect() { Self::Sick(0) } else { Self::Working }
    }
}

//! What a node must show before it returns.

use super::case::Case;
use crate::api::HealthAction;
use crate::plan::Pass;
use crate::plan::disruption::tasks;
use crate::plan::jobs::eviction;
use crate::plan::node::health::{Proof, Recovery, Standing};

pub enum Shortfall {
    /// What the node has still to show.
    Awaits(String),
    /// What keeps its test from running. That says nothing of its GPUs, so it is waited for without a limit.
    HeldUp(String),
    FailedTest(String),
}

impl Case<'_, '_> {
    pub(super) fn shortfall(&self, pass: &mut Pass, recovery: &mut Recovery) -> Option<Shortfall> {
        // A test that has begun is seen through, though its load may silence a detector.
        if recovery.proof.tested_since.is_some()
            && !self.has_sign()
            && let Some(shortfall) = self.untested(pass, recovery)
        {
            return Some(shortfall);
        }
        let standings = || self.health.faults.iter().map(|fault| fault.standing);
        let what = if self.has_sign() {
            recovery.proof = Proof::default();
            Some("the fault to clear".into())
        } else if standings().any(|standing| matches!(standing, Standing::Clearing(_))) {
            Some("the fault to stay clear".into())
        } else {
            self.doubt().or_else(|| self.unvalidated(pass, recovery))
        };
        what.map(Shortfall::Awaits).or_else(|| self.untested(pass, recovery))
    }

    /// Restarts the validator, whose old pod proves nothing.
    fn unvalidated(&self, pass: &mut Pass, recovery: &mut Recovery) -> Option<String> {
        let is_only_quarantined = recovery.quarantine.is_some() && self.health.believed().next().is_none();
        let was_treated = (!recovery.taints.is_empty() && !is_only_quarantined) || recovery.done.is_some();
        let validator = (self.hooks.validator)(self.draft).filter(|_| was_treated)?;
        let (pod, old) = (self.draft.operand_pod(validator), &mut recovery.proof.old_validator);
        // Operands that do not tolerate the taint could not come back.
        if self.hooks.policy.treatment.action == HealthAction::Report && !recovery.taints.is_empty() {
            return pod.is_some_and(|pod| !pod.ready).then(|| "its validator pod to pass".into());
        }
        let Some(pod) = pod else {
            old.get_or_insert_default();
            return Some("a validator pod to be created".into());
        };
        // The record comes first, or a crash in between would restart the next pod too.
        match old {
            None => *old = Some(pod.uid.clone()),
            Some(old) if *old == pod.uid && !pod.terminating => {
                _ = pass.delete_pod(pod, "it is older than its node's repair")
            }
            Some(old) if *old != pod.uid && pod.ready && !pod.terminating => return None,
            Some(_) => {}
        }
        Some("a new validator pod to pass".into())
    }

    /// Keeps the pod of a failed test, since its log says why.
    pub(super) fn keep_test_pod(&self, pass: &mut Pass, recovery: &Recovery) {
        let (node, test) = (self.draft.node, self.treatment().test.as_ref());
        let pod = test.and_then(|test| (self.hooks.test)(&node.name, &recovery.run(&node.boot_id), &test.case).ok());
        pass.tasks.extend(pod.map(|pod| pod.key.name));
    }

    /// Runs the test of a node that was emptied.
    fn untested(&self, pass: &mut Pass, recovery: &mut Recovery) -> Option<Shortfall> {
        let is_due = recovery.done.is_some() && (self.hooks.can_be_tested)(self.draft);
        let (test, node) = (self.treatment().test.as_ref().filter(|_| is_due)?, self.draft.node);
        // The test loads every GPU, and would take a job's memory.
        if let Some(jobs) = eviction::gpu_users(pass, &node.name, self.hooks.vendor)
            && recovery.proof.tested_since.is_none()
        {
            return Some(Shortfall::Awaits(jobs));
        }
        let pod = (self.hooks.test)(&node.name, &recovery.run(&node.boot_id), &test.case);
        let (obstacle, result) = (tasks::obstacle(pass, &pod), tasks::run_once(pass, pod));
        if let Some(what) = obstacle {
            recovery.proof.tested_since = None;
            return Some(Shortfall::HeldUp(what));
        }
        let since = pass.now.min(*recovery.proof.tested_since.get_or_insert(pass.now));
        Some(match result {
            Ok(true) => return None,
            Ok(false) if !pass.has_come(since.saturating_add(test.seconds)) => {
                Shortfall::Awaits("its test to pass".into())
            }
            Ok(false) => Shortfall::FailedTest(format!("its test has not ended in {} minutes", test.seconds / 60)),
            Err(why) => Shortfall::FailedTest(format!("its test has not passed: {why}")),
        })
    }
}

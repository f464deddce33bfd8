//! What a node must show before it returns.

use super::case::Case;
use super::signals::Signal;
use crate::plan::Pass;
use crate::plan::disruption::tasks;
use crate::plan::jobs::eviction;
use crate::plan::node::illness::{Attempt, Illness};

impl Case<'_, '_> {
    /// What the node has still to show, if anything.
    pub(super) fn unproven(&mut self, pass: &mut Pass, illness: &mut Illness) -> Option<String> {
        if illness.is_requested || illness.owes_attempt || illness.attempt.as_ref().is_some_and(Attempt::is_under_way) {
            return Some("its repair".into());
        }
        // A test that has begun is seen through, though its load may silence a detector.
        if illness.tested_since.is_some()
            && let Some(what) = self.untested(pass, illness)
        {
            return Some(what);
        }
        match &self.signal {
            Signal::Fault(_) => Some("the fault to clear".into()),
            Signal::Unknown(what) => Some(what.clone()),
            Signal::Clear => self.unvalidated(pass, illness).or_else(|| self.untested(pass, illness)),
        }
    }

    /// Restarts the validator, whose old pod proves nothing.
    fn unvalidated(&mut self, pass: &mut Pass, illness: &mut Illness) -> Option<String> {
        let was_treated = !illness.taints.is_empty() || illness.attempt.is_some();
        let validator = (self.hooks.validator)(self.draft).filter(|_| was_treated)?;
        let Some(pod) = self.draft.operand_pod(validator) else {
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

    /// Runs the test of a node that was emptied. After a reset a failure leads to a reboot, and otherwise to a person.
    fn untested(&mut self, pass: &mut Pass, illness: &mut Illness) -> Option<String> {
        let is_due = illness.was_emptied && (self.hooks.can_be_tested)(self.draft);
        let (test, node) = (self.treatment().test.as_ref().filter(|_| is_due)?, self.draft.node);
        let pod = (self.hooks.test)(&node.name, &illness.run(&node.boot_id), &test.case);
        if illness.has_failed_test {
            // The failed pod stays, since its log says why.
            pass.tasks.extend(pod.map(|pod| pod.key.name));
            return Some("a person, since its test has failed".into());
        }
        // The test loads every GPU, and would take a job's memory.
        if let Some(jobs) = eviction::gpu_users(pass, &node.name, self.hooks.vendor)
            && illness.tested_since.is_none()
        {
            return Some(jobs);
        }
        let since = pass.now.min(*illness.tested_since.get_or_insert(pass.now));
        let why = match tasks::run_once(pass, pod) {
            Ok(true) => return None,
            Ok(false) if !pass.has_come(since.saturating_add(test.seconds)) => return Some("its test to pass".into()),
            Ok(false) => format!("its test has not ended in {} minutes", test.seconds / 60),
            Err(why) => format!("its test has not passed: {why}"),
        };
        if illness.attempt.take_if(|attempt| attempt.is_reset).is_some() {
            illness.owes_attempt = true;
        } else {
            (illness.has_failed_test, illness.parked) = (true, Some(why));
        }
        Some("a test to pass".into())
    }
}

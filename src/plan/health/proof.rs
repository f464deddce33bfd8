//! What a node must show before it returns.

use super::case::Case;
use super::signals::EMPTY_RESOURCE;
use crate::api::{HealthAction, Occasion};
use crate::model::{Taint, taints};
use crate::plan::Pass;
use crate::plan::jobs::eviction;
use crate::plan::node::exam::{Exam, Failure};
use crate::plan::node::health::{Proof, Recovery, Standing};

pub enum Shortfall {
    /// What the node has still to show.
    Awaits(String),
    /// Its test, which has its own time, or a pod that cannot run. That says nothing of the GPUs, and is waited for.
    HeldUp(String),
    FailedTest(String),
}

impl Case<'_, '_> {
    pub(super) fn shortfall(&mut self, pass: &mut Pass, recovery: &mut Recovery) -> Option<Shortfall> {
        let exam = Exam::of(self.draft);
        let since = recovery.proof.tested_since.or(self.health.rebooted).filter(|_| recovery.done.is_some());
        let is_new = |(name, time, failure): &(&str, i64, &Failure)| {
            since.is_some_and(|since| *time >= since)
                && failure.boot == self.draft.node.boot_id
                && !exam.owed.contains(*name)
        };
        if let Some((name, _, failure)) = exam.failures().find(is_new) {
            return Some(Shortfall::FailedTest(format!("its test {name} has not passed: {}", failure.why)));
        }
        // A test that has begun is seen through, though its load may silence a detector.
        if let Some(what) = exam.awaited().filter(|_| exam.sitting.is_some() && !self.has_sign()) {
            return Some(Shortfall::HeldUp(what));
        }
        let standings = || self.health.faults.iter().map(|fault| fault.standing);
        let what = if self.has_sign() {
            recovery.proof = Proof::default();
            Some("the fault to clear".into())
        } else if standings().any(|standing| matches!(standing, Standing::Clearing(_))) {
            Some("the fault to stay clear".into())
        } else {
            self.doubt()
        };
        what.map(Shortfall::Awaits)
            .or_else(|| self.unvalidated(pass, recovery))
            .or_else(|| self.untested(pass, recovery, exam))
            .or_else(|| self.suspicion(recovery))
    }

    /// A job that landed on an empty node now would be evicted once the fault is believed. Its own time bounds this wait.
    fn suspicion(&self, recovery: &Recovery) -> Option<Shortfall> {
        recovery.done?;
        let suspect =
            self.health.faults.iter().find(|fault| !fault.is_believed() && fault.detector != EMPTY_RESOURCE)?;
        Some(Shortfall::HeldUp(format!("this to clear or to last: {}", suspect.evidence)))
    }

    /// Restarts the validator, whose old pod proves nothing.
    fn unvalidated(&self, pass: &mut Pass, recovery: &mut Recovery) -> Option<Shortfall> {
        let is_only_quarantined = recovery.quarantine.is_some() && self.health.believed().next().is_none();
        let was_tainted = !recovery.taints.is_empty() || !recovery.devices.is_empty();
        let was_treated = (was_tainted && !is_only_quarantined) || recovery.done.is_some();
        let validator = (self.hooks.validator)(self.draft).filter(|_| was_treated)?;
        let (pod, old) = (self.draft.operand_pod(validator), &mut recovery.proof.old_validator);
        // Operands that do not tolerate the taint could not come back.
        if self.hooks.policy.treatment.action == HealthAction::Report && !recovery.taints.is_empty() {
            return pod.is_some_and(|pod| !pod.ready).then(|| Shortfall::Awaits("its validator pod to pass".into()));
        }
        let Some(pod) = pod else {
            old.get_or_insert_default();
            let is_foreign = |taint: &&Taint| {
                taint.effect != "PreferNoSchedule"
                    && !recovery.taints.contains(&taint.key)
                    && !taint.key.starts_with("node.kubernetes.io/")
            };
            return Some(match self.draft.taints().iter().find(is_foreign) {
                Some(taint) => Shortfall::HeldUp(format!(
                    "a validator pod to be created, which the taint {} may keep off",
                    taints::spell(taint)
                )),
                None => Shortfall::Awaits("a validator pod to be created".into()),
            });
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
        Some(Shortfall::Awaits("a new validator pod to pass".into()))
    }

    /// The tests that follow a repair, apart from those that the node has passed since it rebooted.
    fn tests_after_repair(&self, recovery: &Recovery, exam: &Exam) -> Vec<String> {
        let since = self
            .health
            .rebooted
            .map(|time| time.saturating_add(1))
            .into_iter()
            .chain(recovery.proof.tested_since)
            .min();
        let is_settled = |name: &String| {
            let grade = exam.grades.get(name).filter(|grade| grade.failure.is_none());
            exam.owed.contains(name) || grade.zip(since).is_some_and(|(grade, since)| grade.time >= since)
        };
        let of_policy = self.hooks.policy.tests.iter().filter(|test| test.when.contains(&Occasion::Repair));
        let names = of_policy.chain(&self.treatment().test).map(|test| test.name.clone());
        names.filter(|name| !is_settled(name)).collect()
    }

    fn untested(&mut self, pass: &mut Pass, recovery: &mut Recovery, mut exam: Exam) -> Option<Shortfall> {
        let due = match recovery.done {
            Some(_) => self.tests_after_repair(recovery, &exam),
            // The node may have been quarantined for any test whose result was lost with the record.
            None if recovery.is_restored => {
                let names = self.hooks.policy.tests.iter().map(|test| test.name.clone());
                names.filter(|name| !exam.grades.contains_key(name) && !exam.owed.contains(name)).collect()
            }
            None => return None,
        };
        if !due.is_empty() {
            // A test loads every GPU, and would take a job's memory.
            if let Some(jobs) = eviction::gpu_users(pass, &self.draft.node.name, self.hooks.vendor) {
                return Some(Shortfall::Awaits(jobs));
            }
            exam.owed.extend(due);
            exam.store(self.draft);
        }
        if !exam.owed.is_empty() {
            recovery.proof.tested_since.get_or_insert(pass.now);
        }
        exam.awaited().map(Shortfall::HeldUp)
    }
}

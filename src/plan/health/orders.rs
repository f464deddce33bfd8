//! What a person says of a node: with `kubectl gpu repair`, `quarantine` and `release`, or with AMD's labels.

use super::case::Case;
use super::{faults, marks, signals};
use crate::api::Remedy;
use crate::model::history::Happening;
use crate::model::keys::amd;
use crate::model::keys::health::{QUARANTINE, WORD};
use crate::plan::Pass;
use crate::plan::node::count::Supply;
use crate::plan::node::health::{
    Attempt, Dismissal, MISSING_GPUS, Motive, Parking, Progress, Proof, Recovery, Stage, Standing,
};
use crate::plan::node::{Draft, Phase, count};
use crate::plan::status::shorten;
use crate::snapshot::Vendor;

impl Case<'_, '_> {
    /// Dismisses the faults on record, which are those that the person was shown.
    fn release(&mut self) {
        let (evidence, recovery) = (self.health.evidence().unwrap_or_default(), self.health.recovery.clone());
        self.log(Happening::Released, &evidence, recovery.as_ref());
        let health = &mut self.health;
        // Where a node has only suspects, it is those that the person means.
        let has_only_suspects = health.believed().next().is_none();
        let shown = health
            .faults
            .extract_if(.., |fault| fault.is_believed() || (has_only_suspects && !faults::is_symptom(fault)));
        let shown = shown.filter(|fault| !matches!(fault.standing, Standing::Cleared(_)));
        health.dismissals.extend(shown.map(|fault| Dismissal::new(&fault.detector, Some(fault.kind), fault.remedy)));
        // The queue judges a node that is taking a change, so what it lacks is not among its faults.
        if let Supply::Short(short) = self.draft.supply(self.hooks.vendor)
            && matches!(self.draft.phase(self.hooks.vendor), Phase::Verify | Phase::Failed(_))
            && short.usable > 0
        {
            health.dismissals.push(Dismissal::new(MISSING_GPUS, Some(short.kind()), Remedy::Reboot));
        }
        marks::lift(self.draft, &mut health.recovery.take().unwrap_or_default());
        health.attempts.clear();
        // The count starts afresh from what the node offers, so that must be what the person was shown.
        let is_offering = |draft: &Draft, vendor| draft.node.ready && draft.offers(vendor);
        if health.accepts_missing_gpus()
            && faults::is_all_dismissed(health, &self.readings, MISSING_GPUS)
            && is_offering(self.draft, self.hooks.vendor)
        {
            count::forget(self.draft, self.hooks.vendor);
        }
        // NVIDIA's resource looks after a node with both vendors' GPUs.
        if self.hooks.vendor == Vendor::Nvidia && is_offering(self.draft, Vendor::Amd) {
            count::forget(self.draft, Vendor::Amd);
        }
        self.draft.announce(false, "GPUReleased", "A person has returned the node to service".into());
    }

    /// AMD's plugin withdraws what the exporter accuses, up to a minute later and anew after each restart. That is the
    /// same fault, so it is dismissed with the accusation.
    pub(super) fn dismiss_the_withdrawn(&mut self) {
        let Supply::Short(short) = self.draft.supply(Vendor::Amd) else { return };
        let missing = if self.hooks.vendor == Vendor::Amd { MISSING_GPUS } else { signals::MISSING_AMD_GPUS };
        let accused = signals::accused(self.draft.node);
        let is_dismissed = |detector, kind: &str| {
            self.health.dismissals.iter().any(|found| found.detector == detector && found.kind.as_deref() == Some(kind))
        };
        if is_dismissed(signals::EXPORTER, &signals::accusation(&accused))
            && u32::try_from(accused.len()) == Ok(short.missing())
            && !is_dismissed(missing, &short.kind())
        {
            self.health.dismissals.push(Dismissal::new(missing, Some(short.kind()), Remedy::Reboot));
        }
    }

    fn request_repair(&mut self, now: i64) {
        let recovery = self.health.recovery.get_or_insert_with(|| Recovery::new(now));
        let progress = match recovery.stage {
            // A reboot that is under way will do.
            Stage::Attempt(Attempt { remedy: Remedy::Reboot, progress, .. }) => progress,
            _ => Progress::Asked,
        };
        recovery.stage = Stage::Attempt(Attempt { motive: Motive::Request, remedy: Remedy::Reboot, progress });
        recovery.awaits_person = false;
        self.health.attempts.clear();
    }

    /// AMD's label first approves a repair. After that it asks for a reboot, or for another test where the workflow
    /// has no reboot.
    fn resume(&mut self, now: i64) {
        let treatment = self.treatment();
        let Some(recovery) = &mut self.health.recovery else { return };
        if treatment.needs_approval && !recovery.is_approved && !matches!(recovery.stage, Stage::Parked(..)) {
            recovery.is_approved = true;
        } else if treatment.skips_reboot {
            (recovery.stage, recovery.since, recovery.proof) = (Stage::Waiting, now, Proof::default());
        } else {
            self.request_repair(now);
        }
    }

    pub(super) fn obey(&mut self, pass: &mut Pass) {
        let (now, word) = (pass.now, self.draft.annotation(WORD).unwrap_or_default().to_owned());
        if (word == "release" || self.draft.is_true(amd::ABORT_REPAIR)) && self.is_shutting_down(pass) {
            // The request stays on the node, and is obeyed once that has rebooted or has had the time to.
            return;
        }
        if word == "release" {
            self.release();
        } else if word == "repair" {
            self.tell_jobs(
                pass,
                &format!("A person has asked for the job's node {} to be repaired", self.draft.node.name),
            );
            self.request_repair(now);
        } else if let Some(reason) = word.strip_prefix(QUARANTINE) {
            let reason = shorten(reason.trim().into());
            self.draft.announce(false, "GPUQuarantined", format!("A person has quarantined the node: {reason}"));
            self.log(Happening::Quarantined, &reason, None);
            self.tell_jobs(
                pass,
                &format!("A person has quarantined the job's node {}: {reason}", self.draft.node.name),
            );
            self.health.recovery.get_or_insert_with(|| Recovery::new(now)).quarantine = Some(reason);
        } else if self.draft.is_true(amd::RESUME_REPAIR) {
            self.resume(now);
        } else if let Some(recovery) = self.health.recovery.as_mut().filter(|_| self.draft.is_true(amd::ABORT_REPAIR)) {
            recovery.stage = Stage::Parked(Parking::Aborted, "an admin has aborted its repair".into());
        }
        self.draft.set_annotation(WORD, None);
        [amd::RESUME_REPAIR, amd::ABORT_REPAIR].into_iter().for_each(|key| self.draft.set_label(key, None));
    }
}

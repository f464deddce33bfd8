//! The state machine of one AMD node's upgrade: taint, evict, move the version label, reboot if asked, lift the taint.

use super::member::{Goal, Member, Phase};
use super::workers::Workers;
use crate::model::keys::amd::*;
use crate::model::{Kind, Taint, taints};
use crate::plan::Pass;
use crate::plan::disruption::eviction::{self, Cleared, LISTING, Workloads};
use crate::plan::disruption::{Rules, events};
use crate::plan::status::shorten;
use crate::snapshot::OperandPod;

const LONGEST_UPGRADE: i64 = 2 * 3600;

pub struct Machine<'r> {
    pub rules: &'r Rules<'r>,
    pub reboots: bool,
    /// That of the DeviceConfig.
    pub uid: &'r str,
}

fn taint() -> Taint {
    Taint { key: UPGRADE_TAINT.into(), value: "true".into(), effect: "NoSchedule".into(), time_added: None }
}

pub fn start(member: &mut Member) {
    forget(member);
    member.draft.add_taint(taint());
    member.draft.since(STARTED, member.now);
    member.enter(Phase::Started);
    events::started(member.draft);
}

fn forget(member: &mut Member) {
    member.draft.set_label(RETRY, None);
    [STARTED, EVICTING_SINCE, FAILURE].into_iter().for_each(|key| member.draft.set_annotation(key, None));
}

fn finish(member: &mut Member) {
    forget(member);
    member.draft.set_annotation(BOOT, None);
    member.draft.remove_taint(UPGRADE_TAINT);
    match member.goal {
        Goal::Remove => member.draft.set_annotation(STATE, None),
        _ => member.enter(Phase::Complete),
    }
    events::done(member.draft);
}

fn fail(member: &mut Member, phase: Phase, why: String) {
    let why = shorten(why);
    member.enter(phase);
    member.draft.set_annotation(FAILURE, Some(&why));
    events::failed(member.draft, &why);
}

fn owes_reboot(member: &Member) -> bool {
    member.draft.annotation(BOOT) == Some(&member.draft.node.boot_id)
}

impl Machine<'_> {
    /// Moves a node one step, and says whether it wants a slot in the budget.
    pub fn step(&self, pass: &mut Pass, workers: &mut Workers, member: &mut Member) -> bool {
        let is_outdated = member.is_outdated();
        match member.phase() {
            None | Some(Phase::Complete) => return is_outdated && member.is_automatic,
            Some(_) if is_outdated && !member.is_automatic => finish(member),
            Some(Phase::DrainFailed | Phase::RebootFailed | Phase::TimedOut) => return self.recover(pass, member),
            // Nothing is evicted or reloaded on a node that is open to new pods.
            Some(_) if !member.draft.node.taints.contains(&taint()) => member.draft.add_taint(taint()),
            Some(Phase::Started) if is_outdated => self.replace_driver(pass, member),
            Some(Phase::Rebooting) if owes_reboot(member) => self.reboot(pass, workers, member),
            Some(_) if !member.draft.node.ready => member.waiting_for = "the node to be ready".into(),
            Some(Phase::Started | Phase::Rebooting) => member.enter(Phase::InProgress),
            // The node is still empty, so a change that came meanwhile costs least now.
            Some(Phase::InProgress) if is_outdated => start(member),
            Some(Phase::InProgress) => match member.unsettled() {
                Some(what) => member.waiting_for = what,
                None if owes_reboot(member) && self.reboots => member.enter(Phase::Rebooting),
                None => finish(member),
            },
        }
        if !member.waiting_for.is_empty() && pass.timed_out(member.draft, STARTED, LONGEST_UPGRADE) {
            let phase = if member.phase() == Some(Phase::Rebooting) { Phase::RebootFailed } else { Phase::TimedOut };
            fail(member, phase, format!("after two hours it still waits for {}", member.waiting_for));
        }
        false
    }

    /// Says whether the node's GPU pods have gone.
    fn clear_gpus(&self, pass: &mut Pass, member: &mut Member) -> bool {
        let workloads = Workloads::of(pass, &member.draft.node.name);
        match workloads.map(|pods| eviction::clear_gpus(pass, self.rules, &pods, member.draft, EVICTING_SINCE)) {
            Some(Cleared::Yes) => return true,
            Some(Cleared::NotYet(what)) => member.waiting_for = what,
            Some(Cleared::Failed(why)) => fail(member, Phase::DrainFailed, why),
            None => member.waiting_for = LISTING.into(),
        }
        false
    }

    /// A node that failed may have been opened to jobs since its driver was replaced.
    fn reboot(&self, pass: &mut Pass, workers: &mut Workers, member: &mut Member) {
        if self.clear_gpus(pass, member) {
            match workers.reboot(pass, member) {
                Ok(what) => member.waiting_for = what,
                Err(why) => fail(member, Phase::RebootFailed, why),
            }
        }
    }

    /// The only place that takes a working driver from a node.
    fn replace_driver(&self, pass: &mut Pass, member: &mut Member) {
        if !member.goal_is_live() {
            return member.waiting_for = "the Module to be up to date".into();
        }
        if !self.clear_gpus(pass, member) {
            return;
        }
        // They hold the driver open. They go last, since the DRA driver must outlive the pods with claims.
        let operands: Vec<_> = member.draft.pods.iter().filter(|pod| self.is_kept_off(pass, pod)).collect();
        for pod in operands.iter().filter(|pod| !pod.terminating) {
            pass.delete_pod(pod, "its node's driver is being replaced");
        }
        if let Some(pod) = operands.first() {
            return member.waiting_for = format!("pod {} to stop", pod.name);
        }
        member.assign();
        let boot = member.draft.node.boot_id.as_str();
        let reboots = self.reboots && matches!(member.goal, Goal::Load(..)) && !boot.is_empty();
        member.draft.set_annotation(BOOT, reboots.then_some(boot));
        member.draft.set_annotation(EVICTING_SINCE, None);
        member.enter(Phase::InProgress);
    }

    /// Whether a pod is one of our operands, and would not come straight back.
    fn is_kept_off(&self, pass: &Pass, pod: &OperandPod) -> bool {
        pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(|daemon_set| {
            daemon_set.owners.iter().any(|owner| owner.uid == self.uid)
                && !taints::is_tolerated(&taint(), &daemon_set.tolerations())
        })
    }

    /// A failed node goes on by itself once its driver works, or once there is a new one to try and nothing in its way.
    fn recover(&self, pass: &mut Pass, member: &mut Member) -> bool {
        let retry = format!("the label {RETRY}=upgrade-required");
        if member.draft.label(RETRY) == Some("upgrade-required") {
            return true;
        }
        let (is_outdated, must_reboot) = (member.is_outdated(), owes_reboot(member) && self.reboots);
        let lacks_only_a_reboot =
            must_reboot && member.unsettled().is_none() && member.phase() != Some(Phase::RebootFailed);
        if !is_outdated && !lacks_only_a_reboot {
            match member.unsettled() {
                Some(what) => member.waiting_for = what,
                None if must_reboot => member.waiting_for = format!("a reboot, or {retry}"),
                None => finish(member),
            }
            return false;
        }
        let Some(workloads) = Workloads::of(pass, &member.draft.node.name) else {
            member.waiting_for = LISTING.into();
            return false;
        };
        let was_tried = member.draft.annotation(EVICTING_SINCE).is_some() || member.phase() == Some(Phase::TimedOut);
        let in_the_way = eviction::in_the_way(pass, self.rules, &workloads, was_tried);
        member.waiting_for = in_the_way.as_ref().map(|pods| format!("{pods} to go, or {retry}")).unwrap_or_default();
        in_the_way.is_none()
    }
}

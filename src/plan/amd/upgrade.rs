//! What an AMD node asks of the queue: its operands go, its version label moves, and it reboots if the policy says so.

use super::member::{Goal, Member};
use super::spelling;
use super::workers::Workers;
use crate::model::keys::amd::{BOOT, RETRY};
use crate::model::{Kind, taints};
use crate::plan::Pass;
use crate::plan::disruption::{Check, Request, Work};
use crate::snapshot::OperandPod;

/// `uid` is that of the DeviceConfig.
pub fn request<'a>(pass: &Pass, uid: &str, reboots: bool, workers: &Workers, member: &Member<'_, 'a>) -> Request<'a> {
    let (draft, boot) = (&member.draft, member.draft.node.boot_id.as_str());
    let has_work = member.is_automatic && member.is_outdated();
    let will_reboot = has_work && reboots && matches!(member.goal, Goal::Load(..)) && !boot.is_empty();
    let owes_reboot = reboots && draft.annotation(BOOT) == Some(boot);
    let unsettled = member.unsettled();
    Request {
        node: member.index,
        work: has_work.then(|| Box::new(work(pass, uid, will_reboot.then_some(boot), member))),
        hold: (has_work && !member.goal_is_live()).then(|| "the Module to be up to date".into()),
        driver: unsettled.map_or(Check::Passed, Check::Waiting),
        driver_is_failing: !member.kmm_is_done(),
        reboots: will_reboot || owes_reboot,
        reboot: owes_reboot.then(|| Box::new(workers.reboot(draft.node))),
        is_retried: draft.label(RETRY) == Some("upgrade-required"),
        revision: if let Goal::Load(_, release, _) = member.goal { Some(release.revision()) } else { None },
        is_managed: member.is_automatic,
        shows_state: !matches!(member.goal, Goal::Remove),
        ..Request::default()
    }
}

/// `boot` is the one that the upgrade is to end.
fn work<'a>(pass: &Pass, uid: &str, boot: Option<&str>, member: &Member<'_, 'a>) -> Work<'a> {
    let is_kept_off = |pod: &&OperandPod| {
        pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(|daemon_set| {
            daemon_set.owners.iter().any(|owner| owner.uid == uid)
                && !taints::is_tolerated(&spelling::taint(), &daemon_set.daemon_set().tolerations)
        })
    };
    let image = if let Goal::Load(.., image) = &member.goal { Some(image.clone()) } else { None };
    let work = Work { image, result: member.assignment(), ..Work::default() };
    if !member.observed.has_started() {
        return work;
    }
    // They hold the driver open. They go after the jobs, since the DRA driver must outlive the pods with claims.
    let operands: Vec<_> = member.draft.pods.iter().copied().filter(is_kept_off).collect();
    match operands.first() {
        Some(pod) => Work { awaits: Some(format!("pod {} to stop", pod.name)), delete: operands, ..work },
        None => Work { edit: member.assignment().annotation(BOOT, boot), ..work },
    }
}

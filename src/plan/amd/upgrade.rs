//! What an AMD node asks of the queue: its operands go, its version label moves, and it reboots if the policy says so.

use std::rc::Rc;

use super::member::{Goal, Member};
use super::proven::LOAD_SECONDS;
use super::release::Release;
use super::spelling::{self, Amd};
use super::workers::Workers;
use crate::model::keys::IGNORE_JOBS;
use crate::model::keys::amd::{BOOT, RETRY, STATE, UNLOADED_SINCE};
use crate::model::{Kind, taints};
use crate::operands::image;
use crate::plan::Pass;
use crate::plan::disruption::{Check, OnJobs, Phase, Request, Spelling, Standing, Work};
use crate::snapshot::OperandPod;

/// How long a node that has passed may be without its driver, as after a reboot, before that counts as a failure.
const RELOAD_SECONDS: i64 = 600;

/// What a DeviceConfig's nodes have in common.
pub struct Group<'g> {
    pub uid: &'g str,
    pub reboots: bool,
    pub workers: Workers<'g>,
    pub newest: Option<&'g Release<'g>>,
    pub is_building: bool,
    /// Whether a driver is being rolled out.
    pub is_on_trial: bool,
    pub on_jobs: OnJobs,
}

fn standing(group: &Group, member: &Member) -> Standing {
    match (&member.goal, group.newest, member.draft.label(&member.keys.version)) {
        (Goal::Load(..), Some(newest), Some(label)) if label == newest.label => Standing::Current,
        (Goal::Load(..), Some(_), Some(_)) => Standing::Behind,
        _ => Standing::Neither,
    }
}

/// Whether a node that has passed with the new driver has lost it for good.
fn has_crashed(pass: &mut Pass, group: &Group, member: &mut Member) -> bool {
    let has_passed =
        standing(group, member) == Standing::Current && member.draft.annotation(STATE) == Some(Amd.name(Phase::Idle));
    if group.is_on_trial && has_passed && member.draft.node.ready && !member.kmm_is_done() {
        return pass.timed_out(member.draft, UNLOADED_SINCE, RELOAD_SECONDS);
    }
    // The same clock tells `proven::is_new` how long a new node has tried.
    if group.is_on_trial && standing(group, member) == Standing::Behind && member.loaded.is_none() {
        pass.timed_out(member.draft, UNLOADED_SINCE, LOAD_SECONDS);
    } else {
        member.draft.set_annotation(UNLOADED_SINCE, None);
    }
    false
}

pub fn request<'a>(pass: &mut Pass, group: &Group, member: &mut Member<'_, 'a>) -> Request<'a> {
    let (has_crashed, reboots) = (has_crashed(pass, group, member), group.reboots);
    let (draft, boot) = (&member.draft, member.draft.node.boot_id.as_str());
    let has_work = member.is_automatic && member.is_outdated();
    let will_reboot = has_work && reboots && matches!(member.goal, Goal::Load(..)) && !boot.is_empty();
    let owes_reboot = reboots && draft.annotation(BOOT) == Some(boot);
    let unsettled = member.unsettled();
    Request {
        node: member.index,
        work: has_work.then(|| Box::new(work(pass, group, will_reboot.then_some(boot), member))),
        hold: (has_work && !member.goal_is_live()).then(|| "the Module to be up to date".into()),
        obstacle: (has_work && group.is_building).then(|| "KMM to build the new image".into()),
        installed: draft
            .node
            .labels
            .get(&member.keys.version)
            .map(|label| member.loaded.map_or(label, |loaded| image::tag(&loaded.image))),
        standing: standing(group, member),
        driver: match unsettled {
            Some(what) if has_crashed => Check::Failed(format!("the driver has gone, and the node waits for {what}")),
            unsettled => unsettled.map_or(Check::Passed, Check::Waiting),
        },
        has_crashed,
        driver_is_failing: !member.kmm_is_done(),
        reboots: will_reboot || owes_reboot,
        reboot: owes_reboot.then(|| Box::new(group.workers.reboot(draft.node))),
        is_retried: draft.label(RETRY) == Some("upgrade-required"),
        revision: if let Goal::Load(_, release, _) = member.goal { Some(release.revision()) } else { None },
        is_managed: member.is_automatic,
        on_jobs: if draft.flag(IGNORE_JOBS) { OnJobs::Evict } else { group.on_jobs },
        shows_state: !matches!(member.goal, Goal::Remove),
        ..Request::default()
    }
}

/// `boot` is the ID of the node's present boot, if the upgrade is to end in a reboot.
fn work<'a>(pass: &Pass, group: &Group, boot: Option<&str>, member: &Member<'_, 'a>) -> Work<'a> {
    let is_kept_off = |pod: &&OperandPod| {
        pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(|daemon_set| {
            daemon_set.owners.iter().any(|owner| owner.uid == group.uid)
                && !taints::is_tolerated(&spelling::taint(), &daemon_set.daemon_set().tolerations)
        })
    };
    let (image, pull) = match &member.goal {
        Goal::Load(_, release, image) => {
            (Some(image.clone()), release.pull(image, group.workers.ownership).map(Rc::new))
        }
        _ => (None, None),
    };
    let work = Work { image, pull, result: member.assignment(), ..Work::default() };
    if !member.observed.has_started() {
        return work;
    }
    // The operands hold the driver open. They go after the jobs, since the DRA driver must outlive the pods with
    // claims.
    let operands: Vec<_> = member.draft.pods.iter().copied().filter(is_kept_off).collect();
    match operands.first() {
        Some(pod) => Work { awaits: Some(format!("pod {} to stop", pod.name)), delete: operands, ..work },
        None => Work { edit: member.assignment().annotation(BOOT, boot), ..work },
    }
}

//! What an AMD node asks of the queue: its operands go, its version label moves, and it reboots if the policy says so.

use std::rc::Rc;

use super::member::{Goal, Member};
use super::proven::LOAD_SECONDS;
use super::release::Release;
use super::workers::Workers;
use crate::model::keys::IGNORE_JOBS;
use crate::model::keys::amd::{STATE, UNLOADED_SINCE, UPGRADE_TAINT};
use crate::model::keys::upgrade::SKIP;
use crate::model::{Kind, taints};
use crate::operands::image;
use crate::plan::causes::driver as cause;
use crate::plan::disruption::{self, Change, Fitness, Step};
use crate::plan::jobs::{Clear, OnJobs};
use crate::plan::node::health::Health;
use crate::plan::node::{DRIVER, Phase, count, mirror};
use crate::plan::rollout::{Check, Course, Driver, Standing};
use crate::plan::{Pass, Purpose};
use crate::snapshot::{OperandPod, Vendor};

/// How long to wait for a new driver before rebooting, as AMD's operator does. A driver that cannot be unloaded is
/// replaced only by a reboot.
const SWAP_SECONDS: i64 = 3600;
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
    pub course: Course<'g>,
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
    let was_upgraded = member.draft.annotation(STATE).is_some() && !member.observed.has_started();
    let has_passed = standing(group, member) == Standing::Current && was_upgraded;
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

/// Whether the node's upgrade is to end in a reboot, and the time for that has come.
fn is_reboot_due(pass: &mut Pass, group: &Group, member: &Member) -> bool {
    let (Some(state), boot) = (member.draft.disruption(Vendor::Amd), &member.draft.node.boot_id) else { return false };
    let is_owed = group.reboots
        && !matches!(member.goal, Goal::Remove | Goal::PassThrough)
        && !boot.is_empty()
        && state.applied.get(DRIVER) == Some(boot);
    let mut has_waited = || {
        let since = state.deadline_from.filter(|_| state.phase.is_in_progress() && member.draft.node.ready);
        since.is_some_and(|since| pass.has_come(since.saturating_add(SWAP_SECONDS)))
    };
    is_owed && (member.unsettled().is_none() || state.phase == Phase::Reboot || has_waited())
}

pub fn request<'a>(
    pass: &mut Pass,
    group: &Group,
    member: &mut Member<'_, 'a>,
) -> (disruption::Member<'a>, Driver<'a>) {
    let (has_crashed, unsettled) = (has_crashed(pass, group, member), member.unsettled());
    let (draft, has_work) = (&member.draft, member.is_automatic && member.is_outdated());
    let (release, image) =
        if let Goal::Load(_, release, image) = &member.goal { Some((*release, image)) } else { None }.unzip();
    let label = draft.node.labels.get(&member.keys.version);
    let fitness = match &unsettled {
        None => Fitness::Fit,
        Some(_) if member.kmm_is_done() => Fitness::Unproven,
        Some(_) => Fitness::Failing,
    };
    let driver = Driver {
        installed: label.map(|label| member.loaded.map_or(label, |loaded| image::tag(&loaded.image))),
        wanted: image.cloned(),
        standing: standing(group, member),
        check: match unsettled {
            Some(what) if has_crashed => Check::Failed(format!("the driver has gone, and the node waits for {what}")),
            unsettled => unsettled.map_or(Check::Passed, Check::Waiting),
        },
        has_crashed,
        revision: release.map(Release::revision),
    };
    let change = if has_work {
        let will_reboot = group.reboots && release.is_some() && !draft.node.boot_id.is_empty();
        Some(Change {
            step: step(pass, group, member),
            clear: if will_reboot { Clear::AllPods } else { Clear::Jobs },
            obstacle: obstacle(pass, group, member),
            pull: release
                .zip(image)
                .and_then(|(release, image)| release.pull(image, group.workers.ownership))
                .map(Rc::new),
            result: (pass.purpose == Purpose::Preview).then(|| member.assignment()),
            ..cause::change(&driver, group.course)
        })
    } else {
        is_reboot_due(pass, group, member).then(|| Change {
            purpose: "the reboot after its driver's upgrade".into(),
            step: Step::Reboot(group.workers.reboot(draft.node)),
            clear: Clear::AllPods,
            ..cause::change(&driver, group.course)
        })
    };
    let check = if member.observed == Phase::Idle { None } else { cause::check(pass, &driver.check) };
    let queued = disruption::Member {
        node: member.index,
        requests: cause::requests([change.map(Into::into), check]),
        is_managed: member.is_automatic,
        shows_state: !matches!(member.goal, Goal::Remove) && (member.is_automatic || !member.is_outdated()),
        is_skipped: draft.is_true(SKIP),
        fitness,
        on_jobs: if draft.flag(IGNORE_JOBS) { OnJobs::Evict } else { group.on_jobs },
        ..Default::default()
    };
    (queued, driver)
}

fn obstacle(pass: &Pass, group: &Group, member: &Member) -> Option<String> {
    if group.is_building {
        return Some("KMM to build the new image".into());
    }
    // The upgrade restarts the plugin. Our own taints make way for its new pod, and no other does.
    let draft = &member.draft;
    let plugin = count::plugins(draft, Vendor::Amd).next().filter(|_| matches!(member.goal, Goal::Load(..)))?;
    let live = pass.snapshot.object(Kind::DaemonSet, &plugin.daemon_set)?.daemon_set();
    let own = Health::of(draft.node).recovery.unwrap_or_default().taints;
    let mut taints = taints::untolerated(&draft.node.taints, &live.tolerations, live.host_network);
    let taint = taints.find(|taint| taint.key != UPGRADE_TAINT && !own.contains(&taint.key))?;
    Some(format!("the taint {} to go or be tolerated, or its GPUs could not be offered again", taints::spell(taint)))
}

fn step<'a>(pass: &Pass, group: &Group, member: &Member<'_, 'a>) -> Step<'a> {
    if !member.goal_is_live() {
        return Step::Hold("the Module to be up to date".into());
    }
    if !member.observed.has_started() {
        return Step::default();
    }
    let is_kept_off = |pod: &&OperandPod| {
        pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set).is_some_and(|daemon_set| {
            daemon_set.owners.iter().any(|owner| owner.uid == group.uid)
                && !taints::is_tolerated(&mirror::amd_taint(), &daemon_set.daemon_set().tolerations)
        })
    };
    // The operands hold the driver open. They go after the jobs, since the DRA driver must outlive the pods with
    // claims.
    let operands: Vec<_> = member.draft.pods.iter().copied().filter(is_kept_off).collect();
    match operands.first() {
        Some(pod) => {
            Step::Write { awaits: format!("pod {} to stop", pod.name), delete: operands, edit: Default::default() }
        }
        None => Step::edit(member.assignment()),
    }
}

//! NVIDIA's managers take operands off a node by writing a mark into their deploy labels, and remove it when they are
//! done. A manager that goes in between leaves the node without operands, so its pause is lifted here.

use super::{mig, role_change};
use crate::model::Edit;
use crate::model::keys;
use crate::model::keys::deploy::*;
use crate::operands::nvidia::sandbox::{cc_manager, vfio_manager, vgpu_device_manager};
use crate::plan::Pass;
use crate::plan::node::{self, Draft, Phase};
use crate::plan::nvidia::PolicyPass;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Vendor;

/// How long a pause may be without its manager before it is lifted. A new pod shows in the watch much sooner.
pub const GRACE_SECONDS: i64 = 60;
/// The deploy labels of the operands without which no job can start.
const ESSENTIAL: [&str; 6] =
    [TOOLKIT, DEVICE_PLUGIN, SANDBOX_DEVICE_PLUGIN, KATA_DEVICE_PLUGIN, VGPU_DEVICE_MANAGER, DRA_DRIVER];

const FOR_DRIVER: &str = "paused-for-driver-upgrade";
const FOR_RESET: &str = "paused-for-gpu-reset";

struct Manager {
    name: &'static str,
    mark: &'static str,
    is_at_work: fn(&Draft) -> bool,
}

/// A pause with any other mark is the user's own.
const MANAGERS: [Manager; 5] = [
    Manager {
        name: "the driver manager",
        mark: FOR_DRIVER,
        // The driver manager is an init container of these pods. The operator does its part for a driver that is
        // removed.
        is_at_work: |draft| {
            let is_replaced =
                draft.phase(Vendor::Nvidia) == Phase::Work && draft.has_applied(Vendor::Nvidia, node::DRIVER);
            let mut pods = draft.pods.iter().filter(|pod| pod.driver.is_some() || pod.daemon_set == vfio_manager::NAME);
            pods.any(|pod| !pod.ready || is_replaced)
        },
    },
    Manager { name: "the reset of a GPU", mark: FOR_RESET, is_at_work: |draft| draft.is_being_repaired() },
    Manager { name: "the MIG manager", mark: "paused-for-mig-change", is_at_work: mig::is_changing },
    Manager {
        name: "the vGPU device manager",
        mark: "paused-for-vgpu-change",
        is_at_work: |draft| draft.pod_of(vgpu_device_manager::NAME).is_some(),
    },
    Manager {
        name: "the confidential computing manager",
        mark: "paused-for-cc-mode-change",
        is_at_work: |draft| draft.pod_of(cc_manager::NAME).is_some(),
    },
];

/// The value that a label had before the mark was added to it.
fn without(value: &str, mark: &str) -> String {
    match value.replace(mark, "").trim_matches('_') {
        "" => "true".into(),
        rest => rest.into(),
    }
}

/// The value that a deploy label will have once no manager pauses it.
pub fn resumed(value: &str) -> String {
    MANAGERS.iter().fold(value.into(), |value, manager| without(&value, manager.mark))
}

/// Adds a mark to those of the node's deploy labels that `is_paused`.
fn pause(draft: &Draft, mark: &str, is_paused: impl Fn(&str) -> bool) -> Edit {
    let running = draft.node.labels.iter().filter(|(key, value)| {
        is_paused(key) && draft.label(key).is_some() && !["", "false"].contains(value) && !value.contains(mark)
    });
    running.fold(Edit::default(), |edit, (key, value)| {
        edit.label(key, Some(&if value == "true" { mark.into() } else { format!("{value}_{mark}") }))
    })
}

fn resume(draft: &mut Draft, mark: &str) {
    for (key, _) in draft.node.labels.iter().filter(|(key, _)| is_paused_for_upgrades(key)) {
        if let Some(value) = draft.label(key).filter(|value| value.contains(mark)) {
            draft.set_label(key, Some(&without(value, mark)));
        }
    }
}

/// Pauses the node's operands as the driver manager would. Gives the edit and what it waits for, until they have gone.
pub fn pause_for_driver(pass: &PolicyPass, draft: &Draft) -> Option<(Edit, String)> {
    let pod = role_change::pod_selected(pass, draft, is_paused_for_upgrades)?;
    Some((pause(draft, FOR_DRIVER, is_paused_for_upgrades), format!("the pod {} to stop", pod.name)))
}

pub fn resume_after_driver(draft: &mut Draft) {
    resume(draft, FOR_DRIVER);
}

/// Pauses the operands that hold a GPU open, and says whether they have gone. The toolkit holds none, and would restart
/// the runtime. A pod with a claim cannot end without the DRA plugin.
pub fn pause_for_reset(pass: &Pass, draft: &mut Draft) -> bool {
    let is_client = |key: &str| is_paused_for_upgrades(key) && key != TOOLKIT;
    let has_claims = draft.pods.iter().any(|pod| pod.has_claims);
    let edit = pause(draft, FOR_RESET, |key| is_client(key) && !(has_claims && key == DRA_DRIVER));
    draft.apply(&edit);
    edit == Edit::default() && role_change::pod_selected(pass, draft, is_client).is_none()
}

pub fn resume_after_reset(draft: &mut Draft) {
    resume(draft, FOR_RESET);
}

pub fn plan(pass: &mut PolicyPass, draft: &mut Draft, report: &mut Report) {
    let labels =
        draft.node.labels.iter().filter(|(key, value)| value.contains("paused-for-") && key.starts_with(PREFIX));
    let pauses = labels
        .filter(|(key, _)| draft.label(key).is_some())
        .filter_map(|(key, value)| Some((key, value, MANAGERS.iter().find(|manager| value.contains(manager.mark))?)));
    let (mut pauses, mut abandoned): (Vec<_>, Vec<_>) = pauses.partition(|(.., manager)| (manager.is_at_work)(draft));
    if abandoned.is_empty() || pass.timed_out(draft, keys::PAUSED_SINCE, GRACE_SECONDS) {
        draft.set_annotation(keys::PAUSED_SINCE, None);
        for (key, value, manager) in abandoned.drain(..) {
            draft.set_label(key, Some(&without(value, manager.mark)));
            draft.announce(false, "OperandsResumed", format!("A pause that {} left behind is lifted", manager.name));
        }
    }
    pauses.append(&mut abandoned);
    if let Some((key, _, manager)) = pauses.iter().find(|(key, ..)| ESSENTIAL.contains(key)) {
        report.block(Reason::OperandsPaused, Place::node("", &draft.node.name), || {
            let outlook = if (manager.is_at_work)(draft) { "" } else { ", and has stopped; the pause will be lifted" };
            format!("{} has paused the label {key}{outlook}", manager.name)
        });
    }
}

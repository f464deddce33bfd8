//! NVIDIA's managers take operands off a node by writing a mark into their deploy labels, and remove it when they are
//! done. A manager that goes in between leaves the node without operands, so its pause is lifted here.

use crate::model::keys;
use crate::model::keys::deploy::*;
use crate::operands::nvidia::mig_manager;
use crate::operands::nvidia::sandbox::{cc_manager, vfio_manager, vgpu_device_manager};
use crate::plan::draft::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::status::{Place, Reason, Report};

/// Far longer than a new pod takes to show in the watch.
pub const GRACE_SECONDS: i64 = 60;
/// Without these no job can start.
const ESSENTIAL: [&str; 6] =
    [TOOLKIT, DEVICE_PLUGIN, SANDBOX_DEVICE_PLUGIN, KATA_DEVICE_PLUGIN, VGPU_DEVICE_MANAGER, DRA_DRIVER];

struct Manager {
    name: &'static str,
    mark: &'static str,
    is_at_work: fn(&Draft) -> bool,
}

/// A pause with any other mark is the user's own.
const MANAGERS: [Manager; 4] = [
    Manager {
        name: "the driver manager",
        mark: "paused-for-driver-upgrade",
        // It is an init container of these pods.
        is_at_work: |draft| {
            draft.pods.iter().any(|pod| (pod.driver.is_some() || pod.daemon_set == vfio_manager::NAME) && !pod.ready)
        },
    },
    Manager {
        name: "the MIG manager",
        mark: "paused-for-mig-change",
        is_at_work: |draft| {
            draft.pod_of(mig_manager::NAME).is_some()
                && matches!(draft.label(keys::MIG_STATE), Some("pending" | "rebooting"))
        },
    },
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

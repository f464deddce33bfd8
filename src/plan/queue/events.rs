//! Tells each transition as an Event on its node.

use crate::plan::disruption::{Member, Transition, join};
use crate::plan::node::health::Health;
use crate::plan::node::{DRIVER, Draft};
use crate::plan::rollout::Driver;

pub fn announce(member: &Member, driver: &Driver, draft: &mut Draft) {
    let Some((transition, state)) = member.transition.as_deref() else { return };
    let (reason, work) = match state.admitted.contains_key(DRIVER) {
        _ if state.timing.is_repair() => ("GPURepair", "repair"),
        true => ("GPUDriverUpgrade", "driver upgrade"),
        // Programs that were written for NVIDIA's operator know only this reason for a node that is cordoned.
        false => ("GPUDriverUpgrade", "change"),
    };
    // A quarantine or someone else's cordon outlasts the queue's fence.
    let is_open = !draft.is_fenced() && member.repair().is_none() && !Health::of(draft.node).is_quarantined();
    let note = match transition {
        Transition::Started(purposes) => {
            format!("The {work} has started: the node is being drained for {}", join(purposes))
        }
        Transition::Refenced => {
            format!("The node's cordon or taint was lifted during its {work}, and is set again until that has passed")
        }
        Transition::Withdrawn(what) if !is_open => {
            format!("The node's {work} is put off, and waits for {what}")
        }
        Transition::Withdrawn(what) => format!("The node is back in service, and waits for {what}"),
        // Health says how a repair has ended.
        Transition::Finished if state.timing.is_repair() => return,
        Transition::Finished if state.applied.is_empty() && is_open => "The node is back in service".into(),
        Transition::Finished if state.applied.is_empty() => format!("The node's {work} is called off"),
        Transition::Finished => match driver.installed {
            Some(version) if state.applied.contains_key(DRIVER) => {
                format!("The {work} is done: the node runs {version}")
            }
            _ => format!("The {work} is done"),
        },
        Transition::NoBetter(why) => {
            format!("The node did not work before its {work}, and is left as it was: {why}")
        }
        Transition::Failed(why) => format!("The {work} failed: {why}"),
    };
    let is_warning = matches!(transition, Transition::Refenced | Transition::NoBetter(_) | Transition::Failed(_));
    draft.announce(is_warning, reason, note);
}

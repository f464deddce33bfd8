//! Runs the pods that reboot a node or move its GPUs to and from `vfio-pci`, and removes them when they are done.

use std::collections::BTreeSet;

use serde_json::json;

use super::member::Member;
use crate::api::amd::DriverType;
use crate::model::keys::amd::BOUND;
use crate::model::{Action, Change};
use crate::operands::amd::{Stack, workers};
use crate::operands::{Invalid, Manifest};
use crate::plan::objects::Ownership;
use crate::plan::{Pass, Purpose};
use crate::snapshot::{Ending, OperandPod, TroubleKind};

/// The least time between two runs of a pod.
const RETRY_SECONDS: i64 = 20;

pub struct Workers<'s> {
    stack: &'s Stack<'s>,
    ownership: &'s Ownership,
    wanted: BTreeSet<String>,
}

impl<'s> Workers<'s> {
    pub fn new(stack: &'s Stack, ownership: &'s Ownership) -> Self {
        Self { stack, ownership, wanted: BTreeSet::new() }
    }

    /// Says whether the pod has succeeded, or why it will not.
    fn run(&mut self, pass: &mut Pass, pod: Result<Manifest, Invalid>) -> Result<bool, String> {
        let Manifest { key, mut body } = pod.map_err(|invalid| invalid.to_string())?;
        self.wanted.insert(key.name.clone());
        let Some(live) = pass.snapshot.pods.get(&key.name) else {
            let refusal = pass.snapshot.rejections.get(&key).filter(|rejection| rejection.lasting);
            let result = refusal.map_or(Ok(false), |refusal| Err(format!("{key}: {}", refusal.message)));
            if pass.purpose != Purpose::Preview {
                body["metadata"]["ownerReferences"] = json!(self.ownership.owners);
                pass.plan.actions.push(Action::new(key, Change::Apply(body), "its node needs it"));
            }
            return result;
        };
        let is_hopeless = |kind| matches!(kind, TroubleKind::ImagePull | TroubleKind::CrashLoop { hopeless: true });
        match (live.task.as_ref().and_then(|task| task.ending), &live.trouble) {
            (Some(Ending::Succeeded), _) => Ok(true),
            // A kubelet never starts such a pod again. The pause keeps one that refuses it from getting a stream of them.
            (Some(Ending::Failed | Ending::Lost), _) => {
                if !live.terminating && pass.has_come(live.created.as_second().saturating_add(RETRY_SECONDS)) {
                    pass.delete_pod(live, "it has failed, and is to run again");
                }
                Ok(false)
            }
            (None, Some(trouble)) if is_hopeless(trouble.kind) => {
                Err(format!("pod {}: {}", live.name, trouble.message))
            }
            (None, _) => Ok(false),
        }
    }

    /// Says what the node waits for, or why it will not reboot.
    pub fn reboot(&mut self, pass: &mut Pass, member: &Member) -> Result<String, String> {
        let node = member.draft.node;
        self.run(pass, workers::reboot(self.stack, &node.name, &node.boot_id)).map(|_| "the node to reboot".into())
    }

    /// Binds or unbinds the node's GPUs as its type label asks, or says why that does not work.
    pub fn pass_through(&mut self, pass: &mut Pass, member: &mut Member) -> Result<(), String> {
        let (node, label) = (member.draft.node, &member.keys.bound);
        let wanted = member.driver_type().filter(|driver_type| *driver_type != DriverType::Container);
        let record = wanted.map(|driver_type| format!("{}/{}", driver_type.name(), node.boot_id));
        let recorded =
            member.draft.label(label).map(|_| member.draft.annotation(BOUND).or(record.as_deref()).map(String::from));
        let is_of_this_boot = |recorded: &str| recorded.split_once('/').is_some_and(|(_, boot)| boot == node.boot_id);
        let is_bound = match recorded {
            None if wanted.is_some() && member.kmm_is_done() => {
                self.run(pass, workers::vfio(self.stack, &node.name, &node.boot_id, wanted))?
            }
            None => false,
            Some(Some(recorded)) if !is_of_this_boot(&recorded) => false,
            Some(recorded) if recorded.is_some() && recorded == record => true,
            Some(_) if self.run(pass, workers::vfio(self.stack, &node.name, &node.boot_id, None))? => false,
            Some(_) => return Ok(()),
        };
        member.draft.set_label(label, is_bound.then_some(""));
        member.draft.set_annotation(BOUND, record.as_deref().filter(|_| is_bound));
        Ok(())
    }

    pub fn remove_the_rest(self, pass: &mut Pass) {
        let is_ours =
            |pod: &&OperandPod| pod.task.as_ref().is_some_and(|task| !task.is_build && task.owner == self.stack.name);
        for pod in pass.snapshot.pods.values().filter(is_ours) {
            if !pod.terminating && !self.wanted.contains(&pod.name) && pass.purpose != Purpose::Preview {
                pass.delete_pod(pod, "its work is over");
            }
        }
    }
}

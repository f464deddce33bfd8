//! The pods that reboot or test a node, or move its GPUs to and from `vfio-pci`.

use super::member::Member;
use crate::api::amd::DriverType;
use crate::model::keys::amd::BOUND;
use crate::operands::amd::{Stack, test_runner, workers};
use crate::operands::node_test::Program;
use crate::operands::{Invalid, Manifest};
use crate::plan::Pass;
use crate::plan::disruption::tasks;
use crate::plan::node::Draft;
use crate::plan::objects::Ownership;
use crate::snapshot::Node;

pub struct Workers<'s> {
    pub stack: &'s Stack<'s>,
    pub ownership: &'s Ownership,
}

impl Workers<'_> {
    fn run(&self, pass: &mut Pass, pod: Result<Manifest, Invalid>) -> Result<bool, String> {
        tasks::run(pass, pod.map(|pod| self.ownership.own(pod)))
    }

    pub fn reboot(&self, node: &Node) -> Result<Manifest, Invalid> {
        workers::reboot(self.stack, &node.name, &node.boot_id).map(|pod| self.ownership.own(pod))
    }

    /// See `health::TestPod`.
    pub fn test(&self, draft: &Draft, run: &str, program: &Program) -> Option<Result<Manifest, Invalid>> {
        // A GPU that is passed through to virtual machines has no driver on the node.
        let applies = self.stack.spec.driver.driver_type == DriverType::Container;
        let pod = applies.then(|| test_runner::test(self.stack, &draft.node.name, run, program))??;
        Some(pod.map(|pod| self.ownership.own(pod)))
    }

    /// Binds or unbinds the node's GPUs as its type label asks, or says why that does not work.
    pub fn pass_through(&self, pass: &mut Pass, member: &mut Member) -> Result<(), String> {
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
}

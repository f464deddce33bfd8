//! Lifts a new node's startup taint once its GPUs work.

use super::Config;
use crate::model::keys::{GPU_PRESENT, amd};
use crate::operands::amd::Stack;
use crate::plan::health::gate::Gate;
use crate::plan::node::Draft;
use crate::snapshot::Vendor;

pub fn plan(config: &mut Config, stack: &Stack, drafts: &mut [Draft]) {
    let spec = stack.spec;
    // A node with both vendors' GPUs is left to NVIDIA's resource.
    let is_ours = |draft: &&mut Draft| draft.label(amd::OWNER) == Some(stack.name) && !draft.is_true(GPU_PRESENT);
    let expect = &|_: &Draft| spec.health.expectation(Default::default());
    let gate = Gate { settings: &spec.readiness_gate, vendor: Vendor::Amd, tests: &spec.health.tests, expect };
    gate.plan(drafts.iter_mut().filter(is_ours), &mut config.report, |draft| {
        let dra_driver = draft.pod_of(&format!("{}-dra-driver", stack.name));
        if spec.driver.uses_kmm() && draft.label(&stack.keys.loaded).is_none() {
            Some("KMM has loaded the driver")
        } else if spec.dra_driver.enable && !dra_driver.is_some_and(|pod| pod.ready && !pod.terminating) {
            Some("the DRA driver is ready")
        } else if spec.device_plugin.enable_device_plugin && !draft.node.offers(Vendor::Amd) {
            Some("the node offers GPUs")
        } else {
            None
        }
    });
}

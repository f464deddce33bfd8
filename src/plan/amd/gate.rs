//! Lifts a new node's startup taint once its GPUs work.

use super::{Config, allocation};
use crate::api::Allocation;
use crate::model::keys::{GPU_PRESENT, amd};
use crate::operands::amd::Stack;
use crate::plan::health::gate::Gate;
use crate::plan::node::Draft;
use crate::plan::queue::Queue;
use crate::snapshot::{Snapshot, Vendor};

pub fn plan(snapshot: &Snapshot, queue: &Queue, config: &mut Config, stack: &Stack, drafts: &mut [Draft]) {
    let spec = stack.spec;
    // A node with both vendors' GPUs is left to NVIDIA's resource.
    let is_ours = |draft: &&mut Draft| draft.label(amd::OWNER) == Some(stack.name) && !draft.is_true(GPU_PRESENT);
    let expect = &|_: &Draft| spec.health.expectation(Default::default());
    let gate = Gate { settings: &spec.readiness_gate, vendor: Vendor::Amd, tests: &spec.health.tests, expect };
    gate.plan(&queue.appointments(), drafts.iter_mut().filter(is_ours), &mut config.report, |draft| {
        let dra_driver = draft.pod_of(&format!("{}-dra-driver", stack.name));
        let allocation = allocation::of(spec, draft);
        let offers_gpus = match allocation {
            Some(Allocation::Dra) => snapshot.slices.published(&draft.node.name, Vendor::Amd).devices().usable > 0,
            _ => draft.node.offers(Vendor::Amd),
        };
        if allocation::has_both(draft) {
            Some("only one of the device plugin and the DRA driver runs")
        } else if spec.driver.uses_kmm() && draft.label(&stack.keys.loaded).is_none() {
            Some("KMM has loaded the driver")
        } else if allocation == Some(Allocation::Dra) && !dra_driver.is_some_and(|pod| pod.ready && !pod.terminating) {
            Some("the DRA driver is ready")
        } else if allocation.is_some() && !offers_gpus {
            Some("the node offers GPUs")
        } else {
            None
        }
    });
}

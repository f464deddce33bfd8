//! The pods that repair a node, and those that test it.

use super::{Stack, dra, health_agent, images, validator};
use crate::api::Allocation;
use crate::operands::container::Container;
use crate::operands::image::Image;
use crate::operands::maintenance::Runner;
use crate::operands::node_test::Program;
use crate::operands::{Invalid, Manifest, reboot};

pub fn account(stack: &Stack) -> &'static str {
    if stack.policy.dra.is_some() { dra::kubelet_plugin::ACCOUNT } else { validator::NAME }
}

/// The reboot pod runs the validator's image, which the node has already. That image has `chroot`, since the validator
/// runs `nvidia-smi` with it, and the pod takes `nsenter` from the host.
pub fn reboot(stack: &Stack, node: &str, boot: &str) -> Result<Manifest, Invalid> {
    let container = Container::new("reboot", &stack.validator_image()?).mount(stack.host_root()?.read_only());
    // Given a bare name, BusyBox's `chroot` may run its own `nsenter`, which lacks `--all`.
    reboot::pod("nvidia", account(stack), node, boot, container, &["chroot", "/host", "/usr/bin/env", "nsenter"])
}

/// `run` tells this pod from the node's earlier reset pods.
pub fn reset(stack: &Stack, node: &str, run: &str) -> Result<Manifest, Invalid> {
    let container = health_agent::container(stack, "reset", "reset", "spec.health.allowReset")?;
    reboot::single_try("nvidia", "reset", account(stack), node, run, container).once()
}

pub fn test_image(stack: &Stack) -> Result<Image, Invalid> {
    stack.image(&images::DCGM, &stack.policy.dcgm.component.workload.program.image, "spec.dcgm")
}

/// Gives nothing for a test that is not for NVIDIA's GPUs. The diagnostics run a DCGM engine of their own, since the one of
/// `spec.dcgm` is off by default.
pub fn test(
    stack: &Stack,
    node: &str,
    run: &str,
    program: &Program,
    allocation: Allocation,
) -> Option<Result<Manifest, Invalid>> {
    let pod = match program {
        Program::Amd(_) => return None,
        Program::Container(spec) => {
            Runner { account: account(stack), registry: &stack.policy.registry }.test(spec, node, run)
        }
        Program::Diagnostics(level) => test_image(stack).map(|image| {
            let container = Container::new("test", &image).script("sh", include_str!("diagnose.sh"));
            reboot::single_try("nvidia", "test", account(stack), node, run, container.env("LEVEL", &level.to_string()))
        }),
    };
    let with_all = |container: Container| container.env("NVIDIA_VISIBLE_DEVICES", "all");
    Some(pod.and_then(|pod| match allocation {
        Allocation::DevicePlugin => stack.with_gpus(pod.each_container(with_all), "test")?.once(),
        Allocation::Dra => dra::with_all_gpus(pod, dra::TEST_CLAIM).0.once(),
    }))
}

//! Our health agent, which on AMD's nodes watches only the ports and the PCIe links.

use super::stack::Stack;
use crate::api::amd::Placement;
use crate::operands::container::Container;
use crate::operands::nvidia::own_image;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Operand};

const SUFFIX: &str = "health-agent";

/// The chart makes the account and grants it its rights. A container's own `/sys` shows no ports where RDMA devices belong to
/// a network namespace.
pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let image = own_image::of(stack.settings, &stack.spec.registry, "spec.health.agent.enabled")?;
    let agent = Container::new(SUFFIX, &image)
        .command(&["gpu-operator", "health-agent", "watch-links", "--state=/state", "--sys=/host-sys"])
        .run_as_root()
        .node_name_env()
        .mount(Volume::host_dir("state", "/var/lib/gpu-operator").at("/state"))
        .mount(Volume::host("sys", "/sys").at("/host-sys").read_only())
        .resources(&stack.spec.health.agent.resources)
        .default_resources("5m", "16Mi");
    let pod = stack.pod(SUFFIX, SUFFIX).selected_by("app.kubernetes.io/name", SUFFIX).container(agent);
    stack.early_operand(pod, "spec.health.agent", &Placement::default())
}

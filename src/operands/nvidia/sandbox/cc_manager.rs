//! The confidential computing manager: sets the GPUs' mode as a node's `nvidia.com/cc.mode` label asks.

use crate::model::keys::deploy;
use crate::operands::container::Container;
use crate::operands::nvidia::stack::{VALIDATIONS, host_sys};
use crate::operands::nvidia::{Stack, images};
use crate::operands::objects::{Account, LABEL_NODES, READ};
use crate::operands::pod::Pod;
use crate::operands::volume::{Volume, join};
use crate::operands::{Invalid, Operand};

pub const NAME: &str = "nvidia-cc-manager";

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.policy.cc_manager;
    let workload = &settings.component.workload;
    let manager = Container::new(NAME, &stack.image(&images::CC_MANAGER, &workload.program.image, "spec.ccManager")?)
        .privileged()
        .shared_selinux_level()
        .node_name_env()
        .env("NVIDIA_VISIBLE_DEVICES", "void")
        .env_if(!settings.default_mode.is_empty(), "DEFAULT_CC_MODE", &settings.default_mode)
        .mounts([Volume::host_dir("run-nvidia", "/run/nvidia").at("/run/nvidia"), host_sys()])
        .pre_stop_command(&["/bin/rm", "-f", &join(VALIDATIONS, ".cc-manager-ctr-ready")])
        .customise(workload)
        .default_resources("100m", "200Mi");
    let pod =
        Pod::named_by("name", NAME).on_nodes(deploy::CC_MANAGER).host_network(workload.host_network).container(manager);
    let account = Account::new(NAME, stack.namespace()).in_cluster(&[LABEL_NODES]).in_namespace(&[("", "pods", READ)]);
    Ok(stack.operand(pod, "spec.ccManager", &settings.component.pod)?.account(account))
}

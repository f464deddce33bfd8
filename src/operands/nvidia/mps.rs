//! The MPS control daemon: runs on nodes whose plugin configuration shares GPUs through MPS.

use super::stack::run_nvidia;
use super::{Stack, config_manager, device_plugin};
use crate::api::DEFAULT_MPS_ROOT;
use crate::model::keys::{MPS_CAPABLE, deploy};
use crate::operands::container::Container;
use crate::operands::pod::Pod;
use crate::operands::volume::{Mount, Volume, join};
use crate::operands::{Invalid, Operand, absolute};

pub const NAME: &str = "nvidia-device-plugin-mps-control-daemon";
const CONTAINER: &str = "mps-control-daemon-ctr";

pub fn root<'a>(stack: &Stack<'a>) -> Result<&'a str, Invalid> {
    absolute("spec.devicePlugin.mps.root", &stack.policy.device_plugin.mps.root, DEFAULT_MPS_ROOT)
}

/// The daemon's directory, and the shared memory inside it.
pub fn mounts(stack: &Stack) -> Result<[Mount; 2], Invalid> {
    let root = root(stack)?;
    Ok([Volume::host_dir("mps-root", root).at("/mps"), Volume::host("mps-shm", &join(root, "shm")).at("/dev/shm")])
}

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let workload = &stack.policy.device_plugin.component.workload;
    let image = device_plugin::image(stack)?;
    let container = |name| Container::new(name, &image).privileged().resources(&workload.resources);
    let [root, shared_memory] = mounts(stack)?;

    let mounter = container("mps-control-daemon-mounts")
        .command(&["mps-control-daemon", "mount-shm"])
        .mount(root.clone().bidirectional());
    let daemon = container(CONTAINER)
        .command(&["mps-control-daemon"])
        .node_name_env()
        .env("NVIDIA_VISIBLE_DEVICES", "all")
        .env("NVIDIA_DRIVER_CAPABILITIES", "compute,utility")
        .mounts([root, shared_memory]);

    let pod = Pod::new(NAME, device_plugin::NAME)
        .on_nodes(deploy::DEVICE_PLUGIN)
        .on_nodes(MPS_CAPABLE)
        .host_pid(true)
        .host_network(workload.host_network)
        .init(stack.toolkit_gate(run_nvidia())?)
        .init(mounter)
        .container(config_manager::reader(stack, stack.with_mig_strategy(daemon)));
    let pod = config_manager::add(stack, pod, "/usr/bin/mps-control-daemon", &workload.resources)?;
    stack.operand(stack.with_gpus(pod, CONTAINER)?, "spec.devicePlugin", &stack.policy.device_plugin.component.pod)
}

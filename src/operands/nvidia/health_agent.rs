//! Our health agent, which reads the kernel's log and asks `nvidia-smi`.

use serde_json::json;

use super::{Stack, own_image};
use crate::api::{Health, PodOptions};
use crate::faults::Table;
use crate::model::keys::deploy;
use crate::operands::container::Container;
use crate::operands::objects::Account;
use crate::operands::pod::Pod;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Operand};

/// The name of the DaemonSet, the container and the account.
pub const NAME: &str = "gpu-health-agent";
/// The agent gets the codes in one argument, which Linux limits to 128 KiB.
const MOST_XIDS: usize = 1000;

pub fn table(health: &Health) -> Result<Table, Invalid> {
    if health.xids.len() > MOST_XIDS {
        let problem =
            format!("there may be at most {MOST_XIDS}; list only the codes that differ from the built-in table");
        return Err(Invalid::new("spec.health.xids", problem));
    }
    Table::new(&health.xids).map_err(|key| {
        Invalid::new("spec.health.xids", format!("{key:?} is no code; give the number alone, such as \"63\""))
    })
}

/// `task` is a subcommand of `health-agent`, and `field` the setting that asks for it.
pub(super) fn container(stack: &Stack, name: &str, task: &str, field: &str) -> Result<Container, Invalid> {
    table(&stack.policy.health)?;
    let (image, xids) =
        (own_image::of(stack.settings, &stack.policy.registry, field)?, json!(stack.policy.health.xids));
    let paths = ["--log=/host-kmsg", "--boot-id=/host-boot-id", "--state=/state"];
    let roots = ["--driver-root=/driver-root", "--driver-root=/host"];
    Ok(Container::new(name, &image)
        .command(&["gpu-operator", "health-agent", task])
        .args(&[&paths[..], &roots, &[&format!("--xids={xids}")]].concat())
        .privileged()
        .run_as_root()
        .mount(Volume::host("kmsg", "/dev/kmsg").at("/host-kmsg").read_only())
        .mount(Volume::host("boot-id", "/proc/sys/kernel/random/boot_id").at("/host-boot-id").read_only())
        .mount(Volume::host_dir("state", "/var/lib/gpu-operator").at("/state"))
        .mount(stack.driver_root()?)
        .mount(stack.host_root()?.read_only()))
}

/// The chart grants the account its rights, together with the policy that keeps each agent to its own node.
pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let agent = container(stack, NAME, "watch", "spec.health.agent.enabled")?
        .node_name_env()
        .resources(&stack.policy.health.agent.resources)
        // Most of the memory is for nvidia-smi.
        .default_resources("5m", "128Mi");
    // nvidia-smi is a client of the driver, so the agent goes whenever a manager pauses the clients.
    let label = if stack.policy.dra.is_some() { deploy::DRA_VALIDATOR } else { deploy::CLIENT };
    let pod = Pod::new(NAME, NAME).on_nodes(label).container(agent);
    Ok(stack.operand(pod, "spec.health.agent", &PodOptions::default())?.account(Account::new(NAME, stack.namespace())))
}

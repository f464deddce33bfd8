//! Our agent that keeps a node's GPUs at a power limit.

use super::{Stack, own_image};
use crate::api::PodOptions;
use crate::model::keys::{self, deploy};
use crate::operands::container::Container;
use crate::operands::objects::Account;
use crate::operands::pod::Pod;
use crate::operands::{Invalid, Operand};

/// The name of the account and the main container.
pub const NAME: &str = "gpu-power-limit";
/// In place of a number of watts: each GPU's own default.
pub const DEFAULT: &str = "default";

pub fn name_for(limit: &str) -> String {
    format!("{NAME}-{limit}")
}

/// The init container applies the limit, so the pod is ready only once that holds, also after a reboot.
pub fn build(stack: &Stack, limit: &str) -> Result<Operand, Invalid> {
    if limit != DEFAULT && limit.parse::<u32>().is_err() {
        return Err(Invalid::new(
            format!("the node label {}", keys::POWER_LIMIT),
            "it is the operator's own; remove it",
        ));
    }
    let image = own_image::of(stack.settings, &stack.policy.registry, "spec.nodePools[].powerLimitWatts")?;
    let container = |name, task| {
        let mut container = Container::new(name, &image)
            .command(&["gpu-operator", "health-agent", task])
            .args(&["--driver-root=/driver-root", "--driver-root=/host", limit])
            .privileged()
            .run_as_root()
            .mount(stack.driver_root()?)
            .mount(stack.host_root()?.read_only())
            // Most of the memory is for nvidia-smi.
            .default_resources("1m", "128Mi");
        container.spec.termination_message_policy = Some("FallbackToLogsOnError".into());
        Ok::<_, Invalid>(container)
    };
    // nvidia-smi is a client of the driver, so the pod goes whenever a manager pauses the clients.
    let pod = Pod::new(NAME, NAME)
        .on_nodes(deploy::CLIENT)
        .on_nodes_with(keys::POWER_LIMIT, limit)
        .init(container("set-power-limit", "set-power")?)
        .container(container(NAME, "keep-power")?);
    let mut operand = stack.operand(pod, "spec.nodePools", &PodOptions::default())?;
    operand
        .daemon_set
        .iter_mut()
        .for_each(|daemon_set| daemon_set.branch_off(name_for(limit), keys::POWER_LIMIT, limit));
    Ok(operand.account(Account::new(NAME, stack.namespace())))
}

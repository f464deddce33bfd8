//! The device plugin: offers a node's GPUs to the scheduler.

use super::stack::{Entrypoint, plugin_sockets, validations};
use super::{Stack, config_manager, health_agent, images, mps};
use crate::api::{EnvVar, Health, HealthAction};
use crate::model::keys::deploy;
use crate::operands::image::Image;
use crate::operands::objects::{Account, READ_NODES};
use crate::operands::pod::Pod;
use crate::operands::{Invalid, Operand};

pub const DAEMON_SET: &str = "nvidia-device-plugin-daemonset";
/// The name of the service account, the container and the program.
pub const NAME: &str = "nvidia-device-plugin";
pub const ENTRYPOINT: Entrypoint =
    Entrypoint { config_map: "nvidia-device-plugin-entrypoint", source: include_str!("device_plugin.sh") };

pub const SKIPPED_CODES: &str = "DP_DISABLE_HEALTHCHECKS";

pub fn image(stack: &Stack) -> Result<Image, Invalid> {
    stack.image(
        &images::DEVICE_PLUGIN,
        &stack.policy.device_plugin.component.workload.program.image,
        "spec.devicePlugin",
    )
}

/// After an XID the plugin withdraws the GPU until the plugin restarts, even for an application's fault. That would pass
/// for a lost GPU, so the plugin is told to ignore the harmless codes.
pub fn harmless_codes(stack: &Stack) -> Result<String, Invalid> {
    Ok(Vec::from_iter(skipped_codes(&stack.policy.health)?.iter().map(u32::to_string)).join(","))
}

pub fn skipped_codes(health: &Health) -> Result<Vec<u32>, Invalid> {
    let (has_agent, acts) = (health.agent.enabled, health.action != HealthAction::Report);
    if !has_agent && !acts {
        return Ok(Vec::new());
    }
    Ok(health_agent::table(health)?.harmless(has_agent && acts).collect())
}

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let policy = stack.policy;
    let mut workload = policy.device_plugin.component.workload.clone();
    let cdi = policy.cdi.enabled;

    let harmless = harmless_codes(stack)?;
    // The plugin reads a list with `all` or `xids` in it as turning every check off.
    let is_list = |variable: &&mut EnvVar| variable.name == SKIPPED_CODES && variable.value_from.0.is_null();
    for variable in workload.program.env.iter_mut().filter(is_list) {
        let turns_all_off = ["all", "xids"].iter().any(|word| variable.value.to_lowercase().contains(word));
        if !harmless.is_empty() && !turns_all_off {
            variable.value = format!("{harmless},{}", variable.value).trim_end_matches(',').into();
        }
    }
    let workload = &workload;

    let plugin = ENTRYPOINT
        .container(NAME, &image(stack)?)
        .env("PASS_DEVICE_SPECS", "true")
        .env("FAIL_ON_INIT_ERROR", "true")
        .env("DEVICE_ID_STRATEGY", "uuid")
        .env("DEVICE_LIST_STRATEGY", if cdi { "cdi-annotations,cdi-cri" } else { "envvar" })
        .env_if(cdi, "CDI_ANNOTATION_PREFIX", "cdi.k8s.io/")
        .env("NVIDIA_VISIBLE_DEVICES", "all")
        .env("NVIDIA_DRIVER_CAPABILITIES", "all")
        .env("MPS_ROOT", mps::root(stack)?)
        .env_if(!harmless.is_empty(), SKIPPED_CODES, &harmless)
        .env_if(policy.gds.enabled, "GDS_ENABLED", "true")
        .env_if(policy.gds.enabled, "MOFED_ENABLED", "true")
        .env_if(policy.gdrcopy.enabled, "GDRCOPY_ENABLED", "true")
        .mount(plugin_sockets())
        .mount(stack.host_root()?.read_only())
        .mounts(stack.driver_mounts()?)
        .mounts(mps::mounts(stack)?);
    let plugin = config_manager::reader(stack, stack.with_cdi(stack.with_mig_strategy(plugin))?).customise(workload);

    let pod = Pod::new(DAEMON_SET, NAME)
        .on_nodes(deploy::DEVICE_PLUGIN)
        .host_network(workload.host_network)
        .init(stack.toolkit_gate(validations())?)
        .container(plugin);
    let pod = config_manager::add(stack, stack.with_gpus(pod, NAME)?, NAME, &workload.resources)?;
    let account = Account::new(NAME, stack.namespace()).in_cluster(&[READ_NODES]);
    Ok(stack
        .operand(pod, "spec.devicePlugin", &policy.device_plugin.component.pod)?
        .account(account)
        .with([ENTRYPOINT.config_map()]))
}

//! The MIG manager: partitions a node's GPUs as its `nvidia.com/mig.config` label asks.

use std::sync::LazyLock;

use serde_json::json;

use super::stack::{Entrypoint, host_sys, validations};
use super::{Stack, images, mig_agent};
use crate::api::env_value;
use crate::model::keys::deploy;
use crate::operands::objects::Account;
use crate::operands::pod::Pod;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Manifest, Operand, or};
use crate::{mig, yaml};

pub const NAME: &str = "nvidia-mig-manager";
pub const DEFAULT_LAYOUTS: &str = "default-mig-parted-config";
const DEFAULT_CLIENTS: &str = "default-gpu-clients";
pub const ENTRYPOINT: Entrypoint =
    Entrypoint { config_map: "nvidia-mig-manager-entrypoint", source: include_str!("mig_manager.sh") };

static LAYOUTS: LazyLock<String> = LazyLock::new(|| yaml::to_string(&mig::default_layouts()));
/// The host services that hold GPUs open on a DGX system.
static CLIENTS: LazyLock<String> = LazyLock::new(|| {
    let units = [
        "nvsm",
        "nvsm-mqtt",
        "nvsm-core",
        "nvsm-api-gateway",
        "nvsm-notifier",
        "nv_peer_mem",
        "nvidia-dcgm",
        "dcgm",
        "dcgm-exporter",
    ];
    yaml::to_string(&json!({"version": "v1", "systemd-services": units.map(|unit| format!("{unit}.service"))}))
});

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.policy.mig_manager;
    let workload = &settings.component.workload;
    let image = stack.image(&images::MIG_MANAGER, &workload.program.image, "spec.migManager")?;
    let (custom, merges) =
        settings.config.as_ref().map_or(("", false), |config| (&config.name, config.merge_with_generated));
    let (layouts_name, clients_name) =
        (or(custom, DEFAULT_LAYOUTS), or(&settings.gpu_clients_config.name, DEFAULT_CLIENTS));
    let unless_redirected = |variable, entry| env_value(&workload.program.env, variable).is_none().then_some(entry);
    let clients =
        Volume::config_map("gpu-clients", clients_name).needing(unless_redirected("GPU_CLIENTS_FILE", "clients.yaml"));

    let manager = ENTRYPOINT
        .container(NAME, &image)
        .node_name_env()
        .env_field("POD_NAME", "metadata.name")
        .namespace_env("POD_NAMESPACE")
        .namespace_env("DEFAULT_GPU_CLIENTS_NAMESPACE")
        .env("GPU_CLIENTS_FILE", "/gpu-clients/clients.yaml");
    // The manager generates layouts from the hardware unless `CONFIG_FILE` is set. The default file is its last resort.
    let layouts = Volume::config_map("mig-parted-config", layouts_name);
    let (installer, manager) = mig_agent::install(stack, merges.then_some(custom), manager)?;
    let manager = if merges {
        manager
    } else if custom.is_empty() {
        let mount = layouts.item(mig::KEY, "config-default.yaml").at("/mig-parted-config");
        manager.env("DEFAULT_CONFIG_FILE", "/mig-parted-config/config-default.yaml").mount(mount)
    } else {
        let mount = layouts.needing(unless_redirected("CONFIG_FILE", mig::KEY)).at("/mig-parted-config");
        manager.env("CONFIG_FILE", "/mig-parted-config/config.yaml").mount(mount)
    };
    let manager = manager
        .mounts([clients.at("/gpu-clients"), stack.host_root()?])
        .mount(host_sys())
        .mounts(stack.driver_mounts()?);
    let pod = installer
        .into_iter()
        .fold(Pod::new(NAME, NAME), Pod::init)
        .on_nodes(deploy::MIG_MANAGER)
        .host_pid(true)
        .host_network(workload.host_network)
        .spec(|spec| spec.host_ipc = Some(true))
        .init(stack.toolkit_gate(validations())?)
        .container(stack.with_cdi(manager)?.customise(workload));

    let config_maps = &["create", "get", "list", "patch", "update"];
    let account = Account::new(NAME, stack.namespace())
        .in_cluster(&[("", "nodes", &["get", "list", "patch", "update", "watch"]), ("", "pods", &["list"])])
        .in_namespace(&[("", "configmaps", config_maps), ("", "pods", &["delete", "get", "list", "watch"])]);
    Ok(stack
        .operand(stack.with_gpus(pod, NAME)?, "spec.migManager", &settings.component.pod)?
        .account(if merges { mig_agent::grant(account) } else { account })
        .with([ENTRYPOINT.config_map()])
        .with((layouts_name == DEFAULT_LAYOUTS).then(|| Manifest::config_map(DEFAULT_LAYOUTS, mig::KEY, &LAYOUTS)))
        .with(
            (clients_name == DEFAULT_CLIENTS).then(|| Manifest::config_map(DEFAULT_CLIENTS, "clients.yaml", &CLIENTS)),
        ))
}

//! Puts our agent into the MIG manager's pod, to hold changes back from jobs and to merge custom profiles.

use super::{Stack, own_image};
use crate::api::{MigManager, env_value};
use crate::operands::Invalid;
use crate::operands::container::Container;
use crate::operands::objects::Account;
use crate::operands::volume::Volume;

pub const INSTALLER: &str = "install-mig-agent";
/// `mig_manager.sh` has this path too.
const DIRECTORY: &str = "/mig-agent";
const FIELD: &str = "spec.migManager.config.mergeWithGenerated";

/// The init container that brings the agent, if there is to be one, and the manager's container set up to run it.
/// `merged` is the ConfigMap to merge.
pub fn install(
    stack: &Stack,
    merged: Option<&str>,
    manager: Container,
) -> Result<(Option<Container>, Container), Invalid> {
    let settings = &stack.policy.mig_manager;
    let can_run = settings.component.workload.program.args.is_empty() && stack.settings.knows_own_image();
    let manager = match merged {
        Some(config_map) => {
            refuse_conflicts(settings, config_map)?;
            manager.env("MIG_CUSTOM_CONFIG_MAP", config_map)
        }
        None if can_run => manager,
        None => return Ok((None, manager)),
    };
    let directory = Volume::scratch("mig-agent").at(DIRECTORY);
    let installer = Container::new(INSTALLER, &own_image::of(stack.settings, &stack.policy.registry, FIELD)?)
        .command(&["gpu-operator", "mig", "install", DIRECTORY])
        .resources(&settings.component.workload.resources)
        .mount(directory.clone());
    Ok((Some(installer), manager.env_field("POD_UID", "metadata.uid").mount(directory)))
}

pub fn grant(account: Account) -> Account {
    account
        .in_cluster_as("nvidia-mig-manager-events", &[("events.k8s.io", "events", &["create"])])
        .in_namespace_as("nvidia-mig-manager-agent", &[("", "configmaps", &["watch"])])
}

fn refuse_conflicts(settings: &MigManager, config_map: &str) -> Result<(), Invalid> {
    let program = &settings.component.workload.program;
    let problem = if config_map.is_empty() {
        "there is nothing to merge; set spec.migManager.config.name"
    } else if !program.args.is_empty() {
        "spec.migManager.args replaces the script that starts the merging; remove it"
    } else if env_value(&program.env, "CONFIG_FILE").is_some() {
        "CONFIG_FILE in spec.migManager.env names another file of profiles; remove it"
    } else {
        return Ok(());
    };
    Err(Invalid::new(FIELD, problem))
}

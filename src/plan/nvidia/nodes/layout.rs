//! How NVIDIA's plugins turn a node's GPUs into devices, which the count has to know.

use super::mig;
use super::role::Role;
use crate::api::{ClusterPolicySpec, MIG_DISABLED, env_value};
use crate::model::Kind;
use crate::model::keys::{self, deploy};
use crate::operands::nvidia::device_plugin;
use crate::plan::node::count::{self, Layout};
use crate::plan::node::{DRIVER, Draft};
use crate::plan::nvidia::node_pools::policy_of;
use crate::plan::nvidia::{PolicyPass, configs};
use crate::snapshot::Vendor;

/// The partition of a node that someone else has divided.
const UNNAMED_MIG: &str = "mig";

/// Whether a deploy label asks for its operand, even if that is paused.
fn is_wanted(draft: &Draft, label: &str) -> bool {
    draft.label(label).is_some_and(|value| value != "false")
}

/// Whether the node is meant to offer GPUs through a device plugin of ours.
fn wants_plugin(policy: &ClusterPolicySpec, draft: &Draft) -> bool {
    let is_wanted = |label| is_wanted(draft, label);
    let plugin = &policy.device_plugin.component;
    (is_wanted(deploy::DEVICE_PLUGIN) && plugin.on_unless_disabled() && draft.has_affinity(&plugin.pod.affinity.0))
        || (is_wanted(deploy::SANDBOX_DEVICE_PLUGIN) && policy.sandbox_device_plugin.on_if_enabled())
        || (is_wanted(deploy::KATA_DEVICE_PLUGIN) && policy.kata_sandbox_device_plugin.on_if_enabled())
}

fn partition(policy: &ClusterPolicySpec, role: Role, draft: &Draft, is_changing: bool) -> String {
    let env = &policy.device_plugin.component.workload.program.env;
    let profile = draft.node.labels.get(keys::MIG_CONFIG).filter(|profile| !["", MIG_DISABLED].contains(profile));
    // Only our agent tells an edited profile from one that is applied again after a reboot.
    let applied = draft.annotation(keys::MIG_PASSED).unwrap_or(if is_changing { "changing" } else { "" });
    match (profile, env_value(env, "NVIDIA_VISIBLE_DEVICES").filter(|visible| *visible != "all")) {
        _ if role != Role::Container => {
            format!("{role:?}/{}", draft.label("nvidia.com/vgpu.config").unwrap_or_default())
        }
        (Some(profile), _) => format!("{profile}/{:?}/{applied}", policy.mig.strategy),
        _ if draft.node.has_mig_devices() => UNNAMED_MIG.into(),
        (None, visible) => visible.unwrap_or_default().into(),
    }
}

pub fn count(pass: &mut PolicyPass, draft: &mut Draft) {
    let policy = policy_of(pass.policy, draft);
    if draft.has_applied(Vendor::Nvidia, DRIVER) && draft.label(keys::DRIVER_VARIANT).is_none() {
        // It is losing its driver.
        return;
    }
    if is_wanted(draft, deploy::DRA_DRIVER) {
        return count::plan_for_dra(pass, draft, Vendor::Nvidia, || {
            device_plugin::skipped_codes(&policy.health).unwrap_or_default()
        });
    }
    if !wants_plugin(policy, draft) {
        return;
    }
    let config_map = pass.snapshot.object(Kind::ConfigMap, &policy.device_plugin.config.name);
    let entry = config_map.and_then(|live| live.content.entries.get(configs::chosen_entry(policy, draft)?));
    let (role, is_changing) = (Role::of(pass.policy, draft), mig::is_changing(draft));
    // A node that is to change its workload keeps its plugin for as long as it has jobs.
    let serves_containers = draft.operand_pod(device_plugin::DAEMON_SET).is_some();
    let has_former_plugin = count::has_plugin(draft, Vendor::Nvidia) && serves_containers != (role == Role::Container);
    let kept = has_former_plugin.then(|| count::partition(draft.node, Vendor::Nvidia)).flatten();
    let partition = kept.unwrap_or_else(|| partition(policy, role, draft, is_changing));
    let replicas = entry.and_then(|entry| {
        let shared = entry.as_plugin_config().shared.iter();
        let applying = shared.filter(|(resource, _)| !(partition.is_empty() && resource.contains("/mig-")));
        applying.map(|(_, shared)| shared.replicas).max()
    });
    let number = |key| draft.node.labels.get(key)?.parse().ok();
    let layout = Layout {
        discovered_gpus: number(keys::GPU_COUNT),
        discovered_replicas: number(keys::GPU_REPLICAS),
        is_discovered: partition == UNNAMED_MIG,
        partition,
        replicas: replicas.unwrap_or(1).max(1),
        is_changing,
    };
    count::plan(pass, draft, Vendor::Nvidia, &layout);
}

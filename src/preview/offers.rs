//! What the device plugin of a node would offer after a change.

use std::collections::BTreeMap;

use crate::api::{ClusterPolicySpec, MigStrategy};
use crate::model::Kind;
use crate::model::keys::{self, deploy};
use crate::operands::nvidia::config_files::Shared;
use crate::snapshot::{Node, Snapshot, Vendor};

const SHARED_SUFFIX: &str = ".shared";

/// The settings that decide a node's resources.
#[derive(PartialEq)]
struct Plugin {
    shared: BTreeMap<String, Shared>,
    strategy: Option<MigStrategy>,
}

impl Plugin {
    /// Gives nothing for a node without our plugin.
    fn on(snapshot: &Snapshot, node: &Node) -> Option<Self> {
        let resource = snapshot.policies.values().min_by_key(|policy| (&policy.created, &policy.name))?;
        let policy: &ClusterPolicySpec = resource.spec.as_ref().ok()?;
        let policy = policy.in_pool(policy.node_pool(node.labels.get(keys::POOL)));
        let plugin = &policy.device_plugin;
        if !plugin.component.on_unless_disabled() || node.labels.get(deploy::DEVICE_PLUGIN)? == "false" {
            return None;
        }
        let entry = node.labels.get(keys::PLUGIN_CONFIG).unwrap_or(&plugin.config.default);
        let config =
            snapshot.object(Kind::ConfigMap, &plugin.config.name).and_then(|live| live.content.entries.get(entry));
        let shared = config.map(|entry| entry.as_plugin_config().shared.clone()).unwrap_or_default();
        Some(Self { shared, strategy: policy.mig.strategy })
    }
}

fn has_amds_plugin(snapshot: &Snapshot, node: &Node) -> bool {
    let mut configs = snapshot.device_configs.values();
    let own = configs.find(|config| node.labels.get(keys::amd::OWNER) == Some(&config.name));
    own.is_some_and(|config| config.spec.as_ref().map_or(true, |spec| spec.device_plugin.enable_device_plugin))
}

/// How many of `resource` the node would offer, if the change bears on that.
pub fn after(before: &Snapshot, after: &Snapshot, name: &str, resource: &str) -> Option<u32> {
    let (node, changed) = before.nodes.get(name).zip(after.nodes.get(name))?;
    if Vendor::of_resource(resource) == Some(Vendor::Amd) {
        return (has_amds_plugin(before, node) && !has_amds_plugin(after, changed)).then_some(0);
    }
    let old = Plugin::on(before, node)?;
    let Some(new) = Plugin::on(after, changed) else { return Some(0) };
    if new == old {
        return None;
    }
    // Each strategy has other names for a MIG device.
    let is_mig_device =
        resource.contains("/mig-") || (old.strategy == Some(MigStrategy::Single) && node.has_mig_devices());
    if new.strategy != old.strategy && is_mig_device {
        return Some(0);
    }
    let plain = resource.trim_end_matches(SHARED_SUFFIX);
    let [old, new] = [old, new].map(|plugin| plugin.shared.get(plain).copied());
    if new.is_some_and(|shared| shared.is_renamed) != resource.ends_with(SHARED_SUFFIX) {
        return Some(0);
    }
    let [old, new] = [old, new].map(|shared| shared.map_or(1, |shared| shared.replicas.max(1)));
    let offered: u32 = node.gpus.iter().find(|(offered, _)| offered == resource)?.1.parse().ok()?;
    Some((offered / old).saturating_mul(new))
}

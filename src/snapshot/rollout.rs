//! The record of a resource's rollouts, and the users' pauses, approvals and retries. All are annotations of the
//! resource, so they outlast nodes, and neither Helm nor a GitOps tool sets them back.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::amd::DeviceConfigSpec;
use crate::api::{BLANK_SELECTOR, ClusterPolicySpec, DraPolicy, NvidiaDriverSpec};
use crate::hash::fingerprint;
use crate::json::text;
use crate::model::keys;

/// The block name that stands for the whole spec.
const WHOLE: &str = "spec";
/// The fields that say where and how a driver is rolled out, not what it is. A proven driver takes them from the spec.
const PLACEMENT: [&str; 14] = [
    "resources",
    "imagePullPolicy",
    "imagePullSecrets",
    "imageRegistrySecret",
    "upgradePolicy",
    "default",
    "nodeSelector",
    "tolerations",
    "labels",
    "annotations",
    "priorityClassName",
    "startupProbe",
    "livenessProbe",
    "readinessProbe",
];

pub trait HasPools {
    /// Each pool's name in the record, with the blocks of the spec that describe its driver.
    const POOLS: &[(&str, &[&str])];

    /// Finishes a spec that has been read from `spec`.
    fn complete(&mut self, _spec: &Value) -> Result<(), String> {
        Ok(())
    }
}

impl HasPools for ClusterPolicySpec {
    const POOLS: &[(&str, &[&str])] = &[("driver", &["driver", "gds", "gdrcopy"]), ("vgpu-manager", &["vgpuManager"])];

    fn complete(&mut self, spec: &Value) -> Result<(), String> {
        self.merge_node_pools(spec)
    }
}

impl HasPools for NvidiaDriverSpec {
    const POOLS: &[(&str, &[&str])] = &[("driver", &[WHOLE])];

    /// The default takes no selector, so a blank one is no mistake there.
    fn complete(&mut self, _spec: &Value) -> Result<(), String> {
        if self.default {
            self.node_selector.remove(BLANK_SELECTOR);
        }
        Ok(())
    }
}

impl HasPools for DeviceConfigSpec {
    const POOLS: &[(&str, &[&str])] = &[("driver", &["driver"])];
}

impl HasPools for DraPolicy {
    const POOLS: &[(&str, &[&str])] = &[];
}

/// A driver as a spec once described it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Described {
    pub version: String,
    /// The driver's fields, by the block of the spec that holds them.
    pub settings: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Context>,
}

/// The settings that are shared by all components, and that restart a driver when they change.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Context {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub mirror: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub root_fs: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub driver_install_dir: String,
}

impl Context {
    pub fn of(policy: &ClusterPolicySpec) -> Self {
        let paths = &policy.host_paths;
        let [mirror, root_fs, driver_install_dir] =
            [&policy.registry.mirror, &paths.root_fs, &paths.driver_install_dir].map(String::clone);
        Self { mirror, root_fs, driver_install_dir }
    }

    /// The policy with these settings in place of its own.
    pub fn in_policy(&self, policy: &ClusterPolicySpec) -> ClusterPolicySpec {
        let (mut policy, context) = (policy.clone(), self.clone());
        (policy.registry.mirror, policy.host_paths.root_fs) = (context.mirror, context.root_fs);
        policy.host_paths.driver_install_dir = context.driver_install_dir;
        policy
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Rollout {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proven: Option<Described>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate: Option<Candidate>,
}

/// A new driver that is being rolled out. Its times are in Unix seconds.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Candidate {
    pub driver: Described,
    pub since: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soaking_since: Option<i64>,
    pub has_soaked: bool,
    /// Whether it has passed on a node, and its canary if there is one.
    pub has_passed: bool,
    pub is_halted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollback: Option<Rollback>,
}

impl Candidate {
    /// The ID that an approval names. It covers `since`, so no approval counts for a later rollout of this driver.
    pub fn id(&self) -> String {
        fingerprint(&format!("{}/{}", self.since, self.driver.settings))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Rollback {
    pub evidence: String,
    /// The marks that identify a node with the candidate. Only such nodes are rolled back.
    pub marks: Vec<String>,
    /// The value of `keys::RETRIED` when the rollback began.
    pub retried: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollouts {
    /// Those of `keys::ROLLOUT_ANNOTATIONS` that the resource has.
    pub annotations: Value,
    /// What the spec says of each pool's driver now.
    pub settings: BTreeMap<&'static str, Value>,
    pub recorded: BTreeMap<String, Rollout>,
    /// The annotation `keys::FAILURES`.
    pub failures: String,
    pub is_paused: bool,
    pub pauses_fleet: bool,
    pub approved: String,
    pub retried: String,
}

fn block<'v>(spec: &'v Value, name: &str) -> &'v Value {
    match name {
        WHOLE => spec,
        _ if is_unused(name, &spec[name]) => &Value::Null,
        _ => &spec[name],
    }
}

/// A new chart changes the version of an extension whether or not that is on.
fn is_unused(name: &str, block: &Value) -> bool {
    ["gds", "gdrcopy"].contains(&name) && block["enabled"] != true
}

/// The fields of a block that are, or are not, among `PLACEMENT`.
fn fields(block: &Value, of_placement: bool) -> impl Iterator<Item = (String, Value)> {
    let all = block.as_object().into_iter().flatten().filter(|(name, value)| !is_unused(name, value));
    all.filter(move |(name, _)| PLACEMENT.contains(&name.as_str()) == of_placement)
        .map(|(name, value)| (name.clone(), value.clone()))
}

impl Rollouts {
    pub(super) fn read<S: HasPools>(annotations: &Value, spec: &Value) -> Self {
        let settings = |blocks: &[&str]| -> Value {
            blocks.iter().map(|name| (*name, Value::from_iter(fields(block(spec, name), false)))).collect()
        };
        let own = keys::ROLLOUT_ANNOTATIONS.into_iter().filter_map(|key| Some((key, annotations.get(key)?.clone())));
        Self {
            annotations: own.collect(),
            settings: S::POOLS.iter().map(|(pool, blocks)| (*pool, settings(blocks))).collect(),
            recorded: serde_json::from_str(text(&annotations[keys::ROLLOUTS])).unwrap_or_default(),
            failures: text(&annotations[keys::FAILURES]).into(),
            is_paused: annotations[keys::PAUSED] == "true",
            pauses_fleet: annotations[keys::FLEET_PAUSED] == "true",
            approved: text(&annotations[keys::APPROVED]).into(),
            retried: text(&annotations[keys::RETRIED]).into(),
        }
    }

    /// The pool's proven driver, unless the driver's own settings are still the same.
    fn earlier(&self, pool: &str) -> Option<&Described> {
        self.recorded.get(pool)?.proven.as_ref().filter(|proven| Some(&proven.settings) != self.settings.get(pool))
    }

    /// The pool's candidate, if the spec still asks for it and nobody has asked for a fresh try.
    pub fn candidate(&self, pool: &str) -> Option<&Candidate> {
        self.recorded.get(pool)?.candidate.as_ref().filter(|candidate| {
            Some(&candidate.driver.settings) == self.settings.get(pool)
                && candidate.rollback.as_ref().is_none_or(|rollback| rollback.retried == self.retried)
        })
    }

    /// For each pool that has an `earlier` driver, the spec with that in place of its own.
    pub(super) fn earlier_specs<S: HasPools>(&self, spec: &Value) -> impl Iterator<Item = (&'static str, Value)> {
        S::POOLS.iter().filter(|_| spec.is_object()).filter_map(move |(pool, blocks)| {
            let (proven, mut earlier) = (self.earlier(pool)?, spec.clone());
            for name in *blocks {
                let merged = fields(&proven.settings[name], false).chain(fields(block(spec, name), true));
                *(if *name == WHOLE { &mut earlier } else { &mut earlier[name] }) = merged.collect();
            }
            Some((*pool, earlier))
        })
    }
}

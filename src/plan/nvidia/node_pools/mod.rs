//! `spec.nodePools`: which pool each node is in, and so which settings it has.

pub mod placement;
pub mod power;
pub mod variants;

use std::collections::BTreeMap;

use serde_json::json;

use super::PolicyPass;
use super::driver::pools::{awaits_discovery, is_from_gpu_discovery};
use crate::api::{Allocation, ClusterPolicySpec, Expectation, NodePool, StringMap};
use crate::model::keys::{self, deploy};
use crate::operands::Invalid;
use crate::operands::nvidia::dra::kubelet_plugin;
use crate::operands::nvidia::pooled::POOLED;
use crate::plan::node::Draft;
use crate::plan::status::{Place, Reason, Report};

const COMPONENT: &str = "node-pools";
/// A pool's name becomes part of label values, beside a runtime's name.
const LONGEST_NAME: usize = 40;
/// What a pool's settings can cause cannot choose any pool, or nodes would go in and out for ever.
const RESULTS: [&str; 6] =
    [deploy::PREFIX, keys::POOL, keys::GPU_REPLICAS, keys::GPU_SHARING, keys::MPS_CAPABLE, "nvidia.com/mig.strategy"];
/// The same, once any pool has a MIG profile.
const RESULTS_OF_MIG: [&str; 7] = [
    keys::GPU_COUNT,
    keys::MIG_CONFIG,
    "nvidia.com/gpu.memory",
    "nvidia.com/gpu.multiprocessors",
    "nvidia.com/gpu.slices.",
    "nvidia.com/gpu.engines.",
    "nvidia.com/mig-",
];
/// The same, once any pool turns the driver on or off.
const RESULTS_OF_DRIVER: [&str; 4] =
    ["nvidia.com/cuda.", keys::DRIVER_VARIANT, keys::DRIVER_OWNER, keys::upgrade::STATE];

pub fn pool_of<'a>(policy: &'a ClusterPolicySpec, draft: &Draft) -> Option<&'a NodePool> {
    policy.node_pools.first().and_then(|_| policy.node_pool(draft.label(keys::POOL)))
}

/// The settings that hold for a node.
pub fn policy_of<'a>(policy: &'a ClusterPolicySpec, draft: &Draft) -> &'a ClusterPolicySpec {
    policy.in_pool(pool_of(policy, draft))
}

pub fn expectation_of(policy: &ClusterPolicySpec, draft: &Draft) -> Expectation {
    policy.health.expectation(pool_of(policy, draft).map(|pool| pool.expect).unwrap_or_default())
}

fn fault(pool: &NodePool, earlier: &[NodePool], results: &[&str]) -> Option<(&'static str, String)> {
    let name = &pool.name;
    let result = pool.node_selector.keys().find(|key| results.iter().any(|start| key.starts_with(start)));
    if name.len() > LONGEST_NAME || name.contains('.') || !keys::is_object_name(name) {
        Some(("name", format!("{name:?} must be 1 to {LONGEST_NAME} lower-case letters, digits and hyphens")))
    } else if earlier.iter().any(|other| other.name == *name) {
        Some(("name", format!("an earlier pool is called {name} too; rename one")))
    } else if let Some(key) = result {
        Some(("nodeSelector", format!("a pool's settings can change the label {key}; select on another")))
    } else {
        keys::selector_fault(&pool.node_selector).map(|problem| ("nodeSelector", problem))
    }
}

/// While a pool has a bad name or selector, nobody knows where a node belongs, so each keeps what it has.
pub fn first_fault(policy: &ClusterPolicySpec) -> Option<Invalid> {
    let (pools, mut results) = (&policy.node_pools, Vec::new());
    if !pools.is_empty() {
        results.extend(RESULTS.into_iter().chain([keys::POWER_LIMIT]));
    }
    if pools.iter().any(|pool| !pool.mig_profile.is_empty()) {
        results.extend(RESULTS_OF_MIG);
    }
    if pools.iter().any(|pool| pool.driver.enabled.is_some()) {
        results.extend(RESULTS_OF_DRIVER);
    }
    pools.iter().enumerate().find_map(|(index, pool)| {
        let (field, problem) = fault(pool, &pools[..index], &results)?;
        Some(Invalid::new(format!("spec.nodePools[{index}].{field}"), problem))
    })
}

/// Whether the node is still labelled for a pool that the policy does not have. That happens only while a pool has a
/// bad name or selector.
pub fn is_adrift(policy: &ClusterPolicySpec, draft: &Draft) -> bool {
    draft.label(keys::POOL).is_some() && pool_of(policy, draft).is_none()
}

/// A GPU's product counts without what sharing and MIG add to it.
fn selects(draft: &Draft, former: &StringMap, selector: &StringMap, is_current: bool) -> bool {
    let mut unmet = selector.iter().filter(|(key, value)| {
        let found = draft.label(key).or_else(|| former.get(*key).map(String::as_str));
        found != Some(value) && !(*key == keys::GPU_PRODUCT && found.map(keys::model_of) == Some(keys::model_of(value)))
    });
    if !is_current {
        return unmet.next().is_none();
    }
    let unmet: StringMap = unmet.map(|(key, value)| (key.clone(), value.clone())).collect();
    unmet.is_empty() || (awaits_discovery(draft, &unmet) && unmet.keys().all(|key| !former.contains_key(key)))
}

/// A node under DRA has no GPU feature discovery. So it keeps a copy of the labels from that which selectors can use.
fn remember_labels(draft: &mut Draft, pool: Option<&NodePool>) {
    let labels = draft.node.labels.iter().filter(|(key, _)| is_from_gpu_discovery(key) && !key.ends_with("timestamp"));
    let under_dra = pool.filter(|pool| pool.allocation == Allocation::Dra);
    let copy = under_dra.map(|_| json!(BTreeMap::from_iter(labels)).to_string());
    draft.set_annotation(keys::FORMER_LABELS, copy.as_deref());
}

/// Gives each of NVIDIA's nodes the label of its pool.
pub fn label(pass: &PolicyPass, drafts: &mut [Draft], report: &mut Report) {
    if let Some(invalid) = first_fault(pass.policy) {
        return report.block(Reason::InvalidSetting, Place::component(COMPONENT), || invalid.to_string());
    }
    for draft in drafts.iter_mut().filter(|draft| super::is_of_interest(draft.node)) {
        let current = draft.label(keys::POOL);
        let mut pools = pass.policy.node_pools.iter();
        let is_discovered = draft.label(keys::GPU_PRODUCT).is_some();
        let former = draft.annotation(keys::FORMER_LABELS).filter(|_| !is_discovered);
        let former = former.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        // A node that registers again under DRA has lost its pool's label, and the copy too.
        let has_returned =
            draft.node.labels.get(keys::GPU_PRESENT).is_none() && draft.pod_of(kubelet_plugin::NAME).is_some();
        let is_current =
            |pool: &NodePool| current == Some(&pool.name) || (has_returned && pool.allocation == Allocation::Dra);
        let pool = pools.find(|pool| selects(draft, &former, &pool.node_selector, is_current(pool)));
        if is_discovered {
            remember_labels(draft, pool);
        }
        draft.set_label(keys::POOL, pool.map(|pool| pool.name.as_str()));
    }
}

/// Ends all that concerns pools on a node that has lost its GPUs.
pub fn release(draft: &mut Draft) {
    let labels = POOLED.iter().map(|operand| operand.pool_label).chain([keys::POOL, keys::POWER_LIMIT]);
    labels.for_each(|key| draft.set_label(key, None));
    draft.set_annotation(keys::FORMER_LABELS, None);
}

//! `nodePools`: settings that only some nodes get.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{ClusterPolicySpec, StringMap};
use crate::json::{items, merge};

/// Each pool costs a copy of the policy, and up to eight DaemonSets.
pub(super) const MOST_POOLS: usize = 100;
/// The most bytes of JSON that all pools together may inherit. Each copy ends up in a DaemonSet, which the operator holds
/// in memory several times over.
const MOST_INHERITED: usize = 2 << 20;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct NodePool {
    /// Its nodes get it as their label `gpu-operator/pool`: up to 40 lower-case letters, digits and hyphens.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The labels that a node must have. Empty selects every GPU node that no earlier pool does.
    #[serde(deserialize_with = "super::read_selector")]
    #[schemars(extend("x-selector" = true))]
    pub node_selector: StringMap,
    /// The MIG profile of its MIG-capable nodes. Each takes a change once its GPUs are free.
    pub mig_profile: String,
    /// The most power that each of its GPUs may draw.
    #[schemars(range(min = 1, max = 10_000))]
    pub power_limit_watts: Option<u32>,
    /// What hands its GPUs to pods. A node changes over once it is empty, and keeps its driver.
    pub allocation: Allocation,
    /// What each of its nodes has at least.
    pub expect: super::Expectation,
    /// Whether the operator installs a driver. The driver's other settings are the policy's, or an NVIDIADriver's.
    pub driver: PoolDriver,
    /// The policy with the pool's blocks merged over it, if the pool has any.
    #[serde(skip)]
    pub policy: Option<Arc<ClusterPolicySpec>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Allocation {
    #[default]
    DevicePlugin,
    #[serde(rename = "DRA")]
    Dra,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PoolDriver {
    /// False for nodes that bring their own driver. Unset, the policy decides.
    pub enabled: Option<bool>,
}

/// The blocks of the policy that a pool can have too.
pub const POOL_BLOCKS: [&str; 8] =
    ["toolkit", "devicePlugin", "gfd", "dcgm", "dcgmExporter", "mig", "migManager", "validator"];

impl ClusterPolicySpec {
    /// Gives each pool its policy. `spec` is what this was read from, since only that tells unset fields from defaults.
    pub fn merge_node_pools(&mut self, spec: &Value) -> Result<(), String> {
        if self.node_pools.len() > MOST_POOLS {
            return Err(format!("nodePools: there may be at most {MOST_POOLS}"));
        }
        let others = spec.as_object().into_iter().flatten().filter(|(name, _)| *name != "nodePools");
        let shared: Value = others.map(|(name, block)| (name.clone(), block.clone())).collect();
        let has_blocks = |written: &Value| POOL_BLOCKS.iter().any(|block| written.get(block).is_some());
        let (heirs, size) =
            (items(&spec["nodePools"]).filter(|pool| has_blocks(pool)).count(), shared.to_string().len());
        // One copy costs no more than the policy itself.
        if heirs > 1 && heirs * size > MOST_INHERITED {
            return Err(format!(
                "nodePools: {heirs} pools with blocks of their own would each inherit {} KiB of the policy, and {} KiB in all is \
                 the most; use fewer pools, or move long lists such as env into the pools that need them",
                size >> 10,
                MOST_INHERITED >> 10
            ));
        }
        for (index, (pool, written)) in self.node_pools.iter_mut().zip(items(&spec["nodePools"])).enumerate() {
            if has_blocks(written) {
                let mut merged = shared.clone();
                let blocks = POOL_BLOCKS.into_iter().filter_map(|block| Some((block, written.get(block)?.clone())));
                merge(&mut merged, &blocks.collect());
                let policy = serde_path_to_error::deserialize(&merged);
                pool.policy = Some(Arc::new(policy.map_err(|error| format!("nodePools[{index}].{error}"))?));
            }
        }
        Ok(())
    }

    /// Whether any of its nodes is to have the DRA driver.
    pub fn wants_dra(&self) -> bool {
        self.dra.is_some() || self.node_pools.iter().any(|pool| pool.allocation == Allocation::Dra)
    }

    /// The settings from which the operands of the pools under DRA are built.
    pub fn for_dra_pools(&self) -> Self {
        Self { dra: Some(self.dra_driver.clone().unwrap_or_default()), node_pools: Vec::new(), ..self.clone() }
    }

    pub fn node_pool(&self, name: Option<&str>) -> Option<&NodePool> {
        self.node_pools.iter().find(|pool| Some(pool.name.as_str()) == name)
    }

    /// The settings that hold in a pool, or outside all pools.
    pub fn in_pool<'a>(&'a self, pool: Option<&'a NodePool>) -> &'a Self {
        pool.and_then(|pool| pool.policy.as_deref()).unwrap_or(self)
    }

    /// The policy itself, and then that of each pool which has its own.
    pub fn with_those_of_pools(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.node_pools.iter().filter_map(|pool| pool.policy.as_deref()))
    }
}

impl Allocation {
    pub fn other(self) -> Self {
        if self == Self::Dra { Self::DevicePlugin } else { Self::Dra }
    }
}

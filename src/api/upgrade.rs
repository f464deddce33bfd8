//! The policy by which running drivers are replaced.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyUpgrades {
    /// Replaces outdated drivers, node by node. When off, a driver is replaced only when you delete its pod.
    #[schemars(extend("x-stored" = true))]
    pub auto_upgrade: bool,
    #[serde(flatten)]
    pub rules: UpgradeRules,
}

// The same block as in a ClusterPolicy, but on by default.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolUpgrades {
    /// Replaces outdated drivers, node by node. When off, a driver is replaced only when you delete its pod.
    #[schemars(extend("x-stored" = true))]
    pub auto_upgrade: bool,
    #[serde(flatten)]
    pub rules: UpgradeRules,
}

impl Default for PoolUpgrades {
    fn default() -> Self {
        Self { auto_upgrade: true, rules: UpgradeRules::default() }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UpgradeRules {
    /// How many nodes may be upgraded at once; 0 sets no limit.
    #[schemars(range(min = 0), extend("x-stored" = true))]
    pub max_parallel_upgrades: i64,
    /// How many nodes may be cordoned or not ready, for any reason: a number, or a share that is rounded up.
    #[schemars(extend("x-stored" = true))]
    pub max_unavailable: IntOrString,
    /// How many nodes may have failed while further nodes are still started; 0 when unset.
    #[schemars(range(min = 0))]
    pub max_failures: i64,
    /// Starts no further node. Those under way finish.
    pub paused: bool,
    /// Jobs that may finish before anything is evicted.
    pub wait_for_completion: WaitForCompletion,
    /// The eviction of pods that use GPUs.
    pub pod_deletion: PodDeletion,
    /// The eviction of all pods, tried when that of the GPU pods fails.
    pub drain: Drain,
}

impl Default for UpgradeRules {
    fn default() -> Self {
        Self {
            max_parallel_upgrades: 1,
            max_unavailable: IntOrString::String("25%".into()),
            max_failures: 0,
            paused: false,
            wait_for_completion: WaitForCompletion::default(),
            pod_deletion: PodDeletion::default(),
            drain: Drain::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WaitForCompletion {
    /// A label selector for the pods to wait for, such as `app=train`. Empty waits for none.
    pub pod_selector: String,
    /// Seconds to wait before going on; 0 waits for as long as it takes.
    #[schemars(range(min = 0), extend("x-stored" = true))]
    pub timeout_seconds: i64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct EvictionRules {
    /// Also evicts pods that no controller would create again.
    #[schemars(extend("x-stored" = true))]
    pub force: bool,
    /// Also evicts pods with an emptyDir volume, whose data is lost.
    #[schemars(extend("x-stored" = true))]
    pub delete_empty_dir: bool,
    /// Seconds that the pods may take to go; 0 waits for as long as it takes.
    #[schemars(range(min = 0), extend("x-stored" = true))]
    pub timeout_seconds: i64,
}

impl Default for EvictionRules {
    fn default() -> Self {
        Self { force: false, delete_empty_dir: false, timeout_seconds: 300 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PodDeletion {
    #[serde(flatten)]
    pub eviction: EvictionRules,
    /// A label selector for pods that use a GPU without requesting one. They are evicted like those that do.
    pub pod_selector: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Drain {
    /// Drains the node instead of failing its upgrade.
    #[schemars(extend("x-stored" = true))]
    pub enable: bool,
    #[serde(flatten)]
    pub eviction: EvictionRules,
    /// A label selector for the pods to evict. Empty selects all.
    pub pod_selector: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Disruption {
    /// Starts no node in any pool, for any cause. Those under way finish.
    pub paused: bool,
    /// How many GPU nodes may be cordoned or not ready over all pools and causes: a number, or a share that is rounded up.
    pub max_unavailable: Option<IntOrString>,
    /// Makes the deletion of a ClusterPolicy or a GPUCluster wait until no pod uses its GPUs. A DeviceConfig's deletion
    /// always goes node by node.
    pub deletion_waits_for_jobs: bool,
}

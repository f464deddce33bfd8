//! The policy by which running drivers are replaced.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::Deserialize;

use super::StringMap;

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyUpgrades {
    /// Replaces outdated drivers, node by node. When off, a driver is replaced only when you delete its pod.
    #[schemars(extend("x-stored" = true))]
    pub auto_upgrade: bool,
    #[serde(flatten)]
    pub rules: UpgradeRules,
}

// An NVIDIADriver's upgrade policy differs from a ClusterPolicy's only in that `autoUpgrade` is on by default.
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
    /// Starts no further node, and uncordons those whose work has not begun.
    pub paused: bool,
    #[serde(flatten)]
    pub staging: Staging,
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
            staging: Staging::default(),
            wait_for_completion: WaitForCompletion::default(),
            pod_deletion: PodDeletion::default(),
            drain: Drain::default(),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Staging {
    /// The nodes on which a new driver must prove itself before any other gets it.
    pub canary: Option<Canary>,
    /// Takes the nodes that have a failed driver back to the last proven one. The spec stays as it is.
    pub auto_rollback: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Canary {
    /// The labels of the nodes that go first.
    pub node_selector: StringMap,
    /// How many nodes go first. Unset, all that `nodeSelector` matches do, or one if there is no selector.
    #[schemars(range(min = 1))]
    pub nodes: Option<i64>,
    /// How long they must all work before any other starts, such as `30m`.
    pub soak: String,
    /// With `Manual`, the others also wait for `kubectl gpu rollout approve`.
    pub approval: Approval,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    Manual,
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
    /// Starts no node in any pool, for any cause, and uncordons those whose work has not begun.
    pub paused: bool,
    /// How many GPU nodes may be cordoned or not ready over all pools and causes: a number, or a share that is rounded up.
    pub max_unavailable: Option<IntOrString>,
    /// Unless this is false, deleting the resource, its drivers or their namespace waits for the jobs on its GPUs, or is
    /// refused while they run.
    pub deletion_waits_for_jobs: Option<bool>,
    /// Planned work starts only inside one of these, and what has started finishes. Without any, it starts at any time.
    pub windows: Vec<Window>,
    /// A node label. The nodes with one value of it are finished before those with another start.
    pub group_by: String,
    /// What becomes of a node with a pod that is annotated `gpu-operator/do-not-disrupt` or `karpenter.sh/do-not-disrupt`.
    pub protected_jobs: ProtectedJobs,
    /// Has a node pull its new driver's images while its jobs still run. On unless disabled.
    pub pull_first: Option<bool>,
    /// Planned work takes only idle nodes for this long, such as `72h`, and evicts jobs from then on.
    pub evict_after: String,
    /// A job's pods get the annotation `gpu-operator/eviction-time` this long before planned work evicts them, such as `15m`.
    pub notice: String,
    /// Has new pods prefer the nodes that are done to those that wait for planned work. On unless disabled.
    pub steer: Option<bool>,
    /// A pod label. The pods of one namespace that have the same value of it are one job.
    pub job_label: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Window {
    /// When it opens, in cron's five fields, such as `0 22 * * 1-5`.
    pub schedule: String,
    /// How long it stays open, such as `6h`.
    pub duration: String,
    /// The schedule's time zone, such as `Europe/Berlin`; UTC when unset.
    pub time_zone: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProtectedJobs {
    /// Cordons such a node within the budget, so that its jobs end by themselves. Otherwise it is passed over.
    pub fence: bool,
    /// How long a node waits for them before they are evicted like any other, such as `72h`. Unset, it has no limit.
    pub timeout: String,
}

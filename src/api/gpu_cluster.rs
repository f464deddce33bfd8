//! `GPUCluster`, which offers GPUs through Dynamic Resource Allocation.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::Disruption;
use super::{
    ClusterPolicySpec, DEFAULT_KUBELET_DIR, Daemonsets, Dcgm, DcgmExporter, EnvVar, HostPaths, ImageSpec,
    ReadinessGate, Registry, Resources,
};
use crate::api::{Expectation, Health, NodePool, StringMap};

pub const GPU_CLUSTER_NAME: &str = "gpu-cluster";

/// The software that the GPU nodes should run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["draDriver"]))]
pub struct GpuClusterSpec {
    /// The DRA driver, which offers GPUs to the scheduler and prepares them for containers.
    pub dra_driver: DraDriver,
    /// A DCGM host engine of its own, in place of the one inside the exporter. Off unless enabled.
    pub dcgm: Dcgm,
    /// The exporter of GPU metrics. With this block it is on unless disabled.
    pub dcgm_exporter: Option<DcgmExporter>,
    /// Where things are on the nodes.
    pub host_paths: DraHostPaths,
    /// Settings for the components' pods.
    pub daemonsets: Daemonsets,
    /// Where every image is pulled from.
    pub registry: Registry,
    /// Keeps workloads off a new node until its GPUs work.
    pub readiness_gate: ReadinessGate,
    /// Limits on taking GPUs out of service, over all pools and both vendors.
    pub disruption: Disruption,
    /// What counts as a sick GPU, and what is done about one.
    pub health: Health,
    /// Groups of nodes with settings of their own. A node is in the first that selects it.
    #[schemars(length(max = super::MOST_POOLS))]
    pub node_pools: Vec<DraNodePool>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[schemars(extend("required" = ["name"]))]
pub struct DraNodePool {
    /// Its nodes get it as their label `gpu-operator/pool`: up to 40 lower-case letters, digits and hyphens.
    #[schemars(length(max = 253))]
    pub name: String,
    /// The labels that a node must have. Empty selects every GPU node that no earlier pool does.
    #[serde(deserialize_with = "super::read_selector")]
    #[schemars(extend("x-selector" = true))]
    pub node_selector: StringMap,
    /// What each of its nodes has at least.
    pub expect: Expectation,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DraHostPaths {
    /// The directory in which the driver's files are found; `/run/nvidia/driver` when unset.
    pub driver_install_dir: String,
    /// The kubelet's `--root-dir`, where plugins register.
    #[schemars(extend("x-stored" = true, "default" = DEFAULT_KUBELET_DIR))]
    pub kubelet_root_dir: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DraDriver {
    #[serde(flatten)]
    pub image: ImageSpec,
    /// The driver's feature gates, such as `MPSSupport`.
    pub feature_gates: BTreeMap<String, bool>,
    /// The allocation of GPUs and MIG partitions.
    pub gpus: Gpus,
    /// The allocation of memory that GPUs share over NVLink between nodes.
    pub compute_domains: ComputeDomains,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Gpus {
    /// The container that offers the GPUs on each node.
    pub kubelet_plugin: KubeletPlugin,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ComputeDomains {
    /// Whether ComputeDomain resources are served.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub enabled: Option<bool>,
    /// The controller of compute domains.
    pub controller: DraContainer,
    /// The container that serves compute domains on each node.
    pub kubelet_plugin: KubeletPlugin,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DraContainer {
    /// Environment variables for the container. They win over the operator's own.
    pub env: Vec<EnvVar>,
    /// CPU and memory for the container.
    pub resources: Resources,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KubeletPlugin {
    #[serde(flatten)]
    pub container: DraContainer,
    /// The gRPC service that the container's probes ask.
    pub healthcheck: Healthcheck,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Healthcheck {
    /// Whether the service runs and is probed.
    #[schemars(extend("x-stored" = true, "default" = true))]
    pub enabled: Option<bool>,
    /// Its port; 51516 for GPUs and 51515 for compute domains when unset.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}

impl DraDriver {
    pub fn has_compute_domains(&self) -> bool {
        self.compute_domains.enabled != Some(false)
    }

    pub fn has_feature(&self, gate: &str) -> bool {
        self.feature_gates.get(gate) == Some(&true)
    }
}

/// A GPUCluster as the policy that it amounts to, so that one planner serves both.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "GpuClusterSpec")]
pub struct DraPolicy(pub ClusterPolicySpec);

impl From<GpuClusterSpec> for DraPolicy {
    fn from(spec: GpuClusterSpec) -> Self {
        let DraHostPaths { driver_install_dir, kubelet_root_dir } = spec.host_paths;
        let has_exporter = spec.dcgm_exporter.as_ref().is_some_and(|exporter| exporter.component.on_unless_disabled());
        let pool = |DraNodePool { name, node_selector, expect }| NodePool {
            name,
            node_selector,
            expect,
            ..NodePool::default()
        };
        let mut policy = ClusterPolicySpec {
            dcgm: spec.dcgm,
            dcgm_exporter: spec.dcgm_exporter.unwrap_or_default(),
            host_paths: HostPaths { root_fs: "/".into(), driver_install_dir, kubelet_root_dir },
            daemonsets: spec.daemonsets,
            registry: spec.registry,
            readiness_gate: spec.readiness_gate,
            disruption: spec.disruption,
            health: spec.health,
            node_pools: spec.node_pools.into_iter().map(pool).collect(),
            ..Default::default()
        };
        policy.dcgm.component.enabled = Some(policy.dcgm.component.on_if_enabled());
        policy.dcgm_exporter.component.enabled = Some(has_exporter);
        policy.mig_manager.component.enabled = Some(false);
        policy.driver.use_nvidia_driver_crd = true;
        let validator = &mut policy.validator.workload.program.image;
        validator.image_pull_policy.clone_from(&spec.dra_driver.image.image_pull_policy);
        Self(ClusterPolicySpec { dra: Some(spec.dra_driver), ..policy })
    }
}

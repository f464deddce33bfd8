//! The one model of a driver, into which both a ClusterPolicy and an NVIDIADriver are read.

use std::borrow::Cow;

use k8s_openapi::api::core::v1::Toleration;

use crate::api::{
    ClusterPolicySpec, Daemonsets, DriverOptions, DriverType, Licence, NvidiaDriverSpec, Sidecar, UpdateStrategy,
};
use crate::model::keys::deploy;
use crate::operands::pod::gpu_toleration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin<'a> {
    Policy,
    Resource { name: &'a str, uid: &'a str },
}

#[derive(Clone, Debug)]
pub struct DriverConfig<'a> {
    pub origin: Origin<'a>,
    pub driver_type: DriverType,
    pub options: Cow<'a, DriverOptions>,
    pub gds: Cow<'a, Sidecar>,
    pub gdrcopy: Cow<'a, Sidecar>,
    pub repo_config: &'a str,
    pub licence: &'a Licence,
    pub licence_config_map: &'a str,
    pub topology: &'a str,
    /// The update strategy is always `OnDelete`: only an upgrade may replace a driver pod.
    pub daemon_sets: Daemonsets,
    /// The driver's own tolerations, which are added to the ones in `daemon_sets`.
    pub tolerations: &'a [Toleration],
}

impl<'a> DriverConfig<'a> {
    pub fn of_policy(policy: &'a ClusterPolicySpec) -> Self {
        let driver = &policy.driver;
        Self {
            origin: Origin::Policy,
            driver_type: DriverType::Gpu,
            options: Cow::Borrowed(&driver.options),
            gds: Cow::Borrowed(&policy.gds),
            gdrcopy: Cow::Borrowed(&policy.gdrcopy),
            repo_config: &driver.repo_config.config_map_name,
            licence: &driver.licensing_config.licence,
            licence_config_map: &driver.licensing_config.config_map_name,
            topology: &driver.virtual_topology.config,
            daemon_sets: Daemonsets { update_strategy: UpdateStrategy::OnDelete, ..policy.daemonsets.clone() },
            tolerations: &driver.tolerations,
        }
    }

    pub fn of_vgpu_manager(policy: &'a ClusterPolicySpec) -> Self {
        let manager = &policy.vgpu_manager;
        let options = DriverOptions {
            workload: manager.workload.clone(),
            volumes: manager.volumes.clone(),
            kernel_module_config: manager.kernel_module_config.clone(),
            manager: manager.driver_manager.clone(),
            ..Default::default()
        };
        Self {
            driver_type: DriverType::VgpuHostManager,
            options: Cow::Owned(options),
            repo_config: "",
            licence_config_map: "",
            topology: "",
            tolerations: &manager.tolerations,
            ..Self::of_policy(policy)
        }
    }

    pub fn of_resource(name: &'a str, uid: &'a str, spec: &'a NvidiaDriverSpec) -> Self {
        let mut labels = spec.labels.clone();
        labels.retain(|key, _| !key.starts_with("app.kubernetes.io/"));
        let others = spec.tolerations.iter().filter(|toleration| **toleration != gpu_toleration()).cloned();
        Self {
            origin: Origin::Resource { name, uid },
            driver_type: spec.driver_type,
            options: Cow::Borrowed(&spec.options),
            gds: Cow::Borrowed(&spec.gds),
            gdrcopy: Cow::Borrowed(&spec.gdrcopy),
            repo_config: &spec.repo_config.name,
            licence: &spec.licensing_config.licence,
            licence_config_map: &spec.licensing_config.name,
            topology: &spec.virtual_topology_config.name,
            daemon_sets: Daemonsets {
                labels,
                annotations: spec.annotations.clone(),
                tolerations: [gpu_toleration()].into_iter().chain(others).collect(),
                priority_class_name: spec.priority_class_name.clone(),
                pod_security_context: spec.pod_security_context.clone(),
                update_strategy: UpdateStrategy::OnDelete,
                ..Default::default()
            },
            tolerations: &[],
        }
    }

    /// The ConfigMaps that the pods may read.
    pub fn config_maps(&self) -> impl Iterator<Item = &str> {
        let options = &*self.options;
        let packages = if options.use_precompiled { ["", ""] } else { [self.repo_config, &options.cert_config.name] };
        let licence = if self.licence.secret_name.is_empty() { self.licence_config_map } else { "" };
        [&options.kernel_module_config.name, licence, self.topology]
            .into_iter()
            .chain(packages)
            .filter(|name| !name.is_empty())
    }

    pub fn is_resource(&self) -> bool {
        self.origin != Origin::Policy
    }

    /// Whether this is a ClusterPolicy's vGPU manager. An NVIDIADriver of the same type gets a different pod.
    pub fn is_vgpu_manager(&self) -> bool {
        !self.is_resource() && self.driver_type == DriverType::VgpuHostManager
    }

    /// The path of the block that holds the driver's settings.
    pub fn block(&self) -> &'static str {
        match self.origin {
            Origin::Resource { .. } => "spec",
            Origin::Policy if self.is_vgpu_manager() => "spec.vgpuManager",
            Origin::Policy => "spec.driver",
        }
    }

    pub fn field(&self, name: &str) -> String {
        format!("{}.{name}", self.block())
    }

    /// The node label that must be `true` for this driver to run.
    pub fn deploy_label(&self) -> &'static str {
        if self.driver_type == DriverType::VgpuHostManager { deploy::VGPU_MANAGER } else { deploy::DRIVER }
    }
}

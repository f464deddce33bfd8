//! What AMD's operands have in common: their images, their wait for the driver, and where they run.

use k8s_openapi::api::core::v1::Toleration;

use crate::api::amd::{DeviceConfigSpec, DriverType, ImageSource, Placement, PullPolicy};
use crate::api::{Daemonsets, RollingUpdate};
use crate::model::keys::amd::NodeKeys;
use crate::model::keys::amd::SICK_TAINT;
use crate::operands::container::Container;
use crate::operands::image::Image;
use crate::operands::pod::quarantine_toleration;
use crate::operands::pod::{Pod, toleration};
use crate::operands::volume::{Mount, Volume};
use crate::operands::{Invalid, Operand, Settings, or};

pub const HEALTH_DIR: &str = "/var/lib/amd-metrics-exporter";
/// Where most init containers see the node's `/sys`.
pub const HOST_SYS: &str = "/host-sys";

pub struct Stack<'a> {
    pub name: &'a str,
    pub settings: &'a Settings,
    pub namespace: &'a str,
    pub spec: &'a DeviceConfigSpec,
    pub keys: &'a NodeKeys,
    pub is_openshift: bool,
}

/// Mounts a directory that the node must have, at the same path in the container.
pub fn host(name: &str, path: &str) -> Mount {
    Volume::host_typed(name, path, "Directory").at(path)
}

pub fn devices() -> [Mount; 2] {
    [host("dev", "/dev"), host("sys", "/sys")]
}

pub fn account(suffix: &str) -> String {
    format!("amd-gpu-operator-{suffix}")
}

impl Stack<'_> {
    /// `field` is the path of the setting that names the image.
    pub(super) fn image(&self, field: &str, source: &ImageSource, default: &str) -> Result<Image, Invalid> {
        let reference = or(&source.image, default);
        let tag = reference.rsplit('/').next().and_then(|name| name.split_once(':')).map(|(_, tag)| tag);
        let pull_policy = match source.image_pull_policy {
            Some(PullPolicy::Always) => "Always",
            Some(PullPolicy::Never) => "Never",
            // Kubernetes has the same default.
            None if tag.is_none_or(|tag| tag == "latest") => "Always",
            Some(PullPolicy::IfNotPresent) | None => "IfNotPresent",
        };
        let secrets = self.spec.common_config.image_registry_secrets.iter().chain([&source.image_registry_secret]);
        let pull_secrets = secrets.map(|secret| secret.name.clone()).filter(|name| !name.is_empty()).collect();
        Image { reference: reference.into(), pull_policy, pull_secrets }.checked(field)?.via(&self.spec.registry)
    }

    /// The pod of the DaemonSet `NAME-suffix`.
    pub(super) fn pod(&self, suffix: &str, account_suffix: &str) -> Pod {
        Pod::bare(&format!("{}-{suffix}", self.name), &account(account_suffix)).selected_by("daemonset-name", self.name)
    }

    /// The pod of a component that watches over the GPUs. It waits for the driver, and has one second to stop.
    pub(super) fn watcher(&self, suffix: &str, account_suffix: &str) -> Result<Pod, Invalid> {
        Ok(self
            .pod(suffix, account_suffix)
            .selected_by("app.kubernetes.io/name", suffix)
            .spec(|spec| spec.termination_grace_period_seconds = Some(1))
            .init(self.init(self.driver_wait(), host("sys", "/sys").volume.at(HOST_SYS))?))
    }

    pub(super) fn driver_wait(&self) -> &'static str {
        match self.spec.driver.driver_type {
            DriverType::Container => include_str!("await_amdgpu.sh"),
            DriverType::VfPassthrough => include_str!("await_gim.sh"),
            DriverType::PfPassthrough => "true",
        }
    }

    /// The init container. Its script finds the node's `/sys` wherever `sys` puts it.
    pub(super) fn init(&self, script: &str, sys: Mount) -> Result<Container, Invalid> {
        let source = ImageSource { image: self.spec.common_config.init_container_image.clone(), ..Default::default() };
        let image = self.image("spec.commonConfig.initContainerImage", &source, "busybox:1.36")?;
        let container = Container::new("driver-init", &image).privileged();
        let container = match script {
            "true" => container.command(&["sh", "-c", "true"]),
            _ => container.script("sh", &script.replace(HOST_SYS, &sys.spec.mount_path)),
        };
        Ok(container.mount(sys))
    }

    /// The tolerations for the taints of a sick node.
    pub(super) fn sickness_tolerations(&self) -> Vec<Toleration> {
        match &self.spec.remediation_workflow.node_remediation_taints[..] {
            [] => vec![toleration(SICK_TAINT, None, "NoSchedule")],
            // A taint that only steers becomes `NoSchedule` for a repair.
            taints => {
                taints.iter().map(|it| toleration(&it.key, None, it.effect.trim_start_matches("Prefer"))).collect()
            }
        }
    }

    /// Finishes a pod that starts once KMM has loaded the driver. `block` is the path of its settings.
    pub(super) fn operand(&self, pod: Pod, block: &str, placement: &Placement) -> Result<Operand, Invalid> {
        let pod = pod.when(self.spec.driver.uses_kmm(), |pod| pod.on_nodes_with(&self.keys.loaded, ""));
        self.early_operand(pod, block, placement)
    }

    pub(super) fn early_operand(&self, pod: Pod, block: &str, placement: &Placement) -> Result<Operand, Invalid> {
        let (selector, rollout) =
            (placement.selector.as_ref().unwrap_or(&self.spec.selector), &placement.upgrade_policy);
        let max_unavailable = rollout.max_unavailable.unwrap_or(1);
        if max_unavailable < 1 {
            return Err(Invalid::new(format!("{block}.upgradePolicy.maxUnavailable"), "it must be at least 1"));
        }
        let shared = Daemonsets {
            update_strategy: rollout.upgrade_strategy,
            rolling_update: RollingUpdate { max_unavailable: max_unavailable.to_string() },
            ..Default::default()
        };
        let pod = selector.iter().fold(pod, |pod, (key, value)| pod.on_nodes_with(key, value));
        let (common, gate) = (&self.spec.common_config.tolerations, &self.spec.readiness_gate.taint_key);
        let shared_tolerations = common.iter().cloned().chain((!gate.is_empty()).then(|| toleration(gate, None, "")));
        // A node returns only once its plugin offers the GPUs again.
        let of_workflow = self.sickness_tolerations().into_iter().filter(|_| self.spec.remediation_workflow.enable);
        let pod = pod.tolerating(shared_tolerations.chain(of_workflow));
        Ok(Operand::new(pod.tolerating(quarantine_toleration(&self.spec.health)).build(&shared)?))
    }
}

//! The driver: one DaemonSet for each platform of a pool.

mod config;
pub(super) mod containers;
mod digest;
mod files;
mod modules;
mod names;
mod platform;
#[cfg(test)]
mod tests;
pub mod toolkit;
mod vgpu_manager;

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Affinity, PodAffinityTerm, PodAntiAffinity};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};

use self::containers::Containers;
use self::files::Files;
use self::toolkit::Toolkit;
use super::stack::validations;
use super::{Runtime, Stack, images, openshift};
use crate::api::{DriverType, Sidecar};
use crate::hash::fingerprint;
use crate::model::{Key, keys};
use crate::operands::image::{Image, Published};
use crate::operands::objects::{Account, READ, Rule};
use crate::operands::pod::Pod;
use crate::operands::{Invalid, Manifest, Operand, extras, script};
pub use config::{DriverConfig, Origin};
pub use files::SUBSCRIPTION_VOLUME;
pub use modules::Module;
pub use names::{PROVEN, proven_name};
pub use platform::Platform;
pub(super) use vgpu_manager::unloader;

pub const DIGEST_VARIABLE: &str = "DRIVER_CONFIG_DIGEST";
pub const OPENSHIFT_VARIABLE: &str = "OPENSHIFT_VERSION";
pub const COMPONENT_LABEL: &str = "app.kubernetes.io/component";
const GUEST_COMPONENT: &str = "nvidia-driver";
const HOST_COMPONENT: &str = "nvidia-vgpu-host-manager";
const VGPU_COMPONENT: &str = "nvidia-vgpu-manager";
/// The values of `COMPONENT_LABEL` that mark a driver.
pub const COMPONENTS: [&str; 3] = [GUEST_COMPONENT, VGPU_COMPONENT, HOST_COMPONENT];

pub const MANAGER_CONTAINER: &str = "k8s-driver-manager";
pub const DRIVER_CONTAINER: &str = "nvidia-driver-ctr";
const PEERMEM_CONTAINER: &str = "nvidia-peermem-ctr";
const GDS_CONTAINER: &str = "nvidia-fs-ctr";
const GDRCOPY_CONTAINER: &str = "nvidia-gdrcopy-ctr";
/// The containers that build or load a module.
pub const INSTALLING_CONTAINERS: [&str; 6] = [
    DRIVER_CONTAINER,
    PEERMEM_CONTAINER,
    GDS_CONTAINER,
    GDRCOPY_CONTAINER,
    toolkit::CONTAINER,
    vgpu_manager::CONTAINER,
];
pub const PROBE_CONFIG_MAP: &str = "nvidia-driver-startup-probe";
const PROBE_FILE: &str = "startup-probe.sh";

/// What the driver manager needs to pause operands and, where upgrades are manual, to evict pods.
const RULES: &[Rule] = &[
    ("", "nodes", &["get", "list", "patch", "update", "watch"]),
    ("", "pods", READ),
    ("", "pods/eviction", &["create"]),
    ("apps", "daemonsets", &["get"]),
    ("resource.k8s.io", "resourceclaims", &["get", "list"]),
];

/// Gives the entries of a ConfigMap, or nothing if it does not exist.
pub type Entries<'a> = &'a dyn Fn(&str) -> Option<Vec<String>>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unbuildable {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The setting is sound, but not for this platform.
    #[error(transparent)]
    Unsupported(Invalid),
    #[error("{0} does not exist")]
    Missing(Key),
}

#[derive(Debug)]
pub struct Driver {
    pub operand: Operand,
    /// Changes when what the pod installs changes.
    pub digest: String,
    /// A fingerprint that changes when anything in the pod template changes.
    pub template: String,
}

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub config: &'a DriverConfig<'a>,
    pub platform: &'a Platform,
    pub name: &'a str,
    /// The value of `keys::DRIVER_VARIANT` on the DaemonSet's nodes.
    pub variant: &'a str,
    /// Whether to select on the base name as `app`, which matches the first platform's pods too. A live DaemonSet
    /// decides this, since a selector cannot be changed.
    pub shares_selector: Option<bool>,
    pub entries: Entries<'a>,
    pub runtime: Runtime,
    pub toolkit: Option<Toolkit<'a>>,
    /// An image to use for the driver manager in place of the configured one.
    pub manager_image: Option<&'a str>,
    /// A digest to use in place of the computed one.
    pub digest: Option<&'a str>,
}

/// The probe that all driver pods mount.
pub fn startup_probe() -> Manifest {
    Manifest::config_map(PROBE_CONFIG_MAP, PROBE_FILE, &script::program(&[include_str!("startup_probe.sh")]))
}

/// Whether a pod with these labels is a driver's. NVIDIA's operator gives its vGPU manager no component.
pub fn is_driver<'a>(label: impl Fn(&str) -> Option<&'a str>) -> bool {
    label(COMPONENT_LABEL).is_some_and(|component| COMPONENTS.contains(&component))
        || label("app").is_some_and(|app| app.starts_with(names::VGPU_DAEMON_SET))
}

pub fn build(stack: &Stack, request: &Request) -> Result<Driver, Unbuildable> {
    let Request { config, platform, .. } = *request;
    let account = config.account_name(platform);
    let pod = placed(Pod::new(request.name, &account), request)
        .host_pid(true)
        .host_network(config.options.workload.host_network)
        .tolerating(config.tolerations.iter().cloned().chain(stack.own_tolerations()));
    let (pod, digest, rules) = if config.is_vgpu_manager() {
        let pod = vgpu_manager::fill(pod, stack, request)?;
        let digest = request.digest.map_or_else(|| digest::of_vgpu_manager(&pod), String::from);
        (pod.annotation(keys::DIGEST, &digest), digest, vgpu_manager::RULES)
    } else {
        let (pod, computed) = fill(pod, stack, request)?;
        let digest = request.digest.map_or(computed, String::from);
        let pod = pod.each_container(|container| {
            let reads_it =
                [MANAGER_CONTAINER, DRIVER_CONTAINER, toolkit::CONTAINER].contains(&container.spec.name.as_str());
            container.when(reads_it, |container| container.fixed_env(DIGEST_VARIABLE, &digest))
        });
        (pod, digest, RULES)
    };
    if let Some(name) = pod.contested_volume() {
        let problem = format!("the driver's pod has a volume {name:?} already; give the ConfigMap another name");
        return Err(Invalid::new(config.block(), problem).into());
    }

    let mut daemon_set = pod.build(&config.daemon_sets)?;
    let template = fingerprint(&daemon_set.template().to_string());
    daemon_set.annotate_pods(keys::TEMPLATE, &template);
    daemon_set.annotate(keys::PLATFORM, platform.to_string());
    let account = Account::new(&account, stack.namespace());
    let account = if config.is_resource() { account } else { account.in_cluster(rules) };
    Ok(Driver { operand: openshift::admit(stack, Operand::new(daemon_set).account(account)), digest, template })
}

/// The accounts of all NVIDIADrivers share one cluster role, since the operator may write only those that it can name.
pub fn access_of_pools(stack: &Stack, accounts: &BTreeSet<&str>) -> Operand {
    let rules = [RULES, stack.openshift.map(|_| openshift::READ_VERSION).as_slice()].concat();
    let grant = Account::existing("nvidia-driver-pools", stack.namespace()).in_cluster(&rules);
    Operand::default().account(grant.for_others(accounts))
}

/// Gives the pod its containers, and says what its digest is.
fn fill(pod: Pod, stack: &Stack, request: &Request) -> Result<(Pod, String), Unbuildable> {
    let Request { config, platform, .. } = *request;
    let images = Images::resolve(stack, request)?;
    let files = Files::new(config, platform, request.runtime, request.entries)?;
    let containers = Containers { config, images: &images, files: &files };
    let driver = match stack.openshift.filter(|_| !config.options.use_precompiled) {
        Some(cluster) => containers.on_openshift(containers.driver(platform), cluster, request.toolkit.is_some()),
        None => containers.driver(platform),
    };
    let mut pod = pod
        .annotation("kubectl.kubernetes.io/default-container", DRIVER_CONTAINER)
        .init(containers.manager(stack.host_root()?))
        .container(driver)
        .when(config.options.rdma.enabled, |pod| pod.container(containers.peermem()))
        // Nothing mounts it, but it makes the kubelet create the directory.
        .declare([validations().volume])
        .declare(files.volumes.clone());
    for (extension, image, settings) in
        [(containers::GDS, &images.gds, &config.gds), (containers::GDRCOPY, &images.gdrcopy, &config.gdrcopy)]
    {
        if let Some(image) = image {
            pod = pod.container(containers.extension(&extension, image, settings));
        }
    }
    let extra = extras::mounts(config.block(), &config.options.volumes, &pod.volumes())?;
    pod.containers.iter_mut().take(1).for_each(|driver| driver.mounts.extend(extra.clone()));
    let pod = toolkit::add(pod, request, &images.driver);
    if config.is_resource() {
        return Ok((pod, digest::of_settings(stack, request, &images, &files.with(extra))));
    }
    let pod = stack.with_host_root(pod)?;
    let digest = digest::of_pod(&pod, stack.root_fs()?);
    Ok((pod, digest))
}

/// Labels the pod and says where it runs.
///
/// Kubernetes deletes a DaemonSet's pod the moment that its node stops matching. So the pod selects on labels that the
/// operator writes, and never on NFD's or the user's.
fn placed(pod: Pod, request: &Request) -> Pod {
    let Request { config, platform, .. } = *request;
    let is_host = config.driver_type == DriverType::VgpuHostManager;
    // A DaemonSet adopts the orphans that it selects, and deletes those on another DaemonSet's nodes. So only the
    // DaemonSets that NVIDIA's operator would make too get that operator's shared selector.
    let shares_selector = request.shares_selector.unwrap_or(platform.kernel.is_some());
    let pod = pod
        .on_nodes(config.deploy_label())
        .on_nodes_with(keys::DRIVER_VARIANT, request.variant)
        .spec(|spec| spec.termination_grace_period_seconds = is_host.then_some(120))
        .when(shares_selector && !config.is_resource() && platform.rhcos.is_none(), |pod| {
            pod.selected_by("app", config.base_name())
        });
    if config.is_vgpu_manager() {
        return apart_from(pod.label(COMPONENT_LABEL, VGPU_COMPONENT), &COMPONENTS);
    }
    let pod = pod
        .label(COMPONENT_LABEL, if is_host { HOST_COMPONENT } else { GUEST_COMPONENT })
        .label("nvidia.com/precompiled", &platform.kernel.is_some().to_string());
    match config.origin {
        Origin::Policy => apart_from(pod, &[GUEST_COMPONENT]),
        Origin::Resource { name, .. } => {
            // Anti-affinity binds both ways, so only host drivers need to name the host drivers' component.
            let pod = apart_from(pod, if is_host { &COMPONENTS } else { &COMPONENTS[..2] })
                .label("nvidia.com/node.os-version", &platform.os_tag())
                .on_nodes(keys::GPU_PRESENT)
                .on_nodes_with(keys::DRIVER_OWNER, name);
            platform
                .clean_kernel()
                .iter()
                .fold(pod, |pod, kernel| pod.label("nvidia.com/precompiled.kernel-version", kernel))
        }
    }
}

/// Keeps the pod off a node that still has another driver's.
fn apart_from(pod: Pod, components: &[&str]) -> Pod {
    let values = Some(components.iter().map(|component| (*component).to_owned()).collect());
    let test = LabelSelectorRequirement { key: COMPONENT_LABEL.into(), operator: "In".into(), values };
    let term = PodAffinityTerm {
        label_selector: Some(LabelSelector { match_expressions: Some(vec![test]), match_labels: None }),
        topology_key: "kubernetes.io/hostname".into(),
        ..Default::default()
    };
    let rule =
        PodAntiAffinity { required_during_scheduling_ignored_during_execution: Some(vec![term]), ..Default::default() };
    pod.spec(|spec| spec.affinity = Some(Affinity { pod_anti_affinity: Some(rule), ..Default::default() }))
}

pub struct Images {
    driver: Image,
    manager: Image,
    gds: Option<Image>,
    gdrcopy: Option<Image>,
}

impl Images {
    fn resolve(stack: &Stack, request: &Request) -> Result<Self, Invalid> {
        let Request { config, platform, .. } = *request;
        let (options, os) = (&*config.options, platform.os_tag());
        let mut driver = stack.image(&images::DRIVER, &options.workload.program.image, config.block())?;
        if let Some(kernel) = &platform.kernel {
            if driver.is_pinned() {
                let problem =
                    "a digest names one image, but each kernel needs its own; give a driver branch such as \"580\"";
                return Err(Invalid::new(config.field("version"), problem));
            }
            driver = driver.suffixed(kernel);
        }
        let mut manager = stack.image(&images::DRIVER_MANAGER, &options.manager.image, &config.field("manager"))?;
        if let Some(reference) = request.manager_image {
            manager.reference = reference.into();
        }
        let extension = |published: &Published, settings: &Sidecar, field: &str| match (
            settings.enabled,
            options.use_precompiled,
        ) {
            (false, _) => Ok(None),
            (true, true) => Err(Invalid::new(field, "it is built on the node; disable it, or turn usePrecompiled off")),
            (true, false) => Ok(Some(stack.image(published, &settings.program.image, field)?.suffixed(&os))),
        };
        Ok(Self {
            driver: driver.suffixed(&os),
            manager,
            gds: extension(&images::GDS, &config.gds, "spec.gds")?,
            gdrcopy: extension(&images::GDRCOPY, &config.gdrcopy, "spec.gdrcopy")?,
        })
    }
}

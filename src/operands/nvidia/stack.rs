//! What NVIDIA's operands have in common: host paths, start-up gates, and the way they reach the GPUs.

use k8s_openapi::api::core::v1::Toleration;

use super::openshift::OpenShift;
use super::{Runtime, Setup, dra, images};
use crate::api::{ClusterPolicySpec, DEFAULT_KUBELET_DIR, DEFAULT_TOOLKIT_DIR, ImageSpec, MigStrategy, PodOptions};
use crate::model::keys;
use crate::operands::container::Container;
use crate::operands::image::{Image, Published};
use crate::operands::pod::{Pod, quarantine_toleration, toleration};
use crate::operands::volume::{Mount, Volume, join};
use crate::operands::{Invalid, Manifest, Operand, Settings, absolute, or, script};

pub const VALIDATIONS: &str = "/run/nvidia/validations";
pub const DEFAULT_DRIVER_DIR: &str = "/run/nvidia/driver";
const HOST_ROOT_VOLUME: &str = "host-root";

#[derive(Clone, Copy)]
pub struct Stack<'a> {
    pub policy: &'a ClusterPolicySpec,
    pub settings: &'a Settings,
    /// The main toolkit's setup, which the other operands are made for.
    pub setup: Setup,
    pub openshift: Option<OpenShift<'a>>,
}

impl Stack<'_> {
    pub(super) fn namespace(&self) -> &str {
        &self.settings.namespace
    }

    /// `field` is the path of `spec`, for errors.
    pub(super) fn image(&self, published: &Published, spec: &ImageSpec, field: &str) -> Result<Image, Invalid> {
        published.resolve(spec, field, self.settings)?.via(&self.policy.registry)
    }

    /// Tolerates the readiness gate's taint and the quarantine's, which are meant to keep only jobs off a node.
    pub(super) fn own_tolerations(&self) -> impl Iterator<Item = Toleration> + use<> {
        let key = &self.policy.readiness_gate.taint_key;
        (!key.is_empty())
            .then(|| toleration(key, None, ""))
            .into_iter()
            .chain(quarantine_toleration(&self.policy.health))
    }

    pub(super) fn root_fs(&self) -> Result<&str, Invalid> {
        absolute("spec.hostPaths.rootFS", &self.policy.host_paths.root_fs, "/")
    }

    pub(super) fn driver_dir(&self) -> Result<&str, Invalid> {
        absolute("spec.hostPaths.driverInstallDir", &self.policy.host_paths.driver_install_dir, DEFAULT_DRIVER_DIR)
    }

    pub(super) fn kubelet_dir(&self) -> Result<&str, Invalid> {
        absolute("spec.hostPaths.kubeletRootDir", &self.policy.host_paths.kubelet_root_dir, DEFAULT_KUBELET_DIR)
    }

    pub(super) fn toolkit_dir(&self) -> Result<&str, Invalid> {
        absolute("spec.toolkit.installDir", &self.policy.toolkit.install_dir, DEFAULT_TOOLKIT_DIR)
    }

    pub(super) fn host_root(&self) -> Result<Mount, Invalid> {
        Ok(Volume::host(HOST_ROOT_VOLUME, self.root_fs()?).at("/host").following_host())
    }

    pub(super) fn driver_volume(&self) -> Result<Volume, Invalid> {
        Ok(Volume::host_dir("driver-install-dir", self.driver_dir()?))
    }

    /// The driver's files at `/driver-root`, as they come and go on the host.
    pub(super) fn driver_root(&self) -> Result<Mount, Invalid> {
        Ok(self.driver_volume()?.at("/driver-root").following_host())
    }

    /// The mounts of a container that reads `driver-ready` and writes CDI specifications.
    pub(super) fn driver_mounts(&self) -> Result<[Mount; 3], Invalid> {
        Ok([validations(), self.driver_root()?, Volume::host_dir("cdi-root", "/var/run/cdi").at("/var/run/cdi")])
    }

    pub(super) fn uses_nri(&self) -> Result<bool, Invalid> {
        let cdi = &self.policy.cdi;
        if cdi.nri_plugin_enabled && !(cdi.enabled && self.policy.toolkit.component.on_unless_disabled()) {
            let problem = "the NRI plugin needs CDI and the toolkit; enable both, or turn it off";
            return Err(Invalid::new("spec.cdi.nriPluginEnabled", problem));
        }
        Ok(cdi.nri_plugin_enabled)
    }

    pub(super) fn runtime_class_name(&self) -> Result<&str, Invalid> {
        let name = or(&self.policy.operator.runtime_class, "nvidia");
        let is_plain = name.len() <= 63 && !name.contains('.') && keys::is_object_name(name);
        let problem = || format!("{name:?} must be at most 63 lower-case letters, digits and inner hyphens");
        if is_plain { Ok(name) } else { Err(Invalid::new("spec.operator.runtimeClass", problem())) }
    }

    /// The RuntimeClass of operands that use the GPUs. NRI and CRI-O's hooks need none.
    pub(super) fn runtime_class(&self) -> Result<Option<&str>, Invalid> {
        let uses_hooks = self.setup.runtime == Runtime::Crio && !self.policy.cdi.enabled;
        (!self.uses_nri()? && !uses_hooks).then(|| self.runtime_class_name()).transpose()
    }

    /// Gives one of the pod's containers all GPUs, without taking them from the scheduler.
    pub(super) fn with_gpus(&self, pod: Pod, container: &str) -> Result<Pod, Invalid> {
        let class = self.runtime_class()?.map(String::from);
        let request = format!("nvidia.cdi.k8s.io/container.{container}");
        Ok(pod
            .spec(|spec| spec.runtime_class_name = class)
            .when(self.uses_nri()?, |pod| pod.annotation(&request, "management.nvidia.com/gpu=all")))
    }

    /// Sets the variables of a container that writes CDI specifications.
    pub(super) fn with_cdi(&self, container: Container) -> Result<Container, Invalid> {
        let (cdi, toolkit) = (self.policy.cdi.enabled, self.policy.toolkit.component.on_unless_disabled());
        let hook = join(self.toolkit_dir()?, "toolkit/nvidia-cdi-hook");
        Ok(container.env_if(cdi, "CDI_ENABLED", "true").env_if(cdi && toolkit, "NVIDIA_CDI_HOOK_PATH", &hook))
    }

    pub(super) fn with_mig_strategy(&self, container: Container) -> Container {
        let strategy = self.policy.mig.strategy;
        let container = match strategy {
            Some(strategy) => container.fixed_env("MIG_STRATEGY", strategy.name()),
            None => container,
        };
        container.when(strategy != Some(MigStrategy::None), |container| {
            container.fixed_env("NVIDIA_MIG_MONITOR_DEVICES", "all")
        })
    }

    pub(super) fn validator_image(&self) -> Result<Image, Invalid> {
        self.image(&images::VALIDATOR, &self.policy.validator.workload.program.image, "spec.validator")
    }

    pub(super) fn validator_container(&self, name: &str) -> Result<Container, Invalid> {
        let container = Container::new(name, &self.validator_image()?);
        Ok(container.privileged().run_as_root().resources(&self.policy.validator.workload.resources))
    }

    /// The init container that holds a pod back until the toolkit has passed validation. `mount` shows it the result.
    pub(super) fn toolkit_gate(&self, mount: Mount) -> Result<Container, Invalid> {
        Ok(self
            .validator_container("toolkit-validation")?
            .script("sh", include_str!("await_toolkit.sh"))
            .mount(mount.following_host())
            .user_env(&self.policy.validator.toolkit.env))
    }

    /// Tells the containers of a pod that mounts the host's root where that is, unless it is `/`.
    pub(super) fn with_host_root(&self, pod: Pod) -> Result<Pod, Invalid> {
        let root = self.root_fs()?;
        let moved = root != "/" && pod.volumes().iter().any(|volume| volume.name == HOST_ROOT_VOLUME);
        Ok(pod.each_container(|container| {
            let unset = container.env_value("HOST_ROOT").is_none();
            container.env_if(moved && unset, "HOST_ROOT", root)
        }))
    }

    /// Finishes a pod with its component's own settings, whose path is `block`, and with those that all share.
    pub(super) fn operand(&self, pod: Pod, block: &str, options: &PodOptions) -> Result<Operand, Invalid> {
        let pod = pod.customise(block, options)?.tolerating(self.own_tolerations());
        let shared = if self.policy.dra.is_some() { &dra::shared(self, "1", false) } else { &self.policy.daemonsets };
        Ok(Operand::new(self.with_host_root(pod)?.build(shared)?))
    }
}

/// The directory in which the validator records what has passed.
pub fn validations() -> Mount {
    Volume::host_dir("run-nvidia-validations", VALIDATIONS).at(VALIDATIONS)
}

pub fn host_sys() -> Mount {
    Volume::host_typed("host-sys", "/sys", "Directory").at("/sys")
}

pub fn plugin_sockets() -> Mount {
    const SOCKETS: &str = "/var/lib/kubelet/device-plugins";
    Volume::host("device-plugin", SOCKETS).at(SOCKETS)
}

/// The driver's directory, for a pod that must wait until it exists.
pub fn run_nvidia() -> Mount {
    Volume::host_typed("run-nvidia", "/run/nvidia", "Directory").at("/run/nvidia")
}

/// A script that starts an operand once the driver has passed. It is mounted from a ConfigMap, so that changing it
/// restarts nothing.
pub struct Entrypoint {
    pub config_map: &'static str,
    pub source: &'static str,
}

impl Entrypoint {
    pub fn text(&self) -> String {
        script::program(&[include_str!("await_driver.sh"), self.source])
    }

    pub fn config_map(&self) -> Manifest {
        Manifest::config_map(self.config_map, "entrypoint.sh", &self.text())
    }

    pub fn container(&self, name: &str, image: &Image) -> Container {
        let volume = Volume::config_map(self.config_map, self.config_map).mode(0o700);
        Container::new(name, image)
            .command(&["/bin/sh", "-c"])
            .args(&["/bin/entrypoint.sh"])
            .mount(volume.at("/bin/entrypoint.sh").file("entrypoint.sh").read_only())
            .privileged()
    }
}

//! The containers of a driver pod. Names of volumes and variables are part of the digest.

use k8s_openapi::api::core::v1::Probe;

use super::files::Files;
use super::{
    DRIVER_CONTAINER, DriverConfig, GDRCOPY_CONTAINER, GDS_CONTAINER, Images, PEERMEM_CONTAINER, PROBE_CONFIG_MAP,
    PROBE_FILE, Platform, unloader,
};
use crate::api::{DriverType, KernelModuleType, ProbeTiming, Sidecar};
use crate::operands::container::{Container, exec_probe};
use crate::operands::image::Image;
use crate::operands::nvidia::openshift::{OpenShift, TRUSTED_CA};
use crate::operands::volume::{Mount, Volume};

pub struct Containers<'a> {
    pub config: &'a DriverConfig<'a>,
    pub images: &'a Images,
    pub files: &'a Files,
}

/// A module that extends the driver.
pub struct Extension {
    container: &'static str,
    installer: &'static str,
    module: &'static str,
}

pub const GDS: Extension = Extension { container: GDS_CONTAINER, installer: "nvidia-gds-driver", module: "nvidia_fs" };
pub const GDRCOPY: Extension =
    Extension { container: GDRCOPY_CONTAINER, installer: "nvidia-gdrcopy-driver", module: "gdrdrv" };

impl Extension {
    pub fn script(&self) -> String {
        format!("{}exec {} install", include_str!("await_module.sh"), self.installer)
    }

    pub fn probe(&self) -> String {
        format!("grep -q '^{} ' /proc/modules", self.module)
    }
}

/// The driver's directory, which the kubelet makes if it is missing.
pub fn created_run_nvidia() -> Mount {
    Volume::host_dir("run-nvidia", "/run/nvidia").at("/run/nvidia")
}

fn mellanox() -> Mount {
    Volume::host_dir("run-mellanox-drivers", "/run/mellanox/drivers").at("/run/mellanox/drivers").following_host()
}

/// SUSE's precompiled images read the node's own modules.
fn host_modules() -> Mount {
    Volume::host_typed("lib-modules", "/lib/modules", "Directory").at("/run/host/lib/modules").read_only()
}

pub fn same_path(name: &str, path: &str) -> Mount {
    Volume::host(name, path).at(path)
}

fn sidecar_logs() -> [Mount; 2] {
    [same_path("var-log", "/var/log"), same_path("dev-log", "/dev/log").read_only()]
}

/// A probe with its delay, period, timeout and failure threshold.
fn timed(words: &[&str], [delay, period, timeout, failures]: [i32; 4]) -> Probe {
    Probe {
        initial_delay_seconds: Some(delay),
        period_seconds: Some(period),
        timeout_seconds: Some(timeout),
        failure_threshold: Some(failures),
        ..exec_probe(words)
    }
}

/// Whether a startup probe's timing is a user's. NVIDIA's chart and ours write their defaults into every resource.
fn is_chosen(timing: &ProbeTiming) -> bool {
    let ProbeTiming { initial_delay_seconds, period_seconds, timeout_seconds, failure_threshold, .. } = *timing;
    ![[0; 4], [60, 10, 60, 120]].contains(&[initial_delay_seconds, period_seconds, timeout_seconds, failure_threshold])
}

fn retimed(probe: Probe, timing: &ProbeTiming) -> Probe {
    let set = |seconds: i32| (seconds != 0).then_some(seconds);
    Probe {
        initial_delay_seconds: set(timing.initial_delay_seconds).or(probe.initial_delay_seconds),
        period_seconds: set(timing.period_seconds).or(probe.period_seconds),
        timeout_seconds: set(timing.timeout_seconds).or(probe.timeout_seconds),
        failure_threshold: set(timing.failure_threshold).or(probe.failure_threshold),
        success_threshold: set(timing.success_threshold),
        ..probe
    }
}

impl Containers<'_> {
    fn base(&self, name: &str, image: &Image) -> Container {
        Container::new(name, image).privileged().resources(&self.config.options.workload.resources)
    }

    fn host_mofed(&self) -> bool {
        let rdma = &self.config.options.rdma;
        rdma.enabled && rdma.use_host_mofed
    }

    fn with_rdma(&self, container: Container) -> Container {
        container.env_if(self.config.options.rdma.enabled, "GPU_DIRECT_RDMA_ENABLED", "true").env_if(
            self.host_mofed(),
            "USE_HOST_MOFED",
            "true",
        )
    }

    /// A sidecar of an NVIDIADriver gets every file, and one of a ClusterPolicy only those that it `reads`.
    fn sidecar_files(&self, reads: &[Mount]) -> Vec<Mount> {
        if self.config.is_resource() { self.files.all() } else { reads.to_vec() }
    }

    pub fn manager(&self, host_root: Mount) -> Container {
        let manager = unloader(&self.images.manager, host_root)
            .resources(&self.config.options.workload.resources)
            .env("ENABLE_GPU_POD_EVICTION", "true")
            .env("DRAIN_USE_FORCE", "false")
            .env("DRAIN_POD_SELECTOR_LABEL", "")
            .env("DRAIN_TIMEOUT_SECONDS", "0s")
            .env("DRAIN_DELETE_EMPTYDIR_DATA", "false")
            .mount(mellanox());
        self.with_rdma(manager).user_env(&self.config.options.manager.env)
    }

    pub fn driver(&self, platform: &Platform) -> Container {
        let (config, options) = (self.config, &*self.config.options);
        let program = &options.workload.program;
        // An NVIDIADriver's arguments follow `init`, and a ClusterPolicy's replace it.
        let init = (config.is_resource() || program.args.is_empty()).then_some("init");
        let args: Vec<_> = init.into_iter().chain(program.args.iter().map(String::as_str)).collect();
        let secret = if options.use_precompiled && !config.is_resource() { "" } else { &options.secret_env };

        let driver = self
            .base(DRIVER_CONTAINER, &self.images.driver)
            .shared_selinux_level()
            .command(&["nvidia-driver"])
            .args(&args)
            .node_name_env()
            .env_field("NODE_IP", "status.hostIP")
            .env_if(config.is_resource(), "NVIDIA_VISIBLE_DEVICES", "void")
            .env("KERNEL_MODULE_TYPE", options.kernel_module_type.name())
            // Older driver images know only this variable.
            .env_if(options.kernel_module_type == KernelModuleType::Open, "OPEN_KERNEL_MODULES_ENABLED", "true")
            .env_if(config.gds.enabled, "GDS_ENABLED", "true")
            .env_if(config.gdrcopy.enabled, "GDRCOPY_ENABLED", "true")
            .env_secret(secret)
            .mounts(self.driver_mounts())
            .mounts(self.files.all())
            .mounts((options.use_precompiled && platform.is_suse()).then(host_modules));
        let driver = self.with_rdma(driver).user_env(&program.env);
        if config.driver_type == DriverType::VgpuHostManager {
            driver.mounts([same_path("cgroup", "/sys/fs/cgroup"), same_path("vfio", "/dev/vfio")])
        } else {
            self.with_probes(driver).pre_stop("/bin/sh", include_str!("stop.sh"))
        }
    }

    /// Gives the driver's container what it needs to fetch packages on OpenShift.
    pub fn on_openshift(&self, driver: Container, cluster: OpenShift, has_toolkit: bool) -> Container {
        let driver = driver.when(has_toolkit || !self.config.is_resource(), |driver| {
            driver.env(super::OPENSHIFT_VARIABLE, cluster.version)
        });
        let Some(proxy) = cluster.proxy else { return driver };
        let variables = [("HTTPS_PROXY", &proxy.https), ("HTTP_PROXY", &proxy.http), ("NO_PROXY", &proxy.exceptions)];
        let set = |driver: Container, (name, value): (&str, &String)| {
            driver.fixed_env(name, value).fixed_env(&name.to_lowercase(), value)
        };
        let certificates = Volume::config_map(TRUSTED_CA, TRUSTED_CA).item("ca-bundle.crt", "tls-ca-bundle.pem");
        (variables.into_iter().filter(|(_, value)| !value.is_empty())).fold(driver, set).mounts(
            (!proxy.trusted_ca.is_empty()).then(|| certificates.at("/etc/pki/ca-trust/extracted/pem").read_only()),
        )
    }

    fn driver_mounts(&self) -> [Mount; 12] {
        const MOFED_SOURCES: &str = "/run/mellanox/drivers/usr/src";
        let sources = if self.host_mofed() { "/usr/src" } else { MOFED_SOURCES };
        let probe = Volume::config_map("driver-startup-probe-script", PROBE_CONFIG_MAP).mode(0o755);
        [
            created_run_nvidia().bidirectional(),
            Volume::host_dir("run-nvidia-fabricmanager", "/run/nvidia-fabricmanager").at("/run/nvidia-fabricmanager"),
            Volume::host_dir("run-nvidia-topologyd", "/run/nvidia-topologyd").at("/run/nvidia-topologyd"),
            same_path("var-log", "/var/log"),
            same_path("dev-log", "/dev/log"),
            Volume::host("host-os-release", "/etc/os-release").at("/host-etc/os-release").read_only(),
            Volume::host_dir("mlnx-ofed-usr-src", sources).at(MOFED_SOURCES).following_host(),
            mellanox(),
            Volume::host_typed("host-sys-devices-system", "/sys/devices/system", "Directory").at("/sys/devices/system"),
            same_path("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
            Volume::host_dir("nv-firmware", "/run/nvidia/driver/lib/firmware").at("/lib/firmware"),
            probe.at(&format!("/usr/local/bin/{PROBE_FILE}")).file(PROBE_FILE),
        ]
    }

    fn with_probes(&self, mut driver: Container) -> Container {
        let options = &*self.config.options;
        let check = ["sh", &format!("/usr/local/bin/{PROBE_FILE}")];
        let compiles = !(options.use_precompiled && self.config.is_resource());
        let startup = match options.startup_probe.as_ref().filter(|timing| is_chosen(timing)) {
            Some(timing) => retimed(timed(&check, [if compiles { 60 } else { 5 }, 10, 60, 120]), timing),
            // Six more failures make up for the initial delay, so that a driver has as long to compile.
            None => Probe {
                initial_delay_seconds: None,
                success_threshold: options.startup_probe.as_ref().map(|it| it.success_threshold).filter(|it| *it != 0),
                ..timed(&[check[0], check[1], "--wait"], [0, 10, 60, 126])
            },
        };
        let repeated = |timing| retimed(timed(&check, [0, 30, 60, 3]), timing);
        if let Some(timing) = &options.liveness_probe {
            driver = driver.liveness(repeated(timing));
        }
        if let Some(timing) = &options.readiness_probe {
            driver = driver.readiness(repeated(timing));
        }
        driver.startup(startup)
    }

    /// Loads `nvidia_peermem`, and again whenever a MOFED update has unloaded it.
    pub fn peermem(&self) -> Container {
        let check = ["sh", "-c", "nvidia-driver probe_nvidia_peermem"];
        self.base(PEERMEM_CONTAINER, &self.images.driver)
            .shared_selinux_level()
            .command(&["nvidia-driver"])
            .args(&["reload_nvidia_peermem"])
            .env_if(self.config.is_resource(), "NVIDIA_VISIBLE_DEVICES", "void")
            .env_if(self.host_mofed(), "USE_HOST_MOFED", "true")
            .mounts([created_run_nvidia().bidirectional(), mellanox()])
            .mounts(sidecar_logs())
            .mounts(self.sidecar_files(&self.files.parameters))
            .startup(timed(&check, [10, 10, 10, 120]))
            .liveness(timed(&check, [30, 30, 10, 1]))
    }

    pub fn extension(&self, extension: &Extension, image: &Image, settings: &Sidecar) -> Container {
        self.base(extension.container, image)
            .shared_selinux_level()
            .script("bash", &extension.script())
            .user_env(&settings.program.env)
            .env_secret(&self.config.options.secret_env)
            .mount(created_run_nvidia().following_host())
            .mounts(sidecar_logs())
            .mounts(self.sidecar_files(&self.files.packages))
            .startup(timed(&["sh", "-c", &extension.probe()], [10, 10, 10, 120]))
    }
}

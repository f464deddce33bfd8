//! The pod of a ClusterPolicy's vGPU manager, which is the driver of a host whose virtual machines share its GPUs.

use super::containers::{created_run_nvidia, same_path};
use super::files::Files;
use super::{MANAGER_CONTAINER, Request, Unbuildable, toolkit};
use crate::operands::container::Container;
use crate::operands::image::Image;
use crate::operands::nvidia::stack::host_sys;
use crate::operands::nvidia::{Stack, images};
use crate::operands::objects::{LABEL_NODES, READ, Rule};
use crate::operands::pod::Pod;
use crate::operands::volume::{Mount, Volume};
use crate::operands::{Invalid, extras};

pub(super) const CONTAINER: &str = "nvidia-vgpu-manager-ctr";
pub const RULES: &[Rule] =
    &[LABEL_NODES, ("", "pods", READ), ("", "pods/eviction", &["create"]), ("apps", "daemonsets", &["get"])];

/// The driver manager with evictions off, as nodes for virtual machines run it. `Containers::manager` turns them on.
pub fn unloader(image: &Image, host_root: Mount) -> Container {
    Container::new(MANAGER_CONTAINER, image)
        .privileged()
        .command(&["driver-manager"])
        .args(&["uninstall_driver"])
        .node_name_env()
        .namespace_env("OPERATOR_NAMESPACE")
        .env("NVIDIA_VISIBLE_DEVICES", "void")
        .env("ENABLE_GPU_POD_EVICTION", "false")
        .env("ENABLE_AUTO_DRAIN", "false")
        .mounts([created_run_nvidia().bidirectional(), host_root.read_only(), host_sys()])
}

pub fn fill(pod: Pod, stack: &Stack, request: &Request) -> Result<Pod, Unbuildable> {
    let (config, options) = (request.config, &*request.config.options);
    let image = stack.image(&images::VGPU_MANAGER, &options.workload.program.image, config.block())?;
    if image.reference.starts_with('/') || image.reference.contains("//") || image.reference.ends_with(':') {
        return Err(
            Invalid::new(config.block(), "NVIDIA publishes no image; set `repository` and `version` to yours").into()
        );
    }
    let image = image.suffixed(&request.platform.os_tag());
    let clearing = stack.image(&images::DRIVER_MANAGER, &options.manager.image, "spec.vgpuManager.driverManager")?;
    let directory = |name, path| Volume::host_typed(name, path, "Directory").at(path);
    let manager = Container::new(CONTAINER, &image)
        .privileged()
        .shared_selinux_level()
        .command(&["nvidia-driver"])
        .args(&["init"])
        .env_if(stack.openshift.is_some(), "OPENSHIFT_VERSION", stack.openshift.map_or("", |cluster| cluster.version))
        .mounts([
            created_run_nvidia().bidirectional(),
            Volume::host("host-os-release", "/etc/os-release").at("/host-etc/os-release"),
            directory("cgroup", "/sys/fs/cgroup"),
            directory("vfio", "/dev/vfio"),
            directory("var-log", "/var/log"),
            same_path("dev-log", "/dev/log"),
            same_path("firmware-search-path", "/sys/module/firmware_class/parameters/path"),
            Volume::host_dir("nv-firmware", "/run/nvidia/driver/lib/firmware").at("/lib/firmware"),
        ])
        .mounts(Files::default().each_entry(&options.kernel_module_config.name, "/drivers", request.entries)?)
        .customise(&options.workload);
    let mut pod = pod
        .annotation("kubectl.kubernetes.io/default-container", CONTAINER)
        .spec(|spec| spec.host_ipc = Some(true))
        .init(
            unloader(&clearing, stack.host_root()?)
                .resources(&options.workload.resources)
                .user_env(&options.manager.env),
        )
        .container(manager);
    let extra = extras::mounts(config.block(), &options.volumes, &pod.volumes())?;
    pod.containers.iter_mut().for_each(|manager| manager.mounts.extend(extra.clone()));
    Ok(stack.with_host_root(toolkit::add(pod, request, &image))?)
}

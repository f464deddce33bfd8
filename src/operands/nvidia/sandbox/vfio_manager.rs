//! The VFIO manager: binds a node's GPUs to `vfio-pci`, so that whole ones can be given to virtual machines.

use crate::model::keys::deploy;
use crate::operands::container::Container;
use crate::operands::nvidia::stack::host_sys;
use crate::operands::nvidia::{Stack, driver, images};
use crate::operands::objects::{Account, LABEL_NODES, READ};
use crate::operands::pod::Pod;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Operand};

pub const COMPONENT: &str = "vfio-manager";
pub const NAME: &str = "nvidia-vfio-manager";

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.policy.vfio_manager;
    let (workload, clearing) = (&settings.component.workload, &settings.driver_manager);
    let image = stack.image(&images::DRIVER_MANAGER, &clearing.image, "spec.vfioManager.driverManager")?;
    let unloader = driver::unloader(&image, stack.host_root()?).resources(&workload.resources).user_env(&clearing.env);
    let manager =
        Container::new(NAME, &stack.image(&images::VFIO_MANAGER, &workload.program.image, "spec.vfioManager")?)
            .privileged()
            .shared_selinux_level()
            .script("/bin/sh", include_str!("vfio_bind.sh"))
            .pre_stop("/bin/sh", "vfio-manage unbind --all")
            .env("HOST_ROOT", "/host")
            .mounts([stack.host_root()?.volume.at("/host"), host_sys()])
            .mount(Volume::host_typed("lib-modules", "/lib/modules", "Directory").at("/lib/modules").read_only())
            .customise(workload)
            .default_resources("100m", "200Mi");
    let pod = Pod::named_by("name", NAME)
        .on_nodes(deploy::VFIO_MANAGER)
        .host_network(workload.host_network)
        .init(unloader)
        .container(manager);
    let account = Account::new(NAME, stack.namespace()).in_cluster(&[
        LABEL_NODES,
        ("", "pods", READ),
        ("", "pods/eviction", &["create"]),
    ]);
    Ok(stack.operand(pod, "spec.vfioManager", &settings.component.pod)?.account(account))
}

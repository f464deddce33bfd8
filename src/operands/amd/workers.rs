//! Pods that do one thing on one node: reboot it, or move its GPUs to or from `vfio-pci`.

use super::stack::{Stack, account, devices, host};
use crate::api::amd::DriverType;
use crate::operands::container::Container;
use crate::operands::image::Image;
use crate::operands::{Invalid, Manifest, reboot};

const VIRTUAL_FUNCTIONS: &str = "7410 74b5 74b9 7461 73ae 74bd 74b6 74bc 75b8 75b0 75b3";
const PHYSICAL_FUNCTIONS: &str = "74a5 74a2 74b6 74a8 74a0 74a1 74a9 74bd 740f 7408 740c 75a3 75a0 75a8";

pub fn image(stack: &Stack) -> Result<Image, Invalid> {
    let default =
        format!("docker.io/rocm/gpu-operator-utils:{}", if stack.is_openshift { "rhubi-latest" } else { "latest" });
    stack.image("spec.commonConfig.utilsContainer.image", &stack.spec.common_config.utils_container, &default)
}

pub fn reboot(stack: &Stack, node: &str, boot: &str) -> Result<Manifest, Invalid> {
    reboot::pod(stack.name, &account_name(), node, boot, Container::new("reboot", &image(stack)?), &["/nsenter"])
}

/// The pod that binds a driver type's PCI functions to `vfio-pci`. With `None` it unbinds both the virtual and the
/// physical functions.
pub fn vfio(stack: &Stack, node: &str, boot: &str, bind: Option<DriverType>) -> Result<Manifest, Invalid> {
    let listed = stack.spec.driver.vfio_config.device_ids.iter().map(|id| {
        let digits = id.trim_start_matches("0x").to_lowercase();
        let problem = || format!("{id:?} must be four hexadecimal digits, such as 74b5");
        let is_id = digits.len() == 4 && digits.chars().all(|c| c.is_ascii_hexdigit());
        is_id.then_some(digits).ok_or_else(|| Invalid::new("spec.driver.vfioConfig.deviceIDs", problem()))
    });
    let listed = listed.collect::<Result<Vec<_>, _>>()?.join(" ");
    let (task, action, ids) = match bind {
        None => ("unbind", "unloadVFIO", format!("{VIRTUAL_FUNCTIONS} {PHYSICAL_FUNCTIONS} {listed}")),
        Some(_) if !listed.is_empty() => ("bind", "loadVFIO", listed),
        Some(DriverType::VfPassthrough) => ("bind", "loadVFIO", VIRTUAL_FUNCTIONS.into()),
        Some(_) => ("bind", "loadVFIO", PHYSICAL_FUNCTIONS.into()),
    };
    let container = Container::new("vfio", &image(stack)?)
        .script("sh", include_str!("vfio.sh"))
        .env("ACTION", action)
        .env("DEVICE_IDS", &ids)
        .mounts(devices())
        .mount(host("modules", "/lib/modules"));
    reboot::worker(&format!("{}-{task}", stack.name), &account_name(), node, &format!("{boot}/{ids}"), container).once()
}

pub fn account_name() -> String {
    account("utils-container")
}

//! The pod that reboots a node for a repair. It has the validator's image, which the node has already.

use super::{Stack, dra, validator};
use crate::operands::container::Container;
use crate::operands::{Invalid, Manifest, reboot};

/// The image has `chroot`, with which the validator runs `nvidia-smi`, and takes `nsenter` from the host.
pub fn pod(stack: &Stack, node: &str, boot: &str) -> Result<Manifest, Invalid> {
    let account = if stack.policy.dra.is_some() { dra::kubelet_plugin::ACCOUNT } else { validator::NAME };
    let container = Container::new("reboot", &stack.validator_image()?).mount(stack.host_root()?.read_only());
    reboot::pod("nvidia", account, node, boot, container, &["chroot", "/host", "nsenter"])
}

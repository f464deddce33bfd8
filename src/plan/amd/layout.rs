//! How AMD's plugin turns a node's GPUs into devices, which the count has to know.

use super::allocation;
use crate::api::Allocation;
use crate::api::amd::{DeviceConfigSpec, DriverType};
use crate::model::keys::amd::NodeKeys;
use crate::plan::Pass;
use crate::plan::node::count::{self, Layout};
use crate::plan::node::{DRIVER, Draft};
use crate::snapshot::Vendor;

pub fn count(pass: &mut Pass, spec: &DeviceConfigSpec, keys: &NodeKeys, draft: &mut Draft) {
    let is_losing_driver = draft.has_applied(Vendor::Amd, DRIVER) && !spec.driver.enable;
    match allocation::of(spec, draft).filter(|_| !is_losing_driver) {
        None => return,
        Some(Allocation::Dra) => return count::plan_for_dra(pass, draft, Vendor::Amd, Vec::new),
        Some(Allocation::DevicePlugin) => {}
    }
    let (profile, mode) =
        (draft.label("dcm.amd.com/gpu-config-profile"), draft.label("amd.com/compute-memory-partition"));
    // In the mode SPX each GPU is one device, whatever its profile is called.
    let is_whole = mode.is_some_and(|mode| mode.starts_with("spx"));
    let parts = [
        profile.filter(|_| !is_whole),
        mode.filter(|_| !is_whole),
        draft.label(&keys.driver_type).filter(|name| *name != DriverType::Container.name()),
    ];
    let partition = parts.into_iter().flatten().collect::<Vec<_>>().join("/");
    let layout = Layout { partition, is_discovered: profile.is_none(), replicas: 1, ..Layout::default() };
    count::plan(pass, draft, Vendor::Amd, &layout);
}

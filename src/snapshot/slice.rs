//! A ResourceSlice, for counting the GPUs that a DRA driver offers on a node.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Offer, Row, Table, Vendor, View};
use crate::json::{Shallow, items, text};

/// The attributes that name the GPU which a device is, or is a part of. The second and the third are AMD's, and the last
/// two serve for NVIDIA's releases that lack the first.
const IDENTITIES: [&str; 5] = ["resource.kubernetes.io/pciBusID", "pciAddr", "parentPciAddr", "parentUUID", "uuid"];

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// It is unset for a driver of anything but GPUs.
    vendor: Option<Vendor>,
    /// Only the slices of the newest generation count, and only once there are `in_pool` of them.
    generation: u64,
    in_pool: u64,
    /// For each physical GPU, whether it can be claimed.
    gpus: BTreeMap<Box<str>, bool>,
}

impl View for Slice {
    type Wire = Shallow;

    /// The key is `node/name`, so that a node's slices are neighbours.
    fn row(Shallow(slice): Shallow) -> Row<Self> {
        let (metadata, spec, mut gpus) = (&slice["metadata"], &slice["spec"], BTreeMap::new());
        // Before v1beta2 a device's fields are one level down.
        for device in items(&spec["devices"]).map(|device| device.get("basic").unwrap_or(device)) {
            let identity = IDENTITIES.iter().find_map(|name| device["attributes"][name]["string"].as_str());
            let keeps_claims_off = |taint: &Value| ["NoSchedule", "NoExecute"].contains(&text(&taint["effect"]));
            *gpus.entry(identity.unwrap_or(text(&device["name"])).into()).or_insert(true) &=
                !items(&device["taints"]).any(keeps_claims_off);
        }
        let (driver, number) = (text(&spec["driver"]), |name: &str| spec["pool"][name].as_u64().unwrap_or_default());
        let view = Self {
            vendor: if driver.starts_with("gpu.") { Vendor::of_driver(driver) } else { None },
            generation: number("generation"),
            in_pool: number("resourceSliceCount"),
            gpus,
        };
        let key = format!("{}/{}", text(&spec["nodeName"]), text(&metadata["name"]));
        Row::new(key, text(&metadata["resourceVersion"]), view)
    }

    fn is_kept(&self) -> bool {
        self.vendor.is_some()
    }
}

impl Table<Slice> {
    /// The physical GPUs that a vendor's driver offers on a node. It is unknown while the driver replaces its slices.
    pub fn offer(&self, node: &str, vendor: Vendor) -> Option<Offer<'static>> {
        let mut slices: Vec<_> =
            self.with_prefix(&format!("{node}/")).filter(|slice| slice.vendor == Some(vendor)).collect();
        let newest = slices.iter().map(|slice| slice.generation).max();
        slices.retain(|slice| Some(slice.generation) == newest);
        let mut gpus = BTreeMap::new();
        for (identity, is_usable) in slices.iter().flat_map(|slice| &slice.gpus) {
            *gpus.entry(identity).or_insert(true) &= is_usable;
        }
        let (usable, known) = gpus.values().fold((0, 0), |(usable, known), it| (usable + u32::from(*it), known + 1));
        let is_whole = slices.iter().all(|slice| slice.in_pool <= slices.len() as u64);
        is_whole.then_some(Offer { resource: "GPUs", usable, known })
    }
}

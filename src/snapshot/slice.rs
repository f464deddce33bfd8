//! A ResourceSlice, for counting the GPUs that a DRA driver offers on a node.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Offer, Row, Table, Vendor, View};
use crate::json::{Shallow, items, text};

/// The attributes that name the GPU which a device is, or is a part of. The second and the third are AMD's, and the last
/// two serve for NVIDIA's releases that lack the first.
const IDENTITIES: [&str; 5] = ["resource.kubernetes.io/pciBusID", "pciAddr", "parentPciAddr", "parentUUID", "uuid"];
/// The taint with which NVIDIA's driver withdraws a device after the XID that is its value.
const XID_TAINT: &str = "gpu.nvidia.com/xid";

/// A taint that keeps claims off a device.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Withdrawal {
    Xid(u32),
    Other,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Gpu {
    /// How many claims it could serve as it is partitioned now.
    devices: u32,
    withdrawals: Vec<Withdrawal>,
    /// The names of all devices that it is, or could be split into.
    names: Vec<Box<str>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// It is unset for a driver of anything but GPUs.
    vendor: Option<Vendor>,
    /// Only the slices of the newest generation count, and only once there are `in_pool` of them.
    generation: u64,
    in_pool: u64,
    pool: Box<str>,
    gpus: BTreeMap<Box<str>, Gpu>,
}

/// The devices in a slice's spec. Before v1beta2 a device's fields are one level down.
pub fn devices_of(spec: &Value) -> impl Iterator<Item = (&str, &Value)> {
    items(&spec["devices"]).map(|device| (text(&device["name"]), device.get("basic").unwrap_or(device)))
}

fn withdrawal(taint: &Value) -> Option<Withdrawal> {
    let xid = text(&taint["value"]).parse().ok().filter(|_| taint["key"] == XID_TAINT);
    ["NoSchedule", "NoExecute"]
        .contains(&text(&taint["effect"]))
        .then(|| xid.map_or(Withdrawal::Other, Withdrawal::Xid))
}

impl View for Slice {
    type Wire = Shallow;

    /// The key is `node/name`, so that a node's slices are neighbours.
    fn row(Shallow(slice): Shallow) -> Row<Self> {
        let (metadata, spec, mut gpus) = (&slice["metadata"], &slice["spec"], BTreeMap::<_, Gpu>::new());
        for (name, device) in devices_of(spec) {
            let attribute = |name: &str| device["attributes"][name]["string"].as_str();
            let gpu = gpus.entry(IDENTITIES.into_iter().find_map(attribute).unwrap_or(name).into()).or_default();
            // Partitions that could be made, and a GPU's form for virtual machines, are listed beside the GPU itself.
            let is_alternative = attribute("type") == Some("vfio")
                || (attribute("type") != Some("gpu") && device.get("consumesCounters").is_some());
            gpu.devices += u32::from(!is_alternative);
            gpu.names.push(name.into());
            gpu.withdrawals.extend(items(&device["taints"]).filter_map(withdrawal));
        }
        let (driver, number) = (text(&spec["driver"]), |name: &str| spec["pool"][name].as_u64().unwrap_or_default());
        let view = Self {
            vendor: if driver.starts_with("gpu.") { Vendor::of_driver(driver) } else { None },
            generation: number("generation"),
            in_pool: number("resourceSliceCount"),
            pool: text(&spec["pool"]["name"]).into(),
            gpus,
        };
        let key = format!("{}/{}", text(&spec["nodeName"]), text(&metadata["name"]));
        Row::new(key, text(&metadata["resourceVersion"]), view)
    }

    fn is_kept(&self) -> bool {
        self.vendor.is_some()
    }
}

/// What one vendor's driver says of a node's GPUs in its newest slices.
#[derive(Default)]
pub struct Published {
    gpus: Vec<Gpu>,
    /// Whether some of the slices have yet to be written.
    pub is_partial: bool,
}

impl Published {
    /// The physical GPUs. One that is withdrawn only for `harmless` XIDs counts as usable.
    pub fn gpus(&self, harmless: &[u32]) -> Offer<'static> {
        let is_harmless = |found: &Withdrawal| matches!(found, Withdrawal::Xid(code) if harmless.contains(code));
        let usable = self.gpus.iter().map(|gpu| u32::from(gpu.withdrawals.iter().all(is_harmless))).sum();
        Offer { resource: "GPUs", usable, known: self.gpus.iter().map(|_| 1).sum() }
    }

    /// The devices that claims can be given.
    pub fn devices(&self) -> Offer<'static> {
        let sum = |counts: fn(&&Gpu) -> bool| self.gpus.iter().filter(counts).map(|gpu| gpu.devices.max(1)).sum();
        Offer { resource: "devices", usable: sum(|gpu| gpu.withdrawals.is_empty()), known: sum(|_| true) }
    }
}

/// A device as a taint's selector names it.
pub struct Device<'s> {
    pub pool: &'s str,
    pub name: &'s str,
    /// The PCI address of its GPU, or else whatever tells that from the node's others.
    pub gpu: &'s str,
    pub is_withdrawn: bool,
}

impl Table<Slice> {
    fn newest(&self, node: &str, vendor: Vendor) -> Vec<&Slice> {
        let mut slices: Vec<_> = self.with_prefix(&format!("{node}/")).filter(|it| it.vendor == Some(vendor)).collect();
        let newest = slices.iter().map(|slice| slice.generation).max();
        slices.retain(|slice| Some(slice.generation) == newest);
        slices
    }

    pub fn devices(&self, node: &str, vendor: Vendor) -> Vec<Device<'_>> {
        let mut devices = Vec::new();
        for Slice { pool, gpus, .. } in self.newest(node, vendor) {
            for (gpu, Gpu { names, withdrawals, .. }) in gpus {
                devices.extend(names.iter().map(|name| Device {
                    pool,
                    name,
                    gpu,
                    is_withdrawn: !withdrawals.is_empty(),
                }));
            }
        }
        devices
    }

    pub fn published(&self, node: &str, vendor: Vendor) -> Published {
        let slices = self.newest(node, vendor);
        let mut gpus = BTreeMap::<_, Gpu>::new();
        for (identity, part) in slices.iter().flat_map(|slice| &slice.gpus) {
            let gpu = gpus.entry(identity).or_default();
            gpu.devices += part.devices;
            gpu.withdrawals.extend(&part.withdrawals);
        }
        let is_partial = slices.iter().any(|slice| slice.in_pool > slices.len() as u64);
        Published { gpus: gpus.into_values().collect(), is_partial }
    }
}

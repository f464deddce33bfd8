//! The view of a pod that may hold GPUs, for the command line.

use std::collections::BTreeMap;

use super::{WorkloadPod, wire};
use crate::snapshot::{Row, Vendor, View};

#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub pod: WorkloadPod,
    /// How many it requests of each GPU resource.
    pub requests: BTreeMap<String, u32>,
    /// Whether DRA serves those requests, so that the pod's claims have the same GPUs.
    pub is_served_by_dra: bool,
    /// The kind and the name of its controller.
    pub owner: String,
}

impl View for Holder {
    type Wire = wire::Pod;

    fn row(pod: wire::Pod) -> Row<Self> {
        let mut requests = BTreeMap::<_, u32>::new();
        // Init containers run one at a time, and leave their devices to the others.
        for (containers, combine) in
            [(&pod.spec.containers, u32::saturating_add as fn(_, _) -> _), (&pod.spec.init_containers, u32::max)]
        {
            let limits = containers.iter().flat_map(|container| &container.resources.limits);
            for (resource, count) in
                limits.filter(|(resource, count)| Vendor::of_resource(resource).is_some() && *count != "0")
            {
                let total = requests.entry(resource.clone()).or_default();
                *total = combine(*total, count.parse().unwrap_or_default());
            }
        }
        let owner = pod.controller().map(|owner| format!("{}/{}", owner.kind, owner.name)).unwrap_or_default();
        let is_served_by_dra = pod.status.extended_resource_claim_status.is_some();
        let Row { key, version, view: pod } = WorkloadPod::row(pod);
        Row { key, version, view: Self { pod, requests, is_served_by_dra, owner } }
    }
}

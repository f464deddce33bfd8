//! Tells whether a pod uses a GPU, which its own fields do not always say.

use std::collections::HashMap;

use super::{Job, Snapshot, Usage, Vendor};
use crate::json::text;
use crate::model::{Kind, keys};

/// What the names of NVIDIA's runtime handlers, and of their usual classes, start with.
const NVIDIA_RUNTIME: &str = "nvidia";

#[derive(Default)]
pub struct GpuUsers<'a> {
    /// By a pod's UID, the maker of each GPU in the claims that it holds.
    claimed: HashMap<&'a str, Vec<Vendor>>,
    /// The runtime classes that lead to NVIDIA's runtime, whatever they are called.
    runtime_classes: Vec<&'a str>,
}

impl<'a> GpuUsers<'a> {
    pub fn of(snapshot: &'a Snapshot) -> Self {
        let mut claimed = HashMap::<_, Vec<_>>::new();
        for claim in snapshot.claims.values() {
            for holder in &claim.holders {
                claimed.entry(holder.as_str()).or_default().extend(&claim.vendors);
            }
        }
        let classes = snapshot.all(Kind::RuntimeClass).filter(|class| {
            text(&class.body["handler"]).starts_with(NVIDIA_RUNTIME) || class.annotation(keys::COMPONENT).is_some()
        });
        Self { claimed, runtime_classes: classes.map(|class| class.name.as_str()).collect() }
    }

    /// A claim that cannot be seen may be for a GPU.
    pub fn includes(&self, pod: &Usage, vendor: Vendor) -> bool {
        let has_claim = |uid| self.claimed.get(uid).is_none_or(|vendors: &Vec<_>| vendors.contains(&vendor));
        let is_nvidias = |class: &str| class.starts_with(NVIDIA_RUNTIME) || self.runtime_classes.contains(&class);
        pod.gpus.contains(&vendor)
            || pod.claimant.as_deref().is_some_and(has_claim)
            || (vendor == Vendor::Nvidia && pod.runtime_class.as_deref().is_some_and(is_nvidias))
    }

    /// How many GPUs a job has. Only a claim that has been allocated says how many it holds.
    pub fn size_of(&self, job: &Job) -> u32 {
        let claimed = job.pod.usage.claimant.as_deref().and_then(|uid| self.claimed.get(uid)).map_or(0, Vec::len);
        job.size.max(claimed.try_into().unwrap_or(u32::MAX))
    }

    pub fn includes_for_any_vendor(&self, pod: &Usage) -> bool {
        self.includes(pod, Vendor::Nvidia) || self.includes(pod, Vendor::Amd)
    }
}

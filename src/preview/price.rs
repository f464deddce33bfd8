//! What a change costs, job by job.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Forecast;
use crate::plan::Gangs;
use crate::snapshot::{GpuUsers, Snapshot};

#[derive(Debug, PartialEq, Serialize)]
pub struct Interruption {
    /// Its `namespace/name`.
    pub job: String,
    /// All that it holds, on any node.
    pub gpus: u64,
    /// In how many batches it would lose a pod. It restarts less often if it moves to nodes that are done.
    pub restarts: usize,
}

impl Forecast {
    /// The jobs that would be evicted, the largest first.
    pub fn interruptions(&self, live: &Snapshot) -> Vec<Interruption> {
        let users = GpuUsers::of(live);
        let (gangs, mut batches) = (Gangs::of(live, &users), BTreeMap::<_, BTreeSet<_>>::new());
        for planned in self.replacements.values() {
            for path in &planned.evicts {
                // A pod without a GPU is only in its node's own list, and restarts its job too.
                let job = live.jobs.as_ref().and_then(|jobs| jobs.get(path));
                let Some(pod) = job.map(|job| &job.pod).or_else(|| live.workloads.get(&planned.node)?.get(path)) else {
                    continue;
                };
                let gang = gangs.with(pod);
                if gang.is_some() || (users.includes_for_any_vendor(&pod.usage) && !pod.usage.is_idle_worker()) {
                    let gpus = gang.map_or(job.map_or(0, |job| users.size_of(job).into()), |(_, gang)| gang.gpus);
                    let name = format!("{}/{}", pod.namespace, gangs.name(pod));
                    // A node that is too far back to have a batch counts as one by itself.
                    let batch = planned.batch.ok_or(&planned.node);
                    batches.entry((std::cmp::Reverse(gpus), name, gangs.id(pod))).or_default().insert(batch);
                }
            }
        }
        let all = batches.into_iter();
        all.map(|((gpus, job, _), batches)| Interruption { job, gpus: gpus.0, restarts: batches.len() }).collect()
    }
}

//! The finalizer with which a deleted ClusterPolicy or GPUCluster waits for the jobs on its GPUs.

use super::eviction::{self, LISTING};
use crate::api::Disruption;
use crate::model::{Kind, keys};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, objects};
use crate::snapshot::{Resource, Vendor};

/// How many further nodes' pods each plan asks for.
const BATCH: usize = 200;

/// Keeps the finalizer as the setting says, and says whether a deletion has to wait.
pub fn hold<S>(
    pass: &mut Pass,
    kind: Kind,
    resource: &Resource<S>,
    settings: &Disruption,
    report: &mut Report,
) -> bool {
    let has_it = resource.finalizers.iter().any(|name| name == keys::JOBS_FINALIZER);
    let awaited =
        (resource.terminating && has_it && settings.deletion_waits_for_jobs).then(|| first_job(pass)).flatten();
    let is_wanted = if resource.terminating { awaited.is_some() } else { settings.deletion_waits_for_jobs };
    objects::set_finalizer(pass, kind, resource, keys::JOBS_FINALIZER, is_wanted, report);
    if let Some((node, what)) = &awaited {
        report.block(Reason::Removing, Place::node("", node), || {
            format!("it is deleted, and waits for {what}; turn spec.disruption.deletionWaitsForJobs off to go on")
        });
    }
    awaited.is_some()
}

/// A node that may have a job, and what is waited for there.
fn first_job<'a>(pass: &mut Pass<'a>) -> Option<(&'a str, String)> {
    if !pass.can_see(&[]) {
        return Some(("", "the nodes to be listed".into()));
    }
    let mut unknown = Vec::new();
    for node in pass.snapshot.nodes.values().filter(|node| node.labels.is_true(keys::GPU_PRESENT)) {
        match eviction::gpu_users(pass, &node.name, Vendor::Nvidia) {
            Some(what) if what == LISTING => unknown.push(node.name.as_str()),
            Some(what) => return Some((&node.name, what)),
            None => {}
        }
        if unknown.len() == BATCH {
            break;
        }
    }
    unknown.first().map(|node| (*node, LISTING.into()))
}

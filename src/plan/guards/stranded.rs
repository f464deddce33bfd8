//! Pods that jobs need, on a node that their DaemonSet no longer selects or whose taint it does not tolerate.
//!
//! The admission policy cannot see which nodes are busy, so it keeps Kubernetes from deleting any such pod while the
//! cluster has a job. Each is deleted here once its own node has none.

use std::collections::BTreeMap;

use super::{is_needed_by_jobs, mark_of};
use crate::api::Allocation;
use crate::model::{Kind, affinity, keys, taints};
use crate::plan::causes::allocation;
use crate::plan::jobs;
use crate::plan::node::{Draft, count};
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Pass, objects};
use crate::snapshot::{Object, Vendor};

/// Why the node may not keep the DaemonSet's pod. A label that this plan puts back is no reason.
fn misfit(daemon_set: &Object, draft: &Draft) -> Option<String> {
    let (live, node) = (daemon_set.daemon_set(), draft.node);
    let is_unmet =
        |(key, value): &(&String, &String)| node.labels.get(key) != Some(value) && draft.label(key) != Some(value);
    let mut taints = taints::untolerated(&node.taints, &live.tolerations, live.host_network);
    if let Some((key, value)) = live.node_selector.iter().find(is_unmet) {
        Some(format!("the node lacks the label {key}={value}"))
    } else if let Some(taint) = taints.find(|taint| taint.effect == "NoExecute") {
        Some(format!("it does not tolerate the taint {}", taints::spell(taint)))
    } else {
        let is_admitted = affinity::admits(&live.affinity, &node.name, |key| node.labels.get(key));
        (!is_admitted).then(|| "its affinity leaves the node out".into())
    }
}

/// Plans for the pods of the resource with this UID.
pub fn plan(pass: &mut Pass, vendor: Vendor, uid: &str, drafts: &[Draft], report: &mut Report) {
    let snapshot = pass.snapshot;
    let owned = objects::owned_by(snapshot, uid)
        .filter(|(kind, live)| *kind == Kind::DaemonSet && is_needed_by_jobs(*kind, live));
    let guarded: BTreeMap<_, _> = owned.map(|(_, live)| (live.name.as_str(), live)).collect();
    for (draft, pod) in drafts.iter().flat_map(|draft| draft.pods.iter().map(move |pod| (draft, *pod))) {
        let Some(live) = guarded.get(pod.daemon_set.as_str()) else { continue };
        if !pod.terminating
            && let Some(why) = misfit(live, draft)
        {
            report.single_out(&draft.node.name);
            let change = format!("the removal of the pod {}, because {why},", pod.name);
            // A DRA driver beside a device plugin's jobs serves none of them, and hands their GPUs out again.
            let is_harmful = count::allocation_by(&live.name, vendor) == Some(Allocation::Dra)
                && allocation::of_jobs(pass, draft, vendor) == Some(Allocation::DevicePlugin)
                && count::has_pod_for(draft, vendor, Allocation::DevicePlugin);
            match if is_harmful { Ok(()) } else { jobs::await_end(pass, draft, vendor, &change) } {
                // Kubernetes tries again by itself, but after many refusals only every quarter of an hour.
                Ok(()) => _ = pass.delete_pod(pod, &why),
                Err(_) if mark_of(snapshot, &live.uid).is_none() => {}
                Err(wait) => {
                    let wait = wait.before(&format!("the pod {} goes, because {why}", pod.name));
                    let component = live.annotation(keys::COMPONENT).unwrap_or_default();
                    let place = Place { component, node: &draft.node.name, pod: &pod.name };
                    report.wait(Reason::WorkloadChanging, place, &wait, |what| format!("the node waits for {what}"));
                }
            }
        }
    }
}

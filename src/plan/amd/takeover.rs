//! Takes over from AMD's operator, whose objects select on the DeviceConfig's own selector and not on our label.

use super::Config;
use crate::model::keys::amd;
use crate::model::{Key, Kind};
use crate::plan::node::Draft;
use crate::plan::objects::adoption::labels_settle_at;
use crate::plan::status::{Place, Reason};
use crate::plan::{Pass, objects};

/// Reports that AMD's operator still runs, if it does. The two have no lease in common, and would undo each other's
/// work.
pub fn has_rival(pass: &Pass, configs: &mut [Config]) -> bool {
    let Some(pod) = pass.snapshot.pods.values().find(|pod| pod.is_amds_operator) else { return false };
    for config in configs {
        config.report.block(Reason::PrerequisiteNotMet, Place::default(), || {
            format!("AMD's own operator runs in the pod {}; nothing is changed until that has gone", pod.name)
        });
    }
    true
}

/// Whether inherited objects may select on our label. KMM reads nodes from a cache, and unloads the driver of a node
/// whose label it has not seen yet.
pub fn is_settled(pass: &mut Pass, config: &mut Config, drafts: &[Draft]) -> bool {
    let (snapshot, uid) = (pass.snapshot, &config.resource.uid);
    let all =
        [Kind::Module, Kind::DaemonSet].into_iter().flat_map(|kind| snapshot.all(kind).map(move |live| (kind, live)));
    let mut owned = all.filter(|(_, live)| live.owners.iter().any(|owner| owner.uid == *uid));
    let Some((kind, first)) = owned.next().filter(|_| objects::owned_by(snapshot, uid).next().is_none()) else {
        return true;
    };
    let has_something = |draft: &Draft| !draft.pods.is_empty() || draft.label(&config.keys.loaded).is_some();
    let is_unlabelled = drafts
        .iter()
        .any(|draft| config.owns(draft) && draft.node.labels.get(amd::OWNER).is_none() && has_something(draft));
    let key = Key::new(kind, &first.name);
    if labels_settle_at(pass, &key, first, is_unlabelled).is_some_and(|time| pass.has_come(time)) {
        return true;
    }
    if !objects::report_rejection(pass, &key, Place::default(), &mut config.report) {
        config
            .report
            .block(Reason::Applying, Place::default(), || format!("{key} waits for its nodes' label {}", amd::OWNER));
    }
    false
}

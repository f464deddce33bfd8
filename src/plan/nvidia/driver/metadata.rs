//! Brings a change to a template's labels and annotations to the driver pods that run, since none is replaced for it.

use std::collections::BTreeSet;

use super::variants;
use crate::model::{Action, Change, Edit, Key, Kind, keys};
use crate::operands::{DaemonSet, RELEASE_LABELS};
use crate::plan::node::Draft;
use crate::plan::status::{Place, Report};
use crate::plan::{Pass, Purpose, objects};
use crate::snapshot::{Object, OperandPod};

/// Prefixes of the keys that are never changed on a running pod. Ours say what the pod was made from, and Kubernetes
/// refuses a change to the others.
const FIXED: [&str; 4] = [
    "gpu-operator/",
    "container.apparmor.security.beta.kubernetes.io/",
    "container.seccomp.security.alpha.kubernetes.io/",
    "seccomp.security.alpha.kubernetes.io/",
];

fn can_change(key: &str) -> bool {
    !FIXED.iter().any(|prefix| key.starts_with(prefix))
}

fn dropped(live: &Object) -> impl Iterator<Item = &str> {
    live.annotation(keys::DROPPED_KEYS).into_iter().flat_map(|keys| keys.split(','))
}

/// Records the keys that leave the template, which could not be told from those that others have put on a pod.
pub fn note_dropped(pass: &Pass, daemon_set: &mut DaemonSet, drafts: &[Draft]) {
    let Some(live) = pass.snapshot.object(Kind::DaemonSet, &daemon_set.key.name) else { return };
    let is_on_a_pod = |key: &&str| {
        let mut pods = drafts.iter().filter_map(|draft| draft.pod_of(&live.name)?.driver.as_ref());
        pods.any(|pod| pod.labels.get(key).or(pod.annotations.get(key)).is_some())
    };
    let view = live.daemon_set();
    let gone: BTreeSet<_> = (view.pod_labels.keys().chain(view.pod_annotations.keys()).map(String::as_str))
        .chain(dropped(live))
        .filter(|key| can_change(key) && !RELEASE_LABELS.contains(key) && !daemon_set.marks_pods_with(key))
        .filter(is_on_a_pod)
        .collect();
    if !gone.is_empty() {
        daemon_set.annotate(keys::DROPPED_KEYS, Vec::from_iter(gone).join(","));
    }
}

pub fn plan(pass: &mut Pass, drafts: &[Draft], report: &mut Report) {
    if pass.purpose == Purpose::Preview {
        return;
    }
    let snapshot = pass.snapshot;
    for live in snapshot.all(Kind::DaemonSet).filter(|live| variants::is_driver(live)) {
        let (view, mut wanted) = (live.daemon_set(), Edit::default());
        wanted = dropped(live).fold(wanted, |edit, key| edit.label(key, None).annotation(key, None));
        wanted = wanted.label(keys::MANAGED_BY, Some("gpu-operator"));
        for (wanted, template) in
            [(&mut wanted.labels, &view.pod_labels), (&mut wanted.annotations, &view.pod_annotations)]
        {
            let entries = template.iter().filter(|(key, _)| can_change(key));
            wanted.extend(entries.map(|(key, value)| (key.clone(), Some(value.clone()))));
        }
        let differs = |pod: &&OperandPod| {
            pod.driver.as_ref().is_some_and(|pod| {
                [(&wanted.labels, &pod.labels), (&wanted.annotations, &pod.annotations)]
                    .iter()
                    .any(|(wanted, found)| wanted.iter().any(|(key, value)| found.get(key) != value.as_deref()))
            })
        };
        let pods = drafts.iter().filter_map(|draft| Some((draft, draft.pod_of(&live.name).filter(differs)?)));
        for (draft, pod) in pods.filter(|(draft, pod)| !pod.terminating && !draft.is_being_disrupted()) {
            let key = Key::new(Kind::Pod, format!("{}/{}", pass.settings.namespace, pod.name));
            objects::report_rejection(pass, &key, Place::node("", &draft.node.name), report);
            let change =
                Change::Patch { version: snapshot.pods.version(&pod.name).unwrap_or_default(), edit: wanted.clone() };
            pass.plan.actions.push(Action::new(key, change, "its template's labels or annotations have changed"));
        }
    }
}

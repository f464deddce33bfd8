//! Removes an operand that has clients node by node. Its DaemonSet stops selecting each node in its turn, and
//! is pruned with the last.

use serde_json::{Value, json};

use super::operand::{self, CAUSE, GUARDED};
use crate::json::items;
use crate::model::{Edit, Key, Kind, keys};
use crate::plan::disruption::{Change, Notice, Step};
use crate::plan::node::Draft;
use crate::plan::objects::{self, adoption};
use crate::plan::queue::Queue;
use crate::plan::status::Reason;
use crate::plan::{Pass, jobs};
use crate::snapshot::{Object, Vendor};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn label_of(component: &str) -> String {
    format!("{}{component}", keys::WITHOUT)
}

/// Makes the DaemonSet leave out the nodes where the label has one of these values, and says whether its controller knows.
pub fn leave_out(pass: &mut Pass, key: &Key, live: &Object, label: &str, values: &[&str]) -> bool {
    let test = json!({"key": label, "operator": "NotIn", "values": values});
    let mut terms: Vec<_> =
        items(&live.daemon_set().affinity["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]).cloned().collect();
    if terms.first().is_some_and(|term| items(&term["matchExpressions"]).any(|found| *found == test)) {
        return live.observed;
    }
    terms.resize(terms.len().max(1), json!({}));
    for term in terms.iter_mut().filter_map(Value::as_object_mut) {
        let tests = term.get("matchExpressions").into_iter().flat_map(items).chain([&test]);
        term.insert("matchExpressions".into(), tests.cloned().collect());
    }
    let patch = json!({"spec": {
        "updateStrategy": {"type": "OnDelete", "rollingUpdate": null},
        "template": {"spec": {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}},
    }});
    adoption::amend(pass, key, patch, "it is to be removed node by node");
    false
}

/// Keeps a `GUARDED` operand of the resource with this UID from being pruned while any node still needs it.
pub fn plan<'a>(pass: &mut Pass<'a>, queue: &mut Queue<'a>, vendor: Vendor, uid: &str, drafts: &mut [Draft<'a>]) {
    for (kind, live) in objects::owned_by(pass.snapshot, uid).filter(|(kind, _)| *kind == Kind::DaemonSet) {
        let Some(name) = live.annotation(keys::COMPONENT).filter(|name| GUARDED.contains(name)) else { continue };
        let (key, label) = (Key::new(kind, &live.name), label_of(name));
        if pass.kept.objects.contains(&key) || pass.kept.components.contains(name) {
            // The operand is wanted, so any node that has left it comes back.
            let left = drafts.iter_mut().filter(|draft| draft.label(&label) == Some(&live.uid));
            left.for_each(|draft| draft.set_label(&label, None));
            continue;
        }
        // A node that is down cannot take its turn, and is not waited for unless it has jobs.
        let mut is_served = |draft: &&Draft| {
            draft.pod_of(&live.name).is_some()
                && (draft.node.ready || jobs::await_end(pass, draft, vendor, &format!("the removal of {key}")).is_err())
        };
        let served: Vec<_> = drafts.iter().filter(&mut is_served).collect();
        if served.is_empty() {
            continue;
        }
        pass.kept.objects.insert(key.clone());
        pass.kept.components.insert(name.into());
        let can_leave = leave_out(pass, &key, live, &label, &[&live.uid]);
        for draft in served {
            let step = match draft.label(&label) == Some(&live.uid) {
                true => Step::await_only(format!("the pod of {key} to go")),
                false if can_leave => Step::edit(Edit::default().label(&label, Some(&live.uid))),
                false => Step::Hold(format!("{key} to be up to date")),
            };
            let lead = format!("removing {key} would harm its clients, so it");
            let notice = Notice::new(Reason::WorkloadChanging, name, lead);
            let purpose = "the removal of an operand that has clients".into();
            queue.request(draft, vendor, CAUSE, Change { purpose, ..operand::change(step, notice) });
        }
    }
}

/// Removes each `without` label whose DaemonSet has gone.
pub fn forget(pass: &Pass, drafts: &mut [Draft]) {
    let exists = |uid: &str| !pass.can_see(&[]) || pass.snapshot.all(Kind::DaemonSet).any(|live| live.uid == uid);
    for label in GUARDED.map(label_of) {
        let left = drafts.iter_mut().filter(|draft| draft.node.labels.get(&label).is_some_and(|uid| !exists(uid)));
        left.for_each(|draft| draft.set_label(&label, None));
    }
}

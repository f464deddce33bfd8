//! Takes over from NVIDIA's operator without restarting a pod.
//!
//! A pod template is that operator's for as long as its DaemonSet carries that operator's hash. We adopt it as it is
//! until a setting changes it. Then we write our own and drop the hash, so that a rollback would write the old one
//! again.

use serde_json::{Value, json};

use super::diff::is_contained;
use super::{Ownership, differences, report_rejection};
use crate::hash::fingerprint;
use crate::model::{Action, Change, Key, Kind, keys};
use crate::operands::Manifest;
use crate::plan::Pass;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Object;

/// How long a label must have been on the nodes before an object may select on it. A controller reads nodes from a
/// cache, and takes the pod or the driver from one whose label it has not seen yet.
pub const SETTLE_SECONDS: i64 = 15;

pub struct Adoption {
    /// The value of `keys::ADOPTED`.
    mark: String,
    /// Where the template differs from the one that we would write.
    differences: Vec<String>,
}

/// Whether a DaemonSet's template is NVIDIA's operator's, and can stay.
pub fn judge(live: &Object, wanted: &Manifest) -> Option<Adoption> {
    let their_hash = live.annotation(keys::NVIDIA_HASH).filter(|_| wanted.key.kind == Kind::DaemonSet)?;
    let (theirs, ours) = (live.template(), &wanted.body["spec"]["template"]);
    let our_hash = fingerprint(&ours.to_string());
    let differences = differences::differences(theirs, ours);
    let config = ours["metadata"]["annotations"][keys::CONFIG].as_str().unwrap_or_default();
    let can_stay = match live.annotation(keys::ADOPTED).unwrap_or_default().split('/').collect::<Vec<_>>()[..] {
        [judged, for_hash, read] if for_hash == their_hash => {
            // Another release would build another template from the same settings.
            let is_new_release =
                wanted.body["metadata"]["annotations"][keys::RELEASE].as_str() != live.annotation(keys::RELEASE);
            let is_unchanged = differences.iter().all(|difference| is_new_release && difference.is_inherited);
            judged == our_hash || (is_unchanged && read == config)
        }
        // At first sight, any difference but an inherited one is a change that was pending.
        _ => differences.iter().all(|difference| difference.is_inherited),
    };
    can_stay.then(|| Adoption {
        mark: format!("{our_hash}/{their_hash}/{config}"),
        differences: differences.into_iter().map(|difference| difference.path).collect(),
    })
}

/// Brings all of a DaemonSet but its template up to date, and says whether it already is.
///
/// This needs a patch: an apply without a template would remove what we had applied before a rollback.
pub fn adopt(
    pass: &mut Pass,
    ownership: &Ownership,
    wanted: &Manifest,
    adoption: Adoption,
    report: &mut Report,
) -> bool {
    let Manifest { key, body } = wanted;
    if let [first, rest @ ..] = &adoption.differences[..] {
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        report.notices.push(format!(
            "{key} keeps the pod template of NVIDIA's operator, which differs from the settings in {first}{more}; \
             to replace it now, remove its annotation {}",
            keys::NVIDIA_HASH
        ));
    }
    let strategy = &body["spec"]["updateStrategy"];
    let mut patch = json!({
        "metadata": body["metadata"],
        "spec": {"updateStrategy": {"type": strategy["type"], "rollingUpdate": strategy["rollingUpdate"]}},
    });
    mark_as_ours(&mut patch, ownership);
    patch["metadata"]["annotations"][keys::ADOPTED] = json!(adoption.mark);
    let is_current = pass.snapshot.object(key.kind, &key.name).is_some_and(|live| is_contained(&patch, &live.body));
    if !is_current {
        let place = Place::component(&ownership.component);
        if !report_rejection(pass, key, place, report) {
            report.block(Reason::Applying, place, || format!("{key} is being adopted"));
        }
        amend(pass, key, patch, "it is adopted with the pod template that it has");
    }
    is_current
}

/// Marks an object as ours, but not as one that we have applied.
pub fn mark_as_ours(patch: &mut Value, ownership: &Ownership) {
    patch["metadata"]["ownerReferences"] = json!(ownership.owners);
    patch["metadata"]["annotations"][keys::COMPONENT] = json!(ownership.component);
    patch["metadata"]["annotations"][keys::APPLIED] = Value::Null;
}

/// Plans a patch, unless the object is being written already and the patch would only be overtaken.
pub fn amend(pass: &mut Pass, key: &Key, patch: Value, reason: &str) {
    let version = pass.snapshot.objects.get(&key.kind).and_then(|table| table.version(&key.name));
    if let Some(version) = version.filter(|_| !pass.writes(key)) {
        pass.plan.actions.push(Action::new(key.clone(), Change::Amend { version, patch }, reason));
    }
}

/// When an inherited object may select on our label, once all its nodes have that. The clock is kept on the object.
pub fn labels_settle_at(pass: &mut Pass, key: &Key, live: &Object, has_unlabelled_node: bool) -> Option<i64> {
    let (time, reason) =
        match (has_unlabelled_node, live.annotation(keys::LABELLED_AT).and_then(|time| time.parse().ok())) {
            (true, None) => return None,
            (false, Some(time)) => return Some(SETTLE_SECONDS.saturating_add(time)),
            (true, Some(_)) => (None, "one of its nodes is not labelled"),
            (false, None) => (Some(pass.now.to_string()), "its nodes are labelled"),
        };
    amend(pass, key, json!({"metadata": {"annotations": {keys::LABELLED_AT: time}}}), reason);
    None
}

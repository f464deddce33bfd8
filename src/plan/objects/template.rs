//! Keeps a live pod template while the settings that it was made from are the same.
//!
//! Each release may build a better template from the same settings, and that is no cause to restart a pod. So a
//! release that first sees a DaemonSet keeps its template, and records which one it would have built. The template
//! stays until a setting changes what would be built, or someone edits the DaemonSet.

use serde_json::{Value, json};

use super::Identity;
use super::diff::is_contained;
use super::differences::{Difference, differences};
use crate::hash::fingerprint;
use crate::model::{keys, taints};
use crate::operands::{DaemonSet, Settings};
use crate::plan::node::{Draft, selected_by};
use crate::plan::status::Reason;
use crate::plan::{Pass, Purpose};
use crate::snapshot::Object;

/// Whether another release of the operator was the last to write the DaemonSet.
pub fn is_from_another_release(live: &Object, settings: &Settings) -> bool {
    live.annotation(keys::RELEASE) != Some(&settings.release())
}

/// Gives `wanted` the live template, if that is to stay.
pub fn keep(pass: &Pass, (owner, component): (Identity, &str), wanted: &mut DaemonSet, drafts: &[Draft]) {
    wanted.annotate(keys::RELEASE, pass.settings.release());
    let live = pass.snapshot.object(wanted.key.kind, &wanted.key.name);
    // NVIDIA's operator records nothing of its settings, so `adoption` compares its templates by meaning.
    let is_ours =
        |live: &&Object| live.annotation(keys::APPLIED).is_some() && live.annotation(keys::NVIDIA_HASH).is_none();
    let Some(live) = live.filter(is_ours) else { return };
    let (is_first_sight, kept) = (is_from_another_release(live, pass.settings), live.annotation(keys::KEPT_TEMPLATE));
    if !is_first_sight && kept.is_none() {
        return;
    }
    let mut body = wanted.manifest().body;
    name_manager(&mut body);
    let built = &body["spec"]["template"];
    let record = format!("{}/{}", fingerprint(&built.to_string()), fingerprint(&live.template().to_string()));
    let was_carried_out = || pass.purpose != Purpose::Preview && was_carried_out(owner, component);
    let stays =
        kept == Some(&record) || (is_first_sight && is_outdated_by_release(pass, live, built, was_carried_out()));
    if stays && !is_kept_off_a_node(live, wanted, drafts) && wanted.replace_template(live.template()) {
        wanted.annotate(keys::KEPT_TEMPLATE, record);
    }
}

/// Whether the status shows that the last release had applied the present spec to the component.
fn was_carried_out(owner: Identity, component: &str) -> bool {
    owner.status.is_some_and(|status| {
        let mut blockers = status.blockers.iter().filter(|blocker| ["", component].contains(&&*blocker.component));
        blockers.all(|blocker| !blocker.node.is_empty() && blocker.reason != Reason::UpdateWithheld.name())
    })
}

/// Whether `built` differs from the live template, and only because another release made that.
fn is_outdated_by_release(pass: &Pass, live: &Object, built: &Value, was_carried_out: bool) -> bool {
    let differences = differences(live.template(), built);
    let is_agent = |difference: &&Difference| pass.settings.is_own_image(crate::json::text(&difference.ours));
    // An image from another repository may not be there for long.
    let has_moved = |difference: &Difference| repository(&difference.theirs) != repository(&difference.ours);
    let read_files = |template: &Value| template["metadata"]["annotations"][keys::CONFIG].clone();
    if read_files(built) != read_files(live.template()) || differences.iter().filter(is_agent).any(has_moved) {
        return false;
    }
    let selects_the_same = built["spec"]["nodeSelector"] == live.template()["spec"]["nodeSelector"];
    let has_the_same_settings =
        was_carried_out || (selects_the_same && differences.iter().all(|difference| is_agent(&difference)));
    has_the_same_settings && !(differences.is_empty() && is_contained(built, live.template()))
}

/// An image's name without its tag or digest.
fn repository(image: &Value) -> &str {
    let reference = crate::json::text(image);
    let name_starts = reference.rfind('/').unwrap_or_default();
    reference[name_starts..].find([':', '@']).map_or(reference, |length| &reference[..name_starts + length])
}

/// Whether a node has a taint that only the new template tolerates.
fn is_kept_off_a_node(live: &Object, wanted: &DaemonSet, drafts: &[Draft]) -> bool {
    let live = live.daemon_set();
    live.tolerations != wanted.tolerations
        && selected_by(wanted, drafts).any(|draft| {
            taints::untolerated(draft.taints(), &wanted.tolerations, wanted.host_network).count()
                < taints::untolerated(draft.taints(), &live.tolerations, live.host_network).count()
        })
}

/// Gives a DaemonSet's pods the label `keys::MANAGED_BY`, which scripts wait on.
pub(super) fn name_manager(body: &mut Value) {
    if body["metadata"]["annotations"][keys::KEPT_TEMPLATE].is_null() {
        let manager = json!(body["metadata"]["labels"][keys::MANAGED_BY].as_str().unwrap_or("gpu-operator"));
        body["spec"]["template"]["metadata"]["labels"][keys::MANAGED_BY] = manager;
    }
}

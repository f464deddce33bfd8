//! The taints, labels and conditions that show a node to be sick.

use serde_json::json;

use super::policy::Treatment;
use crate::model::Taint;
use crate::model::keys::amd::SICK_TAINT;
use crate::model::keys::health::{CONDITION, DEGRADED, REASON, TAINT, TESTS};
use crate::plan::node::Draft;
use crate::plan::node::exam::Exam;
use crate::plan::node::health::{Health, Recovery, Stage};
use crate::plan::status::rfc3339;
use crate::snapshot::Node;

/// The value of our taint on a node that a person has quarantined, which outlasts a lost record.
pub const BY_A_PERSON: &str = "by-a-person";

/// Whether a taint is ours whatever the record says. A key that a user has chosen may be someone else's too.
pub fn is_ours(key: &str) -> bool {
    [TAINT, SICK_TAINT].contains(&key)
}

/// A taint or a label that is there already is someone else's, and stays theirs.
pub fn set(draft: &mut Draft, recovery: &mut Recovery, treatment: &Treatment) {
    for taint in &treatment.taints {
        let is_there = draft.taints().iter().any(|other| other.key == taint.key);
        if !is_there {
            draft.add_taint(taint.clone());
        }
        // A user's taint may only steer jobs away, which is not enough once the node is repaired or parked.
        let is_own = !is_there || recovery.taints.contains(&taint.key);
        if is_own && taint.effect == "PreferNoSchedule" && recovery.stage != Stage::Waiting {
            draft.add_taint(Taint { effect: "NoSchedule".into(), ..taint.clone() });
        }
        let lacks_value = |found: &Taint| found.key == TAINT && found.value != BY_A_PERSON;
        if recovery.quarantine.is_some() && taint.key == TAINT && draft.taints().iter().any(lacks_value) {
            draft.add_taint(Taint { value: BY_A_PERSON.into(), ..taint.clone() });
        }
        if (!is_there || is_ours(&taint.key)) && !recovery.taints.contains(&taint.key) {
            recovery.taints.push(taint.key.clone());
        }
    }
    for (key, value) in &treatment.labels {
        if draft.label(key).is_none() {
            draft.set_label(key, Some(value));
            recovery.labels.extend((!recovery.labels.contains(key)).then(|| key.clone()));
        }
    }
}

/// Sets the taints on record again that someone has removed, for when the settings that name them cannot be read.
pub fn put_back(draft: &mut Draft, recovery: &Recovery) {
    for key in &recovery.taints {
        if draft.taints().iter().all(|taint| taint.key != *key) {
            draft.add_taint(Taint { key: key.clone(), effect: "NoSchedule".into(), ..Taint::default() });
        }
    }
}

pub fn lift(draft: &mut Draft, recovery: &mut Recovery) {
    recovery.taints.drain(..).chain([TAINT.into()]).for_each(|key| draft.remove_taint(&key));
    recovery.labels.drain(..).for_each(|key| draft.set_label(&key, None));
}

/// Whether we have set this condition to say that the node is sick.
pub fn is_raised(node: &Node, name: &str) -> bool {
    node.conditions.get(name) == Some("False") && node.reasons.get(name) == Some(REASON)
}

/// Sets a condition that is `False` since `since` while there is evidence. A node that has never had any has no such
/// condition.
pub fn set_condition(draft: &mut Draft, name: &str, [since, now]: [i64; 2], evidence: Option<&String>) {
    let node = draft.node;
    let (status, reason, since) = match evidence {
        Some(_) if node.conditions.get(name) != Some("False") => ("False", REASON, since),
        None if is_raised(node, name) => ("True", "Recovered", now),
        _ => return,
    };
    draft.set_condition(json!({
        "type": name, "status": status, "reason": reason, "message": evidence.map_or("", String::as_str),
        "lastTransitionTime": rfc3339(since), "lastHeartbeatTime": rfc3339(now),
    }));
}

/// Whether anything is known against the machine that must hold again if a resource takes it back.
pub fn is_unfit(draft: &Draft) -> bool {
    Health::of(draft.node).evidence().is_some() || Exam::of(draft).failures().next().is_some()
}

/// Takes the taints, labels and conditions off a node that is no longer looked after. An unfit one keeps its records,
/// since it may have left only for a mistyped selector.
pub fn discharge(draft: &mut Draft, now: i64) {
    let mut health = Health::of(draft.node);
    let mut recovery = health.recovery.take().unwrap_or_default();
    lift(draft, &mut recovery);
    draft.remove_taint(DEGRADED);
    // Only the record names the condition, so it stays until that has been taken back.
    let replacement_request = health.replacement_request.take().filter(|(name, _)| is_raised(draft.node, name));
    for name in replacement_request.iter().map(|(name, _)| name.as_str()).chain([CONDITION]) {
        set_condition(draft, name, [now; 2], None);
    }
    if is_unfit(draft) {
        let stage = if let Stage::Parked(..) = recovery.stage { recovery.stage } else { Stage::Waiting };
        let recovery = Recovery { stage, quarantine: recovery.quarantine, ..Recovery::new(recovery.since) };
        Health { recovery: Some(recovery), replacement_request, ..health }.store(draft);
    } else {
        draft.set_annotation(TESTS, None);
        Health { replacement_request, ..Health::default() }.store(draft);
    }
}

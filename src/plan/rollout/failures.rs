//! The record of the nodes on which a pool's newest driver has failed. It is an annotation of the pool's resource, so
//! that a halt outlives those nodes: an autoscaler deletes one that is cordoned and empty.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Check, Progress, Standing, Subject};
use crate::model::{Action, Change, Key, keys};
use crate::plan::Pass;
use crate::plan::disruption::{Member, Next, Pool, Transition};
use crate::plan::node::{Baseline, DRIVER, Disruption, Draft, Failure, Phase};
use crate::snapshot::{Node, OperandPod, Rollout, Snapshot, TroubleKind, Vendor};

/// Bounds the annotation's size. It is far more than anyone sets `maxFailures` to.
const MOST_FAILURES: usize = 200;

/// What a pool installs on one kind of node.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Revision {
    pub variant: String,
    pub digest: String,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Failed {
    node: String,
    uid: String,
    version: String,
    #[serde(flatten)]
    revision: Revision,
}

/// The failures in a resource's annotation, by component.
type Stored = BTreeMap<String, Vec<Failed>>;

fn stored(snapshot: &Snapshot, resource: &Key) -> Stored {
    snapshot.rollouts(resource).and_then(|rollouts| serde_json::from_str(&rollouts.failures).ok()).unwrap_or_default()
}

/// Whether a node may have failed for its power, for another change, or for an operand that cannot get its image.
fn has_other_suspect(member: &Member, state: &Disruption, draft: &Draft) -> bool {
    let mut requests = member.served(state).into_iter();
    let lacks_image =
        |pod: &&OperandPod| pod.trouble.as_ref().is_some_and(|trouble| trouble.kind == TroubleKind::ImagePull);
    !draft.node.ready
        || match requests.find(|request| matches!(request.next, Next::Await(_) | Next::Failed(_))) {
            Some(unfinished) => unfinished.cause.name != DRIVER,
            None => state.applied.len() > 1 || draft.pods.iter().any(lacks_image),
        }
}

/// Notes on a node that the machine has just moved what would clear its driver of blame.
pub fn note_alibi(member: &Member, vendor: Vendor, draft: &mut Draft) {
    let Some(state) = draft.disruption(vendor) else { return };
    let was_sick =
        state.can_withdraw() && matches!(state.before, Baseline::Sick(_)) && state.admitted.contains_key(DRIVER);
    let has_just_failed = matches!(member.transition.as_deref(), Some((Transition::Failed(_), _)));
    let has_other_suspect =
        if has_just_failed { has_other_suspect(member, state, draft) } else { state.has_other_suspect };
    draft.record.was_unwell |= was_sick;
    draft.record.disruption.iter_mut().for_each(|state| state.has_other_suspect = has_other_suspect);
}

/// One pool's part of the record of failures.
#[derive(Default)]
pub struct Failures {
    failed: Vec<Failed>,
    /// The UIDs of the failed nodes that the annotation has already, unless it cannot be written.
    stored: Option<Vec<String>>,
    /// The names of the failed nodes that have been deleted. A node that has come back under its name is another node.
    pub lost: Vec<String>,
}

impl Failures {
    /// Leaves out the failures of drivers that the pool no longer installs.
    pub fn of(pass: &Pass, subject: &Subject) -> Self {
        let (snapshot, Some(history)) = (pass.snapshot, &subject.history) else { return Self::default() };
        let mut failed = stored(snapshot, &history.resource).remove(&subject.component).unwrap_or_default();
        failed.retain(|failed| {
            let now = subject.revisions.iter().find(|now| now.variant == failed.revision.variant);
            failed.version == subject.version && now.is_none_or(|now| *now == failed.revision)
        });
        let is_writable = snapshot.rejections.get(&history.resource).is_none_or(|rejection| !rejection.lasting);
        let is_lost = |failed: &&Failed| snapshot.nodes.get(&failed.node).is_none_or(|node| node.uid != failed.uid);
        Self {
            stored: is_writable.then(|| failed.iter().map(|failed| failed.uid.clone()).collect()),
            lost: failed.iter().filter(is_lost).map(|failed| failed.node.clone()).collect(),
            failed,
        }
    }

    /// The driver is to blame for a node that worked before, on which it has started, and that does not work now. The
    /// node stays on record until its driver works or has been replaced, whatever else is done to it.
    pub fn update(&mut self, pool: &Pool, subject: &Subject, drafts: &[Draft]) {
        for (member, driver) in pool.members.iter().zip(&subject.drivers) {
            let (draft, has_it) = (&drafts[member.node], driver.standing == Standing::Current);
            let planned = draft.disruption(pool.rules.vendor).and_then(|state| state.planned());
            let has_failed = planned.is_some_and(|state| {
                matches!(state.phase, Phase::Failed(Failure::Change | Failure::Reboot))
                    && state.before == Baseline::Working
                    && state.applied.contains_key(DRIVER)
            });
            let Node { name, uid, .. } = draft.node;
            if let Some(revision) = &driver.revision
                && ((has_failed && has_it) || driver.has_crashed)
            {
                if !self.has(draft.node) && self.failed.len() < MOST_FAILURES && subject.history.is_some() {
                    let (version, revision) = (subject.version.clone(), revision.clone());
                    self.failed.push(Failed { node: name.clone(), uid: uid.clone(), version, revision });
                }
            } else if planned.is_none() && (driver.check == Check::Passed || driver.standing == Standing::Behind) {
                self.failed.retain(|failed| failed.uid != *uid);
            }
        }
    }

    /// Has a node show its failure only once the annotation holds it. Whoever deletes failed nodes could otherwise take
    /// the only trace of it, and the driver would go on to the next.
    pub fn put_off_the_unrecorded(&self, pool: &mut Pool, drafts: &mut [Draft]) {
        for member in
            pool.members.iter_mut().filter(|member| member.phase.has_failed() && member.observed.is_in_progress())
        {
            let draft = &mut drafts[member.node];
            if let (true, Some(state), Some(stored)) =
                (self.is_unrecorded(draft.node), &mut draft.record.disruption, &draft.stored.disruption)
            {
                **state = Disruption { owns_cordon: state.owns_cordon, ..(**stored).clone() };
                (member.phase, member.transition) = (member.observed, None);
            }
        }
    }

    /// How many of the pool's nodes have failed and not passed since, whatever is to blame.
    pub fn count(&self, pool: &Pool, subject: &Subject, drafts: &[Draft]) -> usize {
        let failed = pool.members.iter().zip(&subject.drivers).filter(|(member, driver)| {
            let draft = &drafts[member.node];
            // A node counts until the write that releases it has been seen.
            let mut states =
                [&draft.stored, &draft.record].into_iter().filter_map(|record| record.disruption.as_ref()?.planned());
            states.any(|state| state.vendor == pool.rules.vendor && state.failure.is_some())
                || driver.has_crashed
                || self.has(draft.node)
        });
        self.lost.len() + failed.count()
    }

    pub fn is_empty(&self) -> bool {
        self.failed.is_empty()
    }

    pub fn has(&self, node: &Node) -> bool {
        self.failed.iter().any(|failed| failed.uid == node.uid)
    }

    /// Whether the node's failure has yet to reach the annotation.
    pub fn is_unrecorded(&self, node: &Node) -> bool {
        self.has(node) && self.stored.as_ref().is_some_and(|stored| !stored.contains(&node.uid))
    }
}

/// What each resource's annotations are to hold.
#[derive(Default)]
pub struct Records(BTreeMap<Key, (Stored, BTreeMap<String, Rollout>)>);

impl Records {
    pub fn keep(&mut self, subject: &Subject, Progress { failures, record, .. }: &Progress) {
        let Some(history) = &subject.history else { return };
        let (failed, rollouts) = self.0.entry(history.resource.clone()).or_default();
        failed.extend((!failures.is_empty()).then(|| (subject.component.clone(), failures.failed.clone())));
        rollouts.extend(record.clone().map(|record| (history.name.into(), record)));
    }

    pub fn write(self, pass: &mut Pass) {
        let snapshot = pass.snapshot;
        for (key, (failures, rollouts)) in self.0 {
            let Some(found) = snapshot.rollouts(&key) else { continue };
            let is_stored = failures == stored(snapshot, &key) && found.recorded == rollouts;
            // A second patch of the same version would only be overtaken.
            if let Some(version) = snapshot.resource_version(&key)
                && !is_stored
                && !pass.writes(&key)
            {
                let patch = json!({"metadata": {"annotations": {
                    keys::FAILURES: (!failures.is_empty()).then(|| json!(failures).to_string()),
                    keys::ROLLOUTS: (!rollouts.is_empty()).then(|| json!(rollouts).to_string()),
                    keys::ROLLOUTS_SERIAL: super::backup::serial(&found.annotations).saturating_add(1).to_string(),
                }}});
                pass.plan.actions.push(Action::new(
                    key,
                    Change::Amend { version, patch },
                    "its rollouts have moved on",
                ));
            }
        }
    }
}

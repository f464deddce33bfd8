//! The record of the nodes on which a pool's newest driver has failed. It is an annotation of the pool's resource, so
//! that a halt outlives those nodes: an autoscaler deletes one that is cordoned and empty.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::blame::{Blame, relapses};
use super::{Check, History, Progress, Standing, Subject};
use crate::model::{Action, Change, Key, keys};
use crate::plan::Pass;
use crate::plan::disruption::Pool;
use crate::plan::node::{Disruption, Draft};
use crate::snapshot::{Node, Rollout, Snapshot};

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
    #[serde(default)]
    blame: Blame,
    #[serde(flatten)]
    revision: Revision,
}

/// The failures in a resource's annotation, by component.
type Stored = BTreeMap<String, Vec<Failed>>;

fn stored(snapshot: &Snapshot, resource: &Key) -> Stored {
    snapshot.rollouts(resource).and_then(|rollouts| serde_json::from_str(&rollouts.failures).ok()).unwrap_or_default()
}

/// One pool's part of the record of failures.
#[derive(Default)]
pub struct Failures {
    failed: Vec<Failed>,
    /// The UIDs of the failed nodes that the annotation has already, unless it cannot be written.
    stored: Option<Vec<String>>,
    /// The names of the failed nodes that have been deleted or have left the pool, and so cannot show that the driver
    /// works. A node that has come back under its name is another node.
    pub lost: Vec<String>,
}

impl Failures {
    /// Leaves out the failures of drivers that the pool no longer installs.
    pub fn of(pass: &mut Pass, pool: &Pool, subject: &Subject, drafts: &[Draft]) -> Self {
        let (snapshot, Some(history)) = (pass.snapshot, &subject.history) else { return Self::default() };
        let mut failed = stored(snapshot, &history.resource).remove(&subject.component).unwrap_or_default();
        failed.retain(|failed| {
            let now = subject.revisions.iter().find(|now| now.variant == failed.revision.variant);
            failed.version == subject.version && now.is_none_or(|now| *now == failed.revision)
        });
        let is_writable = snapshot.rejections.get(&history.resource).is_none_or(|rejection| !rejection.lasting);
        let is_lost = |failed: &&Failed| {
            let mut members = pool.members.iter().zip(&subject.drivers);
            !members.any(|(member, driver)| {
                drafts[member.node].node.uid == failed.uid && driver.standing != Standing::Neither
            })
        };
        pass.plan.singled_out.extend(failed.iter().map(|failed| failed.node.clone()));
        Self {
            stored: is_writable.then(|| {
                failed.iter().filter(|failed| failed.blame != Blame::Relapse).map(|failed| failed.uid.clone()).collect()
            }),
            lost: failed.iter().filter(is_lost).map(|failed| failed.node.clone()).collect(),
            failed,
        }
    }

    /// A node stays on record until its driver works or has been replaced, whatever else is done to it.
    pub fn update(&mut self, pool: &Pool, subject: &Subject, drafts: &[Draft]) {
        let is_rolling_out =
            subject.history.as_ref().and_then(History::candidate).is_some_and(|found| found.rollback.is_none())
                && subject.drivers.iter().any(|driver| driver.standing == Standing::Behind);
        let relapses = if is_rolling_out { relapses(pool, subject, drafts) } else { Vec::new() };
        let crashes = Blame::for_crashes(subject);
        for (place, (member, driver)) in pool.members.iter().zip(&subject.drivers).enumerate() {
            let (draft, has_relapsed) = (&drafts[member.node], relapses.contains(&place));
            let planned = draft.disruption(pool.rules.vendor).and_then(|state| state.planned());
            let blame =
                Blame::of(planned, driver, crashes).or((has_relapsed && planned.is_none()).then_some(Blame::Relapse));
            let Node { name, uid, .. } = draft.node;
            if let (Some(revision), Some(blame)) = (&driver.revision, blame) {
                if let Some(known) = self.failed.iter_mut().find(|failed| failed.uid == *uid) {
                    if blame != Blame::Relapse || driver.check == Check::Passed {
                        known.blame = blame;
                    }
                } else if self.failed.len() < MOST_FAILURES && subject.history.is_some() {
                    let (version, revision) = (subject.version.clone(), revision.clone());
                    self.failed.push(Failed { node: name.clone(), uid: uid.clone(), version, blame, revision });
                }
            } else if planned.is_none()
                && matches!(
                    (driver.standing, &driver.check),
                    (Standing::Current, Check::Passed) | (Standing::Behind, _)
                )
            {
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
            let mut states = [&draft.stored.disruption, &draft.record.disruption]
                .into_iter()
                .filter_map(|state| state.as_ref()?.planned());
            states.any(|state| state.vendor == pool.rules.vendor && state.failure.is_some() && !state.is_handed_back())
                || driver.has_crashed
                || self.has(draft.node)
        });
        self.lost.len() + failed.filter(|(member, _)| !self.lost.contains(&drafts[member.node].node.name)).count()
    }

    /// Whether any node counts against the driver.
    pub fn condemns(&self) -> bool {
        !self.lost.is_empty() || self.failed.iter().any(|failed| failed.blame != Blame::Relapse)
    }

    pub fn has(&self, node: &Node) -> bool {
        self.failed.iter().any(|failed| failed.uid == node.uid && failed.blame != Blame::Relapse)
    }

    /// The names of the lost nodes whose failure was clearly the driver's.
    pub fn lost_to_the_driver(&self) -> impl Iterator<Item = &String> {
        self.lost
            .iter()
            .filter(|node| self.failed.iter().any(|failed| failed.node == **node && failed.blame == Blame::Clear))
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
        failed.extend((!failures.failed.is_empty()).then(|| (subject.component.clone(), failures.failed.clone())));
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

//! The record of the nodes on which a pool's newest driver has failed. It is an annotation of the pool's resource, so
//! that a halt outlives those nodes: an autoscaler deletes one that is cordoned and empty.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Check, History, Progress, Standing, Subject};
use crate::model::{Action, Change, Key, keys};
use crate::plan::Pass;
use crate::plan::disruption::{Member, Next, Pool, Transition};
use crate::plan::node::health::Health;
use crate::plan::node::{Baseline, DRIVER, Disruption, Draft, Failure, Phase, Verdict};
use crate::snapshot::{Node, OperandPod, Rollout, Snapshot, TroubleKind};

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
    /// Whether the node passed, and fell sick later. That is no proof against the driver, and counts only once the node has
    /// been deleted and so can never be well again.
    #[serde(default, rename = "isRelapse", skip_serializing_if = "std::ops::Not::not")]
    is_relapse: bool,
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

/// Whether all the detectors that accuse a node also accuse one that is in service. They may be wrong, or the fault may
/// be older than the driver.
fn shares_its_faults(pool: &Pool, drafts: &[Draft], draft: &Draft) -> bool {
    let in_service = pool
        .members
        .iter()
        .map(|member| &drafts[member.node])
        .filter(|other| !other.has_applied(pool.rules.vendor, DRIVER));
    let accusers: BTreeSet<_> =
        in_service.flat_map(|other| Health::of(other.node).faults).map(|fault| fault.detector).collect();
    matches!(Verdict::of(draft, pool.rules.vendor), Verdict::Sick { missing: 0, .. })
        && Health::of(draft.node).believed().all(|fault| accusers.contains(&fault.detector))
}

/// Notes on the nodes that the machine has just moved what would clear their driver of blame.
pub fn note_alibis(pool: &Pool, drafts: &mut [Draft]) {
    for member in &pool.members {
        let draft = &drafts[member.node];
        let Some(state) = draft.disruption(pool.rules.vendor) else { continue };
        let was_sick =
            state.can_withdraw() && matches!(state.before, Baseline::Sick(_)) && state.admitted.contains_key(DRIVER);
        let has_other_suspect = match member.transition.as_deref() {
            Some((Transition::Failed(_), _)) => {
                has_other_suspect(member, state, draft) || shares_its_faults(pool, drafts, draft)
            }
            _ => state.has_other_suspect,
        };
        let record = &mut drafts[member.node].record;
        record.was_unwell |= was_sick;
        record.disruption.iter_mut().for_each(|state| state.has_other_suspect = has_other_suspect);
    }
}

/// The places of the members that have passed with the pool's newest driver and fallen sick since. It gives none if
/// they are few among many that work, since a bad GPU is then more likely.
pub fn relapses(pool: &Pool, subject: &Subject, drafts: &[Draft]) -> Vec<usize> {
    let with_it = || (0..pool.members.len()).filter(|place| subject.drivers[*place].standing == Standing::Current);
    let has_fault = |place: &usize| {
        let draft = &drafts[pool.members[*place].node];
        !draft.record.was_unwell && Health::of(draft.node).believed().next().is_some()
    };
    let sick: Vec<_> = with_it().filter(has_fault).collect();
    if sick.len() * 10 >= with_it().count() { sick } else { Vec::new() }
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
            stored: is_writable
                .then(|| failed.iter().filter(|failed| !failed.is_relapse).map(|failed| failed.uid.clone()).collect()),
            lost: failed.iter().filter(is_lost).map(|failed| failed.node.clone()).collect(),
            failed,
        }
    }

    /// The driver is to blame for a node that worked before, on which it has started, and that does not work now. The
    /// node stays on record until its driver works or has been replaced, whatever else is done to it.
    pub fn update(&mut self, pool: &Pool, subject: &Subject, drafts: &[Draft]) {
        let is_rolling_out =
            subject.history.as_ref().and_then(History::candidate).is_some_and(|found| found.rollback.is_none())
                && subject.drivers.iter().any(|driver| driver.standing == Standing::Behind);
        let relapses = if is_rolling_out { relapses(pool, subject, drafts) } else { Vec::new() };
        for (place, (member, driver)) in pool.members.iter().zip(&subject.drivers).enumerate() {
            let (draft, has_it) = (&drafts[member.node], driver.standing == Standing::Current);
            let planned = draft.disruption(pool.rules.vendor).and_then(|state| state.planned());
            let has_failed = planned.is_some_and(|state| {
                matches!(state.phase, Phase::Failed(Failure::Change | Failure::Reboot))
                    && state.before == Baseline::Working
                    && state.applied.contains_key(DRIVER)
            });
            let Node { name, uid, .. } = draft.node;
            let is_to_blame = (has_failed && has_it) || driver.has_crashed;
            if let Some(revision) = &driver.revision
                && (is_to_blame || (planned.is_none() && relapses.contains(&place)))
            {
                if let Some(known) = self.failed.iter_mut().find(|failed| failed.uid == *uid) {
                    known.is_relapse = !is_to_blame && (known.is_relapse || driver.check == Check::Passed);
                } else if self.failed.len() < MOST_FAILURES && subject.history.is_some() {
                    let (version, revision, is_relapse) = (subject.version.clone(), revision.clone(), !is_to_blame);
                    self.failed.push(Failed { node: name.clone(), uid: uid.clone(), version, is_relapse, revision });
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

    /// Whether any node counts against the driver.
    pub fn condemns(&self) -> bool {
        !self.lost.is_empty() || self.failed.iter().any(|failed| !failed.is_relapse)
    }

    pub fn has(&self, node: &Node) -> bool {
        self.failed.iter().any(|failed| failed.uid == node.uid && !failed.is_relapse)
    }

    /// The names of the deleted nodes on which the driver failed outright.
    pub fn lost_to_the_driver(&self) -> impl Iterator<Item = &String> {
        self.lost.iter().filter(|node| self.failed.iter().any(|failed| failed.node == **node && !failed.is_relapse))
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

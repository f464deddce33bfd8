//! Decides when a planned write may be sent, so that neither a failure nor a fight with another controller can spin.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use tokio::time::Instant;

use crate::cluster::delay;
use crate::model::{Action, Change, Key};
use crate::snapshot::Outcome;

/// How long a write is remembered after it is no longer asked for.
const MEMORY: Duration = Duration::from_secs(10);

struct Attempt {
    identity: u64,
    repeats: u32,
    has_failed: bool,
    not_before: Instant,
}

#[derive(Default)]
pub struct Retries {
    objects: BTreeMap<Key, Attempt>,
    /// Statuses are tracked apart, since one plan can write both a resource's finalizers and its status.
    statuses: BTreeMap<Key, Attempt>,
    /// The patches that have succeeded. One that is asked for again was undone, by a webhook or another controller.
    patched: BTreeMap<Key, Attempt>,
}

/// What makes two writes to an object the same. Patches and statuses carry times, which do not make a new write.
fn identity(change: &Change) -> u64 {
    match change {
        // A finalizer comes and goes with the jobs, which is no fight.
        Change::Amend { patch, .. } if patch["metadata"]["finalizers"].is_array() => hash(patch),
        // So do the stages of a rollout, whose records differ in more than their numbers.
        Change::Amend { patch, .. } => hash(&patch.to_string().replace(|c: char| c.is_ascii_digit(), "")),
        Change::Patch { .. } | Change::Condition(_) | Change::Status { .. } => 0,
        // A notice that was refused has a later time at each try.
        Change::Annotate { annotations, .. } => {
            hash(&Vec::from_iter(annotations.iter().map(|(key, value)| (key, value.is_some()))))
        }
        _ => hash(change),
    }
}

fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Retries {
    fn earlier(&self, action: &Action) -> Option<&Attempt> {
        let attempts = if action.is_status() { &self.statuses } else { &self.objects };
        // A resource's finalizers and its annotations take turns, and must not start each other's back-off anew.
        let is_same = |attempt: &&Attempt| match action.change {
            Change::Amend { .. } if attempt.has_failed => true,
            _ => attempt.identity == identity(&action.change),
        };
        attempts.get(&action.key).filter(is_same)
    }

    /// The time until which the action must wait, if it must.
    pub fn held_until(&self, action: &Action, now: Instant) -> Option<Instant> {
        let attempts = [self.earlier(action), self.undone(action)].into_iter().flatten();
        attempts.map(|attempt| attempt.not_before).max().filter(|until| *until > now)
    }

    fn undone(&self, action: &Action) -> Option<&Attempt> {
        let Change::Patch { edit, .. } = &action.change else { return None };
        self.patched.get(&action.key).filter(|attempt| attempt.identity == hash(edit))
    }

    /// Notes an attempt, and returns how long the same write would now have to wait.
    pub fn record(&mut self, action: &Action, outcome: &Outcome, now: Instant) -> Duration {
        let repeats = self.earlier(action).map_or(0, |attempt| attempt.repeats.saturating_add(1));
        if let (Outcome::Done(_), Change::Patch { edit, .. }) = (outcome, &action.change) {
            let repeats = self.undone(action).map_or(0, |attempt| attempt.repeats.saturating_add(1));
            // A hand edit is put back at once.
            let pause =
                repeats.checked_sub(1).map(|fights| delay(Duration::from_millis(500), fights, Duration::from_secs(60)));
            let attempt = Attempt {
                identity: hash(edit),
                repeats,
                has_failed: false,
                not_before: now + pause.unwrap_or_default(),
            };
            self.patched.insert(action.key.clone(), attempt);
        }
        let attempts = if action.is_status() { &mut self.statuses } else { &mut self.objects };
        let (first, longest) = match (outcome, &action.change) {
            (Outcome::Done(_), Change::Patch { .. } | Change::Status { .. }) => {
                attempts.remove(&action.key);
                return Duration::ZERO;
            }
            // A change to a budget makes a new action, so this wait is only a safety net.
            (Outcome::OverBudget(_), _) => (Duration::from_secs(120), Duration::from_secs(600)),
            (Outcome::Stale, _) => (Duration::from_millis(25), Duration::from_secs(10)),
            _ => (Duration::from_millis(250), Duration::from_secs(60)),
        };
        let pause = delay(first, repeats, longest);
        attempts.insert(
            action.key.clone(),
            Attempt {
                identity: identity(&action.change),
                repeats,
                has_failed: outcome.failure().is_some(),
                not_before: now + pause,
            },
        );
        pause
    }

    pub fn forget_unless_planned(&mut self, planned: &BTreeSet<&Key>, now: Instant) {
        for attempts in [&mut self.objects, &mut self.statuses, &mut self.patched] {
            attempts.retain(|key, attempt| planned.contains(key) || now < attempt.not_before + MEMORY);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Kind;

    fn eviction(budgets: &str) -> Action {
        Action::new(
            Key::new(Kind::Pod, "default/train"),
            Change::Evict { uid: "1".into(), budgets: budgets.into(), grace_seconds: None },
            "",
        )
    }

    #[test]
    fn the_same_write_waits_longer_each_time() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        let pauses: Vec<_> =
            (0..6).map(|_| retries.record(&eviction(""), &Outcome::Unknown(String::new()), now)).collect();
        assert!(pauses.is_sorted_by(|a, b| a < b), "{pauses:?}");
        assert_eq!(retries.held_until(&eviction(""), now), Some(now + pauses[5]));
    }

    #[test]
    fn a_node_patch_that_is_undone_backs_off_and_another_does_not() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        let patch = |value| {
            let edit = crate::model::Edit::default().label("a", Some(value));
            Action::new(Key::new(Kind::Node, "gpu-0"), Change::Patch { version: 1, edit }, "")
        };
        retries.record(&patch("1"), &Outcome::Done(String::new()), now);
        assert_eq!(retries.held_until(&patch("1"), now), None);
        (0..5).for_each(|_| _ = retries.record(&patch("1"), &Outcome::Done(String::new()), now));
        assert!(retries.held_until(&patch("1"), now + Duration::from_secs(3)).is_some());
        assert_eq!(retries.held_until(&patch("2"), now), None);
    }

    #[test]
    fn a_resources_finalizer_and_its_status_each_back_off() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        let writes =
            [Change::Amend { version: 1, patch: ().into() }, Change::Status { uid: "1".into(), status: ().into() }]
                .map(|change| Action::new(Key::new(Kind::GpuCluster, "gpu-cluster"), change, ""));
        for action in writes.iter().cycle().take(10) {
            retries.record(action, &Outcome::Unknown(String::new()), now);
        }
        assert!(writes.iter().all(|action| retries.held_until(action, now + Duration::from_secs(3)).is_some()));
    }

    #[test]
    fn a_refused_eviction_is_tried_again_as_soon_as_a_budget_changes() {
        let (mut retries, now) = (Retries::default(), Instant::now());
        retries.record(&eviction("exhausted"), &Outcome::OverBudget(String::new()), now);
        assert!(retries.held_until(&eviction("exhausted"), now + Duration::from_secs(60)).is_some());
        assert_eq!(retries.held_until(&eviction("replenished"), now), None);
    }
}

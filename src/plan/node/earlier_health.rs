//! Imports the health record of format 2, which had one fault for a node.

use serde::Deserialize;

use super::health::{
    Attempt, Dismissal, Fault, Health, Measure, Motive, Parking, Progress, Proof, Recovery, Stage, Standing,
};
use crate::api::Remedy;
use crate::model::keys::health::FAULT;

/// In place of a fault's name: a person has asked for a repair of a node that is well.
const REQUESTED: &str = "Requested";

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Record {
    illness: Option<Illness>,
    reboots: Vec<i64>,
    resets: Vec<i64>,
    replacement: Option<String>,
    dismissed: Vec<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Illness {
    fault: String,
    evidence: String,
    remedy: Remedy,
    since: i64,
    is_confirmed: bool,
    is_requested: bool,
    is_approved: bool,
    expected: Option<Expected>,
    taints: Vec<String>,
    labels: Vec<String>,
    attempt: Option<Try>,
    was_reset: bool,
    was_emptied: bool,
    owes_attempt: bool,
    tested_since: Option<i64>,
    has_failed_test: bool,
    parked: Option<String>,
    old_validator: Option<String>,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
struct Expected {
    resource: String,
    count: u32,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Try {
    boot: String,
    is_reset: bool,
    emptied_at: Option<i64>,
    ended_at: Option<i64>,
}

impl Illness {
    fn parking(&self, why: &str) -> Parking {
        match why {
            _ if self.has_failed_test => Parking::FailedTest,
            _ if why.contains("aborted") => Parking::Aborted,
            _ if why.contains(" times in ") => Parking::Repeating,
            _ if why.contains("needs a person") => Parking::Person,
            _ => Parking::Obstacle,
        }
    }

    fn stage(&self) -> Stage {
        let motive = match (self.is_requested, self.owes_attempt) {
            (true, _) => Motive::Request,
            (_, true) => Motive::Retry,
            _ => Motive::Fault,
        };
        match (&self.parked, &self.attempt) {
            (Some(why), _) => Stage::Parked(self.parking(why), why.clone()),
            (_, Some(Try { ended_at: Some(time), .. })) if motive == Motive::Fault => Stage::Verifying(Some(*time)),
            (_, Some(Try { ended_at: None, emptied_at, is_reset, .. })) => {
                let remedy = match self.remedy {
                    _ if *is_reset => Remedy::Reset,
                    Remedy::Person if motive != Motive::Request => Remedy::Person,
                    _ => Remedy::Reboot,
                };
                Stage::Attempt(Attempt {
                    motive,
                    remedy,
                    progress: emptied_at.map_or(Progress::Asked, Progress::Working),
                })
            }
            _ if motive == Motive::Fault => Stage::Waiting,
            _ => Stage::Attempt(Attempt { motive, remedy: Remedy::Reboot, progress: Progress::Asked }),
        }
    }

    fn done(&self) -> Option<Measure> {
        self.was_emptied.then_some(match &self.attempt {
            Some(Try { ended_at: Some(_), is_reset: false, .. }) => Measure::Reboot,
            _ if self.was_reset => Measure::Reset,
            _ => Measure::Eviction,
        })
    }
}

/// Gives nothing for a record of another format.
pub(super) fn import(text: &str) -> Option<Health> {
    let record = serde_json::from_str(text).ok().filter(|record| *record != Record::default())?;
    let Record { illness, reboots, resets, replacement, dismissed } = record;
    let times = |times: Vec<i64>, measure| times.into_iter().map(move |time| (time, measure));
    // The agent's faults were dismissed by their evidence, and all others by their names.
    let dismissal = |text: String| match text.contains(' ') {
        true => Dismissal::new(FAULT, Some(text), Remedy::Person),
        false => Dismissal::new(&text, None, Remedy::Person),
    };
    let mut health = Health {
        attempts: times(resets, Measure::Reset).chain(times(reboots, Measure::Reboot)).collect(),
        dismissals: dismissed.into_iter().map(dismissal).collect(),
        replacement_request: replacement.map(|condition| (condition, illness.as_ref().map_or(0, |found| found.since))),
        ..Health::default()
    };
    let Some(illness) = illness else { return Some(health) };
    let (stage, done) = (illness.stage(), illness.done());
    if let Stage::Attempt(Attempt { progress: Progress::Working(time), .. }) = stage {
        health.attempts.push((time, Measure::Eviction));
    }
    health.boot = illness.attempt.filter(|found| found.ended_at.is_none()).map(|found| found.boot).unwrap_or_default();
    health.expected = illness.expected.map(|expected| (expected.resource, expected.count));
    health.faults.extend((illness.fault != REQUESTED).then(|| Fault {
        detector: illness.fault,
        kind: illness.evidence.clone(),
        evidence: illness.evidence,
        remedy: illness.remedy,
        since: illness.since,
        began: None,
        standing: if illness.is_confirmed { Standing::Believed } else { Standing::Suspected },
        is_unwatched: false,
    }));
    health.recovery = illness.is_confirmed.then_some(Recovery {
        since: illness.since,
        stage,
        taints: illness.taints,
        labels: illness.labels,
        is_approved: illness.is_approved,
        done,
        proof: Proof { old_validator: illness.old_validator, tested_since: illness.tested_since },
        ..Recovery::default()
    });
    Some(health)
}

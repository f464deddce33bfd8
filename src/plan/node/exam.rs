//! What is remembered of a node's tests, in one annotation. Times are in Unix seconds.
//!
//! Whatever calls for a test adds its name to `owed`, and then only looks. One runner works that list off.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Draft;
use crate::model::keys::health::TESTS;

/// The fault of a node that has failed a test.
pub const FAILED_TEST: &str = "FailedTest";

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exam {
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub owed: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sitting: Option<Sitting>,
    /// How many tests have begun, which tells their pods apart.
    pub serial: u32,
    /// The last result of each test.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub grades: BTreeMap<String, Grade>,
    /// When a test on the open node was last given up because it could not run, and what it waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub put_off: Option<(i64, String)>,
    /// The kinds of degradation with which a person has released the node.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub accepted: BTreeSet<String>,
}

/// The test that has its turn.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sitting {
    pub test: String,
    pub since: i64,
    /// When its pod was first seen to run. A pull takes nothing from its time.
    pub running_since: Option<i64>,
    /// The words that follow "waits for", while its pod cannot run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct Grade {
    pub time: i64,
    /// The fingerprint of what ran. It is empty if nothing did, because the test is not for this node or was waived.
    pub program: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub figures: BTreeMap<String, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Failure {
    pub why: String,
    /// The pod is kept, since its log says more. It is empty if the pod had not ended.
    pub pod: String,
    /// The ID of the boot in which it failed.
    pub boot: String,
}

impl Exam {
    /// The record as this plan has left it so far. One that cannot be read counts as lost.
    pub fn of(draft: &Draft) -> Self {
        draft.annotation(TESTS).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    pub fn store(&self, draft: &mut Draft) {
        if *self == (Self { serial: self.serial, ..Self::default() }) {
            draft.set_annotation(TESTS, None);
        } else if *self != Self::of(draft) {
            draft.set_annotation(TESTS, Some(&json!(self).to_string()));
        }
    }

    /// The tests that have failed, with their times.
    pub fn failures(&self) -> impl Iterator<Item = (&str, i64, &Failure)> {
        self.grades.iter().filter_map(|(name, grade)| Some((name.as_str(), grade.time, grade.failure.as_ref()?)))
    }

    /// The words that follow "waits for", while a test is owed.
    pub fn awaited(&self) -> Option<String> {
        match &self.sitting {
            Some(Sitting { test, obstacle: Some(what), .. }) if self.owed.contains(test) => {
                Some(format!("its test {test} to start, which waits for {what}"))
            }
            _ => self.owed.first().map(|test| format!("its test {test} to pass")),
        }
    }
}

//! The startup taint, which keeps jobs off a new node until its GPUs work.

use std::collections::BTreeSet;

use super::degraded;
use crate::api::{Expectation, NodeTest, Occasion, ReadinessGate};
use crate::model::keys::health::RECORD;
use crate::plan::node::exam::Exam;
use crate::plan::node::health::Health;
use crate::plan::node::{Draft, Verdict};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Vendor;

/// What a vendor's resource asks of a new node.
pub struct Gate<'g> {
    pub settings: &'g ReadinessGate,
    pub vendor: Vendor,
    pub tests: &'g [NodeTest],
    pub expect: &'g dyn Fn(&Draft) -> Expectation,
}

impl Gate<'_> {
    /// Has the node take the tests for joining that it has no result of, and names the first.
    fn untested(&self, draft: &mut Draft) -> Option<String> {
        let mut exam = Exam::of(draft);
        let due = self
            .tests
            .iter()
            .filter(|test| test.when.contains(&Occasion::Join) && !exam.grades.contains_key(&test.name));
        exam.owed.extend(due.map(|test| test.name.clone()));
        exam.store(draft);
        exam.owed.first().map(|test| format!("its test {test} has passed"))
    }

    /// Lifts the startup taint from each node that is well, and for which nothing is `awaited`. `appointments`
    /// are the nodes that are to be handed over, whose next job would be evicted at once.
    pub fn plan<'d, 'a: 'd>(
        &self,
        appointments: &BTreeSet<&str>,
        drafts: impl Iterator<Item = &'d mut Draft<'a>>,
        report: &mut Report,
        mut awaited: impl FnMut(&Draft) -> Option<&'static str>,
    ) {
        let key = &self.settings.taint_key;
        for draft in drafts.filter(|draft| !draft.is_held() && draft.node.taints.iter().any(|taint| taint.key == *key))
        {
            // A fault that has yet to be believed would otherwise find a job on the node.
            let faults = Health::parse(draft.annotation(RECORD).unwrap_or_default()).faults;
            let is_sick = !faults.is_empty() || matches!(Verdict::of(draft, self.vendor), Verdict::Sick { .. });
            let what = awaited(draft).or(is_sick.then_some("the node's GPUs are well")).map(String::from);
            let lack = degraded::unmet((self.expect)(draft), draft, self.vendor);
            if lack.is_some() {
                // A pass says nothing of the parts that are yet to come.
                let mut exam = Exam::of(draft);
                exam.grades.retain(|_, grade| grade.failure.is_some());
                exam.store(draft);
            }
            let hold = appointments.contains(&*draft.node.name).then(|| "its hold has ended".into());
            let what = what.or(lack).or(hold);
            match what.or_else(|| self.untested(draft)) {
                Some(what) => report.block(Reason::GateClosed, Place::node("", &draft.node.name), || {
                    format!("the taint {key} stays until {what}")
                }),
                None => {
                    draft.remove_taint(key);
                    draft.announce(false, "GPUsReady", format!("The GPUs work, so the taint {key} is lifted"));
                }
            }
        }
    }
}

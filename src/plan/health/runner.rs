//! Runs one test on one node, and grades it.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde_json::Value;

use super::suite::{self, Test};
use super::{Hooks, TestPod};
use crate::api::{Allocation, NodeTest};
use crate::model::keys;
use crate::operands::Manifest;
use crate::operands::node_test::{self, Seat};
use crate::plan::Pass;
use crate::plan::disruption::tasks;
use crate::plan::node::exam::{Exam, Failure, Grade};
use crate::plan::node::{Draft, clock, count};
use crate::plan::status::shorten;
use crate::snapshot::{Ending, OperandPod, Task, Vendor};

/// How long a pod may take to start before that is reported.
pub const START_SECONDS: i64 = 600;
/// These bound the node's annotation.
const MOST_FIGURES: usize = 8;
const LONGEST_FIGURE_NAME: usize = 40;

/// The numbers in a termination message that is a JSON object.
fn figures(task: &Task) -> BTreeMap<String, f64> {
    let all: BTreeMap<String, Value> = serde_json::from_str(&task.last_words).unwrap_or_default();
    let numbers = all.into_iter().filter_map(|(name, value)| Some((name, value.as_f64()?)));
    numbers.filter(|(name, _)| name.len() <= LONGEST_FIGURE_NAME).take(MOST_FIGURES).collect()
}

/// Whether a test can request all of the node's GPUs, so that the scheduler can take them away again. It cannot preempt a
/// claim, and a plugin that offers each GPU several times may refuse a request for more than one.
pub fn can_request_gpus(vendor: Vendor, draft: &Draft) -> bool {
    let is_shared = draft.label(keys::GPU_REPLICAS).is_some_and(|replicas| !["0", "1"].contains(&replicas));
    count::has_pod_for(draft, vendor, Allocation::DevicePlugin)
        && !is_shared
        && count::replicas(draft.node, vendor) <= 1
}

/// Has a test's pod request the node's GPUs, if it can.
fn with_gpus(pass: &Pass, pod: Manifest, seat: Seat, draft: &Draft, vendor: Vendor) -> Manifest {
    // The kubelet's offer outlasts a move to DRA by some seconds.
    let requests = can_request_gpus(vendor, draft) && !pod.body["spec"]["resourceClaims"].is_array();
    let offers = draft.node.offers_of(vendor).into_iter().filter(|offer| offer.usable > 0 && requests);
    node_test::seat(pod, seat, &Vec::from_iter(offers.map(|offer| (offer.resource, offer.usable))), pass.settings)
}

/// The pods of the tests that the node does not skip, as they would run once it is cordoned.
pub fn test_pods(pass: &Pass, specs: &[NodeTest], build: TestPod, draft: &Draft, vendor: Vendor) -> Vec<super::Task> {
    let tests = match suite::parse(specs) {
        Ok(tests) => tests,
        Err(invalid) => return vec![Err(invalid)],
    };
    let pods = tests.iter().filter_map(|test| build(draft, &format!("{:?}", test.program), &test.program));
    pods.map(|pod| pod.map(|pod| with_gpus(pass, pod, Seat::Reserved, draft, vendor))).collect()
}

/// Moves a sitting on, and gives its grade once it has one.
pub fn sit(pass: &mut Pass, hooks: &Hooks, draft: &Draft, test: &Test, seat: Seat, exam: &mut Exam) -> Option<Grade> {
    let (node, now, program) = (draft.node, pass.now, test.identity());
    let run_in = |seat: Seat| format!("{}/{}/{program}/{seat:?}/{}", node.uid, node.boot_id, exam.serial);
    // A failure holds though the node has been opened or closed before it was read.
    let has_failed = |seat: &Seat| {
        let pod = (hooks.test)(draft, &run_in(*seat), &test.program).and_then(Result::ok);
        let ending = pod.and_then(|pod| pass.snapshot.pods.get(&pod.key.name)?.task.as_ref()?.ending);
        ending == Some(Ending::Failed)
    };
    let seat =
        [Seat::Reserved, Seat::Borrowed].into_iter().filter(|other| *other != seat).find(has_failed).unwrap_or(seat);
    let (run, sitting) = (run_in(seat), exam.sitting.as_mut()?);
    let Some(pod) = (hooks.test)(draft, &run, &test.program) else {
        // A test that is not for the node any more does not undo its own failure.
        return Some(match exam.grades.get(&test.name).cloned() {
            Some(Grade { time, figures, failure: Some(failure), .. }) => {
                Grade { time, program, figures, failure: Some(Failure { boot: node.boot_id.clone(), ..failure }) }
            }
            _ => Grade { time: now, ..Grade::default() },
        });
    };
    let pod = pod.map(|pod| with_gpus(pass, pod, seat, draft, hooks.vendor));
    let live = pod.as_ref().ok().and_then(|pod| pass.snapshot.pods.get(&pod.key.name)).filter(|live| !live.terminating);
    let grade = |figures, failure| Some(Grade { time: now, program: program.clone(), figures, failure });
    let failed = |why: String| {
        // One that has not ended would keep the GPUs.
        let has_stopped = |live: &&OperandPod| live.task.as_ref().is_some_and(|task| task.has_stopped);
        let pod = live.filter(has_stopped).map(|live| live.name.to_string()).unwrap_or_default();
        grade(BTreeMap::new(), Some(Failure { why: shorten(why), pod, boot: node.boot_id.clone() }))
    };
    pass.tasks.extend(live.map(|live| live.name.to_string()));
    // A reboot or an edit of the test has given it another pod.
    sitting.running_since.take_if(|_| live.is_none());
    let obstacle = match live.and_then(|live| Some((live, live.task.as_deref()?))) {
        Some((_, task)) if task.ending == Some(Ending::Succeeded) => return grade(figures(task), None),
        Some((live, task)) if task.ending == Some(Ending::Failed) => {
            let words = task.last_lines();
            return failed(format!("pod {} has failed{}{words}", live.name, if words.is_empty() { "" } else { ": " }));
        }
        Some((live, task)) if task.ending == Some(Ending::Unstartable) => {
            (sitting.running_since, sitting.obstacle) = (
                None,
                Some(shorten(format!(
                    "the command or the init containers of pod {} to be corrected, and `kubectl gpu test`: {}",
                    live.name,
                    task.last_lines()
                ))),
            );
            return None;
        }
        Some((live, task))
            if task.ending.is_none()
                && (live.ready || (sitting.running_since.is_some() && live.failing_pull().is_none())) =>
        {
            sitting.obstacle = None;
            let has_run_out = pass.has_come(clock(&mut sitting.running_since, now).saturating_add(test.seconds));
            return has_run_out
                .then(|| failed(format!("it has not ended in {:#}", SignedDuration::from_secs(test.seconds))))?;
        }
        Some((live, task)) if task.ending == Some(Ending::Lost) && live.trouble.is_none() => {
            Some(format!("pod {} to run without being killed", live.name))
        }
        Some((live, _)) => tasks::awaited_image(live)
            .or_else(|| live.trouble.as_ref().map(|trouble| format!("pod {} to start: {}", live.name, trouble.message)))
            .or_else(|| {
                let is_late = pass.has_come(live.created.as_second().saturating_add(START_SECONDS));
                is_late.then(|| format!("pod {} to start", live.name))
            }),
        None => tasks::obstacle(pass, &pod),
    };
    (sitting.running_since, sitting.obstacle) = (None, obstacle.map(shorten));
    // What keeps the pod from running has been noted above.
    _ = tasks::run(pass, pod);
    None
}

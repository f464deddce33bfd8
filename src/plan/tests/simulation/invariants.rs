//! What must hold at every write. The operator can go only by what it has seen of other people's marks and of the
//! specs, so those come from its snapshot. All else is the model's own truth.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fleet::is_amds;
use super::steps::DRAINING;
use super::{GPUS, Simulation};
use crate::api::State;
use crate::model::{Action, Change, Key, Kind, keys};
use crate::plan::node::{DRIVER, Disruption, Phase, Timing};
use crate::plan::tests::world::{MISSING, text};
use crate::snapshot::{Outcome, WorkloadPod};

/// What the operator has seen when it makes a plan.
pub struct View {
    /// The nodes that take no jobs for another reason than a disruption.
    out_of_service: BTreeSet<String>,
    is_paused: bool,
    /// Whether each resource has windows, all of which are closed.
    has_no_window: bool,
    wants_missing_image: bool,
}

/// How a machine stood when it was last admitted.
pub struct Admitted {
    uid: String,
    offered: u8,
    /// Whether no driver could start on it.
    was_broken: bool,
}

impl Simulation {
    pub(super) fn view(&self) -> View {
        let snapshot = &self.world.snapshot;
        let is_marked = |key: &str| [DRAINING, keys::health::TAINT].contains(&key);
        let out = snapshot.nodes.values().filter(|node| {
            let is_managed = node.labels.is_true(keys::GPU_PRESENT) || node.labels.get(keys::amd::OWNER).is_some();
            is_managed && node.taints.iter().any(|taint| is_marked(&taint.key))
        });
        let policies = snapshot.policies.values().filter_map(|policy| policy.spec.as_ref().ok());
        let clusters = snapshot.gpu_clusters.values().filter_map(|cluster| Some(&cluster.spec.as_ref().ok()?.0));
        let configs = || snapshot.device_configs.values().filter_map(|config| config.spec.as_ref().ok());
        let limits: Vec<_> = policies
            .chain(clusters)
            .map(|policy| &policy.disruption)
            .chain(configs().map(|spec| &spec.disruption))
            .collect();
        let mut resources =
            snapshot.resources().filter_map(|(key, ..)| snapshot.rollouts(&key)?.settings.get("driver"));
        View {
            out_of_service: out.map(|node| node.name.clone()).collect(),
            is_paused: limits.iter().any(|limits| limits.paused),
            has_no_window: limits.iter().all(|limits| !limits.windows.is_empty()),
            wants_missing_image: resources.all(|settings| settings.to_string().contains(MISSING)),
        }
    }

    /// Makes a write, and checks it.
    pub(super) fn write(&mut self, action: &Action, view: &View) -> Outcome {
        let node = &action.key.name;
        let (before, was_open) = (self.disruption(node), self.is_open(node));
        if let Change::Evict { uid, .. } = &action.change {
            self.check_eviction(&action.key.name, uid);
        }
        let outcome = self.world.write(action);
        if let (Change::Evict { .. }, Outcome::Done(_)) = (&action.change, &outcome) {
            self.emptied.extend(node.strip_prefix("default/train-").map(String::from));
        }
        if self.disruption(node).is_some_and(|state| state.phase == Phase::Work && state.timing == Timing::Planned)
            && before.as_ref().is_some_and(|before| before.phase.precedes_work() && before.can_withdraw())
        {
            self.check_work(node);
        }
        match (action.key.kind, before, self.disruption(node)) {
            (Kind::Node, before, Some(state)) if state.phase == Phase::Fence => {
                if before.as_ref().is_none_or(|before| !before.phase.is_in_progress()) {
                    // A driver that finds half the GPUs makes a machine sick too.
                    self.accused.extend((self.world.found_gpus(node) < GPUS).then(|| node.clone()));
                    self.check_start(node, &state, was_open && !view.out_of_service.contains(node), view);
                }
                if before.is_none() {
                    let uid = text(&self.world.get(Kind::Node, node)["metadata"]["uid"]).into();
                    let was_broken =
                        self.world.stuck.contains(&format!("driver-{node}")) && !self.world.has_ready_driver(node);
                    let is_counted =
                        !self.world.get(Kind::Node, node)["metadata"]["annotations"][count_key(node)].is_null();
                    let offered = if is_counted && self.has_job(node) { self.world.offered(node) } else { 0 };
                    self.admitted.insert(node.clone(), Admitted { uid, offered, was_broken });
                }
            }
            (Kind::Node, Some(state), None) => self.check_release(node, &state),
            (Kind::Node, Some(before), Some(state)) if before.applied.contains_key("mig-layout") => {
                // A driver that is asked for while a layout is being applied has no count to be judged by.
                if let Some(admitted) = self.admitted.get_mut(node)
                    && before.admitted.get(DRIVER) != state.admitted.get(DRIVER)
                {
                    admitted.offered = 0;
                }
            }
            (Kind::Node, ..) => {}
            _ => self.check_blame(&action.key),
        }
        outcome
    }

    /// Planned work evicts no pod of a job that the operator has seen to be protected, nor any before its notice.
    fn check_eviction(&self, path: &str, uid: &str) {
        let pod = self.world.get(Kind::Pod, path);
        let state = self.disruption(text(&pod["spec"]["nodeName"]));
        let is_planned = state.is_some_and(|state| state.timing == Timing::Planned);
        if !is_planned || pod["metadata"]["uid"] != uid || pod["metadata"]["labels"]["app"] != "train" {
            return;
        }
        let gang = pod["metadata"]["labels"][keys::jobs::JOB].as_str();
        let mut seen = self.world.snapshot.jobs.iter().flat_map(|jobs| jobs.values()).map(|job| &job.pod);
        let protects = |mate: &WorkloadPod| {
            gang.is_some()
                && mate.labels.get(keys::jobs::JOB) == gang
                && !mate.usage.terminating
                && mate.usage.protection.holds_at(self.world.now)
        };
        assert!(!seen.any(protects), "{path} is evicted from a protected job");
        if self.fleet.has_notice {
            let told = text(&pod["metadata"]["annotations"][keys::jobs::EVICTION_TIME]).parse::<jiff::Timestamp>();
            assert!(told.is_ok_and(|time| time.as_second() <= self.world.now), "{path} is evicted before its notice");
        }
    }

    fn check_work(&self, node: &str) {
        let is_at_work = |other: &&String| {
            let state = self.disruption(other).filter(|_| is_amds(other) == is_amds(node));
            state.is_some_and(|state| {
                state.timing == Timing::Planned
                    && state.phase.is_in_progress()
                    && !state.applied.is_empty()
                    && !is_hold(&state)
            })
        };
        let at_work = self.world.names(Kind::Node).iter().filter(is_at_work).count();
        let (most, has_begun) = (self.most_in_parallel(node), is_at_work(&&node.to_owned()));
        assert!(most == 0 || !has_begun || at_work <= most, "{at_work} nodes are changed at once with {node}");
    }

    fn most_in_parallel(&self, node: &str) -> usize {
        self.fleet.parallel * if is_amds(node) { 1 } else { self.pools.min(3) }
    }

    fn has_job(&self, node: &str) -> bool {
        !self.world.get(Kind::Pod, &format!("default/train-{node}")).is_null()
    }

    fn check_start(&self, node: &str, state: &Disruption, was_in_service: bool, view: &View) {
        assert!(!self.is_open(node), "{node} was started without a fence");
        let nodes = self.world.names(Kind::Node);
        let disruptions = || nodes.iter().filter_map(|node| Some((node, self.disruption(node)?)));
        if state.timing.is_repair() {
            assert!(!view.is_paused, "{node} is repaired in a pause");
            let may_be_short = self.world.offered(node) < GPUS;
            return assert!(self.accused.contains(node) || may_be_short, "{node} is repaired though it was never sick");
        }
        if state.timing == Timing::Joining {
            return assert_eq!(state.admitted.len(), 1, "{node} joins with more than its first layout");
        }
        let takes_slot = |state: &Disruption| state.phase.is_in_progress() && state.timing <= Timing::Down;
        let peers = disruptions()
            .filter(|(other, state)| is_amds(other) == is_amds(node) && takes_slot(state) && !is_hold(state));
        let peers = BTreeSet::from_iter(peers.map(|(other, _)| self.gang_on(other).unwrap_or(other.clone()))).len();
        let most = self.most_in_parallel(node);
        assert!(most == 0 || peers <= most, "{peers} jobs' nodes are in progress at once with {node}");
        let closed = disruptions().filter(|(other, state)| !self.is_open(other) && state.timing <= Timing::Down);
        let out: BTreeSet<_> = closed.map(|(other, _)| other).chain(&view.out_of_service).collect();
        assert!(!was_in_service || out.len() <= self.fleet.unavailable, "{out:?} take no jobs");

        if was_in_service
            && self.has_job(node)
            && self.fleet.can_run_job(&self.world, node)
            && state.timing == Timing::Planned
        {
            assert!(!view.is_paused && !view.has_no_window, "{node} was started while all should wait");
            let is_upgrade = state.admitted.get(DRIVER).is_some_and(|id| id != "none");
            let has_rollback = self
                .world
                .objects
                .values()
                .any(|found| found["metadata"]["annotations"].to_string().contains("evidence"));
            assert!(!is_upgrade || !view.wants_missing_image || has_rollback, "{node} was started without its image");
            let racks: BTreeSet<_> = disruptions()
                .filter(|(_, state)| takes_slot(state))
                .filter_map(|(node, _)| self.record(node).group)
                .collect();
            assert_eq!(racks.len(), usize::from(self.fleet.has_racks), "{racks:?} are in progress");
        }
    }

    /// A node that was serving a job comes out of a change of its driver with no fewer GPUs, unless its machine has lost one.
    fn check_release(&self, node: &str, state: &Disruption) {
        let Some(admitted) = self.admitted.get(node) else { return };
        let has_driver = self.world.driver_pod(node).is_some() || self.world.module(node).is_object();
        let is_blind = self.world.found_gpus(node) < admitted.offered.min(self.world.gpus[node]);
        if state.applied.contains_key(DRIVER) && has_driver && self.fleet.is_counted(&self.world, node) {
            assert!(!is_blind, "{node} is released with a driver that finds fewer than its {} GPUs", admitted.offered);
        }
    }

    fn check_blame(&self, resource: &Key) {
        let failures = text(&self.world.get(resource.kind, &resource.name)["metadata"]["annotations"][keys::FAILURES]);
        for (node, admitted) in self.admitted.iter().filter(|(_, admitted)| admitted.was_broken) {
            let is_failing_still = self.world.stuck.contains(&format!("driver-{node}"));
            let is_blamed = failures.contains(&format!("\"{}\"", admitted.uid));
            let is_new = self.disruption(node).is_some_and(|state| state.failure.is_some());
            assert!(
                !(is_blamed && is_failing_still && is_new),
                "a driver is blamed for {node}, which was broken before"
            );
        }
    }

    pub(super) fn check_fence(&self, node: &str) {
        let is_unverified =
            self.disruption(node).is_some_and(|state| !state.applied.is_empty() && state.phase != Phase::Release);
        assert!(!is_unverified || !self.is_open(node), "{node} is open before its change has been verified");
    }

    /// `annotations` are those that the resource had before it was replaced.
    pub(super) fn check_rollbacks(&self, resource: &Key, annotations: &Value) {
        let now = &self.world.get(resource.kind, &resource.name)["metadata"]["annotations"];
        let [before, after] = [annotations, now].map(|found| text(&found[keys::ROLLOUTS]).contains("\"proven\""));
        assert!(after || !before, "the {resource} has forgotten its proven driver");
        assert_eq!(now[keys::FAILURES], annotations[keys::FAILURES], "the {resource} has forgotten its failures");
    }

    /// No job waits for a test: the scheduler can take away any that runs on an open node.
    pub(super) fn preempt_tests(&mut self, node: &str) {
        let is_running = |(_, pod): &(&Key, &Value)| {
            pod["metadata"]["labels"][keys::TASK] == "test"
                && pod["spec"]["nodeName"] == node
                && pod["metadata"]["deletionTimestamp"].is_null()
                && pod["status"]["containerStatuses"].is_null()
        };
        let tests: Vec<_> = self
            .world
            .entries(Kind::Pod)
            .filter(is_running)
            .map(|(key, pod)| (key.name.clone(), pod.clone()))
            .collect();
        for (path, pod) in tests {
            assert_eq!(pod["spec"]["priorityClassName"], "gpu-operator-test", "a job waits for {path} on {node}");
            self.world.remove(Kind::Pod, &path);
        }
    }

    /// The history has no entry twice, and names a job for each node that has lost one.
    pub(super) fn check_history(&self) {
        let entries = self.world.entries_filed();
        assert_eq!(BTreeSet::from_iter(&entries).len(), entries.len(), "an entry is there twice");
        let named = BTreeSet::from_iter(entries.iter().filter(|entry| !entry.jobs.is_empty()).map(|entry| &entry.node));
        let forgotten = self.emptied.difference(&self.replaced).find(|node| !named.contains(node));
        assert_eq!(forgotten, None, "the history has lost an eviction");
    }

    /// No resource is ready while one of its machines lacks a GPU that it was seen to have.
    pub(super) fn check_status(&self) {
        for node in &self.world.names(Kind::Node) {
            let is_the_first = !self.replaced.contains(node);
            let has_one_layout = self.world.label(node, keys::WORKLOAD).is_none();
            let has_stayed = !is_amds(node) || self.pools == 1;
            if is_the_first
                && has_one_layout
                && has_stayed
                && self.fleet.is_counted(&self.world, node)
                && self.world.gpus[node] < GPUS
            {
                let (kind, name) = self.fleet.resource_of(node);
                assert_ne!(self.world.status_of(kind, &name).state, State::Ready, "{node} lacks a GPU");
            }
        }
    }
}

/// A hold waits for no slot of `maxParallelUpgrades`.
fn is_hold(state: &Disruption) -> bool {
    state.purpose.contains("maintenance hold")
}

fn count_key(node: &str) -> &'static str {
    if is_amds(node) { keys::amd::GPUS } else { keys::GPUS }
}

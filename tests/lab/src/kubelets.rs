//! Stands in for every node's kubelet and programs, by stepping a model of each node whose pods have changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::Api;
use crate::host::{Effect, Host, Pace, PodState, Scene};
use crate::operator::http_get;
use crate::text;

#[derive(Clone, Debug)]
pub struct Deleted {
    pub name: String,
    pub node: String,
    pub is_driver: bool,
}

type Rule = Box<dyn Fn(&Value) -> PodState + Send>;
type Observer = Box<dyn FnMut(&Value, bool) + Send>;

/// The `schedulerName` of pods that are only there to be many, and get no status.
pub const IDLE: &str = "idle";
/// How many nodes are stepped at once.
const BATCH: usize = 32;
const STEP: Duration = Duration::from_millis(20);

#[derive(Default)]
struct Machine {
    /// Null once the node is deleted.
    node: Value,
    /// By UID.
    pods: BTreeMap<String, Value>,
    host: Host,
}

#[derive(Default)]
pub struct State {
    machines: HashMap<String, Machine>,
    /// The names of the nodes that may have something to do.
    due: BTreeSet<String>,
    rule: Option<Rule>,
    pub observer: Option<Observer>,
    /// Whether to do the scheduler's work for the pods of DaemonSets.
    pub binds: bool,
    /// Whether pods start at once, and run none of NVIDIA's programs.
    pub is_bare: bool,
    /// The scheduled pods that have gone, oldest first.
    pub deleted: Vec<Deleted>,
    /// Where the operator's readiness probe is answered.
    pub operator_health_port: Option<u16>,
    /// The UIDs of the operator's pods whose probe has passed.
    probed: BTreeSet<String>,
}

#[derive(Default)]
pub struct Kubelets {
    state: Arc<Mutex<State>>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

fn lock(state: &Mutex<State>) -> MutexGuard<'_, State> {
    state.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kubelets {
    pub fn start(&mut self, api: &Api) {
        let (of_pods, of_nodes) = (Arc::clone(&self.state), Arc::clone(&self.state));
        api.watch("v1", "pods", move |pod, is_gone| lock(&of_pods).observe_pod(pod, is_gone));
        api.watch("v1", "nodes", move |node, is_gone| lock(&of_nodes).observe_node(node, is_gone));
        let (api, shared, stopped) = (api.clone(), Arc::clone(&self.state), Arc::clone(&self.stop));
        let thread = thread::spawn(move || {
            while !stopped.load(Ordering::Relaxed) {
                let due = Vec::from_iter(std::mem::take(&mut lock(&shared).due));
                due.chunks(BATCH).for_each(|names| step(&api, &shared, names));
                thread::sleep(STEP);
            }
        });
        self.thread = Some(thread);
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

impl Drop for Kubelets {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// One step of one node, and the model as it was before.
struct Work {
    node: String,
    pods: Vec<Value>,
    effects: Vec<Effect>,
    before: Host,
}

impl State {
    pub fn decide(&mut self, rule: Rule) {
        self.rule = Some(rule);
        self.due.extend(self.machines.keys().cloned());
    }

    fn observe_node(&mut self, mut node: Value, is_gone: bool) {
        let name = text(&node["metadata"]["name"]).to_owned();
        node["status"]["images"].take();
        self.machines.entry(name.clone()).or_default().node = if is_gone { Value::Null } else { node };
        self.due.insert(name);
    }

    fn observe_pod(&mut self, mut pod: Value, is_gone: bool) {
        self.observer.iter_mut().for_each(|observer| observer(&pod, is_gone));
        let (uid, bound_to) = (text(&pod["metadata"]["uid"]).to_owned(), text(&pod["spec"]["nodeName"]).to_owned());
        let node = if bound_to.is_empty() && self.binds { text(meant_for(&pod)).into() } else { bound_to.clone() };
        // A pod that has only pulled an image is no loss to anyone.
        if is_gone && !bound_to.is_empty() && pod["metadata"]["labels"]["gpu-operator/task"] != "pull" {
            let is_driver = pod["metadata"]["labels"]["app.kubernetes.io/component"] == "nvidia-driver";
            self.deleted.push(Deleted { name: text(&pod["metadata"]["name"]).into(), node: bound_to, is_driver });
        }
        if !node.is_empty() && pod["spec"]["schedulerName"] != IDLE {
            let pods = &mut self.machines.entry(node.clone()).or_default().pods;
            pod["status"].take();
            _ = if is_gone { pods.remove(&uid) } else { pods.insert(uid, pod) };
            self.due.insert(node);
        }
    }

    fn step(&mut self, name: &str) -> Option<Work> {
        let machine = self.machines.get_mut(name)?;
        let is_operator = |pod: &Value| pod["metadata"]["labels"]["app"] == "gpu-operator";
        for (uid, _) in machine.pods.iter().filter(|(_, pod)| is_operator(pod)) {
            let answers = |port| http_get(port, "/readyz").is_ok_and(|(code, _)| code == 200);
            if self.probed.contains(uid) || self.operator_health_port.is_some_and(answers) {
                self.probed.insert(uid.clone());
            } else {
                self.due.insert(name.into());
            }
        }
        let outcome = |pod: &Value| match &self.rule {
            _ if is_operator(pod) && !self.probed.contains(text(&pod["metadata"]["uid"])) => PodState::Unready,
            Some(rule) if !is_operator(pod) => rule(pod),
            _ => PodState::Ready,
        };
        let (pods, before) = (Vec::from_iter(machine.pods.values()), machine.host.clone());
        let effects = if machine.node.is_null() {
            // As the controller that collects the pods of deleted nodes would, once something has deleted them.
            let deleted = pods.iter().enumerate().filter(|(_, pod)| crate::host::is_terminating(pod));
            deleted.map(|(index, _)| Effect::Finish(index)).collect()
        } else {
            let pace = if self.is_bare { Pace::default() } else { Pace { start: 2, stop: 2 } };
            let (has_programs, now) = (!self.is_bare, Timestamp::now().as_second());
            machine.host.step(&Scene { node: &machine.node, pods: &pods, outcome: &outcome, pace, has_programs, now })
        };
        if machine.host.is_busy && !machine.node.is_null() && !self.is_bare {
            self.due.insert(name.into());
        }
        (!effects.is_empty()).then(|| Work {
            node: name.into(),
            pods: pods.into_iter().cloned().collect(),
            effects,
            before,
        })
    }
}

/// The node that a DaemonSet's pod is for.
fn meant_for(pod: &Value) -> &Value {
    let required = &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    &required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
}

fn step(api: &Api, shared: &Mutex<State>, names: &[String]) {
    let work: Vec<_> = names.iter().filter_map(|name| lock(shared).step(name)).collect();
    _ = api.in_parallel(&work, |work| {
        // The step is taken again if the API server is away.
        if work.effects.iter().try_for_each(|effect| carry_out(api, work, effect).or_else(unless_overtaken)).is_err() {
            let mut state = lock(shared);
            state.machines.entry(work.node.clone()).and_modify(|machine| machine.host = work.before.clone());
            state.due.insert(work.node.clone());
        }
        Ok(())
    });
}

/// It is no failure that an object has gone, or has been bound, since the watch showed it.
fn unless_overtaken(error: anyhow::Error) -> Result<()> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) if [404, 409].contains(&status.code) => Ok(()),
        _ => Err(error),
    }
}

fn carry_out(api: &Api, work: &Work, effect: &Effect) -> Result<()> {
    let metadata = |index: &usize| &work.pods[*index]["metadata"];
    let path = |index: &usize| {
        format!("/api/v1/namespaces/{}/pods/{}", text(&metadata(index)["namespace"]), text(&metadata(index)["name"]))
    };
    let delete = |index: &usize, grace: Option<u8>| {
        api.delete(
            &path(index),
            &json!({"gracePeriodSeconds": grace, "preconditions": {"uid": metadata(index)["uid"]}}),
        )
    };
    let node = format!("/api/v1/nodes/{}", work.node);
    match effect {
        Effect::Report(index, status) => {
            if work.pods[*index]["spec"]["nodeName"].is_null() {
                let binding = json!({"metadata": {"name": metadata(index)["name"]}, "target": {"name": work.node}});
                api.create(&format!("{}/binding", path(index)), &binding).map(drop).or_else(unless_overtaken)?;
            }
            api.patch(&format!("{}/status", path(index)), &json!({"status": status}))
        }
        Effect::Finish(index) => delete(index, Some(0)),
        Effect::Delete(index) => delete(index, None),
        Effect::Edit(patch) => api.patch(&format!("{node}?fieldManager=driver-manager"), patch),
        Effect::Offer(gpus) => api.patch(&format!("{node}/status"), &json!({"status": {"allocatable": gpus}})),
        Effect::Partition => return Ok(()),
    }
    .map(drop)
}

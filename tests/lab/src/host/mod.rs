//! A model of one node: its kubelet, and what NVIDIA's programs do on it, as their source has it.
//!
//! It is a pure state machine. The planner's tests and the simulated kubelets of a real control plane both step it.

mod driver_manager;
mod mig_manager;
mod status;

use std::collections::BTreeMap;

use driver_manager::DriverManager;
use mig_manager::MigManager;
use serde_json::{Value, json};

use crate::text;
pub use status::PodState;

const DEPLOY: &str = "nvidia.com/gpu.deploy.";

/// How many steps a pod takes to start, and to stop.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    pub start: u32,
    pub stop: u32,
}

/// What a node does to the cluster. A pod is named by its index.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// A merge patch of a pod's status.
    Report(usize, Value),
    /// A pod that was deleted has stopped.
    Finish(usize),
    Delete(usize),
    /// A merge patch of the node, without its status.
    Edit(Value),
    /// A merge patch of what the node has allocatable.
    Offer(Value),
    /// The GPUs get another MIG layout, which ends whatever uses them.
    Partition,
}

/// What a step is given.
pub struct Scene<'a> {
    pub node: &'a Value,
    /// The pods that are bound to the node.
    pub pods: &'a [&'a Value],
    /// The state that a pod gets into once nothing holds it back.
    pub outcome: &'a dyn Fn(&Value) -> PodState,
    pub pace: Pace,
    /// Without NVIDIA's programs every pod starts at once and does nothing, which is cheap enough for thousands of
    /// nodes.
    pub has_programs: bool,
    /// In Unix seconds.
    pub now: i64,
}

/// A pod's run in the current boot.
#[derive(Clone, Default)]
struct Run {
    /// The pod's manager, while that has not finished.
    manager: Option<DriverManager>,
    /// Whether the pod's init containers have finished. They do not run again before a reboot.
    is_initialised: bool,
    steps_starting: u32,
    steps_stopping: u32,
    reboots: u32,
    has_failed: bool,
    reported: Option<PodState>,
}

#[derive(Clone, Default)]
pub struct Host {
    boot: Option<String>,
    /// By the pod's UID.
    runs: BTreeMap<String, Run>,
    /// Whether a driver pod has loaded the kernel module.
    has_module: bool,
    has_plugin: bool,
    mig: MigManager,
    /// Whether the last step has left something to do that only further steps bring about.
    pub is_busy: bool,
}

fn app(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app"])
}

fn component(pod: &Value) -> &str {
    text(&pod["metadata"]["labels"]["app.kubernetes.io/component"])
}

pub fn is_driver(pod: &Value) -> bool {
    component(pod) == "nvidia-driver" || component(pod).starts_with("nvidia-vgpu-")
}

pub fn is_ready(node: &Value) -> bool {
    let mut conditions = node["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

pub fn is_terminating(pod: &Value) -> bool {
    !pod["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_plugin(pod: &Value) -> bool {
    let owner = text(&pod["metadata"]["ownerReferences"][0]["name"]);
    owner.contains("device-plugin-daemonset") || owner.ends_with("-device-plugin")
}

fn init_container<'p>(pod: &'p Value, name: &str) -> Option<&'p Value> {
    pod["spec"]["initContainers"].as_array()?.iter().find(|container| container["name"] == name)
}

/// Whether the pod selects its node on the deploy label of one of these operands.
fn selects_on(pod: &Value, operands: &[&str]) -> bool {
    let mut keys =
        operands.iter().flat_map(|operand| [DEPLOY, "gpu-operator/pool."].map(|prefix| format!("{prefix}{operand}")));
    keys.any(|key| pod["spec"]["nodeSelector"][key].is_string())
}

fn relabel(labels: impl IntoIterator<Item = (String, String)>) -> Effect {
    Effect::Edit(json!({"metadata": {"labels": BTreeMap::from_iter(labels)}}))
}

impl Host {
    pub fn step(&mut self, scene: &Scene) -> Vec<Effect> {
        let mut effects = Vec::new();
        self.is_busy = false;
        self.runs.retain(|uid, _| scene.pods.iter().any(|pod| pod["metadata"]["uid"] == *uid));
        let boot = text(&scene.node["status"]["nodeInfo"]["bootID"]);
        if self.boot.replace(boot.into()).is_some_and(|before| before != boot) {
            self.reboot(scene);
        }
        let is_alive = is_ready(scene.node);
        for (index, pod) in scene.pods.iter().enumerate() {
            let uid = text(&pod["metadata"]["uid"]);
            let manager = || init_container(pod, "k8s-driver-manager").map(DriverManager::new);
            let mut run = self.runs.remove(uid).unwrap_or_else(|| Run { manager: manager(), ..Run::default() });
            let state = match (is_alive, is_terminating(pod)) {
                // The node controller says so for a kubelet that is silent.
                (false, _) => {
                    run.reported.map(|state| if state == PodState::Ready { PodState::Unready } else { state })
                }
                (true, true) => {
                    effects.extend(self.stop(scene, pod, &mut run).then_some(Effect::Finish(index)));
                    run.reported
                }
                (true, false) => Some(self.start(scene, pod, &mut run, &mut effects)),
            };
            if let Some(state) = state.filter(|_| state != run.reported) {
                effects.push(Effect::Report(index, status::of(pod, state, run.reboots, scene.now)));
                run.reported = Some(state);
            }
            self.runs.insert(uid.into(), run);
        }
        if is_alive && scene.has_programs {
            self.offer_gpus(scene, &mut effects);
            let manager = scene.pods.iter().find(|pod| app(pod) == "nvidia-mig-manager" && self.is_up(pod));
            self.mig.step(scene, manager.copied(), &mut effects);
        }
        self.is_busy |= !effects.is_empty();
        effects
    }

    /// Pods keep their names and run again from their init containers on, except those that ask for a GPU: the kubelet
    /// has none to give when it starts.
    fn reboot(&mut self, scene: &Scene) {
        self.has_module = false;
        self.mig.forget_label();
        for pod in scene.pods {
            let limits = pod["spec"]["containers"][0]["resources"]["limits"].as_object().into_iter().flatten();
            let has_failed = limits.into_iter().any(|(resource, _)| resource.contains(".com/"));
            let manager = init_container(pod, "k8s-driver-manager").map(DriverManager::new);
            self.runs.entry(text(&pod["metadata"]["uid"]).into()).and_modify(|run| {
                *run = Run {
                    manager,
                    reboots: run.reboots + 1,
                    has_failed: has_failed || run.has_failed,
                    ..Run::default()
                };
            });
        }
    }

    fn is_up(&self, pod: &Value) -> bool {
        let run = self.runs.get(text(&pod["metadata"]["uid"]));
        run.is_some_and(|run| run.reported == Some(PodState::Ready)) && !is_terminating(pod)
    }

    /// A node that is not due a driver pod has come with a driver.
    fn driver_works(&self, scene: &Scene) -> bool {
        let labels = &scene.node["metadata"]["labels"];
        let is_due = labels["gpu-operator/driver-variant"].is_string()
            && ["driver", "vgpu-manager"].iter().any(|operand| labels[format!("{DEPLOY}{operand}")] == "true");
        !is_due || scene.pods.iter().any(|pod| is_driver(pod) && self.is_up(pod))
    }

    fn start(&mut self, scene: &Scene, pod: &Value, run: &mut Run, effects: &mut Vec<Effect>) -> PodState {
        let outcome = (scene.outcome)(pod);
        run.has_failed |= outcome == PodState::Failed;
        if run.has_failed {
            return PodState::Failed;
        }
        if !scene.has_programs || outcome == PodState::Initialising {
            return outcome;
        }
        if let Some(manager) = &mut run.manager {
            if !manager.step(scene, &mut self.has_module, effects) {
                return PodState::Initialising;
            }
            run.manager = None;
        }
        let checks = ["driver-validation", "toolkit-validation", "vgpu-manager-validation"];
        run.is_initialised |= checks.iter().all(|name| init_container(pod, name).is_none()) || self.driver_works(scene);
        if !run.is_initialised {
            return PodState::Initialising;
        }
        if run.steps_starting < scene.pace.start {
            run.steps_starting += 1;
            self.is_busy = true;
            return PodState::Unready;
        }
        self.has_module |= is_driver(pod) && outcome == PodState::Ready;
        outcome
    }

    /// Says whether the pod has stopped. A vGPU manager unloads its modules then. Another driver gives up on them while
    /// an operand has them open.
    fn stop(&mut self, scene: &Scene, pod: &Value, run: &mut Run) -> bool {
        if run.steps_stopping < scene.pace.stop {
            run.steps_stopping += 1;
            self.is_busy = true;
            return false;
        }
        let holders = ["device-plugin", "dcgm", "dcgm-exporter", "dra-driver"];
        if is_driver(pod)
            && (component(pod) != "nvidia-driver" || !scene.pods.iter().any(|pod| selects_on(pod, &holders)))
        {
            self.has_module = false;
        }
        pod["metadata"]["finalizers"].is_null()
    }

    /// A plugin offers the node's capacity when it has started, and the kubelet withdraws it when it has gone.
    fn offer_gpus(&mut self, scene: &Scene, effects: &mut Vec<Effect>) {
        let has_plugin = scene.pods.iter().any(|pod| is_plugin(pod) && self.is_up(pod));
        if std::mem::replace(&mut self.has_plugin, has_plugin) != has_plugin {
            let capacity = scene.node["status"]["capacity"].as_object().into_iter().flatten();
            let gpus = capacity.filter(|(resource, _)| resource.contains(".com/"));
            let offer =
                gpus.map(|(resource, count)| (resource.clone(), if has_plugin { count.clone() } else { json!("0") }));
            effects.push(Effect::Offer(offer.collect()));
        }
    }
}

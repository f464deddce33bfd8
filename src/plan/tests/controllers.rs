//! What Kubernetes does in the model. It also checks, in every test, that no driver goes from under a GPU pod and that
//! no node has two.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;
use lab::host::{Effect, Scene, is_driver, is_terminating};
use lab::{PodState, kmm};
use serde_json::{Value, json};

use super::world::{BAD, BLIND, HALF, MISSING, NAMESPACE, World, text};
use crate::model::keys::upgrade::STATE;
use crate::model::keys::{IN_USE, POD_GENERATION, TASK, TEMPLATE_GENERATION};
use crate::model::{Key, Kind, affinity};

/// The name of the DeviceConfig whose Module is served.
pub const CONFIG: &str = "instinct";
const COMPONENT: &str = "app.kubernetes.io/component";

fn is_up(pod: &Value) -> bool {
    !is_terminating(pod) && pod["status"]["conditions"][0]["status"] == "True"
}

fn resource_of(node: &str) -> &'static str {
    if node.starts_with("amd") { "amd.com/gpu" } else { "nvidia.com/gpu" }
}

/// Whether `pod`'s anti-affinity keeps it away from `other`.
fn repels(pod: &Value, other: &Value) -> bool {
    let term = &pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
    let values = term["labelSelector"]["matchExpressions"][0]["values"].as_array();
    values.is_some_and(|values| values.contains(&other["metadata"]["labels"][COMPONENT]))
}

/// Whether a DaemonSet's pod may start on the node, and whether one may stay.
fn may_run(spec: &Value, node: &Value) -> (bool, bool) {
    let selected = spec["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| node["metadata"]["labels"][key] == *value)
        && affinity::admits(&spec["affinity"], text(&node["metadata"]["name"]), |key| {
            node["metadata"]["labels"][key].as_str()
        });
    let is_tolerated = |taint: &Value| {
        taint["effect"] == "PreferNoSchedule"
            || spec["tolerations"]
                .as_array()
                .into_iter()
                .flatten()
                .any(|toleration| toleration["key"].is_null() || toleration["key"] == taint["key"])
    };
    let taints: Vec<_> =
        node["spec"]["taints"].as_array().into_iter().flatten().filter(|taint| !is_tolerated(taint)).collect();
    (selected && taints.is_empty(), selected && taints.iter().all(|taint| taint["effect"] != "NoExecute"))
}

impl World {
    /// The pods that no host looks after: tasks, and those that have no node.
    fn pods_without_host(&self) -> Vec<(String, Value)> {
        let has_host =
            |spec: &Value| spec["restartPolicy"].is_null() && !self.get(Kind::Node, text(&spec["nodeName"])).is_null();
        let pods = self.pods_by_node.keys().filter(|node| self.is_in_focus(node)).flat_map(|node| self.pods_for(node));
        let pods: BTreeMap<_, _> = pods.filter(|(_, pod)| !has_host(&pod["spec"])).collect();
        pods.into_iter().map(|(key, pod)| (key.name.clone(), pod.clone())).collect()
    }

    /// The pods that are on a node or meant for it.
    fn pods_for(&self, node: &str) -> impl Iterator<Item = (&Key, &Value)> + use<'_> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|key| self.objects.get_key_value(key))
    }

    fn pods_on(&self, node: &str) -> impl Iterator<Item = &Value> {
        self.pods_for(node).map(|(_, pod)| pod).filter(move |pod| pod["spec"]["nodeName"] == node)
    }

    pub fn driver_pod(&self, node: &str) -> Option<&Value> {
        self.pods_on(node).find(|pod| is_driver(pod))
    }

    pub fn has_ready_driver(&self, node: &str) -> bool {
        self.driver_pod(node).is_some_and(is_up)
    }

    /// The tag of each node's driver image, or nothing.
    pub fn drivers(&self) -> Vec<&str> {
        let image = |node: &Value| {
            self.driver_pod(text(&node["metadata"]["name"]))
                .map_or("", |pod| text(&pod["spec"]["containers"][0]["image"]))
        };
        self.all(Kind::Node).map(|node| image(node).rsplit(':').next().unwrap()).collect()
    }

    pub fn states(&self) -> Vec<&str> {
        self.all(Kind::Node).map(|node| text(&node["metadata"]["labels"][STATE])).collect()
    }

    fn assert_no_job(&self, node: &str) {
        let harmed = self.pods_on(node).find(|pod| {
            pod["metadata"]["labels"]["app"] == "train"
                && pod["status"]["phase"] != "Failed"
                && !self.stuck.contains("train")
        });
        assert_eq!(harmed, None, "{node} was disturbed under a GPU pod");
    }

    /// What KMM has loaded on a node.
    pub fn module(&self, node: &str) -> &Value {
        &self.get(Kind::NodeModulesConfig, node)["status"]["modules"][0]
    }

    pub fn run_kmm(&mut self) {
        for node in self.nodes_in_focus() {
            let (module, loaded) = (self.get(Kind::Module, CONFIG), self.module(&node));
            let mut next = kmm::step(NAMESPACE, CONFIG, module, self.get(Kind::Node, &node), loaded);
            if self.is_driver_stuck(&node, text(&next["config"]["containerImage"])) {
                next = Value::Null;
            }
            if next == *loaded || self.stuck.contains(&format!("kmm-{node}")) {
                continue;
            }
            if next.is_null() && loaded["bootId"] == self.get(Kind::Node, &node)["status"]["nodeInfo"]["bootID"] {
                self.assert_no_job(&node);
                self.gone.push(format!("driver-{node}"));
            }
            let label = json!({kmm::ready_label(NAMESPACE, CONFIG): next.is_object().then_some("")});
            self.patch(Kind::Node, &node, json!({"metadata": {"labels": label}}));
            self.put(Kind::NodeModulesConfig, &node, json!({"status": {"modules": [next]}}));
        }
    }

    fn run_worker(&mut self, path: &str, pod: &Value) {
        let (node, container) = (text(&pod["spec"]["nodeName"]), &pod["spec"]["containers"][0]);
        if pod["status"].is_null() && self.stuck.contains(text(&container["name"])) {
            self.patch(Kind::Pod, path, json!({"status": {"phase": "Failed", "reason": "Evicted"}}));
        } else if pod["status"].is_null() {
            let reboot = kmm::reboot(pod)
                .filter(|_| container["env"][0]["value"] == self.get(Kind::Node, node)["status"]["nodeInfo"]["bootID"]);
            if let Some(patch) = reboot {
                self.assert_no_job(node);
                self.patch(Kind::Node, node, patch);
            }
            let task = if container["name"] == "vfio" { &container["env"][0]["value"] } else { &container["name"] };
            self.gone.push(format!("{}-{node}", text(task)));
            self.patch(Kind::Pod, path, json!({"status": {"phase": "Succeeded"}}));
        }
    }

    /// Runs the pod of a task that is tried only once: a reset, a test or a maintenance's container.
    fn run_single_try(&mut self, path: &str, pod: &Value) {
        let (node, task) = (text(&pod["spec"]["nodeName"]), text(&pod["metadata"]["labels"][TASK]));
        if (pod["status"].is_null() || is_up(pod)) && !self.stuck.contains(task) {
            self.assert_no_job(node);
            self.gone.push(format!("{task}-{node}"));
            let phase = if self.stuck.contains(&format!("failing-{task}")) { "Failed" } else { "Succeeded" };
            let message = self.last_words.get(node).cloned().unwrap_or_default();
            let end = json!({"terminated": {"exitCode": u8::from(phase == "Failed"), "message": message}});
            let status =
                json!({"phase": phase, "conditions": null, "containerStatuses": [{"name": task, "state": end}]});
            self.patch(Kind::Pod, path, json!({"status": status}));
        } else if pod["status"].is_null() {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
            self.patch(Kind::Pod, path, json!({"status": status}));
        }
    }

    /// From now on the controllers look only at the nodes on which something has changed or is under way, which keeps a
    /// large fleet fast. A changed DaemonSet is still run on every node.
    pub fn focus_on_recent_changes(&mut self) {
        let busy = self.hosts.iter().filter(|(_, host)| host.is_busy).map(|(node, _)| node.clone());
        self.focus = Some(std::mem::take(&mut self.changed).into_iter().chain(busy).collect());
    }

    /// Whether the controllers have no node to look at.
    pub fn is_at_rest(&self) -> bool {
        self.changed.is_empty() && self.focus.as_ref().is_some_and(BTreeSet::is_empty)
    }

    fn is_in_focus(&self, node: &str) -> bool {
        self.focus.as_ref().is_none_or(|focus| focus.contains(node) || self.changed.contains(node))
    }

    fn nodes_in_focus(&self) -> Vec<String> {
        self.entries(Kind::Node).map(|(key, _)| &key.name).filter(|node| self.is_in_focus(node)).cloned().collect()
    }

    pub fn age(&self, object: &Value) -> i64 {
        self.now - text(&object["metadata"]["creationTimestamp"]).parse::<Timestamp>().unwrap().as_second()
    }

    fn run_pull(&mut self, path: &str, pod: &Value) {
        let state = |image: &str| match image {
            _ if image.contains(MISSING)
                || self.stuck.contains(&format!("pull-{}", text(&pod["spec"]["nodeName"]))) =>
            {
                json!({"waiting": {"reason": "ErrImagePull", "message": "manifest unknown"}})
            }
            _ if self.age(pod) < self.pull_seconds => json!({"waiting": {"reason": "ContainerCreating"}}),
            _ => json!({"terminated": {"exitCode": 128, "reason": "StartError"}}),
        };
        let statuses = crate::json::items(&pod["spec"]["containers"])
            .map(|container| json!({"name": container["name"], "state": state(text(&container["image"]))}));
        let status = json!({"containerStatuses": statuses.collect::<Value>()});
        self.patch(Kind::Pod, path, json!({"status": status}));
    }

    /// Deletes a pod gracefully.
    pub fn terminate(&mut self, path: &str) {
        let pod = self.get(Kind::Pod, path);
        let node = text(&pod["spec"]["nodeName"]);
        if !is_terminating(pod) && !node.is_empty() && pod["spec"]["restartPolicy"].is_null() {
            let owner = text(&pod["metadata"]["ownerReferences"][0]["name"]);
            if is_driver(pod)
                || ["vfio-manager", "mps-control-daemon", "kubelet-plugin"].iter().any(|name| owner.contains(name))
            {
                self.assert_no_job(node);
            }
            self.gone.push(if is_driver(pod) {
                format!("driver-{node}")
            } else {
                text(&pod["metadata"]["name"]).into()
            });
        }
        self.patch(Kind::Pod, path, json!({"metadata": {"deletionTimestamp": "now"}}));
    }

    pub fn run_controllers(&mut self) {
        self.run_kubelets();
        if self.focus.is_none() || std::mem::take(&mut self.has_lost_an_owner) {
            self.collect_garbage();
        }
        self.run_daemon_sets();
        self.run_kmm();
    }

    /// Does the scheduler's work, and moves each node one step.
    pub fn run_kubelets(&mut self) {
        for (path, pod) in self.pods_without_host() {
            let (bound_to, node) = (text(&pod["spec"]["nodeName"]), super::world::node_of(&pod));
            let is_task = pod["spec"]["restartPolicy"].is_string();
            let has_lost_its_node = !bound_to.is_empty() && self.get(Kind::Node, bound_to).is_null();
            if has_lost_its_node || (is_terminating(&pod) && (bound_to.is_empty() || is_task)) {
                self.remove(Kind::Pod, &path);
            } else if bound_to.is_empty() {
                let holds_gpus =
                    |pod: &Value| pod["metadata"]["labels"]["app"] == "train" && pod["status"]["phase"] != "Failed";
                let lacks_gpus = is_task && self.pods_on(node).any(holds_gpus);
                if !node.is_empty()
                    && !lacks_gpus
                    && !self.pods_on(node).any(|other| repels(&pod, other) || repels(other, &pod))
                {
                    assert!(!is_driver(&pod) || self.driver_pod(node).is_none(), "{node} has two drivers");
                    self.patch(Kind::Pod, &path, json!({"spec": {"nodeName": node}}));
                }
            } else if pod["spec"]["restartPolicy"] == "OnFailure" {
                self.run_worker(&path, &pod);
            } else if pod["metadata"]["labels"][TASK] == "pull" {
                self.run_pull(&path, &pod);
            } else if is_task && pod["metadata"]["labels"][TASK].is_string() {
                self.run_single_try(&path, &pod);
            }
        }
        self.nodes_in_focus().iter().for_each(|node| self.run_host(node));
    }

    fn run_host(&mut self, node: &str) {
        let mut host = self.hosts.remove(node).unwrap_or_default();
        let on_node = self
            .pods_for(node)
            .filter(|(_, pod)| pod["spec"]["nodeName"] == node && pod["spec"]["restartPolicy"].is_null());
        let (paths, pods): (Vec<_>, Vec<_>) = on_node.map(|(key, pod)| (key.name.clone(), pod)).unzip();
        let outcome = |pod: &Value| {
            let (metadata, image) = (&pod["metadata"], text(&pod["spec"]["containers"][0]["image"]));
            let crashes = image.contains(BAD)
                || (is_driver(pod) && self.is_driver_stuck(node, image))
                || image.contains(MISSING)
                || self.stuck.contains(text(&metadata["ownerReferences"][0]["name"]));
            let forced = self.forced.get(text(&metadata["uid"])).copied();
            forced.unwrap_or(if crashes { PodState::Waiting("CrashLoopBackOff") } else { PodState::Ready })
        };
        let (pace, now) = (self.pace, self.now);
        let scene =
            Scene { node: self.get(Kind::Node, node), pods: &pods, outcome: &outcome, pace, has_programs: true, now };
        for effect in host.step(&scene) {
            match effect {
                Effect::Report(pod, status) => self.patch(Kind::Pod, &paths[pod], json!({"status": status})),
                Effect::Finish(pod) => self.remove(Kind::Pod, &paths[pod]),
                Effect::Delete(pod) => self.terminate(&paths[pod]),
                Effect::Edit(patch) => self.patch(Kind::Node, node, patch),
                Effect::Offer(_) if self.gpus.contains_key(node) => {}
                Effect::Offer(gpus) => self.patch(Kind::Node, node, json!({"status": {"allocatable": gpus}})),
                Effect::Partition => {
                    self.assert_no_job(node);
                    self.gone.push(format!("layout-{node}"));
                }
            }
        }
        self.hosts.insert(node.into(), host);
        if self.gpus.contains_key(node) {
            self.offer_gpus(node);
        }
    }

    fn is_driver_stuck(&self, node: &str, image: &str) -> bool {
        let is_named = |name: &String| name.strip_prefix("version-").is_some_and(|part| image.contains(part));
        self.stuck.contains(&format!("driver-{node}")) || self.stuck.iter().any(is_named)
    }

    /// Whether the node has a ready pod from a DaemonSet whose name passes `test`.
    pub fn has_ready(&self, node: &str, test: impl Fn(&str) -> bool) -> bool {
        self.pods_on(node).any(|pod| is_up(pod) && test(text(&pod["metadata"]["ownerReferences"][0]["name"])))
    }

    /// How many of the machine's GPUs its driver finds.
    pub fn found_gpus(&self, node: &str) -> u8 {
        let of_pod = self.driver_pod(node).map(|pod| &pod["spec"]["containers"][0]["image"]);
        let image = text(of_pod.unwrap_or(&self.module(node)["config"]["containerImage"]));
        self.gpus[node] / if image.contains(HALF) { 2 } else { 1 }
    }

    pub fn offered(&self, node: &str) -> u8 {
        text(&self.get(Kind::Node, node)["status"]["allocatable"][resource_of(node)]).parse().unwrap_or_default()
    }

    /// A kubelet keeps the capacity of a plugin that has gone, and takes a new plugin's word for it.
    fn offer_gpus(&mut self, node: &str) {
        let plugin = self.pods_on(node).find(|pod| is_up(pod) && lab::host::is_plugin(pod));
        let has_driver = self.driver_pod(node).is_none_or(is_up) && !self.stuck.contains(&format!("driver-{node}"));
        let sees =
            has_driver && plugin.is_some_and(|pod| !text(&pod["spec"]["containers"][0]["image"]).contains(BLIND));
        let count = if sees { self.found_gpus(node) } else { 0 };
        if count != self.offered(node) {
            let offer = json!({resource_of(node): count.to_string()});
            let status =
                if sees { json!({"allocatable": offer, "capacity": offer}) } else { json!({"allocatable": offer}) };
            self.patch(Kind::Node, node, json!({"status": status}));
        }
    }

    /// Puts one pod into a state, for as long as it exists.
    pub fn force(&mut self, path: &str, state: PodState) {
        self.forced.insert(text(&self.get(Kind::Pod, path)["metadata"]["uid"]).into(), state);
    }

    pub fn collect_garbage(&mut self) {
        let uids: BTreeSet<_> = self.objects.values().map(|object| text(&object["metadata"]["uid"])).collect();
        let exists =
            |owner: &Value| ["Trainer", "Job"].contains(&text(&owner["kind"])) || uids.contains(text(&owner["uid"]));
        let is_orphan = |object: &Value| {
            object["metadata"]["ownerReferences"]
                .as_array()
                .is_some_and(|owners| !owners.is_empty() && !owners.iter().any(exists))
        };
        let orphans: Vec<_> =
            self.objects.iter().filter(|(_, object)| is_orphan(object)).map(|(key, _)| key.clone()).collect();
        for Key { kind, name } in orphans {
            if kind == Kind::Pod { self.terminate(&name) } else { self.remove(kind, &name) }
        }
    }

    pub fn run_daemon_sets(&mut self) {
        for name in self.names(Kind::Deployment) {
            let is_up = !self.stuck.contains(&name);
            self.patch(Kind::Deployment, &name, json!({"status": {"availableReplicas": u8::from(is_up)}}));
        }
        self.names(Kind::DaemonSet).iter().for_each(|name| self.run_daemon_set(name));
    }

    fn run_daemon_set(&mut self, name: &str) {
        let daemon_set = &self.objects[&Key::new(Kind::DaemonSet, name)];
        let (metadata, template) = (&daemon_set["metadata"], &daemon_set["spec"]["template"]);
        let generation = metadata["generation"].as_i64();
        let revision = self.revisions.entry((text(&metadata["uid"]).into(), generation));
        let revision = revision.or_insert_with(|| crate::hash::fingerprint(&template.to_string())).clone();
        let is_new = daemon_set["status"]["observedGeneration"] != metadata["generation"];
        // The admission policy refuses the controller's deletions.
        let marks = &self.get(Kind::Namespace, NAMESPACE)["metadata"]["annotations"];
        let is_guarded = marks[format!("{IN_USE}{}", text(&metadata["uid"]))].is_string();
        // Each pod that is to be created, or else deleted.
        let mut changes = Vec::new();
        for node in if is_new { self.names(Kind::Node) } else { self.nodes_in_focus() } {
            let path = format!("{NAMESPACE}/{name}-{node}");
            let (pod, (may_start, may_stay)) =
                (self.get(Kind::Pod, &path), may_run(&template["spec"], self.get(Kind::Node, &node)));
            let is_due = daemon_set["spec"]["updateStrategy"]["type"] != "OnDelete"
                && pod["metadata"]["annotations"]["revision"] != revision;
            if pod.is_null() && may_start {
                let mut pod = template.clone();
                let owner = json!({"kind": "DaemonSet", "name": name, "uid": metadata["uid"], "controller": true});
                let pin = json!({"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]});
                let additions = json!({
                    "metadata": {
                        "namespace": NAMESPACE, "ownerReferences": [owner], "annotations": {"node": node, "revision": revision},
                        "labels": {POD_GENERATION: metadata["annotations"][TEMPLATE_GENERATION]},
                    },
                    "spec": {"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": pin}}},
                });
                super::world::merge(&mut pod, &additions);
                changes.push((path, Some(pod)));
            } else if !pod.is_null() && (!(may_stay || is_guarded) || is_due || pod["status"]["phase"] == "Failed") {
                changes.push((path, None));
            }
        }
        for (path, pod) in changes {
            match pod {
                Some(pod) => self.put(Kind::Pod, &path, pod),
                None => self.terminate(&path),
            }
        }
        let was_rolled_out = self.get(Kind::DaemonSet, name)["status"]["desiredNumberScheduled"] == 0;
        if is_new || !was_rolled_out {
            let is_its = |pod: &&Value| pod["metadata"]["ownerReferences"][0]["name"] == name;
            let lags =
                self.all(Kind::Pod).filter(is_its).any(|pod| pod["metadata"]["annotations"]["revision"] != revision);
            // Only the difference between the two counts is read.
            let status = json!({"observedGeneration": generation, "desiredNumberScheduled": u8::from(lags), "updatedNumberScheduled": 0});
            self.patch(Kind::DaemonSet, name, json!({"status": status}));
        }
    }
}

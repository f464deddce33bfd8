//! Changing any field of any resource changes what the operator does, or the field is on the list below.

use std::collections::HashMap;

use lab::Node;
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::examples::{Field, fields, set};
use super::world::{BAD, NAMESPACE, NEW, OLD, World, merge};
use super::{openshift, sandbox};
use crate::api::GPU_CLUSTER_NAME;
use crate::model::Kind::{self, ClusterPolicy, DeviceConfig, GpuCluster, NvidiaDriver};
use crate::model::{Action, keys, schema};
use crate::plan::Reason;

/// A kind, a field or a block of its spec, and why it has no effect. Setting one gives a notice.
const WITHOUT_EFFECT: &[(Kind, &str, &str)] = &[
    (Kind::DeviceConfig, "draDriver.upgradePolicy.maxUnavailable", "the queue restarts its pods"),
    (ClusterPolicy, "cdi.default", "cdi.enabled decides"),
    (ClusterPolicy, "dcgm.hostPort", "the engine is reached through its Service"),
    (ClusterPolicy, "driver.useOpenKernelModules", "kernelModuleType decides"),
    (ClusterPolicy, "gdrcopy.args", "the installer takes none"),
    (ClusterPolicy, "gds.args", "the installer takes none"),
    (ClusterPolicy, "kataManager", "NVIDIA has retired it"),
    (ClusterPolicy, "operator.annotations", "the chart makes the operator's pod"),
    (ClusterPolicy, "operator.defaultRuntime", "the runtime is read from the nodes"),
    (ClusterPolicy, "operator.initContainer", "init containers run the validator's image"),
    (ClusterPolicy, "operator.labels", "the chart makes the operator's pod"),
    (ClusterPolicy, "psp", "Kubernetes has removed PodSecurityPolicy"),
    (ClusterPolicy, "toolkit.args", "the toolkit is configured through its variables"),
    (NvidiaDriver, "gdrcopy.args", "the installer takes none"),
    (NvidiaDriver, "gds.args", "the installer takes none"),
    (NvidiaDriver, "nodeAffinity", "nodeSelector chooses the nodes"),
    (NvidiaDriver, "useOpenKernelModules", "kernelModuleType decides"),
    (GpuCluster, "daemonsets.rollingUpdate", "each component has a pace of its own"),
    (GpuCluster, "daemonsets.updateStrategy", "each component has a pace of its own"),
    (GpuCluster, "dcgm.hostPort", "the engine is reached through its Service"),
    (DeviceConfig, "driver.upgradePolicy.nodeDrainPolicy.ignoreDaemonSets", "every GPU pod must go"),
    (DeviceConfig, "driver.upgradePolicy.nodeDrainPolicy.ignoreNamespaces", "every GPU pod must go"),
    (DeviceConfig, "health.allowReset", "it is for NVIDIA's GPUs"),
    (DeviceConfig, "health.diagnosticLevel", "it is for NVIDIA's GPUs"),
    (DeviceConfig, "health.xids", "it is for NVIDIA's GPUs"),
    (DeviceConfig, "metricsExporter.resource.claims", "the pod has no claims"),
    (DeviceConfig, "remediationWorkflow.configMapImage", "no Job applies it"),
    (DeviceConfig, "remediationWorkflow.maxParallelWorkflows", "repairs share the budget of upgrades"),
    (DeviceConfig, "remediationWorkflow.nodeDrainPolicy", "the upgrade policy says how pods are evicted"),
    (DeviceConfig, "remediationWorkflow.ttlForFailedWorkflows", "there are no workflows"),
];

/// Enough plans to take a node through an upgrade.
const UPGRADE_ROUNDS: usize = 22;

const REPAIR_ROUNDS: usize = 12;

/// A resource in a cluster in which some of its fields matter.
#[derive(Clone)]
struct Scene {
    world: World,
    kind: Kind,
    spec: Value,
    /// How many plans the scene runs for. They are `seconds` apart.
    rounds: usize,
    seconds: i64,
}

impl Scene {
    fn new(kind: Kind, nodes: &[Node], spec: Value) -> Self {
        let mut world = World::new(nodes, json!({"driver": {"useNvidiaDriverCRD": true}}));
        if kind != Kind::NvidiaDriver {
            world.remove(Kind::ClusterPolicy, "policy");
        }
        world.put(Kind::Namespace, NAMESPACE, json!({"status": {"phase": "Active"}}));
        ["x0", "x1"].into_iter().for_each(|name| world.put(Kind::Secret, name, json!({})));
        Self { world, kind, spec, rounds: 1, seconds: 100 }
    }

    fn with(&self, change: Value) -> Self {
        let mut scene = self.clone();
        merge(&mut scene.spec, &change);
        scene
    }

    fn name(&self) -> String {
        match self.kind {
            Kind::DeviceConfig => format!("{NAMESPACE}/{CONFIG}"),
            Kind::GpuCluster => GPU_CLUSTER_NAME.into(),
            _ => "policy".into(),
        }
    }

    /// The world with this spec, as the API server would store it.
    fn storing(&self, spec: &Value) -> World {
        let (mut world, mut resource) = (self.world.clone(), json!({"spec": spec}));
        schema::conform(self.kind, &mut resource);
        world.patch(self.kind, &self.name(), json!({"spec": null}));
        world.patch(self.kind, &self.name(), resource);
        world
    }

    /// The scene once it has settled, with pods of every sort, and with `change` about to start an upgrade.
    fn upgrading(&self, change: Value) -> Self {
        let mut world = self.storing(&self.spec).settled().with_workloads();
        let pods = world.names(Kind::Node).into_iter().map(|node| format!("default/train-{node}"));
        let oddities =
            [json!({"metadata": {"ownerReferences": null}}), json!({"spec": {"volumes": [{"emptyDir": {}}]}})];
        pods.clone().for_each(|pod| world.patch(Kind::Pod, &pod, json!({"metadata": {"labels": {"x1": "job"}}})));
        pods.rev().zip(oddities).for_each(|(pod, oddity)| world.patch(Kind::Pod, &pod, oddity));
        Self { world, rounds: UPGRADE_ROUNDS, ..self.with(change) }
    }

    /// A copy of the scene with every job protected.
    fn protected(&self) -> Self {
        let mut scene = self.clone();
        self.world.names(Kind::Node).iter().for_each(|node| scene.world.protect(&format!("train-{node}")));
        scene
    }

    /// A copy of the scene with no jobs, so that nothing keeps a node from passing.
    fn idle(&self) -> Self {
        let mut scene = self.clone();
        self.world
            .names(Kind::Node)
            .iter()
            .for_each(|node| scene.world.remove(Kind::Pod, &format!("default/train-{node}")));
        scene
    }

    /// The settled scene with `change` about to be made, and a fault on two nodes. The second node has a protected job.
    fn sick(&self, change: Value) -> Self {
        let mut scene = self.upgrading(change);
        let mappings = "[{nodeCondition: Fault, validationTestsProfile: {framework: RVS, recipe: gst_single}}]";
        scene.world.put(Kind::ConfigMap, "mappings", json!({"data": {"workflow": mappings}}));
        scene.world.settings.images.insert("OPERATOR_IMAGE".into(), "operator:1".into());
        let nodes = scene.world.names(Kind::Node);
        nodes[..2].iter().for_each(|node| scene.world.set_condition(node, json!({"type": "Fault", "status": "True"})));
        scene.world.protect(&format!("train-{}", nodes[1]));
        let key = if self.kind == DeviceConfig { keys::amd::GPUS } else { keys::GPUS };
        scene.world.patch(Kind::Node, &nodes[2], json!({"metadata": {"annotations": {key: r#"{"gpus": 8}"#}}}));
        scene.world.stuck.insert("reboot".into());
        Self { rounds: REPAIR_ROUNDS, ..scene }
    }

    /// A copy of the scene whose first node has been emptied for a person. `status` says whether its fault is still
    /// there.
    fn parked(&self, status: &str) -> Self {
        let mut scene = self.clone();
        let node = &scene.world.names(Kind::Node)[0];
        let fault = json!({"detector": "Fault", "kind": "", "evidence": "", "remedy": "Reboot", "since": 0, "standing": "Believed"});
        let recovery = json!({"stage": {"Parked": ["Obstacle", "it is"]}, "done": "Reboot", "taints": ["x"]});
        let record = json!({"faults": [fault], "recovery": recovery}).to_string();
        scene.world.patch(Kind::Node, node, json!({"metadata": {"annotations": {keys::health::RECORD: record}}}));
        let heartbeat = crate::plan::status::rfc3339(scene.world.now);
        scene.world.set_condition(
            node,
            json!({"type": "Fault", "status": status, "reason": "x1", "lastHeartbeatTime": heartbeat}),
        );
        ["train", "web"].iter().for_each(|pod| scene.world.remove(Kind::Pod, &format!("default/{pod}-{node}")));
        scene
    }

    /// The writes and deadlines that a spec leads to, or nothing if it is invalid.
    fn outcome(&self, spec: &Value) -> Option<String> {
        let (mut world, mut trace) = (self.storing(spec), String::new());
        for _ in 0..self.rounds {
            world.catch_up();
            // The first plan may only ask for a node's pods, or make what a DaemonSet needs.
            let mut plan = world.plan();
            let is_needed = |action: &&Action| {
                [Kind::ServiceAccount, Kind::ConfigMap].contains(&action.key.kind)
                    && world.snapshot.object(action.key.kind, &action.key.name).is_none()
            };
            let needed: Vec<_> = plan.actions.iter().filter(is_needed).collect();
            if self.rounds == 1 && !(plan.watch_workloads.is_empty() && needed.is_empty()) {
                trace += &format!("{needed:?}");
                needed.into_iter().for_each(|action| _ = world.write(action));
                world.catch_up();
                plan = world.plan();
            }
            if plan.figures.blockers.iter().any(|(_, reason, _)| *reason == Reason::InvalidSetting) {
                return None;
            }
            trace += &format!("{:?}{:?}", plan.actions, plan.wake_at);
            if self.rounds > 1 {
                for action in &plan.actions {
                    let outcome = world.write(action);
                    world.snapshot.record(action, &outcome);
                }
                world.run_controllers();
                world.now += self.seconds;
            }
        }
        Some(trace)
    }

    /// `known` holds this scene's outcomes by stored spec, since the fields of a block start from the same one.
    fn is_affected_by(&self, field: &Field, known: &mut HashMap<Value, Option<String>>) -> bool {
        let mut outcome = |spec: &Value| {
            let mut stored = json!({"spec": spec});
            schema::conform(self.kind, &mut stored);
            known.entry(stored).or_insert_with(|| self.outcome(spec)).clone()
        };
        let mut before = field.frame.clone();
        merge(&mut before, &self.spec);
        if field.name().starts_with("extraVolume") {
            let block = |name: &str| [&field.path[..field.path.len() - 1], &[name.into()]].concat();
            set(&mut before, &block("extraVolumes"), json!([{"name": "extra", "emptyDir": {}}]));
            set(&mut before, &block("extraVolumeMounts"), json!([{"name": "extra", "mountPath": "/x0"}]));
        }
        // A block's presence alone can turn something on.
        let pointer: String = field.path.iter().map(|step| format!("/{}", step.replace("[]", "0"))).collect();
        if before.pointer(&pointer).is_none() {
            set(&mut before, &field.path, Value::Null);
        }
        let unchanged = outcome(&before);
        field.examples().into_iter().any(|example| {
            let mut after = before.clone();
            set(&mut after, &field.path, example);
            unchanged.is_some() && after != before && outcome(&after).is_some_and(|changed| Some(changed) != unchanged)
        })
    }
}

fn walk(scenes: &[Scene]) {
    let (first, mut idle) = (&scenes[0], fields(scenes[0].kind));
    let mut known = vec![HashMap::new(); scenes.len()];
    idle.retain(|field| {
        let path = field.path.join(".");
        let is_about_upgrades =
            path.trim_start_matches("driver.").starts_with("upgradePolicy") || path.starts_with("disruption");
        let is_about_repairs = path.starts_with("health") || path.starts_with("remediationWorkflow");
        let mut fitting = scenes.iter().zip(&mut known).filter(|(scene, _)| {
            (scene.rounds == UPGRADE_ROUNDS) == is_about_upgrades && (scene.rounds == REPAIR_ROUNDS) == is_about_repairs
        });
        !fitting.any(|(scene, known)| scene.is_affected_by(field, known))
    });
    for (_, start, why) in WITHOUT_EFFECT.iter().filter(|(kind, ..)| *kind == first.kind) {
        let excused: Vec<_> =
            idle.extract_if(.., |field| (field.path.join(".") + ".").starts_with(&format!("{start}."))).collect();
        let is_noticed = |field: &Field| {
            field.examples().into_iter().any(|example| {
                let mut spec = first.spec.clone();
                set(&mut spec, &field.path, example);
                let mut world = first.storing(&spec);
                world.catch_up();
                world
                    .plan()
                    .verdicts
                    .iter()
                    .flat_map(|(_, status)| &status.notices)
                    .any(|notice| notice.contains(start))
            })
        };
        assert!(excused.iter().any(is_noticed), "{start} has an effect, or no notice says that {why}");
    }
    assert_eq!(idle.iter().map(|field| field.path.join(".")).collect::<Vec<_>>(), [""; 0]);
}

fn repairs() -> Value {
    json!({"health": {"action": "Repair", "maxUnhealthy": "100%", "conditions": [{"type": "Fault"}]}})
}

/// Scenes in which all of `health` matters.
fn sicknesses(start: &Scene) -> [Scene; 4] {
    let (sick, conditions) = (start.sick(repairs()), json!([{"type": "Fault", "repair": "Reset"}]));
    let agent = json!({"enabled": true});
    let resetting = sick.with(json!({"health": {"agent": agent, "conditions": conditions}}));
    [sick.parked("True"), sick.parked("False"), resetting, sick]
}

fn nvidia_upgrades(scene: &Scene, wrap: fn(Value) -> Value) -> Vec<Scene> {
    let policy = |policy: Value| wrap(json!({"upgradePolicy": policy}));
    let nodes = super::world::fleet(4);
    let lean = json!({"enabled": false});
    let mut start =
        Scene::new(scene.kind, &nodes, wrap(json!({"version": OLD, "upgradePolicy": {"autoUpgrade": true}})));
    let others = json!({"toolkit": lean, "devicePlugin": lean, "gfd": lean, "dcgm": lean, "dcgmExporter": lean, "migManager": lean});
    match scene.kind {
        Kind::ClusterPolicy => merge(&mut start.spec, &others),
        _ => start.world.patch(Kind::ClusterPolicy, "policy", json!({"spec": others})),
    }
    let upgrade = start.upgrading(wrap(json!({"version": NEW})));
    let mut all_at_once =
        upgrade.with(policy(json!({"maxParallelUpgrades": 0, "maxUnavailable": 4, "drain": {"enable": true}})));
    all_at_once.world.protected = true;
    let failing = upgrade.with(wrap(json!({"version": BAD}))).with(policy(json!({"maxUnavailable": 4})));
    let upgrades = [
        upgrade.protected(),
        upgrade.idle(),
        all_at_once.with(policy(json!({"waitForCompletion": {"podSelector": "app=web"}}))),
        all_at_once,
        failing,
    ];
    upgrades
        .into_iter()
        .chain((scene.kind == ClusterPolicy).then(|| sicknesses(&start)).into_iter().flatten())
        .collect()
}

/// Every option of a driver that another depends on.
fn driver_options() -> Value {
    json!({"rdma": {"enabled": true}, "licensingConfig": {"secretName": "x0"}})
}

#[test]
fn each_field_of_a_cluster_policy_has_an_effect_or_a_notice() {
    let on = json!({"enabled": true});
    let mut spec = sandbox::spec();
    merge(
        &mut spec,
        &json!({
            "driver": driver_options(), "gds": on, "gdrcopy": on, "nodeStatusExporter": on,
            "dcgmExporter": {"serviceMonitor": on, "hpcJobMapping": on},
        }),
    );
    let mut all = Scene::new(Kind::ClusterPolicy, &[Node::gpu("n").label(keys::NFD_RHCOS, "418.1")], spec);
    // A node that offers nothing yet gets its MIG profile in the first plan.
    all.world.patch(Kind::Node, "n", json!({"status": {"allocatable": null}}));
    let mut other = all.with(json!({
        "sandboxWorkloads": {"mode": "kata"}, "gds": null, "gdrcopy": null, "driver": {"licensingConfig": null},
        "devicePlugin": {"config": {"name": "files"}}, "migManager": {"config": {"name": "files"}},
    }));
    other.world.put(Kind::ConfigMap, "files", json!({"data": {"config.yaml": "version: v1", "x1": ""}}));
    other.world.settings.images.insert("OPERATOR_IMAGE".into(), "operator:1".into());
    openshift::install_openshift(&mut other.world);
    let upgrades = nvidia_upgrades(&all, |driver| json!({"driver": driver}));
    let under_dra =
        Scene::new(ClusterPolicy, &[Node::gpu("n")], json!({"nodePools": [{"name": "all", "allocation": "DRA"}]}));
    walk(&[&[all, other, under_dra], &upgrades[..]].concat());
}

#[test]
fn each_field_of_an_nvidia_driver_has_an_effect_or_a_notice() {
    let on = json!({"enabled": true});
    let plain = Scene::new(Kind::NvidiaDriver, &[Node::gpu("n")], json!({}));
    let all = plain.with(driver_options()).with(json!({"gds": on, "gdrcopy": on}));
    let mut contested = plain.clone();
    contested.world.put(Kind::NvidiaDriver, "other", json!({"spec": {}}));
    let upgrades = nvidia_upgrades(&plain, |driver| driver);
    walk(&[&[all, plain, contested], &upgrades[..]].concat());
}

#[test]
fn each_field_of_a_gpu_cluster_has_an_effect_or_a_notice() {
    let on = json!({"enabled": true});
    let spec = json!({"draDriver": {}, "dcgm": on, "dcgmExporter": {"serviceMonitor": on, "hpcJobMapping": on}});
    let mut start = Scene::new(Kind::GpuCluster, &super::world::fleet(4), json!({"draDriver": {}}));
    let policy = json!({"maxParallelUpgrades": 0, "maxUnavailable": 4});
    start.world.put(Kind::NvidiaDriver, "pool", json!({"spec": {"version": OLD, "upgradePolicy": policy}}));
    let mut upgrade = start.upgrading(json!({}));
    upgrade.world.patch(Kind::NvidiaDriver, "pool", json!({"spec": {"version": NEW}}));
    walk(
        &[
            &[Scene::new(Kind::GpuCluster, &[Node::gpu("n")], spec), upgrade.protected(), upgrade.idle(), upgrade],
            &sicknesses(&start)[..],
        ]
        .concat(),
    );
}

#[test]
fn each_field_of_a_device_config_has_an_effect_or_a_notice() {
    let on = json!({"enable": true});
    let exporter =
        json!({"enable": true, "serviceType": "NodePort", "rbacConfig": on, "prometheus": {"serviceMonitor": on}});
    let spec = json!({"driver": {"version": OLD}, "devicePlugin": {}, "metricsExporter": exporter, "configManager": on, "testRunner": on, "remediationWorkflow": on});
    let all = Scene::new(
        Kind::DeviceConfig,
        &[Node::amd("amd-0"), Node::amd("amd-1").os("coreos", "418.94").kernel("5.14")],
        spec,
    );
    let mut passthrough = Scene { rounds: 3, spec: json!({"driver": {"driverType": "pf-passthrough"}}), ..all.clone() };
    passthrough.world.patch(Kind::Node, "amd-0", json!({"status": {"allocatable": null}}));
    let others = [
        all.with(json!({"devicePlugin": {"enableDevicePlugin": false}, "draDriver": on})),
        passthrough,
        all.with(json!({"driver": {"imageSign": {"keySecret": {"name": "x0"}, "certSecret": {"name": "x0"}}}, "metricsExporter": {"rbacConfig": {"staticAuthorization": on}}})),
    ];
    let nodes: Vec<_> = (0..4).map(|index| Node::amd(&format!("amd-{index}"))).collect();
    let policy = json!({"maxParallelUpgrades": 0, "maxUnavailableNodes": 4});
    let start = Scene::new(Kind::DeviceConfig, &nodes, json!({"driver": {"version": OLD, "upgradePolicy": policy}}));
    let upgrade = start.upgrading(json!({"driver": {"version": NEW}}));
    let impatient = json!({"maxParallelUpgrades": 1, "nodeDrainPolicy": {"timeoutSeconds": 50}});
    let mut failing = upgrade.with(json!({"driver": {"upgradePolicy": impatient}}));
    failing.world.protected = true;
    let mut broken =
        upgrade.idle().with(json!({"driver": {"version": BAD, "upgradePolicy": {"rebootRequired": false}}}));
    broken.seconds = 1000;
    let workflow =
        json!({"remediationWorkflow": {"enable": true, "config": {"name": "mappings"}}, "health": {"maxUnhealthy": 4}});
    walk(
        &[
            &[all],
            &others[..],
            &[
                upgrade.protected(),
                upgrade,
                failing,
                broken,
                start.sick(workflow.clone()).parked("False"),
                start.sick(workflow),
            ],
            &sicknesses(&start),
        ]
        .concat(),
    );
}

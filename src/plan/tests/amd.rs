use lab::Node;
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::world::{BAD, NAMESPACE, READY, World, merge, text};
use crate::model::keys::amd::{FINALIZER, GPU, GUEST_GPU, NodeKeys, OWNER, RETRY};
use crate::model::{Kind, schema};

pub fn nodes(count: usize) -> Vec<Node> {
    (0..count).map(|index| Node::amd(&format!("amd-{index}"))).collect()
}

fn keys() -> NodeKeys {
    NodeKeys::new(NAMESPACE, CONFIG)
}

/// A driver that is upgraded automatically and without a reboot.
pub fn managed(count: usize) -> World {
    let driver = json!({"version": "6.4.1", "upgradePolicy": {"rebootRequired": false}});
    World::amd(&nodes(count), json!({"driver": driver})).with_workloads()
}

impl World {
    /// A settled cluster with no ClusterPolicy, and a DeviceConfig with a device plugin.
    pub fn amd(nodes: &[Node], spec: Value) -> Self {
        let mut world = Self::new(nodes, Value::Null);
        world.remove(Kind::ClusterPolicy, "policy");
        world.edit_config(CONFIG, json!({"selector": {GPU: "true"}, "devicePlugin": {}}));
        world.configure(spec);
        world.gone.clear();
        world
    }

    pub fn config(&self, name: &str) -> &Value {
        self.get(Kind::DeviceConfig, &format!("{NAMESPACE}/{name}"))
    }

    pub fn edit_config(&mut self, name: &str, spec: Value) {
        let mut config = self.config(name).clone();
        merge(&mut config, &json!({"spec": spec}));
        assert!(schema::conform(Kind::DeviceConfig, &mut config).is_empty(), "{config}");
        self.put(Kind::DeviceConfig, &format!("{NAMESPACE}/{name}"), config);
    }

    pub fn configure(&mut self, spec: Value) {
        self.edit_config(CONFIG, spec);
        self.settle();
    }

    #[track_caller]
    pub fn assert_config_says(&self, name: &str, words: &[&str]) {
        let status = self.config(name)["status"].to_string();
        assert!(words.iter().all(|word| status.contains(word)), "{words:?} are not all in {status}");
    }

    /// Takes the pods that have gone and the tasks that have run. Consecutive operands of one node become
    /// `operands-NODE`.
    pub fn take_events(&mut self) -> Vec<String> {
        let event = |name: String| match name.rfind("-amd-").filter(|_| name.starts_with(CONFIG)) {
            Some(node) => format!("operands{}", &name[node..]),
            None => name,
        };
        let mut events: Vec<_> = std::mem::take(&mut self.gone).into_iter().map(event).collect();
        events.dedup_by(|a, b| a == b && a.starts_with("operands-"));
        events
    }

    pub fn tainted(&self) -> Vec<&str> {
        let repels = |taint: &serde_json::Value| taint["effect"] != "PreferNoSchedule";
        let tainted = self.all(Kind::Node).filter(|node| crate::json::items(&node["spec"]["taints"]).any(repels));
        tainted.map(|node| text(&node["metadata"]["name"])).collect()
    }
}

#[test]
fn ready_means_that_the_pods_run_and_the_status_has_amds_fields() {
    let mut world = World::amd(&nodes(2), json!({"metricsExporter": {"enable": true}}));
    let counts = r#""devicePlugin":{"availableNumber":2,"desiredNumber":2,"nodesMatchingSelectorNumber":2}"#;
    world
        .assert_config_says(CONFIG, &[READY, counts, "OperatorReady", r#""nodeModuleStatus":{"amd-0":{},"amd-1":{}}"#]);
    assert!(!world.config(CONFIG)["status"].to_string().contains("Error"));
    assert_eq!(world.config(CONFIG)["metadata"]["finalizers"], json!([FINALIZER]));
    world.stuck.insert("instinct-metrics-exporter".into());
    world.settle();
    world.assert_config_says(CONFIG, &["notReady", "CrashLoopBackOff (metrics-exporter, node amd-0"]);
}

#[test]
fn a_config_that_selects_no_node_makes_nothing() {
    let world = World::amd(&[Node::gpu("nvidia")], json!({}));
    world.assert_config_says(CONFIG, &[r#""reason":"NoMatchingNodes","status":"True","type":"Error""#]);
    assert_eq!(
        (world.names(Kind::DaemonSet).len(), &world.config(CONFIG)["metadata"]["finalizers"]),
        (0, &Value::Null)
    );
}

#[test]
fn a_bad_setting_is_named_and_disturbs_nothing() {
    for (spec, says) in [
        (json!({"draDriver": {"enable": true}}), "spec.draDriver.enable: both would"),
        (
            json!({"devicePlugin": {"devicePluginArguments": {"v": "9"}}}),
            "devicePluginArguments.v: the plugin takes only",
        ),
        (json!({"devicePlugin": {"devicePluginArguments": {"driver_type": "x; reboot"}}}), "must be one of container"),
        (json!({"devicePlugin": {"devicePluginImage": "https://r.example/p"}}), "is not an image reference"),
        (json!({"driver": {"version": "6.4 1"}}), "spec.driver.version"),
        (json!({"driver": {"image": "r.example/amdgpu:1"}}), "a repository with no tag"),
        (json!({"driver": {"imageSign": {"keySecret": {"name": "key"}}}}), "needs both"),
        (
            json!({"driver": {"version": "7", "imageRegistrySecret": {"name": "absent"}}}),
            "Secret absent does not exist",
        ),
        (
            json!({"driver": {"version": "7", "upgradePolicy": {"maxUnavailableNodes": "few"}}}),
            "maxUnavailableNodes: it must",
        ),
        (json!({"metricsExporter": {"enable": true, "config": {"name": "absent"}}}), "ConfigMap absent does not exist"),
    ] {
        let mut world = managed(1);
        world.configure(spec);
        world.assert_config_says(CONFIG, &["ValidationError", says]);
        assert_eq!((world.gone.len(), world.tainted().len()), (0, 0), "{says}");
    }
}

#[test]
fn what_has_no_effect_and_what_is_not_installed_are_named() {
    let mut world = World::amd(&nodes(1), json!({"remediationWorkflow": {"enable": true}}));
    world.assert_config_says(CONFIG, &[READY, "spec.remediationWorkflow has no effect: config names no ConfigMap"]);
    world.snapshot.forget(Kind::Module);
    world.configure(json!({"driver": {}}));
    world.assert_config_says(CONFIG, &["PrerequisiteNotMet", "Kernel Module Management is not installed"]);
    assert_eq!(world.gone, [""; 0], "the plugin must not wait for a label that nobody sets");

    world.put(Kind::DeviceConfig, "elsewhere/instinct", json!({"spec": {"devicePlugin": {}}}));
    world.settle();
    assert!(world.get(Kind::DeviceConfig, "elsewhere/instinct")["status"].to_string().contains("create it in gpu"));
}

#[test]
fn the_first_owner_keeps_a_contested_node_until_it_stops_selecting_it() {
    let mut world = World::amd(&[Node::amd("amd-0"), Node::amd("amd-1").label("pool", "b")], json!({}));
    world.edit_config("rival", json!({"selector": {"pool": "b"}, "devicePlugin": {}}));
    world.settle();
    world.assert_config_says(
        "rival",
        &["ValidationError", "node amd-1): the node belongs to the DeviceConfig instinct"],
    );
    world.assert_config_says(CONFIG, &[READY]);
    assert!(world.get(Kind::DaemonSet, "rival-device-plugin").is_null());
    world.configure(json!({"selector": {"kubernetes.io/hostname": "amd-0"}}));
    world.assert_config_says("rival", &[READY]);
    world.configure(json!({"selector": {"kubernetes.io/hostname": null}}));
    world.assert_config_says(CONFIG, &["belongs to the DeviceConfig rival"]);
}

#[test]
fn an_upgrade_evicts_reloads_and_reboots_node_by_node() {
    let mut world = managed(2);
    world.assert_config_says(CONFIG, &[READY, "Install-Complete", "amdgpu_kmod:ubuntu-22.04-5.15.0-119-generic-6.4.1"]);
    world.configure(json!({"driver": {"version": "7.0", "upgradePolicy": {"rebootRequired": true}}}));
    let steps = ["amd-0", "amd-1"]
        .map(|node| ["train", "web", "operands", "driver", "reboot"].map(|what| format!("{what}-{node}")));
    assert_eq!(world.take_events(), steps.concat());
    world.assert_config_says(
        CONFIG,
        &[READY, r#"generic-7.0","kernelVersion":"5.15.0-119-generic","status":"Upgrade-Complete""#],
    );
    assert_eq!((world.tainted().len(), world.cordoned().len()), (0, 0));
    assert!(world.names(Kind::Pod).iter().all(|pod| !pod.contains("reboot")));
}

#[test]
fn new_parameters_go_through_an_upgrade_and_a_revert_spares_the_nodes_that_were_not_reached() {
    let mut world = managed(3);
    world.edit_config(CONFIG, json!({"driver": {"kernelModuleConfig": {"parameters": ["noretry=1"]}}}));
    world.run_until(|world| world.module("amd-0")["config"].to_string().contains("noretry"));
    world.configure(json!({"driver": {"kernelModuleConfig": null}}));
    assert_eq!(world.take_events(), ["train-amd-0", "operands-amd-0", "driver-amd-0", "driver-amd-0"]);
    world.assert_config_says(CONFIG, &[READY]);
}

#[test]
fn a_version_that_does_not_build_stops_at_one_node_and_a_revert_heals_it() {
    let mut world = managed(8);
    world.configure(json!({"driver": {"version": BAD}}));
    world.assert_config_says(CONFIG, &["amd-0 waits for KMM to build and load", "Upgrade-Not-Started"]);
    world.now += 7200;
    world.settle();
    world.assert_config_says(CONFIG, &["UpgradeFailed", "Upgrade-Timed-Out", "maxFailures is 0"]);
    world.configure(json!({"driver": {"version": "6.4.1"}}));
    assert_eq!(
        (world.take_events(), world.tainted().len()),
        (vec!["train-amd-0".into(), "operands-amd-0".into(), "driver-amd-0".into()], 0)
    );
}

#[test]
fn every_kind_of_gpu_pod_is_evicted_and_a_failed_drain_can_be_tried_again() {
    let mut world = managed(1);
    let mut add = |name: &str, spec: Value| {
        let mut pod = lab::workload("", "amd-0", 0);
        merge(&mut pod["spec"], &spec);
        world.put(Kind::Pod, &format!("default/{name}"), pod);
        world.get(Kind::Pod, &format!("default/{name}"))["metadata"]["uid"].clone()
    };
    add("nps2", json!({"containers": [{"resources": {"limits": {"amd.com/dpx_nps2": "1"}}}]}));
    add("mounts", json!({"containers": [{"volumeMounts": [{"mountPath": "/dev/dri/card0"}]}]}));
    add("nic", json!({"containers": [{"resources": {"limits": {"amd.com/nic": "1"}}}]}));
    for (name, uid) in ["gpu.amd.com", "nic.example"].map(|name| (name, add(name, json!({"resourceClaims": [{}]})))) {
        let status = json!({"reservedFor": [{"uid": uid}], "allocation": {"devices": {"results": [{"driver": name}]}}});
        world.put(Kind::ResourceClaim, &format!("default/{name}"), json!({"status": status}));
    }
    world.protected = true;
    world.configure(json!({"driver": {"version": "7.0", "upgradePolicy": {"nodeDrainPolicy": {}}}}));
    world.now += 300;
    world.settle();
    world.protected = false;
    world.settle();
    world.assert_config_says(CONFIG, &["Drain-Failed", "did not go within 300 s"]);
    world.relabel("amd-0", json!({RETRY: "upgrade-required"}));
    assert_eq!(world.take_events(), ["gpu.amd.com", "mounts", "nps2", "train-amd-0", "operands-amd-0", "driver-amd-0"]);
    assert_eq!(world.label("amd-0", RETRY), None);
}

#[test]
fn without_a_policy_the_user_moves_the_label() {
    let mut world = World::amd(&nodes(1), json!({"driver": {"version": "6.4.1"}}));
    world.configure(json!({"driver": {"version": "7.0"}}));
    world.assert_config_says(CONFIG, &["DriverOutdated", "version-module.gpu.instinct=7.0"]);
    assert_eq!(world.gone, [""; 0]);
    world.relabel("amd-0", json!({keys().version: "7.0"}));
    world.assert_config_says(CONFIG, &[READY, "generic-7.0"]);
}

#[test]
fn neither_lost_labels_nor_a_new_kind_of_node_touch_a_running_driver() {
    let guest = Node::amd("amd-1").os("ubuntu", "24.04").label(GUEST_GPU, "true");
    let mut world = World::amd(&[guest], json!({"driver": {"upgradePolicy": {}}})).with_workloads();
    let module = world.get(Kind::Module, CONFIG).clone();
    assert!(["ip_block_mask=0x7f", "6.3.3"].iter().all(|word| module.to_string().contains(word)));
    world.relabel("amd-1", json!({GPU: null, GUEST_GPU: null}));
    // amd-0 has amd-1's kernel version. amd-2's system has another default driver version, and amd-3's has none.
    world.add_node(&Node::amd("amd-0"));
    world.add_node(&Node::amd("amd-2").os("sles", "15 SP7").kernel("6.4.0"));
    world.add_node(&Node::amd("amd-3").os("talos", "1.9").kernel("6.12"));
    world.settle();
    assert_eq!((world.take_events().len(), world.tainted().len()), (0, 0));
    world.assert_config_says(
        CONFIG,
        &["ubuntu-24.04 have the same kernel", "can be built for \\\"talos 1.9", "sles-15.7-6.4.0-6.3.3"],
    );
}

#[test]
fn a_driver_that_is_no_longer_wanted_leaves_after_the_jobs() {
    for change in [json!({"driver": {"enable": false}}), json!({"selector": {"pool": "other"}})] {
        let mut world = managed(2);
        world.configure(change);
        // Either change rolls the operands too, so they may go more than once.
        let events = world.take_events();
        let order = ["amd-0", "amd-1"].map(|node| {
            ["train", "operands", "driver"]
                .map(|what| events.iter().position(|event| *event == format!("{what}-{node}")).unwrap())
        });
        assert!(order.iter().all(|[job, operands, driver]| job < driver && operands < driver), "{events:?}");
        assert!(order[0][2] < order[1][0], "{events:?}");
        assert_eq!(
            (world.names(Kind::Module).len(), world.names(Kind::ConfigMap), world.tainted().len()),
            (0, vec!["gpu-history".into(), "gpu-rollouts-deviceconfig-instinct".into()], 0)
        );
    }
}

#[test]
fn a_deleted_config_that_may_evict_empties_its_nodes_and_then_removes_its_parts_in_order() {
    let mut world = managed(1);
    let on = json!({"enable": true});
    world.configure(json!({"metricsExporter": on, "testRunner": on, "configManager": on}));
    world.configure(json!({"disruption": {"deletionWaitsForJobs": false}}));
    world.relabel("amd-0", json!({"amd.com/gpu.vram": "192G", "beta.amd.com/gpu.vram.192G": "8", "amd.com/mine": "1"}));
    world.patch(Kind::DeviceConfig, "gpu/instinct", json!({"metadata": {"deletionTimestamp": "now"}}));
    let mut order = Vec::new();
    for _ in 0..100 {
        let deleted = world.reconcile().into_iter().filter(|action| action.reason == "it is no longer wanted");
        order.extend(
            deleted
                .filter(|action| [Kind::DaemonSet, Kind::Module].contains(&action.key.kind))
                .map(|action| action.key.name),
        );
        world.run_controllers();
    }
    assert!(world.config(CONFIG).is_null());
    assert_eq!(world.take_events(), ["train-amd-0", "operands-amd-0", "driver-amd-0", "operands-amd-0"]);
    let suffixes =
        ["-device-config-manager", "-test-runner", "-metrics-exporter", "-device-plugin", "-node-labeller", ""];
    assert_eq!(order, suffixes.map(|suffix| format!("{CONFIG}{suffix}")));
    let node = &world.get(Kind::Node, "amd-0")["metadata"];
    assert_eq!(
        (&node["labels"], &node["annotations"]),
        (&Node::amd("amd-0").label("amd.com/mine", "1").json()["metadata"]["labels"], &json!({}))
    );
    assert_eq!(world.names(Kind::ConfigMap), ["default-dcm-config", "gpu-history"]);
}

#[test]
fn gpus_are_bound_after_their_jobs_have_gone_again_after_a_reboot_and_unbound_at_the_end() {
    let mut world = World::amd(&nodes(1), json!({})).with_workloads();
    world.configure(json!({"driver": {"driverType": "pf-passthrough", "upgradePolicy": {}}}));
    assert_eq!(world.take_events(), ["operands-amd-0", "train-amd-0", "loadVFIO-amd-0"]);
    world.assert_config_says(CONFIG, &[READY]);
    world.patch(Kind::Node, "amd-0", json!({"status": {"nodeInfo": {"bootID": "next"}}}));
    world.settle();
    assert_eq!((world.take_events(), world.label("amd-0", &keys().bound)), (vec!["loadVFIO-amd-0".into()], Some("")));

    world.configure(json!({"driver": {"driverType": "vf-passthrough", "upgradePolicy": {"rebootRequired": false}}}));
    assert_eq!(world.take_events(), ["operands-amd-0", "unloadVFIO-amd-0", "loadVFIO-amd-0"]);
    world.assert_config_says(CONFIG, &[READY, "generic-vf-passthrough-"]);
    world.configure(json!({"selector": {"pool": "other"}}));
    assert_eq!((world.label("amd-0", &keys().bound), world.label("amd-0", OWNER)), (None, None));
}

use lab::{Node, PodState};
use serde_json::{Value, json};

use super::world::{BAD, NAMESPACE, READY, World, merge, text};
use crate::model::Kind;
use crate::model::keys::{self, MIG_CONFIG, deploy};

const PLUGIN: &str = "nvidia-device-plugin-daemonset";

/// `gpu-0` is in no pool, and the others have the label `pool=a`. All run a job.
fn fleet_with(pooled: usize, extra: Value) -> World {
    let nodes = (0..=pooled)
        .map(|index| Node::gpu(&format!("gpu-{index}")).label("pool", if index > 0 { "a" } else { "none" }));
    let mut spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}, "migManager": {"config": {}}});
    merge(&mut spec, &extra);
    let mut world = World::new(&nodes.collect::<Vec<_>>(), spec);
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:1".into());
    world.settled().with_workloads()
}

fn pools(mut settings: Value) -> Value {
    merge(&mut settings, &json!({"name": "a", "nodeSelector": {"pool": "a"}}));
    json!({"nodePools": [settings]})
}

impl World {
    fn pools_daemon_sets(&self) -> Vec<String> {
        self.names(Kind::DaemonSet).into_iter().filter(|name| name.contains("-pool-")).collect()
    }

    fn pod_with_app(&self, node: &str, app: &str) -> &Value {
        let pods: Vec<_> = self
            .all(Kind::Pod)
            .filter(|pod| pod["spec"]["nodeName"] == node && pod["metadata"]["labels"]["app"] == app)
            .collect();
        assert!(pods.len() <= 1, "{node} has two pods of {app}");
        pods.first().unwrap_or(&&Value::Null)
    }

    fn image_of(&self, node: &str, app: &str) -> &str {
        text(&self.pod_with_app(node, app)["spec"]["containers"][0]["image"])
    }

    fn take_gone(&mut self) -> Vec<String> {
        std::mem::take(&mut self.gone)
    }
}

#[test]
fn each_block_reaches_only_its_operand_on_the_pools_nodes_and_can_be_taken_back() {
    for (block, app) in [
        ("toolkit", "nvidia-container-toolkit-daemonset"),
        ("devicePlugin", PLUGIN),
        ("gfd", "gpu-feature-discovery"),
        ("dcgm", "nvidia-dcgm"),
        ("dcgmExporter", "nvidia-dcgm-exporter"),
    ] {
        let mut world = fleet_with(1, json!({}));
        let before = world.objects.keys().filter(|key| key.kind != Kind::Pod).cloned().collect::<Vec<_>>();
        world.change(pools(json!({block: {"version": "v9"}})));
        world.assert_says(&[READY]);
        assert_eq!(world.take_gone(), [format!("{app}-gpu-1")]);
        assert!(world.image_of("gpu-1", app).ends_with(":v9") && !world.image_of("gpu-0", app).ends_with(":v9"));
        world.restart();
        assert_eq!(world.reconcile(), []);

        world.change(json!({"nodePools": null}));
        assert_eq!((world.take_gone().len(), world.image_of("gpu-1", app)), (1, world.image_of("gpu-0", app)));
        assert_eq!(world.objects.keys().filter(|key| key.kind != Kind::Pod).cloned().collect::<Vec<_>>(), before);
        assert!(!world.get(Kind::Node, "gpu-1").to_string().contains(keys::POOL) && world.ever_cordoned.is_empty());
    }
}

#[test]
fn a_toolkit_that_is_slow_to_stop_has_gone_before_the_next_one_starts() {
    let mut world = fleet_with(2, json!({}));
    world.pace.stop = 5;
    for (spec, version) in [(pools(json!({"toolkit": {"version": "v9"}})), true), (json!({"nodePools": null}), false)] {
        let toolkit = |world: &World, node| world.image_of(node, "nvidia-container-toolkit-daemonset").to_owned();
        world.patch(Kind::ClusterPolicy, "policy", json!({"spec": spec}));
        world.run_until(|world| {
            assert!(["gpu-1", "gpu-2"].iter().any(|node| !toolkit(world, node).is_empty()), "one node at a time");
            false
        });
        assert_eq!(["gpu-1", "gpu-2"].map(|node| toolkit(&world, node).ends_with(":v9")), [version; 2]);
    }
}

#[test]
fn a_pool_that_repeats_the_policy_makes_no_daemon_set_and_one_that_the_policy_catches_up_with_restarts_nothing() {
    let mut world = fleet_with(1, json!({"toolkit": {"version": "v1"}}));
    world.change(pools(json!({"toolkit": {"version": "v1"}, "gfd": {}})));
    assert_eq!(
        (world.pools_daemon_sets().len(), world.gone.len(), world.label("gpu-1", keys::POOL)),
        (0, 0, Some("a"))
    );
    world.change(pools(json!({"toolkit": {"version": "v2"}})));
    world.take_gone();
    world.change(json!({"toolkit": {"version": "v2"}}));
    assert_eq!(world.gone, ["nvidia-container-toolkit-daemonset-gpu-0"]);
}

#[test]
fn a_pool_that_pins_a_version_never_gets_the_policys_next_one() {
    let mut world = fleet_with(3, json!({"gfd": {"version": "v1"}}));
    world.change(pools(json!({"gfd": {"version": "v1"}})));
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"gfd": {"version": "v2"}}}));
    world.run_until(|world| {
        assert!(
            ["gpu-1", "gpu-2", "gpu-3"]
                .iter()
                .all(|node| !world.image_of(node, "gpu-feature-discovery").ends_with("v2"))
        );
        false
    });
    assert!(world.image_of("gpu-0", "gpu-feature-discovery").ends_with("v2"));
}

#[test]
fn a_bad_version_reaches_one_node_however_many_may_be_unavailable() {
    for most in ["1", "50%"] {
        let mut world = fleet_with(4, json!({"daemonsets": {"rollingUpdate": {"maxUnavailable": most}}}));
        world.change(pools(json!({"dcgm": {"version": BAD}})));
        assert_eq!(world.gone.len(), 1);
        world.assert_says(&["CrashLoopBackOff", "waits for another node to work"]);
    }
}

#[test]
fn a_pool_keeps_its_pods_through_the_mig_managers_restart_and_a_driver_upgrade() {
    let mut world = fleet_with(1, json!({}));
    world.change(pools(json!({"devicePlugin": {"version": "v9"}, "validator": {"cuda": {"env": [{"name": "A"}]}}, "migManager": {"version": "v8"}})));
    let uid = world.pod_with_app("gpu-1", PLUGIN)["metadata"]["uid"].clone();
    world.terminate(&format!("{NAMESPACE}/nvidia-mig-manager-pool-a-gpu-1"));
    (0..8).for_each(|_| world.run_controllers());
    assert_eq!(world.label("gpu-1", deploy::DEVICE_PLUGIN), Some("true"));
    world.settle();
    assert_eq!(world.pod_with_app("gpu-1", PLUGIN)["metadata"]["uid"], uid);

    world.change(json!({"driver": {"version": "600.1"}}));
    world.assert_says(&[READY]);
    assert_eq!((world.drivers(), world.cordoned().len()), (vec!["600.1-ubuntu22.04"; 2], 0));
    assert!(
        world.image_of("gpu-1", PLUGIN).ends_with(":v9")
            && world.pod_with_app("gpu-1", PLUGIN)["metadata"]["uid"] != uid
    );
}

#[test]
fn a_node_with_an_mps_daemon_is_emptied_before_its_plugin_moves() {
    let mut world = fleet_with(1, json!({}));
    world.relabel("gpu-1", json!({keys::MPS_CAPABLE: "true"}));
    for change in [pools(json!({"devicePlugin": {"version": "v9"}})), json!({"nodePools": null})] {
        world.add_workload("train", "gpu-1", 1);
        world.change(change);
        world.assert_says(&[READY]);
        assert_eq!((world.take_gone()[0].as_str(), world.cordoned().len()), ("train-gpu-1", 0));
    }
    assert_eq!(world.pools_daemon_sets(), [""; 0]);
}

#[test]
fn a_node_without_the_plugin_is_not_validated_for_one() {
    let checks_plugin = |world: &World, node| {
        world.pod_with_app(node, "nvidia-operator-validator").to_string().contains("plugin-validation")
    };
    let mut world = fleet_with(1, json!({}));
    world.change(pools(json!({"devicePlugin": {"enabled": false}})));
    assert_eq!(
        (world.image_of("gpu-1", PLUGIN), checks_plugin(&world, "gpu-1"), checks_plugin(&world, "gpu-0")),
        ("", false, true)
    );
    world.change(json!({"nodePools": null}));
    assert!(checks_plugin(&world, "gpu-1") && !world.image_of("gpu-1", PLUGIN).is_empty());

    world.relabel("gpu-0", json!({deploy::DEVICE_PLUGIN: "false"}));
    assert!(checks_plugin(&world, "gpu-0"), "one that has passed is not restarted");
    world.patch(
        Kind::Pod,
        &format!("{NAMESPACE}/nvidia-operator-validator-gpu-0"),
        json!({"status": {"conditions": []}}),
    );
    world.settle();
    world.assert_says(&[READY]);
    assert!(!checks_plugin(&world, "gpu-0"));
}

#[test]
fn a_users_opt_out_holds_in_a_pool_too() {
    let mut world = fleet_with(1, pools(json!({"dcgmExporter": {"version": "v9"}})));
    world.relabel("gpu-1", json!({deploy::DCGM_EXPORTER: "false"}));
    assert_eq!(world.image_of("gpu-1", "nvidia-dcgm-exporter"), "");
    world.change(json!({"nodePools": null}));
    assert_eq!(world.label("gpu-1", deploy::DCGM_EXPORTER), Some("false"));
}

#[test]
fn a_pool_decides_whether_its_nodes_get_a_driver() {
    for (by_default, drivers) in [(true, [true, false]), (false, [false, true])] {
        let mut spec = pools(json!({"driver": {"enabled": !by_default}}));
        spec["driver"] = json!({"enabled": by_default});
        let mut world = fleet_with(1, spec);
        world.assert_says(&[READY]);
        assert_eq!(["gpu-0", "gpu-1"].map(|node| world.driver_pod(node).is_some()), drivers);
        // The model fails if the driver goes before the job.
        world.relabel(
            if by_default { "gpu-0" } else { "gpu-1" },
            json!({"pool": if by_default { "a" } else { "none" }}),
        );
        assert_eq!((world.drivers(), world.cordoned().len()), (vec![""; 2], 0));
    }
}

#[test]
fn a_node_that_no_driver_pool_selects_is_named_and_blocks_once_it_misses_a_driver() {
    let mut world = fleet_with(1, json!({"driver": {"useNvidiaDriverCRD": true}}));
    world.put(Kind::NvidiaDriver, "a", json!({"spec": {"nodeSelector": {"pool": "a"}}}));
    world.settle();
    world.assert_says(&[READY, "no NVIDIADriver selects the node gpu-0;"]);
    world.force(&format!("{NAMESPACE}/nvidia-operator-validator-gpu-0"), PodState::Initialising);
    world.settle();
    world.assert_says(&["NoDriver (driver, node gpu-0)"]);
}

#[test]
fn a_node_stays_in_its_pool_when_sharing_renames_its_gpu_or_its_labels_are_away() {
    let pool =
        json!({"name": "h100", "nodeSelector": {keys::GPU_PRODUCT: "NVIDIA-H100-80GB-HBM3"}, "gfd": {"version": "v9"}});
    let mut world = fleet_with(0, json!({"nodePools": [pool, {"name": "rest"}]}));
    world.take_gone();
    for product in [json!("NVIDIA-H100-80GB-HBM3-MIG-1g.10gb-SHARED"), json!(null)] {
        world.relabel("gpu-0", json!({keys::GPU_PRODUCT: product}));
        assert_eq!((world.label("gpu-0", keys::POOL), world.gone.len()), (Some("h100"), 0));
    }
    world.relabel("gpu-0", json!({keys::GPU_PRODUCT: "NVIDIA-L4"}));
    assert_eq!(world.label("gpu-0", keys::POOL), Some("rest"));
}

#[test]
fn a_mistake_in_a_pool_is_named_and_keeps_what_runs() {
    let sound = json!({"name": "a", "nodeSelector": {"pool": "a"}, "gfd": {"version": "v9"}, "driver": {"enabled": false}, "migProfile": "all-1g.10gb"});
    for (mistake, says) in [
        (json!({"name": "A_1"}), "spec.nodePools[0].name: "),
        (json!({"nodeSelector": {"pool": "a b"}}), "spec.nodePools[0].nodeSelector: no label can"),
        (json!({"nodeSelector": {keys::GPU_COUNT: "8"}}), "can change the label nvidia.com/gpu.count"),
        (json!({"gfd": {"version": "v 9"}}), "spec.nodePools[0].gfd: "),
        (json!({"gfd": {"hostNetwork": "yes"}}), "nodePools[0].gfd"),
        (json!({"migProfile": "a b"}), "spec.nodePools[0].migProfile: "),
        (
            json!({"devicePlugin": {"config": {"name": "missing"}}, "gfd": {"version": "v9"}}),
            "ConfigMap missing does not exist",
        ),
    ] {
        let mut world = fleet_with(1, json!({"nodePools": [sound]}));
        world.take_gone();
        let mut pool = sound.clone();
        merge(&mut pool, &mistake);
        world.change(json!({"nodePools": [pool]}));
        world.assert_says(&[says, "Stalled"]);
        assert_eq!((world.gone.clone(), world.driver_pod("gpu-1")), (vec![], None), "{mistake}");
    }
}

#[test]
fn a_pools_mig_profile_follows_node_by_node_and_a_users_label_wins() {
    let mut world = fleet_with(3, json!({}));
    world.remove(Kind::Pod, "default/train-gpu-3");
    world.relabel("gpu-3", json!({MIG_CONFIG: "mine"}));
    let profiles = |world: &World| {
        ["gpu-0", "gpu-1", "gpu-2", "gpu-3"].map(|node| world.label(node, MIG_CONFIG).unwrap().to_owned())
    };
    for profile in ["all-1g.10gb", "all-3g.40gb"] {
        ["gpu-1", "gpu-2"].iter().for_each(|node| world.add_workload("train", node, 1));
        world.patch(Kind::ClusterPolicy, "policy", json!({"spec": pools(json!({"migProfile": profile}))}));
        world.run_until(|world| {
            assert!(world.cordoned().len() <= 1);
            false
        });
        assert_eq!(profiles(&world), ["all-disabled", profile, profile, "mine"]);
        world.assert_says(&[READY, "gpu-3 keeps its own label nvidia.com/mig.config=mine"]);
    }
    world.relabel("gpu-3", json!({MIG_CONFIG: null}));
    world.relabel("gpu-2", json!({MIG_CONFIG: "all-disabled"}));
    assert_eq!(profiles(&world)[2..], ["all-disabled", "all-3g.40gb"]);
    world.add_workload("train", "gpu-1", 1);
    world.change(json!({"nodePools": null}));
    assert_eq!((profiles(&world), world.cordoned().len()), (["all-disabled"; 4].map(String::from), 0));
}

#[test]
fn an_edit_to_a_profile_in_use_restarts_the_manager_once_the_node_is_empty() {
    let file = |count: u8, other: u8| {
        let layout = |count| json!([{"devices": "all", "mig-enabled": true, "mig-devices": {"1g.10gb": count}}]);
        let off = json!([{"devices": "all", "mig-enabled": false}]);
        json!({"data": {"config.yaml": json!({"version": "v1", "mig-configs": {"small": layout(count), "other": layout(other), "all-disabled": off}}).to_string()}})
    };
    for merges in [false, true] {
        let mut world = fleet_with(1, json!({}));
        world.put(Kind::ConfigMap, "profiles", file(7, 1));
        world.change(json!({"migManager": {"config": {"name": "profiles", "mergeWithGenerated": merges}}}));
        world.change(pools(json!({"migProfile": "small"})));
        world.add_workload("train", "gpu-1", 1);
        world.take_gone();
        for harmless in [file(7, 2), json!({"data": {"config.yaml": "["}}), file(7, 2)] {
            world.put(Kind::ConfigMap, "profiles", harmless);
            world.settle();
        }
        assert_eq!(world.gone, [""; 0]);
        world.put(Kind::ConfigMap, "profiles", file(4, 2));
        world.settle();
        world.assert_says(&[READY]);
        assert_eq!(
            (world.take_gone(), world.cordoned().len()),
            (vec!["train-gpu-1".to_owned(), "nvidia-mig-manager-gpu-1".into()], 0)
        );
    }
}

#[test]
fn a_power_limit_is_applied_by_a_pod_and_taken_back_by_another() {
    let limit =
        |world: &World| world.pod_with_app("gpu-1", "gpu-power-limit")["spec"]["initContainers"][0]["args"][2].clone();
    let mut world = fleet_with(1, pools(json!({"powerLimitWatts": 500})));
    assert_eq!((limit(&world), world.pod_with_app("gpu-0", "gpu-power-limit")), (json!("500"), &Value::Null));
    world.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:2".into());
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.stuck.insert("gpu-power-limit-900".into());
    world.change(pools(json!({"powerLimitWatts": 900})));
    world.assert_says(&["CrashLoopBackOff (power-limit, node gpu-1"]);
    world.change(pools(json!({})));
    world.assert_says(&[READY]);
    assert_eq!(world.gone, ["500", "900", "default"].map(|limit| format!("gpu-power-limit-{limit}-gpu-1")));
    assert_eq!(world.label("gpu-1", keys::POWER_LIMIT), None);
}

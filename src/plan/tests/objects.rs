use lab::Node;
use serde_json::json;

use super::world::{World, fleet, text};
use crate::model::keys::{MANAGED_BY, TEMPLATE};
use crate::model::{Key, Kind};

const PLUGIN: &str = "nvidia-device-plugin-daemonset";

fn installed() -> World {
    World::new(&fleet(1), json!({})).settled()
}

#[test]
fn a_settled_cluster_needs_no_write_even_after_a_restart() {
    let mut world = installed();
    world.restart();
    assert_eq!(world.reconcile(), []);
}

#[test]
fn a_daemon_set_waits_for_the_account_and_the_config_map_that_we_make_for_it() {
    let needed = [
        (Key::new(Kind::ServiceAccount, "nvidia-container-toolkit"), "nvidia-container-toolkit-daemonset"),
        (Key::new(Kind::ServiceAccount, "nvidia-driver"), "nvidia-driver-daemonset"),
        (Key::new(Kind::ConfigMap, "default-gpu-clients"), "nvidia-mig-manager"),
    ];
    for (key, daemon_set) in needed {
        let mut world = World::new(&fleet(1), json!({}));
        world.refused.insert(key.clone());
        world.settle();
        assert!(world.get(Kind::DaemonSet, daemon_set).is_null(), "{daemon_set}");
        assert!(world.all(Kind::ClusterPolicy).any(|policy| policy["status"].to_string().contains(&key.name)));
        world.refused.clear();
        world.settle();
        assert!(world.all(Kind::ClusterPolicy).all(|policy| policy["status"]["state"] == "ready"), "{daemon_set}");
    }
}

#[test]
fn new_operands_name_their_manager() {
    assert!(installed().all(Kind::Pod).all(|pod| pod["metadata"]["labels"][MANAGED_BY] == "gpu-operator"));
}

/// A change to a driver's template has the operator try every failing driver on an idle node again, so it must be meant.
#[test]
fn the_drivers_templates_do_not_change_by_accident() {
    let world = World::new(&fleet(1), super::sandbox::spec()).settled();
    let mark = |name| text(&world.get(Kind::DaemonSet, name)["spec"]["template"]["metadata"]["annotations"][TEMPLATE]);
    assert_eq!(
        ["nvidia-driver-daemonset", "nvidia-vgpu-manager-daemonset"].map(mark),
        ["9bd9d279075c918d", "8d920b7936a31d67"]
    );
}

#[test]
fn a_disabled_component_loses_all_its_objects_and_no_other_does() {
    let mut world = installed();
    let before: Vec<_> = world.objects.keys().cloned().collect();
    world.change(json!({"dcgmExporter": {"enabled": false}}));
    let (expected, _): (Vec<_>, Vec<_>) = before.iter().partition(|key| !key.name.contains("dcgm-exporter"));
    assert_eq!(world.objects.keys().collect::<Vec<_>>(), expected);
}

#[test]
fn one_change_after_another_ends_as_the_second_alone() {
    let mut world =
        World::new(&fleet(1), json!({"cdi": {"enabled": false}, "gfd": {"env": [{"name": "A"}]}})).settled();
    world.change(json!({"cdi": null, "gfd": null}));
    let specs =
        |world: &World| world.all(Kind::DaemonSet).map(|daemon_set| daemon_set["spec"].clone()).collect::<Vec<_>>();
    assert_eq!(specs(&world), specs(&installed()));
}

#[test]
fn a_new_chart_version_restarts_nothing() {
    let mut world = installed();
    world.change(json!({"daemonsets": {"labels": {"helm.sh/chart": "gpu-operator-2"}}}));
    assert_eq!(world.gone, [""; 0]);
    assert_eq!(world.get(Kind::DaemonSet, PLUGIN)["metadata"]["labels"]["helm.sh/chart"], "gpu-operator-2");
}

#[test]
fn a_missing_config_map_or_key_keeps_the_running_pods_and_is_named() {
    let mut world = installed();
    world.change(json!({"devicePlugin": {"config": {"name": "sharing", "default": "four"}}}));
    world.assert_says(&["MissingConfigMap", "ConfigMap sharing does not exist"]);
    world.put(Kind::ConfigMap, "sharing", json!({"data": {"two": ""}}));
    world.settle();
    world.assert_says(&["ConfigMap sharing has no key", "four"]);
    assert_eq!(world.gone, [""; 0]);
    world.patch(Kind::ConfigMap, "sharing", json!({"data": {"four": ""}}));
    world.settle();
    assert_eq!(world.gone, ["gpu-feature-discovery-gpu-0", "nvidia-device-plugin-daemonset-gpu-0"]);
}

#[test]
fn a_bad_setting_names_its_field_and_removes_nothing() {
    for (spec, field) in [
        (json!({"toolkit": {"installDir": "usr/local"}}), "spec.toolkit.installDir"),
        (json!({"gfd": {"version": "v 1"}}), "spec.gfd"),
        (json!({"operator": {"runtimeClass": "../nvidia"}}), "spec.operator.runtimeClass"),
        (json!({"operator": {"runtimeClass": "nvidia-"}}), "spec.operator.runtimeClass"),
        (json!({"cdi": {"enabled": false, "nriPluginEnabled": true}}), "spec.cdi.nriPluginEnabled"),
        (
            json!({"daemonsets": {"rollingUpdate": {"maxUnavailable": "some"}}}),
            "spec.daemonsets.rollingUpdate.maxUnavailable",
        ),
        (json!({"driver": {"usePrecompiled": true, "version": "sha256:ab"}}), "spec.driver.version"),
        (
            json!({"driver": {"upgradePolicy": {"drain": {"podSelector": "a: b"}}}}),
            "spec.driver.upgradePolicy.drain.podSelector",
        ),
        (json!({"mig": {"strategy": "both"}}), "mig.strategy"),
    ] {
        let mut world = installed();
        let count = world.objects.len();
        world.change(spec);
        world.assert_says(&["InvalidSetting", "ReconcileFailed", field]);
        assert_eq!((world.objects.len(), world.gone.len(), world.status().blocker_count), (count, 0, 1), "{field}");
    }
}

#[test]
fn a_rejected_object_is_named_and_holds_up_no_other() {
    let mut world = World::new(&fleet(1), json!({}));
    world.refused.insert(Key::new(Kind::DaemonSet, "gpu-feature-discovery"));
    world.settle();
    world.assert_says(&["ObjectRejected", "DaemonSet gpu-feature-discovery: denied by a webhook"]);
    let unready: Vec<_> = world
        .status()
        .components
        .into_iter()
        .filter(|counts| counts.ready < counts.desired)
        .map(|counts| counts.name)
        .collect();
    assert_eq!(unready, ["gfd"]);
}

#[test]
fn someone_elses_runtime_class_is_used_if_it_fits_and_never_changed() {
    for (handler, says) in [("nvidia", "\"state\":\"ready\""), ("site-gpu", "RuntimeClass nvidia has the handler")] {
        let mut world = World::new(&fleet(1), json!({}));
        world.put(Kind::RuntimeClass, "nvidia", json!({"handler": handler}));
        let before = world.get(Kind::RuntimeClass, "nvidia").clone();
        world.settle();
        world.assert_says(&[says]);
        world.change(json!({"cdi": {"nriPluginEnabled": true}}));
        assert_eq!(world.all(Kind::RuntimeClass).collect::<Vec<_>>(), [&before]);
    }
}

#[test]
fn nothing_is_changed_while_nodes_cannot_be_seen() {
    let mut world = installed();
    world.snapshot.nodes = Default::default();
    world.snapshot.unseen.insert(Kind::Node, (crate::snapshot::WatchFault::Forbidden, "nodes is forbidden".into()));
    assert_eq!(world.plan().actions, []);
    world.reconcile();
    world.assert_says(&["notReady", "nodes is forbidden"]);
}

#[test]
fn a_node_with_another_runtime_gets_its_own_toolkit_and_changes_nothing_for_the_rest() {
    let mut world = World::new(&fleet(1), json!({}));
    world.patch(Kind::Node, "gpu-0", json!({"status": {"nodeInfo": {"containerRuntimeVersion": "cri-o://1.33"}}}));
    world.settle();
    world.add_node(&Node::gpu("newcomer"));
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    let mut toolkits = world.status().components;
    toolkits.retain(|counts| counts.name == "toolkit");
    assert_eq!(
        toolkits.iter().map(|counts| (&*counts.runtime, counts.ready)).collect::<Vec<_>>(),
        [("crio", 1), ("containerd", 1)]
    );
    // Nothing restarts when the last node with the first runtime goes.
    world.remove(Kind::Node, "gpu-0");
    world.settle();
    assert_eq!(world.gone, [""; 0]);
}

#[test]
fn the_mps_root_reaches_the_plugin_and_the_daemon() {
    for (spec, root) in
        [(json!({}), "/run/nvidia/mps"), (json!({"devicePlugin": {"mps": {"root": "/mps-here"}}}), "/mps-here")]
    {
        let world = World::new(&fleet(1), spec).settled();
        for name in [PLUGIN, "nvidia-device-plugin-mps-control-daemon"] {
            let volumes = world.get(Kind::DaemonSet, name)["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
            let paths: Vec<_> = volumes
                .iter()
                .filter(|volume| text(&volume["name"]).starts_with("mps-"))
                .map(|volume| text(&volume["hostPath"]["path"]))
                .collect();
            assert_eq!(paths, [root, &format!("{root}/shm")]);
        }
    }
}

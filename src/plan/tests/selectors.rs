//! A selector that was left blank selects no node.

use serde_json::{Value, json};

use super::amd::managed;
use super::world::{NAMESPACE, NEW, READY, World, fleet};
use crate::model::Kind;

fn blanks() -> [Value; 2] {
    [Value::Null, json!({"pool": null})]
}

#[test]
fn a_node_pool_with_a_blank_selector_takes_no_nodes_driver() {
    for blank in blanks() {
        let mut world = World::with_driver(&fleet(2), json!({})).with_workloads();
        world.change(json!({"nodePools": [{"name": "own", "nodeSelector": blank, "driver": {"enabled": false}}]}));
        world.assert_says(&["InvalidSetting", "spec.nodePools[0].nodeSelector: it is null"]);
        assert_eq!(world.gone, [""; 0]);
    }
}

#[test]
fn an_nvidia_driver_with_a_blank_selector_takes_no_node_from_the_default() {
    for blank in blanks() {
        let mut world = World::with_driver(&fleet(2), json!({"useNvidiaDriverCRD": true}));
        world.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true, "nodeSelector": blank}}));
        let mut world = world.settled().with_workloads();
        world.gone.clear();
        world.put(Kind::NvidiaDriver, "trial", json!({"spec": {"version": NEW, "nodeSelector": blank}}));
        world.settle();
        world.assert_status(Kind::NvidiaDriver, "default", &[READY]);
        world.assert_status(Kind::NvidiaDriver, "trial", &["spec.nodeSelector: it is null"]);
        assert_eq!(world.gone, [""; 0]);
    }
}

#[test]
fn a_device_config_with_a_blank_selector_gets_no_node() {
    for blank in blanks() {
        let (mut world, name) = (managed(1), format!("{NAMESPACE}/blank"));
        world.add_node(&lab::Node::gpu("other"));
        world.put(Kind::DeviceConfig, &name, json!({"spec": {"selector": blank}}));
        world.settle();
        world.assert_status(Kind::DeviceConfig, &name, &["spec.selector", "it is null"]);
        assert_eq!(world.operands_on("other"), [""; 0]);
    }
}

#[test]
fn a_null_beside_a_label_is_left_out_and_a_pool_that_hides_later_ones_is_named() {
    let mut world = World::with_driver(&fleet(1), json!({}));
    let selector = json!({"kubernetes.io/hostname": "gpu-0", "removed": null});
    world.change(json!({"nodePools": [{"name": "one", "nodeSelector": selector}, {"name": "all"}, {"name": "last"}]}));
    assert_eq!(world.label("gpu-0", crate::model::keys::POOL), Some("one"));
    world.assert_says(&[READY, "spec.nodePools[1] has no nodeSelector"]);
}

#[test]
fn a_selector_that_kubectl_or_the_api_server_dropped_is_blank_unless_it_is_in_effect_already() {
    let applied = |pool: &Value| {
        let manifest = json!({"kind": "ClusterPolicy", "spec": {"nodePools": [pool]}}).to_string();
        json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": manifest}})
    };
    let stored = json!({"nodePools": [{"name": "own"}]});
    for written in [json!({"name": "own", "nodeSelector": null}), json!({"name": "own", "selector": {"a": "b"}})] {
        let mut world = World::with_driver(&fleet(1), json!({}));
        world.patch(Kind::ClusterPolicy, "policy", json!({"metadata": applied(&written), "spec": stored}));
        world.settle();
        world.assert_says(&["spec.nodePools[0].nodeSelector: it is null or misspelt"]);
        assert_eq!(world.label("gpu-0", crate::model::keys::POOL), None);

        for written in [&json!({"name": "own"}), &written] {
            world.patch(Kind::ClusterPolicy, "policy", json!({"metadata": applied(written)}));
            world.settle();
            world.assert_says(&[READY]);
        }
    }
}

#[test]
fn a_near_miss_that_the_api_server_dropped_holds_the_change_that_came_with_it() {
    let applied = |driver: Value| {
        let manifest = json!({"kind": "ClusterPolicy", "spec": {"driver": driver}}).to_string();
        json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": manifest}})
    };
    let mut world = World::with_driver(&fleet(1), json!({})).with_workloads();
    let (before, misspelt) = (world.drivers().join(""), applied(json!({"upgradePolicy": {"pause": true}})));
    let named = "spec.driver.upgradePolicy.pause: there is no such field; did you mean paused?";
    world.patch(Kind::ClusterPolicy, "policy", json!({"metadata": misspelt}));
    world.settle();
    world.assert_says(&[READY, named]);
    world.change(json!({"driver": {"version": super::world::NEW}}));
    world.assert_says(&["InvalidSetting", named]);
    assert_eq!(world.drivers().join(""), before);

    world.patch(Kind::ClusterPolicy, "policy", json!({"metadata": applied(json!({"rollingUpdate": {}}))}));
    world.settle();
    assert_ne!(world.drivers().join(""), before);
}

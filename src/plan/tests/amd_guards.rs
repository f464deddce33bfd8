//! The ways in which an AMD node could lose its GPUs under a job, or stay tainted.

use lab::Node;
use serde_json::json;

use super::amd::{managed, nodes};
use super::controllers::CONFIG;
use super::world::World;
use crate::model::Kind;
use crate::model::keys::amd::{FINALIZER, GPU, OWNER, RETRY};

#[test]
fn gpus_that_are_used_and_not_offered_are_bound_after_their_jobs_and_idle_ones_at_once() {
    let mut world = World::amd(&nodes(2), json!({}));
    ["amd-0", "amd-1"]
        .into_iter()
        .for_each(|node| world.patch(Kind::Node, node, json!({"status": {"allocatable": null}})));
    world.add_workload("train", "amd-1", 1);
    world.configure(json!({"driver": {"driverType": "pf-passthrough"}}));
    assert_eq!(
        world.take_events(),
        ["operands-amd-0", "operands-amd-1", "operands-amd-0", "operands-amd-1", "loadVFIO-amd-0"]
    );
    world.configure(json!({"driver": {"upgradePolicy": {}}}));
    assert_eq!(world.take_events(), ["train-amd-1", "operands-amd-1", "loadVFIO-amd-1"]);
}

/// A node whose new driver was loaded only after its upgrade had timed out.
fn timed_out() -> World {
    let mut world = managed(1);
    world.edit_config(CONFIG, json!({"driver": {"version": "7.0", "upgradePolicy": {"rebootRequired": true}}}));
    world.run_until(|world| world.module("amd-0").is_null());
    let ready = |status: &str| json!({"status": {"conditions": [{"type": "Ready", "status": status}]}});
    world.patch(Kind::Node, "amd-0", ready("Unknown"));
    world.now += 7200;
    (0..2).for_each(|_| _ = world.reconcile());
    world.assert_config_says(CONFIG, &["Upgrade-Timed-Out"]);
    world.patch(Kind::Node, "amd-0", ready("True"));
    world.take_events();
    world
}

#[test]
fn a_node_whose_build_took_too_long_reboots_by_itself() {
    let mut world = timed_out().settled();
    assert_eq!((world.take_events(), world.tainted().len()), (vec!["reboot-amd-0".into()], 0));
}

#[test]
fn jobs_that_came_to_a_failed_node_are_evicted_before_it_reboots() {
    let mut world = timed_out().with_workloads();
    world.relabel("amd-0", json!({RETRY: "upgrade-required"}));
    assert_eq!(world.take_events(), ["train-amd-0", "web-amd-0", "reboot-amd-0"]);
}

#[test]
fn a_reboot_that_a_pod_has_blocked_goes_ahead_when_the_pod_has_gone() {
    let mut world = timed_out().with_workloads();
    world.patch(Kind::Pod, "default/train-amd-0", json!({"metadata": {"ownerReferences": null}}));
    world.relabel("amd-0", json!({RETRY: "upgrade-required"}));
    world.assert_config_says(CONFIG, &["Drain-Failed"]);
    world.remove(Kind::Pod, "default/train-amd-0");
    world.settle();
    assert_eq!((world.take_events(), world.tainted().len()), (vec!["web-amd-0".into(), "reboot-amd-0".into()], 0));
}

#[test]
fn a_contested_config_that_installs_drivers_has_its_finalizer() {
    let mut world =
        World::amd(&[Node::amd("amd-0"), Node::amd("amd-1")], json!({"selector": {"kubernetes.io/hostname": "amd-0"}}));
    world.edit_config("rival", json!({"selector": {GPU: "true"}, "driver": {}}));
    world.settle();
    world.assert_config_says("rival", &["ConflictingNodeSelector"]);
    assert_eq!(world.config("rival")["metadata"]["finalizers"], json!([FINALIZER]));
}

#[test]
fn helms_config_has_a_finalizer_only_while_it_has_a_driver() {
    let mut world = managed(1);
    let from_helm =
        json!({"labels": {"app.kubernetes.io/managed-by": "Helm"}, "annotations": {"meta.helm.sh/release-name": "r"}});
    world.patch(Kind::DeviceConfig, "gpu/instinct", json!({"metadata": from_helm}));
    for (is_protected, finalizers) in
        [(true, json!([FINALIZER, crate::model::keys::JOBS_FINALIZER])), (false, json!([]))]
    {
        world.protected = is_protected;
        world.configure(json!({"driver": {"enable": false}}));
        assert_eq!(world.config(CONFIG)["metadata"]["finalizers"], finalizers);
    }
}

#[test]
fn a_selector_that_is_narrowed_by_a_label_of_nfds_releases_the_other_nodes() {
    const MODEL: &str = "feature.node.kubernetes.io/amd-gpu-mi300x";
    let mut world = managed(2);
    world.relabel("amd-0", json!({MODEL: "true"}));
    world.configure(json!({"selector": {MODEL: "true"}}));
    world.relabel("amd-0", json!({MODEL: null}));
    assert_eq!(
        (world.take_events(), world.label("amd-1", OWNER)),
        (vec!["train-amd-1".into(), "operands-amd-1".into(), "driver-amd-1".into(), "operands-amd-1".into()], None)
    );
}

#[test]
fn the_dra_driver_stays_on_a_relabelled_node_until_its_jobs_have_gone() {
    let driver = json!({"version": "6.4.1", "upgradePolicy": {"rebootRequired": false}});
    let spec = json!({"driver": driver, "devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true}});
    let mut world = World::amd(&nodes(1), spec).with_workloads();
    world.relabel("amd-0", json!({"pool": "a"}));
    world.configure(json!({"selector": {"pool": "a"}}));
    world.protected = true;
    world.relabel("amd-0", json!({"pool": "b"}));
    assert!(world.operands_on("amd-0").contains(&"instinct-dra-driver"));
}

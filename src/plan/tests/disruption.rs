//! The rules that hold for every cause of a disruption.

use lab::{Node, PodState};
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::sandbox;
use super::world::{BAD, NEW, OLD, READY, World, fleet, merge};
use crate::model::keys::{self, upgrade};
use crate::model::{Key, Kind};
use crate::snapshot::View;

const STALLED: &str = r#""status":"True","type":"Stalled""#;
const NOTHING: [&str; 0] = [];

fn busy(nodes: usize) -> World {
    World::with_driver(&fleet(nodes), json!({})).with_workloads()
}

fn version(version: &str) -> Value {
    json!({"driver": {"version": version}})
}

/// Three nodes for virtual machines, of which the first two run one.
fn passthrough(changes: Value) -> World {
    let mut spec = sandbox::spec();
    merge(&mut spec, &json!({"sandboxWorkloads": {"defaultWorkload": "vm-passthrough"}}));
    merge(&mut spec, &changes);
    let mut world = World::new(&fleet(3), spec).settled();
    ["gpu-0", "gpu-1"].into_iter().for_each(|node| world.add_workload("train", node, 1));
    world
}

fn edit_vfio_manager(world: &mut World) {
    world.change(json!({"vfioManager": {"env": [{"name": "A", "value": "1"}]}}));
}

#[test]
fn an_operand_with_clients_restarts_behind_a_cordon_and_on_idle_nodes_first() {
    let mut world = passthrough(json!({}));
    edit_vfio_manager(&mut world);
    let [first, second, idle] = [0, 1, 2].map(|node| format!("nvidia-vfio-manager-gpu-{node}"));
    assert_eq!(world.gone, [&idle, "train-gpu-0", &first, "train-gpu-1", &second]);
    assert_eq!((world.ever_cordoned.len(), world.cordoned().len()), (3, 0));
    world.assert_says(&[READY]);
}

#[test]
fn a_disabled_operand_with_clients_leaves_idle_nodes_first_and_busy_ones_in_turn_and_returns_when_enabled() {
    let mut world = passthrough(json!({}));
    world.protected = true;
    world.change(json!({"vfioManager": {"enabled": false}}));
    assert_eq!((&world.gone, world.cordoned()), (&vec!["nvidia-vfio-manager-gpu-2".into()], vec!["gpu-0"]));
    world.change(json!({"vfioManager": {"enabled": true}}));
    assert!(world.operands_on("gpu-2").contains(&"nvidia-vfio-manager") && world.cordoned().is_empty());

    (world.protected, world.gone) = (false, Vec::new());
    world.change(json!({"vfioManager": {"enabled": false}}));
    let [first, second, idle] = [0, 1, 2].map(|node| format!("nvidia-vfio-manager-gpu-{node}"));
    assert_eq!(world.gone, [&idle, "train-gpu-0", &first, "train-gpu-1", &second]);
    assert!(world.all(Kind::Node).all(|node| !node.to_string().contains(keys::WITHOUT)));
    world.assert_says(&[READY]);
}

#[test]
fn idle_nodes_are_not_kept_waiting_by_any_number_of_busy_ones() {
    let off = json!({"enabled": false});
    let sandbox = json!({"enabled": true, "defaultWorkload": "vm-passthrough"});
    let spec = json!({"sandboxWorkloads": sandbox, "vfioManager": {"enabled": true}, "sandboxDevicePlugin": off, "ccManager": off});
    let mut world = World::new(&fleet(210), spec).settled();
    let mut nodes = world.names(Kind::Node);
    let idle = nodes.pop().unwrap();
    nodes.iter().for_each(|node| world.add_workload("train", node, 1));
    edit_vfio_manager(&mut world);
    assert_eq!(world.gone, [format!("nvidia-vfio-manager-{idle}")]);
}

#[test]
fn where_upgrades_are_manual_an_operand_waits_for_its_clients_and_a_new_toleration_restarts_nothing() {
    let mut world = passthrough(json!({"driver": {"upgradePolicy": {"autoUpgrade": false}}}));
    world.change(json!({"vfioManager": {"tolerations": [{"key": "a"}]}}));
    assert_eq!(world.gone, NOTHING);
    edit_vfio_manager(&mut world);
    assert_eq!((&world.gone, world.ever_cordoned.len()), (&vec!["nvidia-vfio-manager-gpu-2".into()], 1));
    world.assert_says(&[READY, "RunningJob", "pod default/train-gpu-0 to end"]);
}

#[test]
fn a_pause_holds_every_cause_and_so_does_a_limit_that_cannot_be_read() {
    for (disruption, words) in
        [(json!({"paused": true}), "disruption.paused"), (json!({"maxUnavailable": "few"}), "InvalidSetting")]
    {
        let mut world = passthrough(json!({"disruption": disruption}));
        edit_vfio_manager(&mut world);
        let mut drivers = busy(2);
        drivers.change(json!({"disruption": disruption, "driver": {"version": NEW}}));
        for world in [world, drivers] {
            assert_eq!((world.gone.len(), world.ever_cordoned.len()), (0, 0));
            world.assert_says(&[words]);
        }
    }
}

#[test]
fn the_fleets_budget_counts_both_vendors_and_nodes_with_a_driver_of_their_own() {
    let own = Node::gpu("own").label(keys::deploy::DRIVER, keys::deploy::PRE_INSTALLED);
    let mut world = World::with_driver(&[Node::gpu("gpu-0"), Node::amd("amd-0"), own], json!({}));
    world.edit_config(CONFIG, json!({"selector": {keys::amd::GPU: "true"}, "driver": {"enable": true, "image": "r.example/kmod", "version": OLD, "upgradePolicy": {}}}));
    world.change(json!({"disruption": {"maxUnavailable": 1}}));
    world.patch(Kind::Node, "own", json!({"spec": {"unschedulable": true}}));
    world = world.with_workloads();
    world.protected = true;
    world.edit_config(CONFIG, version(NEW));
    world.change(version(NEW));
    assert_eq!((world.cordoned(), world.tainted().len()), (vec!["own"], 0));
    world.assert_says(&["disruption.maxUnavailable allows 1"]);
    world.patch(Kind::Node, "own", json!({"spec": {"unschedulable": null}}));
    world.settle();
    assert_eq!(world.cordoned().len() + world.tainted().len(), 1);
}

#[test]
fn a_first_mig_profile_waits_for_the_nodes_jobs() {
    let nodes = ["busy", "idle"].map(|name| Node::gpu(name).label(keys::MIG_CAPABLE, "true"));
    let spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}, "migManager": {"config": {"default": ""}}});
    let mut world = World::new(&nodes, spec).settled();
    world.add_workload("train", "busy", 1);
    world.protected = true;
    world.change(json!({"migManager": {"config": {"pools": [{"profile": "all-1g.10gb"}]}}}));
    assert_eq!(["busy", "idle"].map(|node| world.label(node, keys::MIG_CONFIG)), [None, Some("all-1g.10gb")]);
    world.protected = false;
    world.run_until(|world| world.cordoned().is_empty());
    assert_eq!(world.label("busy", keys::MIG_STATE), Some("success"));
}

#[test]
fn a_halt_outlives_its_node_and_the_operator_and_ends_with_another_driver() {
    let mut world = busy(3);
    world.change(version(BAD));
    world.remove(Kind::Node, "gpu-0");
    world.restart();
    world.settle();
    assert_eq!(world.ever_cordoned.len(), 1);
    world.assert_says(&[STALLED, "has been deleted since"]);
    world.change(version(NEW));
    world.assert_says(&[READY]);
    assert_eq!(world.get(Kind::ClusterPolicy, "policy")["metadata"]["annotations"][keys::FAILURES], Value::Null);
}

#[test]
fn a_node_that_failed_verification_opens_only_by_passing_or_on_a_persons_word() {
    let mut world = busy(2);
    world.stuck.insert("nvidia-operator-validator".into());
    world.change(version(NEW));
    world.pass_time(600);
    world.relabel("gpu-0", json!({upgrade::STATE: "upgrade-required"}));
    world.change(json!({"driver": {"upgradePolicy": {"autoUpgrade": false}}}));
    world.pass_time(600);
    assert_eq!((world.cordoned(), world.ever_cordoned.len()), (vec!["gpu-0"], 1));
    world.relabel("gpu-0", json!({upgrade::STATE: "upgrade-done"}));
    assert_eq!(world.cordoned(), NOTHING);
}

#[test]
fn a_driver_that_crashes_after_it_has_passed_halts_the_rollout() {
    let mut world = busy(3);
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": version(NEW)}));
    world.run_until(|world| world.ever_cordoned.len() == 2);
    let uid = world.driver_pod("gpu-0").unwrap()["metadata"]["uid"].as_str().unwrap().to_owned();
    world.forced.insert(uid, PodState::Waiting("CrashLoopBackOff"));
    world.settle();
    assert_eq!(world.ever_cordoned.len(), 2);
    world.assert_says(&[STALLED, "keeps crashing"]);
}

#[test]
fn a_pull_may_fail_for_ten_minutes_and_a_driver_may_take_an_hour_to_start() {
    for (state, seconds) in [(PodState::Waiting("ImagePullBackOff"), 600), (PodState::Initialising, 3600)] {
        let mut world = busy(1);
        world.patch(Kind::ClusterPolicy, "policy", json!({"spec": version(NEW)}));
        let is_new = |pod: &&Value| lab::host::is_driver(pod) && pod.to_string().contains(NEW);
        world.run_until(|world| world.all(Kind::Pod).any(|pod| is_new(&pod)));
        let uid = world.all(Kind::Pod).find(is_new).unwrap()["metadata"]["uid"].as_str().unwrap().to_owned();
        world.forced.insert(uid, state);
        world.settle();
        world.pass_time(seconds - 1);
        assert_eq!(world.states(), ["pod-restart-required"]);
        world.pass_time(1);
        world.assert_says(&[STALLED, "the driver pod"]);
    }
}

#[test]
fn a_dead_node_that_fills_the_budget_stalls_the_rollout_and_is_named() {
    let mut world = busy(2);
    world.patch(Kind::Node, "gpu-1", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    world.change(version(NEW));
    world.pass_time(3600);
    world.assert_says(&[STALLED, "UpgradeBlocked", "the node to be ready"]);
}

#[test]
fn jobs_are_waited_for_without_a_limit_but_not_on_a_dead_node() {
    let mut world = busy(1);
    world.change(
        json!({"driver": {"version": NEW, "upgradePolicy": {"waitForCompletion": {"podSelector": "app=train"}}}}),
    );
    world.pass_time(86_400);
    assert_eq!(world.states(), ["wait-for-jobs-required"]);
    world.patch(Kind::Node, "gpu-0", json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}));
    world.settle();
    world.pass_time(3600);
    world.assert_says(&[STALLED, "the node to be ready"]);
}

#[test]
fn a_timeout_whose_stored_start_is_in_the_future_starts_afresh() {
    let mut world = busy(1);
    (world.protected, world.now) = (true, world.now + 86_400);
    world.change(version(NEW));
    world.pass_time(-86_400);
    world.pass_time(300);
    assert_eq!(world.states(), ["upgrade-failed"]);
}

#[test]
fn a_pool_that_is_applied_again_keeps_its_drivers_and_an_impossible_selector_is_refused() {
    let mut world = World::with_driver(&fleet(2), json!({"useNvidiaDriverCRD": true}));
    let pool = json!({"spec": {"version": OLD, "nodeSelector": {keys::GPU_PRESENT: "true"}}});
    world.put(Kind::NvidiaDriver, "gold", pool.clone());
    world = world.settled().with_workloads();
    world.gone.clear();
    world.remove(Kind::NvidiaDriver, "gold");
    world.put(Kind::NvidiaDriver, "gold", pool);
    world.settle();
    world.assert_status(Kind::NvidiaDriver, "gold", &[READY]);
    world.patch(Kind::NvidiaDriver, "gold", json!({"spec": {"nodeSelector": {"tier": "gold "}}}));
    world.settle();
    world.assert_status(Kind::NvidiaDriver, "gold", &["InvalidSetting", "spec.nodeSelector"]);
    assert_eq!(world.gone, NOTHING);
}

/// The first release (format version 1) stored the state, the cordon's mark and nothing else.
#[test]
fn an_upgrade_that_the_first_release_began_is_finished_from_any_state() {
    for state in [
        "cordon-required",
        "wait-for-jobs-required",
        "pod-deletion-required",
        "drain-required",
        "pod-restart-required",
        "validation-required",
        "upgrade-failed",
    ] {
        let mut world = busy(1);
        let metadata =
            json!({"labels": {upgrade::STATE: state}, "annotations": {keys::earlier::NVIDIA.own_fence: "true"}});
        world.patch(Kind::Node, "gpu-0", json!({"metadata": metadata, "spec": {"unschedulable": true}}));
        world.change(version(NEW));
        assert_eq!((world.drivers(), world.cordoned().len()), (vec!["600.10.01-ubuntu22.04"], 0), "{state}");
    }
}

#[test]
fn an_amd_node_whose_driver_does_not_swap_reboots_after_an_hour() {
    let policy = json!({"rebootRequired": true});
    let mut world = World::amd(&[Node::amd("amd-0")], json!({"driver": {"version": OLD, "upgradePolicy": policy}}));
    world.edit_config(CONFIG, version(BAD));
    world.settle();
    assert!(!world.gone.contains(&"reboot-amd-0".into()));
    world.pass_time(3600);
    assert!(world.gone.contains(&"reboot-amd-0".into()), "{:?}", world.gone);
}

#[test]
fn an_operand_that_the_first_release_rolled_keeps_its_pods() {
    let mut world = passthrough(json!({}));
    let as_it_was = json!({
        "metadata": {"annotations": {keys::FIRST_TEMPLATE: null, keys::APPLIED: "earlier"}},
        "spec": {"updateStrategy": {"type": "RollingUpdate"}},
    });
    world.patch(Kind::DaemonSet, "nvidia-vfio-manager", as_it_was);
    world.restart();
    world.settle();
    assert_eq!(world.get(Kind::DaemonSet, "nvidia-vfio-manager")["spec"]["updateStrategy"]["type"], "OnDelete");
    assert_eq!((world.gone.len(), world.ever_cordoned.len()), (0, 0));
}

#[test]
fn a_pod_that_its_budget_may_hold_is_evicted_first() {
    let mut world = busy(1);
    world.add_workload("kept", "gpu-0", 1);
    world.patch(Kind::Pod, "default/kept-gpu-0", json!({"metadata": {"labels": {"keep": "true"}}}));
    let budget = json!({"metadata": {"namespace": "default"}, "spec": {"selector": {"matchLabels": {"keep": "true"}}}});
    world.snapshot.budgets.put(View::row(serde_json::from_value(budget).unwrap()));
    world.refused.insert(Key::new(Kind::Pod, "default/kept-gpu-0"));
    world.change(version(NEW));
    assert_eq!(world.gone, NOTHING);
    world.assert_says(&["default/kept-gpu-0"]);
}

#[test]
fn amds_operands_stay_while_nfd_restarts() {
    let mut world = World::amd(&[Node::amd("amd-0")], json!({}));
    world.relabel("amd-0", json!({keys::amd::GPU: null, keys::NFD_OS: null}));
    assert_eq!((world.gone.len(), world.operands_on("amd-0").is_empty()), (0, false));
}

#[test]
fn an_amd_node_is_not_kept_tainted_for_a_dra_plugin_that_the_taint_keeps_off() {
    let spec = json!({
        "driver": {"version": OLD, "upgradePolicy": {"rebootRequired": false}},
        "devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true},
    });
    let mut world = World::amd(&[Node::amd("amd-0")], spec);
    world.configure(version(NEW));
    world.assert_config_says(CONFIG, &[READY]);
}

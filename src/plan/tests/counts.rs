//! The lasting count of a machine's GPUs.

use serde_json::json;

use super::either_vendor::{HOUR, Pool};
use super::health::{FAULT, watched};
use super::machines::modelled;
use super::world::{HALF, NEW, OLD, World, fleet, text};
use crate::model::Kind;
use crate::model::keys;
use crate::plan::{Purpose, plan_for};
use crate::snapshot::Vendor::{Amd, Nvidia};

#[test]
fn a_gpu_that_goes_in_a_reboot_is_missed_until_another_machine_takes_the_name() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit_node(0, json!({"status": {"nodeInfo": {"systemUUID": "first"}}}));
        pool.pass_time(HOUR);
        let name = pool.name(0);
        pool.reboot(&name);
        pool.leave_gpus(0, 7);
        pool.restart();
        pool.pass_time(HOUR);
        pool.assert_mentions(&["it offers 7 of 8"]);
        pool.edit_node(0, json!({"status": {"nodeInfo": {"systemUUID": "second"}}}));
        pool.pass_time(HOUR);
        pool.assert_is_well();
        pool.leave_gpus(0, 6);
        pool.assert_mentions(&["it offers 6 of 7"]);
        pool.say(0, "release");
        pool.assert_is_well();
        pool.leave_gpus(0, 5);
        pool.assert_mentions(&["it offers 5 of 6"]);
    }
}

#[test]
fn sharing_is_no_fault_in_whatever_order_it_shows_and_hides_none() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    let config = "version: v1\nsharing: {timeSlicing: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}";
    pool.put(Kind::ConfigMap, "sharing", json!({"data": {"four": config, "one": "version: v1"}}));
    let choose = |pool: &mut Pool, entry: &str| {
        pool.edit(json!({"devicePlugin": {"config": {"name": "sharing", "default": entry}}}))
    };
    for (entry, devices, evidence) in [
        ("four", 8, ""),
        ("four", 32, ""),
        ("four", 16, "it offers 16 of 32"),
        ("four", 32, ""),
        ("one", 32, ""),
        ("one", 8, ""),
        ("one", 7, "it offers 7 of 8"),
        ("four", 28, "it offers 28 of 32"),
        ("one", 8, ""),
        ("one", 6, "it offers 6 of 8"),
        ("four", 24, "it offers 24 of 32"),
        ("four", 32, ""),
    ] {
        choose(&mut pool, entry);
        pool.leave_gpus(0, devices);
        pool.pass_time(HOUR);
        let found = pool.status().sick_nodes.first().map(|node| node.evidence.replace(" nvidia.com/gpu", ""));
        assert_eq!(found.unwrap_or_default(), evidence, "{entry} {devices}");
    }
}

#[test]
fn feature_discovery_tells_a_loss_from_sharing_that_we_have_not_set_up() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    pool.label_node(0, keys::GPU_REPLICAS, Some("4"));
    for (gpus, sick) in [(6, "Reported0"), (8, "")] {
        pool.label_node(0, keys::GPU_COUNT, Some(&gpus.to_string()));
        pool.leave_gpus(0, gpus * 4);
        assert_eq!(pool.sick(), sick);
    }
}

#[test]
fn a_mig_layout_has_a_count_of_its_own_and_the_gpus_are_remembered_through_it() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    for (profile, devices, sick) in [
        ("all-1g.10gb", 56, ""),
        ("all-1g.10gb", 49, "Reported0"),
        ("all-balanced", 32, ""),
        ("all-disabled", 7, "Reported0"),
        ("all-disabled", 8, ""),
    ] {
        pool.edit_node(0, json!({"metadata": {"labels": {keys::MIG_CONFIG: profile}}}));
        pool.leave_gpus(0, devices);
        pool.pass_time(HOUR);
        assert_eq!(pool.sick(), sick, "{profile} {devices}");
    }
}

#[test]
fn a_gpu_that_is_lost_while_the_node_is_partitioned_is_missed_once_the_gpus_are_whole() {
    for mut pool in watched(json!({})) {
        let [divided, whole] = match pool.vendor {
            Nvidia => ["all-1g.10gb", "all-disabled"].map(|profile| json!({keys::MIG_CONFIG: profile})),
            Amd => ["cpx", "spx"]
                .map(|mode| json!({"dcm.amd.com/gpu-config-profile": mode, "amd.com/compute-memory-partition": mode})),
        };
        pool.offer(0, 8, 8);
        pool.edit_node(0, json!({"metadata": {"labels": divided}}));
        pool.pass_time(HOUR);
        pool.edit_node(0, json!({"metadata": {"labels": whole}}));
        pool.offer(0, 7, 7);
        assert_eq!(pool.sick(), "", "the kubelet may not have heard the new plugin yet");
        pool.pass_time(60);
        pool.assert_mentions(&["it offers 7 of 8"]);
    }
}

#[test]
fn a_node_that_moves_to_another_device_config_keeps_its_count_of_gpus() {
    let [_, mut pool] = modelled(json!({"action": "Quarantine"}), json!({}));
    pool.edit(json!({"selector": {"rack": "a"}}));
    let mut spec = pool.config(super::controllers::CONFIG)["spec"].clone();
    spec["selector"]["rack"] = json!("c");
    pool.put(Kind::DeviceConfig, "gpu/other", json!({"spec": spec}));
    pool.offer(0, 8, 8);
    pool.leave_gpus(0, 7);
    pool.label_node(0, "rack", Some("c"));
    (0..3).for_each(|_| pool.pass_time(HOUR));
    assert_eq!(pool.label("amd-0", keys::amd::OWNER), Some("other"));
    assert!(text(&pool.get(Kind::Node, "amd-0")["metadata"]["annotations"][keys::amd::GPUS]).contains(r#""gpus":8"#));
}

#[test]
fn a_driver_that_finds_half_the_gpus_is_not_hidden_by_a_layout_in_the_same_turn_or_just_before() {
    for is_same_turn in [true, false] {
        let driver = json!({"version": OLD, "upgradePolicy": {"autoUpgrade": true, "maxParallelUpgrades": 1}});
        let mut world = World::new(&fleet(2), json!({"driver": driver, "migManager": {"config": {}}}));
        world.gpus = world.names(Kind::Node).into_iter().map(|node| (node, 8)).collect();
        world.settle();
        let pools = json!({"nodePools": [{"name": "all", "migProfile": "all-1g.10gb"}]});
        world.patch(Kind::ClusterPolicy, "policy", json!({"spec": pools}));
        if !is_same_turn {
            world.settle();
        }
        world.change(json!({"driver": {"version": HALF}}));
        world.pass_time(HOUR);
        let halved = world.drivers().iter().filter(|tag| tag.starts_with(HALF)).count();
        assert_eq!((halved, world.cordoned().len()), (1, 1), "{is_same_turn}");

        world.change(json!({"driver": {"version": NEW}}));
        world.assert_says(&["\"state\":\"ready\""]);
        assert_eq!(["gpu-0", "gpu-1"].map(|node| world.label(node, keys::MIG_CONFIG)), [Some("all-1g.10gb"); 2]);
    }
}

#[test]
fn a_node_that_comes_with_fewer_gpus_than_its_like_is_named_and_left_alone_until_it_is_released() {
    for mut pool in modelled(json!({"action": "Quarantine"}), json!({})) {
        for (number, gpus) in [(5, 7), (6, 4)] {
            let node = pool.name(number);
            pool.gpus.insert(node, gpus);
            pool.join(number);
        }
        (0..7).for_each(|number| pool.label_node(number, "node.kubernetes.io/instance-type", Some("large")));
        pool.pass_time(HOUR);
        let named = |pool: &Pool| Vec::from_iter(pool.status().unchecked_nodes.into_iter().map(|node| node.name));
        assert_eq!((named(&pool), pool.verdict()), (vec![pool.name(5)], "ready".into()));

        pool.leave_gpus(0, 7);
        for number in [0, 5] {
            pool.edit_node(number, json!({"metadata": {"annotations": {keys::health::WORD: "release"}}}));
        }
        pool.pass_time(HOUR);
        assert_eq!((named(&pool), pool.verdict()), (vec![], "ready".into()));
    }
}

#[test]
fn a_node_that_waits_to_change_its_workload_is_counted_as_before() {
    let mut spec = super::sandbox::spec();
    spec["health"] = json!({"action": "Repair"});
    let mut world = World::new(&fleet(1), spec);
    world.gpus.insert("gpu-0".into(), 8);
    world.settle();
    world.add_workload("train", "gpu-0", 1);
    world.protect("train-gpu-0");
    world.gpus.insert("gpu-0".into(), 7);
    world.settle();
    world.relabel("gpu-0", json!({keys::WORKLOAD: "vm-passthrough"}));
    world.remove(Kind::Pod, "default/train-gpu-0");
    (0..3).for_each(|_| world.pass_time(HOUR));
    assert_eq!(world.status_of(Kind::ClusterPolicy, "policy").sick_nodes.len(), 1);
}

#[test]
fn releasing_a_node_that_is_down_does_not_make_its_next_offer_its_count() {
    for mut pool in modelled(json!({}), json!({})) {
        let (node, ready) = (pool.name(0), |status: &str| json!({"type": "Ready", "status": status}));
        pool.leave_gpus(0, 7);
        pool.set_condition(&node, ready("Unknown"));
        pool.say(0, "release");
        pool.leave_gpus(0, 1);
        pool.set_condition(&node, ready("True"));
        pool.pass_time(HOUR);
        pool.assert_mentions(&["it offers 1 of 8"]);
    }
}

#[test]
fn a_command_names_a_node_that_has_failed_with_too_few_gpus() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.roll_out(HALF);
        pool.await_failure();
        let plan = plan_for(Purpose::Explain, &pool.snapshot, &pool.settings, pool.now);
        let doubts: Vec<_> = plan.verdicts.iter().flat_map(|(_, status)| &status.unchecked_nodes).collect();
        assert!(doubts.len() == 1 && doubts[0].why.starts_with("it offers 4 of 8"), "{doubts:?}");
    }
}

#[test]
fn releasing_a_node_that_has_lost_a_gpu_in_its_upgrade_lets_the_rollout_go_on() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| world.gone.iter().any(|pod| pod.starts_with("driver")));
        pool.leave_gpus(0, 7);
        pool.await_failure();
        pool.assert_is("noooo", "0", "UpgradeFailed");
        pool.say(0, "release");
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_partitioned_node_that_boots_with_whole_gpus_has_time_to_divide_them_again() {
    for mut pool in watched(json!({"action": "Repair"})) {
        let label = if pool.vendor == Amd { "dcm.amd.com/gpu-config-profile" } else { keys::MIG_CONFIG };
        (0..2).for_each(|number| {
            pool.edit_node(number, json!({"metadata": {"labels": {label: "all-1g.10gb"}}}));
            pool.offer(number, 56, 56);
        });
        pool.pass_time(HOUR);
        pool.offer(0, 8, 8);
        pool.pass_time(599);
        assert_eq!((pool.sick(), pool.gone.len()), (String::new(), 0));
        pool.offer(0, 56, 56);
        pool.pass_time(HOUR);
        pool.offer(1, 49, 49);
        assert_eq!(pool.lost("train"), "1", "a lost GPU has no such time");
    }
}

#[test]
fn a_release_outlasts_a_detectors_restart_and_covers_the_gpu_that_the_exporter_accuses() {
    for mut pool in watched(json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "1m"}]})) {
        for (status, seconds) in [("True", 60), ("False", 59), ("True", HOUR)] {
            pool.detect(0, status);
            pool.pass_time(seconds);
            if seconds == 60 {
                pool.say(0, "release");
            }
        }
        pool.assert_is_well();
        for status in ["False", "True"] {
            pool.detect(0, status);
            pool.pass_time(60);
        }
        assert_eq!(pool.sick(), "Quarantined0");
    }
    let [_, mut pool] = watched(json!({"action": "Quarantine"}));
    pool.edit(json!({"metricsExporter": {"enable": true}}));
    pool.relabel("amd-0", json!({"metricsexporter.amd.com.gpu.3.state": "unhealthy"}));
    pool.say(0, "release");
    [7, 8, 7].into_iter().for_each(|usable| pool.offer(0, usable, 8));
    pool.assert_is_well();
    pool.offer(0, 6, 8);
    assert_eq!(pool.sick(), "Quarantined0");
}

//! The count of a machine's GPUs, its verdict, and where rollouts, repairs and other tools meet on one node.

use lab::{Node, PodState};
use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool};
use super::health::{FAULT, watched};
use super::world::{BAD, BLIND, HALF, NAMESPACE, NEW, OLD, World, fleet, text};
use crate::model::Kind;
use crate::model::keys::{self, upgrade};
use crate::snapshot::Vendor::{Amd, Nvidia};

/// Five busy nodes whose plugins offer what their machines have.
pub fn modelled(health: Value, policy: Value) -> [Pool; 2] {
    watched(health).map(|mut pool| {
        pool.gpus = pool.names(Kind::Node).into_iter().map(|node| (node, 8)).collect();
        pool.set_policy(policy.clone());
        pool
    })
}

impl Pool {
    pub fn leave_gpus(&mut self, number: usize, gpus: u8) {
        let name = self.name(number);
        self.gpus.insert(name, gpus);
        self.settle();
    }

    fn edit_node(&mut self, number: usize, patch: Value) {
        let name = self.name(number);
        self.patch(Kind::Node, &name, patch);
        self.settle();
    }

    fn crash_driver(&mut self, number: usize) {
        let name = self.name(number);
        self.stuck.insert(format!("driver-{name}"));
        self.settle();
    }
}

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
    ] {
        choose(&mut pool, entry);
        pool.leave_gpus(0, devices);
        pool.pass_time(HOUR);
        let found = pool.status().sick_nodes.first().map(|node| node.evidence.replace(" nvidia.com/gpu", ""));
        assert_eq!(found.unwrap_or_default(), evidence, "{entry} {devices}");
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
fn a_driver_that_finds_half_the_gpus_fails_on_one_node_and_is_rolled_back() {
    for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
        pool.roll_out(HALF);
        pool.assert_mentions(&["it offers 4 of 8"]);
        pool.pass_time(HOUR);
        pool.assert_is("ooooo", "", "RolledBack");
        assert_eq!(pool.lost("train"), "0");
    }
}

#[test]
fn a_sick_node_is_no_canary_and_passes_if_it_is_no_worse() {
    for mut pool in modelled(json!({}), json!({"canary": {"soak": "1h"}})) {
        pool.end_job(0);
        pool.leave_gpus(0, 7);
        pool.roll_out(NEW);
        assert_eq!(pool.versions(), "onooo");
        pool.pass_time(HOUR);
        assert_eq!((pool.versions(), pool.fenced(), pool.sick()), ("nnnnn".into(), String::new(), "Reported0".into()));
        assert_eq!(pool.status().rollouts, []);
    }
}

#[test]
fn a_canary_that_falls_sick_holds_the_others_also_after_its_soak_which_stays_finished() {
    for mut pool in modelled(json!({}), json!({"canary": {"soak": "1h", "approval": "Manual"}})) {
        pool.roll_out(NEW);
        pool.leave_gpus(0, 2);
        pool.pass_time(2 * HOUR);
        pool.assert_mentions(&["the canary, which has the new driver, to work"]);
        pool.leave_gpus(0, 8);
        pool.pass_time(HOUR);
        pool.assert_is("noooo", "", "ready Approval");
        assert_eq!(pool.get(Kind::Node, &pool.name(0))["metadata"]["annotations"][keys::AUTOSCALER_MARKS[0]], "true");
        pool.leave_gpus(0, 2);
        pool.approve();
        assert_eq!(pool.versions(), "noooo");
        pool.leave_gpus(0, 8);
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_soak_is_not_repeated_for_a_canary_that_is_deleted_before_the_approval() {
    for mut pool in modelled(json!({}), json!({"canary": {"soak": "1h", "approval": "Manual"}})) {
        pool.roll_out(NEW);
        pool.pass_time(HOUR);
        let canary = pool.name(0);
        pool.remove(Kind::Node, &canary);
        pool.pass_time(HOUR);
        pool.assert_is("oooo", "", "ready Approval");
    }
}

#[test]
fn a_node_that_was_broken_before_neither_condemns_a_driver_nor_halts_it() {
    for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
        pool.end_job(4);
        pool.crash_driver(4);
        pool.roll_out(NEW);
        (0..2).for_each(|_| pool.await_failure());
        assert_eq!((&pool.versions()[..4], pool.fenced().as_str()), ("nnnn", ""));
        assert_eq!(pool.status().rollouts, []);
    }
}

#[test]
fn a_repair_does_not_lift_the_halt_of_a_crashing_driver() {
    let [mut pool, _] = modelled(json!({"action": "Repair"}), json!({"maxParallelUpgrades": 2}));
    (1..5).for_each(|number| pool.protect_job(number));
    pool.roll_out(NEW);
    pool.crash_driver(0);
    pool.end_job(1);
    pool.detect(0, "True");
    assert_eq!((pool.lost("reboot"), pool.versions()), ("0".into(), "noooo".into()));
    pool.assert_mentions(&["Halted"]);
}

#[test]
fn the_budget_counts_every_node_that_takes_no_jobs() {
    let taint = |key: &str| json!({"spec": {"taints": [{"key": key, "effect": "NoSchedule"}]}});
    let by_kured = json!({"metadata": {"annotations": {keys::KURED_REBOOTING: "now"}}});
    for mark in [taint("karpenter.sh/disrupted"), taint("ToBeDeletedByClusterAutoscaler"), by_kured, Value::Null] {
        for mut pool in modelled(json!({"action": "Quarantine"}), json!({})) {
            pool.edit(json!({"disruption": {"maxUnavailable": 1}}));
            if mark.is_null() {
                pool.detect(4, "True")
            } else {
                pool.edit_node(4, mark.clone())
            }
            pool.roll_out(NEW);
            assert_eq!(&pool.versions()[..4], "oooo", "{mark}");
        }
    }
}

#[test]
fn a_repair_waits_for_no_other_repair_no_slot_and_no_valid_policy_and_is_not_called_an_upgrade() {
    let policy = json!({"canary": {"soak": "soon"}});
    for mut pool in modelled(json!({"action": "Repair", "maxUnhealthy": 2}), policy) {
        pool.edit(json!({"disruption": {"maxUnavailable": 1}}));
        pool.detect(0, "True");
        pool.detect(1, "True");
        assert_eq!(pool.lost("reboot"), "01");
        pool.set_policy(json!({"canary": null}));
        let upgrade = pool.status().upgrade.unwrap();
        assert_eq!((upgrade.in_progress, upgrade.waiting, pool.status().pending), (0, 0, vec![]));
    }
}

#[test]
fn a_repair_names_the_protected_job_that_it_waits_for_and_gives_it_the_whole_grace() {
    for mut pool in modelled(json!({"action": "Repair", "protectedJobGrace": "1h"}), json!({})) {
        pool.edit(json!({"disruption": {"protectedJobs": {"timeout": "72h"}}}));
        pool.protect_job(0);
        pool.roll_out(NEW);
        pool.pass_time(2 * HOUR);
        pool.detect(0, "True");
        assert!(pool.status().sick_nodes[0].next.contains(&pool.job(0)) && !pool.lost("train").contains('0'));
        pool.pass_time(HOUR);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn repairs_on_request_take_their_slots_and_close_no_node_before_its_turn() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({})) {
        pool.stuck.insert("reboot".into());
        (0..3).for_each(|number| pool.say(number, "repair"));
        assert_eq!((pool.lost("train"), pool.fenced().trim_matches('0')), ("0".into(), ""));
    }
}

#[test]
fn a_node_with_both_vendors_gpus_is_repaired_once_and_upgraded_by_one_vendor_at_a_time() {
    let node = Node::gpu("gpu-0").label(keys::amd::GPU, "true");
    let health = json!({"action": "Repair", "conditions": [{"type": FAULT}]});
    let mut pool = Pool { vendor: Nvidia, world: World::with_driver(&[node], json!({"version": OLD})) };
    let driver = json!({"version": OLD, "upgradePolicy": {"rebootRequired": false}});
    pool.configure(json!({"selector": {keys::amd::GPU: "true"}, "driver": driver, "health": health}));
    pool.edit(json!({"health": health}));
    pool.detect(0, "True");
    pool.detect(0, "False");
    assert_eq!((pool.lost("reboot"), pool.fences()), ("0".into(), vec![]));
    pool.write_spec(json!({"driver": {"version": NEW}}));
    pool.configure(json!({"driver": {"version": NEW}}));
    pool.assert_is("n", "", "ready");
    let mut pool = Pool { vendor: Amd, world: pool.world };
    pool.assert_is("n", "", "ready");

    pool.configure(json!({"devicePlugin": {}}));
    for gpus in ["8", "7"] {
        let offer = json!({"amd.com/gpu": gpus});
        pool.patch(Kind::Node, "gpu-0", json!({"status": {"allocatable": offer, "capacity": offer}}));
        pool.settle();
    }
    pool.assert_mentions(&["GPUUnhealthy", "it offers 7 of 8 amd.com/gpu"]);
}

#[test]
fn a_fence_that_is_lifted_comes_back_until_the_node_passes() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.roll_out(BAD);
        for _ in 0..2 {
            pool.edit_node(0, json!({"spec": {"unschedulable": null, "taints": null}}));
            assert_eq!(pool.fenced(), "0");
            pool.await_failure();
        }
        pool.roll_out(OLD);
        pool.assert_is("ooooo", "", "ready");
    }
}

#[test]
fn a_record_that_cannot_be_read_holds_its_node_and_its_slot_until_it_is_removed() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit(json!({"disruption": {"maxUnavailable": 1}}));
        pool.protected = true;
        pool.roll_out(NEW);
        pool.edit_node(0, json!({"metadata": {"annotations": {keys::DISRUPTION: "{"}}}));
        pool.protected = false;
        pool.settle();
        pool.assert_is("ooooo", "0", "UpgradeBlocked");
        pool.edit_node(0, json!({"metadata": {"annotations": {keys::DISRUPTION: null}}}));
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn replacing_a_resource_neither_forgets_a_rollback_or_a_pause_nor_revives_one() {
    for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
        let (kind, name) = pool.resource();
        let replace = |pool: &mut Pool, annotations: &Value| {
            let mut resource = pool.get(kind, &name).clone();
            resource["metadata"]["annotations"] = annotations.clone();
            pool.put(kind, &name, resource);
            pool.settle();
        };
        pool.stuck.insert(format!("version-{NEW}"));
        pool.roll_out(NEW);
        pool.await_failure();
        let condemned = pool.get(kind, &name)["metadata"]["annotations"].clone();
        replace(&mut pool, &json!({}));
        pool.assert_is("ooooo", "", "RolledBack");
        assert_eq!(pool.lost("train"), "0");

        pool.stuck.clear();
        pool.annotate(keys::PAUSED, Some("true"));
        pool.annotate(keys::RETRIED, Some("1"));
        replace(&mut pool, &json!({}));
        pool.assert_is("ooooo", "", "ready Paused");
        pool.annotate(keys::PAUSED, None);
        replace(&mut pool, &condemned);
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_new_mirror_has_the_canary_and_the_rollback() {
    let [mut pool, _] = modelled(json!({}), json!({"canary": {"approval": "Manual"}, "autoRollback": true}));
    pool.edit(json!({"registry": {"mirror": "mirror.example"}}));
    assert_eq!((pool.lost("train"), pool.verdict()), ("0".into(), "ready Approval".into()));
    pool.stuck.insert("version-broken.example/nvidia/driver".into());
    pool.edit(json!({"registry": {"mirror": "broken.example"}}));
    pool.assert_is("ooooo", "", "RolledBack");
    assert_eq!(pool.lost("train"), "0");
    assert!(text(&pool.driver_pod("gpu-0").unwrap()["spec"]["containers"][0]["image"]).starts_with("nvcr.io"));
}

#[test]
fn taking_a_version_back_after_a_config_map_has_got_a_key_drains_no_node() {
    let mut world = World::new(&fleet(2), json!({}));
    world.put(Kind::ConfigMap, "certs", json!({"data": {"old.crt": "x"}}));
    let policy = json!({"autoUpgrade": true, "maxUnavailable": 0});
    world.change(json!({"driver": {"version": OLD, "certConfig": {"name": "certs"}, "upgradePolicy": policy}}));
    world.patch(Kind::ConfigMap, "certs", json!({"data": {"new.crt": "x"}}));
    world.change(json!({"driver": {"version": NEW}}));
    world.change(json!({"driver": {"version": OLD, "upgradePolicy": {"maxUnavailable": 1}}}));
    assert_eq!((world.ever_cordoned.len(), world.states()), (0, vec!["upgrade-done"; 2]));
}

#[test]
fn a_driver_pod_that_is_deleted_before_the_approval_comes_back_with_the_proven_driver() {
    for is_forced in [false, true] {
        let [mut pool, _] = modelled(json!({}), json!({"canary": {"approval": "Manual"}}));
        pool.roll_out(NEW);
        pool.end_job(3);
        let pod = format!("{NAMESPACE}/nvidia-driver-daemonset-gpu-3");
        if is_forced {
            pool.remove(Kind::Pod, &pod);
            pool.run_daemon_sets();
            pool.force(&pod, PodState::Initialising);
        } else {
            pool.terminate(&pod);
        }
        pool.settle();
        pool.assert_is("noooo", "", "ready Approval");
        pool.approve();
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_plugin_that_offers_no_gpu_reaches_one_node() {
    for (health, brings_driver) in [(json!({}), false), (json!({"action": "Repair", "maxUnhealthy": 5}), true)] {
        for mut pool in modelled(health, json!({})) {
            let spec = plugin(&pool, BLIND);
            pool.write_spec(spec);
            if brings_driver {
                pool.roll_out(NEW);
            }
            for _ in 0..2 {
                pool.pass_time(HOUR);
                assert_eq!((pods_with(&pool, BLIND), pool.verdict()), (1, "UpdateWithheld".into()), "{:?}", pool.gone);
            }
            assert!(
                pool.lost("train").len() <= usize::from(brings_driver) && pool.lost("reboot").is_empty(),
                "{:?}",
                pool.gone
            );
            pool.edit(plugin(&pool, "v8.8.8"));
            assert_eq!(pods_with(&pool, "v8.8.8"), 5);
            pool.assert_is_well();
        }
    }
}

#[test]
fn a_bad_plugin_costs_no_job_when_it_comes_through_a_pool_or_is_taken_back() {
    let in_pool = json!({"nodePools": [{"name": "all", "nodeSelector": {}, "devicePlugin": {"version": BLIND}}]});
    let changes = [
        (in_pool, json!({"nodePools": null})),
        (json!({"devicePlugin": {"version": BLIND}}), json!({"devicePlugin": {"version": null}})),
    ];
    for (change, way_back) in changes {
        let [mut pool, _] = modelled(json!({"action": "Repair", "maxUnhealthy": 5}), json!({}));
        pool.edit(change);
        (0..3).for_each(|_| pool.pass_time(300));
        assert_eq!((pool.sick(), pool.verdict()), ("Quarantined0".into(), "UpdateWithheld".into()));
        pool.edit(way_back);
        (0..3).for_each(|_| pool.pass_time(300));
        pool.assert_is_well();
        assert_eq!(pool.lost("train"), "");
    }
}

#[test]
fn an_outage_of_the_operator_in_any_phase_blames_no_driver() {
    for plans in 1..16 {
        for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
            pool.write_spec(json!({"driver": {"version": NEW}}));
            for _ in 0..plans {
                pool.reconcile();
                pool.run_controllers();
            }
            (0..20).for_each(|_| pool.run_controllers());
            pool.pass_time(3 * HOUR);
            assert_eq!(pool.versions(), "nnnnn", "after {plans} plans");
        }
    }
}

#[test]
fn a_node_that_falls_sick_after_passing_holds_the_rollout_until_it_is_well() {
    for mut pool in modelled(json!({}), json!({})) {
        (1..5).for_each(|number| pool.protect_job(number));
        pool.roll_out(NEW);
        pool.leave_gpus(0, 4);
        (1..5).for_each(|number| pool.end_job(number));
        pool.settle();
        assert_eq!(pool.versions(), "noooo");
        pool.leave_gpus(0, 8);
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_node_that_an_autoscaler_drains_is_no_canary() {
    for mut pool in modelled(json!({}), json!({"canary": {"nodes": 1, "approval": "Manual"}})) {
        pool.edit_node(0, json!({"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}));
        pool.roll_out(NEW);
        assert_eq!(pool.versions(), "onooo");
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
fn a_joining_node_gets_its_layout_without_a_window_or_a_slot() {
    let closed = json!({"windows": [{"schedule": "0 0 1 12 *", "duration": "1h"}], "maxUnavailable": 0});
    let mut world = World::new(&fleet(1), json!({"disruption": closed, "migManager": {"config": {}}})).settled();
    world.change(json!({"nodePools": [{"name": "all", "migProfile": "all-1g.10gb"}]}));
    world.add_node(&Node::cpu("new").label(keys::NFD_GPU, "true"));
    world.settle();
    world.relabel("new", json!({keys::MIG_CAPABLE: "true"}));
    let profiles = ["gpu-0", "new"].map(|node| world.label(node, keys::MIG_CONFIG));
    assert_eq!((profiles, world.cordoned()), ([Some("all-disabled"), Some("all-1g.10gb")], vec![]));
    assert_eq!(world.label("gpu-0", upgrade::STATE), Some("upgrade-required"));
}

#[test]
fn no_pool_can_select_on_what_another_pool_causes() {
    let pools = json!([
        {"name": "sliced", "nodeSelector": {keys::MIG_CONFIG: "all-1g.10gb"}},
        {"name": "notebooks", "nodeSelector": {"use": "notebooks"}, "migProfile": "all-1g.10gb"},
    ]);
    let world = World::new(&fleet(1), json!({"nodePools": pools})).settled();
    world.assert_says(&["InvalidSetting", "spec.nodePools[0].nodeSelector"]);
}

#[test]
fn a_mig_change_starts_no_main_plugin_on_a_pools_node() {
    let mut world =
        World::new(&fleet(1), json!({"nodePools": [{"name": "all", "devicePlugin": {"version": "v1"}}]})).settled();
    world.patch(Kind::Node, "gpu-0", json!({"metadata": {"labels": {keys::deploy::DEVICE_PLUGIN: "true"}}}));
    world.run_daemon_sets();
    assert!(!world.operands_on("gpu-0").contains(&"nvidia-device-plugin-daemonset"));
}

#[test]
fn a_node_that_dies_in_its_upgrade_halts_the_pool_and_turns_no_driver_back() {
    for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
        let second = pool.name(1);
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| {
            world.get(Kind::Node, &second)["metadata"]["annotations"].to_string().contains("Verify")
        });
        pool.set_condition(&second, json!({"type": "Ready", "status": "False"}));
        (0..2).for_each(|_| pool.pass_time(HOUR));
        pool.assert_is("nnooo", "1", "UpgradeFailed");
        pool.set_condition(&second, json!({"type": "Ready", "status": "True"}));
        pool.settle();
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_rollout_that_waits_holds_up_no_repair_of_a_node_that_it_has_not_touched() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({"paused": true})) {
        pool.roll_out(NEW);
        pool.leave_gpus(0, 7);
        pool.pass_time(120);
        assert_eq!(pool.lost("train"), "0");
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
fn a_removal_that_is_taken_back_resumes_the_operands_at_once() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    pool.pace.stop = 3;
    pool.write_spec(json!({"driver": {"enabled": false}}));
    pool.run_until(|world| world.label("gpu-0", keys::deploy::VALIDATOR).is_some_and(|value| value.contains("paused")));
    pool.edit(json!({"driver": {"enabled": true}}));
    pool.assert_is("ooooo", "", "ready");
}

#[test]
fn a_node_shows_its_failure_only_once_its_pool_has_recorded_it() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    pool.write_spec(json!({"driver": {"version": BAD}}));
    while !pool.states().contains(&"upgrade-failed") {
        let is_recorded =
            pool.get(Kind::ClusterPolicy, "policy")["metadata"]["annotations"][keys::FAILURES].is_string();
        pool.reconcile();
        assert!(is_recorded || !pool.states().contains(&"upgrade-failed"));
        pool.run_controllers();
    }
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
fn a_canary_that_has_fallen_sick_halts_the_rollout_also_when_it_is_skipped_or_deleted() {
    for mut pool in modelled(json!({"action": "Quarantine"}), json!({"canary": {"soak": "1h"}, "autoRollback": true})) {
        pool.roll_out(NEW);
        pool.detect(0, "True");
        pool.label_node(0, upgrade::SKIP, Some("true"));
        pool.pass_time(2 * HOUR);
        assert_eq!(pool.versions(), "noooo");
        let node = pool.name(0);
        pool.remove(Kind::Node, &node);
        pool.pass_time(2 * HOUR);
        assert_eq!((pool.versions(), &*pool.status().rollouts[0].stage), ("oooo".into(), "Halted"));
    }
}

#[test]
fn neither_a_quarantine_nor_a_detector_that_accuses_every_node_turns_a_driver_back() {
    for is_quarantine in [true, false] {
        for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
            let nodes = pool.names(Kind::Node);
            pool.write_spec(json!({"driver": {"version": NEW}}));
            let record = |world: &World| {
                text(&world.get(Kind::Node, &nodes[1])["metadata"]["annotations"][keys::DISRUPTION]).to_owned()
            };
            pool.run_until(|world| record(world).contains("Work"));
            if is_quarantine {
                pool.say(1, "quarantine: cable");
            } else {
                nodes.iter().for_each(|node| pool.set_condition(node, json!({"type": FAULT, "status": "True"})));
                pool.settle();
            }
            pool.pass_time(HOUR);
            (0..5).for_each(|number| pool.detect(number, "False"));
            pool.say(1, "release");
            pool.assert_is("nnnnn", "", "ready");
        }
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
fn neither_a_dead_node_that_is_deleted_nor_a_taint_that_keeps_the_plugin_off_turns_a_driver_back() {
    for is_dead in [true, false] {
        for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
            let node = pool.name(1);
            pool.write_spec(json!({"driver": {"version": NEW}}));
            pool.run_until(|world| {
                text(&world.get(Kind::Node, &node)["metadata"]["annotations"][keys::DISRUPTION]).contains("Verify")
            });
            if is_dead {
                pool.set_condition(&node, json!({"type": "Ready", "status": "Unknown"}));
            } else {
                let plugins =
                    pool.entries(Kind::Pod).filter(|(key, _)| key.name.contains("plugin") && key.name.ends_with(&node));
                Vec::from_iter(plugins.map(|(key, _)| key.name.clone()))
                    .iter()
                    .for_each(|pod| pool.remove(Kind::Pod, pod));
                pool.edit_node(1, json!({"spec": {"taints": [{"key": "cabling", "effect": "NoSchedule"}]}}));
            }
            (0..3).for_each(|_| pool.pass_time(HOUR));
            pool.remove(Kind::Node, &node);
            pool.settle();
            assert_eq!((pool.versions(), &*pool.status().rollouts[0].stage), ("nooo".into(), "Halted"), "{is_dead}");
        }
    }
}

#[test]
fn a_node_that_a_bad_driver_has_made_sick_gets_the_next_driver_before_another_reboot() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({})) {
        pool.roll_out(HALF);
        pool.pass_time(600);
        pool.roll_out(NEW);
        (0..4).for_each(|_| pool.pass_time(HOUR));
        assert!(pool.lost("reboot").len() <= 1, "{}", pool.lost("reboot"));
        pool.assert_is("nnnnn", "", "ready");
    }
}

fn plugin(pool: &Pool, version: &str) -> Value {
    match pool.vendor {
        Nvidia => json!({"devicePlugin": {"version": version}}),
        Amd => json!({"devicePlugin": {"devicePluginImage": format!("r.example/plugin:{version}")}}),
    }
}

fn pods_with(pool: &Pool, version: &str) -> usize {
    pool.all(Kind::Pod).filter(|pod| text(&pod["spec"]["containers"][0]["image"]).contains(version)).count()
}

#[test]
fn a_bad_plugin_stays_on_one_node_through_further_edits() {
    for mut pool in modelled(json!({"action": "Quarantine", "maxUnhealthy": 5}), json!({})) {
        for suffix in ["", "-2", "-3"] {
            pool.edit(plugin(&pool, &format!("{BLIND}{suffix}")));
            pool.pass_time(HOUR);
            assert_eq!((pods_with(&pool, BLIND), pool.verdict()), (1, "UpdateWithheld".into()));
        }
        pool.edit(plugin(&pool, "v8.8.8"));
        pool.pass_time(HOUR);
        assert_eq!(pods_with(&pool, "v8.8.8"), 5);
    }
}

#[test]
fn a_bad_plugin_that_fails_a_nodes_upgrade_goes_no_further_and_turns_no_driver_back() {
    for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| !world.gone.is_empty() && world.gone.iter().any(|pod| pod.starts_with("train")));
        pool.edit(plugin(&pool, BLIND));
        (0..3).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pods_with(&pool, BLIND), pool.versions()), (1, "noooo".into()));
    }
}

#[test]
fn a_node_without_a_plugin_is_no_canary() {
    let [mut pool, _] = modelled(json!({}), json!({"canary": {"soak": "1h"}}));
    pool.end_job(0);
    pool.label_node(0, keys::deploy::DEVICE_PLUGIN, Some("false"));
    pool.roll_out(NEW);
    assert_eq!(pool.versions(), "onooo");
}

#[test]
fn a_node_whose_record_is_removed_while_it_is_verified_is_still_uncordoned() {
    for mut pool in modelled(json!({}), json!({})) {
        let node = pool.name(0);
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| {
            text(&world.get(Kind::Node, &node)["metadata"]["annotations"][keys::DISRUPTION]).contains("Verify")
        });
        pool.edit_node(0, json!({"metadata": {"annotations": {keys::DISRUPTION: null}}}));
        pool.assert_is("nnnnn", "", "ready");
    }
}

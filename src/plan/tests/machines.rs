//! Where rollouts, repairs and other tools meet on one node.

use lab::{Node, PodState};
use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool};
use super::health::{FAULT, watched};
use super::world::{BAD, HALF, NAMESPACE, NEW, OLD, World, fleet, text};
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

    pub fn edit_node(&mut self, number: usize, patch: Value) {
        let name = self.name(number);
        self.patch(Kind::Node, &name, patch);
        self.settle();
    }

    pub fn crash_driver(&mut self, number: usize) {
        let name = self.name(number);
        self.stuck.insert(format!("driver-{name}"));
        self.settle();
    }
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
            pool.assert_mentions(&[&format!("the node {} takes no jobs", pool.name(4))]);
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

    let mut pool = Pool { vendor: Nvidia, world: pool.world };
    pool.say(0, "release");
    pool.edit(json!({"health": {"action": "Report"}}));
    pool.maintain(&[0], json!({"action": "Hold"}));
    let offer = json!({"amd.com/gpu": "4"});
    pool.edit_node(0, json!({"status": {"allocatable": offer, "capacity": offer}}));
    pool.end_maintenance();
    assert_eq!(pool.fenced(), "0");
    pool.assert_mentions(&["it offers 4 of 7 amd.com/gpu"]);
}

#[test]
fn a_cordon_that_has_taken_the_place_of_ours_stays() {
    for (manager, fenced) in [("kubectl", "0"), (keys::FIELD_MANAGER, "")] {
        for mut pool in modelled(json!({}), json!({})) {
            pool.maintain(&[0], json!({"action": "Hold"}));
            let owner = json!({"manager": manager, "fieldsV1": {"f:spec": {"f:unschedulable": {}}}});
            pool.edit_node(0, json!({"metadata": {"managedFields": [owner]}}));
            pool.end_maintenance();
            assert_eq!((pool.fenced(), pool.verdict()), (fenced.into(), "ready".into()));
        }
    }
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
        replace(&mut pool, &condemned);
        assert_eq!(pool.get(kind, &name)["metadata"]["annotations"][keys::PAUSED], "true");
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
fn a_driver_that_started_before_the_approval_while_the_operator_was_down_goes_back_once_its_node_is_idle() {
    let [mut pool, _] = modelled(json!({}), json!({"canary": {"approval": "Manual"}}));
    pool.roll_out(NEW);
    pool.end_job(3);
    for number in [3, 4] {
        pool.remove(Kind::Pod, &format!("{NAMESPACE}/nvidia-driver-daemonset-gpu-{number}"));
    }
    (0..10).for_each(|_| pool.run_controllers());
    pool.restart();
    pool.settle();
    pool.assert_is("nooon", "", "ready Approval");
    assert!(pool.ever_cordoned.contains("gpu-3") && !pool.ever_cordoned.contains("gpu-4"));
    pool.end_job(4);
    pool.assert_is("noooo", "", "ready Approval");
    let mut approved = pool.clone();
    approved.approve();
    approved.assert_is("nnnnn", "", "ready");
    pool.add_workload("train", "gpu-3", 1);
    pool.gone.clear();
    pool.roll_out(OLD);
    pool.assert_is("ooooo", "", "ready");
    assert_eq!(pool.lost("train"), "");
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
fn a_rollout_that_waits_holds_up_no_repair_of_a_node_that_it_has_not_touched() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({"paused": true})) {
        pool.roll_out(NEW);
        pool.leave_gpus(0, 7);
        pool.pass_time(120);
        assert_eq!(pool.lost("train"), "0");
    }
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

#[test]
fn a_node_with_both_vendors_gpus_stays_fenced_between_its_two_upgrades() {
    let node = Node::gpu("gpu-0").label(keys::amd::GPU, "true");
    let mut pool = Pool { vendor: Nvidia, world: World::with_driver(&[node], json!({"version": OLD})) };
    let driver = json!({"version": OLD, "upgradePolicy": {"rebootRequired": false}});
    pool.configure(json!({"selector": {keys::amd::GPU: "true"}, "driver": driver}));
    let mut job = lab::workload("", "gpu-0", 0);
    job["spec"]["containers"][0]["resources"] = json!({"limits": {"amd.com/gpu": "1"}});
    pool.put(Kind::Pod, "default/of-amd", job);
    pool.write_spec(json!({"driver": {"version": NEW}}));
    let mut pool = Pool { vendor: Amd, world: pool.world };
    pool.write_spec(json!({"driver": {"version": NEW}}));
    let has_record =
        |world: &World| world.get(Kind::Node, "gpu-0")["metadata"]["annotations"].to_string().contains(r#"\"phase\""#);
    pool.run_until(has_record);
    pool.run_until(|world| !has_record(world));
    assert_eq!(pool.versions(), "n");
    assert_eq!(Pool { vendor: Nvidia, world: pool.world }.versions(), "n");
}

#[test]
fn a_revert_goes_before_a_second_reboot_of_a_node_that_fell_sick_after_it_had_passed() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({"canary": {"soak": "72h"}})) {
        pool.roll_out(NEW);
        pool.detect(0, "True");
        pool.roll_out(OLD);
        pool.pass_time(HOUR / 2);
        let place = |pod: &str| pool.gone.iter().rposition(|gone| *gone == format!("{pod}-{}", pool.name(0)));
        assert!(pool.versions() == "ooooo" && place("driver") < place("reboot"), "{:?}", pool.gone);
    }
}

#[test]
fn a_repaired_node_is_not_rebooted_again_for_a_taint_that_keeps_its_validator_off() {
    let [mut pool, _] = modelled(json!({"action": "Repair"}), json!({}));
    pool.edit_node(0, json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}));
    pool.detect(0, "True");
    pool.detect(0, "False");
    (0..3).for_each(|_| pool.pass_time(HOUR));
    assert_eq!(pool.lost("reboot"), "0");
    pool.assert_mentions(&["which the taint team"]);
}

#[test]
fn a_node_stays_fenced_between_its_upgrade_and_a_repair_that_was_asked_for_meanwhile() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        let name = pool.name(0);
        pool.run_until(|world| world.get(Kind::Node, &name).to_string().contains(r#"\"applied\":{\"driver"#));
        pool.patch(Kind::Node, &name, json!({"metadata": {"annotations": {keys::health::WORD: "repair"}}}));
        pool.run_until(|world| {
            let has_rebooted = world.gone.contains(&format!("reboot-{name}"));
            assert!(has_rebooted || world.cordoned().contains(&&*name) || world.tainted().contains(&&*name));
            has_rebooted
        });
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_state_that_is_removed_in_the_middle_of_a_change_comes_back() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0], json!({"action": "Run", "container": {"image": "patch:1"}}));
        pool.edit_node(
            0,
            json!({"metadata": {"labels": {upgrade::STATE: null}, "annotations": {keys::amd::STATE: null}}}),
        );
        assert_eq!(pool.fenced(), "0");
        assert!(pool.history().iter().all(|entry| !entry.contains("Opened")));
    }
}

#[test]
fn a_machine_that_first_shows_half_its_gpus_is_counted_with_all() {
    for mut pool in watched(json!({"action": "Quarantine"})) {
        pool.offer(0, 4, 4);
        pool.say(0, "release");
        pool.offer(0, 8, 8);
        pool.offer(0, 4, 4);
        assert_eq!(pool.sick(), "Quarantined0");
    }
}

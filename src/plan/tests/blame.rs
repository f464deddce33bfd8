//! What a driver is blamed for, and which nodes can prove one.

use serde_json::json;

use super::either_vendor::HOUR;
use super::health::FAULT;
use super::machines::modelled;
use super::world::{BAD, HALF, NAMESPACE, NEW, OLD, World, text};
use crate::model::Kind;
use crate::model::keys::{self, upgrade};
use crate::plan::status::rfc3339;
use crate::snapshot::Vendor;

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
fn a_node_without_a_plugin_is_no_canary() {
    let [mut pool, _] = modelled(json!({}), json!({"canary": {"soak": "1h"}}));
    pool.end_job(0);
    pool.label_node(0, keys::deploy::DEVICE_PLUGIN, Some("false"));
    pool.roll_out(NEW);
    assert_eq!(pool.versions(), "onooo");
}

#[test]
fn a_node_waits_for_kured_without_a_deadline_whether_it_has_passed_or_is_taken_back() {
    for (version, after) in [(NEW, "nnnnn"), (OLD, "ooooo")] {
        for mut pool in modelled(json!({}), json!({"autoRollback": true})) {
            let mark = |value: Option<&str>| json!({"metadata": {"annotations": {keys::KURED_REBOOTING: value}}});
            let slow = format!("kmm-{}", pool.name(0));
            pool.protected = version == OLD;
            pool.stuck
                .extend((version == NEW).then(|| [slow, "nvidia-operator-validator".into()]).into_iter().flatten());
            pool.roll_out(NEW);
            pool.edit_node(0, mark(Some("now")));
            pool.roll_out(version);
            (pool.protected, pool.stuck) = Default::default();
            pool.settle();
            (0..4).for_each(|_| pool.pass_time(HOUR));
            // Emptying an AMD node sets no cordon that kured could rely on.
            if pool.vendor == Vendor::Nvidia || version == NEW {
                assert_eq!(pool.fenced(), "0");
                pool.assert_mentions(&["kured to reboot the node"]);
            }
            pool.edit_node(0, mark(None));
            pool.assert_is(after, "", "ready");
        }
    }
}

#[test]
fn a_node_that_goes_back_for_its_jobs_other_node_keeps_the_cordon_that_kured_relies_on() {
    let [mut pool, _] = super::either_vendor::pools(&[1, 1], json!({}));
    pool.gang("pretrain", &[0, 1]);
    pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
    pool.edit_node(0, json!({"metadata": {"annotations": {keys::KURED_REBOOTING: "now"}}}));
    super::gangs::budget(&mut pool, 0);
    pool.settle();
    assert_eq!([pool.fenced(), pool.lost("train")], ["0", ""]);
    pool.edit_node(0, json!({"metadata": {"annotations": {keys::KURED_REBOOTING: null}}}));
    assert_eq!(pool.fenced(), "");
}

#[test]
fn a_node_with_a_suspected_fault_is_no_canary_and_the_driver_is_not_blamed_when_that_lasts() {
    let health = json!({"conditions": [{"type": FAULT, "for": "10m"}]});
    for mut pool in modelled(health.clone(), json!({"canary": {"soak": "1h"}})) {
        pool.end_job(0);
        pool.detect(0, "True");
        pool.roll_out(NEW);
        assert_eq!(pool.versions(), "onooo");
    }
    for mut pool in modelled(health, json!({"autoRollback": true})) {
        pool.end_job(0);
        pool.detect(0, "True");
        pool.write_spec(json!({"driver": {"version": NEW}}));
        let node = pool.name(0);
        pool.run_until(|world| {
            text(&world.get(Kind::Node, &node)["metadata"]["annotations"][keys::DISRUPTION]).contains("Work")
        });
        pool.now += 601;
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pool.versions(), pool.sick()), ("nnnnn".into(), "Reported0".into()));
    }
}

#[test]
fn a_driver_that_a_taint_kept_off_a_node_is_not_blamed_once_it_starts() {
    let [mut pool, _] = modelled(json!({}), json!({"autoRollback": true}));
    pool.protected = true;
    pool.roll_out(NEW);
    pool.edit_node(0, json!({"spec": {"taints": [{"key": "site/maintenance", "effect": "NoSchedule"}]}}));
    pool.protected = false;
    pool.settle();
    pool.pass_time(2 * HOUR);
    assert_eq!((pool.versions(), pool.verdict()), ("-oooo".into(), "UpgradeFailed".into()));
    pool.edit_node(0, json!({"spec": {"taints": null}}));
    pool.assert_is("nnnnn", "", "ready");
}

#[test]
fn a_repaired_node_that_stays_closed_for_kured_is_named() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({})) {
        pool.detect(0, "True");
        pool.edit_node(0, json!({"metadata": {"annotations": {keys::KURED_REBOOTING: "now"}}}));
        pool.detect(0, "False");
        pool.assert_mentions(&["its repair is over", "kured to reboot the node"]);
    }
}

#[test]
fn no_upgrade_starts_on_a_node_whose_taint_would_keep_its_new_pods_off() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit_node(0, json!({"spec": {"taints": [{"key": "site/cabling", "effect": "NoSchedule"}]}}));
        pool.roll_out(NEW);
        assert_eq!((pool.versions(), pool.lost("train")), ("onnnn".into(), "1234".into()));
        pool.assert_mentions(&["the taint site/cabling"]);
    }
}

#[test]
fn a_driver_pod_that_is_made_while_its_node_is_down_gives_way_to_the_proven_one() {
    let [mut pool, _] = modelled(json!({}), json!({"canary": {"approval": "Manual"}}));
    pool.roll_out(NEW);
    pool.end_job(1);
    let ready = |status: &str, now: i64| json!({"type": "Ready", "status": status, "lastTransitionTime": rfc3339(now)});
    let down = ready("Unknown", pool.now);
    pool.set_condition("gpu-1", down);
    let pod = format!("{NAMESPACE}/{}", text(&pool.driver_pod("gpu-1").unwrap()["metadata"]["name"]));
    pool.remove(Kind::Pod, &pod);
    pool.run_controllers();
    pool.pass_time(HOUR);
    let up = ready("True", pool.now);
    pool.set_condition("gpu-1", up);
    pool.pass_time(HOUR);
    assert_eq!(pool.versions(), "noooo");
}

#[test]
fn a_sick_canary_that_leaves_its_pool_still_holds_the_others() {
    for mut pool in modelled(json!({}), json!({"canary": {"soak": "1h"}})) {
        pool.roll_out(NEW);
        pool.detect(0, "True");
        let (key, value) = if pool.vendor == Vendor::Amd {
            (keys::amd::GPU, "false")
        } else {
            ("nvidia.com/gpu.deploy.driver", "false")
        };
        pool.label_node(0, key, Some(value));
        pool.pass_time(2 * HOUR);
        pool.pass_time(2 * HOUR);
        assert_eq!(&pool.versions()[1..], "oooo");
        pool.assert_mentions(&["has left the pool"]);
    }
}

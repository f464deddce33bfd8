//! Nodes that are handed to a person, a cloud or another operator, for both vendors.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::FAULT;
use super::machines::modelled;
use super::maintenance::{NAME, one_at_a_time};
use super::world::{HALF, NEW, OLD};
use crate::model::keys::{self, upkeep};
use crate::model::{Key, Kind};
use crate::snapshot::Vendor;

const REQUEST: &str = "default/request";

impl Pool {
    fn set_ready(&mut self, number: usize, status: &str) {
        let name = self.name(number);
        self.set_condition(&name, json!({"type": "Ready", "status": status}));
        self.settle();
    }
}

#[test]
fn a_held_node_raises_no_alarm_while_it_is_off_and_returns_only_whole() {
    for mut pool in one_at_a_time(json!({"action": "Repair"})) {
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.detect(0, "True");
        pool.set_ready(0, "Unknown");
        pool.restart();
        (0..3).for_each(|_| pool.pass_time(DAY));
        assert_eq!(
            [pool.maintenance_state(), &pool.verdict(), &pool.lost("reboot")],
            ["Held", "ready Maintenance", ""]
        );
        pool.edit(json!({"health": {"action": "Quarantine"}}));
        pool.set_ready(0, "True");
        pool.detect(0, "False");
        pool.leave_gpus(0, 7);
        pool.end_maintenance();
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pool.fenced(), pool.sick()), ("00".into(), "Quarantined0".into()));
        pool.assert_mentions(&["7 of 8"]);
        pool.leave_gpus(0, 8);
        pool.pass_time(HOUR);
        pool.assert_is_well();
    }
}

#[test]
fn nodes_that_are_off_already_are_held_whatever_the_budget() {
    for mut pool in one_at_a_time(json!({})) {
        for number in 0..3 {
            pool.end_job(number);
            pool.set_ready(number, "Unknown");
        }
        pool.maintain(&[0, 1, 2], json!({"action": "Hold"}));
        assert_eq!([pool.maintenance_state(), &pool.verdict()], ["Held", "ready Maintenance"]);
        (0..3).for_each(|number| pool.set_ready(number, "True"));
        pool.end_maintenance();
        pool.assert_is_well();
    }
}

#[test]
fn a_held_node_holds_no_rollout_up_and_takes_the_driver_before_it_opens() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.roll_out(NEW);
        assert_eq!([pool.versions(), pool.fenced()], ["onnnn", "0"]);
        pool.remove(Kind::Maintenance, NAME);
        pool.run_until(|world| world.cordoned().is_empty() && world.tainted().is_empty());
        assert_eq!(pool.versions(), "nnnnn");
    }
}

#[test]
fn no_node_is_taken_that_kured_or_medik8s_holds() {
    let of_kured = json!({"metadata": {"annotations": {keys::KURED_REBOOTING: "now"}}});
    for mark in [of_kured, json!({"spec": {"taints": [{"key": upkeep::MEDIK8S_TAINT, "effect": "NoSchedule"}]}})] {
        for mut pool in modelled(json!({}), json!({})) {
            pool.edit_node(0, mark.clone());
            pool.maintain(&[0, 1], json!({"action": "Reboot"}));
            assert_eq!(pool.lost("train"), "1");
        }
    }
}

#[test]
fn a_clouds_notice_empties_its_node_an_hour_before_outside_the_window_and_until_it_has_gone() {
    for mut pool in one_at_a_time(json!({})) {
        let windows = json!([{"schedule": "0 0 1 12 *", "duration": "1h"}]);
        pool.gang("pretrain", &[0, 1]);
        pool.edit(json!({"disruption": {"windows": windows, "evictAfter": "72h"}, "driver": {"version": NEW}}));
        pool.settings.cloud_lead = HOUR;
        let (label, time) = ("cloud.google.com/scheduled-maintenance-time", (pool.now + 3 * HOUR).to_string());
        pool.label_node(0, label, Some(&time));
        let name = pool.name(1);
        pool.set_condition(&name, json!({"type": "VMEventScheduled", "status": "True", "message": "Freeze Scheduled"}));
        pool.pass_time(2 * HOUR - 1);
        assert_eq!(pool.lost("train"), "");
        pool.pass_time(1);
        assert_eq!([pool.lost("train"), pool.lost("web"), pool.fenced()], ["0", "", "0"]);
        pool.label_node(0, label, None);
        pool.settle();
        assert_eq!([pool.fenced(), pool.versions()], ["", "ooooo"]);
    }
}

#[test]
fn another_operator_gets_its_node_unless_its_own_controller_runs() {
    for mut pool in one_at_a_time(json!({})) {
        pool.snapshot.objects.insert(Kind::MaintenanceOperatorConfig, Default::default());
        let spec = json!({"requestorID": "network", "nodeName": pool.name(0), "drainSpec": {}});
        pool.put(Kind::NodeMaintenance, REQUEST, json!({"spec": spec}));
        pool.settle();
        assert_eq!((pool.gone.len(), &pool.get(Kind::NodeMaintenance, REQUEST)["status"]), (0, &Value::Null));
        pool.restart();
        pool.settle();
        let ready = &pool.get(Kind::NodeMaintenance, REQUEST)["status"]["conditions"][0];
        assert_eq!(ready["reason"], "Ready", "{ready}");
        let shared = json!({"metadata": {"deletionTimestamp": "now"}, "spec": {"additionalRequestors": ["sriov"]}});
        for (patch, fenced) in [(shared, "0"), (json!({"spec": {"additionalRequestors": []}}), "")] {
            pool.patch(Kind::NodeMaintenance, REQUEST, patch);
            pool.settle();
            assert_eq!([pool.lost("train"), pool.fenced()], ["0", fenced]);
        }
        assert!(!pool.objects.contains_key(&Key::new(Kind::NodeMaintenance, REQUEST)));
    }
}

#[test]
fn a_node_stays_cordoned_after_its_hold_while_a_fault_is_suspected() {
    for mut pool in one_at_a_time(json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "2h"}]})) {
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.detect(0, "True");
        pool.end_maintenance();
        pool.pass_time(HOUR);
        assert_eq!(pool.fenced(), "0");
        pool.detect(0, "False");
        pool.assert_is_well();
    }
}

#[test]
fn a_node_that_has_not_come_back_from_one_hold_is_taken_by_the_next_and_not_repaired() {
    for mut pool in one_at_a_time(json!({"action": "Repair"})) {
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.leave_gpus(0, 7);
        pool.end_maintenance();
        pool.maintain(&[0], json!({"action": "Hold"}));
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!([pool.maintenance_state(), &pool.lost("reboot")], ["Held", ""]);
    }
}

#[test]
fn a_held_node_that_registers_again_is_held_whatever_the_window_and_the_budget() {
    for has_plain_pod in [false, true] {
        for mut pool in one_at_a_time(json!({})) {
            pool.maintain(&[0], json!({"action": "Hold"}));
            pool.edit(json!({"disruption": {"windows": [{"schedule": "0 0 1 12 *", "duration": "1h"}]}}));
            pool.edit_node(4, json!({"spec": {"unschedulable": true}}));
            let name = pool.name(0);
            pool.remove(Kind::Node, &name);
            pool.pass_time(HOUR);
            if has_plain_pod {
                pool.put(Kind::Pod, "default/plain", lab::workload("", &name, 0));
            }
            pool.join(0);
            assert_eq!((pool.maintenance_state(), pool.get(Kind::Pod, "default/plain").is_null()), ("Held", true));
        }
    }
}

#[test]
fn a_held_node_that_registers_again_keeps_its_count_and_its_time() {
    for gpus in [7, 8] {
        for mut pool in modelled(json!({}), json!({})) {
            pool.maintain(&[0], json!({"action": "Hold"}));
            let name = pool.name(0);
            pool.remove(Kind::Node, &name);
            pool.pass_time(HOUR);
            pool.gpus.insert(name, gpus);
            pool.join(0);
            pool.end_maintenance();
            if gpus == 7 {
                assert_eq!(pool.fenced(), "0");
                pool.assert_mentions(&["it offers 7 of 8"]);
                for (seconds, number) in [(0, 1), (2 * HOUR, 2)] {
                    pool.pass_time(seconds);
                    pool.maintain(&[number], json!({"action": "Reboot"}));
                    assert_eq!((pool.maintenance_state(), pool.fenced()), ("Complete", "0".into()));
                    pool.end_maintenance();
                }
            } else {
                pool.assert_is_well();
                assert_eq!(pool.history().iter().filter(|entry| entry.contains("Done")).count(), 1);
                assert_eq!(pool.entries_filed().iter().map(|entry| entry.seconds).sum::<i64>(), HOUR);
            }
        }
    }
}

#[test]
fn a_rollout_waits_for_the_hold_on_its_canary() {
    for mut pool in modelled(json!({}), json!({})) {
        let canary = json!({"nodeSelector": {"kubernetes.io/hostname": pool.name(0)}});
        pool.set_policy(json!({"canary": canary}));
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.roll_out(NEW);
        pool.pass_time(DAY);
        pool.assert_mentions(&["the hold on its canary"]);
        assert!(!pool.verdict().contains("UpgradeBlocked"), "{}", pool.verdict());
        pool.end_maintenance();
        pool.pass_time(DAY);
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_clouds_notice_gets_the_next_slot() {
    for mut pool in one_at_a_time(json!({})) {
        pool.edit(json!({"disruption": {"paused": true}}));
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.settings.cloud_lead = HOUR;
        let time = (pool.now + 600).to_string();
        pool.label_node(3, "cloud.google.com/scheduled-maintenance-time", Some(&time));
        pool.edit(json!({"disruption": {"paused": false}}));
        assert_eq!(pool.lost("train"), "3");
    }
}

#[test]
fn a_hold_is_not_called_drained_on_a_node_that_has_lost_only_its_jobs() {
    for mut pool in one_at_a_time(json!({})) {
        pool.settings.cloud_lead = HOUR;
        let (label, time) = ("cloud.google.com/scheduled-maintenance-time", pool.now.to_string());
        pool.label_node(0, label, Some(&time));
        pool.maintain(&[0], json!({"action": "Hold"}));
        assert_eq!((pool.maintenance_state(), pool.lost("web")), ("InProgress", String::new()));
        pool.label_node(0, label, None);
        pool.settle();
        assert_eq!((pool.maintenance_state(), pool.lost("web")), ("Held", "0".into()));
    }
}

#[test]
fn a_hold_keeps_to_the_window_on_a_quarantined_node_with_a_jobs_launcher() {
    for mut pool in modelled(json!({"action": "Quarantine"}), json!({})) {
        pool.edit(json!({"disruption": {"windows": [{"schedule": "0 0 1 12 *", "duration": "1h"}]}}));
        pool.end_job(0);
        let launcher = format!("default/web-{}", pool.name(0));
        pool.patch(Kind::Pod, &launcher, json!({"metadata": {"labels": {"gpu-operator/job": "pretrain"}}}));
        pool.detect(0, "True");
        pool.maintain(&[0], json!({"action": "Hold"}));
        assert_eq!((pool.maintenance_state(), pool.lost("web")), ("InProgress", String::new()));
    }
}

#[test]
fn a_node_keeps_its_startup_taint_while_it_waits_to_be_held() {
    for mut pool in one_at_a_time(json!({})) {
        pool.edit(json!({"readinessGate": {"taintKey": "starting"}, "disruption": {"paused": true}}));
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.edit_node(0, json!({"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}));
        assert_eq!(pool.fences(), ["starting"]);
        pool.end_maintenance();
        pool.assert_is_well();
    }
}

#[test]
fn a_failed_node_that_is_held_is_still_named_while_it_halts_the_others() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.roll_out(HALF);
        (0..3).for_each(|_| pool.pass_time(HOUR));
        let web = format!("default/web-{}", pool.name(0));
        pool.remove(Kind::Pod, &web);
        pool.maintain(&[0], json!({"action": "Hold"}));
        assert_eq!([pool.maintenance_state(), &pool.verdict()], ["Held", "UpgradeFailed"]);
    }
}

#[test]
fn a_failed_node_stays_cordoned_in_its_hold_whatever_its_state_is_set_to_and_is_reverted_right_after() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.roll_out(HALF);
        (0..3).for_each(|_| pool.pass_time(HOUR));
        let (name, web) = (pool.name(0), format!("default/web-{}", pool.name(0)));
        pool.remove(Kind::Pod, &web);
        pool.maintain(&[0], json!({"action": "Hold"}));
        let mut cleared = pool.clone();
        let done = match pool.vendor {
            Vendor::Nvidia => json!({"labels": {keys::upgrade::STATE: "upgrade-done"}}),
            Vendor::Amd => json!({"annotations": {keys::amd::STATE: "Upgrade-Complete"}}),
        };
        cleared.patch(Kind::Node, &name, json!({"metadata": done}));
        cleared.run_until(|world| world.cordoned().is_empty());
        assert_eq!((cleared.maintenance_state(), cleared.cordoned().len()), ("Held", 1));
        pool.end_maintenance();
        assert_eq!(pool.verdict(), "UpgradeFailed");
        pool.roll_out(OLD);
        pool.assert_is("ooooo", "", "ready");
    }
}

#[test]
fn a_node_that_is_handed_back_sick_is_repaired_unless_another_hold_follows() {
    for mut pool in modelled(json!({"action": "Repair"}), json!({})) {
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.detect(0, "True");
        pool.end_maintenance();
        pool.assert_mentions(&["another hold"]);
        pool.pass_time(120);
        assert_eq!([pool.lost("reboot"), pool.sick()], ["0", "Verifying0"]);
        pool.detect(0, "False");
        pool.assert_is_well();
    }
}

#[test]
fn a_group_keeps_its_turn_while_one_of_its_nodes_returns_from_a_hold() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit(json!({"disruption": {"groupBy": "rack"}}));
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.leave_gpus(0, 7);
        pool.end_maintenance();
        pool.maintain(&[1], json!({"action": "Reboot"}));
        assert_eq!(pool.lost("train"), "0");
        pool.leave_gpus(0, 8);
        assert_eq!(pool.lost("train"), "01");
    }
}

//! Work on whole machines, for both vendors.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::FAULT;
use super::machines::modelled;
use super::world::{MISSING, NEW, Stream, merge, text};
use crate::model::keys::{self, upkeep};
use crate::model::{Key, Kind};
use crate::plan::status::rfc3339;
use crate::preview::forecast;

const NAME: &str = "work";
const REQUEST: &str = "default/request";

fn one_at_a_time(health: Value) -> [Pool; 2] {
    modelled(health, json!({})).map(|mut pool| {
        pool.edit(json!({"disruption": {"maxUnavailable": 1}}));
        pool
    })
}

fn patch_and_reboot() -> Value {
    json!({"action": "Run", "container": {"image": "registry.example/patch:1"}, "reboot": true})
}

impl Pool {
    /// Orders work on these nodes.
    pub fn maintain(&mut self, numbers: &[usize], mut spec: Value) {
        merge(&mut spec, &json!({"nodes": Vec::from_iter(numbers.iter().map(|number| self.name(*number)))}));
        self.patch(Kind::Maintenance, NAME, json!({"spec": spec}));
        self.settle();
    }

    pub fn end_maintenance(&mut self) {
        self.remove(Kind::Maintenance, NAME);
        self.settle();
    }

    fn maintenance_state(&self) -> &str {
        text(&self.get(Kind::Maintenance, NAME)["status"]["state"])
    }

    #[track_caller]
    fn assert_stalled(&self, words: &str) {
        let status = self.get(Kind::Maintenance, NAME)["status"].to_string();
        assert!(self.maintenance_state() == "Stalled" && status.contains(words), "{status}");
    }

    fn set_ready(&mut self, number: usize, status: &str) {
        let name = self.name(number);
        self.set_condition(&name, json!({"type": "Ready", "status": status}));
        self.settle();
    }
}

#[test]
fn each_node_is_emptied_patched_and_rebooted_once_in_its_turn_and_not_before_its_time() {
    for mut pool in one_at_a_time(json!({"action": "Repair"})) {
        let mut spec = patch_and_reboot();
        spec["notBefore"] = json!(rfc3339(pool.now + DAY));
        pool.maintain(&[0, 1], spec);
        assert_eq!((pool.maintenance_state(), pool.gone.len()), ("Scheduled", 0));
        assert_eq!(pool.condition(0, "MaintenancePlanned"), Some("True"));
        pool.pass_time(DAY);
        let steps = |node| ["train", "web", "run", "reboot"].map(|step| format!("{step}-{}", pool.name(node)));
        let expected = [steps(0), steps(1)].concat();
        assert_eq!(Vec::from_iter(pool.gone.iter().filter(|pod| expected.contains(pod)).cloned()), expected);
        assert_eq!((pool.maintenance_state(), pool.condition(0, "MaintenancePlanned")), ("Complete", Some("False")));
        pool.restart();
        pool.maintain(&[0, 1], json!({"reason": "edited"}));
        pool.assert_is_well();
        pool.end_maintenance();
        assert_eq!(pool.lost("reboot"), "01");
        assert!(pool.all(Kind::Node).all(|node| node["metadata"]["annotations"][upkeep::PROGRESS].is_null()));
    }
}

#[test]
fn a_node_with_a_maintenance_and_a_new_driver_is_emptied_once() {
    for mut pool in one_at_a_time(json!({})) {
        pool.edit(json!({"disruption": {"paused": true}, "driver": {"version": NEW}}));
        pool.maintain(&[0, 1], json!({"action": "Reboot"}));
        pool.events.clear();
        pool.edit(json!({"disruption": {"paused": false}}));
        pool.assert_is("nnnnn", "", "ready");
        let returns = pool.history().into_iter().filter(|entry| entry.starts_with("0 Done"));
        assert_eq!(
            (Vec::from_iter(returns), pool.lost("reboot")),
            (vec!["0 Done driver+maintenance".into()], "01".into())
        );
    }
}

#[test]
fn a_container_that_fails_or_hangs_halts_the_rest_until_the_spec_is_edited_even_if_its_node_is_deleted() {
    for (trouble, words) in [("failing-run", "has failed"), ("run", "has not ended in time")] {
        for mut pool in modelled(json!({}), json!({})) {
            pool.stuck.insert(trouble.into());
            pool.maintain(&[0, 1, 2], patch_and_reboot());
            (0..2).for_each(|_| pool.pass_time(HOUR));
            pool.assert_stalled(words);
            assert_eq!(
                (pool.lost("train"), pool.cordoned().len(), pool.lost("reboot")),
                ("0".into(), 1, String::new())
            );
            pool.stuck.clear();
            let mut without = pool.clone();
            without.remove(Kind::Node, &pool.name(0));
            without.pass_time(DAY);
            assert_eq!(without.lost("train"), "0");
            pool.maintain(&[0, 1, 2], json!({"container": {"image": "registry.example/patch:2"}}));
            assert_eq!((pool.maintenance_state(), pool.lost("reboot")), ("Complete", "012".into()));
            pool.assert_is_well();
        }
    }
}

#[test]
fn a_node_that_comes_back_with_fewer_gpus_halts_the_rest() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0, 1], patch_and_reboot());
        pool.leave_gpus(0, 7);
        pool.stuck.clear();
        (0..3).for_each(|_| pool.pass_time(HOUR / 2));
        pool.assert_stalled("7 of 8");
        assert_eq!([pool.lost("train"), pool.fenced()], ["0", "0"]);
    }
}

#[test]
fn no_job_is_evicted_for_a_mistake_in_the_spec_or_an_image_that_is_missing() {
    let missing = json!({"action": "Run", "container": {"image": format!("registry.example/a:{}", MISSING)}});
    for (spec, words) in [
        (json!({"action": "Run"}), "spec.container"),
        (json!({"action": "Reboot", "notBefore": "tomorrow"}), "spec.notBefore"),
        (json!({"action": "Reboot", "nodeSelector": {"rack": "c"}}), "spec.nodes"),
        (missing, "manifest unknown"),
    ] {
        for mut pool in one_at_a_time(json!({})) {
            pool.maintain(&[0], spec.clone());
            pool.pass_time(HOUR);
            pool.assert_stalled(words);
            assert_eq!(pool.lost("train"), "");
        }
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
fn a_gang_loses_its_nodes_together_and_a_protected_job_none() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.gang("pretrain", &[0, 1]);
        pool.protect_job(2);
        pool.edit(json!({"disruption": {"notice": "1h"}}));
        pool.maintain(&[0, 1, 2], json!({"action": "Reboot"}));
        assert_eq!([pool.fenced(), pool.lost("train")], ["01", ""]);
        pool.pass_time(HOUR);
        assert_eq!([pool.maintenance_state(), &pool.lost("train"), &pool.lost("reboot")], ["InProgress", "01", "01"]);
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
fn a_containers_result_outlives_a_write_that_is_refused() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0], patch_and_reboot());
        let node = Key::new(Kind::Node, pool.name(0));
        pool.end_tasks_with(0, "no space left\n");
        (pool.stuck, pool.refused) = (["failing-run".into()].into(), [node].into());
        pool.settle();
        pool.refused.clear();
        pool.pass_time(HOUR);
        pool.assert_stalled("no space left");
        let mut upgraded = pool.clone();
        upgraded.roll_out(NEW);
        assert_eq!([upgraded.lost("run"), upgraded.versions()], ["0", "ooooo"]);
        pool.end_maintenance();
        assert!(pool.history().contains(&"0 Returned maintenance".into()), "{:?}", pool.history());
    }
}

#[test]
fn a_node_that_is_deleted_before_it_has_passed_halts_the_rest_and_no_halt_holds_a_clouds_notice() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.settings.cloud_lead = HOUR;
        pool.stuck.insert("run".into());
        pool.maintain(&[0, 1], patch_and_reboot());
        let mut halted = pool.clone();
        pool.remove(Kind::Node, &halted.name(0));
        pool.pass_time(HOUR);
        pool.assert_stalled("deleted before it had passed");
        assert_eq!(pool.lost("train"), "0");
        halted.pass_time(HOUR);
        halted.roll_out(NEW);
        halted.edit_node(
            2,
            json!({"spec": {"taints": [{"key": "aws-node-termination-handler/spot-itn", "effect": "NoSchedule"}]}}),
        );
        assert_eq!([halted.lost("train"), halted.versions()], ["02", "ooooo"]);
    }
}

#[test]
fn an_image_that_is_mistyped_during_the_notice_evicts_nothing_and_keeps_no_hold_back() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit(json!({"disruption": {"notice": "1h"}}));
        pool.maintain(&[0], patch_and_reboot());
        pool.maintain(&[0], json!({"container": {"image": format!("registry.example/patch:{MISSING}")}}));
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!([pool.lost("train"), pool.fenced()], ["", ""]);
        let hold = json!({"spec": {"action": "Hold", "nodes": [pool.name(0)]}});
        pool.put(Kind::Maintenance, "hold", hold);
        (0..2).for_each(|_| pool.pass_time(HOUR));
        assert_eq!(pool.get(Kind::Maintenance, "hold")["status"]["state"], "Held");
    }
}

#[test]
fn a_forecast_has_later_work_both_causes_of_a_node_and_the_holds_that_the_budget_refuses() {
    for (action, expected) in [("Reboot", [(Some(1), 1), (Some(2), 1)]), ("Hold", [(Some(1), 0), (None, 0)])] {
        for mut pool in one_at_a_time(json!({})) {
            let spec =
                json!({"action": action, "nodes": [pool.name(0), pool.name(1)], "notBefore": rfc3339(pool.now + DAY)});
            pool.put(Kind::Maintenance, NAME, json!({"spec": spec}));
            if action == "Reboot" {
                pool.write_spec(json!({"driver": {"version": NEW}}));
            }
            pool.catch_up();
            pool.names(Kind::Node).into_iter().for_each(|node| pool.relist(Stream::Workloads(node)));
            let foreseen = forecast(&pool.snapshot, &pool.settings, pool.now).replacements;
            assert_eq!(
                [0, 1].map(|number| &foreseen[&pool.name(number)]).map(|it| (it.batch, it.also_for.len())),
                expected
            );
        }
    }
}

#[test]
fn a_running_container_guards_its_resource() {
    for mut pool in modelled(json!({}), json!({})) {
        (0..5).for_each(|number| pool.end_job(number));
        pool.stuck.insert("run".into());
        pool.maintain(&[0], patch_and_reboot());
        let (kind, name) = pool.resource();
        assert!(pool.get(kind, &name)["metadata"]["finalizers"].to_string().contains(keys::JOBS_FINALIZER));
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
fn an_eviction_that_was_refused_to_the_end_is_not_in_the_history() {
    for mut pool in one_at_a_time(json!({})) {
        let job = Key::new(Kind::Pod, format!("default/train-{}", pool.name(0)));
        pool.refused.insert(job);
        pool.maintain(&[0], json!({"action": "Reboot"}));
        pool.end_maintenance();
        assert_eq!((pool.lost("train"), pool.history()), (String::new(), vec!["0 Withdrawn maintenance".into()]));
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
fn a_rollout_waits_for_the_hold_on_its_canary() {
    for mut pool in modelled(json!({}), json!({})) {
        let canary = json!({"nodeSelector": {"kubernetes.io/hostname": pool.name(0)}});
        pool.set_policy(json!({"canary": canary}));
        pool.maintain(&[0], json!({"action": "Hold"}));
        pool.roll_out(NEW);
        pool.pass_time(DAY);
        pool.assert_mentions(&["which is to be the canary"]);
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
fn a_node_that_is_done_stays_done_when_it_registers_again_and_the_spec_is_edited() {
    for mut pool in one_at_a_time(json!({})) {
        pool.maintain(&[0], json!({"action": "Reboot"}));
        let name = pool.name(0);
        pool.remove(Kind::Node, &name);
        pool.join(0);
        pool.maintain(&[0, 1], json!({"reason": "edited"}));
        assert_eq!((pool.maintenance_state(), pool.lost("reboot")), ("Complete", "01".into()));
    }
}

#[test]
fn no_job_is_evicted_for_a_container_whose_secret_is_missing() {
    for mut pool in one_at_a_time(json!({})) {
        let mut spec = patch_and_reboot();
        spec["container"]["env"] = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "token", "key": "a"}}}]);
        pool.maintain(&[0], spec);
        pool.assert_stalled("Secret token to be created");
        assert_eq!(pool.lost("train"), "");
        pool.put(Kind::Secret, "token", json!({}));
        pool.settle();
        assert_eq!(pool.maintenance_state(), "Complete");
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
fn a_maintenance_keeps_to_the_window_on_a_node_whose_driver_fails() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.edit(json!({"disruption": {"windows": [{"schedule": "0 0 1 12 *", "duration": "1h"}]}}));
        pool.end_job(0);
        pool.crash_driver(0);
        pool.maintain(&[0], json!({"action": "Reboot"}));
        assert_eq!(pool.lost("web"), "");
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

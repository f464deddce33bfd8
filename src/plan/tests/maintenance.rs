//! Work on whole machines, for both vendors.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool};
use super::machines::modelled;
use super::world::{MISSING, NAMESPACE, NEW, Stream, merge, text};
use crate::model::keys::{self, upkeep};
use crate::model::{Key, Kind};
use crate::plan::status::rfc3339;
use crate::preview::forecast;

pub const NAME: &str = "work";

pub fn one_at_a_time(health: Value) -> [Pool; 2] {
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

    pub fn maintenance_state(&self) -> &str {
        text(&self.get(Kind::Maintenance, NAME)["status"]["state"])
    }

    #[track_caller]
    fn assert_stalled(&self, words: &str) {
        let status = self.get(Kind::Maintenance, NAME)["status"].to_string();
        assert!(self.maintenance_state() == "Stalled" && status.contains(words), "{status}");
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
        pool.gpus.insert(halted.name(0), 7);
        pool.join(0);
        pool.assert_stalled("deleted before it had passed");
        assert_eq!([pool.lost("train"), pool.sick()], ["0", "Reported0"]);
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
fn a_forecast_gives_a_gang_two_batches_for_work_that_is_a_week_apart() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.gang("pretrain", &[0, 1]);
        for (number, name) in ["soon", "later"].into_iter().enumerate() {
            let time = rfc3339(pool.now + if number == 0 { 0 } else { 7 * DAY });
            let spec = json!({"action": "Reboot", "nodes": [pool.name(number)], "notBefore": time});
            pool.put(Kind::Maintenance, name, json!({"spec": spec}));
        }
        pool.catch_up();
        pool.relist(Stream::Jobs);
        pool.names(Kind::Node).into_iter().for_each(|node| pool.relist(Stream::Workloads(node)));
        let foreseen = forecast(&pool.snapshot, &pool.settings, pool.now);
        assert_eq!([0, 1].map(|number| foreseen.replacements[&pool.name(number)].batch), [Some(1), Some(2)]);
        assert_eq!(foreseen.interruptions(&pool.snapshot)[0].restarts, 2);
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
fn a_node_that_is_taken_off_the_list_while_its_container_runs_still_reboots() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0, 1], patch_and_reboot());
        pool.maintain(&[1], json!({}));
        pool.stuck.clear();
        pool.settle();
        assert_eq!([pool.maintenance_state(), &pool.lost("reboot")], ["Complete", "01"]);
        pool.assert_is_well();
    }
}

#[test]
fn a_plugin_that_restarts_as_the_work_begins_excuses_no_lost_gpu() {
    for (has_job, seconds) in [(true, 0), (false, 0), (true, HOUR)] {
        for mut pool in modelled(json!({}), json!({})) {
            if !has_job {
                pool.end_job(0);
            }
            let name = pool.name(0);
            let plugin =
                pool.names(Kind::Pod).into_iter().find(|pod| pod.contains("device-plugin") && pod.ends_with(&name));
            let path = format!("{NAMESPACE}/{}", plugin.unwrap());
            let unready = json!({"type": "Ready", "status": "False", "lastTransitionTime": rfc3339(pool.now)});
            pool.patch(Kind::Pod, &path, json!({"status": {"conditions": [unready]}}));
            pool.now += seconds;
            pool.put(Kind::Maintenance, NAME, json!({"spec": {"action": "Hold", "nodes": [name]}}));
            for _ in 0..30 {
                pool.reconcile();
                let pods = pool.all(Kind::Pod).filter(|pod| pod["metadata"]["deletionTimestamp"].is_string());
                let paths: Vec<_> = pods.map(|pod| format!("default/{}", text(&pod["metadata"]["name"]))).collect();
                paths.iter().for_each(|path| pool.remove(Kind::Pod, path));
            }
            assert_eq!(pool.maintenance_state(), "Held");
            pool.remove(Kind::Pod, &path);
            pool.leave_gpus(0, 7);
            assert_eq!(pool.offered(&name), 7);
            pool.end_maintenance();
            (0..2).for_each(|_| pool.pass_time(HOUR));
            assert_eq!(pool.fenced(), "0", "{has_job} {seconds}");
        }
    }
}

#[test]
fn a_job_that_ends_by_itself_while_its_eviction_is_refused_is_not_in_the_history() {
    for ends_by_itself in [true, false] {
        for mut pool in one_at_a_time(json!({})) {
            pool.refused = [Key::new(Kind::Pod, format!("default/{}", pool.job(0)))].into();
            pool.maintain(&[0], json!({"action": "Reboot"}));
            if ends_by_itself {
                pool.end_job(0);
            }
            pool.refused.clear();
            pool.settle();
            let has_eviction = pool.history().iter().any(|entry| entry.contains("Evicted"));
            assert_eq!((pool.maintenance_state(), has_eviction), ("Complete", !ends_by_itself));
        }
    }
}

#[test]
fn a_container_that_fails_once_its_maintenance_has_been_deleted_is_a_failure_in_the_history() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0], patch_and_reboot());
        pool.end_maintenance();
        pool.stuck = ["failing-run".into()].into();
        pool.settle();
        assert!(pool.history().contains(&"0 Returned maintenance".into()), "{:?}", pool.history());
        pool.assert_is_well();
    }
}

#[test]
fn a_maintenance_that_is_deleted_at_any_step_is_done_in_the_history_only_if_its_node_has_rebooted() {
    for mut pool in modelled(json!({}), json!({})) {
        let spec = json!({"spec": {"action": "Reboot", "nodes": [pool.name(0)]}});
        pool.put(Kind::Maintenance, NAME, spec);
        while pool.lost("reboot").is_empty() {
            pool.reconcile();
            pool.run_controllers();
            let mut ended = pool.clone();
            ended.end_maintenance();
            assert_eq!(ended.history().contains(&"0 Done maintenance".into()), ended.lost("reboot") == "0");
        }
    }
}

#[test]
fn a_busy_node_whose_driver_failed_before_does_not_pass_with_a_new_fault() {
    let [mut pool, _] = modelled(json!({}), json!({}));
    pool.crash_driver(0);
    pool.stuck.insert("run".into());
    pool.maintain(&[0], json!({"action": "Run", "container": {"image": "patch:1"}}));
    pool.pass_time(60);
    pool.detect(0, "True");
    pool.stuck.clear();
    pool.settle();
    assert_eq!([pool.maintenance_state(), &pool.fenced()], ["InProgress", "0"]);
}

#[test]
fn a_container_that_has_begun_gets_its_reboot_even_if_its_maintenance_is_deleted() {
    for mut pool in one_at_a_time(json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0, 1], patch_and_reboot());
        pool.end_maintenance();
        pool.stuck.clear();
        pool.settle();
        assert_eq!(pool.lost("reboot"), "0");
        pool.assert_is_well();
    }
}

#[test]
fn a_node_stays_closed_that_loses_its_record_while_its_container_runs() {
    for mut pool in one_at_a_time(json!({})) {
        pool.stuck.insert("run".into());
        pool.maintain(&[0], patch_and_reboot());
        pool.edit_node(0, json!({"metadata": {"annotations": {keys::DISRUPTION: null}}}));
        assert_eq!(pool.fenced(), "0");
        pool.stuck.clear();
        pool.settle();
        assert_eq!((pool.maintenance_state(), pool.lost("reboot")), ("Complete", "0".into()));
        pool.assert_is_well();
    }
}

#[test]
fn a_container_that_fails_after_an_edit_is_tried_again_only_if_the_edit_has_changed_it() {
    let edits = [json!({"container": {"image": "registry.example/patch:2"}}), json!({"reason": "another"})];
    for (edit, state) in edits.into_iter().zip(["Complete", "Stalled"]) {
        for mut pool in modelled(json!({}), json!({})) {
            pool.stuck.insert("run".into());
            pool.maintain(&[0], patch_and_reboot());
            pool.maintain(&[0], edit.clone());
            let pod = pool.entries(Kind::Pod).find(|(key, _)| key.name.contains("gpu-maintenance-")).unwrap().0.clone();
            pool.patch(Kind::Pod, &pod.name, json!({"status": {"phase": "Failed"}}));
            pool.stuck.clear();
            pool.pass_time(60);
            assert_eq!(pool.maintenance_state(), state);
        }
    }
}

#[test]
fn work_is_not_complete_while_its_container_runs_on_the_last_node_though_that_has_left_the_list() {
    for mut pool in modelled(json!({}), json!({})) {
        pool.maintain(&[1], patch_and_reboot());
        pool.stuck.insert("run".into());
        pool.maintain(&[0, 1], json!({}));
        pool.maintain(&[1], json!({}));
        assert_eq!(pool.maintenance_state(), "InProgress");
        pool.stuck.clear();
        pool.settle();
        assert_eq!([pool.maintenance_state(), &pool.lost("reboot")], ["Complete", "10"]);
        pool.assert_is_well();
    }
}

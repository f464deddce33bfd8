//! Tests of nodes, what is expected of them, and degraded nodes, for both vendors.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool};
use super::machines::modelled;
use super::world::{MISSING, NAMESPACE, NEW, merge, text};
use crate::model::Kind;
use crate::model::keys::{self, health};
use crate::snapshot::Vendor;

const GATE: &str = "starting";

fn burn(more: Value) -> Value {
    let mut test = json!({"name": "burn", "container": {"image": "registry.example/burn:1"}});
    merge(&mut test, &more);
    test
}

fn testing(action: &str, test: Value, policy: Value) -> [Pool; 2] {
    modelled(json!({"action": action}), policy).map(|mut pool| {
        pool.edit(json!({"readinessGate": {"taintKey": GATE}, "health": {"tests": [burn(test.clone())]}}));
        pool.gone.clear();
        pool
    })
}

impl Pool {
    /// Makes these nodes idle, and gives them the startup taint.
    fn arrive(&mut self, numbers: &[usize]) {
        numbers.iter().for_each(|number| self.end_job(*number));
        for name in Vec::from_iter(numbers.iter().map(|number| self.name(*number))) {
            self.patch(Kind::Node, &name, json!({"spec": {"taints": [{"key": GATE, "effect": "NoSchedule"}]}}));
        }
        self.settle();
    }

    pub fn end_tasks_with(&mut self, number: usize, words: &str) {
        let name = self.name(number);
        self.last_words.insert(name, words.into());
    }

    fn test_pods(&self) -> Vec<&Value> {
        self.all(Kind::Pod).filter(|pod| pod["metadata"]["labels"][keys::TASK] == "test").collect()
    }

    fn degraded(&self) -> String {
        self.status().degraded_nodes.iter().map(|node| format!("{}: {}", &node.name[4..], node.evidence)).collect()
    }

    fn avoided(&self) -> usize {
        self.all(Kind::Node).filter(|node| node["spec"]["taints"].to_string().contains(health::DEGRADED)).count()
    }
}

#[test]
fn new_nodes_are_tested_side_by_side_and_one_that_fails_stays_closed_until_it_passes() {
    for mut pool in testing("Report", json!({"when": ["Join"]}), json!({})) {
        pool.stuck.insert("test".into());
        pool.arrive(&[0, 1]);
        pool.restart();
        pool.settle();
        let limits =
            pool.test_pods().into_iter().map(|pod| pod["spec"]["containers"][0]["resources"]["limits"].to_string());
        assert_eq!(
            (limits.filter(|limits| limits.ends_with(r#"/gpu":"8"}"#)).count(), pool.fences()),
            (2, vec![GATE; 2])
        );
        pool.end_tasks_with(1, "GPU 3 gives wrong sums");
        pool.stuck = ["failing-test".into()].into();
        pool.pass_time(60);
        pool.assert_mentions(&["its test burn has not passed", "wrong sums"]);
        pool.stuck.clear();
        pool.say(0, "test");
        assert_eq!((pool.sick(), pool.fences(), pool.test_pods().len()), ("Reported1".into(), vec![GATE], 1));
        pool.say(1, "release");
        pool.assert_is_well();
        assert_eq!((pool.lost("test").len(), pool.lost("train")), (3, String::new()));
    }
}

#[test]
fn a_test_that_cannot_run_is_reported_and_is_no_fault() {
    let ended = |code: u8| json!({"phase": "Failed", "conditions": null, "containerStatuses": [{"name": "test", "state": {"terminated": {"exitCode": code}}}]});
    let pulling = json!({"conditions": null, "containerStatuses": [{"name": "test", "state": {"waiting": {"reason": "ErrImagePull"}}}]});
    for (status, words) in [(ended(127), "to be corrected"), (pulling, "to get its image")] {
        for mut pool in testing("Repair", json!({"when": ["Join"]}), json!({})) {
            pool.stuck.insert("test".into());
            pool.arrive(&[0]);
            let path = format!("gpu/{}", pool.test_pods()[0]["metadata"]["name"].as_str().unwrap());
            pool.patch(Kind::Pod, &path, json!({"status": status}));
            (0..2).for_each(|_| pool.pass_time(DAY));
            pool.assert_mentions(&["TestCannotRun", words]);
            assert_eq!(pool.reconcile(), []);
            assert_eq!((pool.sick(), pool.fences()), (String::new(), vec![GATE]));
            pool.stuck.clear();
            pool.edit(
                json!({"health": {"tests": [burn(json!({"when": ["Join"], "container": {"image": "other:1"}}))]}}),
            );
            pool.assert_is_well();
        }
    }
}

#[test]
fn a_canary_that_fails_its_test_is_rolled_back_and_tested_again() {
    for mut pool in testing("Report", json!({"when": ["Upgrade"]}), json!({"autoRollback": true})) {
        let mut good = pool.clone();
        good.roll_out(NEW);
        good.assert_is("nnnnn", "", "ready");
        assert_eq!(good.lost("test"), "01234");
        pool.stuck.insert("failing-test".into());
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| world.gone.iter().any(|pod| pod.starts_with("test")));
        pool.stuck.clear();
        pool.pass_time(60);
        pool.assert_is("ooooo", "", "RolledBack");
        assert_eq!([pool.lost("train"), pool.lost("test"), pool.sick()], ["0", "00", ""]);
    }
}

#[test]
fn a_repair_and_a_maintenance_end_with_the_test() {
    for mut pool in testing("Repair", json!({"when": ["Repair", "Maintenance"]}), json!({})) {
        pool.say(0, "repair");
        pool.maintain(&[1], json!({"action": "Reboot"}));
        pool.end_maintenance();
        pool.maintain(&[2], json!({"action": "Test"}));
        pool.assert_is_well();
        assert_eq!([pool.lost("reboot"), pool.lost("test")], ["01", "012"]);
    }
}

#[test]
fn a_node_that_fails_is_rebooted_once_and_parked_if_it_fails_again() {
    for mut pool in testing("Repair", json!({"every": "168h"}), json!({})) {
        pool.stuck.insert("failing-test".into());
        pool.end_job(0);
        (0..3).for_each(|_| pool.pass_time(HOUR));
        assert_eq!([pool.lost("test"), pool.lost("reboot"), pool.sick()], ["00", "0", "Parked0"]);
    }
}

#[test]
fn a_periodic_test_takes_idle_nodes_in_turn_closes_none_and_gives_way() {
    for mut pool in testing("Repair", json!({"every": "168h"}), json!({})) {
        pool.stuck.insert("test".into());
        [0, 1].into_iter().for_each(|number| pool.end_job(number));
        let [pod] = pool.test_pods()[..] else { panic!("{:?}", pool.test_pods()) };
        assert_eq!((&pod["spec"]["priorityClassName"], pool.fences()), (&json!("gpu-operator-test"), vec![]));
        let name = pool.name(0);
        pool.add_workload("train", &name, 1);
        pool.settle();
        assert!(pool.events.iter().any(|event| event.reason == "GPUTestPreempted"));
        assert_eq!(
            pool.test_pods().iter().map(|pod| &pod["spec"]["nodeName"]).collect::<Vec<_>>(),
            [&json!(pool.name(1))]
        );
        pool.stuck.clear();
        pool.settle();
        (0..6).for_each(|_| pool.pass_time(DAY));
        assert_eq!(pool.lost("test"), "1");
        pool.stuck.insert("test".into());
        pool.pass_time(2 * DAY);
        pool.roll_out(NEW);
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_test_that_fails_everywhere_stops_at_max_unhealthy() {
    for mut pool in testing("Quarantine", json!({"every": "1h"}), json!({})) {
        pool.stuck.insert("failing-test".into());
        (0..5).for_each(|number| pool.end_job(number));
        (0..3).for_each(|_| pool.pass_time(HOUR));
        assert_eq!(
            (pool.lost("test"), pool.fences().len(), pool.verdict()),
            ("01".into(), 1, "TooManyUnhealthy".into())
        );
    }
}

#[test]
fn a_slow_node_is_named_once_there_are_enough_to_compare_and_loses_nothing() {
    for mut pool in testing("Repair", json!({"every": "168h"}), json!({})) {
        for (number, figure) in [410, 640, 652, 600, 645].into_iter().enumerate() {
            assert_eq!(pool.degraded(), "");
            pool.end_tasks_with(number, &json!({"tflops": figure, "model": "text"}).to_string());
            pool.end_job(number);
        }
        pool.assert_is_well();
        assert_eq!(
            (&*pool.degraded(), pool.avoided()),
            ("0: its test burn gave tflops 410, and the median of like nodes is 640", 1)
        );
        assert!(pool.entries_filed().iter().any(|entry| entry.detail == "the test burn has passed, tflops 410"));
        pool.say(0, "release");
        assert_eq!((&*pool.degraded(), pool.avoided()), ("", 0));
    }
}

#[test]
fn a_node_with_less_than_is_expected_stays_closed_if_it_is_new_and_keeps_its_job_if_not() {
    for mut pool in testing("Repair", json!({}), json!({})) {
        pool.settings.images.insert("OPERATOR_IMAGE".into(), "operator:1".into());
        pool.edit(json!({"health": {"expect": {"gpus": 16}}}));
        pool.arrive(&[0]);
        pool.pass_time(DAY);
        assert_eq!((pool.fences(), pool.lost("train"), pool.avoided()), (vec![GATE], String::new(), 5));
        pool.assert_mentions(&["stays until the node is whole: it has 8 of 16 GPUs"]);
        pool.edit(json!({"health": {"agent": {"enabled": true}, "expect": {"gpus": 8, "ports": 4}}}));
        pool.assert_mentions(&["the health agent has counted its ports"]);
        for (number, status, ports, message) in [(0, "False", 4, ""), (1, "True", 3, "the port mlx5_1/1 is down")] {
            let name = pool.name(number);
            pool.set_condition(&name, json!({"type": health::WEAR, "status": status, "reason": format!("ActivePorts{ports}"), "message": message}));
        }
        pool.settle();
        assert_eq!(
            (pool.fences(), &*pool.degraded()),
            (vec![], "1: it has 3 of 4 active ports that are expected; the port mlx5_1/1 is down")
        );
    }
}

#[test]
fn a_mistake_in_a_test_names_its_field() {
    for (mistake, field) in [
        (json!({"every": "weekly"}), "tests[0].every"),
        (json!({"tolerance": "0.1"}), "tests[0].tolerance"),
        (json!({"diagnosticLevel": 2}), "exactly one of"),
        (json!({"name": "Burn"}), "tests[0].name"),
    ] {
        testing("Report", mistake, json!({})).iter().for_each(|pool| pool.assert_mentions(&["InvalidSetting", field]));
    }
}

#[test]
fn a_driver_that_makes_its_canary_slower_goes_no_further() {
    for mut pool in testing("Report", json!({"when": ["Upgrade"]}), json!({})) {
        pool.end_tasks_with(0, r#"{"tflops": 640}"#);
        pool.end_job(0);
        pool.say(0, "test");
        pool.end_tasks_with(0, r#"{"tflops": 300}"#);
        pool.roll_out(NEW);
        pool.assert_mentions(&["UpgradeFailed", "it gave tflops 300, and 640 before the upgrade"]);
        assert_eq!(pool.versions(), "noooo");
        pool.say(0, "release");
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_failure_counts_though_a_job_has_landed_before_it_was_read() {
    for mut pool in testing("Report", json!({"every": "168h"}), json!({})) {
        pool.stuck.insert("test".into());
        pool.end_job(0);
        pool.stuck = ["failing-test".into()].into();
        pool.run_controllers();
        let name = pool.name(0);
        pool.add_workload("train", &name, 1);
        pool.restart();
        pool.settle();
        assert_eq!(pool.sick(), "Reported0");
    }
}

#[test]
fn a_new_node_that_passed_without_all_its_gpus_is_tested_again_with_them() {
    for mut pool in testing("Report", json!({"when": ["Join"]}), json!({})) {
        pool.edit(json!({"health": {"expect": {"gpus": 9}}}));
        pool.arrive(&[0]);
        pool.say(0, "test");
        assert_eq!((pool.lost("test"), pool.fences()), ("0".into(), vec![GATE]));
        pool.edit(json!({"health": {"expect": {"gpus": 8}}}));
        assert_eq!((pool.lost("test"), pool.fences()), ("00".into(), vec![]));
    }
}

#[test]
fn a_node_that_loses_its_driver_is_not_tested() {
    for mut pool in testing("Repair", json!({"when": ["Upgrade"]}), json!({})) {
        pool.stuck.insert("failing-test".into());
        let switch = if pool.vendor == Vendor::Amd { "enable" } else { "enabled" };
        pool.edit(json!({"driver": {switch: false}}));
        assert!(!pool.lost("train").is_empty());
        assert_eq!((pool.test_pods().len(), pool.lost("test"), pool.lost("reboot")), (0, String::new(), String::new()));
    }
}

#[test]
fn a_maintenance_evicts_no_job_for_a_test_that_is_skipped_or_cannot_be_pulled() {
    let missing = burn(json!({"container": {"image": format!("registry.example/burn:{MISSING}")}}));
    let skipped = [json!({"name": "a", "recipe": "gst_single"}), json!({"name": "a", "diagnosticLevel": 1})];
    for (mut pool, skipped) in modelled(json!({}), json!({})).into_iter().zip(skipped) {
        for test in [skipped, missing.clone()] {
            pool.edit(json!({"health": {"tests": [test]}}));
            pool.maintain(&[0], json!({"action": "Test"}));
            pool.pass_time(HOUR);
            assert_eq!(pool.lost("train"), "");
            assert_eq!(pool.get(Kind::Maintenance, "work")["status"]["state"], "Stalled");
        }
    }
}

#[test]
fn a_failure_stays_once_the_node_skips_its_test() {
    let [mut pool, _] = modelled(json!({"action": "Quarantine"}), json!({}));
    pool.edit(json!({"health": {"tests": [{"name": "diag", "diagnosticLevel": 2}]}}));
    pool.end_job(0);
    pool.stuck.insert("failing-test".into());
    pool.say(0, "test");
    pool.edit(json!({"health": {"tests": [{"name": "diag", "recipe": "gst_single"}]}}));
    pool.pass_time(HOUR);
    assert_eq!(pool.fences(), [health::TAINT]);
}

#[test]
fn a_test_that_a_shutdown_cuts_short_has_not_passed() {
    for mut pool in testing("Report", json!({"when": ["Join"]}), json!({})) {
        pool.stuck.insert("test".into());
        pool.arrive(&[0]);
        let name = pool.test_pods()[0]["metadata"]["name"].as_str().unwrap().to_owned();
        let status = json!({"status": {"phase": "Succeeded", "reason": "Terminated"}});
        pool.patch(Kind::Pod, &format!("{}/{name}", lab::NAMESPACE), status);
        pool.reconcile();
        pool.settle();
        assert_eq!(pool.fences(), [GATE]);
    }
}

#[test]
fn a_test_gives_way_to_a_job_that_cannot_preempt_it() {
    for mut pool in testing("Report", json!({}), json!({})) {
        let mut job = pool.get(Kind::Pod, &format!("default/{}", pool.job(0))).clone();
        pool.end_job(0);
        pool.stuck.insert("test".into());
        pool.say(0, "test");
        merge(&mut job, &json!({"spec": {"nodeName": null, "preemptionPolicy": "Never"}, "status": null}));
        pool.put(Kind::Pod, "default/polite", job);
        pool.settle();
        assert_eq!(pool.test_pods().len(), 1);
        pool.pass_time(10);
        assert_eq!(pool.test_pods().len(), 0);
    }
}

#[test]
fn a_lost_record_of_tests_is_no_pass() {
    let lose = json!({"metadata": {"annotations": {health::TESTS: null}}});
    for mut pool in testing("Quarantine", json!({}), json!({})) {
        pool.end_job(0);
        pool.stuck.insert("failing-test".into());
        pool.say(0, "test");
        pool.stuck = ["test".into()].into();
        pool.edit_node(0, lose.clone());
        pool.maintain(&[1], json!({"action": "Test"}));
        pool.edit_node(1, lose.clone());
        assert_eq!(
            (pool.fenced().contains('1'), pool.sick(), pool.test_pods().len()),
            (true, "Quarantined0".into(), 2)
        );
        pool.stuck.clear();
        pool.settle();
        pool.assert_is_well();
    }
}

#[test]
fn a_node_that_has_failed_stays_closed_when_both_of_its_records_are_lost() {
    for mut pool in testing("Quarantine", json!({}), json!({})) {
        pool.end_job(0);
        pool.stuck.insert("failing-test".into());
        pool.say(0, "test");
        pool.edit_node(0, json!({"metadata": {"annotations": {health::TESTS: null, health::RECORD: null}}}));
        pool.pass_time(HOUR);
        assert_eq!((pool.sick(), pool.fences()), ("Quarantined0".into(), vec![health::TAINT]));
        pool.assert_mentions(&["its test burn has not passed"]);
    }
}

#[test]
fn a_node_that_offers_too_few_gpus_stays_closed_before_it_has_been_counted() {
    for mut pool in testing("Report", json!({}), json!({})) {
        pool.edit(json!({"health": {"expect": {"gpus": 8}}}));
        let (name, resource) =
            (pool.name(0), if pool.vendor == Vendor::Amd { "amd.com/gpu" } else { "nvidia.com/gpu" });
        let plugin =
            pool.names(Kind::Pod).into_iter().find(|pod| pod.contains("device-plugin") && pod.ends_with(&name));
        pool.remove(Kind::Pod, &plugin.unwrap());
        let node = json!({
            "metadata": {"annotations": {keys::GPUS: null, keys::amd::GPUS: null}},
            "spec": {"taints": [{"key": GATE, "effect": "NoSchedule"}]},
            "status": {"capacity": {resource: "7"}, "allocatable": {resource: "7"}},
        });
        pool.patch(Kind::Node, &name, node);
        pool.reconcile();
        assert_eq!(pool.fences(), [GATE]);
    }
}

#[test]
fn a_tests_own_container_decides_though_a_sidecar_runs_on() {
    for (code, sick, pods) in [(0, "", 0), (1, "Quarantined0", 0)] {
        for mut pool in testing("Quarantine", json!({}), json!({})) {
            pool.end_job(0);
            pool.stuck.insert("test".into());
            pool.say(0, "test");
            let path = format!("{NAMESPACE}/{}", text(&pool.test_pods()[0]["metadata"]["name"]));
            let statuses = json!([
                {"name": "istio-proxy", "state": {"running": {}}},
                {"name": "test", "state": {"terminated": {"exitCode": code}}},
            ]);
            pool.patch(Kind::Pod, &path, json!({"status": {"containerStatuses": statuses}}));
            (0..2).for_each(|_| pool.pass_time(HOUR));
            assert_eq!((pool.sick(), pool.test_pods().len()), (sick.into(), pods));
        }
    }
}

#[test]
fn a_maintenance_whose_test_fails_after_a_hold_is_stalled() {
    for mut pool in testing("Quarantine", json!({}), json!({})) {
        pool.stuck.insert("test".into());
        pool.maintain(&[0, 1], json!({"action": "Test"}));
        let hold = json!({"spec": {"action": "Hold", "nodes": [pool.name(0)]}});
        pool.put(Kind::Maintenance, "hold", hold);
        pool.settle();
        pool.stuck = ["failing-test".into()].into();
        pool.remove(Kind::Maintenance, "hold");
        pool.pass_time(HOUR);
        assert_eq!(pool.maintenance_state(), "Stalled");
    }
}

#[test]
fn no_change_starts_or_passes_without_its_test_while_the_settings_cannot_be_read() {
    for mut pool in testing("Report", json!({"when": ["Upgrade"]}), json!({})) {
        let mut earlier = pool.clone();
        earlier.end_job(4);
        earlier.stuck.insert("test".into());
        earlier.say(4, "test");
        earlier.edit(json!({"health": {"rebootTimeout": "1d"}, "driver": {"version": NEW}}));
        assert_eq!((earlier.lost("train"), earlier.test_pods().len()), (String::new(), 0));
        pool.stuck.insert("test".into());
        pool.roll_out(NEW);
        pool.edit(json!({"health": {"rebootTimeout": "1d"}}));
        pool.pass_time(HOUR / 2);
        assert_eq!((pool.lost("train"), pool.fenced(), pool.test_pods().len()), ("0".into(), "0".into(), 1));
        pool.stuck.clear();
        pool.edit(json!({"health": {"rebootTimeout": "1h"}}));
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_test_whose_init_container_fails_is_no_fault() {
    for mut pool in testing("Repair", json!({}), json!({})) {
        pool.end_job(0);
        pool.stuck.insert("test".into());
        pool.say(0, "test");
        let path = format!("{NAMESPACE}/{}", text(&pool.test_pods()[0]["metadata"]["name"]));
        let init = json!([{"name": "istio-init", "state": {"terminated": {"exitCode": 1}}}]);
        let status = json!({"phase": "Failed", "conditions": null, "initContainerStatuses": init});
        pool.patch(Kind::Pod, &path, json!({"status": status}));
        pool.settle();
        assert_eq!(pool.sick(), "");
        pool.assert_mentions(&["its init container istio-init has failed"]);
    }
}

#[test]
fn a_failure_and_its_taint_outlast_settings_that_cannot_be_read() {
    for mut pool in testing("Quarantine", json!({"when": ["Join"]}), json!({})) {
        let [wrong, right] = ["1d", "1h"].map(|time| json!({"health": {"rebootTimeout": time}}));
        let untaint = json!({"spec": {"taints": null}});
        pool.stuck.insert("test".into());
        pool.arrive(&[0]);
        pool.edit(wrong.clone());
        pool.stuck = ["failing-test".into()].into();
        pool.settle();
        pool.stuck = ["test".into()].into();
        pool.edit_node(0, untaint.clone());
        pool.edit(right);
        assert_eq!(pool.sick(), "Quarantined0");
        pool.edit(wrong);
        pool.edit_node(0, untaint);
        assert_eq!(pool.fences(), [health::TAINT]);
    }
}

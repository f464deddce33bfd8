//! The agent's findings, resets, tests after a repair, and replacements.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::{FAULT, watched, with_workflow};
use super::world::{NAMESPACE, merge, text};
use crate::api::Remedy::{self, Person, Reboot, Reset};
use crate::faults::Finding;
use crate::model::keys::{self, deploy};
use crate::model::{Event, Kind};
use crate::operands::nvidia::health_agent::NAME as AGENT;

const REPLACE: &str = "AcceleratedHardwareReady";

/// A pool of NVIDIA's with the agent.
pub fn with_agent(health: Value) -> Pool {
    let ([mut pool, _], mut all) = (watched(json!({})), json!({"action": "Repair", "agent": {"enabled": true}}));
    merge(&mut all, &health);
    pool.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:1".into());
    pool.edit(json!({"health": all}));
    (0..5).for_each(|number| pool.find(number, Finding::Well));
    pool.gone.clear();
    pool
}

fn fault(remedy: Remedy, evidence: &str) -> Finding {
    Finding::Fault(evidence.split(", ").map(|part| (remedy, part.into())).collect(), String::new())
}

impl Pool {
    pub fn find(&mut self, number: usize, finding: Finding) {
        let name = self.name(number);
        let condition = finding.condition(text(&self.get(Kind::Node, &name)["status"]["nodeInfo"]["bootID"]));
        self.set_condition(&name, condition);
        self.settle();
    }

    pub fn find_fault(&mut self, number: usize, remedy: Remedy) {
        self.find(number, fault(remedy, &format!("Xid for {remedy:?}")));
    }

    /// What was done to the nodes, in its order.
    pub fn steps(&self) -> String {
        let steps = self.gone.iter().filter_map(|pod| pod.split('-').next());
        steps.filter(|step| ["train", "web", "reset", "reboot", "test"].contains(step)).collect::<Vec<_>>().join(" ")
    }

    fn events_after(&mut self, status: &str) -> Vec<Event> {
        let (name, mut events) = (self.name(0), Vec::new());
        self.set_condition(&name, json!({"type": FAULT, "status": status}));
        for _ in 0..30 {
            self.now += 5;
            events.extend(self.reconcile().into_iter().flat_map(|action| action.events));
            self.run_controllers();
        }
        events
    }
}

#[test]
fn only_the_running_agents_word_on_this_boot_returns_a_node() {
    let mut pool = with_agent(json!({}));
    pool.find(1, Finding::Unknown("nvidia-smi exits with 9".into()));
    pool.assert_is_well();
    pool.find_fault(0, Reset);
    assert_eq!(pool.steps(), "train web reboot", "a reset has to be allowed");
    pool.assert_mentions(&["Xid for Reset", "it has not reported since the node booted"]);
    pool.force(&format!("{NAMESPACE}/{AGENT}-gpu-0"), lab::PodState::Waiting("CrashLoopBackOff"));
    pool.settle();
    pool.find(0, Finding::Well);
    pool.assert_mentions(&["it waits for the health agent to run"]);
    pool.forced.clear();
    pool.settle();
    pool.assert_is_well();
}

#[test]
fn a_fault_of_an_earlier_boot_or_of_an_agent_that_was_turned_off_disturbs_nothing() {
    let mut pool = with_agent(json!({}));
    pool.set_condition("gpu-0", fault(Reboot, "Xid 79").condition("earlier"));
    pool.settle();
    pool.edit(json!({"health": {"agent": null}}));
    pool.find_fault(1, Reboot);
    pool.assert_is_well();
    assert_eq!(pool.steps(), "");
}

#[test]
fn a_release_holds_for_the_fault_that_it_was_said_for_and_hides_no_other() {
    let mut pool = with_agent(json!({"action": "Quarantine"}));
    pool.find_fault(0, Reset);
    pool.say(0, "release");
    pool.find(0, Finding::Unknown("it is restarting".into()));
    pool.find_fault(0, Reset);
    pool.assert_is_well();
    pool.find_fault(0, Person);
    pool.detect(1, "True");
    pool.say(1, "release");
    pool.offer(1, 7, 8);
    assert_eq!(pool.sick(), "Quarantined0 Reported1");
}

#[test]
fn a_new_operator_restarts_no_agent_and_the_plugin_withdraws_no_gpu_for_a_harmless_code() {
    let mut pool = with_agent(json!({}));
    pool.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:2".into());
    pool.settle();
    assert_eq!(pool.gone, [""; 0]);
    pool.edit(json!({"health": {"xids": {"63": "Reboot"}}}));
    let [agent, plugin] =
        [AGENT, "nvidia-device-plugin-daemonset"].map(|name| pool.get(Kind::DaemonSet, name).to_string());
    assert!(agent.contains("operator:2") && plugin.contains(",60,61,65,") && plugin.contains(",94,"), "{plugin}");
    pool.edit(json!({"health": {"xids": {"Xid 63": "Reboot"}}}));
    pool.assert_mentions(&["InvalidSetting", "spec.health.xids", "the number alone"]);
}

#[test]
fn a_reset_takes_only_the_gpu_pods_and_runs_once_the_clients_have_gone() {
    let mut pool = with_agent(json!({"allowReset": true}));
    pool.find_fault(0, Reset);
    let place = |pod: &str| pool.gone.iter().position(|gone| gone.starts_with(pod)).unwrap();
    assert!(
        [AGENT, "nvidia-device-plugin"].iter().all(|client| (place("train")..place("reset")).contains(&place(client)))
    );
    assert_eq!((pool.steps(), pool.sick()), ("train reset".into(), "Verifying0".into()));
    assert_eq!((pool.lost("driver"), pool.label("gpu-0", deploy::CLIENT)), (String::new(), Some("true")));
    pool.find(0, Finding::Well);
    pool.assert_is_well();
}

#[test]
fn a_reset_that_fails_hangs_or_cures_nothing_is_followed_by_reboots_and_then_by_a_person() {
    for trouble in ["failing-reset", "reset", "none"] {
        let mut pool = with_agent(json!({"allowReset": true}));
        pool.stuck.insert(trouble.into());
        pool.find_fault(0, Reset);
        for _ in 0..6 {
            pool.find_fault(0, Reset);
            pool.pass_time(1200);
        }
        assert!(pool.steps().ends_with("web reboot reboot"), "{trouble}: {}", pool.steps());
        assert_eq!((pool.sick(), pool.label("gpu-0", deploy::CLIENT)), ("Parked0".into(), Some("true")));
        pool.assert_mentions(&["reset or rebooted 3 times"]);
    }
}

#[test]
fn a_node_that_keeps_falling_sick_is_emptied_before_it_is_parked() {
    let mut pool = with_agent(json!({}));
    for _ in 0..4 {
        pool.find(0, Finding::Well);
        pool.add_workload("train", "gpu-0", 1);
        pool.find_fault(0, Reboot);
    }
    assert_eq!((pool.lost("train"), pool.lost("reboot"), pool.sick()), ("0000".into(), "000".into(), "Parked0".into()));
}

#[test]
fn a_validator_that_does_not_pass_after_a_reboot_leads_to_another_reboot() {
    let [mut pool, _] = watched(json!({"action": "Repair"}));
    pool.detect(0, "True");
    pool.stuck.insert("nvidia-operator-validator".into());
    pool.detect(0, "False");
    (0..4).for_each(|_| pool.pass_time(1200));
    assert_eq!((pool.lost("reboot"), pool.sick()), ("000".into(), "Parked0".into()));
}

#[test]
fn a_node_that_fails_its_test_is_rebooted_after_a_reset_and_waits_for_a_person_after_a_reboot() {
    for (trouble, why) in [("failing-test", "has not passed: pod nvidia-test-"), ("test", "in 20m")] {
        let mut pool = with_agent(json!({"allowReset": true, "diagnosticLevel": 2}));
        pool.stuck.insert(trouble.into());
        pool.find_fault(0, Reset);
        for _ in 0..2 {
            pool.find(0, Finding::Well);
            pool.pass_time(1200);
        }
        pool.stuck.clear();
        pool.pass_time(DAY);
        pool.assert_mentions(&["NodeParked", why]);
        assert_eq!((pool.lost("reset"), pool.lost("reboot")), ("0".into(), "0".into()));
        pool.say(0, "repair");
        pool.find(0, Finding::Well);
        pool.assert_is_well();
        assert!(pool.steps().ends_with("reboot test"), "{}", pool.steps());
    }
}

/// Takes the first node through a reboot, and gives the path of its test's pod, which does not end by itself.
fn start_test(pool: &mut Pool) -> String {
    pool.stuck.insert("test".into());
    pool.find_fault(0, Reboot);
    pool.find(0, Finding::Well);
    pool.entries(Kind::Pod).find(|(_, pod)| pod["metadata"]["labels"][keys::TASK] == "test").unwrap().0.name.clone()
}

#[test]
fn a_test_that_is_killed_runs_again_and_is_no_failure() {
    let mut pool = with_agent(json!({"diagnosticLevel": 2}));
    let (path, killed) = (start_test(&mut pool), json!({"name": "test", "state": {"terminated": {"exitCode": 137}}}));
    pool.patch(Kind::Pod, &path, json!({"status": {"phase": "Failed", "containerStatuses": [killed]}}));
    pool.stuck.clear();
    pool.settle();
    pool.pass_time(30);
    pool.assert_is_well();
    assert!(pool.steps().ends_with("reboot test"), "{}", pool.steps());
}

#[test]
fn a_test_that_cannot_get_its_image_is_waited_for_and_gives_no_node_up() {
    let mut pool = with_agent(json!({"diagnosticLevel": 2, "replacementCondition": "Replace"}));
    let path = start_test(&mut pool);
    let waiting = json!({"name": "test", "state": {"waiting": {"reason": "ImagePullBackOff"}}});
    pool.patch(
        Kind::Pod,
        &path,
        json!({"status": {"phase": "Pending", "conditions": null, "containerStatuses": [waiting]}}),
    );
    (0..3).for_each(|_| pool.pass_time(DAY));
    assert_eq!(
        (pool.sick(), pool.lost("reboot"), pool.condition(0, "Replace")),
        ("Verifying0".into(), "0".into(), None)
    );
    pool.assert_mentions(&["to get its image"]);
    pool.stuck.clear();
    pool.patch(Kind::Pod, &path, json!({"status": null}));
    pool.settle();
    pool.assert_is_well();
}

#[test]
fn no_test_runs_on_a_node_that_was_never_emptied() {
    let mut pool = with_agent(json!({"action": "Quarantine", "diagnosticLevel": 1}));
    pool.find_fault(0, Reboot);
    pool.find(0, Finding::Well);
    pool.assert_is_well();
    assert_eq!(pool.steps(), "");
}

#[test]
fn only_a_node_that_is_parked_and_drained_asks_to_be_replaced_and_only_until_it_is_well() {
    let conditions = json!([{"type": FAULT, "repair": "Person"}]);
    let health =
        json!({"action": "Repair", "conditions": conditions, "replacementCondition": REPLACE, "maxUnhealthy": 2});
    for mut pool in watched(health) {
        let bare = format!("default/web-{}", pool.name(1));
        pool.patch(Kind::Pod, &bare, json!({"metadata": {"ownerReferences": null}}));
        (0..2).for_each(|number| pool.detect(number, "True"));
        assert_eq!((pool.sick(), pool.steps()), ("Parked0 Repairing1".into(), "train web".into()));
        assert_eq!([0, 1].map(|number| pool.condition(number, REPLACE)), [Some("False"), None]);
        pool.assert_mentions(&["asks for its replacement"]);
        pool.say(0, "release");
        assert_eq!(pool.condition(0, REPLACE), Some("True"));
        pool.edit(json!({"health": {"replacementCondition": FAULT}}));
        pool.assert_mentions(&["InvalidSetting", "not the replacementCondition"]);
    }
}

#[test]
fn a_parked_node_is_not_replaced_while_it_is_held_nor_once_that_has_cured_it() {
    let conditions = json!([{"type": FAULT, "repair": "Person"}]);
    for mut pool in watched(json!({"action": "Repair", "conditions": conditions, "replacementCondition": REPLACE})) {
        pool.detect(0, "True");
        assert_eq!(pool.condition(0, REPLACE), Some("False"));
        pool.maintain(&[0], json!({"action": "Hold"}));
        assert_eq!(pool.condition(0, REPLACE), Some("True"));
        pool.detect(0, "False");
        pool.end_maintenance();
        pool.pass_time(DAY);
        assert_eq!((pool.sick(), pool.condition(0, REPLACE)), ("Parked0".into(), Some("True")));
        pool.detect(0, "True");
        assert_eq!(pool.condition(0, REPLACE), Some("False"));
    }
}

#[test]
fn amds_workflow_runs_its_test_and_has_its_events() {
    let profile = json!({"framework": "RVS", "recipe": "gst_single", "iterations": 2, "timeoutSeconds": 600});
    let mapping = json!({"validationTestsProfile": profile, "notifyRemediationMessage": "Look.", "notifyTestFailureMessage": "Call."});
    for (trouble, end) in [("none", "succeeded: The"), ("failing-test", "failed: Call.")] {
        let mut pool = with_workflow(mapping.clone(), json!({"testerImage": "r.example/tester:1"}));
        pool.stuck.insert(trouble.into());
        let events = [pool.events_after("True"), pool.events_after("False")].concat();
        let events = events.iter().filter(|event| event.reason == "AMDGPUUnhealthy");
        let events: Vec<_> = events.map(|event| format!("{}: {}", event.name.unwrap(), event.note)).collect();
        assert!(events.len() == 2 && events[0].starts_with("amd-gpu-remediation-required: Look."), "{events:?}");
        assert!(events[1].starts_with(&format!("amd-gpu-remediation-{end}")), "{events:?}");
        assert_eq!(pool.steps(), "train web reboot test");
        pool.pass_time(HOUR);
        let kept = pool.all(Kind::Pod).find(|pod| pod["metadata"]["labels"][keys::TASK] == "test");
        assert_eq!((kept.is_some(), pool.fences().len()), (trouble != "none", usize::from(trouble != "none")));
        if let Some(pod) = kept {
            let config: Value = text(&pod["metadata"]["annotations"]["gpu-operator/test"]).parse().unwrap();
            assert_eq!(
                config["TestConfig"]["GPU_HEALTH_CHECK"]["TestLocationTrigger"]["amd-0"]["TestParameters"]["MANUAL"],
                json!({"TestCases": [{"Framework": "RVS", "Recipe": "gst_single", "Iterations": 2, "StopOnFailure": false, "TimeoutSeconds": 600}]})
            );
            assert_eq!(pod["spec"]["containers"][0]["image"], "r.example/tester:1");
        }
    }
}

#[test]
fn a_released_node_stays_released_when_its_fault_is_reported_with_less_evidence() {
    let mut pool = with_agent(json!({"action": "Quarantine"}));
    pool.find(0, fault(Reset, "Xid 48, it asks for a reset"));
    pool.say(0, "release");
    pool.find(0, fault(Reset, "Xid 48"));
    pool.assert_is_well();
}

#[test]
fn a_partitioned_node_is_not_tested_and_with_repairs_on_the_plugin_withdraws_no_gpu_for_a_harmless_code() {
    let [mut pool, _] = watched(json!({"action": "Repair", "diagnosticLevel": 1}));
    pool.relabel("gpu-0", json!({keys::MIG_CONFIG: "all-1g.10gb"}));
    pool.say(0, "repair");
    pool.assert_is_well();
    assert_eq!(pool.steps(), "train web reboot");
    assert!(pool.get(Kind::DaemonSet, "nvidia-device-plugin-daemonset").to_string().contains(",94,"));
}

#[test]
fn amds_workflow_keeps_its_taint_and_its_test_while_the_count_lags() {
    let mut pool = with_workflow(json!({"validationTestsProfile": {"framework": "RVS", "recipe": "mem"}}), json!({}));
    pool.detect(0, "True");
    pool.offer(0, 7, 8);
    pool.detect(0, "False");
    assert!(pool.fences().contains(&keys::amd::SICK_TAINT));
    pool.offer(0, 8, 8);
    pool.pass_time(60);
    pool.assert_is_well();
    assert_eq!(pool.steps(), "train web reboot test");
}

#[test]
fn a_plugin_that_the_reboot_took_away_comes_back_while_the_node_is_still_tainted() {
    for mut pool in watched(json!({"action": "Repair"})) {
        pool.detect(0, "True");
        let plugin = format!("-{}", pool.name(0));
        let find = |pool: &Pool| {
            pool.names(Kind::Pod).into_iter().find(|pod| pod.contains("device-plugin") && pod.ends_with(&plugin))
        };
        let pod = find(&pool).unwrap();
        pool.remove(Kind::Pod, &format!("{NAMESPACE}/{pod}"));
        assert_eq!(find(&pool), None);
        pool.settle();
        assert_eq!((find(&pool), pool.sick()), (Some(pod), "Verifying0".into()));
        assert!(pool.fences().contains(&"gpu-operator/unhealthy"));
    }
}

#[test]
fn amds_approval_skips_no_physical_action_and_no_label_overrides_skip_reboot_step() {
    for (field, steps) in [("physicalActionNeeded", "train web reboot"), ("skipRebootStep", "train")] {
        let mut pool = with_workflow(json!({field: true}), json!({"autoStartWorkflow": false}));
        pool.detect(0, "True");
        for expected in ["train", steps] {
            pool.relabel("amd-0", json!({keys::amd::RESUME_REPAIR: "true"}));
            assert_eq!(pool.steps(), expected);
        }
    }
}

#[test]
fn a_new_operator_restarts_no_agent_that_came_from_a_mirror() {
    let mut pool = with_agent(json!({}));
    pool.edit(json!({"registry": {"mirror": "m.example"}}));
    pool.settings.images.insert("OPERATOR_IMAGE".into(), "r.example/operator:2".into());
    pool.settle();
    assert!(pool.get(Kind::DaemonSet, AGENT).to_string().contains("m.example/operator:1"));
}

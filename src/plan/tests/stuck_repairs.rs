//! What holds a repair up, what must not, and when a node is given up.

use serde_json::json;

use super::either_vendor::{DAY, HOUR, Pool};
use super::health::{FAULT, repairing, watched};
use super::machines::modelled;
use super::world::{NAMESPACE, NEW, OLD};
use crate::model::keys::TASK;
use crate::model::keys::health::{CONDITION, RECORD, TAINT, WORD};
use crate::model::keys::upgrade::SKIP;
use crate::model::{Change, Kind};
use crate::plan::status::rfc3339;
use crate::snapshot::Vendor;

impl Pool {
    fn edit_pod(&mut self, role: &str, patch: serde_json::Value) {
        let name = format!("default/{role}-{}", self.name(0));
        self.patch(Kind::Pod, &name, patch);
    }

    fn next(&self) -> String {
        self.status().sick_nodes.remove(0).next
    }
}

#[test]
fn a_repair_waits_for_a_pod_that_may_not_be_evicted_for_as_long_as_it_takes_and_not_for_shared_memory() {
    for mut pool in repairing() {
        let mut containers = pool.get(Kind::Pod, &format!("default/{}", pool.job(0)))["spec"]["containers"].clone();
        containers[0]["volumeMounts"] = json!([{"name": "shm", "mountPath": "/dev/shm"}]);
        let volumes = json!([{"name": "shm", "emptyDir": {"medium": "Memory"}}]);
        pool.edit_pod("train", json!({"spec": {"containers": containers, "volumes": volumes}}));
        // AMD's policy lets a pod's files go.
        pool.edit_pod(
            "web",
            match pool.vendor {
                Vendor::Nvidia => json!({"spec": {"volumes": [{"name": "cache", "emptyDir": {}}]}}),
                Vendor::Amd => json!({"metadata": {"ownerReferences": null}}),
            },
        );
        pool.detect(0, "True");
        (0..3).for_each(|_| pool.pass_time(DAY));
        assert_eq!((pool.sick(), pool.gone.len()), ("Repairing0".into(), 0));
        assert!(pool.next().contains("default/web-") && pool.fences().contains(&TAINT));
        let web = format!("default/web-{}", pool.name(0));
        pool.remove(Kind::Pod, &web);
        pool.settle();
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_repair_outwaits_a_disruption_budget() {
    for mut pool in repairing() {
        pool.protected = true;
        pool.detect(0, "True");
        (0..3).for_each(|_| pool.pass_time(DAY));
        assert_eq!(pool.sick(), "Repairing0");
        pool.protected = false;
        pool.settle();
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_pod_that_cannot_be_killed_does_not_prevent_the_reboot() {
    for mut pool in repairing() {
        let due = rfc3339(pool.now + 30);
        pool.edit_pod("train", json!({"metadata": {"deletionTimestamp": due, "finalizers": ["example.com/dead-gpu"]}}));
        pool.stuck.insert("train".into());
        pool.detect(0, "True");
        assert_eq!(pool.lost("reboot"), "");
        pool.pass_time(150);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_fault_that_lets_work_end_closes_the_node_and_may_clear_by_itself() {
    for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "ResetWhenIdle"}]})) {
        pool.detect(0, "True");
        pool.pass_time(3 * DAY);
        assert!(pool.gone.is_empty() && pool.fences().contains(&TAINT) && pool.next().contains(&pool.job(0)));
        assert!(!pool.next().contains("ignore-jobs"), "that annotation ends no repair's wait: {}", pool.next());
        pool.detect(0, "False");
        pool.assert_is_well();
        pool.detect(0, "True");
        pool.end_job(0);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_node_that_cannot_be_rebooted_or_is_skipped_keeps_its_jobs() {
    let talos = json!({"status": {"nodeInfo": {"osImage": "Talos (v1.11.0)"}}});
    for (patch, why) in [(talos, "cannot be rebooted"), (json!({"metadata": {"labels": {SKIP: "true"}}}), SKIP)] {
        for mut pool in repairing() {
            let name = pool.name(0);
            pool.patch(Kind::Node, &name, patch.clone());
            pool.detect(0, "True");
            pool.pass_time(DAY);
            assert!(pool.next().contains(why), "{}", pool.next());
            assert_eq!((pool.lost("train"), pool.fences()), (String::new(), vec![TAINT]));
            pool.reboot(&name);
            pool.detect(0, "False");
            assert_eq!((pool.sick(), pool.fences()), (String::new(), vec![]));
        }
    }
}

#[test]
fn a_node_that_fails_every_other_day_is_parked_within_the_month_and_returns_only_by_release() {
    for mut pool in repairing() {
        for _ in 0..7 {
            pool.detect(0, "True");
            pool.detect(0, "False");
            pool.pass_time(2 * DAY);
        }
        assert_eq!((pool.lost("reboot"), pool.sick()), ("000000".into(), "Parked0".into()));
        pool.assert_mentions(&["6 times in 30 days"]);
        pool.say(0, "release");
        pool.assert_is_well();
    }
}

#[test]
fn a_fault_that_clears_with_each_eviction_counts() {
    for mut pool in repairing() {
        let name = pool.name(0);
        for _ in 0..4 {
            pool.add_workload("train", &name, 1);
            pool.set_condition(&name, json!({"type": FAULT, "status": "True"}));
            let job = format!("default/{}", pool.job(0));
            pool.run_until(|world| !world.get(Kind::Pod, &job)["metadata"]["deletionTimestamp"].is_null());
            pool.reconcile();
            pool.detect(0, "False");
        }
        assert_eq!((pool.sick(), pool.fences()), ("Parked0".into(), vec![TAINT]));
    }
}

#[test]
fn requests_are_no_faults_and_close_one_node_at_a_time() {
    for mut pool in repairing() {
        pool.edit(json!({"disruption": {"maxUnavailable": 1}}));
        pool.stuck.insert("reboot".into());
        (0..3).for_each(|number| pool.say(number, "repair"));
        assert_eq!((pool.cordoned().len(), pool.condition(0, CONDITION)), (1, None));
        pool.detect(4, "True");
        assert!(pool.fences().contains(&TAINT) && pool.plan().figures.sick_nodes.len() == 1);
    }
}

#[test]
fn a_person_can_quarantine_a_node_whatever_the_action_and_only_a_release_returns_it() {
    for action in ["Report", "Repair"] {
        for mut pool in watched(json!({"action": action})) {
            pool.say(0, "quarantine: slow in the last run");
            pool.pass_time(DAY);
            assert_eq!((pool.sick(), pool.fences(), pool.gone.len()), ("Quarantined0".into(), vec![TAINT], 0));
            pool.assert_mentions(&["slow in the last run"]);
            pool.roll_out(NEW);
            assert_eq!((&pool.versions()[1..], pool.fences()), ("nnnn", vec![TAINT]));
            pool.say(0, "repair");
            pool.pass_time(HOUR);
            assert_eq!(
                (pool.lost("reboot"), pool.sick(), pool.fences()),
                ("0".into(), "Quarantined0".into(), vec![TAINT])
            );
            pool.say(0, "release");
            pool.assert_is_well();
        }
    }
}

#[test]
fn a_restart_of_the_operator_leaves_a_reboots_pod_alone() {
    for mut pool in repairing() {
        pool.stuck.insert("reboot".into());
        pool.detect(0, "True");
        let task = |pool: &Pool| pool.all(Kind::Pod).find(|pod| pod["metadata"]["labels"][TASK] == "reboot").cloned();
        let before = task(&pool).unwrap();
        pool.restart();
        pool.settle();
        assert_eq!(task(&pool), Some(before));
    }
}

#[test]
fn no_job_is_evicted_for_a_reboot_whose_pod_would_be_refused() {
    for mut pool in repairing() {
        let node = pool.name(0);
        pool.set_condition(&node, json!({"type": FAULT, "status": "True"}));
        pool.catch_up();
        pool.refused = pool.plan().rehearsals;
        pool.pass_time(DAY);
        assert!(pool.gone.is_empty() && pool.next().contains("denied by a webhook"), "{}", pool.next());
        pool.refused.clear();
        pool.settle();
        assert_eq!(pool.lost("reboot"), "0");
    }
}

/// Pools whose first node is empty and has its reboot pod, which has not run yet.
fn about_to_reboot() -> [Pool; 2] {
    watched(json!({"action": "Repair", "replacementCondition": "Replace"})).map(|mut pool| {
        let node = pool.name(0);
        pool.set_condition(&node, json!({"type": FAULT, "status": "True"}));
        while !pool
            .reconcile()
            .iter()
            .any(|action| matches!(action.change, Change::Apply(_)) && action.key.kind == Kind::Pod)
        {
            pool.run_controllers();
        }
        (0..3).for_each(|_| _ = pool.reconcile());
        pool
    })
}

#[test]
fn a_pod_that_lands_before_the_reboot_stops_its_clock() {
    for mut pool in about_to_reboot() {
        let mut late = lab::workload("", &pool.name(0), 1);
        late["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
        pool.put(Kind::Pod, "default/late", late);
        (0..3).for_each(|_| _ = pool.reconcile());
        (0..2).for_each(|_| pool.pass_time(DAY));
        assert!(pool.sick() == "Repairing0" && pool.next().contains("default/late"), "{}", pool.next());
        pool.remove(Kind::Pod, "default/late");
        pool.settle();
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn the_skip_label_takes_a_reboot_back() {
    for mut pool in about_to_reboot() {
        pool.label_node(0, SKIP, Some("true"));
        (0..3).for_each(|_| _ = pool.reconcile());
        (0..2).for_each(|_| pool.pass_time(DAY));
        assert_eq!(
            (pool.sick(), pool.lost("reboot"), pool.condition(0, "Replace")),
            ("Quarantined0".into(), "".into(), None)
        );
    }
}

#[test]
fn a_cured_node_whose_validator_cannot_get_its_image_is_not_rebooted_again() {
    let [mut pool, _] = repairing();
    pool.detect(0, "True");
    pool.set_condition("gpu-0", json!({"type": FAULT, "status": "False"}));
    let path = format!("{NAMESPACE}/nvidia-operator-validator-gpu-0");
    let old = pool.get(Kind::Pod, &path)["metadata"]["uid"].clone();
    pool.run_until(|world| ![&old, &json!(null)].contains(&&world.get(Kind::Pod, &path)["metadata"]["uid"]));
    pool.force(&path, lab::PodState::Waiting("ImagePullBackOff"));
    pool.settle();
    (0..4).for_each(|_| pool.pass_time(HOUR));
    assert!(pool.lost("reboot") == "0" && pool.next().contains("to get its image"), "{}", pool.next());
    pool.forced.clear();
    pool.settle();
    pool.assert_is_well();
}

#[test]
fn a_repaired_node_takes_its_upgrade_before_it_is_opened() {
    for mut pool in repairing() {
        (1..5).for_each(|number| pool.protect_job(number));
        pool.detect(0, "True");
        pool.roll_out(NEW);
        let node = pool.name(0);
        pool.set_condition(&node, json!({"type": FAULT, "status": "False"}));
        pool.run_until(|world| {
            let spec = &world.get(Kind::Node, &node)["spec"];
            spec["unschedulable"] != true && !spec["taints"].to_string().contains("\"NoSchedule")
        });
        assert_eq!(pool.versions(), "noooo");
    }
}

#[test]
fn a_reboot_pod_that_cannot_get_its_image_is_waited_for_and_gives_no_node_up() {
    for mut pool in about_to_reboot() {
        let (path, status) = (reboot_pod(&pool), waiting("ImagePullBackOff"));
        pool.patch(Kind::Pod, &path, json!({"status": status}));
        (0..3).for_each(|_| pool.pass_time(DAY));
        assert_eq!((pool.sick(), pool.condition(0, "Replace")), ("Repairing0".into(), None));
        assert!(pool.next().contains("to get its image"), "{}", pool.next());
        pool.patch(Kind::Pod, &path, json!({"status": null}));
        pool.settle();
        assert_eq!((pool.lost("reboot"), pool.condition(0, "Replace")), ("0".into(), None));
    }
}

#[test]
fn a_reboot_pod_that_does_not_start_is_named() {
    for mut pool in about_to_reboot() {
        let path = reboot_pod(&pool);
        pool.patch(Kind::Pod, &path, json!({"status": waiting("CreateContainerConfigError")}));
        pool.settle();
        assert!(pool.next().contains(&path.replace(&format!("{NAMESPACE}/"), "pod ")), "{}", pool.next());
    }
}

fn reboot_pod(pool: &Pool) -> String {
    pool.entries(Kind::Pod).find(|(_, pod)| pod["metadata"]["labels"][TASK] == "reboot").unwrap().0.name.clone()
}

fn waiting(reason: &str) -> serde_json::Value {
    json!({"phase": "Pending", "containerStatuses": [{"name": "reboot", "state": {"waiting": {"reason": reason}}}]})
}

#[test]
fn a_repair_names_the_protected_job_whose_launcher_it_waits_for_and_keeps_no_operand_off() {
    for mut pool in repairing() {
        pool.end_job(0);
        pool.gang("pretrain", &[1]);
        pool.protect_job(1);
        let labels = pool.get(Kind::Pod, &format!("default/{}", pool.job(1)))["metadata"]["labels"].clone();
        pool.edit_pod("web", json!({"metadata": {"labels": labels}}));
        pool.detect(0, "True");
        pool.pass_time(DAY);
        assert!(pool.next().contains(&pool.job(1)), "{}", pool.next());
        assert_eq!((pool.lost("web"), pool.fences()), ("".into(), vec![TAINT, "cordon"]));
    }
}

#[test]
fn only_the_repair_of_a_fault_passes_over_wait_for_completion_and_a_policy_that_cannot_be_read() {
    for selector in ["!spare", "app in (("] {
        let [mut pool, _] = repairing();
        pool.set_policy(json!({"waitForCompletion": {"podSelector": selector}}));
        pool.say(0, "repair");
        pool.pass_time(DAY);
        assert_eq!((pool.sick(), pool.gone.len()), ("Repairing0".into(), 0));
        // A pod that may not be evicted is waited for, and does not fail the repair.
        pool.edit_pod("train", json!({"spec": {"volumes": [{"name": "cache", "emptyDir": {}}]}}));
        pool.detect(0, "True");
        pool.pass_time(DAY);
        assert!(pool.sick() == "Repairing0" && pool.next().contains("emptyDir"), "{}", pool.next());
        pool.edit_pod("train", json!({"spec": {"volumes": null}}));
        pool.settle();
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_protected_jobs_grace_does_not_run_while_the_fault_lets_it_end() {
    let conditions = json!([{"type": FAULT, "repair": "ResetWhenIdle"}]);
    for mut pool in watched(json!({"action": "Repair", "protectedJobGrace": "2h", "conditions": conditions})) {
        pool.protect_job(0);
        pool.detect(0, "True");
        pool.pass_time(DAY);
        pool.say(0, "repair");
        pool.pass_time(HOUR);
        assert_eq!(pool.gone, [""; 0]);
        pool.pass_time(2 * HOUR);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_sick_node_that_stops_reporting_is_not_said_to_be_on_its_way_back() {
    for mut pool in watched(json!({})) {
        let node = pool.name(0);
        pool.detect(0, "True");
        pool.set_condition(&node, json!({"type": "Ready", "status": "Unknown"}));
        pool.settle();
        assert_eq!((pool.sick(), pool.next()), ("Reported0".into(), "it waits for the node to be ready".into()));
        pool.say(0, "quarantine: fan");
        assert!(pool.sick() == "Quarantined0" && pool.next().contains("release"));
    }
}

#[test]
fn no_event_calls_a_quarantined_node_open() {
    for mut pool in repairing() {
        pool.protected = true;
        pool.roll_out(NEW);
        pool.say(0, "quarantine: fan");
        pool.roll_out(OLD);
        let notes: Vec<_> = pool.events.iter().map(|event| event.note.as_str()).collect();
        assert!(notes.iter().any(|note| note.ends_with("is called off")), "{notes:?}");
        assert!(!notes.iter().any(|note| note.contains("back in service")), "{notes:?}");
    }
}

#[test]
fn a_release_opens_no_node_that_is_going_down() {
    for mut pool in about_to_reboot() {
        let (node, path) = (pool.name(0), reboot_pod(&pool));
        pool.patch(Kind::Pod, &path, json!({"status": {"phase": "Succeeded"}}));
        pool.patch(Kind::Node, &node, json!({"metadata": {"annotations": {WORD: "release"}}}));
        (0..5).for_each(|_| _ = pool.reconcile());
        assert!(pool.fences().contains(&TAINT));
        pool.now += 120;
        (0..5).for_each(|_| _ = pool.reconcile());
        assert_eq!(pool.fences(), [""; 0]);
    }
}

#[test]
fn a_node_whose_record_is_lost_stays_tainted_while_any_detector_suspects_it_or_cannot_tell() {
    let health = json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "10m"}]});
    for status in ["True", "Unknown"] {
        for mut pool in modelled(health.clone(), json!({})) {
            pool.detect(0, "True");
            pool.pass_time(600);
            pool.detect(0, status);
            pool.edit_node(0, json!({"metadata": {"annotations": {RECORD: null}}}));
            pool.pass_time(60);
            assert_eq!(pool.fences(), [TAINT]);
            pool.detect(0, "False");
            pool.pass_time(600);
            assert_eq!(pool.fences().len(), 0);
        }
    }
}

#[test]
fn a_fault_that_needs_a_person_parks_a_node_that_is_being_rebooted_for_another() {
    let conditions = json!([{"type": FAULT}, {"type": "Cable", "repair": "Person"}]);
    for mut pool in watched(json!({"action": "Repair", "conditions": conditions})) {
        let name = pool.name(0);
        pool.stuck.insert("reboot".into());
        pool.detect(0, "True");
        pool.set_condition(&name, json!({"type": "Cable", "status": "True"}));
        pool.settle();
        assert_eq!(pool.sick(), "Repairing0", "a node that is going down stays cordoned");
        pool.reboot(&name);
        pool.set_condition(&name, json!({"type": "Cable", "status": "False"}));
        pool.detect(0, "False");
        assert_eq!(pool.sick(), "Parked0");
    }
}

#[test]
fn a_request_keeps_waiting_for_completion_beside_a_fault_that_lets_jobs_end() {
    let [mut pool, _] =
        watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": "ResetWhenIdle"}]}));
    pool.edit_job(0, json!({"metadata": {"labels": {"long": "true"}}}));
    pool.set_policy(json!({"waitForCompletion": {"podSelector": "long=true"}}));
    pool.say(0, "repair");
    pool.detect(0, "True");
    assert_eq!(pool.lost("train"), "");
}

#[test]
fn a_repaired_node_stays_closed_while_another_fault_is_suspected() {
    let conditions = json!([{"type": FAULT}, {"type": "Slow", "for": "3h"}]);
    for mut pool in watched(json!({"action": "Repair", "conditions": conditions, "maxUnhealthy": 1})) {
        let name = pool.name(0);
        pool.detect(0, "True");
        pool.set_condition(&name, json!({"type": "Slow", "status": "True"}));
        pool.detect(0, "False");
        pool.pass_time(HOUR);
        assert_eq!(pool.sick(), "Verifying0");
        pool.set_condition(&name, json!({"type": "Slow", "status": "False"}));
        pool.settle();
        pool.assert_is_well();
    }
}

#[test]
fn a_condition_that_holds_is_believed_though_its_reason_changes() {
    for mut pool in watched(json!({"action": "Quarantine", "conditions": [{"type": FAULT, "for": "1m"}]})) {
        let name = pool.name(0);
        for reason in ["Ecc", "Nvlink", "Ecc"] {
            pool.set_condition(&name, json!({"type": FAULT, "status": "True", "reason": reason}));
            pool.settle();
            pool.pass_time(25);
        }
        assert_eq!(pool.sick(), "Quarantined0");
    }
}

#[test]
fn a_request_waits_for_completion_again_once_a_fault_has_cleared_before_any_eviction() {
    let [mut pool, _] = repairing();
    pool.edit_job(0, json!({"metadata": {"labels": {"long": "true"}}}));
    pool.set_policy(json!({"waitForCompletion": {"podSelector": "long=true"}}));
    pool.protected = true;
    pool.say(0, "repair");
    pool.detect(0, "True");
    pool.detect(0, "False");
    pool.protected = false;
    pool.settle();
    assert_eq!(pool.lost("train"), "");
}

#[test]
fn a_request_brings_no_released_fault_back() {
    for mut pool in watched(json!({"action": "Quarantine"})) {
        pool.detect(0, "True");
        pool.say(0, "release");
        pool.say(0, "repair");
        pool.assert_is_well();
    }
}

#[test]
fn a_requested_repair_is_still_verified_once_its_record_is_lost() {
    for mut pool in modelled(json!({}), json!({})) {
        let name = pool.name(0);
        pool.stuck.insert("reboot".into());
        pool.say(0, "repair");
        pool.leave_gpus(0, 4);
        pool.reboot(&name);
        pool.settle();
        for text in [None, Some("{oops")] {
            assert_eq!(pool.sick(), "Verifying0");
            pool.edit_node(0, json!({"metadata": {"annotations": {RECORD: text}}}));
            assert_eq!(pool.fenced(), "0");
        }
        pool.leave_gpus(0, 8);
        pool.assert_is_well();
    }
}

#[test]
fn no_label_uncordons_a_node_that_is_going_down() {
    for label in [SKIP, crate::model::keys::amd::ABORT_REPAIR] {
        for mut pool in repairing() {
            pool.stuck.insert("reboot".into());
            pool.detect(0, "True");
            let pod = pool.all(Kind::Pod).find(|pod| pod["metadata"]["labels"][TASK] == "reboot").unwrap();
            let path = format!("{NAMESPACE}/{}", super::world::text(&pod["metadata"]["name"]));
            pool.patch(Kind::Pod, &path, json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}}));
            pool.label_node(0, label, Some("true"));
            (0..5).for_each(|_| _ = pool.reconcile());
            assert!(!pool.fenced().is_empty(), "{label}");
            pool.pass_time(120);
            assert_eq!(pool.fences(), [TAINT]);
            assert!(pool.history().contains(&"0 Withdrawn repair".into()), "{:?}", pool.history());
        }
    }
}

#[test]
fn a_node_that_is_going_down_stays_closed_without_any_of_its_records() {
    for mut pool in about_to_reboot() {
        let (node, path) = (pool.name(0), reboot_pod(&pool));
        pool.patch(Kind::Pod, &path, json!({"status": {"phase": "Succeeded"}}));
        pool.set_condition(&node, json!({"type": FAULT, "status": "False"}));
        let lost = json!({RECORD: null, crate::model::keys::DISRUPTION: null});
        pool.patch(Kind::Node, &node, json!({"metadata": {"annotations": lost}, "spec": {"taints": []}}));
        (0..10).for_each(|_| _ = pool.reconcile());
        assert!(pool.fenced().contains('0') && !pool.get(Kind::Pod, &path).is_null());
    }
}

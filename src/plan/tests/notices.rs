//! Jobs are given time, and are told before they are evicted.

use serde_json::json;

use super::either_vendor::{DAY, HOUR, Pool, pools};
use super::world::{NEW, OLD};
use crate::model::keys::jobs::{EVICTION_TIME, PLANNED, READY, reason};
use crate::model::{Key, Kind, keys};
use crate::plan::status::rfc3339;

/// A gang on two nodes with a launcher that has no GPU, that has just been given an hour's notice.
fn under_notice() -> [Pool; 2] {
    pools(&[1, 1], json!({})).map(|mut pool| {
        pool.gang("pretrain", &[0, 1]);
        let mut launcher = lab::workload("", &pool.name(0), 0);
        launcher["metadata"]["labels"] =
            json!({"jobset.sigs.k8s.io/jobset-name": "pretrain", "jobset.sigs.k8s.io/jobset-uid": "uid-pretrain"});
        pool.put(Kind::Pod, "default/launcher", launcher);
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        pool
    })
}

/// What each pod of the namespace has under this key.
fn told(pool: &Pool, key: &str) -> Vec<String> {
    let pods = pool.all(Kind::Pod).filter(|pod| pod["metadata"]["namespace"] == "default");
    pods.filter_map(|pod| pod["metadata"]["annotations"][key].as_str().map(String::from)).collect()
}

fn reasons_for<'p>(pool: &'p Pool, kind: &str) -> Vec<&'p str> {
    let mut reasons: Vec<_> =
        pool.events.iter().filter(|event| event.about.kind == kind).map(|event| &*event.reason).collect();
    reasons.dedup();
    reasons
}

#[test]
fn every_pod_is_told_one_time_which_neither_a_tenant_nor_a_restart_moves() {
    for mut pool in under_notice() {
        let due = vec![rfc3339(pool.now + HOUR); 3];
        assert_eq!((told(&pool, EVICTION_TIME), told(&pool, PLANNED).len()), (due.clone(), 2));
        pool.edit_job(0, json!({"metadata": {"annotations": {EVICTION_TIME: rfc3339(200 * DAY)}}}));
        pool.restart();
        pool.pass_time(HOUR - 1);
        assert_eq!((told(&pool, EVICTION_TIME), pool.lost("train")), (due, String::new()));
        pool.pass_time(1);
        pool.assert_is("nn", "", "ready");
        assert_eq!(told(&pool, EVICTION_TIME), [""; 0]);
        assert_eq!(reasons_for(&pool, "JobSet"), [reason::PLANNED, reason::NOTICE, reason::EVICTION]);
    }
}

#[test]
fn a_job_goes_early_once_all_its_gpu_pods_are_ready() {
    for mut pool in under_notice() {
        for (number, versions) in [(0, "oo"), (1, "nn")] {
            pool.edit_job(number, json!({"metadata": {"annotations": {READY: "true"}}}));
            pool.settle();
            assert_eq!(pool.versions(), versions);
        }
    }
}

#[test]
fn a_revert_a_pause_or_a_protection_withdraws_the_notice() {
    let reasons: [fn(&mut Pool); 3] = [
        |pool| pool.roll_out(OLD),
        |pool| pool.edit(json!({"disruption": {"paused": true}})),
        |pool| pool.protect("launcher"),
    ];
    for withdraw in reasons {
        for mut pool in under_notice() {
            pool.edit_job(0, json!({"metadata": {"annotations": {READY: "true"}}}));
            withdraw(&mut pool);
            pool.settle();
            assert_eq!([told(&pool, EVICTION_TIME), told(&pool, READY)], [[""; 0]; 2]);
            pool.pass_time(2 * HOUR);
            assert_eq!([pool.versions(), pool.fenced(), pool.lost("train")], ["oo", "", ""]);
            assert!(reasons_for(&pool, "JobSet").contains(&reason::NOTICE_WITHDRAWN));
        }
    }
}

#[test]
fn a_job_that_cannot_be_told_is_not_evicted_and_gets_its_whole_notice_later() {
    for mut pool in pools(&[1], json!({})) {
        let pod = Key::new(Kind::Pod, format!("default/{}", pool.job(0)));
        pool.refused.insert(pod);
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        pool.pass_time(DAY);
        pool.assert_is("o", "0", "UpgradeBlocked");
        pool.assert_mentions(&["rbac.notices"]);
        pool.refused.clear();
        pool.settle();
        assert_eq!(told(&pool, EVICTION_TIME), [rfc3339(pool.now + HOUR)]);
    }
}

#[test]
fn evict_after_takes_nodes_as_they_fall_idle_holds_no_slot_and_then_evicts() {
    for mut pool in pools(&[1, 1, 0], json!({"maxParallelUpgrades": 1})) {
        pool.edit(json!({"disruption": {"evictAfter": "72h"}, "driver": {"version": NEW}}));
        pool.assert_is("oon", "", "ready RunningJob RunningJob");
        pool.assert_mentions(&[&format!("evictAfter to run out at {}", rfc3339(pool.now + 3 * DAY))]);
        pool.pass_time(3 * DAY - 1);
        pool.restart();
        pool.end_job(1);
        assert_eq!([pool.versions(), pool.lost("train")], ["onn", ""]);
        assert_eq!(pool.plan().wake_at, Some(pool.now + 1));
        pool.pass_time(1);
        pool.assert_is("nnn", "", "ready");
    }
}

#[test]
fn evict_after_counts_neither_a_canarys_soak_nor_the_time_of_an_earlier_change() {
    for mut pool in pools(&[1, 0], json!({"canary": {"soak": "100h"}})) {
        pool.edit(json!({"disruption": {"evictAfter": "72h"}, "driver": {"version": NEW}}));
        [100 * HOUR, 71 * HOUR].into_iter().for_each(|seconds| pool.pass_time(seconds));
        assert_eq!(pool.versions(), "on");
        pool.edit(json!({"driver": {"version": "610.1.1", "upgradePolicy": {"canary": null}}}));
        pool.pass_time(71 * HOUR);
        assert_eq!(pool.lost("train"), "");
        pool.pass_time(HOUR);
        assert_eq!(pool.lost("train"), "0");
    }
}

#[test]
fn a_job_on_a_sick_gpu_is_told_so() {
    for mut pool in pools(&[1], json!({})) {
        pool.edit(json!({"health": {"conditions": [{"type": "Fault"}]}}));
        let node = pool.name(0);
        pool.set_condition(&node, json!({"type": "Fault", "status": "True"}));
        pool.settle();
        pool.pass_time(HOUR);
        assert_eq!(reasons_for(&pool, "Trainer"), [reason::SICK]);
    }
}

#[test]
fn a_budget_that_comes_during_the_notice_withdraws_it_and_so_does_a_pause_after_the_record_was_removed() {
    let reasons: [fn(&mut Pool); 2] = [
        |pool| super::gangs::budget(pool, 0),
        |pool| {
            let node = pool.name(0);
            pool.patch(Kind::Node, &node, json!({"metadata": {"annotations": {keys::DISRUPTION: null}}}));
            pool.edit(json!({"disruption": {"paused": true}}));
        },
    ];
    for withdraw in reasons {
        for mut pool in under_notice() {
            withdraw(&mut pool);
            (0..2).for_each(|_| pool.pass_time(HOUR / 2));
            assert_eq!([pool.versions(), pool.fenced(), pool.lost("train")], ["oo", "", ""]);
        }
    }
}

#[test]
fn a_launcher_on_a_node_that_reboots_gets_its_jobs_wait_and_notice() {
    let [_, mut pool] = pools(&[0, 1], json!({}));
    let labels = json!({"metadata": {"labels": {"ray.io/cluster": "a"}}});
    pool.add_workload("head", "amd-0", 0);
    pool.patch(Kind::Pod, "default/head-amd-0", labels.clone());
    pool.edit_job(1, labels);
    pool.set_policy(json!({"rebootRequired": true}));
    pool.edit(json!({"disruption": {"evictAfter": "1h", "notice": "1h"}, "driver": {"version": NEW}}));
    assert_eq!(pool.fenced(), "");
    pool.pass_time(HOUR);
    assert_eq!((pool.fenced(), told(&pool, EVICTION_TIME).len(), pool.gone.len()), ("01".into(), 2, 0));
}

#[test]
fn a_gpu_that_is_lost_during_the_notice_is_named_and_not_put_down_to_the_new_driver() {
    for mut pool in super::machines::modelled(json!({}), json!({"autoRollback": true})) {
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        pool.leave_gpus(0, 7);
        pool.assert_mentions(&["it offers 7 of 8"]);
        (0..6).for_each(|_| pool.pass_time(HOUR));
        assert_eq!([pool.versions(), pool.fenced()], ["nnnnn", ""]);
    }
}

#[test]
fn a_pod_that_moves_during_the_notice_takes_its_new_node_along() {
    for mut pool in pools(&[1, 1, 8], json!({"maxParallelUpgrades": 1})) {
        pool.gang("pretrain", &[0, 1]);
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        let mut moved = pool.get(Kind::Pod, &format!("default/{}", pool.job(1))).clone();
        (moved["spec"]["nodeName"], moved["metadata"]["annotations"]) = (json!(pool.name(2)), json!({}));
        pool.end_job(1);
        pool.now += 600;
        pool.put(Kind::Pod, "default/train-moved", moved);
        pool.settle();
        assert_eq!((pool.fenced(), told(&pool, EVICTION_TIME)), ("02".into(), vec![rfc3339(pool.now + HOUR); 3]));
        pool.now += HOUR;
        assert_eq!(pool.watch_evictions().0, ["02"]);
    }
}

#[test]
fn a_job_on_both_vendors_nodes_goes_whole_on_the_more_patient_terms() {
    for terms in [json!({"notice": "1h"}), json!({"evictAfter": "1h"})] {
        let [mut pool, _] = pools(&[1], json!({}));
        pool.add_node(&lab::Node::amd("amd-1"));
        let driver = json!({"version": OLD, "upgradePolicy": {"rebootRequired": false}});
        pool.configure(json!({"selector": {keys::amd::GPU: "true"}, "driver": driver, "disruption": terms}));
        pool.add_workload("train", "amd-1", 1);
        for pod in ["default/train-gpu-0", "default/train-amd-1"] {
            pool.patch(Kind::Pod, pod, json!({"metadata": {"labels": {keys::jobs::JOB: "both"}}}));
        }
        pool.edit(json!({"disruption": {"paused": true}, "driver": {"version": NEW}}));
        pool.configure(json!({"driver": {"version": NEW}}));
        pool.edit(json!({"disruption": {"paused": false}}));
        assert_eq!(pool.lost("train"), "");
        pool.now += HOUR;
        assert_eq!(pool.watch_evictions().0, ["01"]);
        assert_eq!(pool.lost("train").len(), 2);
    }
}

#[test]
fn a_pod_that_has_no_node_loses_its_notice_too() {
    for mut pool in under_notice() {
        pool.patch(Kind::Pod, "default/launcher", json!({"spec": {"nodeName": null}}));
        pool.pass_time(HOUR);
        assert_eq!((pool.versions(), told(&pool, EVICTION_TIME).len()), ("nn".into(), 0));
    }
}

#[test]
fn a_job_under_notice_is_told_what_its_nodes_are_emptied_for_now() {
    let [mut pool, _] = under_notice();
    let due = told(&pool, EVICTION_TIME);
    pool.edit(json!({"sandboxWorkloads": {"enabled": true, "defaultWorkload": "vm-passthrough"}}));
    pool.roll_out(OLD);
    let planned = told(&pool, PLANNED);
    assert!(planned.len() == 2 && !planned.concat().contains(NEW), "{planned:?}");
    assert_eq!(told(&pool, EVICTION_TIME), due);
}

#[test]
fn a_launcher_whose_workers_have_no_node_gets_its_whole_notice() {
    let [_, mut pool] = pools(&[0], json!({}));
    pool.add_workload("head", "amd-0", 0);
    pool.patch(Kind::Pod, "default/head-amd-0", json!({"metadata": {"labels": {"ray.io/cluster": "a"}}}));
    pool.set_policy(json!({"rebootRequired": true}));
    pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
    pool.pass_time(HOUR - 1);
    assert_eq!((told(&pool, EVICTION_TIME).len(), pool.lost("head")), (1, "".into()));
    pool.pass_time(1);
    assert_eq!(pool.lost("head"), "0");
}

#[test]
fn a_launcher_that_a_selector_or_a_drain_takes_gets_its_notice() {
    let drain = json!({"drain": {"enable": true, "deleteEmptyDir": true}});
    for policy in [json!({"podDeletion": {"podSelector": "ray.io/cluster"}}), drain] {
        let [mut pool, _] = pools(&[1], json!({}));
        pool.set_policy(policy.clone());
        if policy["drain"].is_object() {
            pool.edit_job(0, json!({"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}}));
        }
        pool.add_workload("head", "gpu-0", 0);
        pool.patch(Kind::Pod, "default/head-gpu-0", json!({"metadata": {"labels": {"ray.io/cluster": "a"}}}));
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        assert_eq!((told(&pool, EVICTION_TIME).len(), pool.lost("head")), (2, "".into()), "{policy}");
        pool.pass_time(HOUR);
        assert_eq!((pool.lost("head"), pool.versions()), ("0".into(), "n".into()), "{policy}");
    }
}

#[test]
fn a_job_that_comes_to_be_concerned_during_a_notice_gets_all_of_one() {
    let [_, mut pool] = under_notice();
    pool.add_workload("head", "amd-1", 0);
    pool.patch(Kind::Pod, "default/head-amd-1", json!({"metadata": {"labels": {"ray.io/cluster": "a"}}}));
    pool.pass_time(HOUR / 2);
    pool.set_policy(json!({"rebootRequired": true}));
    assert_eq!(told(&pool, EVICTION_TIME), vec![rfc3339(pool.now + HOUR); 4]);
}

#[test]
fn a_job_hears_of_the_work_on_its_launchers_node_and_of_its_end() {
    let [_, mut pool] = pools(&[0, 1], json!({}));
    let labels = json!({"metadata": {"labels": {"ray.io/cluster": "a"}}});
    pool.add_workload("head", "amd-0", 0);
    pool.patch(Kind::Pod, "default/head-amd-0", labels.clone());
    pool.edit_job(1, labels);
    pool.set_policy(json!({"rebootRequired": true}));
    pool.edit(json!({"disruption": {"evictAfter": "1h", "notice": "1h"}, "driver": {"version": NEW}}));
    assert!(told(&pool, PLANNED)[0].starts_with("The node amd-0 is to be drained"));
    pool.restart();
    let writes = (0..3).flat_map(|_| pool.reconcile()).filter(|action| action.key.name.starts_with("default/"));
    assert_eq!(Vec::from_iter(writes), []);
    pool.roll_out(OLD);
    let of_its_node = pool.events.iter().filter(|event| event.annotations.iter().any(|(_, value)| value == "amd-0"));
    assert_eq!(Vec::from_iter(of_its_node.map(|event| &*event.reason)), [reason::PLANNED, reason::CANCELLED]);
    assert!(told(&pool, PLANNED).is_empty());
}

#[test]
fn a_gang_that_lands_during_a_notice_gets_a_whole_one() {
    for mut pool in under_notice() {
        pool.pass_time(HOUR / 2);
        let mut late = lab::workload("", &pool.name(0), 1);
        late["metadata"]["labels"] = json!({"gpu-operator/job": "late"});
        late["spec"]["containers"] =
            pool.get(Kind::Pod, &format!("default/{}", pool.job(0)))["spec"]["containers"].clone();
        pool.put(Kind::Pod, "default/late", late);
        pool.settle();
        assert_eq!(told(&pool, EVICTION_TIME), vec![rfc3339(pool.now + HOUR); 4]);
    }
}

#[test]
fn a_notice_that_has_run_out_unseen_evicts_nothing_while_one_node_cannot_follow() {
    for mut pool in under_notice() {
        pool.edit_job(1, json!({"metadata": {"labels": {"app": "other"}}}));
        pool.now += 2 * HOUR;
        pool.restart();
        super::gangs::budget(&mut pool, 0);
        pool.settle();
        assert_eq!([pool.lost("train"), pool.fenced()], ["", ""]);
    }
}

#[test]
fn a_taint_that_would_keep_the_new_driver_from_working_withdraws_the_notice() {
    for mut pool in under_notice() {
        pool.edit_node(1, json!({"spec": {"taints": [{"key": "hold", "effect": "NoSchedule"}]}}));
        pool.pass_time(DAY);
        assert_eq!((pool.lost("train"), pool.fences()), (String::new(), vec!["hold"]));
    }
}

#[test]
fn a_change_that_comes_during_the_notice_for_another_has_its_own_wait() {
    for mut pool in pools(&[1, 1], json!({})) {
        pool.gang("pretrain", &[0, 1]);
        pool.edit(json!({"disruption": {"evictAfter": "72h", "notice": "2h"}}));
        pool.maintain(&[0, 1], json!({"action": "Reboot"}));
        pool.pass_time(72 * HOUR);
        assert_eq!(told(&pool, EVICTION_TIME).len(), 2);
        pool.edit(json!({"driver": {"version": NEW}}));
        pool.end_maintenance();
        pool.pass_time(71 * HOUR);
        assert_eq!((pool.lost("pretrain"), told(&pool, EVICTION_TIME).len()), (String::new(), 0));
        [HOUR, 2 * HOUR].into_iter().for_each(|seconds| pool.pass_time(seconds));
        assert_eq!(pool.versions(), "nn");
    }
}

#[test]
fn a_canary_that_is_asked_for_during_the_notice_goes_alone() {
    for mut pool in pools(&[1, 1, 1, 1], json!({"maxParallelUpgrades": 4})) {
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        assert_eq!(told(&pool, EVICTION_TIME).len(), 4);
        pool.edit(json!({"driver": {"upgradePolicy": {"canary": {"approval": "Manual"}}}}));
        (0..3).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pool.versions(), pool.lost("train")), ("nooo".into(), "0".into()));
    }
}

#[test]
fn a_job_that_came_while_the_operator_was_down_gets_its_whole_notice() {
    for mut pool in pools(&[1], json!({})) {
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"version": NEW}}));
        let node = pool.name(0);
        pool.add_workload("late", &node, 1);
        pool.now += 2 * HOUR;
        pool.restart();
        pool.settle();
        assert_eq!(pool.lost("late"), "");
        pool.pass_time(HOUR);
        assert_eq!(pool.lost("late"), "0");
    }
}

#[test]
fn a_launcher_that_a_drain_spares_gets_its_notice_before_the_reboot() {
    for mut pool in pools(&[0], json!({})) {
        let (node, labels) =
            (pool.name(0), json!({"ray.io/cluster": "a", crate::model::keys::upgrade::SKIP_DRAIN: "true"}));
        pool.add_workload("head", &node, 0);
        pool.patch(Kind::Pod, &format!("default/head-{node}"), json!({"metadata": {"labels": labels}}));
        pool.edit(json!({"disruption": {"notice": "1h"}}));
        pool.maintain(&[0], json!({"action": "Reboot"}));
        assert_eq!(pool.lost("reboot"), "");
        pool.pass_time(HOUR);
        assert_eq!(pool.lost("reboot"), "0");
    }
}

#[test]
fn a_job_is_spared_while_kured_has_taken_one_of_its_nodes_during_the_notice() {
    for mut pool in under_notice() {
        let mark = |value: Option<&str>| json!({"metadata": {"annotations": {keys::KURED_REBOOTING: value}}});
        pool.edit_node(1, mark(Some("now")));
        pool.pass_time(2 * HOUR);
        assert_eq!((pool.lost("train"), told(&pool, EVICTION_TIME)), (String::new(), vec![]));
        pool.edit_node(1, mark(None));
        pool.pass_time(HOUR);
        assert_eq!(pool.lost("train").len(), 2);
    }
}

//! A job of several pods is one thing to planned work.

use serde::Deserialize;
use serde_json::{Value, json};

use super::either_vendor::{HOUR, Pool, pools};
use super::health::{FAULT, watched};
use super::world::{BAD, NEW, OLD, Stream, merge};
use crate::model::{Key, Kind, keys};
use crate::preview::forecast;
use crate::snapshot::{Row, WorkloadPod};

fn begin(pool: &mut Pool) {
    pool.write_spec(json!({"driver": {"version": NEW}}));
}

pub fn budget(pool: &mut Pool, allowed: u8) {
    let (metadata, selector) =
        (json!({"namespace": "default", "name": "keep"}), json!({"matchLabels": {"app": "train"}}));
    let budget =
        json!({"metadata": metadata, "spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}});
    pool.snapshot.budgets.put(Row::deserialize(budget).unwrap());
}

#[test]
fn each_systems_gang_is_known_from_a_pod_and_a_deployment_is_none() {
    let name_of = |patch: Value| {
        let mut pod = lab::workload("pod", "gpu-0", 1);
        merge(&mut pod, &patch);
        Row::<WorkloadPod>::deserialize(pod).unwrap().view.gang.map(|gang| gang.name.to_string())
    };
    let owned_by = |kind: &str| json!([{"kind": kind, "name": "a", "uid": "1", "controller": true}]);
    let label = |key: &str| json!({"metadata": {"labels": {key: "a"}}});
    let annotation = |key: &str| json!({"metadata": {"annotations": {key: "a"}}});
    let index = json!({"batch.kubernetes.io/job-completion-index": "0"});
    for patch in [
        label("gpu-operator/job"),
        label("jobset.sigs.k8s.io/jobset-name"),
        label("training.kubeflow.org/job-name"),
        label("leaderworkerset.sigs.k8s.io/group-key"),
        label("ray.io/cluster"),
        label("kueue.x-k8s.io/pod-group-name"),
        label("scheduling.x-k8s.io/pod-group"),
        annotation("kueue.x-k8s.io/pod-group-name"),
        annotation("kueue.x-k8s.io/workload"),
        annotation("scheduling.k8s.io/group-name"),
        annotation("scheduling.volcano.sh/group-name"),
        annotation("pod-group-name"),
        json!({"spec": {"workloadRef": {"name": "a", "podGroup": "workers"}}}),
        json!({"spec": {"schedulingGroup": {"podGroupName": "a"}}}),
        json!({"metadata": {"ownerReferences": owned_by("Job"), "annotations": index}}),
    ] {
        assert_eq!(name_of(patch.clone()).as_deref(), Some("a"), "{patch}");
    }
    let group = json!({"leaderworkerset.sigs.k8s.io/name": "a", "leaderworkerset.sigs.k8s.io/group-index": "2"});
    assert_eq!(name_of(json!({"metadata": {"labels": group}})).as_deref(), Some("a-2"));
    assert_eq!(name_of(json!({"metadata": {"ownerReferences": owned_by("Job")}})), None);
    let grouped = json!({"ownerReferences": owned_by("ReplicaSet"), "annotations": {"pod-group-name": "a"}});
    assert_eq!(name_of(json!({"metadata": grouped})), None);
}

#[test]
fn a_jobs_nodes_are_closed_before_its_first_eviction_and_changed_one_at_a_time_after_smaller_jobs() {
    for mut pool in pools(&[4, 4, 4, 8, 0], json!({"maxParallelUpgrades": 1})) {
        pool.gang("pretrain", &[0, 1, 2]);
        begin(&mut pool);
        assert_eq!(pool.watch_evictions(), (vec!["3".into(), "012".into()], 1));
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn the_label_that_the_admin_names_makes_a_job_and_only_within_a_namespace() {
    for mut pool in pools(&[1, 1, 0], json!({"maxParallelUpgrades": 1})) {
        let mut foreign = lab::workload("", &pool.name(2), 8);
        merge(
            &mut foreign,
            &json!({"metadata": {"labels": {"run": "7"}, "annotations": {keys::DO_NOT_DISRUPT[0]: "true"}}}),
        );
        pool.put(Kind::Pod, "other/train", foreign);
        (0..2).for_each(|number| pool.edit_job(number, json!({"metadata": {"labels": {"run": "7"}}})));
        pool.edit(json!({"disruption": {"jobLabel": "run"}}));
        begin(&mut pool);
        assert_eq!(pool.watch_evictions().0, ["01"]);
        pool.assert_is("nno", "", "ready ProtectedJob");
    }
}

#[test]
fn a_job_waits_for_a_budget_that_holds_it_and_one_that_is_larger_never_exceeds_it() {
    for mut pool in pools(&[1, 1, 1, 0], json!({"maxParallelUpgrades": 0})) {
        pool.gang("pretrain", &[0, 1, 2]);
        let idle = pool.name(3);
        pool.patch(Kind::Node, &idle, json!({"spec": {"unschedulable": true}}));
        pool.edit(json!({"disruption": {"maxUnavailable": 3}, "driver": {"version": NEW}}));
        assert_eq!((pool.versions(), pool.lost("train")), ("ooon".into(), String::new()));
        pool.assert_mentions(&["its jobs have 3 nodes, and maxUnavailable has room for 2"]);
        pool.patch(Kind::Node, &idle, json!({"spec": {"unschedulable": null}}));
        pool.write_spec(json!({"disruption": {"maxUnavailable": 2}}));
        let (batches, _) = pool.watch_evictions();
        assert!(batches[0] == "01" && batches.iter().all(|fenced| fenced.len() <= 2), "{batches:?}");
        pool.assert_is("nnnn", "", "ready");
    }
}

#[test]
fn one_protected_pod_protects_its_job_also_without_a_gpu_or_a_node() {
    let both =
        [true, false].into_iter().flat_map(|is_placed| pools(&[1, 1, 1], json!({})).map(|pool| (pool, is_placed)));
    for (mut pool, is_placed) in both {
        pool.gang("pretrain", &[0, 1]);
        let mut launcher = lab::workload("", &if is_placed { pool.name(0) } else { String::new() }, 0);
        launcher["metadata"]["labels"] =
            json!({"jobset.sigs.k8s.io/jobset-name": "pretrain", "jobset.sigs.k8s.io/jobset-uid": "uid-pretrain"});
        pool.put(Kind::Pod, "default/launcher", launcher);
        pool.protect("launcher");
        pool.roll_out(NEW);
        pool.assert_is("oon", "", "ready ProtectedJob");
        pool.assert_mentions(&["the protected pod default/launcher"]);
    }
}

#[test]
fn no_job_is_begun_on_while_one_of_its_nodes_cannot_follow() {
    let obstacles: [fn(&mut Pool); 4] = [
        |pool| pool.edit_job(1, json!({"spec": {"volumes": [{"name": "data", "emptyDir": {}}]}})),
        |pool| budget(pool, 0),
        |pool| pool.label_node(1, keys::upgrade::SKIP, Some("true")),
        |pool| {
            let name = pool.name(1);
            pool.stuck.insert(format!("pull-{name}"));
        },
    ];
    for (number, obstacle) in obstacles.into_iter().enumerate() {
        // AMD's policy evicts a pod with an emptyDir.
        for mut pool in pools(&[1, 1], json!({})).into_iter().take(if number == 0 { 1 } else { 2 }) {
            pool.gang("pretrain", &[0, 1]);
            obstacle(&mut pool);
            pool.roll_out(NEW);
            assert_eq!([pool.versions(), pool.fenced(), pool.lost("train")], ["oo", "", ""], "{number}");
            let of_other = pool.status().upgrade.unwrap().nodes.into_iter().find(|node| node.name == pool.name(0));
            assert!(number == 1 || of_other.unwrap().waiting_for.contains(&pool.name(1)), "{number}");
        }
    }
}

#[test]
fn a_node_that_cannot_be_closed_has_the_others_opened_again_and_loses_no_pod() {
    for mut pool in pools(&[1, 1], json!({})) {
        pool.gang("pretrain", &[0, 1]);
        begin(&mut pool);
        pool.run_until(|world| world.all(Kind::Pod).any(|pod| pod["metadata"]["labels"][keys::TASK] == "pull"));
        let node = Key::new(Kind::Node, pool.name(1));
        pool.refused.insert(node);
        pool.settle();
        assert_eq!([pool.fenced(), pool.lost("train")], ["", ""]);
        pool.refused.clear();
        assert_eq!(pool.watch_evictions().0, ["01"]);
    }
}

#[test]
fn a_job_is_taken_though_its_nodes_pods_are_listed_one_node_at_a_time() {
    for mut pool in pools(&[1, 1, 1], json!({})) {
        pool.gang("pretrain", &[0, 1, 2]);
        pool.write_spec(json!({"driver": {"version": NEW}, "disruption": {"pullFirst": false}}));
        for _ in 0..20 {
            let listed = pool.snapshot.workloads.clone();
            pool.reconcile();
            let new: Vec<_> =
                pool.snapshot.workloads.keys().filter(|node| !listed.contains_key(*node)).cloned().collect();
            for node in new.into_iter().skip(1) {
                pool.snapshot.workloads.remove(&node);
                pool.unseen.remove(&Stream::Workloads(node));
            }
            pool.run_controllers();
        }
        assert_eq!(pool.lost("train").len(), 3);
    }
}

#[test]
fn a_bad_driver_reaches_one_of_a_jobs_nodes_and_the_others_open_again() {
    for mut pool in pools(&[1, 1, 1], json!({"maxParallelUpgrades": 1})) {
        pool.gang("pretrain", &[0, 1, 2]);
        pool.roll_out(BAD);
        pool.await_failure();
        assert_eq!([&pool.versions()[1..], &pool.fenced()], ["oo", "0"]);
    }
}

#[test]
fn a_canary_goes_alone_and_a_job_across_racks_goes_whole() {
    for mut pool in pools(&[1, 1, 1], json!({"canary": {"soak": "1h"}})) {
        pool.gang("pretrain", &[0, 1, 2]);
        pool.edit(json!({"disruption": {"groupBy": "rack"}}));
        begin(&mut pool);
        assert_eq!(pool.watch_evictions().0, ["1"]);
        pool.now += HOUR;
        assert_eq!(pool.watch_evictions().0, ["02"]);
        pool.assert_is("nnn", "", "ready");
    }
}

#[test]
fn the_canaries_of_two_pools_go_although_their_jobs_reach_into_each_other() {
    for gangs in [vec![vec![0, 1, 2, 3]], vec![vec![0, 3], vec![1, 2]]] {
        let [mut pool, _] = pools(&[1; 4], json!({}));
        let policy = json!({"canary": {"soak": "1h"}, "maxUnavailable": "100%"});
        for rack in ["a", "b"] {
            let spec = json!({"nodeSelector": {"rack": rack}, "version": OLD, "upgradePolicy": policy});
            pool.put(Kind::NvidiaDriver, rack, json!({"spec": spec}));
        }
        pool.edit(json!({"driver": {"useNvidiaDriverCRD": true}}));
        (0..3).for_each(|_| pool.pass_time(HOUR));
        (0..4).for_each(|number| pool.add_workload("train", &format!("gpu-{number}"), 1));
        gangs.iter().enumerate().for_each(|(name, nodes)| pool.gang(&format!("job-{name}"), nodes));
        ["a", "b"].iter().for_each(|rack| pool.patch(Kind::NvidiaDriver, rack, json!({"spec": {"version": NEW}})));
        pool.settle();
        assert!(pool.versions().contains('n'), "{}", pool.versions());
        (0..3).for_each(|_| pool.pass_time(HOUR));
        assert_eq!((pool.versions(), pool.fenced()), ("nnnn".into(), "".into()));
    }
}

#[test]
fn a_job_whose_disruption_budget_spares_one_pod_goes_node_by_node() {
    for mut pool in pools(&[1, 1], json!({"maxParallelUpgrades": 1})) {
        pool.gang("pretrain", &[0, 1]);
        budget(&mut pool, 1);
        begin(&mut pool);
        assert_eq!(pool.watch_evictions().0, ["0", "1"]);
    }
}

#[test]
fn new_pods_are_steered_only_while_the_work_goes_on() {
    for mut pool in pools(&[1, 0, 1], json!({})) {
        [0, 2].into_iter().for_each(|number| pool.protect_job(number));
        pool.roll_out(NEW);
        assert_eq!([pool.versions(), pool.steered()], ["ono", "02"]);
        for (spec, steered) in [
            (json!({"disruption": {"paused": true}}), ""),
            (json!({"disruption": {"paused": false, "steer": false}}), ""),
            (json!({"disruption": {"steer": null}}), "02"),
            (json!({"driver": {"version": OLD}}), ""),
        ] {
            pool.edit(spec);
            assert_eq!(pool.steered(), steered);
        }
        assert_eq!(pool.lost("driver").replace('1', ""), "");
        pool.roll_out(BAD);
        pool.await_failure();
        assert_eq!(pool.steered(), "");
    }
}

#[test]
fn plan_prices_each_job() {
    for mut pool in pools(&[8, 8, 8, 2], json!({})) {
        pool.gang("pretrain", &[0, 1, 2]);
        for (most, restarts) in [(3, 1), (2, 2)] {
            pool.write_spec(json!({"driver": {"version": NEW}, "disruption": {"maxUnavailable": most}}));
            pool.catch_up();
            pool.names(Kind::Node).into_iter().for_each(|node| pool.relist(Stream::Workloads(node)));
            let priced = forecast(&pool.snapshot, &pool.settings, pool.now).interruptions(&pool.snapshot);
            let priced: Vec<_> = priced.into_iter().map(|one| (one.job, one.gpus, one.restarts)).collect();
            assert_eq!(priced, [("default/pretrain".into(), 24, restarts), (format!("default/{}", pool.job(3)), 2, 1)]);
        }
    }
}

#[test]
fn a_repair_spares_a_job_that_is_protected_elsewhere_also_across_a_restart_and_one_that_may_end_spares_its_head() {
    for (repair, is_protected) in [("Reboot", true), ("ResetWhenIdle", false)] {
        for mut pool in watched(json!({"action": "Repair", "conditions": [{"type": FAULT, "repair": repair}]})) {
            pool.end_job(0);
            let (head, labels) =
                (format!("default/web-{}", pool.name(0)), json!({"metadata": {"labels": {"ray.io/cluster": "a"}}}));
            pool.patch(Kind::Pod, &head, labels.clone());
            pool.edit_job(1, labels);
            if is_protected {
                pool.protect_job(1);
            }
            pool.detect(0, "True");
            for _ in 0..3 {
                pool.snapshot.jobs = None;
                pool.unseen.remove(&Stream::Jobs);
                pool.reconcile();
            }
            pool.pass_time(HOUR);
            assert_eq!(pool.gone, [""; 0]);
            pool.end_job(1);
            assert_eq!(pool.lost("reboot"), "0");
        }
    }
}

#[test]
fn a_pause_lets_the_nodes_of_a_job_that_has_been_evicted_finish() {
    for mut pool in pools(&[1, 1], json!({"maxParallelUpgrades": 1})) {
        pool.gang("pretrain", &[0, 1]);
        begin(&mut pool);
        pool.run_until(|world| world.all(Kind::Pod).all(|pod| pod["metadata"]["namespace"] != "default"));
        pool.edit(json!({"disruption": {"paused": true}}));
        assert_eq!(pool.versions(), "nn");
    }
}

#[test]
fn plan_counts_the_restart_for_a_launcher_on_another_node() {
    let [_, mut pool] = pools(&[8, 8, 0], json!({}));
    pool.gang("pretrain", &[0, 1]);
    let mut launcher = lab::workload("", &pool.name(2), 0);
    launcher["metadata"]["labels"] =
        pool.get(Kind::Pod, &format!("default/{}", pool.job(0)))["metadata"]["labels"].clone();
    pool.put(Kind::Pod, "default/launcher", launcher);
    let driver = json!({"version": NEW, "upgradePolicy": {"rebootRequired": true}});
    pool.write_spec(json!({"driver": driver, "disruption": {"maxUnavailable": 2, "notice": "1h"}}));
    pool.catch_up();
    pool.names(Kind::Node).into_iter().for_each(|node| pool.relist(Stream::Workloads(node)));
    let priced = forecast(&pool.snapshot, &pool.settings, pool.now).interruptions(&pool.snapshot);
    assert_eq!(Vec::from_iter(priced.iter().map(|one| (one.gpus, one.restarts))), [(16, 2)]);
}

#[test]
fn a_protection_that_cannot_be_read_protects() {
    for (value, after) in [("2d", "o"), ("True", "o"), ("False", "n"), ("0s", "n")] {
        for mut pool in pools(&[1], json!({})) {
            pool.edit_job(0, json!({"metadata": {"annotations": {super::world::PROTECTED: value}}}));
            pool.roll_out(NEW);
            assert_eq!(pool.versions(), after, "{value}");
        }
    }
}

#[test]
fn the_node_of_a_launcher_is_rebooted_together_with_its_jobs_other_nodes() {
    for (launchers_node, first, second) in [(0, "2", "01"), (2, "0", "12")] {
        let [_, mut pool] = pools(&[4, 1, 4], json!({}));
        pool.gang("pretrain", &[1]);
        let mut launcher = lab::workload("", &pool.name(launchers_node), 0);
        launcher["metadata"]["labels"] =
            pool.get(Kind::Pod, &format!("default/{}", pool.job(1)))["metadata"]["labels"].clone();
        pool.put(Kind::Pod, "default/launcher", launcher);
        pool.edit(json!({"disruption": {"notice": "1h"}, "driver": {"upgradePolicy": {"rebootRequired": true}}}));
        pool.roll_out(NEW);
        // The job on the third node is cheaper than the two that share a node.
        assert_eq!(pool.fenced(), first);
        pool.pass_time(HOUR);
        assert_eq!(pool.fenced(), second);
    }
}

#[test]
fn no_job_is_begun_on_while_a_disruption_budget_keeps_a_neighbour_on_a_node_that_is_to_reboot() {
    let [_, mut pool] = pools(&[1, 1], json!({}));
    pool.gang("pretrain", &[0, 1]);
    (0..2).for_each(|number| pool.edit_job(number, json!({"metadata": {"labels": {"app": "other"}}})));
    pool.add_workload("web", "amd-1", 0);
    pool.patch(Kind::Pod, "default/web-amd-1", json!({"metadata": {"labels": {"app": "train"}}}));
    budget(&mut pool, 0);
    pool.set_policy(json!({"rebootRequired": true}));
    pool.roll_out(NEW);
    assert_eq!([pool.fenced(), pool.lost("train")], ["", ""]);
    pool.assert_mentions(&["default/keep to let pod default/web-amd-1 go"]);
    budget(&mut pool, 1);
    pool.settle();
    assert_eq!(pool.versions(), "nn");
}

#[test]
fn a_job_loses_no_pod_while_a_policy_refuses_the_eviction_of_another() {
    for mut pool in pools(&[8; 5], json!({})) {
        pool.gang("big", &[0, 1]);
        let eviction = Key::new(Kind::Pod, format!("default/{}/eviction", pool.job(1)));
        pool.refused.insert(eviction);
        pool.roll_out(NEW);
        assert_eq!((pool.versions(), pool.fenced()), ("oonnn".into(), String::new()));
        pool.assert_mentions(&["its eviction is refused: denied by a webhook"]);
        pool.refused.clear();
        pool.settle();
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_refusal_that_begins_during_the_notice_costs_no_pod_either() {
    for mut pool in pools(&[8; 2], json!({})) {
        pool.gang("big", &[0, 1]);
        pool.edit(json!({"disruption": {"notice": "10m"}, "driver": {"version": NEW}}));
        let eviction = Key::new(Kind::Pod, format!("default/{}/eviction", pool.job(1)));
        pool.refused.insert(eviction);
        pool.pass_time(600);
        assert_eq!((pool.lost("train"), pool.fenced()), (String::new(), String::new()));
    }
}

#[test]
fn a_job_that_the_budget_has_no_room_for_keeps_no_smaller_one_from_pulling() {
    for mut pool in pools(&[1, 1, 1, 8, 0], json!({})) {
        pool.gang("big", &[0, 1, 2]);
        pool.edit(json!({"disruption": {"maxUnavailable": 3}}));
        pool.maintain(&[4], json!({"action": "Hold"}));
        pool.roll_out(NEW);
        assert_eq!(pool.lost("train"), "3");
    }
}

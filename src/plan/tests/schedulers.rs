//! What Slinky and Kueue expect of whoever takes their nodes.

use serde_json::json;

use super::either_vendor::{HOUR, Pool, pools};
use super::world::NEW;
use crate::model::Kind;
use crate::model::keys::health::WORD;
use crate::model::keys::jobs::slinky::{BUSY, CORDON_REASON};

fn run_slurm(pool: &mut Pool, number: usize, is_busy: bool) {
    let labels = json!({"nodeset.slinky.slurm.net/pod-name": "worker", BUSY: is_busy.then_some("true")});
    pool.edit_job(
        number,
        json!({"metadata": {"labels": labels}, "spec": {"volumes": [{"name": "spool", "emptyDir": {}}]}}),
    );
}

/// The nodes that Slinky would drain, with our reason.
fn drained(pool: &Pool) -> Vec<bool> {
    let nodes = pool.all(Kind::Node).map(|node| {
        (node["spec"]["unschedulable"] == true, node["metadata"]["annotations"][CORDON_REASON].is_string())
    });
    nodes
        .inspect(|(is_cordoned, has_reason)| assert_eq!(is_cordoned, has_reason))
        .map(|(is_cordoned, _)| is_cordoned)
        .collect()
}

#[test]
fn an_idle_slurm_node_is_taken_once_slurm_has_drained_it_and_a_busy_one_is_protected() {
    for mut pool in pools(&[8, 8], json!({})) {
        [(0, true), (1, false)].into_iter().for_each(|(number, is_busy)| run_slurm(&mut pool, number, is_busy));
        pool.edit(json!({"disruption": {"evictAfter": "72h"}, "driver": {"version": NEW}}));
        assert_eq!((drained(&pool), pool.lost("train")), (vec![false, true], String::new()));
        pool.pass_time(30);
        pool.assert_is("on", "", "ready ProtectedJob");
        assert_eq!(drained(&pool), [false; 2]);
    }
}

#[test]
fn a_quarantine_reaches_slurm_as_a_cordon_and_takes_it_along_when_it_ends() {
    for mut pool in pools(&[8, 8], json!({})) {
        run_slurm(&mut pool, 0, true);
        pool.edit(json!({"health": {"action": "Quarantine", "maxUnhealthy": 2, "conditions": [{"type": "Fault"}]}}));
        for (status, expected) in [("True", [true, false]), ("False", [false; 2])] {
            pool.names(Kind::Node)
                .iter()
                .for_each(|node| pool.set_condition(node, json!({"type": "Fault", "status": status})));
            (0..3).for_each(|_| pool.pass_time(HOUR));
            assert_eq!(drained(&pool), expected);
        }
    }
}

#[test]
fn a_workload_that_kueue_repairs_loses_one_node_at_a_time() {
    for mut pool in pools(&[1, 1, 2], json!({"maxParallelUpgrades": 0})) {
        let marks = json!({"kueue.x-k8s.io/workload": "serve", "kueue.x-k8s.io/podset-required-topology": "rack"});
        (0..2).for_each(|number| pool.edit_job(number, json!({"metadata": {"annotations": marks}})));
        pool.write_spec(json!({"driver": {"version": NEW}}));
        let (batches, _) = pool.watch_evictions();
        assert!(batches.iter().all(|fenced| !fenced.starts_with("01")), "{batches:?}");
        pool.assert_is("nnn", "", "ready");
    }
}

#[test]
fn a_workload_that_loses_a_node_during_the_notice_for_another_keeps_that_one() {
    let losses: [fn(&mut Pool); 2] = [
        |pool| {
            let node = pool.name(1);
            pool.set_condition(&node, json!({"type": "Ready", "status": "Unknown"}));
        },
        |pool| pool.edit_job(1, json!({"spec": {"nodeName": null}})),
    ];
    for lose in losses {
        for mut pool in pools(&[1, 2], json!({})) {
            let marks = json!({"kueue.x-k8s.io/workload": "serve", "kueue.x-k8s.io/podset-required-topology": "rack"});
            (0..2).for_each(|number| pool.edit_job(number, json!({"metadata": {"annotations": marks}})));
            pool.edit(json!({"disruption": {"notice": "1m"}, "driver": {"version": NEW}}));
            assert_eq!(pool.fenced(), "0");
            lose(&mut pool);
            pool.catch_up();
            (0..5).for_each(|_| _ = pool.reconcile());
            pool.now += 60;
            (0..5).for_each(|_| _ = pool.reconcile());
            assert!(pool.lost("train").is_empty() && !pool.fenced().contains('0'));
        }
    }
}

#[test]
fn a_job_that_kueue_repairs_loses_no_second_pod_while_its_controller_backs_off() {
    for mut pool in pools(&[1, 1, 1], json!({"maxParallelUpgrades": 0})) {
        let marks = json!({"kueue.x-k8s.io/workload": "serve", "kueue.x-k8s.io/podset-required-topology": "rack"});
        let owners =
            json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "serve", "uid": "2", "controller": true}]);
        let patch = json!({"metadata": {"annotations": marks, "ownerReferences": owners}});
        (0..3).for_each(|number| pool.edit_job(number, patch.clone()));
        let mut held = pool.clone();
        held.maintain(&[0, 1], json!({"action": "Hold"}));
        assert_eq!(held.lost("train"), "0");
        held.pass_time(900);
        assert_eq!(held.lost("train"), "01");
        let mut repaired = pool.clone();
        let node = repaired.name(2);
        repaired.patch(Kind::Node, &node, json!({"metadata": {"annotations": {WORD: "repair"}}}));
        repaired.settle();
        repaired.roll_out(NEW);
        assert_eq!((repaired.lost("train"), repaired.fenced()), ("2".into(), String::new()));
        pool.roll_out(NEW);
        assert_eq!((pool.lost("train"), pool.fenced()), ("0".into(), String::new()));
        pool.assert_mentions(&["to replace its pod"]);
        let node = pool.name(0);
        pool.add_workload("train", &node, 1);
        pool.edit_job(0, patch);
        pool.settle();
        assert_eq!(pool.lost("train"), "01");
        pool.pass_time(900);
        assert_eq!(pool.lost("train"), "012");
    }
}

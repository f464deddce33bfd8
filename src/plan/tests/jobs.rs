//! Which pods are jobs, and which of them may not be evicted.

use serde_json::{Value, json};

use super::either_vendor::{DAY, HOUR, Pool, pools};
use super::world::NEW;
use crate::json::Shallow;
use crate::model::{Kind, keys};
use crate::plan::status::rfc3339;
use crate::snapshot::{DisruptionBudget, Vendor, View};

/// Two nodes of NVIDIA's, of which the first has a pod that requests no GPU.
fn with_pod(patch: Value) -> Pool {
    let [mut pool, _] = pools(&[1, 0], json!({}));
    pool.edit_job(0, json!({"spec": {"containers": [{"name": "main"}]}}));
    pool.edit_job(0, patch);
    pool
}

/// The pool's resource owns the DaemonSet only so that the model does not take its pod for garbage.
fn of_a_daemon_set(pool: &Pool) -> Value {
    let uid = &pool.get(Kind::ClusterPolicy, "policy")["metadata"]["uid"];
    json!([{"kind": "DaemonSet", "name": "theirs", "uid": uid, "controller": true}])
}

#[test]
fn a_duration_protects_a_job_from_its_start() {
    for key in keys::DO_NOT_DISRUPT {
        for mut pool in pools(&[1, 1], json!({})) {
            let started = rfc3339(pool.now - HOUR);
            pool.edit_job(0, json!({"metadata": {"annotations": {key: "3h"}}, "status": {"startTime": started}}));
            pool.edit_job(1, json!({"metadata": {"annotations": {key: "3h"}}}));
            pool.roll_out(NEW);
            assert_eq!(pool.plan().wake_at, Some(pool.now + 2 * HOUR));
            pool.pass_time(2 * HOUR - 1);
            pool.assert_is("oo", "", "ready ProtectedJob ProtectedJob");
            pool.pass_time(1);
            pool.assert_is("no", "", "ready ProtectedJob");
        }
    }
}

#[test]
fn a_pod_that_gets_gpus_without_requesting_one_goes_before_the_driver() {
    let requests = |name: &str| json!({"spec": {"containers": [{"resources": {"limits": {name: "1"}}}]}});
    for patch in [
        json!({"spec": {"runtimeClassName": "nvidia"}}),
        json!({"spec": {"runtimeClassName": "accelerated"}}),
        requests("deviceclass.resource.kubernetes.io/gpu.nvidia.com"),
        json!({"status": {"extendedResourceClaimStatus": {"resourceClaimName": "made-for-it"}}}),
    ] {
        let mut pool = with_pod(patch.clone());
        pool.put(Kind::RuntimeClass, "accelerated", json!({"handler": "nvidia"}));
        pool.roll_out(NEW);
        assert_eq!([pool.versions(), pool.lost("train")], ["nn", "0"], "{patch}");
    }
}

#[test]
fn a_runtime_class_makes_no_job_of_a_pod_that_sees_no_gpu_or_never_ends() {
    let hidden = json!([{"env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]}]);
    let daemon = of_a_daemon_set(&with_pod(json!({})));
    for patch in [
        json!({"spec": {"runtimeClassName": "gvisor"}}),
        json!({"spec": {"runtimeClassName": "nvidia", "containers": hidden}}),
        json!({"metadata": {"ownerReferences": daemon}, "spec": {"runtimeClassName": "nvidia"}}),
    ] {
        let mut pool = with_pod(patch.clone());
        pool.edit_job(0, json!({"metadata": {"labels": {"app": "other"}}}));
        pool.roll_out(NEW);
        assert_eq!([pool.versions(), pool.lost("train")], ["nn", ""], "{patch}");
    }
}

#[test]
fn a_node_with_a_pod_that_may_not_be_evicted_is_passed_over_and_never_closed() {
    for (patch, words) in [
        (json!({"metadata": {"ownerReferences": null}}), "force"),
        (json!({"spec": {"volumes": [{"emptyDir": {"medium": "Memory"}}]}}), "deleteEmptyDir"),
        (json!({"spec": {"tolerations": [{"operator": "Exists"}]}}), "narrow its tolerations"),
        (json!({"metadata": {"labels": {"team": "a"}}}), "the disruption budgets one and two"),
    ] {
        for mut pool in pools(&[1, 2, 0], json!({})) {
            // AMD's policy has no setting that keeps an emptyDir.
            if pool.vendor == Vendor::Amd && words == "deleteEmptyDir" {
                continue;
            }
            for name in ["one", "two"] {
                let budget = json!({
                    "metadata": {"namespace": "default", "name": name},
                    "spec": {"selector": {"matchLabels": {"team": "a"}}}, "status": {"disruptionsAllowed": 9},
                });
                pool.snapshot.budgets.put(DisruptionBudget::row(Shallow(budget)));
            }
            let first = pool.name(0);
            pool.add_workload("second", &first, 1);
            pool.edit_job(0, patch.clone());
            pool.write_spec(json!({"driver": {"version": NEW}}));
            pool.run_until(|world| world.cordoned().contains(&&*first) || world.tainted().contains(&&*first));
            pool.pass_time(DAY);
            if words.contains("tolerations") {
                assert_eq!([pool.versions(), pool.fenced()], ["onn", ""]);
                pool.assert_mentions(&["UpgradeBlocked"]);
            } else {
                pool.assert_is("onn", "", "ready UnevictablePod");
            }
            pool.assert_mentions(&[&pool.job(0), words]);
            assert_eq!((pool.lost("second"), pool.reconcile()), (String::new(), vec![]));
            pool.end_job(0);
            pool.assert_is("nnn", "", "ready");
        }
    }
}

#[test]
fn a_node_is_opened_again_for_such_a_pod_that_came_as_it_was_closed() {
    for mut pool in pools(&[1, 2], json!({})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        pool.run_until(|world| !world.cordoned().is_empty() || !world.tainted().is_empty());
        pool.edit_job(0, json!({"metadata": {"ownerReferences": null}}));
        pool.settle();
        pool.assert_is("on", "", "ready UnevictablePod");
    }
}

#[test]
fn an_upgrade_evicts_the_jobs_of_a_compute_domain_and_then_waits_for_its_daemon() {
    let [mut pool, _] = pools(&[1], json!({}));
    let daemon = json!({
        "metadata": {"labels": {keys::COMPUTE_DOMAIN: "one"}, "ownerReferences": of_a_daemon_set(&pool)},
        "spec": {"nodeName": "gpu-0", "resourceClaims": [{}], "tolerations": [{"operator": "Exists"}], "containers": [{}]},
    });
    pool.put(Kind::Pod, "default/imex", daemon);
    pool.roll_out(NEW);
    assert_eq!(pool.gone, ["train-gpu-0"]);
    pool.assert_mentions(&["default/imex"]);
    pool.remove(Kind::Pod, "default/imex");
    pool.settle();
    pool.assert_is("n", "", "ready");
}

//! Protected jobs, pulls, canaries, rollbacks, windows and groups. Most rules are tried for both vendors.

use lab::PodState;
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::either_vendor::{DAY, HOUR, Pool, pools};
use super::world::{BAD, MISSING, NAMESPACE, NEW, OLD, World, merge, text};
use crate::model::keys::{self, AUTOSCALER_MARKS, upgrade};
use crate::model::{Change, Kind};
use crate::preview::forecast;
use crate::snapshot::Vendor::{Amd, Nvidia};
use crate::snapshot::{Table, View};

#[test]
fn idle_nodes_go_first_then_those_with_the_fewest_gpus_in_use_and_jobs_are_watched_only_meanwhile() {
    for mut pool in pools(&[8, 0, 4, 1, 0], json!({})) {
        assert!(!pool.plan().watch_jobs);
        pool.roll_out(NEW);
        assert_eq!(pool.lost("driver"), "14320");
        pool.assert_is("nnnnn", "", "ready");
        assert_eq!((!pool.plan().watch_jobs, pool.pulls().len(), pool.status().rollouts.len()), (true, 0, 0));
    }
}

#[test]
fn a_node_with_a_protected_pod_is_passed_over_and_named_for_as_long_as_that_runs() {
    for mut pool in pools(&[1, 8], json!({})) {
        pool.protect_job(0);
        pool.roll_out(NEW);
        pool.pass_time(30 * DAY);
        pool.assert_is("on", "", "ready ProtectedJob");
        pool.assert_mentions(&[&pool.job(0)]);
        assert!(!pool.ever_cordoned.contains("gpu-0"));
        pool.end_job(0);
        pool.assert_is("nn", "", "ready");
    }
}

#[test]
fn do_not_disrupt_counts_on_a_pod_without_a_gpu_but_not_on_one_that_has_finished_or_is_never_evicted() {
    let of_daemon_set = json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}});
    for (change, is_protected) in
        [(json!({}), true), (json!({"status": {"phase": "Succeeded"}}), false), (of_daemon_set, false)]
    {
        let mut pod = lab::workload("web", "gpu-0", 0);
        merge(&mut pod, &json!({"metadata": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}}}));
        merge(&mut pod, &change);
        assert_eq!(crate::snapshot::Job::row(serde_json::from_value(pod).unwrap()).view.is_kept(), is_protected);
    }
}

#[test]
fn a_job_that_becomes_protected_before_its_eviction_has_its_node_opened_again() {
    for mut pool in pools(&[1], json!({})) {
        pool.protected = true;
        pool.roll_out(NEW);
        assert_eq!(pool.fenced(), "0");
        pool.protect_job(0);
        pool.protected = false;
        pool.settle();
        pool.assert_is("o", "", "ready ProtectedJob");
    }
}

#[test]
fn with_the_fence_a_node_with_a_protected_pod_goes_last_and_empties_by_itself_however_long_that_takes() {
    for mut pool in pools(&[1, 8], json!({})) {
        pool.protect_job(0);
        pool.edit(json!({"disruption": {"protectedJobs": {"fence": true}}, "driver": {"version": NEW}}));
        pool.pass_time(30 * DAY);
        pool.assert_is("on", "0", "notReady ProtectedJob");
        pool.end_job(0);
        pool.assert_is("nn", "", "ready");
    }
}

#[test]
fn a_timeout_bounds_the_wait_for_a_protected_pod_and_the_status_says_until_when() {
    for fence in [false, true] {
        for mut pool in pools(&[1], json!({})) {
            pool.protect_job(0);
            pool.edit(json!({"disruption": {"protectedJobs": {"fence": fence, "timeout": "72h"}}, "driver": {"version": NEW}}));
            pool.restart();
            pool.pass_time(72 * HOUR - 1);
            assert_eq!((pool.versions(), &*pool.status().pending[0].until), ("o".into(), "1970-04-14T00:00:00Z"));
            pool.pass_time(1);
            pool.assert_is("n", "", "ready");
        }
    }
}

#[test]
fn a_pause_of_any_kind_opens_a_node_whose_work_has_not_begun() {
    let pauses: [fn(&mut Pool, bool); 4] = [
        |pool, paused| pool.set_policy(json!({"paused": paused})),
        |pool, paused| pool.edit(json!({"disruption": {"paused": paused}})),
        |pool, paused| pool.annotate(keys::PAUSED, paused.then_some("true")),
        |pool, paused| pool.annotate(keys::FLEET_PAUSED, paused.then_some("true")),
    ];
    for pause in pauses {
        for mut pool in pools(&[1], json!({})) {
            pool.protected = true;
            pool.roll_out(NEW);
            pause(&mut pool, true);
            pool.protected = false;
            pool.pass_time(DAY);
            pool.assert_is("o", "", "ready Paused");
            pause(&mut pool, false);
            pool.assert_is("n", "", "ready");
        }
    }
}

#[test]
fn the_skip_label_opens_a_node_whose_work_has_not_begun_and_a_requested_restart_is_not_forgotten() {
    let [mut pool, _] = pools(&[1], json!({}));
    pool.set_policy(json!({"waitForCompletion": {"podSelector": "app=train"}}));
    pool.patch(Kind::Node, "gpu-0", json!({"metadata": {"annotations": {upgrade::REQUESTED: "true"}}}));
    pool.settle();
    assert_eq!(pool.fenced(), "0");
    pool.relabel("gpu-0", json!({upgrade::SKIP: "true"}));
    pool.assert_is("o", "", "ready Skipped");
    pool.end_job(0);
    pool.relabel("gpu-0", json!({upgrade::SKIP: null}));
    assert_eq!(pool.lost("driver"), "0");
}

#[test]
fn an_image_that_cannot_be_pulled_evicts_nothing_and_stalls_with_the_registrys_answer() {
    for mut pool in pools(&[1, 1, 1], json!({})) {
        pool.roll_out(MISSING);
        pool.assert_is("ooo", "", "notReady");
        pool.pass_time(60);
        pool.assert_is("ooo", "", "PullFailed");
        pool.assert_mentions(&[MISSING, "cannot be pulled: manifest unknown"]);
        assert_eq!((pool.pulls().len(), pool.gone.len(), pool.reconcile().len()), (1, 0, 0));
        pool.roll_out(OLD);
        pool.assert_is("ooo", "", "ready");
        assert_eq!((pool.pulls().len(), pool.gone.len()), (0, 0));
    }
}

#[test]
fn the_next_node_pulls_with_the_drivers_secrets_while_one_is_in_progress_and_a_pull_has_a_deadline() {
    for mut pool in pools(&[1, 2, 4], json!({})) {
        pool.put(Kind::Secret, "login", json!({}));
        let secret = if pool.vendor == Amd {
            json!({"imageRegistrySecret": {"name": "login"}})
        } else {
            json!({"imagePullSecrets": ["login"]})
        };
        pool.edit(json!({"driver": secret}));
        pool.pull_seconds = 2 * HOUR;
        pool.roll_out(NEW);
        pool.pass_time(HOUR);
        pool.assert_is("ooo", "", "PullFailed");
        pool.protected = true;
        pool.pass_time(HOUR);
        let [pull] = pool.pulls()[..] else { panic!("{:?}", pool.pulls()) };
        assert_eq!((pool.fenced(), text(&pull["spec"]["nodeName"])), ("0".into(), &*pool.name(1)));
        assert_eq!(pull["spec"]["imagePullSecrets"], json!([{"name": "login"}]));
    }
}

#[test]
fn a_new_node_on_any_system_gets_the_proven_driver_until_the_new_one_has_passed() {
    for mut pool in pools(&[1], json!({"paused": true})) {
        pool.roll_out(NEW);
        pool.join(1);
        pool.assert_is("oo", "", "ready Paused");
        pool.set_policy(json!({"paused": false}));
        pool.assert_is("nn", "", "ready");
        assert!(pool.names(Kind::DaemonSet).iter().all(|name| !name.ends_with("proven")));
    }
}

#[test]
fn once_a_new_driver_has_passed_new_nodes_get_it_except_in_a_pause() {
    for mut pool in pools(&[1, 0], json!({})) {
        pool.protect_job(0);
        pool.roll_out(NEW);
        pool.join(2);
        assert_eq!(pool.lost("driver"), "1");
        pool.annotate(keys::PAUSED, Some("true"));
        pool.join(3);
        pool.assert_is("onno", "", "ready Paused");
    }
}

#[test]
fn a_node_that_joined_during_a_rollout_keeps_its_driver_when_the_rollout_is_taken_back() {
    for mut pool in pools(&[1], json!({"paused": true})) {
        pool.roll_out(NEW);
        pool.join(1);
        pool.edit(json!({"driver": {"version": OLD, "upgradePolicy": {"paused": false}}}));
        pool.assert_is("oo", "", "ready");
        assert_eq!((pool.gone.len(), pool.status().rollouts.len()), (0, 0));
    }
}

#[test]
fn a_halt_gives_new_nodes_the_proven_driver_even_when_all_others_have_gone() {
    for mut pool in pools(&[1], json!({})) {
        pool.roll_out(BAD);
        pool.await_failure();
        let failed = pool.name(0);
        pool.remove(Kind::Node, &failed);
        pool.settle();
        pool.join(1);
        pool.assert_is("o", "", "UpgradeFailed");
    }
}

#[test]
fn a_pool_without_nodes_takes_a_new_driver_at_once() {
    for mut pool in pools(&[0], json!({"paused": true, "canary": {"soak": "1h"}})) {
        let only = pool.name(0);
        pool.remove(Kind::Node, &only);
        pool.roll_out(NEW);
        pool.join(1);
        pool.assert_is("n", "", "ready");
    }
}

#[test]
fn canaries_by_count_go_first_and_soak_through_a_restart_and_an_edit_that_changes_no_driver() {
    for mut pool in pools(&[1, 0, 1, 0], json!({"maxParallelUpgrades": 0, "canary": {"nodes": 2, "soak": "30m"}})) {
        pool.roll_out(NEW);
        pool.pass_time(1799);
        pool.restart();
        pool.edit(json!({"driver": {"tolerations": [{"key": "a"}]}}));
        pool.join(4);
        pool.assert_is("onono", "", "ready Soak");
        assert_eq!(
            (&*pool.status().pending[0].until, &*pool.status().rollouts[0].stage),
            ("1970-04-11T00:30:00Z", "Soak")
        );
        pool.pass_time(1);
        pool.assert_is("nnnnn", "", "ready");
    }
}

#[test]
fn a_manual_canary_waits_for_an_approval_of_this_very_rollout() {
    let canary = json!({"nodeSelector": {"rack": "b"}, "approval": "Manual"});
    for mut pool in pools(&[0, 1, 0, 1], json!({"canary": canary})) {
        for (version, waiting, done) in [(NEW, "onon", "nnnn"), (OLD, "nono", "oooo"), (NEW, "onon", "nnnn")] {
            pool.roll_out(version);
            pool.pass_time(DAY);
            pool.assert_is(waiting, "", "ready Approval");
            pool.approve();
            pool.assert_is(done, "", "ready");
        }
    }
}

#[test]
fn a_canary_that_matches_no_node_or_cannot_be_read_starts_nothing() {
    for (canary, reason, field) in [
        (json!({"nodeSelector": {"rack": "z"}}), "UpgradeBlocked", "canary.nodeSelector"),
        (json!({"soak": "soon"}), "InvalidSetting", "canary.soak"),
    ] {
        for mut pool in pools(&[0], json!({"canary": canary})) {
            pool.roll_out(NEW);
            pool.assert_is("o", "", reason);
            pool.assert_mentions(&[field]);
        }
    }
}

#[test]
fn a_failure_in_the_soak_halts_the_rollout_whatever_max_failures_allows_and_can_turn_it_round() {
    for mut pool in pools(&[0, 1], json!({"maxFailures": 5, "canary": {"soak": "1h"}})) {
        pool.roll_out(NEW);
        match pool.vendor {
            Nvidia => {
                pool.force(&format!("{NAMESPACE}/nvidia-driver-daemonset-gpu-0"), PodState::Waiting("CrashLoopBackOff"))
            }
            Amd => pool.relabel("amd-0", json!({lab::kmm::ready_label(NAMESPACE, CONFIG): null})),
        }
        pool.settle();
        pool.pass_time(DAY);
        pool.assert_is("no", "", "UpgradeFailed");
        pool.set_policy(json!({"autoRollback": true}));
        pool.assert_is("oo", "", "RolledBack");
        assert_eq!(pool.lost("train"), "");
    }
}

#[test]
fn a_failed_driver_is_rolled_back_and_stays_stalled_until_it_is_retried_or_replaced() {
    for mut pool in pools(&[1, 1, 1], json!({"autoRollback": true})) {
        pool.roll_out(BAD);
        pool.await_failure();
        pool.restart();
        pool.join(3);
        pool.edit(json!({"driver": {"tolerations": [{"key": "a"}]}}));
        pool.assert_is("oooo", "", "RolledBack");
        pool.assert_mentions(&[&format!("{BAD} has failed"), &format!("back to {OLD}: on {}", pool.name(0))]);
        let (kind, name) = pool.resource();
        assert_eq!((pool.lost("train"), text(&pool.get(kind, &name)["spec"]["driver"]["version"])), ("0".into(), BAD));

        pool.gone.clear();
        pool.annotate(keys::RETRIED, Some("1"));
        pool.await_failure();
        assert!(pool.lost("driver").starts_with('0'));
        pool.assert_is("oooo", "", "RolledBack");
        pool.roll_out(NEW);
        pool.assert_is("nnnn", "", "ready");
    }
}

#[test]
fn a_rollback_goes_to_a_driver_that_passed_and_was_overtaken_and_leaves_the_other_nodes_alone() {
    for mut pool in pools(&[8, 0, 1], json!({"autoRollback": true})) {
        pool.protect_job(0);
        pool.roll_out(NEW);
        pool.roll_out(BAD);
        pool.await_failure();
        pool.end_job(0);
        pool.assert_is("onn", "", "RolledBack");
    }
}

#[test]
fn going_back_by_hand_needs_no_canary() {
    for mut pool in pools(&[1, 0, 0], json!({"canary": {"approval": "Manual"}})) {
        pool.protect_job(0);
        pool.roll_out(NEW);
        pool.approve();
        pool.roll_out(OLD);
        pool.assert_is("ooo", "", "ready");
    }
}

fn nightly() -> Value {
    json!({"windows": [{"schedule": "0 22 * * *", "duration": "1h", "timeZone": "Asia/Tokyo"}]})
}

#[test]
fn work_starts_only_in_a_window_and_what_has_started_finishes() {
    for mut pool in pools(&[1, 1], json!({})) {
        pool.edit(json!({"disruption": nightly(), "driver": {"version": NEW}}));
        pool.assert_is("oo", "", "ready Window");
        assert_eq!(pool.plan().wake_at, Some(pool.now + 13 * HOUR));
        assert_eq!(pool.status().pending[0].until, "1970-04-11T13:00:00Z");
        pool.protected = true;
        pool.pass_time(14 * HOUR - 1);
        pool.protected = false;
        pool.pass_time(1);
        pool.assert_is("no", "", "ready Window");
    }
}

#[test]
fn a_bad_image_shows_before_the_window_and_a_broken_node_is_mended_outside_it() {
    for mut pool in pools(&[1, 1], json!({"autoRollback": true})) {
        pool.edit(json!({"disruption": nightly(), "driver": {"version": MISSING}}));
        pool.pass_time(60);
        pool.assert_is("oo", "", "PullFailed");
        pool.roll_out(BAD);
        pool.now += 14 * HOUR - 61;
        pool.run_until(|world| !world.gone.is_empty());
        pool.pass_time(1);
        pool.await_failure();
        pool.assert_is("oo", "", "RolledBack");
    }
}

#[test]
fn a_bad_schedule_is_refused_with_its_field_and_opens_no_window() {
    for mut pool in pools(&[0], json!({})) {
        let windows = json!([{"schedule": "every night", "duration": "24h"}]);
        pool.edit(json!({"disruption": {"windows": windows}, "driver": {"version": NEW}}));
        pool.assert_is("o", "", "InvalidSetting");
        pool.assert_mentions(&["spec.disruption.windows[0].schedule"]);
    }
}

#[test]
fn an_operand_with_clients_waits_for_the_window_and_for_protected_jobs_too() {
    let mut spec = super::sandbox::spec();
    merge(&mut spec, &json!({"sandboxWorkloads": {"defaultWorkload": "vm-passthrough"}, "disruption": nightly()}));
    let mut pool = Pool { vendor: Nvidia, world: World::new(&super::world::fleet(2), spec).settled() };
    pool.add_workload("train", "gpu-0", 1);
    pool.protect_job(0);
    pool.now = 100 * DAY;
    pool.edit(json!({"vfioManager": {"env": [{"name": "A", "value": "1"}]}}));
    assert_eq!((pool.gone.len(), pool.verdict()), (0, "ready Window".into()));
    pool.pass_time(13 * HOUR);
    assert_eq!(
        (pool.lost("nvidia-vfio"), pool.ever_cordoned.len(), pool.verdict()),
        ("1".into(), 1, "ready ProtectedJob".into())
    );
}

#[test]
fn the_cheapest_group_is_finished_before_the_next_even_while_its_nodes_lose_the_label() {
    for mut pool in pools(&[0, 1, 8, 2, 0, 1], json!({"maxParallelUpgrades": 2})) {
        pool.write_spec(json!({"disruption": {"groupBy": "rack"}, "driver": {"version": NEW}}));
        pool.run_until(|world| world.cordoned().len() + world.tainted().len() == 2);
        for name in [1, 5].map(|number| pool.name(number)) {
            pool.patch(Kind::Node, &name, json!({"metadata": {"labels": {"rack": null}}}));
        }
        pool.restart();
        pool.settle();
        assert_eq!(pool.lost("driver"), "153042");
        assert!(pool.all(Kind::Node).all(|node| node["metadata"]["annotations"][keys::DISRUPTION].is_null()));
    }
}

#[test]
fn a_group_with_a_protected_job_goes_last_and_one_that_was_begun_is_not_interrupted() {
    for mut pool in pools(&[1, 8, 0, 8], json!({})) {
        pool.protect_job(0);
        pool.write_spec(json!({"disruption": {"groupBy": "rack"}, "driver": {"version": NEW}}));
        pool.run_until(|world| !world.gone.is_empty());
        pool.end_job(0);
        assert_eq!(pool.lost("driver"), "1302");
    }
}

#[test]
fn autoscalers_are_told_to_leave_a_node_in_progress_or_in_its_soak_and_only_our_marks_go() {
    for mut pool in pools(&[1, 2], json!({"canary": {"soak": "1h"}})) {
        let (name, [karpenter, autoscaler]) = (pool.name(0), AUTOSCALER_MARKS);
        let marks = |pool: &Pool| {
            AUTOSCALER_MARKS.map(|key| pool.get(Kind::Node, &name)["metadata"]["annotations"][key] == "true")
        };
        pool.patch(Kind::Node, &name, json!({"metadata": {"annotations": {autoscaler: "true"}}}));
        pool.protected = true;
        pool.roll_out(NEW);
        assert_eq!(marks(&pool), [true, true]);
        let leftovers = crate::plan::leftovers(pool.get(Kind::Node, &name)).annotations;
        assert!(leftovers.contains_key(karpenter) && !leftovers.contains_key(autoscaler));
        pool.protected = false;
        pool.settle();
        assert_eq!(marks(&pool), [true, true]);
        pool.pass_time(HOUR);
        assert_eq!(marks(&pool), [false, true]);
    }
}

#[test]
fn events_give_both_versions_on_the_node_and_on_the_evicted_pod() {
    for mut pool in pools(&[1], json!({})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        let mut about = Vec::new();
        while pool.versions() != "n" {
            let actions = pool.reconcile().into_iter().filter(|action| !matches!(action.change, Change::Status { .. }));
            let events = actions.flat_map(|action| action.events).filter(|event| event.note.contains("upgrade from"));
            about.extend(
                events
                    .filter(|event| event.note.contains(OLD) && event.note.contains(NEW))
                    .map(|event| event.about.kind.clone()),
            );
            pool.run_controllers();
        }
        assert_eq!(about, ["Trainer", "Node", "Pod", "Trainer"]);
    }
}

#[test]
fn the_forecast_gives_the_order_that_the_rollout_then_takes_with_its_batches_and_its_window() {
    let policy = json!({"maxParallelUpgrades": 2, "canary": {"soak": "1m"}});
    for mut pool in pools(&[4, 1, 2, 0, 8, 1, 1], policy) {
        pool.protect_job(6);
        let mut disruption = nightly();
        disruption["groupBy"] = json!("rack");
        pool.write_spec(json!({"disruption": disruption, "driver": {"version": NEW}}));
        pool.relist(super::world::Stream::Jobs);
        pool.catch_up();
        let mut snapshot = pool.snapshot.clone();
        for pod in pool.all(Kind::Pod) {
            let pods: &mut Table<_> = snapshot.workloads.entry(text(&pod["spec"]["nodeName"]).into()).or_default();
            pods.put(View::row(serde_json::from_value(pod.clone()).unwrap()));
        }
        let foreseen = forecast(&snapshot, &pool.settings, pool.now);
        let batches: Vec<_> = foreseen.replacements.values().map(|node| node.batch.unwrap_or(0)).collect();
        assert_eq!(
            (batches, foreseen.first_window.as_deref()),
            (vec![3, 2, 3, 1, 4, 2, 0], Some("1970-04-11T13:00:00Z"))
        );
        assert_eq!(foreseen.replacements[&pool.name(0)].evicts, [format!("default/{}", pool.job(0))]);
        assert!(foreseen.replacements[&pool.name(6)].obstacle.as_ref().unwrap().contains("protected"));
        pool.pass_time(13 * HOUR);
        pool.pass_time(60);
        assert_eq!(pool.lost("driver"), "315024");
    }
}

#[test]
fn an_nvidia_driver_has_its_own_record_and_its_failure_is_the_policys_too() {
    let mut world = World::with_driver(&super::world::fleet(2), json!({"useNvidiaDriverCRD": true}));
    let spec = json!({"default": true, "version": OLD, "upgradePolicy": {"autoRollback": true, "paused": true}});
    world.put(Kind::NvidiaDriver, "pool", json!({"spec": spec}));
    let mut pool = Pool { vendor: Nvidia, world: world.settled() };
    pool.patch(Kind::NvidiaDriver, "pool", json!({"spec": {"version": BAD}}));
    pool.join(2);
    pool.assert_is("ooo", "", "ready Paused");
    pool.patch(Kind::NvidiaDriver, "pool", json!({"spec": {"upgradePolicy": {"paused": false}}}));
    pool.settle();
    pool.assert_is("ooo", "", "RolledBack");
    assert_eq!(pool.ever_cordoned.len(), 1);
}

#[test]
fn a_node_that_was_admitted_for_one_driver_evicts_nothing_for_another_that_it_has_not_pulled() {
    for mut pool in pools(&[1], json!({})) {
        pool.protected = true;
        pool.roll_out(NEW);
        pool.protected = false;
        pool.roll_out(MISSING);
        pool.pass_time(60);
        pool.assert_is("o", "", "PullFailed");
        assert_eq!(pool.lost("train"), "");
    }
}

#[test]
fn a_halt_opens_the_nodes_that_still_wait_for_their_jobs() {
    for mut pool in pools(&[0, 1], json!({"maxParallelUpgrades": 2})) {
        pool.protect_job(1);
        pool.edit(json!({"disruption": {"protectedJobs": {"fence": true}}, "driver": {"version": BAD}}));
        pool.await_failure();
        pool.end_job(1);
        assert_eq!((pool.lost("driver"), pool.fenced()), ("0".into(), "0".into()));
    }
}

#[test]
fn an_edit_that_changes_no_driver_does_not_undo_a_rollback() {
    let [mut pool, _] = pools(&[1], json!({"autoRollback": true}));
    pool.roll_out(BAD);
    pool.gone.clear();
    pool.edit(
        json!({"driver": {"resources": {"limits": {"cpu": "9"}}, "imagePullSecrets": ["a"]}, "gds": {"version": "9"}}),
    );
    assert_eq!((pool.gone.len(), pool.verdict()), (0, "RolledBack".into()));
}

#[test]
fn one_resources_timeout_does_not_end_the_protection_of_anothers_jobs() {
    let [mut pool, _] = pools(&[1], json!({}));
    pool.edit_config(CONFIG, json!({"selector": {"none": "true"}, "disruption": {"protectedJobs": {"timeout": "1h"}}}));
    pool.protect_job(0);
    pool.roll_out(NEW);
    pool.pass_time(DAY);
    pool.assert_is("o", "", "ready ProtectedJob");
}

#[test]
fn once_the_driver_has_passed_a_node_that_cannot_pull_it_holds_up_no_other_node_or_group() {
    for mut pool in pools(&[0, 1, 1, 2], json!({})) {
        let name = pool.name(2);
        pool.stuck.insert(format!("pull-{name}"));
        pool.edit(json!({"disruption": {"groupBy": "rack"}, "driver": {"version": NEW}}));
        pool.pass_time(60);
        pool.assert_is("nnon", "", "PullFailed");
        pool.assert_mentions(&[&name]);
    }
}

#[test]
fn a_new_amd_node_gets_its_driver_beside_a_fenced_job_and_one_that_cannot_load_it_holds_the_rollout_for_an_hour() {
    let [_, mut pool] = pools(&[1], json!({}));
    pool.protect_job(0);
    pool.edit(json!({"disruption": {"protectedJobs": {"fence": true}}, "driver": {"version": NEW}}));
    pool.join(1);
    assert_eq!(pool.versions(), "oo");
    pool.stuck.insert("kmm-amd-2".into());
    pool.join(2);
    pool.end_job(0);
    assert_eq!(pool.versions(), "oo-");
    pool.stuck.clear();
    pool.now += HOUR;
    pool.reconcile();
    pool.settle();
    pool.assert_is("nnn", "", "ready");
}

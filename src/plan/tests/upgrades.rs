use serde_json::{Value, json};

use super::world::{BAD, NEW, OLD, World, fleet};
use crate::api::State;
use crate::model::keys::upgrade;
use crate::model::{Key, Kind};

const DONE: &str = "upgrade-done";
const WAITING: &str = "upgrade-required";
const FAILED: &str = "upgrade-failed";

/// A fleet that runs jobs, under this upgrade policy.
fn busy(nodes: usize, policy: Value) -> World {
    World::with_driver(&fleet(nodes), json!({"upgradePolicy": policy})).with_workloads()
}

impl World {
    fn ask_for(&mut self, version: &str) {
        self.change(json!({"driver": {"version": version}}));
    }

    fn set_policy(&mut self, policy: Value) {
        self.change(json!({"driver": {"upgradePolicy": policy}}));
    }

    fn count_on(&self, version: &str) -> usize {
        self.drivers().iter().filter(|tag| tag.starts_with(version)).count()
    }
}

#[test]
fn a_node_goes_through_nvidias_states_and_the_policy_stays_not_ready_until_the_upgrade_ends() {
    let mut world = busy(2, json!({}));
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"driver": {"version": NEW}}}));
    let (mut states, mut verdicts) = (Vec::new(), Vec::new());
    for _ in 0..60 {
        world.run_until(|_| true);
        states.push(world.states()[0].trim_end_matches("-required").to_owned());
        verdicts.push(world.status().state);
    }
    states.dedup();
    verdicts.dedup();
    assert_eq!(states.join(" "), "upgrade cordon pod-deletion pod-restart validation upgrade-done");
    assert_eq!(verdicts, [State::NotReady, State::Ready]);
    assert_eq!(
        world.gone,
        [
            "train-gpu-0",
            "driver-gpu-0",
            "nvidia-operator-validator-gpu-0",
            "train-gpu-1",
            "driver-gpu-1",
            "nvidia-operator-validator-gpu-1"
        ]
    );
    assert_eq!(world.get(Kind::Node, "gpu-0")["metadata"]["annotations"], json!({upgrade::ENABLED: "true"}));
}

#[test]
fn the_budget_is_the_lesser_of_both_limits_and_counts_every_cordon() {
    for (parallel, unavailable, cordoned, started) in [
        (2, json!("100%"), 0, 2),
        (0, json!("25%"), 0, 3),
        (0, json!(4), 1, 4),
        (5, json!(0), 0, 0),
        (1, json!(1), 3, 1),
    ] {
        let mut world = busy(10, json!({"maxParallelUpgrades": parallel, "maxUnavailable": unavailable}));
        (0..cordoned).for_each(|index| {
            world.patch(Kind::Node, &format!("gpu-{}", 9 - index), json!({"spec": {"unschedulable": true}}))
        });
        world.protected = true;
        world.ask_for(NEW);
        let upgrade = world.status().upgrade.unwrap();
        assert_eq!((upgrade.in_progress, upgrade.waiting), (started, 10 - started), "{parallel} {unavailable}");
        assert_eq!(world.cordoned().len(), usize::try_from(started.max(cordoned)).unwrap());
    }
}

#[test]
fn a_write_without_an_answer_holds_its_slot() {
    let mut world = busy(3, json!({"maxUnavailable": 0}));
    world.ask_for(NEW);
    let resumed = json!({"driver": {"upgradePolicy": {"maxUnavailable": "100%"}}, "disruption": {"pullFirst": false}});
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": resumed}));
    world.catch_up();
    world.plan();
    world.snapshot.in_doubt.insert("gpu-2".into(), world.snapshot.nodes.version("gpu-2").unwrap());
    let started = world.plan().actions.into_iter().filter(|action| action.key.kind == Kind::Node);
    assert_eq!(started.map(|action| action.key.name).collect::<Vec<_>>(), ["gpu-2"]);
}

#[test]
fn a_node_that_cannot_be_written_or_served_holds_up_no_other() {
    let mut world = busy(3, json!({"paused": true}));
    world.ask_for(NEW);
    world.refused.insert(Key::new(Kind::Node, "gpu-0"));
    world.patch(Kind::Node, "gpu-1", json!({"spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}}));
    world.set_policy(json!({"paused": false}));
    assert_eq!(world.states(), [WAITING, WAITING, DONE]);
    world.assert_says(&["Node gpu-0: denied by a webhook", "the taint team:NoSchedule"]);
}

#[test]
fn nodes_that_cannot_be_written_take_turns_after_all_others() {
    let mut world = busy(3, json!({"paused": true}));
    world.ask_for(NEW);
    world.refused.extend(["gpu-0", "gpu-1"].map(|node| Key::new(Kind::Node, node)));
    // The world never settles, since the status names the node whose turn it is.
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"driver": {"upgradePolicy": {"paused": false}}}}));
    world.run_until(|world| world.states()[2] == DONE);
    assert_eq!(world.states(), [WAITING, WAITING, DONE]);
    world.refused.remove(&Key::new(Kind::Node, "gpu-1"));
    world.settle();
    assert_eq!(world.states(), [WAITING, DONE, DONE]);
}

#[test]
fn labels_tolerations_resources_and_probes_replace_no_driver() {
    let mut world = busy(1, json!({}));
    world.change(json!({
        "daemonsets": {"labels": {"team": "a"}, "tolerations": [{"key": "other"}]},
        "driver": {"resources": {"limits": {"memory": "8Gi"}}, "startupProbe": {"periodSeconds": 3}},
    }));
    assert_eq!(
        (world.gone.as_slice(), world.ever_cordoned.len()),
        (&["nvidia-operator-validator-gpu-0".to_owned()][..], 0)
    );
}

#[test]
fn dropping_a_toleration_that_a_running_driver_needs_is_withheld() {
    let mut world = busy(1, json!({}));
    world.change(json!({"daemonsets": {"tolerations": [{"key": "team"}]}}));
    world.patch(Kind::Node, "gpu-0", json!({"spec": {"taints": [{"key": "team", "effect": "NoExecute"}]}}));
    world.change(json!({"daemonsets": null}));
    world.assert_says(&["UpdateWithheld", "gpu-0", "team:NoExecute"]);
    assert_eq!(world.count_on(OLD), 1);
}

#[test]
fn jobs_are_waited_for_until_they_finish_or_time_is_up() {
    let mut world = busy(2, json!({"waitForCompletion": {"podSelector": "app=train", "timeoutSeconds": 900}}));
    world.ask_for(NEW);
    world.assert_says(&["gpu-0 waits for pod default/train-gpu-0 to finish", "maxParallelUpgrades is 1"]);
    world.remove(Kind::Pod, "default/train-gpu-0");
    world.pass_time(100);
    world.pass_time(899);
    assert_eq!((world.plan().wake_at, world.states()), (Some(world.now + 1), vec![DONE, "wait-for-jobs-required"]));
    world.pass_time(1);
    assert_eq!(
        world.gone,
        [
            "driver-gpu-0",
            "nvidia-operator-validator-gpu-0",
            "train-gpu-1",
            "driver-gpu-1",
            "nvidia-operator-validator-gpu-1"
        ]
    );
}

#[test]
fn a_disruption_budget_is_named_then_fails_the_node_which_goes_on_when_the_job_ends() {
    let mut world = busy(1, json!({}));
    world.protected = true;
    world.ask_for(NEW);
    world.assert_says(&["default/train-gpu-0", "keep-training"]);
    world.pass_time(300);
    assert_eq!((world.states(), world.gone.len()), (vec![FAILED], 0));
    world.assert_says(&["UpgradeFailed", "did not go within 300 s", "keep-training"]);
    world.remove(Kind::Pod, "default/train-gpu-0");
    world.settle();
    assert_eq!((world.count_on(NEW), world.cordoned().len()), (1, 0));
}

#[test]
fn a_pod_that_may_not_be_evicted_spares_the_others_until_the_policy_allows_it() {
    for (change, setting) in [
        (json!({"metadata": {"ownerReferences": null}}), "force"),
        (json!({"spec": {"volumes": [{"emptyDir": {}}]}}), "deleteEmptyDir"),
    ] {
        let mut world = busy(1, json!({}));
        world.add_workload("other", "gpu-0", 1);
        world.patch(Kind::Pod, "default/train-gpu-0", change);
        world.ask_for(NEW);
        assert_eq!((world.states(), world.gone.len()), (vec![WAITING], 0));
        world.assert_says(&["default/train-gpu-0", &format!("spec.driver.upgradePolicy.podDeletion.{setting}")]);
        world.set_policy(json!({"podDeletion": {setting: true}}));
        assert_eq!(world.count_on(NEW), 1);
    }
}

#[test]
fn a_drain_follows_a_failed_eviction_and_spares_what_it_is_told_to() {
    let mut world = busy(1, json!({"drain": {"enable": true, "force": true}}));
    world.add_workload("pinned", "gpu-0", 0);
    world.patch(Kind::Pod, "default/pinned-gpu-0", json!({"metadata": {"labels": {upgrade::SKIP_DRAIN: "true"}}}));
    world.patch(Kind::Pod, "default/train-gpu-0", json!({"metadata": {"ownerReferences": null}}));
    world.ask_for(NEW);
    assert_eq!(world.gone, ["train-gpu-0", "web-gpu-0", "driver-gpu-0", "nvidia-operator-validator-gpu-0"]);
}

#[test]
fn a_drain_that_would_leave_a_gpu_pod_evicts_nothing() {
    let mut world = busy(1, json!({"drain": {"enable": true, "podSelector": "app=web"}}));
    world.patch(Kind::Pod, "default/train-gpu-0", json!({"metadata": {"ownerReferences": null}}));
    world.ask_for(NEW);
    assert_eq!((world.states(), world.gone.len()), (vec![WAITING], 0));
}

#[test]
fn a_selector_names_gpu_users_that_request_none() {
    let mut world = busy(1, json!({"podDeletion": {"podSelector": "app in (web)"}}));
    world.ask_for(NEW);
    assert_eq!(world.gone, ["train-gpu-0", "web-gpu-0", "driver-gpu-0", "nvidia-operator-validator-gpu-0"]);
}

#[test]
fn a_bad_version_stops_after_the_allowed_failures_and_a_revert_heals_those_nodes_only() {
    for allowed in [0, 1] {
        let mut world = busy(4, json!({"maxFailures": allowed, "maxUnavailable": "100%"}));
        world.ask_for(BAD);
        assert_eq!((world.count_on(BAD), world.cordoned().len()), (allowed + 1, allowed + 1));
        world.assert_says(&["UpgradeFailed", "keeps exiting", &format!("maxFailures is {allowed}")]);
        world.ask_for(OLD);
        assert_eq!((world.count_on(OLD), world.cordoned().len(), world.ever_cordoned.len()), (4, 0, allowed + 1));
        assert_eq!(world.status().state, State::Ready);
    }
}

#[test]
fn a_failed_validation_stays_failed_until_the_validator_passes() {
    let mut world = busy(2, json!({}));
    world.stuck.insert("nvidia-operator-validator".into());
    world.ask_for(NEW);
    world.pass_time(600);
    assert_eq!(world.states(), [FAILED, WAITING]);
    world.stuck.clear();
    world.settle();
    assert_eq!(world.states(), [DONE, DONE]);
}

#[test]
fn a_stuck_driver_is_replaced_when_its_template_is_mended_and_no_job_would_pay_for_it() {
    let mut world = busy(1, json!({}));
    world.stuck.insert("nvidia-driver-daemonset".into());
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.change(json!({"driver": {"imagePullSecrets": ["mirror"]}}));
    assert_eq!(world.gone, [""; 0]);
    world.remove(Kind::Pod, "default/train-gpu-0");
    world.settle();
    assert_eq!(world.gone, ["driver-gpu-0"]);
}

#[test]
fn pausing_lets_the_node_under_way_finish_and_starts_no_other() {
    let mut world = busy(2, json!({}));
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"driver": {"version": NEW}}}));
    world.run_until(|world| !world.gone.is_empty());
    world.set_policy(json!({"paused": true}));
    assert_eq!(world.states(), [DONE, WAITING]);
    world.assert_says(&["spec.driver.upgradePolicy.paused"]);
}

#[test]
fn a_skipped_node_waits_without_blocking() {
    let mut world = busy(2, json!({}));
    world.relabel("gpu-0", json!({upgrade::SKIP: "true"}));
    world.ask_for(NEW);
    assert_eq!((world.states(), world.status().state), (vec![WAITING, DONE], State::Ready));
}

#[test]
fn a_change_taken_back_before_the_eviction_costs_no_job() {
    let mut world = busy(2, json!({"waitForCompletion": {"podSelector": "app=train"}}));
    world.ask_for(NEW);
    world.ask_for(OLD);
    assert_eq!((world.states(), world.gone.len(), world.cordoned().len()), (vec![DONE, DONE], 0, 0));
}

#[test]
fn an_admins_cordon_outlasts_the_upgrade_even_if_placed_while_the_node_waits() {
    let mut world = busy(3, json!({"maxUnavailable": "100%"}));
    world.protected = true;
    world.ask_for(NEW);
    world.patch(Kind::Node, "gpu-2", json!({"spec": {"unschedulable": true}}));
    world.protected = false;
    world.settle();
    assert_eq!((world.count_on(NEW), world.cordoned()), (3, vec!["gpu-2"]));
}

#[test]
fn a_requested_upgrade_restarts_the_driver_once_and_a_safe_load_not_at_all() {
    for (annotation, gone) in [
        (upgrade::REQUESTED, &["train-gpu-0", "driver-gpu-0", "nvidia-operator-validator-gpu-0"][..]),
        (upgrade::SAFE_LOAD, &["train-gpu-0"]),
    ] {
        let mut world = busy(1, json!({}));
        world.patch(Kind::Node, "gpu-0", json!({"metadata": {"annotations": {annotation: "true"}}}));
        world.settle();
        assert_eq!(world.gone, gone);
        assert_eq!(world.get(Kind::Node, "gpu-0")["metadata"]["annotations"], json!({upgrade::ENABLED: "true"}));
    }
}

#[test]
fn turning_automatic_upgrades_off_lifts_our_cordon_and_leaves_the_rest_to_the_admin() {
    let mut world = busy(1, json!({}));
    world.protected = true;
    world.ask_for(NEW);
    world.set_policy(json!({"autoUpgrade": false}));
    assert_eq!((world.states(), world.cordoned().len(), world.gone.len()), (vec![""], 0, 0));
    world.assert_says(&["DriverOutdated", "delete the pod"]);
}

#[test]
fn disabling_the_driver_empties_each_node_first() {
    for auto in [true, false] {
        let mut world = busy(2, json!({"autoUpgrade": auto}));
        world.change(json!({"driver": {"enabled": false}}));
        // The operands go first, or the driver could not unload its module.
        let order = ["gpu-0", "gpu-1"]
            .map(|node| ["train", "nvidia-operator-validator", "driver"].map(|pod| format!("{pod}-{node}")));
        assert_eq!(world.gone, order.concat());
        assert_eq!((world.states(), world.cordoned().len(), world.status().state), (vec!["", ""], 0, State::Ready));
        assert!(!world.objects.keys().any(|key| key.name.contains("nvidia-driver")));
    }
}

#[test]
fn a_daemon_sets_gpu_pod_stands_in_the_way_unless_the_driver_manager_pauses_it() {
    let (upgrade, removal) = (json!({"version": NEW}), json!({"enabled": false}));
    for (label, change, state) in
        [("driver", &upgrade, WAITING), ("client", &upgrade, DONE), ("client", &removal, WAITING)]
    {
        let mut world = World::with_driver(&fleet(1), json!({}));
        let owner =
            json!({"kind": "DaemonSet", "uid": world.get(Kind::Node, "gpu-0")["metadata"]["uid"], "controller": true});
        world.add_workload("agent", "gpu-0", 1);
        let selector = json!({format!("nvidia.com/gpu.deploy.{label}"): "true"});
        let patch =
            json!({"metadata": {"labels": null, "ownerReferences": [owner]}, "spec": {"nodeSelector": selector}});
        world.patch(Kind::Pod, "default/agent-gpu-0", patch);
        world.change(json!({"driver": change}));
        assert_eq!(world.states(), [state]);
    }
}

#[test]
fn binary_files_are_not_mounted_and_so_replace_no_driver() {
    let mut world = World::with_driver(&fleet(1), json!({"repoConfig": {"configMapName": "repos"}}));
    world.put(Kind::ConfigMap, "repos", json!({"data": {"mirror.list": ""}}));
    world.settle();
    world.gone.clear();
    world.patch(Kind::ConfigMap, "repos", json!({"binaryData": {"key.gpg": "AA=="}}));
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.assert_says(&["the key key.gpg of ConfigMap repos has no effect"]);
}

#[test]
fn a_change_that_is_taken_back_and_made_again_still_waits_for_the_jobs() {
    let mut world = busy(1, json!({"waitForCompletion": {"podSelector": "app=train"}}));
    world.stuck.insert("nvidia-operator-validator".into());
    [NEW, OLD, NEW].into_iter().for_each(|version| world.ask_for(version));
    assert_eq!((world.states(), world.gone.len()), (vec!["wait-for-jobs-required"], 0));
}

#[test]
fn a_refused_drain_goes_on_once_either_policy_allows_it() {
    for block in ["drain", "podDeletion"] {
        let mut world = busy(1, json!({"drain": {"enable": true}}));
        world.patch(Kind::Pod, "default/train-gpu-0", json!({"metadata": {"ownerReferences": null}}));
        world.ask_for(NEW);
        world.assert_says(&["UnevictablePod", "drain.force"]);
        world.set_policy(json!({block: {"force": true}}));
        assert_eq!((world.count_on(NEW), world.cordoned().len()), (1, 0), "{block}");
    }
}

#[test]
fn a_gpu_pod_that_never_ends_fails_the_node_even_if_a_drain_would_spare_it() {
    let mut world = busy(1, json!({"drain": {"enable": true, "podSelector": "app=web"}}));
    world.patch(Kind::Pod, "default/train-gpu-0", json!({"metadata": {"finalizers": ["example.com/stuck"]}}));
    world.ask_for(NEW);
    world.pass_time(300);
    world.pass_time(300);
    world.assert_says(&["UpgradeFailed", "the drain took over 300 s", "default/train-gpu-0"]);
}

#[test]
fn a_pause_holds_a_failed_node_whose_driver_works() {
    let mut world = busy(1, json!({}));
    world.protected = true;
    world.ask_for(NEW);
    world.pass_time(300);
    world.protected = false;
    world.remove(Kind::Pod, "default/train-gpu-0");
    world.set_policy(json!({"paused": true}));
    assert_eq!((world.states(), world.gone.len()), (vec![FAILED], 0));
    world.set_policy(json!({"paused": false}));
    assert_eq!(world.count_on(NEW), 1);
}

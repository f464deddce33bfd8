use lab::Node;
use serde_json::json;

use super::world::{NEW, OLD, World, fleet};
use crate::api::{State, Status};
use crate::model::Kind;
use crate::plan::status::report::LIMIT;
use crate::plan::status::{Asked, Place, Reason, Report, Wait};
use crate::plan::{Plan, Purpose};
use crate::snapshot::{OperandPod, View};

/// Each condition as `type=status/reason`.
fn conditions(status: &Status) -> String {
    status
        .conditions
        .iter()
        .map(|condition| format!("{}={}/{} ", condition.type_, condition.status, condition.reason))
        .collect()
}

#[test]
fn the_conditions_follow_an_installation() {
    let mut world = World::new(&fleet(2), json!({}));
    let events: Vec<_> =
        world.reconcile().into_iter().flat_map(|action| action.events).map(|event| event.reason).collect();
    assert_eq!(events, ["NotReady"]);
    assert_eq!(
        conditions(&world.status()),
        "Ready=False/Error Error=True/OperandNotReady Reconciling=True/Applying Stalled=False/Applying "
    );
    world.now += 60;
    world.settle();
    let status = world.status();
    assert_eq!(
        conditions(&status),
        "Ready=True/Reconciled Error=False/Ready Reconciling=False/Reconciled Stalled=False/Reconciled "
    );
    let ages: Vec<_> =
        status.conditions.iter().map(|condition| world.now - condition.last_transition_time.0.as_second()).collect();
    assert_eq!(ages, [0, 0, 0, 60]);
    assert_eq!(
        (status.components[0].name.as_str(), status.components[0].ready, status.components[0].desired),
        ("driver", 2, 2)
    );
}

#[test]
fn what_needs_a_person_is_stalled_and_describes_the_generation_that_caused_it() {
    let mut world = World::new(&fleet(1), json!({})).settled();
    world.change(json!({"driver": {"secretEnv": "proxy"}}));
    let status = world.status();
    assert_eq!(
        conditions(&status),
        "Ready=False/Error Error=True/ReconcileFailed Reconciling=False/MissingSecret Stalled=True/MissingSecret "
    );
    assert!(
        status.observed_generation == 2
            && status.conditions.iter().all(|condition| condition.observed_generation == Some(2))
    );
}

#[test]
fn a_cluster_without_gpus_is_ready_and_one_without_nfd_is_still_reconciling() {
    let mut world = World::new(&[], json!({})).settled();
    assert!(conditions(&world.status()).starts_with("Ready=True/NFDLabelsMissing Error=False/Ready Reconciling=True"));
    world.add_node(&Node::cpu("cpu"));
    world.settle();
    assert!(conditions(&world.status()).starts_with("Ready=True/NoGPUNodes Error=False/Ready Reconciling=False"));
    assert_eq!(world.names(Kind::DaemonSet), [""; 0]);
}

#[test]
fn only_the_oldest_policy_counts() {
    let mut world = World::new(&fleet(1), json!({})).settled();
    world.put(Kind::ClusterPolicy, "another", json!({"spec": {"gfd": {"enabled": false}}}));
    world.settle();
    assert_eq!(
        (world.status().state, world.status_of(Kind::ClusterPolicy, "another").state),
        (State::Ready, State::Ignored)
    );
    assert_eq!(world.gone, [""; 0]);
}

#[test]
fn a_taint_that_keeps_operands_off_is_named_once() {
    let mut world = World::new(&fleet(2), json!({}));
    world.patch(
        Kind::Node,
        "gpu-1",
        json!({"spec": {"taints": [{"key": "team", "value": "a", "effect": "NoSchedule"}]}}),
    );
    world.settle();
    world.assert_says(&["UntoleratedTaint", "gpu-1", "team=a:NoSchedule"]);
    assert_eq!(world.status().blocker_count, 1);
    world.change(json!({"daemonsets": {"tolerations": [{"key": "team", "value": "a"}]}}));
    assert_eq!(world.status().state, State::Ready);
}

#[test]
fn blockers_are_counted_in_full_and_listed_within_bounds_with_every_cause() {
    let mut world = World::with_driver(&fleet(LIMIT + 5), json!({}));
    world.stuck.insert("nvidia-driver-daemonset".into());
    world.patch(Kind::Node, "gpu-9", json!({"status": {"conditions": []}}));
    world.settle();
    let status = world.status();
    assert_eq!((status.blocker_count, status.blockers.len()), (25, LIMIT));
    let (first, last) = (&status.blockers[0], &status.blockers[LIMIT - 1]);
    assert_eq!(
        [&first.reason, &first.component, &first.node, &first.pod],
        ["CrashLoopBackOff", "driver", "gpu-0", "nvidia-driver-daemonset-gpu-0"]
    );
    assert_eq!([&last.reason, &last.node], ["NodeNotReady", "gpu-9"]);
    world.now += 3600;
    assert_eq!(world.reconcile(), []);
}

#[test]
fn settings_without_effect_are_noticed_and_block_nothing() {
    let spec = json!({"psp": {"enabled": true}, "mig": {"strategy": "mixed"}, "gfd": {"env": [{"name": "MIG_STRATEGY", "value": "none"}]}});
    let world = World::new(&fleet(1), spec).settled();
    world.assert_says(&["\"state\":\"ready\"", "spec.psp.enabled has no effect", "MIG_STRATEGY of gfd has no effect"]);
}

#[test]
fn a_crashing_driver_comes_before_an_exporter_whose_image_cannot_be_pulled() {
    let mut report = Report::new(Purpose::Explain);
    report.block(Reason::ImagePullBackOff, Place::node("dcgm-exporter", "a"), String::new);
    report.block(Reason::CrashLoopBackOff, Place::node("driver", "b"), String::new);
    assert_eq!(report.worst(), Some(Reason::CrashLoopBackOff));
}

#[test]
fn changes_to_pods_wait_only_in_a_large_fleet_that_lacks_pods_and_has_no_node_under_upgrade() {
    let can_wait = |world: &mut World| Plan { drafted: 1000, ..world.plan() }.pod_changes_that_can_wait();
    let mut world = World::with_driver(&fleet(3), json!({"version": OLD}));
    assert_eq!(can_wait(&mut world), 0);

    world.stuck.insert("nvidia-operator-validator".into());
    world.settle();
    assert_eq!((can_wait(&mut world), world.plan().pod_changes_that_can_wait()), (2, 0));

    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"driver": {"version": NEW}}}));
    world.run_until(|world| !world.cordoned().is_empty());
    assert_eq!((world.cordoned().len(), can_wait(&mut world)), (1, 0));
}

#[test]
fn every_ready_pod_of_a_node_with_the_startup_taint_of_any_kind_of_resource_is_planned_at_once() {
    const TAINT: &str = "example.com/starting";
    for (kind, name) in [(Kind::ClusterPolicy, "policy"), (Kind::GpuCluster, "c"), (Kind::DeviceConfig, "gpu/d")] {
        let mut world = World::new(&fleet(2), json!({}));
        world.patch(kind, name, json!({"spec": {"readinessGate": {"taintKey": TAINT}}}));
        world.patch(Kind::Node, "gpu-0", json!({"spec": {"taints": [{"key": TAINT, "effect": "NoSchedule"}]}}));
        world.catch_up();
        let is_awaited = |(node, ready): (&str, _)| {
            OperandPod { node: node.into(), ready, ..Default::default() }.is_awaited(&world.snapshot)
        };
        assert_eq!(
            [("gpu-0", true), ("gpu-0", false), ("gpu-1", true)].map(is_awaited),
            [true, false, false],
            "{kind}"
        );
    }
}

#[test]
fn a_node_that_waits_for_two_changes_is_listed_once_and_hides_no_other() {
    let (mut report, wait) = (Report::new(Purpose::Act), Wait::asked(Asked::Approval, "approval"));
    let counts = |report: &Report| Vec::from_iter(report.pending().iter().map(|pending| pending.nodes));
    ["mig-manager", "driver"].into_iter().for_each(|component| report.pend(Place::node(component, "gpu-0"), &wait));
    assert_eq!(counts(&report), [1]);
    report.pend(Place::node("driver", "gpu-1"), &wait);
    assert_eq!(counts(&report), [1, 2]);
}

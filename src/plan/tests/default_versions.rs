//! A version that nobody chose replaces no driver that runs.

use lab::Node;
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::world::{BAD, NAMESPACE, NEW, OLD, READY, World, fleet, merge};
use crate::model::{Kind, keys};

const KEPT: &str = "600.10.01-ubuntu22.04";
const DEFAULT: &str = "595.91.07-ubuntu22.04";

/// The metadata with which the chart says that these fields have its defaults.
pub fn defaulted(versions: Value) -> Value {
    json!({"annotations": {keys::DEFAULT_VERSIONS: json!({"chart": "0.1.0", "versions": versions}).to_string()}})
}

impl World {
    /// Gives the policy the chart's default driver, and other changes beside it.
    fn fall_back(&mut self, mut spec: Value) {
        merge(&mut spec, &json!({"driver": {"version": OLD}}));
        let metadata = defaulted(json!({"spec.driver.version": OLD, "spec.gds.version": "2.29.4"}));
        self.patch(Kind::ClusterPolicy, "policy", json!({"metadata": metadata, "spec": spec}));
        self.settle();
    }

    fn accept_defaults(&mut self, kind: Kind, name: &str) {
        self.patch(kind, name, json!({"metadata": {"annotations": {keys::DEFAULT_VERSIONS: null}}}));
        self.settle();
    }

    #[track_caller]
    fn assert_undisturbed(&self) {
        assert!(self.gone.is_empty() && self.ever_cordoned.is_empty(), "{:?}", self.gone);
    }
}

fn chosen(nodes: usize, mut driver: Value) -> World {
    merge(&mut driver, &json!({"version": NEW}));
    World::with_driver(&fleet(nodes), driver).with_workloads()
}

#[test]
fn old_and_new_nodes_keep_the_version_that_runs_until_the_default_is_accepted() {
    let mut world = chosen(2, json!({}));
    world.fall_back(json!({}));
    world.add_node(&Node::gpu("noble").os("ubuntu", "24.04"));
    world.settle();
    world.assert_undisturbed();
    assert_eq!(world.drivers(), [KEPT, KEPT, "600.10.01-ubuntu24.04"]);
    world.assert_says(&[READY, "595.91.07 is the chart's default", "acceptDefaults=0.1.0"]);

    // The move is a rollout like any other, so it stops at its canary.
    world.change(json!({"driver": {"upgradePolicy": {"canary": {"approval": "Manual"}}}}));
    world.accept_defaults(Kind::ClusterPolicy, "policy");
    assert_eq!(world.drivers().iter().filter(|tag| tag.starts_with(OLD)).count(), 1);
    // The next upgrade of the release need not repeat the word.
    world.fall_back(json!({"driver": {"upgradePolicy": {"canary": null}}}));
    assert_eq!(world.drivers(), [DEFAULT, DEFAULT, "595.91.07-ubuntu24.04"]);
}

#[test]
fn settings_that_are_lost_with_the_version_cost_no_job() {
    for (field, value) in
        [("repository", json!("r.example")), ("kernelModuleType", json!("open")), ("usePrecompiled", json!(true))]
    {
        let mut world = chosen(2, json!({field: value}));
        let before = world.driver_pod("gpu-0").cloned();
        world.fall_back(json!({"driver": {field: null}}));
        world.assert_undisturbed();
        world.assert_says(&["InvalidSetting", "no driver is replaced", r#"set \"600.10.01\" to stay"#]);

        world.change(json!({"driver": {"version": NEW, field: value}}));
        world.assert_undisturbed();
        world.assert_says(&[READY]);
        assert_eq!(world.driver_pod("gpu-0").cloned(), before, "{field}");
    }
}

#[test]
fn a_default_nvidia_driver_keeps_its_version_and_so_does_a_policy_that_gets_its_nodes() {
    let mut world = World::with_driver(&fleet(2), json!({"useNvidiaDriverCRD": true}));
    world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"default": true, "version": NEW}}));
    let mut world = world.settled().with_workloads();
    world.gone.clear();
    let metadata = defaulted(json!({"spec.version": OLD}));
    world.patch(Kind::NvidiaDriver, "default", json!({"metadata": metadata, "spec": {"version": OLD}}));
    world.settle();
    world.assert_status(Kind::NvidiaDriver, "default", &[READY, "spec.version: 595.91.07 is the chart's default"]);

    world.remove(Kind::NvidiaDriver, "default");
    world.fall_back(json!({"driver": {"useNvidiaDriverCRD": false}}));
    world.assert_undisturbed();
    world.assert_says(&["no driver is replaced"]);
    world.accept_defaults(Kind::ClusterPolicy, "policy");
    // The jobs came under the pool that was deleted, so they are waited for.
    world.assert_undisturbed();
    world.names(Kind::Node).iter().for_each(|node| world.remove(Kind::Pod, &format!("default/train-{node}")));
    world.settle();
    assert_eq!(world.drivers(), [DEFAULT; 2]);
}

#[test]
fn a_new_pool_that_names_no_version_keeps_the_one_that_its_nodes_run() {
    let mut world = World::with_driver(&fleet(1), json!({"useNvidiaDriverCRD": true}));
    world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"default": true, "version": NEW}}));
    let mut world = world.settled().with_workloads();
    world.relabel("gpu-0", json!({"pool": "own"}));
    world.patch(Kind::NvidiaDriver, "own", json!({"spec": {"nodeSelector": {"pool": "own"}}}));
    world.settle();
    assert_eq!(world.drivers(), [KEPT]);
    assert!(!world.get(Kind::Pod, "default/train-gpu-0").is_null());
    world.assert_status(Kind::NvidiaDriver, "own", &["the operator's default, so the nodes keep 600.10.01"]);
}

#[test]
fn only_idle_nodes_move_from_the_policy_to_a_pool_with_the_default_and_they_keep_their_version() {
    let mut world = chosen(2, json!({}));
    world.remove(Kind::Pod, "default/train-gpu-0");
    let (metadata, spec) = (defaulted(json!({"spec.version": OLD})), json!({"default": true, "version": OLD}));
    world.patch(Kind::NvidiaDriver, "default", json!({"metadata": metadata, "spec": spec}));
    world.fall_back(json!({"driver": {"useNvidiaDriverCRD": true}}));
    let has_moved = |world: &World, node| {
        world.driver_pod(node).unwrap()["metadata"]["ownerReferences"][0]["name"] != "nvidia-driver-daemonset"
    };
    assert_eq!((has_moved(&world, "gpu-0"), has_moved(&world, "gpu-1")), (true, false));
    world.remove(Kind::Pod, "default/train-gpu-1");
    world.settle();
    assert_eq!((has_moved(&world, "gpu-1"), world.drivers()), (true, vec![KEPT; 2]));
    world.assert_status(Kind::NvidiaDriver, "default", &[READY]);
}

#[test]
fn the_version_of_an_extension_is_kept_too() {
    let mut world = World::with_driver(&fleet(1), json!({"version": OLD, "kernelModuleType": "open"}));
    world.change(json!({"gds": {"enabled": true, "version": "2.20.5"}}));
    let mut world = world.with_workloads();
    (world.gone, world.ever_cordoned) = Default::default();
    world.fall_back(json!({"gds": {"version": "2.29.4"}}));
    world.assert_undisturbed();
    world.assert_says(&[READY, "spec.gds.version: 2.29.4 is the chart's default, so the nodes keep 2.20.5"]);
}

#[test]
fn a_version_that_is_left_out_is_kept_even_if_it_is_a_digest() {
    for version in [NEW.to_owned(), format!("sha256:{}", "a".repeat(64))] {
        let mut world = World::with_driver(&fleet(1), json!({"version": version})).with_workloads();
        world.change(json!({"driver": {"version": null}}));
        world.assert_undisturbed();
        world.assert_says(&[READY, &format!("the operator's default, so the nodes keep {version}")]);
    }
}

#[test]
fn a_version_that_never_worked_is_taken_back_without_a_word() {
    let mut world = World::with_driver(&fleet(2), json!({"version": OLD})).with_workloads();
    world.change(json!({"driver": {"version": BAD}}));
    assert!(world.drivers()[0].starts_with(BAD));
    world.fall_back(json!({}));
    assert_eq!(world.drivers(), [DEFAULT; 2]);
}

#[test]
fn a_rollout_stops_where_it_is_when_its_version_is_lost() {
    let mut world = World::with_driver(&fleet(3), json!({"version": OLD})).with_workloads();
    world.change(json!({"driver": {"version": NEW, "upgradePolicy": {"canary": {"approval": "Manual"}}}}));
    let gone = world.gone.clone();
    world.fall_back(json!({"driver": {"upgradePolicy": {"canary": null}}}));
    assert_eq!((world.drivers(), &world.gone), (vec![KEPT, DEFAULT, DEFAULT], &gone));
    world.assert_says(&["no driver is replaced"]);
}

#[test]
fn a_default_that_is_patched_in_by_hand_has_been_chosen() {
    let mut world = chosen(1, json!({}));
    let owners = [
        json!({"manager": "helm", "fieldsV1": {"f:metadata": {"f:annotations": {"f:gpu-operator/default-versions": {}}}}}),
        json!({"manager": "kubectl-patch", "fieldsV1": {"f:spec": {"f:driver": {"f:version": {}}}}}),
    ];
    world.patch(Kind::ClusterPolicy, "policy", json!({"metadata": {"managedFields": owners}}));
    world.fall_back(json!({}));
    assert_eq!(world.drivers(), [DEFAULT]);
}

#[test]
fn amds_default_suits_the_release_of_coreos_and_then_stays() {
    let node = |release| Node::amd("amd-0").os("coreos", release).label(keys::amd::OPENSHIFT_OS, "rhcos");
    let version =
        |world: &World| world.all(Kind::Module).next().unwrap()["metadata"]["annotations"][keys::amd::VERSION].clone();
    for (release, default) in [("418.94", "6.2.2"), ("9.6", "30.20.1"), ("9.8", "31.30")] {
        assert_eq!(version(&World::amd(&[node(release)], json!({"driver": {"enable": true}}))), default);
    }
    let mut world = World::amd(&[node("418.94")], json!({"driver": {"enable": true}}));
    world.patch(Kind::Node, "amd-0", json!({"status": {"nodeInfo": node("9.6").json()["status"]["nodeInfo"]}}));
    world.settle();
    assert_eq!(version(&world), "6.2.2");
    world.assert_status(Kind::DeviceConfig, &format!("{NAMESPACE}/{CONFIG}"), &["the nodes keep 6.2.2", "30.20.1"]);
}

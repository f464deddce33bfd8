//! Deletions, labels and taints that must cost no job. The model's DaemonSet controller heeds the namespace's marks as
//! the admission policy would make it, and `tests/cluster/guards.rs` tries the policy itself.

use lab::Node;
use serde_json::{Value, json};

use super::either_vendor::{DAY, Pool, pools};
use super::world::{NAMESPACE, NEW, READY, World, fleet, text};
use crate::model::keys::{IGNORE_JOBS, IN_USE, JOBS_FINALIZER, MPS_CAPABLE, amd, deploy};
use crate::model::{Key, Kind};
use crate::snapshot::Vendor;

const NOTHING: [&str; 0] = [];
const MPS: &str = "{version: v1, sharing: {mps: {resources: [{name: nvidia.com/gpu, replicas: 4}]}}}";
const POLICY: &str = "gpu-operator-jobs";

impl World {
    pub fn guarded(mut self) -> Self {
        self.put(Kind::Namespace, NAMESPACE, json!({"status": {"phase": "Active"}}));
        self.put(Kind::ClusterRole, "gpu-operator", json!({}));
        self.settle();
        self.gone.clear();
        self
    }

    /// The job that the object's mark names.
    fn mark(&self, kind: Kind, name: &str) -> Option<&str> {
        let key = format!("{IN_USE}{}", text(&self.get(kind, name)["metadata"]["uid"]));
        self.get(Kind::Namespace, NAMESPACE)["metadata"]["annotations"][key].as_str()
    }

    fn ignore_jobs(&mut self, kind: Kind, name: &str) {
        self.patch(kind, name, json!({"metadata": {"annotations": {IGNORE_JOBS: "true"}}}));
    }

    /// Lets a test take a driver from a job, which the model otherwise takes for a fault.
    fn give_up_job(&mut self, node: &str) {
        self.patch(Kind::Pod, &format!("default/train-{node}"), json!({"metadata": {"labels": {"app": "lost"}}}));
    }

    fn end(&mut self, node: &str) {
        self.remove(Kind::Pod, &format!("default/train-{node}"));
        self.settle();
    }
}

impl Pool {
    fn finalizers(&self) -> Vec<&str> {
        let (kind, name) = self.resource();
        crate::json::items(&self.get(kind, &name)["metadata"]["finalizers"]).map(text).collect()
    }

    fn witness(&self) -> Option<&str> {
        let (kind, name) = self.resource();
        self.mark(kind, &name)
    }

    fn delete(&mut self, further_finalizer: Option<&str>) {
        let (kind, name) = self.resource();
        let finalizers: Vec<_> = self.finalizers().into_iter().chain(further_finalizer).collect();
        let patch = json!({"metadata": {"deletionTimestamp": "now", "finalizers": finalizers}});
        self.patch(kind, &name, patch);
        self.settle();
    }

    fn exists(&self) -> bool {
        let (kind, name) = self.resource();
        !self.get(kind, &name).is_null()
    }
}

fn guarded_pools(gpus: &[u8]) -> [Pool; 2] {
    pools(gpus, json!({})).map(|Pool { world, vendor }| Pool { world: world.guarded(), vendor })
}

fn busy(nodes: usize) -> World {
    World::with_driver(&fleet(nodes), json!({})).with_workloads().guarded()
}

#[test]
fn the_guards_come_with_the_first_job_go_with_the_last_and_cost_no_write_in_between() {
    for mut pool in guarded_pools(&[0, 0]) {
        let owner =
            |pool: &Pool| pool.get(Kind::ValidatingAdmissionPolicy, POLICY)["metadata"]["ownerReferences"][0].clone();
        assert_eq!((pool.witness(), pool.finalizers().contains(&JOBS_FINALIZER)), (None, false));
        assert_eq!(owner(&pool)["kind"], "ClusterRole");

        let [first, second] = [0, 1].map(|number| pool.name(number));
        pool.add_workload("train", &second, 1);
        pool.settle();
        let mark = format!("default/train-{second} on {second}");
        assert_eq!((pool.witness(), pool.finalizers().contains(&JOBS_FINALIZER)), (Some(&*mark), true));
        let driver = match pool.vendor {
            Vendor::Nvidia => pool.mark(Kind::DaemonSet, "nvidia-driver-daemonset"),
            Vendor::Amd => pool.mark(Kind::Module, super::controllers::CONFIG),
        };
        assert_eq!((driver, owner(&pool)), (Some(&*mark), Value::Null));

        pool.add_workload("train", &first, 1);
        assert_eq!(pool.reconcile(), []);
        pool.restart();
        assert_eq!((pool.reconcile(), pool.reconcile()), (vec![], vec![]));
        pool.end_job(1);
        assert_eq!(pool.witness(), Some(&*format!("default/train-{first} on {first}")));
        pool.end_job(0);
        assert_eq!(pool.get(Kind::Namespace, NAMESPACE)["metadata"]["annotations"], json!({}));
        assert!(!pool.finalizers().contains(&JOBS_FINALIZER) && owner(&pool).is_object());
    }
}

#[test]
fn a_deleted_resource_evicts_nothing_and_goes_with_its_last_job_also_in_the_foreground() {
    for further in [None, Some("foregroundDeletion")] {
        for mut pool in guarded_pools(&[1, 1]) {
            pool.delete(further);
            assert!(!pool.finalizers().contains(&"foregroundDeletion"));
            for number in [0, 1] {
                pool.pass_time(DAY);
                pool.assert_mentions(&["Removing", &format!("default/{}", pool.job(number)), IGNORE_JOBS]);
                assert_eq!([pool.lost("train"), pool.fenced()], ["", ""]);
                pool.end_job(number);
            }
            assert_eq!((pool.exists(), pool.versions()), (false, "--".into()), "{:?}", pool.vendor);
        }
    }
}

#[test]
fn orphans_stay_guarded_and_the_same_resource_adopts_them() {
    for mut pool in guarded_pools(&[1, 0]) {
        let (kind, name) = pool.resource();
        let (stored, versions) = (pool.get(kind, &name).clone(), pool.versions());
        let marks = |pool: &Pool| pool.get(Kind::Namespace, NAMESPACE)["metadata"]["annotations"].to_string();
        pool.delete(Some("orphan"));
        assert_eq!(pool.finalizers(), ["orphan"]);
        assert!(marks(&pool).contains(&pool.job(0)), "{}", marks(&pool));
        for Key { kind, name } in Vec::from_iter(pool.objects.keys().cloned()) {
            if pool.get(kind, &name)["metadata"]["ownerReferences"][0]["uid"] == stored["metadata"]["uid"] {
                pool.patch(kind, &name, json!({"metadata": {"ownerReferences": null}}));
            }
        }
        pool.remove(kind, &name);
        pool.pass_time(DAY);
        assert!(marks(&pool).contains(&pool.job(0)), "{}", marks(&pool));

        pool.put(kind, &name, json!({"spec": stored["spec"]}));
        pool.settle();
        assert_eq!((pool.versions(), pool.lost("train"), pool.witness().is_some()), (versions, String::new(), true));
        pool.assert_mentions(&[READY]);
    }
}

#[test]
fn a_deleted_policy_serves_new_nodes_and_evicts_for_no_change_while_it_waits() {
    let [mut pool, _] = guarded_pools(&[1]);
    pool.delete(None);
    pool.join(1);
    pool.roll_out(NEW);
    assert_eq!([pool.versions(), pool.lost("train"), pool.fenced()], ["on", "", ""]);
}

#[test]
fn one_word_or_the_setting_lets_a_deletion_go_on() {
    let words: [fn(&mut Pool); 3] = [
        |pool| pool.annotate(IGNORE_JOBS, Some("true")),
        |pool| pool.ignore_jobs(Kind::Namespace, NAMESPACE),
        |pool| pool.write_spec(json!({"disruption": {"deletionWaitsForJobs": false}})),
    ];
    for say in words {
        for mut pool in guarded_pools(&[1]) {
            pool.delete(None);
            if pool.vendor == Vendor::Nvidia {
                pool.give_up_job("gpu-0");
            }
            say(&mut pool);
            pool.settle();
            assert_eq!((pool.exists(), pool.versions()), (false, "-".into()), "{:?}", pool.vendor);
        }
    }
}

#[test]
fn jobs_that_cannot_be_listed_lift_no_guard() {
    for mut pool in guarded_pools(&[1]) {
        pool.delete(None);
        pool.snapshot.jobs = None;
        let actions = crate::plan::plan(&pool.snapshot, &pool.settings, pool.now).actions;
        assert!(actions.iter().all(|action| action.key.kind == Kind::Node), "{actions:?}");
    }
}

#[test]
fn a_policy_that_is_deleted_without_its_operands_goes_at_once_and_takes_none_back() {
    let [mut pool, _] = guarded_pools(&[1]);
    for name in pool.names(Kind::DaemonSet) {
        pool.patch(Kind::DaemonSet, &name, json!({"metadata": {"ownerReferences": null}}));
    }
    pool.delete(None);
    assert_eq!((pool.exists(), pool.versions()), (false, "o".into()));
}

#[test]
fn a_job_on_a_node_that_the_resource_does_not_serve_holds_nothing() {
    let nodes = [Node::gpu("gpu-0").label(deploy::OPERANDS, "false"), Node::gpu("gpu-1")];
    let mut world = World::with_driver(&nodes, json!({})).guarded();
    world.add_workload("train", "gpu-0", 1);
    world.settle();
    assert_eq!(world.mark(Kind::ClusterPolicy, "policy"), None);
}

#[test]
fn the_nodes_of_a_deleted_nvidia_driver_change_as_they_fall_idle() {
    let spec = json!({"driver": {"useNvidiaDriverCRD": true}});
    let mut world = World::new(&fleet(3), spec);
    world.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true}}));
    let mut world = world.settled().with_workloads().guarded();
    world.remove(Kind::NvidiaDriver, "default");
    world.pass_time(DAY);
    world.assert_says(&["RunningJob", "default/train-gpu-0", IGNORE_JOBS]);
    assert_eq!((&world.gone, world.cordoned()), (&vec![], vec![]));
    world.end("gpu-1");
    world.ignore_jobs(Kind::Node, "gpu-2");
    world.settle();
    assert_eq!(world.drivers().iter().map(|tag| !tag.is_empty()).collect::<Vec<_>>(), [true, false, false]);
}

#[test]
fn a_label_or_a_taint_takes_a_driver_only_from_a_node_without_jobs() {
    let labels = |key: &str| json!({"metadata": {"labels": {key: "false"}}});
    let taint = json!({"spec": {"taints": [{"key": "team", "effect": "NoExecute"}]}});
    for patch in [labels(deploy::OPERANDS), labels(deploy::DRIVER), taint] {
        let mut world = busy(4);
        world.end("gpu-3");
        for node in world.names(Kind::Node) {
            world.patch(Kind::Node, &node, patch.clone());
        }
        world.pass_time(DAY);
        let has_driver = |world: &World| world.drivers().iter().map(|tag| !tag.is_empty()).collect::<Vec<_>>();
        assert_eq!(has_driver(&world), [true, true, true, false], "{patch}");
        world.assert_says(&["RunningJob", "default/train-gpu-0", IGNORE_JOBS]);
        assert_eq!(world.reconcile(), []);

        world.change(json!({"driver": {"version": NEW}}));
        assert!(world.gone.iter().all(|pod| !pod.starts_with("train")), "{patch}: {:?}", world.gone);
        world.end("gpu-1");
        world.give_up_job("gpu-2");
        world.ignore_jobs(Kind::Node, "gpu-2");
        world.settle();
        assert_eq!(has_driver(&world), [true, false, false, false], "{patch}");
        assert_eq!(world.cordoned(), NOTHING, "{patch}");
    }
}

#[test]
fn a_taint_evicts_nothing_for_an_operand_with_clients_and_holds_no_other_nodes_upgrade() {
    let nodes = [Node::gpu("gpu-0").label(MPS_CAPABLE, "true"), Node::gpu("gpu-1")];
    let mut world = World::new(&nodes, json!({"devicePlugin": {"config": {"name": "sharing", "default": "mps"}}}));
    world.put(Kind::ConfigMap, "sharing", json!({"data": {"mps": MPS}}));
    let mut world = world.settled().with_workloads().guarded();
    assert!(world.names(Kind::Pod).iter().any(|pod| pod.contains("mps")));
    world.patch(Kind::Node, "gpu-0", json!({"spec": {"taints": [{"key": "team", "effect": "NoExecute"}]}}));
    world.pass_time(DAY);
    assert!(!world.gone.iter().any(|pod| pod.starts_with("train") || pod.contains("mps")), "{:?}", world.gone);

    world.change(json!({"driver": {"version": NEW, "upgradePolicy": {"autoUpgrade": true}}}));
    assert_eq!(world.drivers().iter().map(|tag| tag.starts_with(NEW)).collect::<Vec<_>>(), [false, true]);
    assert!(!world.gone.contains(&"train-gpu-0".into()), "{:?}", world.gone);
}

#[test]
fn a_label_of_the_operators_that_someone_removes_is_put_back_under_the_driver() {
    let mut world = busy(1);
    world.patch(Kind::Node, "gpu-0", json!({"metadata": {"labels": {crate::model::keys::DRIVER_VARIANT: null}}}));
    world.run_controllers();
    world.settle();
    world.assert_says(&[READY]);
    assert_eq!(world.gone, NOTHING);
}

#[test]
fn an_amd_node_that_leaves_the_selector_keeps_its_dra_driver_for_its_jobs() {
    let spec = json!({
        "selector": {amd::GPU: null, "pool": "a"}, "driver": {"enable": false},
        "devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true},
    });
    let mut world = World::amd(&[Node::amd("amd-0").label("pool", "a")], spec).with_workloads().guarded();
    let has_plugin = |world: &World| world.operands_on("amd-0").iter().any(|name| name.ends_with("dra-driver"));
    world.relabel("amd-0", json!({"pool": "b"}));
    assert!(has_plugin(&world));
    world.end("amd-0");
    assert!(!has_plugin(&world));
}

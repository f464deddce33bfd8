use lab::Node;
use serde_json::json;

use super::world::{NEW, World};
use crate::api::GPU_CLUSTER_NAME as NAME;
use crate::model::keys::deploy;
use crate::model::{Key, Kind};

const PLUGIN: &str = "nvidia-dra-driver-kubelet-plugin";

/// A settled GPUCluster with one node, `n`, whose driver is from the NVIDIADriver `default`.
pub fn world() -> World {
    let mut world = World::new(&[Node::gpu("n")], json!({}));
    world.remove(Kind::ClusterPolicy, "policy");
    world.put(
        Kind::GpuCluster,
        NAME,
        json!({"spec": {"draDriver": {}, "dcgm": {"enabled": true}, "dcgmExporter": {}}}),
    );
    world.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true}}));
    world.settled()
}

/// A pod `NAME` that holds a claim on a device of this DRA driver.
fn hold_claim(world: &mut World, name: &str, driver: &str) {
    let (mut pod, path) = (lab::workload("", "n", 0), format!("default/{name}"));
    pod["spec"]["resourceClaims"] = json!([{"name": "device"}]);
    world.put(Kind::Pod, &path, pod);
    let holders = json!([{"uid": world.get(Kind::Pod, &path)["metadata"]["uid"]}]);
    let status = json!({"reservedFor": holders, "allocation": {"devices": {"results": [{"driver": driver}]}}});
    world.put(Kind::ResourceClaim, &path, json!({"status": status}));
}

fn release_claim(world: &mut World, name: &str) {
    [Kind::Pod, Kind::ResourceClaim].into_iter().for_each(|kind| world.remove(kind, &format!("default/{name}")));
    world.settle();
}

#[test]
fn a_gpu_cluster_is_ready_with_its_own_operands_and_only_while_its_controller_runs() {
    let mut world = world();
    assert_eq!(
        world.operands_on("n")[..4],
        ["nvidia-dcgm-dra", "nvidia-dcgm-exporter-dra", PLUGIN, "nvidia-dra-validator"]
    );
    world.assert_status(Kind::GpuCluster, NAME, &[r#""state":"ready""#]);
    world.stuck.insert("nvidia-dra-driver-controller".into());
    world.settle();
    world.assert_status(Kind::GpuCluster, NAME, &["notReady", "Deployment nvidia-dra-driver-controller"]);
}

#[test]
fn an_upgrade_evicts_the_pods_that_hold_a_gpu_claim_and_no_others() {
    let mut world = world();
    hold_claim(&mut world, "gpu", "gpu.nvidia.com");
    hold_claim(&mut world, "nic", "dra.net");
    world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"version": NEW}}));
    world.settle();
    let paused =
        ["nvidia-dcgm-dra", "nvidia-dcgm-exporter-dra", PLUGIN, "nvidia-dra-validator"].map(|pod| format!("{pod}-n"));
    assert_eq!((&world.gone, world.cordoned().len()), (&[&["gpu".into(), "driver-n".into()], &paused[..]].concat(), 0));
}

#[test]
fn a_gpu_cluster_and_a_cluster_policy_both_report_their_conflict_and_nothing_changes() {
    let mut world = world();
    world.put(Kind::ClusterPolicy, "policy", json!({"spec": {}}));
    assert!(world.reconcile().iter().all(|action| Kind::OURS.contains(&action.key.kind)));
    world.assert_says(&["ReconcileFailed", "the GPUCluster gpu-cluster exists too"]);
    world.assert_status(Kind::GpuCluster, NAME, &[r#""reason":"PrerequisiteNotMet","status":"True","type":"Error""#]);
}

#[test]
fn without_the_dra_api_a_gpu_cluster_says_what_is_missing() {
    let mut world = world();
    world.snapshot.forget(Kind::DeviceClass);
    world.reconcile();
    world.assert_status(Kind::GpuCluster, NAME, &["PrerequisiteNotMet", "does not serve resource.k8s.io"]);
}

#[test]
fn the_plugin_outlives_every_claim_when_the_gpu_cluster_is_deleted() {
    let mut world = world();
    hold_claim(&mut world, "gpu", "gpu.nvidia.com");
    world.patch(Kind::GpuCluster, NAME, json!({"metadata": {"deletionTimestamp": "now"}}));
    world.settle();
    assert_eq!((world.operands_on("n")[0], world.operands_on("n").len()), (PLUGIN, 2));
    world.assert_status(Kind::GpuCluster, NAME, &["Removing", "the ResourceClaim default/gpu"]);
    release_claim(&mut world, "gpu");
    assert!(world.get(Kind::GpuCluster, NAME).is_null() && !world.operands_on("n").contains(&PLUGIN));

    // The NVIDIADriver's pod has stayed, and a ClusterPolicy takes it as it is.
    world.put(
        Kind::ClusterPolicy,
        "policy",
        json!({"spec": {"driver": {"useNvidiaDriverCRD": true}, "hostPaths": {"rootFS": "/"}}}),
    );
    world.settle();
    world.assert_says(&[r#""state":"ready""#]);
    assert!(!world.gone.contains(&"driver-n".into()) && world.label("n", deploy::DRA_DRIVER).is_none());
}

#[test]
fn the_plugin_outlives_every_claim_on_a_node_that_opts_out() {
    let mut world = world();
    hold_claim(&mut world, "gpu", "gpu.nvidia.com");
    world.relabel("n", json!({deploy::OPERANDS: "false"}));
    assert_eq!(world.gone, [""; 0]);
    world.patch(Kind::Node, "n", json!({"metadata": {"annotations": {crate::model::keys::IGNORE_JOBS: "true"}}}));
    world.settle();
    assert_eq!(world.operands_on("n"), [PLUGIN]);
    release_claim(&mut world, "gpu");
    assert_eq!(world.operands_on("n"), [""; 0]);
}

#[test]
fn a_refused_finalizer_is_reported_until_it_is_written() {
    let mut world = world();
    world.refused.insert(Key::new(Kind::GpuCluster, NAME));
    world.patch(Kind::GpuCluster, NAME, json!({"metadata": {"finalizers": []}}));
    world.settle();
    world.assert_status(Kind::GpuCluster, NAME, &["ObjectRejected", "denied by a webhook"]);
    world.refused.clear();
    world.settle();
    world.assert_status(Kind::GpuCluster, NAME, &[r#""state":"ready""#]);
}

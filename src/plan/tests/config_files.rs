use lab::Node;
use serde_json::{Value, json};

use super::world::{READY, World, avoiding};
use crate::model::Kind;
use crate::model::keys::{self, PLUGIN_CONFIG};

fn sharing(strategy: &str, replicas: u8) -> String {
    json!({"sharing": {strategy: {"resources": [{"name": "nvidia.com/gpu", "replicas": replicas}]}}}).to_string()
}

/// The node `plain` reads the default entry. Each other node reads the entry named by its first letter.
fn shared() -> World {
    let chosen = |name: &str| Node::gpu(name).label(PLUGIN_CONFIG, &name[..1]);
    let nodes = [
        chosen("a1"),
        chosen("a2"),
        chosen("m").label(keys::MPS_CAPABLE, "true"),
        chosen("n").label(keys::MPS_CAPABLE, "true"),
        Node::gpu("plain"),
    ];
    let spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}, "devicePlugin": {"config": {"name": "sharing", "default": "d"}}});
    let mut world = World::new(&nodes, spec);
    let data = json!({"a": sharing("timeSlicing", 2), "d": "version: v1", "m": sharing("mps", 2), "n": sharing("mps", 2), "unused": ""});
    world.put(Kind::ConfigMap, "sharing", json!({"data": data}));
    world.settled().with_workloads()
}

fn edit(world: &mut World, data: Value) -> Vec<String> {
    world.now += 10;
    world.patch(Kind::ConfigMap, "sharing", json!({"data": data}));
    world.settle();
    world.pass_time(1);
    let mut gone = std::mem::take(&mut world.gone);
    gone.sort();
    gone
}

#[test]
fn an_edit_to_one_entry_restarts_only_the_pods_that_read_it() {
    let mut world = shared();
    let readers = |nodes: &[&str]| -> Vec<_> {
        ["gpu-feature-discovery", "nvidia-device-plugin-daemonset"]
            .iter()
            .flat_map(|app| nodes.iter().map(move |node| format!("{app}-{node}")))
            .collect()
    };
    assert_eq!(edit(&mut world, json!({"unused": "version: v1", "new": ""})), [""; 0]);
    assert_eq!(edit(&mut world, json!({"a": sharing("timeSlicing", 4)})), readers(&["a1", "a2"]));
    assert_eq!(edit(&mut world, json!({"d": sharing("timeSlicing", 4)})), readers(&["plain"]));
    let with_clients =
        [readers(&["m"]), vec!["nvidia-device-plugin-mps-control-daemon-m".into(), "train-m".into()]].concat();
    assert_eq!(edit(&mut world, json!({"m": sharing("mps", 4)})), with_clients);
    world.assert_says(&[READY]);
    world.restart();
    assert_eq!((world.reconcile(), world.cordoned().len()), (vec![], 0));
}

#[test]
fn a_bad_entry_is_a_notice_until_a_node_reads_it_and_restarts_nothing() {
    let mut world = shared();
    assert_eq!(edit(&mut world, json!({"unused": sharing("timeSlicing", 0)})), [""; 0]);
    world.assert_says(&[
        READY,
        "ConfigMap sharing: unused: sharing.timeSlicing.resources[0].replicas: it must be at least 2",
    ]);
    assert_eq!(edit(&mut world, json!({"a": "replicas: ["})), [""; 0]);
    world.assert_says(&["ConfigInvalid (device-plugin, node a1): ConfigMap sharing: a: it is not valid YAML"]);
    assert_eq!(edit(&mut world, json!({"a": sharing("timeSlicing", 2)})), [""; 0]);
    world.relabel("a1", json!({PLUGIN_CONFIG: "unusde"}));
    world.assert_says(&["ConfigUnknown (device-plugin, node a1)", "did you mean unused?"]);
}

#[test]
fn malformed_metrics_are_named_and_leave_the_exporter_running() {
    let mut world = World::new(&[Node::gpu("n")], json!({"dcgmExporter": {"config": {"name": "metrics"}}}));
    for (text, says) in
        [("DCGM_A, gauge, a", READY), ("DCGM_A, gauge", "ConfigInvalid (dcgm-exporter): ConfigMap metrics")]
    {
        world.put(Kind::ConfigMap, "metrics", json!({"data": {"dcgm-metrics.csv": text}}));
        world.settle();
        world.assert_says(&[says]);
    }
    assert_eq!(world.gone, [""; 0]);
}

#[test]
fn a_node_that_the_affinity_leaves_out_holds_no_restart_up() {
    let mut world = shared();
    world.change(json!({"devicePlugin": {"affinity": avoiding(&["plain"])}}));
    world.gone.clear();
    let restarted = edit(&mut world, json!({"a": sharing("timeSlicing", 4)}));
    assert!(restarted.contains(&"nvidia-device-plugin-daemonset-a2".into()), "{restarted:?}");
}

#[test]
fn taking_mps_out_of_the_only_entry_restarts_nothing_on_a_node_until_its_jobs_have_gone() {
    let nodes = ["busy", "idle"].map(|name| Node::gpu(name).label(keys::MPS_CAPABLE, "true"));
    let mut world = World::new(&nodes, json!({"devicePlugin": {"config": {"name": "sharing", "default": "m"}}}));
    world.put(Kind::ConfigMap, "sharing", json!({"data": {"m": sharing("mps", 2)}}));
    world.settle();
    world.add_workload("train", "busy", 1);
    let gone = edit(&mut world, json!({"m": "version: v1"}));
    assert!(gone.len() == 3 && gone.iter().all(|pod| pod.ends_with("-idle")), "{gone:?}");
    world.assert_says(&["default/train-busy"]);
}

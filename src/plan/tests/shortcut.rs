//! The plan that leaves settled nodes out. `World::plan` compares it with the full one in every other test too.
//! `NODES=20000 cargo test --release --lib shortcut::one_nodes -- --nocapture` gives the figures of `docs/performance.md`.

use std::time::Instant;

use lab::Node;
use serde_json::{Value, json};

use super::sandbox;
use super::world::{NAMESPACE, OLD, World, assert_same, avoiding, feed, fleet};
use crate::model::{Change, Kind, keys};
use crate::plan::plan;

fn lose_a_gpu(world: &mut World, node: &str) {
    world.patch(Kind::Node, node, json!({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}));
}

fn drafted(world: &mut World) -> usize {
    world.catch_up();
    world.plan().drafted
}

/// Makes up the snapshot of a fleet, since a model of so many hosts would take minutes to settle. Its nodes are in
/// many zones, racks and cliques.
fn copy_the_first_node(world: &mut World, count: usize) {
    let node = world.get(Kind::Node, "gpu-0").to_string();
    let operands = world.all(Kind::Pod).filter(|pod| pod["metadata"]["namespace"] == NAMESPACE);
    let pods: Vec<_> = operands.map(Value::to_string).collect();
    for index in 1..count {
        let copy = |text: &str| serde_json::from_str(&text.replace("gpu-0", &format!("gpu-{index}"))).unwrap();
        let mut node: Value = copy(&node);
        for (key, size) in [("topology.kubernetes.io/zone", count / 3), ("rack", 8), (keys::CLIQUE, 18)] {
            node["metadata"]["labels"][key] = json!((index / size).to_string());
        }
        feed(&mut world.snapshot.nodes, &node, false);
        pods.iter().for_each(|pod| feed(&mut world.snapshot.pods, &copy(pod), false));
    }
}

#[test]
fn one_nodes_change_drafts_two_nodes_in_a_fleet_of_any_size() {
    let most = std::env::var("NODES").ok().and_then(|nodes| nodes.parse().ok()).unwrap_or(200);
    for count in [most / 20, most / 4, most] {
        let spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}, "health": {"action": "Quarantine"}});
        let mut world = World::new(&[Node::gpu("gpu-0").full_size()], spec).settled();
        copy_the_first_node(&mut world, count);
        let pods = world.snapshot.pods.len();
        world.shortcut.plan(&mut world.snapshot, &world.settings, world.now);
        lose_a_gpu(&mut world, "gpu-0");
        world.catch_up();

        let started = Instant::now();
        let short = world.shortcut.plan(&mut world.snapshot, &world.settings, world.now);
        let (shortened, started) = (started.elapsed(), Instant::now());
        let full = plan(&world.snapshot, &world.settings, world.now);
        println!("{count} nodes with {pods} pods: {shortened:.1?} shortened, {:.1?} in full", started.elapsed());
        assert_same(&short, &full);
        assert_eq!((short.drafted, full.drafted, pods), (2, count, 8 * count));
        assert!(short.actions.iter().any(|action| matches!(&action.change,
            Change::Patch { edit, .. } if edit.taints.iter().flatten().any(|taint| taint.key == keys::health::TAINT))));
    }
    let memory = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    memory.lines().filter(|line| line.starts_with("VmHWM")).for_each(|line| println!("{line}"));
}

#[test]
fn a_selector_that_names_a_settled_node_reaches_it() {
    let mut world = World::with_driver(&fleet(4), json!({"version": OLD}));
    assert_eq!(drafted(&mut world), 1);
    world.change(json!({"nodePools": [{"name": "one", "nodeSelector": {"kubernetes.io/hostname": "gpu-2"}}]}));
    assert_eq!(["gpu-1", "gpu-2"].map(|node| world.label(node, keys::POOL)), [None, Some("one")]);
    assert_eq!(drafted(&mut world), 2);
}

#[test]
fn settled_nodes_count_for_the_share_that_may_be_sick() {
    let mut world =
        World::new(&fleet(10), json!({"health": {"action": "Quarantine", "maxUnhealthy": "20%"}})).settled();
    for node in ["gpu-0", "gpu-5", "gpu-9"] {
        lose_a_gpu(&mut world, node);
        world.settle();
    }
    let is_tainted = |node| world.get(Kind::Node, node)["spec"]["taints"][0]["key"] == keys::health::TAINT;
    assert_eq!(["gpu-0", "gpu-5", "gpu-9"].map(is_tainted), [true, true, false]);
    world.assert_says(&["3 of 10 nodes look sick"]);
    assert_eq!(drafted(&mut world), 4);
}

#[test]
fn a_deleted_node_no_longer_counts_even_if_it_was_drafted_in_place_of_the_settled_ones() {
    let mut world = World::with_driver(&fleet(4), json!({"version": OLD}));
    world.remove(Kind::Node, "gpu-0");
    world.catch_up();
    let plan = world.plan();
    assert_eq!((plan.drafted, plan.figures.gpu_nodes), (1, 3));
}

#[test]
fn an_operand_with_clients_stays_on_a_busy_node_that_is_like_an_idle_one() {
    let nodes = ["a", "b", "c"].map(|name| Node::gpu(name).label(keys::WORKLOAD, "vm-passthrough"));
    let mut world = World::new(&nodes, sandbox::spec()).settled();
    ["b", "c"].into_iter().for_each(|node| world.add_workload("machine", node, 1));
    world.change(json!({"driver": {"upgradePolicy": {"autoUpgrade": false}}}));
    world.change(json!({"vfioManager": {"affinity": avoiding(&["b", "c"])}}));
    world.remove(Kind::Pod, "default/machine-b");
    world.settle();
    assert!(world.operands_on("c").contains(&"nvidia-vfio-manager"));
    world.assert_says(&["UpdateWithheld", "machine-c"]);
}

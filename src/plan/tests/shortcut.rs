//! The plan that leaves settled nodes out. `World::plan` compares it with the full one in every other test too.
//! `NODES=20000 cargo test --release --lib shortcut::one_nodes -- --nocapture` gives the figures of `docs/performance.md`.

use std::time::{Duration, Instant};

use lab::Node;
use serde_json::{Value, json};

use super::controllers::CONFIG;
use super::world::{NAMESPACE, NEW, OLD, World, assert_same, avoiding, feed, fleet, node_of};
use super::{amd, sandbox};
use crate::model::{Change, Kind, keys};
use crate::plan::{Plan, plan};

fn lose_a_gpu(world: &mut World, node: &str) {
    world.patch(Kind::Node, node, json!({"status": {"allocatable": {"nvidia.com/gpu": "7"}}}));
}

fn drafted(world: &mut World) -> usize {
    world.catch_up();
    world.plan().drafted
}

/// Makes up the snapshot of a fleet, since a model of so many hosts would take minutes to settle. The copies of the node
/// `PREFIX-0` are in many zones, racks and cliques, and have its pods and its modules.
fn copy_node(world: &mut World, prefix: &str, count: usize) {
    let first = format!("{prefix}-0");
    let [node, modules] = [Kind::Node, Kind::NodeModulesConfig].map(|kind| world.get(kind, &first).to_string());
    let pods: Vec<_> = world.all(Kind::Pod).filter(|pod| node_of(pod) == first).map(Value::to_string).collect();
    for index in 1..count {
        let name = format!("{prefix}-{index}");
        let copy = |text: &str| -> Value { serde_json::from_str(&text.replace(&first, &name)).unwrap() };
        let (mut node, snapshot) = (copy(&node), &mut world.snapshot);
        for (key, size) in [("topology.kubernetes.io/zone", count.div_ceil(3)), ("rack", 8), (keys::CLIQUE, 18)] {
            node["metadata"]["labels"][key] = json!((index / size).to_string());
        }
        feed(&mut snapshot.nodes, &node, false);
        if modules != "null" {
            feed(&mut snapshot.node_modules, &copy(&modules), false);
        }
        for pod in pods.iter().map(|pod| copy(pod)) {
            match pod["metadata"]["namespace"] == NAMESPACE {
                true => feed(&mut snapshot.pods, &pod, false),
                false => feed(snapshot.jobs.as_mut().unwrap(), &pod, false),
            }
        }
    }
}

/// A fleet in which every fourth node has AMD's GPUs, and each has a job.
fn mixed_fleet(count: usize, prepare: impl Fn(&mut World)) -> World {
    let health = json!({"action": "Quarantine"});
    let spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}, "health": health});
    let mut world = World::new(&[Node::gpu("gpu-0").full_size(), Node::amd("amd-0").full_size()], spec);
    let driver = json!({"enable": true, "version": OLD});
    world.configure(
        json!({"selector": {keys::amd::GPU: "true"}, "driver": driver, "devicePlugin": {}, "health": health}),
    );
    ["gpu-0", "amd-0"].into_iter().for_each(|node| world.add_workload("train", node, 1));
    prepare(&mut world);
    world.settle();
    copy_node(&mut world, "gpu", count - count / 4);
    copy_node(&mut world, "amd", count / 4);
    world
}

/// Has a node lose a GPU, and gives the plan that taints it, with the median of five times.
fn time_a_fault(world: &mut World, node: &str, resource: &str) -> (Plan, Duration) {
    world.shortcut.plan(&mut world.snapshot, &world.settings, world.now);
    world.patch(Kind::Node, node, json!({"status": {"allocatable": {resource: "7"}}}));
    world.catch_up();
    let time = |_| {
        let started = Instant::now();
        (world.shortcut.plan(&mut world.snapshot, &world.settings, world.now), started.elapsed())
    };
    let mut runs = Vec::from_iter((0..5).map(time));
    runs.sort_by_key(|(_, took)| *took);
    let (plan, took) = runs.swap_remove(2);
    assert!(plan.actions.iter().any(|action| action.key.name == node
        && matches!(&action.change,
        Change::Patch { edit, .. } if edit.taints.iter().flatten().any(|taint| taint.key == keys::health::TAINT))));
    (plan, took)
}

#[test]
fn one_nodes_change_drafts_three_nodes_in_a_fleet_of_any_size() {
    let most = std::env::var("NODES").ok().and_then(|nodes| nodes.parse().ok()).unwrap_or(200);
    for count in [most / 20, most / 4, most] {
        for (node, resource) in [("gpu-0", "nvidia.com/gpu"), ("amd-0", "amd.com/gpu")] {
            let mut world = mixed_fleet(count, |_| {});
            let ((short, shortened), started) = (time_a_fault(&mut world, node, resource), Instant::now());
            let full = plan(&world.snapshot, &world.settings, world.now);
            println!("{count} nodes, {node}: {shortened:.1?} shortened, {:.1?} in full", started.elapsed());
            assert_same(&short, &full);
            assert_eq!((short.drafted, full.drafted), (3, count));
        }
        let mut world = mixed_fleet(count, |world| {
            world.protect("train-gpu-0");
            world.change(json!({"driver": {"version": NEW}}));
        });
        println!("{count} nodes, in a rollout: {:.1?}", time_a_fault(&mut world, "amd-0", "amd.com/gpu").1);
    }
    let memory = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    memory.lines().filter(|line| line.starts_with("VmHWM")).for_each(|line| println!("{line}"));
}

#[test]
fn a_settled_amd_node_is_listed_and_its_lost_module_is_noticed() {
    let mut world = amd::managed(4);
    assert_eq!(drafted(&mut world), 1);
    assert_eq!(world.config(CONFIG)["status"]["nodeModuleStatus"].as_object().unwrap().len(), 4);
    let mut module = world.module("amd-2").clone();
    module["bootId"] = json!("an earlier boot");
    world.put(Kind::NodeModulesConfig, "amd-2", json!({"status": {"modules": [module]}}));
    world.catch_up();
    assert!(world.plan().singled_out.contains("amd-2"));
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

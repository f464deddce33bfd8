use lab::Node;
use serde_json::{Value, json};

use super::world::{World, fleet};
use crate::model::Kind;
use crate::model::keys::{self, deploy};
use crate::plan::nvidia::nodes::labels::GRACE_SECONDS;

fn labelled(node: Node, spec: Value) -> World {
    World::new(&[node], spec).settled()
}

fn deploys(world: &World) -> Vec<&str> {
    let labels = world.get(Kind::Node, "n")["metadata"]["labels"].as_object().unwrap();
    labels
        .iter()
        .filter(|(_, value)| *value == "true")
        .filter_map(|(key, _)| key.strip_prefix(deploy::PREFIX))
        .collect()
}

#[test]
fn a_gpu_node_gets_the_container_labels_and_any_other_node_nothing() {
    let expected = "client container-toolkit dcgm dcgm-exporter device-plugin driver gpu-feature-discovery mig-manager node-status-exporter operator-validator";
    assert_eq!(deploys(&labelled(Node::gpu("n"), json!({}))).join(" "), expected);
    assert_eq!(
        labelled(Node::cpu("n"), json!({})).get(Kind::Node, "n")["metadata"]["labels"],
        Node::cpu("n").json()["metadata"]["labels"]
    );
}

#[test]
fn opt_outs_and_pauses_are_kept_and_an_empty_value_is_filled() {
    for (value, expected) in [
        ("false", "false"),
        ("paused-for-mig-change", "paused-for-mig-change"),
        ("pre-installed", "pre-installed"),
        ("", "true"),
    ] {
        assert_eq!(
            labelled(Node::gpu("n").label(deploy::DRIVER, value), json!({})).label("n", deploy::DRIVER),
            Some(expected)
        );
    }
}

#[test]
fn opting_out_of_all_operands_removes_the_known_labels_only() {
    let mut world = labelled(Node::gpu("n").label("nvidia.com/gpu.deploy.nvsm", "true"), json!({}));
    world.relabel("n", json!({deploy::OPERANDS: "false"}));
    assert_eq!((deploys(&world), world.label("n", keys::GPU_PRESENT)), (vec!["nvsm"], Some("true")));
}

#[test]
fn the_workload_label_counts_only_with_sandbox_workloads() {
    let node = || Node::gpu("n").label(keys::WORKLOAD, "vm-vgpu");
    assert!(deploys(&labelled(node(), json!({}))).contains(&"driver"));
    let world = labelled(node(), json!({"sandboxWorkloads": {"enabled": true}}));
    assert_eq!(
        deploys(&world).join(" "),
        "cc-manager client sandbox-device-plugin sandbox-validator vgpu-device-manager vgpu-manager"
    );
}

#[test]
fn mig_is_set_up_only_on_capable_nodes_and_never_over_a_chosen_layout() {
    let layout = |node: Node, default: &str| {
        labelled(node, json!({"migManager": {"config": {"default": default}}}))
            .label("n", keys::MIG_CONFIG)
            .map(String::from)
    };
    assert_eq!(layout(Node::gpu("n"), "all-disabled").unwrap(), "all-disabled");
    assert_eq!(layout(Node::gpu("n").label(keys::MIG_CONFIG, "all-1g.10gb"), "all-disabled").unwrap(), "all-1g.10gb");
    assert_eq!(layout(Node::gpu("n"), ""), None);
    assert_eq!(layout(Node::gpu("n").label(keys::MIG_CAPABLE, "false"), "all-disabled"), None);
    assert_eq!(layout(Node::gpu("n").label(keys::VGPU_HOST_DRIVER, "580"), "all-disabled"), None);
}

#[test]
fn losing_every_nfd_label_removes_nothing_however_long_it_lasts() {
    let mut world = World::new(&fleet(1), json!({})).settled().with_workloads();
    world.patch(Kind::Node, "gpu-0", json!({"status": {"capacity": null, "allocatable": null}}));
    let labels = world.get(Kind::Node, "gpu-0")["metadata"]["labels"].as_object().unwrap();
    let lost =
        labels.keys().filter(|key| key.starts_with(keys::NFD_PREFIX)).map(|key| (key.clone(), Value::Null)).collect();
    world.relabel("gpu-0", lost);
    world.now += 100 * GRACE_SECONDS;
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.assert_says(&["it offers 0 of 8", r#""blockerCount":1,"#]);
}

#[test]
fn a_node_sheds_its_operands_once_its_gpu_has_been_missing_for_the_grace_period() {
    let mut world = labelled(Node::gpu("n"), json!({}));
    world.relabel("n", json!({keys::NFD_GPU: null}));
    assert_eq!(world.plan().wake_at, None, "the node still offers GPUs");
    world.patch(Kind::Node, "n", json!({"status": {"capacity": null, "allocatable": null}}));
    world.settle();
    world.pass_time(60);
    assert_eq!((world.plan().wake_at, world.gone.len()), (Some(world.now + GRACE_SECONDS - 60), 0));
    world.now += GRACE_SECONDS;
    world.settle();
    assert_eq!(
        (world.label("n", keys::GPU_PRESENT), deploys(&world), world.all(Kind::Pod).count()),
        (Some("false"), vec![], 0)
    );
}

#[test]
fn a_node_that_offers_no_gpus_keeps_its_operands_for_as_long_as_a_job_uses_one() {
    let mut world = labelled(Node::gpu("n"), json!({})).with_workloads();
    world.patch(Kind::Node, "n", json!({"status": {"allocatable": null}}));
    world.relabel("n", json!({keys::NFD_GPU: null}));
    world.now += GRACE_SECONDS;
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.remove(Kind::Pod, "default/train-n");
    world.settle();
    assert_eq!(world.label("n", keys::GPU_PRESENT), Some("false"));
}

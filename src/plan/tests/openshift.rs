use lab::Node;
use serde_json::{Value, json};

use super::world::{World, text};
use crate::model::{Kind, keys};
use crate::operands::nvidia::openshift::TRUSTED_CA;

const DRIVER: &str = "nvidia-driver-daemonset-418.1";

fn node(name: &str, release: &str) -> Node {
    Node::gpu(name).os("rhcos", "4.18").label(keys::NFD_RHCOS, release)
}

pub fn install_openshift(world: &mut World) {
    let history = [("Partial", "4.19.0"), ("Completed", "4.18.3")]
        .map(|(state, version)| json!({"state": state, "version": version}));
    world.put(Kind::ClusterVersion, "version", json!({"status": {"history": history}}));
    world.put(Kind::Proxy, "cluster", json!({"spec": {"httpsProxy": "http://p.example", "trustedCA": {"name": "ca"}}}));
    let tags = ["418.1", "418.2"].map(|name| json!({"name": name, "from": {"name": format!("r.example/dtk:{name}")}}));
    world.put(Kind::ImageStream, "driver-toolkit", json!({"spec": {"tags": tags}}));
}

fn world(nodes: &[Node]) -> World {
    let mut world = World::new(nodes, json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}}));
    install_openshift(&mut world);
    world.settled()
}

fn toolkit<'w>(world: &'w World, node: &str) -> &'w Value {
    &world.driver_pod(node).unwrap()["spec"]["containers"][1]["image"]
}

#[test]
fn each_release_builds_with_its_own_toolkit_and_one_without_is_named() {
    let world = world(&[node("a", "418.1"), node("b", "418.2"), node("c", "418.3")]);
    let fallback = "nvcr.io/nvidia/driver:595.91.07-rhcos4.18";
    assert_eq!(
        ["a", "b", "c"].map(|node| text(toolkit(&world, node))),
        ["r.example/dtk:418.1", "r.example/dtk:418.2", fallback]
    );
    world.assert_says(&[r#""state":"ready""#, "its ImageStream has no tag 418.3"]);
    let live = world.snapshot.object(Kind::DaemonSet, DRIVER).unwrap();
    assert_eq!(
        ["OPENSHIFT_VERSION", "https_proxy"].map(|name| live.daemon_set().env(name).unwrap()),
        ["4.18", "http://p.example"]
    );
}

#[test]
fn a_lost_tag_stream_or_label_takes_no_driver_away() {
    let mut world = world(&[node("a", "418.1")]).with_workloads();
    world.patch(Kind::ImageStream, "driver-toolkit", json!({"spec": {"tags": []}}));
    world.settle();
    world.remove(Kind::ImageStream, "driver-toolkit");
    world.settle();
    world.relabel("a", json!({keys::NFD_RHCOS: null}));
    assert_eq!(
        (world.gone.len(), world.ever_cordoned.len(), text(toolkit(&world, "a"))),
        (0, 0, "r.example/dtk:418.1")
    );
}

#[test]
fn a_node_that_boots_into_another_release_gets_that_releases_driver_at_once() {
    let mut world = world(&[node("a", "418.1")]);
    world.stuck.insert(DRIVER.into());
    world.settle();
    world.relabel("a", json!({keys::NFD_RHCOS: "418.2"}));
    assert_eq!((world.ever_cordoned.len(), text(toolkit(&world, "a"))), (0, "r.example/dtk:418.2"));
    assert!(world.get(Kind::DaemonSet, DRIVER).is_null());
}

#[test]
fn the_certificates_that_openshift_injects_are_left_alone() {
    let mut world = world(&[node("a", "418.1")]);
    world.patch(Kind::ConfigMap, TRUSTED_CA, json!({"data": {"ca-bundle.crt": "injected"}}));
    world.settle();
    assert_eq!(
        (text(&world.get(Kind::ConfigMap, TRUSTED_CA)["data"]["ca-bundle.crt"]), world.gone.len()),
        ("injected", 0)
    );
}

#[test]
fn only_the_operators_usual_namespace_is_labelled_and_an_opt_out_stays() {
    const MONITORING: &str = "openshift.io/cluster-monitoring";
    for (name, before, after) in
        [("gpu", None, 0), ("nvidia-gpu-operator", None, 4), ("nvidia-gpu-operator", Some("false"), 3)]
    {
        let mut world = World::new(&[], json!({"psa": {"enabled": true}}));
        install_openshift(&mut world);
        world.settings.namespace = name.into();
        world.patch(
            Kind::Namespace,
            name,
            json!({"metadata": {"labels": {MONITORING: before}}, "status": {"phase": "Active"}}),
        );
        world.settle();
        let labels = world.get(Kind::Namespace, name)["metadata"]["labels"].as_object().unwrap();
        assert_eq!(labels.values().filter(|value| *value != "false").count(), after, "{labels:?}");
    }
}

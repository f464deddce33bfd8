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

fn update_control_plane(world: &mut World) {
    world.patch(
        Kind::ClusterVersion,
        "version",
        json!({"status": {"history": [{"state": "Completed", "version": "4.19.1"}]}}),
    );
    world.settle();
}

fn told_version<'w>(world: &'w World, daemon_set: &str) -> Option<&'w str> {
    world.snapshot.object(Kind::DaemonSet, daemon_set)?.daemon_set().env("OPENSHIFT_VERSION")
}

#[test]
fn an_update_of_the_control_plane_alone_replaces_no_driver() {
    for pool in [None, Some(json!({"default": true})), Some(json!({"default": true, "usePrecompiled": true}))] {
        let mut world = world(&[node("a", "418.1")]);
        if let Some(spec) = &pool {
            world.patch(Kind::NvidiaDriver, "default", json!({"spec": spec}));
            world.change(json!({"driver": {"useNvidiaDriverCRD": true}}));
        }
        let mut world = world.with_workloads();
        world.gone.clear();
        // A DaemonSet of an earlier release has no record of the version.
        for name in world.names(Kind::DaemonSet) {
            world.patch(Kind::DaemonSet, &name, json!({"metadata": {"annotations": {keys::OPENSHIFT_VERSION: null}}}));
        }
        world.settle();
        update_control_plane(&mut world);
        assert_eq!(world.gone, [""; 0], "{pool:?}");
    }
}

#[test]
fn the_version_follows_the_nodes() {
    let mut world = world(&[node("a", "418.1")]);
    update_control_plane(&mut world);
    world.add_node(&node("b", "418.2"));
    world.settle();
    assert_eq!(
        [DRIVER, "nvidia-driver-daemonset-418.2"].map(|name| told_version(&world, name)),
        [Some("4.18"), Some("4.19")]
    );

    let mut world = self::world(&["a", "b"].map(|name| Node::gpu(name).os("rhel", "9.6")));
    update_control_plane(&mut world);
    for (node, version) in [("a", "4.18"), ("b", "4.19")] {
        world.relabel(node, json!({keys::NFD_OPENSHIFT: "4.19"}));
        assert_eq!(told_version(&world, "nvidia-driver-daemonset"), Some(version));
    }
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

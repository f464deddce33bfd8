//! Taking over from AMD's operator, and running beside an operator for NVIDIA's
//! GPUs.

use lab::Node;
use serde_json::{Value, json};

use super::amd::nodes;
use super::controllers::CONFIG;
use super::world::{READY, World, merge};
use crate::model::keys::amd::{GPU, OPERATOR_LABELS, OWNER};
use crate::model::keys::{self, WITHOUT};
use crate::model::{Key, Kind};
use crate::plan::SETTLE_SECONDS;

/// Busy nodes with a driver, as AMD's operator leaves them.
fn inherited(extra: Value) -> World {
    let mut spec = json!({"driver": {"version": "6.4.1", "upgradePolicy": {"rebootRequired": false}}});
    merge(&mut spec, &extra);
    let mut world = World::amd(&nodes(2), spec);
    let no_args = json!({"modprobe": {"args": {}}});
    for (Key { kind, name }, mut object) in world.objects.clone() {
        for map in ["labels", "annotations"] {
            let entries = object["metadata"].get_mut(map).and_then(Value::as_object_mut);
            entries.into_iter().for_each(|entries| entries.retain(|key, _| !key.starts_with("gpu-operator/")));
        }
        let selector = json!({OWNER: null, GPU: "true"});
        match kind {
            Kind::Module => {
                merge(&mut object["spec"], &json!({"selector": selector, "moduleLoader": {"container": no_args}}))
            }
            Kind::NodeModulesConfig => merge(&mut object["status"]["modules"][0]["config"], &no_args),
            Kind::DaemonSet => {
                let pod = &mut object["spec"]["template"]["spec"];
                merge(&mut pod["nodeSelector"], &selector);
                pod["initContainers"][0]["command"] = json!(["sh", "-c", "their wait"]);
            }
            _ => {}
        }
        world.put(kind, &name, object);
    }
    (0..12).for_each(|_| world.run_controllers());
    world.gone.clear();
    world.restart();
    world.with_workloads()
}

fn selects_on_our_label(world: &World) -> bool {
    world.get(Kind::Module, CONFIG)["spec"]["selector"] == json!({OWNER: CONFIG})
}

fn harm(world: &mut World) -> Vec<String> {
    world.take_events().into_iter().filter(|event| !event.starts_with("operands-")).collect()
}

#[test]
fn the_module_is_taken_over_once_amds_operator_has_gone_and_the_labels_have_settled_and_no_driver_is_reloaded() {
    let mut world = inherited(json!({}));
    world.put(Kind::Pod, "gpu/theirs", json!({"metadata": {"labels": Value::from_iter(OPERATOR_LABELS)}}));
    world.pass_time(SETTLE_SECONDS);
    world.assert_config_says(CONFIG, &["AMD's own operator runs in the pod theirs"]);
    assert_eq!(world.label("amd-0", OWNER), None);

    world.remove(Kind::Pod, "gpu/theirs");
    world.settle();
    assert!(world.label("amd-0", OWNER).is_some() && !selects_on_our_label(&world));
    world.pass_time(SETTLE_SECONDS);
    assert!(selects_on_our_label(&world));
    world.assert_config_says(CONFIG, &[READY]);
    assert_eq!(harm(&mut world), [""; 0]);
}

#[test]
fn a_setting_that_comes_with_the_switch_reaches_each_node_after_its_jobs() {
    for change in [json!({"kernelModuleConfig": {"parameters": ["noretry=1"]}}), json!({"image": "r.example/other"})] {
        let mut world = inherited(json!({})).settled();
        world.edit_config(CONFIG, json!({"driver": change}));
        world.pass_time(SETTLE_SECONDS);
        assert_eq!(harm(&mut world), ["train-amd-0", "driver-amd-0", "train-amd-1", "driver-amd-1"], "{change}");
    }
}

#[test]
fn a_dra_driver_of_amds_operator_keeps_running() {
    let dra = json!({"devicePlugin": {"enableDevicePlugin": false}, "draDriver": {"enable": true}});
    let mut world = inherited(dra).settled();
    world.pass_time(SETTLE_SECONDS);
    assert!(world.gone.iter().all(|pod| pod.contains("labeller")), "{:?}", world.gone);
    world.assert_config_says(CONFIG, &[READY]);
}

#[test]
fn the_config_managers_role_is_bound_only_while_it_runs() {
    let mut world = World::amd(&nodes(1), json!({}));
    world.put(Kind::ClusterRole, "amd-gpu-operator-config-manager", json!({}));
    for is_on in [false, true, false] {
        world.configure(json!({"configManager": {"enable": is_on}}));
        assert_eq!(world.names(Kind::ClusterRoleBinding).len(), usize::from(is_on));
    }
}

#[test]
fn an_operator_that_is_only_for_amd_leaves_the_marks_of_nvidias_nodes_alone() {
    let mut world = World::amd(&nodes(1), json!({}));
    world.settings.only_amd = true;
    world.settle();
    let leaving = format!("{WITHOUT}mps");
    let node = Node::gpu("gpu-0").label(keys::GPU_PRESENT, "true").label(&leaving, "uid-of-another-namespace");
    world.add_node(&node);
    assert_eq!(world.reconcile(), []);
}

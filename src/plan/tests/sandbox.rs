use lab::Node;
use serde_json::{Value, json};

use super::world::{NEW, OLD, World, merge};
use crate::model::Kind;
use crate::model::keys::{self, deploy};

const ROLES: [&str; 3] = ["container", "vm-passthrough", "vm-vgpu"];
const VGPU_MANAGER: &str = "nvidia-vgpu-manager-daemonset";

pub fn spec() -> Value {
    let on = json!({"enabled": true});
    json!({
        "sandboxWorkloads": on, "vfioManager": on, "vgpuDeviceManager": on, "sandboxDevicePlugin": on,
        "kataSandboxDevicePlugin": on, "ccManager": on,
        "vgpuManager": {"enabled": true, "repository": "r.example", "version": OLD},
        "driver": {"upgradePolicy": {"autoUpgrade": true}},
    })
}

fn world(role: &str) -> World {
    World::new(&[Node::gpu("n").label(keys::WORKLOAD, role)], spec()).settled()
}

/// A virtual machine, as KubeVirt's plugin names its GPU.
fn start_machine(world: &mut World, resource: &str) {
    let mut pod = lab::workload("", "n", 1);
    pod["spec"]["containers"][0]["resources"] = json!({"limits": {resource: "1"}});
    world.put(Kind::Pod, "default/machine", pod);
}

#[test]
fn each_kind_of_node_gets_its_own_operands() {
    let (plugin, validator) = ("nvidia-sandbox-device-plugin-daemonset", "nvidia-sandbox-validator");
    assert_eq!(world("vm-vgpu").operands_on("n"), [plugin, validator, "nvidia-vgpu-device-manager", VGPU_MANAGER]);
    let mut world = world("vm-passthrough");
    assert_eq!(world.operands_on("n"), [plugin, validator, "nvidia-vfio-manager"]);
    world.change(json!({"sandboxWorkloads": {"mode": "kata"}}));
    assert_eq!(
        world.operands_on("n"),
        ["nvidia-cc-manager", "nvidia-kata-sandbox-device-plugin-daemonset", validator, "nvidia-vfio-manager"]
    );
    world.assert_says(&[r#""state":"ready""#]);
}

#[test]
fn a_node_sheds_every_old_operand_before_it_gets_a_new_one() {
    for (from, to) in ROLES.iter().flat_map(|from| ROLES.map(|to| (*from, to))).filter(|(from, to)| from != to) {
        let mut changing = world(from);
        let uids = |world: &World| world.all(Kind::Pod).map(|pod| pod["metadata"]["uid"].clone()).collect::<Vec<_>>();
        let old = uids(&changing);
        changing.patch(Kind::Node, "n", json!({"metadata": {"labels": {keys::WORKLOAD: to}}}));
        changing.run_until(|world| {
            let now = uids(world);
            assert!(
                now.iter().all(|uid| old.contains(uid)) || now.iter().all(|uid| !old.contains(uid)),
                "{from} to {to}"
            );
            false
        });
        assert_eq!(
            (changing.operands_on("n"), changing.cordoned().len()),
            (world(to).operands_on("n"), 0),
            "{from} to {to}"
        );
        assert!(uids(&changing).iter().all(|uid| !old.contains(uid)));
        changing.assert_says(&[r#""state":"ready""#]);
    }
}

#[test]
fn a_driver_makes_way_for_another_workload_only_after_its_jobs() {
    let mut world = world("container").with_workloads();
    world.protected = true;
    world.relabel("n", json!({keys::WORKLOAD: "vm-passthrough"}));
    world.assert_says(&["WorkloadChanging", "its driver to be removed", "default/train-n"]);
    assert_eq!((world.gone.len(), world.cordoned()), (0, vec!["n"]));
    world.protected = false;
    world.settle();
    assert_eq!((world.gone[0].as_str(), world.driver_pod("n"), world.cordoned().len()), ("train-n", None, 0));
}

#[test]
fn a_passthrough_node_keeps_its_operands_while_a_machine_runs() {
    for resource in ["nvidia.com/GH100_H100_SXM5_80GB", "nvidia.com/2330", "nvidia.com/pgpu"] {
        let mut world = world("vm-passthrough");
        start_machine(&mut world, resource);
        world.protected = true;
        world.relabel("n", json!({keys::WORKLOAD: "container"}));
        world.assert_says(&["waits for pod default/machine", "to be evicted"]);
        assert_eq!(world.gone, [""; 0]);
        world.remove(Kind::Pod, "default/machine");
        start_machine(&mut world, "nvidia.com/hostdev");
        world.patch(Kind::Pod, "default/machine", json!({"metadata": {"labels": {"app": "router"}}}));
        world.settle();
        assert!(world.has_ready_driver("n"));
    }
}

#[test]
fn a_stray_label_of_another_workload_is_removed_and_restarts_nothing() {
    let mut world = world("container").with_workloads();
    for stray in [deploy::VFIO_MANAGER, deploy::VGPU_MANAGER] {
        world.patch(Kind::Node, "n", json!({"metadata": {"labels": {stray: "true"}}}));
        world.reconcile();
        world.settle();
        assert_eq!((world.label("n", stray), world.gone.len(), world.ever_cordoned.len()), (None, 0, 0));
    }
}

#[test]
fn the_policys_vgpu_manager_is_replaced_and_removed_after_its_machines_and_for_no_other_change() {
    let mut world = world("vm-vgpu");
    for (change, drivers) in [(json!({"version": NEW}), "600.10.01-ubuntu22.04"), (json!({"enabled": false}), "")] {
        start_machine(&mut world, "nvidia.com/NVIDIA_A10-12Q");
        world.change(json!({"vgpuManager": {"tolerations": [{"key": drivers}], "driverManager": {"version": "9"}}}));
        assert_eq!(world.gone, [""; 0]);
        world.change(json!({"vgpuManager": change}));
        // No driver manager restarts these operands, and without a restart the vGPU devices would never be made again.
        let operands =
            ["nvidia-sandbox-device-plugin-daemonset-n", "nvidia-sandbox-validator-n", "nvidia-vgpu-device-manager-n"];
        let order = if drivers.is_empty() { [&operands[..], &["driver-n"]] } else { [&["driver-n"][..], &operands] };
        assert_eq!(std::mem::take(&mut world.gone), [&["machine"], order[0], order[1]].concat());
        assert_eq!((world.drivers(), world.cordoned().len()), (vec![drivers], 0));
    }
    assert!(world.get(Kind::DaemonSet, VGPU_MANAGER).is_null());
}

#[test]
fn a_vgpu_manager_without_an_image_says_what_to_set() {
    let mut spec = spec();
    merge(&mut spec, &json!({"vgpuManager": {"repository": null, "version": null}}));
    World::new(&[Node::gpu("n")], spec).settled().assert_says(&["spec.vgpuManager: NVIDIA publishes no image"]);
}

#[test]
fn the_startup_taint_of_a_node_for_machines_waits_for_the_sandbox_validator() {
    let mut world = World::new(&[Node::gpu("n").label(keys::WORKLOAD, "vm-passthrough")], spec());
    world.patch(Kind::Node, "n", json!({"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}));
    world.stuck.insert("nvidia-sandbox-validator".into());
    world.change(json!({"readinessGate": {"taintKey": "starting"}}));
    world.assert_says(&["stays until the validator has passed"]);
    world.stuck.clear();
    world.settle();
    assert_eq!(world.tainted(), [""; 0]);
}

#[test]
fn a_vfio_manager_that_is_turned_off_stays_while_a_machine_runs() {
    for block in ["vfioManager", "sandboxWorkloads"] {
        let mut world = world("vm-passthrough");
        start_machine(&mut world, "nvidia.com/pgpu");
        world.protected = true;
        world.change(json!({block: {"enabled": false}}));
        world.assert_says(&["waits for pod default/machine", "to be evicted"]);
        assert!(world.operands_on("n").contains(&"nvidia-vfio-manager") && world.driver_pod("n").is_none());
        world.remove(Kind::Pod, "default/machine");
        world.settle();
        assert!(world.get(Kind::DaemonSet, "nvidia-vfio-manager").is_null());
        world.assert_says(&[r#""state":"ready""#]);
    }
}

//! What the vendors' programs really do to a node, and what must follow from it.

use lab::{Node, PodState};
use serde_json::{Value, json};

use super::amd::{managed, nodes};
use super::controllers::CONFIG;
use super::sandbox;
use super::world::{NAMESPACE, NEW, READY, World, fleet, merge};
use crate::model::Kind;
use crate::model::keys::amd::GPU;
use crate::model::keys::{self, deploy};
use crate::plan::nvidia::nodes::mig::SILENCE_SECONDS;
use crate::plan::nvidia::nodes::pauses::GRACE_SECONDS;

const TOOLKIT: &str = "nvidia-container-toolkit-daemonset";
const PLUGIN: &str = "nvidia-device-plugin-daemonset";

fn gated(node: Node, spec: Value) -> World {
    let mut world = World::new(&[node], spec);
    world.patch(Kind::Node, "n", json!({"spec": {"taints": [{"key": "starting", "effect": "NoSchedule"}]}}));
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"readinessGate": {"taintKey": "starting"}}}));
    world
}

#[test]
fn on_k0s_the_only_file_that_k0s_reads_is_a_drop_in_of_its_own_version() {
    let mut world = World::new(&fleet(1), json!({}));
    world.patch(Kind::Node, "gpu-0", json!({"status": {"nodeInfo": {"kubeletVersion": "v1.36.3+k0s"}}}));
    world.settle();
    let toolkit = world.snapshot.object(Kind::DaemonSet, TOOLKIT).unwrap();
    assert_eq!(
        ["RUNTIME_CONFIG_SOURCE", "RUNTIME_DROP_IN_CONFIG_HOST_PATH", "RUNTIME_CONFIG"]
            .map(|name| toolkit.daemon_set().env(name).unwrap()),
        [
            "file=/host/etc/k0s/containerd.toml",
            "/etc/k0s/containerd.d/99-nvidia.toml",
            "/runtime/config-dir/nvidia.unused"
        ]
    );
}

#[test]
fn no_taint_makes_kmm_unload_the_driver_or_keeps_it_from_loading_the_next() {
    let mut world = managed(1);
    world.configure(json!({"devicePlugin": {"devicePluginTolerations": [{"key": "team", "operator": "Exists"}]}}));
    world.gone.clear();
    world.patch(
        Kind::Node,
        "amd-0",
        json!({"spec": {"unschedulable": true, "taints": [{"key": "team", "effect": "NoSchedule"}]}}),
    );
    world.settle();
    assert_eq!(world.gone, [""; 0]);
    world.configure(json!({"driver": {"version": "7.0"}}));
    assert!(world.module("amd-0").to_string().contains("generic-7.0"));
    assert_eq!(world.cordoned(), ["amd-0"]);
}

#[test]
fn kmms_label_from_before_a_reboot_is_no_loaded_driver() {
    let mut world = managed(1);
    world.reboot("amd-0");
    world.reconcile();
    world.assert_config_says(CONFIG, &["DriverNotLoaded"]);
    world.settle();
    world.assert_config_says(CONFIG, &[READY]);
}

#[test]
fn a_name_that_kmm_would_refuse_is_refused_with_the_length_that_fits() {
    for (length, driver_type, says) in [
        (37, "container", "Module"),
        (38, "container", "at most 37 characters"),
        (38, "pf-passthrough", "DriverOutdated"),
    ] {
        let (mut world, name) = (World::amd(&nodes(1), json!({"selector": {"other": "nodes"}})), "x".repeat(length));
        world.edit_config(&name, json!({"selector": {GPU: "true"}, "driver": {"driverType": driver_type}}));
        world.reconcile();
        world.assert_config_says(&name, &[says]);
    }
}

#[test]
fn the_driver_manager_lifts_no_cordon_while_sandbox_workloads_are_on() {
    let spec = json!({"driver": {"useNvidiaDriverCRD": true}, "sandboxWorkloads": {"enabled": true}});
    let mut world = World::new(&fleet(1), spec);
    world.put(Kind::NvidiaDriver, "default", json!({"spec": {"default": true}}));
    world.settle();
    world.patch(Kind::Node, "gpu-0", json!({"spec": {"unschedulable": true}}));
    world.patch(Kind::NvidiaDriver, "default", json!({"spec": {"version": NEW}}));
    world.settle();
    assert_eq!((world.drivers(), world.cordoned()), (vec!["600.10.01-ubuntu22.04"], vec!["gpu-0"]));
}

#[test]
fn only_operands_that_began_their_check_before_the_driver_existed_are_restarted() {
    let mut world = World::new(&fleet(1), json!({"driver": {"secretEnv": "proxy"}})).settled();
    world.put(Kind::Secret, "proxy", json!({}));
    world.settle();
    assert_eq!(world.gone, [format!("{TOOLKIT}-gpu-0"), "nvidia-operator-validator-gpu-0".into()]);
    world.assert_says(&[READY]);
    assert_eq!(World::new(&fleet(1), json!({})).settled().gone, [""; 0]);
}

#[test]
fn a_silent_mig_manager_holds_only_a_node_that_is_due_a_layout_and_is_named() {
    for (profile, says, tainted) in [("all-disabled", READY, 0), ("all-1g.10gb", "needs systemd's D-Bus", 1)] {
        let mut world = gated(Node::gpu("n").label(keys::MIG_CONFIG, profile), json!({}));
        world.stuck.insert("nvidia-operator-validator".into());
        world.settle();
        world.relabel("n", json!({keys::MIG_STATE: null}));
        world.stuck.clear();
        world.settle();
        world.assert_says(&["until the MIG layout is applied"]);
        world.pass_time(SILENCE_SECONDS);
        world.assert_says(&[says]);
        assert_eq!(world.tainted().len(), tainted);
    }
}

#[test]
fn a_node_that_opts_out_of_the_validator_passes_the_gate() {
    let world = gated(Node::gpu("n").label(deploy::VALIDATOR, "false"), json!({})).settled();
    assert_eq!(world.tainted(), [""; 0]);
}

#[test]
fn a_pause_whose_manager_has_gone_is_named_and_then_lifted_and_a_users_own_is_kept() {
    for (value, lifted) in [
        ("paused-for-driver-upgrade", "true"),
        ("paused-for-mig-change", "true"),
        ("paused-for-vgpu-change", "true"),
        ("canary_paused-for-driver-upgrade", "canary"),
        ("paused-for-maintenance", "paused-for-maintenance"),
    ] {
        let mut world = World::new(&fleet(1), json!({"driver": {"enabled": false}})).settled();
        world.relabel("gpu-0", json!({deploy::DEVICE_PLUGIN: value}));
        world.assert_says(&[if lifted == value { READY } else { "OperandsPaused (node gpu-0)" }]);
        world.pass_time(GRACE_SECONDS);
        assert_eq!(world.label("gpu-0", deploy::DEVICE_PLUGIN), Some(lifted));
        assert_eq!(world.operands_on("gpu-0").contains(&PLUGIN), lifted == "true");
        assert_eq!(world.get(Kind::Node, "gpu-0")["metadata"]["annotations"][keys::PAUSED_SINCE], Value::Null);
    }
}

#[test]
fn a_pause_lasts_for_as_long_as_its_manager_is_at_work() {
    let mut world = World::new(&fleet(1), json!({})).settled();
    world.force(&format!("{NAMESPACE}/nvidia-driver-daemonset-gpu-0"), PodState::Initialising);
    world.relabel("gpu-0", json!({deploy::DEVICE_PLUGIN: "paused-for-driver-upgrade"}));
    world.pass_time(100 * GRACE_SECONDS);
    assert!(!world.operands_on("gpu-0").contains(&PLUGIN));
}

#[test]
fn the_mark_of_a_hosts_driver_stays_and_keeps_the_vgpu_manager_off_once_no_machine_needs_it() {
    let mut world =
        World::new(&[Node::gpu("n").label(keys::WORKLOAD, "vm-vgpu")], sandbox::spec()).settled().with_workloads();
    world.relabel("n", json!({deploy::DRIVER: deploy::PRE_INSTALLED}));
    assert_eq!(world.gone, [""; 0]);
    world.remove(Kind::Pod, "default/train-n");
    world.settle();
    assert_eq!((world.label("n", deploy::DRIVER), world.drivers()), (Some(deploy::PRE_INSTALLED), vec![""]));
    world.assert_says(&[READY]);
    for workload in ["vm-passthrough", "container", "vm-vgpu"] {
        world.relabel("n", json!({keys::WORKLOAD: workload}));
        assert_eq!((world.label("n", deploy::DRIVER), world.drivers()), (Some(deploy::PRE_INSTALLED), vec![""]));
    }
    world.relabel("n", json!({deploy::DRIVER: null}));
    assert!(world.has_ready_driver("n"));
}

#[test]
fn a_gpu_is_found_whichever_fields_nfd_puts_into_its_label() {
    for (fields, is_gpu) in [
        ("0302_10de_2330", true),
        ("0300_10de_2684_1043_889d", true),
        ("10de_2330", true),
        ("10de_0302", true),
        ("0680_10de_22a3", false),
        ("0300_1a03_2000_10de", false),
    ] {
        let node = Node::cpu("n").label(&format!("{}pci-{fields}.present", keys::NFD_PREFIX), "true");
        assert_eq!(World::new(&[node], json!({})).settled().has_ready_driver("n"), is_gpu, "{fields}");
    }
}

#[test]
fn a_label_that_a_selector_names_is_never_removed_with_the_node_labellers_labels() {
    const FAMILY: &str = "amd.com/gpu.family";
    let family = json!({"selector": {FAMILY: "AI"}});
    for spec in [family.clone(), json!({"metricsExporter": family})] {
        let mut spec = spec;
        merge(&mut spec, &json!({"devicePlugin": {"enableNodeLabeller": false}}));
        let mut world = World::amd(&[Node::amd("amd-0").label(FAMILY, "AI").label("amd.com/gpu.vram", "192G")], spec);
        assert_eq!([FAMILY, "amd.com/gpu.vram"].map(|key| world.label("amd-0", key)), [Some("AI"), None]);
        world.patch(Kind::DeviceConfig, "gpu/instinct", json!({"metadata": {"deletionTimestamp": "now"}}));
        world.settle();
        assert_eq!((world.config(CONFIG), world.label("amd-0", FAMILY)), (&Value::Null, Some("AI")));
    }
}

#[test]
fn a_task_pod_that_has_failed_runs_again_after_a_pause() {
    let mut world = World::amd(&nodes(1), json!({}));
    world.stuck.insert("vfio".into());
    world.configure(json!({"driver": {"driverType": "pf-passthrough", "upgradePolicy": {}}}));
    world.stuck.clear();
    world.settle();
    world.assert_config_says(CONFIG, &["notReady"]);
    world.pass_time(20);
    world.assert_config_says(CONFIG, &[READY]);
}

#[test]
fn a_build_that_its_node_has_lost_is_deleted_and_one_that_has_failed_is_named() {
    let state = |state: Value| json!([{"name": "builder", "state": state}]);
    let lost = json!({"phase": "Running", "containerStatuses": state(json!({"waiting": {"reason": "ContainerStatusUnknown"}}))});
    let failed = json!({"phase": "Failed", "containerStatuses": state(json!({"terminated": {"exitCode": 1, "reason": "Error"}}))});
    for (key, value) in [("resource-type", "BuildImage"), ("pod-type", "sign")] {
        for (status, stays) in
            [(&lost, false), (&json!({"phase": "Failed", "reason": "Evicted"}), false), (&failed, true)]
        {
            let mut world = managed(1);
            let labels =
                json!({format!("kmm.node.kubernetes.io/{key}"): value, "kmm.node.kubernetes.io/module.name": CONFIG});
            let spec = json!({"nodeName": "amd-0", "restartPolicy": "Never"});
            world.put(
                Kind::Pod,
                "gpu/build-x1",
                json!({"metadata": {"labels": labels}, "spec": spec, "status": status}),
            );
            world.settle();
            assert_eq!(world.get(Kind::Pod, "gpu/build-x1").is_object(), stays);
            world.assert_config_says(
                CONFIG,
                &[if stays { "DriverBuildFailed (driver, node amd-0, pod build-x1)" } else { READY }],
            );
        }
    }
}

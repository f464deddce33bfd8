use std::fs;

use serde_json::{Value, json};

use super::{Stack, labeller, workers};
use crate::api::amd::DriverType;
use crate::json::text;
use crate::model::keys::amd::NodeKeys;
use crate::operands::script_tree::Tree;

fn with_stack<T>(spec: Value, build: impl FnOnce(&Stack) -> T) -> T {
    let (spec, keys) = (serde_json::from_value(spec).unwrap(), NodeKeys::new("gpu", "instinct"));
    build(&Stack {
        name: "instinct",
        settings: &Default::default(),
        namespace: "gpu",
        spec: &spec,
        keys: &keys,
        is_openshift: false,
    })
}

/// The script of the labeller's first container in the pod's field `list`, as the kubelet passes it on.
fn labeller_script(spec: Value, list: &str) -> String {
    let daemon_set = with_stack(spec, |stack| labeller::build(stack).unwrap().daemon_set.unwrap());
    text(&daemon_set.template()["spec"][list][0]["args"][0]).replace("$$", "$")
}

#[test]
fn users_arguments_stay_single_words() {
    let words = ["compute-memory-partition", "a; touch x", "$(id) `id` $HOME", "it's", "two\n# lines"];
    let tree = Tree::new();
    tree.program("../k8s-node-labeller", r#"printf '[%s]' "$@""#);
    let script = labeller_script(json!({"devicePlugin": {"nodeLabellerArguments": words}}), "containers");
    assert!(tree.run(&script, &[], "").output.ends_with(&words.map(|word| format!("[-{word}]")).concat()));
}

#[test]
fn the_blacklist_is_kept_before_the_wait_for_the_driver() {
    let (tree, file) = (Tree::new(), "host-etc/modprobe.d/blacklist-amdgpu.conf");
    tree.write(file, "");
    let run = tree.run(
        &labeller_script(json!({"driver": {"blacklist": true}}), "initContainers"),
        &[],
        "mkdir -p host-sys/class/kfd",
    );
    assert_eq!((run.succeeded, fs::read_to_string(tree.path(file)).unwrap().as_str()), (false, "blacklist amdgpu\n"));
    for (driver_type, module) in [("container", "amdgpu"), ("vf-passthrough", "gim")] {
        let script = labeller_script(json!({"driver": {"driverType": driver_type}}), "initContainers");
        let run = tree.run(&script, &[], &format!("mkdir -p host-sys/module/{module}/drivers"));
        assert_eq!((run.succeeded, run.output.matches("slept").count(), tree.path(file).exists()), (true, 2, false));
    }
}

#[test]
fn a_node_is_rebooted_only_in_the_boot_that_was_meant() {
    let tree = Tree::new();
    tree.write("proc/sys/kernel/random/boot_id", "first\n");
    let script = format!("sync() {{ :; }}; reboot() {{ echo rebooting; }}\n{}", include_str!("../reboot.sh"));
    for (boot, reboots) in [("first", true), ("earlier", false)] {
        assert_eq!(tree.run(&script, &[("BOOT_ID", boot)], "").output.contains("rebooting"), reboots);
    }
}

#[test]
fn only_amds_listed_functions_are_handed_to_vfio_and_back() {
    let tree = Tree::new();
    for (address, vendor, device) in [("a", "0x1002", "0x74a1"), ("b", "0x1002", "0x1234"), ("c", "0x10de", "0x74a1")] {
        for (file, content) in [("vendor", vendor), ("device", device), ("driver/unbind", "")] {
            tree.write(&format!("sys/bus/pci/devices/{address}/{file}"), &format!("{content}\n"));
        }
    }
    let read = |file: &str| fs::read_to_string(tree.path(&format!("sys/bus/pci/{file}"))).ok();
    let run = |bind| {
        let pod = with_stack(json!({}), |stack| workers::vfio(stack, "node", "boot", bind).unwrap());
        let container = &pod.body["spec"]["containers"][0];
        let env = [0, 1].map(|index| (text(&container["env"][index]["name"]), text(&container["env"][index]["value"])));
        tree.run(&format!("modprobe() {{ :; }}\n{}", text(&container["args"][0])), &env, "")
    };
    assert!(run(Some(DriverType::VfPassthrough)).output.contains("waiting for a device"));
    // There is no kernel here to take the device.
    assert!(run(Some(DriverType::PfPassthrough)).output.contains("vfio-pci does not take a;"));
    let written = [
        "devices/a/driver_override",
        "devices/a/driver/unbind",
        "drivers_probe",
        "devices/b/driver_override",
        "devices/c/driver_override",
    ];
    assert_eq!(written.map(read), [Some("vfio-pci\n".into()), Some("a\n".into()), Some("a\n".into()), None, None]);
    tree.write("sys/bus/pci/drivers/vfio-pci/a", "");
    assert!(run(Some(DriverType::PfPassthrough)).succeeded && run(None).succeeded);
    assert_eq!(read(written[0]).unwrap(), "\n");
}

use std::fs;
use std::process::Stdio;

use super::driver::containers::{GDRCOPY, GDS};
use super::{device_plugin, driver, mig_manager, toolkit};
use crate::operands::script;
use crate::operands::script_tree::{Run, Tree};

const DRIVER_READY: &str = "run/nvidia/validations/driver-ready";
const PROBE_RESULT: &str = "run/nvidia/validations/.driver-ctr-ready";
const DAEMONS: &str = "run/nvidia/validations/.driver-daemons-status";

impl Run {
    fn naps(&self) -> Vec<&str> {
        self.output.lines().filter_map(|line| line.strip_prefix("slept ")).collect()
    }

    fn variable(&self, name: &str) -> Option<&str> {
        self.output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
    }

    /// Whether the shell became this command, so that signals reach it.
    fn became(&self, command: &str) -> bool {
        let shell = self.output.lines().find_map(|line| line.strip_prefix("shell is ")).unwrap();
        self.succeeded && self.output.lines().any(|line| line == format!("ran {command} as {shell}"))
    }
}

#[test]
fn each_entrypoint_waits_for_the_driver_and_takes_its_variables_over_the_pods() {
    for (entrypoint, program, naps) in [
        (toolkit::ENTRYPOINT, "nvidia-toolkit ", &["1", "1", "5"][..]),
        (device_plugin::ENTRYPOINT, "nvidia-device-plugin ", &["1", "1"]),
        (mig_manager::ENTRYPOINT, "nvidia-mig-manager ", &["1", "1"]),
    ] {
        let validate = format!("printf 'IS_HOST_DRIVER=false\\nNVIDIA_DRIVER_ROOT=/there\\n' >{DRIVER_READY}");
        let run = Tree::new().run(&entrypoint.text(), &[("NVIDIA_DRIVER_ROOT", "/stale")], &validate);
        assert!(run.became(program), "{}", run.output);
        assert_eq!(
            (run.naps(), run.variable("NVIDIA_DRIVER_ROOT"), run.variable("IS_HOST_DRIVER")),
            (naps.to_vec(), Some("/there"), Some("false"))
        );
    }
}

#[test]
fn the_toolkit_reads_containerds_file_only_where_its_dump_is_of_a_version_that_the_file_could_not_import() {
    for (file, dump, chosen, expected) in [
        ("version = 2\n", "version = 4", "", Some("file")),
        ("# Ours\r\n  \"version\"=3 # since May\r\n[plugins]\r\n", "version = 4", "", Some("file")),
        ("version = 4\n", "version = 4", "", None),
        ("version = 2\n", "version = 3", "", None),
        ("version = 2\n", "", "", None),
        ("disabled_plugins = []\n# version = 2\n[other]\nversion = 2\n", "version = 4", "", None),
        ("version = 2\n", "version = 4", "command", Some("command")),
    ] {
        let tree = Tree::new();
        tree.write(DRIVER_READY, "");
        tree.write("config.toml", file);
        let script = format!("chroot() {{ echo '{dump}'; }}\n{}", toolkit::ENTRYPOINT.text());
        let env = [("RUNTIME", "containerd"), ("RUNTIME_CONFIG", "config.toml"), ("RUNTIME_CONFIG_SOURCE", chosen)];
        let run = tree.run(&script, &env, "");
        assert!(run.became("nvidia-toolkit "));
        assert_eq!(run.variable("RUNTIME_CONFIG_SOURCE").filter(|source| !source.is_empty()), expected, "{file}");
    }
}

#[test]
fn the_toolkit_gives_only_a_containerd_that_may_kill_it_five_seconds() {
    for (version, nap) in [
        ("containerd github.com/containerd/containerd 1.6.12-0ubuntu1~22.04.1", "5"),
        ("containerd containerd.io 1.6.9 1c90a442489720eec95342e1789ee8a5e1b9536f", "5"),
        ("containerd containerd.io 1.7.27 05044ec0a9a75232cad458027ca83437aae3f4da", "1"),
        ("containerd github.com/containerd/containerd/v2 v2.3.4", "1"),
        ("", "5"),
    ] {
        let tree = Tree::new();
        tree.write(DRIVER_READY, "");
        let script = format!("chroot() {{ echo '{version}'; }}\n{}", toolkit::ENTRYPOINT.text());
        assert_eq!(tree.run(&script, &[], "").naps(), [nap], "{version}");
    }
}

#[test]
fn the_validator_waits_for_a_toolkit_that_is_on_its_way_and_for_no_other() {
    const SPECIFICATION: &str = "run/cdi/management.nvidia.com-gpu.yaml";
    let script = script::code(include_str!("validate_driver.sh")).replace("/host/run/", "/run/");
    for (files, code, naps) in [
        (&["run/nvidia/toolkit/any"][..], 0, &["1", "1", "2"][..]),
        (&["run/nvidia/toolkit/any", SPECIFICATION], 0, &[]),
        (&[], 0, &[]),
        (&["run/nvidia/toolkit/any"], 1, &[]),
    ] {
        let tree = Tree::new();
        tree.program("nvidia-validator", &format!("exit {code}"));
        files.iter().for_each(|file| tree.write(file, ""));
        let run = tree.run(&script, &[], &format!("mkdir -p run/cdi; : >{SPECIFICATION}"));
        assert_eq!((run.succeeded, run.naps()), (code == 0, naps.to_vec()), "{files:?}");
    }
}

#[test]
fn a_probe_without_a_delay_passes_in_the_modules_first_minute_only_once_the_driver_has_finished() {
    let probe = driver::startup_probe().body["data"]["startup-probe.sh"].as_str().unwrap().replace("/var/", "/run/");
    let script = format!("set -- --wait; date() {{ echo $((naps * 5)); }}\n{probe}");
    let mount = "ln -s / run/nvidia/driver";
    for (before, meanwhile, fabric, earlier_runs, passes) in [
        (mount, "", "Completed", 0, true),
        ("", mount, "[N/A]", 0, true),
        // An earlier container's root is still there.
        ("mkdir run/nvidia/driver", "", "Completed", 4, false),
        (mount, "", "In Progress", 4, false),
        (mount, "", "Not Started", 4, false),
        (mount, "", "no such field", 4, false),
        (mount, "", "In Progress", 5, true),
        (mount, "", "no such field", 5, true),
        ("", "", "[N/A]", 5, true),
        // A slow build does not use that minute up.
        ("rm sys/module/nvidia/refcnt", "touch sys/module/nvidia/refcnt", "In Progress", 15, false),
    ] {
        let tree = Tree::new();
        tree.write("sys/module/nvidia/refcnt", "0");
        tree.write("run/driver-probes", &"\n".repeat(earlier_runs));
        tree.program("nvidia-smi", &format!("echo '{fabric}'; [ $# = 0 ] || [ '{fabric}' != 'no such field' ]"));
        tree.run(before, &[], "");
        let has_passed = tree.run(&script, &[], meanwhile).succeeded;
        assert_eq!([has_passed, tree.path(PROBE_RESULT).exists()], [passes; 2], "{before} {fabric} {earlier_runs}");
    }
}

#[test]
fn the_plugin_turns_on_what_the_loaded_modules_allow_unless_told_otherwise() {
    for (modules, env, expected) in [
        ("nvidia_fs_not 1\nnvidia 2 gdrdrv,\n", &[][..], [None, None, None]),
        ("gdrdrv 1 0\n", &[("GDRCOPY_ENABLED", "")], [Some("true"), None, None]),
        ("nvidia_fs 1 0\n", &[("MOFED_ENABLED", "false")], [None, Some("true"), Some("false")]),
    ] {
        let tree = Tree::new();
        tree.write(DRIVER_READY, "");
        tree.write("proc/modules", modules);
        let run = tree.run(&device_plugin::ENTRYPOINT.text(), env, "");
        assert_eq!(
            ["GDRCOPY_ENABLED", "GDS_ENABLED", "MOFED_ENABLED"].map(|name| run.variable(name)),
            expected,
            "{modules}"
        );
    }
}

#[test]
fn the_mig_manager_stops_host_clients_only_under_a_host_driver() {
    for is_host in ["true", "false"] {
        let tree = Tree::new();
        tree.write(DRIVER_READY, &format!("IS_HOST_DRIVER={is_host}\n"));
        assert_eq!(
            tree.run(&mig_manager::ENTRYPOINT.text(), &[], "").variable("WITH_SHUTDOWN_HOST_GPU_CLIENTS"),
            Some(is_host)
        );
    }
}

#[test]
fn the_toolkit_gate_opens_when_the_toolkit_has_passed_validation() {
    let run = Tree::new().run(
        &script::code(include_str!("await_toolkit.sh")),
        &[],
        "touch run/nvidia/validations/toolkit-ready",
    );
    assert_eq!((run.succeeded, run.naps()), (true, vec!["1", "1"]));
}

#[test]
fn the_driver_probe_passes_only_with_the_module_the_daemons_and_nvidia_smi() {
    let probe = driver::startup_probe().body["data"]["startup-probe.sh"].as_str().unwrap().to_owned();
    for (module, daemons, smi, passes) in [
        (true, None, 0, true),
        (true, Some("Ready\n"), 0, true),
        (false, None, 0, false),
        (true, Some("NotReady\n"), 0, false),
        (true, Some(""), 0, false),
        (true, None, 1, false),
    ] {
        let tree = Tree::new();
        fs::remove_dir(tree.path("run/nvidia/validations")).unwrap();
        tree.program("nvidia-smi", &format!("exit {smi}"));
        tree.write(if module { "sys/module/nvidia/refcnt" } else { "sys/module/other/refcnt" }, "0");
        daemons.iter().for_each(|status| tree.write(DAEMONS, status));
        assert_eq!(tree.run(&probe, &[("GDS_ENABLED", "true")], "").succeeded, passes, "{module} {daemons:?} {smi}");
        let expected = passes.then_some("GDRCOPY_ENABLED: false\nGDS_ENABLED: true\nGPU_DIRECT_RDMA_ENABLED: false\n");
        assert_eq!(fs::read_to_string(tree.path(PROBE_RESULT)).ok().as_deref(), expected);
    }
}

#[test]
fn the_driver_and_the_validator_each_remove_only_their_own_files_when_they_stop() {
    for (source, left) in [
        (include_str!("driver/stop.sh"), [true, false, false]),
        (include_str!("validator_stop.sh"), [false, true, true]),
    ] {
        let (tree, files) = (Tree::new(), [DRIVER_READY, PROBE_RESULT, DAEMONS]);
        files.iter().for_each(|file| tree.write(file, ""));
        assert!(tree.run(&script::code(source), &[], "").succeeded);
        assert_eq!(files.map(|file| tree.path(file).exists()), left);
    }
}

#[test]
fn the_validator_idles_until_it_is_told_to_stop() {
    let tree = Tree::new();
    // The nap sends the signal, which shows that the shell was waiting with its trap set.
    let mut shell = tree.command("sleep() { kill -TERM $$; }", &script::code(include_str!("validator_idle.sh")));
    assert_eq!(shell.stdout(Stdio::null()).status().unwrap().code(), Some(0));
}

#[test]
fn an_extension_is_installed_once_the_driver_is_and_is_ready_once_loaded() {
    for (extension, installer, module) in
        [(GDS, "nvidia-gds-driver install", "nvidia_fs"), (GDRCOPY, "nvidia-gdrcopy-driver install", "gdrdrv")]
    {
        let (load, unpack) = ("echo 'nvidia 1 0' >proc/modules", "mkdir -p run/nvidia/driver/usr/src");
        for (before, meanwhile) in [(load, unpack), (unpack, load)] {
            let tree = Tree::new();
            tree.run(before, &[], "");
            let run = tree.run(&script::code(&extension.script()), &[], meanwhile);
            assert!(run.became(installer) && run.naps() == ["10", "10"], "{}", run.output);
            assert!(!tree.run(&extension.probe(), &[], "").succeeded);
            tree.write("proc/modules", &format!("{module} 1 0\n"));
            assert!(tree.run(&extension.probe(), &[], "").succeeded);
        }
    }
}

#[test]
fn the_driver_toolkit_builds_once_the_sources_are_shared() {
    const SHARED: &str = "mnt/shared-nvidia-driver-toolkit";
    let (tree, script) = (Tree::new(), script::code(include_str!("driver/await_toolkit_files.sh")));
    tree.program("builder", "echo \"ran builder $* as $$\"");
    fs::create_dir_all(tree.path(SHARED)).unwrap();
    fs::rename(tree.path("bin/builder"), tree.path(&format!("{SHARED}/ocp_dtk_entrypoint"))).unwrap();
    assert!(!tree.run(&script, &[], "").succeeded);
    assert!(tree.run(&script, &[], &format!(": >{SHARED}/dir_prepared")).became("builder dtk-build-driver"));
}

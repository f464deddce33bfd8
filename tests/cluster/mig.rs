//! The MIG agent, with the rights that the operator gives it, beside a stand-in for NVIDIA's manager.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Command};

use lab::{Result, generated_mig_profiles, repository, wait_for};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::scene::{Scene, gpu_nodes, program, sample};

const NODE: &str = "/api/v1/nodes/gpu-0";
const CONFIG_MAPS: &str = "/api/v1/namespaces/gpu-operator/configmaps";
const CUSTOM: &str = "custom-mig-parted-config";

#[derive(Clone, Copy, PartialEq)]
enum Profiles {
    Merged,
    /// The manager reads a file, as it does a mounted ConfigMap.
    Mounted,
}

struct MigNode {
    profiles: Profiles,
    scene: Scene,
    directory: TempDir,
    agent: Option<Child>,
}

impl MigNode {
    fn start() -> Result<Self> {
        Self::with(Profiles::Merged)
    }

    fn with(profiles: Profiles) -> Result<Self> {
        let config = json!({"name": CUSTOM, "mergeWithGenerated": profiles == Profiles::Merged});
        let cluster = lab::Cluster::reused(&gpu_nodes(1))?;
        // This test runs the MIG manager's stand-in itself.
        cluster.leave_programs_out();
        let scene = Scene::on(cluster, json!({"migManager": {"config": config}, "mig": {"strategy": "mixed"}}))?;
        scene.apply(sample("mig-profiles.yaml")?)?;
        scene.wait_until_ready()?;
        let directory = tempfile::tempdir()?;
        let at = |name: &str| directory.path().join(name);
        symlink(repository().join("tests/mig_manager.sh"), at("nvidia-mig-manager"))?;
        symlink(lab::program("kubectl")?, at("kubectl"))?;
        fs::write(at("nvidia-mig-parted"), format!("#!/bin/sh\necho '{}'", generated_mig_profiles()))?;
        fs::set_permissions(at("nvidia-mig-parted"), fs::Permissions::from_mode(0o755))?;
        fs::write(at("real-clients.yaml"), "version: v1")?;
        fs::write(at("mounted.yaml"), generated_mig_profiles().to_string())?;
        let mut node = Self { profiles, scene, directory, agent: None };
        node.restart_pod()?;
        node.wait_for_runs(1, "success")?;
        Ok(node)
    }

    fn restart_pod(&mut self) -> Result<()> {
        if let Some(mut agent) = self.agent.take() {
            Command::new("sh").args(["-c", &format!("kill {}", agent.id())]).status()?;
            assert!(agent.wait()?.success());
        }
        let pod = &self.scene.api.list("/api/v1/pods?labelSelector=app%3Dnvidia-mig-manager")?[0]["metadata"];
        let directory = self.directory.path();
        let mut agent = Command::new(program());
        agent.args(["mig", "agent", "--directory"]).arg(directory).env_clear();
        agent
            .env("PATH", format!("{}:/usr/bin:/bin", directory.display()))
            .env("RUNS", directory)
            .env("HOME", directory);
        agent.env("KUBECONFIG", self.scene.kubeconfig_of("nvidia-mig-manager")?);
        agent.env("GPU_CLIENTS_FILE", directory.join("real-clients.yaml"));
        match self.profiles {
            Profiles::Merged => agent.env("MIG_CUSTOM_CONFIG_MAP", CUSTOM),
            Profiles::Mounted => agent.env("CONFIG_FILE", directory.join("mounted.yaml")),
        };
        agent.env("NODE_NAME", "gpu-0").env("POD_NAMESPACE", lab::NAMESPACE);
        agent.env("POD_NAME", pod["name"].as_str().unwrap()).env("POD_UID", pod["uid"].as_str().unwrap());
        self.agent = Some(self.scene.spawn("agent", &mut agent)?);
        Ok(())
    }

    fn define(&self, profiles: &[(&str, Value)]) -> Result<()> {
        let entry = |devices| json!([{"devices": "all", "mig-enabled": true, "mig-devices": devices}]);
        let profiles: Value = profiles.iter().map(|(name, devices)| (*name, entry(devices))).collect();
        let file = json!({"version": "v1", "mig-configs": profiles}).to_string();
        self.scene.api.patch(&format!("{CONFIG_MAPS}/{CUSTOM}"), &json!({"data": {"config.yaml": file}})).map(drop)
    }

    fn choose(&self, name: &str) -> Result<()> {
        self.scene.api.patch(NODE, &json!({"metadata": {"labels": {"nvidia.com/mig.config": name}}})).map(drop)
    }

    /// Waits until the manager has applied `count` profiles in all and is in this state. Returns the last one's
    /// devices.
    fn wait_for_runs(&self, count: usize, state: &str) -> Result<Value> {
        let runs = || fs::read_to_string(self.directory.path().join("applied")).unwrap_or_default();
        let waited = wait_for(&format!("{count} runs and the state {state}"), || {
            Ok(runs().lines().count() == count
                && self.scene.api.get(NODE)?["metadata"]["labels"]["nvidia.com/mig.config.state"] == state)
        });
        waited.or_else(|error| lab::bail!("{error}\n{}\n{}", runs(), self.scene.last_log_lines("agent")))?;
        let runs = runs();
        let (name, file) = runs.lines().last().and_then(|run| run.split_once(' ')).unwrap();
        Ok(serde_json::from_str::<Value>(file)?["mig-configs"][name][0]["mig-devices"].take())
    }

    fn wait_until_it_shows(&self, origin: &str) -> Result<()> {
        wait_for(origin, || {
            Ok(self.scene.api.get(&format!("{CONFIG_MAPS}/gpu-0-mig-config"))?["data"]["origins.yaml"]
                .to_string()
                .contains(origin))
        })
    }

    fn flag(&self, name: &str, set: bool) -> Result<()> {
        let path = self.directory.path().join(name);
        Ok(if set { fs::write(path, "") } else { fs::remove_file(path) }?)
    }
}

#[test]
fn a_node_takes_generated_and_custom_profiles_in_whichever_order_they_are_written_and_chosen() -> Result<()> {
    let node = MigNode::start()?;
    for (index, (name, kinds)) in
        [("all-1g.10gb", 1), ("all-balanced", 3), ("x100-80gb-20-20-40", 2)].into_iter().enumerate()
    {
        node.choose(name)?;
        assert_eq!(node.wait_for_runs(2 + index, "success")?.as_object().unwrap().len(), kinds);
    }
    node.wait_until_it_shows(r"all-disabled: generated\nx100-80gb-20-20-40: custom")?;

    let mut runs = 4;
    for count in 1..=5 {
        let name = ["all-balanced", "other"][count % 2];
        node.define(&[(name, json!({"1g.10gb": count})), ("bad", json!({"3g.40gb": 3}))])?;
        node.choose(name)?;
        runs += 1;
        assert_eq!(node.wait_for_runs(runs, "success")?, json!({"1g.10gb": count}));
    }
    let events = node.scene.kubectl("get events -n default --field-selector=involvedObject.name=gpu-0")?;
    assert!(events.contains("all-balanced replaces the generated one") && events.contains("which holds 2"), "{events}");
    assert!(node.scene.last_log_lines("agent").contains("all-balanced replaces the generated one"));

    node.choose("late")?;
    node.wait_for_runs(runs, "failed")?;
    node.scene.wait_until_it_says(&["late names no profile"])?;
    node.define(&[("late", json!({"2g.20gb": 3}))])?;
    assert_eq!(node.wait_for_runs(runs + 1, "success")?, json!({"2g.20gb": 3}));
    node.scene.wait_until_ready()
}

#[test]
fn an_edit_reaches_the_gpus_only_with_a_new_label_or_after_a_failure() -> Result<()> {
    let mut node = MigNode::start()?;
    let (first, second, third) = (json!({"1g.10gb": 1}), json!({"1g.10gb": 2}), json!({"1g.10gb": 3}));
    node.flag("hold", true)?;
    node.define(&[("mine", first.clone())])?;
    node.choose("mine")?;
    node.wait_for_runs(1, "pending")?;
    node.define(&[("mine", second.clone())])?;
    node.wait_until_it_shows("mine: as it was applied")?;
    node.flag("hold", false)?;
    assert_eq!(node.wait_for_runs(2, "success")?, first);
    node.restart_pod()?;
    assert_eq!(node.wait_for_runs(3, "success")?, first);

    node.choose("all-disabled")?;
    node.wait_for_runs(4, "success")?;
    node.flag("fail", true)?;
    node.choose("mine")?;
    assert_eq!(node.wait_for_runs(5, "failed")?, second);
    node.flag("fail", false)?;
    node.define(&[("mine", third.clone())])?;
    assert_eq!(node.wait_for_runs(6, "success")?, third);
    Ok(())
}

#[test]
fn a_label_or_an_edit_waits_for_the_nodes_jobs_and_a_label_that_is_taken_back_changes_nothing() -> Result<()> {
    let mut node = MigNode::with(Profiles::Mounted)?;
    let says = |profile| ["RunningJob", "default/train-gpu-0", profile];
    node.scene.start_jobs(&["gpu-0"])?;
    node.choose("all-balanced")?;
    node.scene.wait_until_it_says(&says("all-balanced"))?;
    node.choose("all-disabled")?;
    assert_eq!(node.wait_for_runs(2, "success")?, Value::Null);

    node.choose("all-1g.10gb")?;
    node.scene.wait_until_it_says(&says("all-1g.10gb"))?;
    node.scene.kubectl("delete pods -n default --all")?;
    assert_eq!(node.wait_for_runs(3, "success")?, json!({"1g.10gb": 7}));

    node.scene.start_jobs(&["gpu-0"])?;
    node.restart_pod()?;
    node.wait_for_runs(4, "success")?;
    let file = node.directory.path().join("mounted.yaml");
    fs::write(&file, fs::read_to_string(&file)?.replace(r#""1g.10gb":7"#, r#""1g.10gb":6"#))?;
    node.restart_pod()?;
    node.scene.wait_until_it_says(&says("all-1g.10gb"))?;
    node.scene.kubectl("annotate node gpu-0 gpu-operator/ignore-jobs=true")?;
    assert_eq!(node.wait_for_runs(5, "success")?, json!({"1g.10gb": 6}));
    Ok(())
}

//! The test runner: tests the GPUs that the exporter finds unhealthy, and those of a node that was repaired.

use k8s_openapi::api::core::v1 as core;
use serde_json::{Value, json};

use super::stack::{HEALTH_DIR, HOST_SYS, Stack, account, devices, host};
use crate::api::amd::{ImageSource, TEST_LOGS};
use crate::model::{Key, Kind};
use crate::operands::container::Container;
use crate::operands::image::Image;
use crate::operands::maintenance::Runner;
use crate::operands::node_test::Program;
use crate::operands::pod::Pod;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Manifest, Operand, absolute, reboot};

const IMAGE: &str = "docker.io/rocm/test-runner:v1.5.1";
const CONFIG_DIR: &str = "/etc/test-runner/";
/// The pod's own annotation, which it mounts as its configuration.
const CONFIG: &str = "gpu-operator/test";

fn runner(name: &str, image: &Image, logs: &str, trigger: &str) -> Container {
    Container::new(name, image)
        .privileged()
        .env_field("POD_NAME", "metadata.name")
        .namespace_env("POD_NAMESPACE")
        .env_field("POD_UID", "metadata.uid")
        .node_name_env()
        .env("LOG_MOUNT_DIR", logs)
        .env("TEST_TRIGGER", trigger)
        .mounts(devices())
}

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.spec.test_runner;
    let (logs, config) = (&settings.logs_location, &settings.config.name);
    let on_host = absolute("spec.testRunner.logsLocation.hostPath", &logs.host_path, TEST_LOGS)?;
    let in_pod = absolute("spec.testRunner.logsLocation.mountPath", &logs.mount_path, TEST_LOGS)?;
    let secrets = logs.logs_export_secrets.iter().enumerate().map(|(index, secret)| {
        let volume = Volume::of(&format!("export-{index}"), Key::new(Kind::Secret, &secret.name));
        volume.at(&format!("/etc/logs-export-secrets/{}", secret.name))
    });

    let image = stack.image("spec.testRunner.image", &settings.source, IMAGE)?;
    let runner = runner("test-runner-container", &image, in_pod, "AUTO_UNHEALTHY_GPU_WATCH")
        .mounts([Volume::host_dir("logs", on_host).at(in_pod), host("health", &format!("{HEALTH_DIR}/"))])
        .mounts((!config.is_empty()).then(|| Volume::config_map("config", config).at(CONFIG_DIR)))
        .mounts(secrets);
    let pod = stack.watcher("test-runner", "test-runner")?.tolerating(settings.tolerations.clone()).container(runner);
    stack.operand(pod, "spec.testRunner", &settings.placement)
}

pub fn tester_image(stack: &Stack) -> Result<Image, Invalid> {
    let (image, secret) =
        (&stack.spec.remediation_workflow.tester_image, &stack.spec.test_runner.source.image_registry_secret);
    let source = ImageSource { image: image.clone(), image_registry_secret: secret.clone(), ..Default::default() };
    stack.image("spec.remediationWorkflow.testerImage", &source, IMAGE)
}

/// Gives nothing for a test that is not for AMD's GPUs. `run` tells the pod from the node's earlier test pods.
pub fn test(stack: &Stack, node: &str, run: &str, program: &Program) -> Option<Result<Manifest, Invalid>> {
    let runner = Runner { account: &account("utils-container"), registry: &stack.spec.registry };
    match program {
        Program::Diagnostics(_) => None,
        Program::Container(spec) => Some(runner.test(spec, node, run).and_then(Pod::once)),
        Program::Amd(case) => Some(run_case(stack, node, run, case)),
    }
}

fn run_case(stack: &Stack, node: &str, run: &str, case: &Value) -> Result<Manifest, Invalid> {
    let trigger = json!({node: {"TestParameters": {"MANUAL": {"TestCases": [case]}}}});
    let config = json!({"TestConfig": {"GPU_HEALTH_CHECK": {"TestLocationTrigger": trigger}}});
    let field =
        core::ObjectFieldSelector { field_path: format!("metadata.annotations['{CONFIG}']"), api_version: None };
    let file = core::DownwardAPIVolumeFile { path: "config.json".into(), field_ref: Some(field), ..Default::default() };
    let downward_api = Some(core::DownwardAPIVolumeSource { items: Some(vec![file]), default_mode: None });
    let volume = Volume::custom(core::Volume { name: "config".into(), downward_api, ..Default::default() });
    let container = runner("test", &tester_image(stack)?, TEST_LOGS, "MANUAL")
        .mounts([Volume::host_dir("logs", TEST_LOGS).at(TEST_LOGS), volume.at(CONFIG_DIR)]);
    reboot::single_try(stack.name, "test", &account("test-runner"), node, run, container)
        .annotation(CONFIG, &config.to_string())
        .init(stack.init(stack.driver_wait(), host("sys", "/sys").volume.at(HOST_SYS))?)
        .once()
}

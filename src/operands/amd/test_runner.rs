//! The test runner: tests the GPUs that the exporter finds unhealthy.

use super::stack::{HEALTH_DIR, Stack, devices, host};
use crate::api::amd::TEST_LOGS;
use crate::model::{Key, Kind};
use crate::operands::container::Container;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Operand, absolute};

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.spec.test_runner;
    let (logs, config) = (&settings.logs_location, &settings.config.name);
    let on_host = absolute("spec.testRunner.logsLocation.hostPath", &logs.host_path, TEST_LOGS)?;
    let in_pod = absolute("spec.testRunner.logsLocation.mountPath", &logs.mount_path, TEST_LOGS)?;
    let secrets = logs.logs_export_secrets.iter().enumerate().map(|(index, secret)| {
        let volume = Volume::of(&format!("export-{index}"), Key::new(Kind::Secret, &secret.name));
        volume.at(&format!("/etc/logs-export-secrets/{}", secret.name))
    });

    let image = stack.image("spec.testRunner.image", &settings.source, "docker.io/rocm/test-runner:v1.5.1")?;
    let runner = Container::new("test-runner-container", &image)
        .privileged()
        .env_field("POD_NAME", "metadata.name")
        .namespace_env("POD_NAMESPACE")
        .env_field("POD_UID", "metadata.uid")
        .node_name_env()
        .env("LOG_MOUNT_DIR", in_pod)
        .env("TEST_TRIGGER", "AUTO_UNHEALTHY_GPU_WATCH")
        .mounts(devices())
        .mounts([Volume::host_dir("logs", on_host).at(in_pod), host("health", &format!("{HEALTH_DIR}/"))])
        .mounts((!config.is_empty()).then(|| Volume::config_map("config", config).at("/etc/test-runner/")))
        .mounts(secrets);
    let pod = stack.watcher("test-runner", "test-runner")?.tolerating(settings.tolerations.clone()).container(runner);
    stack.operand(pod, "spec.testRunner", &settings.placement)
}

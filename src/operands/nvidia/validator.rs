//! The validator: proves driver, toolkit, CUDA and plugin in turn, and leaves a file for each that others wait for.

use super::Stack;
use super::stack::{DEFAULT_DRIVER_DIR, validations};
use crate::api::MigStrategy;
use crate::model::keys::deploy;
use crate::operands::container::Container;
use crate::operands::objects::{ALL, Account, READ, READ_NODES};
use crate::operands::pod::Pod;
use crate::operands::volume::{Volume, join};
use crate::operands::{Invalid, Operand};

/// The name of the DaemonSet, the service account and the main container.
pub const NAME: &str = "nvidia-operator-validator";
/// The seconds between a waiting check's tries, which are five by default.
pub const POLL_VARIABLE: &str = "SLEEP_INTERVAL_SECONDS";

pub(super) fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let policy = stack.policy;
    let settings = &policy.validator;

    let toolkit = check(stack, "toolkit")?.env("NVIDIA_VISIBLE_DEVICES", "all").user_env(&settings.toolkit.env);
    let plugin = workload_check(stack, "plugin")?
        .env("WITH_WORKLOAD", "false")
        .env("MIG_STRATEGY", policy.mig.strategy.map_or("", MigStrategy::name))
        .user_env(&settings.plugin.env);
    let idle = stack
        .validator_container(NAME)?
        .script("sh", include_str!("validator_idle.sh"))
        .pre_stop("sh", include_str!("validator_stop.sh"))
        .mount(validations().bidirectional())
        .customise(&settings.workload);

    let awaits_toolkit = policy.cdi.enabled && policy.toolkit.component.on_unless_disabled();
    let driver = driver_check(stack, &Volume::host("driver-install-dir", stack.driver_dir()?))?
        .when(awaits_toolkit, |driver| driver.script("sh", include_str!("validate_driver.sh")));

    let pod = Pod::new(NAME, NAME)
        .selected_by("app.kubernetes.io/part-of", "gpu-operator")
        .on_nodes(deploy::VALIDATOR)
        .host_network(settings.workload.host_network)
        .init(driver)
        .init(toolkit)
        .init(workload_check(stack, "cuda")?.user_env(&settings.cuda.env))
        .when(policy.device_plugin.component.on_unless_disabled(), |pod| pod.init(plugin))
        .container(idle);
    // The validator's test pods copy the DaemonSet's owner references, which needs rights to the owners' finalizers.
    let account = Account::new(NAME, stack.namespace())
        .in_cluster(&[
            READ_NODES,
            ("nvidia.com", "clusterpolicies/finalizers", ALL),
            ("nvidia.com", "nvidiadrivers/finalizers", ALL),
        ])
        .in_namespace(&[("apps", "daemonsets", READ), ("", "pods", ALL)]);
    Ok(stack.operand(stack.with_gpus(pod, "toolkit-validation")?, "spec.validator", &settings.pod)?.account(account))
}

pub(super) fn check(stack: &Stack, component: &str) -> Result<Container, Invalid> {
    Ok(stack
        .validator_container(&format!("{component}-validation"))?
        .command(&["sh", "-c"])
        .args(&["nvidia-validator"])
        .env("COMPONENT", component)
        .env("WITH_WAIT", "false")
        .mount(validations().bidirectional()))
}

/// Waits for a driver. The toolkit's pod starts with this check too.
pub(super) fn driver_check(stack: &Stack, install_dir: &Volume) -> Result<Container, Invalid> {
    let path = stack.driver_dir()?;
    let moved = path != DEFAULT_DRIVER_DIR;
    Ok(check(stack, "driver")?
        .shared_selinux_level()
        .env("WITH_WAIT", "true")
        .env(POLL_VARIABLE, "1")
        .namespace_env("OPERATOR_NAMESPACE")
        .env_if(moved, "DRIVER_INSTALL_DIR", path)
        .env_if(moved, "DRIVER_INSTALL_DIR_CTR_PATH", path)
        .mount(stack.host_root()?.read_only())
        .mount(install_dir.at(path).following_host())
        .mount(Volume::host("host-dev-char", &join(stack.root_fs()?, "dev/char")).at("/host-dev-char"))
        .user_env(&stack.policy.validator.driver.env))
}

/// A check that can start a pod of its own.
fn workload_check(stack: &Stack, component: &str) -> Result<Container, Invalid> {
    let image = stack.validator_image()?;
    let class = stack.runtime_class()?;
    Ok(check(stack, component)?
        .node_name_env()
        .namespace_env("OPERATOR_NAMESPACE")
        .env("VALIDATOR_IMAGE", &image.reference)
        .env("VALIDATOR_IMAGE_PULL_POLICY", &stack.policy.validator.workload.program.image.image_pull_policy)
        .env_if(!image.pull_secrets.is_empty(), "VALIDATOR_IMAGE_PULL_SECRETS", &image.pull_secrets.join(","))
        .env_if(class.is_some(), "VALIDATOR_RUNTIME_CLASS", class.unwrap_or_default()))
}

//! The DRA driver's kubelet plugin: publishes a node's devices, and prepares those of each claim.

use k8s_openapi::api::core::v1::{GRPCAction, Probe};

use super::{
    DOMAINS, GROUP, READ_CLAIMS, access, checker, container, customise, described, on_any_of, settings, shared,
    with_image_name,
};
use crate::api::{Amounts, KubeletPlugin, Resources};
use crate::model::keys::{self, deploy};
use crate::model::quantity;
use crate::operands::container::Container;
use crate::operands::nvidia::Stack;
use crate::operands::nvidia::device_plugin::harmless_codes;
use crate::operands::nvidia::stack::validations;
use crate::operands::objects::{ALL, Account, READ};
use crate::operands::pod::Pod;
use crate::operands::volume::{Mount, Volume, join};
use crate::operands::{Invalid, Operand};

pub const NAME: &str = "nvidia-dra-driver-kubelet-plugin";
pub const ACCOUNT: &str = "nvidia-dra-driver-kubeletplugin";
/// The one role in the namespace that the plugin has whatever the settings.
pub const VALIDATION_ROLE: &str = "nvidia-dra-driver-kubeletplugin-driver-validation";

pub(super) fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let driver = settings(stack)?;
    let (for_gpus, for_domains) = (&driver.gpus.kubelet_plugin, &driver.compute_domains.kubelet_plugin);
    let harmless = harmless_codes(stack)?;
    let gpus = with_image_name(plugin(stack, "gpus", "gpu", 8080)?)
        .env("HOST_ROOT", "/host")
        .env_if(
            driver.has_feature("NVMLDeviceHealthCheck") && !harmless.is_empty(),
            "ADDITIONAL_XIDS_TO_IGNORE",
            &harmless,
        )
        .when(driver.has_feature("PassthroughSupport"), |container| container.mounts(passthrough_mounts()));
    let domains = plugin(stack, "compute-domains", "compute-domain", 8081)?.env("GPU_CLIQUE_LABEL_ENABLED", "true");
    let used = [Some(for_gpus), driver.has_compute_domains().then_some(for_domains)];
    let pod = described(Pod::new(NAME, ACCOUNT), "nvidia-dra-driver", NAME)
        .on_nodes(deploy::DRA_DRIVER)
        .tolerating(stack.own_tolerations())
        .init(
            driver_check(stack)?.resources(&largest(used.into_iter().flatten().map(|used| &used.container.resources))),
        )
        .container(probed(gpus, for_gpus, 51516, 30))
        .when(driver.has_compute_domains(), |pod| pod.container(probed(domains, for_domains, 51515, 10)));
    let tegra = ("feature.node.kubernetes.io/cpu-model.vendor_id", "NVIDIA");
    let pod = on_any_of(pod, &[(keys::NFD_GPU, "true"), tegra, (keys::GPU_PRESENT, "true")]);

    let mut account = Account::new(ACCOUNT, stack.namespace())
        .in_namespace_as(VALIDATION_ROLE, &[("apps", "daemonsets", &["list"])])
        .in_cluster(&[
            ("", "nodes", &["get", "list", "patch", "update", "watch"]),
            ("", "pods", READ),
            READ_CLAIMS,
            (GROUP, "resourceslices", &["create", "delete", "get", "list", "update", "watch"]),
            (DOMAINS, "computedomains", READ),
        ]);
    if driver.has_compute_domains() {
        account = account.in_namespace(&[(DOMAINS, "computedomaincliques", &["get"])]);
    }
    if driver.has_feature("MPSSupport") {
        account = account.in_namespace_as(&format!("{ACCOUNT}-mps"), &[("apps", "deployments", ALL)]);
    }
    // Running containers do not notice a restart of the plugin.
    let operand = Operand::new(pod.build(&shared(stack, "100%", true))?);
    Ok(operand.account(account).with(access::slice_policy(stack.namespace(), ACCOUNT)))
}

fn driver_mounts(stack: &Stack) -> Result<[Mount; 2], Invalid> {
    Ok([stack.host_root()?.read_only(), stack.driver_root()?])
}

fn driver_check(stack: &Stack) -> Result<Container, Invalid> {
    Ok(checker(stack, "driver-validation")?
        .command(&["nvidia-validator"])
        .privileged()
        .run_as_root()
        .env("COMPONENT", "driver")
        .env("WITH_WAIT", "true")
        .env("DRIVER_VALIDATION_SKIP_GPU_INIT", "true")
        .env("DISABLE_DEV_CHAR_SYMLINK_CREATION", "true")
        .namespace_env("OPERATOR_NAMESPACE")
        .env("HOST_ROOT", "/")
        .env("DRIVER_INSTALL_DIR", stack.driver_dir()?)
        .env("DRIVER_INSTALL_DIR_CTR_PATH", "/driver-root")
        .mounts(driver_mounts(stack)?)
        .mount(validations()))
}

fn script(program: &str) -> String {
    format!("{}exec {program}-kubelet-plugin -v \"$LOG_VERBOSITY\"", include_str!("plugin.sh"))
}

fn plugin(stack: &Stack, name: &str, program: &str, metrics_port: u16) -> Result<Container, Invalid> {
    let (registry, plugins) = (join(stack.kubelet_dir()?, "plugins_registry"), join(stack.kubelet_dir()?, "plugins"));
    Ok(container(stack, name, metrics_port)?
        .script("bash", &script(program))
        .privileged()
        .node_name_env()
        .env("MASK_NVIDIA_DRIVER_PARAMS", "")
        .env("CDI_ROOT", "/var/run/cdi")
        .env("NVIDIA_MIG_CONFIG_DEVICES", "all")
        .env("KUBELET_REGISTRAR_DIRECTORY_PATH", &registry)
        .env("KUBELET_PLUGINS_DIRECTORY_PATH", &plugins)
        .mount(Volume::host("plugins-registry", &registry).at(&registry))
        .mount(Volume::host("plugins", &plugins).at(&plugins).bidirectional())
        .mounts([Volume::host("cdi", "/var/run/cdi").at("/var/run/cdi"), validations().read_only()])
        .mounts(driver_mounts(stack)?))
}

fn passthrough_mounts() -> [Mount; 3] {
    let [modules, sys, proc] = [("lib-modules", "/lib/modules/"), ("sysfs", "/sys/"), ("procfs", "/proc/")]
        .map(|(name, path)| Volume::host_typed(name, path, "Directory").at(path));
    [modules.following_host().read_only(), sys.bidirectional(), proc.bidirectional()]
}

fn probed(container: Container, own: &KubeletPlugin, usual_port: i32, period: i32) -> Container {
    let is_on = own.healthcheck.enabled != Some(false);
    let port = if is_on { own.healthcheck.port.unwrap_or(usual_port) } else { -1 };
    let probe = |period, failures| Probe {
        grpc: Some(GRPCAction { port, service: Some("liveness".into()) }),
        period_seconds: Some(period),
        timeout_seconds: Some(10),
        failure_threshold: Some(failures),
        ..Default::default()
    };
    let container = container.env("HEALTHCHECK_PORT", &port.to_string());
    customise(
        container.when(is_on, |container| container.startup(probe(1, 600)).liveness(probe(period, 3))),
        &own.container,
    )
}

/// The init container's resources: enough to pass a quota, and never more than the pod needs anyway.
fn largest<'a>(all: impl Iterator<Item = &'a Resources>) -> Resources {
    let mut most = Resources::default();
    let raise = |amounts: &mut Amounts, others: &Amounts| {
        for (name, other) in others {
            if amounts.get(name).is_none_or(|amount| quantity::milli(&amount.0) < quantity::milli(&other.0)) {
                amounts.insert(name.clone(), other.clone());
            }
        }
    };
    for resources in all {
        raise(&mut most.requests, &resources.requests);
        raise(&mut most.limits, &resources.limits);
    }
    let mut limited = most.requests.clone();
    limited.retain(|name, _| most.limits.contains_key(name));
    raise(&mut most.limits, &limited);
    most
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::operands::script::code;
    use crate::operands::script_tree::Tree;

    #[test]
    fn the_plugin_starts_with_the_drivers_facts_and_masks_the_parameters_only_if_asked() {
        let (tree, script) = (Tree::new(), code(&script("gpu")).replace("/root/", ""));
        tree.write("run/nvidia/validations/driver-ready", "NVIDIA_DRIVER_ROOT=/opt\n");
        tree.write("proc/driver/nvidia/params", "ModifyDeviceFiles: 1\nOther: 1\n");
        tree.program("gpu-kubelet-plugin", "echo \"$NVIDIA_DRIVER_ROOT $*\"");
        let run = |mask| {
            let mut command = tree.command("mount() { cat \"$2\"; }", &script);
            String::from_utf8(
                command.env("LOG_VERBOSITY", "4").env("MASK_NVIDIA_DRIVER_PARAMS", mask).output().unwrap().stdout,
            )
            .unwrap()
        };
        assert_eq!([run(""), run("true")], ["/opt -v 4\n", "ModifyDeviceFiles: 0\nOther: 1\n/opt -v 4\n"]);
    }
}

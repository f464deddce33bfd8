//! The device plugin: offers a node's GPUs to the scheduler.

use super::stack::{HEALTH_DIR, Stack, host};
use crate::api::amd::{DriverType, ImageSource, PLUGIN_SOCKETS, Placement};
use crate::operands::container::Container;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Operand, absolute};

const NAMING: &str = "resource_naming_strategy";
pub const REPOSITORY: &str = "rocm/k8s-device-plugin";

/// The numbered tag is the one in AMD's own chart for the plugin. No numbered tag is known for OpenShift, nor one that
/// takes `driver_type`.
pub fn default_tag(stack: &Stack, needs_driver_type: bool) -> &'static str {
    let passes_through = stack.spec.driver.driver_type != DriverType::Container;
    match (stack.is_openshift, passes_through || needs_driver_type) {
        (true, _) => "rhubi-latest",
        (false, true) => "latest",
        (false, false) => "1.31.0.9",
    }
}

/// The node labeller uses the plugin's placement too.
pub fn placement(stack: &Stack) -> Placement {
    Placement { selector: None, upgrade_policy: stack.spec.device_plugin.upgrade_policy.clone() }
}

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.spec.device_plugin;
    let source = ImageSource {
        image: settings.device_plugin_image.clone(),
        image_pull_policy: settings.device_plugin_image_pull_policy,
        image_registry_secret: settings.image_registry_secret.clone(),
    };
    let default =
        format!("{REPOSITORY}:{}", default_tag(stack, settings.device_plugin_arguments.contains_key("driver_type")));
    let sockets = absolute("spec.devicePlugin.kubeletSocketPath", &settings.kubelet_socket_path, PLUGIN_SOCKETS)?;
    let flags = ["logtostderr=true", "stderrthreshold=INFO", "v=5", "pulse=30"].map(String::from);

    let plugin =
        Container::new("device-plugin", &stack.image("spec.devicePlugin.devicePluginImage", &source, &default)?)
            .privileged()
            .working_dir("/root")
            .through_shell(
                "./k8s-device-plugin",
                flags.into_iter().chain(arguments(stack)?).map(|flag| format!("-{flag}")),
            )
            .env_field("DS_NODE_NAME", "spec.nodeName")
            .mount(host("kubelet-device-plugins", sockets).volume.at(PLUGIN_SOCKETS))
            .mounts([host("sys", "/sys"), Volume::host_dir("health", HEALTH_DIR).at(HEALTH_DIR)]);
    let pod = stack
        .pod("device-plugin", "kmm-device-plugin")
        .spec(|spec| spec.host_network = settings.host_network.then_some(true))
        .tolerating(settings.device_plugin_tolerations.clone())
        .init(stack.init(stack.driver_wait(), host("sys", "/sys"))?)
        .container(plugin);
    stack.operand(pod, "spec.devicePlugin", &placement(stack))
}

fn arguments(stack: &Stack) -> Result<Vec<String>, Invalid> {
    let mut arguments = stack.spec.device_plugin.device_plugin_arguments.clone();
    if stack.spec.driver.driver_type != DriverType::Container {
        arguments.entry(NAMING.into()).or_insert_with(|| "mixed".into());
    }
    let checked = |(name, value): (&String, &String)| {
        let refuse = |problem: String| Invalid::new(format!("spec.devicePlugin.devicePluginArguments.{name}"), problem);
        let choices: &[&str] = match name.as_str() {
            NAMING => &["single", "mixed"],
            "driver_type" => &DriverType::ALL.map(DriverType::name),
            _ => return Err(refuse(format!("the plugin takes only {NAMING} and driver_type"))),
        };
        let is_valid = choices.contains(&value.as_str());
        is_valid
            .then(|| format!("{name}={value}"))
            .ok_or_else(|| refuse(format!("it must be one of {}", choices.join(", "))))
    };
    arguments.iter().map(checked).collect()
}

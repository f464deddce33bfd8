//! The device plugins that offer GPUs to KubeVirt and to Kata Containers.

use crate::api::Component;
use crate::model::keys::deploy;
use crate::operands::container::Container;
use crate::operands::image::Published;
use crate::operands::nvidia::stack::{plugin_sockets, validations};
use crate::operands::nvidia::{Stack, images};
use crate::operands::objects::Account;
use crate::operands::pod::Pod;
use crate::operands::volume::Volume;
use crate::operands::{Invalid, Operand};

struct Plugin<'a> {
    name: &'static str,
    block: &'static str,
    image: Published,
    settings: &'a Component,
}

pub fn for_kubevirt(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.policy.sandbox_device_plugin;
    let plugin = Plugin {
        name: "nvidia-sandbox-device-plugin",
        block: "spec.sandboxDevicePlugin",
        image: images::KUBEVIRT_PLUGIN,
        settings,
    };
    let container = plugin.container(stack)?.mount(Volume::host("vfio", "/dev/vfio").at("/dev/vfio"));
    let vgpus = gate(stack, "vgpu-devices-validation", include_str!("await_vgpus.sh"))?;
    plugin.finish(stack, plugin.pod(stack)?.on_nodes(deploy::SANDBOX_DEVICE_PLUGIN).init(vgpus), container)
}

pub fn for_kata(stack: &Stack) -> Result<Operand, Invalid> {
    let settings = &stack.policy.kata_sandbox_device_plugin;
    let plugin = Plugin {
        name: "nvidia-kata-sandbox-device-plugin",
        block: "spec.kataSandboxDevicePlugin",
        image: images::KATA_PLUGIN,
        settings,
    };
    let container = plugin.container(stack)?.env_field("POD_SERVICE_ACCOUNT", "spec.serviceAccountName");
    plugin.finish(stack, plugin.pod(stack)?.on_nodes(deploy::KATA_DEVICE_PLUGIN), container)
}

fn gate(stack: &Stack, name: &str, script: &str) -> Result<Container, Invalid> {
    let container = stack.validator_container(name)?.script("sh", script).env("NVIDIA_VISIBLE_DEVICES", "void");
    Ok(container.mount(validations().following_host()))
}

impl Plugin<'_> {
    fn pod(&self, stack: &Stack) -> Result<Pod, Invalid> {
        let pod =
            Pod::new(&format!("{}-daemonset", self.name), self.name).host_network(self.settings.workload.host_network);
        Ok(pod.init(gate(stack, "vfio-pci-validation", include_str!("await_vfio.sh"))?))
    }

    fn container(&self, stack: &Stack) -> Result<Container, Invalid> {
        let image = stack.image(&self.image, &self.settings.workload.program.image, self.block)?;
        Ok(Container::new(&format!("{}-ctr", self.name), &image)
            .privileged()
            .node_name_env()
            .namespace_env("POD_NAMESPACE")
            .mount(plugin_sockets())
            .mount(Volume::host_dir("cdi-root", "/var/run/cdi").at("/var/run/cdi")))
    }

    fn finish(&self, stack: &Stack, pod: Pod, container: Container) -> Result<Operand, Invalid> {
        // The plugin starts a pod of its own, which labels the node through NFD.
        let account = Account::new(self.name, stack.namespace())
            .in_cluster(&[("", "nodes", &["get"]), ("", "pods", &["get"])])
            .in_namespace(&[
                ("", "pods", &["create", "delete", "get", "list", "watch"]),
                ("nfd.k8s-sigs.io", "nodefeatures", &["create", "get", "list", "update", "watch"]),
            ]);
        let pod = pod.container(container.customise(&self.settings.workload));
        Ok(stack.operand(pod, self.block, &self.settings.pod)?.account(account))
    }
}

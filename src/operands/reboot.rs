//! The pod that reboots a node, and what it shares with other tasks.

use super::container::Container;
use super::pod::{Pod, toleration};
use super::{Invalid, Manifest, script};
use crate::hash::fingerprint;
use crate::model::keys;

/// A pod that does one thing on one node. Its name stands for the node, its boot and the task, so that no result is
/// taken for another's.
pub(super) fn worker(prefix: &str, account: &str, node: &str, boot: &str, container: Container) -> Pod {
    Pod::bare(&format!("{prefix}-{}", fingerprint(&format!("{node}/{boot}"))), account)
        .tolerating([toleration("", None, "")])
        .spec(|spec| (spec.node_name, spec.restart_policy) = (Some(node.into()), Some("OnFailure".into())))
        .container(container.privileged().run_as_root())
}

/// A pod for a task on one node that is never restarted, since a failure is its verdict. `run` tells it from the node's
/// earlier pods for that task.
pub(super) fn single_try(prefix: &str, task: &str, account: &str, node: &str, run: &str, container: Container) -> Pod {
    let pod = worker(&format!("{prefix}-{task}"), account, node, run, container);
    pod.label(keys::TASK, task).spec(|spec| spec.restart_policy = Some("Never".into()))
}

/// Why the pod below could not reboot a node, or its reboot could not be seen.
pub fn obstacle(os_image: &str, boot: &str) -> Option<&'static str> {
    if ["Talos", "Bottlerocket"].iter().any(|system| os_image.contains(system)) {
        return Some("its operating system has no shell");
    }
    boot.is_empty().then_some("it reports no boot ID")
}

/// The pod that reboots a node. The argument `nsenter` is the command line that starts `nsenter` in the container.
pub(super) fn pod(
    prefix: &str,
    account: &str,
    node: &str,
    boot: &str,
    container: Container,
    nsenter: &[&str],
) -> Result<Manifest, Invalid> {
    let code = script::code(include_str!("reboot.sh"));
    let container =
        container.command(&[nsenter, &["--all", "--target=1", "--", "sh", "-c", &code]].concat()).env("BOOT_ID", boot);
    let pod = worker(&format!("{prefix}-reboot"), account, node, boot, container);
    pod.label(keys::TASK, "reboot").host_pid(true).host_network(true).once()
}

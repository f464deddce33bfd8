//! The node status exporter: each node's validation results as metrics.

use super::stack::run_nvidia;
use super::{Stack, images};
use crate::api::ServiceMonitor;
use crate::model::keys::deploy;
use crate::operands::container::Container;
use crate::operands::objects::{Account, Endpoint, READ, READ_NODES};
use crate::operands::pod::Pod;
use crate::operands::{Invalid, Operand};

const NAME: &str = "nvidia-node-status-exporter";
const METRICS: Endpoint = Endpoint { service: NAME, port_name: "node-status", port: 8000 };

pub fn build(stack: &Stack) -> Result<Operand, Invalid> {
    let workload = &stack.policy.node_status_exporter.workload;
    let image = stack.image(&images::VALIDATOR, &workload.program.image, "spec.nodeStatusExporter")?;
    let exporter = Container::new(NAME, &image)
        .command(&["nvidia-validator"])
        .privileged()
        .run_as_root()
        .port(METRICS.port_name, METRICS.port)
        .env("COMPONENT", "metrics")
        .env("METRICS_PORT", &METRICS.port.to_string())
        .env("NVIDIA_VISIBLE_DEVICES", "void")
        .node_name_env()
        .namespace_env("OPERATOR_NAMESPACE")
        .mounts([run_nvidia().following_host(), stack.host_root()?.read_only()])
        .customise(workload);
    let pod = Pod::new(NAME, NAME)
        .on_nodes(deploy::NODE_STATUS_EXPORTER)
        .host_network(workload.host_network)
        .container(exporter);
    let account = Account::new(NAME, stack.namespace())
        .in_cluster(&[READ_NODES])
        .in_namespace(&[("apps", "daemonsets", READ), ("", "pods", &["get", "list"])]);
    Ok(stack.operand(pod, "spec.nodeStatusExporter", &stack.policy.node_status_exporter.pod)?.account(account).with([
        METRICS.metrics_service("ClusterIP", "Cluster"),
        METRICS.monitor("node-status", &ServiceMonitor::default(), stack.namespace()),
    ]))
}

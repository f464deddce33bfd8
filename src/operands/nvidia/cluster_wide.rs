//! Objects that belong to no DaemonSet.

use serde_json::json;

use super::Stack;
use crate::model::Kind;
use crate::operands::objects::Endpoint;
use crate::operands::{Invalid, Manifest, Operand};

/// One RuntimeClass for each handler that the toolkit adds to the container runtime.
pub fn runtime_classes(stack: &Stack) -> Result<Operand, Invalid> {
    if stack.uses_nri()? {
        return Ok(Operand::default());
    }
    let modes: &[&str] = if stack.policy.cdi.enabled { &["nvidia-cdi", "nvidia-legacy"] } else { &[] };
    let classes = modes.iter().copied().chain([stack.runtime_class_name()?]).map(|name| {
        let body = json!({"metadata": {"labels": {"app.kubernetes.io/component": "gpu-operator"}}, "handler": name});
        Manifest::new(Kind::RuntimeClass, name, body)
    });
    Ok(Operand::default().with(classes))
}

pub fn operator_metrics(stack: &Stack) -> Result<Operand, Invalid> {
    const METRICS: Endpoint = Endpoint { service: "gpu-operator", port_name: "gpu-operator-metrics", port: 8080 };
    let monitor = &stack.policy.operator.metrics.service_monitor;
    Ok(Operand::default()
        .with([METRICS.metrics_service("ClusterIP", "Cluster")])
        .with((monitor.enabled != Some(false)).then(|| METRICS.monitor("operator", monitor, stack.namespace()))))
}

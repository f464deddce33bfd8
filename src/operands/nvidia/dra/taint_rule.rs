//! The rule that keeps new claims off one device.

use serde_json::json;

use super::GPU_CLASS;
use crate::hash::fingerprint;
use crate::model::Kind;
use crate::model::keys::health::TAINT;
use crate::operands::Manifest;

/// A node's name and a device's may together be too long for an object's.
pub fn name(node: &str, device: &str) -> String {
    format!("gpu-operator-{}", fingerprint(&format!("{node}/{device}")))
}

/// Gives nothing for a device that lacks a name, since a selector without one would match all others.
pub fn of(node: &str, pool: &str, device: &str) -> Option<Manifest> {
    let spec = json!({
        "deviceSelector": {"driver": GPU_CLASS, "pool": pool, "device": device},
        "taint": {"key": TAINT, "effect": "NoSchedule"},
    });
    let rule = Manifest::new(Kind::DeviceTaintRule, &name(node, device), json!({"spec": spec}));
    (!pool.is_empty() && !device.is_empty()).then_some(rule)
}

/// A template that no pod uses. An API server without the feature gate stores rules too, which nothing then obeys, but it
/// drops this toleration.
pub fn probe() -> Manifest {
    let request = json!({"deviceClassName": GPU_CLASS, "tolerations": [{"key": TAINT, "operator": "Exists"}]});
    let body = json!({"spec": {"spec": {"devices": {"requests": [{"name": "gpu", "exactly": request}]}}}});
    Manifest::new(Kind::ResourceClaimTemplate, "gpu-operator-device-taints", body)
}

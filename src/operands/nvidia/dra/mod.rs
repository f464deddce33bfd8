//! The operands that reach GPUs through Dynamic Resource Allocation.

mod access;
pub mod controller;
pub mod kubelet_plugin;
pub mod taint_rule;
pub mod validator;

use k8s_openapi::api::core::v1::{self as core, PodResourceClaim};
use serde_json::{Value, json};

use super::{Entry, Stack, images};
use crate::api::{Daemonsets, DraContainer, DraDriver, RollingUpdate, UpdateStrategy};
use crate::model::{Key, Kind};
use crate::operands::container::Container;
use crate::operands::objects::{READ, Rule};
use crate::operands::pod::Pod;
use crate::operands::{Invalid, Manifest, Operand};

pub const GROUP: &str = "resource.k8s.io";
pub const READ_CLAIMS: Rule = (GROUP, "resourceclaims", READ);
pub const SLICE_POLICY: &str = "resourceslices-policy-nvidia-dra-driver";
pub const GPU_CLASS: &str = "gpu.nvidia.com";
/// The template of the claim with which a test gets its node's GPUs.
pub const TEST_CLAIM: &str = "gpu-test";
/// The group of ComputeDomains.
const DOMAINS: &str = "resource.nvidia.com";

pub(super) fn components(driver: &DraDriver) -> [Entry; 4] {
    [
        ("device-classes", true, access::classes),
        ("dra-driver", true, kubelet_plugin::build),
        ("compute-domains", driver.has_compute_domains(), controller::build),
        ("dra-validator", true, validator::build),
    ]
}

/// What a ClusterPolicy's pools under DRA have of their own, by component. Their pods go on requesting `nvidia.com/gpu`
/// where the cluster can serve that with a claim.
pub fn for_pools(stack: &Stack) -> Vec<(&'static str, Result<Operand, Invalid>)> {
    let own = |(name, mut operand): (&'static str, Result<Operand, Invalid>)| {
        let objects = operand.iter_mut().flat_map(|operand| &mut operand.objects);
        for class in objects.filter(|found| found.key == Key::new(Kind::DeviceClass, GPU_CLASS)) {
            class.body["spec"]["extendedResourceName"] = json!("nvidia.com/gpu");
        }
        match name {
            "health-agent" | "openshift-monitoring" => None,
            "dcgm" => Some(("dcgm-dra", operand)),
            "dcgm-exporter" => Some(("dcgm-exporter-dra", operand)),
            _ => Some((name, operand)),
        }
    };
    super::operands(stack).into_iter().filter_map(own).collect()
}

/// What NVIDIA's operator passes on of `spec.daemonsets`. Passing on more would restart the pods in a takeover.
pub(super) fn shared(stack: &Stack, max_unavailable: &str, takes_priority: bool) -> Daemonsets {
    let all = stack.policy.daemonsets.clone();
    Daemonsets {
        update_strategy: UpdateStrategy::RollingUpdate,
        rolling_update: RollingUpdate { max_unavailable: max_unavailable.into() },
        priority_class_name: if takes_priority { all.priority_class_name.clone() } else { String::new() },
        ..all
    }
}

fn settings<'a>(stack: &Stack<'a>) -> Result<&'a DraDriver, Invalid> {
    stack.policy.dra.as_ref().ok_or_else(|| Invalid::new("spec.draDriver", "it is missing; add it"))
}

/// A container of the driver's image, with what all its programs read.
fn container(stack: &Stack, name: &str, metrics_port: u16) -> Result<Container, Invalid> {
    let driver = settings(stack)?;
    let gates: Vec<_> = driver.feature_gates.iter().map(|(gate, is_on)| format!("{gate}={is_on}")).collect();
    Ok(Container::new(name, &stack.image(&images::DRA_DRIVER, &driver.image, "spec.draDriver")?)
        .env("HTTP_ENDPOINT", &format!(":{metrics_port}"))
        .env("METRICS_PATH", "/metrics")
        .env("LOG_VERBOSITY", "4")
        .env("NVIDIA_VISIBLE_DEVICES", "void")
        .namespace_env("NAMESPACE")
        .env_if(!gates.is_empty(), "FEATURE_GATES", &gates.join(",")))
}

/// Tells a program which image to give the pods that it starts.
fn with_image_name(container: Container) -> Container {
    let image = container.spec.image.clone().unwrap_or_default();
    container.env("IMAGE_NAME", &image)
}

fn customise(container: Container, own: &DraContainer) -> Container {
    container.user_env(&own.env).resources(&own.resources)
}

/// A container of the validator's image, which a GPUCluster has no settings for.
fn checker(stack: &Stack, name: &str) -> Result<Container, Invalid> {
    let mut image = stack.validator_image()?;
    image.pull_secrets = stack.image(&images::DRA_DRIVER, &settings(stack)?.image, "spec.draDriver")?.pull_secrets;
    Ok(Container::new(name, &image))
}

fn described(pod: Pod, name: &str, component: &str) -> Pod {
    pod.label("app.kubernetes.io/name", name).label("app.kubernetes.io/component", component)
}

/// Keeps the pod to nodes that have one of these labels.
fn on_any_of(pod: Pod, labels: &[(&str, &str)]) -> Pod {
    let term = |(key, value): &(&str, &str)| {
        let test = core::NodeSelectorRequirement {
            key: (*key).into(),
            operator: "In".into(),
            values: Some(vec![(*value).into()]),
        };
        core::NodeSelectorTerm { match_expressions: Some(vec![test]), match_fields: None }
    };
    let required = Some(core::NodeSelector { node_selector_terms: labels.iter().map(term).collect() });
    let nodes =
        core::NodeAffinity { required_during_scheduling_ignored_during_execution: required, ..Default::default() };
    pod.spec(|spec| spec.affinity = Some(core::Affinity { node_affinity: Some(nodes), ..Default::default() }))
}

/// Gives a pod a claim with admin access, which takes no GPU from the scheduler. Returns the claim's template too.
fn with_claim(pod: Pod, name: &str, template: &str, mut request: Value) -> (Pod, Manifest) {
    crate::json::merge(&mut request, &json!({"deviceClassName": GPU_CLASS, "adminAccess": true}));
    let body = json!({"spec": {"spec": {"devices": {"requests": [{"name": name, "exactly": request}]}}}});
    let claim = PodResourceClaim {
        name: name.into(),
        resource_claim_template_name: Some(template.into()),
        ..Default::default()
    };
    (
        pod.spec(|spec| spec.resource_claims = Some(vec![claim])),
        Manifest::new(Kind::ResourceClaimTemplate, template, body),
    )
}

/// Gives each of the pod's containers all of the node's GPUs, through a claim with admin access. Returns the claim's
/// template too.
pub(super) fn with_all_gpus(pod: Pod, template: &str) -> (Pod, Manifest) {
    const CLAIM: &str = "admin-gpus";
    with_claim(
        pod.each_container(|container| container.claiming(CLAIM)),
        CLAIM,
        template,
        json!({"allocationMode": "All"}),
    )
}

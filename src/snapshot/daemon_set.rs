//! What planning reads of a live DaemonSet, beside the body that is compared with ours.

use k8s_openapi::api::core::v1::Toleration;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::api::StringMap;
use crate::json::text;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DaemonSetView {
    /// The labels by which it knows its pods.
    pub selector: StringMap,
    pub is_on_delete: bool,
    pub pod_labels: StringMap,
    pub pod_annotations: StringMap,
    pub node_selector: StringMap,
    pub affinity: Value,
    pub tolerations: Vec<Toleration>,
    pub host_network: bool,
    pub has_claims: bool,
    pub volumes: Vec<String>,
    pub init_containers: Vec<Container>,
    pub containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Container {
    pub name: String,
    pub image: String,
    env: Vec<Variable>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Variable {
    name: String,
    value: Option<String>,
}

fn read<'v, T: Deserialize<'v> + Default>(value: &'v Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

impl DaemonSetView {
    /// Gives nothing for an object without a pod template.
    pub fn of(object: &Value) -> Option<Self> {
        let (spec, template) = (&object["spec"], object["spec"].get("template")?);
        let pod = &template["spec"];
        Some(Self {
            selector: read(&spec["selector"]["matchLabels"]),
            is_on_delete: spec["updateStrategy"]["type"] == "OnDelete",
            pod_labels: read(&template["metadata"]["labels"]),
            pod_annotations: read(&template["metadata"]["annotations"]),
            node_selector: read(&pod["nodeSelector"]),
            affinity: pod["affinity"].clone(),
            tolerations: read(&pod["tolerations"]),
            host_network: pod["hostNetwork"] == true,
            has_claims: !read::<Vec<IgnoredAny>>(&pod["resourceClaims"]).is_empty(),
            volumes: crate::json::items(&pod["volumes"]).map(|volume| text(&volume["name"]).into()).collect(),
            init_containers: read(&pod["initContainers"]),
            containers: read(&pod["containers"]),
        })
    }

    pub fn container(&self, name: &str) -> Option<&Container> {
        self.init_containers.iter().chain(&self.containers).find(|container| container.name == name)
    }

    /// The first value that one of its containers gives a variable, the init containers first.
    pub fn env(&self, name: &str) -> Option<&str> {
        let mut variables = self.init_containers.iter().chain(&self.containers).flat_map(|container| &container.env);
        variables.find(|variable| variable.name == name)?.value.as_deref()
    }
}

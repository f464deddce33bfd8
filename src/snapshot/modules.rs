//! KMM's Module, and what KMM has loaded on a node, from its NodeModulesConfig.

use std::hash::Hash;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Object, Row, View};
use crate::json::{Shallow, items, text};
use crate::model::keys::{self, amd};

/// The choices in a Module that its next version has to keep.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LiveModule {
    /// What KMM compares with a node's label. Ours can have a suffix.
    pub version: String,
    /// The driver's own version, unless AMD's operator wrote the Module.
    #[serde(skip)]
    pub driver_version: String,
    pub kernel_mappings: Vec<KernelMapping>,
    pub modprobe: Modprobe,
    /// Whether it has `args` even when there are none, as AMD's operator writes it.
    #[serde(skip)]
    pub has_empty_args: bool,
}

#[derive(Debug, Deserialize)]
#[serde(from = "Value")]
pub struct KernelMapping {
    pub kernel: String,
    /// The name of the ConfigMap with the Dockerfile.
    pub recipe: String,
    /// The whole mapping, to be written back as it is.
    pub json: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Modprobe {
    pub parameters: Vec<String>,
    args: Option<serde::de::IgnoredAny>,
}

impl From<Value> for KernelMapping {
    fn from(json: Value) -> Self {
        let recipe = text(&json["build"]["dockerfileConfigMap"]["name"]).into();
        Self { kernel: text(&json["literal"]).into(), recipe, json }
    }
}

impl LiveModule {
    pub fn of(live: &Object) -> Self {
        let module = Self::deserialize(&live.body["spec"]["moduleLoader"]["container"]).unwrap_or_default();
        let is_inherited = live.annotation(keys::COMPONENT).is_none() && module.modprobe.args.is_some();
        Self {
            driver_version: live.annotation(amd::VERSION).unwrap_or_default().into(),
            has_empty_args: is_inherited || live.annotation(amd::EMPTY_ARGS) == Some("true"),
            ..module
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeModules(Vec<Loaded>);

#[derive(Clone, Debug, PartialEq)]
pub struct Loaded {
    namespace: String,
    name: String,
    pub image: String,
    pub kernel: String,
    /// Older versions of KMM report the time, and newer ones the boot.
    pub since: String,
    pub boot_id: String,
    /// The options that it was loaded with, in the form of `Loaded::options`.
    pub options: String,
}

impl NodeModules {
    pub fn of(&self, namespace: &str, name: &str) -> Option<&Loaded> {
        self.0.iter().find(|module| module.namespace == namespace && module.name == name)
    }

    /// What nodes with the same drivers have in common. `boot` is the ID of this one's boot.
    pub fn without_identity(&self, boot: &str) -> impl Hash {
        let common = self.0.iter().map(|Loaded { namespace, name, image, kernel, since: _, boot_id, options }| {
            (namespace, name, image, kernel, options, boot_id.is_empty() || boot_id == boot)
        });
        Vec::from_iter(common)
    }
}

impl Loaded {
    /// What users can set, besides the image, that makes KMM load a module again.
    pub fn options(modprobe: &Value, is_insecure: bool) -> String {
        let lists = [&modprobe["parameters"], &modprobe["args"]["load"], &modprobe["args"]["unload"]];
        json!([lists.map(|list| items(list).collect::<Vec<_>>()), is_insecure]).to_string()
    }
}

impl View for NodeModules {
    type Wire = Shallow;

    fn row(Shallow(object): Shallow) -> Row<Self> {
        let loaded = items(&object["status"]["modules"]).map(|module| {
            let config = &module["config"];
            Loaded {
                namespace: text(&module["namespace"]).into(),
                name: text(&module["name"]).into(),
                image: text(&config["containerImage"]).into(),
                kernel: text(&config["kernelVersion"]).into(),
                since: text(&module["lastTransitionTime"]).into(),
                boot_id: text(&module["bootId"]).into(),
                options: Loaded::options(&config["modprobe"], config["insecurePull"] == true),
            }
        });
        // KMM makes an entry before it has loaded anything.
        let view = Self(loaded.filter(|module| !module.image.is_empty()).collect());
        Row::new(text(&object["metadata"]["name"]), text(&object["metadata"]["resourceVersion"]), view)
    }
}

//! A DaemonSet that has been built. It stays typed until it is compared or written.

use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;
use serde_json::{Value, json};

use super::pull::Pull;
use super::{Manifest, Need};
use crate::api::StringMap;
use crate::model::{Key, Kind, keys};

#[derive(Clone, Debug)]
pub struct DaemonSet {
    pub key: Key,
    pub(super) labels: StringMap,
    pub annotations: StringMap,
    pub(super) spec: apps::DaemonSetSpec,
    pub node_selector: StringMap,
    pub tolerations: Vec<core::Toleration>,
    pub host_network: bool,
    pub pull_secrets: Vec<String>,
    /// The ConfigMaps and Secrets without which its pods cannot start.
    pub needs: Vec<Need>,
    /// The user's variables that another setting decides.
    pub overruled: Vec<String>,
}

impl DaemonSet {
    pub fn manifest(&self) -> Manifest {
        let mut body = json!({"metadata": {"labels": self.labels}, "spec": self.spec});
        if !self.annotations.is_empty() {
            body["metadata"]["annotations"] = json!(self.annotations);
        }
        Manifest::new(self.key.kind, &self.key.name, body)
    }

    /// The ServiceAccount of its pods.
    pub fn account(&self) -> Option<Key> {
        let name = self.spec.template.spec.as_ref()?.service_account_name.as_ref()?;
        Some(Key::new(Kind::ServiceAccount, name))
    }

    /// The pod template as JSON, for fingerprints and comparisons.
    pub fn template(&self) -> Value {
        json!(self.spec.template)
    }

    /// Says whether `template` could be read, and has taken the place of the one that was built.
    pub fn replace_template(&mut self, template: &Value) -> bool {
        let Ok(template) = core::PodTemplateSpec::deserialize(template) else { return false };
        let pod = template.spec.clone().unwrap_or_default();
        self.node_selector = pod.node_selector.unwrap_or_default();
        self.tolerations = pod.tolerations.unwrap_or_default();
        self.host_network = pod.host_network.unwrap_or_default();
        self.spec.template = template;
        true
    }

    pub fn annotate(&mut self, key: &str, value: impl Into<String>) {
        self.annotations.insert(key.into(), value.into());
    }

    pub fn annotate_pods(&mut self, key: &str, value: &str) {
        let metadata = self.spec.template.metadata.get_or_insert_default();
        metadata.annotations.get_or_insert_default().insert(key.into(), value.into());
    }

    /// Whether its pods get a label or an annotation with this key.
    pub fn marks_pods_with(&self, key: &str) -> bool {
        let maps = self.spec.template.metadata.iter().flat_map(|metadata| [&metadata.labels, &metadata.annotations]);
        maps.flatten().any(|map| map.contains_key(key))
    }

    /// The name and the image of each container.
    pub fn images(&self) -> impl Iterator<Item = (&str, &str)> {
        let pods = self.spec.template.spec.iter();
        let containers = pods.flat_map(|pod| pod.init_containers.iter().flatten().chain(&pod.containers));
        containers.filter_map(|container| Some((container.name.as_str(), container.image.as_deref()?)))
    }

    pub fn select_nodes(&mut self, selector: StringMap) {
        self.spec.template.spec.get_or_insert_default().node_selector = Some(selector.clone());
        self.node_selector = selector;
    }

    /// Keeps the pods off every node that has this label, with one of these values if any is given.
    pub fn avoid_nodes_with(&mut self, label: &str, values: &[&str]) {
        let affinity = self.spec.template.spec.get_or_insert_default().affinity.get_or_insert_default();
        let required =
            &mut affinity.node_affinity.get_or_insert_default().required_during_scheduling_ignored_during_execution;
        let terms = &mut required.get_or_insert_default().node_selector_terms;
        terms.resize(terms.len().max(1), Default::default());
        let (operator, values) = match values {
            [] => ("DoesNotExist".into(), None),
            _ => ("NotIn".into(), Some(values.iter().copied().map(String::from).collect())),
        };
        let test = core::NodeSelectorRequirement { key: label.into(), operator, values };
        terms.iter_mut().for_each(|term| term.match_expressions.get_or_insert_default().push(test.clone()));
    }

    /// The value of `app` in the DaemonSet's selector.
    pub fn app(&self) -> &str {
        self.spec.selector.match_labels.as_ref().and_then(|labels| labels.get("app")).map_or("", String::as_str)
    }

    /// Makes the DaemonSet one of several with the same `app`, told apart by a label.
    pub fn branch_off(&mut self, name: String, key: &str, value: &str) {
        let template = &mut self.spec.template;
        for labels in [&mut self.spec.selector.match_labels, &mut template.metadata.get_or_insert_default().labels] {
            labels.get_or_insert_default().insert(key.into(), value.into());
        }
        self.key.name = name;
    }

    pub fn is_on_delete(&self) -> bool {
        self.spec.update_strategy.as_ref().is_some_and(|strategy| strategy.type_.as_deref() == Some("OnDelete"))
    }

    fn roll_on_delete(&mut self) {
        self.spec.update_strategy =
            Some(apps::DaemonSetUpdateStrategy { type_: Some("OnDelete".into()), rolling_update: None });
    }

    pub fn hold_for_trial(&mut self, since: i64) {
        self.roll_on_delete();
        self.annotate(keys::ON_TRIAL, since.to_string());
    }

    /// Leaves restarts to the planner. `first` becomes `FIRST_TEMPLATE`, and `mark`, unless empty, `TEMPLATE`.
    pub fn restart_by_hand(&mut self, first: &str, mark: &str) {
        self.roll_on_delete();
        self.annotate(keys::FIRST_TEMPLATE, first);
        if !mark.is_empty() {
            self.annotate_pods(keys::TEMPLATE, mark);
        }
    }

    pub fn main_image(&self) -> Option<&str> {
        self.spec.template.spec.as_ref()?.containers.first()?.image.as_deref()
    }

    /// What a node needs to pull the DaemonSet's images in advance.
    pub fn pull(&self, owners: Vec<Value>) -> Option<Pull> {
        Pull::of([&self.template()["spec"]], owners)
    }

    pub fn affinity(&self) -> Value {
        json!(self.spec.template.spec.as_ref().map(|pod| &pod.affinity))
    }
}

//! What applying the user's files would do by itself, before the operator acts on them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{ObjectChange, change, update};
use crate::cli::Failure;
use crate::cli::live::Live;
use crate::cli::resources::Resources;
use crate::cluster::fields_of;
use crate::json::{items, merge, text};
use crate::model::{Key, Kind};
use crate::preview::Restart;
use crate::preview::fields::{self, FieldChange};
use crate::snapshot::{Node, Snapshot};

const WORKLOADS: [Kind; 2] = [Kind::DaemonSet, Kind::Deployment];

#[derive(Default)]
pub struct Applied {
    pub objects: Vec<ObjectChange>,
    /// The restarts of the chart's own pods.
    pub restarts: Vec<Restart>,
    pub notices: Vec<String>,
    pub ignored: Vec<String>,
}

/// Puts the files' objects into the snapshot, and says how they differ from the cluster's.
pub async fn apply(live: &Live, resources: &mut Resources, snapshot: &mut Snapshot) -> Result<Applied, Failure> {
    let mut applied = Applied { ignored: ignored(resources, &live.settings.namespace), ..Applied::default() };
    applied.remove_the_dropped(live, resources, snapshot).await?;
    applied.compare(live, resources).await?;
    resources.lay_over(snapshot, &live.settings.namespace);
    for item in resources.items.iter().filter(|item| item.is(Kind::Node)) {
        let (key, before) = (Key::new(Kind::Node, item.name()), snapshot.nodes.get(item.name()).map(outline));
        snapshot
            .lay_over_node(&item.body)
            .map_err(|error| Failure::Refused(format!("{key} cannot be read: {error}")))?;
        let after = snapshot.nodes.get(item.name()).map(outline).unwrap_or_default();
        applied.note(&key, before.map(|before| fields::changes(&before, &before, &after)));
    }
    for (kind, item) in WORKLOADS
        .into_iter()
        .flat_map(|kind| resources.of_kind(kind, &live.settings.namespace).map(move |item| (kind, item)))
    {
        applied.compare_workload(live, Key::new(kind, item.name()), &item.body).await?;
    }
    Ok(applied)
}

fn outline(node: &Node) -> Value {
    let labels: BTreeMap<_, _> = node.labels.iter().collect();
    json!({"metadata": {"labels": labels}, "spec": {"taints": node.taints, "unschedulable": node.unschedulable}})
}

fn ignored(resources: &Resources, namespace: &str) -> Vec<String> {
    let kinds = Kind::DEFINED.into_iter().chain(WORKLOADS).chain([Kind::ConfigMap, Kind::Secret, Kind::Node]);
    let read: Vec<_> = kinds.flat_map(|kind| resources.of_kind(kind, namespace)).map(std::ptr::from_ref).collect();
    let mut counts = BTreeMap::<_, usize>::new();
    for item in resources.items.iter().filter(|item| !read.contains(&std::ptr::from_ref(item))) {
        *counts.entry(text(&item.body["kind"])).or_default() += 1;
    }
    let listed = counts.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", ");
    Vec::from_iter((!counts.is_empty()).then(|| format!("objects of other kinds or namespaces: {listed}")))
}

/// The fields of `live` that were not set by the tool that would apply `manifest`, which leaves them in place.
fn set_by_others(live: &Value, manifest: &Value) -> Value {
    let is_from_helm =
        items(&live["metadata"]["managedFields"]).any(|entry| text(&entry["manager"]).starts_with("helm"));
    let is_other = |entry: &Value| match text(&entry["manager"]) {
        // A manifest that was read from the cluster has the others' fields, unless they were removed on purpose.
        _ if manifest["metadata"]["uid"].is_string() => false,
        manager if is_from_helm => !manager.starts_with("helm"),
        manager => ["kubectl-patch", "kubectl-edit"].contains(&manager),
    };
    fields::extract(live, &fields_of(live, is_other))
}

impl Applied {
    /// `fields` is `None` for an object that does not exist yet.
    fn note(&mut self, key: &Key, fields: Option<Vec<FieldChange>>) {
        self.objects.extend(match fields {
            None => Some(change(key, "create")),
            Some(fields) => (!fields.is_empty()).then(|| update(key, fields)),
        });
    }

    /// Removes the release's resources that the rendered chart lacks, as Helm would.
    async fn remove_the_dropped(
        &mut self,
        live: &Live,
        resources: &Resources,
        snapshot: &mut Snapshot,
    ) -> Result<(), Failure> {
        let existing: Vec<_> = snapshot.resources().map(|(key, ..)| key).collect();
        for key in existing.iter().filter(|key| resources.deployment().is_some() && resources.find(key).is_none()) {
            let found = live.client.get(key.kind, &key.name).await?.unwrap_or_default();
            let annotations = &found["metadata"]["annotations"];
            if annotations["meta.helm.sh/release-namespace"] == live.settings.namespace
                && annotations["helm.sh/resource-policy"] != "keep"
            {
                snapshot.remove(key);
                self.objects.push(change(key, "delete"));
            }
        }
        Ok(())
    }

    /// Compares the resources and the ConfigMaps with the cluster's, and adds to each the fields that others have set.
    async fn compare(&mut self, live: &Live, resources: &mut Resources) -> Result<(), Failure> {
        for (kind, part) in Kind::DEFINED.map(|kind| (kind, "spec")).into_iter().chain([(Kind::ConfigMap, "data")]) {
            for index in resources.places_of(kind, &live.settings.namespace) {
                let manifest = &mut resources.items[index].body;
                let (name, namespace) = (text(&manifest["metadata"]["name"]), text(&manifest["metadata"]["namespace"]));
                let is_elsewhere = kind == Kind::DeviceConfig && !["", &live.settings.namespace].contains(&namespace);
                let key = Key::new(kind, if is_elsewhere { format!("{namespace}/{name}") } else { name.into() });
                let Some(found) = live.client.get(kind, &key.name).await? else {
                    self.note(&key, None);
                    continue;
                };
                let others = json!({part: set_by_others(&found, manifest)[part]});
                let mut new = others.clone();
                merge(&mut new, &json!({part: manifest.get(part).unwrap_or(&json!({}))}));
                manifest[part] = new[part].clone();
                let old = json!({part: found[part]});
                self.note(&key, Some(fields::changes(&old, &old, &new)));
                let contested =
                    fields::changes(&others, &others, &new).into_iter().filter(|field| !field.old.is_null());
                self.notices.extend(contested.map(|FieldChange { path, .. }| {
                    format!("{path} of {key} was changed by hand; Helm 3 keeps that unless the value has changed too, and Helm 4 needs --force-conflicts")
                }));
            }
        }
        Ok(())
    }

    /// Compares one of the chart's workloads (the operator, NFD or KMM), and notes the pods that would restart.
    async fn compare_workload(&mut self, live: &Live, key: Key, manifest: &Value) -> Result<(), Failure> {
        let Some(found) = live.client.get(key.kind, &key.name).await? else {
            self.note(&key, None);
            return Ok(());
        };
        let template = |object: &Value| json!({"spec": {"template": object["spec"]["template"]}});
        let owned = fields::extract(&found, &fields_of(&found, |entry| text(&entry["manager"]).starts_with("helm")));
        let changes = fields::changes(&template(&found), &template(&owned), &template(manifest));
        if changes.is_empty() {
            return Ok(());
        }
        // The changed fields are left out: they follow from the chart, and would bury the other changes.
        self.objects.push(change(&key, "update"));
        let labels = found["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
        let selector = labels.map(|(key, value)| format!("{key}={}", text(value))).collect::<Vec<_>>().join(",");
        let restart = |pod: &Value| {
            let is_here = pod["metadata"]["namespace"] == live.settings.namespace;
            self.restarts.extend(is_here.then(|| Restart {
                daemon_set: key.name.clone(),
                node: text(&pod["spec"]["nodeName"]).into(),
                pod: text(&pod["metadata"]["name"]).into(),
                comes_back: true,
            }));
        };
        Ok(live.client.list(Kind::Pod, &selector, restart).await?)
    }
}

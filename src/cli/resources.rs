//! Resources from users' files, checked against the CRDs.

use std::cell::OnceCell;
use std::fmt;
use std::path::PathBuf;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::chart::Release;
use super::flags::{CLOUD_LEAD, cloud_lead};
use super::{Failure, Target, input, pod_settings};
use crate::api::{GPU_CLUSTER_NAME, MaintenanceSpec};
use crate::json::items;
use crate::model::{Key, Kind, keys, schema};
use crate::operands::nvidia::image_variables;
use crate::operands::{Settings, typed};
use crate::plan::check_maintenance;
use crate::snapshot::Snapshot;
use crate::suggest::did_you_mean;
use crate::yaml::{self, Lines, Repeat, Step};

pub const MOST_PROBLEMS: usize = 50;

#[derive(Debug, Serialize)]
pub struct Problem {
    pub file: String,
    pub line: Option<usize>,
    pub field: String,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.line.map_or_else(|| self.file.clone(), |line| format!("{}:{line}", self.file));
        let parts = [&place, &self.field, &self.message].map(String::as_str);
        f.write_str(&parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": "))
    }
}

struct Source {
    name: String,
    text: String,
    /// The lines are worked out when a problem first needs one.
    lines: OnceCell<Lines>,
}

impl Source {
    fn line_of(&self, document: usize, path: &[Step]) -> Option<usize> {
        self.lines.get_or_init(|| Lines::of(&self.text)).find(document, path)
    }
}

pub struct Item {
    pub body: Value,
    source: usize,
    /// The index of the item's document in its file, or `None` if the chart has rendered the item from values.
    document: Option<usize>,
    /// The item's path in its document, if that is a List.
    path: Vec<Step>,
}

impl Item {
    pub fn is(&self, kind: Kind) -> bool {
        self.body["kind"] == kind.name()
    }

    pub fn has_dra_pool(&self) -> bool {
        crate::json::items(&self.body["spec"]["nodePools"]).any(|pool| pool["allocation"] == "DRA")
    }

    pub fn name(&self) -> &str {
        self.body["metadata"]["name"].as_str().unwrap_or_default()
    }
}

#[derive(Default)]
pub struct Resources {
    sources: Vec<Source>,
    /// The documents that are Helm values, each with its file's index and its index in that file.
    values: Vec<((usize, usize), Value)>,
    pub items: Vec<Item>,
    pub problems: Vec<Problem>,
}

impl Resources {
    /// Reads the files, but renders no values yet.
    pub fn load(paths: &[PathBuf]) -> Result<Self, Failure> {
        let mut resources = Self::default();
        for path in paths {
            let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
            resources.add(Source { name, text: input::read(path)?, lines: OnceCell::new() });
        }
        Ok(resources)
    }

    /// Reads the files and renders their values under the default release name, for a command without a cluster.
    pub fn examine(paths: &[PathBuf], target: &Target) -> Result<Self, Failure> {
        let mut resources = Self::load(paths)?;
        resources.render_values(Release::usual(target.namespace.as_deref()))?;
        Ok(resources)
    }

    pub fn refuse_problems(self) -> Result<Self, Failure> {
        let problems: Vec<_> = self.problems.iter().map(Problem::to_string).collect();
        if problems.is_empty() { Ok(self) } else { Err(Failure::Refused(problems.join("\n"))) }
    }

    /// Renders the chart with the files of values, if there are any. A resource in a file wins over a rendered one.
    pub fn render_values(&mut self, release: Release) -> Result<(), Failure> {
        let Some(((source, _), _)) = self.values.last().filter(|_| self.problems.is_empty()) else { return Ok(()) };
        let (source, values): (_, Vec<_>) = (*source, self.values.iter().map(|(_, values)| values.clone()).collect());
        match release.render(&values)?.and_then(|manifests| yaml::read(&manifests)) {
            Ok(documents) => {
                let written = std::mem::take(&mut self.items);
                documents
                    .values
                    .into_iter()
                    .for_each(|body| self.check(Item { body, source, document: None, path: Vec::new() }));
                self.items.extend(written);
            }
            Err(message) => {
                let about_values = message.lines().filter_map(|line| Some(&line[line.find("the Helm value ")?..]));
                match about_values.map(|line| self.problem_in_values(line)).collect::<Option<Vec<_>>>() {
                    Some(located) if !located.is_empty() => self.problems.extend(located),
                    _ => {
                        let file = self.sources[source].name.clone();
                        self.problems.push(Problem { file, line: None, field: String::new(), message });
                    }
                }
            }
        }
        Ok(())
    }

    /// Locates a message that starts by naming a Helm value.
    pub fn problem_in_values(&self, message: &str) -> Option<Problem> {
        let path = message.strip_prefix("the Helm value ")?.split(' ').next()?;
        let (file, line) = self.find_value(&steps_of(path))?;
        Some(Problem { file, line, field: String::new(), message: message.into() })
    }

    /// The file and the line of a Helm value.
    fn find_value(&self, path: &[Step]) -> Option<(String, Option<usize>)> {
        let has_it = |values: &Value| {
            let found = path.iter().try_fold(values, |block, step| match step {
                Step::Field(name) => block.get(name),
                Step::Item(index) => block.get(index),
            });
            found.is_some()
        };
        let ((source, document), _) = self.values.iter().rfind(|(_, values)| has_it(values))?;
        Some((self.sources[*source].name.clone(), self.sources[*source].line_of(*document, path)))
    }

    fn add(&mut self, source: Source) {
        let (read, file, index) = (yaml::read(&source.text), source.name.clone(), self.sources.len());
        self.sources.push(source);
        let of_the_file = |message| Problem { file: file.clone(), line: None, field: String::new(), message };
        let documents = match read {
            Ok(documents) if documents.values.is_empty() => {
                return self.problems.push(of_the_file("it is empty".into()));
            }
            Ok(documents) => documents,
            Err(why) => return self.problems.push(of_the_file(format!("it is not valid YAML: {why}"))),
        };
        for Repeat { document, path } in documents.repeats.iter().take(MOST_PROBLEMS) {
            let (line, field) = (self.sources[index].line_of(*document, path), yaml::spell(path));
            self.problems.push(Problem {
                line,
                field,
                ..of_the_file("it stands twice in one mapping; remove one".into())
            });
        }
        for (document, body) in documents.values.into_iter().enumerate() {
            if body.as_object().is_some_and(|fields| {
                ["apiVersion", "kind", "metadata", "spec"].iter().all(|field| !fields.contains_key(*field))
            }) {
                self.values.push(((index, document), input::without_heading(body)));
                continue;
            }
            let item = |body, path| Item { body, source: index, document: Some(document), path };
            match body["items"].as_array().filter(|_| body["kind"].as_str().is_some_and(|kind| kind.ends_with("List")))
            {
                Some(list) => (list.iter().enumerate()).for_each(|(at, body)| {
                    self.check(item(body.clone(), vec![Step::Field("items".into()), Step::Item(at)]))
                }),
                None => self.check(item(body, Vec::new())),
            }
        }
    }

    fn check(&mut self, mut item: Item) {
        let field = |name: &str| vec![Step::Field(name.into())];
        let (version, kind) = (item.body["apiVersion"].as_str().unwrap_or_default(), item.body["kind"].as_str());
        let faults = match (kind, Kind::DEFINED.into_iter().find(|kind| item.is(*kind))) {
            (None, _) => {
                vec![(
                    Vec::new(),
                    "this is neither a Kubernetes object, which has a kind, nor a mapping of Helm values".into(),
                )]
            }
            (Some(kind), None)
                if ["nvidia.com/", "amd.com/", "gpu-operator.io/"].iter().any(|group| version.starts_with(group)) =>
            {
                vec![(
                    field("kind"),
                    format!("{kind} is not served{}", did_you_mean(kind, Kind::DEFINED.map(Kind::name).into_iter())),
                )]
            }
            // Kyverno has a ClusterPolicy too.
            (_, Some(_)) if version.starts_with("kyverno.io/") => return,
            (_, Some(kind)) if version != kind.api_version() => {
                vec![(field("apiVersion"), format!("it must be {}", kind.api_version()))]
            }
            _ if item.name().is_empty() && item.body["metadata"]["generateName"].is_null() => {
                vec![(field("metadata"), "the field name is required".into())]
            }
            (_, Some(_)) if !item.name().is_empty() && !keys::is_object_name(item.name()) => {
                let path = [field("metadata"), field("name")].concat();
                vec![(
                    path,
                    "it must be lower-case letters, digits, `-` and `.`, with a letter or digit at each end".into(),
                )]
            }
            (_, Some(Kind::GpuCluster)) if item.name() != GPU_CLUSTER_NAME => {
                vec![([field("metadata"), field("name")].concat(), format!("it must be {GPU_CLUSTER_NAME}"))]
            }
            (_, Some(Kind::Maintenance)) => {
                let violations = schema::conform(Kind::Maintenance, &mut item.body).into_iter();
                let mut faults: Vec<_> = violations.map(|found| (found.path, found.problem)).collect();
                let spec = MaintenanceSpec::deserialize(&item.body["spec"]).ok().filter(|_| faults.is_empty());
                let invalid = spec.and_then(|spec| check_maintenance(&spec).err());
                faults.extend(invalid.map(|invalid| (steps_of(&invalid.field), invalid.problem)));
                faults
            }
            (_, Some(kind)) => {
                let violations =
                    schema::conform(kind, &mut item.body).into_iter().chain(pod_settings::check(&item.body));
                violations.map(|found| (found.path, found.problem)).chain(misspelt_metadata(&item.body)).collect()
            }
            (_, None) => Vec::new(),
        };
        for (path, message) in faults.into_iter().take(MOST_PROBLEMS.saturating_sub(self.problems.len())) {
            let problem = self.problem(&item, &path, message);
            self.problems.push(problem);
        }
        let is_twin = |other: &Item| {
            ["/metadata/name", "/metadata/namespace", "/kind"]
                .iter()
                .all(|field| other.body.pointer(field) == item.body.pointer(field))
        };
        // A later file may lay a resource over an earlier one's.
        let is_ours = Kind::DEFINED.into_iter().any(|kind| item.is(kind));
        if is_ours
            && self.items.iter().any(|other| {
                (other.source, other.document.is_some()) == (item.source, item.document.is_some()) && is_twin(other)
            })
        {
            let path = ["metadata", "name"].map(|field| Step::Field(field.into()));
            let message = format!(
                "{:?} stands twice in this file, and the second would replace the first; rename one",
                item.name()
            );
            self.problems.push(self.problem(&item, &path, message));
        }
        self.items.push(item);
    }

    pub fn problem(&self, item: &Item, path: &[Step], message: String) -> Problem {
        let source = &self.sources[item.source];
        // Most values have the path that their field has in a spec.
        let (file, line) = match item.document {
            Some(document) => (source.name.clone(), source.line_of(document, &[&item.path, path].concat())),
            None => path
                .get(1..)
                .filter(|path| !path.is_empty())
                .and_then(|path| self.find_value(path))
                .unwrap_or((source.name.clone(), None)),
        };
        Problem { file, line, field: yaml::spell(path), message }
    }

    pub fn find(&self, key: &Key) -> Option<&Item> {
        self.items.iter().rfind(|item| item.is(key.kind) && Some(item.name()) == key.name.rsplit('/').next())
    }

    /// The operator's Deployment, which is there if this is a whole rendered chart.
    pub fn deployment(&self) -> Option<&Value> {
        self.find(&Key::new(Kind::Deployment, "gpu-operator")).map(|item| &item.body)
    }

    /// What the operator would be started with: as the files have it, or else as it is in the `live` Deployment.
    pub fn settings(&self, namespace: &str, live: Option<&Value>) -> Settings {
        let container =
            &self.deployment().or(live).unwrap_or(&Value::Null)["spec"]["template"]["spec"]["containers"][0];
        let variables =
            items(&container["env"]).filter_map(|variable| variable["name"].as_str().zip(variable["value"].as_str()));
        let lead = items(&container["args"]).find_map(|flag| flag.as_str()?.strip_prefix("--cloud-notice-lead="));
        Settings {
            namespace: namespace.into(),
            images: image_variables(variables.map(|(name, value)| (name.into(), value.into()))),
            serves_amd: items(&container["args"]).any(|flag| flag == "--amd")
                || self.items.iter().any(|item| item.is(Kind::DeviceConfig)),
            only_amd: items(&container["args"]).any(|flag| flag == "--only-amd"),
            serves_node_maintenance: items(&container["args"]).any(|flag| flag == "--serve-node-maintenance"),
            cloud_lead: cloud_lead(lead.unwrap_or(CLOUD_LEAD)).unwrap_or_default(),
        }
    }

    /// Whether the files, as values or as a rendered chart, are for a release with `amd.only`.
    pub fn is_only_for_amd(&self) -> bool {
        self.values.iter().any(|(_, values)| values["amd"]["only"] == true) || self.settings("", None).only_amd
    }

    /// The namespace of the ConfigMaps and Secrets, if all that name one agree.
    pub fn only_namespace(&self) -> Option<&str> {
        let items = self.items.iter().filter(|item| item.is(Kind::ConfigMap) || item.is(Kind::Secret));
        let mut named = items.filter_map(|item| item.body["metadata"]["namespace"].as_str());
        named.next().filter(|first| named.all(|other| other == *first))
    }

    /// The resources of a kind that an operator in `namespace` would read. `helm template` gives a release's objects
    /// the namespace of its Deployment, which need not be the real one.
    pub fn of_kind(&self, kind: Kind, namespace: &str) -> impl Iterator<Item = &Item> + use<'_> {
        self.places_of(kind, namespace).into_iter().map(|index| &self.items[index])
    }

    /// The indices in `items` of the resources that `of_kind` returns.
    pub fn places_of(&self, kind: Kind, namespace: &str) -> Vec<usize> {
        let rendered_for = self.deployment().and_then(|deployment| deployment["metadata"]["namespace"].as_str());
        let is_here = |own: &str| Kind::DEFINED.contains(&kind) || own == namespace || Some(own) == rendered_for;
        // An upgrade does not apply the hooks of an uninstall.
        let is_applied = |item: &Item| item.body["metadata"]["annotations"]["helm.sh/hook"] != "pre-delete";
        let is_read = |item: &Item| {
            item.is(kind) && is_applied(item) && item.body["metadata"]["namespace"].as_str().is_none_or(is_here)
        };
        (0..self.items.len()).filter(|index| is_read(&self.items[*index])).collect()
    }

    /// Puts the objects that the planner reads into a snapshot. An object that names no namespace gets `namespace`.
    pub fn lay_over(&self, snapshot: &mut Snapshot, namespace: &str) {
        for kind in Kind::DEFINED.into_iter().chain([Kind::ConfigMap, Kind::Secret]) {
            for item in self.of_kind(kind, namespace) {
                let mut body = item.body.clone();
                let own = body["metadata"]["namespace"].as_str().unwrap_or(namespace);
                body["metadata"]["namespace"] = kind.is_namespaced().then_some(own).into();
                snapshot.put(kind, body);
            }
        }
    }
}

pub fn steps_of(path: &str) -> Vec<Step> {
    let step = |part: &str| part.parse().map_or_else(|_| Step::Field(part.into()), Step::Item);
    path.split(['.', '[', ']']).filter(|part| !part.is_empty()).map(step).collect()
}

fn misspelt_metadata(body: &Value) -> Option<(Vec<Step>, String)> {
    let invalid = typed::<ObjectMeta>("metadata", &body["metadata"]).err()?;
    Some((vec![Step::Field(invalid.field)], invalid.problem))
}

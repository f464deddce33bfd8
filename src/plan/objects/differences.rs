//! Compares a pod template that NVIDIA's operator wrote with ours, by what a setting can change in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::diff::{is_default, quantity};
use crate::api::DEFAULT_MPS_ROOT;
use crate::json::items;
use crate::operands::RELEASE_LABELS;
use crate::operands::nvidia::validator::POLL_VARIABLE;

/// Fields that no setting changes, and that we spell differently, or that the API server fills in.
const IGNORED: [&str; 7] =
    ["command", "lifecycle", "nodeSelector", "volumes", "serviceAccount", "hostPort", "creationTimestamp"];

#[derive(Debug, PartialEq)]
pub struct Difference {
    pub path: String,
    pub theirs: Value,
    pub ours: Value,
    /// Whether the difference is there with unchanged settings too: NVIDIA's operator ignores the setting, or a tool
    /// has added it.
    pub is_inherited: bool,
}

/// A template's values by path. Lists are keyed by name, so that order counts for nothing.
#[derive(Default)]
struct Facts(BTreeMap<String, Value>);

impl Facts {
    fn of(template: &Value) -> Self {
        let mut facts = Self::default();
        for part in ["metadata", "spec"] {
            facts.add_fields("", &template[part], &template["spec"]["volumes"]);
        }
        facts
    }

    fn add_fields(&mut self, parent: &str, object: &Value, volumes: &Value) {
        for (field, value) in object.as_object().into_iter().flatten() {
            let path = if parent.is_empty() { field.clone() } else { format!("{parent}.{field}") };
            self.add(&path, field, value, volumes);
        }
    }

    fn add(&mut self, path: &str, field: &str, value: &Value, volumes: &Value) {
        let keyed = |key: &str| format!("{path}[{key}]");
        let named = |item: &Value, key: &str| keyed(item[key].as_str().unwrap_or_default());
        let entries = || value.as_object().into_iter().flatten();
        match field {
            _ if IGNORED.contains(&field) => {}
            "labels" | "annotations" => {
                let counts = |key: &str| {
                    !RELEASE_LABELS.contains(&key)
                        && !["gpu-operator/", "kubectl.kubernetes.io/"].iter().any(|prefix| key.starts_with(prefix))
                };
                self.0.extend(entries().filter(|(key, _)| counts(key)).map(|(key, text)| (keyed(key), text.clone())));
            }
            "limits" | "requests" => {
                let amount = |text: &Value| quantity(text).map_or_else(|| text.clone(), |milli| json!(milli as f64));
                self.0.extend(entries().map(|(resource, text)| (keyed(resource), amount(text))));
            }
            "containers" | "initContainers" | "env" | "ports" | "imagePullSecrets" => {
                // Of two variables with one name, the last counts.
                let by_name: BTreeMap<_, _> = items(value).map(|item| (named(item, "name"), item)).collect();
                by_name.iter().for_each(|(path, item)| self.add_fields(path, item, volumes));
            }
            "volumeMounts" => {
                for mount in items(value) {
                    let path = named(mount, "mountPath");
                    let volume = items(volumes).find(|volume| volume["name"] == mount["name"]);
                    [mount].into_iter().chain(volume).for_each(|part| self.add_fields(&path, part, volumes));
                    self.0.remove(&format!("{path}.name"));
                }
            }
            "tolerations" | "items" => {
                for item in items(value) {
                    let mut parts = Self::default();
                    parts.add_fields("", item, volumes);
                    self.0.insert(keyed(&json!(parts.0).to_string()), json!(true));
                }
            }
            _ if value.is_object() => self.add_fields(path, value, volumes),
            _ => {
                let text = value.to_string();
                let is_blank = ["null", "false", r#""""#, "[]"].contains(&text.as_str());
                if !is_blank && !is_default(field, value) {
                    self.0.insert(path.into(), value.clone());
                }
            }
        }
    }
}

/// Whether both sides are inline scripts. Ours always end in a newline. NVIDIA's have a loop, end in an `exec`, only call
/// the validator, or are part of the command.
fn is_reworded_script(path: &str, theirs: &Value, ours: &Value) -> bool {
    let is_script = |text: &str| text.contains("; done") || text.contains("\nexec ") || text == "nvidia-validator";
    path.ends_with(".args")
        && ours[0].as_str().is_some_and(|script| script.ends_with('\n'))
        && theirs[0].as_str().is_none_or(is_script)
}

/// `drops_secrets` says whether NVIDIA's operator leaves the pull secrets of one of the pod's images out.
fn is_inherited(path: &str, theirs: &Value, ours: &Value, drops_secrets: bool) -> bool {
    let only_ours = path.starts_with("securityContext.")
        || (drops_secrets && path.starts_with("imagePullSecrets["))
        || path.contains(".volumeMounts[/run/host/lib/modules]")
        // These keep a vGPU manager apart from other drivers.
        || (path.starts_with("affinity.podAntiAffinity.") && ours.to_string().contains("nvidia-vgpu-manager"))
        || (path == "labels[app.kubernetes.io/component]" && ours == "nvidia-vgpu-manager");
    (only_ours && theirs.is_null())
        || (path.starts_with("annotations[") && ours.is_null())
        || (path == "containers[nvidia-vfio-manager].env[HOST_ROOT].value" && ours == "/host")
        || (theirs.as_str().is_some_and(|path| path.starts_with(DEFAULT_MPS_ROOT)) && !ours.is_null())
}

/// Whether it is something that we add to every such pod, whatever the settings: the MIG agent, or the affinity that
/// keeps a main DaemonSet off the pools' nodes.
fn is_our_addition(path: &str, ours: &Value) -> bool {
    path.contains("mig-agent]")
        || path.starts_with("containers[nvidia-mig-manager].env[POD_UID]")
        || (path.starts_with("affinity.nodeAffinity.") && ours.to_string().contains("gpu-operator/pool."))
}

/// Whether we only wait less than NVIDIA's operator does, whatever the settings.
fn is_shorter_wait(path: &str, theirs: &Value, ours: &Value) -> bool {
    match path.strip_prefix("containers[nvidia-driver-ctr].startupProbe.") {
        Some("initialDelaySeconds") => (*theirs == 60 || *theirs == 5) && ours.is_null(),
        Some("failureThreshold") => *theirs == 120 && *ours == 126,
        _ => theirs.is_null() && path.contains(&format!("[{POLL_VARIABLE}]")) && (ours == POLL_VARIABLE || ours == "1"),
    }
}

pub fn differences(theirs: &Value, ours: &Value) -> Vec<Difference> {
    let (Facts(theirs), Facts(ours)) = (Facts::of(theirs), Facts::of(ours));
    let has = |path: &str| theirs.contains_key(&format!("{path}.name"));
    let drops_secrets = has("initContainers[k8s-driver-manager]")
        || (has("containers[gpu-feature-discovery]") && has("containers[config-manager]"));
    let paths: BTreeSet<_> = theirs.keys().chain(ours.keys()).collect();
    let differ = |path: &String| {
        let [theirs, ours] = [&theirs, &ours].map(|facts| facts.get(path).unwrap_or(&Value::Null));
        let is_ignored = || {
            is_reworded_script(path, theirs, ours)
                || is_shorter_wait(path, theirs, ours)
                || (theirs.is_null() && is_our_addition(path, ours))
        };
        (theirs != ours && !is_ignored()).then(|| Difference {
            path: path.clone(),
            theirs: theirs.clone(),
            ours: ours.clone(),
            is_inherited: is_inherited(path, theirs, ours, drops_secrets),
        })
    };
    paths.into_iter().filter_map(differ).collect()
}

//! `gpu-operator report`: one archive for a bug report. It never reads a Secret.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::live::{Live, now};
use super::verdicts::examine;
use super::{Exit, Failure, Target};
use crate::json::{items, text};
use crate::model::{Kind, keys};
use crate::yaml;

const MOST_LOGS: usize = 50;
const HIDDEN: &str = "(hidden)";
const CONFIDENTIAL_NAMES: [&str; 6] = ["PASSWORD", "PASSWD", "TOKEN", "SECRET", "KEY", "CREDENTIAL"];

#[derive(Debug, Args)]
pub struct Report {
    /// The archive to write, which must not exist. Or a node, whose versions and faults are printed for its vendor
    #[arg(default_value = "gpu-operator-report.tar.gz", value_name = "FILE or NODE")]
    file: PathBuf,
}

impl Report {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut live = Live::connect(target).await?;
        // A failed read must not keep the archive from being written.
        if let Ok(Some(dossier)) = super::dossier::of(&live.client, &self.file.to_string_lossy()).await {
            return Ok(writeln!(io::stdout(), "{}", dossier.trim_end()).map(|()| Exit::Success)?);
        }
        let is_bare_name = self.file.extension().is_none() && self.file.components().count() == 1;
        if is_bare_name {
            writeln!(io::stderr(), "No node is called {}, so this is taken for a file's name.", self.file.display())?;
        }
        let files = gather(&mut live).await;
        let refuse = |error| Failure::Refused(format!("cannot create {}: {error}", self.file.display()));
        let mut archive =
            tar::Builder::new(GzEncoder::new(File::create_new(&self.file).map_err(refuse)?, Compression::default()));
        for (name, text) in &files {
            let mut header = tar::Header::new_gnu();
            header.set_size(text.len() as u64);
            header.set_mode(0o644);
            header.set_mtime(now().unsigned_abs());
            archive.append_data(&mut header, format!("gpu-operator-report/{name}"), text.as_bytes())?;
        }
        archive.into_inner()?.finish()?;
        writeln!(
            io::stdout(),
            "Wrote {} with {} files. Look through it before you share it.",
            self.file.display(),
            files.len()
        )?;
        Ok(Exit::Success)
    }
}

/// A failed read is written into its file and stops nothing, since a report is most needed when things are broken.
async fn gather(live: &mut Live) -> Vec<(String, String)> {
    let status = examine(live)
        .await
        .map(|(_, verdicts)| verdicts.into_iter().map(|(key, status)| (key.to_string(), json!(status))).collect());
    let mut files = vec![("version.txt".to_owned(), format!("{}\n", env!("CARGO_PKG_VERSION")))];
    let mut add = |name: &str, found: Result<Value, Failure>| {
        let mut value = found.unwrap_or_else(|failure| json!({"error": failure.to_string()}));
        redact(&mut value);
        files.push((format!("{name}.yaml"), yaml::to_string(&value)));
    };
    add("status", status);
    let mut pods = Vec::new();
    use Kind::*;
    for kind in
        Kind::DEFINED.into_iter().chain([Node, RuntimeClass, Deployment, DaemonSet, Module, Pod, ConfigMap, Event])
    {
        if !live.settings.serves(kind) {
            continue;
        }
        let mut objects = Vec::new();
        let listed = live.client.list_here(kind, |object| objects.extend(excerpt(kind, object))).await;
        if kind == Pod {
            pods.clone_from(&objects);
        }
        add(kind.plural(), listed.map(|()| objects.into()).map_err(Failure::from));
    }

    let is_operator = |pod: &Value| pod["metadata"]["labels"]["app"] == "gpu-operator";
    let is_ready = |pod: &Value| {
        items(&pod["status"]["conditions"]).any(|found| found["type"] == "Ready" && found["status"] == "True")
    };
    pods.retain(|pod| is_operator(pod) || !is_ready(pod));
    pods.sort_by_key(|pod| !is_operator(pod));
    let containers = pods.iter().flat_map(|pod| {
        ["initContainers", "containers"].map(|list| items(&pod["spec"][list]).map(move |container| (pod, container)))
    });
    for (pod, container) in containers.flatten().take(MOST_LOGS) {
        let [name, container_name] =
            [&pod["metadata"]["name"], &container["name"]].map(|name| name.as_str().unwrap_or_default());
        let log = if sees_a_secret(pod, container) {
            "Left out, because the container is given a Secret or a password and may have printed it.\n".into()
        } else {
            live.client.log(name, container_name).await.unwrap_or_else(|error| format!("{error}\n"))
        };
        files.push((format!("logs/{name}/{container_name}.log"), hide_credentials(&log)));
    }
    files
}

fn excerpt(kind: Kind, object: &Value) -> Option<Value> {
    let mut object = object.clone();
    let marks_gpu =
        |key: &String| keys::is_nfd_gpu(key) || [keys::GPU_PRESENT, keys::amd::OWNER].contains(&key.as_str());
    match kind {
        // Only the keys are kept, because a ConfigMap may hold a vGPU licence token.
        Kind::ConfigMap => {
            let keys: Vec<_> = object["data"].as_object().into_iter().flat_map(|data| data.keys()).collect();
            return Some(json!({"name": object["metadata"]["name"], "keys": keys}));
        }
        Kind::Node if !object["metadata"]["labels"].as_object().is_some_and(|labels| labels.keys().any(marks_gpu)) => {
            return Some(json!({"name": object["metadata"]["name"], "taints": object["spec"]["taints"]}));
        }
        Kind::Node => object["status"]["images"] = Value::Null,
        _ => {}
    }
    Some(object)
}

fn is_confidential(variable: &Value) -> bool {
    let name = variable["name"].as_str().unwrap_or_default().to_uppercase();
    variable["value"].is_string()
        && CONFIDENTIAL_NAMES.iter().any(|word| name.split('_').any(|part| part.ends_with(word)))
}

fn sees_a_secret(pod: &Value, container: &Value) -> bool {
    let is_secret = |volume: &&Value| {
        volume["secret"].is_object()
            || items(&volume["projected"]["sources"]).any(|source| source["secret"].is_object())
    };
    let mut secrets = items(&pod["spec"]["volumes"]).filter(is_secret);
    items(&container["envFrom"]).any(|source| source["secretRef"].is_object())
        || items(&container["env"])
            .any(|variable| variable["valueFrom"]["secretKeyRef"].is_object() || is_confidential(variable))
        || secrets.any(|volume| items(&container["volumeMounts"]).any(|mount| mount["name"] == volume["name"]))
}

/// Hides passwords that were written into settings, and drops the copies that tools keep of whole objects.
fn redact(value: &mut Value) {
    if is_confidential(value) {
        value["value"] = json!(HIDDEN);
    }
    // A proxy's address needs no scheme, and its password may hold a slash.
    if text(&value["name"]).to_uppercase().ends_with("_PROXY")
        && let Some((_, host)) = text(&value["value"]).rsplit_once('@')
    {
        value["value"] = json!(format!("{HIDDEN}@{host}"));
    }
    match value {
        Value::String(text) => *text = hide_credentials(text),
        Value::Array(items) => items.iter_mut().for_each(redact),
        Value::Object(fields) => {
            // These annotations hold copies of specs as text, in which confidential variables could not be picked out.
            let is_copy = |field: &str| field == keys::ROLLOUTS || field.ends_with("/last-applied-configuration");
            fields.retain(|field, _| field != "managedFields" && !is_copy(field));
            fields.values_mut().for_each(redact);
        }
        _ => {}
    }
}

/// Hides the user and the password in each URL, such as a proxy's.
fn hide_credentials(text: &str) -> String {
    let hide = |(index, part): (usize, &str)| {
        let authority = &part[..part.find(|c: char| c == '/' || c.is_whitespace()).unwrap_or(part.len())];
        authority.rfind('@').filter(|_| index > 0).map_or_else(|| part.into(), |at| format!("{HIDDEN}{}", &part[at..]))
    };
    text.split("://").enumerate().map(hide).collect::<Vec<String>>().join("://")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxys_password_is_hidden_in_every_form_of_its_address() {
        for address in ["me:word@proxy:3128", "http://me:wo/rd@proxy:3128", "http://me:w@rd@proxy:3128"] {
            let mut variable = json!({"name": "https_proxy", "value": address});
            redact(&mut variable);
            assert_eq!(variable["value"], "(hidden)@proxy:3128");
        }
    }
}

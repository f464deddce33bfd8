//! Runs in the MIG manager's container. It holds each of the manager's runs back while that would harm a job, and gives
//! it the merged profiles where merging is on.

mod gate;
mod manager;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use tokio::sync::Notify;
use tracing::{info, warn};

use self::manager::{Manager, Profiles};
use super::{Error, persist, until_terminated};
use crate::cluster::{self, Client, Events};
use crate::mig::entry::Entry;
use crate::mig::merge::{Applied, Generated, OVERRIDDEN, Offer, merge};
use crate::mig::{File, KEY, ORIGINS_KEY, node_config_map};
use crate::model::{Action, Change, Edit, Event, Key, Kind, Subject, keys};
use crate::plan::shorten;
use crate::snapshot::{Node, Object, Outcome, Row};
use crate::yaml;

/// How often a run that is held back looks at the node's pods. The manager's account may list them, but not watch them.
const POLL: Duration = Duration::from_secs(5);

#[derive(Debug, Args)]
pub struct Options {
    /// The ConfigMap with the custom profiles to merge
    #[arg(long, env = "MIG_CUSTOM_CONFIG_MAP")]
    config_map: Option<String>,
    /// The manager's file of profiles, where none are merged
    #[arg(long, env = "CONFIG_FILE")]
    config_file: Option<PathBuf>,
    /// Where to keep the merged file
    #[arg(long)]
    directory: PathBuf,
    #[arg(long, env = "GPU_CLIENTS_FILE")]
    gpu_clients_file: PathBuf,
    #[arg(long, env = "NODE_NAME")]
    node: String,
    #[arg(long, env = "POD_NAMESPACE")]
    pub pod_namespace: String,
    #[arg(long, env = "POD_NAME")]
    pod: String,
    #[arg(long, env = "POD_UID")]
    pod_uid: String,
}

/// The node and its profiles, fresh from the API server.
struct Situation {
    node: Row<Node>,
    /// Only where profiles are merged.
    offer: Option<Offer>,
    /// What the node's label stands for now, if the profile is known here.
    selected: Option<Vec<Entry>>,
}

impl Situation {
    fn label(&self, key: &str) -> &str {
        self.node.view.labels.get(key).unwrap_or_default()
    }

    fn mark(&self) -> String {
        gate::mark(&self.node.view, self.selected.as_ref())
    }
}

/// The manager reads the label before it comes to the barrier. Only for its first run is that surely the label of now.
#[derive(Clone, Copy, PartialEq)]
enum Run {
    First,
    Later,
}

struct Agent<'a> {
    options: &'a Options,
    client: Client,
    events: Events,
    /// The ConfigMap to merge, and the profiles to merge it with.
    merging: Option<(&'a str, Generated)>,
    published: Option<Offer>,
    changed: Arc<Notify>,
}

/// Runs until SIGTERM, or until the manager ends.
pub async fn run(options: &Options, client: Client) -> Result<(), Error> {
    until_terminated(async {
        let merging = match &options.config_map {
            Some(name) => Some((name.as_str(), manager::generate().await?)),
            None => None,
        };
        let events = Events::start(client.clone(), options.pod.clone());
        Agent { options, client, events, merging, published: None, changed: Arc::default() }.serve().await
    })
    .await
}

impl Agent<'_> {
    async fn serve(mut self) -> Result<(), Error> {
        let Options { node, directory, gpu_clients_file, .. } = self.options;
        let mut profiles = Profiles::ItsOwn;
        if let Some((config_map, _)) = self.merging {
            cluster::notify_of_changes::<Object>(&self.client, Kind::ConfigMap, config_map, &self.changed);
            profiles = Profiles::Merged;
        }
        cluster::notify_of_changes::<Node>(&self.client, Kind::Node, node, &self.changed);
        let mut manager = Manager::start(directory, gpu_clients_file, profiles)?;
        // The profile that the last run was given, if there has been a run since the manager started.
        let mut last_run: Option<Option<Vec<Entry>>> = None;
        loop {
            let waiting = tokio::select! {
                run = manager.next_run() => Some(run?),
                () = self.changed.notified(), if self.merging.is_some() => None,
            };
            let situation = match waiting {
                Some(waiting) => {
                    let run = if last_run.is_none() { Run::First } else { Run::Later };
                    // A run that is held up by the API server could do nothing without it either.
                    let Some(situation) = persist("prepare a run", async || self.prepare(run).await).await else {
                        self.hold_back().await;
                        // The label may have changed meanwhile, and the run would apply the one that it has read.
                        manager.restart().await?;
                        last_run = None;
                        continue;
                    };
                    // A run whose profile is unusable gets none, so it can do nothing and is safe to end at any time.
                    let usable = situation.selected.as_ref().and(situation.offer.as_ref());
                    manager.release(waiting, &usable.unwrap_or(&Offer::default()).file()).await?;
                    last_run = Some(situation.selected.clone());
                    situation
                }
                None => {
                    let situation = persist("read the profiles", async || self.look().await).await;
                    let is_worth_a_retry = |last: &mut Option<_>| {
                        let has_failed = last.is_none() || situation.label(keys::MIG_STATE) == keys::MIG_FAILED;
                        has_failed && situation.selected.is_some() && *last != situation.selected
                    };
                    if last_run.take_if(is_worth_a_retry).is_some() {
                        info!(profile = situation.label(keys::MIG_CONFIG), "restarting the manager to try again");
                        manager.restart().await?;
                    }
                    situation
                }
            };
            self.publish(situation).await;
        }
    }

    async fn look(&self) -> Result<Situation, String> {
        let get = async |kind, name| self.client.get(kind, name).await.map_err(|error| error.to_string());
        // The node is read before the ConfigMap, so that an edit made before the label was set is always seen.
        let node = get(Kind::Node, &self.options.node).await?.ok_or("the node does not exist")?;
        let node: Row<Node> = serde_json::from_value(node).map_err(|error| error.to_string())?;
        let Node { labels, annotations, .. } = &node.view;
        let name = labels.get(keys::MIG_CONFIG).unwrap_or_default();
        let Some((config_map, generated)) = &self.merging else {
            let text = self.options.config_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
            let selected = text.and_then(|text| Some(File::read(&text).layouts.remove(name)?.entries));
            return Ok(Situation { node, offer: None, selected });
        };
        let found = get(Kind::ConfigMap, config_map).await?;
        let custom = found.as_ref().and_then(|found| found["data"][KEY].as_str()).map(File::read);
        let missing = format!("ConfigMap {config_map} or its key {KEY} does not exist");

        let applied = annotations.get(keys::MIG_APPLIED).and_then(|json| serde_json::from_str::<Applied>(json).ok());
        let applied =
            applied.filter(|applied| applied.name == name && labels.get(keys::MIG_STATE) != Some(keys::MIG_FAILED));
        let offer = merge(generated, custom.as_ref().ok_or(&missing), applied.as_ref());
        let selected = offer.usable.get(name).cloned();
        Ok(Situation { node, offer: Some(offer), selected })
    }

    async fn awaited(&self, situation: &Situation, run: Run) -> Result<Option<String>, String> {
        if run == Run::First && gate::changes_nothing(&situation.node.view, &situation.mark()) {
            return Ok(None);
        }
        gate::awaited(&self.client, &situation.node.view).await
    }

    /// Gives nothing if the run must wait. Otherwise it records on the node what its label stands for: the manager
    /// applies the label at every start too, and must not find an edit there that would partition the GPUs again.
    async fn prepare(&self, run: Run) -> Result<Option<Situation>, String> {
        let situation = self.look().await?;
        if self.awaited(&situation, run).await?.is_some() {
            return Ok(None);
        }
        let merged = situation.offer.as_ref().and(situation.selected.clone());
        let name = situation.label(keys::MIG_CONFIG);
        let applied = merged.map(|entries| json!(Applied { name: name.into(), entries }).to_string());
        let record = Edit::default()
            .annotation(keys::MIG_APPLIED, applied.as_deref())
            .annotation(keys::MIG_PASSED, Some(&situation.mark()))
            .annotation(keys::MIG_HELD, None);
        self.annotate(&situation.node, record).await?;
        Ok(Some(situation))
    }

    /// Returns once a new manager could run. Until then the node says what it waits for.
    async fn hold_back(&mut self) {
        loop {
            let note = async || {
                let situation = self.look().await?;
                let awaited = self.awaited(&situation, Run::First).await?;
                self.annotate(&situation.node, Edit::default().annotation(keys::MIG_HELD, awaited.as_deref())).await?;
                Ok(awaited.map(|_| situation))
            };
            let Some(situation) = persist("see whether the node has jobs", note).await else { return };
            self.publish(situation).await;
            _ = tokio::time::timeout(POLL, self.changed.notified()).await;
        }
    }

    async fn annotate(&self, node: &Row<Node>, edit: Edit) -> Result<(), String> {
        if edit.annotations.iter().all(|(key, value)| node.view.annotations.get(key) == value.as_deref()) {
            return Ok(());
        }
        self.write(Key::new(Kind::Node, &*node.key), Change::Patch { version: node.version, edit }).await
    }

    async fn write(&self, key: Key, change: Change) -> Result<(), String> {
        match cluster::perform(&self.client, &Action::new(key, change, "")).await {
            Outcome::Done(_) => Ok(()),
            outcome => Err(outcome.failure().unwrap_or("it has changed meanwhile").into()),
        }
    }

    /// Shows the user what has changed. A failure holds up no run, and is tried again at the next change.
    async fn publish(&mut self, Situation { node, offer, .. }: Situation) {
        let Some(offer) = offer.filter(|offer| self.published.as_ref() != Some(offer)) else { return };
        let Options { node: name, pod, pod_uid, .. } = self.options;
        let is_new = |remark: &&_| self.published.as_ref().is_none_or(|earlier| !earlier.remarks.contains(*remark));
        for (reason, text) in offer.remarks.iter().filter(is_new) {
            warn!("{text}");
            let about = Subject::new(&Key::new(Kind::Node, name), &node.view.uid);
            self.events.publish(&Event::new(about, *reason != OVERRIDDEN, reason, shorten(text.clone())));
        }
        let key = Key::new(Kind::ConfigMap, node_config_map(name));
        let mut body = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {
                "name": key.name,
                "labels": {"app.kubernetes.io/component": "nvidia-mig-manager"},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": pod_uid}],
            },
            "data": {KEY: yaml::to_string(&offer.file()), ORIGINS_KEY: yaml::to_string(&json!(offer.origins))},
        });
        if keys::is_label_value(name) {
            body["metadata"]["labels"]["nvidia.com/node-name"] = json!(name);
        }
        match self.write(key, Change::Apply(body)).await {
            Ok(()) => self.published = Some(offer),
            Err(cause) => warn!(cause, "cannot publish the node's profiles"),
        }
    }
}

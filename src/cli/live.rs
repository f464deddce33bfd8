//! A cluster as the operator would see it, through the user's own credentials.

use std::path::PathBuf;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::time::timeout;

use super::chart::Release;
use super::offline::assume_present;
use super::resources::Resources;
use super::{Failure, Target};
use crate::cluster::{Cache, Client, Error, perform};
use crate::json::text;
use crate::model::{Action, Change, Edit, Key, Kind};
use crate::operands::Settings;
use crate::snapshot::{Node, Outcome, Snapshot};
use crate::suggest::did_you_mean;

const PATIENCE: Duration = Duration::from_secs(120);
/// How many times an edit is tried while its object keeps changing.
const ROUNDS: usize = 10;

pub struct Live {
    /// The client is bound to the operator's namespace.
    pub client: Client,
    pub deployment: Option<Value>,
    pub settings: Settings,
    pub cache: Cache,
}

pub fn now() -> i64 {
    Timestamp::now().as_second()
}

pub fn find_node<'a>(snapshot: &'a Snapshot, name: &str) -> Result<&'a Node, Failure> {
    let names = snapshot.nodes.values().map(|node| node.name.as_str());
    let unknown = || Failure::Refused(format!("there is no node {name}{}", did_you_mean(name, names)));
    snapshot.nodes.get(name).ok_or_else(unknown)
}

/// The Deployment of this operator or of NVIDIA's, in whichever namespace.
pub async fn find_operator(client: &Client) -> Result<Option<Value>, Error> {
    let mut deployment = None;
    client
        .list(Kind::Deployment, "app.kubernetes.io/component=gpu-operator", |found| deployment = Some(found.clone()))
        .await?;
    Ok(deployment)
}

/// A client for the operator's namespace, and the operator's Deployment. The namespace is the one asked for if the
/// Deployment is there, or else the one where it is found, or else the one asked for or the context's.
pub async fn locate(target: &Target) -> Result<(Client, Option<Value>), Failure> {
    let client = target.connect().await?;
    if target.namespace.is_some()
        && let Some(deployment) = client.get(Kind::Deployment, "gpu-operator").await?
    {
        return Ok((client, Some(deployment)));
    }
    let deployment = find_operator(&client).await.map_err(|error| match error.code() {
        Some(403) => Failure::HiddenOperator(error),
        _ => error.into(),
    })?;
    Ok(match deployment.as_ref().and_then(|found| found["metadata"]["namespace"].as_str()) {
        Some(namespace) => (client.within(namespace), deployment.clone()),
        None => (client.clone(), client.get(Kind::Deployment, "gpu-operator").await?),
    })
}

/// Tells the user if the operator was found outside the namespace that was asked for.
pub fn note_other_namespace(target: &Target, operators: &str) {
    if let Some(asked) = target.namespace.as_ref().filter(|asked| *asked != operators) {
        eprintln!("note: -n {asked} has no effect: this is about the whole cluster, whose operator is in {operators}");
    }
}

impl Live {
    pub async fn connect(target: &Target) -> Result<Self, Failure> {
        let (client, deployment) = locate(target).await?;
        note_other_namespace(target, client.namespace());
        Ok(Self::start((client, deployment), &Resources::default()))
    }

    /// Connects, reads the users' files, and takes the settings that the operator would have once they were applied.
    pub async fn connect_with(target: &Target, files: &[PathBuf]) -> Result<(Self, Resources), Failure> {
        let mut resources = Resources::load(files)?.refuse_problems()?;
        let (client, deployment) = if target.namespace.is_some() && resources.is_only_for_amd() {
            // Such a release stands beside NVIDIA's, and may not have been installed yet.
            let client = target.connect().await?;
            (client.clone(), client.get(Kind::Deployment, "gpu-operator").await?)
        } else {
            locate(target).await?
        };
        note_other_namespace(target, client.namespace());
        let usual = Release::usual(Some(client.namespace()));
        let name = deployment
            .as_ref()
            .and_then(|found| found["metadata"]["annotations"]["meta.helm.sh/release-name"].as_str());
        resources.render_values(Release { name: name.unwrap_or(usual.name), ..usual })?;
        let resources = resources.refuse_problems()?;
        Ok((Self::start((client, deployment), &resources), resources))
    }

    /// NVIDIA's versions start with a letter, and ours do not.
    pub fn has_nvidias_operator(&self) -> bool {
        let version = self
            .deployment
            .as_ref()
            .and_then(|found| found["metadata"]["labels"]["app.kubernetes.io/version"].as_str());
        version.is_some_and(|version| version.starts_with(char::is_alphabetic))
    }

    fn start((client, deployment): (Client, Option<Value>), resources: &Resources) -> Self {
        let settings = resources.settings(client.namespace(), deployment.as_ref());
        let cache = Cache::start(client.clone(), &settings);
        if resources.items.iter().any(|item| item.is(Kind::GpuCluster) || item.has_dra_pool()) {
            cache.include(&Kind::FOR_DRA);
        }
        Self { cache, client, deployment, settings }
    }

    /// Edits an object as it is now, unless it has gone or the edit is no longer due.
    pub async fn edit(&self, key: &Key, edit: &Edit, is_due: impl Fn(&Value) -> bool) -> Result<(), Failure> {
        self.change(key, |found, version| is_due(found).then(|| Change::Patch { version, edit: edit.clone() })).await
    }

    /// Makes the change that `decide` gives for an object as it is now, and for its version.
    pub async fn change(&self, key: &Key, decide: impl Fn(&Value, u64) -> Option<Change>) -> Result<(), Failure> {
        for _ in 0..ROUNDS {
            let found = self.client.get(key.kind, &key.name).await?.unwrap_or_default();
            let version = text(&found["metadata"]["resourceVersion"]).parse().ok();
            let Some(change) = version.and_then(|version| decide(&found, version)) else { return Ok(()) };
            let action = Action::new(key.clone(), change, "");
            match perform(&self.client, &action).await {
                Outcome::Stale => {}
                outcome => {
                    return outcome.failure().map_or(Ok(()), |why| Err(Failure::Refused(format!("{key}: {why}"))));
                }
            }
        }
        Err(Failure::Refused(format!("{key} keeps changing; try again")))
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot, Failure> {
        self.snapshot_when(|_| true).await
    }

    pub async fn snapshot_with_jobs(&mut self) -> Result<Snapshot, Failure> {
        self.cache.follow_jobs();
        self.snapshot_when(|snapshot| snapshot.jobs.is_some()).await
    }

    async fn snapshot_when(&mut self, is_whole: fn(&Snapshot) -> bool) -> Result<Snapshot, Failure> {
        let synced = async {
            loop {
                self.cache.follow_optional_kinds();
                let is_synced = self.cache.lock().is_synced();
                if is_synced && is_whole(&self.cache.lock().snapshot) {
                    return self.cache.lock().snapshot.clone();
                }
                self.cache.changed().await;
            }
        };
        let too_slow = |_| Failure::Refused(format!("the cluster could not be read within {PATIENCE:?}"));
        let mut snapshot = timeout(PATIENCE, synced).await.map_err(too_slow)?;
        let mut refusals = Vec::new();
        for (kind, (_, answer)) in std::mem::take(&mut snapshot.unseen) {
            match kind {
                // People who may look at a cluster often may not look at its Secrets.
                Kind::Secret => _ = assume_present(&mut snapshot, &self.settings, &[kind]),
                // A cluster without the chart has no CRDs.
                _ if Kind::OURS.contains(&kind) && self.client.lacks(kind.api_version(), kind).await => {}
                _ => refusals.push(answer),
            }
        }
        if refusals.iter().any(|answer| answer.contains("forbidden")) {
            refusals.push("the chart's value rbac.readers grants all that is needed to read".into());
        }
        if refusals.is_empty() { Ok(snapshot) } else { Err(Failure::Refused(refusals.join("\n"))) }
    }
}

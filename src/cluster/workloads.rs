//! Follows all pods of the nodes whose GPUs must be known to be free, with a watch for each node.
//!
//! A node's first list must show every pod that was there when it was asked for. Before Kubernetes 1.31, or with an old
//! etcd, such a list reads all the cluster's pods from etcd, and a hundred at once bring the API server down. So nodes
//! take turns, and where that list is slow they ask the API server's cache for a state that is new enough.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::api::VersionMatch;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Client;
use super::client::PAGE;
use super::collection::{Collection, Listed, Source};
use super::rewatch::{Failure, Rewatch};
use super::watch::{Cursor, Update};
use crate::model::Kind;
use crate::snapshot::{Snapshot, Table, WorkloadPod};

/// A consistent list that takes less than this is not worth avoiding.
const CHEAP: Duration = Duration::from_millis(50);

/// What the pods of one watch have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Node,
    Namespace,
}

impl Scope {
    pub(super) fn tables(self, snapshot: &mut Snapshot) -> &mut BTreeMap<String, Table<WorkloadPod>> {
        if self == Self::Node { &mut snapshot.workloads } else { &mut snapshot.namespaces }
    }
}

/// What the lists so far have shown.
#[derive(Default)]
struct Experience {
    /// What the last consistent list took.
    cost: Duration,
    /// A time, and a version of the pods that includes every change before it. It is not taken from a node, since nodes
    /// may be kept in another etcd.
    newest: Option<(Instant, u64)>,
}

#[derive(Clone)]
pub struct Workloads {
    client: Client,
    /// The node whose turn it is to list holds this lock.
    experience: Arc<Mutex<Experience>>,
}

impl Workloads {
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone(), experience: Arc::default() }
    }

    /// Runs until it is dropped. The first list shows the pods as they are now or later.
    pub fn follow<D: FnMut(Update<WorkloadPod>)>(
        self,
        scope: Scope,
        name: &str,
        mut deliver: D,
    ) -> impl Future<Output = ()> + use<D> {
        let field = if scope == Scope::Node { "spec.nodeName" } else { "metadata.namespace" };
        let source = Source::all(Kind::Pod).everywhere().with_fields(&format!("{field}={name}"));
        let (pods, mut asked) = (Collection::new(&self.client, Kind::Pod.api_version(), source), Instant::now());
        async move {
            let mut rewatch = Rewatch::default();
            loop {
                let Err(failure) = self.follow_until_error(&pods, asked, &mut deliver).await;
                deliver(Update::Interrupted { needs_list: true });
                rewatch.pause(Kind::Pod, &failure, asked.elapsed()).await;
                asked = Instant::now();
            }
        }
    }

    async fn follow_until_error(
        &self,
        pods: &Collection,
        asked: Instant,
        deliver: &mut impl FnMut(Update<WorkloadPod>),
    ) -> Result<Infallible, Failure> {
        let Listed { table, version } = self.list_in_turn(pods, asked).await?;
        deliver(Update::Listed(table));
        Cursor::at(version).watch(pods, deliver).await
    }

    async fn list_in_turn(&self, pods: &Collection, asked: Instant) -> Result<Listed<WorkloadPod>, Failure> {
        let mut experience = self.experience.lock().await;
        // With an old etcd the cache advances only when a pod changes, so it gets as long as a consistent list took.
        if experience.cost > CHEAP
            && let Ok(Ok(listed)) = timeout(experience.cost, self.list_cached(&mut experience, pods, asked)).await
        {
            return Ok(listed);
        }
        let sent = Instant::now();
        let listed = pods.list(|params| params.limit(PAGE)).await;
        experience.cost = sent.elapsed();
        listed.inspect(|listed| experience.newest = Some((sent, listed.version)))
    }

    async fn list_cached(
        &self,
        experience: &mut Experience,
        pods: &Collection,
        asked: Instant,
    ) -> Result<Listed<WorkloadPod>, Failure> {
        let (_, version) = match &mut experience.newest {
            Some(known) if known.0 >= asked => known,
            outdated => outdated.insert((Instant::now(), pods.newest().await?)),
        };
        // With a limit the request would go to etcd after all.
        pods.list(|params| params.at(&version.to_string()).matching(VersionMatch::NotOlderThan)).await
    }
}

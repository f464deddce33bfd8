//! Follows all pods of the nodes whose GPUs must be known to be free.
//!
//! A node's first list must show every pod that was there when it was asked for. Before Kubernetes 1.31, or with an old
//! etcd, such a list reads all the cluster's pods from etcd, and a hundred at once bring the API server down. So nodes
//! take turns, and where that list is slow they ask the API server's cache for a state that is new enough.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use kube::api::VersionMatch;
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, timeout};

use super::Client;
use super::client::PAGE;
use super::collection::{Collection, Listed, Source};
use super::relay::{Relay, Subscription};
use super::rewatch::{Failure, Rewatch};
use super::watch::{Cursor, Update};
use crate::model::Kind;
use crate::snapshot::{Snapshot, Table, WorkloadPod};

/// A consistent list that takes less than this is not worth avoiding.
const CHEAP: Duration = Duration::from_millis(50);
/// So many nodes and namespaces have a watch each. Any more share the `Relay`, which reads every pod's changes.
const OWN_WATCHES: usize = 8;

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
    own_watches: Arc<Semaphore>,
    relay: Arc<Mutex<Weak<Relay>>>,
}

impl Workloads {
    pub fn new(client: &Client) -> Self {
        let own_watches = Arc::new(Semaphore::new(OWN_WATCHES));
        Self { client: client.clone(), experience: Arc::default(), own_watches, relay: Arc::default() }
    }

    /// Runs until it is dropped. The first list shows the pods as they are now or later.
    pub fn follow<D: FnMut(Update<WorkloadPod>)>(
        self,
        scope: Scope,
        name: &str,
        mut deliver: D,
    ) -> impl Future<Output = ()> + use<D> {
        let (name, mut asked) = (name.to_owned(), Instant::now());
        async move {
            let mut rewatch = Rewatch::default();
            loop {
                let Err(failure) = self.follow_until_error(scope, &name, asked, &mut deliver).await;
                deliver(Update::Interrupted { needs_list: true });
                rewatch.pause(Kind::Pod, &failure, asked.elapsed()).await;
                asked = Instant::now();
            }
        }
    }

    fn pods(&self, fields: &str) -> Collection {
        Collection::new(&self.client, Kind::Pod.api_version(), Source::all(Kind::Pod).everywhere().with_fields(fields))
    }

    async fn follow_until_error(
        &self,
        scope: Scope,
        name: &str,
        asked: Instant,
        deliver: &mut impl FnMut(Update<WorkloadPod>),
    ) -> Result<Infallible, Failure> {
        let field = if scope == Scope::Node { "spec.nodeName" } else { "metadata.namespace" };
        let (pods, own_watch) = (self.pods(&format!("{field}={name}")), self.own_watches.try_acquire());
        let (subscription, asked) = match own_watch {
            Ok(_) => (None, asked),
            Err(_) => (Some(self.subscribe(scope, name).await?), Instant::now()),
        };
        let Listed { table, version } = self.list_in_turn(&pods, asked).await?;
        deliver(Update::Listed(table));
        match subscription {
            Some(subscription) => subscription.follow(version, deliver).await,
            None => Cursor::at(version).watch(&pods, deliver).await,
        }
    }

    async fn subscribe(&self, scope: Scope, name: &str) -> Result<Subscription, Failure> {
        let mut running = self.relay.lock().await;
        if let Some(subscription) = running.upgrade().and_then(|relay| relay.subscribe(scope, name)) {
            return Ok(subscription);
        }
        let relay = Relay::start(self.pods("")).await?;
        *running = Arc::downgrade(&relay);
        relay.subscribe(scope, name).ok_or_else(|| Failure::silence("the watch ended at once".into()))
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

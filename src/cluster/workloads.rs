//! Follows all pods of the nodes whose GPUs must be known to be free, with a watch for each node.
//!
//! A node's first list must show every pod that was there when it was asked for. Before Kubernetes 1.31, or with an old
//! etcd, such a list reads all the cluster's pods from etcd, and a hundred at once bring the API server down. So nodes
//! take turns, and where that list is slow they ask the API server's cache for a state that is new enough.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use kube::api::{Api, VersionMatch};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Client;
use super::client::PAGE;
use super::rewatch::{Failure, Rewatch};
use super::watch::{Cursor, Item, Listed, Source, Update, api, list, newest};
use crate::model::Kind;
use crate::snapshot::WorkloadPod;

/// A consistent list that takes less than this is not worth avoiding.
const CHEAP: Duration = Duration::from_millis(50);

type Pods = Api<Item<WorkloadPod, false>>;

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
    pods: Pods,
    /// The node whose turn it is to list holds this lock.
    experience: Arc<Mutex<Experience>>,
}

impl Workloads {
    pub fn new(client: &Client) -> Self {
        Self { pods: api(client, (Kind::Pod, Kind::Pod.api_version()), true), experience: Arc::default() }
    }

    /// Runs until it is dropped. The first list shows the node as it is now or later.
    pub fn follow<D: FnMut(Update<WorkloadPod>)>(
        self,
        node: &str,
        mut deliver: D,
    ) -> impl Future<Output = ()> + use<D> {
        let (source, mut asked) =
            (Source::all(Kind::Pod).with_fields(&format!("spec.nodeName={node}")), Instant::now());
        async move {
            let mut rewatch = Rewatch::default();
            loop {
                let Err(failure) = self.follow_until_error(&source, asked, &mut deliver).await;
                deliver(Update::Interrupted { needs_list: true });
                rewatch.pause(Kind::Pod, &failure, asked.elapsed()).await;
                asked = Instant::now();
            }
        }
    }

    async fn follow_until_error(
        &self,
        source: &Source,
        asked: Instant,
        deliver: &mut impl FnMut(Update<WorkloadPod>),
    ) -> Result<Infallible, Failure> {
        let Listed { table, version } = self.list_in_turn(source, asked).await?;
        deliver(Update::Listed(table));
        Cursor::at(version).watch(&self.pods, source, deliver).await
    }

    async fn list_in_turn(&self, source: &Source, asked: Instant) -> Result<Listed<WorkloadPod>, Failure> {
        let mut experience = self.experience.lock().await;
        // With an old etcd the cache advances only when a pod changes, so it gets as long as a consistent list took.
        if experience.cost > CHEAP
            && let Ok(Ok(listed)) = timeout(experience.cost, self.list_cached(&mut experience, source, asked)).await
        {
            return Ok(listed);
        }
        let sent = Instant::now();
        let listed = list(&self.pods, source.list_params().limit(PAGE)).await;
        experience.cost = sent.elapsed();
        listed.inspect(|listed| experience.newest = Some((sent, listed.version)))
    }

    async fn list_cached(
        &self,
        experience: &mut Experience,
        source: &Source,
        asked: Instant,
    ) -> Result<Listed<WorkloadPod>, Failure> {
        let (_, version) = match &mut experience.newest {
            Some(known) if known.0 >= asked => known,
            outdated => outdated.insert((Instant::now(), newest(&self.pods).await?)),
        };
        // With a limit the request would go to etcd after all.
        list(&self.pods, source.list_params().at(&version.to_string()).matching(VersionMatch::NotOlderThan)).await
    }
}

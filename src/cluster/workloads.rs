//! Follows all pods of the nodes whose GPUs must be known to be free, with a watch for each node.
//!
//! A node's first list must show every pod that was there when it was asked for. Before Kubernetes 1.31, or with an old
//! etcd, such a list reads all the cluster's pods from etcd, and a hundred at once bring the API server down. So nodes
//! take turns, and where that list is slow they ask the API server's cache for a state that is new enough.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ListParams, VersionMatch, WatchEvent, WatchParams};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::client::PAGE;
use super::watch::{Item, PAGE_DEADLINE, Rewatch, Update, api};
use super::{Client, explain};
use crate::model::Kind;
use crate::snapshot::{Table, WorkloadPod};

/// A list that takes less is not worth avoiding.
const CHEAP: Duration = Duration::from_millis(50);
/// kube asks the API server to end a watch after 290 s.
const LONGEST_WATCH: Duration = Duration::from_secs(300);
/// A watch that ends sooner counts as failed, so that resuming cannot spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

type Pods = Api<Item<WorkloadPod, false>>;

struct Listed {
    pods: Table<WorkloadPod>,
    version: String,
}

/// What the lists so far have shown.
#[derive(Default)]
struct Experience {
    /// What the last consistent list took.
    cost: Duration,
    /// A time, and a version of the pods that includes every change before it. It is not taken from a node, since nodes
    /// may be kept in another etcd.
    newest: Option<(Instant, String)>,
}

#[derive(Clone)]
pub struct Workloads {
    pods: Pods,
    /// Held by the node whose turn it is.
    experience: Arc<Mutex<Experience>>,
}

async fn answer<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, String> {
    timeout(deadline, request).await.map_err(|_| format!("it took over {deadline:?}"))?.map_err(|error| explain(&error))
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
        let (fields, mut asked) = (format!("spec.nodeName={node}"), Instant::now());
        async move {
            let mut rewatch = Rewatch::default();
            loop {
                let Err(cause) = self.follow_until_error(&fields, asked, &mut deliver).await;
                deliver(Update::Interrupted);
                rewatch.pause(Kind::Pod, &cause, asked.elapsed()).await;
                asked = Instant::now();
            }
        }
    }

    async fn follow_until_error(
        &self,
        fields: &str,
        asked: Instant,
        deliver: &mut impl FnMut(Update<WorkloadPod>),
    ) -> Result<Infallible, String> {
        let Listed { pods, mut version } = self.list_in_turn(fields, asked).await?;
        deliver(Update::Listed(pods));
        loop {
            let (started, params) = (Instant::now(), WatchParams::default().fields(fields));
            let mut events = pin!(answer(PAGE_DEADLINE, self.pods.watch(&params, &version)).await?);
            while let Some(event) = answer(LONGEST_WATCH, async { events.next().await.transpose() }).await? {
                let (seen, update) = match event {
                    WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod.row.version, Update::Changed(pod.row)),
                    WatchEvent::Deleted(pod) => (pod.row.version, Update::Deleted(pod.row)),
                    WatchEvent::Bookmark(bookmark) => {
                        version = bookmark.metadata.resource_version;
                        continue;
                    }
                    WatchEvent::Error(status) => return Err(status.message),
                };
                version = seen.to_string();
                deliver(update);
            }
            if started.elapsed() < SHORTEST_WATCH {
                return Err("the watch ended at once".into());
            }
        }
    }

    async fn list_in_turn(&self, fields: &str, asked: Instant) -> Result<Listed, String> {
        let mut experience = self.experience.lock().await;
        // With an old etcd the cache moves on only when a pod changes. It gets as long as the other way would take.
        if experience.cost > CHEAP
            && let Ok(listed) = answer(experience.cost, self.list_cached(&mut experience, fields, asked)).await
        {
            return Ok(listed);
        }
        let sent = Instant::now();
        let listed = answer(PAGE_DEADLINE, self.list(ListParams::default().fields(fields).limit(PAGE))).await;
        experience.cost = sent.elapsed();
        listed.inspect(|listed| experience.newest = Some((sent, listed.version.clone())))
    }

    async fn list_cached(&self, experience: &mut Experience, fields: &str, asked: Instant) -> kube::Result<Listed> {
        let (_, version) = match &mut experience.newest {
            Some(newest) if newest.0 >= asked => newest,
            outdated => {
                let sent = Instant::now();
                let first_pod = self.pods.list_metadata(&ListParams::default().limit(1)).await?;
                outdated.insert((sent, first_pod.metadata.resource_version.unwrap_or_default()))
            }
        };
        // With a limit the request would go to etcd after all.
        self.list(ListParams::default().fields(fields).at(version).matching(VersionMatch::NotOlderThan)).await
    }

    async fn list(&self, mut params: ListParams) -> kube::Result<Listed> {
        let mut pods = Table::default();
        loop {
            let page = self.pods.list(&params).await?;
            page.items.into_iter().for_each(|pod| _ = pods.observe(pod.row));
            match page.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(Listed { pods, version: page.metadata.resource_version.unwrap_or_default() }),
            }
        }
    }
}

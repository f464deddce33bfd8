//! Follows one collection: lists it, and then watches it. Each object is read straight into its view.
//!
//! It is not kube's watcher, which resumes after an error without saying when it has. Until then nobody could tell a
//! quiet cluster from a dead watch.

use std::borrow::Cow;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ListParams, ObjectMeta, WatchEvent, WatchParams};
use kube::core::DynamicResourceScope;
use serde::{Deserialize, Deserializer};
use tokio::time::{Instant, timeout};

use super::client::PAGE;
use super::rewatch::{Failure, Rewatch};
use super::{Client, pages};
use crate::model::Kind;
use crate::snapshot::{Row, Table, View};

pub const PAGE_DEADLINE: Duration = Duration::from_secs(70);
/// kube asks the API server to end a watch after 290 s.
const LONGEST_WATCH: Duration = Duration::from_secs(300);
/// A watch that ends sooner counts as failed, so that starting the next cannot spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A resumed watch first sends all that was missed. After this long without an event, that is over.
const REPLAYED: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Source {
    pub kind: Kind,
    /// Whether a namespaced kind is watched outside our namespace too.
    everywhere: bool,
    /// Whether a failed watch resumes from its last version. A fresh list is exact, and so is better where it is cheap.
    resumes: bool,
    labels: String,
    fields: String,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self { kind, everywhere: false, resumes: false, labels: String::new(), fields: String::new() }
    }

    pub fn everywhere(self) -> Self {
        Self { everywhere: true, ..self }
    }

    pub fn resuming(self) -> Self {
        Self { resumes: true, ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { labels: selector.into(), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { fields: selector.into(), ..self }
    }

    pub fn list_params(&self) -> ListParams {
        let [label_selector, field_selector] =
            [&self.labels, &self.fields].map(|text| (!text.is_empty()).then(|| text.clone()));
        ListParams { label_selector, field_selector, ..Default::default() }
    }

    fn watch_params(&self) -> WatchParams {
        let ListParams { label_selector, field_selector, .. } = self.list_params();
        WatchParams { label_selector, field_selector, ..Default::default() }
    }
}

pub enum Update<V> {
    /// What was known may be out of date, until `Resumed` or, if a list is needed, `Listed`.
    Interrupted {
        needs_list: bool,
    },
    Resumed,
    Listed(Table<V>),
    Changed(Row<V>),
    Deleted(Row<V>),
    /// The API server will not show us the collection.
    Refused {
        answer: String,
        is_absent: bool,
    },
}

/// A row, in the shape that kube needs. With `METADATA` the API server sends nothing but metadata.
#[derive(Clone, Debug)]
pub struct Item<V, const METADATA: bool> {
    metadata: ObjectMeta,
    row: Row<V>,
}

impl<'de, V: View, const METADATA: bool> Deserialize<'de> for Item<V, METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { metadata: ObjectMeta::default(), row: V::row(V::Wire::deserialize(deserializer)?) })
    }
}

impl<V, const METADATA: bool> kube::Resource for Item<V, METADATA> {
    /// The kind and its API version.
    type DynamicType = (Kind, &'static str);
    type Scope = DynamicResourceScope;

    fn kind((kind, _): &Self::DynamicType) -> Cow<'_, str> {
        kind.name().into()
    }

    fn group((_, api_version): &Self::DynamicType) -> Cow<'_, str> {
        api_version.rsplit_once('/').unwrap_or_default().0.into()
    }

    fn version((_, api_version): &Self::DynamicType) -> Cow<'_, str> {
        api_version.rsplit('/').next().unwrap_or_default().into()
    }

    fn plural((kind, _): &Self::DynamicType) -> Cow<'_, str> {
        kind.plural().into()
    }

    fn metadata_api() -> bool {
        METADATA
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

pub fn api<V, const METADATA: bool>(
    client: &Client,
    served: (Kind, &'static str),
    everywhere: bool,
) -> Api<Item<V, METADATA>> {
    let kube = pages::with_retries(&client.kube);
    if served.0.is_namespaced() && !everywhere {
        Api::namespaced_with(kube, &client.namespace, &served)
    } else {
        Api::all_with(kube, &served)
    }
}

pub async fn answer<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(timeout(deadline, request).await.map_err(|_| Failure::silence(format!("it took over {deadline:?}")))??)
}

/// A collection as it was at one version.
pub struct Listed<V> {
    pub table: Table<V>,
    pub version: u64,
}

fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

pub async fn list<V: View, const METADATA: bool>(
    api: &Api<Item<V, METADATA>>,
    mut params: ListParams,
) -> Result<Listed<V>, Failure> {
    let mut table = Table::default();
    loop {
        let page = answer(PAGE_DEADLINE, api.list(&params)).await?;
        page.items.into_iter().filter(|item| item.row.view.is_kept()).for_each(|item| _ = table.observe(item.row));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(Listed { table, version: number(page.metadata.resource_version.as_deref()) }),
        }
    }
}

/// A version of the kind that includes every change so far.
pub async fn newest<V: View, const METADATA: bool>(api: &Api<Item<V, METADATA>>) -> Result<u64, Failure> {
    let first = answer(PAGE_DEADLINE, api.list(&ListParams::default().limit(1))).await?;
    Ok(number(first.metadata.resource_version.as_deref()))
}

/// How far a watch has come.
pub struct Cursor {
    version: u64,
    /// While the watch catches up after a failure, the version at which it has surely done so.
    behind: Option<u64>,
}

impl Cursor {
    pub fn at(version: u64) -> Self {
        Self { version, behind: None }
    }

    /// Delivers each change, through one watch after another, until one fails.
    pub async fn watch<V: View, const METADATA: bool>(
        &mut self,
        api: &Api<Item<V, METADATA>>,
        source: &Source,
        deliver: &mut impl FnMut(Update<V>),
    ) -> Result<Infallible, Failure> {
        loop {
            let (started, from) = (Instant::now(), self.version.to_string());
            let mut events = pin!(answer(PAGE_DEADLINE, api.watch(&source.watch_params(), &from)).await?);
            let read = async {
                loop {
                    let next = match self.behind {
                        Some(goal) => match timeout(REPLAYED, events.next()).await {
                            Ok(next) if self.version < goal || !matches!(next, Some(Ok(_))) => next,
                            caught_up => {
                                self.behind = None;
                                deliver(Update::Resumed);
                                let Ok(next) = caught_up else { continue };
                                next
                            }
                        },
                        None => events.next().await,
                    };
                    match next.transpose()? {
                        Some(event) => self.take(event)?.into_iter().for_each(&mut *deliver),
                        None => return Ok(()),
                    }
                }
            };
            answer(LONGEST_WATCH, read).await?;
            if started.elapsed() < SHORTEST_WATCH {
                return Err(Failure::silence("the watch ended at once".into()));
            }
        }
    }

    fn take<V: View, const METADATA: bool>(
        &mut self,
        event: WatchEvent<Item<V, METADATA>>,
    ) -> kube::Result<Option<Update<V>>> {
        let (row, exists) = match event {
            WatchEvent::Added(item) | WatchEvent::Modified(item) => (item.row, true),
            WatchEvent::Deleted(item) => (item.row, false),
            WatchEvent::Bookmark(mark) => {
                self.version = self.version.max(number(Some(&mark.metadata.resource_version)));
                return Ok(None);
            }
            WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
        };
        self.version = self.version.max(row.version);
        Ok(Some(if exists && row.view.is_kept() { Update::Changed(row) } else { Update::Deleted(row) }))
    }
}

/// Runs until it is dropped.
pub async fn follow<V: View, const METADATA: bool>(client: Client, source: Source, mut deliver: impl FnMut(Update<V>)) {
    let (kind, mut rewatch, mut place) = (source.kind, Rewatch::default(), None::<Cursor>);
    loop {
        let (started, mut watched_since) = (Instant::now(), None);
        let served = (kind, client.version_of(kind).await);
        let api = api::<V, METADATA>(&client, served, source.everywhere);
        let attempt = async {
            let cursor = match &mut place {
                Some(cursor) => {
                    let goal = newest(&api).await?;
                    if goal < cursor.version {
                        return Err(Failure::expiry("the cluster has been restored to an earlier state"));
                    }
                    cursor.behind = Some(goal);
                    cursor
                }
                nowhere => {
                    let Listed { table, version } = list(&api, source.list_params().limit(PAGE)).await?;
                    deliver(Update::Listed(table));
                    nowhere.insert(Cursor::at(version))
                }
            };
            watched_since = Some(Instant::now());
            cursor.watch(&api, &source, &mut deliver).await
        };
        let Err(failure) = attempt.await;
        let (lasted, answer) = (watched_since.map(|since| since.elapsed()), failure.cause.clone());
        let update = match failure.code {
            // Rights are checked first, so a kind that does not exist can be forbidden too.
            Some(403) => Update::Refused { answer, is_absent: client.lacks(served.1, kind).await },
            Some(404) => Update::Refused { answer, is_absent: true },
            // Waiting any longer for this kind would hold up all others, with no word of why.
            Some(500..) if rewatch.is_hopeless(started.elapsed(), lasted) => {
                Update::Refused { answer, is_absent: false }
            }
            _ => Update::Interrupted { needs_list: !(source.resumes && place.is_some() && failure.may_pass()) },
        };
        place.take_if(|_| !matches!(update, Update::Interrupted { needs_list: false }));
        deliver(update);
        rewatch.pause(kind, &failure, lasted.unwrap_or_default()).await;
    }
}

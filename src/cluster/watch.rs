//! Follows one collection with kube's watcher, reading each object straight into its view.

use std::borrow::Cow;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::{Api, ObjectMeta};
use kube::core::DynamicResourceScope;
use kube::runtime::watcher::{self, Event, watcher};
use serde::{Deserialize, Deserializer};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::batches::Batches;
use super::client::PAGE;
use super::{Client, delay, explain, pages};
use crate::model::Kind;
use crate::snapshot::{Row, Table, View};

pub const PAGE_DEADLINE: Duration = Duration::from_secs(70);
/// A watch that has lasted this long starts its back-off afresh.
const STEADY: Duration = Duration::from_secs(60);
/// After this many failures in a row, a server's error counts as a refusal.
const PATIENCE: u32 = 4;
/// So it does after one list that took this long to fail.
const SLOW_FAILURE: Duration = Duration::from_secs(20);

pub struct Source {
    pub kind: Kind,
    /// Whether a namespaced kind is watched outside our namespace too.
    pub everywhere: bool,
    pub config: watcher::Config,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self { kind, everywhere: false, config: watcher::Config::default().page_size(PAGE) }
    }

    pub fn everywhere(self) -> Self {
        Self { everywhere: true, ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { config: self.config.labels(selector), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(&format!("metadata.name={name}"))
    }

    pub fn with_fields(self, selector: &str) -> Self {
        Self { config: self.config.fields(selector), ..self }
    }
}

pub enum Update<V> {
    /// What was known may be out of date, until the next `Listed`.
    Interrupted,
    Listed(Table<V>),
    Changed(Row<V>),
    Deleted(Row<V>),
    /// The API server will not show us the collection.
    Refused {
        answer: String,
        is_absent: bool,
    },
}

/// A row, in the shape that the watcher needs. With `METADATA` the API server sends nothing but metadata.
#[derive(Clone, Debug)]
pub struct Item<V, const METADATA: bool> {
    metadata: ObjectMeta,
    pub row: Row<V>,
}

impl<'de, V: View, const METADATA: bool> Deserialize<'de> for Item<V, METADATA> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let row = V::row(V::Wire::deserialize(deserializer)?);
        Ok(Self { metadata: ObjectMeta { resource_version: Some(row.version.to_string()), ..Default::default() }, row })
    }
}

impl<V, const METADATA: bool> kube::Resource for Item<V, METADATA> {
    /// With its API version.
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

/// The back-off of one watch. kube's own is reset by each attempt to list, so a list that keeps failing would be retried
/// every second.
#[derive(Default)]
pub struct Rewatch {
    failures: u32,
}

impl Rewatch {
    /// `took` is the whole attempt's time, and `lasted` that since its list was complete, if it was.
    fn is_hopeless(&self, took: Duration, lasted: Option<Duration>) -> bool {
        match lasted {
            Some(lasted) => lasted < STEADY && self.failures >= PATIENCE,
            None => took > SLOW_FAILURE || self.failures >= PATIENCE,
        }
    }

    pub async fn pause(&mut self, kind: Kind, cause: &str, lasted: Duration) {
        if lasted > STEADY {
            self.failures = 0;
        }
        let pause = delay(Duration::from_millis(500), self.failures, Duration::from_secs(30));
        warn!(%kind, cause, retry_in = ?pause, "cannot watch");
        self.failures = self.failures.saturating_add(1);
        sleep(pause).await;
    }
}

/// Runs until it is dropped.
pub async fn follow<V: View, const METADATA: bool>(
    client: Client,
    source: Source,
    mut batches: Option<Batches>,
    mut deliver: impl FnMut(Update<V>),
) {
    let Source { kind, everywhere, config } = source;
    let mut rewatch = Rewatch::default();
    loop {
        let started = Instant::now();
        let served = (kind, client.version_of(kind).await);
        let api = api::<V, METADATA>(&client, served, everywhere);
        let mut listed_at = None;
        let mut noting_the_list = |update| {
            if matches!(update, Update::Listed(_)) {
                listed_at = Some(Instant::now());
            }
            deliver(update);
        };
        let (cause, code) =
            follow_until_error(watcher(api, config.clone()), batches.as_mut(), &mut noting_the_list).await;
        let lasted = listed_at.map(|at| at.elapsed());
        deliver(match code {
            // Rights are checked first, so a kind that does not exist can be forbidden too.
            403 => Update::Refused { answer: cause.clone(), is_absent: client.lacks(served.1, kind).await },
            404 => Update::Refused { answer: cause.clone(), is_absent: true },
            // Waiting any longer for this kind would hold up all others, with no word of why.
            500.. if rewatch.is_hopeless(started.elapsed(), lasted) => {
                Update::Refused { answer: cause.clone(), is_absent: false }
            }
            _ => Update::Interrupted,
        });
        rewatch.pause(kind, &cause, lasted.unwrap_or_default()).await;
    }
}

/// Returns the cause, and the status code if a list or a watch was refused.
///
/// The watcher would resume after an error, but without saying when it has: until then nobody could tell a quiet
/// cluster from a dead watch. So every error leads to a fresh list.
async fn follow_until_error<V: View, const METADATA: bool>(
    events: impl futures::Stream<Item = watcher::Result<Event<Item<V, METADATA>>>>,
    mut batches: Option<&mut Batches>,
    deliver: &mut impl FnMut(Update<V>),
) -> (String, u16) {
    let mut events = pin!(events);
    let mut listing = None;
    loop {
        let next = if listing.is_some() {
            timeout(PAGE_DEADLINE, events.next()).await.ok().flatten()
        } else if let Some(batches) = &mut batches {
            batches.next(&mut events).await
        } else {
            events.next().await
        };
        match next {
            Some(Ok(Event::Init)) => listing = Some(Table::default()),
            Some(Ok(Event::InitApply(item))) => {
                if item.row.view.is_kept() {
                    listing.get_or_insert_default().observe(item.row);
                }
            }
            Some(Ok(Event::InitDone)) => deliver(Update::Listed(listing.take().unwrap_or_default())),
            Some(Ok(Event::Apply(item))) if item.row.view.is_kept() => deliver(Update::Changed(item.row)),
            Some(Ok(Event::Apply(item) | Event::Delete(item))) => deliver(Update::Deleted(item.row)),
            Some(Err(
                watcher::Error::InitialListFailed(kube::Error::Api(status))
                | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
            )) => {
                return (status.message, status.code);
            }
            Some(Err(error)) => return (explain(&error), 0),
            None => return (format!("a page took over {PAGE_DEADLINE:?}"), 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_fails_slowly_or_again_and_again_is_hopeless_and_a_steady_watch_is_not() {
        let (fresh, failing, second) = (Rewatch::default(), Rewatch { failures: 4 }, Duration::from_secs(1));
        assert!(!fresh.is_hopeless(second, None));
        assert!(fresh.is_hopeless(pages::pauses().sum(), None));
        assert!(failing.is_hopeless(second, None) && failing.is_hopeless(STEADY * 2, None));
        assert!(!failing.is_hopeless(STEADY * 3, Some(STEADY * 2)));
    }
}

//! Follows one collection: lists it, and then watches it.
//!
//! It is not kube's watcher, which resumes after an error without saying when it has. Until then nobody could tell a
//! quiet cluster from a dead watch.

use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use kube::api::WatchEvent;
use tokio::task::AbortHandle;
use tokio::time::{Instant, timeout};

use super::Client;
use super::client::PAGE;
use super::collection::{Collection, Listed, Source, answer, number};
use super::rewatch::{Failure, Rewatch};
use crate::snapshot::{Row, Table, View, WatchFault};

/// kube asks the API server to end a watch after 290 s.
const LONGEST_WATCH: Duration = Duration::from_secs(300);
/// A watch that ends sooner counts as failed, so that starting the next cannot spin.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// A resumed watch first sends all that was missed. After this long without an event, that is over.
const REPLAYED: Duration = Duration::from_millis(100);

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
        fault: WatchFault,
    },
}

/// A watch that ends when this is dropped.
pub struct Running(AbortHandle);

impl Running {
    pub fn spawn(watch: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(tokio::spawn(watch).abort_handle())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.abort();
    }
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
    pub async fn watch<V: View>(
        &mut self,
        collection: &Collection,
        deliver: &mut impl FnMut(Update<V>),
    ) -> Result<Infallible, Failure> {
        loop {
            let started = Instant::now();
            let mut events = pin!(collection.events(self.version).await?);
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

    fn take<V: View>(&mut self, event: WatchEvent<Row<V>>) -> kube::Result<Option<Update<V>>> {
        let (row, exists) = match event {
            WatchEvent::Added(row) | WatchEvent::Modified(row) => (row, true),
            WatchEvent::Deleted(row) => (row, false),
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
pub async fn follow<V: View>(client: Client, source: Source, mut deliver: impl FnMut(Update<V>)) {
    let (kind, mut rewatch, mut place) = (source.kind, Rewatch::default(), None::<Cursor>);
    loop {
        let (started, mut watched_since) = (Instant::now(), None);
        let api_version = client.version_of(kind).await;
        let collection = Collection::new(&client, api_version, source.clone());
        let attempt = async {
            let cursor = match &mut place {
                Some(cursor) => {
                    let goal = collection.newest().await?;
                    if goal < cursor.version {
                        return Err(Failure::expiry("the cluster has been restored to an earlier state"));
                    }
                    cursor.behind = Some(goal);
                    cursor
                }
                nowhere => {
                    let Listed { table, version } = collection.list(|params| params.limit(PAGE)).await?;
                    deliver(Update::Listed(table));
                    nowhere.insert(Cursor::at(version))
                }
            };
            watched_since = Some(Instant::now());
            cursor.watch(&collection, &mut deliver).await
        };
        let Err(failure) = attempt.await;
        let (lasted, answer) = (watched_since.map(|since| since.elapsed()), failure.cause.clone());
        let update = match failure.code {
            // Rights are checked first, so a kind that does not exist can be forbidden too.
            Some(403) if !client.lacks(api_version, kind).await => {
                Update::Refused { answer, fault: WatchFault::Forbidden }
            }
            Some(403 | 404) => Update::Refused { answer, fault: WatchFault::Absent },
            // Waiting any longer for this kind would hold up all others, with no word of why.
            Some(500..) if rewatch.is_hopeless(started.elapsed(), lasted) => {
                Update::Refused { answer, fault: WatchFault::Failing }
            }
            _ => Update::Interrupted { needs_list: !(source.resumes && place.is_some() && failure.may_pass()) },
        };
        place.take_if(|_| !matches!(update, Update::Interrupted { needs_list: false }));
        deliver(update);
        rewatch.pause(kind, &failure, lasted.unwrap_or_default()).await;
    }
}

//! The requests that list and watch one collection. Each object is read straight into its view.

use std::future::ready;
use std::io::ErrorKind;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, Stream, StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ListMeta;
use kube::Error::{BuildRequest, ReadEvents, SerdeError};
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::timeout;

use super::client::{api_path, close_afterwards};
use super::rewatch::Failure;
use super::{Client, pages};
use crate::model::Kind;
use crate::snapshot::{Row, Table, View};

const PAGE_DEADLINE: Duration = Duration::from_secs(70);
/// In bytes.
const USUAL_EVENT: usize = 16 * 1024;

#[derive(Clone)]
pub struct Source {
    pub kind: Kind,
    /// Whether a namespaced kind is watched outside our namespace too.
    everywhere: bool,
    /// Whether a failed watch resumes from its last version. A fresh list is exact, and so is better where it is cheap.
    pub resumes: bool,
    only_metadata: bool,
    labels: String,
    fields: String,
}

impl Source {
    pub fn all(kind: Kind) -> Self {
        Self {
            kind,
            everywhere: false,
            resumes: false,
            only_metadata: false,
            labels: String::new(),
            fields: String::new(),
        }
    }

    pub fn everywhere(self) -> Self {
        Self { everywhere: true, ..self }
    }

    pub fn resuming(self) -> Self {
        Self { resumes: true, ..self }
    }

    pub fn only_metadata(self) -> Self {
        Self { only_metadata: true, ..self }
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

    fn list_params(&self) -> ListParams {
        let [label_selector, field_selector] =
            [&self.labels, &self.fields].map(|text| (!text.is_empty()).then(|| text.clone()));
        ListParams { label_selector, field_selector, ..Default::default() }
    }

    fn watch_params(&self) -> WatchParams {
        let ListParams { label_selector, field_selector, .. } = self.list_params();
        WatchParams { label_selector, field_selector, ..Default::default() }
    }
}

/// A collection as it was at one version.
pub struct Listed<V> {
    pub table: Table<V>,
    pub version: u64,
}

#[derive(Deserialize)]
#[serde(bound = "T: DeserializeOwned")]
struct Page<T> {
    #[serde(default)]
    metadata: ListMeta,
    /// It may be null. Naming its reader keeps serde from taking a missing field for null.
    #[serde(deserialize_with = "Option::deserialize")]
    items: Option<Vec<T>>,
}

pub async fn answer<T>(deadline: Duration, request: impl Future<Output = kube::Result<T>>) -> Result<T, Failure> {
    Ok(timeout(deadline, request).await.map_err(|_| Failure::silence(format!("it took over {deadline:?}")))??)
}

pub fn number(version: Option<&str>) -> u64 {
    version.and_then(|version| version.parse().ok()).unwrap_or_default()
}

pub struct Collection {
    kube: kube::Client,
    requests: kube::core::Request,
    source: Source,
}

impl Collection {
    pub fn new(client: &Client, api_version: &str, source: Source) -> Self {
        let path = match source.everywhere {
            true => format!("{}/{}", api_path(api_version), source.kind.plural()),
            false => client.path_in(api_version, source.kind, "").trim_end_matches('/').into(),
        };
        Self { kube: client.kube.clone(), requests: kube::core::Request::new(path), source }
    }

    async fn page<T: DeserializeOwned>(&self, params: &ListParams) -> Result<Page<T>, Failure> {
        let ask = || async {
            let Self { kube, requests, source } = self;
            let request = if source.only_metadata { requests.list_metadata(params) } else { requests.list(params) };
            let mut request = request.map_err(BuildRequest)?;
            if params.continue_token.is_some() {
                close_afterwards(&mut request);
            }
            kube.request_text(request).await
        };
        let may_pass = |error: &_| !matches!(error, kube::Error::Api(status) if !pages::may_pass(status.code));
        let text = answer(PAGE_DEADLINE, pages::ask_for(params, ask, may_pass)).await?;
        Ok(serde_json::from_str(&text).map_err(SerdeError)?)
    }

    /// `options` adds a page size or a version to the source's selectors.
    pub async fn list<V: View>(&self, options: impl FnOnce(ListParams) -> ListParams) -> Result<Listed<V>, Failure> {
        let (mut table, mut params) = (Table::default(), options(self.source.list_params()));
        loop {
            let Page { metadata, items } = self.page::<Row<V>>(&params).await?;
            items.into_iter().flatten().filter(|row| row.view.is_kept()).for_each(|row| _ = table.observe(row));
            match metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(Listed { table, version: number(metadata.resource_version.as_deref()) }),
            }
        }
    }

    /// A version of the kind that includes every change so far.
    pub async fn newest(&self) -> Result<u64, Failure> {
        let first = self.page::<IgnoredAny>(&ListParams::default().limit(1)).await?;
        Ok(number(first.metadata.resource_version.as_deref()))
    }

    /// The changes after a version, until the server or a proxy ends the watch.
    pub async fn events<V: View>(
        &self,
        after: u64,
    ) -> Result<impl Stream<Item = kube::Result<WatchEvent<Row<V>>>> + use<V>, Failure> {
        let (Self { kube, requests, source }, after) = (self, after.to_string());
        let request = match source.only_metadata {
            true => requests.watch_metadata(&source.watch_params(), &after),
            false => requests.watch(&source.watch_params(), &after),
        };
        Ok(read_events(answer(PAGE_DEADLINE, kube.request_stream(request.map_err(BuildRequest)?)).await?))
    }
}

/// An event that is cut off is left out, since the next watch sends it again. kube's own reader would keep a buffer of
/// twice the largest event for each watch.
fn read_events<T: DeserializeOwned>(body: impl AsyncBufRead) -> impl Stream<Item = kube::Result<WatchEvent<T>>> {
    let events = stream::unfold((Box::pin(body), String::new()), async |(mut body, mut line)| {
        let event = match body.read_line(&mut line).await {
            Ok(0) => return None,
            Ok(_) => serde_json::from_str(&line).map_err(SerdeError),
            Err(error) => Err(ReadEvents(error)),
        };
        line.clear();
        line.shrink_to(USUAL_EVENT);
        Some((event, (body, line)))
    });
    events.take_while(|event| {
        ready(match event {
            Err(ReadEvents(error)) => error.kind() != ErrorKind::UnexpectedEof,
            Err(SerdeError(error)) => !error.is_eof(),
            _ => true,
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_event_that_is_cut_off_ends_the_watch_and_an_unreadable_one_fails_it() {
        let read = async |rest: &str| {
            let body = format!("{{\"type\":\"ADDED\",\"object\":{{}}}}\n{rest}");
            read_events::<IgnoredAny>(body.as_bytes()).map(|event| event.is_ok()).collect::<Vec<_>>().await
        };
        assert_eq!(read(r#"{"type":"ADDED","object":{"meta"#).await, [true]);
        assert_eq!(read("<html>\n").await, [true, false]);
    }

    #[test]
    fn an_answer_without_items_is_no_empty_list() {
        let is_a_page = |json| serde_json::from_str::<Page<IgnoredAny>>(json).is_ok();
        assert_eq!([r#"{"items":[]}"#, r#"{"items":null}"#, "{}"].map(is_a_page), [true, true, false]);
    }
}

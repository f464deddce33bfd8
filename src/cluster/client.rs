//! Single requests, each with a deadline and none retried behind our back.

use std::time::Duration;

use http::header::{CONNECTION, CONTENT_TYPE, HeaderValue, USER_AGENT};
use http::{Method, Request};
use kube::api::ListParams;
use kube::core::Status;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::sign_in;
use super::{ConnectError, pages};
use crate::json::Shallow;
use crate::model::Kind;
use crate::model::keys::FIELD_MANAGER;

pub const JSON: &str = "application/json";
/// A page of a list is small, because it is held as bytes, as text and parsed at once.
pub const PAGE: u32 = 100;
/// In bytes. The answer to a write repeats its object.
const LARGE_WRITE: usize = 32 * 1024;

#[derive(Clone)]
pub struct Client {
    pub(super) kube: kube::Client,
    /// The operator's namespace.
    pub(super) namespace: String,
    deadline: Duration,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.message)]
    Answer(Box<Status>),
    #[error("the API server did not answer: {0}")]
    NoAnswer(String),
}

impl Error {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Answer(status) => Some(status.code),
            Self::NoAnswer(_) => None,
        }
    }

    /// Whether trying again is of no use until someone acts.
    pub fn is_lasting(&self) -> bool {
        self.code().is_some_and(|code| (400..500).contains(&code) && ![401, 409, 429].contains(&code))
    }
}

pub fn parse<T: DeserializeOwned>(json: &str) -> Result<T, Error> {
    serde_json::from_str(json).map_err(|error| Error::NoAnswer(format!("what it sent cannot be read: {error}")))
}

/// An error with its causes, which is where "connection refused" is found.
pub fn explain(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string);
    causes.fold(error.to_string(), |text, cause| if text.contains(&cause) { text } else { format!("{text}: {cause}") })
}

pub(super) fn api_path(api_version: &str) -> String {
    format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
}

/// For a request with a long answer. A connection keeps the buffer that it has grown, of up to 400 KiB.
pub(super) fn close_afterwards(request: &mut Request<Vec<u8>>) {
    request.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
}

impl Client {
    /// Each client has its own connections.
    pub fn new(mut config: kube::Config, namespace: &str, deadline: Duration) -> Result<Self, ConnectError> {
        config.default_retry = false;
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("gpu-operator/", env!("CARGO_PKG_VERSION")))));
        Ok(Self { kube: sign_in(&config)?, namespace: namespace.into(), deadline })
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// The path of an object. A namespaced object is in our namespace, unless its name is `namespace/name`.
    pub(super) fn path(&self, kind: Kind, name: &str) -> String {
        self.path_in(kind.api_version(), kind, name)
    }

    pub(super) fn path_in(&self, api_version: &str, kind: Kind, name: &str) -> String {
        let (namespace, name) = name.split_once('/').unwrap_or((&self.namespace, name));
        let scope = if kind.is_namespaced() { format!("namespaces/{namespace}/") } else { String::new() };
        format!("{}/{scope}{}/{name}", api_path(api_version), kind.plural())
    }

    pub(super) async fn read<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        parse(&self.send(Request::get(path).body(Vec::new())).await?)
    }

    /// An object as the API server has it now, if it exists.
    pub async fn get(&self, kind: Kind, name: &str) -> Result<Option<Value>, Error> {
        match self.read(&self.path_in(self.version_of(kind).await, kind, name)).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            answer => answer.map(|Shallow(object)| Some(object)),
        }
    }

    /// Asks for an object to be deleted, and says whether it was there.
    pub async fn delete(&self, kind: Kind, name: &str) -> Result<bool, Error> {
        match self.write(Method::DELETE, &self.path(kind, name), JSON, &serde_json::json!({})).await {
            Err(error) if error.code() == Some(404) => Ok(false),
            answer => answer.map(|_| true),
        }
    }

    /// Shows `each` the objects of a kind, in every namespace, that match a label selector.
    pub async fn list(&self, kind: Kind, selector: &str, each: impl FnMut(&Value)) -> Result<(), Error> {
        self.list_at(&format!("{}/{}", api_path(self.version_of(kind).await), kind.plural()), selector, each).await
    }

    /// Shows `each` all objects of a kind, but only those in our namespace if the kind is namespaced.
    pub async fn list_here(&self, kind: Kind, each: impl FnMut(&Value)) -> Result<(), Error> {
        self.select_here(kind, "", each).await
    }

    /// The same for the objects that match a label selector.
    pub async fn select_here(&self, kind: Kind, selector: &str, each: impl FnMut(&Value)) -> Result<(), Error> {
        self.list_at(self.path(kind, "").trim_end_matches('/'), selector, each).await
    }

    /// Lists a kind in every namespace, in one answer from the API server's cache, which may be a moment behind.
    pub async fn list_cached<T: DeserializeOwned>(
        &self,
        kind: Kind,
        labels: &str,
        fields: &str,
    ) -> Result<Vec<T>, Error> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        let collection =
            kube::core::Request::new(format!("{}/{}", api_path(self.version_of(kind).await), kind.plural()));
        let params = ListParams::default().labels(labels).fields(fields).match_any();
        Ok(parse::<List<T>>(&self.send(collection.list(&params)).await?)?.items.unwrap_or_default())
    }

    /// The end of a container's log.
    pub async fn log(&self, pod: &str, container: &str) -> Result<String, Error> {
        let path = format!("{}/log?container={container}&tailLines=2000&limitBytes=1000000", self.path(Kind::Pod, pod));
        self.send(Request::get(path).body(Vec::new())).await
    }

    async fn list_at(&self, path: &str, selector: &str, mut each: impl FnMut(&Value)) -> Result<(), Error> {
        let collection = kube::core::Request::new(path);
        let mut params = ListParams::default().labels(selector).limit(PAGE);
        loop {
            let may_pass = |error: &Error| error.code().is_none_or(pages::may_pass);
            let text = pages::ask_for(&params, || self.send(collection.list(&params)), may_pass).await?;
            let Shallow(page) = parse(&text)?;
            page["items"].as_array().into_iter().flatten().for_each(&mut each);
            match page["metadata"]["continue"].as_str().filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(token),
                None => return Ok(()),
            }
        }
    }

    /// Server-side apply, which takes the fields that it sends from whoever has them.
    pub(super) async fn apply(&self, path: &str, body: &Value) -> Result<String, Error> {
        self.write(Method::PATCH, &format!("{path}?force=true"), "application/apply-patch+yaml", body).await
    }

    pub(super) async fn write(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<String, Error> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let request = Request::builder().method(method).uri(format!("{path}{separator}fieldManager={FIELD_MANAGER}"));
        self.send(request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes())).await
    }

    async fn send(&self, request: Result<Request<Vec<u8>>, impl std::error::Error>) -> Result<String, Error> {
        let mut request = request
            .map_err(|error| Error::Answer(Status::failure(&explain(&error), "BadRequest").with_code(400).boxed()))?;
        if request.body().len() > LARGE_WRITE {
            close_afterwards(&mut request);
        }
        match tokio::time::timeout(self.deadline, self.kube.request_text(request)).await {
            Ok(Ok(text)) => Ok(text),
            Ok(Err(kube::Error::Api(status))) => Err(Error::Answer(status)),
            Ok(Err(error)) => Err(Error::NoAnswer(explain(&error))),
            Err(_) => Err(Error::NoAnswer(format!("it took over {:?}", self.deadline))),
        }
    }
}

//! An Event that is to be published.

use serde::Serialize;

use super::Key;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subject {
    pub api_version: String,
    pub kind: String,
    /// Empty for an object that has none.
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Subject {
    pub fn new(key: &Key, uid: &str) -> Self {
        let (namespace, name) = key.name.split_once('/').unwrap_or(("", &key.name));
        let (api_version, kind) = (key.kind.api_version().into(), key.kind.name().into());
        Self { api_version, kind, namespace: namespace.into(), name: name.into(), uid: uid.into() }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub about: Subject,
    pub warning: bool,
    pub reason: String,
    pub note: String,
    /// The prefix of the Event's name. The default is the name of the object that it is about.
    pub name: Option<&'static str>,
    pub annotations: Vec<(&'static str, String)>,
}

impl Event {
    pub fn new(about: Subject, warning: bool, reason: &str, note: String) -> Self {
        Self { about, warning, reason: reason.into(), note, name: None, annotations: Vec::new() }
    }
}

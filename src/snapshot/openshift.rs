//! What an OpenShift cluster says of itself. Each of the three kinds has one object that counts.

use serde_json::Value;

use super::{Row, Table, View};
use crate::api::StringMap;
use crate::json::{Shallow, items, text};
use crate::operands::nvidia::openshift::{OpenShift, Proxy, ToolkitImages};

#[derive(Clone, Debug, Default)]
pub struct OpenShiftViews {
    pub versions: Table<Version>,
    pub proxies: Table<Proxy>,
    pub toolkits: Table<ToolkitImages>,
}

impl OpenShiftViews {
    /// Gives nothing on a cluster that is not OpenShift.
    pub fn detect(&self) -> Option<OpenShift<'_>> {
        let Version(version) = self.versions.values().next()?;
        Some(OpenShift { version, proxy: self.proxies.values().next(), toolkit: self.toolkits.values().next() })
    }
}

/// OpenShift's major and minor version, such as `4.18`.
#[derive(Clone, Debug, PartialEq)]
pub struct Version(String);

fn row<V>(object: &Value, view: V) -> Row<V> {
    Row::new(text(&object["metadata"]["name"]), text(&object["metadata"]["resourceVersion"]), view)
}

impl View for Version {
    type Wire = Shallow;

    fn row(Shallow(object): Shallow) -> Row<Self> {
        // The newest comes first. While the cluster is being installed, none has been completed.
        let history = || items(&object["status"]["history"]);
        let current = history().find(|entry| entry["state"] == "Completed").or(history().last());
        let parts: Vec<_> = current.map_or("", |entry| text(&entry["version"])).split('.').take(2).collect();
        row(&object, Self(parts.join(".")))
    }
}

impl View for Proxy {
    type Wire = Shallow;

    fn row(Shallow(object): Shallow) -> Row<Self> {
        let spec = &object["spec"];
        let [http, https, exceptions] = ["httpProxy", "httpsProxy", "noProxy"].map(|field| text(&spec[field]).into());
        row(&object, Self { http, https, exceptions, trusted_ca: text(&spec["trustedCA"]["name"]).into() })
    }
}

impl View for ToolkitImages {
    type Wire = Shallow;

    fn row(Shallow(stream): Shallow) -> Row<Self> {
        let tags = || items(&stream["spec"]["tags"]).map(|tag| (text(&tag["name"]), text(&tag["from"]["name"])));
        let usable = tags().filter(|(name, image)| !["", "latest"].contains(name) && !image.is_empty());
        let by_release: StringMap = usable.map(|(name, image)| (name.into(), image.into())).collect();
        row(&stream, Self { by_release, is_broken: tags().any(|(name, _)| name.is_empty()) })
    }
}

//! Finds out what the API server serves, and speaks to one that has Dynamic Resource Allocation only as a beta.

use serde_json::Value;

use super::Client;
use super::client::api_path;
use crate::model::Kind;

impl Client {
    /// Whether the API server says that it has no such kind. Anyone may ask, even without rights to the kind.
    pub async fn lacks(&self, api_version: &str, kind: Kind) -> bool {
        match self.read::<Value>(&api_path(api_version)).await {
            Ok(served) => crate::json::items(&served["resources"]).all(|resource| resource["name"] != kind.plural()),
            Err(error) => error.code() == Some(404),
        }
    }

    /// The version to use for a kind. It is asked for each time, since clusters are upgraded under us.
    pub(super) async fn version_of(&self, kind: Kind) -> &'static str {
        for version in kind.versions() {
            if !self.lacks(version, kind).await {
                return version;
            }
        }
        kind.api_version()
    }
}

/// An object that we apply, as it is spelt in another version of its API.
pub fn convert(body: &Value, api_version: &str) -> Value {
    let mut body = body.clone();
    body["apiVersion"] = api_version.into();
    let requests = body.pointer_mut("/spec/spec/devices/requests").filter(|_| api_version.ends_with("/v1beta1"));
    for request in requests.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut) {
        if let Some(Value::Object(fields)) = request.remove("exactly") {
            request.extend(fields);
        }
    }
    body
}

//! Publishes Events in the background. One that cannot be published is logged and dropped.

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::warn;

use super::client::{Client, JSON};
use crate::model::Event;

const QUEUE: usize = 1024;

pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// `instance` names this process.
    pub fn start(client: Client, instance: String) -> Self {
        let (sender, mut queue) = mpsc::channel::<Event>(QUEUE);
        tokio::spawn(async move {
            while let Some(Event { about, uid, warning, reason, note, name: prefix }) = queue.recv().await {
                // Events about cluster-scoped objects belong in `default`.
                let (namespace, name) = about.name.split_once('/').unwrap_or(("", &about.name));
                let home = if namespace.is_empty() { "default" } else { namespace };
                let body = json!({
                    "metadata": {"generateName": format!("{}-", prefix.unwrap_or(name))},
                    "eventTime": MicroTime(Timestamp::now()),
                    "regarding": {"apiVersion": about.kind.api_version(), "kind": about.kind.name(), "namespace": namespace, "name": name, "uid": uid},
                    "type": if warning { "Warning" } else { "Normal" },
                    "action": "Reconcile",
                    "reason": reason,
                    "note": note,
                    "reportingController": "gpu-operator",
                    "reportingInstance": instance,
                });
                if let Err(error) = client
                    .write(Method::POST, &format!("/apis/events.k8s.io/v1/namespaces/{home}/events"), JSON, &body)
                    .await
                {
                    warn!(%about, %error, "an Event was not published");
                }
            }
        });
        Self(sender)
    }

    pub fn publish(&self, event: &Event) {
        if self.0.try_send(event.clone()).is_err() {
            warn!(about = %event.about, "an Event was dropped, because too many are waiting");
        }
    }
}

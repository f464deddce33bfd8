//! Publishes Events in the background. One that cannot be published is logged and dropped.

use std::collections::BTreeMap;

use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::warn;

use super::client::{Client, JSON};
use crate::model::Event;

/// The start of a rollout tells every job in the fleet.
const QUEUE: usize = 16_384;

pub struct Events(mpsc::Sender<Event>);

impl Events {
    /// `instance` names this process.
    pub fn start(client: Client, instance: String) -> Self {
        let (sender, mut queue) = mpsc::channel::<Event>(QUEUE);
        tokio::spawn(async move {
            while let Some(Event { about, warning, reason, note, name: prefix, annotations }) = queue.recv().await {
                // Events about cluster-scoped objects belong in `default`.
                let home = if about.namespace.is_empty() { "default" } else { &about.namespace };
                let body = json!({
                    "metadata": {"generateName": format!("{}-", prefix.unwrap_or(&about.name)), "annotations": BTreeMap::from_iter(annotations)},
                    "eventTime": MicroTime(Timestamp::now()),
                    "regarding": about,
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
                    warn!(about = about.name, %error, "an Event was not published");
                }
            }
        });
        Self(sender)
    }

    pub fn publish(&self, event: &Event) {
        if self.0.try_send(event.clone()).is_err() {
            warn!(about = event.about.name, "an Event was dropped, because too many are waiting");
        }
    }
}

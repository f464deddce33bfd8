//! Asks again for a page that fails in the middle of a list. kube's watcher would start the list over, and a busy API
//! server hardly ever serves the hundreds of pages of a large fleet in a row.

use std::time::Duration;

use http::{Request, Response, StatusCode};
use kube::client::Body;
use tokio::time::sleep;

use super::delay;

/// Their pauses add up to less than a page's deadline.
const RETRIES: u32 = 5;

pub fn with_retries(client: &kube::Client) -> kube::Client {
    let inner = client.clone();
    kube::Client::new(tower::service_fn(move |request| send(inner.clone(), request)), client.default_namespace())
}

async fn send(client: kube::Client, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, body) = request.into_parts();
    if head.uri.query().unwrap_or_default().split('&').any(|parameter| parameter.starts_with("continue=")) {
        for failures in 0..RETRIES {
            match client.send(Request::from_parts(head.clone(), Body::empty())).await {
                Ok(answer)
                    if answer.status() != StatusCode::TOO_MANY_REQUESTS && !answer.status().is_server_error() =>
                {
                    return Ok(answer);
                }
                _ => sleep(delay(Duration::from_secs(1), failures, Duration::from_secs(16))).await,
            }
        }
    }
    client.send(Request::from_parts(head, body)).await
}

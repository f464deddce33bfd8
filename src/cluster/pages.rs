//! Asks again for a page that fails in the middle of a list. A busy API server hardly ever serves the hundreds of
//! pages of a large fleet in a row, so starting the list over would never end.

use std::time::Duration;

use kube::api::ListParams;
use tokio::time::sleep;

use super::delay;

/// The pauses before each further attempt. They add up to between 25 and 31 s.
pub fn pauses() -> impl Iterator<Item = Duration> {
    (0..5).map(|failures| delay(Duration::from_secs(1), failures, Duration::MAX))
}

pub fn may_pass(code: u16) -> bool {
    code == 429 || code >= 500
}

/// Asks for the page that `params` name. Any page but the first is asked for again while its error `may_pass`.
pub async fn ask_for<E, F: Future<Output = Result<String, E>>>(
    params: &ListParams,
    ask: impl Fn() -> F,
    may_pass: fn(&E) -> bool,
) -> Result<String, E> {
    for pause in pauses().filter(|_| params.continue_token.is_some()) {
        match ask().await {
            Err(error) if may_pass(&error) => {}
            answer => return answer,
        }
        sleep(pause).await;
    }
    ask().await
}

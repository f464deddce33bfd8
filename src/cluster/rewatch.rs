//! Why a watch has failed, and how long to wait before the next attempt.

use std::time::Duration;

use tokio::time::sleep;
use tracing::warn;

use super::{delay, explain, pages};
use crate::model::Kind;

/// A watch that has lasted this long starts its back-off afresh.
const STEADY: Duration = Duration::from_secs(60);
/// After this many refusals in a row, a server's error counts as lasting.
const PATIENCE: u32 = 4;
/// A server's error counts as lasting after one list that took this long to fail.
const SLOW_FAILURE: Duration = Duration::from_secs(20);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The API server no longer has the changes since the version that was asked for.
const EXPIRED: u16 = 410;

#[derive(Clone)]
pub struct Failure {
    pub cause: String,
    /// The HTTP status, or `None` if the API server did not answer.
    pub code: Option<u16>,
}

impl Failure {
    pub fn silence(cause: String) -> Self {
        Self { cause, code: None }
    }

    pub fn expiry(cause: &str) -> Self {
        Self { cause: cause.into(), code: Some(EXPIRED) }
    }

    /// Whether the same request may succeed later.
    pub fn may_pass(&self) -> bool {
        self.code.is_none_or(pages::may_pass)
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { cause: status.message, code: Some(status.code) },
            // A resumed watch would send the same event again.
            kube::Error::SerdeError(cause) => Self::expiry(&explain(&cause)),
            other => Self::silence(explain(&other)),
        }
    }
}

/// The back-off of one watch.
#[derive(Default)]
pub struct Rewatch {
    refusals: u32,
    /// The sum of the pauses after attempts that got no answer.
    waited: Duration,
}

impl Rewatch {
    /// Whether a server's error counts as lasting. `took` is the whole attempt's time, and `lasted` the time since its
    /// list was complete, if it was.
    pub fn is_hopeless(&self, took: Duration, lasted: Option<Duration>) -> bool {
        match lasted {
            Some(lasted) => lasted < STEADY && self.refusals >= PATIENCE,
            None => took > SLOW_FAILURE || self.refusals >= PATIENCE,
        }
    }

    /// A server that refuses is spared by doubling the pause. Attempts cost an unreachable server nothing, so there the
    /// pause is a fifth of the outage so far.
    fn next(&mut self, failure: &Failure, lasted: Duration) -> Duration {
        if lasted > STEADY {
            *self = Self::default();
        }
        if failure.code.is_some() {
            self.refusals = self.refusals.saturating_add(1);
            return delay(Duration::from_millis(500), self.refusals - 1, LONGEST_PAUSE);
        }
        let pause = delay((self.waited / 5).max(SHORTEST_PAUSE), 0, LONGEST_PAUSE);
        self.waited += pause;
        pause
    }

    pub async fn pause(&mut self, kind: Kind, failure: &Failure, lasted: Duration) {
        let pause = self.next(failure, lasted);
        let is_repeat = failure.code.is_none() && self.waited > pause && pause < Duration::from_secs(2);
        if !is_repeat {
            warn!(%kind, cause = failure.cause, retry_in = ?pause, "cannot watch");
        }
        sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_fails_slowly_or_again_and_again_is_hopeless_and_a_steady_watch_is_not() {
        let (fresh, second) = (Rewatch::default(), Duration::from_secs(1));
        let failing = Rewatch { refusals: 4, ..Rewatch::default() };
        assert!(!fresh.is_hopeless(second, None));
        assert!(fresh.is_hopeless(pages::pauses().sum(), None));
        assert!(failing.is_hopeless(second, None) && failing.is_hopeless(STEADY * 2, None));
        assert!(!failing.is_hopeless(STEADY * 3, Some(STEADY * 2)));
    }

    #[test]
    fn the_end_of_a_short_outage_is_seen_soon_and_a_long_one_costs_few_attempts() {
        for (outage, latest, most_attempts) in [(2.0, 2.4, 20), (600.0, 630.0, 65)] {
            let (mut rewatch, mut attempts) = (Rewatch::default(), 0);
            while rewatch.waited.as_secs_f64() < outage {
                rewatch.next(&Failure::silence(String::new()), Duration::ZERO);
                attempts += 1;
            }
            assert!(rewatch.waited.as_secs_f64() <= latest && attempts <= most_attempts, "{outage}: {attempts}");
        }
    }
}

//! What a node waits for, and whether someone has asked it to.

use k8s_openapi::jiff::Timestamp;

/// Waiting of these kinds is no error. The names are part of the API, and those that say most come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Asked {
    Paused,
    Window,
    Soak,
    Approval,
    Skipped,
    ProtectedJob,
    /// The policy does not allow the eviction of one of the node's pods.
    UnevictablePod,
    /// The change is one for which no job is evicted.
    RunningJob,
    Canary,
    Group,
    /// The node is held for a person or another operator.
    Maintenance,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wait {
    /// A phrase that follows the words "waits for".
    pub what: String,
    pub asked: Option<Asked>,
    /// In Unix seconds.
    pub until: Option<i64>,
    /// The fault that the wait is, though it holds no other node.
    pub fault: Option<super::Reason>,
}

impl Wait {
    pub fn asked(asked: Asked, what: impl Into<String>) -> Self {
        Self { what: what.into(), asked: Some(asked), ..Self::default() }
    }

    /// Adds what happens once the wait is over.
    pub fn before(self, outcome: &str) -> Self {
        Self { what: format!("{}; then {outcome}", self.what), ..self }
    }

    pub fn until(self, until: Option<i64>) -> Self {
        Self { until, ..self }
    }
}

impl<T: Into<String>> From<T> for Wait {
    fn from(what: T) -> Self {
        Self { what: what.into(), ..Self::default() }
    }
}

pub fn rfc3339(seconds: i64) -> String {
    Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX).to_string()
}

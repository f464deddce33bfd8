//! The states of a node's upgrade, under NVIDIA's names.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Done,
    Required,
    Cordon,
    WaitForJobs,
    EvictGpuPods,
    Drain,
    RestartDriver,
    Validate,
    Uncordon,
    Failed,
}

impl State {
    const ALL: [Self; 10] = [
        Self::Done,
        Self::Required,
        Self::Cordon,
        Self::WaitForJobs,
        Self::EvictGpuPods,
        Self::Drain,
        Self::RestartDriver,
        Self::Validate,
        Self::Uncordon,
        Self::Failed,
    ];

    pub fn label(self) -> &'static str {
        match self {
            Self::Done => "upgrade-done",
            Self::Required => "upgrade-required",
            Self::Cordon => "cordon-required",
            Self::WaitForJobs => "wait-for-jobs-required",
            Self::EvictGpuPods => "pod-deletion-required",
            Self::Drain => "drain-required",
            Self::RestartDriver => "pod-restart-required",
            Self::Validate => "validation-required",
            Self::Uncordon => "uncordon-required",
            Self::Failed => "upgrade-failed",
        }
    }

    /// A node without the label, or with an unknown value, has no upgrade under way.
    pub fn parse(label: Option<&str>) -> Self {
        Self::ALL.into_iter().find(|state| Some(state.label()) == label).unwrap_or(Self::Done)
    }

    /// Sorts failed nodes first, and those that wait last.
    pub fn urgency(self) -> impl Ord {
        (self != Self::Failed, self == Self::Required)
    }

    pub fn is_in_progress(self) -> bool {
        (Self::Cordon..=Self::Uncordon).contains(&self)
    }
}

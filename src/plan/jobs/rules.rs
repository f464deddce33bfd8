//! An upgrade policy with its text fields parsed.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::UpgradeRules;
use crate::model::keys;
use crate::model::selector::Selector;
use crate::operands::{Invalid, or};
use crate::snapshot::{Scratch, Vendor, WorkloadPod};

/// Ten years. It keeps sums of times from overflowing.
const LONGEST: u64 = 87_600 * 3600;

/// A duration as Go writes it. An empty one is 0.
pub fn seconds(text: &str, field: &str) -> Result<i64, Invalid> {
    let parsed = or(text, "0s").parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    let seconds = parsed.map(|duration| Duration::from(duration).as_secs()).filter(|seconds| *seconds <= LONGEST);
    let problem =
        || format!("{text:?} is no duration of up to ten years; give hours, minutes or seconds, such as \"1h30m\"");
    seconds.map(u64::cast_signed).ok_or_else(|| Invalid::new(field, problem()))
}

#[derive(Clone, Copy)]
pub enum Limit {
    Nodes(usize),
    Percent(usize),
}

impl Limit {
    pub fn parse(setting: &IntOrString, field: &str) -> Result<Self, Invalid> {
        let limit = match setting {
            IntOrString::Int(count) => usize::try_from(*count).ok().map(Self::Nodes),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(share) => share.parse().ok().map(Self::Percent),
                None => text.parse().ok().map(Self::Nodes),
            },
        };
        limit.ok_or_else(|| Invalid::new(field, "it must be a number such as 2, or a share such as \"25%\""))
    }

    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(share) => share.saturating_mul(nodes).div_ceil(100),
        }
    }
}

/// Which pods must leave a node before a change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Clear {
    #[default]
    Jobs,
    /// Also the DaemonSets' GPU pods that select on a deploy label, since no driver follows whose manager would pause
    /// them.
    GpuPods,
    /// Every pod that a drain would evict, as before a reboot.
    AllPods,
}

/// What becomes of a node's jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum OnJobs {
    #[default]
    Evict,
    /// The node stays open, and is taken once it is idle.
    Await,
    /// The same until this time, in Unix seconds.
    AwaitUntil(i64),
    /// The node is closed for a fault that lets its jobs end.
    LetEnd,
}

/// The seconds after which a node that waits has failed.
#[derive(Clone, Copy)]
pub enum Deadline {
    /// It does not run during a wait that the policy sets the limit of.
    EachPhase(i64),
    Overall(i64),
}

#[derive(Clone)]
pub struct Rules {
    pub settings: UpgradeRules,
    /// The path of the policy, for messages.
    pub field: &'static str,
    pub max_unavailable: Limit,
    /// How long the canaries soak, in seconds.
    pub soak: i64,
    /// What nodes wait for while the pool is paused.
    pub pause: Option<String>,
    /// A pod is in `jobs` or `gpu_users` if any selector of that list matches it.
    pub jobs: Vec<Selector>,
    pub gpu_users: Vec<Selector>,
    pub drained: Option<Selector>,
    pub vendor: Vendor,
    /// The name of the block that holds the settings for evicting GPU pods.
    pub eviction_block: &'static str,
    /// The grace period for evictions, in place of the pods' own.
    pub grace_seconds: Option<i64>,
    pub deadline: Deadline,
    /// These three follow from the changes that one node is to get.
    pub clear: Clear,
    pub on_jobs: OnJobs,
    /// What a pod may lose without `deleteEmptyDir`.
    pub expendable: Scratch,
    /// Whether the node's GPU pods will not go without a drain.
    pub drains: bool,
    /// The first field that cannot be read. It has its default here, so that repairs go on while planned work does not.
    pub invalid: Option<Invalid>,
}

impl Rules {
    /// Gives NVIDIA's rules, where building a driver takes up to 20 minutes.
    pub fn parse(settings: &UpgradeRules, field: &'static str) -> Self {
        fn or_default<T>(parsed: Result<T, Invalid>, default: T, first: &mut Option<Invalid>) -> T {
            parsed.map_err(|invalid| first.get_or_insert(invalid)).unwrap_or(default)
        }
        let canary = settings.staging.canary.as_ref();
        let problem = canary.and_then(|canary| keys::selector_fault(&canary.node_selector));
        let mut invalid = problem.map(|problem| Invalid::new(format!("{field}.canary.nodeSelector"), problem));
        let soak = canary.map_or(Ok(0), |canary| seconds(&canary.soak, &format!("{field}.canary.soak")));
        let soak = or_default(soak, 0, &mut invalid);
        let limit = Limit::parse(&settings.max_unavailable, &format!("{field}.maxUnavailable"));
        let max_unavailable = or_default(limit, Limit::Nodes(1), &mut invalid);
        let mut selector = |block: &str, text: &str| {
            let parsed = Selector::parse(text);
            let parsed = parsed.map_err(|problem| Invalid::new(format!("{field}.{block}.podSelector"), problem));
            or_default(parsed, None, &mut invalid)
        };
        Self {
            soak,
            pause: settings.paused.then(|| format!("{field}.paused to be turned off")),
            settings: settings.clone(),
            field,
            max_unavailable,
            jobs: Vec::from_iter(selector("waitForCompletion", &settings.wait_for_completion.pod_selector)),
            gpu_users: Vec::from_iter(selector("podDeletion", &settings.pod_deletion.pod_selector)),
            drained: selector("drain", &settings.drain.pod_selector),
            vendor: Vendor::Nvidia,
            eviction_block: "podDeletion",
            grace_seconds: None,
            deadline: Deadline::EachPhase(3600),
            clear: Clear::Jobs,
            on_jobs: OnJobs::Evict,
            expendable: Scratch::None,
            drains: false,
            invalid,
        }
    }

    /// Whether any pods that have no GPU are evicted.
    pub fn evicts_more_than_jobs(&self) -> bool {
        self.clear == Clear::AllPods || self.drains || !self.gpu_users.is_empty()
    }

    /// Whether `podDeletion.podSelector` counts the pod among the GPU pods.
    pub fn names(&self, pod: &WorkloadPod) -> bool {
        self.gpu_users.iter().any(|selector| selector.matches(&pod.labels))
    }

    /// Whether the pod's labels let a drain evict it.
    pub fn would_drain(&self, pod: &WorkloadPod) -> bool {
        !pod.labels.is_true(keys::upgrade::SKIP_DRAIN)
            && self.drained.as_ref().is_none_or(|selector| selector.matches(&pod.labels))
    }

    /// Whether a pod without a GPU is lost. One that a drain spares still goes down with its node.
    pub fn takes_without_gpu(&self, pod: &WorkloadPod) -> bool {
        self.names(pod) || self.clear == Clear::AllPods || (self.drains && self.would_drain(pod))
    }

    /// The rules for one node. A node that leaves a pool still runs the jobs that were started under the `former`
    /// policy.
    pub fn for_node(&self, clear: Clear, on_jobs: OnJobs, former: Option<&UpgradeRules>) -> Self {
        let mut rules = Self { clear, on_jobs, ..self.clone() };
        if let Some(former) = former {
            rules.jobs.extend(Selector::parse(&former.wait_for_completion.pod_selector).unwrap_or_default());
            rules.gpu_users.extend(Selector::parse(&former.pod_deletion.pod_selector).unwrap_or_default());
        }
        rules
    }
}

//! An upgrade policy with its text fields parsed.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::UpgradeRules;
use crate::model::selector::Selector;
use crate::operands::Invalid;
use crate::snapshot::Vendor;

#[derive(Clone)]
pub struct Rules<'a> {
    pub settings: &'a UpgradeRules,
    /// The path of the policy, for messages.
    pub field: &'a str,
    pub max_unavailable: usize,
    /// Each list names the pods that any of its selectors does.
    pub jobs: Vec<Selector>,
    pub gpu_users: Vec<Selector>,
    pub drained: Option<Selector>,
    pub vendor: Vendor,
    /// The name of the block that holds the settings for evicting GPU pods.
    pub eviction_block: &'a str,
    /// In place of the pods' own.
    pub grace_seconds: Option<i64>,
    /// Whether another driver follows, whose manager pauses the DaemonSets that select on a deploy label.
    pub has_successor: bool,
}

impl<'a> Rules<'a> {
    /// `nodes` is the size of the pool.
    pub fn parse(settings: &'a UpgradeRules, field: &'a str, nodes: usize) -> Result<Self, Invalid> {
        let selector = |block: &str, text: &str| {
            Selector::parse(text).map_err(|problem| Invalid::new(format!("{field}.{block}.podSelector"), problem))
        };
        let max_unavailable = match &settings.max_unavailable {
            IntOrString::Int(count) => usize::try_from(*count).ok(),
            IntOrString::String(text) => match text.strip_suffix('%') {
                Some(share) => share.parse::<usize>().ok().map(|share| share.saturating_mul(nodes).div_ceil(100)),
                None => text.parse().ok(),
            },
        };
        let not_a_limit = || {
            Invalid::new(format!("{field}.maxUnavailable"), "it must be a number such as 2, or a share such as \"25%\"")
        };
        Ok(Self {
            settings,
            field,
            max_unavailable: max_unavailable.ok_or_else(not_a_limit)?,
            jobs: Vec::from_iter(selector("waitForCompletion", &settings.wait_for_completion.pod_selector)?),
            gpu_users: Vec::from_iter(selector("podDeletion", &settings.pod_deletion.pod_selector)?),
            drained: selector("drain", &settings.drain.pod_selector)?,
            vendor: Vendor::Nvidia,
            eviction_block: "podDeletion",
            grace_seconds: None,
            has_successor: true,
        })
    }

    /// Waits for and evicts the pods that another policy names, too.
    pub fn protect(&mut self, other: &UpgradeRules) {
        self.jobs.extend(Selector::parse(&other.wait_for_completion.pod_selector).unwrap_or_default());
        self.gpu_users.extend(Selector::parse(&other.pod_deletion.pod_selector).unwrap_or_default());
    }

    /// What nodes wait for while the rollout is paused.
    pub fn pause(&self) -> Option<String> {
        self.settings.paused.then(|| format!("{}.paused to be turned off", self.field))
    }
}

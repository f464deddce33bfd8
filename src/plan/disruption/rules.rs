//! An upgrade policy with its text fields parsed.

use std::time::Duration;

use super::limits::Limit;
use super::{OnJobs, Request};
use crate::api::UpgradeRules;
use crate::model::keys;
use crate::model::selector::Selector;
use crate::operands::{Invalid, or};
use crate::snapshot::Vendor;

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
    /// See the fields of these names in `Request`.
    pub is_removal: bool,
    pub reboots: bool,
    pub on_jobs: OnJobs,
}

impl Rules {
    pub fn parse(settings: &UpgradeRules, field: &'static str) -> Result<Self, Invalid> {
        let selector = |block: &str, text: &str| {
            Selector::parse(text).map_err(|problem| Invalid::new(format!("{field}.{block}.podSelector"), problem))
        };
        let canary = settings.staging.canary.as_ref();
        if let Some(problem) = canary.and_then(|canary| keys::selector_fault(&canary.node_selector)) {
            return Err(Invalid::new(format!("{field}.canary.nodeSelector"), problem));
        }
        Ok(Self {
            soak: canary.map_or(Ok(0), |canary| seconds(&canary.soak, &format!("{field}.canary.soak")))?,
            pause: settings.paused.then(|| format!("{field}.paused to be turned off")),
            settings: settings.clone(),
            field,
            max_unavailable: Limit::parse(&settings.max_unavailable, &format!("{field}.maxUnavailable"))?,
            jobs: Vec::from_iter(selector("waitForCompletion", &settings.wait_for_completion.pod_selector)?),
            gpu_users: Vec::from_iter(selector("podDeletion", &settings.pod_deletion.pod_selector)?),
            drained: selector("drain", &settings.drain.pod_selector)?,
            vendor: Vendor::Nvidia,
            eviction_block: "podDeletion",
            grace_seconds: None,
            is_removal: false,
            reboots: false,
            on_jobs: OnJobs::Evict,
        })
    }

    /// The rules for one node. A node that leaves a pool still runs the jobs that were started under that pool's
    /// policy.
    pub(super) fn for_node(&self, request: &Request) -> Self {
        let Request { is_removal, reboots, on_jobs, .. } = *request;
        let mut rules = Self { is_removal, reboots, on_jobs, ..self.clone() };
        if let Some(former) = request.former_rules {
            rules.jobs.extend(Selector::parse(&former.wait_for_completion.pod_selector).unwrap_or_default());
            rules.gpu_users.extend(Selector::parse(&former.pod_deletion.pod_selector).unwrap_or_default());
        }
        rules
    }
}

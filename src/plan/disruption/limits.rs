//! The limits over all pools and causes. Of those that several resources set, the strictest holds.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use crate::api::{Disruption, DraPolicy};
use crate::model::Kind;
use crate::operands::Invalid;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Snapshot;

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

fn limit(settings: &Disruption) -> Option<Result<Limit, Invalid>> {
    settings.max_unavailable.as_ref().map(|setting| Limit::parse(setting, "spec.disruption.maxUnavailable"))
}

pub fn check_limits(settings: &Disruption, report: &mut Report) {
    if let Some(Err(invalid)) = limit(settings) {
        report.block(Reason::InvalidSetting, Place::default(), || invalid.to_string());
    }
}

#[derive(Default)]
pub struct Limits {
    /// What all nodes wait for, if none may start.
    pub pause: Option<String>,
    max_unavailable: Vec<Limit>,
}

impl Limits {
    pub fn of(snapshot: &Snapshot) -> Self {
        let policies = snapshot.policies.values().filter(|policy| !policy.terminating);
        let policy = policies.min_by_key(|policy| (&policy.created, &policy.name));
        let of_policy =
            policy.and_then(|found| Some((found.key(Kind::ClusterPolicy), &found.spec.as_ref().ok()?.disruption)));
        let of_clusters = snapshot.gpu_clusters.values().filter_map(|found| {
            let DraPolicy(policy) = found.spec.as_ref().ok()?;
            Some((found.key(Kind::GpuCluster), &policy.disruption))
        });
        let configs = snapshot.device_configs.values();
        let of_configs =
            configs.filter_map(|found| Some((found.key(Kind::DeviceConfig), &found.spec.as_ref().ok()?.disruption)));

        let mut limits = Self::default();
        for (key, settings) in of_policy.into_iter().chain(of_clusters).chain(of_configs) {
            match limit(settings) {
                Some(Ok(limit)) => limits.max_unavailable.push(limit),
                Some(Err(invalid)) => limits.pause = Some(format!("{} of the {key} to be corrected", invalid.field)),
                None => {}
            }
            if settings.paused {
                limits.pause = Some(format!("spec.disruption.paused of the {key} to be turned off"));
            }
        }
        limits
    }

    pub fn max_unavailable(&self, nodes: usize) -> usize {
        self.max_unavailable.iter().map(|limit| limit.of(nodes)).min().unwrap_or(usize::MAX)
    }
}

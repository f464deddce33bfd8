//! The limits over all pools and causes. Where several resources set a limit, the strictest holds.

use super::Member;
use super::windows::{self, Opening};
use crate::api::Disruption;
use crate::model::{Key, Kind, keys};
use crate::operands::Invalid;
use crate::plan::Pass;
use crate::plan::jobs::{self, Limit, OnJobs, seconds};
use crate::plan::node::{Draft, clock};
use crate::plan::status::{Asked, Place, Reason, Report, Wait, rfc3339};
use crate::snapshot::{Snapshot, Vendor};

/// Gives a resource's `maxUnavailable`, and its other settings.
fn parse(settings: &Disruption) -> Result<(Option<Limit>, Terms), Invalid> {
    for (key, field) in [(&settings.group_by, "groupBy"), (&settings.job_label, "jobLabel")] {
        let selector = (!key.is_empty()).then(|| (key.clone(), String::new()));
        if let Some(problem) = keys::selector_fault(&selector.into_iter().collect()) {
            return Err(Invalid::new(format!("spec.disruption.{field}"), problem));
        }
    }
    let limit = settings.max_unavailable.as_ref();
    let limit = limit.map(|setting| Limit::parse(setting, "spec.disruption.maxUnavailable")).transpose()?;
    let terms = Terms {
        fences: settings.protected_jobs.fence,
        protection_seconds: seconds(&settings.protected_jobs.timeout, "spec.disruption.protectedJobs.timeout")?,
        skips_pulls: settings.pull_first == Some(false),
        steers: settings.steer != Some(false),
        evict_after: seconds(&settings.evict_after, "spec.disruption.evictAfter")?,
        notice: seconds(&settings.notice, "spec.disruption.notice")?,
        is_repair: false,
    };
    Ok((limit, terms))
}

pub fn check_limits(pass: &Pass, settings: &Disruption, report: &mut Report) {
    let bad_windows = windows::openings(&settings.windows, pass.now).into_iter().filter_map(Result::err);
    for invalid in parse(settings).err().into_iter().chain(bad_windows) {
        report.block(Reason::InvalidSetting, Place::default(), || invalid.to_string());
    }
}

/// What nodes wait for while none of these windows is open.
fn next_window(key: &Key, settings: &Disruption, now: i64) -> Option<Wait> {
    let mut next = None;
    for opening in windows::openings(&settings.windows, now).into_iter().flatten() {
        let Opening::At(time) = opening else { return None };
        next = Some(time.min(next.unwrap_or(time)));
    }
    let what = match next {
        Some(time) => format!("the next window, which opens at {}", rfc3339(time)),
        None => format!("a window: spec.disruption.windows of the {key} must be corrected"),
    };
    Some(Wait::asked(Asked::Window, what).until(next))
}

#[derive(Default)]
pub struct Limits {
    /// What all nodes wait for, if none may start.
    pub pause: Option<String>,
    max_unavailable: Vec<Limit>,
    /// The resources that have windows, each with the wait for the next if none is open.
    pub windows: Vec<(Key, Option<Wait>)>,
    /// The keys of the node labels that `groupBy` names.
    pub group_by: Vec<String>,
    terms: Vec<(Key, Terms)>,
}

/// The settings that hold only for the nodes of the resource that sets them.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// Whether a node with protected pods is cordoned.
    pub fences: bool,
    /// How long a node waits for its protected pods, or 0 for no limit.
    protection_seconds: i64,
    pub skips_pulls: bool,
    pub steers: bool,
    /// These two are in seconds.
    pub evict_after: i64,
    pub notice: i64,
    is_repair: bool,
}

impl Terms {
    /// The wait for a node's protected pod, unless its time is up.
    pub fn protection(self, pass: &mut Pass, draft: &mut Draft, pod: &str) -> Option<Wait> {
        let seconds = self.protection_seconds;
        let since = if self.is_repair { &mut draft.record.grace_since } else { &mut draft.record.protected_since };
        since.take_if(|_| seconds == 0);
        let until = (seconds > 0).then(|| clock(since, pass.now).saturating_add(seconds));
        (!until.is_some_and(|until| pass.has_come(until))).then(|| jobs::protected(pod).until(until))
    }
}

fn is_its_own(resource: &Key, vendor: Vendor, draft: &Draft) -> bool {
    match vendor {
        Vendor::Nvidia => resource.kind != Kind::DeviceConfig,
        Vendor::Amd => {
            resource.kind == Kind::DeviceConfig && resource.name.rsplit('/').next() == draft.label(keys::amd::OWNER)
        }
    }
}

impl Limits {
    pub fn of(snapshot: &Snapshot, now: i64) -> Self {
        let mut limits = Self::default();
        for (key, settings) in snapshot.disruption_settings() {
            match parse(settings) {
                Ok((max_unavailable, terms)) => {
                    limits.max_unavailable.extend(max_unavailable);
                    limits.terms.push((key.clone(), terms));
                }
                Err(invalid) => limits.pause = Some(format!("{} of the {key} to be corrected", invalid.field)),
            }
            if settings.paused {
                limits.pause = Some(format!("spec.disruption.paused of the {key} to be turned off"));
            } else if snapshot.rollouts(&key).is_some_and(|rollouts| rollouts.pauses_fleet) {
                limits.pause = Some("the paused fleet to be resumed with `kubectl gpu rollout resume`".into());
            }
            limits.group_by.extend((!settings.group_by.is_empty()).then(|| settings.group_by.clone()));
            if !settings.windows.is_empty() {
                let wait = next_window(&key, settings, now);
                limits.windows.push((key, wait));
            }
        }
        limits
    }

    pub fn max_unavailable(&self, nodes: usize) -> usize {
        self.max_unavailable.iter().map(|limit| limit.of(nodes)).min().unwrap_or(usize::MAX)
    }

    /// The wait for the node's next window, if none is open. Windows of two resources might never meet, so a node goes
    /// by those of its own resource, and by another's only if that has none.
    pub fn window(&self, pass: &mut Pass, vendor: Vendor, draft: &Draft) -> Option<Wait> {
        let own = self.windows.iter().find(|(key, _)| is_its_own(key, vendor, draft));
        let wait = own.or(self.windows.first())?.1.clone()?;
        wait.until.iter().for_each(|time| _ = pass.has_come(*time));
        Some(wait)
    }

    pub(super) fn terms(&self, vendor: Vendor, member: &Member, draft: &Draft) -> Terms {
        if let Some(repair) = member.repair() {
            // The grace is time to prepare for an eviction, so it does not run while none is to come.
            let protection_seconds = if repair.on_jobs == OnJobs::Evict { repair.grace } else { 0 };
            return Terms { protection_seconds, is_repair: true, ..Terms::default() };
        }
        self.planned_terms(vendor, draft)
    }

    pub fn planned_terms(&self, vendor: Vendor, draft: &Draft) -> Terms {
        self.terms.iter().find(|(key, _)| is_its_own(key, vendor, draft)).map(|(_, terms)| *terms).unwrap_or_default()
    }
}

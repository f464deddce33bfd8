//! Keeps a version that nobody chose from replacing a driver that runs.
//!
//! A version is a default if the chart says so, or if the spec has none. The pool then keeps the version that runs, for
//! new nodes too. Its other settings may have been lost with the version, so until one is chosen no driver is replaced.

use std::collections::BTreeMap;

use super::member::{Goal, Member, is_failing};
use super::platforms::Existing;
use super::pools::{POLICY_COMPONENT, Pool};
use super::variants::digest_of;
use crate::model::{Kind, keys};
use crate::operands::nvidia::driver::{Module, PROVEN, Platform};
use crate::operands::{Invalid, image};
use crate::plan::Pass;
use crate::plan::jobs::Load;
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::rollout::Course;
use crate::plan::status::{Place, Reason};
use crate::snapshot::{ChartDefaults, Rollouts};

/// A default version that a pool does not take.
#[derive(Clone)]
pub struct Withheld {
    field: String,
    /// What runs instead, and the two ways to go on.
    advice: String,
}

impl Withheld {
    /// Why a driver that differs in another setting is not replaced.
    pub fn refusal(&self) -> Invalid {
        Invalid::new(&self.field, format!("no driver is replaced until a version is chosen. {}", self.advice))
    }
}

/// Gives the pool the versions that run on `nodes`, in place of those that are defaults.
pub fn keep_running(pass: &PolicyPass, pool: &mut Pool, existing: &Existing, nodes: &[&Draft]) {
    if pool.config.is_vgpu_manager() || matches!(pool.course, Course::Rollback(_)) {
        return;
    }
    let (marked, rollouts) = records(pass, pool).unzip();
    let proven = rollouts.and_then(|rollouts| rollouts.recorded.get(POLICY_COMPONENT)?.proven.as_ref());
    let proven = proven.map(|proven| proven.version.as_str()).filter(|version| !version.is_empty());
    for module in pool.config.modules() {
        let (field, spec) = (pool.config.version_field(module), pool.config.image(module));
        let (default, source, way_on) = match marked.and_then(|marked| Some((marked, marked.versions.get(&field)?))) {
            Some((marked, version)) if *version == spec.version => {
                (version.as_str(), "chart", format!("the Helm value acceptDefaults={}", marked.chart))
            }
            _ => {
                let Some(version) = module.published().implied_version(spec, pass.settings) else { continue };
                (version, "operator", format!("{version:?}"))
            }
        };
        let Some(running) = running_version(pool, (module, default), proven, existing, nodes) else { continue };
        let advice = format!(
            "{default} is the {source}'s default, so the nodes keep {running}; set {running:?} to stay, or {way_on} to move"
        );
        pool.report.notices.push(format!("{field}: {advice}"));
        pool.config.set_version(module, running);
        pool.course = Course::Steady;
        pool.withheld.get_or_insert(Withheld { field, advice });
    }
}

/// What the pool's resource says of the chart's defaults and of its rollouts.
fn records<'a>(pass: &PolicyPass<'_, 'a>, pool: &Pool) -> Option<(&'a ChartDefaults, &'a Rollouts)> {
    let snapshot = pass.snapshot;
    match pool.name {
        Some(name) => snapshot.drivers.get(name).map(|driver| (&driver.chart_defaults, &driver.rollouts)),
        None => snapshot.policies.get(pass.owner.name).map(|policy| (&policy.chart_defaults, &policy.rollouts)),
    }
}

/// The version other than `default` that most of the nodes run. There is none once the pool has begun to move to the
/// default, since someone has accepted it then.
fn running_version(
    pool: &Pool,
    (module, default): (Module, &str),
    proven: Option<&str>,
    existing: &Existing,
    nodes: &[&Draft],
) -> Option<String> {
    let mut counts = BTreeMap::<_, usize>::new();
    for draft in nodes {
        let owner = draft.label(keys::DRIVER_OWNER);
        // To move a node from one NVIDIADriver to another is to choose the other's version for it, if that shows one.
        if owner.is_some() && pool.name.is_some() && owner != pool.name && !pool.config.image(module).version.is_empty()
        {
            continue;
        }
        let Some(daemon_set) = existing.serving(draft) else { continue };
        let Some(container) = daemon_set.daemon_set().container(module.container()) else { continue };
        let platform = existing.platform_served(draft);
        let in_template = version_in(image::tag(&container.image), platform.as_ref());
        if in_template == default && owner == pool.name && !daemon_set.name.ends_with(PROVEN) {
            return None;
        }
        let pod = draft.pod_of(&daemon_set.name);
        let version = match (module, pod.and_then(|pod| pod.driver.as_ref())) {
            (Module::Driver, Some(installed)) => version_in(&installed.tag, platform.as_ref()),
            // The view of a pod has only the driver's tag.
            (_, Some(installed)) if installed.digest != digest_of(daemon_set) => continue,
            _ => in_template,
        };
        // A version that has never worked is not worth keeping, so that taking a bad one back needs no further word.
        let has_worked = match (module, proven) {
            _ if pod.is_some_and(|pod| pod.ready) => true,
            (Module::Driver, Some(proven)) => proven == version,
            _ => !pod.is_some_and(is_failing),
        };
        if has_worked && version != default {
            *counts.entry(version).or_default() += draft.node.weight();
        }
    }
    counts.into_iter().max_by_key(|(_, nodes)| *nodes).map(|(version, _)| version)
}

/// The setting `version` that gives an image this tag on this platform.
fn version_in(tag: &str, platform: Option<&Platform>) -> String {
    if tag.len() == 64 && tag.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return format!("sha256:{tag}");
    }
    let without = |text: &str, ending: &str| Some(text.strip_suffix(ending)?.strip_suffix('-')?.to_owned());
    // NVIDIA's operator gives all nodes the image of one system, which need not be the platform's.
    let version = (platform.and_then(|platform| without(tag, &platform.os_tag())))
        .unwrap_or_else(|| tag.rsplit_once('-').map_or(tag, |(version, _)| version).into());
    platform.and_then(|platform| without(&version, platform.kernel.as_ref()?)).unwrap_or(version)
}

/// Holds a node whose driver is not the one that its pool has kept.
pub fn hold(pass: &mut Pass, pool: &mut Pool, member: &mut Member, existing: &Existing) {
    let (Some(withheld), Goal::Run(variant), Some(pod)) = (&pool.withheld, member.goal, member.pod) else { return };
    let is_same = |digest| pod.driver.as_ref().is_some_and(|installed| installed.digest == digest);
    let has_other_system = existing.platform_served(member.draft).is_some_and(|served| {
        served.differs_by_reboot(&variant.platform) || served.os_tag() != variant.platform.os_tag()
    });
    let differs = variant.digest().is_some_and(|digest| pod.daemon_set != variant.name || !is_same(digest));
    // No lost value turns NVIDIADrivers on, so someone has asked for that move, and an idle node loses nothing by it.
    let source =
        pass.snapshot.object(Kind::DaemonSet, &pod.daemon_set).and_then(|live| live.annotation(keys::COMPONENT));
    let leaves_policy = pool.name.is_some() && source == Some(POLICY_COMPONENT);
    let mut may_move = || leaves_policy && Load::on(pass, &member.draft.node.name).is_some_and(Load::is_idle);
    if differs && !has_other_system && !member.observed.has_started() && !may_move() {
        member.is_held = true;
        let place = Place::node(&pool.ownership.component, &member.draft.node.name);
        pool.report.block(Reason::InvalidSetting, place, || withheld.refusal().to_string());
    }
}

//! Says what is wrong with the MIG profiles and with each node's choice.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use serde_json::Value;

use super::{mig_profiles, role_change};
use crate::api::{ClusterPolicySpec, MIG_DISABLED, MigConfig, MigStrategy, env_value};
use crate::mig::{self, File, Severity};
use crate::model::keys::{self, deploy};
use crate::model::{Key, Kind};
use crate::operands::Need;
use crate::operands::nvidia::{MIG_AGENT_INSTALLER, mig_manager};
use crate::plan::jobs::{self, eviction::LISTING};
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::node_pools::policy_of;
use crate::plan::objects;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{OperandPod, Snapshot, Vendor};

pub const COMPONENT: &str = "mig-manager";
/// How long a change may take. The manager waits up to five minutes for each of several operands to stop.
pub const HANG_SECONDS: i64 = 900;
/// How long a manager that has started may take to set a state.
pub const SILENCE_SECONDS: i64 = 120;

/// Whether the node's manager has given up without a word, as it does on a host with no D-Bus of systemd's.
pub fn is_manager_silent(pass: &mut PolicyPass, draft: &Draft) -> bool {
    let manager =
        draft.operand_pod(mig_manager::NAME).filter(|pod| pod.ready && draft.label(keys::MIG_STATE).is_none());
    let Some(pod) = manager else { return false };
    let is_silent = pass.has_come(pod.since.saturating_add(SILENCE_SECONDS));
    // Each node's time runs out at another moment.
    pass.plan.singled_out.extend((!is_silent).then(|| draft.node.name.clone()));
    is_silent
}

pub fn is_changing(draft: &Draft) -> bool {
    draft.operand_pod(mig_manager::NAME).is_some()
        && matches!(draft.label(keys::MIG_STATE), Some("pending" | "rebooting"))
}

pub fn plan<'a>(pass: &mut PolicyPass<'_, 'a>, drafts: &mut [Draft<'a>], report: &mut Report) {
    // Pools mostly share the policy's file, which is reported on once.
    let mut files = HashMap::new();
    for config in pass.policy.with_those_of_pools().filter_map(named_config) {
        files.entry((&config.name, config.merge_with_generated)).or_insert_with(|| check_file(pass, config, report));
    }
    check_pools(pass, report);
    note_ungated_managers(pass, drafts, report);

    // Most nodes share their file and their profile.
    let (mut verdicts, mut drifted) = (HashMap::new(), Vec::new());
    for draft in drafts {
        let policy = policy_of(pass.policy, draft);
        let custom = named_config(policy).and_then(|config| files[&(&config.name, config.merge_with_generated)]);
        let is_managed = policy.mig_manager.component.on_unless_disabled()
            && draft.label(deploy::MIG_MANAGER).is_some_and(|value| value != "false");
        drifted.extend(
            mig_profiles::overruled(pass.policy, draft).filter(|_| is_managed).map(|profile| (draft.node, profile)),
        );
        let is_held = is_managed && report_hold(draft, report);
        let progress = progress(pass, draft, is_managed && !is_held);
        let Some(name) = draft.label(keys::MIG_CONFIG).filter(|name| is_managed && !name.is_empty()) else { continue };
        // `all-disabled` is our default, and the GPUs work without it, so it blocks only on the manager's word.
        if name == MIG_DISABLED && progress.is_none() {
            continue;
        }
        let is_ours = draft.has_applied(Vendor::Nvidia, mig_profiles::CAUSE.name);
        if is_changing(draft) || (is_ours && draft.label(keys::MIG_STATE) == Some(keys::MIG_FAILED)) {
            pass.expect(draft, mig_profiles::CAUSE, || format!("the MIG profile {name} to be applied"));
        }
        let offered = offered(pass, policy, draft, custom);
        let verdict = verdicts
            .entry((std::ptr::from_ref(policy), offered.map(std::ptr::from_ref), name.to_owned()))
            .or_insert_with(|| check_choice(policy, name, offered, custom));
        if let Some((reason, message)) = verdict.as_ref().or(progress.as_ref()) {
            report.block(*reason, Place::node(COMPONENT, &draft.node.name), || message.clone());
        }
    }
    drifted.iter().for_each(|(node, _)| report.single_out(&node.name));
    if let [(node, profile), rest @ ..] = &drifted[..] {
        let more = if rest.is_empty() { String::new() } else { format!(" (and {} more nodes differ)", rest.len()) };
        report.notices.push(format!(
            "{} keeps its own label {}={}, though its pool has {profile}{more}; remove the label to have it follow",
            node.name,
            keys::MIG_CONFIG,
            node.labels.get(keys::MIG_CONFIG).unwrap_or_default()
        ));
    }
}

/// Whether the manager on the node runs under our agent, which holds a change back while there are jobs.
pub fn has_gate(snapshot: &Snapshot, pod: &OperandPod) -> bool {
    let live = snapshot.object(Kind::DaemonSet, &pod.daemon_set);
    live.is_some_and(|live| live.daemon_set().container(MIG_AGENT_INSTALLER).is_some())
}

fn note_ungated_managers(pass: &PolicyPass, drafts: &[Draft], report: &mut Report) {
    if !pass.settings.knows_own_image() {
        return;
    }
    let managers = drafts.iter().filter_map(|draft| draft.operand_pod(mig_manager::NAME));
    let ungated: BTreeSet<_> =
        managers.filter(|pod| !has_gate(pass.snapshot, pod)).map(|pod| &pod.daemon_set).collect();
    let fix = match pass.policy.mig_manager.component.workload.program.args[..] {
        [] => "that changes when its pods next restart, which deleting the DaemonSet does now",
        _ => "remove spec.migManager.args",
    };
    report.notices.extend(
        ungated
            .into_iter()
            .map(|name| format!("DaemonSet {name} applies a new {} at once, even under jobs; {fix}", keys::MIG_CONFIG)),
    );
}

/// Says whether our agent holds the node's label back from the manager, and reports what for.
fn report_hold(draft: &Draft, report: &mut Report) -> bool {
    let (Some(awaited), Some(_)) = (draft.annotation(keys::MIG_HELD), draft.operand_pod(mig_manager::NAME)) else {
        return false;
    };
    let profile = draft.label(keys::MIG_CONFIG).unwrap_or_default();
    let wait = jobs::running(awaited, jobs::OnJobs::Await).before(&format!("the MIG profile {profile} is applied"));
    report.pend(Place::node(COMPONENT, &draft.node.name), &wait);
    true
}

/// The profiles that the node can use, if they are known. `custom` are the user's.
fn offered<'a>(
    pass: &PolicyPass<'_, 'a>,
    policy: &ClusterPolicySpec,
    draft: &Draft,
    custom: Option<&'a File>,
) -> Option<&'a File> {
    match named_config(policy) {
        Some(config) if !config.merge_with_generated => custom,
        _ if is_redirected(policy) => None,
        _ => pass.snapshot.object(Kind::ConfigMap, &mig::node_config_map(&draft.node.name))?.profiles.as_deref(),
    }
}

/// How sure it is that a node can use a profile.
pub enum Support {
    Likely,
    /// The node has published no profiles, and neither the user nor any known model has this one.
    Doubtful,
    Lacking(Reason, String),
}

pub fn support(pass: &PolicyPass, policy: &ClusterPolicySpec, draft: &Draft, profile: &str) -> Support {
    static OF_KNOWN_MODELS: LazyLock<Value> = LazyLock::new(mig::default_layouts);
    let custom = custom_file(pass, policy);
    let offered = offered(pass, policy, draft, custom);
    let is_known = custom.is_some_and(|file| file.layouts.contains_key(profile))
        || OF_KNOWN_MODELS["mig-configs"].get(profile).is_some();
    match check_choice(policy, profile, offered, custom) {
        Some((reason, problem)) => Support::Lacking(reason, problem),
        None if offered.is_some() || is_known => Support::Likely,
        None => Support::Doubtful,
    }
}

fn is_redirected(policy: &ClusterPolicySpec) -> bool {
    env_value(&policy.mig_manager.component.workload.program.env, "CONFIG_FILE").is_some()
}

/// The settings, if they name a ConfigMap that the manager reads.
fn named_config(policy: &ClusterPolicySpec) -> Option<&MigConfig> {
    let manager = &policy.mig_manager;
    manager
        .config
        .as_ref()
        .filter(|config| manager.component.on_unless_disabled() && !config.name.is_empty() && !is_redirected(policy))
}

/// The user's profiles.
pub fn custom_file<'a>(pass: &PolicyPass<'_, 'a>, policy: &ClusterPolicySpec) -> Option<&'a File> {
    pass.snapshot.object(Kind::ConfigMap, &named_config(policy)?.name)?.profiles.as_deref()
}

/// What keeps every profile in the file from working.
fn fatal_finding<'f>(config: &MigConfig, file: &'f File) -> Option<&'f str> {
    let malformed = file.all_findings().find(|finding| finding.severity == Severity::Malformed);
    if config.merge_with_generated { file.error() } else { malformed.map(|finding| finding.text.as_str()) }
}

/// Whether the user's profiles, if there are to be any, can be used. A profile that cannot be read would look edited.
pub fn is_readable(pass: &PolicyPass, policy: &ClusterPolicySpec) -> bool {
    named_config(policy)
        .is_none_or(|config| custom_file(pass, policy).is_some_and(|file| fatal_finding(config, file).is_none()))
}

/// What is wrong with a pool's profile, whichever node gets it.
pub fn pool_fault(pass: &PolicyPass, policy: &ClusterPolicySpec, profile: &str) -> Option<(Reason, String)> {
    if !keys::is_label_value(profile) {
        return Some((Reason::InvalidSetting, format!("{profile:?} must be {}", keys::LABEL_VALUE_RULE)));
    }
    let (config, custom) = named_config(policy).zip(custom_file(pass, policy))?;
    let is_all_there_is = !config.merge_with_generated && !custom.layouts.is_empty();
    check_choice(
        policy,
        profile,
        (is_all_there_is || custom.layouts.contains_key(profile)).then_some(custom),
        Some(custom),
    )
}

fn check_pools(pass: &PolicyPass, report: &mut Report) {
    let mut check = |policy: &ClusterPolicySpec, field: String, profile: &str| {
        if !policy.mig_manager.component.on_unless_disabled() {
            report.notices.extend(
                field.ends_with("migProfile").then(|| format!("{field} has no effect: the MIG manager is off")),
            );
        } else if let Some((reason, problem)) = pool_fault(pass, policy, profile) {
            report.block(reason, Place::component(COMPONENT), || format!("{field}: {problem}"));
        }
    };
    for (index, pool) in pass.policy.mig_manager.config.iter().flat_map(|config| &config.pools).enumerate() {
        check(pass.policy, format!("spec.migManager.config.pools[{index}].profile"), &pool.profile);
    }
    for (index, pool) in pass.policy.node_pools.iter().enumerate().filter(|(_, pool)| !pool.mig_profile.is_empty()) {
        check(pass.policy.in_pool(Some(pool)), format!("spec.nodePools[{index}].migProfile"), &pool.mig_profile);
    }
}

/// Reports on the user's file, and returns it if its profiles can be used. A faulty profile that no node names blocks
/// nothing.
fn check_file<'a>(pass: &PolicyPass<'_, 'a>, config: &MigConfig, report: &mut Report) -> Option<&'a File> {
    let (key, place) = (Key::new(Kind::ConfigMap, &config.name), Place::component(COMPONENT));
    let live = pass.snapshot.object(key.kind, &key.name);
    let Some(file) = live.and_then(|live| live.profiles.as_deref()) else {
        // Without merging, the manager's pod mounts the ConfigMap, and its absence is reported there.
        if config.merge_with_generated {
            objects::is_met(pass, &Need { key, entries: vec![mig::KEY.into()] }, place, report);
        }
        return None;
    };
    if let Some(problem) = fatal_finding(config, file) {
        report
            .block(Reason::MigProfileInvalid, place, || format!("{key}: {problem}; until then no profile in it works"));
        return None;
    }
    // Our own table has models whose geometry is only inferred.
    let mut findings: Vec<_> = file.all_findings().filter(|_| config.name != mig_manager::DEFAULT_LAYOUTS).collect();
    findings.sort_by_key(|finding| finding.severity == Severity::Warning);
    const SHOWN: usize = 5;
    report.notices.extend(findings.iter().take(SHOWN).map(|finding| format!("{key}: {}", finding.text)));
    if findings.len() > SHOWN {
        report.notices.push(format!("{key}: `gpu-operator mig check` shows {} more", findings.len() - SHOWN));
    }
    Some(file)
}

/// `offered` is what the node can use, if that is known.
fn check_choice(
    policy: &ClusterPolicySpec,
    name: &str,
    offered: Option<&File>,
    custom: Option<&File>,
) -> Option<(Reason, String)> {
    let written = custom.and_then(|file| file.layouts.get(name));
    if let Some(error) = written.and_then(|layout| layout.error()) {
        return Some((Reason::MigProfileInvalid, error.into()));
    }
    let offered = offered?;
    let Some(layout) = offered.layouts.get(name) else {
        let names = offered.layouts.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        let why = match written {
            Some(_) => {
                format!("a profile that the node cannot use; see {} in its ConfigMap NODE-mig-config", mig::ORIGINS_KEY)
            }
            None => "no profile".into(),
        };
        return Some((
            Reason::MigProfileUnknown,
            format!("the label {}={name} names {why}; choose from [{names}]", keys::MIG_CONFIG),
        ));
    };
    let kinds = layout.mixture().filter(|_| policy.mig.strategy == Some(MigStrategy::Single))?;
    let kinds = kinds.into_iter().collect::<Vec<_>>().join(", ");
    let fix = "choose a profile of one size, or set spec.mig.strategy to `mixed`, which renames the resources that pods request";
    Some((
        Reason::MigStrategyMismatch,
        format!("the profile {name} mixes {kinds}, so the strategy `single` leaves no usable GPU; {fix}"),
    ))
}

/// Keeps the clock on a change that is under way, and says how that stands.
fn progress(pass: &mut PolicyPass, draft: &mut Draft, is_managed: bool) -> Option<(Reason, String)> {
    const ADVICE: &str = "see the log of the MIG manager's pod there, and stop whatever uses the GPUs";
    let state = draft.node.labels.get(keys::MIG_STATE).filter(|_| is_managed);
    let has_layout =
        is_managed && draft.label(keys::MIG_CONFIG).is_some_and(|name| !["", MIG_DISABLED].contains(&name));
    if has_layout && is_manager_silent(pass, draft) {
        let problem = "the MIG manager has set no state; it needs systemd's D-Bus on the host, so see its log";
        return Some((Reason::MigChangeFailed, problem.into()));
    }
    let Some(state @ ("pending" | "rebooting")) = state else {
        draft.set_annotation(keys::MIG_CHANGING_SINCE, None);
        return (state == Some(keys::MIG_FAILED)).then(|| {
            let users = role_change::gpu_users(pass, draft).filter(|awaited| awaited != LISTING);
            let advice =
                users.map_or(ADVICE.into(), |users| format!("it needs {users}, and then the label to be set again"));
            (Reason::MigChangeFailed, format!("the change has failed; {advice}"))
        });
    };
    Some(if pass.timed_out(draft, keys::MIG_CHANGING_SINCE, HANG_SECONDS) {
        (
            Reason::MigChangeFailed,
            format!("the change has been {state} for over {} minutes; {ADVICE}", HANG_SECONDS / 60),
        )
    } else {
        (Reason::MigChanging, format!("the change is {state}"))
    })
}

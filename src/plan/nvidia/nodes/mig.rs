//! Gives MIG-capable nodes their first profile, and says what is wrong with the profiles and with each node's choice.

use std::collections::HashMap;

use crate::api::{MIG_DISABLED, MigConfig, MigStrategy, env_value};
use crate::mig::{self, File, Severity};
use crate::model::keys::{self, deploy};
use crate::model::{Key, Kind};
use crate::operands::Need;
use crate::operands::nvidia::mig_manager;
use crate::plan::disruption::{Cause, Phase, Spelling};
use crate::plan::draft::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::driver::spelling::Nvidia;
use crate::plan::objects;
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::Vendor;

const COMPONENT: &str = "mig-manager";
/// How long a change may take. The manager waits up to five minutes for each of several operands to stop.
pub const HANG_SECONDS: i64 = 900;
/// How long a manager that has started may take to set a state.
pub const SILENCE_SECONDS: i64 = 120;

/// Whether the node's manager has given up without a word, as it does on a host with no D-Bus of systemd's.
pub fn is_manager_silent(pass: &mut PolicyPass, draft: &Draft) -> bool {
    let manager = draft.pod_of(mig_manager::NAME).filter(|pod| pod.ready && draft.label(keys::MIG_STATE).is_none());
    manager.is_some_and(|pod| pass.has_come(pod.since.saturating_add(SILENCE_SECONDS)))
}

pub fn is_changing(draft: &Draft) -> bool {
    draft.pod_of(mig_manager::NAME).is_some() && matches!(draft.label(keys::MIG_STATE), Some("pending" | "rebooting"))
}

/// The profile for a node that has none.
pub fn first_profile<'a>(pass: &PolicyPass, config: &'a MigConfig, draft: &Draft) -> Option<&'a str> {
    match config.pools.iter().find(|pool| draft.matches(&pool.node_selector)) {
        // A label is there to stay, so a node waits until a bad name has been corrected.
        Some(pool) => pool_fault(pass, &pool.profile).is_none().then_some(&pool.profile),
        None => (config.default == MIG_DISABLED).then_some(MIG_DISABLED),
    }
}

/// The manager acts on the label at once and evicts nothing, so the node gets it only while its GPUs are free.
pub fn give_first_profile<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    draft: &mut Draft<'a>,
    profile: &str,
    report: &mut Report,
) {
    let node = draft.node;
    let is_partitioned = node.gpus.iter().any(|(resource, _)| resource.contains("/mig-"))
        || draft.label(keys::GPU_PRODUCT).is_some_and(|product| product.contains("-MIG-"));
    let is_harmless =
        (profile == MIG_DISABLED && !is_partitioned) || (draft.pods.is_empty() && !node.offers(Vendor::Nvidia));
    let (is_disrupted, phase) = (draft.is_being_disrupted(), Nvidia.read(draft));
    let mut freed = if is_harmless { Ok(()) } else { pass.free(draft, Cause::MigLayout) };
    if !is_harmless && is_disrupted {
        pass.queue.expect(draft, Vendor::Nvidia, || format!("the MIG profile {profile} to be set"));
        // The two managers pause the same labels, and each would lift the other's pause.
        freed = freed.and_then(|()| {
            if phase == Phase::Verify || (phase.has_failed() && draft.flag(keys::upgrade::UNTOUCHED)) {
                Ok(())
            } else {
                Err("its driver".into())
            }
        });
    }
    match freed {
        Ok(()) => {
            draft.set_label(keys::MIG_CONFIG, Some(profile));
            if !is_harmless && is_disrupted {
                // An older state would pass for the result.
                draft.set_label(keys::MIG_STATE, Some("pending"));
            }
        }
        Err(wait) => report.wait(Reason::MigChanging, Place::node(COMPONENT, &node.name), &wait, |what| {
            format!("the node is to get the profile {profile}, and waits for {what}")
        }),
    }
}

pub fn plan<'a>(pass: &mut PolicyPass<'_, 'a>, drafts: &mut [Draft<'a>], report: &mut Report) {
    let (snapshot, manager) = (pass.snapshot, &pass.policy.mig_manager);
    let is_enabled = manager.component.on_unless_disabled();
    let config = manager.config.as_ref().filter(|_| is_enabled);
    let (is_redirected, named) = (is_redirected(pass), named_config(pass));
    let custom = named.and_then(|config| check_file(pass, config, report));
    config.iter().for_each(|config| check_pools(pass, config, report));

    // Most nodes share their file and their profile.
    let mut verdicts = HashMap::new();
    for draft in drafts {
        let is_managed = is_enabled && draft.label(deploy::MIG_MANAGER).is_some_and(|value| value != "false");
        let progress = progress(pass, draft, is_managed);
        let Some(name) = draft.label(keys::MIG_CONFIG).filter(|name| is_managed && !name.is_empty()) else { continue };
        // That label is our default, and the GPUs work without it, so it takes the manager's word to block.
        if name == MIG_DISABLED && progress.is_none() {
            continue;
        }
        if is_changing(draft)
            || (draft.flag(keys::upgrade::UNTOUCHED) && draft.label(keys::MIG_STATE) == Some(keys::MIG_FAILED))
        {
            pass.queue.expect(draft, Vendor::Nvidia, || format!("the MIG profile {name} to be applied"));
        }
        let published = snapshot.object(Kind::ConfigMap, &mig::node_config_map(&draft.node.name));
        let offered = match named {
            Some(config) if !config.merge_with_generated => custom,
            _ => published.and_then(|published| published.profiles.as_deref()).filter(|_| !is_redirected),
        };
        let verdict = verdicts
            .entry((offered.map(std::ptr::from_ref), name.to_owned()))
            .or_insert_with(|| check_choice(pass, name, offered, custom));
        if let Some((reason, message)) = verdict.as_ref().or(progress.as_ref()) {
            report.block(*reason, Place::node(COMPONENT, &draft.node.name), || message.clone());
        }
    }
}

fn is_redirected(pass: &PolicyPass) -> bool {
    env_value(&pass.policy.mig_manager.component.workload.program.env, "CONFIG_FILE").is_some()
}

/// The settings, if they name a ConfigMap that the manager reads.
fn named_config<'a>(pass: &PolicyPass<'_, 'a>) -> Option<&'a MigConfig> {
    let manager = &pass.policy.mig_manager;
    manager
        .config
        .as_ref()
        .filter(|config| manager.component.on_unless_disabled() && !config.name.is_empty() && !is_redirected(pass))
}

/// What is wrong with a pool's profile, whichever node gets it.
fn pool_fault(pass: &PolicyPass, profile: &str) -> Option<(Reason, String)> {
    if !keys::is_label_value(profile) {
        return Some((Reason::InvalidSetting, format!("{profile:?} must be {}", keys::LABEL_VALUE_RULE)));
    }
    let config = named_config(pass)?;
    let custom = pass.snapshot.object(Kind::ConfigMap, &config.name)?.profiles.as_deref()?;
    let is_all_there_is = !config.merge_with_generated && !custom.layouts.is_empty();
    check_choice(
        pass,
        profile,
        (is_all_there_is || custom.layouts.contains_key(profile)).then_some(custom),
        Some(custom),
    )
}

fn check_pools(pass: &PolicyPass, config: &MigConfig, report: &mut Report) {
    for (index, pool) in config.pools.iter().enumerate() {
        if let Some((reason, problem)) = pool_fault(pass, &pool.profile) {
            report.block(reason, Place::component(COMPONENT), || {
                format!("spec.migManager.config.pools[{index}].profile: {problem}")
            });
        }
    }
}

/// Reports on the user's file, and returns it if its profiles can be used. One that no node names blocks nothing.
fn check_file<'a>(pass: &PolicyPass<'_, 'a>, config: &MigConfig, report: &mut Report) -> Option<&'a File> {
    let (key, place) = (Key::new(Kind::ConfigMap, &config.name), Place::component(COMPONENT));
    let live = pass.snapshot.object(key.kind, &key.name);
    let Some(file) = live.and_then(|live| live.profiles.as_deref()) else {
        // Without merging, the manager's pod mounts it, and that is where it is missed.
        if config.merge_with_generated {
            objects::is_met(pass, &Need { key, entries: vec![mig::KEY.into()] }, place, report);
        }
        return None;
    };
    let malformed = file.all_findings().find(|finding| finding.severity == Severity::Malformed);
    let fatal = if config.merge_with_generated { file.error() } else { malformed.map(|finding| finding.text.as_str()) };
    if let Some(problem) = fatal {
        report
            .block(Reason::MigProfileInvalid, place, || format!("{key}: {problem}; until then no profile in it works"));
        return None;
    }
    let mut findings: Vec<_> = file.all_findings().collect();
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
    pass: &PolicyPass,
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
    let kinds = layout.mixture().filter(|_| pass.policy.mig.strategy == Some(MigStrategy::Single))?;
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
        return (state == Some(keys::MIG_FAILED))
            .then(|| (Reason::MigChangeFailed, format!("the change has failed; {ADVICE}")));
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

//! Says what is wrong with the device plugin's configurations and with the exporter's metrics. A fault in a plugin's
//! configuration is only a notice until a node would read it.

use std::collections::BTreeSet;

use super::PolicyPass;
use super::node_pools::policy_of;
use crate::api::{ClusterPolicySpec, MigStrategy, env_value};
use crate::mig::Severity;
use crate::model::keys::{self, deploy};
use crate::model::{Key, Kind};
use crate::operands::nvidia::config_files::Checked;
use crate::operands::nvidia::dcgm_exporter;
use crate::operands::nvidia::pooled::PLUGIN;
use crate::plan::node::Draft;
use crate::plan::status::{Place, Reason, Report};
use crate::suggest::did_you_mean;

pub const EXPORTER: &str = "dcgm-exporter";
const NOTICES_SHOWN: usize = 5;

/// The ConfigMap and the entry from which the exporter takes its metrics, if it is one of ours to see.
pub fn metrics_source<'p>(policy: &'p ClusterPolicySpec, namespace: &str) -> Option<(&'p str, &'static str)> {
    let exporter = &policy.dcgm_exporter;
    let variable = env_value(&exporter.component.workload.program.env, "DCGM_EXPORTER_CONFIGMAP_DATA");
    let by_api = variable.and_then(|value| value.split_once(':')).filter(|(home, _)| *home == namespace);
    let source =
        by_api.map_or((exporter.config.name.as_str(), dcgm_exporter::METRICS_FILE), |(_, name)| (name, "metrics"));
    (!source.0.is_empty()).then_some(source)
}

/// The entry of the plugin's ConfigMap that a node reads. Without one it has the plugin's defaults.
pub fn chosen_entry<'e>(policy: &'e ClusterPolicySpec, draft: &'e Draft) -> Option<&'e str> {
    let mut choices =
        [draft.label(keys::PLUGIN_CONFIG).unwrap_or_default(), &policy.device_plugin.config.default].into_iter();
    choices.find(|entry| !entry.is_empty())
}

/// Why the plugin would not start with this configuration.
pub fn plugin_refusal<'c>(policy: &ClusterPolicySpec, checked: &'c Checked) -> Option<&'c str> {
    let is_mixed = checked.uses_mps && policy.mig.strategy == Some(MigStrategy::Mixed);
    checked.refusal().or(is_mixed.then_some("MPS cannot be combined with the MIG strategy `mixed`"))
}

pub fn check(pass: &mut PolicyPass, drafts: &[Draft], report: &mut Report) {
    let (snapshot, mut findings) = (pass.snapshot, BTreeSet::new());
    let entries = |name: &str| snapshot.object(Kind::ConfigMap, name).map(|live| &live.content.entries);
    let mut note = |config_map: &str, entry: &str, checked: &Checked| {
        let key = Key::new(Kind::ConfigMap, config_map);
        findings.extend(
            checked
                .findings
                .iter()
                .map(|found| (found.severity == Severity::Warning, format!("{key}: {entry}: {}", found.text))),
        );
    };
    for policy in pass.policy.with_those_of_pools() {
        let (plugin, exporter) = (&policy.device_plugin, &policy.dcgm_exporter);
        let configs = entries(&plugin.config.name).filter(|_| plugin.component.on_unless_disabled());
        configs.into_iter().flatten().for_each(|(key, entry)| note(&plugin.config.name, key, entry.as_plugin_config()));
        if let Some((name, key)) =
            metrics_source(policy, &pass.settings.namespace).filter(|_| exporter.component.on_unless_disabled())
            && let Some(problem) = entries(name).and_then(|entries| entries.get(key)?.as_metrics().refusal())
        {
            report.block(Reason::ConfigInvalid, Place::component(EXPORTER), || {
                format!("ConfigMap {name}: {key}: {problem}")
            });
        }
    }
    report.notices.extend(findings.iter().take(NOTICES_SHOWN).map(|(_, text)| text.clone()));
    pass.plan.mistakes.extend(findings.into_iter().filter(|(is_warning, _)| !is_warning).map(|(_, text)| text));

    for draft in drafts {
        let policy = policy_of(pass.policy, draft);
        let (name, place) = (&policy.device_plugin.config.name, Place::node(PLUGIN, &draft.node.name));
        let Some(live) = snapshot.object(Kind::ConfigMap, name) else { continue };
        let has_plugin = policy.device_plugin.component.on_unless_disabled()
            && draft.label(deploy::DEVICE_PLUGIN).is_some_and(|value| value != "false");
        let Some(key) = chosen_entry(policy, draft).filter(|_| has_plugin) else { continue };
        if let Some(problem) =
            live.content.entries.get(key).and_then(|entry| plugin_refusal(policy, entry.as_plugin_config()))
        {
            report.block(Reason::ConfigInvalid, place, || format!("ConfigMap {name}: {key}: {problem}"));
        }
        // A missing default is reported as something that the pods need.
        let mut known = live.entries.iter().chain(&live.binary_entries).map(String::as_str);
        if key != policy.device_plugin.config.default && !known.clone().any(|known| known == key) {
            report.block(Reason::ConfigUnknown, place, || {
                format!(
                    "the label {}={key} names no entry of ConfigMap {name}{}",
                    keys::PLUGIN_CONFIG,
                    did_you_mean(key, &mut known)
                )
            });
        }
    }
}

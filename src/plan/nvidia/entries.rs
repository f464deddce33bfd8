//! Restarts the pods whose entry of a user's ConfigMap has been edited, since none notices that by itself.
//!
//! If all of a DaemonSet's nodes read an edited entry, a fingerprint in its template changes and Kubernetes rolls it.
//! Otherwise the time of the edit is recorded on the DaemonSet, and the older pods that read the entry are deleted
//! here.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::PolicyPass;
use super::configs::{self, EXPORTER};
use super::node_pools::placement::pace;
use crate::api::ClusterPolicySpec;
use crate::model::{Kind, keys};
use crate::operands::DaemonSet;
use crate::operands::nvidia::mps;
use crate::operands::nvidia::pooled::{GFD, PLUGIN};
use crate::plan::causes::operand;
use crate::plan::disruption::{Notice, Step};
use crate::plan::node::{Draft, selected_by};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Content, Object};

const MPS: &str = "mps";

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
struct Record {
    config_map: String,
    /// Each entry with its fingerprint, and with the Unix time of its edit while an older pod is left.
    entries: BTreeMap<String, (String, Option<i64>)>,
}

/// The fingerprint in a live template, or the one that an adopted template stands for.
fn mark_of(live: &Object) -> Option<&str> {
    let adopted = || live.annotation(keys::ADOPTED)?.rsplit('/').next();
    live.template_annotation(keys::CONFIG).or_else(adopted).filter(|mark| !mark.is_empty())
}

/// Without a record, as after an upgrade of the operator, only the whole ConfigMap can be compared.
fn whole_mark<'c>(component: &str, content: &'c Content, live: Option<&str>) -> &'c str {
    match component {
        MPS => &content.about_mps,
        // The chart ends the file's last line, as NVIDIA's does, which is no cause for a restart.
        EXPORTER if live == Some(&content.unterminated) => &content.unterminated,
        _ => &content.all,
    }
}

/// `policy` is the spec that the DaemonSet was built from, which may be a pool's.
pub fn follow<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    policy: &ClusterPolicySpec,
    component: &str,
    daemon_set: &mut DaemonSet,
    drafts: &[Draft<'a>],
    report: &mut Report,
) {
    let (snapshot, name) = (pass.snapshot, daemon_set.key.name.clone());
    let (config_map, only_entry) = match component {
        // GPU feature discovery turns the sharing settings into the labels that start the MPS daemon.
        PLUGIN | GFD | MPS => (policy.device_plugin.config.name.as_str(), None),
        EXPORTER => configs::metrics_source(policy, &pass.settings.namespace)
            .map_or(("", None), |(name, key)| (name, Some(key))),
        _ => return,
    };
    let Some(content) = snapshot.object(Kind::ConfigMap, config_map).map(|live| &live.content) else { return };
    let live = snapshot.object(Kind::DaemonSet, &name);
    let known: Option<Record> = live.and_then(|live| serde_json::from_str(live.annotation(keys::ENTRIES)?).ok());
    let known = known.filter(|known| known.config_map == config_map);
    let served = selected_by(daemon_set, drafts);
    let readers: Vec<_> =
        served.map(|draft| (draft, only_entry.or_else(|| configs::chosen_entry(policy, draft)))).collect();

    let (mut record, mut edited) = (Record { config_map: config_map.into(), entries: BTreeMap::new() }, Vec::new());
    for (key, entry) in readers.iter().filter_map(|(_, key)| content.entries.get_key_value((*key)?)) {
        record.entries.entry(key.clone()).or_insert_with(|| {
            let is_refused = || match only_entry {
                Some(_) => entry.as_metrics().refusal().is_some(),
                None => configs::plugin_refusal(policy, entry.as_plugin_config()).is_some(),
            };
            match known.as_ref().and_then(|known| known.entries.get(key)) {
                None => (entry.fingerprint.clone(), None),
                Some(same @ (fingerprint, _)) if *fingerprint == entry.fingerprint => same.clone(),
                // No working pod makes way for one that cannot start.
                Some((fingerprint, _)) if is_refused() => (fingerprint.clone(), None),
                Some(_) => {
                    edited.push(key.as_str());
                    (entry.fingerprint.clone(), Some(pass.now))
                }
            }
        });
    }
    let live_mark = live.and_then(mark_of);
    let whole = whole_mark(component, content, live_mark);
    let all_notice = !edited.is_empty() && readers.iter().all(|(_, key)| key.is_some_and(|key| edited.contains(&key)));
    // Taking MPS out of an entry has the plugin offer its clients' GPUs anew, and GPU feature discovery stop its daemon.
    let serves_mps = |draft: &Draft| component != EXPORTER && draft.operand_pod(mps::NAME).is_some();
    let has_clients = component != MPS && readers.iter().any(|(draft, _)| serves_mps(draft));
    let is_rolled = known.is_none() || (all_notice && live_mark != Some(whole) && !has_clients);
    daemon_set.annotate_pods(keys::CONFIG, live_mark.filter(|_| !is_rolled).unwrap_or(whole));

    let edited_at = |key: Option<&str>| record.entries.get(key?)?.1.filter(|_| !is_rolled);
    let older = readers.iter().filter_map(|(draft, key)| {
        let (time, pod) = edited_at(*key).zip(draft.pod_of(&name))?;
        (pod.created.as_second() <= time && !pod.terminating).then_some((*draft, pod, (*key)?, time))
    });
    let older: Vec<_> = older.collect();
    for (key, (_, time)) in &mut record.entries {
        time.take_if(|_| older.iter().all(|(_, _, read, _)| read != key));
    }
    daemon_set.annotate(keys::ENTRIES, json!(record).to_string());

    let is_down =
        |draft: &Draft| draft.node.ready && !draft.pod_of(&name).is_some_and(|pod| pod.ready && !pod.terminating);
    let all = readers.iter().map(|(draft, _)| draft.node.weight()).sum();
    let mut slots = pace(pass, all).saturating_sub(readers.iter().filter(|(draft, _)| is_down(draft)).count());
    for (draft, pod, key, time) in older {
        // The record comes first. A pod that was made in the second of the edit would count as older too.
        let is_due = pass.has_come(time.saturating_add(1)) && !edited.contains(&key);
        let lead = format!("the entry {key} of ConfigMap {config_map} has been edited, and the pod's restart");
        let awaited = match is_due {
            _ if (component == MPS || serves_mps(draft)) && !daemon_set.is_on_delete() => {
                let step = if is_due { Step::delete(pod) } else { Step::Hold("the edit to be recorded".into()) };
                let notice = Notice::new(Reason::RollingOut, component, lead).about(pod);
                pass.request(draft, operand::CAUSE, operand::change(step, notice));
                continue;
            }
            false => "the edit to be recorded",
            true if daemon_set.is_on_delete() => "someone to delete it, since the strategy is OnDelete",
            true if pod.ready && slots == 0 => "its turn",
            true => {
                slots = slots.saturating_sub(pod.ready.into());
                pass.delete_pod(pod, "its entry of a ConfigMap has been edited");
                "it to stop"
            }
        };
        let place = Place { component, node: &draft.node.name, pod: &pod.name };
        report.block(Reason::RollingOut, place, || format!("{lead} waits for {awaited}"));
    }
}

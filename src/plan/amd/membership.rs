//! Which DeviceConfig each node belongs to. The first to select a node keeps it, until its driver has left the node.

use std::collections::HashMap;

use super::{Config, removal};
use crate::api::amd::DeviceConfigSpec;
use crate::model::keys::amd::{self, NodeKeys};
use crate::model::keys::{GPU_PRESENT, NFD_OS, NFD_PREFIX};
use crate::plan::node::health::Health;
use crate::plan::node::{DRIVER, Draft, count, mirror};
use crate::plan::status::{Place, Reason};
use crate::plan::{Pass, health, objects};
use crate::snapshot::Vendor;

/// Whether the node has anything of a driver, or an upgrade that has not ended.
pub fn has_driver(keys: &NodeKeys, draft: &Draft) -> bool {
    [&keys.version, &keys.driver_type, &keys.bound].iter().any(|key| draft.label(key).is_some())
        || draft.has_applied(Vendor::Amd, DRIVER)
}

impl Config<'_> {
    /// Whether the selector matches the node. NFD's labels can go missing for many reasons, none of which is cause to
    /// remove a driver, so a missing one may be excused. A label that was added to the selector since the node matched
    /// it does not count as gone missing.
    pub(super) fn selects(&self, draft: &Draft) -> bool {
        let has_matched = || draft.annotation(amd::SELECTOR).is_none_or(|matched| matched == self.selector_fingerprint);
        let is_in_use = || has_driver(&self.keys, draft) || Health::of(draft.node).is_quarantined();
        // AMD's operator leaves no label of ours.
        let is_inherited = || {
            draft.label(amd::OWNER).is_none()
                && draft.label(&self.keys.loaded).is_some()
                && has_driver(&self.keys, draft)
        };
        let is_excused = || {
            (self.owns(draft) || is_inherited()) && (draft.label(NFD_OS).is_none() || (is_in_use() && has_matched()))
        };
        let holds = |(key, value): (&String, &String)| {
            draft.label(key).map_or_else(|| key.starts_with(NFD_PREFIX) && is_excused(), |found| found == value)
        };
        !self.resource.terminating && self.spec.is_some_and(|spec| spec.selector.iter().all(holds))
    }
}

/// `configs` are in order of age.
pub fn settle(pass: &Pass, configs: &mut [&mut Config], drafts: &mut [Draft]) {
    // The labels that an operand has written are removed only after the operand has gone.
    let keeps_all = |config: &Config| match config.resource.terminating {
        true => objects::owned_by(pass.snapshot, &config.resource.uid).next().is_some(),
        false => config.spec.is_none(),
    };
    let keeps_all: Vec<_> = configs.iter().map(|config| keeps_all(config)).collect();
    let mut has_left_orphans = HashMap::new();
    for draft in drafts {
        let selecting: Vec<_> = (0..configs.len()).filter(|index| configs[*index].selects(draft)).collect();
        if let Some(name) = draft.node.labels.get(amd::OWNER)
            && *has_left_orphans.entry(name).or_insert_with(|| removal::has_left_orphans(pass, name))
        {
            for rival in selecting {
                configs[rival].report.block(Reason::ConflictingNodeSelector, Place::node("", &draft.node.name), || {
                    format!(
                        "the node has the orphaned operands of the DeviceConfig {name}; apply that again, or delete \
                         its Module and DaemonSets"
                    )
                });
            }
            continue;
        }
        let holder = configs.iter().position(|config| config.owns(draft)).filter(|index| {
            let config = &configs[*index];
            let is_in_use = has_driver(&config.keys, draft) || draft.disruption(Vendor::Amd).is_some();
            selecting.contains(index) || keeps_all[*index] || (config.spec.is_some() && is_in_use)
        });
        if let Some(name) = draft.node.labels.get(amd::OWNER).filter(|_| holder.is_none()) {
            let_go(pass, &NodeKeys::new(&pass.settings.namespace, name), draft);
            // A machine that moves to another DeviceConfig has the same GPUs and faults there.
            if selecting.is_empty() {
                forget_machine(pass, draft);
            }
        }
        let with_its_driver = || selecting.iter().copied().find(|index| has_driver(&configs[*index].keys, draft));
        let Some(owner) = holder.or_else(with_its_driver).or(selecting.first().copied()) else { continue };
        let name = &configs[owner].resource.name;
        draft.set_label(amd::OWNER, Some(name));
        if configs[owner].spec.is_some_and(|spec| spec.driver.enable && draft.matches(&spec.selector)) {
            draft.set_annotation(amd::SELECTOR, Some(&configs[owner].selector_fingerprint));
        }
        let (is_contested, place) = (selecting.contains(&owner), || Place::node("", &draft.node.name));
        for rival in selecting.iter().filter(|index| **index != owner) {
            let report = &mut configs[*rival].report;
            if is_contested {
                report.block(Reason::ConflictingNodeSelector, place(), || {
                    format!("the node belongs to the DeviceConfig {name}; make their selectors disjoint")
                });
            } else if !count::has_plugin(draft, Vendor::Amd) {
                report.block(Reason::Removing, place(), || {
                    format!("the node offers no GPUs until it has left the DeviceConfig {name}, whose status says what that waits for")
                });
            }
        }
    }
}

/// Removes labels that an operand has left behind, except those that a selector names: a site may have set them itself.
pub fn remove_unselected(pass: &Pass, draft: &mut Draft, is_left_behind: impl Fn(&str) -> bool) {
    let specs = || pass.snapshot.device_configs.values().filter_map(|config| config.spec.as_ref().ok());
    let is_selected =
        |key: &str| specs().flat_map(DeviceConfigSpec::selectors).any(|selector| selector.contains_key(key));
    draft.remove_labels(|key| is_left_behind(key) && !is_selected(key));
}

fn forget_machine(pass: &Pass, draft: &mut Draft) {
    if !health::is_unfit(draft) {
        count::forget(draft, Vendor::Amd);
    }
    draft.set_label(amd::ALLOCATION, None);
    if !draft.is_true(GPU_PRESENT) {
        health::discharge(draft, pass.now);
    }
}

fn let_go(pass: &Pass, keys: &NodeKeys, draft: &mut Draft) {
    mirror::abandon(draft, Vendor::Amd);
    let ours = [amd::OWNER, &keys.version, &keys.driver_type, &keys.bound];
    draft.remove_labels(|key| ours.contains(&key));
    remove_unselected(pass, draft, |key| amd::is_from_labeller(key) || amd::is_from_test_runner(key));
    amd::ANNOTATIONS.into_iter().filter(|key| *key != amd::GPUS).for_each(|key| draft.set_annotation(key, None));
}

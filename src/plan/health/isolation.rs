//! Quarantines one sick GPU alone with device taints, so that its neighbours go on taking jobs.

use std::collections::BTreeSet;

use super::case::Case;
use crate::api::HealthAction;
use crate::faults::log::address;
use crate::model::keys::health::{FAULT, TAINT};
use crate::model::{Key, Kind};
use crate::operands::nvidia::dra::taint_rule;
use crate::plan::node::count;
use crate::plan::node::health::{Fault, MISSING_GPUS, Recovery, Stage, Standing};
use crate::plan::status::Report;
use crate::plan::{Pass, objects};
use crate::snapshot::Device;

/// What the rules are applied as.
pub const COMPONENT: &str = "quarantine";

/// The GPU that the agent names in a fault.
fn named_gpu<'s>(fault: &Fault, devices: &[Device<'s>]) -> Option<&'s str> {
    let (named, _) = address(fault.kind.split_once("GPU ")?.1)?;
    devices.iter().map(|device| device.gpu).find(|gpu| address(gpu).is_some_and(|(found, _)| found == named))
}

impl Case<'_, '_> {
    /// The devices of the GPU that all of the node's faults are of. Several sick GPUs point to a cause that they share.
    fn sick_devices<'s>(&self, pass: &Pass<'s>) -> Option<Vec<Device<'s>>> {
        let (node, vendor) = (self.draft.node, self.hooks.vendor);
        let mut devices = pass.snapshot.slices.devices(&node.name, vendor);
        let all = BTreeSet::from_iter(devices.iter().map(|device| device.gpu)).len();
        let is_each_listed = count::remembered(node, vendor).is_some_and(|count| usize::try_from(count) == Ok(all));
        let mut sick = BTreeSet::new();
        for fault in self.health.faults.iter().filter(|fault| fault.standing == Standing::Believed) {
            match fault.detector.as_str() {
                FAULT => _ = sick.insert(named_gpu(fault, &devices)?),
                MISSING_GPUS => sick.extend(devices.iter().filter(|it| it.is_withdrawn).map(|device| device.gpu)),
                _ => return None,
            }
        }
        devices.retain(|device| sick.contains(device.gpu));
        (sick.len() == 1 && all > 1 && is_each_listed).then_some(devices)
    }

    /// Taints the devices of a node that is to be marked, where that is enough, and gives their names once it is done.
    pub(super) fn isolate(&self, pass: &mut Pass, recovery: &Recovery, report: &mut Report) -> Vec<String> {
        // Whatever else is done to a node ends in a test of all its GPUs.
        let is_at_rest = self.action() == HealthAction::Quarantine
            && recovery.stage == Stage::Waiting
            && recovery.quarantine.is_none()
            && !self.draft.is_being_disrupted()
            && self.draft.taints().iter().all(|taint| taint.key != self.hooks.gate);
        let Some((ownership, devices)) = self.hooks.isolation.filter(|_| is_at_rest).zip(self.sick_devices(pass))
        else {
            return Vec::new();
        };
        let probe = taint_rule::probe();
        let stored = pass.snapshot.object(probe.key.kind, &probe.key.name);
        let mut is_done = pass.snapshot.objects.contains_key(&Kind::DeviceTaintRule) && {
            objects::ensure(pass, ownership, &probe, report);
            stored.is_some_and(|stored| stored.body["spec"].to_string().contains(TAINT))
        };
        for device in &devices {
            let rule = taint_rule::of(&self.draft.node.name, device.pool, device.name);
            is_done &= rule.is_some_and(|rule| objects::ensure(pass, ownership, &rule, report));
        }
        devices.iter().filter(|_| is_done).map(|device| device.name.into()).collect()
    }

    /// Keeps the rules that the stored record names, so that none goes before the node has its own taint.
    pub(super) fn keep_rules(&self, pass: &mut Pass, devices: &[String]) {
        let key = |device: &String| Key::new(Kind::DeviceTaintRule, taint_rule::name(&self.draft.node.name, device));
        pass.kept.objects.extend(devices.iter().map(key));
    }
}

//! A DeviceConfig's node: the driver that it has, set against the one that it should have.

use super::release::Release;
use crate::api::amd::DriverType;
use crate::model::Edit;
use crate::model::keys::amd::{self, NodeKeys};
use crate::plan::node::{Draft, Phase, mirror};
use crate::snapshot::{Loaded, Vendor};

pub enum Goal<'m> {
    /// A driver from KMM, and the node's image of it.
    Load(DriverType, &'m Release<'m>, String),
    /// Physical functions need no driver.
    PassThrough,
    /// Whatever the node has counts as right, because what it should have is not known.
    Keep,
    Remove,
}

pub struct Member<'m, 'a> {
    pub draft: &'m mut Draft<'a>,
    pub keys: &'m NodeKeys,
    pub goal: Goal<'m>,
    pub loaded: Option<&'a Loaded>,
    pub is_automatic: bool,
    /// Whether jobs may be using the driver that the node came with.
    pub is_in_use: bool,
    /// The index of the node's draft.
    pub index: usize,
    /// The phase of the node's planned work in the cluster.
    pub observed: Phase,
}

impl Member<'_, '_> {
    /// AMD's name for the node's state, while it is idle.
    pub fn resting_state(&self) -> Option<&'static str> {
        match self.draft.annotation(amd::STATE) {
            _ if self.is_outdated() => Some(mirror::name(Vendor::Amd, Phase::Pending)),
            None if self.unsettled().is_some() => Some("Install-In-Progress"),
            None => Some("Install-Complete"),
            Some(_) => None,
        }
    }

    /// The values that the type label and the version label should have.
    fn wanted(&self) -> [Option<&str>; 2] {
        match &self.goal {
            Goal::Load(driver_type, release, _) => [Some(driver_type.name()), Some(&release.label)],
            Goal::PassThrough => [Some(DriverType::PfPassthrough.name()), None],
            Goal::Keep => self.labels(),
            Goal::Remove => [None, None],
        }
    }

    fn labels(&self) -> [Option<&str>; 2] {
        [self.draft.label(&self.keys.driver_type), self.draft.label(&self.keys.version)]
    }

    pub fn driver_type(&self) -> Option<DriverType> {
        DriverType::ALL.into_iter().find(|driver_type| Some(driver_type.name()) == self.labels()[0])
    }

    /// Whether giving the node its labels would take GPUs from under whatever uses them.
    pub fn is_outdated(&self) -> bool {
        match (self.labels(), self.wanted()) {
            ([None, None], _) => matches!(self.goal, Goal::PassThrough) && self.is_in_use,
            // Where upgrades are manual, the version label is moved first, and the type follows.
            ([_, Some(version)], [_, Some(wanted)]) => version != wanted,
            ([Some(_), None], [_, Some(_)]) => self.driver_type() == Some(DriverType::PfPassthrough),
            ([_, None], [Some(_), None]) => false,
            _ => self.labels() != self.wanted(),
        }
    }

    pub fn goal_is_live(&self) -> bool {
        !matches!(&self.goal, Goal::Load(_, release, _) if !release.is_live)
    }

    /// The labels that the node should have, upon which KMM acts.
    pub fn assignment(&self) -> Edit {
        let [driver_type, version] = self.wanted();
        let mut edit = Edit::default().label(&self.keys.driver_type, driver_type).label(&self.keys.version, version);
        if self.labels()[1] != version && self.driver_type() == Some(DriverType::VfPassthrough) {
            // Virtual functions go with their driver.
            edit = edit.label(&self.keys.bound, None);
        }
        match &self.goal {
            Goal::Load(_, release, _) => edit.annotation(amd::SETTINGS, Some(&release.settings)),
            Goal::PassThrough | Goal::Remove => edit.annotation(amd::SETTINGS, None),
            Goal::Keep => edit,
        }
    }

    /// Whether KMM has done, in this boot, what the labels ask.
    pub fn kmm_is_done(&self) -> bool {
        let in_this_boot = |loaded: &&Loaded| loaded.boot_id.is_empty() || loaded.boot_id == self.draft.node.boot_id;
        // KMM's label outlasts a reboot.
        let is_loaded = self.draft.label(&self.keys.loaded).is_some() && self.loaded.iter().all(in_this_boot);
        let is_changing = self.observed.has_started() && !self.is_outdated();
        match &self.goal {
            Goal::Load(_, release, image) if is_changing => {
                is_loaded && self.loaded.is_some_and(|loaded| release.is(loaded, image))
            }
            Goal::Load(..) => is_loaded,
            _ if self.labels()[1].is_some() => is_loaded,
            _ => !is_loaded && self.loaded.is_none(),
        }
    }

    /// What is still to happen before the node has what its labels say.
    pub fn unsettled(&self) -> Option<String> {
        let is_bound = self.draft.label(&self.keys.bound).is_some();
        let passes_through = self.driver_type().is_some_and(|driver_type| driver_type != DriverType::Container);
        if !self.kmm_is_done() {
            Some(match &self.goal {
                Goal::Load(.., image) if !self.is_outdated() => format!("KMM to build and load {image}"),
                _ if self.labels()[1].is_some() => "KMM to load the driver".into(),
                _ => "KMM to unload the driver".into(),
            })
        } else {
            (is_bound != passes_through)
                .then(|| format!("its GPUs to {} vfio-pci", if is_bound { "leave" } else { "be bound to" }))
        }
    }
}

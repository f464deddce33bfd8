//! A DeviceConfig's node: the driver that it has, set against the one that it should have.

use super::release::Release;
use crate::api::amd::DriverType;
use crate::model::keys::amd::{self, NodeKeys};
use crate::plan::disruption::{Progress, State, Upgradable};
use crate::plan::draft::Draft;
use crate::snapshot::{Loaded, Node};

/// The states that are stored on a node. AMD's others follow from its labels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Started,
    InProgress,
    Rebooting,
    Complete,
    DrainFailed,
    RebootFailed,
    TimedOut,
}

const PHASES: [(Phase, &str, State); 7] = [
    (Phase::Started, "Upgrade-Started", State::EvictGpuPods),
    (Phase::InProgress, "Upgrade-In-Progress", State::RestartDriver),
    (Phase::Rebooting, "Reboot-In-Progress", State::RestartDriver),
    (Phase::Complete, "Upgrade-Complete", State::Done),
    (Phase::DrainFailed, "Drain-Failed", State::Failed),
    (Phase::RebootFailed, "Reboot-Failed", State::Failed),
    (Phase::TimedOut, "Upgrade-Timed-Out", State::Failed),
];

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
    /// The state that the node has in the cluster, whatever this plan changes it to.
    pub observed: State,
    pub waiting_for: String,
    pub now: i64,
}

impl Member<'_, '_> {
    pub fn phase(&self) -> Option<Phase> {
        let stored = self.draft.annotation(amd::STATE)?;
        PHASES.iter().find(|(_, name, _)| *name == stored).map(|(phase, ..)| *phase)
    }

    pub fn enter(&mut self, phase: Phase) {
        self.draft.set_annotation(amd::STATE, Some(PHASES[phase as usize].1));
    }

    /// The state in the terms of the budget, and AMD's name for it.
    pub fn state(&self) -> (State, &'static str) {
        match self.phase() {
            None | Some(Phase::Complete) if self.is_outdated() => (State::Required, "Upgrade-Not-Started"),
            None if self.unsettled().is_some() => (State::Done, "Install-In-Progress"),
            None => (State::Done, "Install-Complete"),
            Some(phase) => (PHASES[phase as usize].2, PHASES[phase as usize].1),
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

    /// Gives the node the labels that it should have, upon which KMM acts.
    pub fn assign(&mut self) {
        let [driver_type, version] = self.wanted().map(|value| value.map(String::from));
        if self.labels()[1] != version.as_deref() && self.driver_type() == Some(DriverType::VfPassthrough) {
            // Virtual functions go with their driver.
            self.draft.set_label(&self.keys.bound, None);
        }
        self.draft.set_label(&self.keys.driver_type, driver_type.as_deref());
        self.draft.set_label(&self.keys.version, version.as_deref());
        match &self.goal {
            Goal::Load(_, release, _) => self.draft.set_annotation(amd::SETTINGS, Some(&release.settings)),
            Goal::PassThrough | Goal::Remove => self.draft.set_annotation(amd::SETTINGS, None),
            Goal::Keep => {}
        }
    }

    /// Whether KMM has done, in this boot, what the labels ask.
    pub fn kmm_is_done(&self) -> bool {
        let in_this_boot = |loaded: &&Loaded| loaded.boot_id.is_empty() || loaded.boot_id == self.draft.node.boot_id;
        // KMM's label outlasts a reboot.
        let is_loaded = self.draft.label(&self.keys.loaded).is_some() && self.loaded.iter().all(in_this_boot);
        let is_changing = self.phase().is_some_and(|phase| phase != Phase::Complete) && !self.is_outdated();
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
                Goal::Load(.., image) => format!("KMM to build and load {image}"),
                _ if self.labels()[1].is_some() => "KMM to load the driver".into(),
                _ => "KMM to unload the driver".into(),
            })
        } else {
            (is_bound != passes_through)
                .then(|| format!("its GPUs to {} vfio-pci", if is_bound { "leave" } else { "be bound to" }))
        }
    }
}

impl Upgradable for Member<'_, '_> {
    fn node(&self) -> &Node {
        self.draft.node
    }

    fn observed(&self) -> State {
        self.observed
    }

    fn progress(&self) -> Progress<'_> {
        let (state, name) = self.state();
        Progress {
            state,
            name,
            waiting_for: &self.waiting_for,
            failure: self.draft.annotation(amd::FAILURE),
            is_skipped: false,
        }
    }

    fn is_fenced(&self) -> bool {
        self.draft.node.taints.iter().any(|taint| taint.key == amd::UPGRADE_TAINT)
    }

    fn driver_is_failing(&self) -> bool {
        !self.kmm_is_done()
    }

    fn obstacle(&self) -> Option<String> {
        let not_ready = (!self.draft.node.ready).then_some("the node to be ready");
        not_ready.or((!self.goal_is_live()).then_some("the Module to be up to date")).map(String::from)
    }

    fn start(&mut self) {
        super::steps::start(self);
    }

    fn wait_for(&mut self, what: String) {
        self.waiting_for = what;
    }
}

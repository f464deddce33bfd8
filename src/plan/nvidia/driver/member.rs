//! A node in a driver pool: the driver that it has, set against the one that it should have.

use super::platforms::Existing;
use super::variants::{self, Variant};
use crate::model::keys::{self, upgrade::*};
use crate::model::{Edit, taints};
use crate::plan::node::{DRIVER, Draft, Phase};
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::nodes::role_change;
use crate::plan::rollout::{Course, Standing};
use crate::snapshot::{Object, OperandPod, TroubleKind, Vendor};

#[derive(Clone, Copy)]
pub enum Goal<'a> {
    Run(&'a Variant<'a>),
    /// Whatever the node has counts as right, because what it should have is not known.
    Keep,
    Remove,
}

pub struct Member<'m, 'a> {
    pub draft: &'m mut Draft<'a>,
    pub goal: Goal<'m>,
    /// The driver pod that is not on its way out.
    pub pod: Option<&'a OperandPod>,
    /// The index of the node's draft.
    pub index: usize,
    /// The phase of the node's planned work in the cluster.
    pub observed: Phase,
    /// Whether the node must stay as it is, because a DaemonSet that it should leave cannot let go of it yet.
    pub is_held: bool,
    pub standing: Standing,
    /// Whether the node never got the driver that is being rolled back, and so has no cause to change.
    is_spared: bool,
}

impl<'m, 'a> Member<'m, 'a> {
    pub fn new(index: usize, draft: &'m mut Draft<'a>, goal: Goal<'m>) -> Self {
        // While a node changes DaemonSets, the new one's pod waits for the old one's to go.
        let is_successor = |pod: &OperandPod| matches!(goal, Goal::Run(variant) if variant.name == pod.daemon_set);
        let pod = draft
            .pods
            .iter()
            .copied()
            .filter(|pod| pod.driver.is_some() && !pod.terminating)
            .min_by_key(|pod| is_successor(pod));
        let observed = draft.planned_phase(Vendor::Nvidia);
        Self { draft, goal, pod, index, observed, is_held: false, standing: Standing::Neither, is_spared: false }
    }

    /// Sets the node's driver against its pool's newest.
    pub fn compare(&mut self, newest: Option<&Variant>, course: Course) {
        let (Goal::Run(goal), Some(newest)) = (self.goal, newest.and_then(Variant::digest)) else { return };
        let installed = self.pod.and_then(|pod| pod.driver.as_ref()).map(|driver| &driver.digest);
        self.standing = match installed {
            Some(digest) if digest == newest => Standing::Current,
            Some(_) => Standing::Behind,
            None => Standing::Neither,
        };
        // The node keeps the proven driver for good, from a template that differs from the newest in a default.
        if course == Course::Steady && installed.map(String::as_str) == goal.digest() && self.is_assigned() {
            self.standing = Standing::Current;
        }
        if let (Course::Rollback(marks), Some(digest)) = (course, installed) {
            let is_its_own = self.draft.label(keys::DRIVER_OWNER) == goal.owner;
            self.is_spared = is_its_own && !marks.contains(digest) && !self.observed.has_started();
        }
    }

    /// Whether the node is to be on the DaemonSet that stands beside its pool's own.
    pub fn is_to_have_the_proven(&self) -> bool {
        matches!(self.goal, Goal::Run(variant) if variant.is_proven())
    }

    /// Whether the node's pod was made outside the queue with the driver on trial, and is to be a proven one.
    pub fn has_strayed(&self) -> bool {
        self.is_to_have_the_proven() && self.standing == Standing::Current && !self.is_assigned()
    }

    /// Whether such a pod has not started yet, so that it can be swapped at once.
    pub fn is_leaving_the_trial(&self) -> bool {
        self.has_strayed() && !self.observed.has_started() && self.pod.is_some_and(|pod| !pod.ready)
    }

    pub fn has_any_driver_pod(&self) -> bool {
        self.draft.pods.iter().any(|pod| pod.driver.is_some())
    }

    /// Whether the node's labels name the DaemonSet that it should have.
    pub fn is_assigned(&self) -> bool {
        let assigned = self.draft.label(keys::DRIVER_VARIANT);
        match self.goal {
            Goal::Run(variant) => assigned == Some(&variant.id),
            Goal::Keep => true,
            Goal::Remove => assigned.is_none(),
        }
    }

    /// The labels that hand the node to the DaemonSet that it should have. Kubernetes then deletes any other's pod.
    pub fn assignment(&self) -> Edit {
        let (id, owner) = match self.goal {
            Goal::Run(variant) => (Some(variant.id.as_str()), variant.owner),
            Goal::Keep => return Edit::default(),
            Goal::Remove => (None, None),
        };
        Edit::default().label(keys::DRIVER_VARIANT, id).label(keys::DRIVER_OWNER, owner)
    }

    /// Whether the node can be assigned outside an upgrade, because that takes no working driver from it.
    ///
    /// That no pod is to be seen proves nothing where one is due: the cache may be behind.
    pub fn can_be_assigned_at_once(&self, pass: &mut PolicyPass, existing: &Existing, manual: bool) -> bool {
        let target = if let Goal::Run(variant) = self.goal { Some(variant) } else { None };
        match self.pod {
            Some(pod) if target.is_some_and(|target| target.name == pod.daemon_set) => true,
            Some(_) if self.is_leaving_the_trial() => self.is_idle(pass),
            Some(pod) => {
                let Some((new, old)) = target.map(|target| &target.platform).zip(existing.platform_served(self.draft))
                else {
                    return false;
                };
                // A system is upgraded in place before its reboot, and a missed heartbeat makes every pod unready.
                let has_other_system = (&new.os, &new.version) != (&old.os, &old.version);
                !pod.ready
                    && self.draft.node.ready
                    && self.goal_is_live()
                    && (new.differs_by_reboot(&old) || (has_other_system && self.is_idle(pass)))
            }
            None if self.is_assigned() => true,
            // The successor of a pod that someone has deleted would have a driver that is on trial.
            None if target.is_some_and(Variant::is_proven) && self.has_any_driver_pod() => true,
            // Where upgrades are manual, deleting the pod is how one is asked for.
            None if manual && self.has_any_driver_pod() => self.goal_is_live(),
            None => !existing.serving(self.draft).is_some_and(|daemon_set| self.is_selected_by(daemon_set)),
        }
    }

    /// Whether a DaemonSet would start a pod on the node.
    pub fn is_selected_by(&self, daemon_set: &Object) -> bool {
        let live = daemon_set.daemon_set();
        let is_kept_off =
            taints::untolerated(&self.draft.node.taints, &live.tolerations, live.host_network).next().is_some();
        self.draft.matches(&live.node_selector) && !is_kept_off
    }

    /// Whether a driver pod is due on the node once it is assigned.
    pub fn expects_pod(&self) -> bool {
        match self.goal {
            Goal::Run(variant) => self.draft.is_true(variant.deploy_label),
            Goal::Keep => self.has_any_driver_pod(),
            Goal::Remove => false,
        }
    }

    pub fn goal_is_live(&self) -> bool {
        !matches!(self.goal, Goal::Run(variant) if !variant.is_live)
    }

    fn is_idle(&self, pass: &mut PolicyPass) -> bool {
        role_change::gpu_users(pass, self.draft).is_none()
    }

    /// Whether the node's driver must be replaced. A new pod template alone is no cause, unless the pod is stuck and no
    /// job would pay for the try: a sidecar can crash beside a driver that works.
    pub fn is_outdated(&self, pass: &mut PolicyPass, existing: &Existing) -> bool {
        let installed = self.pod.and_then(|pod| Some((pod, &pod.driver.as_ref()?.digest)));
        let (variant, built) = match self.goal {
            Goal::Run(variant @ Variant { built: Ok(built), .. }) => (variant, built),
            Goal::Remove => return !self.is_assigned() || self.pod.is_some(),
            // What the node should have is not known, but a node that was on its way to a driver has not arrived.
            Goal::Run(_) | Goal::Keep => {
                let live = existing.serving(self.draft).filter(|_| self.observed != Phase::Idle);
                return live
                    .zip(installed)
                    .is_some_and(|(live, (_, digest))| variants::digest_of(live) != digest || !self.is_assigned());
            }
        };
        let Some((pod, digest)) = installed else { return !self.is_assigned() };
        let is_stuck = self.trouble().is_some_and(|kind| !matches!(kind, TroubleKind::Initialising { .. }));
        let differs = !self.is_assigned() || pod.daemon_set != variant.name || *digest != built.digest;
        (differs && !self.is_spared)
            || (is_stuck && pod.template() != built.template && (self.observed != Phase::Idle || self.is_idle(pass)))
    }

    pub fn awaits_safe_load(&self) -> bool {
        self.draft.annotation(SAFE_LOAD).is_some_and(|value| !value.is_empty())
    }

    /// Whether the node was admitted to have this very pod replaced. That is met exactly once, wherever the operator is
    /// interrupted.
    pub fn is_admitted_for_its_pod(&self) -> bool {
        let admitted = self.draft.disruption(Vendor::Nvidia).and_then(|state| state.admitted.get(DRIVER));
        self.pod.is_some_and(|pod| Some(&pod.uid) == admitted)
    }

    pub fn is_requested(&self) -> bool {
        self.draft.flag(REQUESTED) && matches!(self.goal, Goal::Run(Variant { built: Ok(_), .. }))
    }

    /// Whether the node's driver has been removed on purpose. Then it has nothing to show.
    pub fn has_lost_its_driver(&self) -> bool {
        !self.expects_pod() && !self.has_any_driver_pod() && self.draft.has_applied(Vendor::Nvidia, DRIVER)
    }

    pub fn trouble(&self) -> Option<TroubleKind> {
        Some(self.pod?.trouble.as_ref()?.kind)
    }

    /// Whether the driver pod has tried to start and failed.
    pub fn driver_is_failing(&self) -> bool {
        self.pod.is_some_and(is_failing)
    }
}

pub fn is_failing(pod: &OperandPod) -> bool {
    let trouble = pod.trouble.as_ref().map(|trouble| trouble.kind);
    matches!(trouble, Some(TroubleKind::ImagePull | TroubleKind::CannotStart | TroubleKind::CrashLoop { .. }))
}

//! A node in a driver pool: the driver that it has, set against the one that it should have.

use super::platforms::Existing;
use super::variants::Variant;
use super::{cordon, steps};
use crate::model::keys::upgrade::*;
use crate::model::{keys, taints};
use crate::plan::disruption::{Progress, State, Upgradable};
use crate::plan::draft::Draft;
use crate::snapshot::{Node, Object, OperandPod, TroubleKind};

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
    /// The state that the node has in the cluster, whatever this plan changes it to.
    pub observed: State,
    /// What has to happen before the node can go on.
    pub waiting_for: String,
    /// Whether the node must stay as it is, because a DaemonSet that it should leave cannot let go of it yet.
    pub is_held: bool,
}

impl<'m, 'a> Member<'m, 'a> {
    pub fn new(draft: &'m mut Draft<'a>, goal: Goal<'m>) -> Self {
        // While a node changes DaemonSets, the new one's pod waits for the old one's to go.
        let is_successor = |pod: &OperandPod| matches!(goal, Goal::Run(variant) if variant.name == pod.daemon_set);
        let pod = draft
            .pods
            .iter()
            .copied()
            .filter(|pod| pod.driver.is_some() && !pod.terminating)
            .min_by_key(|pod| is_successor(pod));
        let observed = State::parse(draft.label(STATE));
        cordon::observe(draft, observed);
        Self { draft, goal, pod, observed, waiting_for: String::new(), is_held: false }
    }

    pub fn state(&self) -> State {
        State::parse(self.draft.label(STATE))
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

    /// Hands the node to the DaemonSet that it should have. Kubernetes then deletes any other's pod.
    pub fn assign(&mut self) {
        let (id, owner) = match self.goal {
            Goal::Run(variant) => (Some(variant.id.as_str()), variant.owner),
            Goal::Keep => return,
            Goal::Remove => (None, None),
        };
        self.draft.set_label(keys::DRIVER_VARIANT, id);
        self.draft.set_label(keys::DRIVER_OWNER, owner);
    }

    /// Whether the node can be assigned outside an upgrade, because that takes no working driver from it.
    ///
    /// That no pod is to be seen proves nothing where one is due: the cache may be behind.
    pub fn can_be_assigned_at_once(&self, existing: &Existing, manual: bool) -> bool {
        let target = if let Goal::Run(variant) = self.goal { Some(variant) } else { None };
        match self.pod {
            Some(pod) if target.is_some_and(|target| target.name == pod.daemon_set) => true,
            Some(pod) => {
                let rebooted = target
                    .zip(existing.platform_served(self.draft))
                    .is_some_and(|(target, old)| target.platform.differs_by_reboot(&old));
                rebooted && !pod.ready && self.goal_is_live()
            }
            None if self.is_assigned() => true,
            // Where upgrades are manual, deleting the pod is how one is asked for.
            None if manual && self.has_any_driver_pod() => self.goal_is_live(),
            None => !existing.serving(self.draft).is_some_and(|daemon_set| self.is_selected_by(daemon_set)),
        }
    }

    /// Whether a DaemonSet would start a pod on the node.
    pub fn is_selected_by(&self, daemon_set: &Object) -> bool {
        let spec = daemon_set.pod_spec();
        let tolerations = daemon_set.tolerations();
        let is_kept_off =
            taints::untolerated(&self.draft.node.taints, &tolerations, spec["hostNetwork"] == true).next().is_some();
        self.draft.matches(&daemon_set.node_selector()) && !is_kept_off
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

    /// Whether the node's driver must be replaced. A new pod template alone is no cause, unless the pod is stuck.
    pub fn is_outdated(&self) -> bool {
        let (variant, built) = match self.goal {
            Goal::Run(variant @ Variant { built: Ok(built), .. }) => (variant, built),
            Goal::Run(_) | Goal::Keep => return false,
            Goal::Remove => return !self.is_assigned() || self.pod.is_some(),
        };
        let differs = |pod: &OperandPod| {
            let is_stuck =
                pod.trouble.as_ref().is_some_and(|trouble| !matches!(trouble.kind, TroubleKind::Initialising { .. }));
            pod.daemon_set != variant.name
                || pod.driver.as_ref().is_some_and(|installed| {
                    installed.digest != built.digest
                        || (is_stuck && installed.template != built.template)
                        || self.draft.annotation(REPLACES) == Some(&pod.uid)
                })
        };
        !self.is_assigned() || self.pod.is_some_and(differs)
    }

    pub fn awaits_safe_load(&self) -> bool {
        self.draft.annotation(SAFE_LOAD).is_some_and(|value| !value.is_empty())
    }

    pub fn is_requested(&self) -> bool {
        self.draft.flag(REQUESTED) && matches!(self.goal, Goal::Run(Variant { built: Ok(_), .. }))
    }

    pub fn needs_upgrade(&self) -> bool {
        self.is_outdated() || self.is_requested() || self.awaits_safe_load()
    }

    /// Whether the node has a ready driver, or rightly has none.
    pub fn driver_is_settled(&self) -> bool {
        if self.expects_pod() { self.pod.is_some_and(|pod| pod.ready) } else { !self.has_any_driver_pod() }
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
        let (state, failure) = (self.state(), self.draft.annotation(FAILURE));
        Progress {
            state,
            name: state.label(),
            waiting_for: &self.waiting_for,
            failure,
            is_skipped: self.draft.is_true(SKIP),
        }
    }

    fn is_fenced(&self) -> bool {
        false
    }

    /// Whether the driver pod has tried to start and failed.
    fn driver_is_failing(&self) -> bool {
        let kind = self.pod.and_then(|pod| pod.trouble.as_ref()).map(|trouble| trouble.kind);
        matches!(kind, Some(TroubleKind::ImagePull | TroubleKind::CannotStart | TroubleKind::CrashLoop { .. }))
    }

    fn obstacle(&self) -> Option<String> {
        let node = self.draft.node;
        if self.draft.is_true(SKIP) {
            return Some(format!("the label {SKIP} to be removed"));
        }
        if !node.ready {
            return Some("the node to be ready".into());
        }
        let Goal::Run(variant) = self.goal else { return None };
        if !variant.is_live {
            return Some(format!("DaemonSet {} to be up to date", variant.name));
        }
        let daemon_set = variant.daemon_set()?;
        let taint = taints::untolerated(&node.taints, &daemon_set.tolerations, daemon_set.host_network).next()?;
        Some(format!("the taint {} to go or be tolerated, or the new driver could not start", taints::spell(taint)))
    }

    fn start(&mut self) {
        steps::start(self);
    }

    fn wait_for(&mut self, what: String) {
        self.waiting_for = what;
    }
}

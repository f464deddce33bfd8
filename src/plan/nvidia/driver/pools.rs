//! Driver pools, and which of them each node belongs to.

use std::collections::BTreeMap;

use super::default_versions::Withheld;
use crate::api::{ClusterPolicySpec, NvidiaDriverSpec, StringMap, UpgradeRules};
use crate::model::{Key, Kind, keys};
use crate::operands::nvidia::driver::DriverConfig;
use crate::operands::nvidia::driver_notices;
use crate::plan::node::Draft;
use crate::plan::nvidia::{PolicyPass, node_pools};
use crate::plan::objects::{Identity, Ownership};
use crate::plan::rollout::{Course, History};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Context, Resource};

pub const POLICY_COMPONENT: &str = "driver";
pub const VGPU_COMPONENT: &str = "vgpu-manager";

/// The ClusterPolicy's driver, its vGPU manager, or one NVIDIADriver.
#[derive(Clone)]
pub struct Pool<'a> {
    /// The NVIDIADriver's name, which is the value of its nodes' owner label.
    pub name: Option<&'a str>,
    /// What the pool's nodes are to run, which in a rollback is the proven driver.
    pub config: DriverConfig<'a>,
    /// The shared settings that go with `config`, if they are not the policy's.
    pub context: Option<&'a Context>,
    pub history: Option<History<'a>>,
    pub course: Course<'a>,
    /// The proven driver, while the spec asks for another.
    pub proven: Option<(DriverConfig<'a>, Option<&'a Context>)>,
    /// Set while `config` has a version that runs, in place of a default.
    pub withheld: Option<Withheld>,
    pub ownership: Ownership,
    pub auto_upgrade: bool,
    pub rules: &'a UpgradeRules,
    /// None for the pool that takes the nodes which no other selects.
    selector: Option<&'a StringMap>,
    pub report: Report,
}

impl<'a> Pool<'a> {
    /// Where upgrades are manual, replacing nodes is one way to roll a driver out, so new nodes get the newest.
    /// `proven` is given if the driver's own settings differ from the proven ones.
    fn on_course(
        mut self,
        pass: &PolicyPass<'_, 'a>,
        resource: Key,
        name: &'static str,
        proven: Option<DriverConfig<'a>>,
    ) -> Self {
        let (snapshot, component) = (pass.snapshot, self.ownership.component.as_str());
        let Some(rollouts) = snapshot.rollouts(&resource) else { return self };
        let history = History { resource, rollouts, name, context: Context::of(pass.policy) };
        let has_drivers = || {
            let drivers = snapshot.pods.values().filter(|pod| pod.driver.is_some());
            let mut daemon_sets = drivers.filter_map(|pod| snapshot.object(Kind::DaemonSet, &pod.daemon_set));
            daemon_sets.any(|daemon_set| daemon_set.annotation(keys::COMPONENT) == Some(component))
        };
        self.proven = history.earlier().and_then(|earlier| {
            let is_same = Some(&earlier.settings) == rollouts.settings.get(name);
            let context = earlier.context.as_ref().filter(|context| **context != history.context);
            Some((proven.or_else(|| is_same.then(|| self.config.clone()))?, context))
        });
        if let Some(proven) = &self.proven {
            match history.course(&pass.queue.limits, self.rules, has_drivers) {
                course @ Course::Rollback(_) => (self.course, (self.config, self.context)) = (course, proven.clone()),
                course if self.auto_upgrade => self.course = course,
                _ => {}
            }
        }
        Self { history: Some(history), ..self }
    }
}

pub struct Pools<'a> {
    pub usable: Vec<Pool<'a>>,
    /// NVIDIADrivers that cannot be carried out. Their nodes keep what they have.
    pub broken: BTreeMap<&'a str, Report>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Membership {
    /// The index of the node's pool.
    Member(usize),
    /// The node keeps what it has, which may be from one of the pools.
    Frozen(Option<usize>),
    /// No pool wants the node. The index is of the pool that it is leaving, if any.
    Unwanted(Option<usize>),
}

impl Membership {
    /// The pool whose upgrade policy and budget apply.
    pub fn pool(self) -> Option<usize> {
        match self {
            Self::Member(pool) => Some(pool),
            Self::Frozen(pool) | Self::Unwanted(pool) => pool,
        }
    }
}

/// With the policy as a second owner, deleting the NVIDIADriver leaves its drivers running until an upgrade has emptied
/// their nodes. A finalizer would do that too, but would hang once the operator is gone.
pub fn ownership(pass: &PolicyPass, resource: &Resource<NvidiaDriverSpec>) -> Ownership {
    Ownership {
        component: format!("{POLICY_COMPONENT}/{}", resource.name),
        owners: vec![Identity::of(Kind::NvidiaDriver, resource).reference(true), pass.owner.reference(false)],
    }
}

impl<'a> Pools<'a> {
    pub fn new(pass: &mut PolicyPass<'_, 'a>) -> Self {
        let mut pools = Self { usable: Vec::new(), broken: BTreeMap::new() };
        let driver = &pass.policy.driver;
        if driver.use_nvidia_driver_crd {
            for resource in pass.snapshot.drivers.values().filter(|resource| !resource.terminating) {
                pools.add(pass, resource);
            }
            pools.report_duplicate_defaults();
        } else if driver.enabled != Some(false)
            || pass.policy.node_pools.iter().any(|pool| pool.driver.enabled == Some(true))
        {
            let auto_upgrade = driver.upgrade_policy.auto_upgrade && !pass.policy.sandbox_workloads.enabled;
            pools.add_policys(pass, DriverConfig::of_policy, POLICY_COMPONENT, auto_upgrade);
        }
        if pass.policy.sandbox_workloads.enabled && pass.policy.vgpu_manager.enabled {
            pools.add_policys(pass, DriverConfig::of_vgpu_manager, VGPU_COMPONENT, driver.upgrade_policy.auto_upgrade);
        }
        pools
    }

    fn add_policys(
        &mut self,
        pass: &PolicyPass<'_, 'a>,
        config: fn(&'a ClusterPolicySpec) -> DriverConfig<'a>,
        component: &'static str,
        auto_upgrade: bool,
    ) {
        let resource = pass.snapshot.policies.get(pass.owner.name);
        let pool = Pool {
            name: None,
            config: config(pass.policy),
            context: None,
            history: None,
            course: Course::Steady,
            proven: None,
            withheld: None,
            ownership: pass.owned_by_policy(component),
            auto_upgrade,
            rules: &pass.policy.driver.upgrade_policy.rules,
            selector: None,
            report: Report::new(pass.purpose),
        };
        let proven = resource.and_then(|resource| resource.proven.get(component)).map(config);
        self.usable.push(pool.on_course(pass, Key::new(pass.owner.kind, pass.owner.name), component, proven));
    }

    pub fn vgpu_manager(&self) -> Option<usize> {
        self.usable.iter().position(|pool| pool.config.is_vgpu_manager())
    }

    fn add(&mut self, pass: &mut PolicyPass<'_, 'a>, resource: &'a Resource<NvidiaDriverSpec>) {
        let (ownership, mut report) = (ownership(pass, resource), Report::new(pass.purpose));
        let spec = match validate(resource) {
            Ok(spec) => spec,
            Err(problem) => {
                report.block(Reason::InvalidSetting, Place::component(&ownership.component), || problem);
                self.broken.insert(&resource.name, report);
                pass.kept.components.insert(ownership.component);
                return;
            }
        };
        report.notices = driver_notices(spec);
        let config = |spec| DriverConfig::of_resource(&resource.name, &resource.uid, spec);
        let pool = Pool {
            name: Some(&resource.name),
            config: config(spec),
            context: None,
            history: None,
            course: Course::Steady,
            proven: None,
            withheld: None,
            ownership,
            auto_upgrade: spec.upgrade_policy.auto_upgrade,
            rules: &spec.upgrade_policy.rules,
            selector: (!spec.default).then_some(&spec.node_selector),
            report,
        };
        let proven = resource.proven.get(POLICY_COMPONENT).map(config);
        self.usable.push(pool.on_course(pass, resource.key(Kind::NvidiaDriver), POLICY_COMPONENT, proven));
    }

    /// The indices of the `wanted` pools among those that compete for nodes, which the vGPU manager does not.
    fn indices(&self, wanted: impl Fn(&Pool) -> bool) -> Vec<usize> {
        let rivals = self.usable.iter().enumerate().filter(|(_, pool)| !pool.config.is_vgpu_manager());
        rivals.filter(|(_, pool)| wanted(pool)).map(|(index, _)| index).collect()
    }

    /// Reports the same thing on several pools. `message` is given their names.
    fn block_all(&mut self, rivals: &[usize], reason: Reason, node: &str, message: impl Fn(&str) -> String) {
        const NAMED: usize = 5;
        let mut names =
            rivals.iter().take(NAMED).filter_map(|index| self.usable[*index].name).collect::<Vec<_>>().join(" and ");
        if rivals.len() > NAMED {
            names += &format!(" and {} more", rivals.len() - NAMED);
        }
        for index in rivals {
            let Pool { ownership, report, .. } = &mut self.usable[*index];
            report.block(reason, Place::node(&ownership.component, node), || message(&names));
        }
    }

    /// NVIDIA's scripts look for the first words of this message, and of the one for conflicting selectors.
    fn report_duplicate_defaults(&mut self) {
        let defaults = self.indices(|pool| pool.selector.is_none());
        if defaults.len() > 1 {
            self.block_all(&defaults, Reason::DuplicateDefault, "", |names| {
                format!("multiple default NVIDIADrivers found: {names} set spec.default; keep it on one")
            });
        }
    }

    pub fn membership(&mut self, pass: &PolicyPass, draft: &Draft) -> Membership {
        let owner = draft.label(keys::DRIVER_OWNER);
        let current = self.usable.iter().position(|pool| pool.name.is_some() && pool.name == owner);
        if owner.is_some_and(|owner| self.broken.contains_key(owner)) {
            return Membership::Frozen(None);
        }
        let own = current
            .or_else(|| self.usable.iter().position(|pool| pool.name.is_none() && !pool.config.is_vgpu_manager()));
        match wants_driver(pass.policy, draft) {
            Some(true) => {}
            Some(false) => return Membership::Unwanted(own),
            None => return Membership::Frozen(own),
        }
        let selecting = self.indices(|pool| pool.selector.is_some_and(|selector| draft.matches(selector)));
        if selecting.len() > 1 {
            let message = |names: &str| {
                format!(
                    "multiple NVIDIADrivers match the same node, which keeps its driver: {names}; make their selectors disjoint"
                )
            };
            self.block_all(&selecting, Reason::ConflictingNodeSelector, &draft.node.name, message);
            return Membership::Frozen(current);
        }
        if let Some(current) = current
            .filter(|index| self.usable[*index].selector.is_some_and(|selector| awaits_discovery(draft, selector)))
        {
            return Membership::Member(current);
        }
        let candidates = if selecting.is_empty() { self.indices(|pool| pool.selector.is_none()) } else { selecting };
        match candidates[..] {
            [pool] => Membership::Member(pool),
            // In a migration the policy is switched before its NVIDIADrivers exist.
            [] if pass.policy.driver.use_nvidia_driver_crd && owner.is_none() => Membership::Frozen(None),
            // The node may be meant for an NVIDIADriver that cannot be read.
            [] if !self.broken.is_empty() => Membership::Frozen(current),
            [] => Membership::Unwanted(current),
            _ => Membership::Frozen(current),
        }
    }
}

/// Whether the operator is to install a driver on the node, if that is known.
pub fn wants_driver(policy: &ClusterPolicySpec, draft: &Draft) -> Option<bool> {
    let by_default = policy.driver.use_nvidia_driver_crd || policy.driver.enabled != Some(false);
    let own = node_pools::pool_of(policy, draft).and_then(|pool| pool.driver.enabled);
    let is_new = || draft.label(keys::DRIVER_VARIANT).is_none() && draft.label(keys::POOL).is_none();
    let is_unknown = node_pools::is_adrift(policy, draft) || (is_new() && node_pools::first_fault(policy).is_some());
    (!is_unknown).then_some(own.unwrap_or(by_default))
}

fn validate(resource: &Resource<NvidiaDriverSpec>) -> Result<&NvidiaDriverSpec, String> {
    let spec = resource.spec.as_ref().map_err(String::clone)?;
    if resource.name.len() > 63 {
        Err("metadata.name becomes a node label's value, so it may have at most 63 characters".into())
    } else if spec.default && !spec.node_selector.is_empty() {
        Err("spec.nodeSelector: a default takes the nodes that no other selects; remove it, or spec.default".into())
    } else if let Some(key) =
        [keys::DRIVER_OWNER, keys::DRIVER_VARIANT].into_iter().find(|key| spec.node_selector.contains_key(*key))
    {
        Err(format!("spec.nodeSelector: the operator sets {key} from the selector; select on another label"))
    } else if let Some(problem) = keys::selector_fault(&spec.node_selector) {
        Err(format!("spec.nodeSelector: {problem}"))
    } else {
        Ok(spec)
    }
}

pub fn is_from_gpu_discovery(label: &str) -> bool {
    ["nvidia.com/gpu.", "nvidia.com/cuda.", keys::MIG_CAPABLE].iter().any(|prefix| label.starts_with(prefix))
        && ![keys::deploy::PREFIX, keys::WORKLOAD].iter().any(|prefix| label.starts_with(prefix))
}

/// Whether a node fails a selector only because labels that NFD writes are missing. They go when NFD restarts, and
/// those of GPU feature discovery whenever its pod does, as in every driver upgrade.
pub fn awaits_discovery(draft: &Draft, selector: &StringMap) -> bool {
    let is_away = |key: &str| {
        if is_from_gpu_discovery(key) {
            draft.label(keys::GPU_PRODUCT).is_none()
        } else {
            key.starts_with(keys::NFD_PREFIX) && draft.label(keys::NFD_OS).is_none()
        }
    };
    !draft.matches(selector)
        && selector.iter().all(|(key, value)| draft.label(key).map_or_else(|| is_away(key), |found| found == value))
}

//! Plans DeviceConfigs.

mod access;
mod allocation;
mod builds;
mod driver;
mod gate;
mod layout;
mod listing;
mod member;
mod membership;
mod placement;
mod policy;
mod proven;
mod release;
mod removal;
mod takeover;
mod upgrade;
mod workers;

use serde_json::json;

use self::allocation::Border;
use self::listing::RestingState;
use self::membership::remove_unselected;
use super::causes::{maintenance, operand, retirement, shutdown};
use super::disruption::{Member, check_limits, tasks};
use super::guards::{deletion, stranded};
use super::health::{self, Hooks, Policy};
use super::jobs::OnJobs;
use super::node::{DRIVER, Draft, count};
use super::objects::{self, Identity, Kept, template};
use super::orders::{self, Orders};
use super::queue::{PoolId, Queue};
use super::rollout::{Driver, Subject, backup};
use super::status::{Place, Reason, Report, Verdict};
use super::{Pass, Purpose};
use crate::api::State;
use crate::api::amd::{Counts, DeviceConfigSpec};
use crate::hash::fingerprint;
use crate::model::Kind;
use crate::model::keys;
use crate::model::keys::amd::{self, NodeKeys};
use crate::operands::amd::{self as operands, Stack};
use crate::operands::maintenance::Runner;
use crate::snapshot::{Node, Resource, Snapshot, Vendor};

/// The longest name of a DeviceConfig that leaves the exporter's Service a valid name.
const LONGEST_NAME: usize = 46;
/// The longest name and namespace that leave the version label a valid key.
const LONGEST_WITH_NAMESPACE: usize = 47;
/// The longest name and namespace that KMM allows a Module.
const LONGEST_FOR_KMM: usize = 40;

struct Config<'a> {
    resource: &'a Resource<DeviceConfigSpec>,
    /// None if the DeviceConfig cannot be carried out. Its nodes and objects then stay as they are.
    spec: Option<&'a DeviceConfigSpec>,
    keys: NodeKeys,
    selector_fingerprint: String,
    report: Report,
    /// The DeviceConfig's pool in the queue, and its nodes in the order of their requests.
    queued: Option<(PoolId, Vec<RestingState>)>,
}

impl<'a> Config<'a> {
    fn new(pass: &Pass, resource: &'a Resource<DeviceConfigSpec>) -> Self {
        let mut report = pass.report(|kind| !kind.api_version().starts_with("nvidia.com/"));
        let spec = validate(resource, &pass.settings.namespace)
            .map_err(|problem| report.block(Reason::InvalidSetting, Place::default(), || problem))
            .ok();
        let selector_fingerprint = fingerprint(&json!(spec.map(|spec| &spec.selector)).to_string());
        Self {
            resource,
            spec,
            keys: NodeKeys::new(&resource.namespace, &resource.name),
            selector_fingerprint,
            report,
            queued: None,
        }
    }

    fn identity(&self) -> Identity<'a> {
        Identity::of(Kind::DeviceConfig, self.resource)
    }

    fn owns(&self, draft: &Draft) -> bool {
        draft.label(amd::OWNER) == Some(&self.resource.name)
    }
}

fn validate<'a>(resource: &'a Resource<DeviceConfigSpec>, namespace: &str) -> Result<&'a DeviceConfigSpec, String> {
    let spec = resource.spec.as_ref().map_err(String::clone)?;
    let longest = match spec.driver.enable {
        true if spec.driver.uses_kmm() => LONGEST_FOR_KMM.saturating_sub(namespace.len()),
        true => LONGEST_WITH_NAMESPACE.saturating_sub(namespace.len()),
        false => LONGEST_NAME,
    };
    if resource.namespace != namespace {
        Err(format!("metadata.namespace: the components' accounts are in the operator's; create it in {namespace}"))
    } else if resource.name.len() > longest {
        Err(format!("metadata.name becomes part of labels, so it may have at most {longest} characters"))
    } else if spec.selector.contains_key(amd::OWNER) {
        Err(format!("spec.selector: the operator sets {} from the selector; select on another label", amd::OWNER))
    } else if let Some(problem) = spec.selectors().find_map(keys::selector_fault) {
        Err(format!("spec.selector, or a component's: {problem}"))
    } else {
        Ok(spec)
    }
}

/// DeviceConfigs, between filing their requests and getting their statuses.
pub struct Planned<'a> {
    configs: Vec<Config<'a>>,
    /// The queue's pool for the nodes that are in no DeviceConfig's.
    unpooled: PoolId,
}

/// While there is a DeviceConfig, every node is of interest, since any may match its selector.
pub fn is_of_interest(snapshot: &Snapshot, node: &Node) -> bool {
    snapshot.device_configs.values().next().is_some()
        || node.labels.get(amd::OWNER).is_some()
        || node.annotations.get(amd::STATE).is_some()
}

pub fn has_gpu(node: &Node) -> bool {
    [amd::GPU, amd::GUEST_GPU, amd::OWNER].iter().any(|key| node.labels.get(key).is_some())
}

/// NVIDIA's resource is planned first, and looks after a node with both vendors' GPUs. So it needs AMD's count too.
pub fn count_beside_nvidias(pass: &mut Pass, drafts: &mut [Draft]) {
    let snapshot = pass.snapshot;
    for resource in snapshot.device_configs.values() {
        let Ok(spec) = validate(resource, &pass.settings.namespace) else { continue };
        let keys = NodeKeys::new(&resource.namespace, &resource.name);
        let is_shared =
            |draft: &&mut Draft| draft.label(amd::OWNER) == Some(&resource.name) && draft.is_true(keys::GPU_PRESENT);
        drafts.iter_mut().filter(is_shared).for_each(|draft| layout::count(pass, spec, &keys, draft));
    }
}

pub fn request<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    orders: &Orders<'a>,
    drafts: &mut [Draft<'a>],
) -> Planned<'a> {
    let snapshot = pass.snapshot;
    let mut configs: Vec<_> = snapshot.device_configs.values().map(|resource| Config::new(pass, resource)).collect();
    configs.sort_by_key(|config| (&config.resource.created, &config.resource.name));
    if pass.can_see(&[Kind::DeviceConfig, Kind::Module, Kind::NodeModulesConfig])
        && !takeover::has_rival(pass, &mut configs)
    {
        let mut ours: Vec<_> =
            configs.iter_mut().filter(|config| config.resource.namespace == pass.settings.namespace).collect();
        membership::settle(pass, &mut ours, drafts);
        let is_openshift = !ours.is_empty() && drafts.iter().any(|draft| draft.label(amd::OPENSHIFT_OS).is_some());
        access::plan(pass, &mut ours);
        for config in ours {
            carry_out(pass, queue, orders, config, is_openshift, drafts);
        }
    }
    // An operand with a selector of its own can run on such a node, and a DeviceConfig that cannot be read has no pool.
    let is_for_an_operand = |node: &usize| {
        let state = drafts[*node].disruption(Vendor::Amd);
        state.is_none_or(|state| state.admitted.keys().all(|cause| cause == operand::CAUSE.name))
    };
    let nodes = queue.unpooled(Vendor::Amd, drafts).into_iter().filter(is_for_an_operand);
    let (members, drivers) = nodes.map(|node| (Member { node, ..Member::default() }, Driver::default())).unzip();
    let subject = Subject { component: driver::COMPONENT.into(), drivers, ..Subject::default() };
    Planned { configs, unpooled: queue.add(driver::rules(None), members, subject, OnJobs::Await) }
}

impl Planned<'_> {
    pub fn conclude(self, pass: &mut Pass, queue: &Queue, drafts: &[Draft]) {
        let mut unpooled = Some(self.unpooled);
        for Config { resource, mut report, queued, .. } in self.configs {
            if let Some(pool) = unpooled.take() {
                queue.summarise(pass, pool, drafts, &mut report);
            }
            if let Some((pool, listed)) = queued {
                queue.summarise(pass, pool, drafts, &mut report);
                let nodes =
                    queue.phases(pool).zip(listed).map(|((node, phase), listed)| (&drafts[node], phase, listed));
                let loaded = |node: &str| pass.snapshot.node_modules.get(node)?.of(&resource.namespace, &resource.name);
                listing::list(nodes, loaded, &mut report);
                health::conclude(queue, drafts, &mut report);
                tasks::remove_the_rest(pass, &resource.name);
            }
            let owned = drafts.iter().filter(|draft| draft.label(amd::OWNER) == Some(&resource.name));
            owned.for_each(|draft| pass.report_write(draft, &mut report));
            let ready = || Verdict::new(State::Ready, "OperatorReady", "every component is ready");
            let verdict = Verdict::blocked(Kind::DeviceConfig, &report).unwrap_or_else(ready);
            pass.conclude(Kind::DeviceConfig, resource, &verdict, &report);
        }
    }
}

fn carry_out<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    orders: &Orders<'a>,
    config: &mut Config<'a>,
    is_openshift: bool,
    drafts: &mut [Draft<'a>],
) {
    let resource = config.resource;
    if removal::has_left_orphans(pass, &resource.name) {
        return removal::abandon(pass, config);
    }
    deletion::report(pass, Kind::DeviceConfig, resource, &mut config.report);
    stranded::plan(pass, Vendor::Amd, &resource.uid, drafts, &mut config.report);
    let Some(spec) = config.spec else {
        if resource.terminating {
            removal::plan(pass, queue, config, drafts);
        }
        return;
    };
    if !takeover::is_settled(pass, config, drafts)
        || !backup::restore(pass, &resource.key(Kind::DeviceConfig), &mut config.report)
    {
        return;
    }
    let keys = NodeKeys::new(&resource.namespace, &resource.name);
    let stack = Stack {
        name: &resource.name,
        settings: pass.settings,
        namespace: &resource.namespace,
        spec,
        keys: &keys,
        is_openshift,
    };
    pass.kept = Kept::default();
    config.report.notices.extend(operands::notices(spec));
    let nodes: usize = drafts.iter().filter(|draft| config.owns(draft)).map(|draft| draft.node.weight()).sum();
    let is_contested = config.report.has(Reason::ConflictingNodeSelector);
    if nodes == 0 && !resource.terminating && !is_contested {
        let holder = drafts.iter().filter(|draft| config.selects(draft)).find_map(|draft| draft.label(amd::OWNER));
        config.report.block(Reason::NoMatchingNodes, Place::default(), || match holder {
            Some(name) => format!("the nodes that it selects still belong to the DeviceConfig {name}, whose status says what that waits for"),
            None => "no node has the labels in spec.selector".into(),
        });
    }

    check_limits(pass, &spec.disruption, &mut config.report);
    allocation::label(pass, config, spec, drafts);
    // A node that has left the selector gets no new plugin, so no GPUs are awaited from it.
    let is_staying = |draft: &Draft| {
        config.selects(draft) || (count::has_plugin(draft, Vendor::Amd) && !draft.has_applied(Vendor::Amd, DRIVER))
    };
    for draft in drafts.iter_mut().filter(|draft| config.owns(draft) && is_staying(draft)) {
        layout::count(pass, spec, &keys, draft);
    }
    let is_loading = driver::plan(pass, queue, config, &stack, drafts);
    maintain(pass, queue, orders, config, &stack, drafts);
    tend(pass, queue, config, &stack, drafts);
    builds::plan(pass, &resource.name, &mut config.report);
    if resource.terminating {
        return removal::plan(pass, queue, config, drafts);
    }
    if nodes == 0 && objects::owned_by(pass.snapshot, &resource.uid).next().is_none() {
        return;
    }
    removal::hold(pass, config, spec, drafts);
    // A DaemonSet cannot leave a contested node out, and without KMM its pods would go for want of KMM's label.
    if is_contested || config.report.has(Reason::PrerequisiteNotMet) {
        return;
    }
    // Operands that run on the nodes' own driver must not wait for KMM's label before there is a Module to bring it.
    let runs_without_kmm = || {
        let mut owned =
            objects::owned_by(pass.snapshot, &resource.uid).filter(|(kind, _)| *kind == Kind::DaemonSet).peekable();
        owned.peek().is_some() && owned.all(|(_, live)| !live.daemon_set().node_selector.contains_key(&keys.loaded))
    };
    if spec.driver.uses_kmm() && !is_loading && runs_without_kmm() {
        return;
    }
    plan_components(pass, queue, config, &stack, drafts);
    allocation::plan(pass, queue, config, &stack, drafts);
    let in_service =
        drafts.iter().filter(|draft| draft.label(amd::OWNER) == Some(stack.name) && !draft.is_being_disrupted());
    for draft in in_service.filter(|draft| allocation::has_both(draft)) {
        config.report.block(Reason::WorkloadChanging, Place::node("", &draft.node.name), || {
            "the device plugin and the DRA driver both hand out its GPUs, until its jobs have ended; cordon it".into()
        });
    }
    gate::plan(pass.snapshot, queue, config, &stack, drafts);
    retirement::plan(pass, queue, Vendor::Amd, &resource.uid, drafts);
    backup::save(pass, &resource.key(Kind::DeviceConfig), &config.identity().owning("rollouts"), &mut config.report);
    objects::prune(pass, &resource.uid, &mut config.report);

    let report = &mut config.report;
    let counts = |name: &str| {
        report.components.iter().find(|counts| counts.name == name).map(|counts| Counts {
            nodes_matching_selector_number: i32::try_from(nodes).unwrap_or(i32::MAX),
            desired_number: counts.desired,
            available_number: counts.ready,
        })
    };
    [report.amd.driver, report.amd.device_plugin, report.amd.metrics_exporter, report.amd.config_manager] =
        [driver::COMPONENT, "device-plugin", "metrics-exporter", "config-manager"].map(counts);
}

fn maintain<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    orders: &Orders<'a>,
    config: &Config,
    stack: &Stack,
    drafts: &mut [Draft<'a>],
) {
    let ownership = &config.identity().owning(maintenance::CAUSE.name);
    let workers = workers::Workers { stack, ownership };
    let crew = maintenance::Crew {
        vendor: Vendor::Amd,
        owner: stack.name,
        ownership,
        runner: Runner { account: &operands::workers::account_name(), registry: &stack.spec.registry },
        tests: &|pass, draft| {
            let build = |draft: &Draft, run: &str, program: &_| workers.test(draft, run, program);
            health::test_pods(pass, &stack.spec.health.tests, &build, draft, Vendor::Amd)
        },
        reboot: &|node, boot| operands::workers::reboot(stack, node, boot),
    };
    for draft in drafts.iter_mut().filter(|draft| config.owns(draft) && orders::vendor_of(draft) == Some(Vendor::Amd)) {
        maintenance::request(pass, queue, orders, &crew, draft);
    }
    shutdown::request(pass, queue, &crew, drafts);
}

fn tend<'a>(pass: &mut Pass<'a>, queue: &mut Queue<'a>, config: &mut Config, stack: &Stack, drafts: &mut [Draft<'a>]) {
    let (ownership, report) = (config.identity().owning(health::COMPONENT), &mut config.report);
    // A node has one record, so one with both vendors' GPUs is left to NVIDIA's resource.
    let has_node = |draft: &Draft| draft.label(amd::OWNER) == Some(stack.name) && !draft.is_true(keys::GPU_PRESENT);
    let policy = Policy::new(&stack.spec.health, report);
    let Some(policy) = policy.and_then(|policy| policy.with_workflow(pass, &stack.spec.remediation_workflow, report))
    else {
        let nodes = drafts.iter_mut().filter(|draft| has_node(draft));
        return health::stand_still(pass, queue, (Vendor::Amd, &stack.spec.health.tests), nodes, report);
    };
    if pass.purpose == Purpose::Preview {
        let (tests, has_workflow) = (&stack.spec.health.tests, stack.spec.remediation_workflow.enable);
        let has_recipe = has_workflow || tests.iter().any(|test| !test.recipe.is_empty());
        let images = Runner { account: "", registry: &stack.spec.registry }
            .images_of(tests)
            .chain(has_workflow.then(|| operands::workers::image(stack)))
            .chain(has_recipe.then(|| operands::test_runner::tester_image(stack)));
        pass.plan.further_images.extend(images.flatten().map(|image| image.reference));
    }
    let workers = workers::Workers { stack, ownership: &ownership };
    let hooks = Hooks {
        policy,
        vendor: Vendor::Amd,
        has_node: &has_node,
        guests: Default::default(),
        is_changing: &|_| false,
        driver_label: &stack.keys.version,
        agent: None,
        validator: &|_| None,
        reset: None,
        reboot: &|node| workers.reboot(node),
        test: &|draft, run, program| workers.test(draft, run, program),
        expect: &|_| stack.spec.health.expectation(Default::default()),
        watches_links: stack.spec.health.agent.enabled,
        isolation: None,
        gate: &stack.spec.readiness_gate.taint_key,
    };
    health::plan(pass, queue, &hooks, drafts, report);
    for draft in drafts.iter().filter(|draft| draft.label(amd::OWNER) == Some(stack.name) && !has_node(draft)) {
        health::guest::report(pass, &hooks.policy, draft, report);
    }
}

fn plan_components<'a>(
    pass: &mut Pass<'a>,
    queue: &mut Queue<'a>,
    config: &mut Config,
    stack: &Stack,
    drafts: &mut [Draft<'a>],
) {
    if let Some(profiles) = operands::default_profiles(stack) {
        objects::seed(pass, profiles, &mut config.report);
    }
    for (component, mut operand) in operands::operands(stack) {
        let (ownership, mut border) = (config.identity().owning(component), Border::Far);
        if let Some(daemon_set) = operand.as_mut().ok().and_then(|operand| operand.daemon_set.as_mut()) {
            placement::select_on_owner(stack, daemon_set);
            border = allocation::confine(pass, config, component, daemon_set, drafts);
            match border {
                Border::Near => daemon_set.annotate(keys::RELEASE, pass.settings.release()),
                Border::Far | Border::Unknown => {
                    template::keep(pass, (config.identity(), component), daemon_set, drafts)
                }
            }
        }
        operand::plan(
            pass,
            queue,
            Vendor::Amd,
            &ownership,
            operand,
            border != Border::Unknown,
            drafts,
            &mut config.report,
        );
    }
    let spec = stack.spec;
    for draft in drafts.iter_mut().filter(|draft| config.owns(draft)) {
        let is_gone = |draft: &Draft, suffix| draft.pod_of(&format!("{}-{suffix}", stack.name)).is_none();
        if !spec.device_plugin.enable_node_labeller && is_gone(draft, "node-labeller") {
            remove_unselected(pass, draft, amd::is_from_labeller);
        }
        if !spec.test_runner.enable && is_gone(draft, "test-runner") {
            remove_unselected(pass, draft, amd::is_from_test_runner);
        }
    }
}

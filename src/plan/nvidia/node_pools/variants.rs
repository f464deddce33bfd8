//! Gives a pool a DaemonSet of its own for each operand that its settings change.

use std::collections::{BTreeMap, BTreeSet};

use super::placement::{self, Target};
use super::{first_fault, pool_of};
use crate::api::ClusterPolicySpec;
use crate::hash::fingerprint;
use crate::model::keys::{self, deploy};
use crate::model::{Key, Kind};
use crate::operands::nvidia::pooled::{self, POOLED, Pooled};
use crate::operands::nvidia::{self, Setup, Stack, validator};
use crate::operands::{DaemonSet, Invalid, Manifest, Operand};
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::nodes::runtimes;
use crate::plan::status::{Place, Reason, Report};
use crate::plan::{Purpose, objects};

const WITHOUT_PLUGIN: &str = "without.plugin";

/// What decides a node's DaemonSet of one operand. The default stands for the main one.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Case<'a> {
    pool: Option<&'a str>,
    /// Only for the toolkit.
    setup: Option<Setup>,
    /// Only for the validator: the node has opted out of the device plugin.
    lacks_plugin: bool,
}

impl Case<'_> {
    /// The parts are joined with dots, which no pool's name has.
    fn variant(self) -> String {
        let parts = [self.pool, self.setup.map(Setup::name), self.lacks_plugin.then_some(WITHOUT_PLUGIN)];
        parts.into_iter().flatten().collect::<Vec<_>>().join(".")
    }
}

pub struct Variant<'a> {
    pub component: &'static str,
    pub operand: Operand,
    pub policy: &'a ClusterPolicySpec,
}

#[derive(Default)]
pub struct Planned<'a> {
    pub variants: Vec<Variant<'a>>,
    /// The components whose main DaemonSet must not change yet, because nodes that are not to have that change are
    /// still on it.
    pub held: BTreeSet<&'static str>,
}

fn case_of<'a>(pass: &PolicyPass<'_, 'a>, stack: &Stack, operand: &Pooled, draft: &Draft) -> Case<'a> {
    let pool = pool_of(pass.policy, draft);
    let is = |component| operand.components[0] == component;
    Case {
        pool: pool.map(|pool| pool.name.as_str()),
        setup: pool
            .filter(|_| is(pooled::TOOLKIT))
            .map(|_| runtimes::setup_of(pass.policy, draft).unwrap_or(stack.setup)),
        lacks_plugin: is(pooled::VALIDATOR) && waits_in_vain(pass, operand, draft),
    }
}

/// Whether the node's validator would wait for a plugin that is not to run there. A validator that has passed is left
/// alone, since someone else's plugin may have offered the GPUs.
fn waits_in_vain(pass: &PolicyPass, operand: &Pooled, draft: &Draft) -> bool {
    let has_passed = || draft.operand_pod(validator::NAME).is_some_and(|pod| pod.ready);
    let plugin = &super::policy_of(pass.policy, draft).device_plugin.component;
    let is_moved = draft.label(operand.pool_label).is_some_and(|variant| variant.ends_with(WITHOUT_PLUGIN));
    plugin.on_unless_disabled()
        && (draft.label(deploy::DEVICE_PLUGIN) == Some("false") || !draft.has_affinity(&plugin.pod.affinity.0))
        && (is_moved || !has_passed())
}

fn template_of(operand: &Operand) -> String {
    fingerprint(&operand.daemon_set.iter().map(|daemon_set| daemon_set.template().to_string()).collect::<String>())
}

/// The fingerprint of the main DaemonSet's template, if the operand is enabled.
type Main = Result<Option<String>, Invalid>;

fn main_of(stack: &Stack, operand: &Pooled, setup: Option<Setup>) -> Main {
    Ok(nvidia::operand(stack, operand.components[0], setup).transpose()?.as_ref().map(template_of))
}

/// Says where the nodes of a case belong, and adds the DaemonSets that they need.
fn decide<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    stack: &Stack,
    (operand, case): (&Pooled, Case),
    main: &Main,
    planned: &mut Planned<'a>,
) -> Result<Target, Invalid> {
    let (policy, variant) = (pass.policy.in_pool(pass.policy.node_pool(case.pool)), case.variant());
    let without_plugin = case.lacks_plugin.then(|| {
        let mut policy = policy.clone();
        policy.device_plugin.component.enabled = Some(false);
        policy
    });
    let (own_stack, name) = (
        Stack { policy: without_plugin.as_ref().unwrap_or(policy), ..*stack },
        pooled::name_for(operand.daemon_set, &variant),
    );
    let build = |stack: &Stack| nvidia::operand(stack, operand.components[0], case.setup).transpose();
    // A fault of the main DaemonSet is reported where that is built.
    let Ok(main) = main else { return Ok(Target::Unknown) };
    let live = pass.snapshot.object(Kind::DaemonSet, &name);
    if live.is_none() && std::ptr::eq(own_stack.policy, pass.policy) {
        return Ok(Target::Main);
    }
    let Some(own) = build(&own_stack)? else {
        // A main DaemonSet that is about to go would still start a pod on the nodes that join it.
        let is_going = live.is_some() && pass.snapshot.object(Kind::DaemonSet, operand.daemon_set).is_some();
        return Ok(if main.is_some() || is_going { Target::Off } else { Target::Main });
    };

    // When the policy catches up with a pool, the pool's pods are right as they are.
    let mark = template_of(&own);
    let is_current = live.is_some_and(|live| {
        live.annotation(keys::POOL_TEMPLATE) == Some(&mark)
            || objects::template::is_from_another_release(live, pass.settings)
    });
    if !is_current && main.as_ref() == Some(&mark) {
        return Ok(Target::Main);
    }

    let mut is_coming = !pass.snapshot.rejections.contains_key(&Key::new(Kind::DaemonSet, &name));
    for component in operand.components {
        let Some(mut built) = nvidia::operand(&own_stack, component, case.setup).transpose()? else { continue };
        if let Some(daemon_set) = &mut built.daemon_set {
            operand.confine(daemon_set, &variant);
            daemon_set.annotate(keys::POOL_TEMPLATE, &mark);
            is_coming &= has_what_it_needs(pass, daemon_set, &built.objects);
        }
        planned.variants.push(Variant { component, operand: built, policy });
    }
    Ok(Target::Variant {
        variant,
        is_live: live.is_some() || (is_coming && pass.purpose == Purpose::Preview),
        is_coming,
    })
}

fn has_what_it_needs(pass: &PolicyPass, daemon_set: &DaemonSet, own: &[Manifest]) -> bool {
    let unheard = &mut Report::new(pass.purpose);
    let mut users = daemon_set.needs.iter().filter(|need| own.iter().all(|manifest| manifest.key != need.key));
    users.all(|need| objects::is_met(pass, need, Place::default(), unheard))
}

/// A fault that only a pool has is in that pool's block.
fn report_fault(pass: &mut PolicyPass, operand: &Pooled, case: Case, invalid: Invalid, report: &mut Report) {
    let index =
        pass.policy.node_pools.iter().position(|pool| Some(pool.name.as_str()) == case.pool).unwrap_or_default();
    let field = format!("spec.nodePools[{index}].{}", invalid.field.trim_start_matches("spec."));
    let place = Place::component(operand.components[0]);
    report.block(Reason::InvalidSetting, place, || Invalid { field, ..invalid }.to_string());
    pass.kept.components.extend(operand.components.iter().map(|component| (*component).into()));
}

pub fn plan<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    stack: &Stack,
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) -> Planned<'a> {
    let mut planned = Planned::default();
    let is_frozen = first_fault(pass.policy).is_some();
    for operand in &POOLED {
        let is_concerned = |draft: &Draft| {
            draft.label(operand.pool_label).is_some()
                || draft.label(operand.deploy_label) == Some(deploy::IN_POOL)
                || case_of(pass, stack, operand, draft) != Case::default()
        };
        if pass.policy.node_pools.is_empty() && !drafts.iter().any(is_concerned) {
            continue;
        }
        let cases: Vec<_> = drafts.iter().map(|draft| case_of(pass, stack, operand, draft)).collect();
        // A pool without nodes has its DaemonSets too, so that its faults show. A toolkit's depends on the nodes'
        // runtime.
        let pools =
            pass.policy.node_pools.iter().filter(|_| operand.components[0] != pooled::TOOLKIT && !drafts.is_empty());
        let of_pools = pools.map(|pool| Case { pool: Some(&pool.name), ..Case::default() });
        let mut targets = BTreeMap::from([(Case::default(), Target::Main)]);
        let mut mains = BTreeMap::new();
        for case in of_pools.chain(cases.iter().copied()) {
            targets.entry(case).or_insert_with(|| match is_frozen {
                true => Target::Unknown,
                false => {
                    let main = mains.entry(case.setup).or_insert_with(|| main_of(stack, operand, case.setup));
                    decide(pass, stack, (operand, case), main, &mut planned).unwrap_or_else(|invalid| {
                        report_fault(pass, operand, case, invalid, report);
                        Target::Unknown
                    })
                }
            });
        }
        let targets: Vec<_> =
            cases.iter().map(|case| if is_frozen { &Target::Unknown } else { &targets[case] }).collect();
        if placement::place(pass, stack, operand, &targets, drafts, report) {
            planned.held.extend(operand.components);
        }
    }
    planned
}

/// A DaemonSet that is no longer wanted stays, with its account, until its last node has left it.
pub fn keep_those_in_use(pass: &mut PolicyPass, drafts: &[Draft]) {
    let snapshot = pass.snapshot;
    for live in snapshot.all(Kind::DaemonSet).filter(|live| live.annotation(keys::POOL_TEMPLATE).is_some()) {
        let (key, selector) = (Key::new(Kind::DaemonSet, &live.name), &live.daemon_set().node_selector);
        let Some(label) = POOLED.iter().map(|operand| operand.pool_label).find(|label| selector.contains_key(*label))
        else {
            continue;
        };
        let is_in_use = || drafts.iter().any(|draft| draft.node.labels.get(label) == Some(&selector[label]));
        if !pass.kept.objects.contains(&key) && is_in_use() {
            pass.kept.components.extend(live.annotation(keys::COMPONENT).map(String::from));
        }
    }
}

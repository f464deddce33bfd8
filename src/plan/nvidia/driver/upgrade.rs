//! Replaces drivers node by node: cordon, wait for jobs, evict, replace, validate, uncordon.
//!
//! AMD's upgrades have steps of their own, and share the budget, the evictions, the preview and the summary.

use std::borrow::Cow;

use super::member::{Goal, Member};
use super::platforms::Existing;
use super::steps::Step;
use super::{cordon, steps};
use crate::api::UpgradeRules;
use crate::model::keys::{self, upgrade};
use crate::plan::Purpose;
use crate::plan::disruption::{Rules, State, admit, foresee, summarise};
use crate::plan::draft::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::plan::status::{Place, Reason, Report};

/// Nodes that share an upgrade policy and a budget.
pub struct Group<'a> {
    pub component: &'a str,
    /// The path of the policy, for messages.
    pub field: &'a str,
    /// None for the nodes that are in no pool.
    pub auto_upgrade: Option<bool>,
    pub rules: &'a UpgradeRules,
}

/// Ends all that concerns the driver on a node that has lost its GPUs.
pub fn release(draft: &mut Draft) {
    let state = State::parse(draft.label(upgrade::STATE));
    draft.set_label(keys::DRIVER_VARIANT, None);
    if state != State::Done {
        cordon::observe(draft, state);
        steps::leave(draft);
    }
}

pub fn plan(pass: &mut PolicyPass, group: &Group, mut members: Vec<Member>, existing: &Existing, report: &mut Report) {
    pass.plan.figures.auto_upgrade |= group.auto_upgrade == Some(true);
    for member in &mut members {
        place(group, member, existing, report);
    }
    // Nodes that run no driver of ours are no part of the fleet that the budget protects.
    members.retain(|member| {
        member.expects_pod() || member.has_any_driver_pod() || member.observed != State::Done || !member.is_assigned()
    });
    if members.is_empty() {
        return;
    }
    let rules = match Rules::parse(group.rules, group.field, members.len()) {
        Ok(rules) => rules,
        Err(invalid) => {
            return report.block(Reason::InvalidSetting, Place::component(group.component), || invalid.to_string());
        }
    };
    if pass.purpose == Purpose::Preview {
        let automatic = members.iter_mut().filter(|member| is_automatic(group, member));
        return automatic.for_each(|member| preview(pass, &rules_for(pass, &rules, member), member));
    }
    let mut candidates = Vec::new();
    for (index, member) in members.iter_mut().enumerate().filter(|(_, member)| is_automatic(group, member)) {
        let step = steps::next(pass, &rules_for(pass, &rules, member), member);
        if matches!(step, Step::Ask) {
            candidates.push(index);
        }
        steps::take(member, step);
    }
    pass.plan.figures.upgrade_slots += admit(pass.snapshot, &rules, &mut members, candidates);
    summarise(group.component, members.iter().filter(|member| is_automatic(group, member)), report);
}

/// A node that leaves its pool still runs the jobs that were started under that pool's policy.
fn rules_for<'r, 'a>(pass: &PolicyPass, rules: &'r Rules<'a>, member: &Member) -> Cow<'r, Rules<'a>> {
    let mut rules = Cow::Borrowed(rules);
    if matches!(member.goal, Goal::Remove) {
        rules.to_mut().has_successor = false;
    }
    if member.is_assigned() {
        return rules;
    }
    let former = match member.draft.label(keys::DRIVER_OWNER) {
        Some(owner) => {
            pass.snapshot.drivers.get(owner).and_then(|pool| Some(&pool.spec.as_ref().ok()?.upgrade_policy.rules))
        }
        None => Some(&pass.policy.driver.upgrade_policy.rules),
    };
    if let Some(former) = former {
        rules.to_mut().protect(former);
    }
    rules
}

/// Leaves the node as if its upgrade were done.
fn preview(pass: &mut PolicyPass, rules: &Rules, member: &mut Member) {
    let image = match member.goal {
        Goal::Run(variant) => variant.daemon_set().and_then(|daemon_set| daemon_set.main_image()).map(String::from),
        Goal::Keep | Goal::Remove => None,
    };
    if member.needs_upgrade() && !member.is_held && member.goal_is_live() && foresee(pass, rules, member, image) {
        member.assign();
        [upgrade::REQUESTED, upgrade::REPLACES].into_iter().for_each(|key| member.draft.set_annotation(key, None));
    }
}

/// Removing a driver was asked for in so many words, so it goes ahead even where upgrades are manual.
fn is_automatic(group: &Group, member: &Member) -> bool {
    group.auto_upgrade != Some(false) || matches!(member.goal, Goal::Remove)
}

/// Does for a node what needs no upgrade.
fn place(group: &Group, member: &mut Member, existing: &Existing, report: &mut Report) {
    let manual = !is_automatic(group, member);
    if !member.is_held && member.can_be_assigned_at_once(existing, manual) {
        member.assign();
    }
    match (member.goal, group.auto_upgrade) {
        (Goal::Remove, _) => {
            member.draft.set_flag(upgrade::ENABLED, member.is_outdated() && member.draft.flag(upgrade::ENABLED))
        }
        (_, Some(auto)) => member.draft.set_flag(upgrade::ENABLED, auto),
        (_, None) => {}
    }
    if manual {
        steps::leave(member.draft);
        member.observed = State::Done;
        if let Some(pod) = member.pod.filter(|_| member.is_outdated()) {
            let place = Place { component: group.component, node: &member.draft.node.name, pod: &pod.name };
            report.block(Reason::DriverOutdated, place, || {
                format!("upgrades are manual; delete the pod, or set {}.autoUpgrade", group.field)
            });
        }
    }
}

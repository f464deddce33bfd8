//! Moves nodes between an operand's DaemonSets, at the pace at which Kubernetes would roll one of them.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::UpdateStrategy;
use crate::model::keys::{self, deploy};
use crate::model::{Edit, Key, Kind};
use crate::operands::nvidia::pooled::{self, Pooled};
use crate::operands::nvidia::{Setup, Stack, mps};
use crate::plan::Purpose;
use crate::plan::causes::operand::{self, CAUSE};
use crate::plan::causes::trial::{self, Outcome};
use crate::plan::disruption::{Notice, Step};
use crate::plan::node::Draft;
use crate::plan::node::count::Supply;
use crate::plan::nvidia::PolicyPass;
use crate::plan::nvidia::nodes::{pauses, runtimes};
use crate::plan::status::{Place, Reason, Report};
use crate::snapshot::{Object, OperandPod, Vendor};

const LEAD: &str = "the node is to get its pool's settings, and";

/// Where a node should get an operand from.
pub enum Target {
    Main,
    Variant {
        variant: String,
        /// Whether the variant's DaemonSet exists, and whether nothing is known to keep it from being created.
        is_live: bool,
        is_coming: bool,
    },
    /// The node's pool turns the operand off.
    Off,
    /// The node stays where it is.
    Unknown,
}

impl Target {
    /// The value of the operand's pool label on the nodes that have arrived.
    fn mark<'m>(&'m self, current: Option<&'m str>) -> Option<&'m str> {
        match self {
            Self::Main => None,
            Self::Variant { variant, .. } => Some(variant),
            Self::Off => Some(keys::TURNED_OFF),
            Self::Unknown => current,
        }
    }
}

/// Whether the node's labels may be changed now. A node that has opted out of the operand loses its place in the pool.
fn is_ours_to_place(operand: &Pooled, draft: &mut Draft) -> bool {
    let value = draft.label(operand.deploy_label).unwrap_or_default();
    if value == "true" || (value == "false" && draft.label(operand.pool_label) == Some(keys::TURNED_OFF)) {
        return true;
    }
    let resumed = if value.is_empty() { String::new() } else { pauses::resumed(value) };
    let is_on = ["true", deploy::IN_POOL].contains(&resumed.as_str()) || Setup::parse(&resumed).is_some();
    let is_paused = resumed != value;
    if !is_on {
        draft.set_label(operand.pool_label, None);
    }
    is_on && !is_paused
}

fn assignment(pass: &PolicyPass, stack: &Stack, operand: &Pooled, draft: &Draft, mark: Option<&str>) -> Edit {
    let value = match mark {
        // `false` is the one value that the MIG manager leaves as it is.
        Some(keys::TURNED_OFF) => "false",
        Some(_) => deploy::IN_POOL,
        None if operand.deploy_label == deploy::TOOLKIT => runtimes::label_of(pass.policy, stack.setup, draft),
        None => "true",
    };
    Edit::default().label(operand.deploy_label, Some(value)).label(operand.pool_label, mark)
}

fn pods<'d, 'a>(operand: &'d Pooled, draft: &'d Draft<'a>) -> impl Iterator<Item = &'a OperandPod> + 'd {
    draft.pods.iter().copied().filter(|pod| pooled::is_of(&pod.daemon_set, operand.daemon_set))
}

/// Whether the node has a pod of the operand, but no ready one yet from the DaemonSet that it is assigned to.
fn is_arriving(operand: &Pooled, draft: &Draft) -> bool {
    let variant = draft.label(operand.pool_label);
    let is_assigned = |pod: &OperandPod| pooled::variant_of(&pod.daemon_set) == variant;
    draft.node.ready
        && pods(operand, draft).next().is_some()
        && !pods(operand, draft).any(|pod| is_assigned(pod) && pod.ready && !pod.terminating)
}

/// How many of `nodes` may be without the operand at once.
pub fn pace(pass: &PolicyPass, nodes: usize) -> usize {
    let shared = &pass.policy.daemonsets;
    let most = &shared.rolling_update.max_unavailable;
    match (shared.update_strategy, most.strip_suffix('%').and_then(|share| share.parse::<usize>().ok())) {
        (UpdateStrategy::OnDelete, _) => 0,
        _ if pass.purpose == Purpose::Preview => usize::MAX,
        (_, Some(share)) => nodes.saturating_mul(share).div_ceil(100),
        (_, None) => most.parse().unwrap_or(1),
    }
}

/// How many nodes may be on their way to a mark at once. It is one until a node has worked with the pod that it got
/// there, and none while one is tried or is worse for it, or for the same image from another DaemonSet.
fn pace_of_trial(
    pass: &mut PolicyPass,
    operand: &Pooled,
    mark: Option<&str>,
    drafts: &mut [Draft],
    report: &mut Report,
) -> usize {
    let family = || pass.snapshot.all(Kind::DaemonSet).filter(|live| pooled::is_of(&live.name, operand.daemon_set));
    let image = |live: &Object| live.daemon_set().containers.first().map(|container| container.image.clone());
    let (own, others): (Vec<_>, Vec<_>) = family().partition(|live| pooled::variant_of(&live.name) == mark);
    let mut failed = others.into_iter().filter(|live| live.annotation(keys::FAILED_TRIAL).is_some());
    let mut is_withheld = failed.any(|failed| own.iter().any(|own| image(own) == image(failed)));
    let (mut has_passed, mut is_open) = (false, false);
    for draft in drafts.iter_mut().filter(|draft| draft.label(operand.pool_label) == mark) {
        let Some(pod) = pods(operand, draft).find(|pod| pooled::variant_of(&pod.daemon_set) == mark) else { continue };
        match trial::judge(pass, draft, Vendor::Nvidia, pod, None) {
            _ if *draft.supply(Vendor::Nvidia) == Supply::Uncounted => has_passed = true,
            Outcome::Passed => has_passed = true,
            Outcome::Unfit => {}
            Outcome::Open => (is_open, draft.moving_operand) = (true, Some(pod.daemon_set.as_str())),
            Outcome::Harmed(evidence, _) => {
                trial::withhold(
                    report,
                    Place::node(operand.components[0], &draft.node.name),
                    &pod.daemon_set,
                    &evidence,
                );
                (is_withheld, draft.moving_operand) = (true, Some(pod.daemon_set.as_str()));
            }
        }
    }
    match (is_withheld, has_passed) {
        (false, true) => usize::MAX,
        _ => usize::from(!is_withheld && !is_open),
    }
}

/// Moves each node towards its entry in `targets`, and says whether any has still to leave the main DaemonSet.
pub fn place<'a>(
    pass: &mut PolicyPass<'_, 'a>,
    stack: &Stack,
    operand: &Pooled,
    targets: &[&Target],
    drafts: &mut [Draft<'a>],
    report: &mut Report,
) -> bool {
    let mut movers = Vec::new();
    for (index, (draft, target)) in drafts.iter_mut().zip(targets).enumerate() {
        let is_plain = matches!(target, Target::Main) && draft.label(operand.pool_label).is_none();
        if (is_plain && draft.label(operand.deploy_label) != Some(deploy::IN_POOL)) || !is_ours_to_place(operand, draft)
        {
            continue;
        }
        let current = draft.label(operand.pool_label).map(String::from);
        draft.apply(&assignment(pass, stack, operand, draft, current.as_deref()));
        if target.mark(current.as_deref()) != current.as_deref() {
            movers.push(index);
        }
    }
    if movers.is_empty() {
        return false;
    }

    // For each mark, how many nodes are to have it, and how many of those are on their way.
    let mut counts = BTreeMap::<_, (usize, usize)>::new();
    for (draft, target) in drafts.iter().zip(targets) {
        let (mark, current) = (target.mark(None), draft.label(operand.pool_label));
        let (nodes, arriving) = counts.entry(mark).or_default();
        *nodes += draft.node.weight();
        *arriving += usize::from(current == Some(keys::MOVING) || (mark == current && is_arriving(operand, draft)));
    }
    let mut trials = BTreeMap::new();
    for mark in movers
        .iter()
        .map(|index| targets[*index].mark(None))
        .filter(|_| pass.purpose != Purpose::Preview)
        .collect::<BTreeSet<_>>()
    {
        trials.insert(mark, pace_of_trial(pass, operand, mark, drafts, report));
    }
    let mut is_leaving_main = false;
    for index in movers {
        let (draft, target) = (&mut drafts[index], targets[index]);
        let (mark, is_on_main) = (target.mark(None), draft.label(operand.pool_label).is_none());
        let (nodes, arriving) = counts.entry(mark).or_default();
        let old_pod = pods(operand, draft).next();
        let (has_pod, tried) = (old_pod.is_some(), trials.get(&mark).copied().unwrap_or(usize::MAX));
        draft.moving_operand = old_pod.map(|pod| pod.daemon_set.as_str()).or(draft.moving_operand);
        let is_working = pods(operand, draft).any(|pod| pod.ready && !pod.terminating);
        let has_turn = !is_working || matches!(target, Target::Off) || *arriving < pace(pass, *nodes).min(tried);
        // A pod that stops undoes its work on the host, and so must have gone before the next one starts.
        let has_mps = operand.components[0] == pooled::PLUGIN && draft.operand_pod(mps::NAME).is_some();
        let is_in_the_way = (has_pod || has_mps) && !matches!(target, Target::Off) && pass.purpose != Purpose::Preview;
        let (component, is_moving) = (operand.components[0], draft.label(operand.pool_label) == Some(keys::MOVING));
        let edit = assignment(pass, stack, operand, draft, if is_in_the_way { Some(keys::MOVING) } else { mark });
        let awaited = match is_moving {
            true => is_in_the_way.then_some("its old pod to stop"),
            false => obstacle(operand, target, draft, has_pod),
        };
        let will_leave_main = is_on_main && !matches!(target, Target::Variant { is_coming: false, .. });
        // The MPS daemon moves with the plugin, and selects on a label that GPU feature discovery sets.
        if !is_moving && [pooled::PLUGIN, pooled::GFD].contains(&component) && draft.operand_pod(mps::NAME).is_some() {
            let step = awaited.map_or(Step::edit(edit), |what| Step::Hold(what.into()));
            let notice = Notice::new(Reason::RollingOut, component, LEAD);
            pass.request(draft, CAUSE, operand::change(step, notice));
            is_leaving_main |= will_leave_main;
            continue;
        }
        let turn = (!has_turn && !is_moving).then_some(match pass.policy.daemonsets.update_strategy {
            UpdateStrategy::OnDelete => "its pod to be deleted, since the strategy is OnDelete",
            UpdateStrategy::RollingUpdate if tried < usize::MAX => "another node to work with them",
            UpdateStrategy::RollingUpdate => "its turn under daemonsets.rollingUpdate.maxUnavailable",
        });
        if is_moving {
            pass.expect(draft, CAUSE, || "its pool's settings".into());
        }
        if let Some(what) = awaited.or(turn) {
            is_leaving_main |= will_leave_main;
            report.block(Reason::RollingOut, Place::node(component, &draft.node.name), || {
                format!("{LEAD} waits for {what}")
            });
        } else {
            *arriving += usize::from(is_working);
            is_leaving_main |=
                is_on_main && !pass.snapshot.rejections.contains_key(&Key::new(Kind::Node, &draft.node.name));
            draft.apply(&edit);
        }
    }
    is_leaving_main
}

fn obstacle(operand: &Pooled, target: &Target, draft: &Draft, has_pod: bool) -> Option<&'static str> {
    if has_pod && matches!(target, Target::Variant { is_live: false, .. }) {
        return Some("the pool's DaemonSet");
    }
    // A driver manager writes back the labels that it found, and its `false` would then look like the user's.
    let is_off = draft.label(operand.pool_label) == Some(keys::TURNED_OFF);
    (is_off && draft.pods.iter().any(|pod| pod.driver.is_some() && !pod.ready)).then_some("its driver to be ready")
}

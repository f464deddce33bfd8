//! Has the next nodes pull their new images while their jobs still run.

use std::collections::HashMap;

use super::admission::Admission;
use super::screening::refusal_of;
use super::units::{Candidate, Unit};
use super::{MemberId, Pool, tasks};
use crate::model::Key;
use crate::operands::pull::Pull;
use crate::plan::Pass;
use crate::plan::node::{Draft, Timing};
use crate::snapshot::{Ending, Node, OperandPod, Pulling};

/// How long a pull may go on failing before someone is asked to look. It is tried for as long as it fails.
const TROUBLE_SECONDS: i64 = 60;
const DEADLINE_SECONDS: i64 = 3600;
/// The least time between two pods for a node whose kubelet refuses them.
const RETRY_SECONDS: i64 = 300;

/// What keeps a node from having its images.
pub enum PullState {
    Queued,
    UnderWay,
    Refused(Key),
    /// Why the pull fails, and whether that has lasted.
    Failing(String, bool),
}

pub struct Pulls<'a> {
    /// The pods that pull, by node.
    pods: HashMap<&'a str, Vec<&'a OperandPod>>,
}

fn state(pod: &OperandPod) -> Option<&Pulling> {
    pod.task.as_ref()?.pull.as_ref()
}

/// Whether a pod that pulls has ended without its images.
fn has_ended(pod: &OperandPod) -> bool {
    state(pod) != Some(&Pulling::Done)
        && pod.task.as_ref().is_some_and(|task| matches!(task.ending, Some(Ending::Lost | Ending::Failed)))
}

impl<'a> Pulls<'a> {
    pub fn new(pass: &Pass<'a>) -> Self {
        let mut pods = HashMap::<_, Vec<_>>::new();
        for pod in pass.snapshot.pods.values().filter(|pod| state(pod).is_some() && !pod.terminating) {
            pods.entry(pod.node.as_str()).or_default().push(pod);
        }
        Self { pods }
    }

    pub fn is_failing(&self, node: &str) -> bool {
        self.pods
            .get(node)
            .into_iter()
            .flatten()
            .any(|pod| matches!(state(pod), Some(Pulling::Failing(_))) || has_ended(pod))
    }

    /// Whether the node's pull keeps another from beginning. Once the driver `has_passed` somewhere, a fault is more
    /// likely the node's than the image's, and holds up no other.
    pub fn holds_a_place(&self, node: &str, has_passed: bool) -> bool {
        let is_unfinished = self.pods.get(node).into_iter().flatten().any(|pod| state(pod) != Some(&Pulling::Done));
        is_unfinished && !(has_passed && self.is_failing(node))
    }

    /// Succeeds once the node has the images. A pull that has begun goes on, whether or not another `may_begin`.
    pub fn run(&self, pass: &mut Pass<'a>, node: &Node, pull: &Pull, may_begin: bool) -> Result<(), PullState> {
        if !may_begin && !self.pods.contains_key(node.name.as_str()) {
            return Err(PullState::Queued);
        }
        let pod = pull.pod(&node.name, &node.uid);
        let Some(live) = pass.snapshot.pods.get(&pod.key.name) else {
            if !may_begin {
                return Err(PullState::Queued);
            }
            let key = pod.key.clone();
            tasks::create(pass, pod);
            return Err(if pass.snapshot.rejections.contains_key(&key) {
                PullState::Refused(key)
            } else {
                PullState::UnderWay
            });
        };
        pass.tasks.insert(pod.key.name);
        let mut is_older = |seconds: i64| pass.has_come(live.created.as_second().saturating_add(seconds));
        Err(match state(live) {
            Some(Pulling::Done) => return Ok(()),
            Some(Pulling::Failing(why)) => PullState::Failing(why.clone(), is_older(TROUBLE_SECONDS)),
            _ if has_ended(live) => {
                if is_older(RETRY_SECONDS) && !live.terminating {
                    pass.delete_pod(live, "its kubelet has refused it, and it is to run again");
                }
                let why = live.trouble.as_ref().map_or("", |trouble| &trouble.message);
                PullState::Failing(format!("the pod {} did not run: {why}", live.name), true)
            }
            _ if is_older(DEADLINE_SECONDS) => {
                PullState::Failing(format!("the pod {} has not got its images in an hour", live.name), true)
            }
            _ => PullState::UnderWay,
        })
    }

    /// Deletes the pods that this plan has not run.
    pub fn remove_the_rest(self, pass: &mut Pass) {
        let mut spent: Vec<_> =
            self.pods.into_values().flatten().filter(|pod| !pass.tasks.contains(&*pod.name)).collect();
        spent.sort_by_key(|pod| &pod.name);
        spent.into_iter().for_each(|pod| _ = pass.delete_pod(pod, "its work is over"));
    }
}

impl<'a> Admission<'_, 'a> {
    /// Says what the node lacks of its new images. As many nodes pull ahead as could be in progress at once, so a bad
    /// image reaches no more than that. A unit is one place in that line, and `is_last` for its last node in the pool.
    fn pull(&mut self, (index, place): MemberId, is_last: bool, pool: &mut Pool, draft: &Draft) -> Option<PullState> {
        let (member, node, are_proven) = (&mut pool.members[place], &draft.node.name, pool.has_proven_images);
        let open = member.changes().filter(|(_, change)| refusal_of(change, pool.canaries_left).is_none());
        let pull = open.filter_map(|(_, change)| change.pull.clone()).next()?;
        let (pulls, (budget, tally)) = (self.pulls?, &mut self.budgets[index]);
        let width = budget.most_in_progress.min(budget.most_unavailable).min(self.fleet.most_unavailable);
        let (may_begin, is_failing) = (tally.next < width && tally.pulling < width, pulls.is_failing(node));
        tally.next += usize::from(is_last && !(is_failing && are_proven));
        let state = pulls.run(self.pass, draft.node, &pull, may_begin).err()?;
        tally.pulling += usize::from(may_begin && !is_failing && !pulls.holds_a_place(node, are_proven));
        match &state {
            PullState::Refused(key) => member.refused = Some(key.clone()),
            PullState::Failing(why, has_lasted) => member.pull_fault = Some((why.clone(), *has_lasted)),
            PullState::Queued | PullState::UnderWay => {}
        }
        Some(state)
    }

    /// Has a unit's nodes pull their images, and gives the state of the one that is furthest from having them.
    pub(super) fn pull_for(&mut self, unit: &Unit<'a>, pools: &mut [Pool], drafts: &[Draft]) -> Option<PullState> {
        let mut nodes = self.fitting(unit, |budget| budget.most_unavailable.max(1));
        nodes.retain(|Candidate { id, node, timing, .. }| {
            *timing == Timing::Planned
                && !self.limits.planned_terms(pools[id.0].rules.vendor, &drafts[*node]).skips_pulls
        });
        let states = nodes.iter().enumerate().filter_map(|(place, Candidate { id, node, .. })| {
            let is_last = nodes[place + 1..].iter().all(|later| later.id.0 != id.0);
            Some(match self.pull(*id, is_last, &mut pools[id.0], &drafts[*node])? {
                // All the unit's nodes wait with these words.
                PullState::Failing(why, has_lasted) if nodes.len() > 1 => {
                    PullState::Failing(format!("on {}, {why}", drafts[*node].node.name), has_lasted)
                }
                state => state,
            })
        });
        states.min_by_key(|state| (!matches!(state, PullState::Failing(..)), matches!(state, PullState::Queued)))
    }
}

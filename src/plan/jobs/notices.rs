//! Keeps the annotations on jobs' pods in step with what is planned for their nodes.
//!
//! The nodes' records are the truth. A tenant who edits an annotation has it put back, and moves no eviction.

use std::collections::{BTreeMap, BTreeSet};

use super::events::News;
use super::eviction::Workloads;
use crate::model::keys::jobs::{EVICTION_TIME, PLANNED, READY, reason};
use crate::model::{Action, Change, Key, Kind};
use crate::plan::Pass;
use crate::plan::node::Draft;
use crate::plan::status::rfc3339;
use crate::snapshot::{Rejection, WorkloadPod};

struct Wanted<'a> {
    pod: &'a WorkloadPod,
    /// In Unix seconds, and with its cause.
    eviction: Option<(i64, String)>,
    planned: Option<String>,
}

/// What pods are to be told. Any other pod loses what it was told before.
#[derive(Default)]
pub struct Notices<'a> {
    /// By the pod's UID.
    wanted: BTreeMap<&'a str, Wanted<'a>>,
    /// Whether a notice stands for pods that have yet to be listed.
    pub is_incomplete: bool,
}

/// The pods of the jobs that an admitted node is to evict, wherever they run, once they have been listed. A gang may have pods without
/// GPUs, which only its namespace's list shows.
pub fn audience<'a>(pass: &mut Pass<'a>, draft: &Draft) -> Option<Vec<&'a WorkloadPod>> {
    let (state, workloads) = (draft.record.disruption.as_ref()?, Workloads::of(pass, &draft.node.name)?);
    let mut pods = workloads.at_stake(state.vendor);
    pods.extend(workloads.select(|pod| state.heads.contains(&pod.uid) && !pod.usage.terminating));
    let gangs = pass.gangs();
    let ids: BTreeSet<_> = pods.iter().filter_map(|pod| gangs.id(pod)).collect();
    let namespaces: BTreeSet<_> = ids.iter().map(|id| id.namespace).collect();
    pass.plan.watch_namespaces.extend(namespaces.iter().map(|namespace| (*namespace).into()));
    for namespace in namespaces {
        let running = pass.snapshot.namespaces.get(namespace)?.values();
        let running = running.filter(|pod| !pod.finished && !pod.usage.terminating);
        pods.extend(running.filter(|pod| gangs.id(pod).is_some_and(|id| ids.contains(&id))));
    }
    Some(pods)
}

/// The time of eviction that a pod has been told, in Unix seconds.
pub fn time_told(pod: &WorkloadPod) -> Option<i64> {
    pod.told.as_ref()?.eviction_time.as_ref()?.parse().ok().map(jiff::Timestamp::as_second)
}

pub fn rejection<'a>(pass: &Pass<'a>, pod: &WorkloadPod) -> Option<&'a Rejection> {
    pass.snapshot.rejections.get(&Key::new(Kind::Pod, pod.path())).filter(|rejection| rejection.lasting)
}

impl<'a> Notices<'a> {
    fn entry(&mut self, pod: &'a WorkloadPod) -> &mut Wanted<'a> {
        self.wanted.entry(&pod.uid).or_insert(Wanted { pod, eviction: None, planned: None })
    }

    /// Has a pod told of an eviction, and says whether it knows already. Of several, it is told the first.
    pub fn of_eviction(&mut self, pod: &'a WorkloadPod, time: i64, why: &str) -> bool {
        let eviction = &mut self.entry(pod).eviction;
        if eviction.as_ref().is_none_or(|(earlier, _)| time < *earlier) {
            *eviction = Some((time, why.into()));
        }
        time_told(pod) == eviction.as_ref().map(|(time, _)| *time)
    }

    pub fn of_planned_work(&mut self, pod: &'a WorkloadPod, outlook: &str) {
        self.entry(pod).planned = Some(outlook.into());
    }
}

pub fn write(pass: &mut Pass) {
    let (mut notices, snapshot) = (std::mem::take(&mut pass.notices), pass.snapshot);
    let Some(jobs) = snapshot.jobs.as_ref().filter(|_| !notices.is_incomplete) else { return };
    jobs.values().filter(|job| job.pod.told.is_some()).for_each(|job| _ = notices.entry(&job.pod));
    if notices.wanted.is_empty() {
        return;
    }
    pass.plan.watch_jobs = true;
    // The right to patch pods goes with the setting. One refused pod is enough to show when it is back.
    let is_on = snapshot.disruption_settings().any(|(_, settings)| !settings.notice.is_empty());
    let probe = notices.wanted.values().map(|wanted| wanted.pod).find(|pod| !is_on && rejection(pass, pod).is_some());
    let (gangs, mut announced) = (pass.gangs(), BTreeSet::new());
    for Wanted { pod, eviction, planned } in notices.wanted.into_values() {
        let told = pod.told.as_deref().cloned().unwrap_or_default();
        let (time, mut annotations, mut events) =
            (eviction.as_ref().map(|(time, _)| rfc3339(*time)), BTreeMap::new(), Vec::new());
        if pod.usage.terminating || probe.is_some_and(|probe| probe.uid != pod.uid) {
            continue;
        }
        if told.planned != planned {
            annotations.insert(PLANNED, planned);
        }
        if told.eviction_time != time {
            annotations.extend([(EVICTION_TIME, time)].into_iter().chain(told.is_ready.then_some((READY, None))));
            let news = match eviction {
                Some((time, why)) => {
                    Some((reason::NOTICE, format!("The job will be evicted at {}, because {why}", rfc3339(time))))
                }
                None if time_told(pod).is_some_and(|time| time > pass.now) => {
                    Some((reason::NOTICE_WITHDRAWN, "The notice of the job's eviction is withdrawn".into()))
                }
                None => None,
            };
            if let Some((reason, note)) = news.filter(|_| gangs.id(pod).is_none_or(|id| announced.insert(id))) {
                events.push(News { reason, is_warning: false, node: "", note: &note }.for_owner(pass, pod));
            }
        }
        if !annotations.is_empty() {
            let (key, change) =
                (Key::new(Kind::Pod, pod.path()), Change::Annotate { uid: pod.uid.clone(), annotations });
            pass.plan
                .actions
                .push(Action { events, ..Action::new(key, change, "what is planned for its job has changed") });
        }
    }
}

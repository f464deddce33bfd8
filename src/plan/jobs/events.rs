//! Events for a job. They go into its own namespace, which is all that its owner may be able to read.

use std::collections::BTreeSet;

use crate::model::keys::jobs::{JOB, NODE};
use crate::model::{Event, Key, Kind, Subject};
use crate::plan::Pass;
use crate::plan::status::shorten;
use crate::snapshot::WorkloadPod;

#[derive(Clone, Copy)]
pub struct News<'n> {
    pub reason: &'n str,
    pub is_warning: bool,
    /// Empty if the news is about no single node.
    pub node: &'n str,
    pub note: &'n str,
}

impl News<'_> {
    pub fn for_pod(self, pass: &mut Pass, pod: &WorkloadPod) -> Event {
        let about = Subject::new(&Key::new(Kind::Pod, pod.path()), &pod.uid);
        let annotations = [(JOB, pass.gangs().name(pod).into()), (NODE, self.node.into())].into();
        Event { annotations, ..Event::new(about, self.is_warning, self.reason, shorten(self.note.into())) }
    }

    /// The Event for the object that stands for the pod's job, which is the pod itself if nothing owns it.
    pub fn for_owner(self, pass: &mut Pass, pod: &WorkloadPod) -> Event {
        let event = self.for_pod(pass, pod);
        let Some(owner) = pod.owner.as_deref().cloned() else { return event };
        let (api_version, kind, name, uid) = (owner.api_version.into(), owner.kind, owner.name, owner.uid);
        Event { about: Subject { api_version, kind, name, uid, ..event.about.clone() }, ..event }
    }

    /// One Event for each job that any of these pods is part of.
    pub fn for_jobs<'a>(self, pass: &mut Pass<'a>, pods: &[&'a WorkloadPod]) -> Vec<Event> {
        let (gangs, mut told) = (pass.gangs(), BTreeSet::new());
        let firsts = pods.iter().filter(|pod| gangs.id(pod).is_none_or(|id| told.insert(id)));
        firsts.map(|pod| self.for_owner(pass, pod)).collect()
    }
}

//! Which pods belong to one job. A gang never reaches past its namespace, since tenants choose their pods' labels.

use std::collections::{BTreeSet, HashMap};

use crate::snapshot::{GpuUsers, Job, Pace, Protection, Snapshot, Vendor, WorkloadPod};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GangId<'a> {
    pub namespace: &'a str,
    /// The key of `disruption.jobLabel` if the pods have that, and otherwise empty.
    label: &'a str,
    pub id: &'a str,
}

/// The part of a gang that may use GPUs or is protected, without the pods that are ending.
#[derive(Default)]
pub struct Gang<'a> {
    /// Those that use GPUs, and so have a node.
    pub pods: Vec<&'a Job>,
    pub gpus: u64,
    /// The `namespace/name` of the pod that is protected for longest.
    pub protector: Option<(Protection, &'a str)>,
    /// Whether its nodes are to be emptied at one time.
    pub goes_together: bool,
}

pub struct Gangs<'a> {
    labels: Vec<&'a str>,
    all: HashMap<GangId<'a>, Gang<'a>>,
}

/// Whether emptying the pod's node for this vendor would evict the pod, and lose work by that.
pub fn is_at_stake(users: &GpuUsers, pod: &WorkloadPod, vendor: Vendor) -> bool {
    let usage = &pod.usage;
    !usage.terminating && usage.controller.allows_eviction() && !usage.is_idle_worker() && users.includes(usage, vendor)
}

/// Whether a disruption budget lets some of these pods go and not all, which says that their job can spare some.
fn may_only_shrink(snapshot: &Snapshot, pods: &[&Job]) -> bool {
    let mut budgets = snapshot.budgets.values().filter(|budget| (1..pods.len()).contains(&budget.allowed));
    budgets.any(|budget| pods.iter().filter(|job| budget.covers(&job.pod)).count() > budget.allowed)
}

impl<'a> Gangs<'a> {
    /// It knows no gang's pods until the cluster's jobs have been listed.
    pub fn of(snapshot: &'a Snapshot, users: &GpuUsers) -> Self {
        let labels = snapshot.disruption_settings().map(|(_, settings)| settings.job_label.as_str());
        let mut gangs = Self { labels: labels.filter(|label| !label.is_empty()).collect(), all: HashMap::new() };
        let counts =
            |(_, job): &(&str, &Job)| job.in_line_for.is_none() || job.pod.usage.protection != Protection::None;
        for (path, job) in snapshot.jobs.iter().flat_map(|jobs| jobs.with_keys()).filter(counts) {
            let Some(id) = gangs.id(&job.pod).filter(|_| !job.pod.usage.terminating) else { continue };
            let (gang, usage) = (gangs.all.entry(id).or_default(), &job.pod.usage);
            if users.includes_for_any_vendor(usage) {
                gang.pods.push(job);
                gang.gpus += u64::from(users.size_of(job));
            }
            if usage.protection != Protection::None {
                gang.protector = gang.protector.max(Some((usage.protection, path)));
            }
            gang.goes_together |= !id.label.is_empty() || !is_swapped(&job.pod);
        }
        gangs.all.values_mut().for_each(|gang| gang.goes_together &= !may_only_shrink(snapshot, &gang.pods));
        gangs
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// The namespaces of the gangs whose nodes are emptied at one time.
    pub fn namespaces(&self) -> BTreeSet<&'a str> {
        self.all.iter().filter(|(_, gang)| gang.goes_together).map(|(id, _)| id.namespace).collect()
    }

    pub fn id<'p>(&self, pod: &'p WorkloadPod) -> Option<GangId<'p>>
    where
        'a: 'p,
    {
        let by_label = |label: &&'a str| Some((*label, pod.labels.get(label).filter(|value| !value.is_empty())?));
        let (label, id) = self.labels.iter().find_map(by_label).or_else(|| Some(("", &*pod.gang.as_ref()?.id)))?;
        Some(GangId { namespace: &pod.namespace, label, id })
    }

    pub fn with(&self, pod: &'a WorkloadPod) -> Option<(GangId<'a>, &Gang<'a>)> {
        self.id(pod).and_then(|id| Some((id, self.all.get(&id)?)))
    }

    /// The name of the pod's job. A pod that is in no gang is a job by itself.
    pub fn name<'p>(&self, pod: &'p WorkloadPod) -> &'p str
    where
        'a: 'p,
    {
        match (self.id(pod), &pod.gang) {
            (Some(id), _) if !id.label.is_empty() => id.id,
            (_, Some(gang)) => &gang.name,
            _ => &pod.name,
        }
    }

    /// The `namespace/name` of the pod's workload, if Kueue would replace the pod's node in it.
    pub fn swapped_in(&self, pod: &WorkloadPod) -> Option<String> {
        let is_by_label = !self.id(pod)?.label.is_empty();
        (is_swapped(pod) && !is_by_label).then(|| format!("{}/{}", pod.namespace, self.name(pod)))
    }
}

fn is_swapped(pod: &WorkloadPod) -> bool {
    pod.gang.as_ref().is_some_and(|gang| gang.pace == Pace::NodeByNode)
}

//! The operator's metrics, which include those of NVIDIA's operator under their names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;

use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::api::{Blocker, State, Status};
use crate::model::history::{Entry, Happening};
use crate::model::{Key, Kind};
use crate::plan::inventory::Group;
use crate::plan::{Figures, Plan, Reason};
use crate::snapshot::Outcome;

type Reading = fn(&Figures) -> i64;

fn count(number: usize) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

const GAUGES: [(&str, &str, Reading); 17] = [
    ("nodes_degraded", "GPU nodes that are slower or have less than they should", |figures| {
        count(figures.degraded_nodes)
    }),
    ("nodes_unchecked", "GPU nodes with a detector of faults that has fallen silent", |figures| {
        count(figures.unchecked_nodes)
    }),
    ("watches_failing", "Kinds whose watches are refused or overdue", |figures| count(figures.failing_watches)),
    ("gpu_nodes_total", "Nodes with an NVIDIA GPU", |figures| count(figures.gpu_nodes)),
    ("reconciliation_status", "1 if the policy is ready, 0 if not, -1 if there is none", |figures| {
        figures.state.map_or(-1, |state| (state == State::Ready).into())
    }),
    ("reconciliation_has_nfd_labels", "1 if any node has labels from NFD", |figures| figures.has_nfd_labels.into()),
    ("driver_auto_upgrade_enabled", "1 if any driver is upgraded automatically", |figures| figures.auto_upgrade.into()),
    ("nodes_upgrades_in_progress", "Nodes whose upgrade has started and not ended, failed ones included", |figures| {
        (figures.upgrades.in_progress + figures.upgrades.failed).into()
    }),
    ("nodes_upgrades_done", "Nodes that run the driver asked for", |figures| figures.upgrades.done.into()),
    ("nodes_upgrades_failed", "Nodes whose upgrade has failed", |figures| figures.upgrades.failed.into()),
    ("nodes_upgrades_pending", "Nodes that wait for their upgrade", |figures| figures.upgrades.waiting.into()),
    ("nodes_upgrades_available", "Further nodes that the budget would let start", |figures| {
        count(figures.upgrade_slots)
    }),
    (
        "openshift_driver_toolkit_enabled",
        "1 if the Driver Toolkit is used, 0 if it is not wanted, -1 if it cannot be",
        |figures| {
            let toolkit = &figures.toolkit;
            if toolkit.lacks_stream || toolkit.lacks_nfd_label { -1 } else { toolkit.is_wanted.into() }
        },
    ),
    ("openshift_driver_toolkit_nfd_too_old", "1 if a node lacks NFD's label for its RHCOS release", |figures| {
        figures.toolkit.lacks_nfd_label.into()
    }),
    ("openshift_driver_toolkit_imagestream_missing", "1 if its ImageStream is missing", |figures| {
        figures.toolkit.lacks_stream.into()
    }),
    ("openshift_driver_toolkit_rhcos_tags_missing", "1 if it has no image for a node's release", |figures| {
        figures.toolkit.lacks_tag.into()
    }),
    ("openshift_driver_toolkit_imagestream_broken", "1 if its ImageStream has a tag without a name", |figures| {
        figures.toolkit.is_stream_broken.into()
    }),
];

/// Names of resources, of nodes and of DaemonSets need no escaping.
type Labels = Vec<(&'static str, String)>;
type Series = fn(&Plan) -> Vec<(Labels, i32)>;

const FAMILIES: [(&str, &str, Series); 11] = [
    ("component_pods_ready", "Nodes with a ready pod of the DaemonSet", |plan| components(plan, true)),
    ("component_pods_desired", "Nodes that should have one", |plan| components(plan, false)),
    ("resource_ready", "1 if the resource is ready", |plan| resources(plan, |status| status.state == State::Ready)),
    ("resource_stalled", "1 if the resource waits for someone to act", |plan| {
        resources(plan, |status| {
            status.conditions.iter().any(|found| found.type_ == "Stalled" && found.status == "True")
        })
    }),
    ("blockers", "What keeps the resource from being ready", |plan| {
        let blockers = plan.figures.blockers.iter();
        blockers
            .map(|(key, reason, count)| ([labels(key), vec![("reason", reason.name().into())]].concat(), *count))
            .collect()
    }),
    ("pool_nodes", "The nodes of a driver pool, by the state of their upgrade", pool_nodes),
    ("node_unhealthy", "1 for each node whose GPUs are sick, with what is being done about it", |plan| {
        let sick = plan.figures.sick_nodes.iter();
        sick.map(|(node, state)| (vec![("node", node.clone()), ("state", state.clone())], 1)).collect()
    }),
    ("fleet_nodes", "GPU nodes, by what they have", |plan| fleet(plan, |(_, nodes, _)| *nodes)),
    ("fleet_gpus", "The GPUs or MIG devices that they offer, with a shared one counted once", |plan| {
        fleet(plan, |(.., gpus)| *gpus)
    }),
    ("cause", "1 for the first thing that is wrong with a node, and for each that stalls a resource", causes),
    (
        "node_in_progress",
        "1 for each node that is being drained or changed, unless it waits as it was asked to",
        |plan| {
            let nodes: BTreeSet<_> = plan.figures.nodes_in_progress.iter().collect();
            nodes
                .into_iter()
                .map(|(node, component)| (vec![("node", node.clone()), ("component", component.clone())], 1))
                .collect()
        },
    ),
];

/// What an entry of the history adds to a counter, and under which cause.
type Tally = fn(&Entry) -> (&str, i64);

/// Each counter's name, its help, a cause that it has from the start, and what an entry adds to it.
const TALLIES: [(&str, &str, &str, Tally); 3] = [
    ("evictions", "Pods of jobs that were evicted", "driver", |entry| (&entry.cause, count(entry.jobs.len()))),
    ("faults", "Faults that came to be believed, by their detector", "MissingGPUs", |entry| {
        (entry.detail.split(':').next().unwrap_or_default(), (entry.what == Happening::Sick).into())
    }),
    (
        "out_of_service_gpu_seconds",
        "Time in which GPUs took no jobs, counted when their node returns",
        "driver",
        |entry| (&entry.cause, entry.gpu_seconds()),
    ),
];

fn fleet(plan: &Plan, count: fn(&Group) -> u32) -> Vec<(Labels, i32)> {
    let series = |group: &Group| {
        let labels = ["vendor", "model", "pool", "driver_version"].into_iter().zip(group.0.clone());
        (labels.collect(), count(group).try_into().unwrap_or(i32::MAX))
    };
    plan.figures.fleet.iter().map(series).collect()
}

/// Only a node's first blocker counts, as the others follow from it. A node in progress is expected to lack pods.
fn causes(plan: &Plan) -> Vec<(Labels, i32)> {
    let in_progress: BTreeSet<_> = plan.figures.nodes_in_progress.iter().map(|(node, _)| node).collect();
    let mut found = BTreeMap::new();
    for blocker in plan.verdicts.iter().flat_map(|(_, status)| &status.blockers) {
        let Some(reason) = Reason::parse(&blocker.reason) else { continue };
        let is_a_fault =
            if blocker.node.is_empty() { !blocker.pod.is_empty() } else { !in_progress.contains(&blocker.node) };
        if is_a_fault || reason.stalls() || reason == Reason::GPUUnhealthy {
            let subject = (&blocker.node, blocker.node.is_empty().then_some((reason, &blocker.component)));
            found.entry(subject).or_insert(blocker);
        }
    }
    let labels = |blocker: &Blocker| {
        vec![
            ("node", blocker.node.clone()),
            ("component", blocker.component.clone()),
            ("reason", blocker.reason.clone()),
        ]
    };
    found.into_values().map(|blocker| (labels(blocker), 1)).collect()
}

fn labels(resource: &Key) -> Labels {
    vec![("kind", resource.kind.name().into()), ("name", resource.name.clone())]
}

fn components(plan: &Plan, ready: bool) -> Vec<(Labels, i32)> {
    let owners = plan.verdicts.iter().filter(|(key, _)| key.kind != Kind::NvidiaDriver);
    let series = owners.flat_map(|(key, status)| status.components.iter().map(move |counts| (key, counts))).map(
        |(key, counts)| {
            // AMD's driver and the controller of compute domains have no DaemonSet.
            let workload = if counts.daemon_set.is_empty() { &key.name } else { &counts.daemon_set };
            let labels = vec![("component", counts.name.clone()), ("daemonset", workload.clone())];
            (labels, if ready { counts.ready } else { counts.desired })
        },
    );
    series.collect()
}

fn resources(plan: &Plan, holds: fn(&Status) -> bool) -> Vec<(Labels, i32)> {
    let in_use = plan.verdicts.iter().filter(|(_, status)| [State::Ready, State::NotReady].contains(&status.state));
    in_use.map(|(key, status)| (labels(key), holds(status).into())).collect()
}

fn pool_nodes(plan: &Plan) -> Vec<(Labels, i32)> {
    let pools: Vec<_> =
        plan.verdicts.iter().filter_map(|(key, status)| Some((key, status.upgrade.as_ref()?))).collect();
    // Where there are NVIDIADrivers, the policy's counts are their sum.
    let is_sum = |key: &Key| {
        [Kind::ClusterPolicy, Kind::GpuCluster].contains(&key.kind)
            && pools.iter().any(|(key, _)| key.kind == Kind::NvidiaDriver)
    };
    let counted = pools.iter().filter(|(key, _)| !is_sum(key));
    let series = counted.flat_map(|(key, nodes)| {
        [("done", nodes.done), ("in_progress", nodes.in_progress), ("waiting", nodes.waiting), ("failed", nodes.failed)]
            .map(|(state, count)| (vec![("pool", key.name.clone()), ("state", state.into())], count))
    });
    series.collect()
}

pub struct Metrics {
    families: Vec<(Family<Labels, Gauge>, Series)>,
    registry: Registry,
    gauges: Vec<(Gauge, Reading)>,
    plans: Counter,
    plans_not_ready: Counter,
    last_ready: Gauge,
    /// The duration of plans, the time out of sync and the writes describe the loop itself.
    pub plan_seconds: Histogram,
    pub seconds_out_of_sync: Counter<f64, AtomicU64>,
    writes: Family<[(&'static str, &'static str); 1], Counter>,
    tallies: Vec<(Family<Labels, Counter>, Tally)>,
}

impl Default for Metrics {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("gpu_operator");
        let mut gauge = |name: &str, help: &str| {
            let gauge = Gauge::default();
            registry.register(name, help, gauge.clone());
            gauge
        };
        let gauges = GAUGES.map(|(name, help, reading)| (gauge(name, help), reading)).into();
        let last_ready =
            gauge("reconciliation_last_success_ts_seconds", "Unix time of the last plan that found the policy ready");
        let (plans, plans_not_ready) = (Counter::default(), Counter::default());
        registry.register("reconciliation", "Plans made for a policy", plans.clone());
        registry.register("reconciliation_failed", "Plans that found the policy not ready", plans_not_ready.clone());
        let families = FAMILIES.map(|(name, help, series)| {
            let family = Family::default();
            registry.register(name, help, family.clone());
            (family, series)
        });
        let plan_seconds = Histogram::new(exponential_buckets(0.001, 4.0, 7));
        let (seconds_out_of_sync, writes) = (Counter::default(), Family::default());
        registry.register("plan_duration_seconds", "How long each plan took", plan_seconds.clone());
        registry.register(
            "out_of_sync_seconds",
            "Time without a plan because a watch was behind",
            seconds_out_of_sync.clone(),
        );
        registry.register("writes", "Writes to the API server, by outcome", writes.clone());
        let tallies = TALLIES.map(|(name, help, usual, tally)| {
            let family = Family::default();
            // A panel with no series at all says "No data", which could not be told from a scrape that fails.
            _ = family.get_or_create(&vec![("cause", usual.into())]);
            registry.register(name, help, family.clone());
            (family, tally)
        });
        Self {
            tallies: tallies.into(),
            families: families.into(),
            registry,
            gauges,
            plans,
            plans_not_ready,
            last_ready,
            plan_seconds,
            seconds_out_of_sync,
            writes,
        }
    }
}

impl Metrics {
    pub fn count_entry(&self, entry: &Entry) {
        for (family, tally) in &self.tallies {
            if let (cause, amount @ 1..) = tally(entry) {
                family.get_or_create(&vec![("cause", cause.into())]).inc_by(amount.unsigned_abs());
            }
        }
    }

    pub fn observe(&self, plan: &Plan, now: i64) {
        let figures = &plan.figures;
        for (family, series) in &self.families {
            family.clear();
            series(plan).iter().for_each(|(labels, value)| _ = family.get_or_create(labels).set((*value).into()));
        }
        for (gauge, reading) in &self.gauges {
            gauge.set(reading(figures));
        }
        let Some(state) = figures.state else { return };
        self.plans.inc();
        if state == State::Ready {
            self.last_ready.set(now);
        } else {
            self.plans_not_ready.inc();
        }
    }

    pub fn count_write(&self, outcome: &Outcome) {
        let outcome = match outcome {
            Outcome::Done(_) => "done",
            Outcome::Stale => "overtaken",
            Outcome::Refused { .. } => "refused",
            Outcome::OverBudget(_) => "over_budget",
            Outcome::Unknown(_) => "unanswered",
        };
        self.writes.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn text(&self) -> Result<String, std::fmt::Error> {
        let mut text = String::new();
        encode(&mut text, &self.registry).map(|()| text)
    }
}

//! Feeds all watches into one snapshot, and wakes the operator when a view changes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::collection::Source;
use super::watch::{Running, Update, follow};
use super::workloads::{Scope, Workloads};
use super::{Client, feeds};
use crate::model::keys::upkeep::{ARCHIVE, HISTORY};
use crate::model::{Kind, keys};
use crate::operands::Settings;
use crate::plan::guards::marks::Witnesses;
use crate::snapshot::{Job, Object, Snapshot, Table, View, WatchFault};

/// How long all planning waits for one watch.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long planning waits for nodes and pods, whose lists are long, and without which little can be planned.
const LONG_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Feed {
    Objects(Kind),
    /// The kind's CRD.
    Definition(Kind),
}

#[derive(Default)]
pub struct Store {
    pub snapshot: Snapshot,
    /// What is left of `Plan::pod_changes_that_can_wait`.
    pub pod_changes_that_can_wait: usize,
    /// From the last plan: the jobs that the guards go by, and whether any node's turn depends on jobs.
    pub witnesses: Witnesses,
    pub jobs_matter: bool,
    /// The feeds that may be out of date, and since when.
    unsynced: BTreeMap<Feed, Instant>,
    /// The feeds that have been out of date for so long that planning does not wait for them.
    overdue: BTreeSet<Feed>,
    /// The kinds whose CRDs exist, and those that were asked for.
    defined: BTreeSet<Kind>,
}

impl Store {
    pub fn is_synced(&self) -> bool {
        self.unsynced.is_empty()
    }

    /// Marks the feed as out of date, and says whether it was up to date. Nodes and pods that will be listed again are
    /// dropped early, since nothing reads them until then.
    fn interrupt(&mut self, feed: Feed, needs_list: bool) -> bool {
        match feed {
            _ if !needs_list => {}
            Feed::Objects(Kind::Node) => self.snapshot.nodes.make_room(),
            Feed::Objects(Kind::Pod) => self.snapshot.pods.make_room(),
            _ => {}
        }
        let is_new = !self.overdue.contains(&feed) && !self.unsynced.contains_key(&feed);
        self.unsynced.extend(is_new.then(|| (feed, Instant::now())));
        is_new
    }

    /// Marks the feed as up to date, and says whether planning was waiting for it.
    fn resume(&mut self, feed: Feed) -> bool {
        self.overdue.remove(&feed);
        self.unsynced.remove(&feed).is_some()
    }

    /// Counts a minor change to a pod or a node, and makes it a major one if too many have come since the last plan.
    fn count_pod_change(&mut self) -> Urgency {
        let Some(left) = self.pod_changes_that_can_wait.checked_sub(1) else { return Urgency::Major };
        self.pod_changes_that_can_wait = left;
        Urgency::Minor
    }

    /// Most of a cluster's jobs come and go without changing any plan.
    fn absorb_job(&mut self, update: Update<Job>) -> Urgency {
        let is_witness = match &update {
            Update::Changed(row) | Update::Deleted(row) => self.witnesses.are_affected_by(&row.key),
            _ => true,
        };
        match absorb(self.snapshot.jobs.get_or_insert_default(), update) {
            Urgency::Minor if is_witness => Urgency::Major,
            Urgency::Minor if !self.jobs_matter => Urgency::None,
            urgency => urgency,
        }
    }

    /// Stops waiting for the feeds whose time is up, so that they hold up only what depends on them. Returns when the
    /// next feed's time is up.
    pub fn give_up_on_the_overdue(&mut self, now: Instant) -> Option<Instant> {
        let patience = |feed: &Feed| match feed {
            Feed::Objects(kind) if feeds::is_busy(*kind) => LONG_PATIENCE,
            _ => PATIENCE,
        };
        for (feed, _) in self.unsynced.extract_if(.., |feed, since| *since + patience(feed) <= now) {
            self.overdue.insert(feed);
            match feed {
                Feed::Objects(kind) => {
                    self.snapshot.objects.remove(&kind);
                    let answer = "the API server is throttling it, or does not answer".into();
                    self.snapshot.unseen.insert(kind, (WatchFault::Failing, answer));
                }
                // The CRD is assumed to exist, and the kind's own watch shows whether it does.
                Feed::Definition(kind) => _ = self.defined.insert(kind),
            }
        }
        self.unsynced.iter().map(|(feed, since)| *since + patience(feed)).min()
    }
}

/// What an update has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    None,
    /// See `View::is_minor_change`.
    Minor,
    Major,
}

impl Urgency {
    fn major_if(has_changed: bool) -> Self {
        if has_changed { Self::Major } else { Self::None }
    }
}

#[derive(Default)]
struct Shared {
    store: Mutex<Store>,
    changed: Notify,
    /// Notified only of changes that are not minor.
    changed_much: Notify,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Store> {
        self.store.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn update(&self, change: impl FnOnce(&mut Store) -> Urgency) {
        let urgency = change(&mut self.lock());
        if urgency != Urgency::None {
            self.changed.notify_one();
        }
        if urgency == Urgency::Major {
            self.changed_much.notify_one();
        }
    }
}

pub struct Cache {
    client: Client,
    shared: Arc<Shared>,
    watches: BTreeMap<Feed, Running>,
    workloads: Workloads,
    scoped: BTreeMap<Scope, BTreeMap<String, Running>>,
    jobs: Option<Running>,
}

/// Applies an update that carries rows.
fn absorb<V: View>(table: &mut Table<V>, update: Update<V>) -> Urgency {
    let (is_minor, has_changed) = match update {
        Update::Listed(listed) => {
            table.replace(listed);
            (false, true)
        }
        Update::Changed(row) => (row.view.is_minor_change(table.get(&row.key)), table.observe(row)),
        Update::Deleted(row) => (row.view.is_minor_change(None), table.forget(&row)),
        Update::Interrupted { .. } | Update::Resumed | Update::Refused { .. } => (false, true),
    };
    if has_changed && is_minor { Urgency::Minor } else { Urgency::major_if(has_changed) }
}

/// Watches one object from now on, and notifies whenever its view may have changed.
pub fn notify_of_changes<V: View>(client: &Client, kind: Kind, name: &str, changed: &Arc<Notify>) {
    let (mut table, changed) = (Table::default(), Arc::clone(changed));
    let deliver = move |update| {
        if absorb(&mut table, update) != Urgency::None {
            changed.notify_one();
        }
    };
    tokio::spawn(follow::<V>(client.clone(), Source::all(kind).named(name), deliver));
}

impl Cache {
    pub fn start(client: Client, settings: &Settings) -> Self {
        let mut cache = Self {
            workloads: Workloads::new(&client),
            client,
            shared: Arc::default(),
            watches: BTreeMap::new(),
            scoped: BTreeMap::new(),
            jobs: None,
        };
        feeds::always().filter(|kind| settings.serves(*kind)).for_each(|kind| cache.watch(kind));
        feeds::ONCE_DEFINED
            .into_iter()
            .filter(|kind| settings.serves(*kind))
            .for_each(|kind| cache.watch_definition(kind));
        cache
    }

    pub fn lock(&self) -> MutexGuard<'_, Store> {
        self.shared.lock()
    }

    /// Watches these kinds too, whether or not anything in the cluster needs them.
    pub fn include(&self, kinds: &[Kind]) {
        self.lock().defined.extend(kinds);
    }

    /// Returns once a view has changed since the last call.
    pub async fn changed(&self) {
        self.shared.changed.notified().await;
    }

    /// Returns once a change that is not minor has come since the last call.
    pub async fn changed_much(&self) {
        self.shared.changed_much.notified().await;
    }

    /// Makes `changed` and `changed_much` wait for a change that is still to come.
    pub fn forget_changes(&self) {
        _ = (self.changed().now_or_never(), self.changed_much().now_or_never());
    }

    fn watch(&mut self, kind: Kind) {
        let all = Source::all(kind);
        let objects: fn(&mut Snapshot, Kind) -> &mut Table<Object> =
            |snapshot, kind| snapshot.objects.entry(kind).or_default();
        match kind {
            Kind::ClusterPolicy => self.feed(all, |snapshot, _| &mut snapshot.policies),
            Kind::NvidiaDriver => self.feed(all, |snapshot, _| &mut snapshot.drivers),
            Kind::DeviceConfig => self.feed(all.everywhere(), |snapshot, _| &mut snapshot.device_configs),
            Kind::GpuCluster => self.feed(all, |snapshot, _| &mut snapshot.gpu_clusters),
            Kind::Maintenance => self.feed(all, |snapshot, _| &mut snapshot.maintenances),
            Kind::NodeMaintenance => self.feed(all.everywhere(), |snapshot, _| &mut snapshot.node_maintenances),
            // The archives can hold more than all else that the operator keeps.
            Kind::ConfigMap => self.feed(all.labelled(&format!("{HISTORY}!={ARCHIVE}")), objects),
            Kind::Archive => self.feed(all.labelled(&format!("{HISTORY}={ARCHIVE}")).only_metadata(), objects),
            Kind::ClusterVersion => self.feed(all.named("version"), |snapshot, _| &mut snapshot.openshift.versions),
            Kind::Proxy => self.feed(all.named("cluster"), |snapshot, _| &mut snapshot.openshift.proxies),
            Kind::ImageStream => {
                let toolkit = all.everywhere().with_fields("metadata.name=driver-toolkit,metadata.namespace=openshift");
                self.feed(toolkit, |snapshot, _| &mut snapshot.openshift.toolkits);
            }
            Kind::Node => self.feed(all.resuming(), |snapshot, _| &mut snapshot.nodes),
            Kind::NodeModulesConfig => self.feed(all, |snapshot, _| &mut snapshot.node_modules),
            Kind::ResourceClaim => self.feed(all.everywhere(), |snapshot, _| &mut snapshot.claims),
            Kind::ResourceSlice => self.feed(all, |snapshot, _| &mut snapshot.slices),
            Kind::PodDisruptionBudget => self.feed(all.everywhere(), |snapshot, _| &mut snapshot.budgets),
            Kind::Pod => {
                // The operands have no label in common.
                let operands = all.labelled("app.kubernetes.io/name!=node-feature-discovery").resuming();
                self.feed(operands, |snapshot, _| &mut snapshot.pods);
            }
            Kind::Event => {
                let failures = all.with_fields("reason=FailedCreate,involvedObject.kind=DaemonSet");
                self.feed(failures, |snapshot, _| &mut snapshot.create_failures);
            }
            Kind::Namespace => self.feed(all.named(&self.client.namespace), objects),
            Kind::Secret => self.feed(all.only_metadata(), objects),
            _ => self.feed(all, objects),
        }
    }

    fn feed<V: View>(&mut self, source: Source, table: fn(&mut Snapshot, Kind) -> &mut Table<V>) {
        let kind = source.kind;
        let is_optional = !feeds::always().any(|always| always == kind);
        self.run::<V>(Feed::Objects(kind), source, move |store, update| {
            let snapshot = &mut store.snapshot;
            match update {
                Update::Refused { fault: WatchFault::Absent, .. } if is_optional => snapshot.forget(kind),
                Update::Refused { answer, fault } => {
                    snapshot.objects.remove(&kind);
                    snapshot.unseen.insert(kind, (fault, answer));
                }
                Update::Changed(row) if row.view.is_awaited(snapshot) => {
                    return Urgency::major_if(table(snapshot, kind).observe(row));
                }
                update @ (Update::Changed(_) | Update::Deleted(_)) => {
                    return match absorb(table(snapshot, kind), update) {
                        Urgency::Minor if matches!(kind, Kind::Pod | Kind::Node) => store.count_pod_change(),
                        urgency => urgency,
                    };
                }
                update => {
                    snapshot.unseen.remove(&kind);
                    absorb(table(snapshot, kind), update);
                }
            }
            Urgency::Major
        });
    }

    fn watch_definition(&mut self, kind: Kind) {
        let (name, mut table) = (kind.definition(), Table::<Object>::default());
        let source = Source::all(Kind::CustomResourceDefinition).named(&name);
        self.run(Feed::Definition(kind), source, move |store, update| {
            // A CRD that we may not read is assumed to exist, and the kind's own watch shows whether it does.
            let is_hidden = matches!(update, Update::Refused { .. });
            absorb(&mut table, update);
            let is_defined = is_hidden || table.get(&name).is_some_and(|crd| crd.established);
            Urgency::major_if(if is_defined { store.defined.insert(kind) } else { store.defined.remove(&kind) })
        });
    }

    /// `take` gets each update but an interruption.
    fn run<V: View>(
        &mut self,
        feed: Feed,
        source: Source,
        mut take: impl FnMut(&mut Store, Update<V>) -> Urgency + Send + 'static,
    ) {
        let shared = Arc::clone(&self.shared);
        shared.lock().unsynced.insert(feed, Instant::now());
        let deliver = move |update| {
            shared.update(|store| match update {
                Update::Interrupted { needs_list } => Urgency::major_if(store.interrupt(feed, needs_list)),
                // Changes also come while a watch catches up, so they do not show that it is up to date.
                Update::Changed(_) | Update::Deleted(_) => take(store, update),
                update => Urgency::major_if(store.resume(feed)).max(take(store, update)),
            });
        };
        self.watches.insert(feed, Running::spawn(follow(self.client.clone(), source, deliver)));
    }

    /// Starts and ends the watches of the kinds that only some clusters serve or need.
    pub fn follow_optional_kinds(&mut self) {
        let mut store = self.shared.lock();
        let wanted = feeds::optional(&store.snapshot, &store.defined);
        self.watches.retain(|feed, _| match feed {
            Feed::Objects(kind) if !wanted.contains(kind) && !feeds::always().any(|always| always == *kind) => {
                store.resume(*feed);
                store.snapshot.forget(*kind);
                false
            }
            _ => true,
        });
        drop(store);
        for kind in wanted {
            if !self.watches.contains_key(&Feed::Objects(kind)) {
                self.watch(kind);
            }
        }
    }

    /// Watches the jobs of all nodes from now on. No plan waits for their list, which is long.
    pub fn follow_jobs(&mut self) {
        self.jobs.get_or_insert_with(|| {
            let shared = Arc::clone(&self.shared);
            let deliver = move |update| {
                shared.update(|store| match update {
                    Update::Interrupted { .. } | Update::Refused { .. } => {
                        Urgency::major_if(store.snapshot.jobs.take().is_some())
                    }
                    update => store.absorb_job(update),
                });
            };
            // The operands' pods are left out, or each of their many changes would be read twice.
            let running = Source::all(Kind::Pod)
                .everywhere()
                .labelled(&format!("{}!=gpu-operator", keys::MANAGED_BY))
                .with_fields("status.phase!=Succeeded,status.phase!=Failed");
            Running::spawn(follow(self.client.clone(), running, deliver))
        });
    }

    /// Watches all pods of these nodes or namespaces, and of no others.
    pub fn follow_workloads(&mut self, scope: Scope, names: &BTreeSet<String>) {
        let running = self.scoped.entry(scope).or_default();
        running.retain(|name, _| names.contains(name));
        scope.tables(&mut self.shared.lock().snapshot).retain(|name, _| names.contains(name));
        for name in names {
            running.entry(name.clone()).or_insert_with(|| {
                let (key, shared) = (name.clone(), Arc::clone(&self.shared));
                let deliver = move |update| {
                    shared.update(|store| {
                        let tables = scope.tables(&mut store.snapshot);
                        match update {
                            Update::Interrupted { .. } => Urgency::major_if(tables.remove(&key).is_some()),
                            update => absorb(tables.entry(key.clone()).or_default(), update),
                        }
                    });
                };
                Running::spawn(self.workloads.clone().follow(scope, name, deliver))
            });
        }
    }
}

//! Changes to a snapshot that have not happened in a cluster, for previews and for commands that have no cluster.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Maintenance, Node, Object, Resource, Row, Snapshot, Table, View};
use crate::api::Registry;
use crate::json::{Lean, Shallow};
use crate::model::{Key, Kind, keys};

/// The creation time of an imagined resource. It is later than any real one, so that the oldest policy stays in charge.
const CREATED: &str = "9999-01-01T00:00:00Z";

fn put_resource<S: PartialEq>(table: &mut Table<Resource<S>>, mut body: Value)
where
    Resource<S>: View<Wire = Shallow>,
{
    let row = Resource::<S>::row(Shallow(body.clone()));
    let (uid, created) = table.get(&row.key).map_or((row.key.as_str(), CREATED), |live| (&live.uid, &live.created));
    let from_chart =
        [keys::IGNORED_VALUES, keys::DEFAULT_VERSIONS].map(|key| (key, body["metadata"]["annotations"][key].take()));
    body["metadata"] =
        json!({"name": row.view.name, "namespace": row.view.namespace, "uid": uid, "creationTimestamp": created});
    body["metadata"]["annotations"] = table.get(&row.key).map(|live| live.rollouts.annotations.clone()).into();
    for (key, value) in from_chart {
        body["metadata"]["annotations"][key] = value;
    }
    if let Some(record) = table.get(&row.key).map(|live| &live.dormant_fields).filter(|record| !record.is_empty()) {
        body["metadata"]["annotations"][keys::DORMANT_FIELDS] = json!(json!(record).to_string());
    }
    table.put(Resource::row(Shallow(body)));
}

impl Snapshot {
    /// A snapshot of a cluster with nothing in it.
    pub fn empty() -> Self {
        let kinds = Kind::APPLIED.into_iter().chain(Kind::FOR_DRA).chain([
            Kind::Secret,
            Kind::ServiceMonitor,
            Kind::Module,
            Kind::SecurityContextConstraints,
            Kind::PrometheusRule,
        ]);
        Self { objects: kinds.map(|kind| (kind, Table::default())).collect(), ..Self::default() }
    }

    /// Creates or replaces an object, which keeps its UID.
    pub fn put(&mut self, kind: Kind, mut body: Value) {
        match kind {
            Kind::ClusterPolicy => put_resource(&mut self.policies, body),
            Kind::NvidiaDriver => put_resource(&mut self.drivers, body),
            Kind::GpuCluster => put_resource(&mut self.gpu_clusters, body),
            Kind::ClusterVersion => self.openshift.versions.put(View::row(Shallow(body))),
            Kind::Proxy => self.openshift.proxies.put(View::row(Shallow(body))),
            Kind::ImageStream => self.openshift.toolkits.put(View::row(Shallow(body))),
            Kind::DeviceConfig => put_resource(&mut self.device_configs, body),
            Kind::Maintenance => {
                let mut row = Maintenance::row(Shallow(body));
                row.view.uid = row.key.to_string();
                if let Some(live) = self.maintenances.get(&row.key) {
                    let generation = live.generation + i64::from(live.spec != row.view.spec);
                    row.view = Maintenance { generation, spec: row.view.spec, ..live.clone() };
                }
                self.maintenances.put(row);
            }
            Kind::Node => serde_json::from_value(body).into_iter().for_each(|wire| self.nodes.put(Node::row(wire))),
            _ => {
                let table = self.objects.entry(kind).or_default();
                let live = table.get(body["metadata"]["name"].as_str().unwrap_or_default());
                body["metadata"]["uid"] = json!(live.map(|live| &live.uid));
                if kind == Kind::Namespace {
                    // `Object::row` recognises a Namespace by its phase.
                    body["status"] = json!({"phase": "Active"});
                }
                table.put(Object::row(Lean(body)));
            }
        }
    }

    /// Gives a node the labels, annotations and spec of a manifest. A manifest that was not read from a cluster only
    /// adds to what the node has.
    pub fn lay_over_node(&mut self, manifest: &Value) -> Result<(), serde_json::Error> {
        let Row { key, view: written, .. } = Node::row(Deserialize::deserialize(manifest)?);
        if self.nodes.get(&key).is_none() {
            self.put(Kind::Node, manifest.clone());
            return Ok(());
        }
        let is_whole = manifest["metadata"]["uid"].is_string();
        self.nodes.edit(&key, |node| {
            for (map, new) in [(&mut node.labels, written.labels), (&mut node.annotations, written.annotations)] {
                let additions = new.iter().map(|(key, value)| (key.into(), Some(value.into()))).collect();
                *map = if is_whole { new } else { map.edited(&additions) };
            }
            node.has_nvidia_gpu = written.has_nvidia_gpu || (node.has_nvidia_gpu && !is_whole);
            if is_whole || manifest["spec"].get("taints").is_some() {
                node.taints = written.taints;
            }
            if is_whole || manifest["spec"].get("unschedulable").is_some() {
                node.unschedulable = written.unschedulable;
            }
        });
        Ok(())
    }

    /// Clears every resource's `registry`, so that images are named at their sources. Returns the cleared settings.
    pub fn forget_mirrors(&mut self) -> Vec<Registry> {
        let mut mirrors = Vec::new();
        for key in self.resources().map(|(key, ..)| key).collect::<Vec<_>>() {
            let mut forget = |registry: &mut Registry| mirrors.push(std::mem::take(registry));
            match key.kind {
                Kind::ClusterPolicy => self.policies.edit(&key.name, |policy| {
                    for spec in policy.spec.iter_mut() {
                        for policy in spec.node_pools.iter_mut().filter_map(|pool| pool.policy.as_mut()) {
                            Arc::make_mut(policy).registry = Registry::default();
                        }
                        forget(&mut spec.registry);
                    }
                }),
                Kind::GpuCluster => self
                    .gpu_clusters
                    .edit(&key.name, |cluster| cluster.spec.iter_mut().for_each(|spec| forget(&mut spec.0.registry))),
                Kind::DeviceConfig => self
                    .device_configs
                    .edit(&key.name, |config| config.spec.iter_mut().for_each(|spec| forget(&mut spec.registry))),
                _ => {}
            }
        }
        mirrors
    }

    /// Does for a resource what recording its dormant fields would.
    pub fn set_dormant_aside(&mut self, Key { kind, name }: &Key) {
        match kind {
            Kind::ClusterPolicy => self.policies.edit(name, Resource::set_dormant_aside),
            Kind::NvidiaDriver => self.drivers.edit(name, Resource::set_dormant_aside),
            _ => self.gpu_clusters.edit(name, Resource::set_dormant_aside),
        }
    }

    pub fn remove(&mut self, key: &Key) {
        match key.kind {
            Kind::ClusterPolicy => self.policies.retain(|policy| policy.name != key.name),
            Kind::NvidiaDriver => self.drivers.retain(|driver| driver.name != key.name),
            Kind::GpuCluster => self.gpu_clusters.retain(|cluster| cluster.name != key.name),
            Kind::DeviceConfig => self.device_configs.retain(|config| config.key(key.kind) != *key),
            kind => self.objects.entry(kind).or_default().retain(|object| object.name != key.name),
        }
    }
}

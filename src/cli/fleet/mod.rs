//! `gpu-operator nodes` and `pods`: the fleet at a glance.

mod census;
pub mod map;

use std::collections::{BTreeMap, BTreeSet};

use clap::Args;
use serde::Serialize;
use serde_json::json;

use self::census::Census;
use super::live::{note_other_namespace, now};
use super::output::{Output, plain, table};
use super::{Exit, Failure, Target};
use crate::model::selector::Selector;
use crate::plan::inventory::{self, Equipment};
use crate::plan::{Health, health_of, is_being_changed, is_held, is_in_queue};
use crate::snapshot::{Holder, Node, Vendor};
use crate::suggest::did_you_mean;

#[derive(Debug, Args)]
pub struct Fleet {
    /// Only these nodes
    #[arg(value_name = "NODE")]
    nodes: Vec<String>,
    /// Only nodes with these labels, as for kubectl
    #[arg(short = 'l', long, default_value = "", hide_default_value = true, value_parser = selector)]
    selector: String,
    /// Only the nodes of this node pool, or those of this driver pool that are in no node pool
    #[arg(long)]
    pool: Option<String>,
    #[command(flatten)]
    output: Output,
}

fn selector(text: &str) -> Result<String, String> {
    Selector::parse(text).map(|_| text.into())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct NodeRow {
    name: String,
    vendor: &'static str,
    model: String,
    used: u64,
    offered: u64,
    expected: u64,
    driver: String,
    sharing: Vec<String>,
    /// See `Equipment::pool`.
    pool: String,
    node_pool: String,
    driver_pool: String,
    health: &'static str,
    pending: Vec<String>,
    #[serde(skip)]
    is_in_queue: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodRow {
    namespace: String,
    name: String,
    node: String,
    model: String,
    /// The counts by extended resource. GPUs that come through claims are in `devices`.
    requests: BTreeMap<String, u32>,
    devices: BTreeSet<String>,
    owner: String,
    is_protected: bool,
    age_seconds: i64,
}

fn cell(text: &str) -> String {
    if text.is_empty() { "-".into() } else { plain(text) }
}

fn age(seconds: i64) -> String {
    let units = [(86_400, 'd'), (3600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, 's'));
    format!("{}{unit}", seconds.max(0) / length)
}

/// How many GPUs are in use on each node. Pods that share a claim use its devices once.
fn in_use(holders: &[(Holder, BTreeSet<String>)]) -> BTreeMap<&str, u64> {
    let mut found = BTreeMap::<_, (u64, BTreeSet<_>)>::new();
    for (holder, devices) in holders {
        let (requested, claimed) = found.entry(&*holder.pod.node).or_default();
        if !holder.is_served_by_dra || devices.is_empty() {
            *requested += holder.requests.values().copied().map(u64::from).sum::<u64>();
        }
        claimed.extend(devices);
    }
    found.into_iter().map(|(node, (requested, claimed))| (node, requested + claimed.len() as u64)).collect()
}

fn node_row(census: &Census, node: &Node, used: u64) -> Option<NodeRow> {
    let equipment @ Equipment { vendor, model, node_pool, driver_pool, driver } =
        Equipment::of(node, census.driver_tags.get(&node.name).map(AsRef::as_ref))?;
    let (published, of_dra) = (census.slices.published(&node.name, vendor), census.models.get(&node.name));
    let (gpus, devices) = (published.gpus(&[]), published.devices());
    let (offered, expected) = if gpus.known == 0 {
        (inventory::offered(node), inventory::expected(node))
    } else {
        // Nobody knows into how many devices a lost GPU was divided.
        (devices.usable, devices.known.saturating_add(inventory::physical(node, vendor).saturating_sub(gpus.known)))
    };
    let or_from_dra = |known: &str, published: Option<&String>| {
        published.filter(|_| known.is_empty()).map_or(known, String::as_str).to_owned()
    };
    Some(NodeRow {
        name: node.name.clone(),
        vendor: vendor.name(),
        model: or_from_dra(model, of_dra.map(|model| &model.name)),
        used,
        offered: offered.into(),
        expected: expected.into(),
        driver: or_from_dra(driver, of_dra.map(|model| &model.driver)),
        sharing: inventory::sharing(node),
        pool: equipment.pool().into(),
        node_pool: node_pool.into(),
        driver_pool: driver_pool.into(),
        health: match health_of(node) {
            _ if is_held(node) => "Held",
            _ if !node.ready => "NotReady",
            // A person's request for a repair is no fault, and shows as pending work.
            Some("Repairing") if offered >= expected && Health::of(node).evidence().is_none() => "Healthy",
            Some(state) => state,
            None if offered == 0 && inventory::is_left_out(node) => "LeftOut",
            None if offered == 0 && vendor == Vendor::Amd && census.without_plugin.contains(driver_pool) => "LeftOut",
            None if offered < expected && is_being_changed(node) => "Changing",
            None if offered == 0 || offered < expected => "MissingGPUs",
            None => "Healthy",
        },
        pending: inventory::work(node, &census.waiting_amd_nodes),
        is_in_queue: is_in_queue(node),
    })
}

impl Fleet {
    async fn read(&self, target: &Target) -> Result<(Census, Vec<NodeRow>), Failure> {
        let census = Census::take(target, &self.selector).await?;
        let used = in_use(&census.holders);
        let row = |node: &Node| node_row(&census, node, used.get(node.name.as_str()).copied().unwrap_or_default());
        let mut rows: Vec<_> = census.nodes.iter().filter_map(row).collect();
        let check =
            |what: &str, name: &String, known: fn(&NodeRow) -> &String| match rows.iter().any(|row| known(row) == name)
            {
                true => Ok(()),
                false => Err(Failure::Refused(format!(
                    "{what} {name}{}",
                    did_you_mean(name, rows.iter().map(|row| known(row).as_str()))
                ))),
            };
        self.nodes.iter().try_for_each(|name| check("there is no such GPU node as", name, |row| &row.name))?;
        self.pool.iter().try_for_each(|name| check("no such node is in the pool", name, |row| &row.pool))?;
        rows.retain(|row| {
            (self.nodes.is_empty() || self.nodes.contains(&row.name))
                && self.pool.as_ref().is_none_or(|pool| *pool == row.pool)
        });
        Ok((census, rows))
    }

    pub async fn nodes(&self, target: &Target) -> Result<Exit, Failure> {
        let (census, rows) = self.read(target).await?;
        census.operators_namespace.iter().for_each(|namespace| note_other_namespace(target, namespace));
        let sum = |count: fn(&NodeRow) -> u64| rows.iter().map(count).sum::<u64>();
        let (used, offered, expected) = (sum(|row| row.used), sum(|row| row.offered), sum(|row| row.expected));
        let (unhealthy, pending) = (
            sum(|row| (!["Healthy", "Changing", "Held", "LeftOut"].contains(&row.health)).into()),
            sum(|row| (!row.pending.is_empty()).into()),
        );
        let totals = json!({"nodes": rows.len(), "used": used, "offered": offered, "expected": expected, "unhealthy": unhealthy, "pending": pending});
        self.output.print(&json!({"nodes": rows, "totals": totals}), || {
            let cells = rows.iter().map(|row| {
                let [used, offered, expected] = [row.used, row.offered, row.expected].map(|count| count.to_string());
                let (sharing, pending) = (row.sharing.join(", "), row.pending.join(", "));
                [&*row.name, &row.model, &used, &offered, &expected, &row.driver, &row.driver_pool, &sharing, &row.node_pool, row.health, &pending].map(cell).into()
            });
            let header = ["NODE", "MODEL", "USED", "OFFERED", "EXPECTED", "DRIVER", "DRIVER-POOL", "SHARING", "NODE-POOL", "HEALTH", "PENDING"];
            let nodes = rows.len();
            format!("{}\nNodes: {nodes}, unhealthy: {unhealthy}, with pending work: {pending}. GPUs used: {used}, offered: {offered}, expected: {expected}.", table(&header, cells))
        })?;
        Ok(Exit::Success)
    }

    pub async fn pods(&self, target: &Target) -> Result<Exit, Failure> {
        let is_unfiltered = self.selector.is_empty() && self.pool.is_none();
        let (holders, models): (_, BTreeMap<_, _>) = match self.read(target).await {
            Ok((mut census, nodes)) => {
                // The operator's own namespace has no jobs, so naming it only says where the operator is.
                if let Some(namespace) = &target.namespace
                    && target.namespace != census.operators_namespace
                {
                    census.holders.retain(|(holder, _)| holder.pod.namespace == *namespace);
                }
                (census.holders, nodes.into_iter().map(|row| (row.name, row.model)).collect())
            }
            Err(failure) if failure.is_forbidden() && target.namespace.is_some() && is_unfiltered => {
                let holders = Census::of_namespace(target).await?;
                let nodes = holders.iter().map(|(holder, _)| holder.pod.node.to_string());
                let nodes = nodes.filter(|node| self.nodes.is_empty() || self.nodes.contains(node));
                let models = nodes.map(|node| (node, String::new())).collect();
                (holders, models)
            }
            Err(failure) => return Err(failure),
        };
        let (on_nodes, now) = (in_use(&holders), now());
        let used: u64 = models.keys().filter_map(|node| on_nodes.get(node.as_str())).sum();
        let rows = holders.into_iter().filter_map(|(holder, devices)| {
            Some(PodRow {
                model: models.get(&*holder.pod.node)?.clone(),
                namespace: holder.pod.namespace,
                name: holder.pod.name,
                node: holder.pod.node.into(),
                requests: holder.requests,
                devices,
                owner: holder.owner,
                is_protected: holder.pod.usage.protection.holds_at(super::live::now()),
                age_seconds: now - holder.pod.created,
            })
        });
        let rows: Vec<_> = rows.collect();
        self.output.print(&json!({"pods": rows, "totals": {"pods": rows.len(), "used": used}}), || {
            let cells = rows.iter().map(|row| {
                let requested = row.requests.iter().map(|(resource, count)| format!("{count} {resource}"));
                let gpus = requested.chain(row.devices.iter().cloned()).collect::<Vec<_>>().join(", ");
                let gpus = if gpus.is_empty() { "mounted directly" } else { &gpus };
                let protected = if row.is_protected { "yes" } else { "" };
                [&*row.namespace, &row.name, &row.node, gpus, &row.model, &row.owner, protected, &age(row.age_seconds)]
                    .map(cell)
                    .into()
            });
            let header = ["NAMESPACE", "POD", "NODE", "GPUS", "MODEL", "OWNER", "PROTECTED", "AGE"];
            format!("{}\nPods: {}. GPUs used: {used}.", table(&header, cells), rows.len())
        })?;
        Ok(Exit::Success)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;
    use crate::snapshot::Row;

    #[test]
    fn a_request_that_dra_serves_counts_once() {
        let mut pod = lab::workload("train", "gpu-0", 2);
        pod["status"] = json!({"extendedResourceClaimStatus": {}});
        let holders = [(Row::<Holder>::deserialize(pod).unwrap().view, ["gpu-0".into(), "gpu-1".into()].into())];
        assert_eq!(in_use(&holders)["gpu-0"], 2);
    }
}

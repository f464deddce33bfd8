//! Reads which nodes have GPUs and which pods hold them, with a few lists from the API server's cache.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use crate::cli::live::locate;
use crate::cli::{Failure, Target};
use crate::cluster::{Client, Error};
use crate::json::{Shallow, items, text};
use crate::model::Kind;
use crate::plan::inventory::amd_waiting;
use crate::snapshot::{GpuUsers, Holder, Node, OperandPod, Protection, Row, Slice, Table, View, devices_of};

const DRA_DRIVERS: [&str; 2] = ["gpu.nvidia.com", "gpu.amd.com"];
const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";

/// What a DRA driver says of a node's GPUs.
pub struct Model {
    pub name: String,
    pub driver: String,
}

pub struct Census {
    /// None if no operator is installed.
    pub operators_namespace: Option<String>,
    pub nodes: Vec<Node>,
    /// The pods that hold GPUs, each with the devices of its claims.
    pub holders: Vec<(Holder, BTreeSet<String>)>,
    /// The image tag of each node's ready driver pod.
    pub driver_tags: BTreeMap<String, Box<str>>,
    pub models: BTreeMap<String, Model>,
    pub slices: Table<Slice>,
    /// The DeviceConfigs that ask for neither a device plugin nor a DRA driver.
    pub without_plugin: BTreeSet<String>,
    /// The nodes whose DeviceConfig says that they wait for their turn, which the node itself need not show.
    pub waiting_amd_nodes: BTreeSet<String>,
}

async fn views<V: View>(client: &Client, kind: Kind, labels: &str, fields: &str) -> Result<Vec<V>, Error> {
    Ok(client.list_cached(kind, labels, fields).await?.into_iter().map(|wire| V::row(wire).view).collect())
}

async fn of_optional_kind(client: &Client, kind: Kind) -> Result<Vec<Value>, Error> {
    match client.list_cached(kind, "", "").await {
        Err(error) if error.code() == Some(404) => Ok(Vec::new()),
        listed => Ok(listed?.into_iter().map(|Shallow(object)| object).collect()),
    }
}

/// There are none for a user who may not list them.
async fn device_configs(client: &Client) -> Result<Vec<Value>, Error> {
    match of_optional_kind(client, Kind::DeviceConfig).await {
        Err(error) if error.code() == Some(403) => Ok(Vec::new()),
        listed => listed,
    }
}

fn without_plugin(configs: &[Value]) -> BTreeSet<String> {
    let has_none = |config: &&Value| {
        config["spec"]["devicePlugin"]["enableDevicePlugin"] == false && config["spec"]["draDriver"]["enable"] != true
    };
    configs.iter().filter(has_none).map(|config| text(&config["metadata"]["name"]).into()).collect()
}

fn waiting_nodes(configs: &[Value]) -> BTreeSet<String> {
    let listed = configs.iter().filter_map(|config| config["status"]["nodeModuleStatus"].as_object()).flatten();
    listed.filter(|(_, module)| module["status"] == amd_waiting()).map(|(node, _)| node.clone()).collect()
}

fn models_by_node(slices: &[Value]) -> BTreeMap<String, Model> {
    let specs = slices.iter().map(|slice| &slice["spec"]).filter(|spec| DRA_DRIVERS.contains(&text(&spec["driver"])));
    let of_spec = |spec: &Value| {
        let mut attributes = devices_of(spec).map(|(_, device)| &device["attributes"]);
        let attributes = attributes.find(|attributes| !attributes["productName"].is_null())?;
        let (name, driver) =
            (text(&attributes["productName"]["string"]), text(&attributes["driverVersion"]["version"]));
        Some((text(&spec["nodeName"]).to_owned(), Model { name: name.replace(' ', "-"), driver: driver.into() }))
    };
    specs.filter_map(of_spec).collect()
}

/// The claimed GPUs by the UID of each pod that holds them. Admin access, as a monitor has, does not count.
fn devices_by_holder(claims: &[Value]) -> BTreeMap<&str, BTreeSet<String>> {
    let mut found = BTreeMap::<_, BTreeSet<_>>::new();
    for status in claims.iter().map(|claim| &claim["status"]) {
        let is_held = |result: &&Value| DRA_DRIVERS.contains(&text(&result["driver"])) && result["adminAccess"] != true;
        let devices = items(&status["allocation"]["devices"]["results"])
            .filter(is_held)
            .map(|result| text(&result["device"]).to_owned());
        let devices: Vec<_> = devices.collect();
        items(&status["reservedFor"])
            .for_each(|holder| found.entry(text(&holder["uid"])).or_default().extend(devices.clone()));
    }
    found
}

/// The pods that hold GPUs, each with the devices of its claims, in the order of their names.
fn with_gpus(pods: impl IntoIterator<Item = Holder>, claims: &[Value]) -> Vec<(Holder, BTreeSet<String>)> {
    let mut claimed = devices_by_holder(claims);
    let (pods, mut protections) = (Vec::from_iter(pods), BTreeMap::new());
    let gang_of = |holder: &Holder| Some((holder.pod.namespace.clone(), holder.pod.gang.as_ref()?.id.clone()));
    for holder in pods.iter().filter(|holder| holder.pod.usage.protection != Protection::None) {
        let longest = protections.entry(gang_of(holder)).or_insert(Protection::None);
        *longest = holder.pod.usage.protection.max(*longest);
    }
    protections.remove(&None);
    let holders = pods.into_iter().filter(|holder| !holder.pod.node.is_empty()).filter_map(|mut holder| {
        // One protected pod protects its whole job.
        holder.pod.usage.protection =
            protections.get(&gang_of(&holder)).copied().unwrap_or(holder.pod.usage.protection);
        let mut without_claims = holder.pod.usage.clone();
        without_claims.claimant = None;
        let devices = claimed.remove(holder.pod.uid.as_str()).unwrap_or_default();
        (GpuUsers::default().includes_for_any_vendor(&without_claims) || !devices.is_empty())
            .then_some((holder, devices))
    });
    let mut holders: Vec<_> = holders.collect();
    holders.sort_by_cached_key(|(holder, _)| holder.pod.path());
    holders
}

impl Census {
    /// What the rights of one namespace show: its pods that hold GPUs, and no node.
    pub async fn of_namespace(target: &Target) -> Result<Vec<(Holder, BTreeSet<String>)>, Failure> {
        let (client, mut pods, mut claims) = (target.connect().await?, Vec::new(), Vec::new());
        client.list_here(Kind::Pod, |pod| pods.extend(Row::<Holder>::deserialize(pod).map(|row| row.view))).await?;
        pods.retain(|holder| !holder.pod.finished);
        if pods.iter().any(|holder| holder.pod.usage.has_claims()) {
            client.list_here(Kind::ResourceClaim, |claim| claims.push(claim.clone())).await?;
        }
        Ok(with_gpus(pods, &claims))
    }

    /// `selector` is for the nodes' labels.
    pub async fn take(target: &Target, selector: &str) -> Result<Self, Failure> {
        let (client, deployment) = locate(target).await?;
        // Most pods are operands, so the pods of DaemonSets in the operator's namespace are not listed as holders.
        let [here, elsewhere] =
            ["=", "!="].map(|test| format!("metadata.namespace{test}{},{UNFINISHED}", client.namespace()));
        let (nodes, outside, inside, drivers, slices, claims, configs) = tokio::try_join!(
            views::<Node>(&client, Kind::Node, selector, ""),
            views::<Holder>(&client, Kind::Pod, "", &elsewhere),
            views::<Holder>(&client, Kind::Pod, "!pod-template-generation", &here),
            views::<OperandPod>(&client, Kind::Pod, "app.kubernetes.io/component=nvidia-driver", &here),
            of_optional_kind(&client, Kind::ResourceSlice),
            of_optional_kind(&client, Kind::ResourceClaim),
            device_configs(&client),
        )?;
        let driver_tags =
            drivers.into_iter().filter(|pod| pod.ready).filter_map(|pod| Some((pod.node.to_string(), pod.driver?.tag)));
        let mut census = Self {
            operators_namespace: deployment.map(|_| client.namespace().into()),
            nodes,
            holders: with_gpus(outside.into_iter().chain(inside), &claims),
            driver_tags: driver_tags.collect(),
            models: models_by_node(&slices),
            slices: Table::default(),
            without_plugin: without_plugin(&configs),
            waiting_amd_nodes: waiting_nodes(&configs),
        };
        slices.into_iter().for_each(|slice| census.slices.put(Slice::row(Shallow(slice))));
        census.nodes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(census)
    }
}

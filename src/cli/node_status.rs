//! `gpu-operator status NODE`: one node's chain, from discovery to allocatable GPUs.

use std::fmt;

use serde::Serialize;

use super::Failure;
use super::live::find_node;
use super::output::{Colour, paint, plain};
use super::status::next_step;
use super::verdicts::Verdicts;
use crate::api::Blocker;
use crate::model::{Kind, keys};
use crate::plan::{Reason, is_held};
use crate::snapshot::{Node, Snapshot, Vendor};

#[derive(Serialize)]
pub struct Chain {
    node: String,
    pub ready: bool,
    links: Vec<Link>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    name: String,
    ok: bool,
    detail: String,
    next_step: &'static str,
}

impl Link {
    fn ok(name: &str, detail: impl Into<String>) -> Self {
        Self { name: name.into(), ok: true, detail: detail.into(), next_step: "" }
    }

    fn broken(name: &str, detail: impl Into<String>, next_step: &'static str) -> Self {
        Self { ok: false, next_step, ..Self::ok(name, detail) }
    }

    fn blocked(blocker: &Blocker) -> Self {
        let name = if blocker.component.is_empty() { "node" } else { &blocker.component };
        let pod = if blocker.pod.is_empty() { String::new() } else { format!(" in pod {}", blocker.pod) };
        Self::broken(name, format!("{}{pod}: {}", blocker.reason, blocker.message), next_step(blocker))
    }
}

impl Chain {
    pub fn of(name: &str, snapshot: &Snapshot, verdicts: &Verdicts) -> Result<Self, Failure> {
        let node = find_node(snapshot, name)?;
        let mut links = vec![discovery(node)];
        if links[0].ok {
            links.extend(node.labels.get(keys::POOL).map(|pool| Link::ok("pool", pool)));
            links.extend(operands(node, snapshot, verdicts));
            links.extend(upgrade(node, verdicts));
            links.extend(mig(node));
            let published = [Vendor::Nvidia, Vendor::Amd].map(|vendor| snapshot.slices.published(name, vendor));
            let through_dra: u32 = published.iter().map(|published| published.devices().usable).sum();
            links.push(
                match node.gpus.iter().map(|(resource, count)| format!("{count} {resource}")).collect::<Vec<_>>() {
                    offered if offered.is_empty() && through_dra > 0 => {
                        Link::ok("allocatable", format!("{through_dra} devices through DRA"))
                    }
                    offered if offered.is_empty() => Link::broken(
                        "allocatable",
                        "no GPU",
                        "fix the links above, or read the log of the device plugin or the DRA driver",
                    ),
                    offered => Link::ok("allocatable", offered.join(", ") + cordon(node)),
                },
            );
        }
        Ok(Self { node: name.into(), ready: links.iter().all(|link| link.ok), links })
    }
}

fn cordon(node: &Node) -> &'static str {
    match node.unschedulable {
        true if is_held(node) => "; a maintenance holds the node, see `kubectl gpu maintain list`",
        true => "; the node is cordoned",
        false => "",
    }
}

fn discovery(node: &Node) -> Link {
    let label = |key| node.labels.get(key).unwrap_or_default();
    if [keys::amd::GPU, keys::amd::GUEST_GPU].iter().any(|key| node.labels.is_true(key)) {
        Link::ok("discovery", format!("an AMD GPU on {}, kernel {}", node.os_image, node.kernel))
    } else if node.labels.is_true(keys::GPU_PRESENT) || node.has_nvidia_gpu {
        let product = node.labels.get(keys::GPU_PRODUCT).unwrap_or("an NVIDIA GPU");
        let system =
            format!("{} {}, kernel {}", label(keys::NFD_OS), label(keys::NFD_OS_VERSION), label(keys::NFD_KERNEL));
        Link::ok("discovery", format!("{product} on {system}"))
    } else if node.labels.has_prefix(keys::NFD_PREFIX) {
        Link::broken("discovery", "NFD reports no GPU", "check `lspci`, and that NFD labels PCI devices by vendor")
    } else {
        Link::broken(
            "discovery",
            "NFD has not labelled the node",
            "check that NFD's worker runs there and tolerates its taints",
        )
    }
}

/// Each component that has a pod on the node or a reason not to, in the order in which they start.
fn operands(node: &Node, snapshot: &Snapshot, verdicts: &Verdicts) -> Vec<Link> {
    let mut blockers: Vec<_> =
        verdicts.iter().flat_map(|(_, status)| &status.blockers).filter(|blocker| blocker.node == node.name).collect();
    let policies = verdicts.iter().filter(|(key, _)| key.kind != Kind::NvidiaDriver);
    let mut links = Vec::new();
    let modules = verdicts.iter().filter_map(|(_, status)| status.amd.node_module_status.get(&node.name));
    links.extend(
        modules
            .filter(|module| !module.container_image.is_empty())
            .map(|module| Link::ok("module", &module.container_image)),
    );
    for counts in policies.flat_map(|(_, status)| &status.components) {
        let is_its = |daemon_set: &str| !daemon_set.is_empty() && *daemon_set == counts.daemon_set;
        let pod = snapshot.pods.values().find(|pod| pod.node == node.name && is_its(&pod.daemon_set));
        let own: Vec<_> = blockers.extract_if(.., |blocker| blocker.component == counts.name).collect();
        match (own.first(), pod) {
            (Some(blocker), _) => links.push(Link::blocked(blocker)),
            (None, Some(pod)) if pod.ready => links.push(Link::ok(&counts.name, format!("pod {}", pod.name))),
            (None, _) => {}
        }
    }
    links.extend(blockers.into_iter().map(Link::blocked));
    let switched_off = node.labels.iter().filter(|(key, value)| {
        key.starts_with(keys::deploy::PREFIX) && (*value == "false" || value.contains("paused-for"))
    });
    links.extend(switched_off.map(|(key, value)| Link::ok("kept off", format!("{key}={value}"))));
    links
}

fn mig(node: &Node) -> Option<Link> {
    let (profile, state) = (node.labels.get(keys::MIG_CONFIG)?, node.labels.get(keys::MIG_STATE));
    let detail = format!("{profile}, {}", state.unwrap_or("no change reported"));
    Some(match state {
        None | Some("success") => Link::ok("MIG", detail),
        Some(keys::MIG_FAILED) => Link::broken("MIG", detail, Reason::MigChangeFailed.next_step()),
        Some(_) => Link::broken("MIG", detail, Reason::MigChanging.next_step()),
    })
}

fn upgrade(node: &Node, verdicts: &Verdicts) -> Option<Link> {
    let mut upgrading = verdicts.iter().flat_map(|(_, status)| &status.upgrade).flat_map(|upgrade| &upgrade.nodes);
    let found = upgrading.find(|upgrading| upgrading.name == node.name)?;
    let waiting =
        if found.waiting_for.is_empty() { String::new() } else { format!(", waiting for {}", found.waiting_for) };
    Some(Link::broken("upgrade", format!("{}{waiting}", found.state), "wait, or remove what it waits for"))
}

impl fmt::Display for Chain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "Node {}: {}\n",
            self.node,
            if self.ready { paint(Colour::Green, "ready") } else { paint(Colour::Red, "notReady") }
        )?;
        let width = self.links.iter().map(|link| link.name.len()).max().unwrap_or_default();
        for Link { name, ok, detail, .. } in &self.links {
            writeln!(
                f,
                "{} {name:width$}  {}",
                if *ok { paint(Colour::Green, '✓') } else { paint(Colour::Red, '✗') },
                plain(detail)
            )?;
        }
        self.links.iter().find(|link| !link.ok).map_or(Ok(()), |link| writeln!(f, "\nNext: {}", link.next_step))
    }
}

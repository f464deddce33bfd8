//! `gpu-operator images`: every image that a configuration needs.

use std::collections::BTreeSet;

use clap::Args;
use serde_json::Value;

use super::live::Live;
use super::offline::{Fleet, Rendering, SOME_KERNEL, SOME_OPERATOR_IMAGE};
use super::output::Output;
use super::resources::Resources;
use super::{Exit, Failure, Target};
use crate::model::{Kind, keys};
use crate::snapshot::Snapshot;

#[derive(Debug, Args)]
pub struct Images {
    #[command(flatten)]
    fleet: Fleet,
    /// Take the operating systems and kernels from the cluster's nodes, and without -f its resources too
    #[arg(long, conflicts_with_all = ["os", "kernel", "runtime"])]
    from_cluster: bool,
    #[command(flatten)]
    output: Output,
}

fn images_in(workload: &Value) -> impl Iterator<Item = String> {
    let pod = &workload["spec"]["template"]["spec"];
    let containers = ["initContainers", "containers"].into_iter().filter_map(|list| pod[list].as_array()).flatten();
    containers.filter_map(|container| container["image"].as_str().map(String::from))
}

impl Images {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let resources = Resources::read(&self.fleet.files)?;
        let mut images: BTreeSet<_> = resources.items.iter().flat_map(|item| images_in(&item.body)).collect();
        let rendering = if self.from_cluster {
            on_cluster(target, &resources, &mut images).await?
        } else {
            self.fleet.render(&resources, target)?
        };
        let rendering = rendering.whole()?;
        let has_driver = rendering
            .objects()
            .any(|(key, body)| key.kind == Kind::Module || body["metadata"]["annotations"][keys::PLATFORM].is_string());
        images.extend(rendering.forecast.last.further_images.iter().cloned());
        images.extend(rendering.objects().flat_map(|(_, body)| images_in(body)));
        if has_driver && !self.from_cluster && self.fleet.os.is_empty() {
            let why = "each operating system has its own driver image; name yours with --os, or use --from-cluster";
            return Err(Failure::Refused(why.into()));
        }
        if images.iter().any(|image| image.contains(SOME_KERNEL)) {
            return Err(Failure::Refused(
                "each kernel has its own precompiled driver; name yours with --kernel".into(),
            ));
        }
        if !self.from_cluster && resources.deployment().is_none() {
            images.retain(|image| !image.ends_with(SOME_OPERATOR_IMAGE.trim_start_matches("localhost")));
            eprintln!("note: the operator's and NFD's images are left out; pipe `helm template` in to list them too");
        }
        self.output.print(&images, || images.iter().map(|image| format!("{image}\n")).collect())?;
        Ok(Exit::Success)
    }
}

/// Plans for the cluster's nodes as if nothing were installed. Adds the chart's own images, unless the files have them.
async fn on_cluster(
    target: &Target,
    resources: &Resources,
    images: &mut BTreeSet<String>,
) -> Result<Rendering, Failure> {
    let mut live = Live::connect(target, resources).await?;
    let found = live.snapshot().await?;
    if resources.deployment().is_none() {
        images.extend(live.deployment.iter().flat_map(images_in));
        let is_nfd = |body: &&Value| body["metadata"]["labels"]["app.kubernetes.io/name"] == "node-feature-discovery";
        images.extend(found.all(Kind::DaemonSet).map(|daemon_set| &daemon_set.body).filter(is_nfd).flat_map(images_in));
    }
    let mut snapshot = Snapshot {
        nodes: found.nodes,
        policies: found.policies,
        drivers: found.drivers,
        gpu_clusters: found.gpu_clusters,
        device_configs: found.device_configs,
        openshift: found.openshift,
        ..Snapshot::empty()
    };
    resources.lay_over(&mut snapshot, &live.settings.namespace);
    let rendering = Rendering::of(snapshot, &live.settings);
    if rendering.objects().all(|(key, _)| key.kind != Kind::DaemonSet) {
        return Err(Failure::Refused(
            "the cluster has no resource of the operator, or no node that NFD has found a GPU on; use -f and --os"
                .into(),
        ));
    }
    Ok(rendering)
}

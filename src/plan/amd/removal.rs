//! The finalizer, and the order in which a deleted DeviceConfig's parts go.

use super::membership::has_driver;
use super::{Config, driver};
use crate::api::amd::DeviceConfigSpec;
use crate::model::Kind;
use crate::model::keys::{self, amd};
use crate::plan::Pass;
use crate::plan::causes::retirement;
use crate::plan::guards::deletion;
use crate::plan::node::Draft;
use crate::plan::objects::{self, Kept};
use crate::plan::queue::Queue;
use crate::plan::status::{Place, Reason};
use crate::snapshot::{Object, Vendor};

/// Whatever holds the driver open goes before it.
const ORDER: [&str; 7] = [
    "config-manager",
    "test-runner",
    "metrics-exporter",
    "device-plugin",
    "dra-driver",
    "node-labeller",
    driver::COMPONENT,
];

fn nodes_with_drivers(config: &Config, drafts: &[Draft]) -> usize {
    drafts.iter().filter(|draft| config.owns(draft) && has_driver(&config.keys, draft)).count()
}

/// Whether a DeviceConfig of this name was deleted with `--cascade=orphan`, and no other has taken its place. Its nodes
/// then stay as they are, since KMM unloads the driver from a node that loses its version label.
pub fn has_left_orphans(pass: &Pass, name: &str) -> bool {
    let snapshot = pass.snapshot;
    let mut namesakes = snapshot
        .device_configs
        .values()
        .filter(|config| config.name == name && config.namespace == pass.settings.namespace);
    let is_its = |(kind, orphan): (Kind, &Object)| match kind {
        Kind::Module => orphan.name == name,
        _ => orphan.annotation(keys::COMPONENT).is_some_and(|component| orphan.name == format!("{name}-{component}")),
    };
    namesakes.all(|config| config.terminating && !deletion::would_take_operands(snapshot, config))
        && deletion::orphans(snapshot).any(is_its)
}

/// Lets a DeviceConfig go that leaves its objects behind.
pub fn abandon(pass: &mut Pass, config: &mut Config) {
    objects::set_finalizer(pass, Kind::DeviceConfig, config.resource, amd::FINALIZER, false, &mut config.report);
    config.report.block(Reason::Removing, Place::default(), || "it is deleted, and leaves its operands running".into());
}

pub fn hold(pass: &mut Pass, config: &mut Config, spec: &DeviceConfigSpec, drafts: &[Draft]) {
    // `helm uninstall` removes the operator in the same step, so there a finalizer would hang. Only a driver needs it.
    let is_needed = !config.resource.is_from_helm || spec.driver.enable || nodes_with_drivers(config, drafts) > 0;
    objects::set_finalizer(pass, Kind::DeviceConfig, config.resource, amd::FINALIZER, is_needed, &mut config.report);
}

pub fn plan<'a>(pass: &mut Pass<'a>, queue: &mut Queue<'a>, config: &mut Config, drafts: &mut [Draft<'a>]) {
    let (resource, snapshot) = (config.resource, pass.snapshot);
    // The guards report the job that this waits for.
    if resource.is_in_force() {
        return;
    }
    let has = |component: &str| {
        objects::owned_by(snapshot, &resource.uid)
            .any(|(_, object)| object.annotation(keys::COMPONENT) == Some(component))
    };
    let with_drivers = nodes_with_drivers(config, drafts);
    let awaited = if with_drivers > 0 {
        format!("the driver to leave {with_drivers} of the nodes")
    } else if let Some(next) = ORDER.into_iter().find(|component| has(component)) {
        let later = ORDER.into_iter().filter(|component| *component != next).map(String::from);
        pass.kept = Kept { components: later.collect(), ..Kept::default() };
        retirement::plan(pass, queue, Vendor::Amd, &resource.uid, drafts);
        objects::prune(pass, &resource.uid, &mut config.report);
        format!("the objects of {next} to go")
    } else if drafts.iter().any(|draft| draft.node.labels.get(amd::OWNER) == Some(&resource.name)) {
        "its nodes' labels to go".into()
    } else {
        objects::set_finalizer(pass, Kind::DeviceConfig, resource, amd::FINALIZER, false, &mut config.report);
        "its finalizers to go".into()
    };
    config.report.block(Reason::Removing, Place::default(), || format!("it is deleted, and waits for {awaited}"));
}

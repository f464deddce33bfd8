//! Splits a pool by platform, and keeps a DaemonSet for each part.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::platforms::Existing;
use super::pools::Pool;
use super::{digests, metadata, openshift};
use crate::model::{Kind, keys};
use crate::operands::nvidia::driver::{self, Driver, Platform, Request, Unbuildable};
use crate::operands::nvidia::openshift::OpenShift;
use crate::operands::nvidia::{Runtime, Stack};
use crate::operands::pull::Pull;
use crate::operands::{DaemonSet, Need, image};
use crate::plan::Purpose;
use crate::plan::node::Draft;
use crate::plan::nvidia::takeover::drivers::is_inherited;
use crate::plan::nvidia::{PolicyPass, edits};
use crate::plan::objects::readiness;
use crate::plan::objects::{self, adoption};
use crate::plan::rollout::{Course, Revision};
use crate::plan::status::{Place, Reason};
use crate::snapshot::{Object, Snapshot};

/// One pool's driver for one platform.
pub struct Variant<'a> {
    /// The value of its nodes' variant label.
    pub id: String,
    pub name: String,
    pub owner: Option<&'a str>,
    pub platform: Platform,
    pub deploy_label: &'static str,
    pub built: Result<Driver, Unbuildable>,
    /// Whether a pod created now would be the one that was built.
    pub is_live: bool,
    pub pull: Option<Rc<Pull>>,
}

impl Variant<'_> {
    pub fn revision(&self) -> Option<Revision> {
        Some(Revision { variant: self.id.clone(), digest: self.digest()?.into() })
    }

    /// Whether it stands beside the pool's own, with the proven driver.
    pub fn is_proven(&self) -> bool {
        self.id.ends_with(driver::PROVEN)
    }

    pub fn digest(&self) -> Option<&str> {
        Some(&self.built.as_ref().ok()?.digest)
    }

    pub fn daemon_set(&self) -> Option<&DaemonSet> {
        self.built.as_ref().ok()?.operand.daemon_set.as_ref()
    }
}

pub fn is_driver(daemon_set: &Object) -> bool {
    driver::is_driver(|key| daemon_set.daemon_set().pod_labels.get(key).map(String::as_str))
}

pub fn variant_of(daemon_set: &Object) -> Option<&str> {
    daemon_set.daemon_set().node_selector.get(keys::DRIVER_VARIANT).map(String::as_str)
}

/// The digest of a DaemonSet's driver. Before v26.3 a driver has none, and its image's tag stands in. A vGPU manager
/// that NVIDIA's operator made has neither the variable nor the annotation.
pub fn digest_of(daemon_set: &Object) -> &str {
    let view = daemon_set.daemon_set();
    view.env(driver::DIGEST_VARIABLE)
        .or(daemon_set.template_annotation(keys::DIGEST))
        .or_else(|| Some(image::tag(&view.container(driver::DRIVER_CONTAINER)?.image)))
        .unwrap_or_default()
}

/// Builds and applies a pool's variants. `platforms` counts its nodes. With `is_beside`, the variants are those that
/// hold the proven driver.
pub fn plan<'a>(
    pass: &mut PolicyPass,
    stack: &Stack,
    pool: &mut Pool<'a>,
    (platforms, is_beside): (BTreeMap<Platform, usize>, bool),
    existing: &Existing,
    drafts: &[Draft],
) -> Vec<Variant<'a>> {
    if !is_beside {
        note_binary_files(pass.snapshot, pool);
    }
    let policy = pool.context.map(|context| context.in_policy(stack.policy));
    let stack = &Stack { policy: policy.as_ref().unwrap_or(stack.policy), ..*stack };
    let mut platforms: Vec<_> = platforms.into_iter().collect();
    platforms.sort_by_key(|(_, nodes)| std::cmp::Reverse(*nodes));
    let mut variants = Vec::new();
    for (platform, _) in platforms {
        let mut id = existing.id(pool.config.variant(&platform), &pool.ownership.component, &platform);
        let mut names = pool.config.daemon_set_names(&platform);
        if is_beside {
            (id, names) =
                (driver::proven_name(&id), Vec::from_iter(names.last().map(|name| driver::proven_name(name))));
        }
        let name = existing.name(&id, &names, &variants);
        let runtime = runtime(pass.snapshot.object(Kind::DaemonSet, &name), stack, &platform, &id, drafts);
        let on_openshift = stack.openshift.map(|cluster| OpenShift {
            version: openshift::version(pass.snapshot, cluster, pool, (&platform, &name), drafts),
            ..cluster
        });
        let stack = &Stack { openshift: on_openshift, ..*stack };
        let mut built = build(pass.snapshot, stack, pool, &platform, (&id, &name), runtime);
        if let (Some(withheld), Ok(driver)) = (&pool.withheld, &built)
            && pass.snapshot.object(Kind::DaemonSet, &name).is_some_and(|live| digest_of(live) != driver.digest)
        {
            built = Err(withheld.refusal().into());
        }
        if let Ok(driver) = &mut built
            && pass.snapshot.object(Kind::DaemonSet, &name).is_some_and(is_inherited)
        {
            // An adopted template has no fingerprint, and nor have its pods.
            driver.template.clear();
        }
        if let Some(daemon_set) = built.as_mut().ok().and_then(|driver| driver.operand.daemon_set.as_mut()) {
            if let Some(cluster) = on_openshift {
                daemon_set.annotate(keys::OPENSHIFT_VERSION, cluster.version);
            }
            edits::note_pending(pass, pool, daemon_set, drafts);
            metadata::note_dropped(pass, daemon_set, drafts);
        }
        openshift::note_toolkit(pass, pool, &platform, &name);
        let place = Place::component(&pool.ownership.component);
        match &built {
            // An unsupported platform is reported for each node.
            Ok(_) | Err(Unbuildable::Unsupported(_)) => {}
            Err(Unbuildable::Invalid(invalid)) => {
                pool.report.block(Reason::InvalidSetting, place, || invalid.to_string())
            }
            Err(Unbuildable::Missing(key)) => {
                objects::report_missing(pass, Need { key: key.clone(), entries: Vec::new() }, place, &mut pool.report)
            }
        }
        let is_live = built.as_ref().is_ok_and(|driver| apply(pass, pool, driver, drafts));
        let daemon_set = built.as_ref().ok().and_then(|driver| driver.operand.daemon_set.as_ref());
        let pull = daemon_set.and_then(|daemon_set| daemon_set.pull(pool.ownership.owners.clone())).map(Rc::new);
        variants.push(Variant {
            pull,
            id,
            name,
            owner: pool.name,
            platform,
            deploy_label: pool.config.deploy_label(),
            built,
            is_live,
        });
    }
    variants
}

/// NVIDIA's operator mounts only a ConfigMap's `data`, and the mounts are part of the digest.
fn note_binary_files(snapshot: &Snapshot, pool: &mut Pool) {
    let options = &*pool.config.options;
    for name in [pool.config.repo_config, &options.cert_config.name, &options.kernel_module_config.name] {
        if let Some(entry) = snapshot.object(Kind::ConfigMap, name).and_then(|found| found.binary_entries.first()) {
            pool.report
                .notices
                .push(format!("the key {entry} of ConfigMap {name} has no effect: binaryData is not mounted"));
        }
    }
}

/// The runtime decides whether a driver mounts Red Hat's subscription, which is part of its digest. So a DaemonSet
/// stays as it is while that suits any of its nodes, or the main runtime, by which NVIDIA's operator goes.
fn runtime(live: Option<&Object>, stack: &Stack, platform: &Platform, id: &str, drafts: &[Draft]) -> Runtime {
    if !platform.is_rhel() {
        return stack.setup.runtime;
    }
    let is_served = |draft: &&Draft| {
        draft.label(keys::DRIVER_VARIANT) == Some(id) || draft.label(keys::NFD_OS) == Some(&platform.os)
    };
    let mut runtimes =
        drafts.iter().filter(is_served).filter_map(|draft| draft.node.runtime).chain([stack.setup.runtime]);
    let found = match live {
        Some(live) => {
            let has_mounts =
                live.daemon_set().volumes.iter().any(|volume| volume.starts_with(driver::SUBSCRIPTION_VOLUME));
            runtimes.find(|runtime| has_mounts != (*runtime == Runtime::Crio))
        }
        None => runtimes.next(),
    };
    found.unwrap_or(stack.setup.runtime)
}

fn build(
    snapshot: &Snapshot,
    stack: &Stack,
    pool: &Pool,
    platform: &Platform,
    (variant, name): (&str, &str),
    runtime: Runtime,
) -> Result<Driver, Unbuildable> {
    let live = snapshot.object(Kind::DaemonSet, name);
    let entries = |name: &str| snapshot.object(Kind::ConfigMap, name).map(|config_map| config_map.entries.clone());
    let (config, toolkit) = (&pool.config, openshift::toolkit(stack.openshift, platform, live));
    let shares_selector = live.map(|live| live.daemon_set().selector.get("app").is_none_or(|app| app != name));
    let shares_selector = shares_selector.or(variant.ends_with(driver::PROVEN).then_some(false));
    let (entries, manager_image, digest) = (&entries, None, None);
    let request =
        Request { config, platform, name, variant, shares_selector, entries, runtime, toolkit, manager_image, digest };
    digests::build(snapshot, stack, request)
}

/// Says whether the DaemonSet is up to date, and its controller knows.
fn apply(pass: &mut PolicyPass, pool: &mut Pool, driver: &Driver, drafts: &[Draft]) -> bool {
    objects::ensure_support(pass, &pool.ownership, &driver.operand, &mut pool.report);
    let Some(daemon_set) = &driver.operand.daemon_set else { return false };
    let live = pass.snapshot.object(Kind::DaemonSet, &daemon_set.key.name);
    // A pod that is deleted during a pause must not come back with a driver that no node has been given yet.
    let is_untried = pool.course == Course::Trial && live.is_some_and(|live| digest_of(live) != driver.digest);
    let is_paused = pool.history.as_ref().is_some_and(|history| history.is_paused(&pass.queue.limits, pool.rules));
    if is_untried && is_paused && pass.purpose != Purpose::Preview && !drafts.iter().any(Draft::is_being_disrupted) {
        pass.kept.objects.insert(daemon_set.key.clone());
        return false;
    }
    // An inherited DaemonSet is pinned before it gets our template.
    if live.is_some_and(|live| is_inherited(live) && adoption::judge(live, &daemon_set.manifest()).is_none()) {
        pass.kept.objects.insert(daemon_set.key.clone());
        return false;
    }
    let differs =
        |live: &&Object| !is_inherited(live) && live.template_annotation(keys::TEMPLATE) != Some(&driver.template);
    if let Some((draft, why)) =
        live.filter(differs).and_then(|live| readiness::would_lose_their_pods(live, daemon_set, drafts).next())
    {
        let message =
            || format!("{} is not updated, because that would remove the node's driver: {why}", daemon_set.key);
        pool.report.block(Reason::UpdateWithheld, Place::node(&pool.ownership.component, &draft.node.name), message);
        return false;
    }
    objects::ensure_daemon_set(pass, &pool.ownership, daemon_set, &mut pool.report)
        && live.is_some_and(|live| live.observed && !live.terminating)
}

//! Splits a pool by platform, and keeps a DaemonSet for each part.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::platforms::Existing;
use super::pools::Pool;
use super::{metadata, openshift};
use crate::api::ImageSpec;
use crate::model::{Kind, keys};
use crate::operands::nvidia::driver::{self, Driver, Platform, Request, Unbuildable};
use crate::operands::nvidia::openshift::OpenShift;
use crate::operands::nvidia::{Runtime, Stack};
use crate::operands::pull::Pull;
use crate::operands::{DaemonSet, Need, image};
use crate::plan::disruption::Revision;
use crate::plan::draft::Draft;
use crate::plan::nvidia::takeover::digests::Alias;
use crate::plan::nvidia::takeover::drivers::is_inherited;
use crate::plan::nvidia::{PolicyPass, edits};
use crate::plan::objects::readiness;
use crate::plan::objects::{self, adoption};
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

/// Builds a driver with the digest that its DaemonSet has now, unless a setting is the cause of another.
fn build(
    snapshot: &Snapshot,
    stack: &Stack,
    pool: &Pool,
    platform: &Platform,
    (variant, name): (&str, &str),
    runtime: Runtime,
) -> Result<Driver, Unbuildable> {
    let live = snapshot.object(Kind::DaemonSet, name);
    let live_digest = live.map(digest_of);
    let entries = |name: &str| snapshot.object(Kind::ConfigMap, name).map(|config_map| config_map.entries.clone());
    let (config, toolkit) = (&pool.config, openshift::toolkit(stack.openshift, platform, live));
    let shares_selector = live.map(|live| live.daemon_set().selector.get("app").is_none_or(|app| app != name));
    let shares_selector = shares_selector.or(variant.ends_with(driver::PROVEN).then_some(false));
    let with_manager = |manager_image| {
        let request = Request {
            config,
            platform,
            name,
            variant,
            shares_selector,
            entries: &entries,
            runtime,
            toolkit,
            manager_image,
            digest: None,
        };
        let fresh = driver::build(stack, &request)?;
        let has_files = config.config_maps().next().is_some() || config.is_vgpu_manager();
        // A key that is added to a ConfigMap is mounted, but is no more cause to drain a node than any other edit.
        let without_files = match has_files {
            true => driver::build(stack, &Request { entries: &|_| Some(Vec::new()), ..request })?.digest,
            false => fresh.digest.clone(),
        };
        let alias = (live.zip(fresh.operand.daemon_set.as_ref()))
            .and_then(|(live, wanted)| Alias::of(live, wanted, &fresh.digest, &without_files));
        let with_digest = |digest| driver::build(stack, &Request { digest, ..request });
        let can_be_adopted = |live: &Object| {
            let as_it_is = with_digest(live_digest).ok().and_then(|driver| driver.operand.daemon_set);
            as_it_is.is_some_and(|ours| adoption::judge(live, &ours.manifest()).is_some())
        };
        let is_unchanged = |live: &Object| {
            live.annotation(keys::DIGEST_WITHOUT_FILES) == Some(&without_files)
                || (config.is_vgpu_manager() && can_be_adopted(live))
        };
        let mut driver = match &alias {
            Some(alias) if alias.ours == without_files => with_digest(Some(alias.theirs))?,
            _ if has_files && live.is_some_and(is_unchanged) => with_digest(live_digest)?,
            _ => fresh,
        };
        if let Some(daemon_set) = &mut driver.operand.daemon_set {
            alias.iter().for_each(|alias| alias.record(daemon_set));
            if has_files {
                daemon_set.annotate(keys::DIGEST_WITHOUT_FILES, &without_files);
            }
        }
        Ok(driver)
    };

    // A new default for the manager's image is no cause to drain a node, so it waits for another change of the digest.
    let ImageSpec { repository, image, version, .. } = &pool.config.options.manager.image;
    let is_default = [repository, image, version].iter().all(|part| part.is_empty());
    let manager = live.and_then(|live| live.daemon_set().container(driver::MANAGER_CONTAINER));
    if let Some(image) = manager.map(|manager| manager.image.as_str()).filter(|_| is_default) {
        let as_it_is = with_manager(Some(image))?;
        if live_digest == Some(&as_it_is.digest) {
            return Ok(as_it_is);
        }
    }
    with_manager(None)
}

/// Says whether the DaemonSet is up to date, and its controller knows.
fn apply(pass: &mut PolicyPass, pool: &mut Pool, driver: &Driver, drafts: &[Draft]) -> bool {
    objects::ensure_support(pass, &pool.ownership, &driver.operand, &mut pool.report);
    let Some(daemon_set) = &driver.operand.daemon_set else { return false };
    let live = pass.snapshot.object(Kind::DaemonSet, &daemon_set.key.name);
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

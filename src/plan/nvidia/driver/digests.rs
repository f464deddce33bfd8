//! Keeps a driver's digest through changes that are no cause to drain a node, and through a change that is taken back.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::variants::digest_of;
use crate::api::ImageSpec;
use crate::model::{Kind, keys};
use crate::operands::nvidia::Stack;
use crate::operands::nvidia::driver::{self, Driver, Request, Unbuildable};
use crate::plan::nvidia::takeover::digests::Alias;
use crate::plan::objects::adoption;
use crate::snapshot::{Object, Snapshot};

/// A digest that pods have, with what it stands for.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Known {
    digest: String,
    /// What the digest would be if the driver's ConfigMaps had no keys. A key that is added is mounted, but is no more
    /// cause to drain a node than any other edit.
    without_files: String,
    /// A new default for this image waits for another change of the digest.
    manager: Option<String>,
}

/// The digest of the DaemonSet's template, and then its earlier ones.
fn known(live: &Object) -> Vec<Known> {
    let (digest, manager) = (digest_of(live), live.daemon_set().container(driver::MANAGER_CONTAINER));
    let present = Known {
        digest: digest.into(),
        without_files: live.annotation(keys::DIGEST_WITHOUT_FILES).unwrap_or(digest).into(),
        manager: manager.map(|manager| manager.image.clone()),
    };
    let former = live.annotation(keys::FORMER_DIGESTS).and_then(|text| serde_json::from_str::<Vec<_>>(text).ok());
    [present].into_iter().chain(former.unwrap_or_default()).collect()
}

/// Builds the driver with the `known` digest, if its settings are those that this stands for.
fn build_as(
    stack: &Stack,
    request: Request,
    live: Option<&Object>,
    known: Option<&Known>,
) -> Result<Driver, Unbuildable> {
    let (config, fresh) = (request.config, driver::build(stack, &request)?);
    let has_files = config.config_maps().next().is_some() || config.is_vgpu_manager();
    let without_files = match has_files {
        true => driver::build(stack, &Request { entries: &|_| Some(Vec::new()), ..request })?.digest,
        false => fresh.digest.clone(),
    };
    let alias = (live.zip(fresh.operand.daemon_set.as_ref()))
        .and_then(|(live, wanted)| Alias::of(live, wanted, &fresh.digest, &without_files));
    let with_digest = |digest: &str| driver::build(stack, &Request { digest: Some(digest), ..request });
    let can_be_adopted = |live: &Object| {
        let as_it_is = with_digest(digest_of(live)).ok().and_then(|driver| driver.operand.daemon_set);
        as_it_is.is_some_and(|ours| adoption::judge(live, &ours.manifest()).is_some())
    };
    let mut driver = match (&alias, known, live) {
        (Some(alias), ..) if alias.ours == without_files => with_digest(alias.theirs)?,
        (_, Some(known), _) if has_files && known.without_files == without_files => with_digest(&known.digest)?,
        (.., Some(live)) if config.is_vgpu_manager() && can_be_adopted(live) => with_digest(digest_of(live))?,
        _ => fresh,
    };
    if let Some(daemon_set) = &mut driver.operand.daemon_set {
        alias.iter().for_each(|alias| alias.record(daemon_set));
        if has_files {
            daemon_set.annotate(keys::DIGEST_WITHOUT_FILES, &without_files);
        }
    }
    Ok(driver)
}

/// Builds a driver with a digest that its DaemonSet or one of its pods has, unless a setting is the cause of another.
pub fn build(snapshot: &Snapshot, stack: &Stack, request: Request) -> Result<Driver, Unbuildable> {
    let live = snapshot.object(Kind::DaemonSet, request.name);
    let ImageSpec { repository, image, version, .. } = &request.config.options.manager.image;
    let has_default_manager = [repository, image, version].iter().all(|part| part.is_empty());
    let mut all = live.map(known).unwrap_or_default();
    let mut kept = None;
    for known in &all {
        let manager_image = if has_default_manager { known.manager.as_deref() } else { None };
        let driver = build_as(stack, Request { manager_image, ..request }, live, Some(known))?;
        if driver.digest == known.digest {
            kept = Some(driver);
            break;
        }
    }
    let mut driver = kept.map_or_else(|| build_as(stack, request, live, None), Ok)?;
    let pods = || snapshot.pods.values().filter(|pod| pod.daemon_set == request.name);
    let is_running =
        |digest: &String| pods().any(|pod| pod.driver.as_ref().is_some_and(|found| found.digest == *digest));
    all.retain(|known| known.digest != driver.digest && is_running(&known.digest));
    if let (Some(daemon_set), false) = (&mut driver.operand.daemon_set, all.is_empty()) {
        daemon_set.annotate(keys::FORMER_DIGESTS, json!(all).to_string());
    }
    Ok(driver)
}

//! What a driver is told of OpenShift: its version, and the Driver Toolkit's image for each release of RHCOS.

use super::pools::Pool;
use crate::api::env_value;
use crate::model::{Kind, keys};
use crate::operands::nvidia::driver::toolkit::{CONTAINER, IMAGE_MISSING, Toolkit};
use crate::operands::nvidia::driver::{OPENSHIFT_VARIABLE, Platform};
use crate::operands::nvidia::openshift::OpenShift;
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::snapshot::{Object, Snapshot};

/// The version of OpenShift for a platform's DaemonSet. It is part of the digest, and the control plane can move while
/// the nodes stay, so a DaemonSet keeps the version that it has until its nodes have all left that.
pub fn version<'a>(
    snapshot: &'a Snapshot,
    cluster: OpenShift<'a>,
    pool: &Pool,
    (platform, name): (&Platform, &str),
    drafts: &[Draft<'a>],
) -> &'a str {
    let is_of_platform = |draft: &&Draft| match &platform.rhcos {
        Some(release) => draft.label(keys::NFD_RHCOS) == Some(release),
        None => draft
            .label(keys::NFD_OS)
            .zip(draft.label(keys::NFD_OS_VERSION))
            .is_none_or(|(os, version)| Platform::new(os, version, None).os_tag() == platform.os_tag()),
    };
    let mut reported = drafts.iter().filter(is_of_platform).map(|draft| draft.node.labels.get(keys::NFD_OPENSHIFT));
    let of_all_nodes = reported.next().flatten().filter(|first| reported.all(|other| other == Some(*first)));

    // The proven driver's DaemonSet must come out with the digest that the pool's own had.
    let spelt = platform.to_string();
    let is_sibling = |live: &&Object| {
        live.annotation(keys::PLATFORM) == Some(&spelt)
            && live.annotation(keys::COMPONENT) == Some(&pool.ownership.component)
    };
    let Some(live) = snapshot.object(Kind::DaemonSet, name).or_else(|| snapshot.all(Kind::DaemonSet).find(is_sibling))
    else {
        return of_all_nodes.unwrap_or(cluster.version);
    };
    let is_users = env_value(&pool.config.options.workload.program.env, OPENSHIFT_VARIABLE).is_some();
    let in_template = if is_users { None } else { live.daemon_set().env(OPENSHIFT_VARIABLE) };
    let kept = live.annotation(keys::OPENSHIFT_VERSION).or(in_template).unwrap_or(cluster.version);
    // A driver for one release of RHCOS or for one kernel is replaced when its node boots into another.
    let follows_a_boot = platform.rhcos.is_some() || platform.kernel.is_some();
    if !follows_a_boot && of_all_nodes == Some(cluster.version) { cluster.version } else { kept }
}

/// The toolkit for a platform's DaemonSet. A `live` DaemonSet keeps its image if the ImageStream loses that.
pub fn toolkit<'a>(
    cluster: Option<OpenShift<'a>>,
    platform: &'a Platform,
    live: Option<&'a Object>,
) -> Option<Toolkit<'a>> {
    let (stream, release) = (cluster?.toolkit, platform.rhcos.as_deref()?);
    let running = live.and_then(|live| live.daemon_set().container(CONTAINER));
    let kept = running.filter(|_| live.is_some_and(|live| live.daemon_set().env(IMAGE_MISSING).is_none()));
    let image = stream.and_then(|stream| stream.by_release.get(release)).map(String::as_str);
    let image = image.or(kept.map(|container| container.image.as_str()));
    (stream.is_some() || running.is_some()).then_some(Toolkit { release, image })
}

pub fn note_toolkit(pass: &mut PolicyPass, pool: &mut Pool, platform: &Platform, name: &str) {
    let (snapshot, config) = (pass.snapshot, &pool.config);
    let is_off = !config.is_resource() && pass.policy.operator.use_ocp_driver_toolkit == Some(false);
    let Some(cluster) = snapshot.openshift.detect().filter(|_| !is_off && platform.kernel.is_none()) else { return };
    let figures = &mut pass.plan.figures.toolkit;
    figures.is_wanted = true;
    figures.is_stream_broken = cluster.toolkit.is_some_and(|stream| stream.is_broken);
    let (lack, why) = match toolkit(Some(cluster), platform, snapshot.object(Kind::DaemonSet, name)) {
        Some(Toolkit { image: Some(_), .. }) => return,
        _ if cluster.toolkit.is_none() => {
            (&mut figures.lacks_stream, "there is no ImageStream openshift/driver-toolkit".into())
        }
        Some(Toolkit { release, .. }) => (&mut figures.lacks_tag, format!("its ImageStream has no tag {release}")),
        None => (&mut figures.lacks_nfd_label, format!("its nodes lack the label {}", keys::NFD_RHCOS)),
    };
    *lack = true;
    pool.report
        .notices
        .push(format!("DaemonSet {name} builds without the Driver Toolkit, which takes a subscription: {why}"));
}

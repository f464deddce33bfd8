//! Keeps a switch from replacing drivers that nobody had pinned. The chart refuses that too, where `lookup` works.

use crate::model::keys;
use crate::operands::nvidia::driver::{DriverConfig, Platform, default_versions};
use crate::operands::{Invalid, image};
use crate::snapshot::Object;

/// Refuses a version that is the chart's default, on a DaemonSet of NVIDIA's operator that has another and that we
/// have never agreed with.
pub fn check(live: &Object, config: &DriverConfig, platform: &Platform) -> Result<(), Invalid> {
    if live.annotation(keys::NVIDIA_HASH).is_none() || live.annotation(keys::ADOPTED).is_some() {
        return Ok(());
    }
    for (container, field, default) in default_versions(config) {
        let tag = live.daemon_set().container(container).map(|container| image::tag(&container.image));
        if let Some(tag) = tag.filter(|tag| !tag.starts_with(default)) {
            let running = tag.strip_suffix(&format!("-{}", platform.os_tag())).unwrap_or(tag);
            let problem = format!(
                "{default} is the chart's default, and would empty every node that has {running}; set \"{running}\" in \
                 your values, or to upgrade now, remove the annotation {} from DaemonSet {}",
                keys::NVIDIA_HASH,
                live.name
            );
            return Err(Invalid::new(field, problem));
        }
    }
    Ok(())
}

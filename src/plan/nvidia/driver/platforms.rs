//! Which platform each node is, and which driver DaemonSet serves it now.

use std::collections::BTreeMap;

use super::variants::{Variant, variant_of};
use crate::model::{Kind, keys};
use crate::operands::nvidia::driver::{DriverConfig, Platform};
use crate::plan::node::Draft;
use crate::plan::nvidia::PolicyPass;
use crate::snapshot::{Object, Snapshot};

/// What splits a pool into DaemonSets, besides the operating system.
#[derive(Clone, Copy, PartialEq)]
pub enum Split {
    Nothing,
    Kernel,
    Rhcos,
    /// The Driver Toolkit is wanted, but its ImageStream is missing. Only nodes that already use the toolkit are split
    /// by release.
    RhcosWhereItIs,
}

impl Split {
    pub fn of(pass: &PolicyPass, config: &DriverConfig) -> Self {
        match pass.snapshot.openshift.detect() {
            _ if config.options.use_precompiled => Self::Kernel,
            Some(_) if config.is_resource() => Self::Rhcos,
            Some(cluster) if pass.policy.operator.use_ocp_driver_toolkit != Some(false) => {
                if cluster.toolkit.is_some() { Self::Rhcos } else { Self::RhcosWhereItIs }
            }
            _ => Self::Nothing,
        }
    }
}

/// The driver DaemonSets that exist, whether or not they are still wanted, by variant and with their platforms.
pub struct Existing<'a>(BTreeMap<String, (&'a Object, Option<Platform>)>);

impl<'a> Existing<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut existing = Self(BTreeMap::new());
        for daemon_set in snapshot.all(Kind::DaemonSet) {
            if let Some(id) = variant_of(daemon_set) {
                existing.add(id, daemon_set, daemon_set.annotation(keys::PLATFORM).and_then(Platform::parse));
            }
        }
        existing
    }

    pub fn add(&mut self, id: &str, daemon_set: &'a Object, platform: Option<Platform>) {
        self.0.insert(id.into(), (daemon_set, platform));
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.contains_key(id)
    }

    /// The DaemonSet that the node's variant label names.
    pub fn serving(&self, draft: &Draft) -> Option<&'a Object> {
        Some(self.0.get(draft.label(keys::DRIVER_VARIANT)?)?.0)
    }

    pub fn platform_served(&self, draft: &Draft) -> Option<Platform> {
        self.0.get(draft.label(keys::DRIVER_VARIANT)?)?.1.clone()
    }

    /// The node's platform by NFD's labels or, while those are missing, by the driver that it has.
    pub fn platform(&self, draft: &Draft, split: Split) -> Result<Platform, String> {
        let mut platform = self.system(draft, split == Split::Kernel)?;
        platform.rhcos = match split {
            Split::Nothing | Split::Kernel => None,
            Split::Rhcos | Split::RhcosWhereItIs => {
                let served = self.platform_served(draft).and_then(|served| served.rhcos);
                let may_start = split == Split::Rhcos || served.is_some();
                draft
                    .label(keys::NFD_RHCOS)
                    .filter(|release| may_start && !release.is_empty())
                    .map(String::from)
                    .or(served)
            }
        };
        Ok(platform)
    }

    fn system(&self, draft: &Draft, precompiled: bool) -> Result<Platform, String> {
        let label = |key| draft.label(key).filter(|value| !value.is_empty()).ok_or(key);
        let discovered = || {
            let kernel = precompiled.then(|| label(keys::NFD_KERNEL)).transpose()?;
            Ok(Platform::new(label(keys::NFD_OS)?, label(keys::NFD_OS_VERSION)?, kernel))
        };
        discovered().or_else(|missing: &str| {
            let served = self.platform_served(draft).filter(|platform| platform.kernel.is_some() == precompiled);
            served.ok_or_else(|| {
                format!("the label {missing} is missing, so no driver image can be chosen; check NFD on the node")
            })
        })
    }

    /// The variant of a pool's platform, which is `fresh` unless the pool has one. An NVIDIADriver that was deleted and
    /// applied again would get another, since its UID goes into it.
    pub fn id(&self, fresh: String, component: &str, platform: &Platform) -> String {
        let stem = |id: &str| id.rsplit_once('-').map(|(stem, _)| stem.to_owned());
        let earlier = self.0.iter().find(|(id, (daemon_set, served))| {
            served.as_ref() == Some(platform)
                && daemon_set.annotation(keys::COMPONENT) == Some(component)
                && stem(id) == stem(&fresh)
        });
        earlier.filter(|_| !self.has(&fresh) && component.contains('/')).map_or(fresh, |(id, _)| id.clone())
    }

    /// A platform keeps the name that it has, and a new one takes the best that is free.
    pub fn name(&self, id: &str, candidates: &[String], taken: &[Variant]) -> String {
        let is_free = |name: &&String| {
            !taken.iter().any(|variant| variant.name == **name)
                && !self.0.values().any(|(daemon_set, _)| daemon_set.name == **name)
        };
        let current = self.0.get(id).map(|(daemon_set, _)| &daemon_set.name);
        current.or_else(|| candidates.iter().find(is_free)).or(candidates.last()).cloned().unwrap_or_default()
    }
}

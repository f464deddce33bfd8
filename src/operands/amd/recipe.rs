//! The operating systems that a driver can be built for, and the Dockerfile by which KMM builds it.

use super::Stack;
use crate::api::amd::{DEFAULT_BASE_REGISTRY, DriverType};
use crate::operands::{Manifest, or, script};

/// SUSE builds its driver images for each release's first kernel, and keeps the interface stable after it.
const SLES_KERNELS: [(&str, &str); 2] = [("15.7", "6.4.0-150700.51"), ("16.0", "6.12.0-160000.5")];
const UBUNTU_RELEASES: [&str; 3] = ["20.04", "22.04", "24.04"];
const COREOS_BASE: &str = "registry.access.redhat.com/ubi9/ubi-minimal:latest";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Ubuntu,
    Sles,
    CoreOs,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct System {
    pub family: Family,
    release: String,
}

/// The numbers in the first word that starts with a digit. SUSE's `15 SP7` is read as `15.7`.
fn numbers(os_image: &str) -> Vec<String> {
    let text = os_image.to_lowercase().replace(" sp", ".").replace("-sp", ".");
    let word = text.split(' ').find(|word| word.starts_with(|c: char| c.is_ascii_digit())).unwrap_or_default();
    word.split(|c: char| !c.is_ascii_digit()).filter(|number| !number.is_empty()).map(String::from).collect()
}

impl System {
    /// Reads what a kubelet reports as `osImage`.
    pub fn parse(os_image: &str, driver_type: DriverType) -> Result<Self, String> {
        let release = numbers(os_image).into_iter().take(2).collect::<Vec<_>>().join(".");
        let has = |word| os_image.to_lowercase().contains(word);
        let is_sles = (has("sles") || has("suse")) && driver_type == DriverType::Container;
        let family = if has("ubuntu") && UBUNTU_RELEASES.contains(&release.as_str()) {
            Family::Ubuntu
        } else if is_sles && SLES_KERNELS.iter().any(|(known, _)| *known == release) {
            Family::Sles
        } else if has("coreos") && !has("fedora") && release.contains('.') && release.len() < 16 {
            Family::CoreOs
        } else {
            return Err(format!("no {} driver can be built for {os_image:?}; use the node's own", driver_type.name()));
        };
        Ok(Self { family, release })
    }

    pub fn default_version(&self, os_image: &str) -> &'static str {
        let patch = numbers(os_image).get(2).and_then(|patch| patch.parse::<u32>().ok());
        match (self.family, self.release.as_str()) {
            (Family::Ubuntu, "20.04") => "6.1.3",
            (Family::Ubuntu, "22.04") if patch < Some(5) => "6.1.3",
            (Family::Ubuntu, _) => "6.3.3",
            (Family::Sles, _) => "31.30",
            (Family::CoreOs, _) => self.coreos_default(),
        }
    }

    /// CoreOS is numbered like 418.94 up to OpenShift 4.18, and like its RHEL from then on: 9.6 in 4.19, and 9.8 in 4.22.
    /// An imagined node has OpenShift's own number. AMD publishes a driver only for the releases of RHEL of its day.
    fn coreos_default(&self) -> &'static str {
        match self.release.split('.').map(|part| part.parse().unwrap_or(0)).collect::<Vec<u32>>()[..] {
            [400..=499, _] | [4, ..=18] | [9, ..=5] => "6.2.2",
            [4, ..=21] | [9, ..=7] => "30.20.1",
            _ => "31.30",
        }
    }

    /// The system's name in image tags, such as `ubuntu-22.04`.
    pub fn name(&self) -> String {
        format!("{}-{}", ["ubuntu", "sles", "coreos"][self.family as usize], self.release)
    }

    fn registry<'a>(&self, stack: &Stack<'a>) -> &'a str {
        match or(&stack.spec.driver.image_build.base_image_registry, DEFAULT_BASE_REGISTRY) {
            DEFAULT_BASE_REGISTRY if self.family == Family::Sles => "registry.suse.com",
            chosen => chosen,
        }
    }

    pub fn base_image(&self, stack: &Stack) -> String {
        match self.family {
            Family::Ubuntu => format!("{}/ubuntu:{}", self.registry(stack), self.release),
            Family::Sles => format!("{}/bci/bci-micro:{}", self.registry(stack), self.release),
            Family::CoreOs => COREOS_BASE.into(),
        }
    }

    /// The driver as SUSE has built it.
    pub fn prebuilt_image(&self, stack: &Stack, version: &str) -> Option<String> {
        let (release, kernel) =
            SLES_KERNELS.iter().find(|(known, _)| self.family == Family::Sles && *known == self.release)?;
        Some(format!(
            "{}/third-party/amd/amdgpu-driver:sles-{release}-{kernel}-default-{version}",
            self.registry(stack)
        ))
    }

    pub fn recipe_name(&self, stack: &Stack) -> String {
        format!("{}-{}-{}", self.name(), stack.name, stack.namespace)
    }

    /// The ConfigMap with the Dockerfile. Its first stage, `modules`, leaves what the second needs under `/out`.
    pub fn recipe(&self, stack: &Stack) -> Manifest {
        let driver = &stack.spec.driver;
        let (is_gim, stage) =
            (driver.driver_type == DriverType::VfPassthrough, include_str!("recipes/collect.dockerfile"));
        let parts: &[&str] = match self.family {
            Family::Sles => &[include_str!("recipes/sles.dockerfile")],
            Family::Ubuntu => &[
                include_str!("recipes/ubuntu.dockerfile"),
                if is_gim {
                    include_str!("recipes/ubuntu-gim.dockerfile")
                } else {
                    include_str!("recipes/ubuntu-amdgpu.dockerfile")
                },
                stage,
                "RUN apt-get update && apt-get install --yes kmod && rm -rf /var/lib/apt/lists",
            ],
            Family::CoreOs => &[
                match (is_gim, driver.use_source_image) {
                    (true, _) => include_str!("recipes/coreos-gim.dockerfile"),
                    (false, true) => include_str!("recipes/coreos-source.dockerfile"),
                    (false, false) => include_str!("recipes/coreos-amdgpu.dockerfile"),
                },
                stage,
                // A build from the source image is for clusters that reach no repository. KMM brings its own modprobe.
                if driver.use_source_image && !is_gim {
                    ""
                } else {
                    "RUN microdnf install --assumeyes kmod && microdnf clean all"
                },
            ],
        };
        let text: String = parts.iter().map(|part| script::code(part)).collect();
        Manifest::config_map(
            &self.recipe_name(stack),
            "dockerfile",
            &format!("ARG BASE_IMAGE={}\n{text}", self.base_image(stack)),
        )
    }
}

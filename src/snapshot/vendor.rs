//! The makers of GPUs, and the names by which pods ask for each one's.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Vendor {
    Nvidia,
    Amd,
}

impl Vendor {
    pub fn other(self) -> Self {
        if self == Self::Amd { Self::Nvidia } else { Self::Amd }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "nvidia",
            Self::Amd => "amd",
        }
    }

    /// Whose GPU, or part of one, an extended resource stands for.
    pub fn of_resource(name: &str) -> Option<Self> {
        match name.split_once('/')? {
            ("nvidia.com", name) if is_nvidia_gpu(name) => Some(Self::Nvidia),
            ("amd.com", name) if name.starts_with("gpu") || name.contains("_nps") => Some(Self::Amd),
            // Any device class can be requested under this name, and each vendor's classes end in its domain.
            ("deviceclass.resource.kubernetes.io", class) if class.ends_with(".nvidia.com") => Some(Self::Nvidia),
            ("deviceclass.resource.kubernetes.io", class) if class.ends_with(".amd.com") => Some(Self::Amd),
            _ => None,
        }
    }

    /// Whose GPUs a DRA driver hands out.
    pub fn of_driver(name: &str) -> Option<Self> {
        match name {
            "gpu.nvidia.com" | "compute-domain.nvidia.com" => Some(Self::Nvidia),
            "gpu.amd.com" => Some(Self::Amd),
            _ => None,
        }
    }
}

/// The plugins for virtual machines name a GPU after its model, in capitals, or its PCI ID. NVIDIA's network adapters
/// share the domain, with names in lower case.
fn is_nvidia_gpu(name: &str) -> bool {
    ["gpu", "mig-", "pgpu", "nvswitch"].iter().any(|prefix| name.starts_with(prefix))
        || name.starts_with(|first: char| first.is_ascii_uppercase() || first.is_ascii_digit())
}

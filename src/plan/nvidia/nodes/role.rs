//! What a GPU node is for, and the deploy labels that go with each use.

use crate::api::{Allocation, ClusterPolicySpec, SandboxMode, WorkloadKind};
use crate::model::keys;
use crate::model::keys::deploy::*;
use crate::operands::nvidia::{dra, sandbox, validator};
use crate::plan::node::Draft;
use crate::plan::nvidia::allocation;
use crate::plan::nvidia::node_pools::{is_adrift, pool_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Container,
    KubeVirt,
    Kata,
    Vgpu,
    Dra,
    /// Under DRA in a pool of a ClusterPolicy, whose agents it shares with the other nodes.
    DraPool,
}

/// The deploy labels that the operator sets or removes.
pub fn deploy_labels() -> impl Iterator<Item = &'static str> {
    let others = [MIG_MANAGER, KATA_DEVICE_PLUGIN, VGPU_MANAGER, VGPU_DEVICE_MANAGER];
    let of_roles = [Role::Container.labels(), &Role::KubeVirt.labels()[1..], &Role::Dra.labels()[1..]];
    of_roles.into_iter().flatten().copied().chain(others)
}

impl Role {
    /// `policy` is the whole policy, and not a pool's.
    pub fn of(policy: &ClusterPolicySpec, draft: &Draft) -> Self {
        let sandbox = &policy.sandbox_workloads;
        let wants_dra = || match pool_of(policy, draft) {
            Some(pool) => pool.allocation == Allocation::Dra,
            // While nobody knows where the node belongs, it keeps what it has.
            None => is_adrift(policy, draft) && draft.label(DRA_DRIVER).is_some(),
        };
        let chosen = || WorkloadKind::ALL.into_iter().find(|kind| draft.label(keys::WORKLOAD) == Some(kind.name()));
        match sandbox.enabled.then(|| chosen().unwrap_or(sandbox.default_workload)) {
            _ if policy.dra.is_some() => Self::Dra,
            None | Some(WorkloadKind::Container) if wants_dra() => Self::DraPool,
            None | Some(WorkloadKind::Container) => Self::Container,
            Some(WorkloadKind::VmPassthrough) if sandbox.mode == SandboxMode::Kata => Self::Kata,
            Some(WorkloadKind::VmPassthrough) => Self::KubeVirt,
            Some(WorkloadKind::VmVgpu) => Self::Vgpu,
        }
    }

    /// The same, but a node that still waits to move between the device plugin and DRA has the role that it is to leave.
    pub fn at_present(policy: &ClusterPolicySpec, draft: &Draft) -> Self {
        let role = Self::of(policy, draft);
        match allocation::wanted(draft, role) {
            Some(Allocation::Dra) if draft.label(DRA_DRIVER).is_none() => Self::Container,
            Some(Allocation::DevicePlugin) if draft.label(DEVICE_PLUGIN).is_none() => Self::DraPool,
            _ => role,
        }
    }

    pub fn has_claims(self) -> bool {
        matches!(self, Self::Dra | Self::DraPool)
    }

    /// The deploy labels that the role's nodes get. The first of each list is one that another role has too.
    pub fn labels(self) -> &'static [&'static str] {
        match self {
            Self::Container => {
                &[CLIENT, DRIVER, TOOLKIT, DEVICE_PLUGIN, GFD, DCGM, DCGM_EXPORTER, NODE_STATUS_EXPORTER, VALIDATOR]
            }
            Self::KubeVirt => {
                &[CLIENT, SANDBOX_VALIDATOR, VFIO_MANAGER, KATA_MANAGER, CC_MANAGER, SANDBOX_DEVICE_PLUGIN]
            }
            Self::Kata => &[CLIENT, SANDBOX_VALIDATOR, VFIO_MANAGER, KATA_MANAGER, CC_MANAGER, KATA_DEVICE_PLUGIN],
            Self::Vgpu => {
                &[CLIENT, SANDBOX_VALIDATOR, VGPU_MANAGER, VGPU_DEVICE_MANAGER, CC_MANAGER, SANDBOX_DEVICE_PLUGIN]
            }
            Self::Dra => &[DRIVER, DRA_DRIVER, DRA_VALIDATOR, DCGM_DRA, DCGM_EXPORTER_DRA],
            Self::DraPool => &[CLIENT, DRIVER, DRA_DRIVER, DRA_VALIDATOR, DCGM_DRA, DCGM_EXPORTER_DRA],
        }
    }

    /// Whether the role's nodes may have this deploy label.
    pub fn allows(self, key: &str) -> bool {
        self.labels().contains(&key)
            || [(Self::Container, MIG_MANAGER), (Self::Dra, VGPU_MANAGER)].contains(&(self, key))
    }

    /// The labels that show a node to be set up for the role, unless the user has removed them all.
    pub fn marks(self) -> &'static [&'static str] {
        match self {
            Self::Container => &[VALIDATOR, TOOLKIT, DEVICE_PLUGIN],
            Self::KubeVirt | Self::Kata => &[VFIO_MANAGER, KATA_MANAGER],
            Self::Vgpu => &[VGPU_MANAGER, VGPU_DEVICE_MANAGER],
            Self::Dra | Self::DraPool => &[DRA_DRIVER, DRA_VALIDATOR],
        }
    }

    /// The deploy label and the DaemonSet of the validator that proves the role's nodes.
    pub fn validator(self) -> (&'static str, &'static str) {
        match self {
            Self::Container => (VALIDATOR, validator::NAME),
            Self::KubeVirt | Self::Kata | Self::Vgpu => (SANDBOX_VALIDATOR, sandbox::validator::NAME),
            Self::Dra | Self::DraPool => (DRA_VALIDATOR, dra::validator::NAME),
        }
    }
}

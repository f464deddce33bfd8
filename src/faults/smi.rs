//! What `nvidia-smi` answers.

use super::log::address;
use crate::api::Remedy;

pub const FORMAT: &str = "--format=csv,noheader";
pub const GPUS: &str = "--query-gpu=pci.bus_id,uuid,persistence_mode,gpu_recovery_action";
/// The query for drivers before 570, which refuse `gpu_recovery_action` with `BAD_ARGUMENT`.
pub const GPUS_OF_OLD_DRIVER: &str = "--query-gpu=pci.bus_id,uuid,persistence_mode";
pub const ROWS: &str = "--query-remapped-rows=gpu_bus_id,remapped_rows.pending,remapped_rows.failure";
pub const SERIALS: &str = "--query-gpu=pci.bus_id,serial";
/// The reason of an answer that has not come in time.
pub const HANGS: &str = "nvidia-smi does not answer";
pub const BAD_ARGUMENT: i32 = 2;
const UNREACHABLE: i32 = 15;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpu {
    pub address: String,
    pub uuid: String,
    pub serial: String,
    pub is_persistent: bool,
    /// The recovery action that the driver asks for.
    pub recovery: Option<Remedy>,
    pub has_pending_remap: bool,
    pub has_failed_remap: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Answer {
    Listed {
        gpus: Vec<Gpu>,
        /// How many further GPUs are bound to `vfio-pci`, and so cannot be listed.
        passed_through: usize,
        /// The addresses of the GPUs on the bus that the driver should have started.
        on_bus: Vec<String>,
    },
    /// `nvidia-smi` says that it cannot reach a GPU.
    Lost,
    /// `nvidia-smi` gave no usable answer, and the text says why.
    None(String),
}

/// `nvidia-smi` may say so beside the GPUs that it does reach.
pub fn has_lost_a_gpu(output: &str) -> bool {
    ["GPU is lost", "Unable to determine the device handle"].iter().any(|words| output.contains(words))
}

impl Answer {
    /// Interprets a failed run of `nvidia-smi`. There is no exit code if it was killed.
    pub fn of_failure(code: Option<i32>, output: &str) -> Self {
        match code {
            _ if code == Some(UNREACHABLE) || has_lost_a_gpu(output) => Self::Lost,
            Some(code) => Self::None(format!("nvidia-smi exits with {code}")),
            None => Self::None("nvidia-smi was killed".into()),
        }
    }
}

/// Splits each line that starts with a PCI address into the address and the remaining fields.
pub(super) fn rows(output: &str) -> impl Iterator<Item = (String, Vec<&str>)> {
    output.lines().filter_map(|line| {
        let (address, rest) = address(line)?;
        Some((address, rest.split(',').skip(1).map(str::trim).collect()))
    })
}

/// Takes the answers to `GPUS`, `ROWS` and `SERIALS`. A field that a GPU does not have reads `[N/A]`.
pub fn gpus(listing: &str, remapping: &str, serials: &str) -> Vec<Gpu> {
    let gpu = |(address, fields): (String, Vec<&str>)| {
        let remap = rows(remapping).find(|(other, _)| *other == address).unwrap_or_default().1;
        let is_set = |index: usize| remap.get(index).is_some_and(|flag| ["Yes", "1"].contains(flag));
        Gpu {
            uuid: fields.first().copied().unwrap_or_default().into(),
            serial: rows(serials)
                .find_map(|(other, fields)| (other == address).then(|| fields.concat()))
                .unwrap_or_default(),
            is_persistent: fields.get(1) == Some(&"Enabled"),
            recovery: match fields.get(2).copied() {
                Some("Reboot" | "Node Reboot") => Some(Remedy::Reboot),
                Some("Reset" | "GPU Reset" | "[GPU requires reset]") => Some(Remedy::Reset),
                Some("Drain and Reset" | "Drain P2P") => Some(Remedy::ResetWhenIdle),
                _ => None,
            },
            has_pending_remap: is_set(0),
            has_failed_remap: is_set(1),
            address,
        }
    };
    rows(listing).map(gpu).collect()
}

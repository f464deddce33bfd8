//! Watches the node's InfiniBand and RoCE ports and its GPUs' PCIe links in `/sys`, for both vendors.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tokio::sync::watch;
use tracing::warn;

use super::host::{load, store};
use crate::faults::log;
use crate::faults::wear::{Answers, Inventory, Port, Sight, Watch};

const INTERVAL: Duration = Duration::from_secs(10);
const FILE: &str = "links.json";
const VENDORS: [&str; 2] = ["0x10de", "0x1002"];
/// Display controllers, and the processing accelerators that AMD's newer GPUs are.
const CLASSES: [&str; 2] = ["0x03", "0x12"];

/// A file that a device lacks, or that its driver will not read out, is empty.
fn read(folder: &Path, file: &str) -> String {
    fs::read_to_string(folder.join(file)).unwrap_or_default().trim().into()
}

/// The entries of a folder, each with its name.
fn entries(folder: PathBuf) -> impl Iterator<Item = (String, PathBuf)> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    all.map(|entry| (entry.file_name().to_string_lossy().into(), entry.path()))
}

fn ports(sys: &Path) -> Vec<Port> {
    // A virtual function comes and goes with the pod that has it.
    let cards = entries(sys.join("class/infiniband")).filter(|(_, card)| !card.join("device/physfn").exists());
    let mut ports = Vec::new();
    for (card_name, card) in cards {
        ports.extend(entries(card.join("ports")).map(|(number, port)| Port {
            name: format!("{card_name}/{number}"),
            is_active: read(&port, "state").ends_with(" ACTIVE"),
            times_down: read(&port, "counters/link_downed").parse().unwrap_or_default(),
        }));
    }
    ports.sort_by(|a, b| a.name.cmp(&b.name));
    ports
}

/// A link's speed is left alone, since an idle GPU lowers it.
fn widths(sys: &Path) -> Vec<(String, u32, u32)> {
    let is_gpu = |(_, device): &(String, PathBuf)| {
        VENDORS.contains(&read(device, "vendor").as_str())
            && CLASSES.iter().any(|class| read(device, "class").starts_with(class))
            && !device.join("physfn").exists()
    };
    let lanes = |device: &Path, file| read(device, file).parse::<u32>().ok().filter(|lanes| (1..=32).contains(lanes));
    let width = |(name, device): (String, PathBuf)| {
        let (own, of_slot) = (lanes(&device, "max_link_width")?, lanes(&device.join(".."), "max_link_width"));
        Some((log::address(&name)?.0, lanes(&device, "current_link_width")?, own.min(of_slot.unwrap_or(own))))
    };
    let mut widths: Vec<_> = entries(sys.join("bus/pci/devices")).filter(is_gpu).filter_map(width).collect();
    widths.sort();
    widths
}

/// `machine` tells the node from another that has had its disk. `reported` is the message of its condition.
pub async fn follow(
    sys: &Path,
    state: &Path,
    machine: String,
    reported: &str,
    answers: watch::Receiver<Answers>,
    tell: watch::Sender<Option<Value>>,
) {
    let mut saved = load(state, FILE).filter(|found: &Inventory| found.machine == machine).unwrap_or_default();
    saved.machine = machine;
    let mut watch = Watch::new(saved.clone(), reported, Timestamp::now().as_second());
    loop {
        let uptime = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).tv_sec;
        let sight = Sight { uptime, ports: ports(sys), widths: widths(sys), answers: answers.borrow().clone() };
        let condition = Some(watch.look(&sight, Timestamp::now().as_second()));
        if watch.inventory != saved {
            saved = watch.inventory.clone();
            _ = store(state, FILE, &saved).inspect_err(|cause| warn!(%cause, "cannot store which ports there are"));
        }
        tell.send_if_modified(|told| std::mem::replace(told, condition.clone()) != condition);
        tokio::time::sleep(INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn virtual_functions_are_left_out_and_a_narrow_slot_is_no_fault() {
        let sys = tempfile::tempdir().unwrap();
        for (path, text) in [
            ("class/infiniband/mlx5_0/ports/1/state", "4: ACTIVE\n"),
            ("class/infiniband/mlx5_0/ports/1/counters/link_downed", "2\n"),
            ("class/infiniband/mlx5_1/ports/1/state", "1: DOWN\n"),
            ("class/infiniband/mlx5_1/device/physfn", ""),
            ("bridge/max_link_width", "8\n"),
            ("bridge/gpu/vendor", "0x1002\n"),
            ("bridge/gpu/class", "0x120000\n"),
            ("bridge/gpu/max_link_width", "16\n"),
            ("bridge/gpu/current_link_width", "8\n"),
            ("bus/pci/devices/other", ""),
        ] {
            let path = sys.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        std::os::unix::fs::symlink("../../../bridge/gpu", sys.path().join("bus/pci/devices/0000:1b:00.0")).unwrap();
        assert_eq!(ports(sys.path()), [Port { name: "mlx5_0/1".into(), is_active: true, times_down: 2 }]);
        assert_eq!(widths(sys.path()), [("0000:1b:00".into(), 8, 8)]);
    }
}

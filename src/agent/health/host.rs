//! The node's files, as the agent's pod mounts them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use rustix::fs::OFlags;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::faults::{Ledger, Table, log};

const LEDGER: &str = "health.json";
/// How many records are read before anything else gets its turn.
const BATCH: usize = 4096;
/// The kernel refuses to read a record into less room than it needs, which is at most 8 KiB.
const BUFFER: usize = 16 * 1024;

#[derive(Debug, Args)]
pub struct Host {
    #[arg(long)]
    log: PathBuf,
    /// The file with the boot's ID
    #[arg(long)]
    boot_id: PathBuf,
    /// A directory that outlasts a reboot
    #[arg(long)]
    pub state: PathBuf,
    #[command(flatten)]
    pub driver: Driver,
    /// health.xids, as JSON
    #[arg(long = "xids", default_value = "{}", value_parser = table)]
    pub table: Table,
}

#[derive(Debug, Args)]
pub struct Driver {
    /// Where a driver may be, in the order in which to look
    #[arg(long)]
    pub driver_root: Vec<PathBuf>,
    #[arg(long, default_value = "/sys")]
    pub sys: PathBuf,
}

fn table(json: &str) -> Result<Table, String> {
    Table::new(&serde_json::from_str(json).map_err(|error| error.to_string())?)
        .map_err(|key| format!("{key} is no code"))
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl Host {
    pub fn boot(&self) -> io::Result<String> {
        Ok(fs::read_to_string(&self.boot_id).map_err(naming(&self.boot_id))?.trim().into())
    }

    /// Opens the kernel's log at the oldest record that the kernel still has.
    pub fn log(&self) -> io::Result<Log> {
        let file = File::options().read(true).custom_flags(OFlags::NONBLOCK.bits().cast_signed()).open(&self.log);
        Ok(Log { reader: BufReader::with_capacity(BUFFER, file.map_err(naming(&self.log))?), line: Vec::new() })
    }

    pub fn ledger(&self) -> Option<Ledger> {
        load(&self.state, LEDGER)
    }

    pub fn store(&self, ledger: &Ledger) -> io::Result<()> {
        store(&self.state, LEDGER, ledger)
    }
}

/// Gives nothing where the agent has not run, or a power cut has spoilt the file.
pub fn load<T: DeserializeOwned>(state: &Path, file: &str) -> Option<T> {
    serde_json::from_slice(&fs::read(state.join(file)).ok()?).ok()
}

pub fn store(state: &Path, file: &str, content: &impl Serialize) -> io::Result<()> {
    let draft = state.join(format!("{file}.new"));
    fs::write(&draft, serde_json::to_vec(content)?).map_err(naming(&draft))?;
    fs::rename(draft, state.join(file))
}

impl Driver {
    pub fn has_module(&self) -> bool {
        self.sys.join("module/nvidia").exists()
    }

    /// How many of NVIDIA's GPUs on the bus belong to virtual machines, and the addresses of those that the driver should
    /// have started. A GPU without a driver is among these only if it has a twin, since it may be one for a display.
    pub fn bus(&self) -> (usize, Vec<String>) {
        let read = |device: &Path, file| fs::read_to_string(device.join(file)).unwrap_or_default();
        let devices = fs::read_dir(self.sys.join("bus/pci/devices")).into_iter().flatten().flatten();
        // A virtual function's GPU is still listed.
        let is_gpu = |device: &PathBuf| {
            read(device, "vendor").starts_with("0x10de")
                && read(device, "class").starts_with("0x03")
                && !device.join("physfn").exists()
        };
        let describe = |device: PathBuf| {
            let driver = fs::read_link(device.join("driver")).ok();
            let driver = driver.and_then(|path| Some(path.file_name()?.to_str()?.to_owned())).unwrap_or_default();
            Some((log::address(device.file_name()?.to_str()?)?.0, driver, read(&device, "device")))
        };
        let gpus: Vec<_> = devices.map(|entry| entry.path()).filter(is_gpu).filter_map(describe).collect();
        let has_twin = |model: &str| gpus.iter().any(|(_, driver, other)| driver == "nvidia" && other == model);
        let ours =
            gpus.iter().filter(|(_, driver, model)| driver == "nvidia" || (driver.is_empty() && has_twin(model)));
        let mut addresses: Vec<_> = ours.map(|(address, ..)| address.clone()).collect();
        addresses.sort();
        // Some GPUs have a VFIO driver of their own.
        (gpus.iter().filter(|(_, driver, _)| driver.contains("vfio")).count(), addresses)
    }
}

pub struct Log {
    reader: BufReader<File>,
    line: Vec<u8>,
}

impl Log {
    /// Hands over a batch of records, and says whether there are no more for now.
    pub fn read(&mut self, mut take: impl FnMut(&str)) -> io::Result<bool> {
        for _ in 0..BATCH {
            match self.reader.read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => {
                    take(&String::from_utf8_lossy(&self.line));
                    self.line.clear();
                }
                // Records were overwritten before they were read. The next read gives the oldest that is left.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                _ => return Ok(true),
            }
        }
        Ok(false)
    }
}

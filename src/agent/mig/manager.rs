//! NVIDIA's programs, run as children, and the barrier at which the manager waits for us before each run.
//!
//! The manager reads its file of GPU clients once a run, before it reads the profiles. We make that file a FIFO.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};
use tracing::warn;

use super::Error;
use crate::mig::merge::Generated;
use crate::mig::{File, default_layouts};

/// Opening a FIFO without blocking is the only way to learn that it has a reader.
const POLL: Duration = Duration::from_millis(200);

pub async fn generate() -> Result<Generated, Error> {
    let mut command = Command::new("nvidia-mig-parted");
    let output = command.args(["generate-config", "--output-format", "json"]).kill_on_drop(true).output().await;
    let output = output.map_err(|cause| Error::Program(format!("cannot run nvidia-mig-parted: {cause}")))?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    if complaint.contains("no MIG profiles discovered") {
        warn!("the driver lists no MIG profiles, so those of all known models are offered");
        return Ok(Generated { file: File::read(&default_layouts().to_string()), is_from_hardware: false });
    }
    let file = File::read(&String::from_utf8_lossy(&output.stdout));
    match file.error().filter(|_| output.status.success()).or((!output.status.success()).then(|| complaint.trim())) {
        Some(why) => Err(Error::Program(format!("nvidia-mig-parted generated no profiles: {why}"))),
        None => Ok(Generated { file, is_from_hardware: true }),
    }
}

pub struct Manager {
    child: Child,
    files: Files,
}

/// Where the manager gets its profiles from.
#[derive(Clone, Copy, PartialEq)]
pub enum Profiles {
    /// It reads or generates them as it would without us.
    ItsOwn,
    Merged,
}

struct Files {
    /// The merged profiles, if the manager is to read those.
    profiles: Option<PathBuf>,
    barrier: PathBuf,
    /// The real file of GPU clients.
    clients: PathBuf,
}

/// A run that waits for us.
pub struct Waiting(pipe::Sender);

/// Makes a file under another name first, so that nobody sees half of it or has the old one change under them.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let fresh = path.with_extension("new");
    // A container that was killed may have left one.
    _ = fs::remove_file(&fresh);
    make(&fresh).and_then(|()| fs::rename(&fresh, path))
}

impl Files {
    fn write_profiles(&self, file: &Value) -> io::Result<()> {
        self.profiles.iter().try_for_each(|path| replace(path, |path| fs::write(path, file.to_string())))
    }

    fn renew_barrier(&self) -> io::Result<()> {
        replace(&self.barrier, |path| Ok(mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?))
    }

    fn spawn(&self) -> Result<Child, Error> {
        let mut command = Command::new("nvidia-mig-manager");
        command
            .envs(self.profiles.iter().map(|path| ("CONFIG_FILE", path)))
            .env("GPU_CLIENTS_FILE", &self.barrier)
            .kill_on_drop(true);
        command.spawn().map_err(|cause| Error::Program(format!("cannot run nvidia-mig-manager: {cause}")))
    }
}

impl Manager {
    pub fn start(directory: &Path, clients: &Path, profiles: Profiles) -> Result<Self, Error> {
        let files = Files {
            profiles: (profiles == Profiles::Merged).then(|| directory.join("config.yaml")),
            barrier: directory.join("clients.yaml"),
            clients: clients.into(),
        };
        // At its start the manager only checks that the file of profiles exists.
        files.write_profiles(&Value::Null)?;
        files.renew_barrier()?;
        Ok(Self { child: files.spawn()?, files })
    }

    /// A new manager process applies the node's label again.
    pub async fn restart(&mut self) -> Result<(), Error> {
        self.child.kill().await?;
        // A child of the old process may still have the old FIFO open, and would be taken for the next run.
        self.files.renew_barrier()?;
        self.child = self.files.spawn()?;
        Ok(())
    }

    /// Waits until the manager is about to start a run. Nothing is lost if this is dropped.
    pub async fn next_run(&mut self) -> Result<Waiting, Error> {
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Err(Error::Program(format!("nvidia-mig-manager has ended: {status}")));
            }
            match pipe::OpenOptions::new().open_sender(&self.files.barrier) {
                Err(error) if error.raw_os_error() == Some(rustix::io::Errno::NXIO.raw_os_error()) => {}
                opened => return Ok(Waiting(opened?)),
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Lets a run go on, with these merged profiles. This is the only time that their file changes.
    pub async fn release(&self, Waiting(mut barrier): Waiting, profiles: &Value) -> Result<(), Error> {
        let path = &self.files.clients;
        let clients =
            fs::read(path).map_err(|cause| Error::Program(format!("cannot read {}: {cause}", path.display())))?;
        self.files.write_profiles(profiles)?;
        // Else we could reopen the old FIFO before its reader has closed it, and take that for the next run.
        self.files.renew_barrier()?;
        Ok(barrier.write_all(&clients).await?)
    }
}

//! Runs `nvidia-smi` in its driver's root. A sick GPU can hang it for good, so every call has a deadline.

use std::io;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use tokio::sync::{mpsc, watch};

use super::host::Driver;
use crate::faults::smi::{self, Answer};
use crate::faults::wear;

/// The folders in which NVIDIA's validator looks for the program.
const FOLDERS: [&str; 6] = ["usr/bin", "usr/sbin", "bin", "sbin", "usr/lib/wsl/lib", "opt/bin"];
const QUERY_DEADLINE: Duration = Duration::from_secs(30);
const INTERVAL: Duration = Duration::from_secs(60);
/// The pause between queries while there is no answer, as when the driver is starting.
const SHORT_INTERVAL: Duration = Duration::from_secs(5);

fn program_in(root: &Path) -> Option<PathBuf> {
    FOLDERS.iter().map(|folder| root.join(folder).join("nvidia-smi")).find(|path| path.symlink_metadata().is_ok())
}

/// Replaces this process with the `nvidia-smi` in `root`, and returns only if that fails. The image has no `chroot`
/// program, so a child of the agent runs this.
pub fn become_in(root: &Path, arguments: &[String]) -> io::Error {
    match std::os::unix::fs::chroot(root).map(|()| program_in(Path::new("/"))) {
        Ok(Some(program)) => std::process::Command::new(program).args(arguments).current_dir("/").exec(),
        Ok(None) => io::ErrorKind::NotFound.into(),
        Err(error) => error,
    }
}

pub struct Failure {
    pub code: Option<i32>,
    pub output: String,
    pub answer: Answer,
}

impl From<String> for Failure {
    fn from(why: String) -> Self {
        Self { code: None, output: why.clone(), answer: Answer::None(why) }
    }
}

pub struct Smi<'h> {
    driver: &'h Driver,
    /// A call that has outlived its deadline. A call that waits in the kernel cannot be killed, so no other is started
    /// until it ends.
    hung: Option<Child>,
    /// A listing of the GPUs, and their serials, which are asked for again only when that changes.
    serials: (String, String),
}

impl<'h> Smi<'h> {
    pub fn new(driver: &'h Driver) -> Self {
        Self { driver, hung: None, serials: Default::default() }
    }

    fn command(&self) -> Result<Command, String> {
        // `nvidia-smi` would load the module itself, before the driver's container has set its parameters.
        let roots = self.driver.driver_root.iter().filter(|_| self.driver.has_module());
        let root = roots.into_iter().find(|root| program_in(root).is_some());
        let mut command = Command::new("/proc/self/exe");
        command.args(["health-agent", "smi"]).arg(root.ok_or("no driver with nvidia-smi is loaded")?).arg("--");
        Ok(command)
    }

    pub async fn call(&mut self, arguments: &[&str], deadline: Duration) -> Result<String, Failure> {
        let mut command = self.command()?;
        self.run(command.args(arguments), deadline).await
    }

    async fn run(&mut self, command: &mut Command, deadline: Duration) -> Result<String, Failure> {
        let too_slow = || smi::HANGS.to_owned();
        self.hung.take_if(|child| !matches!(child.try_wait(), Ok(None)));
        if self.hung.is_some() {
            return Err(too_slow().into());
        }
        let broken = |error: io::Error| format!("cannot run nvidia-smi: {error}");
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(broken)?;
        let (mut out, mut err) = (Vec::new(), Vec::new());
        let ending = async {
            if let Some((mut stdout, mut stderr)) = child.stdout.take().zip(child.stderr.take()) {
                tokio::try_join!(stdout.read_to_end(&mut out), stderr.read_to_end(&mut err))?;
            }
            child.wait().await
        };
        let Ok(status) = tokio::time::timeout(deadline, ending).await else {
            _ = child.start_kill();
            self.hung = Some(child);
            return Err(too_slow().into());
        };
        let (status, output) = (status.map_err(broken)?, String::from_utf8_lossy(&[out, err].concat()).into_owned());
        match status.success() {
            true => Ok(output),
            false => Err(Failure { code: status.code(), answer: Answer::of_failure(status.code(), &output), output }),
        }
    }

    async fn query(&mut self, query: &str) -> Result<String, Failure> {
        self.call(&[query, smi::FORMAT], QUERY_DEADLINE).await
    }

    /// Older drivers refuse some of these, and so do GPUs without the feature.
    async fn ask_about_wear(&mut self) -> wear::Answers {
        wear::Answers {
            slowdown: self.query(wear::SLOWDOWN).await.unwrap_or_default(),
            fabric: self.query(wear::FABRIC).await.unwrap_or_default(),
            nvlinks: self.call(&wear::NVLINKS, QUERY_DEADLINE).await.unwrap_or_default(),
        }
    }

    pub async fn ask(&mut self) -> Answer {
        let listing = match self.query(smi::GPUS).await {
            Err(Failure { code: Some(smi::BAD_ARGUMENT), .. }) => self.query(smi::GPUS_OF_OLD_DRIVER).await,
            result => result,
        };
        let listing = match listing {
            Ok(listing) if smi::has_lost_a_gpu(&listing) => return Answer::Lost,
            Ok(listing) => listing,
            Err(failure) => return failure.answer,
        };
        let rows = match self.query(smi::ROWS).await {
            Err(Failure { code: None, answer, .. }) => return answer,
            // GPUs before Ampere remap no rows.
            rows => rows.unwrap_or_default(),
        };
        if self.serials.0 != listing {
            self.serials = (listing.clone(), self.query(smi::SERIALS).await.unwrap_or_default());
        }
        let (passed_through, on_bus) = self.driver.bus();
        Answer::Listed { gpus: smi::gpus(&listing, &rows, &self.serials.1), passed_through, on_bus }
    }
}

pub async fn ask_again_and_again(
    driver: &Driver,
    answers: mpsc::Sender<Answer>,
    of_wear: watch::Sender<wear::Answers>,
) {
    let mut smi = Smi::new(driver);
    loop {
        let answer = smi.ask().await;
        let pause = match &answer {
            Answer::None(_) => SHORT_INTERVAL,
            Answer::Listed { gpus, on_bus, .. } if gpus.len() < on_bus.len() => INTERVAL / 2,
            _ => INTERVAL,
        };
        let is_listed = matches!(answer, Answer::Listed { .. });
        if answers.send(answer).await.is_err() {
            return;
        }
        of_wear.send_replace(if is_listed { smi.ask_about_wear().await } else { wear::Answers::default() });
        tokio::time::sleep(pause).await;
    }
}

#[cfg(test)]
mod tests {
    use clap::{Args, FromArgMatches};

    use super::*;

    #[tokio::test]
    async fn a_call_that_hangs_means_unknown_and_is_killed() {
        let flags = Driver::augment_args(clap::Command::new("")).get_matches_from([""]);
        let driver = Driver::from_arg_matches(&flags).unwrap();
        let mut smi = Smi::new(&driver);
        let failure = smi.run(Command::new("sleep").arg("600"), Duration::from_millis(50)).await.err().unwrap();
        assert_eq!(failure.answer, Answer::None("nvidia-smi does not answer".into()));
        assert_eq!(smi.hung.as_mut().unwrap().wait().await.unwrap().code(), None);
        assert_eq!(smi.run(Command::new("echo").arg("fine"), QUERY_DEADLINE).await.ok().unwrap(), "fine\n");
    }
}

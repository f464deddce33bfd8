//! The health agent: follows the kernel's log, asks `nvidia-smi`, watches the links, and keeps two conditions of its own node
//! true to them.

mod host;
mod links;
mod power;
mod reset;
mod smi;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
use k8s_openapi::jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};
use tracing::{info, warn};

use self::host::{Host, Log};
use super::{Error, persist, until_terminated};
use crate::cluster::{self, Client, Events};
use crate::faults::wear::Answers;
use crate::faults::{Finding, Ledger, Report, Table};
use crate::json::{items, text};
use crate::model::keys::health::{FAULT, WEAR};
use crate::model::{Action, Change, Event, Key, Kind, Subject};
use crate::snapshot::Outcome;

/// How often the log is looked at.
const TICK: Duration = Duration::from_millis(250);

#[derive(Debug, Subcommand)]
pub enum Task {
    /// Report this node's faults until SIGTERM
    Watch(Options),
    /// Report only on this node's ports and PCIe links, until SIGTERM
    WatchLinks {
        #[arg(long, env = "NODE_NAME")]
        node: String,
        /// A directory that outlasts a reboot
        #[arg(long)]
        state: PathBuf,
        #[arg(long, default_value = "/sys")]
        sys: PathBuf,
    },
    /// Reset this node's sick GPUs
    Reset(Host),
    /// Set the power limit of this node's GPUs, once it has a driver
    SetPower(power::Power),
    /// Set it again whenever it is lost, until SIGTERM
    KeepPower(power::Power),
    /// Become the nvidia-smi of a driver's root
    Smi {
        root: PathBuf,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
}

#[derive(Debug, Args)]
pub struct Options {
    #[arg(long, env = "NODE_NAME")]
    node: String,
    #[command(flatten)]
    host: Host,
}

impl Task {
    pub async fn run<E: From<Error>>(&self, connect: impl AsyncFn() -> Result<Client, E>) -> Result<(), E> {
        Ok(match self {
            Self::Watch(options) => until_terminated(serve(options, connect().await?)).await,
            Self::WatchLinks { node, state, sys } => {
                let client = connect().await?;
                until_terminated(async {
                    let answers = watch::channel(Answers::default()).1;
                    watch_links(&client, &own_node(&client, node).await?, [sys, state], answers).await;
                    Ok(())
                })
                .await
            }
            Self::Reset(host) => reset::run(host).await,
            Self::SetPower(power) => until_terminated(power.set()).await,
            Self::KeepPower(power) => until_terminated(power.keep()).await,
            Self::Smi { root, arguments } => Err(smi::become_in(root, arguments).into()),
        }?)
    }
}

async fn own_node(client: &Client, name: &str) -> Result<Value, Error> {
    let attempt = async || match client.get(Kind::Node, name).await {
        Ok(node) => node.map(Ok).ok_or("it does not exist".into()),
        Err(error) if error.code() == Some(403) => {
            Ok(Err(Error::Program(format!("{error}; the chart grants this with its value health.agent.enabled"))))
        }
        Err(error) => Err(error.to_string()),
    };
    persist("read the node", attempt).await
}

/// Tells the node from another that has had its disk.
fn machine(node: &Value) -> String {
    format!(
        "{}/{}",
        text(&node["metadata"]["uid"]),
        text(&node["metadata"]["labels"]["node.kubernetes.io/instance-type"])
    )
}

fn condition<'n>(node: &'n Value, name: &str) -> Option<&'n Value> {
    items(&node["status"]["conditions"]).find(|found| found["type"] == name)
}

/// Which of the log's old records count for an agent without its file. None do on a node that has never had an agent. All do
/// if the last one reported in an earlier boot, which this gives nothing for.
fn last_report(node: &Value, boot: &str) -> Option<Report> {
    let Some(found) = condition(node, FAULT) else {
        return Some(Report { finding: Finding::Well, uptime: None });
    };
    let [status, reason, message] = ["status", "reason", "message"].map(|field| text(&found[field]));
    let booted = Timestamp::now().as_second() - clock_gettime(ClockId::Monotonic).tv_sec;
    let uptime = text(&found["lastHeartbeatTime"]).parse().ok().map(|time: Timestamp| time.as_second() - booted);
    Finding::is_from_boot(message, boot)
        .then(|| Report { finding: Finding::read(status, reason, message, boot), uptime })
}

async fn watch_links(client: &Client, node: &Value, [sys, state]: [&PathBuf; 2], answers: watch::Receiver<Answers>) {
    let (tell, conditions) = watch::channel(None);
    let reported = condition(node, WEAR).map_or("", |found| text(&found["message"]));
    tokio::join!(
        links::follow(sys, state, machine(node), reported, answers, tell),
        report(client, node, WEAR, conditions)
    );
}

async fn serve(Options { node: name, host }: &Options, client: Client) -> Result<(), Error> {
    let (node, boot) = (own_node(&client, name).await?, host.boot()?);
    let stored = host.ledger();
    let agent = Agent {
        host,
        events: Events::start(client.clone(), name.clone()),
        node: (name, text(&node["metadata"]["uid"])),
        boot: &boot,
        history: stored.is_none().then(|| last_report(&node, &boot)).flatten(),
        ledger: stored.unwrap_or_default().resumed(&machine(&node), &boot),
        log: host.log()?,
    };
    let ((tell, conditions), (answer, answers)) = (watch::channel(None), mpsc::channel(1));
    let (of_wear, wear) = watch::channel(Answers::default());
    // These run side by side, so that neither a hung program nor a slow API server keeps the log from being read.
    tokio::select! {
        result = agent.follow(answers, tell) => result,
        () = smi::ask_again_and_again(&host.driver, answer, of_wear) => Ok(()),
        () = watch_links(&client, &node, [&host.driver.sys, &host.state], wear) => Ok(()),
        () = report(&client, &node, FAULT, conditions) => Ok(()),
    }
}

struct Agent<'a> {
    host: &'a Host,
    events: Events,
    /// The node's name and UID.
    node: (&'a str, &'a str),
    boot: &'a str,
    /// Set while an agent without its file has yet to read the log to its end. See `last_report`.
    history: Option<Report>,
    ledger: Ledger,
    log: Log,
}

impl Agent<'_> {
    async fn follow(
        mut self,
        mut answers: mpsc::Receiver<crate::faults::smi::Answer>,
        tell: watch::Sender<Option<Value>>,
    ) -> Result<(), Error> {
        let (table, mut saved): (&Table, _) = (&self.host.table, Value::Null);
        loop {
            let (now, mut notes) = (Timestamp::now().as_second(), Vec::new());
            let is_at_end = self.log.read(|record| {
                notes.extend(match &self.history {
                    Some(reported) => self.ledger.read_history(record, table, now, reported),
                    None => self.ledger.read(record, table, now),
                })
            })?;
            self.history.take_if(|_| is_at_end);
            if let Ok(answer) = answers.try_recv() {
                notes.extend(self.ledger.hear(answer, now));
            }
            // The ledger is stored first, so that a crash cannot repeat an Event. A full disk must not hide a fault.
            let current = json!(self.ledger);
            if current != saved && self.history.is_none() {
                _ = self.host.store(&self.ledger).inspect_err(|cause| warn!(%cause, "cannot store what was read"));
                saved = current;
            }
            for note in notes {
                info!("{note}");
                let about = Subject::new(&Key::new(Kind::Node, self.node.0), self.node.1);
                self.events.publish(&Event::new(about, true, "GPUError", note));
            }
            let finding = self.ledger.finding(table).filter(|_| self.history.is_none());
            let condition = finding.map(|finding| finding.condition(self.boot));
            tell.send_if_modified(|told| std::mem::replace(told, condition.clone()) != condition);
            tokio::time::sleep(if is_at_end { TICK } else { Duration::ZERO }).await;
        }
    }
}

/// Writes the newest condition of this type whenever it differs from the one that the node has.
async fn report(client: &Client, node: &Value, name: &str, mut conditions: watch::Receiver<Option<Value>>) {
    let mut live = condition(node, name).cloned().unwrap_or_default();
    while conditions.changed().await.is_ok() {
        let attempt = async || {
            let Some(mut wanted) = conditions.borrow().clone() else { return Ok(live.clone()) };
            if ["status", "reason", "message"].iter().all(|field| text(&wanted[field]) == text(&live[field])) {
                return Ok(live.clone());
            }
            let now = json!(format!("{:.0}", Timestamp::now()));
            let since = if wanted["status"] == live["status"] { &live["lastTransitionTime"] } else { &now };
            crate::json::merge(&mut wanted, &json!({"lastTransitionTime": since, "lastHeartbeatTime": now}));
            let write = Action::new(
                Key::new(Kind::Node, text(&node["metadata"]["name"])),
                Change::Condition(wanted.clone()),
                "",
            );
            match cluster::perform(client, &write).await {
                Outcome::Done(_) => Ok(wanted),
                outcome => Err(outcome.failure().unwrap_or("the node has gone").into()),
            }
        };
        live = persist("write the node's condition", attempt).await;
    }
}

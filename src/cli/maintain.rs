//! `gpu-operator maintain`: makes, lists and ends a Maintenance.

use std::collections::BTreeSet;
use std::io::{self, Write};

use clap::{Args, Subcommand};
use serde::Deserialize;
use serde_json::{Value, json};

use super::live::{Live, find_node, locate};
use super::output::{Output, plain, table};
use super::{Exit, Failure, Target};
use crate::api::{MaintenanceAction, MaintenanceSpec, MaintenanceStatus, StringMap};
use crate::cluster::perform;
use crate::json::{Shallow, text};
use crate::model::{Action, Change, Kind, keys};
use crate::operands::Manifest;
use crate::plan::check_maintenance;
use crate::snapshot::{Maintenance, View};
use crate::suggest::did_you_mean;
use crate::yaml;

#[derive(Debug, Subcommand)]
pub enum Maintain {
    /// Have nodes drained and rebooted
    Reboot(Scope),
    /// Have nodes drained, and run a privileged container on each
    Run {
        #[command(flatten)]
        scope: Scope,
        /// The container's image
        #[arg(long)]
        image: String,
        /// Reboot each node once the container has passed
        #[arg(long)]
        reboot: bool,
        /// How long the container may take [default: 1h]
        #[arg(long, value_name = "DURATION")]
        timeout: Option<String>,
        /// The container's command. The host's files are at /host
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Have nodes drained and kept out of service until `maintain end`
    Hold(Scope),
    /// Have nodes drained, and run all of health.tests on each
    Test(Scope),
    /// Show each maintenance, and what its nodes wait for. Exits with 3 if any is stalled
    List(Output),
    /// Delete a maintenance. Its nodes return once they are verified
    End {
        /// The maintenance's name
        name: String,
    },
}

#[derive(Debug, Args)]
pub struct Scope {
    /// The name of the new Maintenance
    name: String,
    /// The nodes, with commas between them
    #[arg(long, value_delimiter = ',', required_unless_present = "selector", conflicts_with = "selector")]
    nodes: Vec<String>,
    /// The nodes' labels, such as rack=c
    #[arg(short = 'l', long, value_parser = labels)]
    selector: Option<StringMap>,
    /// Why, for the jobs' owners and for the history
    #[arg(long)]
    reason: String,
    /// No node starts before this time, such as 2027-01-05T09:00:00Z
    #[arg(long, value_name = "TIME")]
    not_before: Option<String>,
    /// Print the Maintenance, for `plan -f -` or for Git, and make nothing
    #[arg(long)]
    dry_run: bool,
}

fn labels(text: &str) -> Result<StringMap, String> {
    let mut labels = StringMap::new();
    for part in text.split(',') {
        let (key, value) = part.split_once('=').ok_or("write KEY=VALUE, with commas between several")?;
        if labels.insert(key.trim().into(), value.trim().into()).is_some() {
            return Err(format!(
                "{} is given twice, and a node must match all; make one Maintenance for each",
                key.trim()
            ));
        }
    }
    Ok(labels)
}

impl Scope {
    async fn make(&self, target: &Target, action: MaintenanceAction, mut spec: Value) -> Result<Exit, Failure> {
        let Self { name, nodes, selector, reason, not_before, .. } = self;
        let nodes = (!nodes.is_empty()).then(|| BTreeSet::from_iter(nodes.iter().filter(|name| !name.is_empty())));
        let common = json!({"action": action, "nodes": nodes, "nodeSelector": selector, "reason": reason, "notBefore": not_before});
        crate::json::merge(&mut spec, &common);
        if !keys::is_object_name(name) {
            return Err(Failure::Refused(format!("the name {name:?} must be lower-case letters, digits, `-` and `.`")));
        }
        let read = MaintenanceSpec::deserialize(&spec).map_err(|error| Failure::Refused(error.to_string()))?;
        check_maintenance(&read).map_err(|invalid| Failure::Refused(invalid.to_string()))?;
        let Manifest { key, body } = Manifest::new(Kind::Maintenance, name, json!({"spec": spec}));
        if self.dry_run {
            return Ok(write!(io::stdout(), "{}", yaml::to_string(&body)).map(|()| Exit::Success)?);
        }
        let mut live = Live::connect(target).await?;
        let snapshot = live.snapshot().await?;
        read.nodes.iter().try_for_each(|node| find_node(&snapshot, node).map(drop))?;
        if snapshot.maintenances.get(name).is_some() {
            return Err(Failure::Refused(format!("the {key} exists; choose another name, or end it first")));
        }
        if let Some(why) = perform(&live.client, &Action::new(key.clone(), Change::Apply(body), "")).await.failure() {
            return Err(Failure::Refused(format!("{key}: {why}")));
        }
        writeln!(io::stdout(), "Made the {key}. `kubectl gpu maintain list` shows what follows.")?;
        Ok(Exit::Success)
    }
}

async fn all(target: &Target) -> Result<Vec<Maintenance>, Failure> {
    let ((client, operator), mut all) = (locate(target).await?, Vec::new());
    if operator.is_none() {
        eprintln!("note: the operator is not installed, so no maintenance goes on and no node returns");
    }
    client.list(Kind::Maintenance, "", |found| all.push(Maintenance::row(Shallow(found.clone())).view)).await?;
    Ok(all)
}

/// A status from before the last edit says nothing of the spec as it is.
fn status_of(found: &Maintenance) -> MaintenanceStatus {
    match found.status.observed_generation == found.generation {
        true => found.status.clone(),
        false => MaintenanceStatus { state: "Unread".into(), ..MaintenanceStatus::default() },
    }
}

fn describe(all: &[Value]) -> String {
    if all.is_empty() {
        return "There is no maintenance.".into();
    }
    let row = |found: &Value| {
        let counts = ["done", "inProgress", "waiting", "failed"].map(|field| found["status"][field].to_string());
        let [name, action, state, reason] =
            [&found["name"], &found["action"], &found["status"]["state"], &found["reason"]]
                .map(|cell| plain(text(cell)));
        [name, action, state].into_iter().chain(counts).chain([reason]).collect()
    };
    let header = ["NAME", "ACTION", "STATUS", "DONE", "IN PROGRESS", "WAITING", "FAILED", "REASON"];
    let notes = all.iter().filter(|found| found["status"]["state"] != "Complete").map(|found| {
        let message = found["status"]["conditions"][0]["message"].as_str();
        let message = message.unwrap_or("the operator has yet to read it; if this lasts, see that it runs");
        format!("\n{}: {}", text(&found["name"]), plain(message))
    });
    table(&header, all.iter().map(row)) + &notes.collect::<String>()
}

impl Maintain {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        match self {
            Self::Reboot(scope) => scope.make(target, MaintenanceAction::Reboot, json!({})).await,
            Self::Test(scope) => scope.make(target, MaintenanceAction::Test, json!({})).await,
            Self::Hold(scope) => scope.make(target, MaintenanceAction::Hold, json!({})).await,
            Self::Run { scope, image, reboot, timeout, command } => {
                let (mut spec, command) = (json!({}), (!command.is_empty()).then_some(command));
                let own = json!({"container": {"image": image, "command": command}, "reboot": reboot.then_some(true), "timeout": timeout});
                crate::json::merge(&mut spec, &own);
                scope.make(target, MaintenanceAction::Run, spec).await
            }
            Self::List(output) => {
                let row = |found: Maintenance| {
                    let (action, reason) = found.spec.as_ref().ok().map(|spec| (spec.action, &spec.reason)).unzip();
                    json!({"name": found.name, "action": action, "reason": reason, "status": status_of(&found)})
                };
                let all: Vec<_> = all(target).await?.into_iter().map(row).collect();
                output.print(&json!({"maintenances": all}), || describe(&all))?;
                Ok(if all.iter().any(|found| found["status"]["state"] == "Stalled") {
                    Exit::Pending
                } else {
                    Exit::Success
                })
            }
            Self::End { name } => {
                let all = all(target).await?;
                if all.iter().all(|found| found.name != *name) {
                    let hint = did_you_mean(name, all.iter().map(|found| found.name.as_str()));
                    return Err(Failure::Refused(format!("there is no Maintenance {name}{hint}")));
                }
                target.connect().await?.delete(Kind::Maintenance, name).await?;
                writeln!(io::stdout(), "Ended the Maintenance {name}. Its nodes return once they are verified.")?;
                Ok(Exit::Success)
            }
        }
    }
}

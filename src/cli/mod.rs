//! The command line.

mod chart;
mod cleanup;
mod dossier;
mod flags;
mod fleet;
mod hand_back;
mod health;
mod history;
mod images;
mod input;
mod live;
mod logging;
mod maintain;
mod mig;
mod node_status;
mod offline;
mod output;
mod plan;
mod pod_settings;
mod render;
mod report;
mod resources;
mod rollout;
mod status;
mod validate;
mod values;
mod verdicts;
mod why;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::CommandFactory;
use tracing::{error, warn};

use self::flags::{Command, Flags};
use crate::api::GPU_CLUSTER_NAME;
use crate::cluster::{self, Address, Client, Definitions};
use crate::model::Kind;
use crate::operands::Settings;
use crate::operands::nvidia::image_variables;
use crate::operator::{self, Options};

const REQUEST_DEADLINE: Duration = Duration::from_secs(60);

/// The exit codes. A wrong command line gives 2.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failure = 1,
    /// Something is not ready, or would change.
    Pending = 3,
}

/// Why a subcommand did not do its work.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(transparent)]
    Connect(#[from] cluster::ConnectError),
    #[error(transparent)]
    Request(#[from] cluster::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Agent(#[from] crate::agent::Error),
    #[error("cannot find the operator; name its namespace with -n: {0}")]
    HiddenOperator(cluster::Error),
    #[error("{0}")]
    Refused(String),
}

impl Failure {
    fn is_forbidden(&self) -> bool {
        matches!(self, Self::Request(error) | Self::HiddenOperator(error) if error.code() == Some(403))
    }
}

/// The cluster and the namespace that the user has asked for.
struct Target {
    address: Address,
    namespace: Option<String>,
}

impl Target {
    async fn connect(&self) -> Result<Client, Failure> {
        let config = self.address.find().await?;
        let namespace = self.namespace.as_ref().unwrap_or(&config.default_namespace).clone();
        Ok(Client::new(config, &namespace, REQUEST_DEADLINE)?)
    }
}

/// Runs the `gpu-operator` program with the process's arguments and environment.
pub fn main() -> ExitCode {
    let flags = Flags::of_process();
    let exit = match &flags.command {
        Some(command) => run_command(command, &flags).unwrap_or_else(|failure| {
            // A broken pipe is not reported, since it is normal when the output goes to `head`.
            if !matches!(&failure, Failure::Io(error) if error.kind() == io::ErrorKind::BrokenPipe) {
                eprintln!("error: {failure}");
            }
            Exit::Failure
        }),
        None => {
            run_operator(flags).inspect_err(|failure| error!("{failure}")).map_or(Exit::Failure, |()| Exit::Success)
        }
    };
    ExitCode::from(exit as u8)
}

fn run_command(command: &Command, flags: &Flags) -> Result<Exit, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let target = &Target { address: flags.address(), namespace: flags.namespace.clone() };
    let result = runtime.block_on(async {
        match command {
            Command::Status(status) => status.run(target).await,
            Command::Nodes(fleet) => fleet.nodes(target).await,
            Command::Pods(fleet) => fleet.pods(target).await,
            Command::Map(map) => map.run(target).await,
            Command::History(history) => history.run(target).await,
            Command::Maintain(maintain) => maintain.run(target).await,
            Command::Why(why) => why.run(target).await,
            Command::Plan(plan) => plan.run(target).await,
            Command::Rollout(rollout) => rollout.run(target).await,
            Command::Health(health) => health.run(target).await,
            Command::Repair(word) => word.say(target, "repair").await,
            Command::Quarantine(quarantine) => quarantine.run(target).await,
            Command::Test(word) => word.say(target, "test").await,
            Command::Release(word) => word.say(target, "release").await,
            Command::HandBack(step) => step.run(target).await,
            Command::Render(render) => render.run(target),
            Command::Validate(validate) => validate.run(target),
            Command::Images(images) => images.run(target).await,
            Command::Values(values) => values.run(target).await,
            Command::Report(report) => report.run(target).await,
            Command::Mig(mig) => mig.run(target, &flags.logging).await,
            Command::HealthAgent(task) => {
                logging::start(&flags.logging);
                task.run(async || target.connect().await).await.map(|()| Exit::Success)
            }
            Command::Cleanup(cleanup) => {
                cleanup.run(&target.connect().await?, &mut io::stdout()).await.map(|()| Exit::Success)
            }
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(*shell, &mut Flags::command(), flags::program_name(), &mut script);
                Ok(io::stdout().write_all(&script).map(|()| Exit::Success)?)
            }
            Command::DeleteGpuCluster => {
                let client = target.connect().await?;
                while client.delete(Kind::GpuCluster, GPU_CLUSTER_NAME).await? {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Ok(Exit::Success)
            }
            Command::DeleteCrds { with_nfd_crds } => {
                let definitions = Definitions { with_nfd: *with_nfd_crds, with_amd: false, with_nvidia: true };
                definitions.delete(&target.connect().await?, |name| eprintln!("Deleted the CRD {name}")).await?;
                Ok(Exit::Success)
            }
        }
    });
    // A name lookup that hangs must not keep the process.
    runtime.shutdown_background();
    result
}

fn run_operator(flags: Flags) -> Result<(), operator::Error> {
    logging::start(&flags.logging);
    if flags.logging.zap_stacktrace_level.is_some() {
        warn!("--zap-stacktrace-level has no effect: errors are logged with their causes instead");
    }
    let variables =
        std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    let images = image_variables(variables);
    let address = flags.address();
    // clap requires this flag when there is no subcommand.
    let namespace = flags.operator_namespace.unwrap_or_default();
    let lease_namespace = flags.leader_elect_namespace.filter(|namespace| !namespace.is_empty());
    operator::run(Options {
        lease: flags
            .leader_elect
            .then(|| (lease_namespace.unwrap_or_else(|| namespace.clone()), flags.leader_lease_renew_deadline)),
        settings: Settings {
            namespace,
            images,
            serves_amd: flags.amd,
            only_amd: flags.only_amd,
            serves_node_maintenance: flags.serve_node_maintenance,
            cloud_lead: flags.cloud_notice_lead,
        },
        address,
        definitions: flags.upgrade_crds.then_some(Definitions {
            with_nfd: flags.with_nfd_crds,
            with_amd: flags.amd,
            with_nvidia: !flags.only_amd,
        }),
        metrics_address: flags.metrics_bind_address,
        health_address: flags.health_probe_bind_address,
    })
}

//! The program's flags, which include all of NVIDIA's operator's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{ArgAction, CommandFactory, FromArgMatches, Parser, Subcommand};

use super::cleanup::Cleanup;
use super::fleet::Fleet;
use super::hand_back::HandBack;
use super::health::{Health, Quarantine, Word};
use super::logging::Logging;
use super::mig::Mig;
use super::rollout::Rollout;
use super::{
    images::Images, plan::Plan, render::Render, report::Report, status::Status, validate::Validate, values::Values,
};
use crate::cluster::Address;

/// A Kubernetes operator that makes GPU nodes work. Without a command, it runs the operator.
#[derive(Debug, Parser)]
#[command(name = "gpu-operator", version, args_override_self = true, subcommand_negates_reqs = true)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// The namespace that the operands run in
    #[arg(long, env = "OPERATOR_NAMESPACE", value_name = "OPERATOR_NAMESPACE", value_parser = namespace)]
    #[arg(required = true)]
    pub operator_namespace: Option<String>,
    /// A kubeconfig file to use instead of $KUBECONFIG or the pod's service account
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use instead of its current one
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// For commands: the operator's namespace [default: where it is installed]. For `pods`, any other lists only its own
    #[arg(short, long, global = true, value_name = "NAME", value_parser = namespace)]
    pub namespace: Option<String>,
    /// Create or update the operator's CRDs at the start
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value = "true", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub upgrade_crds: bool,
    /// Make --upgrade-crds cover the CRDs of Node Feature Discovery too
    #[arg(long)]
    pub with_nfd_crds: bool,
    /// Serve AMD's DeviceConfig too, and make --upgrade-crds cover its CRD
    #[arg(long)]
    pub amd: bool,
    /// Leave NVIDIA's resources, CRDs and nodes to another operator
    #[arg(long, requires = "amd")]
    pub only_amd: bool,
    /// Serve the NodeMaintenance of Mellanox's maintenance operator, unless that operator is installed
    #[arg(long)]
    pub serve_node_maintenance: bool,
    /// How long before a cloud's maintenance of its host a node is drained; 0s ignores the clouds' notices
    #[arg(long, default_value = CLOUD_LEAD, value_name = "DURATION", value_parser = cloud_lead)]
    pub cloud_notice_lead: i64,
    /// Where to serve /metrics; 0 turns it off
    #[arg(long, default_value = ":8080", value_name = "ADDRESS")]
    pub metrics_bind_address: String,
    /// Where to serve /healthz and /readyz; 0 turns them off
    #[arg(long, default_value = ":8081", value_name = "ADDRESS")]
    pub health_probe_bind_address: String,
    /// Act only while holding the lease
    #[arg(long, action = ArgAction::Set, num_args = 0..=1, require_equals = true, value_name = "BOOL")]
    #[arg(default_value = "false", default_missing_value = "true", value_parser = BoolishValueParser::new())]
    pub leader_elect: bool,
    /// The lease's namespace [default: the operator's]
    #[arg(long, value_name = "NAME")]
    pub leader_elect_namespace: Option<String>,
    /// How long the leader may go without renewing its lease, which lasts 5 s longer
    #[arg(long, default_value = "10s", value_name = "DURATION", value_parser = renew_deadline)]
    pub leader_lease_renew_deadline: Duration,
    #[command(flatten)]
    pub logging: Logging,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show components, pools and upgrades, and why any node is blocked. Exits with 3 unless all is ready
    Status(Status),
    /// List the GPU nodes with their model, use, driver, sharing, node pool, health and pending work
    Nodes(Fleet),
    /// List the pods that hold GPUs
    Pods(Fleet),
    /// Draw the fleet on one screen, with a cell for each node
    Map(super::fleet::map::Map),
    /// Show what has happened to the nodes, and which jobs it has hit
    History(super::history::History),
    /// Make, list or end a maintenance
    #[command(subcommand)]
    Maintain(super::maintain::Maintain),
    /// Say why a job was interrupted, and what is planned for its nodes. It needs only the rights of the job's namespace
    Why(super::why::Why),
    /// Show what would change on the cluster, and write nothing. Exits with 3 if anything would
    Plan(Plan),
    /// Show, pause, resume, approve or retry the rollouts of one driver pool or of the fleet
    #[command(subcommand)]
    Rollout(Rollout),
    /// List the nodes whose GPUs are sick, with the evidence and what comes next. Exits with 3 if there is any, or if
    /// some node's health is not known
    Health(Health),
    /// Have a node drained and rebooted within the budget, whatever health.action says
    Repair(Word),
    /// Keep new jobs off a node until it is released. Its jobs keep running
    Quarantine(Quarantine),
    /// Have a node take all of health.tests as soon as it is idle. No job is evicted
    Test(Word),
    /// Return a sick node to service as it is
    Release(Word),
    /// Print the objects that the operator would make, without a cluster
    Render(Render),
    /// Check resources without a cluster. Exits with 1 if there is an error
    Validate(Validate),
    /// List every image that a configuration needs
    Images(Images),
    /// Make Helm values from a recipe's measurements, from a cluster, or from those of AMD's chart
    Values(Values),
    /// Write an archive for a bug report, without any Secret's content, or print a node's faults for its vendor
    Report(Report),
    /// Remove the node labels and annotations that the operator added, once it is uninstalled
    Cleanup(Cleanup),
    /// Go back to NVIDIA's operator without a driver restart
    #[command(subcommand)]
    HandBack(HandBack),
    /// Work with MIG profiles
    #[command(subcommand)]
    Mig(Mig),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// What the health agent's pods run
    #[command(hide = true, subcommand)]
    HealthAgent(crate::agent::health::Task),
    /// Delete the GPUCluster, and wait until the operator has removed its parts. The chart's hook runs this
    #[command(hide = true)]
    DeleteGpuCluster,
    /// Delete the operator's CRDs, and so every ClusterPolicy, NVIDIADriver and operand. The chart's hook runs this
    #[command(hide = true)]
    DeleteCrds {
        /// Delete the CRDs of Node Feature Discovery too
        #[arg(long)]
        with_nfd_crds: bool,
    },
}

pub const CLOUD_LEAD: &str = "1h";

pub fn cloud_lead(text: &str) -> Result<i64, String> {
    crate::plan::seconds(text, "").map_err(|invalid| invalid.problem)
}

impl Flags {
    /// Exits on a wrong command line. As kubectl's plugin the program never runs the operator.
    pub fn of_process() -> Self {
        let mut command = Self::command();
        if program_name().starts_with("kubectl-") {
            let is_for_commands = |flag: &clap::Arg| flag.is_global_set();
            command = command.bin_name("kubectl gpu").about("Explains and previews what the GPU operator does");
            command = command
                .subcommand_required(true)
                .mut_args(|flag| if is_for_commands(&flag) { flag } else { flag.hide(true).required(false) });
        }
        let matches = command.get_matches_from(with_double_dashes(std::env::args_os()));
        Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())
    }

    pub fn address(&self) -> Address {
        Address { kubeconfig: self.kubeconfig.clone(), context: self.context.clone() }
    }
}

/// The name that the program was started under.
pub fn program_name() -> String {
    let path = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// Go's flags may be written `-leader-elect`.
fn with_double_dashes(args: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let command = Flags::command();
    args.map(move |arg| {
        let name = arg.to_str().and_then(|text| text.strip_prefix('-')?.split('=').next());
        let is_long = name.is_some() && command.get_arguments().any(|flag| flag.get_long() == name);
        if is_long { format!("-{}", arg.display()).into() } else { arg }
    })
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_name = (1..=63).contains(&text.len())
        && text.bytes().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == b'-');
    if is_name { Ok(text.into()) } else { Err("a namespace's name has 1 to 63 lower-case letters, digits and hyphens") }
}

/// A duration as Go writes it, such as `1m30s`. Zero means the default.
fn renew_deadline(text: &str) -> Result<Duration, &'static str> {
    const HINT: &str = "give a duration from 1s to 24h, such as 10s or 1m30s";
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    let seconds = Duration::from(parsed.ok_or(HINT)?).as_secs_f64();
    match seconds {
        0.0 => Ok(Duration::from_secs(10)),
        1.0..=86_400.0 => Ok(Duration::from_secs_f64(seconds)),
        _ => Err(HINT),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        let words = ["gpu-operator", "--operator-namespace=gpu"].into_iter().chain(line.split(' '));
        Flags::try_parse_from(with_double_dashes(words.map(OsString::from)))
    }

    #[test]
    fn flags_are_taken_in_each_of_gos_spellings() {
        let flags =
            parse("-leader-elect -leader-lease-renew-deadline 1m30s --zap-devel=false --zap-log-level=2").unwrap();
        assert!(flags.leader_elect);
        assert_eq!(flags.leader_lease_renew_deadline, Duration::from_secs(90));
        assert!(!parse("--leader-elect --leader-elect=false").unwrap().leader_elect);
    }

    #[test]
    fn a_bad_duration_is_refused_with_an_example() {
        for duration in ["10", "ten", "-5s", "1e400s", "5ms"] {
            let error = parse(&format!("--leader-lease-renew-deadline={duration}")).unwrap_err();
            assert!(error.to_string().contains("such as 10s"), "{error}");
        }
    }
}

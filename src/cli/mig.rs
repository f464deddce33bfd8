//! `gpu-operator mig`: checks files of MIG profiles, draws layouts, and runs the agent on a node.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::{Value, json};

use super::logging::{self, Logging};
use super::output::{Output, findings};
use super::{Exit, Failure, Target, input};
use crate::mig::{self, File, Severity};
use crate::{agent, yaml};

/// Characters for each memory slice in a drawing.
const SLICE_WIDTH: usize = 9;

#[derive(Debug, Subcommand)]
pub enum Mig {
    /// Check MIG profiles without a cluster. Exits with 1 if there is an error
    Check {
        /// The profiles, a ConfigMap that holds them, or Helm values; - for standard input
        file: PathBuf,
        #[command(flatten)]
        output: Output,
    },
    /// Draw every full layout that a GPU model allows
    Layouts {
        /// A name such as "H100 80GB", or a device filter such as 0x233010DE
        #[arg(required = true)]
        model: Vec<String>,
        #[command(flatten)]
        output: Output,
    },
    /// Copy this program into a directory. An init container of the MIG manager runs this
    #[command(hide = true)]
    Install { directory: PathBuf },
    /// Run NVIDIA's MIG manager with the generated and the custom profiles
    #[command(hide = true)]
    Agent(agent::mig::Options),
}

impl Mig {
    pub async fn run(&self, target: &Target, logging: &Logging) -> Result<Exit, Failure> {
        match self {
            Self::Check { file, output } => return check(file, *output),
            Self::Layouts { model, output } => return layouts(&model.join(" "), *output),
            Self::Install { directory } => _ = std::fs::copy(std::env::current_exe()?, directory.join("gpu-operator"))?,
            Self::Agent(options) => {
                logging::start(logging);
                agent::mig::run(options, target.connect().await?.within(&options.pod_namespace)).await?;
            }
        }
        Ok(Exit::Success)
    }
}

/// The files of profiles in `text`, each with the name of the ConfigMap that holds it, if one does.
fn files(text: &str) -> Result<Vec<(String, File)>, Failure> {
    let documents = yaml::read(text).unwrap_or_default().values;
    let documents: Vec<_> = documents
        .iter()
        .flat_map(|document| document["items"].as_array().map_or(std::slice::from_ref(document), Vec::as_slice))
        .collect();
    let held = |document: &Value| {
        let (holder, name) = match document.pointer("/migManager/config") {
            Some(values) => (values, &values["name"]),
            None => (document, &document["metadata"]["name"]),
        };
        let file = holder["data"][mig::KEY].as_str()?;
        // Other programs' ConfigMaps have a key of this name too.
        (documents.len() == 1 || file.contains("mig-"))
            .then(|| (format!("ConfigMap {}: ", name.as_str().unwrap_or_default()), File::read(file)))
    };
    let held: Vec<_> = documents.iter().copied().filter_map(held).collect();
    if !held.is_empty() {
        Ok(held)
    } else if documents.iter().any(|document| document["kind"].is_string() || document["migManager"].is_object()) {
        Err(Failure::Refused(format!(
            "the file holds no MIG profiles; check the ConfigMap that has them under the key {}",
            mig::KEY
        )))
    } else {
        Ok(vec![(String::new(), File::read(text))])
    }
}

fn check(path: &Path, output: Output) -> Result<Exit, Failure> {
    let (mut profiles, mut errors, mut warnings) = (0, Vec::new(), Vec::new());
    for (holder, file) in files(&input::read(path)?)? {
        profiles += file.layouts.len();
        for finding in file.all_findings() {
            let list = if finding.severity == Severity::Warning { &mut warnings } else { &mut errors };
            list.push(format!("{holder}{}", finding.text));
        }
    }
    output.print(&json!({"profiles": profiles, "errors": errors, "warnings": warnings}), || {
        format!(
            "{}Profiles: {profiles}, errors: {}, warnings: {}",
            findings(&errors, &warnings),
            errors.len(),
            warnings.len()
        )
    })?;
    Ok(if errors.is_empty() { Exit::Success } else { Exit::Failure })
}

fn layouts(model: &str, output: Output) -> Result<Exit, Failure> {
    let (name, model) = mig::find_model(model).map_err(Failure::Refused)?;
    let (variants, plain): (Vec<_>, Vec<_>) =
        model.profiles().into_iter().partition(|profile| profile.name.contains(['+', '-']));
    let layouts = mig::full_layouts(model, &plain);
    let listed = layouts
        .iter()
        .map(|layout| layout.iter().map(|(profile, start)| json!({"profile": profile.name, "start": start})).collect());
    let result = json!({"model": name, "inferred": !model.is_confirmed, "layouts": listed.collect::<Vec<Value>>()});
    output.print(&result, || {
        let memory = plain.iter().map(|profile| profile.memory).max().unwrap_or_default();
        let mut text = format!(
            "{name}: {} compute slices, and {memory} memory slices from left to right\n\n",
            model.compute_slices()
        );
        for layout in &layouts {
            let mut line = String::new();
            for (profile, start) in layout {
                let (gap, width) =
                    (usize::from(*start) * SLICE_WIDTH - line.len(), usize::from(profile.memory) * SLICE_WIDTH - 2);
                line += &format!("{}[{:^width$}]", " ".repeat(gap), profile.name);
            }
            text += &(line + "\n");
        }
        let variants: Vec<_> =
            variants.iter().map(|profile| format!("{} (at most {})", profile.name, profile.most)).collect();
        text += &format!("\nIn place of a partition of the same size: {}\n", variants.join(", "));
        if !model.is_confirmed {
            text += "This geometry is inferred from other models. `nvidia-smi mig -lgipp` shows the real one.";
        }
        text
    })?;
    Ok(Exit::Success)
}

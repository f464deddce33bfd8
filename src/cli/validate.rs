//! `gpu-operator validate`: what the API server or the operator would refuse, without a cluster.

use clap::Args;
use serde_json::json;

use super::offline::Fleet;
use super::output::{Output, findings};
use super::resources::{Problem, Resources, steps_of};
use super::{Exit, Failure, Target};
use crate::model::{Key, Kind};

#[derive(Debug, Args)]
pub struct Validate {
    #[command(flatten)]
    fleet: Fleet,
    #[command(flatten)]
    output: Output,
}

impl Validate {
    pub fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut resources = Resources::examine(&self.fleet.files, target)?;
        let (mut errors, mut warnings) = (std::mem::take(&mut resources.problems), Vec::new());
        // A Maintenance says nothing of operands, so there is nothing to render for it.
        let is_only_work = !resources.items.is_empty() && resources.items.iter().all(|item| item.is(Kind::Maintenance));
        if errors.is_empty() && !is_only_work {
            let rendering = self.fleet.render(&resources, target)?;
            let mistakes = &rendering.forecast.last.mistakes;
            let faults =
                rendering.faults().into_iter().filter(|(_, message)| mistakes.iter().all(|mistake| mistake != message));
            errors.extend(faults.map(|(key, message)| locate(&resources, key, message)));
            errors.extend(mistakes.iter().map(|mistake| locate(&resources, &Key::new(Kind::ConfigMap, ""), mistake)));
            for (key, status) in &rendering.forecast.last.verdicts {
                let others = status.notices.iter().filter(|notice| !mistakes.contains(notice));
                warnings.extend(others.map(|notice| locate(&resources, key, notice)));
            }
            let absent = |key: &Key| format!("{key} is not among the files; it must exist in the operator's namespace");
            warnings.extend(rendering.assumed.iter().map(|key| locate(&resources, key, &absent(key))));
        }
        self.output.print(&json!({"errors": errors, "warnings": warnings}), || {
            format!("{}Errors: {}, warnings: {}", findings(&errors, &warnings), errors.len(), warnings.len())
        })?;
        Ok(if errors.is_empty() { Exit::Success } else { Exit::Failure })
    }
}

/// The planner's messages about a setting start with its path, and those about a ConfigMap with its name.
fn locate(resources: &Resources, about: &Key, message: &str) -> Problem {
    let (first, rest) = message.split_once(' ').unwrap_or_default();
    let config_map = rest.split_once(": ").filter(|_| first == Kind::ConfigMap.name());
    let (key, path, message) = match config_map {
        Some((name, rest)) => (Key::new(Kind::ConfigMap, name), "data", rest),
        None if first.starts_with("spec.") => (about.clone(), first.trim_end_matches(':'), rest),
        None => (about.clone(), "", message),
    };
    if let Some(problem) = resources.problem_in_values(message) {
        return problem;
    }
    match resources.find(&key) {
        Some(item) => Problem { field: path.into(), ..resources.problem(item, &steps_of(path), message.into()) },
        None => Problem { file: String::new(), line: None, field: path.into(), message: message.into() },
    }
}

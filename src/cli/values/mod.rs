//! `gpu-operator values`: Helm values from measurements, those in a recipe or those of a live cluster.

mod mapping;
mod measure;
mod pins;
mod recipe;

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::{ArgGroup, Args};
use serde_json::Value;

use super::output::Output;
use super::{Exit, Failure, Target, input};
use crate::{json, yaml};

/// By `subtype.key`, such as `mig.strategy`.
type Measurements = BTreeMap<String, String>;

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("source").required(true))]
pub struct Values {
    /// A file of measurements; - for standard input
    #[arg(long, value_name = "FILE", group = "source")]
    recipe: Option<PathBuf>,
    /// Measure the cluster instead
    #[arg(long, group = "source")]
    from_cluster: bool,
    #[command(flatten)]
    output: Output,
}

impl Values {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let mut notes = Vec::new();
        let (measurements, mut values) = match &self.recipe {
            Some(path) => {
                let read = recipe::read(&input::read(path)?, &mut notes);
                (read.map_err(|why| Failure::Refused(format!("{}: {why}", path.display())))?, Value::Null)
            }
            None => {
                let client = target.connect().await?;
                (measure::cluster(&client, &mut notes).await?, pins::cluster(&client).await?)
            }
        };
        json::merge(&mut values, &mapping::values(&measurements, &mut notes).map_err(Failure::Refused)?);
        notes.iter().for_each(|note| eprintln!("note: {note}"));
        self.output.print(&values, || yaml::to_string(&values))?;
        Ok(Exit::Success)
    }
}

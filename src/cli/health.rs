//! `gpu-operator health`, `repair` and `release`: list the sick nodes, or ask the operator to repair or release one.

use std::io::{self, Write};

use clap::Args;
use serde_json::json;

use super::live::{Live, find_node};
use super::output::{Output, plain, table};
use super::verdicts::examine;
use super::{Exit, Failure, Target};
use crate::model::{Edit, Key, Kind, keys};

#[derive(Debug, Args)]
pub struct Health {
    #[command(flatten)]
    output: Output,
}

impl Health {
    pub async fn run(&self, target: &Target) -> Result<Exit, Failure> {
        let (_, verdicts) = examine(&mut Live::connect(target).await?).await?;
        let sick: Vec<_> = verdicts.iter().flat_map(|(_, status)| &status.sick_nodes).collect();
        let rows = sick.iter().map(|node| {
            vec![
                node.name.clone(),
                node.state.clone(),
                node.resets.to_string(),
                node.reboots.to_string(),
                plain(&node.evidence),
                plain(&node.next),
            ]
        });
        let text = || {
            if sick.is_empty() {
                "No node is sick.".into()
            } else {
                table(&["NODE", "STATE", "RESETS", "REBOOTS", "EVIDENCE", "NEXT"], rows)
            }
        };
        self.output.print(&json!({"sickNodes": sick}), text)?;
        Ok(if sick.is_empty() { Exit::Success } else { Exit::Pending })
    }
}

#[derive(Debug, Args)]
pub struct Word {
    /// The node
    node: String,
}

impl Word {
    pub async fn say(&self, target: &Target, word: &str) -> Result<Exit, Failure> {
        let (mut live, name) = (Live::connect(target).await?, &self.node);
        let snapshot = live.snapshot().await?;
        let node = find_node(&snapshot, name)?;
        if !node.labels.is_true(keys::GPU_PRESENT) && node.labels.get(keys::amd::OWNER).is_none() {
            return Err(Failure::Refused(format!("the operator looks after no GPU on the node {name}")));
        }
        live.edit(&Key::new(Kind::Node, name), &Edit::default().annotation(keys::health::WORD, Some(word)), |_| true)
            .await?;
        writeln!(
            io::stdout(),
            "Asked the operator to {word} the node {name}. `kubectl gpu health` shows what follows."
        )?;
        Ok(Exit::Success)
    }
}

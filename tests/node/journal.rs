//! What the stand-ins have written of their doings.

use std::fs;
use std::path::Path;

use lab::{Result, bail, wait_for};

use crate::machine::JOURNAL;

/// The entries so far. It fails on a stand-in's complaint.
pub fn read() -> Result<String> {
    let text = fs::read_to_string(JOURNAL).unwrap_or_default();
    if text.contains("BROKEN") {
        bail!("a stand-in did not get what its program needs");
    }
    Ok(text)
}

/// Takes the entries so far, and fails unless each chain is in its order.
pub fn expect(chains: &[&[&str]]) -> Result<()> {
    let mut text = String::new();
    // A container without a probe is ready before its program has written anything.
    wait_for("the journal's entries", || {
        text = read()?;
        Ok(chains.concat().iter().all(|entry| text.lines().any(|line| line == *entry)))
    })?;
    for chain in chains {
        let first = |entry: &&str| text.lines().position(|line| line == *entry);
        if !chain.iter().map(first).collect::<Option<Vec<_>>>().is_some_and(|lines| lines.is_sorted()) {
            bail!("the journal does not have {chain:?} in this order");
        }
    }
    Ok(fs::write(JOURNAL, "")?)
}

/// Tells the driver's stand-in how many seconds it takes to load, which must be at least 4.
pub fn set_load_time(seconds: u32) -> Result<()> {
    Ok(fs::write(Path::new(JOURNAL).with_file_name("load-seconds"), seconds.to_string())?)
}

//! The planner's rules, each tried in a small model of a cluster.

mod acceptance;
mod allocation;
mod amd;
mod amd_guards;
mod amd_takeover;
mod bad_input;
mod blame;
mod both_vendors;
mod config_files;
mod controllers;
mod counts;
mod default_versions;
mod detectors;
mod disruption;
mod dra;
mod either_vendor;
mod every_field;
mod examples;
mod fault_trace;
mod fleet_features;
mod forecasts;
mod gangs;
mod guards;
mod health;
mod history;
mod holds;
mod jobs;
mod machines;
mod maintenance;
mod mig;
mod node_labels;
mod node_pools;
mod notices;
mod objects;
mod openshift;
mod pools;
mod registration;
mod releases;
mod repairs;
mod rollout_costs;
mod rollouts;
mod sandbox;
mod schedulers;
mod selectors;
mod shortcut;
mod shorthands;
mod simulation;
mod slices;
mod status;
mod stuck_repairs;
mod takeover;
mod transcripts;
mod trials;
mod upgrades;
mod vendors_programs;
mod world;

use proptest::test_runner::{Config, RngSeed};

fn from_environment<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// `$PROPTEST_CASES` takes the place of `cases`, and `$PROPTEST_RNG_SEED` that of the seed.
fn seeded(cases: u32) -> Config {
    Config {
        cases: from_environment("PROPTEST_CASES").unwrap_or(cases),
        rng_seed: RngSeed::Fixed(from_environment("PROPTEST_RNG_SEED").unwrap_or(0x6770_7573)),
        failure_persistence: None,
        max_shrink_time: from_environment("PROPTEST_MAX_SHRINK_TIME").unwrap_or(60_000),
        ..Config::default()
    }
}

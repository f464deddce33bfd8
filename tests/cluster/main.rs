//! The chart and the program on a real control plane. Each test has a cluster of its own.

mod amd;
mod commands;
mod dra;
mod fault_run;
mod faults;
mod guards;
mod health;
mod installation;
mod jobs;
mod kubeconfigs;
mod life_cycle;
mod maintenance;
mod mig;
mod mistakes;
mod openshift;
mod pools;
mod process;
mod recipes;
mod rights;
mod rollouts;
mod scene;
mod status;
mod switching;
mod takeover;
mod upgrades;

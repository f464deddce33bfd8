//! What the operator does to nodes and pods in one scenario for each cause, write by write. A change to a file under
//! `snapshots/` is a change that users see. `INSTA_UPDATE=always cargo test --lib transcripts` rewrites them.

use std::fmt::Write;

use serde_json::json;

use super::either_vendor::{Pool, pools};
use super::health::{FAULT, watched};
use super::sandbox;
use super::world::{BAD, NEW, OLD, World, fleet};
use crate::model::{Action, Change, Kind, keys};

/// The keys that the vendors' programs or our documentation name.
fn is_public(key: &str) -> bool {
    !key.starts_with("gpu-operator/") || [keys::amd::STATE, keys::upgrade::FAILURE].contains(&key)
}

fn describe(Action { key, change, events, .. }: &Action) -> Vec<String> {
    let mut lines = match change {
        Change::Patch { edit, .. } if key.kind == Kind::Node => {
            let keys = edit.labels.iter().chain(&edit.annotations).filter(|(key, _)| is_public(key));
            let keys = keys.map(|(key, value)| value.as_ref().map_or(format!("{key}-"), |new| format!("{key}={new}")));
            let cordon = edit.unschedulable.map(|is_set| if is_set { "cordon" } else { "uncordon" }.into());
            let taints =
                edit.taints.iter().map(|all| format!("taints {:?}", Vec::from_iter(all.iter().map(|one| &one.key))));
            keys.chain(cordon).chain(taints).collect()
        }
        Change::Evict { .. } => vec!["evict".into()],
        Change::Delete { .. } if key.kind == Kind::Pod => vec!["delete".into()],
        Change::Apply(_) if key.kind == Kind::Pod => vec!["create".into()],
        _ => Vec::new(),
    };
    lines.extend(events.iter().map(|event| format!("{} for the {}: {}", event.reason, event.about.kind, event.note)));
    lines
}

/// Runs the cluster until it rests.
fn transcribe(world: &mut World) -> String {
    let (mut text, mut quiet) = (String::new(), 0);
    while quiet < 5 {
        let before = world.version;
        for action in world.reconcile() {
            let lines = describe(&action);
            if !lines.is_empty() {
                writeln!(text, "{}\n  {}", action.key, lines.join("\n  ")).unwrap();
            }
        }
        world.run_controllers();
        quiet = if world.version == before { quiet + 1 } else { 0 };
    }
    text
}

fn pin(name: &str, pool: &Pool, text: &str) {
    insta::assert_snapshot!(format!("{name}_{}", pool.vendor.name()), text);
}

#[test]
fn an_upgrade() {
    for mut pool in pools(&[1, 0], json!({})) {
        pool.write_spec(json!({"driver": {"version": NEW}}));
        let text = transcribe(&mut pool);
        pin("upgrade", &pool, &text);
    }
}

#[test]
fn a_failure_and_its_revert() {
    for mut pool in pools(&[1, 1], json!({})) {
        pool.write_spec(json!({"driver": {"version": BAD}}));
        let mut text = transcribe(&mut pool);
        pool.now += 7200;
        text += &transcribe(&mut pool);
        pool.write_spec(json!({"driver": {"version": OLD}}));
        text += &transcribe(&mut pool);
        pin("failure", &pool, &text);
    }
}

#[test]
fn a_repair() {
    for mut pool in watched(json!({"action": "Repair"})) {
        let (node, mut text) = (pool.name(0), String::new());
        for status in ["True", "False"] {
            pool.set_condition(&node, json!({"type": FAULT, "status": status}));
            text += &transcribe(&mut pool);
        }
        pin("repair", &pool, &text);
    }
}

#[test]
fn a_mig_layout() {
    let spec = json!({"driver": {"upgradePolicy": {"autoUpgrade": true}}, "dcgm": {"enabled": false}});
    let mut world = World::new(&fleet(2), spec).settled();
    world.add_workload("train", "gpu-0", 1);
    let pools = json!([{"name": "all", "migProfile": "all-1g.10gb"}]);
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"nodePools": pools}}));
    insta::assert_snapshot!(transcribe(&mut world));
}

#[test]
fn another_workload_and_an_operand_with_clients() {
    let mut world = World::new(&fleet(1), sandbox::spec()).settled().with_workloads();
    world.patch(Kind::Node, "gpu-0", json!({"metadata": {"labels": {keys::WORKLOAD: "vm-passthrough"}}}));
    let mut text = transcribe(&mut world);
    world.add_workload("train", "gpu-0", 1);
    world.patch(Kind::ClusterPolicy, "policy", json!({"spec": {"vfioManager": {"env": [{"name": "A"}]}}}));
    text += &transcribe(&mut world);
    insta::assert_snapshot!(text);
}

//! Each folder of `src` uses only those before it, as `docs/architecture.md` lists them.

use std::fs;
use std::path::{Path, PathBuf};

const LAYERS: [&str; 30] = [
    "hash",
    "json",
    "suggest",
    "yaml",
    "api",
    "model",
    "mig",
    "faults",
    "operands",
    "snapshot",
    "plan/status",
    "plan/node",
    "plan/objects",
    "plan/jobs",
    "plan/disruption",
    "plan/rollout",
    "plan/queue",
    "plan/history",
    "plan/orders",
    "plan/causes",
    "plan/guards",
    "plan/health",
    "plan/nvidia",
    "plan/amd",
    "preview",
    "plan/tests",
    "cluster",
    "agent",
    "operator",
    "cli",
];

fn files(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path())).collect(),
        Err(_) => vec![if path.exists() { path } else { path.with_extension("rs") }],
    }
}

/// The paths that a tree such as `a::{b, c::{d, e}}` names, up to where it ends in `text`.
fn paths(text: &str) -> Vec<String> {
    let (mut paths, mut prefixes, mut path) = (Vec::new(), Vec::<String>::new(), String::new());
    for letter in text.chars() {
        match letter {
            '{' if path.ends_with("::") || path.is_empty() => prefixes.push(path.clone()),
            ',' | '}' if !prefixes.is_empty() => {
                paths.push(path);
                if letter == '}' {
                    prefixes.pop();
                }
                path = prefixes.last().cloned().unwrap_or_default();
            }
            _ if letter.is_alphanumeric() || "_:".contains(letter) => path.push(letter),
            _ if prefixes.is_empty() => break,
            _ => {}
        }
    }
    paths.into_iter().chain([path]).collect()
}

#[test]
fn a_grouped_import_names_each_of_its_paths() {
    let found = paths("plan::{Pass, health::{self, Policy},\n    nvidia};\nuse other");
    for path in ["plan::Pass", "plan::health::Policy", "plan::nvidia"] {
        assert!(found.contains(&path.into()), "{found:?}");
    }
    assert!(found.iter().all(|path| !path.contains("other")), "{found:?}");
}

#[test]
fn no_folder_uses_one_that_comes_after_it() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut faults = Vec::new();
    for (index, layer) in LAYERS.iter().enumerate() {
        let mut forbidden: Vec<_> = LAYERS[index + 1..].iter().map(|later| later.replace('/', "::")).collect();
        if forbidden.contains(&"plan::status".into()) {
            forbidden.push("plan".into());
        }
        for file in files(src.join(layer)).iter().filter(|file| file.extension().is_some_and(|ending| ending == "rs")) {
            let text = fs::read_to_string(file).unwrap();
            // In the `mod.rs` of a stage, `super` is the planner.
            let is_stage = layer.starts_with("plan/") && file.ends_with(format!("{layer}/mod.rs"));
            let text = if is_stage { text.replace("super::", "crate::plan::") } else { text };
            for path in text.split("crate::").skip(1).flat_map(paths) {
                let used = forbidden.iter().filter(|later| format!("{path}::").starts_with(&format!("{later}::")));
                faults.extend(used.map(|later| format!("{} uses {later}", file.display())));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

//! Moves the nodes' entries into the history, which is ConfigMaps in the operator's namespace that nothing owns.
//!
//! An entry is stored in its node's record in the same write as what it tells of, and leaves that once the journal is seen
//! to have it. So a crash drops none, and a history that cannot be written holds nothing else up.

use std::collections::HashSet;

use serde_json::json;

use super::node::Draft;
use super::{Pass, Purpose};
use crate::hash::fingerprint;
use crate::model::history::{Entry, KEPT_SECONDS};
use crate::model::keys::upkeep::{ARCHIVE, ENTRIES, HISTORY};
use crate::model::{Action, Change, Key, Kind};
use crate::operands::Manifest;

/// A journal of this many bytes becomes an archive. Each write sends the whole journal, and a ConfigMap holds 1 MiB.
const FULL: usize = 128 * 1024;
/// So does one whose first entry is this old, since only whole archives expire.
const JOURNAL_SECONDS: i64 = 7 * 24 * 3600;
const MOST_ARCHIVES: usize = 256;

/// The ConfigMap that new entries are added to.
pub fn journal() -> Key {
    Key::new(Kind::ConfigMap, "gpu-history")
}

fn write(pass: &mut Pass, key: Key, role: &str, text: &str) {
    let body = json!({"metadata": {"labels": {HISTORY: role}}, "data": {ENTRIES: text}});
    let Manifest { key, body } = Manifest::new(key.kind, &key.name, body);
    pass.plan.actions.push(Action::new(key, Change::Apply(body), "something has happened to a node"));
}

fn time_of(line: Option<&str>) -> Option<i64> {
    serde_json::from_str(line?).ok().map(|entry: Entry| entry.time)
}

/// An archive's name has the time of its last entry, so that names sort by age.
fn archive_of(text: &str) -> Key {
    let time = time_of(text.lines().last()).unwrap_or_default().max(0);
    Key::new(Kind::Archive, format!("gpu-history-{time:012}-{}", fingerprint(text)))
}

fn prune(pass: &mut Pass) {
    let archives: Vec<_> = pass.snapshot.all(Kind::Archive).collect();
    for (age, archive) in archives.into_iter().rev().enumerate() {
        let time = archive.name.split('-').nth(2).and_then(|time| time.parse::<i64>().ok());
        let is_old = time.is_some_and(|time| pass.has_come(time.saturating_add(KEPT_SECONDS)));
        if (age >= MOST_ARCHIVES || is_old) && !archive.terminating {
            let (key, change) = (Key::new(Kind::Archive, &archive.name), Change::Delete { uid: archive.uid.clone() });
            pass.plan.actions.push(Action::new(key, change, "the history keeps only so much"));
        }
    }
}

pub(super) fn file(pass: &mut Pass, drafts: &mut [Draft]) {
    if pass.purpose != Purpose::Act || !pass.can_see(&[Kind::Archive]) {
        return;
    }
    prune(pass);
    if drafts.iter().all(|draft| draft.stored.unfiled == 0) {
        return;
    }
    let (key, snapshot) = (journal(), pass.snapshot);
    let text = snapshot.object(key.kind, &key.name).and_then(|live| live.journal.as_deref()).unwrap_or_default();
    let (filed, mut new) = (HashSet::<&str>::from_iter(text.lines()), Vec::new());
    for draft in drafts.iter_mut().filter(|draft| draft.stored.unfiled > 0) {
        pass.plan.singled_out.insert(draft.node.name.clone());
        let unsaved = draft.record.unfiled.split_off(draft.stored.unfiled.min(draft.record.unfiled.len()));
        draft.record.unfiled.retain(|entry| !filed.contains(json!(entry).to_string().as_str()));
        new.extend(draft.record.unfiled.iter().cloned());
        draft.record.unfiled.extend(unsaved);
    }
    if new.is_empty() {
        return;
    }
    let mut text = text.to_owned();
    if text.len() >= FULL
        || time_of(text.lines().next()).is_some_and(|time| time.saturating_add(JOURNAL_SECONDS) < pass.now)
    {
        let archive = archive_of(&text);
        let is_expired = time_of(text.lines().last()).is_some_and(|time| time.saturating_add(KEPT_SECONDS) <= pass.now);
        if snapshot.object(archive.kind, &archive.name).is_none() && !is_expired {
            return write(pass, archive, ARCHIVE, &text);
        }
        text.clear();
    }
    new.sort();
    for entry in new {
        if text.len() >= FULL {
            break;
        }
        text += &format!("{}\n", json!(entry));
        pass.plan.filed.push(entry);
    }
    write(pass, key, "journal", &text);
}

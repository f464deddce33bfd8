//! The views of one kind of object, kept from going back in time.

use std::collections::BTreeMap;
use std::ops::Bound;

use arcstr::ArcStr;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::Snapshot;

/// A slim view, read straight from the API server's JSON.
pub trait View: Clone + PartialEq + std::fmt::Debug + Send + 'static {
    /// The fields to parse; the rest of the JSON is skipped.
    type Wire: DeserializeOwned;

    fn row(wire: Self::Wire) -> Row<Self>;

    /// Whether the object is worth a row. If not, it counts as deleted.
    fn is_kept(&self) -> bool {
        true
    }

    /// Whether the change to this view can wait until a status is next brought up to date. An object that has just come
    /// or gone has no `_before`.
    fn is_minor_change(&self, _before: Option<&Self>) -> bool {
        false
    }

    /// Whether this view may be what a node's taint waits for, so that no change to it is minor.
    fn is_awaited(&self, _snapshot: &Snapshot) -> bool {
        false
    }
}

#[derive(Clone, Debug)]
pub struct Row<V> {
    pub key: ArcStr,
    /// The `resourceVersion`, a number that grows with every write to a kind.
    pub version: u64,
    pub view: V,
}

impl<V> Row<V> {
    pub fn new(key: impl Into<ArcStr>, version: &str, view: V) -> Self {
        Self { key: key.into(), version: version.parse().unwrap_or_default(), view }
    }
}

impl<'de, V: View> Deserialize<'de> for Row<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        V::Wire::deserialize(deserializer).map(V::row)
    }
}

/// A row's key, and the view that it had before, if it had one.
pub type RowChange<V> = (ArcStr, Option<Box<V>>);

/// Beyond this many, a record of changes saves nobody any work.
const MOST_CHANGES: usize = 1000;

#[derive(Clone, Debug)]
pub struct Table<V> {
    /// The views are boxed, since a tree's nodes are little more than half full.
    rows: BTreeMap<ArcStr, (u64, Box<V>)>,
    /// The newest version that the watch has delivered.
    watched: u64,
    /// See `take_changes`.
    changes: Option<Vec<RowChange<V>>>,
}

impl<V> Default for Table<V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), watched: 0, changes: None }
    }
}

impl<V: PartialEq> Table<V> {
    pub fn get(&self, key: &str) -> Option<&V> {
        self.rows.get(key).map(|(_, view)| &**view)
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn version(&self, key: &str) -> Option<u64> {
        self.rows.get(key).map(|(version, _)| *version)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.rows.values().map(|(_, view)| &**view)
    }

    pub fn with_keys(&self) -> impl Iterator<Item = (&str, &V)> {
        self.rows.iter().map(|(key, (_, view))| (key.as_str(), &**view))
    }

    pub fn with_prefix<'t, 'p>(&'t self, prefix: &'p str) -> impl Iterator<Item = &'t V> + use<'t, 'p, V> {
        let rest = self.rows.range::<str, _>((Bound::Included(prefix), Bound::Unbounded));
        rest.take_while(move |(key, _)| key.starts_with(prefix)).map(|(_, (_, view))| &**view)
    }

    pub fn with_versions(&self) -> impl Iterator<Item = (u64, &V)> {
        self.rows.values().map(|(version, view)| (*version, &**view))
    }

    /// Takes a row from the watch, and says whether the view changed.
    pub fn observe(&mut self, row: Row<V>) -> bool {
        self.watched = self.watched.max(row.version);
        self.store(row)
    }

    /// Takes a deletion from the watch.
    pub fn forget(&mut self, row: &Row<V>) -> bool {
        self.watched = self.watched.max(row.version);
        if self.version(&row.key).is_some_and(|version| version > row.version) {
            return false;
        }
        let Some((_, before)) = self.rows.remove(&row.key) else { return false };
        self.record((row.key.clone(), Some(before)));
        true
    }

    /// Takes the answer to a write of ours, so that the next plan sees it even if the watch is behind.
    pub fn overlay(&mut self, row: Row<V>) {
        if row.version > self.watched {
            self.store(row);
        }
    }

    /// Takes a fresh list. It may have been read just before one of our writes, whose answer is then kept.
    pub fn replace(&mut self, listed: Self) {
        let old = std::mem::replace(self, Self { changes: None, ..listed });
        for (key, (version, view)) in old.rows.into_iter().filter(|(_, (version, _))| *version > old.watched) {
            if self.rows.contains_key(&key) {
                self.store(Row { key, version, view: *view });
            }
        }
    }

    /// Drops all that `replace` would, so that a fresh list does not double the memory.
    pub fn make_room(&mut self) {
        self.changes = None;
        self.rows.retain(|_, (version, _)| *version > self.watched);
    }

    /// Stores a row whatever its version.
    pub fn put(&mut self, row: Row<V>) {
        self.changes = None;
        self.rows.insert(row.key, (row.version, Box::new(row.view)));
    }

    pub fn edit(&mut self, key: &str, change: impl FnOnce(&mut V)) {
        self.changes = None;
        if let Some((_, view)) = self.rows.get_mut(key) {
            change(view);
        }
    }

    pub fn retain(&mut self, wanted: impl Fn(&V) -> bool) {
        self.changes = None;
        self.rows.retain(|_, (_, view)| wanted(view));
    }

    /// A copy with only these rows.
    pub fn part<'k>(&self, keys: impl Iterator<Item = &'k str>) -> Self
    where
        V: Clone,
    {
        let rows =
            keys.filter_map(|key| self.rows.get_key_value(key)).map(|(key, row)| (key.clone(), row.clone())).collect();
        Self { rows, ..Self::default() }
    }

    /// What has changed since the last call, or nothing if any row may have.
    pub fn take_changes(&mut self) -> Option<Vec<RowChange<V>>> {
        self.changes.replace(Vec::new())
    }

    /// Whether any row has changed since the last call, apart from updates for which `is_same(before, now)` holds.
    pub fn take_any_change(&mut self, is_same: impl Fn(&V, &V) -> bool) -> bool {
        let Some(changes) = self.take_changes() else { return true };
        !changes.iter().all(|(key, before)| before.as_ref().zip(self.get(key)).is_some_and(|(a, b)| is_same(a, b)))
    }

    fn record(&mut self, change: RowChange<V>) {
        self.changes.take_if(|changes| changes.len() >= MOST_CHANGES);
        if let Some(changes) = &mut self.changes {
            changes.push(change);
        }
    }

    fn store(&mut self, row: Row<V>) -> bool {
        let Some((version, view)) = self.rows.get_mut(&row.key) else {
            self.record((row.key.clone(), None));
            self.rows.insert(row.key, (row.version, Box::new(row.view)));
            return true;
        };
        if *version > row.version {
            return false;
        }
        *version = row.version;
        if **view == row.view {
            return false;
        }
        let before = std::mem::replace(view, Box::new(row.view));
        self.record((row.key, Some(before)));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(version: u64, view: char) -> Row<char> {
        Row { key: "node".into(), version, view }
    }

    #[test]
    fn a_late_event_does_not_undo_our_own_write() {
        let mut table = Table::default();
        table.overlay(row(5, 'b'));
        assert!(!table.observe(row(4, 'a')));
        assert!(!table.forget(&row(3, 'a')));
        assert_eq!(table.get("node"), Some(&'b'));
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let mut table = Table::default();
        table.observe(row(4, 'a'));
        table.forget(&row(6, 'b'));
        table.overlay(row(5, 'b'));
        assert_eq!(table.get("node"), None);
    }

    #[test]
    fn a_list_that_was_read_before_our_write_does_not_undo_it() {
        let (mut table, mut listed) = (Table::default(), Table::default());
        listed.observe(row(4, 'a'));
        table.observe(Row { key: "other".into(), ..row(3, 'c') });
        table.overlay(row(5, 'b'));
        table.make_room();
        assert_eq!(table.get("other"), None);
        table.replace(listed);
        assert_eq!(table.get("node"), Some(&'b'));
        table.replace(Table::default());
        assert_eq!(table.get("node"), None);
    }

    #[test]
    fn a_heartbeat_moves_the_version_but_is_no_change() {
        let mut table = Table::default();
        assert!(table.observe(row(4, 'a')));
        assert!(!table.observe(row(5, 'a')));
        assert_eq!(table.version("node"), Some(5));
    }
}

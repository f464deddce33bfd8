//! Labels whose text is shared between objects. A fleet's nodes have a hundred each, nearly all the same, and each of a
//! node's heartbeats repeats them.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::action::Changes;
use crate::api::StringMap;

type Pair = (String, String);

#[derive(Clone, Debug, Default)]
pub struct Labels {
    /// Nodes of one kind share this whole set, so a plan finds it in the processor's cache.
    common: Arc<Sorted>,
    /// The labels whose value differs on each node, as `is_own` decides.
    own: Option<Arc<Sorted>>,
}

/// Whether each node has another value for this key. The planner reads these only for users' selectors.
fn is_own(key: &str) -> bool {
    // Every look-up asks this, so it compares the key's end in one step before it compares any text.
    matches!(key.as_bytes().last_chunk(), Some(b"hostname" | b"imestamp" | b"tance-id" | b"chine-id"))
        && ["hostname", ".timestamp", "instance-id", "machine-id"].iter().any(|end| key.ends_with(end))
}

/// Labels in the order of their keys' digests. A search reads the digests, which lie together in memory, and seldom
/// more than one key.
#[derive(Debug, Default, PartialEq)]
struct Sorted {
    digests: Box<[u16]>,
    pairs: Box<[Arc<Pair>]>,
}

impl Sorted {
    fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|pair| (pair.0.as_str(), pair.1.as_str()))
    }

    fn get(&self, key: &str) -> Option<&str> {
        let (Self { digests, pairs }, wanted) = (self, digest(key));
        let first = digests.partition_point(|found| *found < wanted);
        let mut candidates = (first..digests.len()).take_while(|at| digests[*at] == wanted).map(|at| &pairs[at]);
        candidates.find(|pair| pair.0 == key).map(|pair| pair.1.as_str())
    }
}

/// A key's length, and a hash of its end, since keys have long prefixes in common.
fn digest(key: &str) -> u16 {
    let end = key.as_bytes().last_chunk().map_or(0, |end| u64::from_le_bytes(*end));
    let [hash, ..] = end.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_be_bytes();
    u16::from_be_bytes([key.len().try_into().unwrap_or(u8::MAX), hash])
}

#[derive(Default)]
struct Pool {
    pairs: HashSet<Arc<Pair>>,
    /// The sets by the hash of their `Spelling`. The hasher's key is random, so nobody can craft a collision.
    sets: HashMap<u64, Arc<Sorted>>,
    sweep_at: usize,
}

thread_local! {
    static POOL: RefCell<Pool> = RefCell::default();
}

impl Pool {
    fn share(&mut self, pair: Pair) -> Arc<Pair> {
        self.pairs.get(&pair).cloned().unwrap_or_else(|| {
            let shared = Arc::new(pair);
            self.pairs.insert(Arc::clone(&shared));
            shared
        })
    }

    fn sorted(&mut self, spelling: &Spelling) -> Arc<Sorted> {
        let hash = self.sets.hasher().hash_one(spelling);
        if let Some(known) = self.sets.get(&hash) {
            return known.clone();
        }
        if self.sets.len() >= self.sweep_at {
            self.sets.retain(|_, sorted| Arc::strong_count(sorted) > 1);
            self.pairs.retain(|pair| Arc::strong_count(pair) > 1);
            self.sweep_at = self.sets.len() * 5 / 4 + 256;
        }
        let mut pairs: Vec<_> = spelling.pairs().map(|(key, value)| self.share((key.into(), value.into()))).collect();
        pairs.sort_unstable_by(|a, b| (digest(&a.0), &a.0).cmp(&(digest(&b.0), &b.0)));
        let sorted = Sorted { digests: pairs.iter().map(|pair| digest(&pair.0)).collect(), pairs: pairs.into() };
        self.sets.entry(hash).or_insert(sorted.into()).clone()
    }
}

/// Keys and values by turns in one string, by which known labels are recognised without an allocation for each.
#[derive(Hash)]
struct Spelling {
    text: String,
    bounds: Vec<usize>,
}

impl Spelling {
    fn new() -> Self {
        // Room for a pod's labels.
        let mut bounds = Vec::with_capacity(16);
        bounds.push(0);
        Self { text: String::with_capacity(256), bounds }
    }

    fn push(&mut self, word: &str) {
        self.text.push_str(word);
        self.bounds.push(self.text.len());
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.bounds.windows(3).step_by(2).map(|at| (&self.text[at[0]..at[1]], &self.text[at[1]..at[2]]))
    }
}

/// Labels while they are being read.
struct Spellings {
    common: Spelling,
    own: Option<Spelling>,
}

impl Spellings {
    fn new() -> Self {
        Self { common: Spelling::new(), own: None }
    }

    /// Takes a key, and gives the place for its value.
    fn push_key(&mut self, key: &str) -> &mut Spelling {
        let spelling = if is_own(key) { self.own.get_or_insert_with(Spelling::new) } else { &mut self.common };
        spelling.push(key);
        spelling
    }

    fn into_labels(self) -> Labels {
        POOL.with_borrow_mut(|pool| Labels {
            common: pool.sorted(&self.common),
            own: self.own.map(|own| pool.sorted(&own)),
        })
    }
}

impl<'de> Visitor<'de> for Spellings {
    type Value = Labels;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Labels, A::Error> {
        while let Some(spelling) = map.next_key_seed(word(|key| self.push_key(key)))? {
            map.next_value_seed(word(|value| spelling.push(value)))?;
        }
        Ok(self.into_labels())
    }
}

/// Hands a string to a function without copying it.
struct Word<F>(F);

fn word<T, F: FnOnce(&str) -> T>(take: F) -> Word<F> {
    Word(take)
}

impl<'de, T, F: FnOnce(&str) -> T> DeserializeSeed<'de> for Word<F> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<T, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<T, F: FnOnce(&str) -> T> Visitor<'_> for Word<F> {
    type Value = T;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a string")
    }

    fn visit_str<E>(self, word: &str) -> Result<T, E> {
        Ok(self.0(word))
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Spellings::new())
    }
}

impl From<StringMap> for Labels {
    fn from(labels: StringMap) -> Self {
        let mut spellings = Spellings::new();
        labels.iter().for_each(|(key, value)| spellings.push_key(key).push(value));
        spellings.into_labels()
    }
}

impl PartialEq for Labels {
    fn eq(&self, other: &Self) -> bool {
        (Arc::ptr_eq(&self.common, &other.common) || self.common == other.common) && self.own == other.own
    }
}

impl Labels {
    pub fn get(&self, key: &str) -> Option<&str> {
        if is_own(key) { self.own.as_ref()?.get(key) } else { self.common.get(key) }
    }

    /// The order of the labels is arbitrary.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.shared().chain(self.own.iter().flat_map(|own| own.iter()))
    }

    /// All but the labels that each node has of its own. Equal sets come in the same order.
    pub fn shared(&self) -> impl Iterator<Item = (&str, &str)> {
        self.common.iter()
    }

    /// A copy in which each label in `changes` is set, or removed if its value is `None`.
    pub fn edited(&self, changes: &Changes) -> Self {
        let kept = self.iter().filter(|(key, _)| !changes.contains_key(*key));
        let set = changes.iter().filter_map(|(key, value)| Some((key.as_str(), value.as_deref()?)));
        kept.chain(set).map(|(key, value)| (key.into(), value.into())).collect::<StringMap>().into()
    }

    /// While both exist, two sets with the same address differ at most in the labels that each node has of its own.
    pub fn shared_address(&self) -> usize {
        Arc::as_ptr(&self.common).addr()
    }

    pub fn is_true(&self, key: &str) -> bool {
        self.get(key) == Some("true")
    }

    pub fn has_prefix(&self, prefix: &str) -> bool {
        self.iter().any(|(key, _)| key.starts_with(prefix))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Labels {
        serde_json::from_str(json).unwrap()
    }

    #[test]
    fn labels_that_spell_the_same_text_are_told_apart() {
        let (first, second) = (read(r#"{"ab": "c", "é": ""}"#), read(r#"{"a": "bc", "é": ""}"#));
        assert_eq!((first.get("ab"), first.get("a"), first.get("é")), (Some("c"), None, Some("")));
        assert_eq!((second.get("ab"), second.get("a")), (None, Some("bc")));
    }

    #[test]
    fn keys_with_one_digest_are_told_apart() {
        let labels = read(r#"{"a.example/gpu.count": "1", "c.example/gpu.count": "3", "x": "4", "y": "5"}"#);
        let keys = ["a.example/gpu.count", "b.example/gpu.count", "c.example/gpu.count", "y"];
        assert_eq!(digest(keys[0]), digest(keys[2]));
        assert_eq!(keys.map(|key| labels.get(key)), [Some("1"), None, Some("3"), Some("5")]);
    }

    #[test]
    fn nodes_that_differ_only_in_their_names_share_the_rest() {
        let [a, b] = ["a", "b"].map(|name| read(&format!(r#"{{"kubernetes.io/hostname": "{name}", "x": "1"}}"#)));
        assert!(Arc::ptr_eq(&a.common, &b.common) && a != b);
        assert_eq!((b.get("kubernetes.io/hostname"), b.get("x"), b.iter().count()), (Some("b"), Some("1"), 2));
    }

    #[test]
    fn labels_are_equal_whatever_their_order_on_the_wire() {
        assert_eq!(read(r#"{"b": "1", "a": "2"}"#), read(r#"{"a": "2", "b": "1"}"#));
    }

    #[test]
    fn labels_that_nothing_holds_are_let_go() {
        let held = read(r#"{"held": "yes"}"#);
        (0..5000).for_each(|serial| _ = read(&format!(r#"{{"serial": "{serial}"}}"#)));
        assert!(POOL.with_borrow(|pool| pool.sets.len().max(pool.pairs.len())) < 500);
        assert!(Arc::ptr_eq(&held.common, &read(r#"{"held": "yes"}"#).common));
    }
}

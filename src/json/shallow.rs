//! Reads JSON of any depth. The API server stores thousands of levels in a field without a schema, and serde_json
//! refuses more than 128, so one such object would make a whole list unreadable.

use std::fmt;

use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// How many levels below an object's own fields are read.
pub const DEEPEST: usize = 100;

/// An object in which everything below `DEEPEST` levels is null.
pub struct Shallow(pub Value);

/// Whether one of a shallow object's fields may have lost something.
pub fn is_too_deep(field: &Value) -> bool {
    fn depth(value: &Value) -> usize {
        let fields = value.as_object().into_iter().flat_map(Map::values);
        fields.chain(super::items(value)).map(|inner| 1 + depth(inner)).max().unwrap_or_default()
    }
    depth(field) > DEEPEST
}

/// A shallow object without its `managedFields`. They are half of a DaemonSet, which is sent again whenever one of its
/// pods changes.
pub struct Lean(pub Value);

impl<'de> Deserialize<'de> for Lean {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Levels { skipped: &["metadata", "managedFields"], ..Levels::OBJECT }.deserialize(deserializer).map(Self)
    }
}

impl<'de> Deserialize<'de> for Shallow {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Levels::OBJECT.deserialize(deserializer).map(Self)
    }
}

#[derive(Clone, Copy)]
struct Levels {
    /// How many more levels may be read.
    left: usize,
    /// The path from here to a field that is left out, if there is one.
    skipped: &'static [&'static str],
}

impl Levels {
    /// The object and its fields are levels too.
    const OBJECT: Self = Self { left: DEEPEST + 2, skipped: &[] };
}

impl<'de> DeserializeSeed<'de> for Levels {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.left.checked_sub(1) {
            Some(left) => deserializer.deserialize_any(Self { left, ..self }),
            // serde_json skips a value without recursion.
            None => IgnoredAny::deserialize(deserializer).map(|_| Value::Null),
        }
    }
}

impl<'de> Visitor<'de> for Levels {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key::<String>()? {
            let skipped = match self.skipped {
                [last] if *last == key => {
                    map.next_value::<IgnoredAny>()?;
                    continue;
                }
                [first, rest @ ..] if *first == key => rest,
                _ => &[],
            };
            fields.insert(key, map.next_value_seed(Self { skipped, ..self })?);
        }
        Ok(fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(json: &str) -> Value {
        serde_json::from_str::<Shallow>(json).unwrap().0
    }

    fn nested(levels: usize) -> String {
        format!(r#"{{"spec":{}7{},"status":"kept"}}"#, "[".repeat(levels), "]".repeat(levels))
    }

    #[test]
    fn what_is_within_the_limit_is_read_whole() {
        for json in [r#"{"spec": [null, true, -1, 18446744073709551615, 0.5, "\u00e9", {}, []]}"#, &nested(DEEPEST)] {
            assert_eq!(read(json), serde_json::from_str::<Value>(json).unwrap());
            assert!(!is_too_deep(&read(json)["spec"]));
        }
    }

    #[test]
    fn a_lean_object_lacks_only_its_own_managed_fields() {
        let json = r#"{"metadata": {"managedFields": [{}], "name": "a"}, "data": {"managedFields": "b"}}"#;
        let Lean(object) = serde_json::from_str(json).unwrap();
        assert_eq!(object, serde_json::json!({"metadata": {"name": "a"}, "data": {"managedFields": "b"}}));
    }

    #[test]
    fn what_is_deeper_is_noticed_and_the_other_fields_are_read() {
        for object in [DEEPEST + 1, 10_000].map(|levels| read(&nested(levels))) {
            assert!(is_too_deep(&object["spec"]));
            assert_eq!(object["status"], "kept");
        }
    }
}

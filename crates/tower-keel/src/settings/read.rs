//! Reading a document's tables into sections, whatever the spelling of their keys, with errors that name the key.

use std::fmt;

use serde::de::{self, Deserializer, IntoDeserializer, Visitor, value::MapDeserializer};
use serde_json::{Map, Value};

use super::{
    invalid::Invalid,
    values::{Setting, same_name, wrong},
};

/// Reads the `value` at `path`.
pub(crate) fn read<T: Setting>(path: &str, value: Value) -> Result<T, Invalid> {
    let mut track = serde_path_to_error::Track::new();
    T::read(serde_path_to_error::Deserializer::new(Normalised(value), &mut track)).map_err(|fault| {
        let tracked = track.path();
        let mut keys: Vec<_> = tracked.iter().map(|key| key.to_string().escape_debug().to_string()).collect();
        let message = match fault {
            Fault::Wrong(message) => message,
            Fault::Twice(key) => {
                keys.push(key.into());
                "is set twice".into()
            }
            Fault::Unknown(allowed) if path.is_empty() && keys.len() == 1 => {
                format!("is not a setting; those allowed there are name, {allowed}, preset, routes, hosts, members, redis, and any that begins with `x-`, such as for YAML's anchors")
            }
            Fault::Unknown(allowed) => format!("is not a setting; those allowed there are {allowed}"),
        };
        if keys.is_empty() { Invalid::new(path, message) } else { Invalid::new(&keys.join("."), message).under(path) }
    })
}

/// A table whose keys are not those of a section: the top level, or a list of overrides.
pub(crate) struct Table(pub(crate) Map<String, Value>);

impl Table {
    pub(crate) fn new(path: &str, value: Value) -> Result<Self, Invalid> {
        entries(value).map(Self).map_err(|message| Invalid::new(path, message))
    }

    pub(crate) fn take(&mut self, key: &str) -> Result<Option<Value>, Invalid> {
        let spellings: Vec<_> = self.0.keys().filter(|it| same_name(it, key)).cloned().collect();
        match &spellings[..] {
            [] => Ok(None),
            [only] => Ok(self.0.remove(only)),
            _ => Err(Invalid::new(key, "is set twice")),
        }
    }
}

fn entries(value: Value) -> Result<Map<String, Value>, String> {
    match value {
        Value::Object(entries) => Ok(entries),
        // This is how YAML reads an empty file or section.
        Value::Null => Ok(Map::new()),
        // Such as a password in place of `[redis]`.
        Value::String(_) => Err("is text, but must be a table of settings".into()),
        other => Err(wrong(&other, "a table of settings")),
    }
}

/// Gives each key of a table the spelling of the field that it stands for.
struct Normalised(Value);

impl<'de> Deserializer<'de> for Normalised {
    type Error = Fault;

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let normalise = |(key, value): (String, Value)| {
            let field = fields.iter().find(|field| same_name(field, &key));
            (field.map_or(key, |&field| field.into()), Self(value))
        };
        let entries = entries(self.0).map_err(Fault::Wrong)?;
        visitor.visit_map(MapDeserializer::new(entries.into_iter().map(normalise)))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Fault> {
        self.0.deserialize_any(visitor).map_err(de::Error::custom)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit unit_struct
        newtype_struct seq tuple tuple_struct map enum identifier ignored_any
    }
}

impl IntoDeserializer<'_, Fault> for Normalised {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

#[derive(Debug)]
enum Fault {
    Wrong(String),
    Twice(&'static str),
    /// With the keys that are allowed.
    Unknown(String),
}

impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::Wrong(message.to_string())
    }

    fn duplicate_field(key: &'static str) -> Self {
        Self::Twice(key)
    }

    fn unknown_field(_: &str, allowed: &'static [&'static str]) -> Self {
        Self::Unknown(allowed.join(", "))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Fault {}

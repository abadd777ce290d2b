//! Any format's document as a JSON value. `Value`'s own reader lets a repeated key replace the first.

use std::fmt;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub(super) struct Tree(pub(super) Value);

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Reader).map(Self)
    }
}

struct Reader;

macro_rules! scalars {
    ($($visit:ident($($kind:ty)?)),+) => {$(
        fn $visit<E>(self $(, value: $kind)?) -> Result<Value, E> {
            Ok(Value::from(($(value as $kind)?)))
        }
    )+};
}

impl<'de> Visitor<'de> for Reader {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a setting or a table of settings")
    }

    scalars!(
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_unit(),
        visit_none()
    );

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        // The decoder has put this in place of bytes that it could not read, which only a comment can spare.
        match text.contains(char::REPLACEMENT_CHARACTER) {
            true => Err(E::custom("a value is not in UTF-8; save the file in that encoding")),
            false => Ok(text.into()),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element::<Value>().transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut table = Map::new();
        while let Some((key, Tree(value))) = entries.next_entry::<String, Tree>()? {
            if table.insert(key.clone(), value).is_some() {
                return Err(A::Error::custom(format_args!(
                    "`{}` is set twice",
                    key.escape_debug()
                )));
            }
        }
        // YAML's merge key, which most parsers leave to their callers. The table's own keys win, and then the first.
        let merged = match table.remove("<<") {
            Some(Value::Array(bases)) => bases,
            base => base.into_iter().collect(),
        };
        for base in merged {
            let Value::Object(base) = base else {
                return Err(A::Error::custom("`<<` must be a table"));
            };
            base.into_iter().for_each(|(key, value)| _ = table.entry(key).or_insert(value));
        }
        // This is how `toml` gives a date, such as `name = 2024-05-01`.
        Ok(table.remove("$__toml_private_datetime").unwrap_or(table.into()))
    }
}

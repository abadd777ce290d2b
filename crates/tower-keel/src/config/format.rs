//! The formats that a file may have.

use std::{fmt, path::Path};

use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::{NonFiniteFloatPolicy, UserMessageFormatter};

#[derive(Clone, Copy)]
pub(super) enum Format {
    Toml,
    Json,
    Yaml,
}

/// A fault, and its line if that is known. The parsers' own texts would quote the line.
pub(super) struct Located {
    pub(super) line: Option<usize>,
    pub(super) message: String,
}

impl Format {
    pub(super) fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "toml" => Some(Self::Toml),
            "json" => Some(Self::Json),
            "yaml" | "yml" => Some(Self::Yaml),
            _ => None,
        }
    }

    pub(super) fn parse<'t, S: DeserializeSeed<'t>>(
        self,
        text: &'t str,
        seed: S,
    ) -> Result<S::Value, Located> {
        match self {
            Self::Toml => toml::Deserializer::parse(text)
                .and_then(|it| seed.deserialize(it))
                .map_err(|error| {
                    let before = error.span().and_then(|span| text.get(..span.start));
                    Located {
                        line: before.map(|it| it.split('\n').count()),
                        message: error.message().into(),
                    }
                }),
            Self::Json => {
                let mut json = serde_json::Deserializer::from_str(text);
                let parsed = seed.deserialize(&mut json).and_then(|it| json.end().map(|()| it));
                parsed
                    .map_err(|error| Located::without_place(Some(error.line()), &error.to_string()))
            }
            Self::Yaml => {
                // So that `no`, `007` and `1e999` stay the text that was typed.
                let options = serde_saphyr::options! {
                    strict_booleans: true,
                    leading_zero_numbers_as_strings: true,
                    non_finite_float_policy: NonFiniteFloatPolicy::AsString,
                    with_snippet: false,
                };
                serde_saphyr::with_deserializer_from_str_with_options(text, options, |it| {
                    seed.deserialize(it)
                })
                .map_err(|error| {
                    let line = error.location().and_then(|it| it.line().try_into().ok());
                    Located::without_place(
                        line,
                        &error.render_with_formatter(&UserMessageFormatter),
                    )
                })
            }
        }
    }

    /// The line of the last of `keys`, each of which is in the table of the one before.
    pub(super) fn line_of(self, text: &str, keys: &[String]) -> Option<usize> {
        self.parse(text, FailAt(keys)).err()?.line
    }
}

impl Located {
    fn without_place(line: Option<usize>, message: &str) -> Self {
        Self { line, message: message.split(" at line ").next().unwrap_or_default().into() }
    }
}

/// serde tells no lines, but every parser's errors do. So this reads a file again, and fails at the last of its keys.
struct FailAt<'k>(&'k [String]);

/// Reads a key of the table that the first of these is in, and tells whether it is that one.
struct IsFirst<'k>(&'k [String]);

impl<'de> DeserializeSeed<'de> for FailAt<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, table: D) -> Result<(), D::Error> {
        table.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for FailAt<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(is_first) = entries.next_key_seed(IsFirst(self.0))? {
            match is_first {
                true => entries.next_value_seed(Self(&self.0[1..]))?,
                false => _ = entries.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for IsFirst<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, key: D) -> Result<bool, D::Error> {
        key.deserialize_string(self)
    }
}

impl Visitor<'_> for IsFirst<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<bool, E> {
        match self.0 {
            [last] if last == key => Err(E::custom("here")),
            keys => Ok(keys.first().is_some_and(|first| first == key)),
        }
    }
}

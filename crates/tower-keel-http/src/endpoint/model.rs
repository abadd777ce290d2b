//! Giving a JSON body another `model`.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    ops::Range,
    sync::Arc,
};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::{Value, value::RawValue};

/// What [`EndpointLayer::model`](crate::EndpointLayer::model) takes: a name, pairs of the caller's name and the
/// member's, or a function from the one to the other.
#[derive(Clone)]
pub struct Models(Rule);

#[derive(Clone)]
enum Rule {
    Pairs(HashMap<String, String>),
    Function(Arc<dyn Fn(&str) -> String + Send + Sync>),
}

/// Among pairs, it stands for any name that is not listed.
const ANY: &str = "*";

impl Models {
    fn of_pairs(pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>) -> Self {
        let owned = |name: &str| name.trim().to_owned();
        Self(Rule::Pairs(
            pairs.into_iter().map(|(a, b)| (owned(a.as_ref()), owned(b.as_ref()))).collect(),
        ))
    }

    pub(super) fn has_empty_name(&self) -> bool {
        matches!(&self.0, Rule::Pairs(pairs) if pairs.values().any(String::is_empty))
    }

    /// The JSON text of the name to send in place of the caller's.
    fn instead_of(&self, name: Option<&str>) -> Option<String> {
        let new = match &self.0 {
            Rule::Pairs(pairs) => name.and_then(|it| pairs.get(it)).or(pairs.get(ANY))?.clone(),
            Rule::Function(rename) => rename(name?),
        };
        Some(Value::String(new).to_string())
    }

    /// `body` with the member's model, unless that changes nothing. One that has none gets it if it `needs_one`.
    pub(super) fn apply(&self, body: &[u8], needs_one: bool) -> Option<Vec<u8>> {
        let json = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        let found = serde_json::Deserializer::from_slice(json).deserialize_map(ModelFields).ok()?;
        let mut edits: Vec<(Range<usize>, String)> = Vec::new();
        for text in found.iter().map(|value| value.get()) {
            let (start, name) =
                (text.as_ptr().addr() - body.as_ptr().addr(), serde_json::from_str::<String>(text));
            edits.extend(
                self.instead_of(name.ok().as_deref()).map(|new| (start..start + text.len(), new)),
            );
        }
        if found.is_empty() && needs_one {
            let start = body.iter().position(|&byte| byte == b'{')? + 1;
            let comma = if body[start..].trim_ascii_start().starts_with(b"}") { "" } else { "," };
            edits.push((start..start, format!("\"model\":{}{comma}", self.instead_of(None)?)));
        }
        let (mut new, mut copied) = (Vec::new(), 0);
        for (place, text) in &edits {
            new.extend_from_slice(&body[copied..place.start]);
            new.extend_from_slice(text.as_bytes());
            copied = place.end;
        }
        (!edits.is_empty()).then(|| [&new, &body[copied..]].concat())
    }
}

/// Finds each `model` of an object. Servers differ in which of two they go by.
struct ModelFields;

impl<'de> Visitor<'de> for ModelFields {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut found = Vec::new();
        while let Some((name, value)) = fields.next_entry::<String, &RawValue>()? {
            found.extend((name == "model").then_some(value));
        }
        Ok(found)
    }
}

macro_rules! from {
    ($([$($generics:tt)*] $source:ty => |$value:ident| $pairs:expr,)+) => {$(
        impl<$($generics)*> From<$source> for Models {
            fn from($value: $source) -> Self {
                Self::of_pairs($pairs)
            }
        }
    )+};
}

from! {
    [] &str => |name| [(ANY, name)],
    [] &String => |name| [(ANY, name)],
    [] String => |name| [(ANY, name)],
    [A: AsRef<str>, B: AsRef<str>, const N: usize] [(A, B); N] => |pairs| pairs,
    [A: AsRef<str>, B: AsRef<str>] Vec<(A, B)> => |pairs| pairs,
    [A: AsRef<str>, B: AsRef<str>] HashMap<A, B> => |pairs| pairs,
    [A: AsRef<str>, B: AsRef<str>] BTreeMap<A, B> => |pairs| pairs,
}

impl<F: Fn(&str) -> String + Send + Sync + 'static> From<F> for Models {
    fn from(rename: F) -> Self {
        Self(Rule::Function(Arc::new(rename)))
    }
}

impl fmt::Debug for Models {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Models").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply(models: impl Into<Models>, body: &str, needs_one: bool) -> String {
        let new = models.into().apply(body.as_bytes(), needs_one);
        new.map_or(body.into(), |new| String::from_utf8(new).unwrap())
    }

    #[test]
    fn only_the_top_level_model_changes_and_every_other_byte_stays() {
        for (body, expected) in [
            (
                r#" { "n":1.10e0 ,"model" : "a","x":{"model":"a"},"s":"\u00e9"} "#,
                r#" { "n":1.10e0 ,"model" : "b\"","x":{"model":"a"},"s":"\u00e9"} "#,
            ),
            (r#"{"mod\u0065l":null,"model":"a"}"#, r#"{"mod\u0065l":"b\"","model":"b\""}"#),
            ("\u{feff}{\"model\":\"é\"}", "\u{feff}{\"model\":\"b\\\"\"}"),
        ] {
            assert_eq!(apply("b\"", body, false), expected);
        }
        for body in ["", "model", r#"[{"model":"a"}]"#, r#"{"model":"a""#, r#"{"x":{"model":"a"}}"#]
        {
            assert_eq!(apply("b", body, false), body);
        }
    }

    #[test]
    fn a_missing_model_is_added_only_where_one_is_needed_and_known() {
        assert_eq!(apply("b", r#"{ "n":1}"#, true), r#"{"model":"b", "n":1}"#);
        assert_eq!(apply("b", "{ }", true), r#"{"model":"b" }"#);
        assert_eq!(apply([("a", "b")], "{}", true), "{}");
    }

    #[test]
    fn names_are_mapped_by_pairs_or_a_function() {
        let body = |name| format!(r#"{{"model":"{name}"}}"#);
        assert_eq!(apply([("a", "b"), ("*", "c")], &body("a"), false), body("b"));
        assert_eq!(apply([("a", "b"), ("*", "c")], &body("x"), false), body("c"));
        assert_eq!(apply([("a", "b")], &body("x"), false), body("x"));
        assert_eq!(
            apply(|name: &str| format!("openai/{name}"), &body("x"), false),
            body("openai/x")
        );
    }
}

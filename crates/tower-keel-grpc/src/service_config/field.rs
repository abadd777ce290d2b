//! Reading protobuf's JSON form, with errors that name the field.

use std::{fmt, time::Duration};

use serde_json::Value;

use super::ServiceConfigError;

/// The range of `google.protobuf.Duration`.
const MAX_SECONDS: u64 = 315_576_000_000;

/// A place in the document. `null` and a missing field are the same.
#[derive(Clone)]
pub(super) struct Field<'a> {
    path: String,
    value: &'a Value,
}

type Result<T> = std::result::Result<T, ServiceConfigError>;

impl<'a> Field<'a> {
    pub(super) fn root(value: &'a Value) -> Self {
        Self { path: String::new(), value }
    }

    /// The member `name`, which may also be spelled in snake case.
    pub(super) fn get(&self, name: &str) -> Result<Self> {
        let members = self.read("an object", Value::as_object)?;
        let snake_case = || {
            name.chars()
                .map(|c| if c.is_uppercase() { format!("_{}", c.to_lowercase()) } else { c.into() })
        };
        let value = members.get(name).or_else(|| members.get(&snake_case().collect::<String>()));
        let path =
            if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) };
        Ok(Self { path, value: value.unwrap_or(&Value::Null) })
    }

    pub(super) fn if_present(self) -> Option<Self> {
        (!self.value.is_null()).then_some(self)
    }

    pub(super) fn items(&self) -> Result<Vec<Self>> {
        if self.value.is_null() {
            return Ok(Vec::new());
        }
        let items = self.read("an array", Value::as_array)?.iter().enumerate();
        Ok(items
            .map(|(index, value)| Self { path: format!("{}[{index}]", self.path), value })
            .collect())
    }

    pub(super) fn text(&self) -> Result<&'a str> {
        self.read("a string", |value| if value.is_null() { Some("") } else { value.as_str() })
    }

    pub(super) fn number(&self, allowed: &str, valid: impl Fn(f64) -> bool) -> Result<f64> {
        self.read(allowed, |value| {
            let number = value.as_f64().or_else(|| value.as_str()?.parse().ok())?;
            (number.is_finite() && valid(number)).then_some(number)
        })
    }

    pub(super) fn duration(&self, least: Duration) -> Result<Duration> {
        let allowed = format!(
            "a duration {}, such as \"0.1s\"",
            if least.is_zero() { "in seconds" } else { "above zero" }
        );
        self.read(&allowed, |value| {
            let text = value.as_str()?.strip_suffix('s')?;
            let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
            let digits = [whole, fraction].concat();
            if digits.is_empty()
                || fraction.len() > 9
                || !digits.bytes().all(|byte| byte.is_ascii_digit())
            {
                return None;
            }
            let seconds =
                format!("0{whole}").parse().ok().filter(|&seconds| seconds <= MAX_SECONDS)?;
            Some(Duration::new(seconds, format!("{fraction:0<9}").parse().ok()?))
                .filter(|&time| time >= least)
        })
    }

    pub(super) fn read<T>(
        &self,
        allowed: &str,
        convert: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<T> {
        convert(self.value).ok_or_else(|| self.invalid(allowed))
    }

    pub(super) fn invalid(&self, allowed: impl fmt::Display) -> ServiceConfigError {
        let place =
            if self.path.is_empty() { "the document".into() } else { format!("`{}`", self.path) };
        let found = if self.value.is_null() {
            "missing".into()
        } else {
            format!("{:.80}", self.value.to_string())
        };
        ServiceConfigError {
            field: self.path.clone(),
            message: format!("{place} is {found}, but must be {allowed}"),
        }
    }
}

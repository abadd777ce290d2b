//! Reading a table whose keys may be in any letter case, with errors that name the key.

use serde_json::Value;

use crate::ConfigError;

/// The message of an error.
pub(super) struct Invalid(pub(super) String);

/// Reads a value, or says what it must be.
pub(super) type Reader<T> = fn(&Value) -> Result<T, &'static str>;

#[derive(Clone, Default)]
pub(super) struct Table {
    path: String,
    /// Those not taken yet.
    entries: Vec<(String, Value)>,
    /// The keys that were asked for, which are the ones allowed.
    known: Vec<&'static str>,
    /// The file does not have it, but its preset does.
    pub(super) is_presets: bool,
}

/// `max_delay`, `MAX-DELAY` and `maxDelay` are one name.
pub(super) fn same_name(a: &str, b: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = u8> {
        name.bytes().filter(|byte| !b"_- ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
    }
    letters(a).eq(letters(b))
}

impl Table {
    pub(super) fn new(path: String, value: Value) -> Result<Self, Invalid> {
        let entries = match value {
            Value::Object(entries) => entries.into_iter().collect(),
            // This is how YAML reads an empty file or section.
            Value::Null => Vec::new(),
            _ => {
                return Err(wrong(
                    if path.is_empty() { "the file" } else { &path },
                    &value,
                    "a table of settings",
                ));
            }
        };
        Ok(Self { path, entries, known: Vec::new(), is_presets: false })
    }

    /// Two tables with the same text make the same layer.
    pub(super) fn text(&self) -> String {
        let mut entries: Vec<_> =
            self.entries.iter().map(|(key, value)| format!("{key}={value}")).collect();
        entries.sort_unstable();
        entries.join("\n")
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.entries.iter().any(|(name, _)| same_name(name, key))
    }

    pub(super) fn get<T>(
        &mut self,
        key: &'static str,
        read: Reader<T>,
    ) -> Result<Option<T>, Invalid> {
        self.take(key)?
            .map(|value| read(&value).map_err(|allowed| wrong(&self.path_of(key), &value, allowed)))
            .transpose()
    }

    pub(super) fn require<T>(&mut self, key: &'static str, read: Reader<T>) -> Result<T, Invalid> {
        match self.get(key, read)? {
            Some(value) => Ok(value),
            None => read(&Value::Null)
                .map_err(|allowed| wrong(&self.path_of(key), &Value::Null, allowed)),
        }
    }

    /// Passes the value of `key`, if there is one, to a builder's method.
    pub(super) fn set<B, T>(
        &mut self,
        builder: B,
        key: &'static str,
        read: Reader<T>,
        set: fn(B, T) -> B,
    ) -> Result<B, Invalid> {
        Ok(match self.get(key, read)? {
            Some(value) => set(builder, value),
            None => builder,
        })
    }

    pub(super) fn table(&mut self, key: &'static str) -> Result<Option<Self>, Invalid> {
        self.take(key)?.map(|value| Self::new(self.path_of(key), value)).transpose()
    }

    /// The tables under keys that the user chose.
    pub(super) fn into_tables(mut self) -> Result<Vec<(String, Self)>, Invalid> {
        std::mem::take(&mut self.entries)
            .into_iter()
            .map(|(key, value)| {
                Self::new(self.path_of(&format!("{key:?}")), value).map(|it| (key, it))
            })
            .collect()
    }

    /// Takes over the keys of `base` that this table neither sets nor rules out.
    pub(super) fn inherit(&mut self, base: &Self, rivals: &[[&[&str]; 2]]) {
        let displaced = |key: &str| {
            let within = |group: &[&str]| group.iter().any(|name| same_name(name, key));
            let uses = |group: &[&str]| group.iter().any(|name| self.has(name));
            self.has(key)
                || rivals.iter().any(|[a, b]| (within(a) && uses(b)) || (within(b) && uses(a)))
        };
        // A preset starts the tuning afresh, but says nothing of these.
        const SWITCHES: [&str; 8] = [
            "enabled",
            "observe_only",
            "per_host",
            "per_route",
            "not_ready_while_open",
            "shared",
            "max_keys",
            "label_keys",
        ];
        let kept =
            |key: &str| !self.has("preset") || SWITCHES.iter().any(|switch| same_name(switch, key));
        // A budget's preset is of the other kind than a ratio.
        let other_kind = |key: &str| same_name(key, "preset") && self.has("ratio");
        let inherited: Vec<_> = base
            .entries
            .iter()
            .filter(|(key, _)| !displaced(key) && kept(key) && !other_kind(key))
            .cloned()
            .collect();
        self.entries.extend(inherited);
    }

    /// Takes `key` as `other` has it.
    pub(super) fn copy(&mut self, key: &str, other: &Self) {
        self.entries.retain(|(name, _)| !same_name(name, key));
        self.entries.extend(other.entries.iter().filter(|(name, _)| same_name(name, key)).cloned());
    }

    /// Refuses keys from both sides of a pair, since one would be ignored.
    pub(super) fn forbid_rivals(&self, rivals: &[[&[&str]; 2]]) -> Result<(), Invalid> {
        for pair in rivals {
            if let [Some(a), Some(b)] = pair.map(|group| group.iter().find(|key| self.has(key))) {
                return Err(Invalid(format!(
                    "`{}` can't be set along with `{b}`",
                    self.path_of(a)
                )));
            }
        }
        Ok(())
    }

    /// Refuses the keys that nobody has asked for.
    pub(super) fn finish(&self) -> Result<(), Invalid> {
        let Some((key, _)) = self.entries.first() else {
            return Ok(());
        };
        let (key, known) = (self.path_of(&key.escape_debug().to_string()), self.known.join(", "));
        Err(Invalid(format!("`{key}` is not a setting; those allowed there are {known}")))
    }

    /// Checks that nothing is left over, and puts a builder's complaint under this table's path.
    pub(super) fn built<T>(&self, result: Result<T, ConfigError>) -> Result<T, Invalid> {
        self.finish()?;
        result.map_err(|error| {
            Invalid(error.to_string().replacen(error.setting(), &self.path_of(error.setting()), 1))
        })
    }

    pub(super) fn invalid(&self, allowed: &str) -> Invalid {
        Invalid(format!("`{}` must be {allowed}", self.path))
    }

    fn take(&mut self, key: &'static str) -> Result<Option<Value>, Invalid> {
        self.known.push(key);
        let value = self
            .entries
            .iter()
            .position(|(name, _)| same_name(name, key))
            .map(|at| self.entries.remove(at).1);
        if self.has(key) {
            return Err(Invalid(format!("`{}` is set twice", self.path_of(key))));
        }
        Ok(value)
    }

    fn path_of(&self, key: &str) -> String {
        if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) }
    }
}

fn wrong(path: &str, value: &Value, allowed: &str) -> Invalid {
    let found = if value.is_null() { "empty".into() } else { format!("{:.80}", value.to_string()) };
    // A URL under the wrong key may hold a password.
    let found = if found.contains("://") { "a URL".into() } else { found };
    Invalid(format!("`{path}` is {found}, but must be {allowed}"))
}

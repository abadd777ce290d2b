use std::fmt::Display;

use crate::ConfigError;

/// A fault in the settings. Its message begins with the key, in backquotes.
#[derive(Debug)]
pub(crate) struct Invalid(pub(crate) String);

impl Invalid {
    pub(crate) fn new(key: &str, fault: impl Display) -> Self {
        Self(format!("`{key}` {fault}"))
    }

    /// The same, where the key is in the table at `path`.
    pub(crate) fn under(self, path: &str) -> Self {
        if path.is_empty() { self } else { Self(self.0.replacen('`', &format!("`{path}."), 1)) }
    }
}

impl From<ConfigError> for Invalid {
    fn from(error: ConfigError) -> Self {
        Self(error.to_string())
    }
}

use std::fmt::{self, Display};

use crate::ConfigError;

/// A fault in the settings.
#[derive(Debug)]
pub(crate) struct Invalid {
    /// With those of the tables that it is in, as in `routes."/a".retry.factor`.
    pub(crate) key: String,
    pub(crate) fault: String,
}

impl Invalid {
    pub(crate) fn new(key: &str, fault: impl Display) -> Self {
        Self { key: key.into(), fault: fault.to_string() }
    }

    /// The same, where the key is in the table at `path`.
    pub(crate) fn under(self, path: &str) -> Self {
        if path.is_empty() { self } else { Self { key: format!("{path}.{}", self.key), ..self } }
    }

    /// Where a secret may begin. A slip can make a whole line a key, and a host may be given as a URL.
    fn end_of_shown_key(&self) -> Option<usize> {
        let (mut is_quoted, has_user) = (false, self.key.contains('@'));
        self.key.find(|c| {
            is_quoted ^= c == '"';
            c == '?' || c == ':' && has_user || !is_quoted && matches!(c, ' ' | '=' | ':')
        })
    }
}

impl Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.end_of_shown_key() {
            Some(end) => write!(f, "`{}…` {}", &self.key[..end], self.fault),
            None => write!(f, "`{}` {}", self.key, self.fault),
        }
    }
}

impl From<ConfigError> for Invalid {
    fn from(error: ConfigError) -> Self {
        let message = error.to_string();
        Self::new(error.setting(), message.split_once("` ").map_or(&*message, |(_, fault)| fault))
    }
}

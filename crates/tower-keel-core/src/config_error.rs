use std::fmt;

/// A setting that is out of range. The message names the setting, its value and
/// what is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    pub(crate) setting: &'static str,
    /// Empty if it may hold a credential.
    pub(crate) value: String,
    pub(crate) allowed: String,
}

impl ConfigError {
    /// The name of the setting, as its builder spells it.
    pub fn setting(&self) -> &str {
        self.setting
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, value, allowed } = self;
        if value.is_empty() {
            return write!(f, "`{setting}` must be {allowed}");
        }
        write!(f, "`{setting}` is {value}, but must be {allowed}")
    }
}

impl std::error::Error for ConfigError {}

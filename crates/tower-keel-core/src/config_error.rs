use std::{fmt, time::Duration};

/// A setting that is out of range. The message names the setting, its value and
/// what is allowed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError {
    setting: &'static str,
    value: String,
    allowed: String,
}

impl ConfigError {
    /// The name of the setting, as its builder spells it.
    pub fn setting(&self) -> &str {
        self.setting
    }

    #[doc(hidden)]
    pub fn unless(
        valid: bool,
        setting: &'static str,
        value: impl fmt::Debug,
        allowed: impl fmt::Display,
    ) -> Result<(), Self> {
        if valid {
            return Ok(());
        }
        Err(Self { setting, value: format!("{value:?}"), allowed: allowed.to_string() })
    }

    #[doc(hidden)]
    pub fn if_none(setting: &'static str, count: u64) -> Result<(), Self> {
        Self::unless(count > 0, setting, count, "at least 1")
    }

    #[doc(hidden)]
    pub fn if_zero(setting: &'static str, time: Duration) -> Result<(), Self> {
        Self::unless(!time.is_zero(), setting, time, "longer than zero")
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { setting, value, allowed } = self;
        write!(f, "`{setting}` is {value}, but must be {allowed}")
    }
}

impl std::error::Error for ConfigError {}

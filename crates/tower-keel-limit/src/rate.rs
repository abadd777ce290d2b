//! A rate that the user gives.

use std::{str::FromStr, time::Duration};

use tower_keel_core::{ConfigError, internal::duration};

/// So many calls in a period, evenly spaced, or so many of their [tokens](crate::CooldownLayer::token_rate).
///
/// ```
/// use tower_keel::Rate;
///
/// assert_eq!("500/m".parse::<Rate>()?, Rate::per_minute(500)?);
/// let twenty_at_once = Rate::per_minute(500)?.burst(20)?;
/// # Ok::<(), tower_keel::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Rate {
    pub(crate) count: u64,
    pub(crate) period: Duration,
    pub(crate) burst: u64,
}

impl Rate {
    /// `count` in each `period`.
    ///
    /// # Errors
    ///
    /// If either is zero.
    pub fn new(count: u64, period: Duration) -> Result<Self, ConfigError> {
        ConfigError::if_none("rate", count)?;
        ConfigError::unless(!period.is_zero(), "rate", period, "over a period above zero")?;
        Ok(Self { count, period, burst: 1 })
    }

    /// `count` in each second.
    ///
    /// # Errors
    ///
    /// If it is zero.
    pub fn per_second(count: u64) -> Result<Self, ConfigError> {
        Self::new(count, Duration::from_secs(1))
    }

    /// `count` in each minute.
    ///
    /// # Errors
    ///
    /// If it is zero.
    pub fn per_minute(count: u64) -> Result<Self, ConfigError> {
        Self::new(count, Duration::from_secs(60))
    }

    /// How much may go at once after a quiet time. 1 by default, which no server's bucket is too
    /// small for.
    ///
    /// # Errors
    ///
    /// If `count` is zero.
    pub fn burst(self, count: u64) -> Result<Self, ConfigError> {
        ConfigError::if_none("burst", count)?;
        Ok(Self { burst: count, ..self })
    }

    pub(crate) fn as_per_second(self) -> f64 {
        self.count as f64 / self.period.as_secs_f64()
    }
}

/// Reads a whole number and a period: `15/s`, `500/m`, `1000/h` or `100/5s`.
impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let parts = text.split_once('/').and_then(|(count, period)| {
            let one_unit = || duration::parse(&format!("1{period}"));
            let has_number = period.contains(|c: char| c.is_ascii_digit());
            let period = if has_number { duration::parse(period) } else { one_unit() };
            Some((count.trim().parse().ok()?, period?))
        });
        let example = r#"a whole number and a period, such as "15/s", "500/m" or "100/5s""#;
        ConfigError::unless(parts.is_some(), "rate", text, example)?;
        let (count, period) = parts.unwrap_or_default();
        Self::new(count, period)
    }
}

//! What a builder has been told.

use std::time::Duration;

use tower_keel_core::{
    Jitter,
    internal::{
        backoff::{Backoff, Curve},
        keyed::DEFAULT_MAX_KEYS,
        telemetry::Naming,
    },
};

use crate::trip::Rules;

pub(crate) const FIRST_OPEN: Duration = Duration::from_secs(1);
pub(crate) const MAX_OPEN: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Settings {
    pub(crate) rules: Rules,
    pub(crate) first_open: Duration,
    pub(crate) max_open: Duration,
    pub(crate) open_jitter: Jitter,
    /// `None` for the default recovery.
    pub(crate) probes: Option<u32>,
    pub(crate) probe_timeout: Option<Duration>,
    pub(crate) abandoned_after: Option<Duration>,
    pub(crate) observe_only: bool,
    pub(crate) max_keys: usize,
    pub(crate) seed: Option<u64>,
    pub(crate) naming: Naming,
}

impl Settings {
    pub(crate) fn open_time(&self) -> Backoff {
        Backoff {
            curve: Curve::Exponential { base: self.first_open, factor: 2.0 },
            floor: Duration::ZERO,
            cap: self.max_open,
            jitter: self.open_jitter,
        }
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            rules: Rules::default(),
            first_open: FIRST_OPEN,
            max_open: MAX_OPEN,
            open_jitter: Jitter::Equal,
            probes: None,
            probe_timeout: None,
            abandoned_after: None,
            observe_only: false,
            max_keys: DEFAULT_MAX_KEYS,
            seed: None,
            naming: Naming::default(),
        }
    }
}

//! The defaults of the settings that a config file may give in part.

use std::time::Duration;

pub const OUTAGE_RATE: f64 = 0.95;
pub const OUTAGE_SPAN: Duration = Duration::from_secs(1);
pub const OUTAGE_MIN_CALLS: u32 = 20;
pub const FIRST_OPEN: Duration = Duration::from_secs(1);
pub const MAX_OPEN: Duration = Duration::from_secs(4);

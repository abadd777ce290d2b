use std::time::Duration;

use tower_keel_core::Health;

/// How an admitted call ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Outcome {
    pub(crate) health: Health,
    pub(crate) took: Duration,
    /// No earlier attempt of its call has failed.
    pub(crate) is_first_failure: bool,
    /// The backend said that it is not there.
    pub(crate) is_unavailable: bool,
}

impl Outcome {
    pub(crate) fn new(health: Health, took: Duration) -> Self {
        Self { health, took, is_first_failure: true, is_unavailable: false }
    }
}

/// Whether `part` is at least `rate` of `whole`.
pub(crate) fn reaches(part: u64, whole: u64, rate: f64) -> bool {
    // Dividing is exact at the threshold, where multiplying the rate is not.
    whole > 0 && part as f64 / whole as f64 >= rate
}

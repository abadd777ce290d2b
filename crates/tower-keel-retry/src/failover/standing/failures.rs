//! The share of a member's recent attempts that have failed.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after};

/// Below this share a member is *succeeding*, and a move to it is free. If all fail at random, those moves must
/// leave room for the budget's within a load of 1.2.
const SUCCEEDING_BELOW: f64 = 0.1;
/// So is one that has not failed for this long, since a fallback may have had no call after its last trouble.
const RECENT: Duration = Duration::from_secs(5);
/// The same after a slow failure. Many calls may move to such a member before it has failed the first of them.
const RECENT_IF_SLOW: Duration = Duration::from_secs(60);
/// The counts are of about as long as is recent, but of no fewer attempts than this.
const FEWEST: f64 = 64.0;
/// So many attempts are taken to have succeeded, so that a lone failure proves nothing.
const BENEFIT_OF_DOUBT: f64 = 10.0;
/// A slow failure that follows another counts as this many, since more like them are still out.
const SLOW_IN_A_ROW: f64 = 3.0;

/// It counts attempts as they are sent, since failures often come back long before successes do.
#[derive(Default)]
pub(super) struct Failures {
    sent: f64,
    failed: f64,
    counted_at: Option<Instant>,
    /// When the last failure came, and for how long it is recent.
    last: Option<(Instant, Duration)>,
    /// No success has come since.
    has_just_failed: bool,
}

impl Failures {
    pub(super) fn note_sent(&mut self, now: Instant) {
        self.fade(now);
        self.sent += 1.0;
    }

    pub(super) fn note_failed(&mut self, is_slow: bool, now: Instant) {
        self.fade(now);
        let follows_another = std::mem::replace(&mut self.has_just_failed, true);
        self.failed += if is_slow && follows_another { SLOW_IN_A_ROW } else { 1.0 };
        self.last = Some((now, if is_slow { RECENT_IF_SLOW } else { RECENT }));
    }

    pub(super) fn note_served(&mut self) {
        self.has_just_failed = false;
    }

    pub(super) fn are_few(&self, now: Instant) -> bool {
        self.last.is_none_or(|(at, recent)| now > after(at, recent))
            || self.share() < SUCCEEDING_BELOW
    }

    pub(super) fn are_many(&self) -> bool {
        self.share() > 1.5 * SUCCEEDING_BELOW
    }

    pub(super) fn came_since(&self, time: Instant) -> bool {
        self.last.is_some_and(|(at, _)| at >= time)
    }

    fn share(&self) -> f64 {
        self.failed / (self.sent + BENEFIT_OF_DOUBT)
    }

    fn fade(&mut self, now: Instant) {
        let age = now - self.counted_at.replace(now).unwrap_or(now);
        let left = (-age.div_duration_f64(RECENT)).exp().max(FEWEST / self.sent).min(1.0);
        (self.sent, self.failed) = (self.sent * left, self.failed * left);
    }
}

//! What a key's throttled attempts say, taken together.
//!
//! Attempts that were out together are throttled together, so only the first to come back is news.
//! The server had no room when that one was sent. Between two such moments lies a *stretch*, in
//! which it accepted everything. While it accepts nothing, single *probes* try it with a backoff.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after, scale};

/// A server that lets nothing through for longer than a limit of a minute explains has *stalled*.
const STALLED_AFTER: Duration = Duration::from_secs(90);
/// The wait before the next probe, as a share of the time that the server has been blocked for.
const BACKOFF_SHARE: f64 = 0.7;
const SHORTEST_BACKOFF: Duration = Duration::from_millis(20);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A 429 that took longer sat in some queue, and says little about the next.
const LONGEST_FEEDBACK: Duration = Duration::from_secs(2);

/// An attempt's place among those of its key, counted from 1, and when it was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) number: u64,
    pub(crate) at: Instant,
}

/// A throttled attempt.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Throttle {
    pub(crate) sent: Stamp,
    pub(crate) hint: Option<Duration>,
    /// The time until the limit is whole again, if the headers give it.
    pub(crate) horizon: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) accepted: u64,
    pub(super) time: Duration,
    /// How much of that time went by before its first attempt could go.
    pub(super) blocked: Duration,
    pub(super) began: Began,
}

/// What came between the throttled attempt before a stretch and its first accepted one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Began {
    AtOnce,
    AfterProbes,
    AfterHint,
}

#[derive(Debug)]
pub(super) struct Throttling {
    /// The last attempt before the present stretch.
    before_stretch: Stamp,
    began: Began,
    /// Since when the server has accepted nothing.
    blocked_since: Instant,
    /// The same, or the end of the hint that it gave then.
    unexplained_since: Instant,
    has_stalled: bool,
    resumes: Instant,
    /// How long a 429 takes to come back.
    pub(super) feedback: Duration,
    is_probing: bool,
    /// A window that was closed for long will be so again.
    least_backoff: Duration,
}

impl Throttling {
    /// `latest` is the last attempt that has been sent.
    pub(super) fn new(throttle: &Throttle, latest: Stamp, now: Instant) -> Self {
        let resumes = after(now, throttle.hint.unwrap_or_default());
        Self {
            before_stretch: latest,
            began: if throttle.hint.is_some() { Began::AfterHint } else { Began::AtOnce },
            blocked_since: now,
            unexplained_since: resumes,
            has_stalled: false,
            resumes,
            feedback: now.saturating_duration_since(throttle.sent.at).min(LONGEST_FEEDBACK),
            is_probing: throttle.hint.is_none(),
            least_backoff: Duration::ZERO,
        }
    }

    pub(super) fn is_news(&self, sent: Stamp) -> bool {
        sent.number > self.before_stretch.number
    }

    /// Takes in a `throttle` that is news. Returns the stretch that it ends, unless that is empty.
    pub(super) fn throttled(
        &mut self,
        throttle: &Throttle,
        latest: Stamp,
        now: Instant,
    ) -> Option<Stretch> {
        let (sent, fresh) = (throttle.sent, Self::new(throttle, latest, now));
        let accepted = sent.number - self.before_stretch.number - 1;
        if accepted > 0 && !self.has_stalled {
            let time = sent.at.saturating_duration_since(self.before_stretch.at);
            let (blocked, began) = (self.blocked_for(), self.began);
            let last_block = if began == Began::AfterProbes { blocked } else { Duration::ZERO };
            let is_probing = last_block > 2 * fresh.feedback;
            *self = Self { least_backoff: last_block / 3, is_probing, ..fresh };
            return Some(Stretch { accepted, time, blocked, began });
        }
        let backoff = scale(now.saturating_duration_since(self.unexplained_since), BACKOFF_SHARE);
        let longest = LONGEST_BACKOFF.min(throttle.horizon.unwrap_or(Duration::MAX));
        let backoff = backoff.max(self.least_backoff).clamp(SHORTEST_BACKOFF.min(longest), longest);
        self.has_stalled |= sent.at > after(self.blocked_since, STALLED_AFTER);
        self.resumes = fresh.resumes.max(after(now, backoff));
        self.began = if throttle.hint.is_some() { Began::AfterHint } else { Began::AfterProbes };
        (self.feedback, self.is_probing) = (fresh.feedback, true);
        // A window may have opened at any time since it closed, so the stretch keeps that start.
        let at = if latest.number == sent.number { self.before_stretch.at } else { latest.at };
        self.before_stretch = Stamp { at, ..latest };
        None
    }

    /// How long the server will have accepted nothing when the next attempt goes.
    pub(super) fn blocked_for(&self) -> Duration {
        self.resumes.saturating_duration_since(self.blocked_since)
    }

    pub(super) fn due(&self) -> Instant {
        self.resumes
    }

    pub(super) fn take(&mut self, at: Instant) {
        if std::mem::take(&mut self.is_probing) {
            // A little longer than the last 429 took, so that the next is back in time.
            self.resumes = after(at, self.feedback + self.feedback / 4);
        }
    }

    pub(super) fn has_stalled(&self) -> bool {
        self.has_stalled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FEEDBACK: Duration = Duration::from_millis(100);

    /// A server that has throttled the first attempt, and gives no hints.
    struct Rig(Throttling, Instant);

    impl Rig {
        fn new() -> Self {
            let sent = Stamp { number: 1, at: Instant::now() };
            let throttle = Throttle { sent, hint: None, horizon: None };
            Self(Throttling::new(&throttle, sent, sent.at + FEEDBACK), sent.at)
        }

        /// Throttles the attempt with this `number`, sent so many milliseconds after the first.
        fn throttle(&mut self, number: u64, millis: u64) -> Option<Stretch> {
            let sent = Stamp { number, at: self.1 + Duration::from_millis(millis) };
            self.0.throttled(
                &Throttle { sent, hint: None, horizon: None },
                sent,
                sent.at + FEEDBACK,
            )
        }

        /// Whether the next attempt holds the others back until its 429 would have come.
        fn sends_a_probe(&mut self) -> bool {
            let at = self.0.due();
            self.0.take(at);
            self.0.due() > at + FEEDBACK
        }
    }

    #[test]
    fn one_attempt_goes_alone_after_a_429() {
        let mut rig = Rig::new();
        assert!(rig.sends_a_probe() && !rig.sends_a_probe());
    }

    #[test]
    fn after_a_stretch_it_does_so_only_if_the_last_block_was_long() {
        for (last_probe, is_probing) in [(50, false), (1000, true)] {
            let mut rig = Rig::new();
            assert!(rig.throttle(2, last_probe).is_none());
            let stretch = rig.throttle(10, 5000).unwrap();
            // The probe that failed does not shorten it.
            assert_eq!((stretch.accepted, stretch.time), (7, Duration::from_secs(5)));
            assert_eq!(rig.sends_a_probe(), is_probing);
        }
    }

    #[test]
    fn a_server_stalls_after_more_than_90_s_of_accepting_nothing() {
        let mut rig = Rig::new();
        rig.throttle(2, 90_100);
        assert!(!rig.0.has_stalled());
        rig.throttle(3, 90_101);
        assert!(rig.0.has_stalled());
    }
}

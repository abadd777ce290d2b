//! The pause that a server asked for, and how callers leave it where there is no queue.

use std::time::Duration;

pub(super) use tower_keel_core::internal::fleet::LONGEST_PAUSE;
use tower_keel_core::internal::time::{Instant, after, scale};

/// Callers leave over this share of the pause's length.
const RELEASE_SHARE: f64 = 0.2;
/// The multiples of this, less their whole part, fill 0..1 evenly however many are taken.
const GOLDEN: f64 = 0.618_033_988_749_895;

#[derive(Debug, Default)]
pub(super) struct Pause {
    span: Option<Span>,
    /// Until then the pause is a *rest*: the quota is spent, so nobody should wait for its end.
    rests_until: Option<Instant>,
    /// The callers who have a place.
    waiters: usize,
    /// The places given out in this pause, since nobody last waited.
    places: u32,
}

#[derive(Clone, Copy, Debug)]
struct Span {
    until: Instant,
    release: Duration,
}

/// A caller's place in a pause.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) until: Instant,
    /// When the last caller leaves.
    pub(super) released: Instant,
    /// Where between the two this caller leaves, from 0 to 1.
    pub(super) share: f64,
}

impl Pause {
    /// Pauses for `hint`, unless a pause that ends later is on. Returns the end.
    pub(super) fn extend(&mut self, now: Instant, hint: Duration) -> Instant {
        let hint = hint.min(LONGEST_PAUSE);
        let (until, release) = (after(now, hint), scale(hint, RELEASE_SHARE));
        if self.end(now).is_none() {
            self.clear();
        }
        let span = self.span.get_or_insert(Span { until, release });
        (span.until, span.release) = (span.until.max(until), span.release.max(release));
        span.until
    }

    /// Rests for `time`. Returns the end of the pause.
    pub(super) fn rest(&mut self, now: Instant, time: Duration) -> Instant {
        let until = self.extend(now, time);
        *self.rests_until.insert(until)
    }

    pub(super) fn end_of_rest(&self, now: Instant) -> Option<Instant> {
        self.rests_until.filter(|&until| until > now)
    }

    pub(super) fn without_waiters(&self) -> Self {
        Self { waiters: 0, places: 0, ..*self }
    }

    pub(super) fn clear(&mut self) {
        (self.span, self.rests_until, self.places) = (None, None, 0);
    }

    /// The end, unless that has come.
    pub(super) fn end(&self, now: Instant) -> Option<Instant> {
        self.span.map(|span| span.until).filter(|&until| until > now)
    }

    /// Whether it is on, or callers are still leaving it.
    pub(super) fn lasts(&self, now: Instant) -> bool {
        // The first place is at the very end of the pause, so only later ones make it last.
        let release = |span: Span| if self.places > 1 { span.release } else { Duration::ZERO };
        self.span.is_some_and(|span| now < span.until + release(span))
    }

    /// The place that a caller would get. A `newcomer` also waits while the others leave, or it could
    /// overtake them and use up what the server has to give.
    pub(super) fn next_place(&self, now: Instant, newcomer: bool) -> Option<Place> {
        let span = self.span.filter(|span| now < span.until || newcomer && self.lasts(now))?;
        Some(Place {
            until: span.until.max(now),
            released: span.until + span.release,
            share: (f64::from(self.places) * GOLDEN).fract(),
        })
    }

    pub(super) fn join(&mut self) {
        self.places = self.places.saturating_add(1);
        self.waiters += 1;
    }

    pub(super) fn leave(&mut self) {
        self.waiters -= 1;
        if self.waiters == 0 {
            self.places = 0;
        }
    }

    pub(super) fn waiters(&self) -> usize {
        self.waiters
    }
}

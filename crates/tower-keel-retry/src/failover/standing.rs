//! How a member has lately been doing.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use tower_keel_core::{
    Health, Verdict,
    internal::{
        sync::ArcSwap,
        time::{Instant, after},
    },
};

/// A failure adds this to a member's *doubt*, and every outcome takes an eighth off.
const FAILURE: u32 = 100;

/// Of two outcomes at one moment, one may be missed.
#[derive(Default)]
pub(super) struct Standing {
    doubt: AtomicU32,
    /// Its last answer was that its quota is spent.
    was_spent: AtomicBool,
    rests_until: ArcSwap<Option<Instant>>,
}

impl Standing {
    /// Whether about nine in ten of its recent attempts have not failed.
    pub(super) fn is_succeeding(&self) -> bool {
        self.doubt.load(Relaxed) < FAILURE
    }

    pub(super) fn is_resting(&self) -> bool {
        self.was_spent.load(Relaxed)
            && self.rests_until.load().is_some_and(|until| until > Instant::now())
    }

    /// A member that `has_cooldown` leaves it to that to rest, since it can rest one model or credential alone.
    pub(super) fn note(&self, verdict: &Verdict, has_cooldown: bool) {
        let doubt = self.doubt.load(Relaxed);
        let new = doubt * 7 / 8 + if verdict.health() == Health::Failure { FAILURE } else { 0 };
        if new != doubt {
            self.doubt.store(new, Relaxed);
        }
        let rest = verdict.rest().filter(|_| !has_cooldown);
        if rest.is_some() || self.was_spent.load(Relaxed) {
            let is_confirmed = self.was_spent.swap(rest.is_some(), Relaxed);
            self.rests_until.store(
                rest.filter(|_| is_confirmed).map(|rest| after(Instant::now(), rest)).into(),
            );
        }
    }
}

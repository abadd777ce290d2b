//! Sparing a call the reading of its model, which takes as long as its prompt is.
//!
//! A *lane* is the calls with one backend, path and credential. Where those have long had one model and nothing is held
//! back, the next is taken to have it too. Its body is read after all if its answer has anything to teach.

use std::{
    ops::Range,
    sync::{Arc, Weak},
    time::Duration,
};

use tower_keel_core::internal::{
    key::{Key, KeyKind},
    keyed::{Evict, Worth},
    protocol::UnreadKind,
    sync::{Mutex, Ordering::Relaxed, lock},
    time::{Instant, after},
};

use crate::{
    keys::{Limiters, REPEATED, key_of_model},
    limiter::Limiter,
};

/// A lane's model is read this often in any case, so that a new one soon has a history of its own to learn from.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// A lane that has had two models is likely to have both again, and a wrong guess takes a call from its model's history.
const DOUBTED_FOR: Duration = Duration::from_secs(60);

pub(crate) struct Lane {
    /// The start of its models' keys.
    backend: (String, KeyKind),
    credential: Option<u64>,
    run: Mutex<Run>,
}

/// The latest calls that were read, and had the same model.
struct Run {
    limiter: Weak<Limiter>,
    calls: u64,
    trusted: Range<Instant>,
}

impl Lane {
    pub(super) fn new(backend: &Key, credential: Option<u64>) -> Self {
        let now = Instant::now();
        let run = Run { limiter: Weak::new(), calls: 0, trusted: now..now };
        Self {
            backend: (backend.as_str().into(), backend.kind.clone()),
            credential,
            run: Mutex::new(run),
        }
    }

    pub(super) fn likely_limiter(&self, now: Instant) -> Option<Arc<Limiter>> {
        let run = lock(&self.run);
        let is_steady = run.calls >= REPEATED && run.trusted.contains(&now);
        // A batch that starts at once may meet its limit before any answer, so none of its first calls is guessed.
        is_steady.then(|| run.limiter.upgrade())?.filter(|it| it.has_accepted.load(Relaxed))
    }

    /// The limiter of the call that has this `kind`.
    pub(super) fn read(&self, kind: UnreadKind, limiters: &Limiters) -> Arc<Limiter> {
        let backend = Key::of(&self.backend.0, self.backend.1.clone());
        let limiter = limiters.get(Some(key_of_model(backend, &kind(), self.credential)));
        let (mut run, now) = (lock(&self.run), Instant::now());
        if run.limiter.as_ptr() != Arc::as_ptr(&limiter) {
            let start = if run.calls == 0 { now } else { after(now, DOUBTED_FOR) };
            *run = Run { limiter: Arc::downgrade(&limiter), calls: 0, trusted: start..start };
        }
        run.calls += 1;
        run.trusted.end = after(now, TRUSTED_FOR);
        limiter
    }
}

impl Evict for Lane {
    fn worth(&self, _: Instant) -> Worth {
        Worth::Healthy
    }
}

/// What it takes to read the model of a call that was sent on a guess.
pub(super) struct Guess {
    pub(super) limiters: Arc<Limiters>,
    pub(super) lane: Arc<Lane>,
    pub(super) kind: UnreadKind,
}

impl Guess {
    /// The call's own limiter, unless the answer `is_accepted` and nobody has a use for it.
    pub(super) fn check(self, is_accepted: bool) -> Option<Arc<Limiter>> {
        (!is_accepted || !self.limiters.is_idle())
            .then(|| self.lane.read(self.kind, &self.limiters))
    }
}

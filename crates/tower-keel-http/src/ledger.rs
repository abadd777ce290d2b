//! What all the copies of one request have met, over every retry and failover that it passes.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
};

use tower_keel_core::{Verdict, internal::affinity::Affinity};

/// The statuses of a server or gateway that gave up waiting. A client's own timeout is noted as 504.
const TIMEOUTS: [u16; 3] = [408, 504, 524];

/// An extension, so that it goes with every copy. Only a request with an idempotency key, or one that
/// generates, has one.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    pub(crate) affinity: Affinity,
    pub(crate) bill: Arc<Bill>,
}

/// A generation that times out is billed in full, and the next is likely to time out too. So it gets one
/// more attempt that may be billed.
#[derive(Debug, Default)]
pub(crate) struct Bill {
    /// A failover and the retry above it both see an outcome, which must count once.
    is_uncounted: AtomicBool,
    /// The attempts that may have been billed, from the first timeout on.
    from_timeout: AtomicU32,
}

impl Bill {
    pub(crate) fn begin_attempt(&self) {
        self.is_uncounted.store(true, Relaxed);
    }

    pub(crate) fn end_attempt(&self, verdict: &Verdict) {
        let is_billed = verdict.may_have_been_processed() && !verdict.looks_unsent();
        let counts = TIMEOUTS.contains(&verdict.note()) || self.from_timeout.load(Relaxed) > 0;
        if self.is_uncounted.swap(false, Relaxed) && is_billed && counts {
            self.from_timeout.fetch_add(1, Relaxed);
        }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.from_timeout.load(Relaxed) >= 2
    }
}

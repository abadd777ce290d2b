//! A call's place among those in flight.

use std::sync::Arc;

use tower_keel_core::{
    Health, Priority, Verdict, VerdictKind,
    internal::{scope, time::Instant},
};

use super::limiter::Limiter;
use crate::gates::adaptive::{Ending, Started};

/// It is given back when it is dropped.
pub(super) struct Permit {
    limiter: Arc<Limiter>,
    call: Started,
    priority: Priority,
    queued_since: Option<Instant>,
    ending: Ending,
}

impl Permit {
    pub(super) fn new(
        limiter: Arc<Limiter>,
        call: Started,
        priority: Priority,
        queued_since: Option<Instant>,
    ) -> Self {
        Self { limiter, call, priority, queued_since, ending: Ending::Abandoned }
    }

    /// The service has answered, though a body may follow.
    pub(super) fn answered(mut self, verdict: &Verdict) -> Self {
        self.ending = match (verdict.kind(), verdict.health()) {
            (VerdictKind::Success, _) => Ending::Succeeded,
            (_, Health::Failure) => Ending::Failed,
            _ => Ending::Other,
        };
        self
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // A hedge that has lost the race has not lost its caller.
        let is_loser = self.ending == Ending::Abandoned && scope::is_discarding();
        let ending = if is_loser { Ending::Other } else { self.ending };
        self.limiter.step(|state, now| {
            state.queue.gate.in_flight[self.priority as usize] -= 1;
            state.queue.gate.adaptive.end(self.call, ending, now);
            match (self.queued_since, ending) {
                (Some(since), Ending::Abandoned) => state.note_left(self.priority, since, now),
                (Some(_), _) => state.impatience.note_served(self.priority),
                (None, _) => {}
            }
        });
    }
}

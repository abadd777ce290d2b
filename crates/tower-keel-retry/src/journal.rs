//! The record of a call, kept only when somebody listens.

use std::time::Duration;

use tower_keel_core::{Summary, Verdict, time::Instant};

use crate::event::{Attempt, Event, Observers, PlannedRetry, Report};

/// A call that retries without limit must not grow without limit.
const MAX_HISTORY: usize = 1024;

#[derive(Debug)]
pub(crate) struct Journal {
    observers: Observers,
    call_began: Instant,
    attempt_began: Instant,
    history: Vec<Attempt>,
}

impl Journal {
    pub(crate) fn open(observers: &Observers) -> Option<Box<Self>> {
        if observers.is_empty() {
            return None;
        }
        observers.emit(Event::Started);
        let now = Instant::now();
        Some(Box::new(Self {
            observers: observers.clone(),
            call_began: now,
            attempt_began: now,
            history: Vec::new(),
        }))
    }

    pub(crate) fn attempted(&mut self, number: u32, verdict: Verdict) {
        let attempt = Attempt {
            number,
            verdict,
            started_after: self.attempt_began.saturating_duration_since(self.call_began),
            duration: self.attempt_began.elapsed(),
            delay: None,
        };
        self.history.truncate(MAX_HISTORY - 1);
        self.history.push(attempt);
        self.observers.emit(Event::Attempted(&attempt));
    }

    pub(crate) fn planned(&mut self, retry: &PlannedRetry) {
        if let Some(attempt) = self.history.last_mut() {
            attempt.delay = Some(retry.delay);
        }
        self.observers.emit(Event::Planned(retry));
    }

    pub(crate) fn resumed(&mut self, delay: Duration) {
        self.attempt_began = Instant::now();
        self.observers.emit(Event::Resumed { delay });
    }

    pub(crate) fn close(self, summary: Summary) {
        let report = Report { summary, elapsed: self.call_began.elapsed(), history: self.history };
        self.observers.emit(Event::Finished(&report));
    }
}

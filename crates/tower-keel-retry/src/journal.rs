//! A call's record, which turns its events into what the hooks are given.

use std::mem;

use tower_keel_core::{
    Verdict,
    internal::{telemetry::Event, time::Instant},
};

use crate::hooks::{Attempt, Exposed, News, Observers, PlannedRetry, Report};

/// A call that retries without limit must not grow without limit.
const MAX_HISTORY: usize = 1024;

#[derive(Debug)]
pub(crate) struct Journal {
    call_began: Instant,
    attempt_began: Instant,
    history: Vec<Attempt>,
}

impl Journal {
    pub(crate) fn new(now: Instant) -> Self {
        Self { call_began: now, attempt_began: now, history: Vec::new() }
    }

    pub(crate) fn attempted(&mut self, observers: &Observers, number: u32, verdict: Verdict) {
        let attempt = Attempt {
            number,
            verdict,
            started_after: self.attempt_began.saturating_duration_since(self.call_began),
            duration: self.attempt_began.elapsed(),
            delay: None,
        };
        observers.notify(News::Attempted(&attempt));
        self.history.truncate(MAX_HISTORY - 1);
        self.history.push(attempt);
    }

    pub(crate) fn planned(
        &mut self,
        observers: &Observers,
        retry: &PlannedRetry,
        error: Option<Exposed<'_>>,
    ) {
        if let Some(attempt) = self.history.last_mut() {
            attempt.delay = Some(retry.delay);
        }
        observers.notify(News::Planned(retry, error));
    }

    pub(crate) fn hear(&mut self, observers: &Observers, event: Event<'_>) {
        match event {
            Event::AttemptBegan { after_delay: None } => observers.notify(News::Started),
            Event::AttemptBegan { after_delay: Some(delay) } => {
                self.attempt_began = Instant::now();
                observers.notify(News::Resumed { delay });
            }
            Event::Finished { summary, .. } => {
                let (elapsed, history) = (self.call_began.elapsed(), mem::take(&mut self.history));
                observers.notify(News::Finished(&Report {
                    summary: summary.clone(),
                    elapsed,
                    history,
                }));
            }
            _ => {}
        }
    }
}

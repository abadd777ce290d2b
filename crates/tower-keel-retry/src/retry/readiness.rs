//! The wait for the service before a call's first attempt, which is over before the call begins.

use std::{task::Poll, time::Duration};

use tower_keel_core::{
    internal::{time::Instant, timeline::Timeline},
    timeline::{Step, StepKind, WaitCause},
};

/// A shorter one is only tokio making a busy task yield.
const SHORTEST: Duration = Duration::from_millis(1);

#[derive(Debug, Default)]
pub(super) struct ReadinessWait(Option<Box<Wait>>);

#[derive(Debug)]
enum Wait {
    Since(Instant),
    Ended(Step),
}

impl ReadinessWait {
    #[inline]
    pub(super) fn note<T>(&mut self, polled: &Poll<T>) {
        if self.0.is_some() || polled.is_pending() {
            self.note_wait(polled);
        }
    }

    #[cold]
    fn note_wait<T>(&mut self, polled: &Poll<T>) {
        match (self.0.as_deref(), polled) {
            (None, Poll::Pending) => self.0 = Some(Box::new(Wait::Since(Instant::now()))),
            (Some(&Wait::Since(since)), Poll::Ready(_)) => {
                let step = Step::since(since, StepKind::Wait(WaitCause::Readiness), None);
                self.0 = (step.duration() >= SHORTEST).then(|| Box::new(Wait::Ended(step)));
            }
            _ => {}
        }
    }

    #[inline]
    pub(super) fn take(&mut self) -> Option<Timeline> {
        let Wait::Ended(step) = *self.0.take()? else { return None };
        Some(Timeline::of(step))
    }
}

/// A clone has its own readiness to wait for.
impl Clone for ReadinessWait {
    fn clone(&self) -> Self {
        Self::default()
    }
}

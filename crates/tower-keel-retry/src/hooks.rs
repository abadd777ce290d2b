//! What a call tells those who listen.

use std::{any::Any, error::Error, fmt, sync::Arc, time::Duration};

use tower_keel_core::{
    Cause, Summary, Verdict,
    internal::{
        chain::{self, DynError},
        scope,
    },
};

/// An error of any type, and the same as an `Error` if its protocol knows it for one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exposed<'e> {
    value: &'e dyn Any,
    error: Option<&'e DynError>,
}

impl<'e> Exposed<'e> {
    pub(crate) fn new(value: &'e dyn Any, verdict: &Verdict) -> Self {
        Self { value, error: (verdict.inspector().view)(value) }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum News<'a> {
    Started,
    Attempted(&'a Attempt),
    Planned(&'a PlannedRetry, Option<Exposed<'a>>),
    Resumed { delay: Duration },
    Finished(&'a Report),
}

type Observer = Arc<dyn Fn(News<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Observers(Vec<Observer>);

impl Observers {
    pub(crate) fn add(&mut self, observer: impl Fn(News<'_>) + Send + Sync + 'static) {
        self.0.push(Arc::new(observer));
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn notify(&self, news: News<'_>) {
        scope::set_aside(|| self.0.iter().for_each(|observer| observer(news)));
    }
}

impl fmt::Debug for Observers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.len().fmt(f)
    }
}

/// An attempt that has ended.
#[derive(Clone, Debug)]
pub struct Attempt {
    pub(crate) number: u32,
    pub(crate) verdict: Verdict,
    pub(crate) started_after: Duration,
    pub(crate) duration: Duration,
    pub(crate) delay: Option<Duration>,
}

impl Attempt {
    /// Its number, counted from 1.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// The verdict on its outcome.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// What happened; short for `verdict().cause()`.
    pub fn cause(&self) -> Cause {
        self.verdict.cause()
    }

    /// How long after the call's start it was sent.
    pub fn started_after(&self) -> Duration {
        self.started_after
    }

    /// How long it took.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// The delay that followed it. Only a [`Report`] can know that.
    pub fn delay(&self) -> Option<Duration> {
        self.delay
    }
}

/// A retry that is about to be slept for.
#[derive(Clone, Debug)]
pub struct PlannedRetry {
    pub(crate) attempt: u32,
    pub(crate) verdict: Verdict,
    pub(crate) delay: Duration,
}

impl PlannedRetry {
    /// The number of the attempt that failed, counted from 1.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    /// The verdict on that attempt.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// What happened; short for `verdict().cause()`.
    pub fn cause(&self) -> Cause {
        self.verdict.cause()
    }

    /// How long the call will sleep.
    pub fn delay(&self) -> Duration {
        self.delay
    }
}

/// The error of the attempt that is being retried.
///
/// It displays as that error, or as the attempt's cause if it is of a type that the protocol can't see into.
#[derive(Clone, Copy, Debug)]
pub struct AttemptError<'a> {
    pub(crate) exposed: Exposed<'a>,
    pub(crate) cause: Cause,
}

impl<'a> AttemptError<'a> {
    /// The error, or the first of its sources, that is an `E`.
    pub fn find<E: Error + 'static>(&self) -> Option<&'a E> {
        let Exposed { value, error } = self.exposed;
        value.downcast_ref().or_else(|| chain::find(error?))
    }
}

impl fmt::Display for AttemptError<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.exposed.error {
            Some(error) => fmt::Display::fmt(error, f),
            None => self.cause.fmt(f),
        }
    }
}

/// A call that has ended.
#[derive(Clone, Debug)]
pub struct Report {
    pub(crate) summary: Summary,
    pub(crate) elapsed: Duration,
    pub(crate) history: Vec<Attempt>,
}

impl Report {
    /// Why it stopped, after how many attempts and how much waiting.
    pub fn summary(&self) -> Summary {
        self.summary.clone()
    }

    /// How long it took in all.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    /// The attempts that ended, in order. Past 1,024, the first 1,023 and the last.
    pub fn history(&self) -> &[Attempt] {
        &self.history
    }
}

//! A caller who is told "not sent" will send again. So that must not be the outcome of a call if any of
//! its attempts may have been processed.

use tower_keel_core::{Verdict, internal::protocol::Effect, protocol::Classify};

use super::Judged;

/// The outcome of the latest attempt that may have been processed. Boxed, since most calls have none.
pub(crate) struct Earlier<Out>(Option<Box<Out>>);

impl<Out> Earlier<Out> {
    /// Takes the outcome of an attempt that is not the last, if the caller may have to be given it.
    pub(crate) fn keep(
        &mut self,
        effect: Effect,
        verdict: &Verdict,
        outcome: impl FnOnce() -> Option<Out>,
    ) {
        let says_more = self.0.is_none() || !verdict.looks_unsent();
        if effect != Effect::Read && verdict.may_have_been_processed() && says_more {
            self.0 = outcome().map(Box::new);
        }
    }

    /// The outcome to return in place of the `last`, if that would mislead.
    pub(crate) fn instead_of<Res, Err>(
        &mut self,
        effect: Effect,
        last: &Judged<Result<Res, Err>>,
    ) -> Option<Out> {
        // A write's 429 has the call's summary to tell the rest, but not once it has become an error.
        let hides_write = effect != Effect::Unknown
            && last.outcome.is_err()
            && !last.verdict.may_have_been_processed();
        self.take().filter(|_| last.verdict.looks_unsent() || hides_write)
    }

    pub(crate) fn take(&mut self) -> Option<Out> {
        self.0.take().map(|outcome| *outcome)
    }
}

impl<Out> Default for Earlier<Out> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Res, Err> Judged<Result<Res, Err>> {
    /// The outcome in a form that holds no connection, if the protocol has one.
    pub(crate) fn detach(self, protocol: &impl Classify<Res, Err>) -> Result<Res, Err> {
        self.outcome.and_then(|response| protocol.stand_in(self.verdict).map_or(Ok(response), Err))
    }
}

//! What is kept of an outcome that is being retried, in case the caller has to be given it after all.

use tower_keel_core::{
    Verdict,
    internal::{chain::ErasedError, scope},
    protocol::Classify,
};

use crate::{attempt::Judged, call::Call};

/// With `BoxError` among its parameters, a task could not be proved `Send`.
pub(super) type Kept<Res> = Result<Res, ErasedError>;

impl<Res> Call<Kept<Res>> {
    /// Holds the outcome through the delay if a shutdown may end that, and else keeps it as an earlier one.
    pub(super) fn put_away<Err: 'static>(
        &mut self,
        protocol: &impl Classify<Res, Err>,
        judged: Judged<Result<Res, Err>>,
    ) {
        if scope::shutdown().is_none() {
            return self.keep_detached(protocol, judged);
        }
        let Judged { outcome, verdict, .. } = judged;
        let outcome = match verdict.is_light() {
            true => outcome,
            false => Judged::new(outcome, self.at_shutdown(verdict)).detach(protocol),
        };
        erase(outcome, &verdict).into_iter().for_each(|held| self.hold(verdict, held));
    }

    /// The delay is over, so any outcome that was held is now an earlier one.
    pub(super) fn release<Err: 'static>(&mut self, protocol: &impl Classify<Res, Err>) {
        if let Some((verdict, held)) = self.take_held() {
            self.keep_detached(protocol, restore(verdict, held));
        }
    }

    fn keep_detached<Err: 'static>(
        &mut self,
        protocol: &impl Classify<Res, Err>,
        judged: Judged<Result<Res, Err>>,
    ) {
        let verdict = judged.verdict;
        self.keep(&verdict, || erase(judged.detach(protocol), &verdict).ok());
    }
}

/// An error of a type that the protocol does not know is given back.
pub(super) fn erase<Res, Err: 'static>(
    outcome: Result<Res, Err>,
    verdict: &Verdict,
) -> Result<Kept<Res>, Err> {
    let mut error = match outcome {
        Ok(response) => return Ok(Ok(response)),
        Err(error) => Some(error),
    };
    let erased = (verdict.inspector().erase)(&mut error);
    erased.map(Err).ok_or_else(|| error.expect("it is taken only if it is erased"))
}

pub(super) fn restore<Res, Err: 'static>(
    verdict: Verdict,
    kept: Kept<Res>,
) -> Judged<Result<Res, Err>> {
    Judged::new(
        kept.map_err(|error| *error.downcast().expect("it was erased from this type")),
        verdict,
    )
}

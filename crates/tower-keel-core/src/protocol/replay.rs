//! Sending a request again.

use std::{num::NonZeroU32, task::Waker, time::Duration};

use super::Host;
use crate::{
    Verdict,
    internal::protocol::{Operation, Terms},
};

/// Saves a request and produces it again.
#[diagnostic::on_unimplemented(
    message = "`{Self}` can't send a `{Req}` again",
    note = "`AnyError`, `on_error` and `classify_fn` need a request that is `Clone`: derive that, or put it in an `Arc`",
    note = "`Http` replays `http::Request`, and reqwest's with tower-keel's `reqwest` feature"
)]
pub trait Replay<Req, Res> {
    /// What is kept while an attempt is out.
    type Saved;

    /// Saves `request` before its first attempt. `None` sends it only once.
    ///
    /// A request with wishes of its own changes the `limits` here.
    fn save(&self, request: &mut Req, limits: &mut CallLimits) -> Option<Self::Saved>;

    /// Where `request` is going, for a budget that keeps a balance for each backend.
    fn backend<'r>(&self, request: &'r Req) -> Option<Host<'r>> {
        let _ = request;
        None
    }

    /// The same for a request that has been saved, for the call's summary.
    #[doc(hidden)]
    fn saved_backend<'s>(&self, _: &'s Self::Saved) -> Option<Host<'s>> {
        None
    }

    /// That of a client's `request`, for the attempt's span.
    #[doc(hidden)]
    fn operation<'r>(&self, _: &'r Req) -> Option<Operation<'r>> {
        None
    }

    /// Tells the server how much time the call has left, just before an attempt is sent.
    /// This is called only if the call has a deadline, and by each retry and hedge on the way down.
    fn pass_on_deadline(&self, request: &mut Req, time_left: Duration) {
        let _ = (request, time_left);
    }

    /// Revises a verdict in the light of the request, which a classifier does not see.
    fn review(&self, saved: &mut Self::Saved, response: Option<&Res>, verdict: Verdict) -> Verdict {
        let _ = (saved, response);
        verdict
    }

    /// Whether the saved request can, and may, be sent again.
    fn repeatable(&self, saved: &Self::Saved) -> Repeatable;

    /// Whether a copy could be sent while the attempt before is still out, as a hedge is.
    /// A hedge that gets `false` asks again every 25 ms.
    fn can_overlap(&self, saved: &Self::Saved) -> bool {
        let _ = saved;
        true
    }

    /// Wakes `waker` when [`can_overlap`](Self::can_overlap) may have changed, which spares a hedge
    /// the wait for its next look.
    fn wake_on_overlap(&self, saved: &Self::Saved, waker: &Waker) {
        let _ = (saved, waker);
    }

    /// The request for the `next` attempt.
    ///
    /// This is called once the retry is decided, before its delay. `None` ends the
    /// call with the outcome at hand.
    fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Req>;
}

/// The limits of one call. They start as the policy's.
#[derive(Clone, Debug)]
pub struct CallLimits {
    max_attempts: u32,
    #[doc(hidden)]
    pub own: Terms,
}

impl CallLimits {
    /// The limits of a call that may make so many attempts.
    #[inline]
    pub fn new(max_attempts: u32) -> Self {
        Self { max_attempts, own: Terms::default() }
    }

    /// The most attempts of this call. With 1, nothing needs to be saved.
    pub fn max_attempts(&self) -> u32 {
        self.max_attempts
    }

    /// Gives this call its own number of attempts, unless a config file has turned retries off.
    pub fn set_max_attempts(&mut self, attempts: NonZeroU32) {
        if !self.own.is_sent_once {
            self.max_attempts = attempts.get();
        }
    }
}

/// The attempt that a request is being produced for.
#[derive(Clone, Copy, Debug)]
pub struct NextAttempt {
    number: u32,
    is_last: bool,
    in_place: bool,
}

impl NextAttempt {
    /// The attempt with this `number`.
    pub fn new(number: u32, is_last: bool) -> Self {
        Self { number, is_last, in_place: false }
    }

    /// Sets [`is_in_place`](Self::is_in_place).
    #[must_use]
    pub fn with_in_place(self, in_place: bool) -> Self {
        Self { in_place, ..self }
    }

    /// Whether it takes the place of an attempt that no server saw, and so is no further one to the server.
    pub fn is_in_place(&self) -> bool {
        self.in_place
    }

    /// Its number: 2 for the first retry.
    pub fn number(&self) -> u32 {
        self.number
    }

    /// Whether no attempt will follow, so that the saved request can be moved out, not copied.
    pub fn is_last(&self) -> bool {
        self.is_last
    }
}

/// Whether a request can be sent again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Repeatable {
    /// Processing it twice does no harm.
    Idempotent,
    /// Only if the server is known not to have processed it.
    IfUnprocessed,
    /// It can't be produced again.
    No,
}

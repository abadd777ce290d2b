//! A breaker, or none, in front of a closure.

use tower_keel_core::{
    Verdict,
    internal::breaker::{Breaker, Permit},
    protocol::Reject,
};

/// A breaker's answer in place of the closure's, and the verdict on it.
type Ran<T, E> = (Verdict, Result<T, E>);

/// Chooses a [`Retrier`](crate::Retrier)'s error type: the closure's own with
/// [`NoBreaker`], and the protocol's with a breaker.
pub trait Guard<P, T, E> {
    /// The error of one attempt.
    type Error;

    type Permit: Permit;

    fn admit(&self, protocol: &P) -> Result<Self::Permit, Ran<T, Self::Error>>;

    fn pass_error(protocol: &P, error: E) -> Self::Error;
}

/// The state of a [`Retrier`](crate::Retrier) that was given no breaker.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NoBreaker;

impl Permit for NoBreaker {
    fn settle(self, _: &Verdict) {}
}

impl<P, T, E> Guard<P, T, E> for NoBreaker {
    type Error = E;
    type Permit = Self;

    fn admit(&self, _: &P) -> Result<Self, Ran<T, E>> {
        Ok(Self)
    }

    fn pass_error(_: &P, error: E) -> E {
        error
    }
}

impl<B: Breaker, P: Reject<T, E>, T, E> Guard<P, T, E> for B {
    type Error = P::Error;
    type Permit = B::Permit;

    fn admit(&self, protocol: &P) -> Result<B::Permit, Ran<T, P::Error>> {
        Breaker::admit(self)
            .map_err(|rejected| (Verdict::refused(&rejected), protocol.reject(rejected)))
    }

    fn pass_error(protocol: &P, error: E) -> P::Error {
        protocol.pass_error(error)
    }
}

//! What a `Retrier` needs of a breaker, whose crate it does not depend on.

use crate::{Rejected, Verdict};

/// A circuit that a closure can run behind.
#[diagnostic::on_unimplemented(
    note = "pass a `CircuitBreaker`, or `breaker.circuit(key)`; clones share the state"
)]
pub trait Breaker {
    type Permit: Permit;

    fn admit(&self) -> Result<Self::Permit, Rejected>;
}

/// Permission to send one attempt. Dropping it means that the attempt was abandoned.
pub trait Permit {
    fn settle(self, verdict: &Verdict);
}

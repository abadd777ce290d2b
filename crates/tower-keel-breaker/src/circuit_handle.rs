//! Watching and controlling the circuit of one key.

use std::{fmt, sync::Arc};

use tower_keel_core::{
    Rejected,
    internal::{breaker::Breaker, key::KeyKind},
};

use crate::{CircuitBreaker, CircuitState, machine::Order, permit::Permit};

/// The circuit of one key of a [`CircuitBreaker`].
#[derive(Clone)]
pub struct Circuit {
    pub(crate) breaker: CircuitBreaker,
    // Looked up at each use, since the key's state may have been evicted in between.
    pub(crate) key: Arc<str>,
}

impl Circuit {
    /// Its state.
    pub fn state(&self) -> CircuitState {
        self.breaker.state_of(&self.key)
    }

    /// Rejects its calls until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.breaker.order_one(&self.key, Order::ForceOpen);
    }

    /// Admits its calls until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.breaker.order_one(&self.key, Order::ForceClosed);
    }

    /// Closes it, forgets its failures and ends any forcing.
    pub fn reset(&self) {
        self.breaker.order_one(&self.key, Order::Reset);
    }
}

// The key may be a credential, so it stays out of this.
impl fmt::Debug for Circuit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Circuit").finish_non_exhaustive()
    }
}

#[doc(hidden)]
impl Breaker for Circuit {
    type Permit = Permit;

    fn admit(&self) -> Result<Permit, Rejected> {
        Permit::for_closure(self.breaker.keyed(&self.key, KeyKind::Custom))
    }
}

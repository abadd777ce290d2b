//! Watching and controlling the circuit of one key.

use std::{fmt, sync::Arc};

use tower_keel_core::{
    Rejected,
    internal::{
        breaker::Breaker,
        key::{Key, KeyKind},
    },
};

use crate::{CircuitState, circuits::Circuits, machine::Order, permit::Permit};

/// The circuit of one key of a [`CircuitBreaker`](crate::CircuitBreaker).
#[derive(Clone)]
pub struct Circuit {
    pub(crate) circuits: Arc<Circuits>,
    // Looked up at each use, since the key's state may have been evicted in between.
    pub(crate) key: Option<Arc<str>>,
}

impl Circuit {
    /// Whether the breaker has a circuit of this key. If not, the key is misspelt, or has had no call
    /// yet, or was forgotten.
    pub fn exists(&self) -> bool {
        !self.circuits.find(self.key.as_deref()).is_empty()
    }

    /// Its state, or if it does not [exist](Self::exists), the one that it would start in.
    pub fn state(&self) -> CircuitState {
        self.circuits.state_of(self.key.as_deref())
    }

    /// Rejects its calls until [`reset`](Self::reset).
    pub fn force_open(&self) {
        self.circuits.order_one(self.key.as_deref(), Order::ForceOpen);
    }

    /// Admits its calls until [`reset`](Self::reset).
    pub fn force_closed(&self) {
        self.circuits.order_one(self.key.as_deref(), Order::ForceClosed);
    }

    /// Closes it, forgets its failures and ends any forcing.
    pub fn reset(&self) {
        self.circuits.order_one(self.key.as_deref(), Order::Reset);
    }
}

// The key may be a credential, so it stays out of this.
impl fmt::Debug for Circuit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Circuit").finish_non_exhaustive()
    }
}

impl Breaker for Circuit {
    type Permit = Permit;

    fn admit(&self) -> Result<Permit, Rejected> {
        Permit::for_closure(match &self.key {
            Some(key) => self.circuits.keyed(&Key::of(key, KeyKind::Custom)),
            None => Arc::clone(&self.circuits.unkeyed),
        })
    }
}

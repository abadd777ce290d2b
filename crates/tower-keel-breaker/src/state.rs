use std::{fmt, sync::Arc, time::Duration};

/// What a circuit does with calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CircuitState {
    /// Admits them, and watches for failures.
    Closed,
    /// Rejects them, until the open time is over.
    Open,
    /// Admits a few as probes, and rejects the rest.
    HalfOpen,
    /// Rejects them until it is reset.
    ForcedOpen,
    /// Admits them, whatever happens, until it is reset.
    ForcedClosed,
}

impl fmt::Display for CircuitState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl CircuitState {
    /// The one of two that rejects more, or else `self`.
    pub(crate) fn or_worse(self, other: Self) -> Self {
        let rank = |state| {
            [Self::HalfOpen, Self::Open, Self::ForcedOpen].iter().position(|&it| it == state)
        };
        if rank(other) > rank(self) { other } else { self }
    }

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half-open",
            Self::ForcedOpen => "forced open",
            Self::ForcedClosed => "forced closed",
        }
    }
}

/// A circuit's change of state.
#[derive(Clone)]
pub struct Transition {
    pub(crate) name: Arc<str>,
    pub(crate) key: Option<Arc<str>>,
    pub(crate) change: Change,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Change {
    pub(crate) from: CircuitState,
    pub(crate) to: CircuitState,
    pub(crate) open_for: Option<Duration>,
}

impl Transition {
    /// The breaker's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The circuit's key, under `per_host` or `per_key`.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    /// The state before.
    pub fn from(&self) -> CircuitState {
        self.change.from
    }

    /// The state after.
    pub fn to(&self) -> CircuitState {
        self.change.to
    }

    /// How long the circuit will be open, if it has just opened.
    pub fn open_for(&self) -> Option<Duration> {
        self.change.open_for
    }
}

// The key may be a credential, so it stays out of this.
impl fmt::Debug for Transition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Change { from, to, .. } = self.change;
        f.debug_struct("Transition").field("from", &from).field("to", &to).finish_non_exhaustive()
    }
}

//! Telling a member's cooldown whether the caller's credentials reach the server.
//!
//! The cooldown needs that for its key before the request has passed the endpoint beneath it, so the
//! endpoint says it when it is asked whether it is ready.

use super::frame::with;

/// What becomes of the credentials that a request comes with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Credentials {
    /// The server sees them, and may keep a limit for each.
    #[default]
    Sent,
    /// A layer beneath removes them.
    Removed,
}

impl Credentials {
    /// Runs `poll_ready`, and adds what the services in it have said.
    pub fn beneath<R>(poll_ready: impl FnOnce() -> R) -> (R, Self) {
        Self::Sent.tell();
        (poll_ready(), with(|frame| frame.credentials))
    }

    /// Says this to a layer above that is in [`beneath`](Self::beneath).
    pub fn tell(self) {
        with(|frame| frame.credentials = self);
    }
}

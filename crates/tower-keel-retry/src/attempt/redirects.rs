//! Telling that the attempt of a write has gone on to a second request, as one does that follows a
//! redirect. Its outcome then does not show that the write was not processed.

use tower_keel_core::internal::scope::{Sign, Signs};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Redirects {
    has_waited: bool,
    /// After a wait, a future beneath has called one of our layers.
    pub(super) has_called_again: bool,
    /// The client let go of the request's body and then went on waiting, as reqwest does after a 303.
    pub(super) has_outlived_body: bool,
}

impl Redirects {
    /// Takes in the `signs` of one poll.
    pub(super) fn note_poll(&mut self, signs: Signs, is_pending: bool) {
        self.has_called_again |= self.has_waited && signs.has(Sign::CalledFromFuture);
        self.has_waited |= is_pending;
        self.has_outlived_body |=
            is_pending && signs.has(Sign::BodyDropped) && !signs.has(Sign::Answered);
        self.has_outlived_body &= !signs.has(Sign::NotRedirected);
    }
}

//! Request bodies that can be sent again.

use bytes::Bytes;
use http_body_util::{Empty, Full};

/// A request body that can be sent again.
#[diagnostic::on_unimplemented(message = "a request body of the type `{Self}` can't be sent again")]
pub trait Replayable: Sized {
    /// What is kept while an attempt is out.
    type Saved;

    /// Saves the body before its first attempt. `None` sends it only once.
    fn save(&mut self) -> Option<Self::Saved>;

    /// The body for another attempt.
    fn replay(saved: &Self::Saved) -> Option<Self>;
}

macro_rules! replay_by_cloning {
    ($($(for<$data:ident>)? [$body:ty]),+) => {$(
        impl $(<$data: Clone>)? Replayable for $body {
            type Saved = Self;

            fn save(&mut self) -> Option<Self> {
                Some(self.clone())
            }

            fn replay(saved: &Self) -> Option<Self> {
                Some(saved.clone())
            }
        }
    )+};
}

replay_by_cloning!([()], [String], [Vec<u8>], [Bytes], for<D> [Full<D>], for<D> [Empty<D>]);

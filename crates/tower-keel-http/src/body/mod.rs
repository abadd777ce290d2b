//! Request bodies that can be sent again.

mod allowance;
mod cloning;
mod erased;
mod receipt;
mod record;
mod replay_body;
mod store;
mod tape;

use std::task::Waker;

pub use allowance::set_total_replay_limit;
use bytes::{Buf, Bytes};
pub use cloning::CloneBodies;
pub(crate) use erased::Erased;
use http_body_util::{
    Empty, Full,
    combinators::{BoxBody, UnsyncBoxBody},
};
pub use replay_body::{ReplayBody, SavedBody};
use tower_keel_core::BoxError;

/// A request body that can be sent again.
///
/// It is implemented for `String`, `Full`, `Empty`, the boxed bodies of `http-body-util`
/// with a `BoxError`, [`ReplayBody`], and with their features axum's and reqwest's.
#[diagnostic::on_unimplemented(
    message = "a `{Self}` can't be sent again: on a tonic channel add `.protocol(Grpc::client())`, and over HTTP use `request.map(ReplayBody::new)`",
    note = "axum's and reqwest's bodies need tower-keel's feature of that name",
    note = "for a `Clone` body whose clones share no cursor, use `Http::client().clone_bodies()`",
    note = "`Grpc` is in `tower_keel::grpc`, with the feature `grpc`"
)]
pub trait Replayable: Sized {
    /// What is kept while an attempt is out.
    type Saved;

    /// Saves the body before its first attempt, keeping at most `limit` bytes of a
    /// stream. `None` sends it only once.
    fn save(&mut self, limit: usize) -> Option<Self::Saved>;

    /// Whether all that has been sent so far could be sent again.
    fn is_intact(saved: &Self::Saved) -> bool {
        let _ = saved;
        true
    }

    /// Whether a replay would leave the attempt before undisturbed.
    fn can_overlap(saved: &Self::Saved) -> bool {
        let _ = saved;
        true
    }

    /// Wakes `waker` when [`can_overlap`](Self::can_overlap) may have changed.
    fn wake_on_overlap(saved: &Self::Saved, waker: &Waker) {
        let _ = (saved, waker);
    }

    /// The whole body, if it is in memory. [`Http::llm`](crate::Http::llm) finds the model there.
    fn whole(&mut self) -> Option<Bytes> {
        None
    }

    /// The bytes of a body that is not in memory, if it knows. [`Http::llm`](crate::Http::llm) guesses its tokens from that.
    fn size(&self) -> Option<u64> {
        None
    }

    /// The body for another attempt, unless it is no longer intact.
    fn replay(saved: &Self::Saved) -> Option<Self>;
}

macro_rules! replay_by_cloning {
    ($([$($generics:tt)*] $body:ty: |$it:pat_param| $bytes:expr,)+) => {$(
        impl<$($generics)*> Replayable for $body {
            type Saved = Self;

            fn save(&mut self, _: usize) -> Option<Self> {
                Some(self.clone())
            }

            fn replay(saved: &Self) -> Option<Self> {
                Some(saved.clone())
            }

            fn whole(&mut self) -> Option<Bytes> {
                let $it = self;
                Some($bytes)
            }
        }
    )+};
}

replay_by_cloning! {
    [] String: |it| it.clone().into(),
    [] Vec<u8>: |it| it.clone().into(),
    [] Bytes: |it| it.clone(),
    [] (): |_| Bytes::new(),
    [D: Clone] Empty<D>: |_| Bytes::new(),
    [D: Clone + Buf] Full<D>: |it| it.clone().into_inner().map_or_else(Bytes::new, |mut data| data.copy_to_bytes(data.remaining())),
}

/// For a body type whose `$wrap` makes one of any other body.
macro_rules! replay_by_recording {
    ($body:ty, $wrap:expr) => {
        impl $crate::Replayable for $body {
            type Saved = $crate::body::SavedBody;

            fn save(&mut self, limit: usize) -> Option<Self::Saved> {
                Some(Self::Saved::record(self, limit, $wrap))
            }

            fn size(&self) -> Option<u64> {
                http_body::Body::size_hint(self).exact()
            }

            fn is_intact(saved: &Self::Saved) -> bool {
                saved.is_intact()
            }

            fn can_overlap(saved: &Self::Saved) -> bool {
                saved.is_complete()
            }

            fn wake_on_overlap(saved: &Self::Saved, waker: &std::task::Waker) {
                saved.wake_when_complete(waker);
            }

            fn replay(saved: &Self::Saved) -> Option<Self> {
                saved.replay($wrap)
            }
        }
    };
}
#[cfg(feature = "axum")]
pub(crate) use replay_by_recording;

replay_by_recording!(ReplayBody, std::convert::identity);
replay_by_recording!(BoxBody<Bytes, BoxError>, BoxBody::new);
replay_by_recording!(UnsyncBoxBody<Bytes, BoxError>, UnsyncBoxBody::new);

/// By default, [`Http`](crate::Http) replays the bodies that are [`Replayable`].
#[derive(Clone, Copy, Debug)]
pub enum KnownBodies {}

/// [`Replayable`], by way of a choice: a blanket impl for `Clone` would shut out axum's body.
pub trait BodyReplay<B> {
    type Saved;

    fn save(body: &mut B, limit: usize) -> Option<Self::Saved>;

    fn is_intact(_: &Self::Saved) -> bool {
        true
    }

    fn can_overlap(_: &Self::Saved) -> bool {
        true
    }

    fn wake_on_overlap(_: &Self::Saved, _: &Waker) {}

    fn replay(saved: &Self::Saved) -> Option<B>;

    fn whole(_: &mut B) -> Option<Bytes> {
        None
    }

    fn size(body: &B) -> Option<u64>;
}

impl<B: Replayable> BodyReplay<B> for KnownBodies {
    type Saved = B::Saved;

    fn save(body: &mut B, limit: usize) -> Option<B::Saved> {
        body.save(limit)
    }

    fn is_intact(saved: &B::Saved) -> bool {
        B::is_intact(saved)
    }

    fn can_overlap(saved: &B::Saved) -> bool {
        B::can_overlap(saved)
    }

    fn wake_on_overlap(saved: &B::Saved, waker: &Waker) {
        B::wake_on_overlap(saved, waker);
    }

    fn replay(saved: &B::Saved) -> Option<B> {
        B::replay(saved)
    }

    fn whole(body: &mut B) -> Option<Bytes> {
        body.whole()
    }

    fn size(body: &B) -> Option<u64> {
        body.size()
    }
}

#[cfg(test)]
mod tests;

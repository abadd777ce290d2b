//! Replaying a body by cloning it.

use http_body::Body;

use super::BodyReplay;

/// After [`clone_bodies`](crate::Http::clone_bodies), `Http` replays a `Clone` body for as long as its
/// clones are whole.
#[derive(Clone, Copy, Debug)]
pub enum CloneBodies {}

impl<B: Body + Clone> BodyReplay<B> for CloneBodies {
    /// With its size before it was sent.
    type Saved = (B, u64);

    /// The bytes that it has left.
    fn size(body: &B) -> Option<u64> {
        if body.is_end_stream() { Some(0) } else { body.size_hint().exact() }
    }

    // With no size, nothing would show that a clone has been drained.
    fn save(body: &mut B, _: usize) -> Option<Self::Saved> {
        Self::size(body).map(|whole| (body.clone(), whole))
    }

    fn is_intact((body, whole): &Self::Saved) -> bool {
        Self::size(body) == Some(*whole)
    }

    /// A shared cursor shows only once it has moved, which is too late for two copies in flight.
    fn can_overlap((_, whole): &Self::Saved) -> bool {
        *whole == 0
    }

    fn replay(saved: &Self::Saved) -> Option<B> {
        Self::is_intact(saved).then(|| saved.0.clone())
    }
}

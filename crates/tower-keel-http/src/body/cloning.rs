//! Replaying a body by cloning it.

use http_body::Body;

use super::BodyReplay;

/// After [`clone_bodies`](crate::Http::clone_bodies), `Http` replays any `Clone` body.
#[derive(Clone, Copy, Debug)]
pub enum CloneBodies {}

/// After [`clone_bodies_checked`](crate::Http::clone_bodies_checked), `Http` replays a `Clone` body
/// for as long as its clones look whole.
#[derive(Clone, Copy, Debug)]
pub enum CheckedClones {}

impl<B: Clone> BodyReplay<B> for CloneBodies {
    type Saved = B;

    fn save(body: &mut B, _: usize) -> Option<B> {
        Some(body.clone())
    }

    fn replay(saved: &B) -> Option<B> {
        Some(saved.clone())
    }
}

/// What a body says of the data that it has left.
#[derive(Debug, PartialEq, Eq)]
pub struct Extent {
    least: u64,
    most: Option<u64>,
    has_ended: bool,
}

impl Extent {
    fn of(body: &impl Body) -> Self {
        let size = body.size_hint();
        Self { least: size.lower(), most: size.upper(), has_ended: body.is_end_stream() }
    }
}

impl<B: Body + Clone> BodyReplay<B> for CheckedClones {
    type Saved = (B, Extent);

    fn save(body: &mut B, _: usize) -> Option<Self::Saved> {
        Some((body.clone(), Extent::of(body)))
    }

    fn is_intact((body, whole): &Self::Saved) -> bool {
        Extent::of(body) == *whole
    }

    /// A shared cursor shows only once it has moved, which is too late for two copies in flight.
    fn can_overlap((_, whole): &Self::Saved) -> bool {
        whole.has_ended
    }

    fn replay(saved: &Self::Saved) -> Option<B> {
        Self::is_intact(saved).then(|| saved.0.clone())
    }
}

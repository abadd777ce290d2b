//! Telling that an attempt is more than one request.

use super::{
    frame::with,
    layers::{Layer, Role},
};

/// The signs that a write's attempt has gone on to a second request, as one does that follows a redirect. Its
/// outcome then does not show that the write was not processed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Steps {
    pub calls: Calls,
    pub body: BodyCopy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Calls {
    /// The request is no write.
    #[default]
    Unwatched,
    First,
    HasWaited,
    /// The attempt has called one of our layers after a wait.
    HasCalledAgain,
}

/// The client's copy of the request's body, which it drops at the end or at a redirect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyCopy {
    #[default]
    Held,
    JustDropped,
    /// The attempt has waited since, so that was not the end.
    DroppedEarly,
    /// It is known to say nothing of a redirect.
    Cleared,
}

impl Steps {
    /// Of an attempt that has not begun.
    #[inline]
    pub fn new(is_write: bool) -> Self {
        Self { calls: if is_write { Calls::First } else { Calls::Unwatched }, body: BodyCopy::Held }
    }

    #[inline]
    pub fn note_wait(&mut self) {
        if self.calls == Calls::First {
            self.calls = Calls::HasWaited;
        }
        if self.body == BodyCopy::JustDropped {
            self.body = BodyCopy::DroppedEarly;
        }
    }
}

impl BodyCopy {
    /// The client has let go of the request's body.
    pub fn note_dropped() {
        Self::change(|was| was == Self::Held, Self::JustDropped);
    }

    /// The client has just answered, so a wait from here on is for something else.
    pub fn note_response() {
        Self::change(|was| was == Self::JustDropped, Self::Cleared);
    }

    /// The client has answered, and knows that it followed no redirect.
    pub fn note_first_hop() {
        Self::change(|_| true, Self::Cleared);
    }

    fn change(from: impl Fn(Self) -> bool, to: Self) {
        with(|frame| {
            for layer in frame.layers.iter_mut().rev() {
                let Layer::Sender(sender, signals) = layer else { continue };
                if from(signals.steps.body) {
                    signals.steps.body = to;
                }
                // A retry or a failover goes on to further attempts, and sums them up for those above it.
                if sender.role != Role::Hedge {
                    break;
                }
            }
        });
    }
}

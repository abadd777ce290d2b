//! Getting feedback to the sender that it is for.

use super::{
    context::with,
    feedback::{Feedback, Heard},
    layers::{AttemptScope, Caller, Layer, Role, Setbacks},
};
use crate::internal::timeline::Timeline;

/// The nearest sender above a layer in its own stack.
#[derive(Clone, Copy, Debug)]
pub enum Recipient {
    /// The context shows the layers above only during a poll.
    Unlocated(Caller),
    /// Its place in the context.
    At(u16),
    Nobody,
}

impl Recipient {
    /// Looks the sender up. A layer that posts on being dropped must have done this in a poll, since
    /// the drop may come from a timeout in another stack.
    #[inline]
    pub fn locate(&mut self) {
        if let Self::Unlocated(caller) = *self {
            *self = Self::find(caller, |caller| caller == Caller::Future);
        }
    }

    /// Goes up from a layer with this `caller`, as far as the first caller that `is_apart`.
    #[inline]
    pub(super) fn find(mut caller: Caller, is_apart: impl Fn(Caller) -> bool) -> Self {
        let place = with(|context| {
            for (at, layer) in context.layers.iter().enumerate().rev() {
                match layer {
                    _ if is_apart(caller) => break,
                    Layer::Budget(budget) => caller = budget.caller,
                    Layer::Sender(..) => return at.try_into().ok(),
                }
            }
            None
        });
        place.map_or(Self::Nobody, Self::At)
    }

    /// Tells the sender something of the outcome that is being returned.
    pub fn post(&mut self, feedback: Feedback) {
        self.reach(|_, _, heard| heard.0.push(feedback));
    }

    /// Adds `steps` to the sender's timeline.
    pub fn post_steps(&mut self, steps: Timeline) {
        if !steps.is_empty() {
            self.post(Feedback::Steps(steps));
        }
    }

    pub fn avoids_waiting(&mut self) -> bool {
        self.reach(|_, attempt, _| attempt.avoids_waiting)
    }

    /// Those of the retry in its stack, which may be above a failover or a hedge.
    pub fn setbacks(&mut self) -> Setbacks {
        self.locate();
        let Self::At(at) = *self else { return Setbacks::default() };
        with(|context| {
            for layer in context.layers.iter().take(usize::from(at) + 1).rev() {
                if let Layer::Sender(sender, attempt, _) = layer
                    && (sender.role == Role::Retry || sender.caller == Caller::Future)
                {
                    return attempt.setbacks;
                }
            }
            Setbacks::default()
        })
    }

    pub fn is(&mut self, wanted: Role) -> bool {
        self.reach(|role, _, _| role == wanted)
    }

    /// Whether it, or a sender above it in its stack, has this role.
    pub fn is_or_is_beneath(&mut self, wanted: Role) -> bool {
        self.locate();
        let Self::At(at) = *self else { return false };
        with(|context| {
            let senders = context.layers.iter().take(usize::from(at) + 1).rev().filter_map(
                |layer| match layer {
                    Layer::Sender(sender, ..) => Some((sender.role, sender.caller)),
                    Layer::Budget(_) => None,
                },
            );
            let mut ends =
                senders.filter(|&(role, caller)| role == wanted || caller == Caller::Future);
            ends.next().is_some_and(|(role, _)| role == wanted)
        })
    }

    fn reach<R: Default>(&mut self, action: impl FnOnce(Role, AttemptScope, &mut Heard) -> R) -> R {
        self.locate();
        let Self::At(at) = *self else { return R::default() };
        with(|context| match context.layers.get_mut(usize::from(at)) {
            Some(Layer::Sender(sender, attempt, heard)) => action(sender.role, *attempt, heard),
            _ => R::default(),
        })
    }
}

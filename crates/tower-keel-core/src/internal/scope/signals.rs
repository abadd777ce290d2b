//! What the layers tell one another, besides budgets and deadlines.

use std::mem;

use super::{
    frame::{on_exit, with},
    layers::{Caller, Layer, Notice, Queueing, Resend, Role, Signals},
    steps::Calls,
};

impl Caller {
    /// The caller of the layer that is being called now. The senders above note a call from a future, in their `Steps`.
    #[inline]
    pub fn current() -> Self {
        with(|frame| {
            for layer in frame.layers.iter_mut().filter(|_| frame.caller == Self::Future) {
                if let Layer::Sender(_, signals) = layer
                    && signals.steps.calls == Calls::HasWaited
                {
                    signals.steps.calls = Calls::HasCalledAgain;
                }
            }
            frame.caller
        })
    }

    /// Runs `call`, whose layers see this as their caller.
    #[inline(always)]
    pub fn call<R>(self, call: impl FnOnce() -> R) -> R {
        let outer = with(|frame| mem::replace(&mut frame.caller, self));
        let _restore = on_exit(move |frame| frame.caller = outer);
        call()
    }
}

/// The nearest sender above a layer in its own stack.
#[derive(Clone, Copy, Debug)]
pub enum Recipient {
    /// The frame shows the layers above only during a poll.
    Unlocated(Caller),
    /// Its place in the frame.
    At(u16),
    Nobody,
}

impl Recipient {
    /// Looks the sender up. A layer that tells it anything on being dropped must have done this
    /// in a poll, since a drop may come from a timeout in another stack.
    #[inline]
    pub fn locate(&mut self) {
        if let Self::Unlocated(caller) = *self {
            *self = Self::find(caller, |caller| caller == Caller::Future);
        }
    }

    /// Goes up from a layer with this `caller`, as far as the first caller that `is_apart`.
    #[inline]
    pub(super) fn find(mut caller: Caller, is_apart: impl Fn(Caller) -> bool) -> Self {
        let place = with(|frame| {
            for (at, layer) in frame.layers.iter().enumerate().rev() {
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

    /// Tells the sender of a `notice` that goes with the failure that is being returned.
    pub fn post(&mut self, notice: Notice) {
        self.signal(|signals| match &mut signals.notice {
            Some(known) if known.until < notice.until => {
                **known = Notice { pass: notice.pass.or(known.pass), ..notice }
            }
            Some(known) => known.pass = notice.pass.or(known.pass),
            None => signals.notice = Some(Box::new(notice)),
        });
    }

    /// Whether the sender will now drop this request, and send a new one. See [`Resend`].
    pub fn ask_to_resend(&mut self) -> bool {
        self.signal(|signals| {
            if signals.resend != Resend::Unneeded {
                signals.resend = Resend::Asked;
            }
            signals.resend == Resend::Asked
        })
    }

    /// Whether this is such a new request.
    pub fn has_resent(&mut self) -> bool {
        self.signal(|signals| signals.resend == Resend::Made)
    }

    pub fn queueing(&mut self) -> Queueing {
        self.signal(|signals| signals.queueing)
    }

    pub fn is(&mut self, wanted: Role) -> bool {
        self.reach(|role, _| role == wanted)
    }

    fn signal<R: Default>(&mut self, action: impl FnOnce(&mut Signals) -> R) -> R {
        self.reach(|_, signals| action(signals))
    }

    fn reach<R: Default>(&mut self, action: impl FnOnce(Role, &mut Signals) -> R) -> R {
        self.locate();
        let Self::At(at) = *self else { return R::default() };
        with(|frame| match frame.layers.get_mut(usize::from(at)) {
            Some(Layer::Sender(sender, signals)) => action(sender.role, signals),
            _ => R::default(),
        })
    }
}

/// Runs `drop_loser`, which no breaker is to hold against the backend.
pub fn discarding(drop_loser: impl FnOnce()) {
    let outer = with(|frame| mem::replace(&mut frame.discarding, true));
    let _restore = on_exit(|frame| frame.discarding = outer);
    drop_loser();
}

pub fn is_discarding() -> bool {
    with(|frame| frame.discarding)
}

/// Tells a server above that retrying its request would only repeat this call's retries.
pub fn post_give_up() {
    with(|frame| frame.gave_up = true);
}

/// Runs `beneath`, and tells whether a retry gave up in it.
pub fn watch_give_up<R>(beneath: impl FnOnce() -> R) -> (R, bool) {
    // Nobody clears what is posted with no watcher, so each watch starts afresh.
    let outer = with(|frame| mem::take(&mut frame.gave_up));
    let _restore = on_exit(|frame| frame.gave_up |= outer);
    let result = beneath();
    (result, with(|frame| frame.gave_up))
}

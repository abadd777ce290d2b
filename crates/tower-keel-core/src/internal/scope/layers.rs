//! The budgets and senders that are being polled, as the frame holds them.

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{passed::Passed, steps::Steps};
use crate::{
    RejectReason,
    internal::{
        budget::{Account, Dated},
        route::Route,
        time::Instant,
    },
};

/// Outermost first. A place outlasts its layer, so that the next one writes only what differs.
#[derive(Debug, Default)]
pub(super) struct Layers {
    places: Vec<Layer>,
    len: usize,
}

/// A layer moves its state in for each poll, which spares a reference count.
#[derive(Debug)]
#[repr(u8)]
pub(super) enum Layer {
    Budget(BudgetScope),
    Sender(SenderScope, Signals),
}

/// One call's passage through a budget.
#[derive(Debug, Default)]
pub struct BudgetScope {
    /// `None` while the frame has it, and for a retry that was given no budget.
    pub(super) account: Option<Arc<dyn Account>>,
    pub(super) caller: Caller,
    pub(super) deposit: Deposit,
    pub(super) dated: Option<Dated>,
    /// A retry of its own stack has taken it from the senders further up.
    pub(super) taken: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Deposit {
    #[default]
    Due,
    Made,
    /// It has also stood for a call beneath that passed the same budget.
    Shared,
}

/// A budget to pay from, and the call's deposit in it.
pub(super) type Funds<'a> = (&'a Arc<dyn Account>, Option<Dated>);

/// One call's passage through a sender.
#[derive(Debug, Default)]
pub struct SenderScope {
    pub(super) role: Role,
    pub(super) caller: Caller,
    pub(super) passed: Passed,
}

/// The kind of a sender.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// Keeps its budgets from the senders of other stacks.
    #[default]
    Retry,
    /// Shares its budgets with the retry above.
    Hedge,
    /// The same, and it can send a call elsewhere that a cooldown would hold back.
    Failover,
}

/// Who called a layer's `Service::call`, which tells where one stack ends and another begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Caller {
    /// A budget or a sender that handed its request down.
    Layer,
    /// A future that was being polled. The request may be any other than that future's own.
    Future,
    /// Nobody in the frame: the program, or the worker of a `Buffer`.
    #[default]
    Unknown,
}

/// What an attempt and the layers beneath it tell each other.
#[derive(Debug, Default)]
pub struct Signals {
    /// The attempt's number, counted from 1.
    pub attempt: u32,
    pub resend: Resend,
    pub queueing: Queueing,
    pub steps: Steps,
    /// Goes with the outcome of this poll. Boxed, since it is rare.
    pub notice: Option<Box<Notice>>,
}

/// Where an attempt waits, if a cooldown holds it back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Queueing {
    #[default]
    Back,
    /// The attempt before got a [`Turn`] that keeps its place.
    Front,
    /// Another member may be free. The cooldown rejects it, with a [`Turn`] if it could have waited.
    Nowhere {
        /// Its wait would have been at the front.
        keeps_place: bool,
    },
}

impl Queueing {
    pub fn keeps_place(self) -> bool {
        matches!(self, Self::Front | Self::Nowhere { keeps_place: true })
    }
}

/// A layer's word that it will reject every attempt for a while.
#[derive(Clone, Copy, Debug)]
pub struct Notice {
    pub until: Instant,
    pub reason: RejectReason,
    pub turn: Option<Turn>,
    pub pass: Option<Pass>,
    /// The budgets have heard of the failure already.
    pub is_reported: bool,
    /// Of any attempt beneath, besides the one whose outcome this goes with.
    pub may_have_been_processed: bool,
}

impl Notice {
    pub fn new(until: Instant, reason: RejectReason) -> Self {
        Self {
            until,
            reason,
            turn: None,
            pass: None,
            is_reported: false,
            may_have_been_processed: false,
        }
    }
}

/// How a failover's pass through its members went. This goes with a success too.
#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub route: Route,
    /// When a member is worth a try, other than the one whose failure is returned.
    pub elsewhere: Option<Instant>,
    /// When such a member has asked the call to come back, after throttling it.
    pub invited: Option<Instant>,
}

/// The attempt was throttled, and a cooldown will have the next one wait its turn. That makes the retry
/// free, since the server sets the pace.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// The earliest that the turn can come.
    pub at: Instant,
    /// The server lets calls through, so waiting will get this one through too.
    pub is_moving: bool,
    /// The attempt had waited in the queue, so the next need not start at its back.
    pub keeps_place: bool,
}

/// A request that says how much time is left goes out of date while a cooldown holds it. The
/// cooldown can't change a request, so when the wait is over it has the sender make a new one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resend {
    #[default]
    Unneeded,
    Offered,
    Asked,
    /// This is the new request, whose wait is behind it.
    Made,
}

impl Layer {
    pub(super) fn account(&self) -> Option<Funds<'_>> {
        let Self::Budget(budget) = self else { return None };
        Some((budget.account.as_ref()?, budget.dated))
    }

    #[inline]
    pub(super) fn is_sender(&self) -> bool {
        matches!(self, Self::Sender(..))
    }
}

impl Layers {
    pub(super) const EMPTY: Self = Self { places: Vec::new(), len: 0 };

    /// Adds a place: the one that is left there if it `fits`, or else an `empty` one.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        fits: impl Fn(&Layer) -> bool,
        empty: fn() -> Layer,
    ) -> &mut Layer {
        if !self.places.get(self.len).is_some_and(fits) {
            self.renew_place(empty);
        }
        self.len += 1;
        &mut self.places[self.len - 1]
    }

    /// Removes the innermost layer, and gives its place for the state to be taken out.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<&mut Layer> {
        self.len = self.len.checked_sub(1)?;
        self.places.get_mut(self.len)
    }

    #[cold]
    fn renew_place(&mut self, empty: fn() -> Layer) {
        super::frame::clean_up_later();
        self.places.truncate(self.len);
        self.places.push(empty());
    }
}

impl Deref for Layers {
    type Target = [Layer];

    #[inline(always)]
    fn deref(&self) -> &[Layer] {
        &self.places[..self.len]
    }
}

impl DerefMut for Layers {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Layer] {
        &mut self.places[..self.len]
    }
}

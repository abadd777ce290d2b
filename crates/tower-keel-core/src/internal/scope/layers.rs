//! The budgets and senders that are being polled, as the context holds them.

use std::sync::Arc;

use super::{
    feedback::Heard,
    passed::{Funds, Passed},
};
use crate::internal::{
    budget::{Account, Dated},
    time::Instant,
};

/// A layer moves its state in for each poll, which spares a reference count.
#[derive(Debug)]
#[repr(u8)]
pub(super) enum Layer {
    Budget(BudgetScope),
    Sender(SenderScope, AttemptScope, Heard),
}

/// One call's passage through a budget.
#[derive(Debug, Default)]
pub struct BudgetScope {
    /// `None` while the context has it, and for a retry that was given no budget.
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
    /// Nobody in the context: the program, or the worker of a `Buffer`.
    #[default]
    Unknown,
}

/// What the layers beneath know of one attempt.
#[derive(Clone, Copy, Debug, Default)]
pub struct AttemptScope {
    /// Counted from 1.
    pub number: u32,
    /// A failover has other members to try, so a cooldown rejects the attempt rather than hold it back.
    pub avoids_waiting: bool,
    pub setbacks: Setbacks,
}

/// How a call's earlier attempts have ended. A layer does not take a repeat of the same for more evidence.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setbacks {
    pub failures: u8,
    /// They were throttled, or told to wait.
    pub refusals: u8,
}

/// The times of a call.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    /// A throttled call's place in the queue. See [`Turn`](super::Turn).
    pub queued_since: Option<Instant>,
    /// No wait may end after this.
    pub deadline: Option<Instant>,
    /// The call is cut off at this. The deadline is never later.
    pub expiry: Option<Instant>,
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

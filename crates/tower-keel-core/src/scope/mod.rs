//! Where the layers of one call meet.
//!
//! A generic request has no extensions, boxing hides traits, and a handle that has
//! to be passed twice gets forgotten. So a layer leaves its signals in a
//! thread-local, for exactly as long as it polls what is beneath it. Response
//! futures are polled by the caller, so this reaches through boxing and `Buffer`,
//! but not into a spawned task.
//!
//! 1. A retry uses the budgets between it and the retry above it, and those inside
//!    it that no retry beneath has claimed. With none, it inherits the outer retry's.
//! 2. A budget makes its deposit on its first poll, unless a retry above marks the
//!    attempt as a repeat.
//! 3. A withdrawal is all-or-nothing over distinct budgets, and is refunded unless
//!    the attempt is sent.
//! 4. A breaker or cooldown posts "rejecting until" with a real failure, for that one poll.
//! 5. The earliest deadline flows down. "Retried and gave up" flows up.
//!
//! A hedge counts as a retry in these rules.

mod budget;
mod retry;
mod signals;
mod withdrawal;

use std::{cell::RefCell, sync::Arc};

pub use budget::BudgetScope;
pub use retry::{Mark, Passed, RetryScope};
pub use signals::*;
pub use withdrawal::Withdrawal;

use crate::{handle::Account, time::Instant};

struct Scope {
    /// The budgets whose futures are being polled, outermost first.
    stacked: Vec<Stacked>,
    /// Messages from budgets to the retries above them.
    offers: Vec<Offer>,
    frame: Frame,
    rejection: Option<Rejection>,
    gave_up: bool,
}

struct Stacked {
    account: Arc<dyn Account>,
    claimed: bool,
}

#[inline]
fn holds(stacked: &[Stacked], account: &Arc<dyn Account>) -> bool {
    stacked.iter().any(|budget| Arc::ptr_eq(&budget.account, account))
}

enum Offer {
    Made(Arc<dyn Account>),
    /// A retry beneath was first polled after the offer, as happens behind a `Buffer`.
    Retracted(Arc<dyn Account>),
}

/// What the nearest retry above has set.
#[derive(Clone, Copy, Default)]
struct Frame {
    in_retry: bool,
    repeat: bool,
    /// That retry uses `stacked[inherited_from..own_from]`. The rest are beneath it.
    inherited_from: usize,
    own_from: usize,
    /// No wait may end after this.
    deadline: Option<Instant>,
    /// The call is cut off at this. The deadline is never later.
    expiry: Option<Instant>,
    /// What is dropped now has lost a race, and has not failed.
    discarding: bool,
}

thread_local! {
    static SCOPE: RefCell<Scope> = const {
        RefCell::new(Scope {
            stacked: Vec::new(),
            offers: Vec::new(),
            frame: Frame {
                in_retry: false,
                repeat: false,
                inherited_from: 0,
                own_from: 0,
                deadline: None,
                expiry: None,
discarding: false,
            },
            rejection: None,
 gave_up: false,
        })
    };
}

/// Runs `action` on this thread's scope, unless the thread is already shutting down.
#[inline(always)]
fn with<R: Default>(action: impl FnOnce(&mut Scope) -> R) -> R {
    SCOPE.try_with(|scope| action(&mut scope.borrow_mut())).unwrap_or_default()
}

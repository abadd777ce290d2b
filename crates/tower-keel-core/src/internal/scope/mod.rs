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
mod limits;
mod retry;
mod signals;

use std::{cell::RefCell, mem, sync::Arc};

pub use budget::BudgetScope;
pub use limits::{Limits, deadline, expiring, expiry, time_left};
pub use retry::{Mark, Passed, RetryScope};
pub use signals::*;

use crate::internal::budget::Account;

/// What budgets and retries know of each other. The other signals have cells of their own.
#[derive(Default)]
struct Scope {
    /// The budgets whose futures are being polled, outermost first.
    stacked: Vec<Arc<dyn Account>>,
    /// Messages from budgets to the retries above them.
    offers: Vec<Offer>,
    frame: Frame,
    /// Counts the polls of retries. A budget that sees it move has been claimed.
    claims: usize,
}

#[inline]
fn holds(accounts: &[Arc<dyn Account>], account: &Arc<dyn Account>) -> bool {
    accounts.iter().any(|known| Arc::ptr_eq(known, account))
}

enum Offer {
    Made(Arc<dyn Account>),
    /// A retry beneath was first polled after the offer, as happens behind a `Buffer`.
    Retracted(Arc<dyn Account>),
}

/// What the nearest retry above has set.
#[derive(Clone, Copy, Default)]
struct Frame {
    /// `None` if there is no retry above.
    mark: Option<Mark>,
    /// That retry uses `stacked[inherited_from..own_from]`. The rest are beneath it.
    inherited_from: usize,
    own_from: usize,
}

thread_local! {
    static SCOPE: RefCell<Scope> = const {
        let frame = Frame { mark: None, inherited_from: 0, own_from: 0 };
        RefCell::new(Scope { stacked: Vec::new(), offers: Vec::new(), frame, claims: 0 })
    };
}

/// Runs a hook of the user's, so that its own calls and the one under way don't see each other.
pub fn apart(hook: impl FnOnce()) {
    struct Restore(Scope, signals::Posted);
    impl Drop for Restore {
        fn drop(&mut self) {
            with(|scope| mem::swap(scope, &mut self.0));
            self.1.restore();
        }
    }
    let _restore = Restore(with(mem::take), signals::Posted::now());
    hook();
}

/// Runs `action` on this thread's scope, unless the thread is shutting down, or this is a call
/// that a metrics recorder makes from within another `action`.
#[inline(always)]
fn with<R: Default>(action: impl FnOnce(&mut Scope) -> R) -> R {
    let run = |scope: &RefCell<Scope>| {
        scope.try_borrow_mut().map(|mut scope| action(&mut scope)).unwrap_or_default()
    };
    SCOPE.try_with(run).unwrap_or_default()
}

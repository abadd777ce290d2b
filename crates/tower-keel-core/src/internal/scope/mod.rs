//! Where the layers of one call meet.
//!
//! A generic request has no extensions, boxing hides traits, and a handle that has to be passed
//! twice gets forgotten. So the layers share one thread-local frame. A layer is in it for exactly
//! as long as it calls or polls what is beneath it. Response futures are polled by the caller, so
//! the frame reaches through boxing and `Buffer`, but not into a spawned task.
//!
//! - A *sender* is a layer that makes attempts: a retry, a hedge, a failover or a `Retrier`.
//! - A *stack* is the layers that hand one request down in `Service::call`. A call that a future
//!   makes while it is polled begins another stack. So does a second retry, together with the
//!   budgets just above it, short of one that is all the first retry has.
//!
//! 1. A sender pays from the budgets of its stack, and from those further beneath that are in no
//!    other retry's stack. The outermost sender also has every budget above it. A sender with no
//!    budget borrows the nearest ones above.
//! 2. A call is deposited in each budget that it passes. The first to pass is not, if the call
//!    above it has been deposited there already: further up, or in an earlier attempt.
//! 3. A breaker's or cooldown's [`Notice`] goes with the failure, to the senders of its own stack.
//!    In any other, there is no telling whether the failure that comes back is the same.
//! 4. The earliest deadline flows down, and "a retry gave up" flows up, through all stacks.
//! 5. A hook, or a future in `apart`, runs with the whole frame [set aside](set_aside).

mod budget;
mod credentials;
mod frame;
mod layers;
mod limits;
mod members;
mod passed;
mod sender;
mod signals;
mod stack;
mod steps;

pub use credentials::Credentials;
pub use frame::{Frame, Limits, set_aside};
pub use layers::{
    BudgetScope, Caller, Notice, Pass, Queueing, Resend, Role, SenderScope, Signals, Turn,
};
pub use limits::{deadline, expiring, expiry, time_left, watch_expiry};
pub use members::{is_taken, sharing_members};
pub use sender::Returned;
pub use signals::{Recipient, discarding, is_discarding, post_give_up, watch_give_up};
pub use steps::{BodyCopy, Calls, Steps};

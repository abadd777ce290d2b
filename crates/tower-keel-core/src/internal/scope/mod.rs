//! Where the layers of one call meet. It carries a [`Context`] down, and [`Feedback`] and [`Sign`]s up.
//!
//! A generic request has no extensions, boxing hides traits, and a handle that has to be passed
//! twice gets forgotten. So the layers share one thread-local. A layer is in it for exactly as long
//! as it calls or polls what is beneath it. Response futures are polled by the caller, so the scope
//! reaches through boxing and `Buffer`, but not into a spawned task.
//!
//! - A *sender* is a layer that makes attempts: a retry, a hedge, a failover or a `Retrier`.
//! - A *stack* is the layers that hand one request down in `Service::call`. A call that a future
//!   makes while it is polled begins another stack. So does a second retry, which takes the budgets
//!   just above it, unless that would leave the first retry with none.
//!
//! 1. A sender pays from the budgets of its stack, and from those further beneath that are in no
//!    other retry's stack. The outermost sender also has every budget above it. A sender with no
//!    budget borrows the nearest ones above.
//! 2. A call is deposited once in each budget that it passes, however often a retry above repeats it.
//! 3. [`Feedback`] goes with an outcome to the nearest sender of its own stack. A sender in another
//!    stack could not tell whether the failure that it gets is the same one.
//! 4. [`Times`] and the priority flow down, and [`Sign`]s up, through all stacks.
//!    So does a shutdown, as far as the next preset or a server's handler.
//! 5. A hook, or a future in `apart`, runs with the whole context [set aside](set_aside).

mod backend;
mod budget;
mod context;
mod draining;
mod ending;
mod expectation;
mod feedback;
mod layers;
mod passed;
mod recipient;
mod sender;
mod signs;
mod stack;
mod times;

pub use backend::{backend, set_backend};
pub use context::{
    Context, discarding, is_discarding, is_taken, priority, set_aside, sharing_members,
    with_priority,
};
pub use draining::{is_shutting_down, shutdown, under_shutdown};
pub use ending::{
    cut_off, leave_steps, leave_summary, summary_of_dropped_call, take_steps, take_summary,
};
pub use expectation::{expect, expected};
pub use feedback::{Feedback, Heard, Routing, Sign, Signs, Turn};
pub use layers::{AttemptScope, BudgetScope, Caller, Role, SenderScope, Setbacks, Times};
pub use recipient::Recipient;
pub use sender::{Returned, swap_span};
pub use signs::Watch;
pub use times::{deadline, expiring, expiry, note_waiting, queued_since, time_left, waiting_since};

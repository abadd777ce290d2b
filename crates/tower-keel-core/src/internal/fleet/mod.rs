//! State that a fleet of processes shares through a store.
//!
//! For each key, a process publishes a few *figures* of its own, such as the calls in its budget's window,
//! and reads back the sums over all processes. A background task does that once in each *round*, and the
//! layers decide from the latest [`View`], so no call waits for the store.
//!
//! `store` is what a store must do, `link` is one key's side of that, and `task` is the task.

mod link;
mod membership;
mod seat;
mod sharing;
mod store;
mod task;

pub use link::{Link, Participant, Report};
pub(crate) use membership::Membership;
pub use seat::{Figures, View};
pub use sharing::Sharing;
pub use store::{
    Connection, EPOCH, Entry, Fault, Gauges, LONGEST_PAUSE, Pause, Pending, Store, Totals, Update,
};

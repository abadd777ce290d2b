//! The one owner of an attempt.
//!
//! A [`Sender`] saves the request, pays for an attempt, stamps it with the time left, sends and
//! polls it in the scope, judges its outcome and settles with the budgets. The retry, the hedge,
//! the failover and `Retrier` each have one, and decide only when and where the next attempt goes.

mod earlier;
mod own_terms;
mod record;
mod redirects;
mod sender;
mod sending;
mod trace;

pub(crate) use earlier::Earlier;
pub(crate) use record::{Attempt, Judged};
pub(crate) use sender::Sender;

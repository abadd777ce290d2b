//! What the layers need to know about the traffic they carry.
//!
//! A protocol is a cheap-to-clone value with some of these independent traits:
//!
//! | Trait | Answers | Needed by |
//! |---|---|---|
//! | [`Classify`] | what does this outcome mean? | all but the budget |
//! | [`Replay`] | how is this request sent again, and is that safe? | retry, hedge |
//! | [`Reject`] | how does a local refusal look as a result? | breaker, cooldown, deadline |
//! | [`RequestHost`] | where is this request going? | `per_host` |
//!
//! [`AnyError`](crate::AnyError), [`on_error`](crate::on_error) and
//! [`classify_fn`](crate::classify_fn) serve any service whose request is `Clone`. Write your own
//! when only some requests are safe to repeat, or they are not `Clone`:
//!
//! ```
//! use std::io;
//! use tower_keel_core::{Verdict, protocol::*};
//!
//! enum Command {
//!     Get(String),
//!     Increment(String),
//! }
//!
//! #[derive(Clone)]
//! struct Store;
//!
//! impl Classify<u64, io::Error> for Store {
//!     fn classify(&self, outcome: &io::Result<u64>) -> Verdict {
//!         match outcome.as_ref().map_err(io::Error::kind) {
//!             Ok(_) => Verdict::success(),
//!             Err(io::ErrorKind::ConnectionRefused) => Verdict::unsent(),
//!             Err(_) => Verdict::transient(),
//!         }
//!     }
//! }
//!
//! impl Replay<Command, u64> for Store {
//!     type Saved = (fn(String) -> Command, String, Repeatable);
//!
//!     fn save(&self, command: &mut Command, _: &mut CallLimits) -> Option<Self::Saved> {
//!         Some(match command {
//!             Command::Get(key) => (Command::Get, key.clone(), Repeatable::Idempotent),
//!             Command::Increment(key) => (Command::Increment, key.clone(), Repeatable::IfUnprocessed),
//!         })
//!     }
//!
//!     fn repeatable(&self, (.., repeatable): &Self::Saved) -> Repeatable {
//!         *repeatable
//!     }
//!
//!     fn replay(&self, (command, key, _): &mut Self::Saved, _: NextAttempt) -> Option<Command> {
//!         Some(command(key.clone()))
//!     }
//! }
//! ```

pub(crate) mod generic;

mod classify;
mod host;
mod reject;
mod replay;
mod server;

pub use classify::Classify;
pub use generic::{ClassifyFn, OnError};
pub use host::{Host, RequestHost};
pub use reject::{Reject, Side};
pub use replay::{CallLimits, NextAttempt, Repeatable, Replay};

#[doc(hidden)]
pub use self::{
    host::Locate,
    replay::OwnBackoff,
    server::{Decline, RequestTimeout},
};

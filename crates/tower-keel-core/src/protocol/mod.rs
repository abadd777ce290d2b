//! What the layers need to know about the traffic they carry.
//!
//! A protocol is a cheap-to-clone value with some of these independent traits:
//!
//! | Trait | Answers | Needed by |
//! |---|---|---|
//! | [`Classify`] | what does this outcome mean? | all but the budget |
//! | [`Replay`] | how is this request sent again, and is that safe? | retry, hedge |
//! | [`Reject`] | how does a local refusal look as a result? | breaker, cooldown, deadline |
//! | [`Target`] | where is this request going? | breaker, cooldown, presets, `per_host` |
//!
//! [`AnyError`](crate::AnyError), [`on_error`](crate::on_error) and
//! [`classify_fn`](crate::classify_fn) serve any service whose request is `Clone`. Write your own
//! when only some requests are safe to repeat, or they are not `Clone`. This one is for
//! the retry. The breaker beneath can have another, such as `AnyError`.
//!
//! ```
//! use std::io;
//! use tower_keel::{BoxError, Rejected, Verdict, protocol::*};
//!
//! enum Command {
//!     Get(String),
//!     Increment(String),
//! }
//!
//! #[derive(Clone)]
//! struct Store;
//!
//! // Above a breaker the error is boxed.
//! impl Classify<u64, BoxError> for Store {
//!     fn classify(&self, outcome: &Result<u64, BoxError>) -> Verdict {
//!         let Err(error) = outcome else { return Verdict::success() };
//!         match (Rejected::find(&**error), error.downcast_ref().map(io::Error::kind)) {
//!             (Some(rejected), _) => Verdict::refused(rejected),
//!             (_, Some(io::ErrorKind::ConnectionRefused)) => Verdict::unsent(),
//!             _ => Verdict::transient(),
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
mod end;

mod reject;
mod replay;
mod target;

pub use classify::Classify;
pub use end::EndListener;
pub use generic::{ClassifyFn, OnError};

pub use reject::{Reject, Side};
pub use replay::{CallLimits, NextAttempt, Repeatable, Replay};
pub use target::{Host, Target};

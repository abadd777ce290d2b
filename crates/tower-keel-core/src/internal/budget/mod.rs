//! What a retry needs of a budget, whose crate it does not depend on.

mod account;
mod withdrawal;

pub use account::{Account, Budget, Dated, Entry, Receipt, RetryKind};
pub use withdrawal::Withdrawal;

//! Failures to run a stack through.

mod backend;
mod catalogue;
mod limit;
pub(crate) mod limiter;
mod report;
mod run;
mod settings;
mod time;

pub use backend::Backend;
pub use limit::{Limit, Tells};
pub use report::{Report, Second};
pub use settings::Scenario;

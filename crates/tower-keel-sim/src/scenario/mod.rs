//! Failures to run a stack through.

mod backend;
mod catalogue;
mod report;
mod run;
mod settings;

pub use backend::Backend;
pub use report::{Report, Second};
pub use settings::Scenario;

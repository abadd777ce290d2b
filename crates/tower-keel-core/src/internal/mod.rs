//! What the sibling crates share. They pin this crate's exact version, so none of it is public API.

pub mod affinity;
pub mod backoff;
pub mod breaker;
pub mod budget;
pub mod chain;
pub mod digest;
pub mod duration;
pub mod group;
pub mod inspect;
pub mod key;
pub mod keyed;
pub mod protocol;
pub mod random;
pub mod rolling;

pub mod scope;
pub mod shutdown;
pub mod sync;
pub mod telemetry;
pub mod time;
pub mod timeline;

mod accessors;
mod methods;
pub(crate) mod sources;
pub(crate) mod timing;

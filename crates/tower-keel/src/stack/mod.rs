//! The one stack of layers, which presets, config files and a failover's members all use.

#[cfg(feature = "http")]
mod answering;
mod builder;
mod failover;
mod head_limit;
mod key;
mod layers;
mod optional;
mod outermost;
#[cfg(feature = "http")]
mod server;
mod service;

pub use builder::Stack;
pub use failover::FailoverClient;
#[cfg(feature = "serde")]
pub(crate) use failover::{AroundFailover, Stackable};
pub(crate) use failover::{Backend, Replace};
#[cfg(feature = "serde")]
pub(crate) use outermost::Outermost;
#[cfg(feature = "http")]
pub use server::ServerStack;
pub use service::StackService;

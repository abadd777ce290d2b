//! What a [`Failover`](crate::Failover) makes.

pub(crate) mod member;
pub(crate) mod service;

mod claims;
mod future;
mod pass;
mod roster;
mod setbacks;
mod standby;
mod standing;

pub use future::ResponseFuture;

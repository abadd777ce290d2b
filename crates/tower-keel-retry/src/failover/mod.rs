//! What a [`Failover`](crate::Failover) makes.

pub(crate) mod member;
pub(crate) mod service;

mod claims;
mod future;
mod order;
mod pass;
mod roster;
mod setbacks;
mod standby;
mod standing;
mod stay;

pub use future::ResponseFuture;

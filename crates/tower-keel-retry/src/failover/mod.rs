//! What a [`Failover`](crate::Failover) makes.

pub(crate) mod itinerary;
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

pub use future::ResponseFuture;

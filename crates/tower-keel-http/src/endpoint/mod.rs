//! What an [`EndpointLayer`](crate::EndpointLayer) makes.

pub(crate) mod layer;

mod base;
mod future;
mod service;

#[cfg(feature = "reqwest")]
pub(crate) use base::Readdress;
pub(crate) use base::{Base, InvalidUrl, OwnHeaders};
pub use future::ResponseFuture;
pub use service::Endpoint;

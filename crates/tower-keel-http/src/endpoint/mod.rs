//! What an [`EndpointLayer`](crate::EndpointLayer) makes.

pub(crate) mod base;
pub(crate) mod layer;

mod error;
mod future;
mod model;
mod rewrite;
mod service;

pub(crate) use base::{Base, OwnAccount, OwnHeaders, Readdress};
pub(crate) use error::InvalidRequest;
pub use future::ResponseFuture;
pub use model::Models;
pub use service::Endpoint;

//! What an [`EndpointLayer`](crate::EndpointLayer) makes.

pub(crate) mod layer;

mod future;
mod service;
mod target;

pub use future::ResponseFuture;
pub use service::Endpoint;
#[cfg(feature = "reqwest")]
pub(crate) use target::Readdress;
pub(crate) use target::{InvalidUrl, OwnHeaders, Target};

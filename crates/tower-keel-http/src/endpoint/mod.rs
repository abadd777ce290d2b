//! What an [`EndpointLayer`](crate::EndpointLayer) makes.

pub(crate) mod layer;

mod future;
mod service;
mod target;

pub use future::ResponseFuture;
pub use service::Endpoint;
pub(crate) use target::InvalidUrl;
#[cfg(feature = "reqwest")]
pub(crate) use target::{Readdress, Target};

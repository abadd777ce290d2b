//! Members that come and go.

#[cfg(any(feature = "reqwest", feature = "grpc"))]
mod clients;
mod dns;
mod follow;

pub use dns::Dns;
pub(crate) use follow::{Following, Source, follow};

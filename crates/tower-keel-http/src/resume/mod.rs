//! What a [`ResumeLayer`](crate::ResumeLayer) makes.

pub(crate) mod layer;

mod body;
mod download;
mod error;
mod future;
mod progress;
mod service;

pub use body::ResumedBody;
pub use error::ResumeError;
pub use future::ResponseFuture;
#[cfg(feature = "reqwest")]
pub(crate) use service::Resumable;
pub use service::Resume;

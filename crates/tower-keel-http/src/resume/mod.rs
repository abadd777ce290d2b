//! What a [`ResumeLayer`](crate::ResumeLayer) makes.

pub(crate) mod layer;

mod answer;
mod body;
mod download;
mod error;
mod future;
mod progress;
mod resumable;
mod service;

pub use body::ResumedBody;
pub use error::ResumeError;
pub use future::ResponseFuture;
#[cfg(feature = "reqwest")]
pub(crate) use resumable::Resumable;
pub use service::Resume;

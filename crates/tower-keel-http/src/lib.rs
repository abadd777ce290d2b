//! HTTP for the tower-keel layers.
//!
//! [`Http`] is the protocol that tells them which statuses and transport errors
//! are worth a retry, which requests are safe to repeat, and how long the server
//! asked to be left alone.
//!
//! ```
//! use std::{convert::Infallible, time::Duration};
//! use tower_keel_core::{VerdictKind, protocol::Classify};
//! use tower_keel_http::Http;
//!
//! let response = http::Response::builder().status(429).header("retry-after", "2").body(())?;
//! let verdict = Http::client().classify(&Ok::<_, Infallible>(response));
//!
//! assert_eq!(verdict.kind(), VerdictKind::Throttled);
//! assert_eq!(verdict.hint(), Some(Duration::from_secs(2)));
//! # Ok::<(), http::Error>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod buffer;

#[cfg(feature = "axum")]
mod axum;
mod body;
mod classify;
mod deadline;
mod head;
mod hint;
mod locate;
mod message;
mod model_key;
mod numbering;
mod options;
mod protocol;
mod reject;
mod replay;
#[cfg(feature = "reqwest")]
mod reqwest;
mod saved;
mod transport;
mod vendor;

/// What tower-keel-grpc builds on. No part of the public API.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "hyper")]
    pub use crate::transport::hyper::judge_connect;
    pub use crate::{
        body::SavedBody,
        head::Head,
        numbering::attempt_number,
        reject::OnAnAxumRouteUseHttpServerNotHttpClient,
        transport::{Fault, judge_link, unknown, view},
    };
}

pub use body::{
    CheckedClones, CloneBodies, KnownBodies, ReplayBody, Replayable, set_total_replay_limit,
};
pub use buffer::layer::BufferResponseLayer;
pub use message::{ResponseHead, summary};
pub use options::RetryOptions;
pub use protocol::{Client, Http, Server};
pub use reject::rejection_response;

#[cfg(feature = "axum")]
pub use self::axum::matched_route;

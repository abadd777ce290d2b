//! HTTP for the tower-keel layers.
//!
//! [`Http`] is the protocol that tells them which statuses and transport errors
//! are worth a retry, which requests are safe to repeat, and how long the server
//! asked to be left alone.
//!
//! ```
//! use std::{convert::Infallible, time::Duration};
//! use tower_keel::{VerdictKind, http::Http, protocol::Classify};
//!
//! let response = http::Response::builder().status(429).header("retry-after", "2").body(())?;
//! let verdict = Http::client().classify(&Ok::<_, Infallible>(response));
//!
//! assert_eq!(verdict.kind(), VerdictKind::Throttled);
//! assert_eq!(verdict.hint(), Some(Duration::from_secs(2)));
//! # Ok::<(), http::Error>(())
//! ```
//!
//! | Layer | For |
//! |---|---|
//! | [`BufferResponseLayer`] | reading a body, or the start of an event stream, before it is judged |
//! | [`ResumeLayer`] | a download that is cut or stalls |
//! | [`EndpointLayer`] | the base URL, the credentials and the model of one member of a failover |
//! | `IntoHttpLayer`, `IntoReqwestLayer` | tower-http's layers over reqwest |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "reqwest")]
pub mod adapter;
pub mod buffer;
pub mod endpoint;
pub mod resume;

#[cfg(feature = "axum")]
mod axum;
mod body;
mod classify;
mod credentials;
mod deadline;
mod flat_headers;
mod head;
mod hint;
mod incoming;
mod ledger;

mod message;

mod numbering;
mod options;
mod permit_body;
mod prompt;
mod protocol;
mod redirects;
mod reject;
mod replay;
#[cfg(feature = "reqwest")]
mod reqwest;
#[cfg(feature = "reqwest")]
mod reqwest_client;
mod saved;
#[doc(hidden)]
pub mod shed;
mod silence;
mod target;
mod transport;
mod vendor;

/// What the sibling crates build on. No part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        body::SavedBody,
        endpoint::base::OwnAccount,
        flat_headers::FlatHeaders,
        head::Head,
        incoming::{Incoming, into_incoming},
        numbering::attempt_number,
        reject::{
            OnAnAxumRouteUseHttpServerNotHttpClient,
            PutPresetsServerAboveTowersTimeoutOrUseDeadlineLayer,
        },
        target::priority_of,
        transport::{Fault, erase, hyper::judge_connect, judge_link, unknown, view},
    };
}

#[cfg(feature = "reqwest")]
pub use adapter::{IntoHttpLayer, IntoReqwestLayer};
pub use body::{CloneBodies, KnownBodies, ReplayBody, Replayable, set_total_replay_limit};
pub use buffer::layer::BufferResponseLayer;
pub use endpoint::layer::EndpointLayer;
pub use message::{ResponseHead, summary};
pub use options::RetryOptions;
pub use permit_body::PermitBody;
pub use protocol::{Client, Http, Server};
pub use reject::rejection_response;
#[cfg(feature = "reqwest")]
pub use reqwest_client::ReqwestClient;
pub use resume::layer::ResumeLayer;

#[cfg(feature = "axum")]
pub use self::axum::matched_route;
#[cfg(feature = "reqwest")]
pub use self::reqwest::set_priority;

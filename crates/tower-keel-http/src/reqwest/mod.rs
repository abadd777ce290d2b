//! reqwest's own types. A round trip through the `http` crate's would lose the response's URL.

mod address;
mod replay;
mod request;
mod response;

pub(crate) use address::{Forwarded, hide_credentials};
pub use request::set_priority;

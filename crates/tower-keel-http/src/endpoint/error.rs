use std::{error::Error, fmt};

use tower_keel_core::BoxError;

/// A request that an endpoint can't send.
#[derive(Debug)]
pub enum InvalidRequest {
    Path,
    /// The name of one that can neither pass nor be removed.
    Parameter(String),
    BodyType,
    Body(BoxError),
}

impl fmt::Display for InvalidRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path => f.write_str(
                "the request's path can't go below the base URL: it is too long, or has a `..` segment",
            ),
            Self::Parameter(name) => write!(
                f,
                "the parameter {name:?} looks like a credential, but without it a DELETE or a PATCH might \
                 change more than was meant: leave it out, or name it with `forward_parameter`"
            ),
            Self::BodyType => f.write_str(
                "the model can't be set in a body of this type: use `request.map(ReplayBody::new)`, or for \
                 axum's body tower-keel's `axum` feature",
            ),
            Self::Body(cause) => {
                write!(f, "to set the model, the body must be read, up to 128 MiB: {cause}")
            }
        }
    }
}

impl Error for InvalidRequest {}

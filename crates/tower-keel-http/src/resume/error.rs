use std::{error::Error, fmt};

use tower_keel_core::{BoxError, Cause, StopReason};

/// Why a download that was cut could not be finished. All the bytes before it are right.
///
/// Its source is the last failure. reqwest puts it among the sources of an error of its own.
#[derive(Debug)]
pub struct ResumeError {
    pub(super) obstacle: Obstacle,
    pub(super) source: Option<BoxError>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    NoValidator,
    NoSingleRange,
    Changed,
    GaveUp(StopReason, Cause),
}

impl ResumeError {
    /// Whether the file is no longer the one that was begun, so that a new download may succeed.
    pub fn has_changed(&self) -> bool {
        self.obstacle == Obstacle::Changed
    }
}

impl fmt::Display for ResumeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the download was cut, and can't be resumed: ")?;
        match self.obstacle {
            Obstacle::NoValidator => f.write_str("the server gave no strong validator"),
            Obstacle::NoSingleRange => f.write_str("the answer is not one range of bytes"),
            Obstacle::Changed => f.write_str("the file has changed"),
            Obstacle::GaveUp(reason, cause) => write!(f, "{reason}, after {cause}"),
        }
    }
}

impl Error for ResumeError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}

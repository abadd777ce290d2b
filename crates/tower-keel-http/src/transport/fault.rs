use tower_keel_core::{Cause, Verdict};

/// What a transport error comes to. gRPC has rules of its own for the first three.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// There was nobody to connect to.
    Connect,
    /// There was a connection, but the server did not take the request.
    Unseen(Cause),
    /// The stream was reset, with this HTTP/2 error code.
    Reset(u16),
    /// Any other.
    Other(Verdict),
}

impl Fault {
    /// What it means in HTTP.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Connect => Verdict::unsent().with_cause("connect"),
            Self::Unseen(cause) => Verdict::unsent().with_cause(cause),
            Self::Reset(code) => {
                Verdict::transient().with_cause(Cause::new("stream reset").with_code(code))
            }
            Self::Other(verdict) => verdict,
        }
    }
}

pub(super) fn connection_lost() -> Fault {
    Fault::Other(Verdict::transient().unavailable().with_cause("connection lost"))
}

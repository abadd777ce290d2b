//! The errors of hyper, hyper-util and h2.

use std::{any::Any, io};

use hyper_util::client::legacy::Error as ClientError;
use tower_keel_core::{
    Cause, Verdict,
    internal::chain::{self, DynError},
};

use super::{Fault, connection_lost};

pub(super) fn view(value: &dyn Any) -> Option<&DynError> {
    chain::view_as::<ClientError>(value).or_else(|| chain::view_as::<hyper::Error>(value))
}

/// Whether hyper has no say in `error`.
#[cfg(feature = "reqwest")]
pub(super) fn is_absent_from(error: &DynError) -> bool {
    !chain::links(error).any(|link| link.is::<ClientError>() || link.is::<hyper::Error>())
}

pub(super) fn judge_link(link: &DynError) -> Option<Fault> {
    if let Some(error) = link.downcast_ref::<ClientError>() {
        return match (error.is_connect(), link.source()) {
            (true, _) => Some(judge_connect(link)),
            // With no cause, the client itself refused the request: its URI or version.
            (false, None) => Some(Fault::Other(Verdict::local().with_cause("invalid request"))),
            (false, Some(_)) => None,
        };
    }
    if let Some(error) = link.downcast_ref() {
        return Some(judge_hyper(error));
    }
    link.downcast_ref().map(judge_h2)
}

/// What a failure to connect comes to.
pub fn judge_connect(error: &DynError) -> Fault {
    // rustls reports a failed handshake as invalid data. native-tls has only its message.
    let is_tls = |link: &DynError| match link.downcast_ref::<io::Error>() {
        Some(io) => io.kind() == io::ErrorKind::InvalidData,
        None => link.to_string().contains("certificate"),
    };
    if chain::links(error).any(is_tls) {
        Fault::Other(Verdict::broken().with_cause("tls"))
    } else {
        Fault::Connect
    }
}

fn judge_hyper(error: &hyper::Error) -> Fault {
    if error.is_user() {
        Fault::Other(Verdict::local().with_cause("request body"))
    } else if error.is_canceled() {
        Fault::Unseen(Cause::new("closed before dispatch"))
    } else if error.is_parse() {
        Fault::Other(Verdict::broken().with_cause("invalid response"))
    } else if error.is_timeout() {
        Fault::Other(Verdict::timeout())
    } else {
        chain::find(error).map_or_else(connection_lost, judge_h2)
    }
}

fn judge_h2(error: &h2::Error) -> Fault {
    if error.is_remote() && error.is_go_away() {
        // h2 gives this error only to the streams above GOAWAY's last id.
        Fault::Unseen(Cause::new("go away"))
    } else if error.is_remote() && error.reason() == Some(h2::Reason::REFUSED_STREAM) {
        Fault::Unseen(Cause::new("refused stream"))
    } else if error.is_reset() && !error.is_remote() && !error.is_library() {
        Fault::Other(Verdict::local().with_cause("request body"))
    } else if let Some(reason) = error.reason().filter(|_| error.is_reset()) {
        Fault::Reset(u16::try_from(u32::from(reason)).unwrap_or(u16::MAX))
    } else {
        connection_lost()
    }
}

//! The errors of hyper, hyper-util and h2.

use std::{any::Any, error::Error, io};

use hyper_util::client::legacy::Error as ClientError;
use tower_keel_core::{
    Cause, Verdict,
    internal::chain::{self, DynError, ErasedError},
};

use super::{Fault, connection_lost};

/// The messages of hyper-util's proxy errors, whose types are private.
const PROXY_REFUSALS: [&str; 3] = [
    "proxy authorization required",
    "credentials not accepted",
    "does not support user/pass authentication",
];
/// As rustls and OpenSSL name them, in lower case and without spaces.
const CERTIFICATE_ALERTS: [&str; 3] = ["certificate", "unknownca", "accessdenied"];

pub(super) fn view(value: &dyn Any) -> Option<&DynError> {
    chain::view_as::<ClientError>(value).or_else(|| chain::view_as::<hyper::Error>(value))
}

pub(super) fn erase(slot: &mut dyn Any) -> Option<ErasedError> {
    chain::erase_as::<ClientError>(slot).or_else(|| chain::erase_as::<hyper::Error>(slot))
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
            (false, Some(_)) if is_certificate_alert(link) => Some(tls_failure()),
            // hyper gave the request back whole. hyper-util shows that only in its message.
            (false, Some(_)) if error.to_string().contains("Canceled") => Some(undispatched()),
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
    let is_proxy_refusal = |link: &DynError| {
        let message = link.to_string();
        PROXY_REFUSALS.iter().any(|refusal| message.contains(refusal))
    };
    if chain::links(error).any(is_tls) {
        tls_failure()
    } else if chain::links(error).any(is_proxy_refusal) {
        Fault::Other(Verdict::broken().with_cause("proxy authentication"))
    } else {
        Fault::Connect
    }
}

/// In TLS 1.3 a server refuses the client's certificate after the client has seen the handshake
/// succeed. h2 keeps only the message of that error.
fn is_certificate_alert(error: &DynError) -> bool {
    chain::links(error).any(|link| {
        let message = link.to_string().to_ascii_lowercase().replace(' ', "");
        message.contains("alert") && CERTIFICATE_ALERTS.iter().any(|alert| message.contains(alert))
    })
}

/// On HTTP/2 hyper also cancels a request that it has handed to h2 and that waits for a stream. h2
/// may have sent that one, and its cause, "connection closed", is the same as an unsent one's.
fn judge_canceled(error: &hyper::Error) -> Fault {
    let is_unsent = error.source().is_some_and(|cause| {
        cause.is::<hyper::Error>() || cause.to_string() == "connection was not ready"
    });
    if is_unsent { undispatched() } else { connection_lost() }
}

fn undispatched() -> Fault {
    Fault::Unseen(Cause::new("closed before dispatch"))
}

fn tls_failure() -> Fault {
    Fault::Other(Verdict::broken().with_cause("tls"))
}

fn judge_hyper(error: &hyper::Error) -> Fault {
    if error.is_user() {
        Fault::Other(Verdict::local().with_cause("request body"))
    } else if is_certificate_alert(error) {
        tls_failure()
    } else if error.is_canceled() {
        judge_canceled(error)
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

//! What a transport error says about the attempt: above all, whether the server saw it.

pub(crate) mod hyper;

mod fault;

use std::{any::Any, io};

pub use fault::Fault;
use fault::connection_lost;
use http::StatusCode;
use tower_keel_core::{
    Verdict,
    internal::chain::{self, DynError, ErasedError},
};

use crate::{buffer::BodyCut, endpoint::InvalidRequest, redirects::RedirectFailed};

/// `value` as an error, if it is boxed or of a known type.
pub fn view(value: &dyn Any) -> Option<&DynError> {
    let error = chain::view(value).or_else(|| hyper::view(value));
    #[cfg(feature = "reqwest")]
    let error = error.or_else(|| chain::view_as::<reqwest::Error>(value));
    #[cfg(feature = "reqwest-middleware")]
    let error = error.or_else(|| match value.downcast_ref()? {
        reqwest_middleware::Error::Reqwest(error) => Some(error as _),
        reqwest_middleware::Error::Middleware(error) => chain::view(error),
    });
    error
}

/// Takes the error out of `slot`, if that is an `Option` of one of those types.
pub fn erase(slot: &mut dyn Any) -> Option<ErasedError> {
    let erased = chain::erase(slot).or_else(|| hyper::erase(slot));
    #[cfg(feature = "reqwest")]
    let erased = erased.or_else(|| chain::erase_as::<reqwest::Error>(slot));
    erased
}

/// The status behind an error of reqwest's `error_for_status`.
#[cfg(feature = "reqwest")]
pub(crate) fn status_of(error: &DynError) -> Option<StatusCode> {
    chain::find::<reqwest::Error>(error)?.status()
}

#[cfg(not(feature = "reqwest"))]
pub(crate) fn status_of(_: &DynError) -> Option<StatusCode> {
    None
}

/// The outermost error that has something to say decides.
pub(crate) fn judge(error: &DynError) -> Verdict {
    chain::links(error)
        .find_map(judge_link)
        .map(Fault::verdict)
        .or_else(|| chain::shed(error))
        .or_else(|| chain::timeout(error))
        .unwrap_or_else(unknown)
}

/// Whether a time limit of any kind ended the attempt.
pub(crate) fn is_timeout(error: &DynError) -> bool {
    let is_timeout = |link: &DynError| {
        #[cfg(feature = "reqwest")]
        if link.downcast_ref().is_some_and(reqwest::Error::is_timeout) {
            return true;
        }
        link.downcast_ref().is_some_and(::hyper::Error::is_timeout)
            || link.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::TimedOut)
    };
    chain::links(error).any(is_timeout) || chain::timeout(error).is_some()
}

/// The verdict on an error that says nothing known.
pub fn unknown() -> Verdict {
    Verdict::broken().with_cause("unknown error")
}

/// What one link of a source chain says, if anything.
pub fn judge_link(link: &DynError) -> Option<Fault> {
    // The response had begun, so whatever the cause says, the server saw the request.
    if link.is::<BodyCut>() {
        return Some(Fault::Other(Verdict::transient().with_cause("response body cut")));
    }
    if let Some(RedirectFailed { verdict, .. }) = link.downcast_ref() {
        return Some(Fault::Other(verdict.with_cause("redirect")));
    }
    if link.is::<InvalidRequest>() {
        return Some(Fault::Other(Verdict::local().with_cause("invalid request")));
    }
    #[cfg(feature = "reqwest")]
    if let Some(error) = link.downcast_ref() {
        return judge_reqwest(error).map(Fault::Other);
    }
    hyper::judge_link(link).or_else(|| judge_io(link.downcast_ref()?))
}

#[cfg(feature = "reqwest")]
fn judge_reqwest(error: &reqwest::Error) -> Option<Verdict> {
    if error.is_builder() {
        Some(Verdict::local().with_cause("invalid request"))
    } else if error.is_redirect() {
        Some(Verdict::permanent().with_cause("redirect"))
    } else if error.is_timeout() && hyper::is_absent_from(error) {
        Some(Verdict::timeout())
    } else {
        None
    }
}

fn judge_io(error: &io::Error) -> Option<Fault> {
    use io::ErrorKind as Kind;
    Some(match error.kind() {
        Kind::ConnectionRefused => Fault::Connect,
        Kind::TimedOut => Fault::Other(Verdict::timeout()),
        Kind::ConnectionReset
        | Kind::ConnectionAborted
        | Kind::NotConnected
        | Kind::BrokenPipe
        | Kind::UnexpectedEof
        | Kind::HostUnreachable
        | Kind::NetworkUnreachable
        | Kind::NetworkDown => connection_lost(),
        _ => return None,
    })
}

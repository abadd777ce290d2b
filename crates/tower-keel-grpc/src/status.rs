//! From a status, or an error in its place, to a verdict.

use std::{any::Any, error::Error, fmt, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use http::{HeaderMap, HeaderName, Response, StatusCode};
use prost::Message;
use tonic::{Code, ConnectError, Status, TimeoutExpired};
use tonic_types::pb;
use tower_keel_core::{
    Rejected, Retryable, Verdict, VerdictKind,
    internal::{
        chain::{self, DynError, ErasedError},
        inspect::Inspector,
        protocol::{Reach, Timing},
    },
};
use tower_keel_http::{
    internal::{self as transport, Fault},
    shed,
};

use crate::code::{self, CodeSet};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
const STATUS_DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");
pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");
/// gRPC's own limit on metadata. Decoded, details can take many times their size.
const MAX_DETAILS_LENGTH: usize = 16 << 10;
/// Beside the code in a verdict's note: the server has asked for a retry.
const INVITED: u16 = 1 << 8;

pub(crate) const INSPECTOR: Inspector = Inspector { view, erase, ..Inspector::BASIC };

/// The response failed after its headers and before its message. tonic shows the caller the status.
#[derive(Debug)]
pub(crate) struct CutOff(pub(crate) Status);

impl fmt::Display for CutOff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response was cut off after its headers")
    }
}

impl Error for CutOff {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&self.0)
    }
}

/// Sets whether `verdict` is retried, by the code that is noted on it.
pub(crate) fn decide(verdict: Verdict, codes: CodeSet) -> Verdict {
    match verdict.retryable() {
        Retryable::Declined => verdict,
        _ if verdict.kind() == VerdictKind::Refused => verdict,
        _ if verdict.is_provisional() => verdict.with_note(codes.to_note()),
        _ => {
            let is_safe = verdict.looks_unsent() || verdict.note() & INVITED != 0;
            let codes = if is_safe { codes.given() } else { codes };
            verdict.with_retryable(codes.retryable(noted_code(&verdict)))
        }
    }
}

pub(crate) fn noted_code(verdict: &Verdict) -> Code {
    Code::from_i32((verdict.note() & !INVITED).into())
}

/// A verdict with no code noted is `OK` to `decide`, and so is never retried.
fn counting_as(code: Code, verdict: Verdict) -> Verdict {
    verdict.with_note(code as u16)
}

fn invited(verdict: Verdict) -> Verdict {
    verdict.with_note(verdict.note() | INVITED)
}

pub(crate) fn judge<B, Err: 'static>(outcome: &Result<Response<B>, Err>) -> Verdict {
    match outcome {
        Ok(response) => judge_response(response),
        Err(error) => judge_error(error),
    }
}

fn judge_response<B>(response: &Response<B>) -> Verdict {
    let headers = response.headers();
    let code = match headers.get(STATUS) {
        Some(code) => Code::from_bytes(code.as_bytes()),
        None if is_committed(response) => Code::Ok,
        None => code::from_http(response.status()),
    };
    match (code != Code::Ok).then(|| response.extensions().get::<Rejected>()).flatten() {
        Some(rejected) => Verdict::refused(rejected),
        // A proxy has turned the call away.
        None if response.status() == StatusCode::TOO_MANY_REQUESTS => {
            invited(judge_status(code, headers)).with_reach(Reach::Unprocessed)
        }
        None if code == Code::Unavailable && shed::is_marked(headers) => {
            shed::revise(judge_status(code, headers))
        }
        None => judge_status(code, headers),
    }
}

/// Whether the status will come in the trailers.
pub(crate) fn is_committed<B>(response: &Response<B>) -> bool {
    response.status() == StatusCode::OK && !response.headers().contains_key(STATUS)
}

pub(crate) fn judge_trailers(trailers: &HeaderMap) -> Verdict {
    trailers
        .get(STATUS)
        .map_or_else(no_status, |code| judge_status(Code::from_bytes(code.as_bytes()), trailers))
}

/// tonic calls a lost connection `UNKNOWN`, so the cause of the `status` goes first.
pub(crate) fn judge_body_error(status: &Status) -> Verdict {
    let cause = status.source().and_then(|cause| chain::links(cause).find_map(judge_link));
    match cause {
        // The server had answered, so it has seen the request.
        Some(unseen) if unseen.kind() == VerdictKind::Unsent => of_code(Code::Unavailable),
        Some(verdict) => verdict,
        None => of_code(status.code()),
    }
}

/// A response that ends with no status, which tonic reports as `UNKNOWN`.
pub(crate) fn no_status() -> Verdict {
    of_code(Code::Unknown).with_cause("no status")
}

pub(crate) fn of_code(code: Code) -> Verdict {
    counting_as(code, code::verdict(code))
}

fn judge_status(code: Code, headers: &HeaderMap) -> Verdict {
    if code == Code::Ok {
        return code::verdict(code);
    }
    // A tonic server reports its own timeout as CANCELLED, and that is a backend that hangs.
    let timed_out = code == Code::Cancelled
        && headers.get(MESSAGE).is_some_and(|text| text == "Timeout%20expired");
    let verdict =
        counting_as(code, code::verdict(if timed_out { Code::DeadlineExceeded } else { code }));
    let mut pushbacks = headers.get_all(PUSHBACK).iter();
    let Some(pushback) = pushbacks.next() else {
        return retry_info(headers).map_or(verdict, |wait| invited(verdict).with_hint(wait));
    };
    let millis = pushback.to_str().ok().and_then(|text| text.parse().ok());
    match millis.filter(|_| pushbacks.next().is_none()) {
        Some(millis) => {
            invited(verdict).with_hint(Duration::from_millis(millis)).with_timing(Timing::Exact)
        }
        None => verdict.with_retryable(Retryable::Declined),
    }
}

/// tonic's own readers panic on details that are not base64, and on the most negative delay.
fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    let details = headers.get(STATUS_DETAILS)?;
    let details = (details.len() <= MAX_DETAILS_LENGTH).then(|| details.to_str().ok())??;
    let details = STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?;
    let details = pb::Status::decode(&details[..]).ok()?.details;
    let info = details.iter().find(|detail| detail.type_url.ends_with("/google.rpc.RetryInfo"))?;
    let delay = pb::RetryInfo::decode(&info.value[..]).ok()?.retry_delay?;
    let nanos = Duration::from_nanos(delay.nanos.try_into().ok()?);
    Some(Duration::from_secs(delay.seconds.try_into().ok()?).saturating_add(nanos))
}

fn view(error: &dyn Any) -> Option<&DynError> {
    transport::view(error)
        .or_else(|| chain::view_as::<tonic::transport::Error>(error))
        .or_else(|| chain::view_as::<Status>(error))
}

fn erase(slot: &mut dyn Any) -> Option<ErasedError> {
    transport::erase(slot)
        .or_else(|| chain::erase_as::<tonic::transport::Error>(slot))
        .or_else(|| chain::erase_as::<Status>(slot))
}

fn judge_error(error: &dyn Any) -> Verdict {
    let verdict = view(error).and_then(|error| {
        chain::refusal(error)
            .or_else(|| chain::shed(error))
            .or_else(|| chain::links(error).find_map(judge_link))
            .or_else(|| {
                chain::timeout(error).map(|timeout| counting_as(Code::DeadlineExceeded, timeout))
            })
    });
    verdict.unwrap_or_else(|| counting_as(Code::Unknown, transport::unknown()))
}

pub(crate) fn judge_link(link: &DynError) -> Option<Verdict> {
    if let Some(CutOff(status)) = link.downcast_ref() {
        return Some(judge_body_error(status));
    }
    if let Some(status) = link.downcast_ref::<Status>() {
        return Some(of_code(status.code()));
    }
    if link.is::<TimeoutExpired>() {
        return Some(of_code(Code::DeadlineExceeded));
    }
    let fault = match link.is::<ConnectError>() {
        true => transport::judge_connect(link),
        false => transport::judge_link(link)?,
    };
    let verdict = fault.verdict();
    Some(match fault {
        Fault::Reset(reason) => of_code(code::from_reset(reason)).with_cause(verdict.cause()),
        // A6's transparent retry. A failed connect is left to the policy.
        Fault::Unseen(_) => counting_as(Code::Unavailable, verdict).with_timing(Timing::InPlace),
        _ if link.is::<ConnectError>() || verdict.retryable() != Retryable::Never => {
            counting_as(Code::Unavailable, verdict)
        }
        _ => verdict,
    })
}

//! From an outcome to a verdict.

use std::{any::Any, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use http::{HeaderMap, HeaderName, Response, StatusCode};
use tonic::{Code, ConnectError, Status, TimeoutExpired};
use tonic_types::StatusExt;
use tower_keel_core::{
    Rejected, Retryable, Summary, Timing, Verdict, VerdictKind,
    chain::{self, DynError},
    protocol::Classify,
};
use tower_keel_http::internal as transport;

use crate::{
    Grpc, GrpcServer,
    code::{self, CodeSet},
};

pub(crate) const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

impl<B: Default, Err: 'static> Classify<Response<B>, Err> for Grpc {
    fn classify(&self, outcome: &Result<Response<B>, Err>) -> Verdict {
        decide(judge(outcome), self.0.other_methods.codes)
    }

    fn annotate(&self, outcome: &mut Result<Response<B>, Err>, summary: Summary) {
        if let Ok(response) = outcome {
            response.extensions_mut().insert(summary);
        }
    }

    // A response, since the channel's error type can't be made here.
    fn expired(&self) -> Option<Result<Response<B>, Err>> {
        Some(Ok(crate::timeout::expired().into_http()))
    }
}

impl<B, Err: 'static> Classify<Response<B>, Err> for GrpcServer {
    fn classify(&self, outcome: &Result<Response<B>, Err>) -> Verdict {
        decide(judge(outcome), CodeSet::DEFAULT)
    }
}

/// Sets whether `verdict` is retried, by the code that is noted on it.
pub(crate) fn decide(verdict: Verdict, codes: CodeSet) -> Verdict {
    match verdict.retryable() {
        Retryable::Declined => verdict,
        _ => verdict.with_retryable(codes.retryable(Code::from_i32(verdict.note().into()))),
    }
}

/// A verdict with no code noted is `OK` to `decide`, and so is never retried.
fn counting_as(code: Code, verdict: Verdict) -> Verdict {
    verdict.with_note(code as u8)
}

fn judge<B, Err: 'static>(outcome: &Result<Response<B>, Err>) -> Verdict {
    match outcome {
        Ok(response) => judge_response(response),
        Err(error) => judge_error(error),
    }
}

fn judge_response<B>(response: &Response<B>) -> Verdict {
    let headers = response.headers();
    let code = match headers.get(Status::GRPC_STATUS) {
        Some(code) => Code::from_bytes(code.as_bytes()),
        // The status will come in the trailers, and the call is committed.
        None if response.status() == StatusCode::OK => Code::Ok,
        None => code::from_http(response.status()),
    };
    if code == Code::Ok {
        return code::verdict(code);
    }
    if let Some(rejected) = response.extensions().get::<Rejected>() {
        return Verdict::refused(rejected);
    }

    let verdict = counting_as(code, code::verdict(code));
    let mut pushbacks = headers.get_all(PUSHBACK).iter();
    let Some(pushback) = pushbacks.next() else {
        return retry_info(headers).map_or(verdict, |wait| verdict.with_hint(wait));
    };
    let millis = pushback.to_str().ok().and_then(|text| text.parse().ok());
    match millis.filter(|_| pushbacks.next().is_none()) {
        Some(millis) => verdict.with_hint(Duration::from_millis(millis)).with_timing(Timing::Exact),
        None => verdict.with_retryable(Retryable::Declined),
    }
}

/// `Status::from_header_map` would panic on details that are not base64.
fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    let details = headers.get(Status::GRPC_STATUS_DETAILS)?.to_str().ok()?;
    let details = STANDARD_NO_PAD.decode(details.trim_end_matches('=')).ok()?;
    Status::with_details(Code::Unknown, "", details.into()).get_details_retry_info()?.retry_delay
}

fn judge_error(error: &dyn Any) -> Verdict {
    let error = transport::view(error)
        .or_else(|| chain::view_as::<tonic::transport::Error>(error))
        .or_else(|| chain::view_as::<Status>(error));
    let verdict = error.and_then(|error| {
        chain::refusal(error).or_else(|| chain::links(error).find_map(judge_link)).or_else(|| {
            chain::timeout(error).map(|timeout| counting_as(Code::DeadlineExceeded, timeout))
        })
    });
    verdict.unwrap_or_else(|| counting_as(Code::Unknown, transport::unknown()))
}

fn judge_link(link: &DynError) -> Option<Verdict> {
    let of_code = |code| counting_as(code, code::verdict(code));
    if let Some(status) = link.downcast_ref::<Status>() {
        return Some(of_code(status.code()));
    }
    if link.is::<TimeoutExpired>() {
        return Some(of_code(Code::DeadlineExceeded));
    }
    let verdict = if link.is::<ConnectError>() {
        transport::judge_connect(link)
    } else {
        transport::judge_link(link)?
    };
    Some(match (verdict.kind(), verdict.cause().code()) {
        (VerdictKind::Transient, Some(reset)) => {
            of_code(code::from_reset(reset)).with_cause(verdict.cause())
        }
        // The server refused the stream unseen. A failed connect is left to the policy.
        (VerdictKind::Unsent, _) if verdict.cause().label() != "connect" => {
            counting_as(Code::Unavailable, verdict).with_timing(Timing::Transparent)
        }
        (VerdictKind::Unsent | VerdictKind::Transient, _) => {
            counting_as(Code::Unavailable, verdict)
        }
        _ => verdict,
    })
}

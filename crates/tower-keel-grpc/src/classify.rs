//! How the layers judge a gRPC call, and follow it to its trailers.

use std::{any::Any, error::Error, time::Duration};

use http::Response;
use http_body::Body as _;
use tonic::{Code, Status, body::Body};
use tower_keel_core::{
    Summary, Verdict,
    internal::{
        chain::{self, DynError},
        protocol::Timing,
        scope,
    },
    protocol::{Classify, EndListener},
};

use crate::{
    Grpc, Server,
    code::{self, CodeSet},
    expiring_body,
    status::{INSPECTOR, decide, is_committed, judge, judge_link, no_status, noted_code},
    timeout, watched_body,
};

impl<B: Default + 'static, Err: 'static> Classify<Response<B>, Err> for Grpc {
    fn classify(&self, outcome: &Result<Response<B>, Err>) -> Verdict {
        let verdict = match outcome {
            // Only tonic's own body can be watched without changing its type.
            Ok(response) if is_committed(response) => {
                match <dyn Any>::downcast_ref::<Body>(response.body()) {
                    Some(body) if body.is_end_stream() => no_status(),
                    Some(_) => code::verdict(Code::Ok).with_timing(Timing::Provisional),
                    None => code::verdict(Code::Ok),
                }
            }
            _ => judge(outcome),
        };
        decide(verdict, self.settings.other_methods.codes).with_inspector(&INSPECTOR)
    }

    fn on_end(&self, response: &mut Response<B>, listener: EndListener) {
        if let Some(body) = <dyn Any>::downcast_mut(response.body_mut()) {
            watched_body::wrap(body, listener);
        }
    }

    // The timeout is applied here, since this is a method that every wrapper of `Grpc` can forward.
    fn annotate(&self, outcome: &mut Result<Response<B>, Err>, summary: Summary) {
        let time_left = scope::time_left();
        // The channel and the server were told the deadline too, and report it in other words.
        if time_left == Some(Duration::ZERO)
            && matches!(noted_code(&judge(outcome)), Code::Cancelled | Code::DeadlineExceeded)
        {
            *outcome = Ok(timeout::expired().into_http());
        }
        let Ok(response) = outcome else { return };
        crate::reject::unmark(response);
        if let Some(time_left) = time_left {
            Classify::<_, Err>::limit_body(self, response, time_left);
        }
        if summary != Summary::AT_ONCE {
            crate::summaries::attach(&summary, response.headers_mut());
            response.extensions_mut().insert(summary);
        }
    }

    // A response, since the channel's error type can't be made here.
    fn expired(&self) -> Option<Result<Response<B>, Err>> {
        Some(Ok(timeout::expired().into_http()))
    }

    fn limit_body(&self, response: &mut Response<B>, time_left: Duration) {
        // Only tonic's own body can be wrapped without changing its type.
        if let Some(body) = <dyn Any>::downcast_mut(response.body_mut()) {
            expiring_body::wrap(body, time_left);
        }
    }
}

impl Grpc {
    /// Whether a server may have acted on any attempt of the call that ended in `status`. `false` means that
    /// none has, so it can be made anew.
    pub fn may_have_been_processed(status: &Status) -> bool {
        let cause = |link: &DynError| chain::refusal(link).or_else(|| judge_link(link));
        let cause = status.source().and_then(|source| chain::links(source).find_map(cause));
        // A stream that is lost to a GOAWAY looks the same before and after its headers.
        !cause.is_some_and(|cause| cause.looks_unsent() && cause.timing() != Timing::InPlace)
    }
}

impl<B, Err: 'static> Classify<Response<B>, Err> for Grpc<Server> {
    fn classify(&self, outcome: &Result<Response<B>, Err>) -> Verdict {
        decide(judge(outcome), CodeSet::DEFAULT)
    }
}

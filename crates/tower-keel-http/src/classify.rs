//! From an outcome to a verdict.

use std::{any::Any, time::Duration};

use http::{HeaderMap, StatusCode};
use tower_keel_core::{
    Cause, Health, Rejected, Retryable, Summary, Verdict,
    internal::{
        chain::{self, Exposed},
        protocol::Allowances,
    },
    protocol::{Classify, Side},
};

use crate::{
    Http, ResponseHead,
    buffer::StreamError,
    hint,
    message::HttpResponse,
    protocol::{Dialect, Role, Settings},
    transport,
    vendor::{self, ErrorBody},
};

impl<S: Role, B, Res: HttpResponse, Err: 'static> Classify<Res, Err> for Http<S, B> {
    #[inline]
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        match outcome {
            Ok(response) => match response.head().status.as_u16() {
                status @ ..400
                    if !self.settings().revises_successes
                        && stream_error(&response.head()).is_none() =>
                {
                    Verdict::success().with_cause(status_cause(status))
                }
                _ => self.settings().judge_response(&response.head()),
            },
            Err(error) => self.settings().judge_error(error, S::SIDE),
        }
    }

    fn annotate(&self, outcome: &mut Result<Res, Err>, summary: Summary) {
        if let Ok(response) = outcome {
            response.extensions_mut().insert(summary);
        }
    }

    fn expose<'e>(&self, error: &'e Err) -> Option<Exposed<'e>> {
        Some(Exposed { value: error, error: transport::view(error) })
    }

    fn allowances(&self, response: &Res) -> Allowances {
        hint::allowances(response.head().headers)
    }
}

impl Settings {
    fn judge_response(&self, response: &ResponseHead<'_>) -> Verdict {
        let ResponseHead { mut status, headers, extensions } = *response;
        let (verdict, stated_wait) = if let Some(error) = stream_error(response) {
            status = error.status;
            self.judge_stream_error(error, headers)
        } else if status.as_u16() < 400 {
            (self.judge_status(status), None)
        } else if let Some(rejected) = extensions.get::<Rejected>() {
            return Verdict::refused(rejected);
        } else {
            self.judge_failure(status, headers, || {
                response.body().map(ErrorBody::read).unwrap_or_default()
            })
        };
        let verdict =
            self.response_judges.iter().fold(verdict, |verdict, judge| judge(response, verdict));
        // A cooldown wants the hint of a failure that is not retried too, and `review` may
        // yet make a 409 retryable.
        let settled = verdict.health() == Health::Healthy
            && verdict.retryable() == Retryable::Never
            && status != StatusCode::CONFLICT;
        if settled || verdict.hint().is_some() {
            return verdict;
        }
        match stated_wait.or_else(|| hint::stated_wait(headers)) {
            Some(wait) => verdict.with_hint(wait),
            None => hint::with_resets(verdict, status, headers),
        }
    }

    fn judge_stream_error(
        &self,
        error: &StreamError,
        headers: &HeaderMap,
    ) -> (Verdict, Option<Duration>) {
        let (mut verdict, wait) = self.judge_failure(error.status, headers, || error.body);
        // Whatever the error says, the server had taken the request.
        if verdict.retryable() == Retryable::Always {
            verdict = verdict.with_retryable(Retryable::IfIdempotent);
        }
        if verdict.rest().is_none() {
            verdict =
                verdict.with_cause(Cause::new("stream error").with_code(error.status.as_u16()));
        }
        (verdict, wait)
    }

    /// Also returns the wait that an LLM API states, since that may be in the body.
    fn judge_failure(
        &self,
        status: StatusCode,
        headers: &HeaderMap,
        body: impl FnOnce() -> ErrorBody,
    ) -> (Verdict, Option<Duration>) {
        let mut is_rate_limit = status == StatusCode::FORBIDDEN && hint::is_rate_limited(headers);
        let mut stated_wait = None;
        if self.dialect == Dialect::Llm {
            let body = body();
            stated_wait = hint::stated_wait(headers).or(body.wait);
            if status == vendor::OUT_OF_CREDITS
                || (status == StatusCode::TOO_MANY_REQUESTS && body.quota_is_spent)
            {
                // Some vendors mark a limit of a minute in the same way, and then state the wait.
                if stated_wait.is_none() {
                    return (Verdict::quota_spent(), None);
                }
                is_rate_limit = true;
            }
        }
        let verdict = self
            .judge_status(if is_rate_limit { StatusCode::TOO_MANY_REQUESTS } else { status })
            .with_cause(status_cause(status.as_u16()));
        let retryable = hint::should_retry(headers).unwrap_or(verdict.retryable());
        (verdict.with_retryable(retryable), stated_wait)
    }

    fn judge_status(&self, status: StatusCode) -> Verdict {
        let status = status.as_u16();
        let verdict = match status {
            ..400 => Verdict::success(),
            // Timeout layers such as tower-http's send 408 for a handler that was running.
            408 | 500 | 502..=504 => Verdict::transient(),
            425 => Verdict::unsent().with_health(Health::Unknown),
            429 => Verdict::throttled(),
            400..500 | 501 | 505 => Verdict::permanent(),
            _ if vendor::TRANSIENT_STATUSES.iter().any(|range| range.contains(&status)) => {
                Verdict::transient()
            }
            _ => Verdict::broken(),
        };
        let retryable = match verdict.retryable() {
            _ if !self.retries(status, verdict) => Retryable::Never,
            Retryable::Never => Retryable::IfIdempotent,
            usual => usual,
        };
        verdict.with_retryable(retryable).with_cause(status_cause(status)).with_note(status)
    }

    fn retries(&self, status: u16, usual: Verdict) -> bool {
        let by_default = || {
            usual.retryable() != Retryable::Never
                || self.dialect == Dialect::Llm
                    && vendor::LLM_RETRIED_STATUSES.iter().any(|range| range.contains(&status))
        };
        self.retry_statuses.contains(&status) || self.retries_usual_statuses && by_default()
    }

    fn judge_error(&self, error: &dyn Any, side: Side) -> Verdict {
        let Some(error) = transport::view(error) else {
            return transport::unknown();
        };
        if let Some(refused) = chain::refusal(error) {
            return refused;
        }
        let mut verdict = match transport::status_of(error) {
            Some(status) => self.judge_status(status),
            None => transport::judge(error),
        };
        // A handler may have done much before one of its own connections failed.
        if side == Side::Server && verdict.retryable() == Retryable::Always {
            verdict = verdict.with_retryable(Retryable::IfIdempotent);
        }
        self.error_judges.iter().fold(verdict, |verdict, judge| judge(error, verdict))
    }
}

#[inline]
fn stream_error<'a>(response: &ResponseHead<'a>) -> Option<&'a StreamError> {
    response.extensions.get()
}

const fn status_cause(status: u16) -> Cause {
    Cause::new("status").with_code(status)
}

//! From an outcome to a verdict.

use std::any::Any;

use http::StatusCode;
use tower_keel_core::{
    Cause, Health, Rejected, Retryable, Summary, Verdict,
    internal::chain,
    protocol::{Classify, Side},
};

use crate::{
    Http, ResponseHead, hint,
    message::HttpResponse,
    protocol::{Role, Settings},
    transport,
};

impl<S: Role, B, Res: HttpResponse, Err: 'static> Classify<Res, Err> for Http<S, B> {
    #[inline]
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        match outcome {
            Ok(response) => match response.head().status.as_u16() {
                status @ ..400 if !self.settings().revises_successes => {
                    Verdict::success().with_cause(status_cause(status))
                }
                _ => self.settings().judge_response(&response.head(), S::SIDE),
            },
            Err(error) => self.settings().judge_error(error, S::SIDE),
        }
    }

    fn annotate(&self, outcome: &mut Result<Res, Err>, summary: Summary) {
        if let Ok(response) = outcome {
            response.extensions_mut().insert(summary);
        }
    }
}

impl Settings {
    fn judge_response(&self, response: &ResponseHead<'_>, side: Side) -> Verdict {
        let verdict = if response.status.as_u16() < 400 {
            self.judge_status(response.status, side)
        } else if let Some(rejected) = response.extensions.get::<Rejected>() {
            return Verdict::refused(rejected);
        } else {
            self.judge_failure(response, side)
        };
        let verdict =
            self.response_judges.iter().fold(verdict, |verdict, judge| judge(response, verdict));
        // A cooldown wants the hint of a failure that is not retried too, and `review` may
        // yet make a 409 retryable.
        let settled = verdict.health() == Health::Healthy
            && verdict.retryable() == Retryable::Never
            && response.status != StatusCode::CONFLICT;
        if settled || verdict.hint().is_some() {
            return verdict;
        }
        hint::wait(response.status, response.headers)
            .map_or(verdict, |wait| verdict.with_hint(wait))
    }

    fn judge_failure(&self, response: &ResponseHead<'_>, side: Side) -> Verdict {
        let verdict = match response.status {
            StatusCode::FORBIDDEN if hint::is_rate_limited(response.headers) => {
                self.judge_status(StatusCode::TOO_MANY_REQUESTS, side).with_cause(status_cause(403))
            }
            status => self.judge_status(status, side),
        };
        verdict.with_retryable(hint::should_retry(response.headers).unwrap_or(verdict.retryable()))
    }

    fn judge_status(&self, status: StatusCode, side: Side) -> Verdict {
        let status = status.as_u16();
        let verdict = match status {
            ..400 => Verdict::success(),
            // On a server, 408 is how tower-http's timeout reports a handler that was running.
            408 if side == Side::Server => Verdict::transient(),
            408 => Verdict::unsent(),
            425 => Verdict::unsent().with_health(Health::Unknown),
            429 => Verdict::throttled(),
            400..500 | 501 | 505 => Verdict::permanent(),
            500 | 502..=504 | 529 => Verdict::transient(),
            _ => Verdict::broken(),
        };
        let retryable = match verdict.retryable() {
            _ if !self.retry_statuses.contains(&status) => Retryable::Never,
            Retryable::Never => Retryable::IfIdempotent,
            usual => usual,
        };
        verdict.with_retryable(retryable).with_cause(status_cause(status)).with_note(status)
    }

    fn judge_error(&self, error: &dyn Any, side: Side) -> Verdict {
        let Some(error) = transport::view(error) else {
            return transport::unknown();
        };
        if let Some(refused) = chain::refusal(error) {
            return refused;
        }
        let mut verdict = match transport::status_of(error) {
            Some(status) => self.judge_status(status, side),
            None => transport::judge(error),
        };
        // A handler may have done much before one of its own connections failed.
        if side == Side::Server && verdict.retryable() == Retryable::Always {
            verdict = verdict.with_retryable(Retryable::IfIdempotent);
        }
        self.error_judges.iter().fold(verdict, |verdict, judge| judge(error, verdict))
    }
}

const fn status_cause(status: u16) -> Cause {
    Cause::new("status").with_code(status)
}

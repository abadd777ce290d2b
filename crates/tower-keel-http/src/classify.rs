//! From an outcome to a verdict.

use std::any::Any;

use http::StatusCode;
use tower_keel_core::{
    Cause, Health, Rejected, Retryable, Verdict, chain,
    protocol::{Classify, Side},
};

use crate::{
    Client, Http, ResponseHead, Server, hint, message::HttpResponse, protocol::Settings, transport,
};

impl<Res: HttpResponse, Err: 'static> Classify<Res, Err> for Http<Client> {
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        self.settings().judge(outcome, Side::Client)
    }
}

impl<Res: HttpResponse, Err: 'static> Classify<Res, Err> for Http<Server> {
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        self.settings().judge(outcome, Side::Server)
    }
}

impl Settings {
    fn judge<Res: HttpResponse, Err: 'static>(
        &self,
        outcome: &Result<Res, Err>,
        side: Side,
    ) -> Verdict {
        match outcome {
            Ok(response) => self.judge_response(&response.head(), side),
            Err(error) => self.judge_error(error, side),
        }
    }

    fn judge_response(&self, response: &ResponseHead<'_>, side: Side) -> Verdict {
        if response.status.as_u16() >= 400
            && let Some(rejected) = response.extensions.get::<Rejected>()
        {
            return Verdict::refused(rejected);
        }
        let verdict = self.judge_status(response.status, side);
        let verdict =
            self.response_judges.iter().fold(verdict, |verdict, judge| judge(response, verdict));
        if verdict.retryable() == Retryable::Never || verdict.hint().is_some() {
            return verdict;
        }
        hint::wait(response.headers).map_or(verdict, |wait| verdict.with_hint(wait))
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
        verdict.with_retryable(retryable).with_cause(Cause::with_code("status", status))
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

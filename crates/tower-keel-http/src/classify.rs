//! From an outcome to a verdict.

use std::{any::Any, error::Error, fmt, time::Duration};

use http::StatusCode;
use tower_keel_core::{
    BoxError, Cause, Health, RejectReason, Rejected, Retryable, Summary, Verdict,
    internal::{
        chain,
        inspect::{Allowance, Inspector},
        protocol::{Reach, Timing},
    },
    protocol::{Classify, Side},
};

use crate::{
    Http, ResponseHead,
    buffer::HiddenFailure,
    endpoint::OwnAccount,
    hint,
    message::{HttpResponse, is_light},
    protocol::{Dialect, Role, Settings},
    redirects::{self, Hops, Unsent},
    shed, transport,
    vendor::{self, ErrorBody, Quota, Trouble},
};

impl<S: Role, B, Res: HttpResponse + 'static, Err: 'static> Classify<Res, Err> for Http<S, B> {
    #[inline]
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        let verdict = match outcome {
            Ok(response) => match response.head().status.as_u16() {
                status @ ..400
                    if !self.settings().revises_successes
                        && self.settings().hidden_failure(&response.head()).is_none() =>
                {
                    Verdict::success().with_cause(status_cause(status))
                }
                _ => self
                    .settings()
                    .judge_whole_exchange(response)
                    .with_lightness(is_light(response)),
            },
            Err(error) => self.settings().judge_error(error, S::SIDE),
        };
        verdict.with_inspector(
            &const {
                Inspector {
                    view: transport::view,
                    erase: transport::erase,
                    allowance: allowance::<Res>,
                }
            },
        )
    }

    fn annotate(&self, outcome: &mut Result<Res, Err>, summary: Summary) {
        match outcome {
            Ok(response) => {
                shed::unmark(response);
                response.extensions_mut().insert(summary);
            }
            // It is printed along with the summary.
            #[cfg(feature = "reqwest")]
            Err(error) => crate::reqwest::hide_credentials(error),
            #[cfg(not(feature = "reqwest"))]
            Err(_) => {}
        }
    }

    fn stand_in(&self, verdict: Verdict) -> Option<Err> {
        let error: BoxError = match verdict.refusal() {
            Some(RejectReason::ShuttingDown) => Rejected::shutting_down().into(),
            _ => EarlierAttempt(verdict).into(),
        };
        chain::cast(error).ok()
    }
}

fn allowance<Res: HttpResponse + 'static>(response: &dyn Any) -> Option<Allowance> {
    hint::allowance(response.downcast_ref::<Res>()?.head().headers)
}

impl<S: Role, B> Http<S, B> {
    /// Whether a server may have acted on any attempt of the write that ended in `result`. `false` means
    /// that none has, so it can be sent anew.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tower_keel::{BoxError, RejectReason, Rejected, http::Http};
    ///
    /// let open = Rejected::new(RejectReason::CircuitOpen, Duration::from_secs(1));
    /// let result: Result<http::Response<()>, BoxError> = Err(open.into());
    /// assert!(!Http::client().may_have_been_processed(&result));
    /// ```
    pub fn may_have_been_processed<Res: HttpResponse + 'static, Err: 'static>(
        &self,
        result: &Result<Res, Err>,
    ) -> bool {
        let summary = match result {
            Ok(response) => response.head().extensions.get().cloned(),
            // `error_for_status` has dropped the response, and what that said of earlier attempts.
            Err(error) if transport::view(error).and_then(transport::status_of).is_some() => {
                return true;
            }
            Err(error) => transport::view(error).and_then(Summary::find).cloned(),
        };
        summary.map_or_else(
            || self.classify(result).may_have_been_processed(),
            |it| it.may_have_been_processed(),
        )
    }
}

/// Stands for the failed response of an attempt, when the attempts after it were not sent.
#[derive(Debug)]
struct EarlierAttempt(Verdict);

impl fmt::Display for EarlierAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the request failed with {}, and may have been processed", self.0.cause())
    }
}

impl Error for EarlierAttempt {}

impl Settings {
    /// The verdict on `response`, in the light of any redirects and attempts that led to it.
    fn judge_whole_exchange(&self, response: &impl HttpResponse) -> Verdict {
        let verdict = self.judge_response(&response.head());
        if verdict.may_have_been_processed() && verdict.retryable() != Retryable::Always {
            return verdict;
        }
        let beneath = response.head().extensions.get::<Summary>();
        let is_unprocessed = !verdict.may_have_been_processed();
        match redirects::hops_of_response(response) {
            _ if is_unprocessed && beneath.is_some_and(Summary::may_have_been_processed) => {
                verdict.of_last_step()
            }
            Some(Hops::Several) => verdict.of_last_step(),
            None if !self.no_redirects && redirects::has_passed_follower(response) => {
                verdict.of_last_step()
            }
            _ => verdict,
        }
    }

    fn judge_response(&self, response: &ResponseHead<'_>) -> Verdict {
        let ResponseHead { mut status, headers, extensions } = *response;
        let (verdict, stated_wait) = if let Some((cause, like, body)) =
            self.hidden_failure(response)
        {
            status = like;
            let (verdict, wait) = self.judge_failure(ResponseHead { status, ..*response }, || body);
            // Whatever the error says, the server had taken the request.
            let verdict = verdict.of_last_step();
            (if verdict.rest().is_none() { verdict.with_cause(cause) } else { verdict }, wait)
        } else if status.as_u16() < 400 {
            (self.judge_status(status), None)
        } else if let Some(rejected) = extensions.get::<Rejected>() {
            return Verdict::refused(rejected);
        } else {
            self.judge_failure(*response, || {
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

    /// The cause of a failure that came after a successful head, and the status and the body that it stands for.
    #[inline]
    fn hidden_failure(
        &self,
        response: &ResponseHead<'_>,
    ) -> Option<(Cause, StatusCode, ErrorBody)> {
        let of = |name, status: StatusCode, body| {
            Some((Cause::new(name).with_code(status.as_u16()), status, body))
        };
        match *response.extensions.get()? {
            HiddenFailure::Event(status, body) => of("stream error", status, body),
            HiddenFailure::Body(status, body) => of("body error", status, body),
            // Another API's stream may have had nothing to say.
            HiddenFailure::Empty => (self.dialect == Dialect::Llm).then(|| {
                (
                    Cause::new("empty stream"),
                    StatusCode::INTERNAL_SERVER_ERROR,
                    ErrorBody::default(),
                )
            }),
        }
    }

    /// Also returns the wait that an LLM API states, since that may be in the body.
    fn judge_failure(
        &self,
        ResponseHead { status, headers, extensions }: ResponseHead<'_>,
        body: impl FnOnce() -> ErrorBody,
    ) -> (Verdict, Option<Duration>) {
        let mut is_rate_limit = status == StatusCode::FORBIDDEN && hint::is_rate_limited(headers);
        let mut stated_wait = None;
        let is_denial = matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN);
        let mut trouble = is_denial.then_some(Trouble::BadKey);
        if self.dialect == Dialect::Llm {
            let body = body();
            let is_too_large = status == StatusCode::PAYLOAD_TOO_LARGE;
            trouble = body.trouble.or(trouble).or(is_too_large.then_some(Trouble::TooLong));
            stated_wait = hint::stated_wait(headers).or(body.wait);
            let quota = body.quota.filter(|_| status.is_client_error());
            if status == vendor::OUT_OF_CREDITS || quota.is_some() {
                if stated_wait.is_none() || quota == Some(Quota::Spent) {
                    return (Verdict::quota_spent(), None);
                }
                is_rate_limit = true;
            }
        }
        let verdict = self
            .judge_status(if is_rate_limit { StatusCode::TOO_MANY_REQUESTS } else { status })
            .with_cause(status_cause(status.as_u16()));
        let verdict = match status == StatusCode::SERVICE_UNAVAILABLE && shed::is_marked(headers) {
            true => shed::revise(verdict),
            false => verdict,
        };
        let retryable = hint::should_retry(headers).unwrap_or(verdict.retryable());
        // The vendors mark all of these as not worth a retry, which says nothing of another member.
        let is_final = status.is_client_error()
            && verdict.retryable() == Retryable::Never
            && matches!(retryable, Retryable::Never | Retryable::Declined);
        let elsewhere = |timing| verdict.with_timing(timing).with_reach(Reach::Unprocessed);
        let verdict = match trouble.filter(|_| is_final) {
            Some(Trouble::NoCredit) => Verdict::quota_spent(),
            Some(Trouble::BadKey) if extensions.get::<OwnAccount>().is_some() => {
                elsewhere(Timing::Elsewhere)
            }
            Some(Trouble::NoModel) => elsewhere(Timing::Elsewhere),
            Some(Trouble::TooLong) => elsewhere(Timing::Misfit),
            _ => verdict.with_retryable(retryable),
        };
        (verdict, stated_wait)
    }

    fn judge_status(&self, status: StatusCode) -> Verdict {
        let status = status.as_u16();
        let verdict = match status {
            ..400 => Verdict::success(),
            // Timeout layers such as tower-http's send 408 for a handler that was running.
            408 | 500 | 504 => Verdict::transient(),
            502 | 503 => Verdict::transient().unavailable(),
            vendor::LLM_OUT_OF_CAPACITY if self.dialect == Dialect::Llm => {
                Verdict::transient().unavailable()
            }
            425 => Verdict::unsent().with_health(Health::Unknown),
            429 => Verdict::throttled(),
            409 => Verdict::permanent().with_reach(Reach::Conflict),
            400..500 | 501 | 505 => Verdict::permanent(),
            _ if vendor::TRANSIENT_STATUSES.iter().any(|range| range.contains(&status)) => {
                Verdict::transient().unavailable()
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
        if let Some(EarlierAttempt(verdict)) = chain::find(error) {
            return *verdict;
        }
        let mut verdict = match transport::status_of(error) {
            Some(status) => self.judge_status(status),
            None => transport::judge(error),
        };
        if !verdict.looks_unsent() && transport::is_timeout(error) {
            verdict = verdict.with_note(StatusCode::GATEWAY_TIMEOUT.as_u16());
        }
        let is_first_hop = self.no_redirects || chain::find::<Unsent>(error).is_some();
        // A handler may have done much before one of its own connections failed.
        if (side == Side::Server || !is_first_hop) && chain::shed(error).is_none() {
            verdict = verdict.of_last_step();
        }
        self.error_judges.iter().fold(verdict, |verdict, judge| judge(error, verdict))
    }
}

const fn status_cause(status: u16) -> Cause {
    Cause::new("status").with_code(status)
}

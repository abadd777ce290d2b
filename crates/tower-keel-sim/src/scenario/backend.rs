//! The model of a backend.

use std::{
    io::ErrorKind,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response, StatusCode, header::RETRY_AFTER};
use tower_keel_core::{
    BoxError,
    internal::{
        random::Random,
        sync::{Mutex, lock},
        time::Instant,
    },
};
use tower_service::Service;

use super::{
    report::Record,
    settings::{Scenario, Trouble},
};
use crate::{Fault, Step, StepFuture};

type Answer = Step<Response<String>, BoxError>;

/// The service that a [`Scenario`] puts beneath the stack.
#[derive(Clone, Debug)]
pub struct Backend(pub(super) Arc<Mutex<Model>>);

#[derive(Debug)]
pub(super) struct Model {
    scenario: Scenario,
    random: Random,
    pub(super) start: Instant,
    pub(super) record: Record,
    /// When the server that works in order will have done all that it has.
    busy_until: Duration,
    /// The rate limit's current window, and the calls that it has let through.
    window: (u64, u32),
}

impl Backend {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self(Arc::new(Mutex::new(Model {
            scenario: scenario.clone(),
            random: Random::new(None),
            start: Instant::now(),
            record: Record::default(),
            busy_until: Duration::ZERO,
            window: (0, 0),
        })))
    }
}

impl<B> Service<Request<B>> for Backend {
    type Response = Response<String>;
    type Error = BoxError;
    type Future = StepFuture<Response<String>, BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let mut model = lock(&self.0);
        let now = model.start.elapsed();
        let number = model.record.attempt(request.extensions().get().copied(), now);
        let answer = model.answer(now, number);
        match model.scenario.attempt_timeout {
            Some(timeout) if answer.duration().is_none_or(|time| time > timeout) => {
                Step::err(Fault::as_io(ErrorKind::TimedOut)).after(timeout).into_future()
            }
            _ => answer.into_future(),
        }
    }
}

impl Model {
    /// The answer to a call's attempt with this `number`.
    fn answer(&mut self, now: Duration, number: u32) -> Answer {
        let Scenario { trouble, warm_up, latency, cache_hits, .. } = self.scenario;
        let ok = || Step::ok(Response::default()).after(latency);
        let fail = || Step::err(Fault::as_io(ErrorKind::ConnectionReset)).after(latency);
        let pause = warm_up..self.scenario.trouble_ends();
        let (cached, luck) = (self.random.share() < cache_hits, self.random.share());
        match trouble {
            _ if cached => ok(),
            Trouble::Pause { capacity } => {
                let turn = self.busy_until.max(now);
                let turn = if pause.contains(&turn) { pause.end } else { turn };
                self.busy_until = turn + Duration::from_secs_f64(1.0 / capacity);
                ok().after(self.busy_until - now)
            }
            _ if !pause.contains(&now) => ok(),
            Trouble::Errors(share) if luck < share => fail(),
            Trouble::Down => fail(),
            Trouble::FirstAttemptsFail if number == 1 => fail(),
            Trouble::Hang => Step::hang(),
            Trouble::RateLimit { allowed, window } => {
                match self.wait_for_limit(now, allowed, window) {
                    Some(seconds) => Step::ok(too_many_requests(seconds)).after(latency),
                    None => ok(),
                }
            }
            Trouble::SlowTail { share, latency } if luck < share => ok().after(latency),
            Trouble::FastFailures(share) if luck < share => fail().after(Duration::ZERO),
            _ => ok(),
        }
    }

    /// The whole seconds until the next window, if this one is used up.
    fn wait_for_limit(&mut self, now: Duration, allowed: u32, window: Duration) -> Option<u64> {
        let (second, length) = (now.as_secs(), window.as_secs());
        if self.window.0 != second / length {
            self.window = (second / length, 0);
        }
        self.window.1 += 1;
        (self.window.1 > allowed).then(|| length - second % length)
    }
}

fn too_many_requests(wait: u64) -> Response<String> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::TOO_MANY_REQUESTS;
    response.headers_mut().insert(RETRY_AFTER, wait.into());
    response
}

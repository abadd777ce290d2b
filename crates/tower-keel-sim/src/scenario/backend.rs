//! The model of a backend.

use std::{
    collections::VecDeque,
    io::ErrorKind,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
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
    limiter::Limiter,
    report::Record,
    settings::{Arrivals, Scenario, Trouble},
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
    limiter: Option<Limiter>,
    /// When the attempts of the last second came to the server that sheds load.
    arrivals: VecDeque<Duration>,
}

impl Backend {
    pub(super) fn new(scenario: &Scenario) -> Self {
        Self(Arc::new(Mutex::new(Model {
            scenario: scenario.clone(),
            random: Random::new(None),
            start: Instant::now(),
            record: Record::default(),
            busy_until: Duration::ZERO,
            limiter: scenario.limit.clone().map(Limiter::new),
            arrivals: VecDeque::new(),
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
        let (call, number) = model.record.attempt(request.extensions().get().copied(), now);
        let answer = model.answer(now, call, number);
        match model.scenario.attempt_timeout {
            Some(timeout) if answer.duration().is_none_or(|time| time > timeout) => {
                Step::err(Fault::as_io(ErrorKind::TimedOut)).after(timeout).into_future()
            }
            _ => answer.into_future(),
        }
    }
}

impl Model {
    /// The answer to the attempt with this `number` of the nth `call`.
    fn answer(&mut self, now: Duration, call: usize, number: u32) -> Answer {
        let Scenario { trouble, warm_up, latency: (least, most), cache_hits, fast_errors, .. } =
            self.scenario;
        // Only what a scenario has is drawn for, so that a seed means the same to the others.
        let latency = if least < most { self.random.between(least, most) } else { least };
        let fails_fast = fast_errors > 0.0 && self.random.share() < fast_errors;
        let ok = || Step::ok(Response::default()).after(latency);
        let fail = || Step::err(Fault::as_io(ErrorKind::ConnectionReset)).after(latency);
        let pause = warm_up..self.scenario.trouble_ends();
        let (cached, luck) = (self.random.share() < cache_hits, self.random.share());
        match trouble {
            _ if cached => ok(),
            _ if fails_fast => fail().after(Duration::ZERO),
            Trouble::Pause { capacity } => {
                let turn = self.busy_until.max(now);
                let turn = if pause.contains(&turn) { pause.end } else { turn };
                self.busy_until = turn + Duration::from_secs_f64(1.0 / capacity);
                ok().after(self.busy_until - now)
            }
            _ if !pause.contains(&now) => ok(),
            Trouble::Errors(share) if luck < share => fail(),
            Trouble::Down => fail(),
            Trouble::FirstAttemptsFail { every } if number == 1 && call.is_multiple_of(every) => {
                fail()
            }
            Trouble::DoomedCalls(share) if is_among(call, share) => fail(),
            Trouble::Shedding(share) if luck >= self.chance_of_room(now, share) => fail(),
            Trouble::Hang => Step::hang(),
            Trouble::RateLimit => self.limited(now, latency),
            Trouble::SlowTail { share, latency } if luck < share => ok().after(latency),
            Trouble::FastFailures(share) if luck < share => fail().after(Duration::ZERO),
            _ => ok(),
        }
    }

    /// The chance that a server which takes this `share` of the calls' rate takes this attempt.
    ///
    /// It goes by the last second's load. In a queue, retries would beat the first attempts of the
    /// same millisecond to every place, since their timers fire before a new call is spawned.
    fn chance_of_room(&mut self, now: Duration, share: f64) -> f64 {
        let Arrivals::PerSecond(rate) = self.scenario.arrivals else { return 1.0 };
        let old = self.arrivals.partition_point(|&at| at + Duration::from_secs(1) <= now);
        self.arrivals.drain(..old);
        self.arrivals.push_back(now);
        rate * share / self.arrivals.len() as f64
    }

    fn limited(&mut self, now: Duration, latency: Duration) -> Answer {
        let Some(limiter) = &mut self.limiter else { return Step::ok(Response::default()) };
        let response = limiter.answer(now);
        if response.status().is_success() {
            return Step::ok(response).after(latency);
        }
        self.record.throttle(now, now + limiter.refusal_time());
        Step::ok(response).after(limiter.refusal_time())
    }
}

/// Picks this `share` of the calls, evenly spread.
fn is_among(call: usize, share: f64) -> bool {
    let picked_before = |call: usize| (call as f64 * share) as u64;
    picked_before(call + 1) > picked_before(call)
}

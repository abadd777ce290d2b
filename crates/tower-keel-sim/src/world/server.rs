//! The servers of a world, and what they have seen.

use std::{
    collections::HashMap,
    io::ErrorKind,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response, header::RETRY_AFTER, response::Builder};
use tower_keel_core::{
    BoxError,
    internal::{
        sync::{Mutex, lock},
        time::Instant,
    },
};
use tower_keel_http::internal::OwnAccount;
use tower_service::Service;

use super::model::*;
use crate::{
    Fault, Limit, Step, StepFuture,
    scenario::limiter::{Limiter, whole_seconds},
};

type Answer = Step<Response<String>, BoxError>;

/// The service that [`Worlds`](crate::Worlds) puts beneath a stack, or one member of its failover.
#[derive(Clone, Debug)]
pub struct Server {
    pub(super) site: Arc<Mutex<Site>>,
    pub(super) member: usize,
}

/// The extension by which an attempt is traced to its call.
#[derive(Clone, Copy, Debug)]
pub(super) struct CallId(pub(super) usize);

/// All that became of one call.
#[derive(Clone, Debug, Default)]
pub(super) struct Call {
    pub(super) began: f64,
    pub(super) ended: Option<f64>,
    pub(super) succeeded: bool,
    pub(super) attempts: Vec<Attempt>,
    /// The longest that it was told to wait.
    pub(super) hint: f64,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Attempt {
    pub(super) at: f64,
    pub(super) member: usize,
    pub(super) fate: Fate,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    Served,
    /// With a 4xx.
    Refused,
    Unreached,
    /// It was processed all the same.
    Failed,
}

/// The state of all members. That of a trouble is kept by its place in the world's list, a host and a member.
#[derive(Debug)]
pub(super) struct Site {
    world: World,
    pub(super) start: Instant,
    pub(super) calls: Vec<Call>,
    limiters: HashMap<(usize, u8, usize), Limiter>,
    /// When each call that the server is working on will be done.
    work: HashMap<(usize, u8, usize), Vec<f64>>,
}

impl Server {
    /// Its name as a member.
    pub fn name(&self) -> String {
        format!("member {}", self.member)
    }

    /// Its priority as a member: 0 for all replicas, and rising for one provider after another.
    pub fn priority(&self) -> u32 {
        if lock(&self.site).world.are_replicas { 0 } else { self.member as u32 }
    }
}

impl<B> Service<Request<B>> for Server {
    type Response = Response<String>;
    type Error = BoxError;
    type Future = StepFuture<Response<String>, BoxError>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let CallId(call) =
            *request.extensions().get().expect("the stack keeps a request's extensions");
        let mut site = lock(&self.site);
        let at = site.start.elapsed().as_secs_f64();
        let (fate, answer) = site.answer(call, self.member, at);
        site.calls[call].attempts.push(Attempt { at, member: self.member, fate });
        answer.into_future()
    }
}

impl Site {
    pub(super) fn new(world: &World, calls: usize) -> Self {
        let (limiters, work) = Default::default();
        Self {
            world: world.clone(),
            start: Instant::now(),
            calls: vec![Call::default(); calls],
            limiters,
            work,
        }
    }

    fn answer(&mut self, call: usize, member: usize, now: f64) -> (Fate, Answer) {
        let Self { world, calls, limiters, work, .. } = self;
        let (class, attempt) = (world.classes[world.class_of(call)], calls[call].attempts.len());
        let (mut head, mut latency) = (Response::builder(), world.latency_of(call));
        for (index, trouble) in world.troubles.iter().enumerate() {
            let is_elsewhere = matches!(trouble.hits, Victims::Member(it) if it != member);
            let is_on = trouble.during.contains(&now) || trouble.ailment.is_a_limit();
            if is_elsewhere || !is_on || !world.concerns(trouble, call) {
                continue;
            }
            // A failover's requests name a host that none of them goes to.
            let host = if world.members > 1 { 0 } else { class.host };
            let (key, luck) = ((index, host, member), world.luck((index, call, attempt)));
            let left = trouble.during.end - now;
            let (failure, wait) = match trouble.ailment {
                Ailment::Outage(failure) => (failure, left),
                Ailment::Brownout(failure, share) if luck < share => (failure, 1.0),
                Ailment::Chance(share) if luck < share => (Failure::Status(429), 1.0),
                Ailment::Brownout(..) | Ailment::Chance(_) => continue,
                Ailment::Doomed(status) => (Failure::Status(status), 5.0),
                Ailment::SpentQuota => (Failure::Status(402), 0.0),
                Ailment::Denial(why, share) if world.luck(("prompt", call)) < share => {
                    (Failure::Denied(why), 0.0)
                }
                Ailment::Denial(..) => continue,
                Ailment::Hang => return (Fate::Failed, Step::hang()),
                Ailment::Slowness(factor) => {
                    latency = (latency * factor).min(500.0);
                    continue;
                }
                Ailment::FalseHeaders(limit) => {
                    let suffix = if limit == 0 { "" } else { "-requests" };
                    for (name, value) in [("limit", limit), ("remaining", 0), ("reset", 60)] {
                        head = head.header(format!("x-ratelimit-{name}{suffix}"), value);
                    }
                    continue;
                }
                Ailment::Overload(capacity) => {
                    let done = work.entry(key).or_default();
                    let turn = done.pop().unwrap_or(0.0).max(now);
                    let turn =
                        if trouble.during.contains(&turn) { trouble.during.end } else { turn };
                    done.push(turn + 1.0 / capacity);
                    latency += turn - now;
                    continue;
                }
                Ailment::Concurrency(slots) => {
                    let done = work.entry(key).or_default();
                    done.retain(|&end| end > now);
                    if done.len() < slots {
                        done.push(now + latency);
                        continue;
                    }
                    (Failure::Status(429), 1.0)
                }
                Ailment::Limit(limit) => {
                    let key = if limit.is_shared { (index, host, 0) } else { key };
                    let limiter = limiters.entry(key).or_insert_with(|| limit.limiter());
                    let (cost, unit) = if limit.counts_tokens {
                        (class.tokens, "tokens")
                    } else {
                        (1.0, "requests")
                    };
                    let admitted = limiter.admit(seconds(now), cost);
                    if trouble.says == Says::Headers {
                        head = limiter.describe(unit, head);
                    }
                    let Err(wait) = admitted else { continue };
                    (
                        Failure::Status(429),
                        if trouble.says == Says::Headers { 0.0 } else { wait.as_secs_f64() },
                    )
                }
            };
            let hint = match trouble.says {
                _ if !matches!(failure, Failure::Status(429 | 503)) => 0,
                Says::Nothing => 0,
                Says::HintsAtTimes if world.luck(("hint", call, attempt)) < 0.5 => 0,
                Says::TooLong(hint) => hint,
                _ => whole_seconds(seconds(wait)),
            };
            calls[call].hint = calls[call].hint.max(hint as f64);
            return fail(
                world,
                failure,
                if hint > 0 { head.header(RETRY_AFTER, hint) } else { head },
            );
        }
        (Fate::Served, respond(head, String::new(), latency))
    }
}

fn fail(world: &World, failure: Failure, head: Builder) -> (Fate, Answer) {
    let error = |kind, time| Step::err(Fault::as_io(kind)).after(seconds(time));
    match failure {
        Failure::Refused => (Fate::Unreached, error(ErrorKind::ConnectionRefused, 0.001)),
        Failure::Reset => (Fate::Failed, error(ErrorKind::ConnectionReset, world.failure_time)),
        Failure::Denied(why) => {
            let (status, error) = match why {
                Denial::RevokedKey => (401, r#""code":"invalid_api_key""#),
                Denial::RetiredModel => (404, r#""code":"model_not_found""#),
                Denial::NoCredit => (400, r#""message":"Your credit balance is too low""#),
                Denial::LongPrompt => (400, r#""code":"context_length_exceeded""#),
            };
            // As an `EndpointLayer` with the member's key marks it.
            let head = head.status(status).extension(OwnAccount);
            (
                Fate::Refused,
                respond(head, format!(r#"{{"error":{{{error}}}}}"#), world.refusal_time),
            )
        }
        Failure::Status(status @ ..500) => {
            (Fate::Refused, respond(head.status(status), String::new(), world.refusal_time))
        }
        Failure::Status(status) => {
            (Fate::Failed, respond(head.status(status), String::new(), world.failure_time))
        }
    }
}

fn respond(head: Builder, body: String, time: f64) -> Answer {
    Step::ok(head.body(body).expect("numbers are valid headers")).after(seconds(time))
}

pub(super) fn seconds(time: f64) -> Duration {
    Duration::from_secs_f64(time.min(1e8))
}

impl RateLimit {
    fn limiter(self) -> Limiter {
        let (allowed, period) = (self.allowed, seconds(self.period));
        Limiter::new(
            self.bucket.map_or(Limit::window(allowed, period), |size| {
                Limit::bucket(allowed, period, size)
            }),
        )
    }
}

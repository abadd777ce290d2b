//! Protocols of the user's, alone and around one of ours.

use std::io;

use http::{Request, Response};
use support::*;
use tokio::time::Instant;
use tower::{BoxError, Layer, service_fn};
use tower_keel::{
    CircuitState, CooldownLayer, Rejected, Retrier, RetryLayer, Verdict,
    http::Http,
    presets,
    protocol::{CallLimits, Classify, NextAttempt, Reject, Repeatable, Replay, Target},
};

/// Has only the methods that it must.
#[derive(Clone)]
struct Minimal;

impl<Res, Err> Classify<Res, Err> for Minimal {
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        if outcome.is_ok() { Verdict::success() } else { Verdict::transient() }
    }
}

impl<Res> Replay<(), Res> for Minimal {
    type Saved = ();

    fn save(&self, (): &mut (), _: &mut CallLimits) -> Option<()> {
        Some(())
    }

    fn repeatable(&self, (): &()) -> Repeatable {
        Repeatable::Idempotent
    }

    fn replay(&self, (): &mut (), _: NextAttempt) -> Option<()> {
        Some(())
    }
}

#[derive(Clone)]
struct Wrapped(Http);

impl<Req> Target<Req> for Wrapped {}

impl Classify<Response<()>, BoxError> for Wrapped {
    fn classify(&self, outcome: &Result<Response<()>, BoxError>) -> Verdict {
        self.0.classify(outcome).with_cause("wrapped")
    }
}

impl<Res> Reject<Res, BoxError> for Wrapped {
    type Error = BoxError;

    fn reject(&self, rejected: Rejected) -> Result<Res, BoxError> {
        Err(rejected.into())
    }

    fn expire(&self) -> Result<Res, BoxError> {
        Err("expired".into())
    }

    fn pass_error(&self, error: BoxError) -> BoxError {
        error
    }
}

#[tokio::test(start_paused = true)]
async fn the_hook_sees_each_error_that_is_retried() {
    let seen = Notes::default();
    let notes = seen.clone();
    let policy = quick().max_attempts(2).on_retry_error(move |_, error| {
        notes.add((error.to_string(), error.find::<io::Error>().map(io::Error::kind)));
    });
    let policy = policy.build().unwrap();
    let fail = || async { Err::<(), _>(io::Error::new(io::ErrorKind::TimedOut, "slow")) };
    let service = RetryLayer::new(Minimal).policy(policy.clone()).layer(service_fn(|()| fail()));
    send(&service, ()).await.unwrap_err();
    Retrier::new(Minimal).policy(policy).run(fail).await.unwrap_err();
    assert_eq!(seen.all(), vec![("slow".to_owned(), Some(io::ErrorKind::TimedOut)); 2]);
}

#[tokio::test(start_paused = true)]
async fn one_that_wraps_http_keeps_to_the_rate_limit_headers() {
    let backend = service_fn(async |_: Request<()>| {
        let spent = Response::builder().status(429).header("ratelimit", "\"minute\";r=0;t=5");
        Ok::<_, BoxError>(spent.body(()).unwrap())
    });
    let layer = CooldownLayer::new(Wrapped(Http::client())).learn_rate();
    let (service, start) = (layer.layer(backend), Instant::now());
    for _ in 0..3 {
        send(&service, Request::new(())).await.unwrap();
    }
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn a_preset_with_another_protocol_knows_a_host_before_its_first_call() {
    let breaker = tower_keel::CircuitBreaker::default();
    let preset = presets::client().breaker(breaker.clone()).protocol(Http::client().no_redirects());
    let service =
        preset.layer(service_fn(async |_: Request<()>| Ok::<_, BoxError>(Response::new(()))));
    assert!(preset.handle().circuits().is_empty());
    breaker.circuit("a.test").force_open();
    let error = send(&service, Request::get("http://a.test/").body(()).unwrap()).await.unwrap_err();
    assert!(error.is::<Rejected>() && breaker.state() == CircuitState::ForcedOpen);
}

//! What an HTTP attempt tells the server: its number, and the time that is left.

use std::{convert::Infallible, num::NonZeroU32, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, future::join_all, stream};
use http::{HeaderName, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use support::{stacks::*, *};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, limit::ConcurrencyLimitLayer, service_fn};
use tower_keel::{
    CooldownLayer, DeadlineLayer, HedgeLayer, RetryBudget, RetryLayer,
    http::{Http, ReplayBody},
    protocol::{CallLimits, Classify, NextAttempt, Repeatable, Replay},
};
use tower_keel_sim::Step;

const LEFT: HeaderName = HeaderName::from_static("x-time-left-ms");
const ATTEMPT: HeaderName = HeaderName::from_static("x-attempt");

type Client = Boxed<Request<ReplayBody>, Response<()>>;
type Answer = Step<Response<()>, Infallible>;

#[derive(Clone, Debug)]
struct Arrival {
    at: Duration,
    attempt: u64,
    left: Option<u64>,
    body: Bytes,
}

fn http() -> Http {
    Http::client().repeat_any_method().deadline_header(LEFT).attempt_header(ATTEMPT)
}

fn retry(attempts: u32) -> RetryLayer<Http> {
    RetryLayer::new(http()).policy(quick().max_attempts(attempts).build().unwrap())
}

fn answer(status: u16) -> Answer {
    Step::ok(Response::builder().status(status).body(()).unwrap())
}

fn pause(seconds: u64) -> Answer {
    Step::ok(Response::builder().status(429).header("retry-after", seconds).body(()).unwrap())
}

/// Plays `script`, then its last step for ever. Like hyper, it reads each body in another task.
fn backend(script: Vec<Answer>) -> (Client, Notes<Arrival>) {
    let (start, arrivals) = (Instant::now(), Notes::default());
    let notes = arrivals.clone();
    let service = service_fn(move |request: Request<ReplayBody>| {
        let (at, notes, script) = (start.elapsed(), notes.clone(), script.clone());
        let number = |name| request.headers().get(name)?.to_str().ok()?.parse().ok();
        let (attempt, left) = (number(ATTEMPT).unwrap_or(0), number(LEFT));
        let task = tokio::spawn(async move {
            let body = request.into_body().collect().await.unwrap().to_bytes();
            script[notes.add(Arrival { at, attempt, left, body }).min(script.len()) - 1]
                .clone()
                .await
        });
        async { task.await.unwrap() }
    });
    (boxed(service), arrivals)
}

fn put() -> Request<ReplayBody> {
    Request::put("/").body(ReplayBody::new(String::from("data"))).unwrap()
}

#[tokio::test(start_paused = true)]
async fn attempts_are_numbered_in_the_order_that_they_leave() {
    let hedge = |inner| boxed(HedgeLayer::new(http(), secs(1)).layer(inner));
    let stacks: [(&dyn Fn(Client) -> Client, _, _); 6] = [
        (&|inner| boxed(retry(3).layer(hedge(inner))), ms(1), 3),
        (&|inner| boxed(retry(3).layer(hedge(inner))), secs(2), 6),
        (&|inner| boxed(retry(3).layer(buffered(hedge(inner)))), secs(2), 6),
        (&|inner| boxed(retry(3).layer(async_middleware(hedge(inner)))), secs(2), 6),
        (&|inner| boxed((retry(2), retry(2)).layer(inner)), ms(1), 4),
        (&hedge, secs(2), 2),
    ];
    for (stack, latency, attempts) in stacks {
        let (backend, arrivals) = backend(vec![answer(503).after(latency)]);
        stack(backend).oneshot(put()).await.unwrap();
        let numbers: Vec<_> = arrivals.all().iter().map(|arrival| arrival.attempt).collect();
        assert_eq!(numbers, Vec::from_iter(1..=attempts));
    }
}

#[tokio::test(start_paused = true)]
async fn so_are_those_of_reqwest() {
    let numbers = Notes::default();
    let backend = service_fn(|request: reqwest::Request| {
        numbers.add(request.headers()[ATTEMPT].clone());
        answer(503).after(secs(2)).into_future()
    });
    let request = server::reqwest_request(http::Method::GET, "http://backend.invalid/");
    (retry(2), HedgeLayer::new(http(), secs(1))).layer(backend).oneshot(request).await.unwrap();
    assert_eq!(numbers.all(), ["1", "2", "3", "4"]);
}

#[tokio::test(start_paused = true)]
async fn a_shorter_time_that_the_request_came_with_is_not_raised() {
    for (given, told) in [("1000", 1000), ("99000", 10_000), ("soon", 10_000)] {
        let (backend, arrivals) = backend(vec![answer(200)]);
        let mut request = put();
        request.headers_mut().insert(LEFT, given.parse().unwrap());
        let layers =
            (DeadlineLayer::new(http(), secs(10)), retry(2), HedgeLayer::new(http(), secs(1)));
        layers.layer(backend).oneshot(request).await.unwrap();
        assert_eq!(arrivals.all()[0].left, Some(told));
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_cooldown_the_server_is_told_what_is_left_then() {
    let limit = || ConcurrencyLimitLayer::new(1);
    let hedge = || HedgeLayer::new(http(), secs(60));
    type Stack<'a> = &'a dyn Fn(CooldownLayer<Http>, Client) -> Client;
    let stacks: [Stack<'_>; 7] = [
        &|cooldown, inner| boxed((retry(4), cooldown).layer(inner)),
        &|cooldown, inner| boxed((retry(1), cooldown).layer(inner)),
        &|cooldown, inner| boxed((retry(4), cooldown, limit()).layer(inner)),
        &|cooldown, inner| boxed((retry(4), ConcurrencyLimitLayer::new(5), cooldown).layer(inner)),
        &|cooldown, inner| boxed(retry(4).layer(buffered(boxed(cooldown.layer(inner))))),
        &|cooldown, inner| boxed((retry(4), cooldown, hedge()).layer(inner)),
        &|cooldown, inner| boxed((retry(4), hedge(), cooldown).layer(inner)),
    ];
    for (number, stack) in stacks.into_iter().enumerate() {
        let (backend, arrivals) = backend(vec![pause(5), pause(5), answer(200).after(ms(50))]);
        let cooldown = CooldownLayer::new(Http::client());
        for _ in 0..2 {
            send(&cooldown.layer(backend.clone()), put()).await.unwrap();
        }

        let client = DeadlineLayer::new(http(), secs(6)).layer(stack(cooldown, backend));
        for response in join_all((0..5).map(|_| send(&client, put()))).await {
            assert_eq!(tower_keel::http::summary(&response.unwrap()).attempts(), 1);
        }
        let arrivals = arrivals.all();
        assert_eq!((arrivals.len(), arrivals[2].left), (7, Some(1000)), "stack {number}");
        for Arrival { at, attempt, left, body } in &arrivals[2..] {
            assert_eq!((*attempt, *at + ms(left.unwrap()), &body[..]), (1, secs(6), &b"data"[..]));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_and_its_copy_that_are_both_held_keep_their_numbers() {
    let (backend, arrivals) = backend(vec![pause(2), answer(200).after(secs(1))]);
    let cooldown = CooldownLayer::new(Http::client());
    send(&cooldown.layer(backend.clone()), put()).await.unwrap();
    let layers = (DeadlineLayer::new(http(), secs(5)), HedgeLayer::new(http(), ms(200)), cooldown);
    send(&layers.layer(backend), Request::default()).await.unwrap();
    assert_eq!(Vec::from_iter(arrivals.all()[1..].iter().map(|arrival| arrival.attempt)), [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn no_copy_goes_when_no_time_is_left() {
    let (backend, arrivals) = backend(vec![answer(200).after(secs(9))]);
    let layers = (DeadlineLayer::new(http(), secs(1)), HedgeLayer::new(http(), secs(1)));
    send(&layers.layer(backend), put()).await.unwrap_err();
    tokio::time::sleep(secs(1)).await;
    assert_eq!(arrivals.all().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_last_attempt_that_is_held_is_told_so_too_and_paid_for_once() {
    let (backend, arrivals) =
        backend(vec![answer(503).after(secs(1)), pause(5), pause(5), answer(503)]);
    let (cooldown, budget) =
        (CooldownLayer::new(http()), RetryBudget::token_bucket(5.0).build().unwrap());
    let layers = (DeadlineLayer::new(http(), secs(6)), retry(2).budget(budget.clone()), &cooldown);
    let call = tokio::spawn(layers.layer(backend.clone()).oneshot(put()));
    sleep(ms(500)).await;
    for _ in 0..2 {
        send(&cooldown.layer(backend.clone()), put()).await.unwrap();
    }

    call.await.unwrap().unwrap();
    let last = arrivals.all().pop().unwrap();
    assert_eq!((last.at, last.attempt, last.left, budget.balance()), (ms(5500), 2, Some(500), 4));
}

#[tokio::test(start_paused = true)]
async fn a_copy_goes_once_a_slow_upload_has_been_sent_unless_it_was_too_long_to_keep() {
    for (replay_limit, expected) in [(4, &[0, 103][..]), (3, &[0])] {
        let (backend, arrivals) = backend(vec![answer(200).after(secs(9)), answer(200)]);
        let late = stream::once(sleep(ms(103))).map(|()| "ta");
        let frames = stream::iter(["da"])
            .chain(late)
            .map(|text| Ok::<_, Infallible>(Frame::data(Bytes::from(text))));
        let request = Request::put("/").body(ReplayBody::new(StreamBody::new(frames))).unwrap();
        let hedge = HedgeLayer::new(http().replay_limit(replay_limit), ms(50));
        hedge.layer(backend).oneshot(request).await.unwrap();

        let arrivals: Vec<_> =
            arrivals.all().into_iter().map(|arrival| (arrival.at, arrival.body)).collect();
        assert_eq!(
            arrivals,
            Vec::from_iter(expected.iter().map(|&at| (ms(at), Bytes::from("data"))))
        );
    }
}

/// A protocol of the user's, whose request is out at the time that it holds.
#[derive(Clone)]
struct SentAt;

impl Classify<(), Failure> for SentAt {
    fn classify(&self, outcome: &Result<(), Failure>) -> tower_keel::Verdict {
        as_told().classify(outcome)
    }
}

impl Replay<Instant, ()> for SentAt {
    type Saved = Instant;

    fn save(&self, sent_at: &mut Instant, limits: &mut CallLimits) -> Option<Instant> {
        limits.set_max_attempts(NonZeroU32::MAX);
        Some(*sent_at)
    }

    fn repeatable(&self, _: &Instant) -> Repeatable {
        Repeatable::Idempotent
    }

    fn can_overlap(&self, sent_at: &Instant) -> bool {
        *sent_at <= Instant::now()
    }

    fn replay(&self, sent_at: &mut Instant, _: NextAttempt) -> Option<Instant> {
        Some(*sent_at)
    }
}

#[tokio::test(start_paused = true)]
async fn a_protocol_of_the_users_is_asked_again_until_its_request_is_out() {
    let backend = tower_keel_sim::Scripted::new([OK.after(secs(9)), OK]);
    let hedged = HedgeLayer::new(SentAt, ms(50)).layer(backend.clone());
    hedged.oneshot(Instant::now() + ms(103)).await.unwrap();
    assert_eq!(backend.gaps(), [ms(125)]);
}

//! Our layers in random orders, nested in jobs and joined with other clients.

use std::{convert::Infallible, time::Duration};

use futures_util::future::join_all;
use http::{HeaderName, Request, Response};
use proptest::{
    prelude::*,
    sample::subsequence,
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};
use support::{stacks::*, *};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, CooldownLayer, DeadlineLayer, HedgeLayer, Retrier,
    RetryBudget, RetryBudgetLayer, RetryLayer, http::Http,
};

const LEFT: HeaderName = HeaderName::from_static("x-time-left-ms");
const CALLS: u64 = 40;
const RESERVE: u64 = 3;
const DEADLINE: Duration = secs(20);

type Client = Boxed<Request<()>, Response<()>>;

#[derive(Clone, Debug)]
enum Part {
    Budget,
    Retry,
    Cooldown,
    Hedge,
    Breaker,
    AttemptDeadline,
    Buffer,
    AsyncMiddleware,
    /// Calls another client too, and ignores its result.
    Other(Vec<Part>, When),
}

#[derive(Clone, Copy, Debug)]
enum When {
    Before,
    Joined,
    After,
}

#[derive(Clone, Debug)]
struct Case {
    parts: Vec<Part>,
    in_a_job: bool,
    /// The time left that the request comes with.
    own_limit: Option<u64>,
    /// The backend's statuses and latencies, in a cycle.
    answers: Vec<(u16, u64)>,
}

/// What a run did to the main backend and its callers.
#[derive(Debug, PartialEq)]
struct Trace {
    /// When each attempt came, when its call had begun, and the time left that it told.
    attempts: Vec<(Duration, Duration, Option<u64>)>,
    statuses: Vec<Option<u16>>,
    balance: u64,
}

/// A budget, a retry and some of `optional`, in any order.
fn client_parts(optional: Vec<Part>) -> impl Strategy<Value = Vec<Part>> {
    subsequence(optional.clone(), 0..=optional.len())
        .prop_map(|parts| [parts, vec![Part::Budget, Part::Retry]].concat())
        .prop_shuffle()
}

fn cases() -> impl Strategy<Value = Case> {
    use Part::*;
    let when = prop_oneof![Just(When::Before), Just(When::Joined), Just(When::After)];
    // A budget whose call is rejected before it reaches its retry is taken for the service's own.
    let guards = subsequence(vec![Cooldown, Breaker], 0..=2);
    let other = (client_parts(vec![Hedge]), guards).prop_map(|(a, b)| [a, b].concat());
    let other = (other, when, any::<prop::sample::Index>());
    let answer =
        (prop::sample::select(&[200_u16, 503, 503, 503][..]), prop_oneof![Just(0), 0..3000_u64]);
    (
        client_parts(vec![Cooldown, Hedge, Breaker, AttemptDeadline, Buffer, AsyncMiddleware]),
        prop::collection::vec(other, 0..3),
        any::<bool>(),
        prop::option::of(1..40_000_u64),
        prop::collection::vec(answer, 1..8),
    )
        .prop_map(|(mut parts, others, in_a_job, own_limit, answers)| {
            // A budget or hedge that is cut off from the retry beneath it would be a stack of its own.
            let retry = parts.iter().position(|part| matches!(part, Retry)).unwrap();
            let cuts: Vec<_> = parts
                .extract_if(..retry, |part| matches!(part, Buffer | AsyncMiddleware))
                .collect();
            let beneath_retry = retry - cuts.len() + 1;
            parts.extend(cuts);
            for (other, when, place) in others {
                let at = beneath_retry + place.index(parts.len() - beneath_retry + 1);
                parts.insert(at, Other(other, when));
            }
            Case { parts, in_a_job, own_limit, answers }
        })
}

fn budget() -> RetryBudget {
    RetryBudget::ratio(0.25).reserve(RESERVE as u32).window(secs(3600)).build().unwrap()
}

/// A 503 asks for a pause of a second, unless it is to take no time.
fn answer(status: u16, pauses: bool) -> Result<Response<()>, Infallible> {
    let head = Response::builder().status(status);
    Ok(if pauses { head.header("retry-after", 1) } else { head }.body(()).unwrap())
}

/// No wait is random, and the other clients take no time, so that two runs can be compared.
fn stack(parts: &[Part], budget: &RetryBudget, others_answer: u16, backend: Client) -> Client {
    let http = || Http::client().deadline_header(LEFT);
    parts.iter().rev().fold(backend, |inner, part| match part {
        Part::Budget => boxed(RetryBudgetLayer::new(budget.clone()).layer(inner)),
        Part::Retry => {
            let policy = quick().fixed_delay(Duration::ZERO).build().unwrap();
            boxed(RetryLayer::new(http()).policy(policy).layer(inner))
        }
        Part::Cooldown => boxed(CooldownLayer::new(http()).layer(inner)),
        Part::Hedge => boxed(HedgeLayer::new(http(), ms(700)).layer(inner)),
        Part::Breaker => {
            let breaker = CircuitBreaker::classic(3, secs(9), 1).unwrap();
            boxed(CircuitBreakerLayer::new(http()).breaker(breaker).layer(inner))
        }
        Part::AttemptDeadline => boxed(DeadlineLayer::new(http(), secs(2)).layer(inner)),
        Part::Buffer => buffered(inner),
        Part::AsyncMiddleware => async_middleware(inner),
        Part::Other(parts, when) => {
            let backend = boxed(service_fn(move |_| async move { answer(others_answer, false) }));
            with_other(stack(parts, &self::budget(), others_answer, backend), *when, inner)
        }
    })
}

fn with_other(other: Client, when: When, inner: Client) -> Client {
    boxed(service_fn(move |request| {
        let (other, inner) =
            (other.clone().oneshot(Request::new(())), inner.clone().oneshot(request));
        async move {
            match when {
                When::Before => (other.await, inner.await).1,
                When::Joined => tokio::join!(biased; inner, other).0,
                When::After => (inner.await, other.await).0,
            }
        }
    }))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn run(case: &Case, others_answer: u16) -> Trace {
    let (start, attempts, budget) = (Instant::now(), Notes::default(), budget());
    let (notes, answers) = (attempts.clone(), case.answers.clone());
    let backend = service_fn(move |request: Request<()>| {
        let told = request.headers().get(LEFT).map(|left| left.to_str().unwrap().parse().unwrap());
        let number = notes.add((start.elapsed(), *request.extensions().get().unwrap(), told));
        let (status, latency) = answers[number % answers.len()];
        async move {
            if latency > 0 {
                sleep(ms(latency)).await;
            }
            answer(status, latency % 2 == 1)
        }
    });
    let client = stack(&case.parts, &budget, others_answer, boxed(backend));
    let client = DeadlineLayer::new(Http::client(), DEADLINE).layer(client);
    let call = async |number: u64| {
        sleep(ms(number * 3011)).await;
        let mut request = Request::builder().extension(start.elapsed()).body(()).unwrap();
        request.headers_mut().extend(case.own_limit.map(|limit| (LEFT, limit.into())));
        Some(send(&client, request).await.ok()?.status().as_u16())
    };
    let calls = || join_all((0..CALLS).map(&call));

    let statuses = if case.in_a_job {
        let mut runs = 0;
        let job = || {
            runs += 1;
            let calls = (runs > 1).then(calls);
            async { Ok::<_, ()>(calls.ok_or(())?.await) }
        };
        Retrier::new(tower_keel::AnyError).policy(quick().build().unwrap()).run(job).await.unwrap()
    } else {
        calls().await
    };
    Trace { attempts: attempts.all(), statuses, balance: budget.balance() }
}

#[test]
fn attempts_keep_to_the_budget_deadlines_never_grow_and_other_clients_change_nothing() {
    let config =
        ProptestConfig { cases: 400, failure_persistence: None, ..ProptestConfig::default() };
    let rng = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    let result = TestRunner::new_with_rng(config, rng).run(&cases(), |case| {
        let trace = run(&case, 200);
        prop_assert!(
            trace.attempts.len() as u64 <= CALLS + CALLS / 4 + RESERVE,
            "{} attempts",
            trace.attempts.len()
        );

        // Where a wait is hidden from the retry, the request says what was left before it.
        let hides =
            |part: &Part| matches!(part, Part::Buffer | Part::AsyncMiddleware | Part::Other(..));
        let is_exact = !case.parts.iter().any(hides);
        for &(at, began, told) in &trace.attempts {
            let left = if is_exact { DEADLINE - (at - began) } else { DEADLINE };
            let most = left.min(case.own_limit.map_or(Duration::MAX, ms));
            prop_assert!(told.is_some_and(|told| ms(told) <= most), "told {told:?} of {most:?}");
        }

        prop_assert_eq!(trace, run(&case, 503));
        Ok(())
    });
    result.unwrap();
}

//! Several backends, of which one or all fail.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use http::{Request, Response};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rand_distr::Exp;
use support::*;
use tokio::time::{Instant, sleep, sleep_until};
use tower::{
    BoxError, Layer, ServiceBuilder,
    balance::p2c::Balance,
    discover::ServiceList,
    load::{CompleteOnResponse, PendingRequests},
    service_fn,
    timeout::Timeout,
    util::rng::HasherRng,
};
use tower_keel::{
    BoxClient, CircuitBreaker, CircuitBreakerLayer, DeadlineExceeded, DeadlineLayer, Member,
    RetryBudgetLayer, RetryLayer, RetryPolicy, http::Http, presets,
};
use tower_keel_core::internal::random::seed_this_thread;

use crate::seeds;

type Client = BoxClient<Request<()>, Response<()>>;

const CALLS_PER_SECOND: f64 = 150.0;
const WARM_UP: Duration = secs(10);
const TROUBLE: Duration = secs(60);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Plight {
    None,
    Refuses,
    Answers(u16),
    Hangs,
    /// It answers this share of the attempts, and the rest with 503.
    Sheds(f64),
    /// 429 with `Retry-After`, above this many in a second.
    Limits(usize),
}

struct Fleet {
    replicas: Vec<Client>,
    seed: u64,
    start: Instant,
    attempts: Notes<()>,
}

impl Fleet {
    fn new(seed: u64, plights: &[Plight]) -> Self {
        let (start, attempts) = (Instant::now(), Notes::default());
        let random = Arc::new(Mutex::new(SmallRng::seed_from_u64(!seed)));
        let replica = |&plight: &Plight| {
            let (attempts, random, window) =
                (attempts.clone(), Arc::clone(&random), Arc::new(Mutex::new((0, 0))));
            let answer = move |_| {
                let plight = if start.elapsed() < WARM_UP { Plight::None } else { plight };
                (start.elapsed() >= WARM_UP).then(|| attempts.add(()));
                let (luck, mut window) =
                    (random.lock().unwrap().random::<f64>(), window.lock().unwrap());
                let second = start.elapsed().as_secs();
                *window = (second, if window.0 == second { window.1 + 1 } else { 1 });
                let response = match plight {
                    Plight::Answers(status) => Response::builder().status(status),
                    Plight::Sheds(share) if luck >= share => Response::builder().status(503),
                    Plight::Limits(limit) if window.1 > limit => {
                        Response::builder().status(429).header("retry-after", 1)
                    }
                    _ => Response::builder(),
                };
                async move {
                    match plight {
                        Plight::Refuses => {
                            return Err(io::Error::from(io::ErrorKind::ConnectionRefused));
                        }
                        Plight::Hangs => std::future::pending().await,
                        _ => sleep(ms(10)).await,
                    }
                    Ok(response.body(()).unwrap())
                }
            };
            Client::new(Timeout::new(service_fn(answer), secs(1)))
        };
        Self { replicas: plights.iter().map(replica).collect(), seed, start, attempts }
    }

    fn policy(&self) -> RetryPolicy {
        RetryPolicy::builder().seed(self.seed).build().unwrap()
    }

    fn breaker(&self) -> CircuitBreaker {
        CircuitBreaker::builder().seed(self.seed).build().unwrap()
    }

    /// Three equals, and any more as fallbacks.
    fn members(&self) -> impl Iterator<Item = Member<Client>> {
        (0..)
            .zip(self.replicas.clone())
            .map(|(at, it)| Member::new(at.to_string(), it).priority(at / 3))
    }

    fn failover(&self) -> Client {
        let preset = presets::client().policy(self.policy()).breaker(self.breaker());
        Client::new(preset.failover(self.members()).unwrap())
    }

    fn balanced(&self, guard: impl Fn(Client) -> Client) -> Client {
        let load = |it| PendingRequests::new(guard(it), CompleteOnResponse::default());
        let replicas =
            ServiceList::new(self.replicas.iter().cloned().map(load).collect::<Vec<_>>());
        let hasher = std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::default();
        let stack = ServiceBuilder::new()
            .layer(DeadlineLayer::new(Http::client(), secs(10)))
            .layer(RetryBudgetLayer::default())
            .layer(RetryLayer::new(Http::client()).policy(self.policy()))
            .buffer(4096);
        Client::new(stack.service(Balance::from_rng(replicas, HasherRng::with_hasher(hasher))))
    }

    fn with_breaker(&self, replica: Client) -> Client {
        let layer = CircuitBreakerLayer::new(Http::client()).not_ready_while_open();
        Client::new(layer.breaker(self.breaker()).layer(replica))
    }

    /// The share of the calls in the trouble that succeed, and the attempts for each.
    async fn run(&self, client: Client) -> (f64, f64) {
        let mut random = SmallRng::seed_from_u64(self.seed);
        let (mut due, mut calls) = (Duration::ZERO, Vec::new());
        while due < WARM_UP + TROUBLE {
            sleep_until(self.start + due).await;
            let call = tokio::spawn(client.send(Request::new(())));
            calls.extend((due >= WARM_UP).then_some(call));
            due += Duration::from_secs_f64(random.sample(Exp::new(CALLS_PER_SECOND).unwrap()));
        }
        let results = join_all(calls).await;
        let good = |result: &Result<Response<()>, BoxError>| {
            result.as_ref().is_ok_and(|it| it.status() == 200)
        };
        let (calls, successes) =
            (results.len() as f64, results.iter().flatten().filter(|it| good(it)).count());
        (successes as f64 / calls, self.attempts.count() as f64 / calls)
    }
}

const ONE_FAILS: [(Plight, f64); 3] =
    [(Plight::Refuses, 0.999), (Plight::Answers(503), 0.99), (Plight::Hangs, 0.99)];

#[tokio::test(start_paused = true)]
async fn one_of_three_replicas_fails_and_its_callers_do_not_notice() {
    for (seed, (plight, target)) in seeds().flat_map(|seed| ONE_FAILS.map(|it| (seed, it))) {
        let fleet = Fleet::new(seed, &[plight, Plight::None, Plight::None]);
        let (success, load) = fleet.run(fleet.failover()).await;
        println!("failover, {plight:?}: success {success:.4}, load {load:.3}");
        assert!(success >= target && load < 1.05, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn all_members_fail_or_are_overloaded_and_that_is_not_multiplied() {
    let plights = [
        Plight::Refuses,
        Plight::Answers(503),
        Plight::Hangs,
        Plight::Sheds(0.5),
        Plight::Sheds(0.1),
        Plight::Limits(20),
    ];
    for (seed, plight) in seeds().flat_map(|seed| plights.map(|it| (seed, it))) {
        let fleet = Fleet::new(seed, &[plight; 4]);
        let (success, load) = fleet.run(fleet.failover()).await;
        println!("failover, all {plight:?}: success {success:.4}, load {load:.3}");
        assert!(load <= 1.15, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn behind_balance_a_breaker_on_each_replica_fails_no_more_calls_than_none() {
    for (seed, (plight, _)) in seeds().flat_map(|seed| ONE_FAILS.map(|it| (seed, it))) {
        let plights = [plight, Plight::None, Plight::None];
        let fleet = Fleet::new(seed, &plights);
        let (without, _) = fleet.run(fleet.balanced(|it| it)).await;
        let fleet = Fleet::new(seed, &plights);
        let (with, _) = fleet.run(fleet.balanced(|it| fleet.with_breaker(it))).await;
        println!("Balance, {plight:?}: success {without:.4} with no breakers, {with:.4} with them");
        assert!(with >= without && with >= 0.99, "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn behind_balance_calls_wait_while_all_circuits_are_open() {
    let (fleet, breaker) = (Fleet::new(1, &[Plight::None; 3]), CircuitBreaker::default());
    let layer =
        CircuitBreakerLayer::new(Http::client()).not_ready_while_open().breaker(breaker.clone());
    let client = fleet.balanced(|it| Client::new(layer.layer(it)));
    breaker.force_open();
    assert!(client.send(Request::new(())).await.unwrap_err().is::<DeadlineExceeded>());
    let waiting = tokio::spawn(client.send(Request::new(())));
    sleep(secs(5)).await;
    breaker.reset();
    waiting.await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_batch_over_several_keys_loses_no_call_and_uses_them_all() {
    seed_this_thread(1);
    const CALLS: usize = 3000;
    for (limits, workers) in
        [([20, 20, 20], 32), ([20, 20, 20], 1000), ([5, 15, 40], 32), ([5, 15, 40], 1000)]
    {
        let fleet = Fleet::new(1, &limits.map(Plight::Limits));
        let members =
            (0..).zip(&fleet.replicas).map(|(at, it)| Member::new(at.to_string(), with_body(it)));
        let client = presets::llm().failover(members).unwrap();
        sleep(WARM_UP).await;
        let (start, begun) = (Instant::now(), Notes::default());
        let work = async |_| {
            while begun.add(()) <= CALLS {
                assert_eq!(client.send(Request::new(())).await.unwrap().status(), 200);
            }
        };
        join_all((0..workers).map(work)).await;
        let (slowness, load) = (
            start.elapsed().as_secs_f64() / (CALLS as f64 / 60.0),
            fleet.attempts.count() as f64 / CALLS as f64,
        );
        println!(
            "batch, {limits:?} by {workers}: {slowness:.2} times the shortest time, load {load:.3}"
        );
        assert!(slowness < 1.5);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dead_fallback_costs_a_batch_no_call() {
    seed_this_thread(1);
    for fallback in [Plight::Refuses, Plight::Answers(503)] {
        let fleet = Fleet::new(1, &[Plight::Limits(10), fallback]);
        let members = (0..)
            .zip(&fleet.replicas)
            .map(|(at, it)| Member::new(at.to_string(), with_body(it)).priority(at));
        let client = presets::llm().failover(members).unwrap();
        sleep(WARM_UP).await;
        let results = join_all((0..300).map(|_| client.send(Request::new(())))).await;
        let lost =
            results.iter().filter(|result| !result.as_ref().is_ok_and(|it| it.status() == 200));
        assert_eq!(lost.count(), 0, "{fallback:?}");
    }
}

fn with_body(replica: &Client) -> BoxClient<Request<()>, Response<String>> {
    BoxClient::new(tower::util::MapResponse::new(replica.clone(), |it: Response<()>| {
        it.map(|()| String::new())
    }))
}

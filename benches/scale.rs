//! How time and memory grow with the number of keys, of waiting calls and of members.

use std::{convert::Infallible, future::ready, hint::black_box, pin::Pin, time::Duration};

use allocation_counter::measure;
use futures_util::FutureExt;
use http::{Request, Response};
use tokio::{runtime, task::unconstrained, time::Instant};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_keel::{
    AnyError, CircuitBreaker, ConcurrencyLayer, CooldownLayer, Member, RetryBudget, presets,
};

const RUNS: usize = 5;

/// Does work of this size, and returns what holds the memory and how many calls it made.
type Job = fn(usize) -> (Box<dyn FnOnce()>, usize);

fn main() {
    let runtime = runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _inside = runtime.enter();
    let jobs: [(&str, usize, Job); 5] = [
        ("hosts, under presets::client()", 10_000, hosts),
        ("calls that wait for a rate", 10_000, waiting_for_a_rate),
        ("calls that wait for a permit", 10_000, waiting_for_a_permit),
        ("members", 100, |count| members(count, 0)),
        ("members, of which every second is down", 100, |count| members(count, 2)),
    ];
    println!(
        "| So many | and ten times that | ns for a call | bytes for each |\n|---|---|---|---|"
    );
    for (name, usual, job) in jobs {
        let [(time, bytes), (large_time, large_bytes)] =
            [usual, 10 * usual].map(|it| cost(job, it));
        println!("| {name} | {usual} | {time:.0}, {large_time:.0} | {bytes}, {large_bytes} |");
    }
}

/// The median nanoseconds for each call, with the clean-up, and the bytes for each of `size`.
fn cost(job: Job, size: usize) -> (f64, i64) {
    let mut bytes = 0;
    let mut times = [(); RUNS].map(|()| {
        let (start, mut done) = (Instant::now(), None);
        bytes = measure(|| done = Some(job(size))).bytes_current / size as i64;
        let (clean_up, calls) = done.unwrap();
        clean_up();
        start.elapsed().as_nanos() as f64 / calls as f64
    });
    times.sort_by(f64::total_cmp);
    (times[RUNS / 2], bytes)
}

fn holding(state: impl Sized + 'static) -> Box<dyn FnOnce()> {
    Box::new(move || drop(state))
}

/// Polls a call once, and gives it if it is still pending.
fn begin<S: Service<Req> + Clone, Req>(
    service: &S,
    request: Req,
) -> Option<Pin<Box<impl Future + use<S, Req>>>> {
    let mut call = Box::pin(service.clone().oneshot(request));
    black_box(unconstrained(&mut call).now_or_never()).is_none().then_some(call)
}

fn hosts(count: usize) -> (Box<dyn FnOnce()>, usize) {
    let client = presets::client()
        .breaker(CircuitBreaker::builder().max_keys(count).build().unwrap())
        .budget(RetryBudget::ratio(0.1).max_keys(count).build().unwrap())
        .layer(service_fn(|_| ready(Ok::<_, Infallible>(Response::new(())))));
    for call in 0..5 * count {
        let url = format!("https://host-{}.example.com/", call * 7919 % count);
        assert!(begin(&client, Request::get(url).body(()).unwrap()).is_none());
    }
    (holding(client), 5 * count)
}

fn waiting_for_a_rate(count: usize) -> (Box<dyn FnOnce()>, usize) {
    let layer = CooldownLayer::new(AnyError).rate("1/s".parse().unwrap());
    waiting(count, layer.max_wait(Duration::MAX))
}

fn waiting_for_a_permit(count: usize) -> (Box<dyn FnOnce()>, usize) {
    waiting(count, ConcurrencyLayer::new(AnyError).max(1).unwrap().max_queue(count))
}

type Hanging = tower::util::ServiceFn<fn(()) -> std::future::Pending<Result<(), Infallible>>>;

/// The calls join a queue, and leave it from its middle.
fn waiting(
    count: usize,
    layer: impl Layer<Hanging, Service: Service<()> + Clone + 'static>,
) -> (Box<dyn FnOnce()>, usize) {
    let service = layer.layer(service_fn(|()| std::future::pending()));
    let mut calls: Vec<_> = (0..count).map(|_| begin(&service, ()).unwrap()).collect();
    calls.rotate_left(count / 2);
    (holding(calls), count)
}

/// Every `nth` fails, or with 0 none.
fn members(count: usize, nth: usize) -> (Box<dyn FnOnce()>, usize) {
    let member = |number: usize| {
        let status = if (number + 1).is_multiple_of(nth) { 503 } else { 200 };
        let answer = move |_| ready(Response::builder().status(status).body(()));
        Member::new(number.to_string(), service_fn(answer))
    };
    let client = presets::client().failover((0..count).map(member)).unwrap();
    for _ in 0..50 * count {
        drop(begin(&client, Request::new(())));
    }
    (holding(client), 50 * count)
}

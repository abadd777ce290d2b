//! Timing two contestants in turns, so that both meet the same noise.

use std::{
    env,
    future::poll_fn,
    hint::black_box,
    pin::pin,
    sync::Barrier,
    task::{Context, Poll, Waker},
    thread,
    time::Duration,
};

use tokio::{runtime, time::Instant};
use tower::Service;
use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer};

const WARM_UP: usize = 5;
const ROUNDS: usize = 31;
const CALLS: u32 = 100_000;
/// A turn of slow calls ends early.
const LONGEST_TURN: Duration = Duration::from_millis(100);
/// Requests are built so many at a time, off the clock.
const BATCH: u32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Caller {
    /// Keeps one service.
    Keeps,
    /// Clones it for each call, as axum does.
    Clones,
}

/// Something that makes a round of calls, and gives the nanoseconds for each.
pub type Contestant = Box<dyn Fn() -> f64>;

pub fn contestant<S, Req>(
    service: S,
    request: impl Fn(u32) -> Req + Sync + 'static,
    caller: Caller,
    threads: usize,
) -> Contestant
where
    S: Service<Req> + Clone + Send + 'static,
{
    Box::new(move || {
        let (start_line, request) = (&Barrier::new(threads), &request);
        let round = move |mut service: S, core| {
            // Left to the scheduler, two threads may take turns on one core and never contend.
            core_affinity::set_for_current(core);
            let runtime = runtime::Builder::new_current_thread().enable_time().build().unwrap();
            let _inside = runtime.enter();
            start_line.wait();
            let (mut calls, mut elapsed, mut requests) = (0, Duration::ZERO, Vec::new());
            while calls < CALLS && elapsed < LONGEST_TURN {
                requests.extend((calls..calls + BATCH).map(request));
                calls += BATCH;
                let start = Instant::now();
                for request in black_box(&mut requests).drain(..) {
                    match caller {
                        Caller::Keeps => call(&mut service, request),
                        Caller::Clones => call(&mut service.clone(), request),
                    }
                }
                elapsed += start.elapsed();
            }
            elapsed.as_secs_f64() * 1e9 / f64::from(calls)
        };
        thread::scope(|scope| {
            let cores = core_affinity::get_core_ids().expect("the cores can be listed");
            let clones =
                cores.into_iter().cycle().take(threads).map(|core| (service.clone(), core));
            let running: Vec<_> =
                clones.map(|(service, core)| scope.spawn(move || round(service, core))).collect();
            running.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / threads as f64
        })
    })
}

/// Polls in a loop, so that no executor's cost waters the ratio down.
fn call<S: Service<Req>, Req>(service: &mut S, request: Req) {
    let cx = &mut Context::from_waker(Waker::noop());
    while service.poll_ready(cx).is_pending() {}
    let mut future = pin!(service.call(request));
    while black_box(&future.as_mut().poll(cx)).is_pending() {}
}

/// The default three.
pub fn layers<P: Clone>(protocol: P) -> (RetryBudgetLayer, RetryLayer<P>, CircuitBreakerLayer<P>) {
    (
        RetryBudgetLayer::default(),
        RetryLayer::new(protocol.clone()),
        CircuitBreakerLayer::new(protocol),
    )
}

pub fn heading() {
    println!("| {:72} | ours  | other | ratio |", "Nanoseconds for each call");
    println!("|{}|-------|-------|-------|", "-".repeat(74));
}

/// Measures and prints a row, if its `name` holds every word on the command line.
pub fn row(name: &str, ours: Contestant, theirs: Contestant) {
    if env::args().skip(1).all(|filter| filter.starts_with('-') || name.contains(&filter)) {
        let [ours, theirs, ratio] = compare(&ours, &theirs);
        println!("| {name:72} | {ours:5.0} | {theirs:5.0} | {ratio:5.2} |");
    }
}

/// The medians of both times, and of their ratio.
fn compare(ours: &Contestant, theirs: &Contestant) -> [f64; 3] {
    let rounds: Vec<_> = (0..WARM_UP + ROUNDS)
        .map(|_| (ours(), theirs()))
        .skip(WARM_UP)
        .map(|(ours, theirs)| [ours, theirs, ours / theirs])
        .collect();
    [0, 1, 2].map(|column| {
        let mut values: Vec<_> = rounds.iter().map(|round| round[column]).collect();
        values.sort_by(f64::total_cmp);
        values[ROUNDS / 2]
    })
}

/// Gives `value` after being pending so many times.
pub fn after<T: Copy>(mut pending: u8, value: T) -> impl Future<Output = T> {
    poll_fn(move |cx| {
        let Some(left) = pending.checked_sub(1) else {
            return Poll::Ready(value);
        };
        pending = left;
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}

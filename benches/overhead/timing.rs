//! Timing two contestants in turns, so that both meet the same noise.

use std::{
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

const WARM_UP: usize = 5;
const ROUNDS: usize = 31;
const CALLS: u32 = 100_000;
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
            let (mut elapsed, mut requests) = (Duration::ZERO, Vec::new());
            for first in (0..CALLS).step_by(BATCH as usize) {
                requests.extend((first..first + BATCH).map(request));
                let start = Instant::now();
                for request in black_box(&mut requests).drain(..) {
                    match caller {
                        Caller::Keeps => call(&mut service, request),
                        Caller::Clones => call(&mut service.clone(), request),
                    }
                }
                elapsed += start.elapsed();
            }
            elapsed.as_secs_f64() * 1e9 / f64::from(CALLS)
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

/// The medians of both times, and of their ratio.
pub fn compare(ours: &Contestant, theirs: &Contestant) -> [f64; 3] {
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

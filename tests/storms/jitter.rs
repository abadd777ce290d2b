//! The experiment of "Exponential Backoff And Jitter" on the AWS Architecture Blog: 100 clients
//! each update one versioned row, and back off after a conflict.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use rand::{SeedableRng, rngs::SmallRng};
use rand_distr::{Distribution, Normal};
use tokio::{
    task::{JoinSet, LocalSet},
    time::{Instant, sleep},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{AnyError, Jitter, RetryLayer, RetryPolicy, RetryPolicyBuilder};

/// tokio's timers round up to 1 ms, so a millisecond of the model takes this long.
const MS: Duration = Duration::from_secs(1);
const RUNS: u32 = 100;

struct Row {
    version: Cell<u32>,
    writes: Cell<u32>,
    network: RefCell<SmallRng>,
}

impl Row {
    async fn leg(&self) {
        let millis: f64 = Normal::new(10.0, 2.0).unwrap().sample(&mut *self.network.borrow_mut());
        sleep(MS.mul_f64(millis.abs())).await;
    }

    async fn update(self: Rc<Self>) -> Result<(), ()> {
        self.leg().await;
        let read = self.version.get();
        self.leg().await;
        self.leg().await;
        self.writes.update(|writes| writes + 1);
        let unchanged = self.version.get() == read;
        self.version.update(|version| version + u32::from(unchanged));
        self.leg().await;
        if unchanged { Ok(()) } else { Err(()) }
    }
}

/// Checks the means of the writes and of the model's milliseconds against the published ones.
async fn reproduces(backoff: RetryPolicyBuilder, writes: f64, millis: f64) {
    let layer = RetryLayer::new(AnyError)
        .policy(backoff.max_attempts(u32::MAX).max_delay(MS * 2000).seed(1).build().unwrap());
    let row = Rc::new(Row {
        version: 0.into(),
        writes: 0.into(),
        network: SmallRng::seed_from_u64(1).into(),
    });
    let start = Instant::now();
    let runs = async {
        for _ in 0..RUNS {
            let mut clients = JoinSet::new();
            for _ in 0..100 {
                clients.spawn_local(layer.layer(service_fn(Row::update)).oneshot(Rc::clone(&row)));
            }
            clients.join_all().await;
        }
    };
    LocalSet::new().run_until(runs).await;

    let measured = [f64::from(row.writes.get()), start.elapsed().div_duration_f64(MS)]
        .map(|sum| sum / f64::from(RUNS));
    println!("{measured:.0?} against [{writes}, {millis}]");
    assert!(
        (measured[0] / writes - 1.0).abs() <= 0.03 && (measured[1] / millis - 1.0).abs() <= 0.10
    );
}

fn exponential(jitter: Jitter) -> RetryPolicyBuilder {
    RetryPolicy::builder().base_delay(MS * 10).jitter(jitter)
}

#[tokio::test(start_paused = true)]
async fn no_backoff() {
    reproduces(RetryPolicy::builder().fixed_delay(Duration::ZERO), 2423.0, 2026.0).await;
}

#[tokio::test(start_paused = true)]
async fn no_jitter() {
    reproduces(exponential(Jitter::None), 1856.0, 63_426.0).await;
}

#[tokio::test(start_paused = true)]
async fn equal_jitter() {
    reproduces(exponential(Jitter::Equal), 812.0, 6603.0).await;
}

#[tokio::test(start_paused = true)]
async fn full_jitter() {
    reproduces(exponential(Jitter::Full), 796.0, 4918.0).await;
}

#[tokio::test(start_paused = true)]
async fn decorrelated_jitter() {
    reproduces(exponential(Jitter::Decorrelated).base_delay(MS * 5), 1003.0, 4563.0).await;
}

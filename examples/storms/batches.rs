//! The LLM preset sends 2,000 calls under a limit that it is not told.

use std::time::Duration;

use tower::BoxError;
use tower_keel::presets;
use tower_keel_sim::{Limit, Scenario, Tells};

const CALLS: u32 = 2000;

pub fn print_table(seed: u64) -> Result<(), BoxError> {
    let secs = Duration::from_secs;
    let (bucket, window) =
        (|size| Limit::bucket(500, secs(60), size), Limit::window(500, secs(60)));
    let changing = |limit: Limit| limit.changing(secs(60), 250).changing(secs(150), 1000);
    println!("\n| Limit | nothing | `Retry-After` | headers |\n| --- | --- | --- | --- |");
    for (name, processes, limit) in [
        ("a bucket of 500", 1, bucket(500)),
        ("a bucket of 8", 1, bucket(8)),
        ("a bucket of 1", 1, bucket(1)),
        ("windows", 1, window.clone()),
        ("a bucket of 8, halved and then doubled", 1, changing(bucket(8))),
        ("windows, halved and then doubled", 1, changing(window.clone())),
        ("a bucket of 8, and a 429 takes 1 s", 1, bucket(8).refusing_after(secs(1))),
        ("windows, and a 429 takes 1 s", 1, window.refusing_after(secs(1))),
        ("a bucket of 500, 5 processes with no store", 5, bucket(500)),
    ] {
        let tells = [Tells::Nothing, Tells::RetryAfter, Tells::Headers];
        let cells =
            tells.iter().map(|&tells| worst(&limit.clone().telling(tells), processes, seed));
        println!("| {name} | {} |", cells.collect::<Result<Vec<_>, _>>()?.join(" | "));
    }
    Ok(())
}

/// The worst of each figure, over three sizes of the pool of workers.
fn worst(limit: &Limit, processes: usize, seed: u64) -> Result<String, BoxError> {
    let (mut lost, mut time, mut throttled) = (0.0_f64, 0.0_f64, 0);
    for workers in [32, 200, CALLS] {
        let batch = Scenario::batch(limit.clone(), workers, CALLS).processes(processes);
        let report = batch.run(seed, presets::llm)?;
        let shortest = report.shortest().ok_or("a batch has a shortest time")?;
        lost = lost.max((1.0 - report.success_rate()) * f64::from(CALLS));
        time = time.max(report.elapsed().div_duration_f64(shortest));
        throttled = throttled.max(report.throttled());
    }
    Ok(format!("{lost:.0} lost, ×{time:.2}, {:.1}%", throttled as f64 * 100.0 / f64::from(CALLS)))
}

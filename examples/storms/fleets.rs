//! Many processes, each on its own and sharing through a store.

use std::time::Duration;

use tower::BoxError;
use tower_keel::{Fleet, Rate, presets};
use tower_keel_sim::{Limit, MemoryStore, Report, Scenario};

const MINUTE: Duration = Duration::from_secs(60);

pub fn print_table(seed: u64) -> Result<(), BoxError> {
    println!(
        "\n| Fleet | not shared | shared | the store dies midway |\n| --- | --- | --- | --- |"
    );
    for processes in [10, 100, 1000] {
        let scenario = Scenario::errors(0.5).rate(100.0).processes(processes);
        row(&format!("50% fail, 100 calls/s, {processes} processes"), 40, |store| {
            let preset = || shared(presets::client(), store, |it, fleet| it.shared(fleet, "api"));
            Ok(crate::success_and_load(&scenario.run(seed, preset)?))
        })?;
    }
    let given = Some(Rate::new(100, Duration::from_secs(5))?);
    let batch = |limit, processes| Scenario::batch(limit, 200, 2000).processes(processes);
    for (name, scenario, rate, midway) in [
        ("100 in 5 s, given, 20 processes", Scenario::rate_limit().processes(20), given, 25),
        (
            "a bucket of 500, learned, 5 processes",
            batch(Limit::bucket(500, MINUTE, 500), 5),
            None,
            90,
        ),
        (
            "a bucket of 8, learned, 20 processes",
            batch(Limit::bucket(500, MINUTE, 8), 20),
            None,
            120,
        ),
        ("windows, learned, 20 processes", batch(Limit::window(500, MINUTE), 20), None, 90),
        (
            "6,000 a minute, learned, 2 processes",
            Scenario::batch(Limit::bucket(6000, MINUTE, 100), 200, 4000).processes(2),
            None,
            20,
        ),
    ] {
        row(name, midway, |store| {
            let preset = || rate.into_iter().fold(presets::llm(), |preset, rate| preset.rate(rate));
            let preset = || shared(preset(), store, |it, fleet| it.shared(fleet, "api"));
            time_and_throttled(&scenario.run(seed, preset)?)
        })?;
    }
    Ok(())
}

fn row(
    name: &str,
    midway_seconds: u64,
    cell: impl Fn(Option<&MemoryStore>) -> Result<String, BoxError>,
) -> Result<(), BoxError> {
    let dying = MemoryStore::new().down(Duration::from_secs(midway_seconds)..Duration::MAX);
    let cells = [cell(None)?, cell(Some(&MemoryStore::new()))?, cell(Some(&dying))?];
    println!("| {name} | {} |", cells.join(" | "));
    Ok(())
}

/// The `preset` of one more process.
fn shared<P>(preset: P, store: Option<&MemoryStore>, share: fn(P, &Fleet) -> P) -> P {
    match store {
        Some(store) => share(preset, &store.fleet(1).expect("one process is enough")),
        None => preset,
    }
}

fn time_and_throttled(report: &Report) -> Result<String, BoxError> {
    let time = report.elapsed().div_duration_f64(report.shortest().ok_or("not a batch")?);
    let lost = (1.0 - report.success_rate()) * report.calls() as f64;
    let throttled = report.throttled() as f64 * 100.0 / report.calls() as f64;
    Ok(format!("{lost:.0} lost, ×{time:.2}, {throttled:.1}%"))
}

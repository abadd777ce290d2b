//! The layers in simulated failures, against the targets that the defaults must meet.

mod batches;
mod defaults;
mod earning;
mod fleets;
mod jitter;
mod keys;
mod members;
mod outages;
mod overload;
mod priorities;
mod replicas;
mod simulator;
mod slow_calls;
mod tiers;
mod with_more_layers;
mod worlds;

use tower_keel_sim::{Report, Scenario};

/// Two seeds, or as many as `STORM_SEEDS` says.
fn seeds() -> std::ops::RangeInclusive<u64> {
    1..=std::env::var("STORM_SEEDS").map_or(2, |count| count.parse().unwrap())
}

fn defaults(scenario: &Scenario, seed: u64) -> Report {
    scenario.run(seed, tower_keel::presets::client).unwrap()
}

fn bare(scenario: &Scenario, seed: u64) -> Report {
    scenario.run(seed, tower::layer::util::Identity::new).unwrap()
}

/// The defaults meet `target` on every seed.
fn holds(scenario: Scenario, target: impl Fn(&Report) -> bool) {
    for seed in seeds() {
        let report = defaults(&scenario, seed);
        assert!(report.calls() > 0 && target(&report), "{scenario:?}, seed {seed}: {report}");
    }
}

//! Many processes share a budget or a rate through a store.

use std::time::Duration;

use support::*;
use tower_keel::{CooldownLayer, Rate, http::Http, presets};
use tower_keel_sim::{Limit, MemoryStore, Report, Scenario, Tells};

use crate::{batches::slowness, seeds};

const MINUTE: Duration = secs(60);

/// Half of the attempts fail from 10 s to 70 s.
fn brownout(processes: u32, store: &MemoryStore, assumed: u32, seed: u64) -> Report {
    let scenario = Scenario::errors(0.5).rate(100.0).processes(processes as usize);
    scenario.run(seed, || presets::client().shared(&store.fleet(assumed).unwrap(), "api")).unwrap()
}

#[test]
fn a_fleet_of_any_size_adds_the_load_of_one_budget() {
    for (processes, seed) in [10, 100, 1000].into_iter().flat_map(|n| seeds().map(move |s| (n, s)))
    {
        for dies in [Duration::MAX, secs(40)] {
            let report =
                brownout(processes, &MemoryStore::new().down(dies..Duration::MAX), 1, seed);
            assert!((1.08..=1.15).contains(&report.load()), "{processes}, {dies:?}: {report}");
        }
    }
}

#[test]
fn so_it_does_whatever_ails_the_store() {
    let flapping = |store: MemoryStore, at| store.down(secs(at)..secs(at + 3));
    for (trouble, store, assumed) in [
        ("restarts", MemoryStore::new().down(secs(30)..secs(35)), 1),
        ("flaps", (10..70).step_by(7).fold(MemoryStore::new(), flapping), 1),
        ("freezes", MemoryStore::new().frozen(secs(20)..secs(50)), 1),
        ("fills up", MemoryStore::new().full(secs(20)..secs(50)), 1),
        ("is far away", MemoryStore::new().round_trip(ms(300)), 1),
        ("comes late", MemoryStore::new().down(secs(0)..secs(40)), 100),
        ("never answers in time", MemoryStore::new().round_trip(secs(30)), 100),
    ] {
        let report = brownout(100, &store, assumed, 1);
        assert!((1.07..=1.15).contains(&report.load()), "the store {trouble}: {report}");
    }
}

#[test]
fn the_slowest_store_that_is_heard_adds_little_more() {
    let report = brownout(100, &MemoryStore::new().round_trip(ms(1800)), 1, 1);
    assert!(report.load() <= 1.2, "{report}");
}

#[test]
fn a_fleet_still_hides_a_blip_and_rare_failures() {
    for scenario in [Scenario::errors(0.03).rate(100.0), Scenario::outage(ms(300))] {
        let store = MemoryStore::new();
        let process = || presets::client().shared(&store.fleet(1).unwrap(), "api");
        let report = scenario.processes(20).run(1, process).unwrap();
        assert!(report.success_rate() >= 0.99, "{report}");
    }
}

#[test]
fn twenty_processes_keep_to_a_given_rate() {
    let rate = Rate::new(100, secs(5)).unwrap();
    for seed in seeds() {
        let dying = MemoryStore::new().down(secs(20)..Duration::MAX);
        for store in [MemoryStore::new(), dying] {
            let process = || presets::llm().rate(rate).shared(&store.fleet(1).unwrap(), "api");
            let report = Scenario::rate_limit().processes(20).run(seed, process).unwrap();
            let found = (report.load() - 1.0, slowness(&report));
            assert!(
                report.success_rate() == 1.0 && found.0 <= 0.02 && found.1 <= 1.2,
                "{report}, {found:?}"
            );
        }
    }
}

#[test]
fn processes_that_begin_together_do_not_go_on_sending_together() {
    let (limit, rate) = (Limit::bucket(60, MINUTE, 3), Rate::per_minute(60).unwrap());
    for seed in seeds() {
        let store = MemoryStore::new();
        let process = || {
            let cooldown = CooldownLayer::new(Http::client()).rate(rate);
            cooldown.shared(&store.fleet(8).unwrap(), "api")
        };
        let report =
            Scenario::batch(limit.clone(), 16, 300).processes(8).run(seed, process).unwrap();
        // Only the first calls, which all go at once, overrun the bucket.
        assert!(report.success_rate() >= 0.98 && slowness(&report) <= 1.1, "{report}");
    }
}

#[test]
fn a_given_rate_that_is_too_high_is_corrected() {
    let (limit, rate) = (Limit::bucket(500, MINUTE, 8), Rate::per_minute(1500).unwrap());
    let (store, batch) = (MemoryStore::new(), Scenario::batch(limit, 200, 2000).processes(20));
    let process = || presets::llm().rate(rate).shared(&store.fleet(1).unwrap(), "api");
    let report = batch.run(1, process).unwrap();
    assert!(report.success_rate() == 1.0 && report.load() <= 1.15, "{report}");
    assert!(slowness(&report) <= 1.25, "{report}");
}

/// None is lost, the time is within `slower` times the shortest, and at most this share is `throttled`.
fn is_learned(limit: &Limit, store: impl Fn() -> MemoryStore, slower: f64, throttled: f64) {
    for tells in [Tells::Nothing, Tells::RetryAfter, Tells::Headers] {
        for processes in [2, 5, 20] {
            let (store, limit) = (store(), limit.clone().telling(tells));
            let batch = Scenario::batch(limit, 200, 2000).processes(processes);
            let process = || presets::llm().shared(&store.fleet(1).unwrap(), "api");
            let report = batch.run(1, process).unwrap();
            let found = (slowness(&report), report.throttled() as f64 / report.calls() as f64);

            assert!(
                report.success_rate() == 1.0 && found.0 <= slower && found.1 <= throttled,
                "{batch:?}: {report}, {found:?}"
            );
        }
    }
}

#[test]
fn a_fleet_learns_one_rate() {
    is_learned(&Limit::bucket(500, MINUTE, 500), MemoryStore::new, 1.25, 0.15);
    is_learned(&Limit::bucket(500, MINUTE, 8), MemoryStore::new, 1.25, 0.05);
}

#[test]
fn a_window_is_not_taken_for_a_low_rate() {
    is_learned(&Limit::window(500, MINUTE), MemoryStore::new, 1.25, 0.35);
}

#[test]
fn a_learned_rate_outlasts_the_store() {
    let dying = || MemoryStore::new().down(MINUTE..Duration::MAX);
    is_learned(&Limit::bucket(500, MINUTE, 8), dying, 1.5, 0.15);
}

#[test]
fn a_fleet_turns_nobody_away_by_one_processs_guess_of_the_rate() {
    let limit = Limit::bucket(60, MINUTE, 10).telling(Tells::RetryAfter);
    for seed in 1..=3 {
        let (store, batch) = (MemoryStore::new(), Scenario::batch(limit.clone(), 200, 300));
        let process = || presets::llm().shared(&store.fleet(1).unwrap(), "api");
        let report = batch.processes(5).run(seed, process).unwrap();
        assert!(report.success_rate() == 1.0 && slowness(&report) <= 1.25, "{report}");
    }
}

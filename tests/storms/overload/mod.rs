//! `presets::server()`, with no settings, on overloaded and healthy servers. Each figure is a mean over ten seeds.

mod machine;
mod sites;
mod traffic;

use support::*;
use tokio::time::sleep;
use tower::layer::util::Identity;
use tower_keel::presets;

use self::{
    sites::{BUILDS, Build, Overloaded},
    traffic::{Stream, Tally},
};

const SEEDS: u64 = 10;

fn mean(figure: impl Fn(u64) -> f64) -> f64 {
    (1..=SEEDS).map(figure).sum::<f64>() / SEEDS as f64
}

/// The first of the four builds, or all if `STORM_SEEDS` is set.
fn builds() -> Vec<Build> {
    BUILDS[..std::env::var_os("STORM_SEEDS").map_or(1, |_| BUILDS.len())].to_vec()
}

/// On each build, the `figure` of the tallies and the capacity is `target` or more.
fn reaches(
    name: &str,
    target: f64,
    site: impl Fn(Build) -> Overloaded,
    figure: fn(&[Tally], f64) -> f64,
) {
    for build in builds() {
        let (site, capacity) = site(build);
        let ours = mean(|seed| figure(&site.run(seed, presets::server), capacity));
        println!("{name}, {build:?}: {:.1}%", 100.0 * ours);
        assert!(ours >= target, "{name}, {build:?}: {ours}");
    }
}

fn sum(tallies: &[Tally], part: fn(&Tally) -> f64) -> f64 {
    tallies.iter().map(part).sum()
}

fn goodput(tallies: &[Tally], capacity: f64) -> f64 {
    sum(tallies, |it| it.successes) / capacity
}

/// Of mixed calls. Counted by calls, a server that loses every slow one would do best.
fn work_done(tallies: &[Tally], capacity: f64) -> f64 {
    (0.002 * tallies[0].successes + 0.5 * tallies[1].successes) / (0.0518 * capacity)
}

fn success_of_the_first(tallies: &[Tally], _: f64) -> f64 {
    tallies[0].successes / tallies[0].calls
}

#[test]
fn a_bare_server_collapses() {
    for build in builds() {
        let (site, capacity) = build.overloaded(2.0);
        assert!(goodput(&site.run(1, Identity::new), capacity) < 0.1, "{build:?}");
    }
}

#[test]
fn callers_who_would_leave_are_shed_and_those_who_stay_are_not() {
    let (mut site, _) = BUILDS[0].overloaded(2.0);
    let tally = site.run(1, presets::server)[0];
    assert!(tally.shed > 0.75 * (tally.calls - tally.successes), "{tally:?}");

    site.streams
        .insert(0, Stream { patience: 1000.0, ..BUILDS[0].stream(0.3, site.measured.clone()) });
    assert_eq!(success_of_the_first(&site.run(1, presets::server), 0.0), 1.0);
}

#[test]
fn the_limit_is_lifted_after_an_overload() {
    let (mut site, _) = BUILDS[0].overloaded(2.0);
    site.streams = vec![BUILDS[0].stream(2.0, 0.0..10.0), BUILDS[0].stream(0.3, 10.0..20.0)];
    let (layer, limits) = (presets::server(), Notes::default());
    site.run(1, || {
        let (handle, limits) = (layer.handle(), limits.clone());
        tokio::task::spawn_local(async move {
            loop {
                sleep(secs(9)).await;
                limits.add(handle.limits()[0].limit());
            }
        });
        layer
    });
    assert!(matches!(limits.all()[..], [Some(_), None]), "{limits:?}");
}

#[test]
fn at_twice_the_capacity() {
    reaches("2 times", 0.9, |it| it.overloaded(2.0), goodput);
}

#[test]
fn at_ten_times_the_capacity() {
    reaches("10 times", 0.9, |it| it.overloaded(10.0), goodput);
}

#[test]
fn where_the_capacity_halves_and_doubles() {
    reaches("halving and doubling", 0.9, Build::halving_and_doubling, goodput);
}

#[test]
fn overloaded_from_the_start() {
    reaches("5 times from the start", 0.85, |it| it.overloaded_from_the_start(5.0), goodput);
}

#[test]
fn with_calls_of_5_to_30_seconds() {
    reaches("long calls, 2 times", 0.85, |it| it.long_calls(2.0), goodput);
    reaches("long calls, 5 times", 0.85, |it| it.long_calls(5.0), goodput);
}

#[test]
fn with_calls_of_2_and_500_milliseconds() {
    reaches("mixed", 0.8, |it| it.mixed(3.0, "/slow"), goodput);
    reaches("mixed, by work", 0.6, |it| it.mixed(3.0, "/slow"), work_done);
    reaches("mixed on one route, by work", 0.6, |it| it.mixed(3.0, "/work"), work_done);
}

#[test]
fn on_shared_cores_where_calls_stop_ending_or_only_the_quick_ones_do() {
    let (site, capacity) = BUILDS[3].overloaded(6.0);
    assert!(goodput(&site.run(1, presets::server), capacity) > 0.95);
    let (site, capacity) = BUILDS[3].mixed(3.0, "/slow");
    assert!(work_done(&site.run(1, presets::server), capacity) > 0.8);
}

#[test]
fn calls_of_high_priority_succeed() {
    reaches("high priority", 0.99, Build::a_fifth_high, success_of_the_first);
    reaches("high priority beside a batch", 0.9, Build::beside_a_batch, success_of_the_first);
}

#[test]
fn long_polls_do_not_starve_the_short_calls() {
    for path in ["/poll", "/work"] {
        let name = format!("long polls on {path}");
        reaches(
            &name,
            0.9,
            |it| it.with_long_polls(path),
            |it, capacity| goodput(&it[..1], capacity),
        );
    }
}

#[test]
fn an_overloaded_dependency_leaves_the_other_routes_alone() {
    reaches("a rare bystander", 0.95, |it| it.with_a_bystander(0.1), success_of_the_first);
    reaches("a busy bystander", 0.95, |it| it.with_a_bystander(1.0), success_of_the_first);
}

#[test]
fn a_healthy_server_sheds_nothing_and_is_hardly_delayed() {
    let latency =
        |tallies: &[Tally]| sum(tallies, |it| it.latency) / sum(tallies, |it| it.successes);
    for build in builds() {
        for (name, site) in build.healthy() {
            let added = mean(|seed| {
                let ours = site.run(seed, presets::server);
                assert_eq!(sum(&ours, |it| it.shed), 0.0, "{name}, {build:?}");
                latency(&ours) - latency(&site.run(seed, Identity::new))
            });
            println!("{name}, {build:?}: {:.1} ms added", 1000.0 * added);
            assert!(added <= 0.025, "{name}, {build:?}: {added}");
        }
    }
}

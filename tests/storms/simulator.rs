//! The simulator itself.

use support::*;
use tokio::time::{Instant, timeout};
use tower::{Layer, layer::util::Identity};
use tower_keel::{AnyError, RetryLayer};
use tower_keel_sim::{FaultLayer, Scenario, Scripted};

use crate::{bare, defaults};

#[tokio::test]
async fn the_same_seed_gives_the_same_report_also_inside_a_runtime() {
    let scenario = Scenario::outage(secs(5)).rate(50.0);
    assert_eq!(defaults(&scenario, 1), defaults(&scenario, 1));
    assert_ne!(defaults(&scenario, 1), defaults(&scenario, 2));
}

#[test]
fn with_no_middleware_the_report_is_the_scenarios_own_figures() {
    let report = bare(&Scenario::errors(0.3).rate(200.0), 1);
    assert!(
        (11_500..12_500).contains(&report.calls()) && (0.68..0.72).contains(&report.success_rate())
    );
    assert_eq!(
        (report.load(), report.latency(0.0), report.latency(1.0), report.recovery()),
        (1.0, ms(10), ms(10), None)
    );

    let outage = bare(&Scenario::outage(secs(5)).rate(50.0), 1);
    assert_eq!((outage.success_rate(), outage.recovery()), (0.0, Some(secs(0))));
    assert!(
        outage.timeline()[12].goodput == 0
            && outage.timeline()[12].failures == outage.timeline()[12].attempts
    );

    let tail = bare(&Scenario::slow_tail().rate(100.0), 1);
    assert_eq!((tail.latency(0.98), tail.latency(0.999)), (ms(5), ms(1800)));
    assert_eq!(bare(&Scenario::rate_limit(), 1).success_rate(), 0.1);
    assert_eq!(bare(&Scenario::rare_calls(), 1).success_rate(), 0.0);
    assert_eq!(bare(&Scenario::slow_batch(), 1).success_rate(), 0.95);
    assert!((0.69..0.71).contains(&bare(&Scenario::load_shedding(), 1).success_rate()));
    assert_eq!(bare(&Scenario::slow_answers().leavers(0.2), 1).rejected(), 0);
}

#[test]
fn the_overload_lasts_long_by_itself_and_for_ever_under_plain_retries() {
    assert!((secs(100)..secs(170)).contains(&bare(&Scenario::overload(), 1).recovery().unwrap()));
    let retried = Scenario::overload().run(1, || RetryLayer::new(AnyError)).unwrap();
    assert_eq!((retried.recovery(), retried.load()), (None, 4.0));
}

#[test]
fn each_process_has_a_reserve_of_its_own() {
    let load =
        |processes| defaults(&Scenario::errors(0.5).rate(100.0).processes(processes), 1).load();
    let loads = [1, 100].map(load);
    assert!(loads[0] < 1.15 && loads[1] > 1.5, "{loads:?}");
}

#[test]
fn wrong_figures_are_refused() {
    for (setting, scenario) in [
        ("errors", Scenario::errors(30.0)),
        ("rate", Scenario::hang().rate(f64::NAN)),
        ("rate", Scenario::hang().rate(1e9)),
        ("lasting", Scenario::outage(std::time::Duration::MAX)),
        ("cache_hits", Scenario::hang().cache_hits(-1.0)),
        ("processes", Scenario::hang().processes(0)),
        ("doomed_calls", Scenario::doomed_calls(f64::NAN)),
        ("fast_errors", Scenario::hang().fast_errors(2.0)),
        ("leavers", Scenario::hang().leavers(-0.1)),
        ("latency", Scenario::hang().latency(secs(2)..=secs(1))),
        ("latency", Scenario::hang().latency(secs(2)..=std::time::Duration::MAX)),
        ("batch_after_idle", Scenario::batch_after_idle(std::time::Duration::MAX)),
    ] {
        assert_eq!(scenario.run(1, Identity::new).unwrap_err().setting(), setting);
    }
    assert!(FaultLayer::new(1).errors(0.6).unwrap().hangs(0.6).is_err());
    assert!(FaultLayer::new(1).latency(2.0, ms(1)).is_err());
}

#[tokio::test(start_paused = true)]
async fn faults_come_in_their_shares_and_repeat_with_the_seed() {
    async fn fates(seed: u64) -> String {
        let faults = FaultLayer::new(seed)
            .errors(0.2)
            .unwrap()
            .hangs(0.1)
            .unwrap()
            .latency(0.5, secs(1))
            .unwrap();
        let (backend, mut fates) = (Scripted::new([OK.after(ms(500))]), String::new());
        for _ in 0..2000 {
            let start = Instant::now();
            fates.push(match timeout(secs(2), send(&faults.layer(backend.clone()), ())).await {
                Ok(Ok(())) if start.elapsed() == ms(1500) => 's',
                Ok(Ok(())) => 'o',
                Ok(Err(_)) => 'e',
                Err(_) => 'h',
            });
        }
        assert_eq!(backend.attempts(), fates.matches(['o', 's']).count());
        fates
    }
    let first = fates(1).await;
    for (fate, expected) in [('o', 700), ('s', 700), ('e', 400), ('h', 200)] {
        assert!(first.matches(fate).count().abs_diff(expected) < 60, "{fate}");
    }
    assert!(first == fates(1).await && first != fates(2).await);
}

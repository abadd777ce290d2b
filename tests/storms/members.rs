//! A failover's promise: a call succeeds if any member can serve it, and is not much slower for the others' trouble.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use http::{Request, Response};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use rand_distr::Exp;
use support::*;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{BoxError, Layer, service_fn};
use tower_keel::{BoxClient, DeadlineLayer, Member, http::Http, presets};
use tower_keel_core::internal::random::seed_this_thread;

use crate::seeds;

/// The status of an attempt and the seconds that it takes, by the second at which it comes and a draw from `0..1`.
type Answers = Arc<dyn Fn(f64, f64) -> (u16, f64) + Send + Sync>;

const EVER: f64 = 1e7;

fn well(latency: f64) -> Answers {
    Arc::new(move |_, _| (200, latency))
}

/// It gives this `share` of the attempts the `answer` during the trouble.
fn unwell(latency: f64, during: Range<f64>, share: f64, answer: (u16, f64)) -> Answers {
    Arc::new(
        move |at, luck| if during.contains(&at) && luck < share { answer } else { (200, latency) },
    )
}

#[derive(Clone, Copy, Debug, Default)]
enum Caller {
    #[default]
    Patient,
    Deadline(Duration),
    /// The layers do not know of it.
    Timeout(Duration),
}

#[derive(Clone, Default)]
struct Trial {
    members: Vec<Answers>,
    are_equals: bool,
    is_llm: bool,
    caller: Caller,
    /// So many more calls come with each.
    burst: usize,
    per_second: f64,
    seconds: f64,
}

struct Report {
    /// When each began, how long it took, and whether it succeeded.
    calls: Vec<(f64, f64, bool)>,
    /// When each was sent, and to whom.
    attempts: Vec<(f64, usize)>,
}

impl Trial {
    fn of(members: impl Into<Vec<Answers>>, per_second: f64, seconds: f64) -> Self {
        Self { members: members.into(), per_second, seconds, ..Self::default() }
    }

    fn equals(self) -> Self {
        Self { are_equals: true, ..self }
    }

    async fn run(self, seed: u64) -> Report {
        seed_this_thread(seed);
        let (start, attempts) = (Instant::now(), Notes::default());
        let random = Arc::new(Mutex::new(SmallRng::seed_from_u64(seed)));
        let members = self.members.into_iter().enumerate().map(|(number, answers)| {
            let (attempts, random) = (attempts.clone(), Arc::clone(&random));
            let service = service_fn(move |_: Request<String>| {
                let at = start.elapsed().as_secs_f64();
                let (status, time) = answers(at, random.lock().unwrap().random());
                attempts.add((at, number));
                async move {
                    sleep(Duration::from_secs_f64(time)).await;
                    Response::builder().status(status).body(String::new())
                }
            });
            Member::new(number.to_string(), service).priority(if self.are_equals {
                0
            } else {
                number as u32
            })
        });
        let client: BoxClient<_, _> = match self.is_llm {
            true => statuses(presets::llm().failover(members).unwrap()),
            false => statuses(presets::client().failover(members).unwrap()),
        };
        let (client, patience) = match self.caller {
            Caller::Patient => (client, Duration::MAX),
            Caller::Deadline(limit) => (
                BoxClient::new(DeadlineLayer::new(Http::client(), limit).layer(client)),
                Duration::MAX,
            ),
            Caller::Timeout(limit) => (client, limit),
        };
        let (mut due, mut calls) = (0.0, Vec::new());
        while due < self.seconds {
            sleep_until(start + Duration::from_secs_f64(due)).await;
            let request =
                if self.is_llm { Request::post("/v1/chat/completions") } else { Request::get("/") };
            let (answer, began) =
                (client.send(request.body(String::new()).unwrap()), Instant::now());
            calls.push(tokio::spawn(async move {
                let is_good =
                    matches!(timeout(patience, answer).await, Ok(Ok(it)) if it.status() == 200);
                (due, began.elapsed().as_secs_f64(), is_good)
            }));
            if calls.len() % (self.burst + 1) == 0 {
                due += random.lock().unwrap().sample(Exp::new(self.per_second).unwrap());
            }
        }
        Report {
            calls: join_all(calls).await.into_iter().flatten().collect(),
            attempts: attempts.all(),
        }
    }
}

fn statuses<B: Send + 'static>(
    client: tower_keel::FailoverClient<Request<String>, Response<B>, Response<String>>,
) -> BoxClient<Request<String>, Response<()>> {
    BoxClient::new(tower::ServiceExt::map_result(client, |it| Ok::<_, BoxError>(it?.map(drop))))
}

impl Report {
    fn calls_in(&self, span: Range<f64>) -> impl Iterator<Item = &(f64, f64, bool)> + Clone {
        self.calls.iter().filter(move |call| span.contains(&call.0))
    }

    fn lost(&self) -> usize {
        self.calls.iter().filter(|call| !call.2).count()
    }

    fn load(&self, span: Range<f64>) -> f64 {
        let attempts = self.attempts.iter().filter(|it| span.contains(&it.0)).count();
        attempts as f64 / self.calls_in(span).count() as f64
    }

    fn mean_time(&self, span: Range<f64>) -> f64 {
        let calls = self.calls_in(span);
        calls.clone().map(|call| call.1).sum::<f64>() / calls.count() as f64
    }

    fn asked(&self, member: usize, span: Range<f64>) -> usize {
        self.attempts.iter().filter(|it| it.1 == member && span.contains(&it.0)).count()
    }

    fn share(&self, member: usize, span: Range<f64>) -> f64 {
        self.asked(member, span.clone()) as f64 / self.calls_in(span).count() as f64
    }
}

#[tokio::test(start_paused = true)]
async fn with_a_healthy_fallback_no_call_is_lost_at_any_share_of_failures_or_latency() {
    for (seed, is_llm) in seeds().zip([false, true].into_iter().cycle()) {
        for (share, latency) in
            [0.2, 0.5, 0.9, 1.0].into_iter().flat_map(|it| [(it, 0.01), (it, 12.0), (it, 90.0)])
        {
            for failure in [(503, 0.005), (500, latency), (429, 0.005)] {
                let members = [unwell(latency, 0.0..EVER, share, failure), well(latency)];
                let report = Trial { is_llm, ..Trial::of(members, 20.0, 100.0) }.run(seed).await;
                assert_eq!(report.lost(), 0, "{seed}: {share} {failure:?} of {latency} s");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallback_whose_first_answer_takes_minutes_costs_no_call() {
    for (seed, failure) in seeds().flat_map(|seed| [(seed, (503, 0.005)), (seed, (429, 0.005))]) {
        for (share, latency) in [(0.5, 150.0), (0.5, 500.0), (1.0, 300.0)] {
            let members = [unwell(latency, 0.0..EVER, share, failure), well(latency)];
            let report = Trial::of(members, 5.0, 600.0).run(seed).await;
            assert_eq!(report.lost(), 0, "{seed}: {share} {failure:?} of {latency} s");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_fallbacks_past_trouble_and_its_rare_failures_cost_no_call() {
    for seed in seeds() {
        let primary =
            || {
                Arc::new(|at, luck| {
                    if at < 5.0 || at > 60.0 && luck < 0.6 { (503, 0.01) } else { (200, 12.0) }
                })
            };
        for fallback in
            [unwell(12.0, 0.0..5.0, 1.0, (503, 0.01)), unwell(12.0, 0.0..EVER, 0.01, (503, 0.01))]
        {
            let report = Trial::of([primary(), fallback], 100.0, 120.0).run(seed).await;
            let lost = report.calls_in(60.0..EVER).filter(|call| !call.2).count();
            assert!(lost <= 6, "{seed}: {lost}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn when_all_are_unwell_the_load_stays_under_one_and_a_fifth() {
    let mut highest: f64 = 0.0;
    for (seed, (count, are_equals)) in seeds()
        .flat_map(|seed| [(2, false), (4, false), (3, true), (10, true)].map(|it| (seed, it)))
    {
        for share in [0.15, 0.3, 0.5, 0.9] {
            for failure in [(503, 0.01), (500, 1.0), (429, 0.01)] {
                let members = vec![unwell(0.05, 5.0..EVER, share, failure); count];
                let load = Trial { are_equals, ..Trial::of(members, 100.0, 65.0) }
                    .run(seed)
                    .await
                    .load(5.0..65.0);
                highest = highest.max(load);
                assert!(load < 1.2, "{seed}: {count} {are_equals} {share} {failure:?}: {load:.3}");
            }
        }
    }
    println!("all unwell: a load of at most {highest:.3}");
}

#[tokio::test(start_paused = true)]
async fn at_light_traffic_a_dead_primary_is_probed_ever_more_rarely_and_is_soon_back() {
    for (seed, per_second) in seeds().flat_map(|seed| [1.0 / 30.0, 0.2, 2.0].map(|it| (seed, it))) {
        for (begins, failure) in [(0.0, (503, 24.0)), (600.0, (503, 24.0)), (600.0, (503, 0.01))] {
            let members = [unwell(1.0, begins..4200.0, 1.0, failure), well(1.0)];
            let report = Trial::of(members, per_second, 6000.0).run(seed).await;
            let back =
                report.attempts.iter().find(|it| it.1 == 0 && it.0 > 4200.0).unwrap().0 - 4200.0;
            let (mean, share) =
                (report.mean_time(begins..4200.0), report.share(0, 4200.0 + back + 1.1..EVER));
            println!(
                "dead primary, {per_second:.2}/s, {failure:?}: mean {mean:.2} s, back after {back:.0} s"
            );
            assert!(report.lost() == 0 && mean < 3.5 && share > 0.99, "{seed}: {mean} {share}");
            assert!(back < 60.0 + 10.0 / per_second, "{seed}: {back}");
            assert!(report.asked(0, 1200.0..4200.0) <= 101, "{seed}");
            if per_second > 1.0 {
                assert!(
                    report.asked(0, begins..begins + 60.0) >= 2 * report.asked(0, 1200.0..1260.0)
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn failures_count_even_if_older_calls_were_answered_while_they_were_out() {
    for seed in seeds() {
        let members = [unwell(5.0, 30.0..EVER, 1.0, (503, 8.0)), well(5.0)];
        let report = Trial::of(members, 10.0, 43.0).run(seed).await;
        assert_eq!((report.lost(), report.asked(0, 39.5..43.0)), (0, 0), "{seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_is_slow_or_half_failing_gets_under_a_twentieth_until_it_recovers() {
    for (seed, (count, per_second)) in seeds()
        .flat_map(|seed| [(2, 100.0), (3, 1.0), (3, 150.0), (12, 300.0)].map(|it| (seed, it)))
    {
        let end = 4000.0 / per_second;
        for (share, answer) in
            [(1.0, (200, 0.2)), (1.0, (200, 2.0)), (0.5, (503, 0.001)), (0.5, (500, 0.5))]
        {
            let mut members = vec![well(0.05); count];
            members[1] = unwell(0.05, end / 8.0..end, share, answer);
            let report = Trial::of(members, per_second, end * 1.5).equals().run(seed).await;
            let (sick, after) = (report.share(1, end / 8.0..end), report.share(1, end * 1.2..EVER));
            println!(
                "one of {count} replicas, {per_second}/s, {share} {answer:?}: {sick:.3}, then {after:.3}"
            );
            assert!(
                report.lost() == 0 && sick < 0.05 && report.asked(1, end / 2.0..end) > 0,
                "{seed}"
            );
            assert!(after > 0.8 / count as f64, "{seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn replicas_that_are_all_slow_or_all_uneven_keep_even_shares() {
    let tail: Answers = Arc::new(|_, luck| (200, 0.02 / (1.0 - luck).powf(0.7)));
    let mixed: Answers = Arc::new(|_, luck| (200, if luck < 0.3 { 0.5 } else { 0.002 }));
    for (seed, answers) in seeds().flat_map(|seed| {
        [unwell(0.05, 10.0..EVER, 1.0, (200, 5.0)), tail.clone(), mixed.clone()]
            .map(|it| (seed, it))
    }) {
        let report = Trial::of(vec![answers; 3], 100.0, 40.0).equals().run(seed).await;
        for (member, span) in (0..3).flat_map(|it| [(it, 10.0..20.0), (it, 20.0..40.0)]) {
            let share = report.share(member, span.clone());
            assert!((0.25..0.42).contains(&share), "{seed}: {member} has {share} in {span:?}");
        }
        assert!(report.lost() == 0 && report.load(0.0..EVER) == 1.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_says_no_at_once_attracts_no_calls() {
    let members = [Arc::new(|_, _| (404, 0.001)), well(1.0), well(1.0)];
    assert!(Trial::of(members, 100.0, 20.0).equals().run(1).await.share(0, 0.0..EVER) < 0.34);
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_hangs_is_left_with_no_timeout_set() {
    let callers = [
        Caller::Patient,
        Caller::Deadline(secs(30)),
        Caller::Timeout(secs(30)),
        Caller::Timeout(secs(3)),
    ];
    for ((seed, is_llm), caller) in seeds()
        .zip([false, true].into_iter().cycle())
        .flat_map(|it| callers.map(|caller| (it, caller)))
    {
        let members = [unwell(1.0, 60.0..400.0, 1.0, (200, EVER)), well(1.0)];
        let report = Trial { is_llm, caller, ..Trial::of(members, 10.0, 800.0) }.run(seed).await;
        let slow = report.calls_in(66.0..EVER).filter(|call| call.1 > 1.1).count();
        let stuck = report.calls_in(60.0..66.0).map(|call| call.1).fold(0.0, f64::max);
        println!(
            "hung primary, {caller:?}: {} lost, {slow} later calls are slow, the stuck take {stuck:.0} s",
            report.lost()
        );
        assert!(
            slow <= 10 && report.share(0, 465.0..EVER) == 1.0,
            "{seed}: {}",
            report.share(0, 465.0..EVER)
        );
        match caller {
            Caller::Patient => assert!(report.lost() == 0 && (600.0..602.0).contains(&stuck)),
            Caller::Deadline(_) => assert_eq!(report.lost(), 0),
            Caller::Timeout(_) => assert!(report.lost() < 70),
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_healthy_primary_keeps_its_calls_however_slow_or_uneven_it_is() {
    let uneven: Answers = Arc::new(|_, luck| (200, 30.0 + 90.0 * luck));
    let tail: Answers = Arc::new(|_, luck| (200, (0.5 / (1.0 - luck)).min(300.0)));
    for (seed, per_second) in seeds().flat_map(|seed| [(seed, 0.05), (seed, 5.0)]) {
        for primary in [uneven.clone(), tail.clone()] {
            let report =
                Trial::of([primary, well(0.0)], per_second, 1000.0 / per_second).run(seed).await;
            assert!(report.asked(1, 0.0..EVER) <= 2, "{seed}: {}", report.asked(1, 0.0..EVER));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn in_bursts_too_a_half_failing_replica_gets_under_a_twentieth_until_it_recovers() {
    for (seed, burst) in seeds().flat_map(|seed| [(seed, 9), (seed, 49), (seed, 199)]) {
        let end = 40_000.0 / (burst + 1) as f64;
        let members = [well(0.05), unwell(0.05, 0.0..end, 0.5, (503, 0.001))];
        let report = Trial { burst, ..Trial::of(members, 0.1, 2.0 * end) }.equals().run(seed).await;
        let (sick, after) = (report.share(1, 1.0..end), report.share(1, 1.6 * end..EVER));
        assert!(sick < 0.05 && after > 0.4, "{seed}, bursts of {burst}: {sick}, then {after}");
    }
}

#[tokio::test(start_paused = true)]
async fn under_a_deadline_a_call_that_is_stuck_moves_in_time_and_one_that_is_only_slow_is_kept() {
    for (seed, is_llm) in seeds().zip([false, true].into_iter().cycle()) {
        for members in [
            [unwell(0.2, 10.0..EVER, 0.05, (200, EVER)), well(0.2)],
            [unwell(0.2, 10.0..EVER, 0.3, (200, EVER)), well(0.2)],
            [well(EVER), well(0.2)],
            [unwell(0.2, 10.0..EVER, 0.002, (200, 4.5)), well(4.5)],
            [unwell(0.2, 10.0..EVER, 0.002, (200, 4.5)), Arc::new(|_, _| (503, 0.01))],
        ] {
            let trial = Trial {
                is_llm,
                caller: Caller::Deadline(secs(5)),
                ..Trial::of(members, 10.0, 300.0)
            };
            assert_eq!(trial.run(seed).await.lost(), 0, "{seed}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_primary_that_has_never_answered_is_left_after_two_minutes() {
    let report = Trial::of([well(EVER), well(1.0)], 2.0, 600.0).run(1).await;
    assert!(report.lost() == 0 && report.share(0, 130.0..EVER) < 0.02);
}

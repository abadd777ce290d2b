//! A cooldown with a given rate, and its queue.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{FutureExt, future::join_all};
use http::{HeaderName, Request, Response};
use support::*;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};
use tower::{BoxError, Layer, ServiceBuilder, ServiceExt, limit::ConcurrencyLimit, service_fn};
use tower_keel::{
    CooldownLayer, DeadlineLayer, Rate, RejectReason, Rejected, RetryLayer, Verdict,
    config::Config, http::Http,
};
use tower_keel_sim::{Scripted, Step};

fn at(rate: &str) -> CooldownLayer<AsTold> {
    CooldownLayer::new(as_told()).rate(rate.parse().unwrap())
}

fn come_back_in(result: Result<(), BoxError>) -> Duration {
    let error = result.unwrap_err();
    let rejected = Rejected::find(&*error).unwrap();
    assert_eq!(rejected.reason(), RejectReason::Cooldown);
    rejected.retry_after()
}

#[test]
fn a_rate_is_read_as_people_type_it() {
    for (text, count, period) in
        [("15/s", 15, 1), (" 500 / Min ", 500, 60), ("1000/h", 1000, 3600), ("100/5s", 100, 5)]
    {
        assert_eq!(text.parse(), Rate::new(count, secs(period)), "{text}");
    }
    for text in ["", "500", "500/", "/m", "0/s", "-1/s", "1.5/s", "5/0s", "5/week", "5/m/m", "5/é"]
    {
        assert_eq!(text.parse::<Rate>().unwrap_err().setting(), "rate", "{text}");
    }
    assert_eq!(Rate::per_second(1).unwrap().burst(0).unwrap_err().setting(), "burst");
}

#[tokio::test(start_paused = true)]
async fn callers_go_in_order_at_the_rate_after_a_burst_that_comes_back() {
    let (order, start) = (Notes::default(), Instant::now());
    let backend = service_fn(async |n: u32| Ok::<_, Failure>(order.add((n, start.elapsed()))));
    let rate = Rate::per_second(10).unwrap().burst(2).unwrap();
    let service = CooldownLayer::new(as_told()).rate(rate).layer(backend);
    join_all((0..4).map(|n| send(&service, n))).await;
    sleep(ms(800)).await;
    join_all((4..7).map(|n| send(&service, n))).await;
    assert_eq!(order.all(), Vec::from_iter((0..).zip([0, 0, 100, 200, 1000, 1000, 1100].map(ms))));
}

#[tokio::test(start_paused = true)]
async fn a_rate_that_is_finer_than_the_timer_is_kept() {
    for (rate, calls) in [("10000/s", 10_001), ("300/s", 301)] {
        let (service, start) = (at(rate).layer(puppet()), Instant::now());
        let mut tasks = JoinSet::new();
        (0..calls).for_each(|_| _ = tasks.spawn(service.clone().oneshot(OK)));
        assert!(tasks.join_all().await.iter().all(Result::is_ok));
        assert!((ms(995)..=ms(1005)).contains(&start.elapsed()), "{rate}: {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn each_key_has_the_rate_and_a_request_takes_its_cost() {
    let backend = Scripted::new([OK]);
    let rate = Rate::per_second(100).unwrap().burst(100).unwrap();
    let layer = CooldownLayer::new(as_told()).per_key(|&(key, _): &(char, u64)| key).rate(rate);
    let service = layer.cost(|&(_, cost): &(char, u64)| cost).layer(backend.clone());
    let calls = [('a', 60), ('a', 60), ('a', 300), ('a', 1), ('b', 100)];
    join_all(calls.map(|call| send(&service, call))).await;
    assert_eq!(backend.arrivals(), [0, 0, 200, 1200, 3210].map(ms));

    send(&service, ('c', u64::MAX)).await.unwrap();
    assert!(come_back_in(send(&service, ('c', 1)).await) <= secs(86_400));
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_leaves_gives_up_its_place() {
    let (layer, backend) = (at("1/s"), Scripted::new([OK]));
    let service = layer.layer(backend.clone());
    let patience = [9000, 500, 9000, 500, 500, 9000];
    join_all(patience.map(|patience| timeout(ms(patience), send(&service, ())))).await;
    assert_eq!(backend.arrivals(), [0, 1, 2].map(secs));
    assert_eq!(layer.handle().keys()[0].waiting(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_caller_that_nobody_polls_holds_nobody_up_for_long() {
    let (service, start) = (at("1/s").layer(puppet()), Instant::now());
    send(&service, OK).await.unwrap();
    let mut forgotten = pin!(send(&service, OK));
    assert!(forgotten.as_mut().now_or_never().is_none());
    send(&service, OK).await.unwrap();
    assert!(start.elapsed() <= secs(4));
}

#[tokio::test(start_paused = true)]
async fn a_waiter_holds_no_capacity() {
    let layer = CooldownLayer::new(as_told()).per_key(char::clone).rate("1/m".parse().unwrap());
    let service = layer.layer(ConcurrencyLimit::new(Scripted::new([OK]), 1));
    send(&service, 'a').await.unwrap();
    let mut waiter = pin!(send(&service, 'a'));
    assert!(waiter.as_mut().now_or_never().is_none());
    assert!(send(&service, 'b').now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_cannot_be_served_in_time_is_told_at_once_when_to_come_back() {
    let deadline = |limit| DeadlineLayer::new(as_told(), limit);
    for (layer, limit) in [
        (at("1/s").max_wait(secs(2)), secs(99)),
        (at("1/s").max_queue(2), secs(99)),
        (at("1/s"), ms(2500)),
    ] {
        let service = (deadline(limit), layer).layer(puppet());
        let (served, late) = tokio::join!(
            biased;
            join_all((0..3).map(|_| send(&service, OK))),
            async { send(&service, OK).now_or_never().unwrap() }
        );
        assert!(served.iter().all(Result::is_ok));
        assert_eq!(come_back_in(late), secs(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_pause_rejects_at_once_those_who_were_waiting() {
    let pause = fail(Verdict::throttled().with_hint(secs(600))).after(ms(1500));
    let (service, start) = (at("1/s").layer(puppet()), Instant::now());
    let mut results = join_all(
        [pause, fail(Verdict::throttled().with_hint(secs(600))).after(ms(600)), OK, OK]
            .map(|play| send(&service, play)),
    )
    .await;
    assert!(results.drain(2..).all(|result| come_back_in(result) >= secs(599)));
    assert_eq!(start.elapsed(), ms(1600));
}

#[tokio::test(start_paused = true)]
async fn each_of_a_hundred_thousand_waiters_is_polled_a_few_times() {
    const CALLS: usize = 100_001;
    let (layer, polls) = (at("2000/s"), Arc::new(AtomicUsize::new(0)));
    let (service, mut tasks) = (layer.layer(puppet()), JoinSet::new());
    for _ in 0..CALLS {
        let (mut call, polls) = (service.clone().oneshot(OK), Arc::clone(&polls));
        tasks.spawn(poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            Pin::new(&mut call).poll(cx)
        }));
    }
    while polls.load(Relaxed) < CALLS {
        tokio::task::yield_now().await;
    }
    assert_eq!(layer.handle().keys()[0].waiting(), CALLS - 1);
    come_back_in(send(&service, OK).await);
    assert!(tasks.join_all().await.iter().all(Result::is_ok));
    assert!(polls.load(Relaxed) <= 4 * CALLS);
}

#[tokio::test(start_paused = true)]
async fn the_handle_shows_each_key_and_clears_its_pause() {
    let keyed = || CooldownLayer::new(as_told()).per_key(char::clone);
    for (layer, rate) in [(keyed(), None), (keyed().rate("4/s".parse().unwrap()), Some(4.0))] {
        let pause = fail(Verdict::throttled().with_hint(secs(6)));
        let (service, start) = (layer.layer(Scripted::new([OK, pause, pause, OK])), Instant::now());
        assert!(layer.handle().keys().is_empty());
        send(&service, 'b').await.unwrap();
        confirm(&service, 'a').await;
        let waiters = [(); 2].map(|()| tokio::spawn(service.clone().oneshot('a')));
        let confirmed = start.elapsed();
        sleep(secs(2)).await;

        let keys = layer.handle().keys();
        let shown = keys.iter().map(|key| (key.name(), key.pause(), key.rate(), key.waiting()));
        let expected = [(Some("a"), Some(secs(4)), rate, 2), (Some("b"), None, rate, 0)];
        assert_eq!(Vec::from_iter(shown), expected);
        keys[0].clear_pause();
        assert!(join_all(waiters).await.into_iter().all(|result| result.unwrap().is_ok()));
        assert!(start.elapsed() - confirmed <= ms(2250));
    }
}

#[tokio::test(start_paused = true)]
async fn a_request_that_tells_its_time_left_takes_one_turn_in_each_cooldown() {
    let header = HeaderName::from_static("x-time-left-ms");
    let (protocol, told) = (Http::client().deadline_header(header.clone()), Notes::default());
    let cooldown = |rate: &str| CooldownLayer::new(Http::client()).rate(rate.parse().unwrap());
    for (lower, expected) in [("99/s", [10_000, 9000, 8000]), ("1/2s", [10_000, 8000, 6000])] {
        let start = Instant::now();
        let client = ServiceBuilder::new()
            .layer(DeadlineLayer::new(protocol.clone(), secs(10)))
            .layer(RetryLayer::new(protocol.clone()))
            .layer((cooldown("1/s"), cooldown(lower)))
            .service_fn(async |request: Request<()>| {
                told.add(request.headers()[&header].to_str().unwrap().parse::<u64>().unwrap());
                Ok::<_, BoxError>(Response::new(()))
            });
        let results = join_all((0..3).map(|_| send(&client, Request::new(())))).await;
        assert!(results.iter().all(Result::is_ok));
        assert_eq!(told.all()[told.count() - 3..], expected);
        assert_eq!(start.elapsed(), if lower == "99/s" { secs(2) } else { secs(4) });
    }
}

#[tokio::test(start_paused = true)]
async fn a_file_gives_a_rate_or_says_what_is_wrong_with_it() {
    let config: Config =
        toml::from_str("[cooldown]\nrate = '120/m'\nburst = 2\nmax_queue = 1").unwrap();
    let backend = Scripted::<_, Failure>::new([Step::ok(())]);
    let service = config.to_layer(as_told()).layer(backend.clone());
    join_all((0..4).map(|_| send(&service, ()))).await;
    assert_eq!(backend.arrivals(), [0, 0, 500].map(ms));

    for (lines, key) in [
        ("rate = 500", "cooldown.rate"),
        ("rate = '0/s'", "cooldown.rate"),
        ("burst = 5", "cooldown.rate"),
        ("rate = '1/s'\nburst = 0", "cooldown.burst"),
        ("per_model = true\nper_host = false", "cooldown.per_model"),
    ] {
        let error = toml::from_str::<Config>(&format!("[cooldown]\n{lines}")).unwrap_err();
        assert!(error.to_string().contains(key), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_key_that_has_used_up_its_burst_outlives_a_flood_of_keys() {
    let rate = Rate::per_second(10).unwrap().burst(100).unwrap();
    let layer = CooldownLayer::new(as_told()).rate(rate).max_wait(ms(0)).max_keys(2).unwrap();
    let service = layer.per_key(u32::clone).layer(Scripted::new([OK]));
    let burst =
        async || join_all((0..100).map(|_| send(&service, 0))).await.iter().flatten().count();
    assert_eq!(burst().await, 100);
    for key in 1..=10 {
        send(&service, key).await.unwrap();
        sleep(ms(200)).await;
    }
    assert_eq!(burst().await, 20);
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_turn_is_overdue_is_not_sent_during_a_pause() {
    let (service, start) = (at("1/s").layer(puppet()), Instant::now());
    let pause = |after| fail(Verdict::throttled().with_hint(secs(5))).after(ms(after));
    let mut pauses = pin!(join_all([pause(2500), pause(1500)].map(|play| send(&service, play))));
    let mut late = pin!(send(&service, OK));
    assert!((&mut pauses).now_or_never().is_none() && (&mut late).now_or_never().is_none());
    pauses.await;
    late.await.unwrap();
    assert_eq!(start.elapsed(), ms(7500));
}

#[tokio::test(start_paused = true)]
async fn waiters_that_were_not_polled_leave_at_the_rate() {
    let backend = Scripted::new([OK]);
    let service = at("10/s").layer(backend.clone());
    send(&service, ()).await.unwrap();
    let mut neglected: Vec<_> = (0..10).map(|_| Box::pin(send(&service, ()))).collect();
    assert!(neglected.iter_mut().all(|call| call.now_or_never().is_none()));
    for _ in 0..20 {
        send(&service, ()).await.unwrap();
    }
    assert!(join_all(neglected).await.iter().all(Result::is_ok));
    assert!(backend.gaps().iter().all(|&gap| gap >= ms(100)), "{:?}", backend.gaps());
}

#[tokio::test(start_paused = true)]
async fn a_call_with_a_deadline_pays_each_of_two_cooldowns_once() {
    let protocol = Http::client().deadline_header(HeaderName::from_static("x-time-left-ms"));
    let cooldown = |rate| CooldownLayer::new(Http::client()).rate(rate).max_wait(secs(10));
    let backend = Scripted::<_, Failure>::from_fn(|_| Step::ok(Response::new(())));
    let client = ServiceBuilder::new()
        .layer(DeadlineLayer::new(protocol.clone(), secs(60)))
        .layer(RetryLayer::new(protocol))
        .layer(cooldown(Rate::per_minute(1).unwrap().burst(5).unwrap()))
        .layer(cooldown(Rate::per_second(1).unwrap()))
        .service(backend.clone());
    let results = join_all((0..5).map(|_| send(&client, Request::new(())))).await;
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(backend.arrivals(), [0, 1, 2, 3, 4].map(secs));
}

#[tokio::test(start_paused = true)]
async fn waiters_that_are_not_polled_hold_up_no_other_for_long() {
    let (service, start) = (at("10/s").layer(Scripted::new([OK])), tokio::time::Instant::now());
    let mut neglected: Vec<_> = (0..500).map(|_| Box::pin(send(&service, ()))).collect();
    assert_eq!(neglected.iter_mut().filter_map(|call| call.now_or_never()).count(), 1);
    send(&service, ()).await.unwrap();
    assert_eq!(start.elapsed(), ms(1100));
}

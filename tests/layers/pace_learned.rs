//! A cooldown that learns the rate, with the other layers of the LLM preset.

use std::{sync::Mutex, time::Duration};

use futures_util::{FutureExt, StreamExt, future::join_all, stream};
use http::{Request, Response};
use support::*;
use tokio::time::{Instant, sleep};
use tower::{BoxError, Layer, Service, ServiceExt};
use tower_keel::{
    CooldownLayer, DeadlineLayer, HedgeLayer, RetryBudget, RetryBudgetLayer, RetryLayer,
    RetryPolicy, StopReason, Verdict,
    config::Config,
    http::{Http, summary},
    presets,
};
use tower_keel_sim::{Limit, Scenario, Scripted, Step};

type Provider = Scripted<Response<String>, Failure>;

const THROTTLED: Play = fail(Verdict::throttled());

fn answer(status: u16, headers: &[(&str, &str)]) -> Step<Response<String>, Failure> {
    let head = Response::builder().status(status);
    let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
    Step::ok(head.body(String::new()).unwrap()).after(ms(if status == 200 { 100 } else { 10 }))
}

/// The preset, with its policy seeded.
fn llm() -> tower_keel::Stack<Http, tower_keel::http::BufferResponseLayer> {
    let policy = RetryPolicy::standard().to_builder().max_hint(secs(120)).seed(0);
    presets::llm().policy(policy.build().unwrap())
}

fn retry() -> RetryLayer<AsTold> {
    RetryLayer::new(as_told()).policy(RetryPolicy::builder().seed(0).build().unwrap())
}

fn prompt() -> Request<String> {
    Request::post("https://llm.test/v1").body(String::new()).unwrap()
}

/// The statuses of so many `calls`, 100 at a time.
async fn batch<S, B>(client: &S, calls: usize) -> Vec<u16>
where
    S: Service<Request<String>, Response = Response<B>, Error = BoxError> + Clone,
{
    let call = async |_| send(client, prompt()).await.unwrap().status().as_u16();
    stream::iter(0..calls).map(call).buffer_unordered(100).collect().await
}

/// Takes a call each `gap`, `burst` at once, until the limit is `lifted`.
fn limited(gap: Duration, burst: u32, lifted: Duration) -> Provider {
    let (start, full_at) = (Instant::now(), Mutex::new(Instant::now()));
    Scripted::from_fn(move |_| {
        let (mut full_at, now) = (full_at.lock().unwrap(), Instant::now());
        if *full_at > now + gap * (burst - 1) && start.elapsed() < lifted {
            return answer(429, &[]);
        }
        *full_at = now.max(*full_at) + gap;
        answer(200, &[])
    })
}

#[tokio::test(start_paused = true)]
async fn nothing_is_held_until_the_server_has_throttled_several_calls() {
    let layer = CooldownLayer::new(as_told()).learn_rate();
    let service = layer.layer(puppet());
    for play in [OK, FAIL].repeat(50) {
        assert!(send(&service, play).now_or_never().is_some());
    }
    assert_eq!(layer.handle().keys()[0].rate(), None);
    for _ in 0..4 {
        assert!(send(&service, THROTTLED).now_or_never().is_some());
    }
    send(&service, OK).await.unwrap();
    assert!(send(&service, OK).now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn it_finds_the_rate_and_lets_go_when_the_limit_is_gone_or_the_calls_are() {
    for lifted in [secs(60), Duration::MAX] {
        let preset = llm();
        let client = preset.layer(limited(ms(100), 5, lifted));
        assert_eq!(batch(&client, 500).await, [200; 500]);
        let rate = || preset.handle().pauses()[0].rate();
        assert!((8.0..13.0).contains(&rate().unwrap()), "{:?}", rate());

        let start = Instant::now();
        if lifted == Duration::MAX {
            sleep(secs(61)).await;
        } else {
            assert_eq!(batch(&client, 5000).await, [200; 5000]);
            assert!(start.elapsed() < secs(45), "{:?}", start.elapsed());
        }
        sleep(secs(60)).await;
        assert_eq!(rate(), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_throttled_call_that_waits_its_turn_spends_no_budget_and_no_attempt() {
    let empty = || RetryBudgetLayer::new(RetryBudget::ratio(0.0).reserve(0).build().unwrap());
    let retry = RetryLayer::new(as_told()).policy(quick().max_attempts(2).build().unwrap());
    let cooldown = || CooldownLayer::new(as_told()).learn_rate();
    let script = || Scripted::new([[OK].as_slice(), &[THROTTLED; 9], &[OK]].concat());

    let direct = (empty(), &retry, cooldown()).layer(script());
    let hedged =
        (empty(), &retry, HedgeLayer::new(as_told(), secs(99)), cooldown()).layer(script());
    for _ in 0..2 {
        send(&direct, ()).await.unwrap();
        send(&hedged, ()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_throttled_after_its_wait_keeps_its_place_in_a_full_queue() {
    assert_eq!(order_of_ends(&[0, 1, 2, 3, 1100]).await, [[0, 1, 2, 3, 4]; 2]);
}

#[tokio::test(start_paused = true)]
async fn one_that_had_not_waited_goes_to_the_back() {
    assert_eq!(order_of_ends(&[0, 1000, 1001, 1002]).await, [[0, 2, 3, 1]; 2]);
}

/// Of calls that start at these milliseconds, if the second attempt is throttled: alone, and in a failover.
async fn order_of_ends(starts: &[u64]) -> Vec<Vec<u32>> {
    let paced = || {
        let cooldown = CooldownLayer::new(as_told()).rate("1/s".parse().unwrap()).max_queue(3);
        cooldown.layer(Scripted::new([OK, THROTTLED.after(ms(200)), OK]))
    };
    let mut orders = Vec::new();
    for inner in [stacks::boxed(paced()), stacks::boxed(crate::failover::in_order([paced()]))] {
        let (service, ended) = (retry().layer(inner), Notes::default());
        let call = async |(n, &start)| {
            sleep(ms(start)).await;
            send(&service, ()).await.unwrap();
            ended.add(n);
        };
        join_all((0..).zip(starts).map(call)).await;
        orders.push(ended.all());
    }
    orders
}

#[tokio::test(start_paused = true)]
async fn a_failure_that_asks_for_a_pause_but_is_no_throttling_gets_no_free_turn() {
    for (verdict, is_free) in [(Verdict::throttled(), true), (Verdict::transient(), false)] {
        let cooldown = CooldownLayer::new(as_told()).rate("1/s".parse().unwrap());
        let backend = Scripted::new([OK, fail(verdict.with_hint(secs(1))), OK]);
        let service = (retry().budget(crate::failover::reserve(0)), cooldown).layer(backend);
        send(&service, ()).await.unwrap();
        assert_eq!(send(&service, ()).await.is_ok(), is_free);
    }
}

#[tokio::test(start_paused = true)]
async fn other_failures_still_spend_attempts_and_a_single_attempt_stays_single() {
    for (attempts, script, sent) in [
        (1, vec![OK, THROTTLED, OK], 1),
        (3, vec![OK, THROTTLED, FAIL, FAIL, THROTTLED, FAIL, OK], 5),
        (3, vec![OK, FAIL, FAIL, THROTTLED, OK], 3),
    ] {
        let (policy, reasons) = with_reasons(quick().max_attempts(attempts));
        let backend = Scripted::new(script);
        let layers =
            (RetryLayer::new(as_told()).policy(policy), CooldownLayer::new(as_told()).learn_rate());
        let service = layers.layer(backend.clone());
        send(&service, ()).await.unwrap();
        send(&service, ()).await.unwrap_err();
        assert_eq!((backend.attempts() - 1, reasons.all()[1]), (sent, StopReason::Exhausted));
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_lets_nothing_through_ends_every_call_with_its_429() {
    let hints: [&[_]; 3] = [&[], &[("retry-after", "1")], &[("retry-after", "60")]];
    for (headers, accepted, calls) in hints.into_iter().flat_map(|headers| {
        [(headers, 0, 1), (headers, 0, 500), (headers, 1, 1), (headers, 50, 2000)]
    }) {
        let provider = Scripted::from_fn(move |n| match n <= accepted {
            true => answer(200, &[]),
            false => answer(429, headers),
        });
        let (client, start) = (llm().layer(provider.clone()), Instant::now());
        assert_eq!(batch(&client, accepted).await, vec![200; accepted]);
        let responses = join_all((0..calls).map(|_| send(&client, prompt()))).await;
        let case = format!(
            "{headers:?}, {accepted}, {calls}: {:?}, {}",
            start.elapsed(),
            provider.attempts()
        );
        assert!(
            responses.iter().all(|it| it.as_ref().is_ok_and(|it| it.status() == 429)),
            "{case}"
        );
        assert!(
            start.elapsed() < secs(600) && provider.attempts() <= accepted + 5 * calls + 25,
            "{case}"
        );
        assert!(accepted + calls > 1 || provider.attempts() == 4, "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_is_learned_again_after_such_a_time() {
    let (start, after) = (Instant::now(), limited(ms(100), 5, Duration::MAX));
    let provider = tower::service_fn(|request| {
        let provider = match start.elapsed() < secs(200) {
            true => Scripted::new([answer(429, &[])]),
            false => after.clone(),
        };
        provider.oneshot(request)
    });
    let client = llm().layer(provider);
    while start.elapsed() < secs(200) {
        batch(&client, 100).await;
    }
    assert_eq!(batch(&client, 500).await, [200; 500]);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_is_always_throttled_ends_while_the_others_get_through() {
    let layers = (retry(), CooldownLayer::new(as_told()).learn_rate());
    let service = layers.layer(puppet());
    let start = Instant::now();
    let others = async {
        for _ in 0..600 {
            send(&service, OK.after(ms(50))).await.unwrap();
        }
        assert!(start.elapsed() < secs(90), "{:?}", start.elapsed());
    };
    let (_, too_large) = tokio::join!(biased; others, send(&service, THROTTLED.after(ms(10))));
    assert!(too_large.unwrap_err().is::<Failure>());
}

#[tokio::test(start_paused = true)]
async fn throttling_by_chance_does_not_choke_a_batch() {
    for percent in [1, 5, 10, 30] {
        let by_chance = move |n: usize| {
            (n as u64).pow(2).wrapping_mul(0x9E37_79B9_7F4A_7C15) % 1009 < percent * 10
        };
        let provider =
            Scripted::from_fn(move |n| answer(if by_chance(n) { 429 } else { 200 }, &[]));
        let (client, start) = (llm().layer(provider), Instant::now());
        assert_eq!(batch(&client, 2000).await, [200; 2000]);
        assert!(start.elapsed() < secs(100), "{percent}: {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_turn_past_the_deadline_returns_the_429() {
    let provider = Scripted::new([answer(200, &[]), answer(429, &[("retry-after", "9")])]);
    let client = (DeadlineLayer::new(Http::llm(), secs(5)), llm()).layer(provider);
    send(&client, prompt()).await.unwrap();
    let response = send(&client, prompt()).await.unwrap();
    assert_eq!(
        (response.status().as_u16(), summary(&response).reason()),
        (429, StopReason::Deadline)
    );
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_tokens_is_found() {
    const LIMIT: f64 = 60_000.0;
    let bucket = Mutex::new((LIMIT, Instant::now()));
    let provider = Scripted::from_fn(move |n| {
        let (level, as_of) = &mut *bucket.lock().unwrap();
        *level = (*level + LIMIT / 60.0 * as_of.elapsed().as_secs_f64()).min(LIMIT);
        *as_of = Instant::now();
        let tokens = [100.0, 300.0, 200.0][n % 3];
        let has_room = *level >= tokens;
        *level -= if has_room { tokens } else { 0.0 };
        let headers = [
            ("x-ratelimit-limit-tokens", "60000"),
            ("x-ratelimit-remaining-tokens", &format!("{}", *level as u64)),
            ("x-ratelimit-reset-tokens", &format!("{:.3}s", (LIMIT - *level) * 60.0 / LIMIT)),
        ];
        answer(if has_room { 200 } else { 429 }, &headers)
    });
    let (client, start) = (llm().layer(provider.clone()), Instant::now());
    let call = async |_| send(&client, prompt()).await.unwrap().status().as_u16();
    let statuses: Vec<_> = stream::iter(0..900).map(call).buffer_unordered(50).collect().await;
    assert!(
        statuses == [200; 900] && provider.attempts() <= 900 + 50 + 45,
        "{}",
        provider.attempts()
    );
    assert!(start.elapsed() < secs(125), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn headers_that_no_429_has_borne_out_hold_nobody() {
    for (limit, remaining, reset) in [
        ("60", "0", "59.5s"),
        ("-1", "-1", "0"),
        ("0", "0", "9"),
        ("9", "soon", "9"),
        ("9", "0", "0s"),
        ("9", &*"9".repeat(400), "9"),
    ] {
        let provider = Scripted::new([answer(
            200,
            &[
                ("x-ratelimit-limit-requests", limit),
                ("x-ratelimit-remaining-requests", remaining),
                ("x-ratelimit-reset-requests", reset),
            ],
        )]);
        let (client, start) = (llm().layer(provider), Instant::now());
        assert_eq!(batch(&client, 300).await, [200; 300]);
        assert!(start.elapsed() < secs(1), "{limit}, {remaining}: {:?}", start.elapsed());
    }
}

#[test]
fn a_file_turns_learning_on() {
    let config: Config = toml::from_str("[cooldown]\nlearn_rate = true").unwrap();
    let batch = Scenario::batch(Limit::bucket(500, secs(60), 8), 200, 1000);
    assert_eq!(batch.run(1, || config.to_layer(Http::llm())).unwrap().success_rate(), 1.0);
}

//! Allocations and sizes. A binary of its own, since it replaces the allocator.

use std::{convert::Infallible, future::ready};

use allocation_counter::measure;
use futures_util::FutureExt;
use http::{Request, Response};
use support::*;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitBreakerLayer, CooldownLayer, HedgeLayer, RetryBudget,
    RetryBudgetLayer, RetryLayer, Verdict,
    grpc::Grpc,
    http::{Http, RetryOptions},
    presets,
    protocol::{Classify, Replay, Target},
};
use tower_keel_sim::Fault;

fn layers() -> (RetryBudgetLayer, RetryLayer<AnyError>, CircuitBreakerLayer<AnyError>) {
    (RetryBudgetLayer::default(), RetryLayer::new(AnyError), CircuitBreakerLayer::new(AnyError))
}

/// The allocations of a call, once the first has set up the thread and the key.
fn allocations<S: Service<Req> + Clone, Req>(service: S, request: impl Fn() -> Req) -> u64 {
    let call = |request| assert!(service.clone().oneshot(request).now_or_never().unwrap().is_ok());
    call(request());
    let request = request();
    measure(|| call(request)).count_total
}

fn eight_headers() -> Request<()> {
    let request = (0..8).fold(Request::get("https://example.com:8443/a"), |request, n| {
        request.header(format!("x-{n}"), "value")
    });
    request.body(()).unwrap()
}

#[test]
fn a_success_allocates_nothing() {
    let inner = service_fn(|n: u64| ready(Ok::<_, Fault>(n)));
    let (budget, retry, breaker) = layers();
    assert_eq!(allocations(layers().layer(inner), || 7), 0);
    assert_eq!(allocations((&retry, &budget, &breaker).layer(inner), || 7), 0);
    let keyed = (budget.per_key(u64::clone), retry, breaker.per_key(u64::clone));
    assert_eq!(allocations(keyed.layer(inner), || 7), 0);
}

#[test]
fn an_http_success_allocates_only_the_copy_and_not_that_if_it_cannot_be_retried() {
    fn client<Req>() -> impl Service<Req> + Clone
    where
        Http: Replay<Req, Response<()>> + Target<Req>,
    {
        presets::client().layer(service_fn(|_| ready(Ok::<_, Infallible>(Response::new(())))))
    }
    let of_reqwest = || {
        let body = bytes::Bytes::from_static(b"body");
        reqwest::Request::try_from(eight_headers().map(|()| body)).unwrap()
    };
    // Once copied, a URI's bytes are shared, so later copies allocate no more for them.
    let plain = {
        let request = eight_headers();
        move || request.clone()
    };
    // One for the headers. reqwest makes four to copy the rest of a request.
    assert_eq!([allocations(client(), &plain), allocations(client(), of_reqwest)], [1, 5]);

    let once = RetryOptions::new().max_retries(0);
    let plain_once = || {
        let mut request = plain();
        request.extensions_mut().insert(once.clone());
        request
    };
    assert_eq!(allocations(client(), plain_once), 0);
    assert_eq!(allocations(client(), of_reqwest), 5, "only a request with options pays for them");
}

#[test]
fn a_huge_header_costs_no_memory_to_read() {
    let names =
        ["date", "retry-after", "ratelimit", "x-ratelimit-reset", "grpc-status-details-bin"];
    // The last is base64 for many empty details.
    for text in ["1", "1s", "1Z", "a;", "GgAaABoA"] {
        let head = Response::builder().status(429).header("grpc-status", "14");
        let head = names.iter().fold(head, |head, name| head.header(*name, text.repeat(100_000)));
        let response = Ok::<_, Infallible>(head.body(()).unwrap());
        let heap = measure(|| {
            _ = (Http::client().classify(&response), Grpc::client().classify(&response))
        });
        assert!(heap.bytes_total < 1000, "{text}: {heap:?}");
    }
}

#[tokio::test]
async fn futures_stay_small() {
    let mut numbers = layers().layer(service_fn(|n: u64| ready(Ok::<_, Fault>(n))));
    let mut requests = (
        RetryBudgetLayer::default(),
        RetryLayer::new(Http::client()),
        CircuitBreakerLayer::new(Http::client()),
    )
        .layer(service_fn(|_: Request<()>| ready(Ok::<_, Fault>(Response::new(())))));
    let sizes = [size_of_val(&numbers.call(7)), size_of_val(&requests.call(eight_headers()))];
    println!("{sizes:?}");
    let stopwatch = if cfg!(feature = "metrics") { 16 } else { 0 };
    assert!(sizes[0] <= 256 + stopwatch && sizes[1] <= 464 + stopwatch);
}

#[tokio::test(start_paused = true)]
async fn a_call_asleep_in_backoff_takes_under_a_kibibyte() {
    const CALLS: usize = 100_000;
    let (_, retry, breaker) = layers();
    let budget = RetryBudgetLayer::new(RetryBudget::ratio(1.0).build().unwrap());
    let service = (budget, retry.policy(quick().fixed_delay(secs(9)).build().unwrap()), breaker)
        .layer(service_fn(|_: u64| ready(Err::<u64, _>(Fault))));
    let mut asleep = Vec::with_capacity(CALLS);
    let heap = measure(|| {
        for _ in 0..CALLS {
            let mut call = Box::pin(service.clone().oneshot(7));
            assert!(tokio::task::unconstrained(&mut call).now_or_never().is_none());
            asleep.push(call);
        }
    });
    let each = heap.bytes_current / CALLS as i64;
    println!("{each} bytes for each call");
    assert!(each <= 1024);
}

#[test]
fn floods_of_keys_failures_and_dropped_calls_leave_the_heap_as_it_was() {
    let key = |(key, _): &(u32, Play)| *key;
    let service = (
        RetryBudgetLayer::new(RetryBudget::token_bucket(9.0).max_keys(8).build().unwrap())
            .per_key(key),
        RetryLayer::new(as_told()).policy(quick().on_finish(|_| {}).build().unwrap()),
        CooldownLayer::new(as_told()).max_keys(8).unwrap().per_key(key),
        HedgeLayer::new(as_told(), ms(1)),
        CircuitBreakerLayer::new(as_told())
            .breaker(CircuitBreaker::builder().max_keys(8).build().unwrap())
            .per_key(key),
    )
        .layer(service_fn(|(_, play): (u32, Play)| play.into_future()));
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let flood = |keys: std::ops::Range<u32>| {
        let plays = [OK, FAIL, HANG, fail(Verdict::throttled().with_hint(ms(20)))];
        for (key, play) in keys.zip(plays.into_iter().cycle()) {
            _ = runtime.block_on(async {
                tokio::time::timeout(ms(30), send(&service, (key, play))).await
            });
        }
    };
    flood(10_000..11_000);
    // Less than a byte for each call.
    let heap = measure(|| flood(20_000..30_000));
    assert!(heap.bytes_current.abs() < 10_000, "{heap:?}");
}

#[test]
fn reloads_leave_nothing_behind_while_a_call_waits() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _inside = runtime.enter();
    let configs = [1, 2].map(|number| {
        let text = format!(
            "cooldown = {{ rate = '1/h', max_wait = '{number}d' }}\nbreaker.probes = {number}\nbudget.reserve = {number}"
        );
        toml::from_str::<tower_keel::config::Config>(&text).unwrap()
    });
    let layer = configs[0].to_layer(support::as_told());
    let service = tower::Layer::layer(&layer, support::puppet());
    let mut calls = [(); 2].map(|()| Box::pin(support::send(&service, support::OK)));
    let went = calls.each_mut().map(|call| futures_util::FutureExt::now_or_never(call).is_some());
    assert_eq!(went, [true, false]);
    let reload = |times| configs.iter().cycle().take(times).for_each(|it| layer.reload(it));
    reload(10);
    let kept = allocation_counter::measure(|| reload(1000)).bytes_current;
    assert!(kept < 1000, "{kept} bytes");
}

#[tokio::test(start_paused = true)]
async fn an_llm_call_that_succeeds_does_not_parse_its_prompt() {
    // Parsing would allocate for each field.
    fn chat(fields: usize) -> Request<bytes::Bytes> {
        let fields: String = (0..fields).map(|n| format!(r#""field {n}":0,"#)).collect();
        let body = format!(r#"{{{fields}"stream":false,"model":"m"}}"#);
        Request::post("https://llm.test/v1/chat/completions").body(body.into()).unwrap()
    }
    fn steady<Req: 'static>(request: impl Fn() -> Req) -> u64
    where
        Http: Replay<Req, Response<tower_keel::http::buffer::BufferedBody<String>>> + Target<Req>,
    {
        let answer = |_| ready(Ok::<_, Infallible>(Response::new(String::from("{}"))));
        let client = presets::llm().layer(service_fn(answer));
        (0..20).map(|_| allocations(client.clone(), &request)).last().unwrap()
    }
    assert_eq!(steady(|| chat(1000)), steady(|| chat(1)));
    let of_reqwest = |fields| reqwest::Request::try_from(chat(fields)).unwrap();
    assert_eq!(steady(|| of_reqwest(1000)), steady(|| of_reqwest(1)));
}

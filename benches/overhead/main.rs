//! The time that the default three layers add to a call, as a ratio to the peers' in one run.

mod peers;
mod timing;

use std::{
    convert::Infallible,
    env, fmt,
    future::ready,
    process::{Command, ExitCode},
    time::Duration,
};

use http::{HeaderName, HeaderValue, Request, Response, Uri};
use timing::{Caller, Contestant, after, compare, contestant};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    AnyError, CircuitBreaker, CircuitBreakerLayer, RetryBudgetLayer, RetryLayer,
    http::{Http, RetryOptions},
};

fn layers<P: Clone>(protocol: P) -> (RetryBudgetLayer, RetryLayer<P>, CircuitBreakerLayer<P>) {
    (
        RetryBudgetLayer::default(),
        RetryLayer::new(protocol.clone()),
        CircuitBreakerLayer::new(protocol),
    )
}

fn row(name: &str, target: Option<f64>, ours: Contestant, theirs: Contestant) {
    if env::args().skip(1).any(|filter| !filter.starts_with('-') && !name.contains(&filter)) {
        return;
    }
    let [ours, theirs, ratio] = compare(&ours, &theirs);
    let target = target.map_or(String::new(), |target| {
        format!("≤ {target:.2}{}", if ratio <= target { "" } else { " missed" })
    });
    println!("| {name:72} | {ours:5.0} | {theirs:5.0} | {ratio:5.2} | {target:13} |");
}

fn main() -> ExitCode {
    // Run for the whole workspace, this gets the features that the examples turn on.
    if tower_keel_core::internal::telemetry::METERED {
        let alone = Command::new(env::var("CARGO").unwrap_or("cargo".into()))
            .args(["bench", "-p", "tower-keel-benches", "--"])
            .args(env::args().skip(1))
            .status();
        return if alone.is_ok_and(|status| status.success()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
    }
    println!("| {:72} | ours  | other | ratio | {:13} |", "Nanoseconds for each call", "target");
    println!("|{}|-------|-------|-------|{}|", "-".repeat(74), "-".repeat(15));
    numbers();
    rejections();
    http_requests();
    hosts();
    ExitCode::SUCCESS
}

fn numbers() {
    let inner = |pending| service_fn(move |n: u64| after(pending, Ok::<_, fmt::Error>(n)));
    for (caller, how) in [(Caller::Keeps, ""), (Caller::Clones, ", cloned")] {
        for (state, pending, threads, target) in [
            ("ready", 0, 1, 1.0),
            ("ready", 0, 2, 0.8),
            ("pending once", 1, 1, 1.2),
            ("pending once", 1, 2, 0.8),
        ] {
            let name = format!("{state}{}{how}", if threads == 2 { ", 2 threads" } else { "" });
            let ours =
                || contestant(layers(AnyError).layer(inner(pending)), u64::from, caller, threads);
            let target = Some(target).filter(|_| caller == Caller::Keeps);
            row(
                &format!("{name} / tower + TpsBudget + recloser"),
                target,
                ours(),
                contestant(peers::owned(inner(pending)), u64::from, caller, threads),
            );
            row(
                &format!("{name} / the same in statics"),
                target,
                ours(),
                contestant(peers::leaked(inner(pending)), u64::from, caller, threads),
            );
        }
    }
    row(
        "ready / tower-resilience",
        Some(0.35),
        contestant(layers(AnyError).layer(inner(0)), u64::from, Caller::Keeps, 1),
        contestant(peers::resilience(inner(0), false), u64::from, Caller::Keeps, 1),
    );
}

fn rejections() {
    let inner = service_fn(|_: u64| ready(Err::<u64, _>(fmt::Error)));
    let (budget, retry, breaker) = layers(AnyError);
    let breaker =
        breaker.breaker(CircuitBreaker::classic(1, Duration::from_secs(3600), 1).unwrap());
    tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap()
        .block_on(breaker.layer(inner).oneshot(0))
        .unwrap_err();
    row(
        "open circuit / tower-resilience",
        Some(0.5),
        contestant((budget, retry, breaker).layer(inner), u64::from, Caller::Keeps, 1),
        contestant(peers::resilience(inner, true), u64::from, Caller::Keeps, 1),
    );
}

fn answer(request: Request<()>) -> std::future::Ready<Result<Response<()>, Infallible>> {
    drop(std::hint::black_box(request));
    ready(Ok(Response::new(())))
}

fn http_requests() {
    let mut request = Request::get("https://api.example.com/v1/items?page=2").body(()).unwrap();
    for number in 0..8 {
        let name = HeaderName::try_from(format!("x-header-{number}")).unwrap();
        request
            .headers_mut()
            .insert(name, HeaderValue::from_str("a value of a usual length").unwrap());
    }
    let mut once = request.clone();
    once.extensions_mut().insert(RetryOptions::new().max_retries(0));
    let copies = |request: Request<()>| move |_| request.clone();
    for (name, ours, target) in
        [("8 headers", request.clone(), 1.2), ("8 headers, no retries", once, 1.0)]
    {
        row(
            &format!("{name} / tower's Retry alone"),
            Some(target),
            contestant(
                layers(Http::client()).layer(service_fn(answer)),
                copies(ours),
                Caller::Keeps,
                1,
            ),
            contestant(
                peers::tower_retry(service_fn(answer)),
                copies(request.clone()),
                Caller::Keeps,
                1,
            ),
        );
    }
}

fn hosts() {
    for keys in [1000, 10_000] {
        let uris: Vec<Uri> = (0..keys)
            .map(|key| format!("https://host-{key}.example.com/").parse().unwrap())
            .collect();
        let request = move |number: u32| {
            let mut request = Request::new(());
            *request.uri_mut() = uris[number as usize * 7919 % uris.len()].clone();
            request
        };
        let (budget, retry, breaker) = layers(Http::client());
        row(
            &format!("per_host, {keys} keys / our unkeyed stack"),
            Some(1.6),
            contestant(
                (budget, retry, breaker.per_host()).layer(service_fn(answer)),
                request.clone(),
                Caller::Keeps,
                1,
            ),
            contestant(layers(Http::client()).layer(service_fn(answer)), request, Caller::Keeps, 1),
        );
    }
}

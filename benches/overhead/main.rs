//! The time that the default three layers add to a call, as a ratio to the peers' in one run.

mod llm;
mod peers;
mod requests;
mod store;
mod timing;

use std::{
    env, fmt,
    future::ready,
    process::{Command, ExitCode},
    time::Duration,
};

use timing::{Caller, after, contestant, heading, layers, row};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{AnyError, CircuitBreaker, CooldownLayer, Rate, RetryBudget, RetryBudgetLayer};

fn main() -> ExitCode {
    // Run for the whole workspace, this gets the features that the examples turn on.
    if tower_keel_core::internal::telemetry::METERED {
        let alone = Command::new(env::var("CARGO").unwrap_or("cargo".into()))
            .args(["bench", "-p", "tower-keel-benches", "--bench", "overhead", "--"])
            .args(env::args().skip(1))
            .status();
        return if alone.is_ok_and(|status| status.success()) {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
    }
    heading();
    numbers();
    rejections();
    requests::all();
    llm::all();
    fleets();
    ExitCode::SUCCESS
}

fn numbers() {
    let inner = |pending| service_fn(move |n: u64| after(pending, Ok::<_, fmt::Error>(n)));
    for (caller, how) in [(Caller::Keeps, ""), (Caller::Clones, ", cloned")] {
        for (state, pending, threads) in
            [("ready", 0, 1), ("ready", 0, 2), ("pending once", 1, 1), ("pending once", 1, 2)]
        {
            let name = format!("{state}{}{how}", if threads == 2 { ", 2 threads" } else { "" });
            let ours =
                || contestant(layers(AnyError).layer(inner(pending)), u64::from, caller, threads);
            row(
                &format!("{name} / tower + TpsBudget + recloser"),
                ours(),
                contestant(peers::owned(inner(pending)), u64::from, caller, threads),
            );
            row(
                &format!("{name} / the same in statics"),
                ours(),
                contestant(peers::leaked(inner(pending)), u64::from, caller, threads),
            );
        }
    }
    row(
        "ready / tower-resilience",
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
        contestant((budget, retry, breaker).layer(inner), u64::from, Caller::Keeps, 1),
        contestant(peers::resilience(inner, true), u64::from, Caller::Keeps, 1),
    );
}

fn fleets() {
    let inner = service_fn(|n: u64| after(0, Ok::<_, fmt::Error>(n)));
    // So high that no call waits.
    let rate = Rate::per_second(1_000_000_000).unwrap().burst(1_000_000_000).unwrap();
    let cooldown = || CooldownLayer::new(AnyError).rate(rate);
    for (threads, how) in [(1, ""), (2, ", 2 threads")] {
        let (budget, shared_cooldown) = store::with_fleet(|fleet| {
            let budget = RetryBudget::ratio(0.1).shared(fleet, "api").build().unwrap();
            (RetryBudgetLayer::new(budget), cooldown().shared(fleet, "api"))
        });
        let (local, retry, breaker) = layers(AnyError);
        let [ours, theirs] = [&budget, &local].map(|budget| {
            contestant((budget, &retry, &breaker).layer(inner), u64::from, Caller::Keeps, threads)
        });
        row(&format!("shared budget{how} / the same in the process"), ours, theirs);
        let [ours, theirs] = [(&budget, shared_cooldown), (&local, cooldown())].map(|it| {
            contestant(
                (it.0, &retry, it.1, &breaker).layer(inner),
                u64::from,
                Caller::Keeps,
                threads,
            )
        });
        row(&format!("shared budget and rate{how} / the same in the process"), ours, theirs);
    }
}

//! A short outage is made no longer, and the LLM preset waits a long one out.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use support::*;
use tokio::time::Instant;
use tower::{BoxError, Layer};
use tower_keel::{
    BoxClient, DeadlineLayer, StopReason,
    config::Config,
    http::{Http, summary},
    presets,
};
use tower_keel_core::internal::random::seed_this_thread;
use tower_keel_sim::{Report, Scenario, Scripted, Step};

use crate::{bare, defaults, seeds};

type Client = BoxClient<Request<String>, Response<()>>;

/// It answers with `status` for a time of `outage` that begins after a second.
fn provider(status: u16, outage: Duration) -> Scripted<Response<String>, Failure> {
    let start = Instant::now() + secs(1);
    Scripted::from_fn(move |_| match (start..start + outage).contains(&Instant::now()) {
        true => {
            Step::ok(Response::builder().status(status).body(String::new()).unwrap()).after(ms(5))
        }
        false => Step::ok(Response::default()).after(secs(1)),
    })
}

fn client<S, B>(service: S) -> Client
where
    S: tower::Service<Request<String>, Response = Response<B>, Error = BoxError, Future: Send>
        + Clone
        + Send
        + Sync
        + 'static,
    B: 'static,
{
    BoxClient::new(tower::util::MapResponse::new(service, |it: Response<B>| it.map(drop)))
}

fn prompt() -> Request<String> {
    Request::put("https://llm.test/v1").body(String::new()).unwrap()
}

async fn lost(client: &Client, workers: usize, calls: usize) -> usize {
    let results = stream::iter(0..calls).map(|_| client.send(prompt())).buffer_unordered(workers);
    results
        .filter(|result| std::future::ready(!result.as_ref().is_ok_and(|it| it.status() == 200)))
        .count()
        .await
}

#[test]
fn a_restart_loses_no_more_calls_than_with_no_middleware() {
    let lost = |report: Report| report.timeline().iter().map(|second| second.failures).sum::<u32>();
    for (seed, time, rate) in
        seeds().flat_map(|seed| [(seed, 1500, 50.0), (seed, 5000, 50.0), (seed, 3000, 500.0)])
    {
        let scenario = Scenario::outage(ms(time)).rate(rate);
        assert!(lost(defaults(&scenario, seed)) <= lost(bare(&scenario, seed)), "{scenario:?}");
    }
}

#[test]
fn the_client_preset_still_fails_fast() {
    let report = defaults(&Scenario::outage(secs(60)).rate(100.0), 1);
    assert!(report.latency(0.5) < secs(2) && report.latency(1.0) < secs(6), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_batch_loses_nothing_in_an_outage_of_up_to_two_minutes() {
    seed_this_thread(1);
    for (status, outage, workers) in
        [(503, 2, 200), (500, 2, 32), (500, 45, 3), (529, 119, 200), (503, 119, 1)]
    {
        let config: Config = toml::from_str("retry.wait_out = '2m'").unwrap();
        let clients: [&dyn Fn(_) -> Client; 3] = [
            &|provider| client(presets::llm().layer(provider)),
            &|provider| client(presets::client().wait_out(secs(120)).layer(provider)),
            &|provider| client(config.to_layer(Http::client()).layer(provider)),
        ];
        for client in clients {
            let (provider, start, calls) =
                (provider(status, secs(outage)), Instant::now(), 20 * workers);
            assert_eq!(
                lost(&client(provider.clone()), workers, calls).await,
                0,
                "{status}, {outage} s"
            );
            let wasted = provider.attempts() - calls;
            assert!(
                start.elapsed() < secs(2 * (20 + outage))
                    && wasted <= 2 * workers + 20 + 3 * outage as usize,
                "{wasted}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_no_longer_than_that_nor_past_its_deadline() {
    for seed in 0..40 {
        seed_this_thread(seed);
        let (llm, start) = (|| presets::llm().layer(provider(503, secs(9999))), Instant::now());
        let (patient, hurried) =
            (client(llm()), client(DeadlineLayer::new(Http::llm(), secs(20)).layer(llm())));
        tokio::time::sleep(secs(1)).await;
        let response = hurried.send(prompt()).await.unwrap();
        assert!(summary(&response).reason() == StopReason::Deadline && start.elapsed() < secs(21));

        let start = Instant::now();
        assert_eq!(lost(&patient, 50, 50).await, 50);
        assert!((secs(120)..secs(135)).contains(&start.elapsed()), "{seed}: {:?}", start.elapsed());
    }
}

#[test]
fn the_llm_preset_hides_a_brownout_and_escapes_an_overload() {
    for seed in seeds() {
        let report =
            Scenario::errors(0.3).rate(100.0).lasting(secs(600)).run(seed, presets::llm).unwrap();
        assert!(report.success_rate() >= 0.97, "{report}");
        let report = Scenario::overload().run(seed, presets::llm).unwrap();
        assert!(
            report.success_rate() >= 0.99 && report.recovery().is_some_and(|it| it <= secs(10)),
            "{report}"
        );
    }
}

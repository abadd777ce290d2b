//! What the further requests of a download wait for, and what they cost a budget.

use http::Request;
use support::*;
use tokio::time::Instant;
use tower::Layer;
use tower_keel::{CircuitBreaker, RetryBudget, RetryBudgetLayer, presets};

use crate::{
    events::{Beat, read},
    file_server::*,
    resuming::layer,
};

#[tokio::test(start_paused = true)]
async fn the_budget_pays_for_requests_that_bring_nothing_whether_it_is_above_or_beneath() {
    for (later, bytes, requests, left) in [(cut_after(10), SIZE, 61, 2), (cut_after(0), 400, 4, 0)]
    {
        for is_above in [true, false] {
            let budget = RetryBudget::ratio(0.0).reserve(2).window(secs(600)).build().unwrap();
            let (server, asked) = server([cut_after(400), later.clone()]);
            let response = match is_above {
                true => {
                    send(
                        &(RetryBudgetLayer::new(budget.clone()), layer()).layer(server),
                        Request::new(()),
                    )
                    .await
                }
                false => {
                    send(
                        &(layer(), presets::client().budget(budget.clone())).layer(server),
                        Request::new(()),
                    )
                    .await
                }
            };
            let got = read(response.unwrap().into_body()).await.0.len();
            assert_eq!((got, asked.count(), budget.balance()), (bytes, requests, left));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_is_one_call_for_a_budget_beneath_however_often_it_is_cut() {
    let budget = RetryBudget::ratio(1.0).reserve(0).build().unwrap();
    let (server, asked) = server([cut_after(300)]);
    let client = (layer(), RetryBudgetLayer::new(budget.clone())).layer(server);
    let bytes = read(send(&client, Request::new(())).await.unwrap().into_body()).await.0.len();
    assert_eq!((bytes, asked.count(), budget.balance()), (SIZE, 4, 1));
}

#[tokio::test(start_paused = true)]
async fn a_bucket_hears_once_of_a_download_that_fails_at_its_head() {
    let bucket = RetryBudget::token_bucket(10.0).retry_cost(0.0).failure_cost(1.0).build().unwrap();
    let (full, (server, _)) = (bucket.balance(), server([Turn { status: Some(503), ..WHOLE }]));
    let client = (RetryBudgetLayer::new(bucket.clone()), layer()).layer(server);
    assert_eq!(send(&client, Request::new(())).await.unwrap().status(), 503);
    assert_eq!(full - bucket.balance(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_blip_that_cuts_more_downloads_than_the_budget_allows_loses_none() {
    let layers = (layer(), presets::client());
    let download = async |_| {
        let client = layers.layer(server([cut_after(400), WHOLE]).0);
        read(send(&client, Request::new(())).await.unwrap().into_body()).await.0
    };
    assert_eq!(futures_util::future::join_all((0..40).map(download)).await, vec![file(0); 40]);
}

#[tokio::test(start_paused = true)]
async fn it_waits_for_the_backoff_and_for_an_open_circuit() {
    let (breaker, server) = (
        CircuitBreaker::classic(1, secs(20), 1).unwrap(),
        server([cut_after(400), Turn { status: Some(503), ..WHOLE }, WHOLE]).0,
    );
    let resume = layer().policy(quick().fixed_delay(secs(2)).build().unwrap());
    let (client, start) =
        ((resume, presets::client().breaker(breaker)).layer(server), Instant::now());
    assert_eq!(read(send(&client, Request::new(())).await.unwrap().into_body()).await.0, file(0));
    assert_eq!(start.elapsed(), secs(22));
}

#[tokio::test(start_paused = true)]
async fn a_hint_that_is_longer_than_the_silence_is_kept_to_over_a_retry() {
    let busy = Turn { status: Some(429), validator: &[("retry-after", "45")], ..WHOLE };
    let (client, start) = (
        (layer(), presets::client()).layer(server([cut_after(400), busy, WHOLE]).0),
        Instant::now(),
    );
    assert_eq!(read(send(&client, Request::new(())).await.unwrap().into_body()).await.0, file(0));
    assert!(start.elapsed() >= secs(45));
}

#[tokio::test(start_paused = true)]
async fn a_short_part_that_is_whole_is_followed_at_once_and_one_that_ends_early_is_not() {
    let ends_early = Turn { ending: Some((100, Beat::Wait(secs(0)))), ..WHOLE };
    for (later, delays) in [(Turn { at_most: 100, ..WHOLE }, 1), (ends_early, 6)] {
        let resume = layer().policy(quick().fixed_delay(secs(1)).build().unwrap());
        let (client, start) = (resume.layer(server([cut_after(400), later]).0), Instant::now());
        let (bytes, _) = read(send(&client, Request::new(())).await.unwrap().into_body()).await;
        assert_eq!((bytes.len(), start.elapsed().as_secs()), (SIZE, delays));
    }
}

//! What counts against the total limit, and for how long.

use std::{io, panic::resume_unwind};

use axum::body::Body;
use futures_util::{StreamExt, future::join, stream};
use http::Method;
use support::{log::Log, server::*, *};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};
use tower::{Layer, ServiceExt, service_fn};
use tower_keel::{
    RetryLayer, StopReason,
    http::{Http, set_total_replay_limit, summary},
};

use crate::upload::*;

/// Sets the limit, and keeps the other tests waiting.
async fn total_limit(bytes: usize) -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::const_new(());
    let turn = TURN.lock().await;
    set_total_replay_limit(bytes);
    turn
}

/// Whether an upload of this length is retried.
async fn has_room_for(length: usize) -> bool {
    let service = retry(Http::client()).layer(Backend::new().service());
    service.oneshot(put(frames(length))).await.unwrap().status().is_success()
}

#[tokio::test(start_paused = true)]
async fn past_the_total_a_request_is_sent_once_and_whole() {
    let _turn = total_limit(MIB / 2).await;
    assert!(has_room_for(MIB / 2).await);

    let (backend, log) = (Backend::new(), Log::capture());
    let service = (retry(Http::client()), hedge()).layer(backend.service());
    let response = service.oneshot(put(frames(MIB / 2 + 1))).await.unwrap();
    assert_eq!(summary(&response).reason(), StopReason::NotReplayable);
    assert_eq!((response.status(), backend.received.all()), (status(503), vec![MIB / 2 + 1]));
    let told = log.lines().concat().matches(r#"body not kept limit="total""#).count();
    assert_eq!(told, 1);
}

#[tokio::test(start_paused = true)]
async fn a_short_stream_takes_little_and_a_body_in_memory_nothing() {
    let _turn = total_limit(128).await;
    assert!(has_room_for(100).await);

    set_total_replay_limit(0);
    assert!(!has_room_for(1).await);
    let whole = axum::body::to_bytes(put(frames(2 * MIB)).into_body(), usize::MAX).await.unwrap();
    let backend = Backend::new();
    let service = (retry(Http::client()), hedge()).layer(backend.service());
    service.oneshot(request(Method::PUT, URL, Body::from(whole))).await.unwrap();
    assert_eq!(backend.received.all(), [2 * MIB; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_hedge_share_one_copy_up_to_the_last_attempt() {
    let _turn = total_limit(MIB).await;
    for attempts in [2, 3] {
        let backend = Backend::new();
        let policy = quick().max_attempts(attempts).build().unwrap();
        let service = (RetryLayer::new(Http::client()).policy(policy), hedge());
        service.layer(backend.service()).oneshot(put(frames(MIB))).await.unwrap();
        assert_eq!(backend.received.all(), [MIB; 4]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_retry_and_a_hedge_share_one_copy_of_reqwests_body() {
    let _turn = total_limit(MIB).await;
    let backend = Backend::new();
    let client = service_fn(|mut request: reqwest::Request| {
        backend.clone().answer(request.body_mut().take().unwrap())
    });
    let mut request = reqwest::Request::new(Method::PUT, URL.parse().unwrap());
    *request.body_mut() = Some(reqwest::Body::wrap_stream(frames(MIB)));
    (retry(Http::client()), hedge()).layer(client).oneshot(request).await.unwrap();
    assert_eq!(backend.received.all(), [MIB; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_body_past_a_limit_gives_its_room_back_while_it_is_still_being_sent() {
    let _turn = total_limit(MIB).await;
    for own_limit in [MIB / 2, 2 * MIB] {
        let protocol = Http::client().replay_limit(own_limit);
        let service = (retry(protocol.clone()), retry(protocol)).layer(Backend::new().service());
        let endless = service.oneshot(put(frames(MIB + 1).chain(stream::pending())));
        let (endless, has_room) = join(timeout(secs(9), endless), async {
            sleep(secs(1)).await;
            has_room_for(MIB).await
        })
        .await;
        assert!(endless.is_err() && has_room);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_holds_its_room_until_it_is_cancelled() {
    let _turn = total_limit(MIB).await;
    // In the first attempt, the hedge's copy and the retry.
    for cancelled_after in [ms(20), ms(510), ms(1600)] {
        let service = (retry(Http::client()), hedge()).layer(Backend::new().service());
        let mut call = Box::pin(service.oneshot(put(frames(MIB))));
        timeout(cancelled_after, &mut call).await.unwrap_err();
        assert!(!has_room_for(MIB).await);
        drop(call);
        assert!(has_room_for(MIB).await);
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_fails_or_panics_gives_its_room_back() {
    let _turn = total_limit(MIB).await;
    let endings: [fn() -> io::Error; 2] =
        [|| io::Error::other("cut"), || resume_unwind(Box::new(()))];
    for ending in endings {
        let service = (retry(Http::client()), hedge()).layer(Backend::new().service());
        let cut = frames(MIB / 2).chain(stream::once(async move { Err(ending()) }));
        assert!(!matches!(tokio::spawn(service.oneshot(put(cut))).await, Ok(Ok(_))));
        assert!(has_room_for(MIB).await);
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn a_body_that_is_not_kept_is_counted_once_by_the_limit_that_it_met() {
    let _turn = total_limit(MIB / 2).await;
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    for (own_limit, length) in [(MIB, 100), (99, 100), (MIB, MIB), (MIB, MIB)] {
        let protocol = Http::client().replay_limit(own_limit);
        let layers = (retry(protocol.clone()), retry(protocol), hedge());
        layers.layer(Backend::new().service()).oneshot(put(frames(length))).await.unwrap();
    }
    let page = recorder.handle().render();
    assert!(page.contains("# HELP keel_bodies_not_kept_total"));
    assert!(page.contains("keel_bodies_not_kept_total{limit=\"request\"} 1\n"), "{page}");
    assert!(page.contains("keel_bodies_not_kept_total{limit=\"total\"} 2\n"), "{page}");
}

//! Bodies that are replayed by cloning them.

use std::{
    convert::Infallible,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{Method, Request, Response};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use support::{server::*, *};
use tower::{Layer, ServiceExt};
use tower_keel::{
    HedgeLayer, StopReason,
    http::{Http, ReplayBody, summary},
};
use tower_keel_sim::{Scripted, Step};

/// Its clones share one cursor.
#[derive(Clone)]
struct Shared(Arc<Mutex<Full<Bytes>>>);

fn shared() -> Shared {
    Shared(Arc::new(Mutex::new("data".into())))
}

impl Body for Shared {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Pin::new(&mut *self.0.lock().unwrap()).poll_frame(cx)
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().unwrap().size_hint()
    }
}

fn bodies(upstream: &Upstream) -> Vec<Bytes> {
    upstream.seen.all().into_iter().map(|seen| seen.body).collect()
}

#[tokio::test]
async fn a_drained_clone_is_not_sent_and_a_whole_one_is() {
    let layer = retry(Http::client().clone_bodies());
    let upstream = Upstream::statuses(&[503]).await;
    let put = request(Method::PUT, &upstream.url, shared());
    let response = layer.layer(hyper_client()).oneshot(put).await.unwrap();
    assert_eq!(summary(&response).reason(), StopReason::NotReplayable);
    assert_eq!(bodies(&upstream), ["data"]);

    let upstream = Upstream::statuses(&[503]).await;
    let put = request(Method::PUT, &upstream.url, Full::<Bytes>::from("data"));
    layer.layer(hyper_client()).oneshot(put).await.unwrap();
    assert_eq!(bodies(&upstream), ["data"; 4]);
}

#[tokio::test]
async fn a_shared_cursor_is_replayed_by_recording_it() {
    let upstream = Upstream::statuses(&[503]).await;
    let put = request(Method::PUT, &upstream.url, ReplayBody::new(shared()));
    retry(Http::client()).layer(hyper_client()).oneshot(put).await.unwrap();
    assert_eq!(bodies(&upstream), ["data"; 4]);
}

#[tokio::test(start_paused = true)]
async fn a_checked_clone_is_hedged_only_if_it_is_empty() {
    for (body, copies) in [("data", 1), ("", 2)] {
        let slow = Scripted::<_, Failure>::from_fn(|_| Step::ok(Response::new(())).after(secs(1)));
        let hedge = HedgeLayer::new(Http::client().clone_bodies(), ms(10));
        hedge.layer(slow.clone()).oneshot(Request::new(body.to_owned())).await.unwrap();
        assert_eq!(slow.attempts(), copies);
    }
}

/// The same, but nothing shows how much is left.
#[derive(Clone)]
struct Opaque(Shared);

impl Body for Opaque {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        Pin::new(&mut self.0).poll_frame(cx)
    }
}

#[tokio::test]
async fn a_clone_that_cannot_be_checked_is_not_sent() {
    let upstream = Upstream::statuses(&[503]).await;
    let put = request(Method::PUT, &upstream.url, Opaque(shared()));
    retry(Http::client().clone_bodies()).layer(hyper_client()).oneshot(put).await.unwrap();
    assert_eq!(bodies(&upstream), ["data"]);
}

//! Streamed uploads, and a backend that checks them.

use std::{io, sync::LazyLock};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{Method, Request, Response, StatusCode};
use http_body::Body;
use http_body_util::BodyExt;
use support::{server::request, *};
use tokio::time::{Instant, sleep};
use tower::BoxError;
use tower_keel::{HedgeLayer, http::Http};

pub const MIB: usize = 1 << 20;
pub const URL: &str = "http://backend.test/";

static DATA: LazyLock<Vec<u8>> =
    LazyLock::new(|| (0..2 * MIB).map(|at| (at % 251) as u8).collect());

/// Each frame is a buffer of its own, as those from a file or a socket are.
pub fn frames(length: usize) -> impl Stream<Item = io::Result<Bytes>> + Send {
    stream::iter(DATA[..length].chunks(20_000)).map(|piece| Ok(Bytes::copy_from_slice(piece)))
}

pub fn put(
    frames: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
) -> Request<axum::body::Body> {
    request(Method::PUT, URL, axum::body::Body::from_stream(frames))
}

pub fn hedge() -> HedgeLayer<Http> {
    HedgeLayer::new(Http::client().repeat_any_method(), ms(500))
}

/// Takes a second to answer, and fails the attempts that begin in its first second.
#[derive(Clone)]
pub struct Backend {
    recovers: Instant,
    /// The length of each body that was read to its end.
    pub received: Notes<usize>,
}

impl Backend {
    pub fn new() -> Self {
        Self { recovers: Instant::now() + secs(1), received: Notes::default() }
    }

    pub async fn answer(
        self,
        mut body: impl Body<Data = Bytes, Error: Into<BoxError>> + Unpin,
    ) -> Result<Response<()>, BoxError> {
        let (is_up, mut length) = (Instant::now() >= self.recovers, 0);
        while let Some(frame) = body.frame().await.transpose().map_err(Into::into)? {
            let data = frame.into_data().unwrap();
            assert!(data == DATA[length..][..data.len()], "wrong bytes after {length}");
            length += data.len();
            drop(data);
            sleep(ms(1)).await;
        }
        self.received.add(length);
        sleep(secs(1)).await;
        let status = if is_up { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        Ok(Response::builder().status(status).body(())?)
    }

    pub fn service(
        &self,
    ) -> tower::util::BoxCloneService<Request<axum::body::Body>, Response<()>, BoxError> {
        let backend = self.clone();
        tower::util::BoxCloneService::new(tower::service_fn(move |request: Request<_>| {
            backend.clone().answer(request.into_body())
        }))
    }
}

//! Giving a response hyper's own body type again, after a layer has wrapped it.
//!
//! A config's layer keeps its service's types, and only a connection can make an `Incoming`. So the body goes
//! through one that is in memory.

use std::{convert::Infallible, future::pending, pin::pin};

use bytes::Bytes;
use futures_util::future::select;
use http::{Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Empty};
pub use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tower_keel_core::BoxError;

const PIPE_SIZE: usize = 64 << 10;

/// `response` with the same data and trailers. An error of its body shows as a cut.
pub async fn into_incoming(
    response: Response<impl Body<Data = Bytes, Error = BoxError> + Send + 'static>,
) -> Result<Response<Incoming>, BoxError> {
    let ((head, body), (near, far)) = (response.into_parts(), duplex(PIPE_SIZE));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(near)).await?;
    let write = async {
        _ = write_chunks(body, far).await;
        pending::<Infallible>().await
    };
    // The connection ends once the reader has finished or left, and that drops the body.
    tokio::spawn(async { _ = select(pin!(connection), pin!(write)).await });
    let relayed = sender.send_request(Request::new(Empty::<Bytes>::new())).await?;
    Ok(Response::from_parts(head, relayed.into_body()))
}

async fn write_chunks(
    body: impl Body<Data = Bytes, Error = BoxError>,
    mut pipe: DuplexStream,
) -> Result<(), BoxError> {
    // hyper takes no response before it has sent its request.
    pipe.read_u8().await?;
    pipe.write_all(b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n").await?;
    let (mut body, mut end) = (pin!(body), b"0\r\n".to_vec());
    while let Some(frame) = body.frame().await.transpose()? {
        if let Some(data) = frame.data_ref().filter(|data| !data.is_empty()) {
            pipe.write_all(&[format!("{:x}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat())
                .await?;
        }
        for (name, value) in frame.trailers_ref().into_iter().flatten() {
            end.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
    }
    Ok(pipe.write_all(&[&end[..], b"\r\n"].concat()).await?)
}

//! Servers and clients on loopback.

use std::{io, net::SocketAddr};

use axum::{
    Router,
    extract::Request,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode, Uri};
use http_body_util::BodyExt;
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpSocket, TcpStream},
};
use tower_keel::{RetryLayer, http::ReqwestClient};

use crate::{Notes, quick, secs};

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves `app` until the test's runtime ends, and returns its URL.
pub async fn serve(app: Router) -> String {
    let (listener, address) = listen().await;
    tokio::spawn(axum::serve(listener, app).into_future());
    format!("http://{address}")
}

/// A port that is ours but refuses connections, until the socket is made to listen.
pub fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

/// A request as the server received it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub trailers: Option<HeaderMap>,
}

/// A server that reads each request whole and follows a script.
pub struct Upstream {
    pub url: String,
    pub seen: Notes<Seen>,
}

impl Upstream {
    /// Answers the nth request, counted from 1, with `script(n)`.
    pub async fn start<R: IntoResponse>(
        script: impl Fn(usize) -> R + Clone + Send + Sync + 'static,
    ) -> Self {
        let seen = Notes::default();
        let notes = seen.clone();
        let handler = async move |request: Request| -> Response {
            let (head, body) = request.into_parts();
            let Ok(body) = body.collect().await else {
                return StatusCode::BAD_REQUEST.into_response();
            };
            let trailers = body.trailers().cloned();
            let seen = Seen {
                method: head.method,
                uri: head.uri,
                headers: head.headers,
                body: body.to_bytes(),
                trailers,
            };
            script(notes.add(seen)).into_response()
        };
        Self { url: serve(Router::new().fallback(handler)).await, seen }
    }

    /// The URL of an LLM API's chat.
    pub fn chat(&self) -> String {
        format!("{}/v1/chat/completions", self.url)
    }

    /// Answers with these statuses in order, then with the last one.
    pub async fn statuses(statuses: &[u16]) -> Self {
        let statuses: Vec<_> = statuses.iter().copied().map(status).collect();
        Self::start(move |number| statuses[number.min(statuses.len()) - 1]).await
    }
}

pub fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap()
}

/// A client builder that ignores the machine's proxy settings and leaves retries to us.
pub fn reqwest_builder() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().retry(reqwest::retry::never()).tls_certs_only([])
}

pub fn reqwest_client() -> reqwest::Client {
    reqwest_builder().build().unwrap()
}

/// Our own, whose redirects the layers know of.
pub fn own_client() -> ReqwestClient {
    ReqwestClient::from_builder(reqwest_builder()).unwrap()
}

pub fn reqwest_request(method: Method, url: &str) -> reqwest::Request {
    reqwest::Request::new(method, url.parse().unwrap())
}

pub fn hyper_client<B>() -> Client<HttpConnector, B>
where
    B: axum::body::HttpBody<Data: Send> + Send,
{
    Client::builder(TokioExecutor::new()).build_http()
}

pub fn request<B>(method: Method, url: &str, body: B) -> http::Request<B> {
    http::Request::builder().method(method).uri(url).body(body).unwrap()
}

/// The default retry over `protocol`, but with delays of 1 ms.
pub fn retry<P>(protocol: P) -> RetryLayer<P> {
    RetryLayer::new(protocol).policy(quick().build().unwrap())
}

/// A server that hands its nth connection, counted from 1, to `script`. Returns its URL
/// and a note for each connection.
pub async fn serve_raw<F>(
    script: impl Fn(usize, TcpStream) -> F + Send + 'static,
) -> (String, Notes<()>)
where
    F: Future<Output: Send> + Send + 'static,
{
    let ((listener, address), connections) = (listen().await, Notes::default());
    let notes = connections.clone();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(script(notes.add(()), socket));
        }
    });
    (format!("http://{address}"), connections)
}

/// Reads the head of an HTTP/1.1 request, and nothing after it.
pub async fn read_head(socket: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        head.push(socket.read_u8().await?);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}

/// Reads the head of an HTTP/1.1 request, and writes `response` as it is.
pub async fn answer(socket: &mut TcpStream, response: &str) -> io::Result<()> {
    read_head(socket).await?;
    socket.write_all(response.as_bytes()).await
}

pub const RAW_OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok";

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(secs(30), future).await.expect("hung")
}

//! An upstream in a process of its own, so that it can be killed.

use std::{
    env, fs,
    io::{self, Write},
    net::SocketAddr,
    path::Path,
    process::{self, Stdio},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{Path as Id, State},
    response::{IntoResponse, Response},
    routing::{any, get},
};
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Method, StatusCode};
use support::*;
use tokio::{
    net::TcpSocket,
    process::{Child, Command},
    time::{sleep, timeout},
};

pub const OVERLOADED: &str = "event: error\ndata: {\"error\":{\"type\":\"overloaded_error\"}}\n\n";

/// Up to 8 KiB that only this request has.
pub fn body_of(id: u64) -> Bytes {
    (0..1 + id * 7919 % 1024).flat_map(|word| (id << 16 | word).to_le_bytes()).collect()
}

/// Runs this test again, to serve on `address`. It writes the requests that it echoes into the `ledger`.
pub fn start(address: SocketAddr, ledger: &Path) -> Child {
    let mut upstream = Command::new(env::current_exe().unwrap());
    upstream.args(["--ignored", "soak::connections"]).stdout(Stdio::null());
    upstream.env("SOAK_ADDRESS", address.to_string()).env("SOAK_LEDGER", ledger);
    upstream.kill_on_drop(true).spawn().unwrap()
}

/// Serves, if [`start`] began this process. Tells whether it did.
pub async fn serves() -> bool {
    let (Ok(address), Ok(ledger)) = (env::var("SOAK_ADDRESS"), env::var("SOAK_LEDGER")) else {
        return false;
    };
    let app = Router::new()
        .route("/echo/{id}", any(echo))
        .route("/limited/{id}", any(limited))
        .route("/events/{id}", get(events))
        .route("/file/{id}", get(file))
        .with_state(Arc::new(fs::OpenOptions::new().append(true).open(ledger).unwrap()));
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseaddr(true).unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    // It ends by itself, should the soak not live to kill it.
    _ = timeout(secs(300), axum::serve(socket.listen(2048).unwrap(), app)).await;
    true
}

type Ledger = State<Arc<fs::File>>;

fn next_number() -> u64 {
    static ANSWERS: AtomicU64 = AtomicU64::new(0);
    ANSWERS.fetch_add(1, Relaxed)
}

async fn echo(ledger: Ledger, method: Method, Id(id): Id<u64>, body: Bytes) -> Bytes {
    let line = format!("{} {id}\n", if body == body_of(id) { method.as_str() } else { "ALTERED" });
    (&**ledger).write_all(line.as_bytes()).unwrap();
    // Time for a kill to catch requests that are processed and not yet answered.
    sleep(ms(50)).await;
    body
}

async fn limited(ledger: Ledger, method: Method, id: Id<u64>, body: Bytes) -> Response {
    match next_number() % 50 {
        0 => (StatusCode::TOO_MANY_REQUESTS, [("retry-after-ms", "20")]).into_response(),
        _ => echo(ledger, method, id, body).await.into_response(),
    }
}

/// Its first line is a mark that no other answer has. So is its last, unless it is [`OVERLOADED`].
async fn events(Id(id): Id<u64>) -> Response {
    let number = next_number();
    let mark = format!(": {} {number}\n\n", process::id());
    let rest = match number % 8 {
        0 => OVERLOADED.into(),
        _ => format!("data: {id}\n\n{mark}"),
    };
    let body = slowly([Ok(mark.into()), Ok(rest.into())]);
    ([("content-type", "text/event-stream")], body).into_response()
}

/// Every other answer is cut in the middle.
async fn file(Id(id): Id<u64>, headers: HeaderMap) -> Response {
    let start = headers.get("range").map(|range| {
        let range = range.to_str().unwrap().trim_start_matches("bytes=");
        range.split('-').next().unwrap().parse::<usize>().unwrap()
    });
    let whole = body_of(id);
    let mut part = whole.slice(start.unwrap_or(0)..);
    let mut head = Response::builder().header("etag", "\"1\"").header("content-length", part.len());
    if let Some(start) = start {
        let range = format!("bytes {start}-{}/{}", whole.len() - 1, whole.len());
        head = head.status(206).header("content-range", range);
    }
    let first = part.split_to(part.len() / 2);
    let rest =
        if next_number().is_multiple_of(2) { Ok(part) } else { Err(io::Error::other("cut")) };
    head.body(slowly([Ok(first), rest])).unwrap()
}

fn slowly(chunks: [io::Result<Bytes>; 2]) -> Body {
    Body::from_stream(stream::iter(chunks).then(async |chunk| {
        sleep(ms(10)).await;
        chunk
    }))
}

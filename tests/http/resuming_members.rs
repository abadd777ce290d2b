//! A download that goes on at another member of a failover.

use futures_util::{StreamExt, stream};
use http::Method;
use support::{server::*, *};
use tokio::io::AsyncWriteExt;
use tower::Layer;
use tower_keel::{Member, presets};

use crate::{events::read, resuming::layer};

#[tokio::test]
async fn it_goes_on_at_a_member_with_another_base_path_but_not_at_another_file() {
    const REST: &str =
        "206 Partial\r\netag: \"7\"\r\ncontent-range: bytes 4-7/8\r\ncontent-length: 4\r\n\r\n way";
    const HALF: &str = "200 OK\r\netag: \"7\"\r\ncontent-length: 8\r\n\r\nhalf";
    const BUSY: &str = "503 Busy\r\ncontent-length: 0\r\n\r\n";
    const MOVED: &str =
        "302 Found\r\nlocation: other\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
    let answering = |first: &'static str, then: &'static str| {
        serve_raw(move |number, mut socket| async move {
            let is_other = read_head(&mut socket).await.unwrap().contains("other ");
            let answer = if number == 1 || first == MOVED && !is_other { first } else { then };
            socket.write_all(format!("HTTP/1.1 {answer}").as_bytes()).await
        })
    };
    for (second, expected) in [(REST, Some("half way")), (MOVED, None)] {
        let ((a, _), (b, _)) = (answering(HALF, BUSY).await, answering(second, REST).await);
        let members = crate::failover::members(&[&format!("{a}/a"), &format!("{b}/mirror/b?v=1")]);
        let client = layer().layer(presets::client().failover(members).unwrap());
        let response = send(&client, reqwest_request(Method::GET, "http://any/file")).await;
        assert_eq!(response.unwrap().text().await.ok().as_deref(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_download_leaves_a_member_that_stalls_or_sends_nothing() {
    /// It sends one of the four bytes for each of its first `good` requests and is then cut. After that it sends
    /// none, and `stalls` or ends.
    fn member(
        etag: &'static str,
        good: usize,
        stalls: bool,
        asked: Notes<()>,
    ) -> tower_keel::BoxClient<http::Request<()>, http::Response<axum::body::Body>> {
        tower_keel::BoxClient::new(tower::service_fn(move |request: http::Request<()>| {
            let from =
                request.headers().get("range").map_or(0, |it| usize::from(it.as_bytes()[6] - b'0'));
            let head = http::Response::builder().header("etag", etag);
            let head = head.status(206).header("content-range", format!("bytes {from}-3/4"));
            let data = (asked.add(()) <= good).then(|| std::io::Result::Ok(&"file"[from..=from]));
            let end = if stalls && data.is_none() {
                stream::pending().boxed()
            } else {
                stream::empty().boxed()
            };
            std::future::ready(
                head.body(axum::body::Body::from_stream(stream::iter(data).chain(end))),
            )
        }))
    }

    for (stalls, second_etag, expected) in
        [(true, "\"7\"", Some([2, 3])), (false, "\"7\"", Some([2, 3])), (true, "\"8\"", None)]
    {
        let asked = [Notes::default(), Notes::default()];
        let members = [
            Member::new("a", member("\"7\"", 1, stalls, asked[0].clone())),
            Member::new("b", member(second_etag, 9, false, asked[1].clone())).priority(1),
        ];
        let client = layer().layer(presets::client().failover(members).unwrap());
        let (data, error) =
            read(send(&client, request(Method::GET, "/", ())).await.unwrap().into_body()).await;
        assert_eq!(
            error.is_none().then(|| asked.each_ref().map(Notes::count)),
            expected,
            "{error:?}"
        );
        assert_eq!(data, if expected.is_some() { &b"file"[..] } else { b"f" });
    }

    // Such members cost the downloads none of their attempts and none of the budget, and are soon asked last.
    let asked = [(); 6].map(|()| Notes::default());
    let members = (0..6).map(|at| {
        let good = if at == 5 { usize::MAX } else { 0 };
        Member::new(at.to_string(), member("\"7\"", good, at == 0, asked[at].clone()))
            .priority(at as u32)
    });
    let client = layer().layer(presets::client().failover(members).unwrap());
    for _ in 0..30 {
        let response = send(&client, request(Method::GET, "/", ())).await.unwrap();
        assert_eq!(read(response.into_body()).await.0, &b"file"[..]);
    }
    assert!(asked[0].count() < 5, "{}", asked[0].count());
}

use std::convert::Infallible;

use http::{HeaderValue, Method, Request, Response};
use support::{server::*, *};
use tower::{Layer, service_fn};
use tower_keel::{
    Member, VerdictKind,
    http::{EndpointLayer, Http},
    presets,
    protocol::Classify,
};

async fn sent_by(
    endpoint: EndpointLayer,
    request: Request<()>,
) -> Result<Response<Request<()>>, tower::BoxError> {
    let mirror = service_fn(async |request| Ok::<_, Infallible>(Response::new(request)));
    send(&endpoint.layer(mirror), request).await
}

#[tokio::test]
async fn the_path_goes_below_the_base_and_the_queries_are_joined() {
    for (base, uri, expected) in [
        ("http://a", "/", "http://a/"),
        (" HTTPS://a:8/v1/\n", "http://user:pw@b/x%2Fy//?q=1&r", "https://a:8/v1/x%2Fy//?q=1&r"),
        (
            "http://a/v1?v=2&key=own",
            "/x?v=1&key=theirs&monkey=3",
            "http://a/v1/x?monkey=3&v=2&key=own",
        ),
        ("http://a", "/x?key=theirs&access_token=theirs", "http://a/x"),
        ("http://a", "/x?apiKey=theirs&API_KEY=theirs&keys=1&key", "http://a/x?keys=1&key"),
        ("http://a", "//evil.invalid/", "http://a//evil.invalid/"),
        ("http://[::1]", "*", "http://[::1]/*"),
    ] {
        let sent = sent_by(EndpointLayer::new(base).unwrap(), request(Method::GET, uri, ())).await;
        assert_eq!(sent.unwrap().body().uri().to_string(), expected);
    }
}

#[tokio::test]
async fn a_path_that_is_too_long_or_leaves_the_base_is_the_callers_fault() {
    for path in [&"/".repeat(65_530), "/a/../../admin", "/%2E./admin"] {
        let sent =
            sent_by(EndpointLayer::new("http://a/v1").unwrap(), request(Method::GET, path, ()))
                .await;
        assert_eq!(Http::client().classify(&sent).kind(), VerdictKind::Local);
    }
    assert_eq!(
        EndpointLayer::new("http://a").unwrap().bearer("\n").unwrap_err().setting(),
        "bearer"
    );
}

#[tokio::test]
async fn one_members_credentials_never_reach_another() {
    let (a, b, c) = (
        Upstream::statuses(&[503]).await,
        Upstream::statuses(&[503]).await,
        Upstream::statuses(&[503, 200]).await,
    );
    let endpoints = [
        EndpointLayer::new(&a.url).unwrap().forward_credentials(),
        EndpointLayer::new(&b.url)
            .unwrap()
            .bearer("old")
            .unwrap()
            .bearer("of b\n")
            .unwrap()
            .header("X-Own", "of b")
            .unwrap(),
        EndpointLayer::new(&c.url).unwrap().header("x-api-key", "of c").unwrap(),
    ];
    let members = (0..)
        .zip(endpoints)
        .map(|(at, it)| Member::new(at.to_string(), it.layer(reqwest_client())).priority(at));
    let client = presets::client().policy(quick().build().unwrap()).failover(members).unwrap();
    let mut marked = HeaderValue::from_static("of a");
    marked.set_sensitive(true);
    let mut request = reqwest_client()
        .get("http://any/")
        .header("x-token", marked)
        .header("accept", "kept")
        .header("host", "any");
    for name in ["authorization", "cookie", "api-key", "openai-organization"] {
        request = request.header(name, "of a");
    }
    assert_eq!(client.send(request.build().unwrap()).await.unwrap().status(), 200);

    for (upstream, own, count) in [(a, "of a", 5), (b, "of b", 2), (c, "of c", 1)] {
        assert_eq!(upstream.seen.count(), 2);
        for Seen { headers, .. } in upstream.seen.all() {
            let secrets: Vec<_> = headers
                .values()
                .map(|it| it.to_str().unwrap())
                .filter(|it| it.contains("of "))
                .collect();
            assert!(
                secrets.len() == count && secrets.iter().all(|it| it.ends_with(own)),
                "{secrets:?}"
            );
            assert!(
                headers["accept"] == "kept"
                    && upstream.url.ends_with(headers["host"].to_str().unwrap())
            );
        }
    }
}

#[test]
fn no_error_and_no_debug_text_shows_a_credential() {
    let endpoint = || EndpointLayer::new("http://a/secret?key=secret").unwrap();
    let urls = [
        "a/secret",
        "ftp://a/secret",
        "http://me:secret@a",
        "http://a:99999/secret",
        "http://a/ secret",
    ];
    let errors = urls
        .map(EndpointLayer::new)
        .into_iter()
        .chain([endpoint().bearer("sec\nret secret"), endpoint().header("Bearer secret", "")]);
    for error in errors.map(Result::unwrap_err) {
        assert!(
            error.to_string().contains("` must be ")
                && !format!("{error} {error:?}").contains("secret")
        );
    }
    assert!(!format!("{:?}", endpoint().bearer("secret").unwrap().layer(())).contains("secret"));
}

#[tokio::test]
async fn a_delete_or_a_patch_is_not_sent_without_a_parameter_that_may_be_its_filter() {
    let upstream = Upstream::statuses(&[200]).await;
    let endpoint = || EndpointLayer::new(&format!("{}?key=own", upstream.url)).unwrap();
    for method in [Method::DELETE, Method::PATCH] {
        for name in ["code", "session_id"] {
            let url = format!("http://any/coupons?key=theirs&{name}=SAVE10");
            let plain = || request(method.clone(), &url, String::new());
            for error in [
                send(&endpoint().layer(hyper_client()), plain()).await.unwrap_err(),
                send(&endpoint().layer(own_client()), plain().try_into().unwrap())
                    .await
                    .unwrap_err(),
            ] {
                let shown = format!("{error} {error:?}");
                assert!(shown.contains(name) && !shown.contains("SAVE10"), "{shown}");
                let verdict = Http::client().classify(&Err::<Response<()>, _>(error));
                assert_eq!(verdict.kind(), VerdictKind::Local);
            }

            send(&endpoint().forward_parameter(name).layer(hyper_client()), plain()).await.unwrap();
            let sent = upstream.seen.all().pop().unwrap();
            assert_eq!(sent.uri.query().unwrap(), format!("{name}=SAVE10&key=own"));
        }
    }
    assert_eq!(upstream.seen.count(), 4);
}

//! A write that was processed and then redirected is not sent again, whatever becomes of the next hop.

use axum::{
    Router,
    body::Body,
    extract::Path,
    response::Redirect,
    routing::{any, get, post},
};
use futures_util::{StreamExt, stream};
use http::Method;
use support::{server::*, *};
use tower::{BoxError, Layer, ServiceExt};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_keel::{
    BoxClient, CircuitBreakerLayer, Failover, KeelMiddleware, Member, StopReason,
    http::{BufferResponseLayer, EndpointLayer, Http, summary},
    presets,
};

type Client = BoxClient<reqwest::Request, reqwest::Response>;

/// Takes each write, and sends its caller on to `location`. Throttles each GET.
async fn shop(code: u16, location: &str) -> (String, Notes<()>) {
    let (payments, location) = (Notes::default(), location.to_owned());
    let notes = payments.clone();
    let pay = async move |method: Method| {
        if method == Method::GET {
            return Err(status(429));
        }
        notes.add(());
        Ok((status(code), [("location", location)]))
    };
    (serve(Router::new().fallback(pay)).await + "/pay", payments)
}

fn preset() -> tower_keel::Stack<Http> {
    presets::client().policy(quick().build().unwrap())
}

fn failover(client: &Client, url: &str) -> Client {
    let base = url.trim_end_matches("/pay");
    let member = |name| Member::new(name, EndpointLayer::new(base).unwrap().layer(client.clone()));
    BoxClient::new(preset().failover(["a", "b"].map(member)).unwrap())
}

#[tokio::test]
async fn over_reqwest_a_redirected_write_runs_once() {
    let (_port, closed) = closed_port();
    let checked =
        |response: reqwest::Response| async { response.error_for_status().map_err(BoxError::from) };
    let clients = [
        BoxClient::new(reqwest_client()),
        BoxClient::new(own_client()),
        BoxClient::new(
            reqwest_client().and_then(async |it: reqwest::Response| it.error_for_status()),
        ),
        BoxClient::new(own_client().and_then(checked)),
        BoxClient::new(own_client().map_err(|error| anyhow::anyhow!(error).context("paying"))),
    ];
    for (at, client) in clients.iter().enumerate() {
        for (code, location) in [
            (303, &*closed),
            (302, &*closed),
            (303, "/receipt"),
            (303, "/pay?sig=1"),
            (303, "/pay"),
            (302, "/pay"),
        ] {
            for method in [Method::POST, Method::PUT].into_iter().take(1 + usize::from(code == 303))
            {
                let (url, payments) = shop(code, location).await;
                for stack in
                    [BoxClient::new(preset().layer(client.clone())), failover(client, &url)]
                {
                    let write =
                        reqwest_client().request(method.clone(), &url).header("if-match", "7");
                    let result = stack.send(write.body("9.99").build().unwrap()).await;
                    assert!(Http::client().may_have_been_processed(&result), "{at} {location}");
                }
                assert_eq!(payments.count(), 2, "client {at}: {method} {code} {location}");
            }
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn over_anothers_reqwest_a_redirect_to_the_same_url_is_told_whatever_the_body() {
    let stream = reqwest::Body::wrap_stream(stream::iter([Ok::<_, BoxError>("9.99")]));
    for body in [None, Some("".into()), Some("9.99".into()), Some(stream)] {
        let (url, payments) = shop(303, "/pay").await;
        let mut post = reqwest_request(Method::POST, &url);
        *post.body_mut() = body;
        let stack = retry(Http::client()).layer(failover(&BoxClient::new(reqwest_client()), &url));
        let response = stack.oneshot(post).await.unwrap();
        assert_eq!((payments.count(), summary(&response).may_have_been_processed()), (1, true));
    }
}

#[tokio::test]
async fn beneath_tower_https_follower_a_redirected_write_runs_once() {
    let (_port, closed) = closed_port();
    for location in [&*closed, "/receipt", "/pay"] {
        let (url, payments) = shop(303, location).await;
        let client = FollowRedirectLayer::new().layer(hyper_client());
        _ = preset().layer(client).oneshot(request(Method::POST, &url, String::new())).await;
        assert_eq!(payments.count(), 1, "{location}");
    }
}

#[tokio::test]
async fn a_circuit_that_rejects_the_next_hop_does_not_make_the_write_unsent() {
    let breaker = CircuitBreakerLayer::new(Http::client()).per_host();
    let (_port, closed) = closed_port();
    breaker.handle().circuit(&closed).force_open();
    let (url, payments) = shop(303, &closed).await;
    let follower = BoxClient::new((FollowRedirectLayer::new(), breaker).layer(hyper_client()));
    let failover =
        Failover::new(Http::client(), ["a", "b"].map(|name| Member::new(name, follower.clone())));
    let client = retry(Http::client()).layer(failover.unwrap());

    let result = client.oneshot(request(Method::POST, &url, String::new())).await;
    assert!(Http::client().may_have_been_processed(&result), "{result:?}");
    assert_eq!(payments.count(), 1);
}

#[tokio::test]
async fn our_client_tells_a_redirect_to_the_same_url_and_overrules_a_wrong_promise() {
    let (_port, closed) = closed_port();
    for protocol in [Http::client(), Http::client().no_redirects()] {
        for location in [&*closed, "/pay"] {
            let (url, payments) = shop(303, location).await;
            _ = retry(protocol.clone())
                .layer(own_client())
                .oneshot(reqwest_request(Method::POST, &url))
                .await;
            let middleware =
                KeelMiddleware::new(retry(protocol.clone())).over(own_client()).build();
            assert!(protocol.may_have_been_processed(&middleware.post(&url).send().await));
            assert_eq!(payments.count(), 2, "{location}");
        }
    }
}

#[tokio::test]
async fn a_refused_post_is_retried_only_over_a_client_that_we_know_of() {
    let (_port, closed) = closed_port();
    let (policy, reasons) = with_reasons(quick());
    let (preset, post) =
        (presets::client().policy(policy), || reqwest_request(Method::POST, &closed));

    let result = preset.layer(own_client()).oneshot(post()).await;
    assert!(!Http::client().may_have_been_processed(&result));
    assert!(tower_keel::find_error::<reqwest::Error>(&*result.unwrap_err()).unwrap().is_connect());
    let middleware = KeelMiddleware::new(preset.clone()).over(own_client()).build();
    let result = middleware.post(&closed).send().await;
    assert!(!Http::client().may_have_been_processed(&result) && result.unwrap_err().is_connect());
    assert_eq!(reasons.all(), [StopReason::Exhausted; 2]);

    preset.layer(reqwest_client()).oneshot(post()).await.unwrap_err();
    preset
        .layer(hyper_client())
        .oneshot(request(Method::POST, &closed, String::new()))
        .await
        .unwrap_err();
    assert_eq!(reasons.all()[2..], [StopReason::UnsafeToRepeat; 2]);
}

#[tokio::test]
async fn a_post_that_is_throttled_at_once_is_retried_over_any_client() {
    let rewriting = tower::service_fn(async |mut request: reqwest::Request| {
        *request.body_mut() = Some("another model".into());
        own_client().execute(request).await
    });
    for client in
        [BoxClient::new(reqwest_client()), BoxClient::new(own_client()), BoxClient::new(rewriting)]
    {
        let upstream = Upstream::statuses(&[429]).await;
        let response =
            preset().layer(client).oneshot(reqwest_request(Method::POST, &upstream.url)).await;
        assert!(!summary(&response.unwrap()).may_have_been_processed());
        assert_eq!(upstream.seen.count(), 4);
    }
}

#[tokio::test]
async fn a_wait_after_the_response_is_not_taken_for_a_redirect() {
    let late = || {
        Body::from_stream(
            stream::once(tokio::time::sleep(ms(5))).map(|()| Ok::<_, BoxError>("slow down")),
        )
    };
    let dawdle = async |response| {
        tokio::task::yield_now().await;
        Ok::<_, BoxError>(response)
    };
    for client in [
        BoxClient::new(BufferResponseLayer::new(99).layer(reqwest_client())),
        BoxClient::new(own_client().and_then(dawdle)),
    ] {
        let upstream = Upstream::start(move |_| (status(429), late())).await;
        preset().layer(client).oneshot(reqwest_request(Method::POST, &upstream.url)).await.unwrap();
        assert_eq!(upstream.seen.count(), 4);
    }
}

#[tokio::test]
async fn our_client_follows_redirects_as_reqwest_does() {
    let echo = async |method: Method, headers: http::HeaderMap, body: String| {
        format!("{method} {body} {:?}", headers.get("content-type"))
    };
    let app = Router::new()
        .route("/to/{code}", any(async |Path(code)| (status(code), [("location", "../echo?a=1")])))
        .route("/nowhere", post(status(303)))
        .route("/loop", get(Redirect::to("/loop")))
        .route("/echo", any(echo));
    let url = serve(app).await;
    let bodies: [fn() -> reqwest::Body; 2] = [
        || "data".into(),
        || reqwest::Body::wrap_stream(stream::iter([Ok::<_, BoxError>("data")])),
    ];
    for path in ["/to/300", "/to/301", "/to/302", "/to/303", "/to/307", "/to/308", "/nowhere"] {
        for (method, body) in [Method::POST, Method::PUT, Method::HEAD]
            .iter()
            .flat_map(|it| bodies.map(|body| (it, body)))
        {
            let mut answers = Vec::new();
            for client in [BoxClient::new(reqwest_client()), BoxClient::new(own_client())] {
                let request = reqwest_client().request(method.clone(), format!("{url}{path}"));
                let request = request.header("content-type", "text/plain");
                let request = if method == Method::HEAD { request } else { request.body(body()) };
                let response = client.send(request.build().unwrap()).await.unwrap();
                answers.push((
                    response.status(),
                    response.url().clone(),
                    response.text().await.unwrap(),
                ));
            }
            assert_eq!(answers[0], answers[1], "{method} {path}");
        }
    }

    let (policy, reasons) = with_reasons(quick());
    let looping = reqwest_request(Method::GET, &format!("{url}/loop"));
    let error =
        presets::client().policy(policy).layer(own_client()).oneshot(looping).await.unwrap_err();
    assert!(error.source().unwrap().to_string().ends_with("too many redirects"));
    assert_eq!(reasons.all(), [StopReason::NotRetryable]);
}

#[tokio::test]
async fn a_redirect_to_the_same_url_is_told_also_when_the_prompt_is_kept_unread() {
    const USUAL: usize = 20;
    let writes = Notes::default();
    let notes = writes.clone();
    let upload = async move |method: Method| match method {
        Method::GET => Err(status(429)),
        _ if notes.add(()) <= USUAL => Err(status(200)),
        _ => Ok((status(303), [("location", "/v1/files")])),
    };
    let url = serve(Router::new().fallback(upload)).await + "/v1/files";
    let client = presets::llm().policy(quick().build().unwrap()).layer(reqwest_client());
    for _ in 0..=USUAL {
        let post = request(Method::POST, &url, "{}").try_into().unwrap();
        send::<_, reqwest::Request>(&client, post).await.unwrap();
    }
    assert_eq!(writes.count(), USUAL + 1);
}

//! Writes through random stacks, to providers that redirect, throttle, fail and cut their connections.

use std::sync::Arc;

use http::{Method, Request};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config as ProptestConfig, RngSeed},
};
use support::{server::*, stacks::*, *};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::{Layer, ServiceExt};
use tower_http::follow_redirect::FollowRedirectLayer;
use tower_keel::{
    CircuitBreakerLayer, Failover, HedgeLayer, Member,
    config::Config,
    http::{EndpointLayer, Http},
    presets,
};

/// What a provider does with a write. It processes all but the first.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Throttle,
    Succeed,
    SucceedSlowly,
    Fail,
    Conflict,
    Cut,
    RedirectToClosedPort,
    RedirectToThrottling,
    RedirectToStranger,
    RedirectToItself,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Client {
    Ours,
    Reqwest,
    ReqwestWithStatusErrors,
    Hyper,
    HyperWithFollower,
}

#[derive(Clone, Copy, Debug)]
enum Core {
    /// The first provider alone.
    Hedge,
    Failover,
    Preset,
    LlmPreset,
    File,
}

#[derive(Clone, Copy, Debug)]
enum Outer {
    Retry,
    Hedge,
    Breaker,
    Buffer,
    AsyncMiddleware,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Write {
    Post,
    ConditionalPut,
    KeyedPost,
}

#[derive(Clone, Debug)]
struct World {
    /// Each one's steps in order, and then success. With none, its port is closed.
    providers: Vec<Vec<Step>>,
    client: Client,
    core: Core,
    outer: Vec<Outer>,
    write: Write,
}

fn world() -> impl Strategy<Value = World> {
    use {self::Client::*, Step::*};
    let steps = &[
        Throttle,
        Throttle,
        Succeed,
        SucceedSlowly,
        Fail,
        Conflict,
        Cut,
        RedirectToClosedPort,
        RedirectToThrottling,
        RedirectToStranger,
        RedirectToItself,
    ][..];
    (
        vec(vec(select(steps), 0..4), 1..4),
        select(&[Ours, Ours, Reqwest, ReqwestWithStatusErrors, Hyper, HyperWithFollower][..]),
        select(&[Core::Hedge, Core::Failover, Core::Preset, Core::LlmPreset, Core::File][..]),
        vec(
            select(
                &[
                    Outer::Retry,
                    Outer::Hedge,
                    Outer::Breaker,
                    Outer::Buffer,
                    Outer::AsyncMiddleware,
                ][..],
            ),
            0..4,
        ),
        select(&[Write::Post, Write::ConditionalPut, Write::KeyedPost][..]),
    )
        .prop_map(|(providers, client, core, outer, write)| World {
            providers,
            client,
            core,
            outer,
            write,
        })
}

const BODY: &str = "9.99";

struct Provider {
    url: String,
    heads: Notes<String>,
    processed: Notes<()>,
}

impl Provider {
    async fn start(steps: Vec<Step>, closed: &str, stranger: &str) -> Self {
        let (heads, processed, writes) = (Notes::default(), Notes::default(), Notes::default());
        let shared = Arc::new((
            steps,
            heads.clone(),
            processed.clone(),
            writes,
            closed.to_owned(),
            stranger.to_owned(),
        ));
        let (url, _) = serve_raw(move |_, mut socket| {
            let shared = Arc::clone(&shared);
            async move {
                let (steps, heads, processed, writes, closed, stranger) = &*shared;
                let head = read_head(&mut socket).await?;
                heads.add(head.clone());
                let mut step = Step::Throttle;
                if !head.starts_with("GET") {
                    socket.read_exact(&mut [0; BODY.len()]).await?;
                    step = steps.get(writes.add(()) - 1).copied().unwrap_or(Step::Succeed);
                }
                if step != Step::Throttle {
                    processed.add(());
                }
                let (code, location) = match step {
                    Step::Throttle => (429, "/"),
                    Step::Succeed => (200, "/"),
                    Step::SucceedSlowly => (tokio::time::sleep(ms(15)).await, (200, "/")).1,
                    Step::Fail => (503, "/"),
                    Step::Conflict => (409, "/"),
                    Step::Cut => return Ok(()),
                    Step::RedirectToClosedPort => (303, closed.as_str()),
                    Step::RedirectToThrottling => (303, "/receipt"),
                    Step::RedirectToItself => (303, head.split(' ').nth(1).unwrap()),
                    Step::RedirectToStranger => (303, stranger.as_str()),
                };
                let response = format!(
                    "HTTP/1.1 {code} \r\nlocation: {location}\r\nconnection: close\r\n\r\n"
                );
                socket.write_all(response.as_bytes()).await
            }
        })
        .await;
        Self { url, heads, processed }
    }
}

type Stack = Boxed<reqwest::Request, reqwest::Response>;

fn client(kind: Client) -> Stack {
    let to_hypers =
        |request| Request::<reqwest::Body>::try_from(request).unwrap().map(|_| BODY.to_owned());
    let from_hypers =
        |response: http::Response<_>| reqwest::Response::from(response.map(reqwest::Body::wrap));
    match kind {
        Client::Ours => boxed(own_client()),
        Client::Reqwest => boxed(reqwest_client()),
        Client::ReqwestWithStatusErrors => {
            boxed(reqwest_client().and_then(async |it: reqwest::Response| it.error_for_status()))
        }
        Client::Hyper => boxed(hyper_client().map_request(to_hypers).map_response(from_hypers)),
        Client::HyperWithFollower => boxed(
            FollowRedirectLayer::new()
                .layer(hyper_client())
                .map_request(to_hypers)
                .map_response(from_hypers),
        ),
    }
}

fn stack(world: &World, urls: &[&str], protocol: &Http) -> Stack {
    let client = client(world.client);
    let members = urls.iter().enumerate().map(|(at, url)| {
        let endpoint = EndpointLayer::new(&format!("{url}/?code=secret-{at}")).unwrap();
        Member::new(
            at.to_string(),
            endpoint.header("x-own", &format!("secret-{at}")).unwrap().layer(client.clone()),
        )
    });
    let policy = quick().build().unwrap();
    let core = match world.core {
        Core::Hedge => {
            let hedge = HedgeLayer::new(protocol.clone(), ms(1));
            boxed(
                (retry(protocol.clone()), hedge, EndpointLayer::new(urls[0]).unwrap())
                    .layer(client.clone()),
            )
        }
        Core::Failover => boxed(Failover::new(protocol.clone(), members).unwrap()),
        Core::Preset => boxed(
            presets::client().protocol(protocol.clone()).policy(policy).failover(members).unwrap(),
        ),
        Core::LlmPreset => {
            let at_once = presets::llm().cooldown(|it| it.max_wait(ms(5)));
            boxed(at_once.policy(policy).failover(members).unwrap())
        }
        Core::File => {
            let file: Config =
                toml::from_str("retry.fixed_delay = '1ms'\nhedge.delay = '1ms'").unwrap();
            boxed(file.to_layer(protocol.clone()).failover(members).unwrap())
        }
    };
    world.outer.iter().fold(core, |inner, layer| match layer {
        Outer::Retry => boxed(retry(protocol.clone()).layer(inner)),
        Outer::Hedge => boxed(HedgeLayer::new(protocol.clone(), ms(1)).layer(inner)),
        Outer::Breaker => boxed(CircuitBreakerLayer::new(protocol.clone()).layer(inner)),
        Outer::Buffer => buffered(inner),
        Outer::AsyncMiddleware => async_middleware(inner),
    })
}

async fn run(world: &World) {
    let (_port, closed) = closed_port();
    let (stranger, mut providers) = (Provider::start(Vec::new(), "", "").await, Vec::new());
    for steps in &world.providers {
        providers.push(Provider::start(steps.clone(), &closed, &stranger.url).await);
    }
    let urls = providers.iter().zip(&world.providers);
    let urls: Vec<_> =
        urls.map(|(it, steps)| if steps.is_empty() { &*closed } else { &*it.url }).collect();
    let protocol =
        if world.client == Client::Hyper { Http::client().no_redirects() } else { Http::client() };

    let (method, header) = match world.write {
        Write::Post => (Method::POST, "accept"),
        Write::ConditionalPut => (Method::PUT, "if-match"),
        Write::KeyedPost => (Method::POST, "idempotency-key"),
    };
    let write = own_client().request(method, "http://any/pay?sig=canary").header(header, "7");
    let write = write.header("private-token", "canary").body(BODY).build().unwrap();
    let result = soon(stack(world, &urls, &protocol).oneshot(write)).await;

    // A provider that has seen a key knows a repeat by it.
    let most = if world.write == Write::KeyedPost { 1 } else { usize::MAX };
    let payments: usize = providers.iter().map(|it| it.processed.count().min(most)).sum();
    assert!(payments <= 1, "paid {payments} times");
    assert!(payments == 0 || protocol.may_have_been_processed(&result), "{result:?}");
    assert!(!format!("{result:?}").contains("secret") || world.client != Client::Ours);
    for (at, provider) in providers.iter().enumerate() {
        let heads = provider.heads.all().concat().replace(&format!("secret-{at}"), "");
        assert!(!heads.contains("canary") && !heads.contains("secret"), "{heads}");
    }
    let heads = stranger.heads.all().concat();
    assert!(
        !heads.contains("canary") && (!heads.contains("secret") || world.client != Client::Ours),
        "{heads}"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_write_is_processed_twice_and_no_secret_goes_astray(world in world()) {
        tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(run(&world));
    }
}

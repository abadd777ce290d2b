//! A config on a tonic server, and a call's summary in its status.

use support::{log::Log, *};
use tonic::{Code, Status, body::Body, transport::Server};
use tower::{Layer, Service, ServiceBuilder, ServiceExt};
use tower_keel::{StopReason, config::Config, grpc::Grpc, presets};
use tower_keel_sim::Step;

use crate::echo::*;

fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

#[tokio::test]
async fn a_config_guards_a_tonic_server_spares_health_checks_and_reloads() {
    let ((listener, address), (_reporter, health)) =
        (server::listen().await, tonic_health::server::health_reporter());
    let (log, layer) = (
        Log::capture(),
        config("preset = 'server'\nconcurrency = { max = 1, max_queue = 0 }")
            .to_layer(Grpc::server()),
    );
    let mut hanging = layer.layer(Echo::new(|_| Step::hang()).backend());
    let request = http::Request::post(UNARY).body(Body::new(String::from("\0\0\0\0\0"))).unwrap();
    let _in_flight = hanging.ready().await.unwrap().call(request);
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(
        Server::builder().layer(layer.clone()).add_service(health).serve_with_incoming(incoming),
    );
    let channel = connect(&format!("http://{address}"));

    assert_eq!(code_of(&channel, UNARY).await, Code::Unavailable);
    assert_ne!(code_of(&channel, "/grpc.health.v1.Health/Check").await, Code::Unavailable);
    layer.reload(&config("preset = 'server'\nconcurrency.max = 2"));
    assert_eq!(code_of(&channel, UNARY).await, Code::Unimplemented);
    assert!(!log.lines().concat().contains("WARN"), "{:?}", log.lines());
}

#[tokio::test]
async fn its_deadline_and_breaker_apply_and_it_never_repeats_a_handler() {
    let (server, spans, log) = (Echo::new(|_| Step::hang()), log::spans(), Log::capture());
    let text = "deadline.attempt = '20ms'\nbreaker = { consecutive_failures = 1, open_for = '1h' }\n[retry]";
    let channel = serve_grpc(config(text).to_layer(Grpc::server()).layer(server.backend())).await;
    assert_eq!(code_of(&channel, UNARY).await, Code::DeadlineExceeded);
    assert_eq!(code_of(&channel, UNARY).await, Code::Unavailable);
    assert_eq!((server.attempts.count(), spans.all()), (1, vec![]));
    assert!(log.lines().concat().contains("never repeats a handler"));
}

#[tokio::test]
async fn towers_timeout_beneath_the_server_preset_is_deadline_exceeded() {
    let layers =
        ServiceBuilder::new().layer(presets::server().protocol(Grpc::server())).timeout(ms(20));
    let channel = serve_grpc(layers.service(Echo::new(|_| Step::hang()).backend())).await;
    assert_eq!(code_of(&channel, UNARY).await, Code::DeadlineExceeded);
}

#[tokio::test]
async fn a_status_has_its_calls_summary_for_as_long_as_it_lives_and_passes_none_of_it_on() {
    let preset = presets::client().protocol(repeating()).policy(quick().build().unwrap());
    let channel = preset.layer(Echo::failing(Code::Unavailable, 9).channel().await);
    let spans = log::spans();
    let status = echo(&channel, Kind::Unary, "hi").await.unwrap_err();
    assert!(spans.all()[0].contains(r#"otel.name="test.Echo/Unary""#) && spans.count() == 4);
    let summary = Grpc::summary(&status).unwrap();
    assert_eq!((summary.reason(), summary.timeline().len()), (StopReason::Exhausted, 7));
    assert!(!format!("{status:?}").contains("backoff"));

    let mut copy = Status::unavailable("");
    copy.metadata_mut().insert(
        "keel-call",
        status.metadata().get("keel-call").unwrap().to_str().unwrap().parse().unwrap(),
    );
    assert!(Grpc::summary(&copy).is_some());
    drop(status);
    assert!(Grpc::summary(&copy).is_none());

    let (_port, url) = server::closed_port();
    let status = echo(&preset.layer(connect(&url)), Kind::Unary, "hi").await.unwrap_err();
    assert_eq!((status.code(), Grpc::summary(&status).unwrap().attempts()), (Code::Unavailable, 4));
    assert!(!Grpc::may_have_been_processed(&status));
}

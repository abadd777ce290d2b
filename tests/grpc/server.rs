use support::*;
use tonic::{Code, body::Body};
use tower::{Layer, Service};
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer, Priority,
    grpc::{self, Grpc},
    presets,
};
use tower_keel_sim::Step;

use crate::echo::*;

#[tokio::test]
async fn a_breaker_on_a_server_answers_unavailable_with_a_pushback_for_one_method() {
    let (server, breaker) =
        (Echo::failing(Code::Internal, 1), CircuitBreaker::classic(1, secs(600), 1).unwrap());
    let layer =
        CircuitBreakerLayer::new(Grpc::server()).breaker(breaker.clone()).per_key(grpc::method);
    let channel = serve_grpc(layer.layer(server.backend())).await;

    assert_eq!(code_of(&channel, UNARY).await, Code::Internal);
    let status = echo(&channel, Kind::Unary, "hi").await.unwrap_err();
    let pushback: u32 =
        status.metadata().get("grpc-retry-pushback-ms").unwrap().to_str().unwrap().parse().unwrap();
    assert!(status.code() == Code::Unavailable && (500_000..=600_000).contains(&pushback));
    assert_eq!(code_of(&channel, "/test.Echo/Other").await, Code::Ok);
    assert_eq!(breaker.states()[1].0, "test.Echo/Unary");
}

#[tokio::test]
async fn the_layer_fits_a_server_of_generated_services() {
    let ((listener, address), (_reporter, health)) =
        (server::listen().await, tonic_health::server::health_reporter());
    let layer = CircuitBreakerLayer::new(Grpc::server()).per_key(grpc::method);
    layer.handle().force_open();
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(
        tonic::transport::Server::builder()
            .layer(layer)
            .add_service(health)
            .serve_with_incoming(incoming),
    );
    assert_eq!(
        code_of(&connect(&format!("http://{address}")), "/grpc.health.v1.Health/Check").await,
        Code::Unavailable
    );
}

#[tokio::test]
async fn the_server_preset_sheds_with_a_pushback_that_our_client_follows_and_spares_health_checks()
{
    let ((listener, address), (_reporter, health)) =
        (server::listen().await, tonic_health::server::health_reporter());
    let layer = presets::server()
        .protocol(Grpc::server())
        .concurrency(|it| it.max(1).unwrap().max_queue(0));
    let hanging = layer.layer(Echo::new(|_| Step::hang()).backend());
    let in_flight = hanging
        .clone()
        .call(http::Request::post(UNARY).body(Body::new(String::from("\0\0\0\0\0"))).unwrap());
    let incoming = tonic::transport::server::TcpIncoming::from(listener);
    tokio::spawn(
        tonic::transport::Server::builder()
            .layer(layer.clone())
            .add_service(health)
            .serve_with_incoming(incoming),
    );
    let channel = connect(&format!("http://{address}"));

    let status = echo(&channel, Kind::Unary, "hi").await.unwrap_err();
    assert_eq!(status.code(), Code::Unavailable);
    assert_eq!(status.metadata().get("grpc-retry-pushback-ms").unwrap(), "1000");
    assert_ne!(code_of(&channel, "/grpc.health.v1.Health/Check").await, Code::Unavailable);

    // No method is marked as idempotent.
    let (client, handle) =
        (presets::client().protocol(Grpc::client()).layer(channel), layer.handle());
    let make_room = async {
        while handle.limits()[0].shed(Priority::Normal) < 2 {
            tokio::time::sleep(ms(1)).await;
        }
        drop(in_flight);
    };
    let make_room = tokio::time::timeout(secs(10), make_room);
    assert_eq!(tokio::join!(code_of(&client, UNARY), make_room).0, Code::Unimplemented);
}

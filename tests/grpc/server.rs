use support::*;
use tonic::Code;
use tower::Layer;
use tower_keel::{
    CircuitBreaker, CircuitBreakerLayer,
    grpc::{self, Grpc},
};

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

use tonic::transport::Channel;
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};
use tower::Layer;
async fn f(channel: Channel) {
    let mut client = HealthClient::new(tower_keel::presets::client().layer(channel));
    client.check(HealthCheckRequest::default()).await;
}
fn main() {}

//! gRPC for the tower-keel layers, on tonic's channels and servers.
//!
//! ```
//! use tonic::transport::Channel;
//! use tonic_health::pb::health_client::HealthClient;
//! use tower::ServiceBuilder;
//! use tower_keel::{CircuitBreakerLayer, RetryBudgetLayer, RetryLayer, grpc::Grpc};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() {
//! let channel = ServiceBuilder::new()
//!     .layer(RetryBudgetLayer::default())
//!     .layer(RetryLayer::new(Grpc::client()))
//!     .layer(CircuitBreakerLayer::new(Grpc::client()))
//!     .service(Channel::from_static("http://127.0.0.1:50051").connect_lazy());
//! let client = HealthClient::new(channel);
//! # }
//! ```
//!
//! [`Grpc`] follows gRPC's retry design, proposal A6. [`ServiceConfig`] builds the
//! retry from a standard service config. [`AwaitMessageLayer`] lets a unary call be retried that fails
//! after its headers.

pub mod await_message;

mod classify;
mod code;
mod expiring_body;
mod methods;
mod protocol;
mod reject;
mod replay;
mod service_config;
mod status;
mod summaries;
mod timeout;
mod watched_body;

pub use await_message::layer::AwaitMessageLayer;

pub use code::from_name as code_from_name;
pub use methods::method;
pub use protocol::Grpc;
pub use service_config::{ServiceConfig, ServiceConfigError};
#[doc(inline)]
pub use tower_keel_http::{Client, Server};

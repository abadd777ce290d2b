//! A whole stack from a configuration file.
//!
// The manual's page follows, but only on docs.rs, since a checkout on Windows may lack the symlink to it.
// These come first, so they take the place of its links to other pages.
//! [after the headers]: crate::grpc::AwaitMessageLayer
//! [balancer]: crate::CircuitBreakerLayer::not_ready_while_open
//! [codes]: crate::grpc::Grpc
//! [config]: Config
//! [credentials]: crate::http::EndpointLayer
//! [failover]: crate::Failover
//! [fleet]: crate::Fleet
//! [labels]: crate::CircuitBreakerBuilder::label_keys
//! [overload]: crate::presets::server
//! [rate limits]: crate::CooldownLayer::learn_rate
//! [recovery]: crate::CircuitBreaker
//! [resuming]: crate::http::ResumeLayer
//! [servers]: crate::redis::RedisStore
//! [statuses]: crate::http::Http
//! [streams]: crate::http::BufferResponseLayer
//! [the LLM preset]: crate::presets::llm
//! [the queue]: crate::CooldownLayer::max_wait
//! [tokens]: crate::CooldownLayer::token_rate
//! [waiting out an outage]: crate::RetryPolicyBuilder::wait_out
//!
#![cfg_attr(docsrs, doc = include_str!("../../docs/configuration.md"))]
#![cfg_attr(not(docsrs), doc = "The keys are in `docs/configuration.md` of the source.")]

mod faults;
mod file;
mod fleet;
mod format;
mod layer;
mod live;
mod load;
#[cfg(feature = "http")]
mod members;
mod overrides;
mod protocols;
mod running;
mod same_type;
mod scopes;
mod selector;
mod service;
mod tree;

pub use file::Config;
pub use layer::ConfigLayer;
pub use load::FileError;
pub use service::ConfigService;

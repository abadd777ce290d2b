//! gRPC against a real tonic server on loopback, and its timing in paused time.

mod calls;
mod echo;
mod failover;
mod faults;
mod hedging;
mod production;
mod server;
mod service_config;
mod tiers;
mod timing;
mod trailers;
mod wrapped;
mod writes;

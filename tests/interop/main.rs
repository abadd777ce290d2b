//! Tests against other programs. They need more than Rust, so they run only with `--ignored`.

mod examples;
mod fleet;
mod grpcio;
mod nginx;
mod process;
mod proxy;
mod redis;
mod replicas;
mod soak;
mod stores;
mod topologies;

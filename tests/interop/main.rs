//! Tests against other programs. They need more than Rust, so they run only with `--ignored`.

mod examples;
mod grpcio;
mod nginx;
mod process;
mod proxy;
mod soak;

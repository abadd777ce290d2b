//! HTTP over real loopback sockets.

mod client;
mod logging;
mod server;

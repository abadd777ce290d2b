//! HTTP over real loopback sockets.

mod bodies;
mod buffering;
mod client;
mod composing;
mod faults;
mod hints;
mod logging;
mod middleware;
mod repeating;
mod server;
mod tiers;
mod verdicts;

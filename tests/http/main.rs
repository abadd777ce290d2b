//! HTTP over real loopback sockets.

mod bodies;
mod buffering;
mod client;
mod cloning;
mod composing;
mod faults;
mod handshakes;
mod hints;
mod logging;
mod middleware;
mod models;
mod repeating;
mod server;
mod tiers;
mod vendors;
mod verdicts;
mod waits;
mod writes;

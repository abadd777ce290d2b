//! HTTP over real loopback sockets.

mod bodies;
mod buffering;
mod client;
mod cloning;
mod composing;
mod configured;
mod endpoints;
mod events;
mod failover;
mod faults;
mod file_server;
mod handshakes;
mod headers;
mod hints;
mod logging;
mod middleware;
mod models;
mod openai;
mod repeating;
mod resuming;
mod server;
mod tiers;
mod vendors;
mod verdicts;
mod waits;
mod writes;

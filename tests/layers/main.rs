//! The layers over scripted services, in paused time.

mod breaker_control;
mod breaker_recovery;
mod breaker_trip;
mod budget;
mod closures;
mod config;
mod cooldown;
mod deadline;
mod drops;
mod hedge;
mod models;
mod panics;
mod readiness;
mod retry;
mod retry_hooks;
mod scope;
mod settings;
#[cfg(feature = "metrics")]
mod telemetry;
mod types;

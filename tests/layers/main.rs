//! The layers over scripted services, in paused time.

mod breaker_control;
mod breaker_evidence;
mod breaker_ramp;
mod breaker_recovery;
mod breaker_trip;
mod budget;
mod budget_funding;
mod closures;
mod config;
mod cooldown;
mod deadline;
mod drops;
mod hedge;
mod models;
mod nesting;
mod notices;
mod pace_given;
mod pace_learned;
mod panics;
mod random_stacks;
mod readiness;
mod retry;
mod retry_hooks;
mod scope;
mod settings;
mod stamps;
#[cfg(feature = "metrics")]
mod telemetry;
mod types;

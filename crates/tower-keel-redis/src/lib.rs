//! One retry budget and one rate limit for a fleet of processes, through Redis or Valkey.
//!
//! A [`RedisStore`] gives a [`Fleet`]. A ratio budget, a cooldown or a preset that is `shared` with it under
//! a name is one for all the processes that use that name.
//!
//! ```
//! use tower_keel::{presets, redis::RedisStore};
//!
//! let fleet = RedisStore::new("redis://127.0.0.1:6379").processes(20).fleet()?;
//! let layer = presets::llm().rate("500/m".parse()?).shared(&fleet, "openai");
//! # Ok::<(), tower_keel::ConfigError>(())
//! ```
//!
//! Only a cooldown's first calls wait for the store, for at most 250 ms. Each process decides from a view that a background task refreshes once a
//! second, and keeps to its share while the store is slow, gone or full. Circuits stay in the process.
//!
#![doc = include_str!("../reference/fleet.md")]

mod address;
mod aliases;
mod connection;
mod exchange;
mod fault;
mod reply;
mod script;
mod store;

pub use store::RedisStore;
#[doc(no_inline)]
pub use tower_keel_core::ConfigError;
#[doc(no_inline)]
pub use tower_keel_fleet::Fleet;

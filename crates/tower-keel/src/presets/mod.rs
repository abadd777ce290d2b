//! Ready-made stacks for clients. Each is a single layer.
//!
//! ```
//! use std::time::Duration;
//! use tower::ServiceBuilder;
//!
//! let stack = ServiceBuilder::new().layer(tower_keel::presets::llm()).timeout(Duration::from_secs(600));
//! ```

mod client;
mod llm;
mod parts;

pub use client::{ClientPreset, Preset, client};
pub use llm::{LlmPreset, llm};

//! Ready-made stacks for clients. Each is a single layer.
//!
//! ```
//! use std::time::Duration;
//!
//! let layer = tower_keel::presets::llm().attempt_timeout(Duration::from_secs(120));
//! ```

mod client;
mod llm;
mod parts;

pub use client::{ClientPreset, Preset, client};
pub use llm::{LlmPreset, llm};

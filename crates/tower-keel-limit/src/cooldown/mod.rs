//! What a [`CooldownLayer`](crate::CooldownLayer) makes.

pub(crate) mod layer;

mod future;
pub(crate) mod guess;
mod service;

pub use future::ResponseFuture;
pub use service::Cooldown;

pub use crate::handle::{CooldownHandle, CooldownKey};

//! What a [`CooldownLayer`](crate::CooldownLayer) makes.

pub(crate) mod layer;
pub(crate) mod rate;

mod answers;
mod fleet;
mod future;
mod handle;
mod held;
mod hold;
mod pace;
mod pause;
mod queue;
mod service;
mod share;
mod turns;

pub use future::ResponseFuture;
pub use handle::{CooldownHandle, CooldownKey};
pub use service::Cooldown;

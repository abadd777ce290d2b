//! The one description of a stack. A preset is such a value, and a config file is read into one.
//!
//! [`Sections`] hold what was said, as `sections.rs` lists it. [`Parts`] are what `build.rs` makes of that:
//! policies, breakers, budgets and cooldowns, with their state.

#![cfg_attr(not(feature = "serde"), allow(dead_code))] // Only a file says some of this.

mod build;
#[cfg(feature = "serde")]
mod inherit;
mod invalid;
#[cfg(any(feature = "http", feature = "grpc"))]
mod protocols;
#[cfg(feature = "serde")]
mod read;
mod sections;
mod types;
#[cfg(feature = "serde")]
mod values;

#[cfg(feature = "serde")]
pub(crate) use self::{
    build::Build,
    inherit::Inherit,
    invalid::Invalid,
    read::{Table, read},
    sections::each_section,
    types::{Limit, Preset},
    values::same_name,
};
#[cfg(feature = "http")]
pub(crate) use build::GRPC_HEALTH;
pub(crate) use build::{Kept, Parts};
#[cfg(all(feature = "serde", feature = "redis"))]
pub(crate) use sections::Redis;
pub(crate) use sections::Sections;
#[cfg(all(feature = "serde", feature = "http"))]
pub(crate) use sections::{Cooldown, MemberTable};

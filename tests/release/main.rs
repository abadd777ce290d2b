//! Checks of what a user gets. They run cargo, which takes minutes, so they need `--ignored`.

mod api;
mod mistakes;
mod packages;
mod project;

//! Checks of what a user gets. Those that run cargo take minutes, so they need `--ignored`.

mod api;
mod compatibility;
mod manual;
mod mistakes;
mod packages;
mod project;

//! Checks of what a user gets. Those that run cargo take minutes, so they need `--ignored`.

mod api;
mod manual;
mod mistakes;
mod packages;
mod project;

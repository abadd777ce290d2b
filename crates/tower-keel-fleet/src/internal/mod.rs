//! What the layers and the stores build on. They pin this crate's exact version, so none of it is public API.

pub(crate) mod census;
pub(crate) mod exchanger;
pub(crate) mod store;

mod link;
mod seat;
mod sharing;
mod task;

pub use link::{Link, Participant};
pub use seat::{Figures, Place, Report, View};
pub use sharing::Sharing;
pub use store::{
    Connection, EPOCH, Entry, Fault, Gauges, LONGEST_PAUSE, Pause, Pending, Store, Totals, Update,
};

pub use crate::fleet::join;

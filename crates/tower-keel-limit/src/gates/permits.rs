//! The gate of a limit on concurrency: the one that is given, and the one that is found.

use std::time::Duration;

use tower_keel_core::internal::time::{Instant, after};

use super::adaptive::Adaptive;
use crate::{
    cost::Cost,
    queue::{Gate, Passage},
};

#[derive(Debug)]
pub(crate) struct Permits {
    pub(crate) max: Option<usize>,
    /// By priority.
    pub(crate) in_flight: [usize; 3],
    pub(crate) adaptive: Adaptive,
}

impl Permits {
    pub(crate) fn limit(&self) -> Option<usize> {
        self.max.into_iter().chain(self.adaptive.limit()).min()
    }

    pub(crate) fn is_below_max(&self) -> bool {
        self.max.is_none_or(|max| self.in_flight.iter().sum::<usize>() < max)
    }

    pub(crate) fn is_open(&self) -> bool {
        self.is_below_max() && self.adaptive.has_room()
    }
}

impl Gate for Permits {
    fn opens(&self, start: Instant, _: Cost) -> Instant {
        if self.is_open() { start } else { after(start, Duration::MAX) }
    }

    fn pass(&mut self, _: Passage) {}
}

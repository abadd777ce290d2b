//! Raising signs, and watching for them.

use std::mem;

use super::{
    context::with,
    feedback::{Sign, Signs},
};

impl Sign {
    #[inline]
    pub fn raise(self) {
        with(|context| context.signs.add(self));
    }

    /// Keeps it from the layers above.
    pub fn withdraw(self) {
        with(|context| context.signs.0 &= !(1 << self as u8));
    }
}

/// Gathers the signs that are raised while it lives. The layers above see them too.
#[derive(Debug)]
pub struct Watch {
    earlier: Signs,
}

impl Watch {
    #[inline]
    pub fn begin() -> Self {
        // Nobody clears what is raised with no watcher, so each watch starts afresh.
        Self { earlier: with(|context| mem::take(&mut context.signs)) }
    }

    #[inline]
    pub fn seen(&self) -> Signs {
        with(|context| context.signs)
    }
}

impl Drop for Watch {
    #[inline]
    fn drop(&mut self) {
        with(|context| context.signs.0 |= self.earlier.0);
    }
}

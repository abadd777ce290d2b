//! What a call takes of each given rate.

use std::{
    array,
    ops::{AddAssign, SubAssign},
};

/// Of the `rate`, and of the `token_rate`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost(pub(crate) [u64; 2]);

impl Cost {
    pub(crate) const ONE_CALL: Self = Self([1, 0]);

    pub(crate) fn tokens(self) -> u64 {
        self.0[1]
    }
}

/// The sum of many.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TotalCost(pub(crate) [u128; 2]);

impl From<Cost> for TotalCost {
    fn from(cost: Cost) -> Self {
        Self(cost.0.map(u128::from))
    }
}

impl AddAssign<Cost> for TotalCost {
    fn add_assign(&mut self, cost: Cost) {
        self.0 = array::from_fn(|at| self.0[at] + u128::from(cost.0[at]));
    }
}

impl SubAssign<Cost> for TotalCost {
    fn sub_assign(&mut self, cost: Cost) {
        self.0 = array::from_fn(|at| self.0[at] - u128::from(cost.0[at]));
    }
}

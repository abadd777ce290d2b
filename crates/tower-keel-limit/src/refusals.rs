//! Which of the latest attempts were refused.
//!
//! A refusal comes back quickly, while a success may take minutes. So the order of the answers says little, and
//! attempts are taken in the order in which they were sent: one that comes before a refused one, and has not been
//! refused itself, has been accepted.

use tower_keel_core::internal::time::Instant;

/// An attempt's place in that order, counted from 1, and when it was sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub(crate) number: u64,
    pub(crate) at: Instant,
}

/// Covers up to 64 attempts, from the first that was refused to the last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Refusals {
    first: Option<u64>,
    last: u64,
    /// A bit for each attempt. The lowest is the last.
    refused: u64,
    /// Without those that only repeat what is known of their request.
    telling: u64,
}

impl Refusals {
    pub(crate) fn add(&mut self, number: u64, is_telling: bool) {
        let shifted = |bits: u64, by: u64| if by < u64::BITS.into() { bits << by } else { 0 };
        let ahead = number.saturating_sub(self.last);
        (self.first, self.last) =
            (Some(self.first.map_or(number, |first| first.min(number))), self.last + ahead);
        let bit = shifted(1, self.last - number);
        self.refused = shifted(self.refused, ahead) | bit;
        self.telling = shifted(self.telling, ahead) | if is_telling { bit } else { 0 };
    }

    pub(crate) fn telling(&self) -> u32 {
        self.telling.count_ones()
    }

    pub(crate) fn accepted(&self) -> u32 {
        let covered = self.first.map_or(0, |first| (self.last - first + 1).min(u64::BITS.into()));
        covered as u32 - self.refused.count_ones()
    }

    /// The share of the telling ones, among them and the accepted.
    pub(crate) fn share(&self) -> f64 {
        f64::from(self.telling()) / f64::from(self.telling() + self.accepted()).max(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_order_of_the_answers_makes_no_difference_and_the_old_drop_out() {
        for numbers in [[10, 11, 14], [14, 10, 11], [11, 14, 10]] {
            let mut refusals = Refusals::default();
            numbers.into_iter().for_each(|number| refusals.add(number, number != 11));
            assert_eq!((refusals.telling(), refusals.accepted(), refusals.share()), (2, 2, 0.5));
            refusals.add(77, true);
            refusals.add(3, true);
            assert_eq!((refusals.telling(), refusals.accepted()), (2, 62));
        }
    }
}

//! The given rates on calls and on tokens, as one gate. A call goes when both have a turn for it.

use tower_keel_core::internal::time::Instant;

use super::given::Given;
use crate::{
    Rate,
    cost::{Cost, TotalCost},
    queue::{Gate, Passage},
    share::Share,
};

/// In the order of a [`Cost`].
#[derive(Debug, Default)]
pub(crate) struct GivenRates([Option<Given>; 2]);

impl Gate for GivenRates {
    fn opens(&self, start: Instant, cost: Cost) -> Instant {
        self.each(cost.0).map(|(given, cost)| given.opens(start, cost)).fold(start, Instant::max)
    }

    fn pass(&mut self, Passage { at, cost, .. }: Passage) {
        self.each_mut(cost).for_each(|(given, cost)| given.take(at, cost));
    }
}

impl GivenRates {
    pub(crate) fn configure(&mut self, rates: [Option<Rate>; 2], now: Instant) {
        for pair in self.0.iter_mut().zip(rates) {
            match pair {
                (Some(given), Some(rate)) => given.set_rate(rate, now),
                (given, rate) => *given = rate.map(|rate| Given::new(rate, now)),
            }
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.iter().all(Option::is_none)
    }

    /// This process's share of the rate on calls.
    pub(crate) fn calls_per_second(&self) -> Option<f64> {
        self.0[0].as_ref().map(Given::per_second)
    }

    /// Takes `cost` if both buckets hold it `now`.
    pub(crate) fn try_take(&mut self, now: Instant, cost: Cost) -> bool {
        let is_due = self.each(cost.0).all(|(given, cost)| given.is_due(now, cost));
        self.each_mut(cost).filter(|_| is_due).for_each(|(given, cost)| given.take(now, cost));
        is_due
    }

    pub(crate) fn give_back_tokens(&mut self, cost: Cost) {
        self.0[1].iter_mut().for_each(|given| given.give_back(cost.tokens()));
    }

    /// When `cost` is due with the best share that is in reach, if `ahead` is taken first.
    pub(crate) fn soonest(&self, now: Instant, ahead: TotalCost, cost: Cost) -> Instant {
        let turns =
            self.each([0, 1]).map(|(given, at)| given.soonest(now, ahead.0[at], cost.0[at]));
        turns.fold(now, Instant::max)
    }

    pub(crate) fn set_share(&mut self, share: Share, now: Instant) {
        self.0.iter_mut().flatten().for_each(|given| given.set_share(share, now));
    }

    /// Each rate that is given, and its part of `cost`.
    pub(crate) fn each_mut(&mut self, cost: Cost) -> impl Iterator<Item = (&mut Given, u64)> {
        self.0.iter_mut().zip(cost.0).filter_map(|(given, cost)| Some((given.as_mut()?, cost)))
    }

    /// The whole fleet's rate for each second: that on calls, or else that on tokens. The next two are in its units.
    pub(crate) fn leading_rate(&self) -> Option<f64> {
        self.0.iter().flatten().next().map(Given::whole_rate)
    }

    /// What `cost` comes to, by the rate that it takes the most of.
    pub(crate) fn weigh(&self, cost: TotalCost) -> f64 {
        let amounts = self.each(cost.0).map(|(given, amount)| (given, amount as f64));
        self.heaviest(amounts).unwrap_or(cost.0[0] as f64)
    }

    /// What the buckets lack.
    pub(crate) fn debt(&self, now: Instant) -> f64 {
        self.heaviest(self.0.iter().flatten().map(|given| (given, given.debt(now)))).unwrap_or(0.0)
    }

    fn heaviest<'a>(&self, amounts: impl Iterator<Item = (&'a Given, f64)>) -> Option<f64> {
        let leading = self.leading_rate()?;
        amounts.map(|(given, amount)| amount * (leading / given.whole_rate())).reduce(f64::max)
    }

    fn each<T>(&self, parts: [T; 2]) -> impl Iterator<Item = (&Given, T)> {
        self.0.iter().zip(parts).filter_map(|(given, part)| Some((given.as_ref()?, part)))
    }
}

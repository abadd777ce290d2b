//! The share of bad calls in a sliding window.

use std::{collections::VecDeque, time::Duration};

use tower_keel_core::internal::{
    rolling::{Rolling, Tally},
    time::Instant,
};

use super::reaches;

/// The calls that a rate is taken over.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Window {
    /// The last so many that ended. From 1 to 1,000,000.
    Calls(u32),
    /// Those that ended in this time, which moves in steps of a twentieth. At least 1 ms.
    Time(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RateRule {
    pub(crate) rate: f64,
    pub(crate) window: Window,
    pub(crate) min_calls: u32,
}

#[derive(Debug)]
pub(super) struct Rate {
    rule: RateRule,
    calls: Calls,
}

#[derive(Debug)]
enum Calls {
    Last { limit: usize, calls: VecDeque<bool>, bad: u64 },
    Within(Box<Rolling>),
}

impl Rate {
    pub(super) fn new(rule: RateRule) -> Self {
        let calls = match rule.window {
            Window::Calls(limit) => {
                Calls::Last { limit: limit as usize, calls: VecDeque::new(), bad: 0 }
            }
            Window::Time(time) => Calls::Within(Box::new(Rolling::new(time))),
        };
        Self { rule, calls }
    }

    /// Counts a call, and returns whether the rate is reached.
    pub(super) fn record(&mut self, now: Instant, is_bad: bool) -> bool {
        match &mut self.calls {
            Calls::Last { limit, calls, bad } => {
                if calls.len() == *limit && calls.pop_front() == Some(true) {
                    *bad -= 1;
                }
                calls.push_back(is_bad);
                *bad += u64::from(is_bad);
            }
            Calls::Within(rolling) => {
                rolling.add(now, Tally { total: 1, marked: is_bad.into() });
            }
        }
        let Tally { total, marked } = self.tally(now);
        total >= self.rule.min_calls.into() && reaches(marked, total, self.rule.rate)
    }

    pub(super) fn any(&mut self, now: Instant) -> bool {
        self.tally(now).marked > 0
    }

    fn tally(&mut self, now: Instant) -> Tally {
        match &mut self.calls {
            Calls::Last { calls, bad, .. } => Tally { total: calls.len() as u64, marked: *bad },
            Calls::Within(rolling) => rolling.sum(now),
        }
    }
}

//! How long to wait after the nth failure in a row.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    Jitter,
    internal::{random::Random, scope::set_aside, time::scale},
};

/// The delay before jitter, by the number of the retry, counted from 1.
#[derive(Clone)]
pub enum Curve {
    Exponential { base: Duration, factor: f64 },
    Custom(Arc<dyn Fn(u32) -> Duration + Send + Sync>),
}

/// A curve with its limits and jitter. The builders check that `floor <= cap`.
#[derive(Clone, Debug)]
pub struct Backoff {
    pub curve: Curve,
    pub floor: Duration,
    pub cap: Duration,
    pub jitter: Jitter,
}

/// A decorrelated draw above the cap lands between this share of the cap and the cap.
const NEAR_THE_CAP: f64 = 0.8;

impl Backoff {
    /// The delay before retry number `retry`, given the delay before the last one.
    pub fn delay(&self, retry: u32, previous: Option<Duration>, random: &Random) -> Duration {
        let nominal = |retry| self.nominal(retry);
        match self.jitter {
            Jitter::None => nominal(retry),
            Jitter::Full => self.draw(Duration::ZERO, nominal(retry), random),
            Jitter::Equal => {
                let delay = nominal(retry);
                self.draw(delay / 2, delay, random)
            }
            Jitter::Proportional(share) => {
                let delay = nominal(retry);
                let reach = scale(delay, share);
                self.draw(delay.saturating_sub(reach), delay.saturating_add(reach), random)
            }
            Jitter::Decorrelated => {
                let first = nominal(1);
                let delay = random.between(first, previous.unwrap_or(first).saturating_mul(3));
                if delay <= self.cap {
                    return delay;
                }
                self.draw(scale(self.cap, NEAR_THE_CAP), self.cap, random)
            }
        }
    }

    /// The same before jitter.
    pub fn nominal(&self, retry: u32) -> Duration {
        self.curve.at(retry).max(self.floor).min(self.cap)
    }

    /// Narrows the range to the limits first. Clamping a draw afterwards would pile
    /// callers up on the limit.
    fn draw(&self, low: Duration, high: Duration, random: &Random) -> Duration {
        let high = if high > self.floor { high } else { self.floor.saturating_mul(2) };
        random.between(low.max(self.floor), high.min(self.cap))
    }
}

impl Curve {
    fn at(&self, retry: u32) -> Duration {
        match self {
            Self::Exponential { base, factor } => {
                scale(*base, factor.powf(f64::from(retry.saturating_sub(1))))
            }
            Self::Custom(delay) => set_aside(|| delay(retry)),
        }
    }
}

impl fmt::Debug for Curve {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exponential { base, factor } => write!(f, "{base:?} × {factor}ⁿ"),
            Self::Custom(_) => f.write_str("custom"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const CAP: Duration = Duration::from_secs(30);
    const JITTERS: [Jitter; 4] =
        [Jitter::Full, Jitter::Equal, Jitter::Decorrelated, Jitter::Proportional(0.2)];

    fn backoff(jitter: Jitter) -> Backoff {
        let curve = Curve::Exponential { base: SECOND, factor: 2.0 };
        Backoff { curve, floor: Duration::ZERO, cap: CAP, jitter }
    }

    /// The least and the greatest of 1,000 delays, which must all differ.
    fn range(backoff: &Backoff, retry: u32, previous: Option<Duration>) -> (f64, f64) {
        let random = Random::new(Some(1));
        let delays: HashSet<_> =
            (0..1000).map(|_| backoff.delay(retry, previous, &random)).collect();
        assert_eq!(delays.len(), 1000, "{backoff:?} piles up");
        let (least, greatest) = (delays.iter().min().unwrap(), delays.iter().max().unwrap());
        (least.as_secs_f64(), greatest.as_secs_f64())
    }

    #[test]
    fn without_jitter_delays_double_up_to_the_cap() {
        let (backoff, random) = (backoff(Jitter::None), Random::new(Some(1)));
        let delays = [1, 2, 3, 4, 5, 6, 7, u32::MAX].map(|n| backoff.delay(n, None, &random));
        assert_eq!(delays, [1, 2, 4, 8, 16, 30, 30, 30].map(Duration::from_secs));
    }

    #[test]
    fn each_jitter_fills_its_range() {
        let expected = [(0.0, 8.0), (4.0, 8.0), (1.0, 15.0), (6.4, 9.6)];
        for (jitter, (low, high)) in JITTERS.into_iter().zip(expected) {
            let (least, greatest) = range(&backoff(jitter), 4, Some(5 * SECOND));
            assert!((low..low + 0.1).contains(&least), "{jitter:?}: {least}");
            assert!((high - 0.1..=high).contains(&greatest), "{jitter:?}: {greatest}");
        }
    }

    #[test]
    fn delays_stay_spread_at_the_cap_and_never_exceed_it() {
        for jitter in JITTERS {
            let (least, greatest) = range(&backoff(jitter), u32::MAX, Some(CAP));
            assert!(least < 25.0 && greatest <= 30.0, "{jitter:?}: {least}..{greatest}");
        }
    }

    #[test]
    fn delays_stay_spread_at_the_floor_and_never_undercut_it() {
        for jitter in JITTERS {
            let backoff = Backoff { floor: 2 * SECOND, ..backoff(jitter) };
            let (least, greatest) = range(&backoff, 1, None);
            assert!(least >= 2.0 && greatest > 2.3, "{jitter:?}: {least}..{greatest}");
        }
    }

    #[test]
    fn extreme_settings_saturate() {
        let random = Random::new(Some(1));
        for jitter in JITTERS.into_iter().chain([Jitter::None]) {
            for limit in [Duration::ZERO, Duration::MAX] {
                let curve = Curve::Exponential { base: limit, factor: f64::MAX };
                let backoff = Backoff { curve, floor: limit, cap: limit, jitter };
                assert_eq!(backoff.delay(u32::MAX, Some(Duration::MAX), &random), limit);
            }
        }
    }
}

//! The model of a server that enforces a [`Limit`].

use std::{collections::VecDeque, time::Duration};

use http::{Response, StatusCode, header::RETRY_AFTER, response::Builder};

use super::limit::{Limit, Tells};

/// Sums of refills must not fall short of a whole call by rounding.
const ROUNDING: f64 = 1e-9;

#[derive(Debug)]
pub(crate) struct Limiter {
    limit: Limit,
    /// What is missing from the bucket, or has been used of the window.
    used: f64,
    as_of: Duration,
}

impl Limiter {
    pub(crate) fn new(limit: Limit) -> Self {
        Self { limit, used: 0.0, as_of: Duration::ZERO }
    }

    pub(super) fn refusal_time(&self) -> Duration {
        self.limit.refusal_time
    }

    /// A 200 or a 429.
    pub(super) fn answer(&mut self, now: Duration) -> Response<String> {
        let wait = self.admit(now, 1.0).err();
        let mut head = Response::builder();
        if let Some(wait) = wait {
            head = head.status(StatusCode::TOO_MANY_REQUESTS);
            if self.limit.tells == Tells::RetryAfter {
                head = head.header(RETRY_AFTER, whole_seconds(wait));
            }
        }
        if self.limit.tells == Tells::Headers {
            head = self.describe("requests", head);
        }
        head.body(String::new()).expect("numbers are valid headers")
    }

    /// Adds the headers that say what is left. A bucket's name its `unit`.
    pub(crate) fn describe(&self, unit: &str, head: Builder) -> Builder {
        let reset = self.time_to_free(self.used);
        let (suffix, reset) = match self.limit.bucket {
            Some(_) => (format!("-{unit}"), format!("{}ms", reset.as_micros().div_ceil(1000))),
            None => (String::new(), whole_seconds(reset).to_string()),
        };
        head.header(format!("x-ratelimit-limit{suffix}"), self.capacity() as u64)
            .header(format!("x-ratelimit-remaining{suffix}"), self.left() as u64)
            .header(format!("x-ratelimit-reset{suffix}"), reset)
    }

    /// How long `workers` that know the limit take for `calls` of this `latency`.
    pub(super) fn shortest_time(mut self, workers: u32, calls: u32, latency: Duration) -> Duration {
        let (mut ends, mut now) = (VecDeque::new(), Duration::ZERO);
        for _ in 0..calls {
            if ends.len() == workers as usize {
                now = ends.pop_front().map_or(now, |end| now.max(end));
            }
            while let Err(wait) = self.admit(now, 1.0) {
                let change = self.next_change(now).unwrap_or(Duration::MAX);
                now = change.min(now + wait.max(Duration::from_nanos(1)));
            }
            ends.push_back(now + latency);
        }
        now + latency
    }

    /// Counts a call of this `cost`, or tells how long it would have to wait.
    pub(crate) fn admit(&mut self, now: Duration, cost: f64) -> Result<(), Duration> {
        while self.as_of < now {
            let until = self.next_change(self.as_of).map_or(now, |change| change.min(now));
            let window = |time: Duration| time.as_nanos() / self.limit.period.as_nanos();
            self.used = match self.limit.bucket {
                Some(_) => (self.used - self.rate() * (until - self.as_of).as_secs_f64()).max(0.0),
                None if window(until) > window(self.as_of) => 0.0,
                None => self.used,
            };
            self.as_of = until;
        }
        if self.left() < cost {
            return Err(self.time_to_free(self.used + cost - self.capacity()));
        }
        self.used += cost;
        Ok(())
    }

    fn time_to_free(&self, calls: f64) -> Duration {
        let period = self.limit.period;
        match self.limit.bucket {
            Some(_) => Duration::from_secs_f64(calls.max(0.0) / self.rate()),
            None => {
                period - Duration::from_nanos((self.as_of.as_nanos() % period.as_nanos()) as u64)
            }
        }
    }

    fn next_change(&self, now: Duration) -> Option<Duration> {
        self.limit.changes.iter().map(|&(time, _)| time).find(|&time| time > now)
    }

    fn left(&self) -> f64 {
        self.capacity() - self.used + ROUNDING
    }

    fn capacity(&self) -> f64 {
        self.limit.bucket.unwrap_or(self.limit.allowed_at(self.as_of)).into()
    }

    fn rate(&self) -> f64 {
        f64::from(self.limit.allowed_at(self.as_of)) / self.limit.period.as_secs_f64()
    }
}

pub(crate) fn whole_seconds(time: Duration) -> u64 {
    time.as_secs() + u64::from(time.subsec_nanos() > 0)
}

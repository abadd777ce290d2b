//! The servers that overload control is measured on. A call takes 20 ms on one of 8 cores, unless it says otherwise.

use std::ops::Range;

use tower_keel_core::Priority;

use super::traffic::{Arrivals, Site, Stream, Time};

/// How the cores are shared, and how work varies.
#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub cores: usize,
    pub is_shared: bool,
    pub is_steady: bool,
}

pub const BUILDS: [Build; 4] = [
    Build { cores: 8, is_shared: false, is_steady: false },
    Build { cores: 8, is_shared: true, is_steady: false },
    Build { cores: 8, is_shared: false, is_steady: true },
    Build { cores: 8, is_shared: true, is_steady: true },
];

const CALL: f64 = 0.02;
/// It is half loaded until then.
const ONSET: f64 = 10.0;
const END: f64 = 70.0;
const PATIENT: f64 = 1000.0;

/// A site, and how many calls it can do in its measured time.
pub type Overloaded = (Site, f64);

impl Build {
    fn time(self, mean: f64) -> Time {
        if self.is_steady { Time::Between(0.9 * mean, 1.1 * mean) } else { Time::Exponential(mean) }
    }

    fn capacity(self) -> f64 {
        self.cores as f64 / CALL
    }

    /// At this `load`, as a share of the capacity. Its callers leave after a second.
    pub fn stream(self, load: f64, during: Range<f64>) -> Stream {
        Stream {
            path: "/work",
            priority: Priority::Normal,
            arrivals: Arrivals::PerSecond(load * self.capacity()),
            during,
            work: self.time(CALL),
            idle: Time::None,
            patience: 1.0,
        }
    }

    fn site(self, streams: impl Into<Vec<Stream>>) -> Site {
        let (cores, is_shared) = (vec![(0.0, self.cores)], self.is_shared);
        Site { cores, is_shared, streams: streams.into(), measured: ONSET..END, tick: 0.001 }
    }

    /// Half loaded, and then with these `streams`, which come first in the tallies.
    fn after_calm(self, streams: &[Stream]) -> Overloaded {
        (
            self.site([streams, &[self.stream(0.5, 0.0..ONSET)]].concat()),
            self.capacity() * (END - ONSET),
        )
    }

    pub fn overloaded(self, load: f64) -> Overloaded {
        self.after_calm(&[self.stream(load, ONSET..END)])
    }

    pub fn overloaded_from_the_start(self, load: f64) -> Overloaded {
        (self.site([self.stream(load, ONSET..END)]), self.capacity() * (END - ONSET))
    }

    pub fn halving_and_doubling(self) -> Overloaded {
        let (mut site, _) = self.overloaded(3.0);
        site.cores.extend([(30.0, self.cores / 2), (50.0, self.cores)]);
        (site, self.capacity() * 50.0)
    }

    /// Calls of 5 to 30 s for an hour, whose callers leave after 2 minutes.
    pub fn long_calls(self, load: f64) -> Overloaded {
        let stream = |load: f64, during| Stream {
            work: Time::Between(5.0, 30.0),
            patience: 120.0,
            ..self.stream(load * CALL / 17.5, during)
        };
        let site = self.site([stream(load, 600.0..4200.0), stream(0.5, 0.0..600.0)]);
        (Site { measured: 600.0..4200.0, tick: 0.1, ..site }, self.cores as f64 / 17.5 * 3600.0)
    }

    /// A tenth of the calls take 500 ms, and the rest 2 ms.
    pub fn mixed(self, load: f64, slow_path: &'static str) -> Overloaded {
        let mean = 0.9 * 0.002 + 0.1 * 0.5;
        let streams = |load: f64, during: Range<f64>| {
            [(0.9, 0.002, "/work"), (0.1, 0.5, slow_path)].map(|(share, time, path)| Stream {
                path,
                work: self.time(time),
                patience: 2.0,
                ..self.stream(share * load * CALL / mean, during.clone())
            })
        };
        let site = self.site([streams(load, 30.0..150.0), streams(0.5, 0.0..30.0)].concat());
        (Site { measured: 30.0..150.0, ..site }, self.cores as f64 / mean * 120.0)
    }

    pub fn a_fifth_high(self) -> Overloaded {
        let high = Stream { priority: Priority::High, ..self.stream(0.6, ONSET..END) };
        self.after_calm(&[high, self.stream(2.4, ONSET..END)])
    }

    /// Calls of high priority, and then a batch whose workers all begin at once.
    pub fn beside_a_batch(self) -> Overloaded {
        let high = Stream { priority: Priority::High, ..self.stream(0.05, 0.0..END) };
        let batch = Stream {
            priority: Priority::Low,
            arrivals: Arrivals::Callers(600),
            patience: PATIENT,
            ..self.stream(1.0, ONSET..END)
        };
        (self.site([high, batch]), self.capacity() * (END - ONSET))
    }

    /// At three times the capacity, with a poll of 30 s for every ten calls. Those are last in the tallies.
    pub fn with_long_polls(self, path: &'static str) -> Overloaded {
        let (mut site, capacity) = self.overloaded(3.0);
        let poll = Stream {
            path,
            work: Time::None,
            idle: Time::Fixed(30.0),
            patience: 60.0,
            ..self.stream(0.3, ONSET..END)
        };
        site.streams.push(poll);
        (site, capacity)
    }

    /// The cores are those of one route's dependency. Another route, first in the tallies, does not use it.
    pub fn with_a_bystander(self, its_load: f64) -> Overloaded {
        let other = Stream {
            path: "/other",
            work: Time::None,
            idle: self.time(CALL),
            ..self.stream(its_load, 0.0..END)
        };
        self.after_calm(&[other, self.stream(3.0, ONSET..END)])
    }

    /// Servers that can do all that they are asked, for callers who wait.
    pub fn healthy(self) -> Vec<(&'static str, Site)> {
        let patient = |load, during| Stream { patience: PATIENT, ..self.stream(load, during) };
        let idle =
            |time, load, during| Stream { work: Time::None, idle: time, ..patient(load, during) };
        let (before, after) = (0.0..ONSET, ONSET..END);
        let (calm, quick) = (patient(0.5, before.clone()), self.time(CALL));
        let at_once = |arrivals| Stream { arrivals, ..patient(1.0, after.clone()) };
        let mut pausing = self.site([patient(0.5, 0.0..END)]);
        pausing.cores.extend([(20.0, 0), (22.0, self.cores)]);
        vec![
            (
                "latency steps to 400 ms",
                self.site([calm.clone(), idle(self.time(0.4), 0.5, after.clone())]),
            ),
            (
                "traffic steps up tenfold",
                self.site([patient(0.08, before.clone()), patient(0.8, after.clone())]),
            ),
            (
                "the same, with no queue",
                self.site([idle(quick, 0.5, before), idle(quick, 5.0, after.clone())]),
            ),
            (
                "a burst of 2,000",
                self.site([patient(0.5, 0.0..END), at_once(Arrivals::AtOnce(2000))]),
            ),
            (
                "traffic turns to long polls",
                self.site([calm.clone(), idle(Time::Fixed(30.0), 0.5, after.clone())]),
            ),
            (
                "heavy-tailed work",
                self.site([Stream { work: Time::HeavyTailed(CALL), ..patient(0.5, 0.0..END) }]),
            ),
            ("a closed batch of 2,000", self.site([calm, at_once(Arrivals::Callers(2000))])),
            ("85% loaded", self.site([patient(0.85, 0.0..END)])),
            ("a pause of 2 s", pausing),
        ]
    }
}

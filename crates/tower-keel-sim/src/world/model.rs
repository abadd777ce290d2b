//! What a world is made of. Times are in seconds from its start.

use std::ops::Range;

#[derive(Clone, Debug)]
pub(super) struct World {
    pub(super) seed: u64,
    pub(super) arrivals: Option<Arrivals>,
    pub(super) batch: Option<Batch>,
    pub(super) classes: Vec<Class>,
    /// Of a usual success.
    pub(super) latency: f64,
    pub(super) has_heavy_tail: bool,
    pub(super) failure_time: f64,
    /// Of a 429 or a 402.
    pub(super) refusal_time: f64,
    pub(super) members: usize,
    /// Otherwise they are providers, in order of priority.
    pub(super) are_replicas: bool,
    pub(super) troubles: Vec<Trouble>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Arrivals {
    pub(super) per_second: f64,
    pub(super) lasting: f64,
    /// How many come at once.
    pub(super) burst: usize,
}

/// Its callers wait for as long as it takes, whatever their class.
#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    pub(super) workers: usize,
    pub(super) calls: usize,
}

/// Callers who are alike.
#[derive(Clone, Copy, Debug)]
pub(super) struct Class {
    pub(super) weight: f64,
    pub(super) host: u8,
    /// `None` if each call has another.
    pub(super) credential: Option<u8>,
    /// Its route, or its model.
    pub(super) kind: u8,
    pub(super) method: Method,
    pub(super) has_ids: bool,
    pub(super) tokens: f64,
    /// Its answers take this many times the usual, as those of a long poll do.
    pub(super) slowness: f64,
    pub(super) patience: Patience,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Method {
    Read,
    /// A POST that an LLM API's client may repeat.
    Generation,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Patience {
    Endless,
    /// The stack does not know of it.
    Timeout(f64),
    Deadline(f64),
}

#[derive(Clone, Debug)]
pub(super) struct Trouble {
    pub(super) ailment: Ailment,
    pub(super) hits: Victims,
    pub(super) says: Says,
    pub(super) during: Range<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ailment {
    Outage(Failure),
    Brownout(Failure, f64),
    Hang,
    Slowness(f64),
    /// It does so many a second in order, also those that were abandoned, and stands still during the trouble.
    Overload(f64),
    Limit(RateLimit),
    Concurrency(usize),
    Chance(f64),
    /// Its victims get this status, however often they are sent.
    Doomed(u16),
    SpentQuota,
    /// A member turns away this share of the requests, for a reason that another need not have.
    Denial(Denial, f64),
    /// Every answer says that nothing is left of a limit of so many a minute, which is not enforced.
    FalseHeaders(u32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Failure {
    Refused,
    Reset,
    Status(u16),
    Denied(Denial),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Denial {
    RevokedKey,
    RetiredModel,
    NoCredit,
    LongPrompt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RateLimit {
    pub(super) allowed: u32,
    pub(super) period: f64,
    /// `None` for a window.
    pub(super) bucket: Option<u32>,
    pub(super) counts_tokens: bool,
    /// The members have one between them.
    pub(super) is_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Victims {
    Everyone,
    Member(usize),
    Host(u8),
    Credential(u8),
    Kind(u8),
    /// This share of the requests.
    Requests(f64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Says {
    Nothing,
    Hints,
    HintsAtTimes,
    /// Rate-limit headers on every answer, or else hints.
    Headers,
    /// Always to come back after this long.
    TooLong(u64),
}

impl World {
    /// A draw from `0.0..1.0` that depends on nothing but its `keys`, so that every client meets the same.
    pub(super) fn luck(&self, keys: impl std::hash::Hash) -> f64 {
        use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one((self.seed, keys));
        (hash >> 11) as f64 / (1_u64 << 53) as f64
    }

    pub(super) fn class_of(&self, call: usize) -> usize {
        let total: f64 = self.classes.iter().map(|class| class.weight).sum();
        let mut left = self.luck(("class", call)) * total;
        let is_reached = |class: &Class| {
            left -= class.weight;
            left < 0.0
        };
        self.classes.iter().position(is_reached).unwrap_or(0)
    }

    /// How long a healthy server takes for `call`.
    pub(super) fn latency_of(&self, call: usize) -> f64 {
        let luck = self.luck(("latency", call));
        let spread = if self.has_heavy_tail {
            (0.5 / (1.0 - luck).sqrt()).min(10.0)
        } else {
            0.8 + 0.4 * luck
        };
        (self.latency * spread * self.classes[self.class_of(call)].slowness).min(500.0)
    }

    /// Whether `trouble` concerns `call`, at some member and at some time.
    pub(super) fn concerns(&self, trouble: &Trouble, call: usize) -> bool {
        let class = self.classes[self.class_of(call)];
        match trouble.hits {
            Victims::Everyone | Victims::Member(_) => true,
            Victims::Host(host) => class.host == host,
            Victims::Credential(credential) => class.credential == Some(credential),
            Victims::Kind(kind) => class.kind == kind,
            Victims::Requests(share) => self.luck(("victim", call)) < share,
        }
    }

    /// The calls of the batch are numbered first.
    pub(super) fn batch_size(&self) -> usize {
        self.batch.map_or(0, |batch| batch.calls)
    }

    pub(super) fn patience_of(&self, call: usize) -> Patience {
        if call < self.batch_size() {
            Patience::Endless
        } else {
            self.classes[self.class_of(call)].patience
        }
    }
}

impl Patience {
    pub(super) fn seconds(self) -> f64 {
        match self {
            Self::Endless => f64::INFINITY,
            Self::Timeout(time) | Self::Deadline(time) => time,
        }
    }
}

impl Ailment {
    /// The server can do only so much, so one call's success is another's failure.
    pub(super) fn is_a_limit(self) -> bool {
        matches!(self, Self::Limit(_) | Self::Concurrency(_) | Self::Overload(_))
    }
}

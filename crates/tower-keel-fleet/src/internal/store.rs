//! What a fleet needs of its store.
//!
//! A key's record holds sums, and nothing for any one process. It has those of two *epochs*, the present
//! and the last. An update takes a process's previous gauges out of the epoch that they went into, and adds
//! its new ones to the present epoch. So both together are the sums of every process's latest gauges, and
//! those of a process that has died fall out with their epoch.

use std::{pin::Pin, sync::Arc, time::Duration};

/// The first update after an epoch is this old begins the next.
pub const EPOCH: Duration = Duration::from_secs(5);
/// One wild hint must not shut a key off for good. GitHub's limits reset within this.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// A 1, whose sum counts the processes, and then the figures.
pub type Gauges = [f64; 6];

pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Why a store could not answer. It is a constant, so it holds no credential.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Unreachable,
    Timeout,
    Tls,
    Denied,
    Full,
    Database,
    NoCluster,
    /// It answered, but with another error or with nonsense.
    Other,
}

impl Fault {
    pub fn label(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Timeout => "timeout",
            Self::Tls => "tls",
            Self::Denied => "denied",
            Self::Full => "full",
            Self::Database => "database",
            Self::NoCluster => "no_cluster",
            Self::Other => "other",
        }
    }
}

pub trait Store: Send + Sync + 'static {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>>;
}

pub trait Connection: Send {
    /// Applies each update on its own, and answers them in order.
    fn exchange<'a>(&'a mut self, updates: &'a [Update])
    -> Pending<'a, Vec<Result<Totals, Fault>>>;
}

#[derive(Clone, Debug)]
pub struct Update {
    pub key: Arc<str>,
    pub gauges: Gauges,
    pub replaces: Option<Entry>,
    pub pause: Option<Pause>,
    /// When its sender gives up, by the store's clock. A store that thaws must not apply it after that,
    /// or it would count the process twice. It then answers with only its time.
    pub deadline: Option<Duration>,
}

impl Update {
    pub fn is_late(&self, now: Duration) -> bool {
        self.deadline.is_some_and(|deadline| now > deadline)
    }
}

/// What a process has in a record.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// When the epoch began, by the store's clock.
    pub epoch: Duration,
    pub gauges: Gauges,
}

/// It lasts until the earlier of the two. One guards against an update that is applied late, and the
/// other against a store whose clock has been set back.
#[derive(Clone, Copy, Debug)]
pub struct Pause {
    /// By the store's clock.
    pub ends: Duration,
    pub left: Duration,
}

/// A record after an update.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    /// By the store's clock, like the start of the present `epoch`.
    pub now: Duration,
    pub epoch: Duration,
    /// How far back the sums reach: to the start of the last epoch, or else of the present one.
    pub age: Duration,
    /// Whether the entry to replace was still there.
    pub has_replaced: bool,
    pub gauges: Gauges,
    /// What is left of the pause that ends last.
    pub pause: Duration,
}

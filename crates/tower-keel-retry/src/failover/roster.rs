//! The members.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use tower_keel_core::{
    ConfigError,
    internal::{
        affinity::Claim,
        group::Kind,
        key::Key,
        sync::{Mutex, lock},
        telemetry::{Naming, Source},
        time::Instant,
    },
};

use super::{
    order::COMPARED,
    standing::{Latency, Standing},
};
use crate::Member;

/// Never changed: a call keeps the one that it began with.
pub(super) struct Roster<S> {
    /// By priority.
    pub(super) seats: Vec<Seat<S>>,
    pub(super) standings: Arc<Standings>,
    /// Tells its failover from any other, also after the members are replaced.
    failover: usize,
}

/// Those of the seats, by name, for a download above.
pub(super) type Standings = Vec<(Arc<str>, Arc<Mutex<Standing>>)>;

static FAILOVERS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Seat<S> {
    pub(super) member: Member<S>,
    pub(super) source: Source,
    pub(super) standing: Arc<Mutex<Standing>>,
}

impl<S> Seat<S> {
    pub(super) fn is_succeeding(&self) -> bool {
        lock(&self.standing).is_succeeding(Instant::now())
    }
}

impl<S> Roster<S> {
    pub(super) fn empty() -> Self {
        Self {
            seats: Vec::new(),
            standings: Arc::default(),
            failover: FAILOVERS.fetch_add(1, Relaxed),
        }
    }

    /// A member that is in both keeps its state.
    pub(super) fn followed_by(
        &self,
        mut members: Vec<Member<S>>,
        naming: &Naming,
    ) -> Result<Self, ConfigError> {
        ConfigError::unless(!members.is_empty(), "members", &members, "at least one member")?;
        members.sort_by_key(|member| member.priority);

        let standings: HashMap<_, _> =
            self.seats.iter().map(|it| (it.member.id(), &it.standing)).collect();
        let (mut seats, mut names) = (Vec::new(), HashSet::new());
        for member in members {
            let name = &member.name;
            ConfigError::unless(!name.is_empty(), "name", name, "some text")?;
            let is_new = names.insert(Arc::clone(name));
            ConfigError::unless(is_new, "name", name, "that of only one member")?;
            let source = naming.source(Some(&Key::of_member(name)));
            let standing = standings.get(&member.id()).copied().cloned().unwrap_or_default();
            seats.push(Seat { member, source, standing });
        }
        let standings =
            seats.iter().map(|it| (Arc::clone(&it.member.name), Arc::clone(&it.standing)));
        Ok(Self { standings: Arc::new(standings.collect()), seats, failover: self.failover })
    }

    /// The claim that the member in `seat` has on a request that it is sent.
    pub(super) fn claim(&self, seat: usize) -> Claim {
        let member = &self.seats[seat].member;
        Claim { failover: self.failover, member: member.id(), service: member.replica_of.clone() }
    }

    /// The seats with the priority of `seat`, if there is one.
    pub(super) fn equals(&self, seat: usize) -> Option<Range<usize>> {
        let priority = self.seats.get(seat)?.member.priority;
        let start = self.seats.partition_point(|it| it.member.priority < priority);
        Some(start..self.seats.partition_point(|it| it.member.priority <= priority))
    }

    /// The latency of the fastest of the `seats` that come next after `seat`, which is one of them.
    pub(super) fn fastest(&self, seats: Range<usize>, seat: usize, kind: Kind) -> Option<Latency> {
        let others = (seat + 1..seats.end).chain(seats.start..seat).take(COMPARED);
        others.filter_map(|it| lock(&self.seats[it].standing).latency(kind)).reduce(Latency::faster)
    }
}

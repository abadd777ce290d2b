//! The members, and the order in which a call comes to them.

use std::{
    collections::{HashMap, HashSet, VecDeque},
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
        key::Key,
        telemetry::{Naming, Source},
    },
};

use super::standing::Standing;
use crate::Member;

/// Never changed: a call keeps the one that it began with.
pub(super) struct Roster<S> {
    /// By priority.
    pub(super) seats: Vec<Seat<S>>,
    groups: Vec<Group>,
    /// Tells its failover from any other, also after the members are replaced.
    failover: usize,
}

static FAILOVERS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Seat<S> {
    pub(super) name: Arc<str>,
    pub(super) priority: u32,
    pub(super) replica_of: Option<Arc<str>>,
    pub(super) service: S,
    pub(super) source: Source,
    pub(super) standing: Arc<Standing>,
}

/// The members of one priority.
struct Group {
    seats: Range<usize>,
    /// The calls that have come to it.
    calls: AtomicUsize,
}

impl<S> Roster<S> {
    /// A member that is in the roster `before` keeps its state.
    pub(super) fn new(
        mut members: Vec<Member<S>>,
        naming: &Naming,
        before: Option<&Self>,
    ) -> Result<Self, ConfigError> {
        ConfigError::unless(!members.is_empty(), "members", &members, "at least one member")?;
        members.sort_by_key(|member| member.priority);
        let old_seats = before.into_iter().flat_map(|roster| &roster.seats);
        let standings: HashMap<_, _> = old_seats.map(|seat| (&seat.name, &seat.standing)).collect();
        let (mut seats, mut names) = (Vec::new(), HashSet::new());
        for Member { name, priority, replica_of, service } in members {
            ConfigError::unless(!name.is_empty(), "name", &name, "some text")?;
            ConfigError::unless(
                names.insert(name.clone()),
                "name",
                &name,
                "that of only one member",
            )?;
            let name: Arc<str> = name.into();
            let source = naming.source(Some(&Key::of_member(&name)));
            let standing = standings.get(&name).copied().cloned().unwrap_or_default();
            seats.push(Seat { name, priority, replica_of, service, source, standing });
        }

        // Starting the rotation anew would favour the first member where they are replaced often.
        let calls_before = |group| Some(before?.groups.get::<usize>(group)?.calls.load(Relaxed));
        let mut groups: Vec<Group> = Vec::new();
        for equals in seats.chunk_by(|a, b| a.priority == b.priority) {
            let start = groups.last().map_or(0, |group| group.seats.end);
            let calls = calls_before(groups.len()).unwrap_or(0).into();
            groups.push(Group { seats: start..start + equals.len(), calls });
        }
        let failover = before.map_or_else(|| FAILOVERS.fetch_add(1, Relaxed), |it| it.failover);
        Ok(Self { seats, groups, failover })
    }

    /// The claim that the member in `seat` has on a request that it is sent.
    pub(super) fn claim(&self, seat: usize) -> Claim {
        let Seat { name, replica_of, .. } = &self.seats[seat];
        Claim { failover: self.failover, member: Arc::clone(name), service: replica_of.clone() }
    }
}

/// One call's way through the seats: group by group, and each seat once.
#[derive(Default)]
pub(super) struct Order {
    given: usize,
    next_group: usize,
    /// How often the rotation of the present group had gone round.
    round: usize,
    /// The seat that the rotation gave, until another is needed.
    first: Option<usize>,
    others: Vec<usize>,
    taken: VecDeque<usize>,
}

impl Order {
    pub(super) fn is_over<S>(&self, roster: &Roster<S>) -> bool {
        self.given == roster.seats.len()
    }

    /// Whether a seat that it has yet to give `is_wanted`.
    pub(super) fn has_left<S>(
        &self,
        roster: &Roster<S>,
        is_wanted: impl Fn(&Seat<S>) -> bool,
    ) -> bool {
        let later = roster
            .groups
            .get(self.next_group)
            .map_or(roster.seats.len(), |group| group.seats.start);
        let equals = self.first.into_iter().flat_map(|first| {
            roster.groups[self.next_group - 1].seats.clone().filter(move |&seat| seat != first)
        });
        let seats = equals
            .chain(self.others.iter().chain(&self.taken).copied())
            .chain(later..roster.seats.len());
        seats.map(|seat| &roster.seats[seat]).any(is_wanted)
    }

    pub(super) fn end<S>(&mut self, roster: &Roster<S>) {
        *self =
            Self { given: roster.seats.len(), next_group: roster.groups.len(), ..Self::default() };
    }

    /// A seat that `is_taken` comes after all the others.
    pub(super) fn next<S>(
        &mut self,
        roster: &Roster<S>,
        is_taken: impl Fn(&Seat<S>) -> bool,
    ) -> Option<usize> {
        let seat = loop {
            match self.pick(roster) {
                Some(seat) if is_taken(&roster.seats[seat]) => self.taken.push_back(seat),
                seat => break seat.or_else(|| self.taken.pop_front())?,
            }
        };
        self.given += 1;
        Some(seat)
    }

    fn pick<S>(&mut self, roster: &Roster<S>) -> Option<usize> {
        if let Some(first) = self.first.take() {
            let seats = roster.groups[self.next_group - 1].seats.clone();
            self.others.extend(seats.filter(|&seat| seat != first));
        }
        if !self.others.is_empty() {
            // Always taking the next in line would double the load on a dead member's neighbour.
            return Some(self.others.swap_remove(self.round % self.others.len()));
        }
        let Group { seats, calls } = roster.groups.get(self.next_group)?;
        let call = calls.fetch_add(1, Relaxed);
        (self.next_group, self.round) = (self.next_group + 1, call / seats.len());
        Some(*self.first.insert(seats.start + call % seats.len()))
    }
}

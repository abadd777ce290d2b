//! The way of one download through the members of a failover beneath it.

use std::sync::Arc;

use tower_keel_core::internal::{
    scope::{self, Routing},
    sync::lock,
    time::Instant,
};

use super::roster::Standings;

#[derive(Debug, Default)]
pub(crate) struct Itinerary {
    /// These come last for the next request.
    asked: Option<Vec<Arc<str>>>,
    /// The member of the first answer, and where the latest came from.
    first: Option<Arc<str>>,
    latest: Option<Routing>,
    /// Every member has been left since the last progress.
    has_gone_round: bool,
}

impl Itinerary {
    pub(crate) fn enter<R>(&mut self, beneath: impl FnOnce() -> R) -> R {
        scope::sharing_members(&mut self.asked, beneath)
    }

    pub(crate) fn note_answer(&mut self, routing: &Routing) {
        self.first = self.first.take().or(routing.member.clone());
        self.latest = Some(routing.clone());
    }

    pub(crate) fn is_at_another_member(&self) -> bool {
        self.latest.as_ref().is_some_and(|latest| latest.member != self.first)
    }

    /// The member that has answered may have the next request too.
    pub(crate) fn note_progress(&mut self) {
        let member = self.latest.as_ref().and_then(|latest| latest.member.as_ref());
        self.asked.iter_mut().for_each(|asked| asked.retain(|it| Some(it) != member));
        self.has_gone_round = false;
    }

    /// Leaves the member that has answered. Returns whether one that is succeeding has yet to be asked.
    pub(crate) fn leave(&mut self, has_stalled: bool) -> bool {
        let Some(Routing { member: Some(member), members, .. }) = self.latest.take() else {
            return false;
        };
        let (Some(members), now) = (members.downcast_ref::<Standings>(), Instant::now()) else {
            return false;
        };
        if has_stalled && !self.has_gone_round {
            members
                .iter()
                .filter(|(name, _)| *name == member)
                .for_each(|(_, it)| lock(it).note_stall(now));
        }
        let asked = self.asked.get_or_insert_default();
        asked.extend((!asked.contains(&member)).then(|| Arc::clone(&member)));
        let mut others = members.iter().filter(|(name, _)| !asked.contains(name)).peekable();
        if others.peek().is_none() {
            (*asked, self.has_gone_round) = (vec![member], true);
            return false;
        }
        !self.has_gone_round && others.any(|(_, it)| lock(it).is_succeeding(now))
    }
}

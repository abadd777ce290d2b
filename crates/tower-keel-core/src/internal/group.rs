//! Blaming the narrowest group of requests that fits.

use std::hash::{BuildHasher, Hash};

use foldhash::{HashMap, quality::FixedState};

use crate::{internal::key::MemberId, protocol::Target};

/// How many entries a table gets at each width, before it turns to the next wider.
const ENTRIES_PER_WIDTH: usize = 32;

/// Requests that a backend is likely to treat alike: those of one kind, with one credential.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Group {
    kind: u32,
    credential: u32,
}

/// Requests with one method and route, or one model.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kind(u32);

impl Kind {
    pub fn of<Req>(protocol: &impl Target<Req>, request: &Req) -> Self {
        Self(hash((protocol.method(request), protocol.kind(request, None))))
    }
}

/// An entry of [`Groups`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EntryId(u32);

impl Group {
    /// It is the default one if the `protocol` tells no requests apart.
    pub fn of<Req>(protocol: &impl Target<Req>, request: &Req, member: Option<&MemberId>) -> Self {
        let host = protocol.host(request).map(|host| (host.name, host.port));
        let kind = protocol.kind(request, None).map(|kind| (protocol.method(request), kind));
        let credential =
            protocol.credential(request).filter(|_| !member.is_some_and(|it| it.drops_credentials));
        match (host, kind, credential) {
            (None, None, None) => Self::default(),
            (host, kind, _) => Self { kind: hash((host, kind)), credential: hash(credential) },
        }
    }

    /// This group, all of its kind, all with its credential, and everybody.
    fn widths(self) -> [EntryId; 4] {
        let (kind, credential) = (Some(self.kind), Some(self.credential));
        [(kind, credential), (kind, None), (None, credential), (None, None)]
            .map(|it| EntryId(hash(it)))
    }
}

fn hash(value: impl Hash) -> u32 {
    FixedState::default().hash_one(value) as u32
}

/// State for each group, of which there are at most 97.
///
/// Where many groups are in trouble, what they have in common is more likely the cause. So as the table
/// fills, new groups share an entry by kind, then by credential, and at last one for all.
#[derive(Debug)]
pub struct Groups<T>(pub HashMap<EntryId, T>);

impl<T> Groups<T> {
    /// The narrowest entry that covers `group`.
    pub fn find(&self, group: Group) -> Option<EntryId> {
        group.widths().into_iter().find(|id| self.0.contains_key(id))
    }

    /// The narrowest entry that `group` has or there is room for.
    pub fn place(&mut self, group: Group, new: impl FnOnce() -> T) -> (EntryId, &mut T) {
        let (widths, room) = (group.widths(), (self.0.len() / ENTRIES_PER_WIDTH).min(3));
        let id = widths[..room].iter().find(|id| self.0.contains_key(id)).unwrap_or(&widths[room]);
        (*id, self.0.entry(*id).or_insert_with(new))
    }
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_share_an_entry_only_once_there_are_many_and_the_table_stays_small() {
        let mut groups = Groups::default();
        let mut place = |kind, credential| groups.place(Group { kind, credential }, || ()).0;
        let first: Vec<_> = (0..40).map(|credential| place(1, credential)).collect();
        assert!(first[30] != first[31] && first[32] == first[39] && place(1, 0) == first[0]);
        assert_ne!(place(2, 39), first[39]);

        (0..10_000).for_each(|n| _ = place(n, n));
        assert_eq!(groups.0.len(), 97);
    }
}

//! The name under which a layer is shared, and the count of the processes that use that name.

use std::{
    fmt,
    sync::{Arc, Weak},
    time::Duration,
};

use super::{Link, Participant, Report, View};
use crate::{
    Fleet,
    internal::{
        digest::digest,
        telemetry::{Event, Naming, Source, printable},
        time::Instant,
    },
};

/// The census is exchanged every third round, which still keeps it in each epoch.
const CENSUS_GAP: Duration = Duration::from_millis(2500);

/// A fleet and a name.
#[derive(Clone)]
pub struct Sharing {
    census: Arc<Census>,
    /// Tells apart the layers of one name, such as those of a config file's routes.
    part: Arc<str>,
}

impl Sharing {
    pub fn new(fleet: &Fleet, name: &str) -> Self {
        let census = fleet.0.census(name, || Census::new(fleet, name));
        census.note_use();
        Self { census, part: "".into() }
    }

    pub fn part(&self, part: &str) -> Self {
        Self { census: Arc::clone(&self.census), part: part.into() }
    }

    /// The same for two that have the same fleet and name, for as long as either lives.
    pub fn id(&self) -> usize {
        Arc::as_ptr(&self.census).addr()
    }

    /// For one `key` of a layer of this `kind`.
    pub fn link(&self, kind: &str, key: Option<&str>) -> Link {
        let Census { fleet, source, .. } = &*self.census;
        let key = store_key(source.name(), kind, [&*self.part].into_iter().chain(key));
        Link::new(fleet.clone(), Some(Arc::clone(&self.census)), key)
    }
}

impl fmt::Debug for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.census.source.fmt(f)
    }
}

/// A layer's key may be a credential, so only a digest of it goes to the store.
fn store_key<'a>(name: &'a str, kind: &str, rest: impl Iterator<Item = &'a str>) -> String {
    let digest = digest([name].into_iter().chain(rest).map(str::as_bytes));
    // Braces would put all of a name's keys on one node of a cluster.
    format!("{}:{kind}:{digest:016x}", printable(name).replace(['{', '}'], "_"))
}

/// Counts the processes that use a name, idle ones too. A key starts from that count.
pub(super) struct Census {
    fleet: Fleet,
    source: Source,
    pub(super) link: Link,
}

impl Census {
    fn new(fleet: &Fleet, name: &str) -> Self {
        let mut naming = Naming::default();
        naming.set_name(name);
        let link = Link::new(fleet.clone(), None, store_key(name, "processes", [].into_iter()));
        Self { fleet: fleet.clone(), source: naming.source(), link }
    }

    pub(super) fn note_use(self: &Arc<Self>) {
        self.link.note_use(|| Arc::downgrade(self) as Weak<Self>);
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        self.source.emit(Event::FleetSeen { processes: 0.0, age: Duration::ZERO });
    }
}

impl Participant for Census {
    fn link(&self) -> Option<&Link> {
        Some(&self.link)
    }

    fn report(&self, now: Instant) -> Option<Report> {
        let View { processes, is_settled, .. } = self.link.view();
        self.source.emit(Event::FleetSeen { processes, age: self.fleet.0.age_of_views(now) });
        let is_fresh = is_settled && self.link.heard().is_some_and(|at| now - at < CENSUS_GAP);
        (!is_fresh).then_some(Report { is_needed: true, ..Report::default() })
    }
}

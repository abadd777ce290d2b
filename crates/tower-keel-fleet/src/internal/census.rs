//! Counting the processes that use a name, idle ones too. A new key starts from that count.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tower_keel_core::internal::{
    digest::digest,
    telemetry::{Event, Naming, Source, printable},
    time::Instant,
};

use super::{
    exchanger::Exchanger,
    link::{Link, Participant},
    seat::{Report, View},
};

/// A census is exchanged every third round, which still keeps it in each epoch.
const GAP: Duration = Duration::from_millis(2500);

pub(crate) struct Census {
    pub(crate) source: Source,
    link: Arc<Link>,
}

impl Census {
    pub(crate) fn new(exchanger: Arc<Exchanger>, name: &str) -> Self {
        let link = Link::new(exchanger, None, store_key(name, "processes", [].into_iter()));
        Self { source: Naming::new(name).source(None), link }
    }

    pub(crate) fn note_use(self: &Arc<Self>) {
        self.link.note_use(Arc::downgrade(self) as Weak<Self>);
    }

    /// The link of a key under this name, which is told from others by its `kind` and its `parts`.
    pub(crate) fn link<'a>(
        self: &'a Arc<Self>,
        kind: &str,
        parts: impl Iterator<Item = &'a str>,
    ) -> Arc<Link> {
        let count = (Arc::clone(&self.link), Arc::clone(self) as _);
        let key = store_key(self.source.name(), kind, parts);
        Link::new(Arc::clone(&self.link.exchanger), Some(count), key)
    }
}

/// A layer's key may be a credential, so only a digest of it goes to the store.
fn store_key<'a>(name: &'a str, kind: &str, parts: impl Iterator<Item = &'a str>) -> String {
    let digest = digest([name].into_iter().chain(parts).map(str::as_bytes));
    // Braces would put all of a name's keys on one node of a cluster.
    format!("{}:{kind}:{digest:016x}", printable(name).replace(['{', '}'], "_"))
}

impl Participant for Census {
    fn report(&self, now: Instant) -> Option<Report> {
        let View { processes, is_settled, .. } = self.link.view();
        let age = self.link.exchanger.age_of_views(now);
        self.source.emit(Event::FleetSeen { processes, age });
        let is_fresh = is_settled && self.link.heard().is_some_and(|at| now - at < GAP);
        (!is_fresh).then_some(Report { is_needed: true, ..Report::default() })
    }
}

impl Drop for Census {
    fn drop(&mut self) {
        self.source.emit(Event::FleetSeen { processes: 0.0, age: Duration::ZERO });
    }
}

//! The fleet that a config's budgets and cooldowns are shared with.

use tower_keel_core::internal::fleet::Sharing;

use super::table::{Invalid, Table};
use crate::Fleet;

#[derive(Clone, Debug)]
pub(super) struct FleetSetting {
    pub(super) fleet: Fleet,
    /// A digest of the section that it was made from. `None` if the program gave it.
    pub(super) text: Option<u64>,
}

impl FleetSetting {
    /// The one to use after a reload. The program's outlasts any file, and an unchanged section keeps its
    /// connection.
    pub(super) fn after(old: Option<&Self>, new: Option<&Self>) -> Option<Self> {
        let stays = |old: &&Self| match new.map(|new| new.text) {
            Some(None) => false,
            Some(text) => old.text.is_none() || old.text == text,
            None => old.text.is_none(),
        };
        old.filter(stays).or(new).cloned()
    }

    pub(super) fn sharing(&self, name: &str) -> Sharing {
        Sharing::new(&self.fleet, name)
    }

    /// `None` if it is turned off.
    #[cfg(feature = "redis")]
    pub(super) fn read(mut table: Table) -> Result<Option<Self>, Invalid> {
        use tower_keel_core::internal::digest::digest;

        use super::values::{count, flag, name};
        use crate::redis::RedisStore;

        let text = Some(digest([table.text().as_bytes()]));
        let enabled = table.get("enabled", flag)?.unwrap_or(true);
        // A value of the wrong type is not an error yet, since that would repeat it, password and all.
        let url = table.get("url", |value| Ok(value.as_str().unwrap_or_default().to_owned()))?;
        let is_unused = !enabled && url.is_none();
        let mut store = RedisStore::new(url.unwrap_or_default());
        store = table.set(store, "processes", count, RedisStore::processes)?;
        store = table.set(store, "prefix", name, |store, prefix| store.prefix(&prefix))?;
        store = table.set(store, "root_certificates", name, RedisStore::root_certificates)?;
        if is_unused {
            return table.finish().map(|()| None);
        }
        let fleet = table.built(store.fleet())?;
        Ok(enabled.then_some(Self { fleet, text }))
    }

    #[cfg(not(feature = "redis"))]
    pub(super) fn read(table: Table) -> Result<Option<Self>, Invalid> {
        Err(table.invalid("left out, unless tower-keel has the feature `redis`"))
    }
}

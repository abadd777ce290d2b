//! The fleet that a config's budgets and cooldowns are shared with.

use serde_json::Value;

use crate::{Fleet, settings::Invalid};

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

    /// `None` if it is turned off.
    #[cfg(feature = "redis")]
    pub(super) fn read(section: Value) -> Result<Option<Self>, Invalid> {
        use tower_keel_core::internal::digest::digest;

        use crate::{
            redis::RedisStore,
            settings::{Redis, read},
        };

        let section: Redis = read("redis", section)?;
        let text = Some(digest([format!("{section:?}").as_bytes()]));
        let is_on = section.enabled != Some(false);
        if !is_on && section.url.is_none() {
            return Ok(None);
        }
        let mut store =
            RedisStore::new(section.url.as_ref().and_then(Value::as_str).unwrap_or_default());
        store = section.processes.into_iter().fold(store, RedisStore::processes);
        store = section.prefix.iter().fold(store, |store, prefix| store.prefix(prefix));
        store = section.root_certificates.into_iter().fold(store, RedisStore::root_certificates);
        let fleet = store.fleet().map_err(|error| Invalid::from(error).under("redis"))?;
        Ok(is_on.then_some(Self { fleet, text }))
    }

    #[cfg(not(feature = "redis"))]
    pub(super) fn read(_: Value) -> Result<Option<Self>, Invalid> {
        Err(Invalid::new("redis", "must be left out, unless tower-keel has the feature `redis`"))
    }
}

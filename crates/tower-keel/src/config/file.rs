use std::{fmt, sync::Arc, time::Duration};

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use tower_keel_core::internal::sync::Mutex;

use super::{
    faults::read_or_list,
    fleet::FleetSetting,
    overrides::Overrides,
    scopes::{Plan, States},
    tree::Tree,
};
use crate::{
    Fleet,
    settings::{Invalid, Preset, Sections, Table, read},
};

/// The settings of a whole stack, [from a file](Self::from_path) in TOML, JSON or YAML, or from any format that serde reads.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_keel::{AnyError, config::Config};
///
/// let config: Config = toml::from_str(r#"
///     name = "billing"
///
///     [retry]
///     max_attempts = 3
///     base_delay = "250ms"
///
///     [breaker]
///     preset = "classic"
/// "#)?;
/// let service = ServiceBuilder::new()
///     .layer(config.to_layer(AnyError))
///     .service_fn(async |n: u32| Ok::<_, std::io::Error>(n));
/// # Ok::<(), toml::de::Error>(())
/// ```
///
/// What is left out takes its default, so an empty file gives the three default layers.
/// Everything is checked as it is read, and an error names the key and what is allowed.
/// See the [module's page](super) for the keys.
/// The layers of one `Config`, and of its clones, share their budgets and circuits.
/// [`ConfigLayer::reload`](super::ConfigLayer::reload) applies another to a running stack.
///
#[doc = include_str!("../../reference/config.md")]
#[derive(Clone)]
pub struct Config {
    pub(super) plan: Plan,
    /// The breakers and budgets of its first layer, for the next.
    pub(super) states: Arc<Mutex<States>>,
    /// Its file has no settings, as one has for a moment while an editor saves it.
    pub(super) is_empty: bool,
}

impl Config {
    /// Bounds each attempt by `limit` wherever the file sets no `deadline.attempt`, also after a reload.
    /// With no deadline at all, an attempt has 10 minutes for its head.
    #[must_use]
    pub fn or_attempt_deadline(mut self, limit: Duration) -> Self {
        self.plan.attempt_deadline.get_or_insert(limit);
        self
    }

    /// Shares its ratio budgets and its cooldowns with all processes of the `fleet` whose config has the
    /// same `name`. That takes the place of the file's `[redis]`, also after a reload.
    #[must_use]
    pub fn shared(mut self, fleet: &Fleet) -> Self {
        self.plan.fleet = Some(FleetSetting { fleet: fleet.clone(), text: None });
        self
    }

    pub(super) fn read(document: Value) -> Result<Self, Invalid> {
        let mut root = Table::new("the file", document)?;
        // These are for editors, and for what YAML's aliases refer to.
        root.0.retain(|key, _| key != "$schema" && !key.starts_with("x-") && !key.starts_with('.'));
        let is_empty = root.0.is_empty();
        let name = root.take("name")?.map_or(Ok("default".into()), |name| read("name", name))?;
        let preset = match root.take("preset")?.map(|it| read("preset", it)).transpose()? {
            None | Some(Preset::Default) => Sections::default(),
            #[cfg(feature = "http")]
            Some(Preset::Llm) => Sections::llm(),
            #[cfg(feature = "http")]
            Some(Preset::Server) => Sections::server(),
        };
        let (routes, hosts, redis) =
            (root.take("routes")?, root.take("hosts")?, root.take("redis")?);
        let members = root.take("members")?;
        let top: Sections = read("", root.0.into())?;
        let (lists_retry, top) = (top.retry.is_some(), top.starting_from(preset));
        #[cfg(feature = "http")]
        let cooldown = top.cooldown.clone();
        #[cfg(not(feature = "http"))]
        if members.is_some() {
            return Err(Invalid::new(
                "members",
                "must be left out, unless tower-keel has the feature `http`",
            ));
        }
        let plan = Plan {
            lists_retry,
            overrides: Overrides::read(name, top, routes, hosts)?.into(),
            #[cfg(feature = "http")]
            members: super::members::read_all(members, cooldown.as_deref())?.into(),
            attempt_deadline: None,
            fleet: redis.map(FleetSetting::read).transpose()?.flatten(),
        };
        Ok(Self { plan, states: Arc::default(), is_empty })
    }
}

/// The three default layers.
impl Default for Config {
    fn default() -> Self {
        Self { is_empty: false, ..Self::read(Value::Null).expect("an empty file is valid") }
    }
}

// By way of a tree, so that errors name their key in every format.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        read_or_list(Tree::deserialize(deserializer)?.0).map_err(|faults| {
            let lines: Vec<_> = faults.iter().map(|fault| fault.invalid.to_string()).collect();
            D::Error::custom(lines.join("\n"))
        })
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config").field("overrides", &self.plan.overrides).finish_non_exhaustive()
    }
}

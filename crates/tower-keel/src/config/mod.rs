//! A whole stack from a configuration file.
//!
// The manual's page follows, but only on docs.rs, since a checkout on Windows may lack the symlink to it.
// These come first, so they take the place of its links to other pages.
//! [after the headers]: crate::grpc::AwaitMessageLayer
//! [balancer]: crate::CircuitBreakerLayer::not_ready_while_open
//! [codes]: crate::grpc::Grpc
//! [failover]: crate::Failover
//! [fleet]: crate::Fleet
//! [labels]: crate::CircuitBreakerBuilder::label_keys
//! [rate limits]: crate::CooldownLayer::learn_rate
//! [recovery]: crate::CircuitBreaker
//! [resuming]: crate::http::ResumeLayer
//! [servers]: crate::redis::RedisStore
//! [statuses]: crate::http::Http
//! [streams]: crate::http::BufferResponseLayer
//! [the LLM preset]: crate::presets::llm
//!
#![cfg_attr(docsrs, doc = include_str!("../../docs/configuration.md"))]
#![cfg_attr(not(docsrs), doc = "The keys are in `docs/configuration.md` of the source.")]

mod attempts;
mod fleet;
#[cfg(feature = "grpc")]
mod grpc;
#[cfg(feature = "http")]
mod http;
mod key;
mod layer;
mod layers;
mod live;
mod overrides;
mod running;
mod sections;
mod service;
mod specific;
mod stack;
mod table;
mod target;
mod tree;
mod values;

use std::{sync::Arc, time::Duration};

use fleet::FleetSetting;
pub use layer::ConfigLayer;
use overrides::Overrides;
use sections::{Sections, Tables};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
pub use service::ConfigService;
use table::{Invalid, Table};

use crate::Fleet;

/// The settings of a whole stack, from any format that serde reads: TOML, JSON or YAML.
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
/// See the [module's page](self) for the keys.
/// The layers of one `Config`, and of its clones, share their budgets and circuits.
/// [`ConfigLayer::reload`] applies another to a running stack.
#[derive(Clone, Debug)]
pub struct Config {
    name: Arc<str>,
    /// The top level, and then the overrides.
    listed: Arc<[Sections]>,
    overrides: Arc<Overrides>,
    attempt_deadline: Option<Duration>,
    fleet: Option<FleetSetting>,
}

impl Config {
    /// Bounds each attempt by `limit` wherever the file sets no `deadline.attempt`, also after a reload.
    /// With no deadline at all, an attempt has 10 minutes for its head.
    #[must_use]
    pub fn or_attempt_deadline(mut self, limit: Duration) -> Self {
        self.attempt_deadline.get_or_insert(limit);
        self
    }

    /// Shares its ratio budgets and its cooldowns with all processes of the `fleet` whose config has the
    /// same `name`. That takes the place of the file's `[redis]`, also after a reload.
    #[must_use]
    pub fn shared(mut self, fleet: &Fleet) -> Self {
        self.fleet = Some(FleetSetting { fleet: fleet.clone(), text: None });
        self
    }

    /// The layers, in the right order, as one. They are boxed, so the service must be `Sync`, and it,
    /// its futures and its requests `Send` and `'static`. The protocol must be one of tower-keel's.
    pub fn to_layer<P: Clone, Req>(&self, protocol: P) -> ConfigLayer<P, Req> {
        ConfigLayer::new(self, protocol)
    }

    fn read(document: Value) -> Result<Self, Invalid> {
        let mut root = Table::new(String::new(), document)?;
        let name = root.get("name", values::name)?.unwrap_or_else(|| "default".into());
        let mut tables = Tables::take(&mut root)?;
        if let Some(preset) = root.get("preset", preset)? {
            tables.fill_from(Tables::take(&mut Table::new(String::new(), preset.clone())?)?);
        }
        let (overrides, listed) = Overrides::read(&mut root, &name, tables)?;
        let fleet = root.table("redis")?.map(FleetSetting::read).transpose()?.flatten();
        root.finish()?;
        Ok(Self {
            name: name.into(),
            listed: listed.into(),
            overrides: overrides.into(),
            attempt_deadline: None,
            fleet,
        })
    }
}

/// A file's preset, as the sections that it starts from.
fn preset(value: &Value) -> Result<&'static Value, &'static str> {
    let presets = [
        ("default", &Value::Null),
        #[cfg(feature = "http")]
        ("llm", &*http::LLM_PRESET),
    ];
    values::choice(value, presets).ok_or("default, or llm with the feature `http`")
}

/// The three default layers.
impl Default for Config {
    fn default() -> Self {
        Self::read(Value::Null).ok().expect("an empty file is valid")
    }
}

// By way of a tree, so that errors name their key in every format.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(tree::Tree::deserialize(deserializer)?.0)
            .map_err(|invalid| D::Error::custom(invalid.0))
    }
}

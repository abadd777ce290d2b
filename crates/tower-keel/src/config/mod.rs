//! A whole stack from a configuration file.

mod layer;
mod overrides;
mod sections;
mod service;
mod table;
mod tree;
mod values;

use std::time::Duration;

pub use layer::ConfigLayer;
use overrides::Target;
use sections::Sections;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
pub use service::ConfigService;
use table::{Invalid, Table};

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
/// `docs/configuration.md`, which comes with this crate's source, lists the keys.
/// The layers of one `Config`, and of its clones, share their budgets and circuits.
#[derive(Clone, Debug)]
pub struct Config {
    base: Sections,
    /// In the order in which they are tried.
    overrides: Vec<(Target, Sections)>,
}

impl Config {
    /// Bounds each attempt by `limit` wherever the file sets no `deadline.attempt`.
    #[must_use]
    pub fn or_attempt_deadline(mut self, limit: Duration) -> Self {
        for sections in
            self.overrides.iter_mut().map(|(_, sections)| sections).chain([&mut self.base])
        {
            sections.deadlines.attempt.get_or_insert(limit);
        }
        self
    }

    /// The layers, in the right order, as one. They are boxed, so the service must be `Sync`, and it,
    /// its futures and its requests `Send` and `'static`. The protocol must be one of tower-keel's.
    pub fn to_layer<P: Clone, Req>(&self, protocol: P) -> ConfigLayer<P, Req> {
        ConfigLayer::new(self, protocol)
    }

    fn read(document: &Value) -> Result<Self, Invalid> {
        let mut root = Table::new(String::new(), document)?;
        let name = root.get("name", values::name)?.unwrap_or_else(|| "default".into());
        let tables = sections::Tables::take(&mut root)?;
        let base = Sections::read(&name, &tables, None)?;
        let overrides = overrides::read(&mut root, &name, &tables, &base)?;
        root.finish()?;
        Ok(Self { base, overrides })
    }
}

/// The three default layers.
impl Default for Config {
    fn default() -> Self {
        Self { base: Sections::default(), overrides: Vec::new() }
    }
}

// By way of a tree, so that errors name their key in every format.
impl<'de> Deserialize<'de> for Config {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::read(&tree::Tree::deserialize(deserializer)?.0)
            .map_err(|invalid| D::Error::custom(invalid.0))
    }
}

//! The sections of the top level, or of one override.

use std::{sync::Arc, time::Duration};

#[cfg(feature = "grpc")]
use super::grpc::GrpcSection;
#[cfg(feature = "http")]
use super::http::{self, HttpSection};
use super::{
    layers::{
        BUCKET_KEYS, Keyed, read_breaker, read_budget, read_cooldown, read_hedge, read_retry,
    },
    table::{Invalid, Table},
    values::{flag, limit},
};
use crate::{CircuitBreaker, CooldownLayer, HedgeLayer, RetryBudget, RetryPolicy};

type Result<T> = std::result::Result<T, Invalid>;
/// Pairs of groups of keys that exclude one another.
type Rivals = &'static [[&'static [&'static str]; 2]];

const RETRY_RIVALS: Rivals = &[[&["fixed_delay"], &["base_delay", "factor"]]];
const BREAKER_RIVALS: Rivals = &[[&["open_for"], &["open_for_growing"]]];
const BUDGET_RIVALS: Rivals =
    &[[&["ratio", "window", "reserve", "min_calls", "success_earns_retry"], BUCKET_KEYS]];
const SECTIONS: &[(&str, Rivals)] = &[
    ("retry", RETRY_RIVALS),
    ("breaker", BREAKER_RIVALS),
    ("budget", BUDGET_RIVALS),
    ("cooldown", &[]),
    ("hedge", &[]),
    ("deadline", &[]),
    #[cfg(feature = "http")]
    ("http", &[]),
    #[cfg(feature = "http")]
    ("buffer", &[[&["event_streams"], &["first_output_within"]]]),
    #[cfg(feature = "http")]
    ("resume", &[]),
    #[cfg(feature = "grpc")]
    ("grpc", &[]),
];

/// The sections as the file has them, in the order of `SECTIONS`.
#[derive(Clone)]
pub(super) struct Tables<'a>(Vec<Option<Table<'a>>>);

impl<'a> Tables<'a> {
    pub(super) fn take(parent: &mut Table<'a>) -> Result<Self> {
        let take = |&(name, rivals): &(&'static str, Rivals)| {
            let table = parent.table(name)?;
            table.as_ref().map(|table| table.forbid_rivals(rivals)).transpose()?;
            Ok(table)
        };
        SECTIONS.iter().map(take).collect::<Result<_>>().map(Self)
    }

    /// Starts each section that it has from that of `base`.
    pub(super) fn inherit(&mut self, base: &Self) {
        for ((table, base), (_, rivals)) in self.0.iter_mut().zip(&base.0).zip(SECTIONS) {
            if let (Some(table), Some(base)) = (table, base) {
                table.inherit(base, rivals);
            }
        }
    }

    /// The same, and it takes the sections that it lacks.
    pub(super) fn fill_from(&mut self, preset: Self) {
        self.inherit(&preset);
        for (table, preset) in self.0.iter_mut().zip(preset.0) {
            *table = table.take().or(preset);
        }
    }

    fn section(&mut self, name: &str) -> Option<Table<'a>> {
        self.0[SECTIONS.iter().position(|&(known, _)| known == name)?].take()
    }
}

/// A layer that is `None` is left out.
#[derive(Clone, Debug, Default)]
pub(super) struct Sections {
    pub(super) retry: RetryPolicy,
    pub(super) breaker: Stateful<CircuitBreaker>,
    pub(super) budget: Stateful<RetryBudget>,
    pub(super) cooldown: Stateful<CooldownLayer<()>>,
    /// The file has no section for it, so only the members of a failover have the cooldown.
    pub(super) cooldown_is_implied: bool,
    pub(super) hedge: Option<HedgeLayer<()>>,
    pub(super) deadlines: Deadlines,
    #[cfg(feature = "http")]
    pub(super) http: Option<HttpSection>,
    #[cfg(feature = "http")]
    pub(super) buffer: Option<crate::http::BufferResponseLayer>,
    /// The longest silence, if downloads are resumed.
    #[cfg(feature = "http")]
    pub(super) resume: Option<Option<Duration>>,
    #[cfg(feature = "grpc")]
    pub(super) grpc: Option<GrpcSection>,
}

/// The section of a layer that has state.
#[derive(Clone, Debug)]
pub(super) struct Stateful<T> {
    pub(super) layer: Option<Keyed<T>>,
    /// What it was made from, which tells a reload whether it has changed. `None` if it is the top level's.
    pub(super) text: Option<Arc<str>>,
}

impl<T> Default for Stateful<T> {
    fn default() -> Self {
        Self { layer: None, text: None }
    }
}

impl<T> Stateful<T> {
    /// The state, unless it is the top level's.
    pub(super) fn own(&self) -> Option<&T> {
        self.text.as_ref().and(self.layer.as_ref()).map(|layer| &layer.state)
    }

    fn read(
        &mut self,
        name: &str,
        table: Option<Table<'_>>,
        read: fn(&str, &mut Table<'_>) -> Result<Keyed<T>>,
    ) -> Result<()> {
        self.text = table.as_ref().map(|table| format!("{name}\n{}", table.text()).into());
        apply(&mut self.layer, table, |table| read(name, table))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Deadlines {
    pub(super) call: Option<Duration>,
    pub(super) attempt: Option<Duration>,
}

impl Sections {
    /// A section that is missing is that of `base`, with its state, or else the default.
    pub(super) fn read(name: &str, mut tables: Tables<'_>, base: Option<&Self>) -> Result<Self> {
        let empty =
            || Table::new(String::new(), &serde_json::Value::Null).ok().filter(|_| base.is_none());
        let mut sections = base.cloned().unwrap_or_default();
        if let Some(mut table) = tables.section("retry").or_else(empty) {
            sections.retry = read_retry(name, &mut table)?;
        }
        sections.breaker.read(name, tables.section("breaker").or_else(empty), read_breaker)?;
        sections.budget.read(name, tables.section("budget").or_else(empty), read_budget)?;
        let cooldown = tables.section("cooldown");
        sections.cooldown_is_implied =
            cooldown.is_none() && base.is_none_or(|base| base.cooldown_is_implied);
        sections.cooldown.read(name, cooldown.or_else(empty), read_cooldown)?;
        if let Some(mut table) = tables.section("hedge") {
            sections.hedge = read_hedge(name, &mut table)?;
        }
        if let Some(mut table) = tables.section("deadline") {
            sections.deadlines = Deadlines {
                call: table.get("call", limit)?,
                attempt: table.get("attempt", limit)?,
            };
            table.finish()?;
        }
        #[cfg(feature = "http")]
        {
            apply(&mut sections.http, tables.section("http"), HttpSection::read)?;
            apply(&mut sections.buffer, tables.section("buffer"), http::read_buffer)?;
            apply(&mut sections.resume, tables.section("resume"), http::read_resume)?;
        }
        #[cfg(feature = "grpc")]
        apply(&mut sections.grpc, tables.section("grpc"), GrpcSection::read)?;
        Ok(sections)
    }
}

/// A section that is turned off is still checked.
fn apply<T>(
    layer: &mut Option<T>,
    table: Option<Table<'_>>,
    read: impl FnOnce(&mut Table<'_>) -> Result<T>,
) -> Result<()> {
    if let Some(mut table) = table {
        let enabled = table.get("enabled", flag)?.unwrap_or(true);
        *layer = Some(read(&mut table)?).filter(|_| enabled);
    }
    Ok(())
}

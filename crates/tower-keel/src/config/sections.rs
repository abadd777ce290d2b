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

/// The names of the sections.
pub(super) fn names() -> impl Iterator<Item = &'static str> {
    SECTIONS.iter().map(|&(name, _)| name)
}

/// Makes `table`, of the section `name`, start from `base`.
pub(super) fn inherit(name: &str, table: &mut Table, base: &Table) {
    let rivals = SECTIONS.iter().find(|&&(known, _)| known == name).map(|&(_, rivals)| rivals);
    table.inherit(base, rivals.unwrap_or_default());
}

/// The sections as the file has them.
pub(super) struct Tables(Vec<(&'static str, Table)>);

impl Tables {
    pub(super) fn take(parent: &mut Table) -> Result<Self> {
        let mut tables = Vec::new();
        for &(name, rivals) in SECTIONS {
            if let Some(table) = parent.table(name)? {
                table.forbid_rivals(rivals)?;
                tables.push((name, table));
            }
        }
        Ok(Self(tables))
    }

    /// Starts each section from that of `preset`, and takes those that it lacks.
    pub(super) fn fill_from(&mut self, preset: Self) {
        for (name, mut base) in preset.0 {
            match self.0.iter_mut().find(|(known, _)| *known == name) {
                Some((_, table)) => inherit(name, table, &base),
                None => {
                    base.is_presets = true;
                    self.0.push((name, base));
                }
            }
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Table> {
        self.0.iter().find(|(known, _)| *known == name).map(|(_, table)| table)
    }
}

/// A layer that is `None` is left out.
#[derive(Clone, Debug, Default)]
pub(super) struct Sections {
    pub(super) retry: RetryPolicy,
    /// The retry is turned off, so neither a hedge nor a failover may send a request again.
    pub(super) is_sent_once: bool,
    /// Takes the place of `retry` on a server, if the file has no section for it.
    pub(super) server_retry: Option<RetryPolicy>,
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
    /// What it was made from, which tells a reload whether it has changed. `None` if the state
    /// is that of more general overrides, or the top level's.
    pub(super) text: Option<Arc<str>>,
}

impl<T> Default for Stateful<T> {
    fn default() -> Self {
        Self { layer: None, text: None }
    }
}

impl<T> Stateful<T> {
    /// The state, unless it is borrowed.
    pub(super) fn own(&self) -> Option<&T> {
        self.text.as_ref().and(self.layer.as_ref()).map(|layer| &layer.state)
    }

    fn read(
        &mut self,
        name: &str,
        table: Table,
        read: fn(&str, &mut Table) -> Result<Keyed<T>>,
    ) -> Result<()> {
        self.text = Some(format!("{name}\n{}", table.text()).into());
        apply(&mut self.layer, table, |table| read(name, table))
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Deadlines {
    pub(super) call: Option<Duration>,
    pub(super) attempt: Option<Duration>,
}

impl Sections {
    /// The same settings, with no state of their own.
    pub(super) fn borrowed(&self) -> Self {
        let mut sections = self.clone();
        (sections.breaker.text, sections.budget.text, sections.cooldown.text) = (None, None, None);
        sections
    }

    /// Reads one `section`. With no `table`, it takes its default.
    pub(super) fn read(&mut self, name: &str, section: &str, table: Option<Table>) -> Result<()> {
        let is_implied = table.is_none();
        let mut table = table.unwrap_or_default();
        match section {
            "retry" => {
                self.is_sent_once = table.get("enabled", flag)? == Some(false);
                let policy = read_retry(name, &mut table)?;
                // Turned off, the layer stays with one attempt, since it also counts the calls.
                self.server_retry = (is_implied || table.is_presets).then(|| policy.turned_off());
                self.retry = if self.is_sent_once { policy.turned_off() } else { policy };
            }
            "breaker" => self.breaker.read(name, table, read_breaker)?,
            "budget" => self.budget.read(name, table, read_budget)?,
            "cooldown" => self.cooldown.read(name, table, read_cooldown)?,
            _ if is_implied => {}
            "hedge" => self.hedge = read_hedge(name, &mut table)?,
            "deadline" => {
                let (call, attempt) = (table.get("call", limit)?, table.get("attempt", limit)?);
                self.deadlines = table.finish().map(|()| Deadlines { call, attempt })?;
            }
            #[cfg(feature = "http")]
            "http" => apply(&mut self.http, table, HttpSection::read)?,
            #[cfg(feature = "http")]
            "buffer" => apply(&mut self.buffer, table, http::read_buffer)?,
            #[cfg(feature = "http")]
            "resume" => apply(&mut self.resume, table, http::read_resume)?,
            #[cfg(feature = "grpc")]
            "grpc" => apply(&mut self.grpc, table, GrpcSection::read)?,
            _ => unreachable!("each of `SECTIONS` is read above"),
        }
        Ok(())
    }
}

/// A section that is turned off is still checked.
fn apply<T>(
    layer: &mut Option<T>,
    mut table: Table,
    read: impl FnOnce(&mut Table) -> Result<T>,
) -> Result<()> {
    let enabled = table.get("enabled", flag)?.unwrap_or(true);
    *layer = Some(read(&mut table)?).filter(|_| enabled);
    Ok(())
}

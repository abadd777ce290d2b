//! The serialised form of a snapshot. Its names and values are part of the API.

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::{BudgetEntry, CircuitEntry, LimitEntry, PauseEntry, Snapshot};
use crate::Priority;

macro_rules! serialize {
    ($kind:ident, |$it:ident| { $($field:ident: $value:expr),+ $(,)? }) => {
        impl Serialize for $kind {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let ($it, count) = (self, [$(stringify!($field)),+].len());
                let mut fields = serializer.serialize_struct(stringify!($kind), count)?;
                $(fields.serialize_field(stringify!($field), &$value)?;)+
                fields.end()
            }
        }
    };
}

serialize!(Snapshot, |it| { circuits: it.circuits, budgets: it.budgets, pauses: it.pauses, limits: it.limits });
serialize!(CircuitEntry, |it| {
    name: it.name(),
    key: it.key(),
    // As in the metrics.
    state: it.state().to_string().replace([' ', '-'], "_"),
});
serialize!(BudgetEntry, |it| {
    name: it.name(),
    key: it.key(),
    balance: Some(it.balance()).filter(|&balance| balance < u64::MAX),
});
serialize!(PauseEntry, |it| {
    name: it.name(),
    key: it.key(),
    pause_seconds: it.pause().map(|pause| pause.as_secs_f64()),
    rate: it.rate(),
    waiting: it.waiting(),
});
serialize!(LimitEntry, |it| {
    name: it.name(),
    key: it.key(),
    limit: it.limit(),
    in_flight: by_priority(|priority| it.in_flight(priority)),
    waiting: by_priority(|priority| it.waiting(priority)),
    shed: by_priority(|priority| it.shed(priority)),
});

fn by_priority<T>(value: impl Fn(Priority) -> T) -> BTreeMap<&'static str, T> {
    Priority::ALL.map(|priority| (priority.as_str(), value(priority))).into()
}

//! A fleet whose task runs on a thread of its own, with a store that answers at once.
//!
//! The simulator's store would turn on tokio's `test-util`, which slows every row's clock.

use std::{future::pending, thread};

use tokio::runtime::Builder;
use tower_keel::Fleet;
use tower_keel_fleet::internal::{Connection, Fault, Pending, Store, Totals, Update};

/// What `make` makes with the fleet.
pub fn with_fleet<T>(make: impl FnOnce(&Fleet) -> T) -> T {
    let runtime = Builder::new_current_thread().enable_time().build().unwrap();
    let made =
        runtime.block_on(async { make(&tower_keel_fleet::internal::join(TenAlike, 10).unwrap()) });
    thread::spawn(move || runtime.block_on(pending::<()>()));
    made
}

/// It has heard the same from ten processes.
struct TenAlike;

impl Store for TenAlike {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        Box::pin(async { Ok(Box::new(Self) as _) })
    }
}

impl Connection for TenAlike {
    fn exchange<'a>(
        &'a mut self,
        updates: &'a [Update],
    ) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        let answer = |update: &Update| {
            let gauges = update.gauges.map(|gauge| 10.0 * gauge);
            Ok(Totals { gauges, has_replaced: true, ..Totals::default() })
        };
        Box::pin(async move { updates.iter().map(answer).collect() })
    }
}

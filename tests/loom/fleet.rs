//! A key's first call, and its last, against the fleet's task.

use std::{
    rc::Rc,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::runtime::{Builder, Runtime};
use tower_keel::RetryBudget;
use tower_keel_core::internal::{
    budget::{Account, Budget},
    random::seed_this_thread,
};

use tower_keel_fleet::internal::{Connection, Fault, Pending, Store, Totals, Update};

use crate::{bounded_model, race};

/// Counts the updates of budgets.
#[derive(Clone, Default)]
struct Counting(Arc<AtomicUsize>);

impl Store for Counting {
    fn connect(&self) -> Pending<'_, Result<Box<dyn Connection>, Fault>> {
        Box::pin(async { Ok(Box::new(self.clone()) as _) })
    }
}

impl Connection for Counting {
    fn exchange<'a>(&'a mut self, all: &'a [Update]) -> Pending<'a, Vec<Result<Totals, Fault>>> {
        self.0.fetch_add(all.iter().filter(|it| it.key.contains(":budget:")).count(), Relaxed);
        let answer = |it: &Update| Ok(Totals { gauges: it.gauges, ..Totals::default() });
        Box::pin(async move { all.iter().map(answer).collect() })
    }
}

/// It has a runtime of its own, since the task must end within the model.
struct Process {
    budget: Arc<dyn Account>,
    store: Counting,
    runtime: Runtime,
}

impl Process {
    /// Runs the task for a time, and returns the budget's updates in it.
    fn run(&self, seconds: u64) -> usize {
        self.runtime.block_on(async { tokio::time::sleep(Duration::from_secs(seconds)).await });
        self.store.0.swap(0, Relaxed)
    }
}

fn in_a_process(test: fn(Rc<Process>)) {
    let run = move || {
        // Loom needs each run to take the same steps.
        seed_this_thread(1);
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let (runtime, store) = (runtime.unwrap(), Counting::default());
        let handle = runtime.handle().clone();
        let _inside = handle.enter();
        let fleet = tower_keel_fleet::internal::join(store.clone(), 1).unwrap();
        let budget = RetryBudget::ratio(0.1).shared(&fleet, "api").build().unwrap().account(None);
        test(Rc::new(Process { budget, store, runtime }));
    };
    bounded_model(Some(3), run);
}

#[test]
fn a_key_whose_first_calls_come_together_is_exchanged_once_in_a_round() {
    in_a_process(|process| {
        let other = Rc::clone(&process);
        race(move || other.budget.deposit(), || process.budget.deposit());
        process.run(1);
        assert_eq!(process.run(1), 1);
    });
}

#[test]
fn a_key_that_is_called_as_it_goes_idle_is_still_exchanged() {
    in_a_process(|process| {
        process.budget.deposit();
        let seconds_in_use = (0..).take_while(|_| process.run(1) > 0).count();
        process.budget.deposit();
        process.run(seconds_in_use as u64);
        let other = Rc::clone(&process);
        race(move || other.budget.deposit(), || process.run(1));
        process.run(1);
        assert_eq!(process.run(1), 1);
    });
}

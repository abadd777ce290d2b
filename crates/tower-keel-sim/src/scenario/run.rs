//! Driving the load.

use std::{cell::Cell, future::poll_fn, iter, panic, rc::Rc, time::Duration};

use http::{Request, Response, Uri};
use tokio::{
    task::JoinSet,
    time::{sleep_until, timeout},
};
use tower_keel_core::{
    ConfigError,
    internal::{random::Random, sync::lock, time::scale},
};
use tower_layer::Layer;
use tower_service::Service;

use super::{
    backend::Backend,
    report::{CallId, Report},
    settings::{Arrivals, Batch, Scenario, Trouble},
    time::secs,
};
use crate::virtual_time::in_virtual_time;

impl Scenario {
    /// Runs the layer that `stack` makes through the scenario, on a runtime of its own.
    ///
    /// The same `seed` gives the same report. It also seeds the tower-keel layers that
    /// `stack` makes; other sources of randomness are yours to seed.
    ///
    /// # Errors
    ///
    /// If a figure is out of range, or the run would have over ten million calls.
    ///
    /// # Panics
    ///
    /// If the stack does.
    pub fn run<L, S, B: 'static>(
        &self,
        seed: u64,
        stack: impl Fn() -> L + Send,
    ) -> Result<Report, ConfigError>
    where
        L: Layer<Backend, Service = S>,
        S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
    {
        self.check()?;
        Ok(in_virtual_time(seed, async move || {
            // Made first, so that every stack meets the same arrivals.
            let (backend, random) = (Backend::new(self), Random::new(None));
            let clients = (0..self.processes).map(|_| stack().layer(backend.clone())).collect();
            let callers =
                Callers { clients, backend: backend.clone(), patience: self.call_timeout };
            drive(self, &random, Rc::new(callers)).await;
            lock(&backend.0).record.report(self)
        }))
    }
}

async fn drive<S, B: 'static>(scenario: &Scenario, random: &Random, callers: Rc<Callers<S>>)
where
    S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
{
    let start = lock(&callers.backend.0).start;
    let mut tasks = JoinSet::new();
    if let Trouble::Waves { callers: size, every, patience } = scenario.trouble {
        let times = iter::successors(Some(scenario.warm_up), |&time| Some(time + every));
        for time in times.take_while(|&time| time < scenario.trouble_ends()) {
            let callers = Rc::clone(&callers);
            tasks.spawn_local(async move {
                sleep_until(start + time).await;
                let mut wave = JoinSet::new();
                (0..size).for_each(|_| _ = wave.spawn_local(Rc::clone(&callers).call(patience)));
                wave.join_all().await;
            });
        }
    }
    let mut due = Duration::ZERO;
    loop {
        due = due.saturating_add(match scenario.arrivals {
            Arrivals::PerSecond(rate) => scale(secs(1), -(1.0 - random.share()).ln() / rate),
            Arrivals::Every(gap) => gap,
            Arrivals::Workers { workers, calls } => {
                callers.start_workers(&mut tasks, workers, calls);
                break;
            }
        });
        if due >= scenario.end() {
            break;
        }
        sleep_until(start + due).await;
        let leaves = scenario.leavers > 0.0 && random.share() < scenario.leavers;
        let patience = if leaves { random.between(secs(1), secs(10)) } else { callers.patience };
        tasks.spawn_local(Rc::clone(&callers).call(patience));
        if let Some(Err(error)) = tasks.try_join_next() {
            panic::resume_unwind(error.into_panic());
        }
    }
    if let Some(Batch { workers, calls, .. }) = scenario.later_batch {
        sleep_until(start + scenario.counted().start).await;
        callers.start_workers(&mut tasks, workers, calls);
    }
    tasks.join_all().await;
}

struct Callers<S> {
    clients: Vec<S>,
    backend: Backend,
    patience: Duration,
}

impl<S, B: 'static> Callers<S>
where
    S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
{
    fn start_workers(self: &Rc<Self>, tasks: &mut JoinSet<()>, workers: u32, calls: u32) {
        let left = Rc::new(Cell::new(calls));
        (0..workers).for_each(|_| _ = tasks.spawn_local(Rc::clone(self).work(Rc::clone(&left))));
    }

    async fn work(self: Rc<Self>, calls_left: Rc<Cell<u32>>) {
        while let Some(left) = calls_left.get().checked_sub(1) {
            calls_left.set(left);
            Rc::clone(&self).call(self.patience).await;
        }
    }

    async fn call(self: Rc<Self>, patience: Duration) {
        let (start, id) = {
            let mut model = lock(&self.backend.0);
            let now = model.start.elapsed();
            (model.start, model.record.begin(now))
        };
        let mut request = Request::new(String::new());
        *request.uri_mut() = Uri::from_static("http://backend.invalid/");
        request.extensions_mut().insert(CallId(id));

        let mut client = self.clients[id % self.clients.len()].clone();
        let call = async {
            poll_fn(|cx| client.poll_ready(cx)).await.ok()?;
            client.call(request).await.ok().filter(|response| response.status().is_success())
        };
        let succeeded = timeout(patience, call).await.is_ok_and(|response| response.is_some());
        lock(&self.backend.0).record.end(id, start.elapsed(), succeeded);
    }
}

//! Callers in front of a [`Machine`]. Times are in seconds.

use std::{
    cell::RefCell,
    convert::Infallible,
    ops::Range,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use http::{Request, Response};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use tokio::{
    runtime,
    task::{JoinSet, LocalSet, spawn_local},
    time::{Instant, sleep, sleep_until, timeout},
};
use tower::{Layer, Service, ServiceExt};
use tower_keel_core::Priority;

use super::machine::Machine;

#[derive(Clone, Debug)]
pub struct Site {
    /// From each time on.
    pub cores: Vec<(f64, usize)>,
    pub is_shared: bool,
    pub streams: Vec<Stream>,
    /// Calls that begin in this time are counted.
    pub measured: Range<f64>,
    /// How often the machine is moved on.
    pub tick: f64,
}

/// Calls that are alike.
#[derive(Clone, Debug)]
pub struct Stream {
    pub path: &'static str,
    pub priority: Priority,
    pub arrivals: Arrivals,
    pub during: Range<f64>,
    /// On a core.
    pub work: Time,
    /// Waiting for something else.
    pub idle: Time,
    pub patience: f64,
}

#[derive(Clone, Copy, Debug)]
pub enum Arrivals {
    PerSecond(f64),
    AtOnce(usize),
    /// Each makes its next call when the last has ended.
    Callers(usize),
}

/// By its mean.
#[derive(Clone, Copy, Debug)]
pub enum Time {
    None,
    Fixed(f64),
    Exponential(f64),
    Between(f64, f64),
    HeavyTailed(f64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub calls: f64,
    pub successes: f64,
    pub shed: f64,
    /// Of all successes.
    pub latency: f64,
}

impl Time {
    fn draw(self, luck: f64) -> f64 {
        match self {
            Self::None => 0.0,
            Self::Fixed(time) => time,
            Self::Exponential(mean) => -mean * (1.0 - luck).ln(),
            Self::Between(least, most) => least + (most - least) * luck,
            Self::HeavyTailed(mean) => {
                (mean / 3.0 / (1.0 - luck).powf(1.0 / 1.5)).min(500.0 * mean)
            }
        }
    }
}

#[derive(Clone, Copy)]
struct Job {
    work: f64,
    idle: f64,
}

impl Site {
    /// A tally for each stream.
    pub fn run<L, B: 'static>(&self, seed: u64, layer: impl FnOnce() -> L) -> Vec<Tally>
    where
        L: Layer<Handler>,
        L::Service: Service<Request<()>, Response = Response<B>> + Clone + 'static,
    {
        let runtime =
            runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        LocalSet::new().block_on(&runtime.unwrap(), async {
            let (start, server) = (Instant::now(), layer().layer(self.start()));
            let mut streams = Vec::new();
            for (number, stream) in self.streams.iter().enumerate() {
                let luck =
                    RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed * 100 + number as u64));
                let (stream, server, measured) =
                    (stream.clone(), server.clone(), self.measured.clone());
                let callers =
                    Callers { stream, server, start, measured, luck, tally: RefCell::default() };
                streams.push(spawn_local(Rc::new(callers).run()));
            }
            let mut tallies = Vec::new();
            for stream in streams {
                tallies.push(stream.await.unwrap());
            }
            tallies
        })
    }

    fn start(&self) -> Handler {
        let machine = Rc::new(RefCell::new(Machine::default()));
        machine.borrow_mut().is_shared = self.is_shared;
        let (driven, site, start) = (Rc::clone(&machine), self.clone(), Instant::now());
        spawn_local(async move {
            loop {
                sleep(seconds(site.tick)).await;
                let now = start.elapsed().as_secs_f64();
                let (_, cores) = site.cores.iter().rfind(|(from, _)| *from <= now).unwrap();
                driven.borrow_mut().run_until(now, *cores);
            }
        });
        Handler(machine)
    }
}

#[derive(Clone)]
pub struct Handler(Rc<RefCell<Machine>>);

impl Service<Request<()>> for Handler {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Response<String>, Infallible>>>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<()>) -> Self::Future {
        let Job { work, idle } = *request.extensions().get().unwrap();
        let done = (work > 0.0).then(|| self.0.borrow_mut().hand_in(work));
        Box::pin(async move {
            if let Some(done) = done {
                done.await.unwrap();
            }
            if idle > 0.0 {
                sleep(seconds(idle)).await;
            }
            Ok(Response::default())
        })
    }
}

struct Callers<S> {
    stream: Stream,
    server: S,
    start: Instant,
    measured: Range<f64>,
    luck: RefCell<Xoshiro256PlusPlus>,
    tally: RefCell<Tally>,
}

impl<S: Service<Request<()>, Response = Response<B>> + Clone + 'static, B: 'static> Callers<S> {
    async fn run(self: Rc<Self>) -> Tally {
        let (Range { start: mut time, end }, mut calls) =
            (self.stream.during.clone(), JoinSet::new());
        sleep_until(self.start + seconds(time)).await;
        match self.stream.arrivals {
            Arrivals::AtOnce(count) => {
                (0..count).for_each(|_| _ = calls.spawn_local(Rc::clone(&self).call(self.job())))
            }
            Arrivals::PerSecond(rate) => {
                while time < end {
                    sleep_until(self.start + seconds(time)).await;
                    calls.spawn_local(Rc::clone(&self).call(self.job()));
                    time += self.draw(Time::Exponential(1.0 / rate));
                    while calls.try_join_next().transpose().unwrap().is_some() {}
                }
            }
            Arrivals::Callers(count) => {
                for this in std::iter::repeat_n(Rc::clone(&self), count) {
                    calls.spawn_local(async move {
                        while this.start.elapsed() < seconds(end) {
                            Rc::clone(&this).call(this.job()).await;
                        }
                    });
                }
            }
        }
        calls.join_all().await;
        self.tally.take()
    }

    fn draw(&self, time: Time) -> f64 {
        time.draw(self.luck.borrow_mut().random())
    }

    fn job(&self) -> Job {
        Job { work: self.draw(self.stream.work), idle: self.draw(self.stream.idle) }
    }

    async fn call(self: Rc<Self>, job: Job) {
        let (Stream { path, priority, patience, .. }, began) = (&self.stream, Instant::now());
        let request = Request::get(*path).extension(*priority).extension(job).body(()).unwrap();
        let answer = timeout(seconds(*patience), self.server.clone().oneshot(request)).await;
        let status = answer.ok().and_then(|it| Some(it.ok()?.status().as_u16()));
        if self.measured.contains(&(began - self.start).as_secs_f64()) {
            let mut tally = self.tally.borrow_mut();
            tally.calls += 1.0;
            tally.shed += f64::from(status == Some(503));
            if status == Some(200) {
                tally.successes += 1.0;
                tally.latency += began.elapsed().as_secs_f64();
            }
        }
    }
}

fn seconds(time: f64) -> Duration {
    Duration::from_secs_f64(time)
}

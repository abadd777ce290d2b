//! Taking one client through a world.

use std::{
    cell::RefCell,
    future::poll_fn,
    iter, mem,
    pin::{Pin, pin},
    rc::Rc,
    sync::Arc,
};

use http::{Request, Response, header::AUTHORIZATION};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep_until, timeout_at},
};
use tower_keel_core::internal::{
    scope,
    sync::{Mutex, lock},
};
use tower_service::Service;

use super::{
    model::*,
    server::{Call, CallId, Server, Site, seconds},
};
use crate::virtual_time::in_virtual_time;

/// A call that takes this many seconds is taken never to end.
pub(super) const NEVER: f64 = 1e6;

/// Makes a call, and tells whether it succeeded.
pub(super) type Client = Box<dyn Fn(Request<String>) -> Pin<Box<dyn Future<Output = bool>>>>;

pub(super) fn client_of<S, B>(service: S) -> Client
where
    S: Service<Request<String>, Response = Response<B>> + Clone + 'static,
{
    Box::new(move |request| {
        let mut service = service.clone();
        Box::pin(async move {
            poll_fn(|cx| service.poll_ready(cx)).await.is_ok()
                && service.call(request).await.is_ok_and(|response| response.status().is_success())
        })
    })
}

/// It takes turns among replicas, and of providers knows only the first.
pub(super) fn bare(mut servers: Vec<Server>) -> Client {
    servers.retain(|server| server.priority() == 0);
    let clients: Vec<_> = servers.into_iter().map(client_of).collect();
    Box::new(move |request| {
        let call = request.extensions().get().map_or(0, |&CallId(call)| call);
        clients[call % clients.len()](request)
    })
}

struct Run {
    world: World,
    site: Arc<Mutex<Site>>,
    client: Client,
}

impl World {
    pub(super) fn run(&self, client: &(dyn Fn(Vec<Server>) -> Client + Sync)) -> Vec<Call> {
        in_virtual_time(self.seed, async || {
            let arrivals = self.arrival_times();
            let site = Arc::new(Mutex::new(Site::new(self, self.batch_size() + arrivals.len())));
            let servers =
                (0..self.members).map(|member| Server { site: Arc::clone(&site), member });
            let (start, mut tasks) = (Instant::now(), JoinSet::new());
            let run = Rc::new(Run { world: self.clone(), client: client(servers.collect()), site });

            let unsent = Rc::new(RefCell::new(0..self.batch_size()));
            for _ in 0..self.batch.map_or(0, |batch| batch.workers) {
                let (run, unsent) = (Rc::clone(&run), Rc::clone(&unsent));
                tasks.spawn_local(async move {
                    for call in iter::from_fn(|| unsent.borrow_mut().next()) {
                        Rc::clone(&run).call(call).await;
                    }
                });
            }
            for (call, time) in (self.batch_size()..).zip(arrivals) {
                sleep_until(start + seconds(time)).await;
                tasks.spawn_local(Rc::clone(&run).call(call));
            }
            tasks.join_all().await;
            mem::take(&mut lock(&run.site).calls)
        })
    }

    pub(super) fn arrival_times(&self) -> Vec<f64> {
        let Some(Arrivals { per_second, lasting, burst }) = self.arrivals else {
            return Vec::new();
        };
        let gaps =
            (0_u32..).map(|nth| -(1.0 - self.luck(("gap", nth))).ln() * burst as f64 / per_second);
        let times = gaps.scan(0.0, |time, gap| Some(mem::replace(time, *time + gap)));
        times
            .take_while(|&time| time < lasting)
            .flat_map(|time| iter::repeat_n(time, burst))
            .collect()
    }

    fn request(&self, call: usize) -> Request<String> {
        let Class { host, credential, kind, method, has_ids, .. } =
            self.classes[self.class_of(call)];
        let name = ["red", "green", "blue"][usize::from(kind)];
        let root = format!("http://host{host}.invalid/v1")
            + &if has_ids { format!("/users/{}", 1000 + call) } else { String::new() };
        let (mut head, body) = match method {
            Method::Read => (Request::get(format!("{root}/{name}")), String::new()),
            Method::Write => (Request::post(format!("{root}/{name}")), String::new()),
            Method::Generation => {
                (Request::post(format!("{root}/completions")), format!(r#"{{"model":"{name}"}}"#))
            }
        };
        if let Patience::Deadline(time) = self.patience_of(call) {
            head = head.header("x-time-left-ms", (time * 1000.0).ceil() as u64);
        }
        let credential = format!("Bearer {}", credential.map_or(call + 10, usize::from));
        head.header(AUTHORIZATION, credential)
            .extension(CallId(call))
            .body(body)
            .expect("it is valid")
    }
}

impl Run {
    async fn call(self: Rc<Self>, call: usize) {
        let (began, patience) = (Instant::now(), self.world.patience_of(call));
        let expiry = began + seconds(patience.seconds().min(NEVER));
        let answer = (self.client)(self.world.request(call));
        // The timeout drops the call within the poll, as a `DeadlineLayer` does.
        let mut answer = pin!(async { timeout_at(expiry, answer).await });
        let outcome = poll_fn(|cx| match patience {
            Patience::Deadline(_) => scope::expiring(expiry, || answer.as_mut().poll(cx)),
            _ => answer.as_mut().poll(cx),
        })
        .await;

        let mut site = lock(&self.site);
        let (start, call) = (site.start, &mut site.calls[call]);
        call.began = (began - start).as_secs_f64();
        call.ended = (outcome.is_ok() || patience != Patience::Endless)
            .then(|| start.elapsed().as_secs_f64());
        call.succeeded = outcome == Ok(true);
    }
}

//! The real layers beside simple models, under seeded random events.

mod breaker;
mod budget;
mod outage;

use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    pin::Pin,
    task::{Context, Poll, Waker},
};

use proptest::{prelude::*, test_runner::RngSeed};
use support::*;
use tokio::sync::oneshot;
use tower::{BoxError, Service, ServiceExt, service_fn};
use tower_keel::{Rejected, Verdict};

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn in_paused_time(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap()
        .block_on(tokio::task::unconstrained(test));
}

/// How a test ends an attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Success,
    Permanent,
    Failure,
    /// With a hint of 100 ms.
    Throttled,
    Dropped,
    Panic,
}

fn ends() -> impl Strategy<Value = End> {
    prop_oneof![
        4 => Just(End::Success),
        5 => Just(End::Failure),
        4 => proptest::sample::select(&[End::Permanent, End::Throttled, End::Dropped, End::Panic][..]),
    ]
}

/// A request, which is also the way to answer its latest attempt.
type Line = std::rc::Rc<std::cell::Cell<Option<oneshot::Sender<End>>>>;

/// A backend whose attempts last until the test ends them.
fn backend() -> impl Service<Line, Response = (), Error = Failure, Future: 'static> + Clone {
    service_fn(async |line: Line| {
        let (sender, end) = oneshot::channel();
        line.set(Some(sender));
        match end.await.unwrap() {
            End::Success => Ok(()),
            End::Permanent => Err(Failure(Verdict::permanent())),
            End::Failure => Err(Failure(Verdict::transient())),
            End::Throttled => Err(Failure(Verdict::throttled().with_hint(ms(100)))),
            // Unlike `panic!`, this prints nothing.
            End::Dropped | End::Panic => resume_unwind(Box::new(())),
        }
    })
}

/// A call that is polled by hand.
struct Call {
    future: Pin<Box<dyn Future<Output = Result<(), BoxError>>>>,
    line: Line,
}

impl Call {
    fn start<S>(service: &S) -> Result<Self, Rejected>
    where
        S: Service<Line, Response = (), Error: Into<BoxError>> + Clone + 'static,
    {
        let line = Line::default();
        let future = Box::pin(service.clone().map_err(Into::into).oneshot(line.clone()));
        let mut call = Self { future, line };
        match call.poll() {
            Poll::Pending => Ok(call),
            Poll::Ready(result) => Err(*result.unwrap_err().downcast().unwrap()),
        }
    }

    fn poll(&mut self) -> Poll<Result<(), BoxError>> {
        self.future.as_mut().poll(&mut Context::from_waker(Waker::noop()))
    }

    /// Ends the latest attempt, and gives the call back if it goes on.
    fn end(mut self, end: End) -> Option<Self> {
        if end == End::Dropped {
            return None;
        }
        self.line.take().unwrap().send(end).unwrap();
        // The call is dropped by the unwinding, as a task is.
        catch_unwind(AssertUnwindSafe(move || self.poll().is_pending().then_some(self))).ok()?
    }
}

//! Retries for closures.

use std::{
    future::poll_fn,
    marker::PhantomData,
    ops::ControlFlow::{self, Break, Continue},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use tower_keel_core::{
    AnyError, Verdict,
    internal::{
        breaker::{Breaker, Permit},
        budget::{Account, Budget},
        scope::{BudgetScope, Caller, Role},
    },
    protocol::Classify,
};

use crate::{
    RetryPolicy,
    attempt::{Judged, Sender},
    call::{Call, Funding},
    error::{DetailedError, ErrorMode, OriginalError},
    guard::{Guard, NoBreaker},
    hooks::Exposed,
};

/// Runs a closure under a [`RetryPolicy`], with no Tower service.
///
/// The closure is taken to be safe to repeat. Clones share the policy, the budget
/// and the breaker.
///
/// ```
/// use std::io::{self, ErrorKind};
/// use tower_keel::{Retrier, on_error};
///
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> io::Result<()> {
/// let retrier = Retrier::new(on_error(|error: &io::Error| error.kind() == ErrorKind::ResourceBusy));
///
/// let mut answers = vec![Ok("written"), Err(io::Error::from(ErrorKind::ResourceBusy))];
/// assert_eq!(retrier.run(|| std::future::ready(answers.pop().unwrap())).await?, "written");
///
/// let missing = retrier.run_blocking(|| std::fs::read("no such file"));
/// assert_eq!(missing.unwrap_err().kind(), ErrorKind::NotFound);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Retrier<P, B = NoBreaker, M = OriginalError> {
    protocol: P,
    policy: RetryPolicy,
    budget: Option<Arc<dyn Account>>,
    breaker: B,
    mode: PhantomData<M>,
}

impl<P> Retrier<P> {
    /// Retries under the default [`RetryPolicy`].
    pub fn new(protocol: P) -> Self {
        let policy = RetryPolicy::default();
        Self { protocol, policy, budget: None, breaker: NoBreaker, mode: PhantomData }
    }
}

impl<P, B, M> Retrier<P, B, M> {
    /// Retries under `policy`.
    pub fn policy(mut self, policy: RetryPolicy) -> Self {
        self.policy = policy;
        self
    }

    /// Pays for retries from `budget`, and deposits each call in it.
    pub fn budget(mut self, budget: impl Budget) -> Self {
        self.budget = Some(budget.account(None));
        self
    }

    /// Runs each attempt behind a `CircuitBreaker`, or behind one key's `Circuit`.
    ///
    /// The error type becomes `BoxError`: a [`Rejected`](tower_keel_core::Rejected), or the
    /// closure's own error.
    pub fn breaker<C: Breaker>(self, breaker: C) -> Retrier<P, C, M> {
        let Self { protocol, policy, budget, mode, .. } = self;
        Retrier { protocol, policy, budget, breaker, mode }
    }

    /// Wraps errors in a [`RetryError`](crate::RetryError), with the attempts and the reason.
    pub fn detailed_errors(self) -> Retrier<P, B, DetailedError> {
        let Self { protocol, policy, budget, breaker, .. } = self;
        Retrier { protocol, policy, budget, breaker, mode: PhantomData }
    }

    /// Runs `operation` until it succeeds or the policy gives up, sleeping on tokio's timer.
    ///
    /// A closure whose future borrows a `&mut` does not compile: "captured variable cannot escape `FnMut`
    /// closure body". Use [`run_with`](Self::run_with) for that.
    ///
    /// # Errors
    ///
    /// The last attempt's, or an earlier one's if that may have been processed and the last was not sent.
    // Every type has a parameter of its own. With associated types in their place, or
    // with `AsyncFnMut`, the compiler can't prove the future `Send` in a spawned task.
    pub async fn run<T, E, Fut, Admission, Guarded, Out>(
        &self,
        mut operation: impl FnMut() -> Fut, // To borrow a `&mut` in it, use `run_with`.
    ) -> Result<T, Out>
    where
        Fut: Future<Output = Result<T, E>>,
        E: 'static,
        P: Classify<T, E>,
        B: Guard<P, T, E, Permit = Admission, Error = Guarded>,
        M: ErrorMode<Guarded, Error = Out>,
    {
        self.run_with((), |()| {
            let attempt = operation();
            async { ((), attempt.await) }
        })
        .await
    }

    /// As [`run`](Self::run), but passes `state` from each attempt to the next. That is
    /// how an attempt can use a `&mut` connection.
    ///
    /// ```
    /// # use std::io;
    /// # use tower_keel::{AnyError, Retrier};
    /// # struct Connection;
    /// # impl Connection { async fn write(&mut self) -> io::Result<()> { Ok(()) } }
    /// # async fn save(connection: &mut Connection) -> io::Result<()> {
    /// let write = Retrier::new(AnyError);
    /// write.run_with(connection, async |connection| {
    ///     let result = connection.write().await;
    ///     (connection, result)
    /// }).await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The last attempt's, or an earlier one's if that may have been processed and the last was not sent.
    pub async fn run_with<S, T, E, Fut, Admission, Guarded, Out>(
        &self,
        mut state: S,
        mut operation: impl FnMut(S) -> Fut,
    ) -> Result<T, Out>
    where
        Fut: Future<Output = (S, Result<T, E>)>,
        E: 'static,
        P: Classify<T, E>,
        B: Guard<P, T, E, Permit = Admission, Error = Guarded>,
        M: ErrorMode<Guarded, Error = Out>,
    {
        let (mut budget, mut call, mut sender) = self.start();
        let mut attempts = pin!(async {
            loop {
                call.attempt.begin(None);
                let mut attempt = pin!(async {
                    let permit = match self.breaker.admit(&self.protocol) {
                        Ok(permit) => permit,
                        Err((verdict, refused)) => return (state, (verdict, Err(refused))),
                    };
                    let (state, outcome) = operation(state).await;
                    (state, self.judge(permit, outcome))
                });
                let ran;
                (state, ran) = poll_fn(|cx| {
                    let ran = sender.enter(&mut call.attempt, || attempt.as_mut().poll(cx));
                    if ran.is_pending() {
                        call.attempt.note_pending();
                    }
                    ran
                })
                .await;
                let mut delay = match self.conclude(&mut call, &mut sender, ran) {
                    Continue(delay) => Some(delay),
                    Break(result) => return result,
                };
                while let Some(time) = delay {
                    tokio::time::sleep(time).await;
                    delay = match self.fund(&mut call, &sender) {
                        Continue(delay) => delay,
                        Break(result) => return result,
                    };
                }
                call.resume();
            }
        });
        poll_fn(|cx| {
            let _entered = budget.enter();
            attempts.as_mut().poll(cx)
        })
        .await
    }

    /// As [`run`](Self::run), but puts the thread to sleep. It needs no runtime.
    ///
    /// # Errors
    ///
    /// The last attempt's, or an earlier one's if that may have been processed and the last was not sent.
    pub fn run_blocking<T, E>(
        &self,
        mut operation: impl FnMut() -> Result<T, E>,
    ) -> Result<T, M::Error>
    where
        E: 'static,
        P: Classify<T, E>,
        B: Guard<P, T, E>,
        M: ErrorMode<B::Error>,
    {
        let (mut budget, mut call, mut sender) = self.start();
        let _entered = budget.enter();
        loop {
            call.attempt.begin(None);
            call.attempt.start_clock();
            let ran =
                sender.enter(&mut call.attempt, || match self.breaker.admit(&self.protocol) {
                    Ok(permit) => self.judge(permit, operation()),
                    Err((verdict, refused)) => (verdict, Err(refused)),
                });
            let mut delay = match self.conclude(&mut call, &mut sender, ran) {
                Continue(delay) => Some(delay),
                Break(result) => return result,
            };
            while let Some(time) = delay {
                std::thread::sleep(time);
                delay = match self.fund(&mut call, &sender) {
                    Continue(delay) => delay,
                    Break(result) => return result,
                };
            }
            call.resume();
        }
    }

    fn start<Out>(&self) -> (BudgetScope, Call<Out>, Rerun) {
        let budget = BudgetScope::new(self.budget.clone(), Caller::note_call());
        let caller = if self.budget.is_some() { Caller::Layer } else { Caller::note_call() };
        let mut limits = self.policy.limits();
        let sender = Sender::save::<(), ()>(Role::Retry, caller, AnyError, &mut (), &mut limits);
        (budget, Call::start(self.policy.clone(), &limits), sender)
    }

    fn judge<T, E>(&self, permit: B::Permit, outcome: Result<T, E>) -> Ran<T, E, B::Error>
    where
        E: 'static,
        P: Classify<T, E>,
        B: Guard<P, T, E>,
    {
        let verdict = self.protocol.classify(&outcome);
        permit.settle(&verdict);
        (verdict, Ok(outcome))
    }

    /// Any further wait for the budget, or else the call's result.
    fn fund<T, E>(
        &self,
        call: &mut Call<Result<T, E>>,
        sender: &Rerun,
    ) -> ControlFlow<Result<T, M::Error>, Option<Duration>>
    where
        B: Guard<P, T, E>,
        M: ErrorMode<B::Error>,
    {
        match call.fund(sender) {
            Funding::Granted(held) => {
                held.into_iter().for_each(|(verdict, own)| call.keep(&verdict, || Some(own)));
                Continue(None)
            }
            Funding::AskAgainIn(delay) => Continue(Some(delay)),
            Funding::Refused(summary, verdict, own) => {
                let last = Judged::new(own, verdict);
                let own = call.instead_of(&last).unwrap_or(last.outcome);
                Break(own.map_err(|error| M::wrap(B::pass_error(&self.protocol, error), summary)))
            }
        }
    }

    /// The delay before the next attempt, or else the call's result.
    fn conclude<T, E>(
        &self,
        call: &mut Call<Result<T, E>>,
        sender: &mut Rerun,
        (verdict, outcome): Ran<T, E, B::Error>,
    ) -> ControlFlow<Result<T, M::Error>, Duration>
    where
        E: 'static,
        P: Classify<T, E>,
        B: Guard<P, T, E>,
        M: ErrorMode<B::Error>,
    {
        let mut judged = call.attempt.judged(outcome, verdict);
        let error = if let Ok(Err(error)) = &judged.outcome {
            Some(Exposed::new(error, &verdict))
        } else {
            None
        };
        match call.conclude::<AnyError, (), T>(sender, &judged, error) {
            Continue(((), delay)) => {
                match judged.outcome {
                    Ok(own) if call.is_unpaid() => call.hold(verdict, own),
                    Ok(own) => call.keep(&verdict, || Some(own)),
                    Err(_) => {}
                }
                Continue(delay)
            }
            Break(summary) => {
                sender.pass_up(&mut judged);
                let result = match call.instead_of(&judged).map_or(judged.outcome, Ok) {
                    Ok(own) => own.map_err(|error| B::pass_error(&self.protocol, error)),
                    Err(rejection) => rejection,
                };
                Break(result.map_err(|error| M::wrap(error, summary)))
            }
        }
    }
}

/// The closure's outcome, or else the breaker's answer in its place, and the verdict on that.
type Ran<T, E, Guarded> = (Verdict, Result<Result<T, E>, Result<T, Guarded>>);

/// To a sender, a closure is a request with nothing in it, which can always be sent again.
type Rerun = Sender<AnyError, Option<()>>;

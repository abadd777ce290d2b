//! Protocols for any service whose request is `Clone`.

use std::{
    any::{Any, type_name},
    error::Error,
    fmt,
    marker::PhantomData,
    sync::Once,
};

use super::{CallLimits, Classify, NextAttempt, Reject, Repeatable, Replay, Target};
use crate::{
    BoxError, DeadlineExceeded, Health, Rejected, Verdict,
    internal::{
        chain::{self, DynError},
        inspect::Inspector,
        protocol::{CarriedPermit, Carry},
        telemetry::warn_of_setting,
    },
};

/// The protocol under which every `Err` is transient and every `Ok` a success.
///
/// Like [`on_error`] and [`classify_fn`], it clones the request for a retry and
/// takes it to be idempotent.
///
/// ```
/// use tower::ServiceBuilder;
/// use tower_keel::{AnyError, CircuitBreakerLayer, RetryLayer};
///
/// let stack = ServiceBuilder::new()
///     .layer(RetryLayer::new(AnyError))
///     .layer(CircuitBreakerLayer::new(AnyError));
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct AnyError;

impl<Res, Err: 'static> Classify<Res, Err> for AnyError {
    #[inline]
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        outcome.as_ref().map_or_else(|error| any_error(error), |_| Verdict::success())
    }
}

fn any_error(error: &dyn Any) -> Verdict {
    chain::view(error)
        .and_then(|error| {
            chain::refusal(error).or_else(|| chain::shed(error)).or_else(|| chain::timeout(error))
        })
        .unwrap_or_else(|| Verdict::transient().with_cause("error"))
}

/// The protocol that judges errors of the type `E`, with a predicate or a [`Verdict`].
///
/// `E` is found as the error itself, or among the sources of a boxed one or an `anyhow::Error`, so one
/// value serves a retry and the breaker beneath it. Among other errors, a timeout
/// of Tower's or tokio's is transient and the rest are [broken](Verdict::broken).
///
/// If `E` is among the sources of an error type of your own, name that with
/// [`through`](OnError::through).
///
/// **A predicate's `true` also tells a breaker that the backend is unwell**, and `false` that it is well.
/// Where that is not so, add [`unwell_if`](OnError::unwell_if).
///
/// ```
/// use std::io;
/// use tower_keel::on_error;
///
/// let by_type = on_error(|_: &io::Error| true);
/// let by_predicate = on_error(|error: &io::Error| error.kind() == io::ErrorKind::TimedOut);
/// ```
pub fn on_error<E, V, F>(judge: F) -> OnError<E, F>
where
    E: Error + 'static,
    V: Into<Verdict>,
    F: Fn(&E) -> V + Clone,
{
    let inspector = &const { Inspector { view: view_either::<E, E>, ..Inspector::BASIC } };
    OnError { judge, inspector, error: PhantomData }
}

/// The protocol that [`on_error`] returns.
pub struct OnError<E, F> {
    judge: F,
    inspector: &'static Inspector,
    error: PhantomData<fn(&E)>,
}

impl<E: Error + 'static, F> OnError<E, F> {
    /// Answers apart whether an error means that the backend is unwell, which is what a breaker counts.
    ///
    /// A database's conflict is worth a retry, yet the database is well. A connection that is lost in a
    /// commit must not be retried, yet it is a sign of trouble. A second call replaces the first.
    ///
    /// ```
    /// use std::io::{Error, ErrorKind};
    /// use tower_keel::on_error;
    ///
    /// let protocol = on_error(|error: &Error| error.kind() == ErrorKind::Deadlock)
    ///     .unwell_if(|error| error.kind() == ErrorKind::ConnectionReset);
    /// ```
    pub fn unwell_if<V: Into<Verdict>>(
        self,
        is_unwell: impl Fn(&E) -> bool + Clone,
    ) -> OnError<E, impl Fn(&E) -> Verdict + Clone>
    where
        F: Fn(&E) -> V + Clone,
    {
        let Self { judge, inspector, error } = self;
        let judge = move |found: &E| {
            judge(found).into().with_health(if is_unwell(found) {
                Health::Failure
            } else {
                Health::Healthy
            })
        };
        OnError { judge, inspector, error }
    }

    /// Also looks for `E` among the sources of `Outer`, the error type of the service or closure. A second
    /// call replaces the first.
    ///
    /// ```
    /// # #[derive(Debug)]
    /// # struct AppError(std::io::Error);
    /// # impl std::fmt::Display for AppError {
    /// #     fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result { f.write_str("failed") }
    /// # }
    /// # impl std::error::Error for AppError {}
    /// let protocol = tower_keel::on_error(|_: &std::io::Error| true).through::<AppError>();
    /// ```
    #[must_use]
    pub fn through<Outer: Error + 'static>(self) -> Self {
        let inspector = &const { Inspector { view: view_either::<E, Outer>, ..Inspector::BASIC } };
        Self { inspector, ..self }
    }
}

fn view_either<A: Error + 'static, B: Error + 'static>(error: &dyn Any) -> Option<&DynError> {
    chain::view_as::<A>(error).or_else(|| chain::view_as::<B>(error)).or_else(|| chain::view(error))
}

#[cold]
fn warn_of_hidden_sources(error_type: &str) {
    static WARNED: Once = Once::new();
    let fault = format_args!(
        "`on_error` can't see into a `{error_type}`, so it is never retried: add `through`"
    );
    WARNED.call_once(|| warn_of_setting(&fault));
}

impl<Res, Err, E, V, F> Classify<Res, Err> for OnError<E, F>
where
    Err: 'static,
    E: Error + 'static,
    V: Into<Verdict>,
    F: Fn(&E) -> V,
{
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        let Err(error) = outcome else {
            return Verdict::success();
        };
        let error = (self.inspector.view)(error);
        if error.is_none() {
            warn_of_hidden_sources(type_name::<Err>());
        }
        error
            .and_then(|error| {
                chain::refusal(error)
                    .or_else(|| chain::find(error).map(|found| (self.judge)(found).into()))
                    .or_else(|| chain::shed(error))
                    .or_else(|| chain::timeout(error))
            })
            .unwrap_or_else(|| Verdict::broken().with_cause("unknown error"))
            .with_inspector(self.inspector)
    }
}

impl<E, F: Clone> Clone for OnError<E, F> {
    fn clone(&self) -> Self {
        Self { judge: self.judge.clone(), inspector: self.inspector, error: PhantomData }
    }
}

impl<E, F: Copy> Copy for OnError<E, F> {}

impl<E, F> fmt::Debug for OnError<E, F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OnError").finish_non_exhaustive()
    }
}

/// The protocol that judges whole results, so an `Ok` can be retried too.
///
/// A [`Rejected`] is recognised before `judge` is asked.
///
/// ```
/// use std::{io, time::Duration};
/// use tower_keel::{Verdict, classify_fn};
///
/// let until_ready = classify_fn(|result: &io::Result<Option<String>>| match result {
///     Ok(Some(_)) => Verdict::success(),
///     Ok(None) => Verdict::throttled().with_hint(Duration::from_secs(1)),
///     Err(_) => Verdict::transient(),
/// });
/// ```
pub fn classify_fn<Res, Err, F>(judge: F) -> ClassifyFn<F>
where
    F: Fn(&Result<Res, Err>) -> Verdict + Clone,
{
    ClassifyFn(judge)
}

/// The protocol that [`classify_fn`] returns.
#[derive(Clone, Copy)]
pub struct ClassifyFn<F>(F);

impl<Res, Err, F> Classify<Res, Err> for ClassifyFn<F>
where
    Err: 'static,
    F: Fn(&Result<Res, Err>) -> Verdict,
{
    fn classify(&self, outcome: &Result<Res, Err>) -> Verdict {
        let error = outcome.as_ref().err().and_then(|error| chain::view(error));
        let verdict = error.and_then(chain::refusal).unwrap_or_else(|| (self.0)(outcome));
        // The closure says whether to retry, but the backend was never asked.
        match error.and_then(chain::shed) {
            Some(shed) => verdict.with_health(shed.health()),
            None => verdict,
        }
    }
}

impl<F> fmt::Debug for ClassifyFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClassifyFn").finish_non_exhaustive()
    }
}

// A blanket impl over a marker trait would keep other crates from writing their own.
macro_rules! clone_requests_and_box_errors {
    ($protocol:ident $(<$($param:ident),+>)?) => {
        #[diagnostic::do_not_recommend]
        impl<Req: Clone, Res $($(, $param)+)?> Replay<Req, Res> for $protocol $(<$($param),+>)? {
            type Saved = Option<Req>;

            fn save(&self, request: &mut Req, limits: &mut CallLimits) -> Option<Self::Saved> {
                (limits.max_attempts() > 1).then(|| Some(request.clone()))
            }

            fn repeatable(&self, _: &Self::Saved) -> Repeatable {
                Repeatable::Idempotent
            }

            fn replay(&self, saved: &mut Self::Saved, next: NextAttempt) -> Option<Req> {
                if next.is_last() { saved.take() } else { saved.clone() }
            }
        }

        impl<Req $($(, $param)+)?> Target<Req> for $protocol $(<$($param),+>)? {}

        impl<Res $($(, $param)+)?> Carry<Res> for $protocol $(<$($param),+>)? {
            type Carrier = Res;

            fn carry(response: Res, _: impl FnOnce() -> Option<CarriedPermit>) -> Res {
                response
            }
        }

        impl<Res, Err: Into<BoxError> + 'static $($(, $param)+)?> Reject<Res, Err>
            for $protocol $(<$($param),+>)?
        {
            type Error = BoxError;

            fn reject(&self, rejected: Rejected) -> Result<Res, BoxError> {
                Err(Box::new(rejected))
            }

            fn expire(&self) -> Result<Res, BoxError> {
                Err(Box::new(DeadlineExceeded::of_dropped_call()))
            }

            fn pass_error(&self, error: Err) -> BoxError {
                chain::boxed(error)
            }
        }
    };
}

clone_requests_and_box_errors!(AnyError);
clone_requests_and_box_errors!(OnError<E, F>);
clone_requests_and_box_errors!(ClassifyFn<F>);

#[cfg(test)]
mod tests {
    use std::{io, time::Duration};

    use super::*;
    use crate::{RejectReason, VerdictKind};

    #[derive(Debug)]
    struct Wrapper(BoxError);

    impl fmt::Display for Wrapper {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("wrapper")
        }
    }

    impl Error for Wrapper {
        fn source(&self) -> Option<&(dyn Error + 'static)> {
            Some(&*self.0)
        }
    }

    fn kind<E>(protocol: &impl Classify<(), E>, error: E) -> VerdictKind {
        protocol.classify(&Err(error)).kind()
    }

    fn wrapped(error: impl Into<BoxError>) -> BoxError {
        Box::new(Wrapper(error.into()))
    }

    #[test]
    fn on_error_finds_its_type_directly_boxed_and_among_sources() {
        let protocol = on_error(|_: &fmt::Error| Verdict::throttled());
        assert_eq!(kind(&protocol, fmt::Error), VerdictKind::Throttled);
        assert_eq!(kind(&protocol, BoxError::from(fmt::Error)), VerdictKind::Throttled);
        assert_eq!(kind(&protocol, wrapped(fmt::Error)), VerdictKind::Throttled);
        assert_eq!(kind(&protocol, io::Error::other(fmt::Error)), VerdictKind::Throttled);
    }

    #[test]
    fn on_error_retries_a_timeout_but_no_other_stranger() {
        let protocol = on_error(|_: &fmt::Error| true);
        let elapsed = tower::timeout::error::Elapsed::new();
        assert_eq!(kind(&protocol, wrapped(elapsed)), VerdictKind::Transient);
        assert_eq!(kind(&protocol, wrapped("other")), VerdictKind::Broken);
        assert_eq!(kind(&protocol, 7), VerdictKind::Broken);
    }

    #[test]
    fn a_predicate_chooses_between_transient_and_permanent() {
        let protocol = on_error(|error: &io::Error| error.kind() == io::ErrorKind::TimedOut);
        let judge = |error: io::ErrorKind| kind(&protocol, io::Error::from(error));
        assert_eq!(judge(io::ErrorKind::TimedOut), VerdictKind::Transient);
        assert_eq!(judge(io::ErrorKind::NotFound), VerdictKind::Permanent);
    }

    #[test]
    fn every_protocol_recognises_a_rejection_first() {
        let rejected = || wrapped(Rejected::new(RejectReason::CircuitOpen, Duration::ZERO));
        assert_eq!(kind(&AnyError, rejected()), VerdictKind::Refused);
        assert_eq!(kind(&on_error(|_: &Wrapper| true), rejected()), VerdictKind::Refused);
        assert_eq!(kind(&classify_fn(|_| Verdict::transient()), rejected()), VerdictKind::Refused);
    }
}

//! What goes down, and the thread-local that holds it.

use std::{
    cell::RefCell,
    mem::{self, ManuallyDrop},
    ops::{Deref, DerefMut},
    sync::Arc,
};

use super::{
    feedback::{Sign, Signs},
    layers::{Caller, Layer, Times},
};
use crate::{
    Priority, Summary,
    internal::{
        protocol::Expected, shutdown::Shutdown, telemetry::AttemptSpan, time::Instant,
        timeline::Timeline,
    },
};

/// All that a layer knows of those above it.
#[derive(Debug, Default)]
pub struct Context {
    pub(super) times: Times,
    priority: Priority,
    /// The budgets and the senders.
    pub(super) layers: Layers,
    /// Of any service that is called now.
    pub(super) caller: Caller,
    /// The key of the host of the request that a sender has last handed down, or empty.
    pub(super) backend: String,
    /// With its sender's place among the layers.
    pub(super) expected: Option<(usize, Expected)>,
    /// A hedge is dropping an attempt that has lost.
    is_discarding: bool,
    /// Beneath a hedge, the members of a failover that its attempts have been sent to.
    hedged_members: Option<Vec<Arc<str>>>,
    /// Where signs gather on their way up.
    pub(super) signs: Signs,
    pub(super) shutdown: Option<Shutdown>,
    /// The span of the attempt that a sender is handing down.
    pub(super) span: Option<Box<AttemptSpan>>,
    /// When a breaker found the attempt that is being polled to be pending.
    pub(super) waiting_since: Option<Instant>,
    /// There while a call is being cut off.
    pub(super) left_steps: Option<Box<Timeline>>,
    /// Of the call that has failed last.
    pub(super) summary: Option<Box<Summary>>,
}

thread_local! {
    // With no destructor, a look at it is a plain load. `CLEANER` frees what it holds.
    static CONTEXT: ManuallyDrop<RefCell<Context>> = const {
        ManuallyDrop::new(RefCell::new(Context {
            times: Times { queued_since: None, deadline: None, expiry: None },
            priority: Priority::Normal,
            layers: Layers { places: Vec::new(), len: 0 },
            caller: Caller::Unknown,
            backend: String::new(),
            expected: None,
            is_discarding: false,
            hedged_members: None,
            signs: Signs(0),
            shutdown: None,
            span: None,
            waiting_since: None,
            left_steps: None,
            summary: None,
        }))
    };
    static CLEANER: Cleaner = const { Cleaner };
}

struct Cleaner;

impl Drop for Cleaner {
    fn drop(&mut self) {
        with(mem::take);
    }
}

/// Runs `action` on this thread's context. It is skipped for a call that a metrics recorder makes
/// from within another `action`.
#[inline(always)]
pub(super) fn with<R: Default>(action: impl FnOnce(&mut Context) -> R) -> R {
    let run = |context: &ManuallyDrop<RefCell<Context>>| {
        context.try_borrow_mut().map(|mut context| action(&mut context)).unwrap_or_default()
    };
    CONTEXT.try_with(run).unwrap_or_default()
}

/// Runs `undo` on the context when the result is dropped, as a panic does too.
#[inline(always)]
pub(super) fn on_exit(undo: impl FnMut(&mut Context)) -> impl Sized {
    struct OnExit<F: FnMut(&mut Context)>(F);
    impl<F: FnMut(&mut Context)> Drop for OnExit<F> {
        #[inline(always)]
        fn drop(&mut self) {
            with(|context| self.0(context));
        }
    }
    OnExit(undo)
}

impl Context {
    /// Runs `action` with this context in place of the thread's.
    pub fn stand_in<R>(&mut self, action: impl FnOnce() -> R) -> R {
        with(|context| mem::swap(context, self));
        let _restore = on_exit(|context| mem::swap(context, self));
        action()
    }
}

/// Runs `action` so that its calls and the one under way don't see each other.
pub fn set_aside<R>(action: impl FnOnce() -> R) -> R {
    Context::default().stand_in(action)
}

/// Runs `beneath`, whose calls have this `priority` unless they say otherwise.
#[inline]
pub fn with_priority<R>(priority: Priority, beneath: impl FnOnce() -> R) -> R {
    let outer = with(|context| mem::replace(&mut context.priority, priority));
    let _restore = on_exit(move |context| context.priority = outer);
    beneath()
}

#[inline]
pub fn priority() -> Priority {
    with(|context| context.priority)
}

/// Runs `drop_loser`, which no breaker is to hold against the backend.
pub fn discarding<R>(drop_loser: impl FnOnce() -> R) -> R {
    let outer = with(|context| mem::replace(&mut context.is_discarding, true));
    let _restore = on_exit(|context| context.is_discarding = outer);
    drop_loser()
}

pub fn is_discarding() -> bool {
    with(|context| context.is_discarding)
}

/// Runs the `poll_attempts` of a hedge or a resumed download, whose failovers add the members that they ask to `asked`.
pub fn sharing_members<R>(
    asked: &mut Option<Vec<Arc<str>>>,
    poll_attempts: impl FnOnce() -> R,
) -> R {
    with(|context| {
        asked.get_or_insert_with(|| context.hedged_members.clone().unwrap_or_default());
        mem::swap(&mut context.hedged_members, asked);
    });
    let _restore = on_exit(|context| mem::swap(&mut context.hedged_members, asked));
    poll_attempts()
}

/// Whether another attempt of the hedge above has had `member`. If not, this one has it now.
pub fn is_taken(member: &Arc<str>) -> bool {
    with(|context| {
        let Some(asked) = &mut context.hedged_members else { return false };
        let is_taken = asked.contains(member);
        asked.extend((!is_taken).then(|| Arc::clone(member)));
        is_taken
    })
}

impl Caller {
    /// Notes that a layer is being called, and returns by whom.
    #[inline]
    pub fn note_call() -> Self {
        with(|context| {
            if context.caller == Self::Future {
                context.signs.add(Sign::CalledFromFuture);
            }
            context.caller
        })
    }

    /// The layers that are called see this as their caller, until the result is dropped.
    #[inline(always)]
    pub fn enter(self) -> impl Sized {
        let outer = with(|context| mem::replace(&mut context.caller, self));
        on_exit(move |context| context.caller = outer)
    }

    /// Runs `call`, whose layers see this as their caller.
    pub fn call<R>(self, call: impl FnOnce() -> R) -> R {
        let _caller = self.enter();
        call()
    }
}

/// Outermost first. A layer that leaves keeps its place allocated, so that entering costs only a few stores.
#[derive(Debug, Default)]
pub(super) struct Layers {
    places: Vec<Layer>,
    len: usize,
}

impl Layers {
    /// Adds a place: the one that is left there if it `fits`, or else an `empty` one.
    #[inline(always)]
    pub(super) fn push(
        &mut self,
        fits: impl Fn(&Layer) -> bool,
        empty: fn() -> Layer,
    ) -> &mut Layer {
        if !self.places.get(self.len).is_some_and(fits) {
            self.renew_place(empty);
        }
        self.len += 1;
        &mut self.places[self.len - 1]
    }

    /// Removes the innermost layer, and gives its place for the state to be taken out.
    #[inline(always)]
    pub(super) fn pop(&mut self) -> Option<&mut Layer> {
        self.len = self.len.checked_sub(1)?;
        self.places.get_mut(self.len)
    }

    #[cold]
    fn renew_place(&mut self, empty: fn() -> Layer) {
        // The first use registers its destructor.
        _ = CLEANER.try_with(|_| ());
        self.places.truncate(self.len);
        self.places.push(empty());
    }
}

impl Deref for Layers {
    type Target = [Layer];

    #[inline(always)]
    fn deref(&self) -> &[Layer] {
        &self.places[..self.len]
    }
}

impl DerefMut for Layers {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [Layer] {
        &mut self.places[..self.len]
    }
}

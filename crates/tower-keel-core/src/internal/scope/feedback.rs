//! What goes up: all that a layer can tell those above it, besides its result.

use std::{any::Any, sync::Arc};

use crate::{
    RejectReason,
    internal::{time::Instant, timeline::Timeline},
};

/// What the layers beneath an attempt tell its sender, along with the outcome.
#[derive(Clone, Debug)]
pub enum Feedback {
    /// From a breaker or a cooldown: an attempt before then would be rejected, so no retry sleeps for one.
    RejectsUntil(Instant, RejectReason),
    /// From a cooldown to the retry: the attempt was throttled or passed over, and the next will wait its turn.
    ComeBackInTurn(Turn),
    /// From a cooldown to the failover: it has rejected a call that it could let through at that time.
    CouldWaitUntil(Instant),
    /// From a breaker to the retry: the backend is failing all calls like this one, so the request is not the cause.
    Outage,
    /// From a failover to the retry.
    Routed(Routing),
    /// From a hedge: it has told the budgets of this failure.
    Reported,
    /// From a hedge or a failover: another of its attempts may have been processed.
    MayHaveBeenProcessed,
    /// From a queue, a hedge or a failover. This alone also counts while the attempt is pending.
    Steps(Timeline),
}

/// A throttled call's next turn in a cooldown's queue. That retry is free, since the server sets the pace.
#[derive(Clone, Copy, Debug)]
pub struct Turn {
    /// The earliest that it can come.
    pub at: Instant,
    /// The server lets calls through, so waiting will get this one through too.
    pub is_moving: bool,
    /// The queue spaces the attempts, so the call need not back off itself.
    pub is_paced: bool,
    /// The most refusals that another call has had and yet got through.
    pub most_repeats: u8,
    /// How many of the key's attempts the server has taken. If that grows while one call is refused again and
    /// again, its request is likely the cause.
    pub accepted: u64,
    /// When the call first joined the queue, if it has waited its turn and so keeps that place.
    pub queued_since: Option<Instant>,
}

impl Turn {
    /// For a call that has not been sent to that server yet.
    pub fn at_a_learned_rate() -> Self {
        let (at, queued_since) = (Instant::now(), None);
        Self { at, is_moving: true, is_paced: false, most_repeats: 0, accepted: 0, queued_since }
    }
}

/// Where a failover sent a call, and what it knows of the other members.
#[derive(Clone, Debug)]
pub struct Routing {
    /// The one whose outcome is returned.
    pub member: Option<Arc<str>>,
    /// How all are doing, in the failover's own terms.
    pub members: Arc<dyn Any + Send + Sync>,
    pub moves: u32,
    /// When another member is worth a try.
    pub elsewhere: Option<Instant>,
    /// When another member, which throttled the call, has asked it to come back.
    pub invited: Option<Instant>,
}

/// All the feedback on one outcome.
#[derive(Clone, Debug, Default)]
pub struct Heard(pub Vec<Feedback>);

/// The values of one variant, latest first.
macro_rules! all {
    ($heard:expr, $variant:pat => $value:expr) => {
        $heard.0.iter().rev().filter_map(|it| if let $variant = it { Some($value) } else { None })
    };
}

impl Heard {
    pub fn rejects_until(&self) -> Option<(Instant, RejectReason)> {
        all!(self, Feedback::RejectsUntil(at, reason) => (*at, *reason)).max_by_key(|it| it.0)
    }

    pub fn turn(&self) -> Option<Turn> {
        all!(self, Feedback::ComeBackInTurn(turn) => *turn).max_by_key(|turn| turn.at)
    }

    pub fn could_wait_until(&self) -> Option<Instant> {
        all!(self, Feedback::CouldWaitUntil(at) => *at).max()
    }

    pub fn routing(&self) -> Option<&Routing> {
        all!(self, Feedback::Routed(routing) => routing).next()
    }

    pub fn is_outage(&self) -> bool {
        self.0.iter().any(|it| matches!(it, Feedback::Outage))
    }

    pub fn is_reported(&self) -> bool {
        self.0.iter().any(|it| matches!(it, Feedback::Reported))
    }

    pub fn may_have_been_processed(&self) -> bool {
        self.0.iter().any(|it| matches!(it, Feedback::MayHaveBeenProcessed))
    }
}

/// Something that has happened beneath. Unlike [`Feedback`] it is about no one outcome, and goes to every layer
/// above that has a [`Watch`](super::Watch).
#[derive(Clone, Copy, Debug)]
pub enum Sign {
    /// From a retry to `NoRetrySignalLayer`: repeating the request would only repeat its retries.
    GaveUp,
    /// From a deadline to a stack's limit for the head, which gives way to it.
    HasDeadline,
    /// From a deadline to a server's breaker: it was the caller's own, which may have left too little time.
    CallerLeft,
    /// From an endpoint that is cloned, to a failover that is taking it as a member.
    DropsCredentials,
    /// The rest tell the sender of a write whether a redirect was followed. This one says that a future has
    /// called one of our layers.
    CalledFromFuture,
    /// The client has let go of the request's body.
    BodyDropped,
    /// The client has answered.
    Answered,
    /// The client has answered, and knows that it followed no redirect.
    NotRedirected,
    /// From an endpoint: it has put its own host in the attempt's span.
    NamedServer,
}

/// A set of [`Sign`]s.
#[derive(Clone, Copy, Debug, Default)]
pub struct Signs(pub(super) u16);

impl Signs {
    #[inline]
    pub fn has(self, sign: Sign) -> bool {
        self.0 & 1 << sign as u8 != 0
    }

    #[inline]
    pub(super) fn add(&mut self, sign: Sign) {
        self.0 |= 1 << sign as u8;
    }
}

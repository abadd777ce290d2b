use std::{error::Error, fmt, sync::Arc, time::Duration};

use crate::{
    DeadlineExceeded, RejectReason, Rejected, RetryError,
    internal::{sources, telemetry::printable_member, timeline::Timeline},
    timeline::{Rounded, Step},
};

/// The line has the first steps, which show how the trouble began, and as many of the last.
const STEPS_AT_EACH_END: usize = 8;
/// Steps that overlap by more, as a hedge's do, were at the same time.
const OVERLAP: Duration = Duration::from_millis(1);

/// How a call went, over all its attempts.
///
/// `http::summary` takes it from a response, and [`find`](Self::find) from an error. It prints as one line, which has no
/// path, query, header or text of an error:
///
/// ```text
/// succeeded after 2.2s at https://api.example.com: status 429 after 90ms, waited 2.0s (hint), status 200 after 120ms
/// ```
///
#[doc = include_str!("../reference/summary.md")]
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Summary {
    pub(crate) attempts: u32,
    pub(crate) reason: StopReason,
    pub(crate) member: Option<Arc<str>>,
    pub(crate) moves: u32,
    pub(crate) may_have_been_processed: bool,
    /// There unless the first attempt succeeded at once.
    pub(crate) story: Option<Arc<Story>>,
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Story {
    pub(crate) timeline: Timeline,
    pub(crate) host: Option<String>,
}

impl Summary {
    /// The summary in `error` or one of its sources. For a `BoxError`, pass `&*error`.
    pub fn find<'e>(error: &'e (dyn Error + 'static)) -> Option<&'e Self> {
        sources::links(error).find_map(|link| {
            (link.downcast_ref::<RetryError>().map(|it| &it.summary))
                .or_else(|| link.downcast_ref::<Rejected>()?.summary.as_deref())
                .or_else(|| link.downcast_ref::<DeadlineExceeded>()?.0.as_deref())
        })
    }

    /// Every attempt and every wait, in the order in which they began. Past 256, the middle is left out.
    ///
    /// It is empty if the first attempt succeeded with no wait, since such a call keeps no record.
    pub fn timeline(&self) -> &[Step] {
        self.story.as_ref().map_or(&[], |story| &story.timeline.steps)
    }

    /// From the start of its timeline to the end.
    pub fn elapsed(&self) -> Duration {
        let steps = self.timeline();
        let ends = steps.iter().map(|step| (step.began - steps[0].began) + step.duration);
        ends.max().unwrap_or_default()
    }

    /// The scheme, host and port that the timeline's attempts were for, unless they went to members.
    pub fn host(&self) -> Option<&str> {
        self.story.as_ref()?.host.as_deref()
    }

    /// The attempts made, including the first and one that a breaker rejected. A pass through the
    /// members of a `Failover` is one attempt.
    pub fn attempts(&self) -> u32 {
        self.attempts
    }

    /// The sum of its waits, in queues and between attempts.
    pub fn waited(&self) -> Duration {
        self.story.as_ref().map_or(Duration::ZERO, |story| story.timeline.waited)
    }

    /// Why there was no further attempt.
    pub fn reason(&self) -> StopReason {
        self.reason
    }

    /// Whether a backend may have acted on any attempt, whatever the last one's outcome says. `false`
    /// means that none has, so the call can be made anew.
    pub fn may_have_been_processed(&self) -> bool {
        self.may_have_been_processed
    }

    /// The member of a `Failover` whose outcome the caller got. `None` if all rejected the call.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// How often a `Failover` went on to another member after a failure. Skipping one is no move.
    pub fn moves(&self) -> u32 {
        self.moves
    }
}

// A member's name may be a URL with a credential, which only the line leaves out.
impl fmt::Debug for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Summary")
            .field("attempts", &self.attempts)
            .field("may_have_been_processed", &self.may_have_been_processed)
            .field("line", &self.to_string())
            .finish_non_exhaustive()
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason {
            StopReason::Succeeded => f.write_str("succeeded")?,
            // Such as a 404, which is an answer and no defeat.
            StopReason::NotRetryable => f.write_str("ended (not retryable)")?,
            reason => write!(f, "gave up ({reason})")?,
        }
        let Some(Story { timeline, host }) = self.story.as_deref() else {
            f.write_str(" at once")?;
            return self
                .member()
                .into_iter()
                .try_for_each(|it| write!(f, " [{}]", printable_member(it)));
        };
        write!(f, " after {}", Rounded(self.elapsed()))?;
        host.iter().try_for_each(|host| write!(f, " at {host}"))?;
        write_steps(timeline, f)
    }
}

fn write_steps(
    Timeline { steps, left_out, .. }: &Timeline,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    let middle = STEPS_AT_EACH_END..steps.len().saturating_sub(STEPS_AT_EACH_END);
    for (at, step) in steps.iter().enumerate() {
        if middle.len() > 1 && middle.contains(&at) {
            if at == middle.start {
                write!(f, ", {} more steps", middle.len() + *left_out as usize)?;
            }
            continue;
        }
        f.write_str(if at == 0 { ": " } else { ", " })?;
        if steps[..at].iter().any(|earlier| earlier.began + earlier.duration > step.began + OVERLAP)
        {
            write!(f, "meanwhile from {} ", Rounded(step.began - steps[0].began))?;
        }
        write!(f, "{step}")?;
    }
    Ok(())
}

/// Why a call made no further attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StopReason {
    /// The last attempt succeeded.
    Succeeded,
    /// A retry would not change the outcome.
    NotRetryable,
    /// The server asked for no retry.
    Declined,
    /// The server may have processed the request, and it is not idempotent.
    UnsafeToRepeat,
    /// The request could not be produced again.
    NotReplayable,
    /// All attempts were used.
    Exhausted,
    /// The server asked for a longer wait than the policy allows.
    HintTooLong,
    /// The next attempt would have started too late.
    Deadline,
    /// The circuit was open, or would still have been at the next attempt.
    CircuitOpen,
    /// A cooldown would have held the attempt back for too long.
    Cooldown,
    /// A limit on concurrency shed the attempt.
    Overloaded,
    /// A retry budget had nothing left.
    BudgetSpent,
    /// The inner service's `poll_ready` failed, or a failover had no member.
    NotReady,
    /// The caller dropped the call.
    Cancelled,
    /// The response failed after the caller had been given its head, as in gRPC's trailers.
    Committed,
    /// Its stack was told to shut down.
    ShuttingDown,
}

impl From<RejectReason> for StopReason {
    fn from(reason: RejectReason) -> Self {
        match reason {
            RejectReason::CircuitOpen => Self::CircuitOpen,
            RejectReason::Cooldown => Self::Cooldown,
            RejectReason::NoMembers => Self::NotReady,
            RejectReason::Overloaded => Self::Overloaded,
            RejectReason::ShuttingDown => Self::ShuttingDown,
        }
    }
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Succeeded => "succeeded",
            Self::NotRetryable => "not retryable",
            Self::Declined => "declined by the server",
            Self::UnsafeToRepeat => "unsafe to repeat",
            Self::NotReplayable => "not replayable",
            Self::Exhausted => "attempts exhausted",
            Self::HintTooLong => "hint too long",
            Self::Deadline => "deadline",
            Self::CircuitOpen => "circuit open",
            Self::Cooldown => "cooling down",
            Self::Overloaded => "overloaded",
            Self::BudgetSpent => "budget spent",
            Self::NotReady => "service not ready",
            Self::Cancelled => "cancelled",
            Self::Committed => "committed",
            Self::ShuttingDown => "shutting down",
        })
    }
}

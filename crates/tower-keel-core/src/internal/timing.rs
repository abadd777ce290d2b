//! The parts of a verdict that only our own protocols set.

/// How far an attempt got.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// The backend surely did not act on it.
    Unprocessed,
    Unknown,
    /// This backend says that the request conflicts with its state, of which no other can speak.
    Conflict,
}

/// When the retry after a verdict is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// After the backoff or the hint, whichever is longer.
    Backoff,
    /// There is no hint, but a *horizon*: the limit will have passed by then at the latest. The
    /// attempts that are left are spread until it.
    Horizon,
    /// After the backoff, if at all: a layer beneath did not send it. The wait is that of its rejection.
    Refused,
    /// After the backoff, if at all: the account can't serve such calls, and only another backend can help.
    Elsewhere,
    /// The same, where it is this one request that does not fit the backend.
    Misfit,
    /// Never: the head is good and goes to the caller, but the end of the response may yet fail.
    Provisional,
    /// After exactly the hint, and the backoff starts over.
    Exact,
    /// The same, even if the hint is above the policy's `max_hint`.
    ExactHoweverLong,
    /// At once, in place of an attempt that the server never saw. That one does not count.
    InPlace,
}

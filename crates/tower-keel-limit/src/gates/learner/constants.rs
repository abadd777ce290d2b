//! The figures that the learner is tuned by. reference/cooldown.md says how they work together.

use std::time::Duration;

/// It takes this many refusals to show a limit, or a server that is shut,
pub(super) const CONFIRMING: u32 = 4;
/// on top of this share of the attempts, and of the share that has turned out to be chance.
pub(super) const EXCESS: f64 = 0.25;
/// After more than this many short stretches, slowing down has not helped. The second is for when callers are
/// giving up.
pub(super) const IN_VAIN: (u32, u32) = (8, 3);
/// The pace starts this far below the estimate, so that the server's bucket can refill.
pub(super) const DIP: f64 = 0.1;
/// It is back at the estimate after this many calls: few while that is a guess, and more once it has held.
/// About twice as many go between two 429s.
pub(super) const PLATEAU_CALLS: (f64, f64) = (10.0, 50.0);
/// Or after this time for the larger number, so that a low estimate does not last.
pub(super) const PLATEAU_TIME: Duration = Duration::from_secs(36);
/// A stretch of a few calls measures badly, so the last average counts as this many more.
pub(super) const PRIOR_CALLS: f64 = 4.0;
/// Where the server's bucket may have overflowed, the limit lies between the average and the pace that was
/// reached. The estimate is at most this many times the average: if the last one has held, and if not.
pub(super) const OVERFLOW: (f64, f64) = (1.4, 2.5);
/// What is sent while a 429 is on its way back is refused too. It is kept to this share of a stretch.
pub(super) const WAVE: f64 = 0.015;
/// The least and the most that a 429 is taken to need for that way. A slower one sat in some queue.
pub(super) const FEEDBACK: (Duration, Duration) =
    (Duration::from_millis(15), Duration::from_secs(2));
/// The longest wait for the next probe, which is how late a window can be found open. The second is for when
/// callers are giving up.
pub(super) const LONGEST_BACKOFF: (Duration, Duration) =
    (Duration::from_secs(8), Duration::from_secs(1));
/// A server that lets nothing through for this long has *stalled*: no limit of a minute explains that.
pub(super) const STALLED_AFTER: Duration = Duration::from_secs(120);
/// What a 429 has shown is believed for this long.
pub(super) const BELIEVED_FOR: Duration = Duration::from_secs(60);

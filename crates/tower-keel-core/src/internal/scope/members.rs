//! Keeping a hedge's copies apart, where a failover is beneath it.

use std::mem;

use super::frame::{on_exit, with};
use crate::internal::route::MemberName;

/// Runs `poll_attempts`, whose failovers add the members that they ask to `asked`.
pub fn sharing_members<R>(
    asked: &mut Option<Vec<MemberName>>,
    poll_attempts: impl FnOnce() -> R,
) -> R {
    asked.get_or_insert_default();
    with(|frame| mem::swap(&mut frame.asked, asked));
    let _restore = on_exit(|frame| mem::swap(&mut frame.asked, asked));
    poll_attempts()
}

/// Whether another attempt of the hedge above has had `member`. If not, this one has it now.
pub fn is_taken(member: &MemberName) -> bool {
    with(|frame| {
        let Some(asked) = &mut frame.asked else { return false };
        let is_taken = asked.contains(member);
        asked.extend((!is_taken).then_some(*member));
        is_taken
    })
}
